//! What a request's limits ask of it, and what it keeps of their answer.

use std::sync::Arc;

use bytes::Bytes;
use http::Response;

use super::admission::{Admission, Retained};
use super::config::{Active, Config};
use super::handler::{RequestLimits, Unchecked};
use super::head::RequestHead;
use super::key::KeyError;
use super::ledger::Ledger;
use super::meter::LimitAsk;
use super::pace::Pace;
use super::routes::Matches;
use super::rule::LimitRole;
use super::set::SetAnswer;
use crate::request::Claim;
use crate::{Decision, Owned, Request};

/// One request under the rules in force.
#[derive(Clone, Copy)]
pub(super) struct Arrival<'a, 'h> {
    pub config: &'a Arc<Config>,
    pub head: &'h RequestHead<'a>,
}

/// What the limits ask for once the request has been admitted.
#[derive(Default)]
pub(super) struct Later {
    /// Whether the charges are needed after the decision.
    pub keeps_charges: bool,
    deferred: Option<Box<Deferred>>,
}

impl Later {
    #[inline(always)]
    pub fn new(config: &Config) -> Self {
        Self { keeps_charges: config.settings.exposes_limits, deferred: None }
    }
}

/// The limits that the layer does not decide on the request's head.
#[derive(Default)]
struct Deferred {
    unchecked: Vec<Unchecked>,
    bandwidth: Vec<Box<dyn Claim>>,
}

impl<'a> Arrival<'a, '_> {
    /// Fills in `entry`. False, with `entry` left blank, if the layer is not to decide it now.
    #[inline(never)]
    pub fn ask(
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
        if rule.has_plans && (keyed.is_ok() || rule.by_handler) {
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

    #[inline(always)]
    pub fn conclude(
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
