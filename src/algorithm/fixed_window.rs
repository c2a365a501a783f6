use super::limiter::charged;
use crate::time::saturate;
use crate::{Limiter, Quota, Receipt, Time};

/// Counts in windows that start at multiples of the period: the minute on the wall, the UTC day.
///
/// It admits a cost `n` when `count + n <= limit`. Up to twice the limit can pass across a
/// window's edge.
///
/// ```
/// use std::time::Duration;
/// use sluicegate::{FixedWindow, ManualClock, Quota, Unkeyed};
///
/// let clock = ManualClock::new();
/// let limiter = Unkeyed::builder(FixedWindow::new(Quota::per_minute(10))).clock(clock.clone()).build();
/// clock.set(Duration::from_secs(59));
/// assert!(limiter.check_n(10).is_allowed());
/// assert_eq!(limiter.check().retry_after(), Some(Duration::from_secs(1)));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FixedWindow(Quota);

/// One key's window.
#[derive(Clone, Copy, Debug, Default)]
pub struct WindowState {
    pub(crate) start: u64,
    pub(crate) count: u64,
}

impl FixedWindow {
    /// A fixed window of `quota`.
    pub const fn new(quota: Quota) -> Self {
        Self(quota)
    }

    /// The window that holds `now`. Each window that has passed took one limit off the count.
    #[inline(always)]
    fn current(&self, state: &WindowState, now: Time) -> WindowState {
        let Quota { limit, period } = self.0;
        let elapsed = now.aligned_to(period).saturating_sub(state.start);
        if elapsed < period {
            return *state;
        }
        let passed = elapsed / period;
        let count = state.count.saturating_sub(passed.saturating_mul(limit));
        WindowState { start: state.start + passed * period, count }
    }
}

impl Limiter for FixedWindow {
    type State = WindowState;

    #[inline]
    fn quota(&self) -> Quota {
        self.0
    }

    #[inline(always)]
    fn used(&self, state: &WindowState, now: Time) -> u64 {
        self.current(state, now).count
    }

    #[inline(always)]
    fn nanos_until(&self, state: &WindowState, now: Time, used: u64) -> u64 {
        let Quota { limit, period } = self.0;
        let window = self.current(state, now);
        let windows = match window.count.saturating_sub(used) {
            0 => return 0,
            excess if excess <= limit => 1,
            excess => excess.div_ceil(limit.max(1)),
        };
        let end = u128::from(window.start) + u128::from(windows) * u128::from(period);
        saturate(end - u128::from(now.aligned_to(period)))
    }

    #[inline(always)]
    fn charge(&self, state: &mut WindowState, now: Time, cost: u64) {
        *state = self.current(state, now);
        state.count = state.count.saturating_add(cost);
    }

    #[inline]
    fn mark(&self, state: &WindowState) -> u128 {
        state.start.into()
    }

    fn refund(&self, state: &mut WindowState, now: Time, receipt: &Receipt, units: u64) {
        *state = self.current(state, now);
        if receipt.quota.period == self.0.period && receipt.mark() == state.start.into() {
            state.count = state.count.saturating_sub(units);
        }
    }

    fn carry_over(&self, old: &Self, state: &mut WindowState, now: Time) {
        *state = old.current(state, now);
        if old.0.period != self.0.period {
            *state = charged(self, now, state.count);
        }
    }
}
