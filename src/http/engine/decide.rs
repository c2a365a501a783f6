//! The one path from a request's head to an admission or a denial.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Response;
use smallvec::SmallVec;

use super::admission::{Admission, Retained};
use super::config::{Active, Config};
use super::handler::{RequestLimits, Unchecked};
use super::head::RequestHead;
use super::key::KeyError;
use super::ledger::Ledger;
use super::meter::LimitAsk;
use super::pace::Pace;
use super::routes::{Matches, RouteTarget};
use super::rule::LimitRole;
use super::set::{self, BoxFuture, SetAnswer};
use super::view::Head;
use crate::request::Claim;
use crate::{Decision, Owned, Request};

/// What the [`Engine`](super::Engine) makes of a request at first sight.
#[derive(Debug)]
#[must_use]
pub enum Step {
    /// Pass the request on.
    Admitted(Admission),
    /// Send this response in its place.
    Denied(Box<Response<Bytes>>),
    /// Redis has to be asked, or a leaky bucket holds the request.
    Pending(Pending),
}

/// Why a request cannot be passed on now.
pub(in crate::http) enum Stop {
    Denied(Box<Response<Bytes>>),
    Pending(Pending),
}

/// A request that is yet to be admitted or denied. Dropping it gives up its place.
pub struct Pending(Box<Waiting>);

struct Waiting {
    config: Arc<Config>,
    answer: BoxFuture<SetAnswer>,
    entries: Vec<LimitAsk<'static>>,
    later: Later,
}

/// What the limits ask for once the request has been admitted.
#[derive(Default)]
struct Later {
    /// Whether the charges are needed after the decision.
    keeps_charges: bool,
    deferred: Option<Box<Deferred>>,
}

/// The limits that the layer does not decide on the request's head.
#[derive(Default)]
struct Deferred {
    unchecked: Vec<Unchecked>,
    bandwidth: Vec<Box<dyn Claim>>,
}

/// One request under the rules in force.
#[derive(Clone, Copy)]
pub(super) struct Arrival<'a, 'h> {
    pub config: &'a Arc<Config>,
    pub head: &'h RequestHead<'a>,
}

impl<'a> Arrival<'a, '_> {
    #[inline(always)]
    pub fn decide(self, admission: &mut Admission) -> Option<Stop> {
        match self.config.is_selective {
            false => self.decide_under(&self.config.unrouted, None, admission),
            true => self.select(admission),
        }
    }

    /// Picks the limits by the request's route, unless it is skipped.
    #[inline(never)]
    fn select(self, admission: &mut Admission) -> Option<Stop> {
        let Self { config, head } = self;
        let (mut matches, mut routed) = (Matches::default(), SmallVec::<[usize; 8]>::new());
        let mut places = &config.unrouted[..];
        if !config.routes.is_empty() {
            let (route, nest) = head.extensions().route_and_nest();
            config.routes.find(RouteTarget { path: head.view.path(), route, nest }, &mut matches);
            matches.limits().for_each(|place| routed.push(place));
            if !routed.is_empty() {
                places.iter().for_each(|place| routed.push(*place));
                if routed.len() > 1 {
                    routed.sort_unstable();
                    routed.dedup();
                }
                places = &routed;
            }
        }
        if matches.is_skipped || config.skips(head) {
            places = &[];
        }
        self.decide_under(places, Some(&matches), admission)
    }

    #[inline(always)]
    fn decide_under(
        self,
        places: &[usize],
        matches: Option<&Matches<'a>>,
        admission: &mut Admission,
    ) -> Option<Stop> {
        match *places {
            [only] => self.decide_few([only], matches, admission),
            [first, second] => self.decide_few([first, second], matches, admission),
            _ => self.decide_many(places, matches, admission),
        }
    }

    /// With a known number of limits, the compiler leaves the loops out.
    #[inline(never)]
    fn decide_few<const N: usize>(
        self,
        places: [usize; N],
        matches: Option<&Matches<'a>>,
        admission: &mut Admission,
    ) -> Option<Stop> {
        self.decide_in(&mut [const { LimitAsk::BLANK }; N], &places, matches, admission)
    }

    #[inline(never)]
    fn decide_many(
        self,
        places: &[usize],
        matches: Option<&Matches<'a>>,
        admission: &mut Admission,
    ) -> Option<Stop> {
        let mut room = SmallVec::<[_; 6]>::new();
        room.resize_with(places.len(), || LimitAsk::BLANK);
        self.decide_in(&mut room, places, matches, admission)
    }

    /// `room` has a blank for each of the `places`. They are filled in where they lie, since moving
    /// what has just been written is slow.
    #[inline(always)]
    fn decide_in(
        self,
        room: &mut [LimitAsk<'a>],
        places: &[usize],
        matches: Option<&Matches<'a>>,
        admission: &mut Admission,
    ) -> Option<Stop> {
        let (config, mut count) = (&**self.config, 0);
        let mut later = Later { keeps_charges: config.settings.exposes_limits, deferred: None };
        for &place in places {
            let (limit, entry) = (&config.limits[place], &mut room[count]);
            entry.place = place;
            let is_asked = match &limit.plain_key {
                Some(key) => {
                    key.write(self.head, &|| matches?.pattern(place), &mut entry.key).map(|()| true)
                }
                None => self.ask(limit, matches, entry, &mut later),
            };
            match is_asked {
                Ok(is_asked) => count += usize::from(is_asked),
                Err(error) => return self.without_key(&error, admission),
            }
        }
        let (entries, mut answer) = (&mut room[..count], SetAnswer::unlimited());
        match set::decide(config, (entries, later.keeps_charges), &mut answer) {
            None => self.conclude((entries, later), &mut answer, admission).err().map(Stop::Denied),
            Some(answer) => Some(self.wait((entries, later), answer)),
        }
    }

    /// Fills in `entry`. False, with `entry` left blank, if the layer is not to decide it now.
    #[inline(never)]
    fn ask(
        self,
        Active { rule, meter, .. }: &Active,
        matches: Option<&Matches<'a>>,
        entry: &mut LimitAsk<'a>,
        later: &mut Later,
    ) -> Result<bool, KeyError> {
        let Self { config, head } = self;
        if !rule.covers(head) {
            return Ok(false);
        }
        let keyed = rule.write_key(entry.place, head, matches, &mut entry.key);
        entry.cost = rule.cost(entry.place, head, matches);
        if rule.has_plans {
            entry.plan = meter.plan(head, config.settings.plan_name.as_ref());
        }
        if rule.role != LimitRole::Bandwidth && !rule.by_handler {
            later.keeps_charges |= rule.keeps_charge();
            return keyed.map(|()| true);
        }
        let (entry, deferred) =
            (std::mem::replace(entry, LimitAsk::BLANK), later.deferred.get_or_insert_default());
        if rule.role == LimitRole::Bandwidth {
            keyed?;
            deferred.bandwidth.push(meter.claim(&entry));
        } else {
            // A handler can bring a key of its own, so it is no error yet to have none.
            let LimitAsk { place, key, cost, plan } = entry;
            let key = keyed.map(|()| key.into_key());
            deferred.unchecked.push(Unchecked { place, key, cost, plan });
        }
        Ok(false)
    }

    #[cold]
    fn without_key(self, error: &KeyError, admission: &mut Admission) -> Option<Stop> {
        match self.config.keyless(self.head, error) {
            Some(response) => Some(Stop::Denied(Box::new(response))),
            None => self.decide_many(&[], None, admission),
        }
    }

    #[inline(never)]
    fn wait(
        self,
        (entries, later): (&mut [LimitAsk<'a>], Later),
        answer: BoxFuture<SetAnswer>,
    ) -> Stop {
        let entries = entries.iter_mut().map(LimitAsk::take).collect();
        let config = self.config.clone();
        Stop::Pending(Pending(Box::new(Waiting { config, answer, entries, later })))
    }

    #[inline(always)]
    fn conclude(
        self,
        (entries, later): (&[LimitAsk<'_>], Later),
        answer: &mut SetAnswer,
        admission: &mut Admission,
    ) -> Result<(), Box<Response<Bytes>>> {
        let config = &**self.config;
        if !answer.decision.is_allowed()
            && let Some(response) = config.deny(self.head, entries, answer)
        {
            return Err(Box::new(response));
        }
        config.describe(entries, answer, &mut admission.fields);
        if config.settings.exposes_decision || later.keeps_charges || later.deferred.is_some() {
            admission.held = Some(self.hold((entries, later), answer));
        }
        Ok(())
    }

    #[inline(never)]
    fn hold(
        self,
        (entries, later): (&[LimitAsk<'_>], Later),
        answer: &mut SetAnswer,
    ) -> Box<Retained> {
        let Self { config, head } = self;
        let (settings, mut held) = (&config.settings, Box::<Retained>::default());
        let Deferred { unchecked, bandwidth } = later.deferred.map(|own| *own).unwrap_or_default();
        // A handler that extracts the decision must not fail for a client that is skipped.
        if settings.exposes_decision
            && (!entries.is_empty() || head.extensions().get::<Decision>().is_none())
        {
            held.decision = Some(answer.decision);
        }
        if later.keeps_charges {
            let ledger = Ledger::new(config.clone());
            ledger.record(entries, answer, None);
            held.limits = Some(RequestLimits::new(ledger, unchecked, head));
        }
        if !bandwidth.is_empty() && !settings.shadow {
            held.pace = Some(Pace::new(Request::new(Owned(bandwidth.into()))));
        }
        held
    }
}

impl Pending {
    /// Polls for the admission, or for the response that denies it. `request` is the one that was
    /// given to [`Engine::decide`](super::Engine::decide).
    ///
    /// # Panics
    ///
    /// If it is polled again once it is ready.
    pub fn poll(
        &mut self,
        request: &impl Head,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Admission, Box<Response<Bytes>>>> {
        let Waiting { config, answer, entries, later } = &mut *self.0;
        let mut answer = ready!(answer.as_mut().poll(cx));
        let head = RequestHead::new(request.view(), &config.settings.clients);
        let mut admission = Admission::default();
        let (arrival, later) = (Arrival { config, head: &head }, std::mem::take(later));
        Poll::Ready(
            arrival.conclude((entries, later), &mut answer, &mut admission).map(|()| admission),
        )
    }
}

impl fmt::Debug for Pending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}
