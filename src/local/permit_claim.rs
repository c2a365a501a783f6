//! A permit's part in a request.

use std::any::Any;
use std::borrow::Borrow;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::permits::Permits;
use crate::key::{FlatKey, StoreKey};
use crate::request::{
    Ahead, Ask, AtOnce, Claim, ClaimList, Facts, Kind, List, Locked, OpenKey, Paid, Planned,
    Wakeups,
};
use crate::{Clock, Decision, Key, Plan};

/// One key of an [`InFlight`](crate::InFlight) limit, as a request names it and a charge holds it.
pub struct PermitClaim<'a, K: StoreKey = Key>(OnPermits<&'a Arc<Permits<FlatKey>>, K>);

impl<'a, K: StoreKey> PermitClaim<'a, K> {
    #[inline(always)]
    pub(super) fn new(store: &'a Arc<Permits<FlatKey>>, key: FlatKey) -> Self {
        let hash = store.table.hash(&&key);
        Self(OnPermits {
            store,
            key,
            hash,
            ask: Ask::ONE,
            plan: None,
            held: 0.into(),
            keyed_by: PhantomData,
        })
    }
}

/// `S` borrows the store or owns it.
struct OnPermits<S: Borrow<Arc<Permits<FlatKey>>>, K: StoreKey> {
    store: S,
    key: FlatKey,
    hash: u64,
    ask: Ask,
    plan: Option<Plan<u64>>,
    /// The weight that it has taken. Only one thread at a time uses a claim.
    held: AtomicU64,
    keyed_by: PhantomData<fn() -> K>,
}

impl<S: Borrow<Arc<Permits<FlatKey>>>, K: StoreKey> OnPermits<S, K> {
    #[inline(always)]
    fn store(&self) -> &Arc<Permits<FlatKey>> {
        self.store.borrow()
    }

    #[inline(always)]
    fn take_held(&self) -> u64 {
        let held = self.held.load(Relaxed);
        self.held.store(0, Relaxed);
        held
    }

    #[inline(always)]
    fn release(&self) {
        if let held @ 1.. = self.take_held() {
            self.store().with_key(
                (self.hash, &&self.key),
                #[inline(always)]
                |key| key.release(held),
            );
        }
    }

    /// As [`ClaimList::take_with`]. If it is this limit that has no room, the error is its denial.
    #[inline(always)]
    fn take_with(
        &self,
        all: &mut AtOnce<'_>,
        rest: impl FnOnce(&mut AtOnce<'_>) -> bool,
    ) -> Result<Decision, Option<Decision>> {
        let (Permits { table, settings }, place, cost) =
            (&**self.store(), all.next_place(), self.ask.cost);
        let mut shard = table.shard(self.hash).lock_if_soon_free().ok_or(None)?;
        // Nobody is woken, since a key with waiters is left to the set.
        shard.open(
            settings,
            ((self.hash, &&self.key), self.plan),
            &mut Wakeups::default(),
            #[inline(always)]
            |key| {
                if key.queue().is_some() || key.capacity().is_none() {
                    return Err(None);
                }
                let forecast = key.forecast(cost, Ahead::Nobody).decision;
                if !forecast.is_allowed() {
                    return Err(Some(forecast));
                }
                if !all.agrees_on(self.ask) || !rest(all) {
                    return Err(None);
                }
                let decision = key.commit(cost, all.terms, &mut Paid::default());
                self.held.store(cost, Relaxed);
                settings.meter.decided(&decision);
                all.keep_permit(place, cost);
                all.combine(place, &decision, cost);
                Ok(decision)
            },
        )
    }
}

impl<S: Borrow<Arc<Permits<FlatKey>>>, K: StoreKey> Drop for OnPermits<S, K> {
    #[inline(always)]
    fn drop(&mut self) {
        self.release();
    }
}

impl<S: Borrow<Arc<Permits<FlatKey>>> + Send + Sync, K: StoreKey> Claim for OnPermits<S, K> {
    fn facts(&self) -> Facts<'_> {
        self.store().table.facts::<K>(self.hash)
    }

    fn kind(&self) -> Kind {
        Kind::Permit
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
        Box::new(self.key)
    }

    fn has_key(&self, key: &dyn Any) -> bool {
        key.downcast_ref() == Some(&self.key)
    }

    fn count(&self, decision: &Decision) {
        self.store().settings.meter.decided(decision);
    }

    fn to_owned(&self) -> Box<dyn Claim> {
        let (store, key, held) = (self.store().clone(), self.key, self.take_held().into());
        Box::new(OnPermits {
            store,
            key,
            held,
            hash: self.hash,
            ask: self.ask,
            plan: self.plan,
            keyed_by: self.keyed_by,
        })
    }

    fn open(&self, locked: Locked<'_>, work: &mut dyn FnMut(&mut dyn OpenKey)) {
        self.store().with_locked(locked, ((self.hash, &&self.key), self.plan), |key| {
            let before = key.used();
            work(key);
            self.held.store(self.held.load(Relaxed) + (key.used() - before), Relaxed);
        });
    }

    fn take_before(
        &self,
        all: &mut AtOnce<'_>,
        rest: &mut dyn FnMut(&mut AtOnce<'_>) -> bool,
    ) -> bool {
        self.take_with(all, rest).is_ok()
    }

    fn settle(&self, _: &Paid, _: u64) {
        self.release();
    }
}

impl<K: StoreKey> ClaimList for PermitClaim<'_, K> {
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
        self.0.take_with(all, rest).is_ok()
    }

    /// Alone, a denial needs no other limit's word.
    #[inline(always)]
    fn at_once(&self, all: &mut AtOnce<'_>) -> Option<Decision> {
        match self.0.take_with(all, |_| true) {
            Ok(taken) => Some(taken),
            Err(Some(denial)) if all.terms.denial_is_final() && self.0.ask.least.is_none() => {
                self.0.count(&denial);
                all.keep_permit(0, 0);
                Some(denial)
            }
            Err(_) => None,
        }
    }
}

impl<K: StoreKey> Planned for PermitClaim<'_, K> {
    type Limiter = u64;

    #[inline]
    fn set_plan(&mut self, plan: Option<Plan<u64>>) {
        self.0.plan = plan;
    }
}

impl<K: StoreKey> fmt::Debug for PermitClaim<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PermitClaim").finish_non_exhaustive()
    }
}
