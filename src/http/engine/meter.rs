//! A limit's store and plans, with their types erased.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use super::head::RequestHead;
use super::store::{Borrower, Store, StoreAsk};
use crate::key::KeyRef;
use crate::request::{self, AtOnce, Claim, Others, Terms};
use crate::{Claims, Decision, Plan};

pub(super) type PlanFn<S> =
    Box<dyn Fn(&RequestHead<'_>) -> Option<Plan<<S as Store>::Limiter>> + Send + Sync>;
pub(super) type PlanName = Arc<dyn for<'a> Fn(&RequestHead<'a>) -> Option<&'a str> + Send + Sync>;

/// A request's plan in one limit. It is chosen once, before any lock is taken.
#[derive(Clone)]
pub(super) enum ChosenPlan {
    /// Its place among the limit's named plans.
    Named(usize),
    /// A plan of the type that its meter takes.
    Given(Arc<dyn Any + Send + Sync>),
}

/// One limit's part in one request.
pub(super) struct LimitAsk<'a> {
    pub place: usize,
    pub key: KeyRef<'a>,
    pub cost: u64,
    pub plan: Option<ChosenPlan>,
}

impl LimitAsk<'_> {
    pub const BLANK: Self = Self { place: 0, key: KeyRef::EMPTY, cost: 1, plan: None };

    /// Leaves a blank.
    pub fn take(&mut self) -> LimitAsk<'static> {
        let Self { place, key, cost, plan } = std::mem::replace(self, Self::BLANK);
        LimitAsk { place, key: KeyRef::Owned(key.into_key()), cost, plan }
    }
}

pub(super) struct PlannedStore<S: Store> {
    store: S,
    plan: Option<PlanFn<S>>,
    named_plans: Vec<Plan<S::Plans>>,
    plan_places: HashMap<String, usize, ahash::RandomState>,
}

pub(super) trait Metering: Send + Sync {
    fn plan(&self, request: &RequestHead<'_>, name: Option<&PlanName>) -> Option<ChosenPlan>;

    /// Decides a request's only limit, and keeps no charge. False, with nothing charged, if the
    /// store is shared or the request is to be held.
    fn decide_alone(&self, entry: &LimitAsk<'_>, terms: &Terms, decision: &mut Decision) -> bool;

    /// As [`Claim::take_before`], with no claim to allocate.
    fn take_before(&self, entry: &LimitAsk<'_>, all: &mut AtOnce<'_>, rest: Others<'_>) -> bool;

    fn claim(&self, entry: &LimitAsk<'_>) -> Box<dyn Claim>;

    #[cfg(feature = "redis")]
    fn shared(&self) -> Option<&crate::redis::Shared>;
}

impl<S: Store> PlannedStore<S> {
    pub fn new(store: S, plan: Option<PlanFn<S>>, named: HashMap<String, Plan<S::Plans>>) -> Self {
        let places = named.into_iter().enumerate();
        let (plan_places, named_plans) =
            places.map(|(place, (name, plan))| ((name, place), plan)).collect();
        Self { store, plan, named_plans, plan_places }
    }

    #[inline(always)]
    fn lend<B: Borrower>(&self, entry: &LimitAsk<'_>, to: B) -> B::Output {
        let plan = entry.plan.as_ref().and_then(|plan| match plan {
            ChosenPlan::Named(place) => self.named_plans.get(*place),
            ChosenPlan::Given(plan) => plan.downcast_ref(),
        });
        self.store.with_claim(StoreAsk { key: &entry.key, cost: entry.cost, plan }, to)
    }
}

struct Alone<'a>(&'a Terms, &'a mut Decision);

impl Borrower for Alone<'_> {
    type Output = bool;

    #[inline(always)]
    fn local(self, claim: impl Claims) -> bool {
        let Self(terms, decision) = self;
        if let Some(at_once) = claim.at_once(&mut AtOnce::new(*terms, &mut [])) {
            *decision = at_once;
            return true;
        }
        *decision = alone_in_full(claim, terms);
        !terms.holds(decision)
    }

    #[cfg(feature = "redis")]
    fn shared(self, _: impl FnOnce() -> Box<dyn Claim>) -> bool {
        false
    }
}

/// Takes the claim by value, so that the early return can keep it in registers.
#[inline(never)]
fn alone_in_full(claim: impl Claims, terms: &Terms) -> Decision {
    request::decide_in_full(&claim.list(), *terms, &mut [], None)
}

struct Before<'a, 'b>(&'a mut AtOnce<'b>, Others<'a>);

impl Borrower for Before<'_, '_> {
    type Output = bool;

    #[inline(always)]
    fn local(self, claim: impl Claims) -> bool {
        claim.take_with(self.0, self.1)
    }

    #[cfg(feature = "redis")]
    fn shared(self, _: impl FnOnce() -> Box<dyn Claim>) -> bool {
        false
    }
}

struct Keep;

impl Borrower for Keep {
    type Output = Box<dyn Claim>;

    fn local(self, claim: impl Claims) -> Box<dyn Claim> {
        Claim::to_owned(claim.list()[0])
    }

    #[cfg(feature = "redis")]
    fn shared(self, claim: impl FnOnce() -> Box<dyn Claim>) -> Box<dyn Claim> {
        claim()
    }
}

impl<S: Store> Metering for PlannedStore<S> {
    fn plan(&self, request: &RequestHead<'_>, name: Option<&PlanName>) -> Option<ChosenPlan> {
        if let Some(plan) = self.plan.as_ref().and_then(|plan| plan(request)) {
            return Some(ChosenPlan::Given(Arc::new(plan.map(Into::<S::Plans>::into))));
        }
        let name = name.filter(|_| !self.named_plans.is_empty())?;
        self.plan_places.get(name(request)?).copied().map(ChosenPlan::Named)
    }

    fn decide_alone(&self, entry: &LimitAsk<'_>, terms: &Terms, decision: &mut Decision) -> bool {
        self.lend(entry, Alone(terms, decision))
    }

    fn take_before(&self, entry: &LimitAsk<'_>, all: &mut AtOnce<'_>, rest: Others<'_>) -> bool {
        self.lend(entry, Before(all, rest))
    }

    fn claim(&self, entry: &LimitAsk<'_>) -> Box<dyn Claim> {
        self.lend(entry, Keep)
    }

    #[cfg(feature = "redis")]
    fn shared(&self) -> Option<&crate::redis::Shared> {
        self.store.shared()
    }
}
