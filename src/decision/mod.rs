mod combined;
mod outcome;

use std::fmt;
use std::time::Duration;

pub(crate) use combined::Combined;
pub use outcome::{Cause, Outcome};

use crate::Quota;
use crate::time::{Wide, duration, nanos};

/// What a request that got no permit is told to wait, in nanoseconds, for want of knowing better.
pub(crate) const PERMIT_RETRY: u64 = 1_000_000_000;

/// A limiter's answer to one request.
///
/// ```
/// use std::time::Duration;
/// use sluicegate::{Keyed, ManualClock, Quota, TokenBucket};
///
/// let bucket = TokenBucket::new(Quota::per_second(1)).with_burst(3);
/// let limiter = Keyed::builder(bucket).clock(ManualClock::new()).build();
/// assert!(limiter.check_n("alice", 2).is_allowed());
///
/// let decision = limiter.check_n("alice", 2);
/// assert_eq!(decision.remaining(), 1);
/// assert_eq!(decision.retry_after(), Some(Duration::from_secs(1)));
/// assert_eq!(decision.reset_after(), Duration::from_secs(2));
/// ```
#[derive(Clone, Copy)]
#[must_use = "a decision that is not looked at limits nothing"]
pub struct Decision {
    verdict: Verdict,
    degraded: bool,
    kind: LimitKind,
    binding: u32,
    quota: Quota,
    figures: Figures,
}

// One byte more would bring seven of padding, whose copies stall the processor.
const _: () = assert!(size_of::<Decision>() <= 64);

#[derive(Clone, Copy, PartialEq, Eq)]
enum LimitKind {
    Rate,
    /// What remains is gone at the reset.
    FixedWindow,
    /// The quota's limit is the bound on requests in flight, and its period means nothing.
    Permit,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Allowed,
    Unlimited,
    Queued,
    Denied(Cause),
    Never(Cause),
}

#[derive(Clone, Copy)]
enum Figures {
    Known(Standing),
    /// A bucket's figures each take a wide division, which waits until someone asks.
    Draining(Level),
}

/// Where a key stands, with times in nanoseconds.
#[derive(Clone, Copy, Default)]
pub(crate) struct Standing {
    pub remaining: u64,
    pub wait: u64,
    pub refill: u64,
    pub reset: u64,
}

/// How full a bucket is. One unit is `period` high, and `limit` drains each nanosecond.
#[derive(Clone, Copy)]
pub(crate) struct Level {
    pub height: Wide,
    pub capacity: u64,
    /// The request's wait ends when this many units are left.
    pub wait_ends_at: u64,
}

impl Level {
    #[inline]
    fn used(&self, quota: Quota) -> u64 {
        self.height.units(quota.period)
    }

    #[inline]
    fn time_until(&self, quota: Quota, used: u64) -> Duration {
        let excess = self.height.get().saturating_sub(u128::from(used) * u128::from(quota.period));
        duration(Wide::new(excess).div_ceil(quota.limit.max(1)))
    }
}

impl Decision {
    /// A decision from your own [`Limiter`](crate::Limiter).
    ///
    /// [`refill_after`](Self::refill_after) is taken to be the retry time of a denial, and
    /// otherwise `reset_after`.
    pub fn new(quota: Quota, outcome: Outcome, remaining: u64, reset_after: Duration) -> Self {
        let reset = nanos(reset_after);
        let (verdict, wait, refill) = match outcome {
            Outcome::Allowed => (Verdict::Allowed, 0, reset),
            Outcome::Queued { delay } => (Verdict::Queued, nanos(delay), reset),
            Outcome::Denied { retry_after } => {
                (Verdict::Denied(Cause::Quota), nanos(retry_after), nanos(retry_after))
            }
            Outcome::Never => (Verdict::Never(Cause::Capacity), 0, reset),
        };
        Self::known(quota, verdict, Standing { remaining, wait, refill, reset })
    }

    #[inline]
    pub(crate) const fn known(quota: Quota, verdict: Verdict, standing: Standing) -> Self {
        Self {
            verdict,
            degraded: false,
            kind: LimitKind::Rate,
            binding: 0,
            quota,
            figures: Figures::Known(standing),
        }
    }

    #[inline]
    pub(crate) fn draining(quota: Quota, verdict: Verdict, level: Level) -> Self {
        Self {
            verdict,
            degraded: false,
            kind: LimitKind::Rate,
            binding: 0,
            quota,
            figures: Figures::Draining(level),
        }
    }

    #[inline]
    pub(crate) const fn unlimited() -> Self {
        let standing = Standing { remaining: u64::MAX, wait: 0, refill: 0, reset: 0 };
        Self::known(Quota::per_second(0), Verdict::Unlimited, standing)
    }

    /// For a permit of weight `cost`, where `used` of `max` are out.
    #[inline(always)]
    pub(crate) fn in_flight(max: u64, used: u64, cost: u64) -> Self {
        let verdict = match max.checked_sub(cost).filter(|_| max > 0) {
            Some(room) if used <= room => Verdict::Allowed,
            Some(_) => Verdict::Denied(Cause::InFlight),
            None => Verdict::Never(Cause::Capacity),
        };
        let wait = if verdict == Verdict::Denied(Cause::InFlight) { PERMIT_RETRY } else { 0 };
        let standing =
            Standing { remaining: max.saturating_sub(used), wait, ..Standing::default() };
        let quota = Quota { limit: max, ..Quota::per_second(0) };
        Self { kind: LimitKind::Permit, ..Self::known(quota, verdict, standing) }
    }

    /// Whether the request may go ahead, at once or after its [`delay`](Self::delay).
    #[inline]
    pub fn is_allowed(&self) -> bool {
        matches!(self.verdict, Verdict::Allowed | Verdict::Unlimited | Verdict::Queued)
    }

    /// The decision as something to match on.
    #[inline]
    pub fn outcome(&self) -> Outcome {
        match self.verdict {
            Verdict::Allowed | Verdict::Unlimited => Outcome::Allowed,
            Verdict::Queued => Outcome::Queued { delay: self.wait() },
            Verdict::Denied(_) => Outcome::Denied { retry_after: self.wait() },
            Verdict::Never(_) => Outcome::Never,
        }
    }

    /// The largest cost that would pass now: after a check's charge, or before a peek's.
    #[inline]
    pub fn remaining(&self) -> u64 {
        match &self.figures {
            Figures::Known(standing) => standing.remaining,
            Figures::Draining(level) => level.capacity.saturating_sub(level.used(self.quota)),
        }
    }

    /// The least wait after which the same cost passes. `Some` only when [`Outcome::Denied`].
    ///
    /// When a permit comes back is not known, so there it is only advice.
    #[inline]
    pub fn retry_after(&self) -> Option<Duration> {
        matches!(self.verdict, Verdict::Denied(_)).then(|| self.wait())
    }

    /// How long to hold the request. Zero unless [`Outcome::Queued`].
    #[inline]
    pub fn delay(&self) -> Duration {
        if self.is_queued() { self.wait() } else { Duration::ZERO }
    }

    /// The time until [`remaining`](Self::remaining) next rises; zero if the key is unused.
    #[inline]
    pub fn refill_after(&self) -> Duration {
        match &self.figures {
            Figures::Known(standing) => Duration::from_nanos(standing.refill),
            Figures::Draining(level) => {
                let held = level.used(self.quota).min(level.capacity);
                level.time_until(self.quota, held.saturating_sub(1))
            }
        }
    }

    /// The time until the whole capacity is back.
    pub fn reset_after(&self) -> Duration {
        match &self.figures {
            Figures::Known(standing) => Duration::from_nanos(standing.reset),
            Figures::Draining(level) => level.time_until(self.quota, 0),
        }
    }

    /// Why the request may not go ahead, if it may not.
    #[inline]
    pub fn cause(&self) -> Option<Cause> {
        match self.verdict {
            Verdict::Denied(cause) | Verdict::Never(cause) => Some(cause),
            _ => None,
        }
    }

    /// The quota that the request was held to, or `None` if no rate limit applied.
    #[inline]
    pub fn quota(&self) -> Option<Quota> {
        (self.verdict != Verdict::Unlimited && !self.is_permit()).then_some(self.quota)
    }

    /// The bound on requests in flight that the request was held to, if that is the limit.
    #[inline]
    pub fn max_in_flight(&self) -> Option<u64> {
        self.is_permit().then_some(self.quota.limit)
    }

    /// Among several limits, the place of the one that binds, counting from 0.
    ///
    /// That is the limit with the longest wait or, if all passed, with room for the fewest more
    /// such requests. The other figures describe that limit.
    #[inline]
    pub fn binding(&self) -> usize {
        self.binding as usize
    }

    /// Whether the shared store was out of reach, so that the outage policy decided.
    #[inline]
    pub fn is_degraded(&self) -> bool {
        self.degraded
    }

    #[inline]
    pub(crate) fn is_queued(&self) -> bool {
        self.verdict == Verdict::Queued
    }

    #[inline(always)]
    pub(crate) fn lapsing(self, lapses: bool) -> Self {
        if lapses { Self { kind: LimitKind::FixedWindow, ..self } } else { self }
    }

    #[cfg(feature = "http")]
    #[inline]
    pub(crate) fn is_of_fixed_window(&self) -> bool {
        self.kind == LimitKind::FixedWindow
    }

    #[cfg(feature = "http")]
    #[inline]
    pub(crate) fn is_of_bucket(&self) -> bool {
        matches!(self.figures, Figures::Draining(_))
    }

    #[inline]
    fn is_permit(&self) -> bool {
        self.kind == LimitKind::Permit
    }

    /// A wait after which `cost`, which is above what remains, has room. It is the least such wait
    /// for a bucket, a fixed window or a cost of 1.
    #[cfg(feature = "http")]
    pub(crate) fn time_until_room(&self, cost: u64) -> Duration {
        match &self.figures {
            Figures::Draining(level) => {
                level.time_until(self.quota, level.capacity.saturating_sub(cost))
            }
            Figures::Known(standing) if cost == standing.remaining + 1 => self.refill_after(),
            Figures::Known(_) => self.reset_after(),
        }
    }

    /// The delay or the retry time, whichever applies.
    pub(crate) fn wait(&self) -> Duration {
        match (&self.figures, self.verdict) {
            (Figures::Known(standing), _) => Duration::from_nanos(standing.wait),
            (Figures::Draining(level), Verdict::Queued | Verdict::Denied(_)) => {
                level.time_until(self.quota, level.wait_ends_at)
            }
            (Figures::Draining(_), _) => Duration::ZERO,
        }
    }

    pub(crate) fn verdict(&self) -> Verdict {
        self.verdict
    }

    pub(crate) fn standing(&self) -> Standing {
        Standing {
            remaining: self.remaining(),
            wait: nanos(self.wait()),
            refill: nanos(self.refill_after()),
            reset: nanos(self.reset_after()),
        }
    }

    /// The same limit's decision with another verdict, and its figures passed through `edit`.
    pub(crate) fn revised(self, verdict: Verdict, edit: impl FnOnce(&mut Standing)) -> Self {
        let mut standing = self.standing();
        edit(&mut standing);
        Self { verdict, figures: Figures::Known(standing), ..self }
    }

    /// This decision, which holds `later` nanoseconds from now, as a denial until then.
    pub(crate) fn postponed(self, later: u64, cause: Cause) -> Self {
        let (verdict, retry) = match self.verdict {
            Verdict::Never(_) => (self.verdict, None),
            _ => (Verdict::Denied(cause), Some(self.retry_after().map_or(0, nanos))),
        };
        self.revised(verdict, |standing| {
            let refill = if standing.remaining > 0 { 0 } else { standing.refill };
            let wait = retry.map(|retry| later.saturating_add(retry));
            *standing = Standing {
                remaining: 0,
                wait: wait.unwrap_or(0),
                refill: later.saturating_add(refill).min(wait.unwrap_or(u64::MAX)),
                reset: later.saturating_add(standing.reset),
            };
        })
    }

    #[cfg(feature = "redis")]
    pub(crate) fn degraded(self) -> Self {
        Self { degraded: true, ..self }
    }

    /// As a denial, since a leaky bucket would hold the request for `excess` nanoseconds too long.
    pub(crate) fn delayed(self, excess: u64) -> Self {
        self.revised(Verdict::Denied(Cause::Delay), |standing| {
            (standing.remaining, standing.wait, standing.refill) = (0, excess, excess);
        })
    }

    /// With no more than `room` remaining.
    pub(crate) fn at_most(self, room: u64) -> Self {
        self.revised(self.verdict, |standing| standing.remaining = standing.remaining.min(room))
    }

    /// With the units that others are `owed` taken off what remains.
    pub(crate) fn without(self, owed: u64) -> Self {
        self.at_most(self.remaining().saturating_sub(owed))
    }
}

impl PartialEq for Decision {
    fn eq(&self, other: &Self) -> bool {
        let labels = |d: &Self| (d.verdict, d.degraded, d.is_permit(), d.binding, d.quota);
        let figures = |d: &Self| (d.remaining(), d.wait(), d.refill_after(), d.reset_after());
        labels(self) == labels(other) && figures(self) == figures(other)
    }
}

impl Eq for Decision {}

impl fmt::Debug for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decision")
            .field("outcome", &self.outcome())
            .field("cause", &self.cause())
            .field("remaining", &self.remaining())
            .field("refill_after", &self.refill_after())
            .field("reset_after", &self.reset_after())
            .field("quota", &self.quota())
            .field("binding", &self.binding)
            .field("degraded", &self.degraded)
            .finish()
    }
}
