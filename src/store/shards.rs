//! The sharded table that both stores are built on.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::builder::Options;
use super::key::{Probe, StoreKey};
use super::lock::{Guard, Lock};
use super::meter::Meter;
use super::queue::Wakeups;
use super::shard::Shard;
use super::slot::{Ask, Slot, Stub, Turn};
use super::sweep::Schedule;
use crate::{Clock, Decision, Limiter, Plan, Receipt, Time};

/// Enough that a shard's growth or sweep is a short pause, whatever the number of cores.
const SHARDS: usize = 256;
/// Under a low cap there are fewer shards, so that chance does not fill one long before the rest.
const FEWEST_KEYS_PER_SHARD: usize = 1024;
/// Under a high cap there are more.
const MOST_KEYS_PER_SHARD: usize = 16_384;
const MOST_SHARDS: usize = 4096;

/// What all shards of a store share.
pub(crate) struct Settings {
    pub hasher: ahash::RandomState,
    pub clock: Clock,
    pub keys_per_shard: usize,
    pub refuse_new_keys: bool,
    pub max_waiters: usize,
    pub meter: Meter,
    pub name: String,
    evictions: AtomicU64,
}

impl Settings {
    pub fn evictions(&self) -> u64 {
        self.evictions.load(Relaxed)
    }

    pub fn count_evictions(&self, count: usize) {
        self.evictions.fetch_add(count as u64, Relaxed);
        self.meter.keys_dropped(count, count);
    }
}

pub struct Shards<L: Limiter, K> {
    pub(crate) settings: Settings,
    schedule: Schedule,
    shards: Box<[Lock<Shard<L, K>>]>,
    /// Held through a live change, so that two changes cannot leave the shards disagreeing.
    changing: parking_lot::Mutex<()>,
}

impl<L: Limiter, K: StoreKey> Shards<L, K> {
    pub(crate) fn new(limiter: L, options: Options) -> Self {
        let Options { clock, name, max_keys, refuse_new_keys, max_waiters } = options;
        let fewest =
            (max_keys / MOST_KEYS_PER_SHARD).next_power_of_two().clamp(SHARDS, MOST_SHARDS);
        let count = 1 << (max_keys / FEWEST_KEYS_PER_SHARD).clamp(1, fewest).ilog2();
        let clock = clock.unwrap_or_default();
        Self {
            schedule: Schedule::new(count, clock.now()),
            shards: (0..count).map(|_| Lock::new(Shard::new(limiter.clone()))).collect(),
            changing: parking_lot::Mutex::new(()),
            settings: Settings {
                hasher: ahash::RandomState::new(),
                clock,
                keys_per_shard: max_keys / count,
                refuse_new_keys: refuse_new_keys || max_keys == 0,
                max_waiters,
                meter: Meter::new(&name),
                name,
                evictions: AtomicU64::new(0),
            },
        }
    }

    #[inline(always)]
    pub(crate) fn hash(&self, probe: &impl Probe<K>) -> u64 {
        self.settings.hasher.hash_one(probe)
    }

    #[inline(always)]
    pub(crate) fn shard(&self, hash: u64) -> &Lock<Shard<L, K>> {
        // The tables use the hash's lowest bits and its highest seven.
        &self.shards[(hash >> 32) as usize & (self.shards.len() - 1)]
    }

    /// Reads the clock, and sweeps a shard if one is due. Call it with no shard locked.
    #[inline(always)]
    pub(crate) fn tick(&self) -> Time {
        self.settings.clock.time(self.tick_nanos())
    }

    #[inline(always)]
    fn tick_nanos(&self) -> u64 {
        let now = self.settings.clock.nanos();
        if self.schedule.is_due(now) {
            self.sweep_next(now);
        }
        now
    }

    #[cold]
    #[inline(never)]
    fn sweep_next(&self, now: u64) {
        let now = self.settings.clock.time(now);
        if let Some(index) = self.schedule.take_turn(now) {
            let mut shard = self.shards[index].lock();
            shard.sweep(&self.settings, now);
            self.schedule.put_off(shard.len(), shard.limiter.quota().period);
        }
    }

    /// Locks a key's shard, and brings its time up to now.
    #[inline(always)]
    fn lock_now(&self, hash: u64) -> Guard<'_, Shard<L, K>> {
        let now = self.tick_nanos();
        let mut shard = self.shard(hash).lock();
        shard.latest = shard.latest.max(now);
        shard
    }

    /// The tuned path: checks a key that is known and has nothing special about it.
    #[inline(always)]
    fn take_plain(
        &self,
        shard: &mut Shard<L, K>,
        (hash, probe): (u64, &impl Probe<K>),
        cost: u64,
    ) -> Option<(Decision, Stub)> {
        let (_, state) = shard.plain.find_mut(hash, |entry| probe.matches(&entry.0))?;
        let now = self.settings.clock.time(shard.latest);
        let decision = shard.limiter.check(state, now, cost);
        let receipt = Receipt::new(&shard.limiter, state, now, cost);
        Some((decision, Stub::new(receipt, shard.resets, &decision)))
    }

    /// Takes a whole cost with no plan, and counts the decision.
    #[inline(always)]
    pub(crate) fn check(&self, hash: u64, probe: impl Probe<K>, cost: u64) -> Decision {
        let mut shard = self.lock_now(hash);
        let decision = match self.take_plain(&mut shard, (hash, &probe), cost) {
            Some((decision, _)) => {
                drop(shard);
                decision
            }
            None => self.check_slowly(shard, hash, probe, cost),
        };
        self.settings.meter.decided(&decision);
        decision
    }

    /// As [`check`](Self::check) on a store that has one key, which needs no looking up.
    #[inline(always)]
    pub(crate) fn check_only(&self, probe: impl Probe<K>, cost: u64) -> Decision {
        let reading = self.settings.clock.nanos();
        let mut guard = self.shards[0].lock();
        let shard = &mut *guard;
        shard.latest = shard.latest.max(reading);
        let Some((_, state)) = shard.plain.get_bucket_mut(shard.only_bucket) else {
            return self.find_only(guard, probe, cost);
        };
        let decision = shard.limiter.check(state, self.settings.clock.time(shard.latest), cost);
        drop(guard);
        self.settings.meter.decided(&decision);
        decision
    }

    #[cold]
    #[inline(never)]
    fn find_only(
        &self,
        mut shard: Guard<'_, Shard<L, K>>,
        probe: impl Probe<K>,
        cost: u64,
    ) -> Decision {
        let bucket = shard.plain.iter_buckets().next();
        shard.only_bucket = bucket.unwrap_or(0);
        drop(shard);
        self.check(self.hash(&probe), probe, cost)
    }

    /// Takes few arguments, and those by value, so that the tuned path keeps them in registers.
    #[cold]
    #[inline(never)]
    fn check_slowly(
        &self,
        shard: Guard<'_, Shard<L, K>>,
        hash: u64,
        probe: impl Probe<K>,
        cost: u64,
    ) -> Decision {
        let ask = Ask { cost, least: None };
        self.take_slowly(shard, (hash, &probe), None, ask, (u64::MAX, Turn::Check)).0
    }

    /// Decides a request that names this store alone, and charges it if it passes.
    #[inline(always)]
    pub(crate) fn take(
        &self,
        key: (u64, &impl Probe<K>),
        plan: Option<&Plan<L>>,
        ask: Ask,
        terms @ (patience, _): (u64, Turn),
    ) -> (Decision, Stub) {
        let mut shard = self.lock_now(key.0);
        if plan.is_none()
            && ask.least.is_none()
            && (patience == u64::MAX || !shard.limiter.queues())
            && let Some(taken) = self.take_plain(&mut shard, key, ask.cost)
        {
            return taken;
        }
        self.take_slowly(shard, key, plan, ask, terms)
    }

    #[inline(never)]
    fn take_slowly(
        &self,
        guard: Guard<'_, Shard<L, K>>,
        key: (u64, &impl Probe<K>),
        plan: Option<&Plan<L>>,
        ask: Ask,
        terms: (u64, Turn),
    ) -> (Decision, Stub) {
        let mut wakeups = Wakeups::default();
        // Bound after the wake-ups, so that the shard is unlocked before they run.
        let mut shard = guard;
        let now = self.settings.clock.time(shard.latest);
        shard.with_slot(&self.settings, key, now, &mut wakeups, |slot| slot.take(plan, ask, terms))
    }

    pub(crate) fn settle(
        &self,
        key: (u64, &impl Probe<K>),
        plan: Option<&Plan<L>>,
        stub: &Stub,
        actual: u64,
    ) {
        let Some(receipt) = stub.receipt.filter(|_| actual != stub.cost) else { return };
        self.with_shard(key.0, |shard, now, wakeups| {
            if actual > stub.cost || !shard.was_reset_since(key.0, stub.resets) {
                shard.with_slot(&self.settings, key, now, wakeups, |slot| {
                    slot.settle(plan, &receipt, actual)
                });
            }
        });
    }

    /// Locks a key's shard for `work`.
    #[inline]
    pub(crate) fn with_shard<R>(
        &self,
        hash: u64,
        work: impl FnOnce(&mut Shard<L, K>, Time, &mut Wakeups) -> R,
    ) -> R {
        let (now, mut wakeups) = (self.tick(), Wakeups::default());
        let mut shard = self.shard(hash).lock();
        work(&mut shard, now, &mut wakeups)
    }

    #[inline]
    pub(crate) fn with_slot<R>(
        &self,
        probe: &impl Probe<K>,
        work: impl FnOnce(&mut Slot<'_, L>) -> R,
    ) -> R {
        let hash = self.hash(probe);
        self.with_shard(hash, |shard, now, wakeups| {
            shard.with_slot(&self.settings, (hash, probe), now, wakeups, work)
        })
    }

    pub(crate) fn limiter(&self) -> L {
        self.shards[0].lock().limiter.clone()
    }

    pub(crate) fn set_limiter(&self, limiter: &L) {
        let mut wakeups = Wakeups::default();
        let _alone = self.changing.lock();
        for shard in &self.shards {
            shard.lock().set_limiter(limiter, self.settings.clock.now(), &mut wakeups);
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.lock().len()).sum()
    }
}

impl<L: Limiter, K> Drop for Shards<L, K> {
    fn drop(&mut self) {
        let held = |shard: &Shard<L, K>| shard.plain.len() + shard.special.len();
        self.settings
            .meter
            .keys_dropped(self.shards.iter().map(|shard| held(&shard.lock())).sum(), 0);
    }
}
