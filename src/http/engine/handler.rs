//! A handler's way to its request's limits.

use std::fmt;
use std::sync::Arc;

use super::fields::Fields;
use super::grpc;
use super::head::RequestHead;
use super::key::KeyError;
use super::ledger::Ledger;
use super::meter::{ChosenPlan, LimitAsk};
use super::refused::Refused;
use super::rule::LimitRole;
use super::set::{self, SetAnswer};
use super::view::sealed::Viewed;
use crate::decision::Combined;
use crate::key::KeyRef;
use crate::{AsKey, Decision, Key};

/// A request's limits, for its handler and the body that it streams. Clones share their state.
///
/// It is an extractor in axum and actix-web, and elsewhere is in the request's extensions. The
/// layer provides it if it has [`expose_limits`](super::RateLimitBuilder::expose_limits) or a limit
/// that is [checked by the handler](super::Limit::checked_by_handler). A name that the innermost
/// layer lacks is looked for in the layers around it.
///
/// A charge is settled once: by [`settle`](Self::settle), by a refund for the response's status or
/// by [`settle_at_end`](Self::settle_at_end), whichever comes first. With none, the estimate stands.
#[derive(Clone)]
pub struct RequestLimits(Arc<Inner>);

struct Inner {
    ledger: Ledger,
    unchecked: Vec<Unchecked>,
    /// The head for `on_denied`, or as much of it as a refusal needs.
    head: Option<Box<http::Request<()>>>,
    outer: Option<RequestLimits>,
}

/// What the head says of a limit that is left to the handler.
pub(super) struct Unchecked {
    pub place: usize,
    pub key: Result<Key, KeyError>,
    pub cost: u64,
    pub plan: Option<ChosenPlan>,
}

/// The name is not that of a limit around this handler.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no rate limit around this handler is named {0:?}")]
pub struct UnknownLimit(String);

impl RequestLimits {
    pub(super) fn new(ledger: Ledger, unchecked: Vec<Unchecked>, head: &RequestHead<'_>) -> Self {
        let settings = &ledger.config.settings;
        let is_read = settings.on_denied.is_some() || settings.observer.is_some();
        let keeps_head =
            !unchecked.is_empty() && (is_read || grpc::of_request(&head.view).is_some());
        Self(Arc::new(Inner {
            head: keeps_head.then(|| Box::new(head.view.to_request())),
            outer: settings.exposes_limits.then(|| head.extensions().get().cloned()).flatten(),
            ledger,
            unchecked,
        }))
    }

    pub(super) fn ledger(&self) -> &Ledger {
        &self.0.ledger
    }

    fn owner(&self, name: &str) -> Result<&Inner, UnknownLimit> {
        let mut layers = std::iter::successors(Some(&*self.0), |own| Some(&*own.outer.as_ref()?.0));
        let has_it = |own: &&Inner| own.ledger.config.limits.iter().any(|l| l.rule.name == name);
        layers.find(has_it).ok_or_else(|| UnknownLimit(name.into()))
    }

    /// The name and the decision of each limit that has decided the request so far.
    pub fn decisions(&self) -> Vec<(&str, Decision)> {
        let name = |place: usize| &*self.0.ledger.config.limits[place].rule.name;
        self.0.ledger.decisions().into_iter().map(|(place, _, own)| (name(place), own)).collect()
    }

    /// The decision of them all, with no quota if none covers the request.
    pub fn decision(&self) -> Decision {
        let mut combined = Combined::NONE;
        for (index, (_, cost, decision)) in self.0.ledger.decisions().iter().enumerate() {
            combined.add(index, decision, *cost);
        }
        combined.decision()
    }

    /// The name of the limit that [binds](Decision::binding), if any covers the request.
    pub fn binding(&self) -> Option<&str> {
        self.decisions().get(self.decision().binding()).map(|(name, _)| *name)
    }

    /// Replaces the limit's estimate with the real cost, as [`Charge::settle`](crate::Charge::settle)
    /// does. It works after the response's head has gone. A shared limit settles in the background.
    ///
    /// It does nothing if the limit has not charged this request, as for a skipped client.
    ///
    /// # Errors
    ///
    /// If no limit has this name.
    pub fn settle(&self, name: &str, actual: u64) -> Result<(), UnknownLimit> {
        self.owner(name).map(|owner| drop(owner.ledger.settle(name, actual)))
    }

    /// Notes the cost so far. The last one noted is settled when the response has ended or the
    /// client has hung up, and the last clone of this is gone.
    ///
    /// # Errors
    ///
    /// If no limit has this name.
    pub fn settle_at_end(&self, name: &str, so_far: u64) -> Result<(), UnknownLimit> {
        self.owner(name).map(|owner| owner.ledger.settle_at_end(name, so_far))
    }

    /// Starts the check of a limit that is [left to the handler](super::Limit::checked_by_handler).
    pub fn request<'a>(&'a self, name: &'a str) -> HandlerCheck<'a> {
        HandlerCheck { limits: self, name, key: None, cost: None }
    }
}

/// A handler's check of one limit, from [`RequestLimits::request`].
///
/// What it leaves out comes from the [`Limit`](super::Limit): the key, the cost and the plan.
#[derive(Debug)]
#[must_use = "a request does nothing until it is checked"]
pub struct HandlerCheck<'a> {
    limits: &'a RequestLimits,
    name: &'a str,
    key: Option<Key>,
    cost: Option<u64>,
}

impl HandlerCheck<'_> {
    /// Whose quota the request counts against.
    pub fn key<Q: AsKey + ?Sized>(mut self, key: &Q) -> Self {
        self.key = Some(Key::new(key));
        self
    }

    /// The units to take.
    pub fn cost(mut self, cost: u64) -> Self {
        self.cost = Some(cost);
        self
    }

    /// Decides, and charges if the request is allowed. The layer then adds the limit to its
    /// headers, refunds it by the response's status, and holds its permit until the body ends.
    ///
    /// A request that the limit does not cover passes.
    ///
    /// # Errors
    ///
    /// If the limit denies the request. A name that is not of a limit left to the handler gives a
    /// 500, so that a slip of the pen switches no limit off.
    pub async fn check(self) -> Result<Decision, Refused> {
        let owner = self.limits.owner(self.name);
        let owner = owner.map_err(|error| Refused::misuse(&error.to_string()))?;
        let config = &*owner.ledger.config;
        if !config.limits.iter().any(|own| own.rule.name == self.name && own.rule.by_handler) {
            let detail =
                format!("the limit {:?} is checked by the layer, not the handler", self.name);
            return Err(Refused::misuse(&detail));
        }

        let mut entries = Vec::new();
        for unchecked in &owner.unchecked {
            let limit = &config.limits[unchecked.place];
            if limit.rule.name != self.name {
                continue;
            }
            let key = match self.key.clone().map_or_else(|| unchecked.key.clone(), Ok) {
                Ok(key) => KeyRef::Owned(key),
                Err(error) => return owner.refuse(None, |head| config.keyless(head, &error)),
            };
            let is_rate = limit.rule.role == LimitRole::Rate;
            let cost = self.cost.filter(|_| is_rate).unwrap_or(unchecked.cost);
            entries.push(LimitAsk {
                place: unchecked.place,
                key,
                cost,
                plan: unchecked.plan.clone(),
            });
        }
        if entries.is_empty() {
            return Ok(Decision::unlimited());
        }

        let mut answer = SetAnswer::unlimited();
        if let Some(later) = set::decide(config, (&entries, true), &mut answer) {
            answer = later.await;
        }
        if !answer.decision.is_allowed() {
            owner.ledger.record(&entries, &mut answer, None);
            return owner
                .refuse(Some(answer.decision), |head| config.deny(head, &entries, &answer));
        }
        let mut fields = Fields::default();
        config.describe(&entries, &answer, &mut fields);
        owner.ledger.record(&entries, &mut answer, Some(fields));
        Ok(answer.decision)
    }
}

impl Inner {
    /// With no response, as in shadow mode, the request passes.
    fn refuse(
        &self,
        decision: Option<Decision>,
        response: impl FnOnce(&RequestHead<'_>) -> Option<http::Response<bytes::Bytes>>,
    ) -> Result<Decision, Refused> {
        let blank = http::Request::new(());
        let view = self.head.as_deref().unwrap_or(&blank).view();
        match response(&RequestHead::new(view, &self.ledger.config.settings.clients)) {
            Some(response) => Err(Refused::new(response, decision)),
            None => Ok(decision.unwrap_or_else(Decision::unlimited)),
        }
    }
}

impl fmt::Debug for RequestLimits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestLimits").field("decisions", &self.decisions()).finish()
    }
}
