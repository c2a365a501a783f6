//! Any request that can wait, and its charge. All that this module asks of the stores goes through here.
#![cfg_attr(
    not(all(feature = "reqwest", feature = "hyper")),
    allow(dead_code, reason = "each feature uses a part")
)]

use std::cell::Cell;

use crate::request::{
    self, Actual, Ask, AtOnce, Claim, ClaimList, Kind, Terms, Verb, block_on, queues,
};
use crate::{Charge, Claims, Decision, Refusal, Request};

/// A request that can wait: any [`Request`], or a `SharedRequest`. It is sealed.
pub trait Waitable: IntoAnyRequest {}

pub trait IntoAnyRequest {
    fn into_any_request(self) -> AnyRequest;
}

impl<C: Claims> Waitable for Request<C> {}

impl<C: Claims> IntoAnyRequest for Request<C> {
    fn into_any_request(self) -> AnyRequest {
        AnyRequest(self.into_owned())
    }
}

#[cfg(feature = "redis")]
impl<L> Waitable for crate::redis::SharedRequest<L> {}

#[cfg(feature = "redis")]
impl<L> IntoAnyRequest for crate::redis::SharedRequest<L> {
    fn into_any_request(self) -> AnyRequest {
        AnyRequest(self.0)
    }
}

/// How a wrapper asks every rate limit of its request for units.
#[derive(Clone, Copy)]
pub(super) enum Wanted {
    /// For up to so many, if there are any without a wait.
    Try(u64),
    Wait {
        most: u64,
        least: u64,
    },
}

/// A request that borrows nothing, and may name shared limits.
#[derive(Clone)]
pub struct AnyRequest(pub(super) Request);

impl AnyRequest {
    pub(super) fn new(request: impl Waitable) -> Self {
        request.into_any_request()
    }

    pub(super) fn claims(&self) -> &[Box<dyn Claim>] {
        &self.0.claims.0
    }

    /// Nanoseconds on the clock that the request waits by.
    pub(super) fn now(&self) -> u64 {
        self.claims()[0].clock().nanos()
    }

    /// Whether one of its limits is a leaky bucket.
    pub(super) fn queues(&self) -> bool {
        queues(&self.0.claims.list())
    }

    #[inline]
    fn ask_each(&mut self, cost: u64, least: Option<u64>) {
        for claim in self.0.claims.0.iter_mut().filter(|claim| claim.kind() == Kind::Rate) {
            *claim.ask_mut() = Ask { cost, least, is_estimate: true };
        }
    }

    /// Charges `units` to every rate limit, if that takes no wait, no I/O and no allocation.
    #[inline]
    pub(super) fn take_now(&mut self, units: u64) -> bool {
        match self.claims() {
            [only] => only.take_units(units),
            _ => self.take_from_set(units),
        }
    }

    fn take_from_set(&mut self, units: u64) -> bool {
        self.ask_each(units, None);
        let take = || {
            let mut all = AtOnce::new(Terms::new(Verb::Wait, None), &mut []);
            self.0.claims.take_with(&mut all, |_| true)
        };
        // A store that is due for a sweep cannot do that while another is locked.
        take() || {
            self.claims().iter().for_each(|claim| _ = claim.tick());
            take()
        }
    }

    async fn meet(
        mut self,
        demand: Wanted,
        timer: impl crate::clock::Timer,
    ) -> Result<AnyCharge, Refusal> {
        match demand {
            Wanted::Wait { most, least } => self.ask_each(most, Some(least)),
            Wanted::Try(most) => {
                self.ask_each(most, Some(1));
                // Not a check, whose denial would count towards a ban.
                self.0.timing.within = Some(0);
            }
        }
        self.0.wait_by(Verb::Wait, None, timer).await.map(AnyCharge)
    }

    pub(super) fn demand_blocking(&self, demand: Wanted) -> Result<AnyCharge, Refusal> {
        #[cfg(feature = "redis")]
        let runtime = self.claims().iter().find_map(|claim| claim.remote()?.runtime());
        #[cfg(feature = "redis")]
        let _for_its_timers = runtime.map(tokio::runtime::Handle::enter);
        let timeout = Cell::new(None);
        block_on(&timeout, self.clone().meet(demand, &timeout))
    }

    #[cfg(feature = "tokio")]
    pub(super) fn demand(
        &self,
        demand: Wanted,
    ) -> impl Future<Output = Result<AnyCharge, Refusal>> + Send + use<> {
        self.clone().meet(demand, crate::clock::TokioTimer::default())
    }

    /// Waits at the request's own costs.
    #[cfg(feature = "tokio")]
    pub(super) async fn wait(self) -> Result<AnyCharge, Refusal> {
        self.0.wait().await.map(AnyCharge)
    }
}

/// The charge of an [`AnyRequest`]. What it settles in a shared store is sent in the background.
pub(super) struct AnyCharge(Charge);

impl AnyCharge {
    pub fn decision(&self) -> Decision {
        self.0.decision()
    }

    /// What each rate limit gave to a [`Wanted`]. With none, nothing bounds the units.
    pub fn units(&self) -> u64 {
        let costs = self.0.costs().zip(self.each(Kind::Rate, 0));
        costs.filter_map(|(cost, is_rate)| is_rate.and(Some(cost))).min().unwrap_or(u64::MAX)
    }

    fn each(&self, kind: Kind, actual: u64) -> Actual {
        self.0.claims.0.iter().map(|claim| (claim.kind() == kind).then_some(actual)).collect()
    }

    fn settle_by(&mut self, actual: Actual) {
        #[cfg(feature = "redis")]
        drop(self.0.settle_anywhere(actual));
        #[cfg(not(feature = "redis"))]
        self.0.settle_by(actual, |_, _| {});
    }

    pub fn settle_units(mut self, units: u64) {
        self.settle_by(self.each(Kind::Rate, units));
    }

    pub fn settle(&mut self, actual: u64) {
        self.settle_by(self.0.largest_at(actual));
    }

    pub fn settle_one(&mut self, place: usize, actual: u64) -> Result<(), request::SettleError> {
        self.0.one_at(place, actual).map(|actual| self.settle_by(actual))
    }

    pub fn refund(mut self) {
        self.settle_by(self.0.all_at(0));
    }

    pub fn has_permits(&self) -> bool {
        self.each(Kind::Permit, 0).iter().any(Option::is_some)
    }

    pub fn release_permits(&mut self) {
        self.settle_by(self.each(Kind::Permit, 0));
    }
}
