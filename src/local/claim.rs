//! A local rate limit's part in a request.

use std::any::Any;
use std::borrow::Borrow;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::shard::Shard;
use super::store::RateStore;
use crate::key::{Held, Probe, StoreKey};
use crate::request::{
    Ask, AtOnce, Claim, ClaimList, Facts, Kind, List, Locked, OpenKey, Paid, Planned, Terms, Verb,
};
use crate::{Clock, Decision, Limiter, Plan, Time};
#[cfg(feature = "upstream")]
use crate::{
    request::{BoxFuture, Restriction},
    time::nanos,
};

/// One key of a [`Keyed`](crate::Keyed) or [`Unkeyed`](crate::Unkeyed) store, as a request names
/// it. `P` stands for the key. To name a request's type, use
/// [`into_owned`](crate::Request::into_owned) or [`Claims`](crate::Claims).
pub struct RateClaim<'a, L: Limiter, K, P>(OnKey<&'a Arc<RateStore<L, K>>, L, K, P>);

/// `S` borrows the store or owns it.
struct OnKey<S, L, K, P> {
    store: S,
    probe: P,
    hash: u64,
    ask: Ask,
    plan: Option<Plan<L>>,
    key: PhantomData<fn() -> K>,
}

impl<'a, L: Limiter, K: StoreKey, P: Probe<K>> RateClaim<'a, L, K, P> {
    #[inline(always)]
    pub(super) fn new(store: &'a Arc<RateStore<L, K>>, probe: P) -> Self {
        let hash = store.table.hash(&probe);
        Self(OnKey { store, probe, hash, ask: Ask::ONE, plan: None, key: PhantomData })
    }
}

impl<L: Limiter, K: StoreKey, P: Probe<K>> ClaimList for RateClaim<'_, L, K, P> {
    type Paid = [Paid; 1];

    #[inline(always)]
    fn unpaid(&self) -> [Paid; 1] {
        Default::default()
    }

    #[inline]
    fn add_to<'a>(&'a self, list: &mut List<'a>) {
        list.push(&self.0);
    }

    #[inline]
    fn last_ask(&mut self) -> &mut Ask {
        &mut self.0.ask
    }

    #[inline(always)]
    fn take_with(&self, all: &mut AtOnce<'_>, rest: impl FnOnce(&mut AtOnce<'_>) -> bool) -> bool {
        self.0.take_with(all, rest)
    }

    #[inline(always)]
    fn at_once(&self, all: &mut AtOnce<'_>) -> Option<Decision> {
        self.0.alone(self.0.ask.cost, all)
    }
}

impl<L: Limiter, K, P> Planned for RateClaim<'_, L, K, P> {
    type Limiter = L;

    #[inline]
    fn set_plan(&mut self, plan: Option<Plan<L>>) {
        self.0.plan = plan;
    }
}

impl<L: Limiter, K, P> fmt::Debug for RateClaim<'_, L, K, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateClaim").finish_non_exhaustive()
    }
}

impl<S: Borrow<Arc<RateStore<L, K>>>, L: Limiter, K: StoreKey, P: Probe<K>> OnKey<S, L, K, P> {
    #[inline(always)]
    fn store(&self) -> &Arc<RateStore<L, K>> {
        self.store.borrow()
    }

    /// Alone, it can wait for its lock, and a denial needs no other limit's word.
    #[inline(always)]
    fn alone(&self, cost: u64, all: &mut AtOnce<'_>) -> Option<Decision> {
        let (store, Self { probe, hash, ask, plan, .. }) = (self.store(), self);
        let mut shard = store.lock(*hash);
        let (now, resets, has_ban) = (store.time_in(&shard), shard.resets, shard.ban.is_some());
        let (limiter, state) = shard.ordinary((*hash, probe), plan.as_ref())?;
        all.terms.are_plain_for(limiter).then_some(())?;
        let decision = limiter.check(state, now, cost);
        let is_final = all.terms.denial_is_final() && !has_ban && ask.least.is_none();
        (decision.is_allowed() || is_final).then_some(())?;
        all.keep(0, (limiter, state, now), (cost, resets));
        drop(shard);
        store.settings.meter.decided(&decision);
        Some(decision)
    }

    #[inline(always)]
    fn take_with(&self, all: &mut AtOnce<'_>, rest: impl FnOnce(&mut AtOnce<'_>) -> bool) -> bool {
        let (store, place, cost) = (self.store(), all.next_place(), self.ask.cost);
        // Other shards may be locked, so this can neither sweep nor wait for a lock.
        let reading = all.nanos(&store.settings.clock);
        if store.is_sweep_due(reading) {
            return false;
        }
        let Some(mut shard) = store.table.shard(self.hash).lock_if_soon_free() else {
            return false;
        };
        let (now, resets) = (shard.raise(store.settings.clock.time(reading)), shard.resets);
        let Some((limiter, state)) = shard.ordinary((self.hash, &self.probe), self.plan.as_ref())
        else {
            return false;
        };
        let fits = !limiter.queues() && limiter.peek(state, now, cost).is_allowed();
        if !fits || !all.agrees_on(self.ask) || !rest(all) {
            return false;
        }
        let decision = limiter.check(state, now, cost);
        all.keep(place, (limiter, state, now), (cost, resets));
        drop(shard);
        store.settings.meter.decided(&decision);
        all.combine(place, &decision, cost);
        true
    }
}

impl<S, L: Limiter, K: StoreKey, P: Probe<K>> Claim for OnKey<S, L, K, P>
where
    S: Borrow<Arc<RateStore<L, K>>> + Send + Sync,
{
    fn facts(&self) -> Facts<'_> {
        self.store().table.facts::<K>(self.hash)
    }

    fn kind(&self) -> Kind {
        Kind::Rate
    }

    fn ask(&self) -> Ask {
        self.ask
    }

    fn ask_mut(&mut self) -> &mut Ask {
        &mut self.ask
    }

    fn replace_plan(&mut self, plan: &dyn Any) {
        self.plan = crate::request::plan_from(plan);
    }

    fn clock(&self) -> &Clock {
        &self.store().settings.clock
    }

    fn key(&self) -> Box<dyn Any> {
        Box::new(self.probe.to_key())
    }

    fn has_key(&self, key: &dyn Any) -> bool {
        key.downcast_ref().is_some_and(|key| self.probe.matches(key))
    }

    fn count(&self, decision: &Decision) {
        self.store().settings.meter.decided(decision);
    }

    fn to_owned(&self) -> Box<dyn Claim> {
        let (store, probe, plan) =
            (self.store().clone(), Held(self.probe.to_key()), self.plan.clone());
        Box::new(OnKey { store, probe, hash: self.hash, ask: self.ask, plan, key: PhantomData })
    }

    fn tick(&self) -> Time {
        self.clock().time(self.store().tick())
    }

    fn open(&self, locked: Locked<'_>, work: &mut dyn FnMut(&mut dyn OpenKey)) {
        let Locked { shard, now, wakeups, is_peek } = locked;
        let shard: &mut Shard<L, K> = shard.downcast_mut().expect("a claim is given its own shard");
        let (key, plan) = ((self.hash, &self.probe), self.plan.as_ref());
        shard.open(&self.store().settings, (key, plan), (now, wakeups), |slot| {
            slot.under_plan(plan, is_peek, |slot| work(slot));
        });
    }

    fn take_before(
        &self,
        all: &mut AtOnce<'_>,
        rest: &mut dyn FnMut(&mut AtOnce<'_>) -> bool,
    ) -> bool {
        self.take_with(all, rest)
    }

    fn take_units(&self, units: u64) -> bool {
        self.alone(units, &mut AtOnce::new(Terms::new(Verb::Wait, None), &mut [])).is_some()
    }

    #[cfg(feature = "upstream")]
    fn restrict(&self, restriction: Restriction) -> Option<BoxFuture<'_, ()>> {
        self.store().with_key(&self.probe, |slot| match restriction {
            Restriction::Pause(time) => slot.pause(nanos(time)),
            Restriction::AllowOnly(units, time) => slot.allow_only(units, nanos(time)),
        });
        None
    }

    fn take_under_plans(&self, terms: Terms, paid: &mut Paid) -> Option<Decision> {
        let (store, key) = (self.store(), ((self.hash, &self.probe), self.plan.as_ref()));
        let taken = store.lock(self.hash).take_under_plans(
            &store.settings,
            key,
            (self.ask.cost, terms),
            paid,
        );
        taken.inspect(|decision| store.settings.meter.decided(decision))
    }

    fn settle(&self, paid: &Paid, actual: u64) {
        self.store().settle((self.hash, &self.probe), self.plan.as_ref(), paid, actual);
    }
}
