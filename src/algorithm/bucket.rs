//! The arithmetic that both buckets share.
//!
//! Heights are scaled so that nothing is ever rounded: one unit is `period` high, and the level
//! falls by `limit` each nanosecond.

use crate::decision::{Level, Verdict};
use crate::time::{Wide, saturate};
use crate::{Cause, ConfigError, Decision, Quota, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Bucket {
    pub quota: Quota,
    /// Zero if and only if the limit is.
    pub capacity: u64,
}

/// One key's bucket: the value of `now * limit` at which its level is back at zero.
#[derive(Clone, Copy, Debug, Default)]
pub struct BucketState(pub(super) Wide);

impl Bucket {
    pub const fn new(quota: Quota) -> Self {
        Self { quota, capacity: quota.limit }
    }

    pub const fn with_burst(self, burst: u64) -> Self {
        if burst == 0 || self.quota.limit == 0 {
            return Self::new(Quota { limit: 0, ..self.quota });
        }
        Self { capacity: burst, ..self }
    }

    pub fn try_with_burst(self, burst: u64) -> Result<Self, ConfigError> {
        if burst == 0 || burst > Quota::MAX_LIMIT {
            return Err(ConfigError::Burst(burst));
        }
        // The slowest bucket that the infallible constructors can make.
        let longest_refill = u128::from(u32::MAX) * Quota::MAX_PERIOD.as_nanos();
        match self.height(burst).checked_div(self.quota.limit.into()) {
            Some(refill) if refill > longest_refill => {
                Err(ConfigError::Refill { burst, quota: self.quota })
            }
            _ => Ok(self.with_burst(burst)),
        }
    }

    #[inline(always)]
    pub fn height(&self, units: u64) -> u128 {
        u128::from(units) * u128::from(self.quota.period)
    }

    #[inline(always)]
    pub fn drained(&self, nanos: u64) -> u128 {
        u128::from(nanos) * u128::from(self.quota.limit)
    }

    #[inline(always)]
    pub fn level(&self, state: &BucketState, now: Time) -> u128 {
        state.0.get().saturating_sub(self.drained(now.nanos()))
    }

    #[inline(always)]
    pub fn at_level(&self, level: u128, now: Time) -> BucketState {
        BucketState(Wide::new(self.drained(now.nanos()).saturating_add(level)))
    }

    #[inline]
    pub fn used(&self, state: &BucketState, now: Time) -> u64 {
        Wide::new(self.level(state, now)).units(self.quota.period)
    }

    pub fn nanos_until(&self, state: &BucketState, now: Time, used: u64) -> u64 {
        let excess = self.level(state, now).saturating_sub(self.height(used));
        saturate(excess.div_ceil(self.quota.limit.max(1).into()))
    }

    #[inline]
    pub fn charge(&self, state: &mut BucketState, now: Time, cost: u64) {
        let level = self.level(state, now).saturating_add(self.height(cost));
        *state = self.at_level(level.min(self.height(u64::MAX)), now);
    }

    /// Lowers the level by `height`, down to zero.
    pub fn lower(&self, state: &mut BucketState, now: Time, height: u128) {
        *state = self.at_level(self.level(state, now).saturating_sub(height), now);
    }

    pub fn carry_over(&self, old: &Self, state: &mut BucketState, now: Time) {
        let (level, old_unit) = (old.level(state, now), u128::from(old.quota.period));
        let fraction = (level % old_unit * self.height(1)).div_ceil(old_unit);
        *state = self.at_level(self.height(saturate(level / old_unit)) + fraction, now);
    }

    /// Admits `cost` if it fits on top of the level. `admitted` receives the state after it, and
    /// says whether it kept that state.
    #[inline(always)]
    pub fn decide(
        &self,
        state: BucketState,
        now: Time,
        cost: u64,
        queues: bool,
        admitted: impl FnOnce(BucketState) -> bool,
    ) -> Decision {
        let capacity = self.capacity;
        let level = self.level(&state, now);
        let (verdict, height, wait_ends_at) = if cost > capacity || capacity == 0 {
            // Nothing drains at a limit of 0, so there is no time to report.
            (Verdict::Never(Cause::Capacity), if capacity == 0 { 0 } else { level }, 0)
        } else if level > self.height(capacity - cost) {
            (Verdict::Denied(Cause::Quota), level, capacity - cost)
        } else {
            let behind_others = queues && level > 0 && cost > 0;
            let verdict = if behind_others { Verdict::Queued } else { Verdict::Allowed };
            let raised = level + self.height(cost);
            // Far from overflow, since the level is within the capacity.
            let charged = BucketState(Wide::new(self.drained(now.nanos()) + raised));
            if admitted(charged) { (verdict, raised, cost) } else { (verdict, level, 0) }
        };
        Decision::draining(
            self.quota,
            verdict,
            Level { height: Wide::new(height), capacity, wait_ends_at },
        )
    }
}

/// The constructors of a bucket type, which wraps a [`Bucket`].
macro_rules! bucket_constructors {
    () => {
        /// A bucket with the rate of `quota`, and a burst of its limit.
        pub const fn new(quota: Quota) -> Self {
            Self(Bucket::new(quota))
        }

        /// Sets the capacity. A burst of 0 blocks everything, as a limit of 0 does.
        pub const fn with_burst(self, burst: u32) -> Self {
            Self(self.0.with_burst(burst as u64))
        }

        /// Sets the capacity, from input.
        ///
        /// # Errors
        ///
        /// If `burst` is 0 or above [`Quota::MAX_LIMIT`], or takes longer to refill than
        /// `u32::MAX` times [`Quota::MAX_PERIOD`].
        pub fn try_with_burst(self, burst: u64) -> Result<Self, crate::ConfigError> {
            self.0.try_with_burst(burst).map(Self)
        }
    };
}

/// The [`Limiter`](crate::Limiter) methods that a bucket type leaves to its [`Bucket`].
macro_rules! bucket_steps {
    () => {
        type State = BucketState;

        #[inline]
        fn quota(&self) -> Quota {
            self.0.quota
        }

        #[inline]
        fn capacity(&self) -> u64 {
            self.0.capacity
        }

        #[inline]
        fn used(&self, state: &BucketState, now: Time) -> u64 {
            self.0.used(state, now)
        }

        fn nanos_until(&self, state: &BucketState, now: Time, used: u64) -> u64 {
            self.0.nanos_until(state, now, used)
        }

        #[inline]
        fn charge(&self, state: &mut BucketState, now: Time, cost: u64) {
            self.0.charge(state, now, cost);
        }

        #[inline]
        fn is_idle(&self, state: &BucketState, now: Time) -> bool {
            self.0.level(state, now) == 0
        }

        #[inline(always)]
        fn peek(&self, state: &BucketState, now: Time, cost: u64) -> crate::Decision {
            self.0.decide(*state, now, cost, self.queues(), |_| false)
        }

        #[inline(always)]
        fn check(&self, state: &mut BucketState, now: Time, cost: u64) -> crate::Decision {
            self.0.decide(*state, now, cost, self.queues(), |charged| {
                *state = charged;
                true
            })
        }

        #[inline]
        fn mark(&self, state: &BucketState) -> u128 {
            state.0.get()
        }

        fn carry_over(&self, old: &Self, state: &mut BucketState, now: Time) {
            self.0.carry_over(&old.0, state, now);
        }
    };
}

pub(super) use {bucket_constructors, bucket_steps};
