//! What a request asks, and what it was charged.

use smallvec::SmallVec;

use crate::{Decision, Limiter, Receipt, Time};

/// What a request asks of one limit, apart from its plan.
#[derive(Clone, Copy)]
pub struct Ask {
    pub(crate) cost: u64,
    /// Set if the request takes as much as there is, from this much up to `cost`.
    pub(crate) least: Option<u64>,
    /// Whether the caller gave the cost.
    pub(crate) is_estimate: bool,
}

impl Ask {
    pub(crate) const ONE: Self = Self::whole(1);

    #[inline]
    pub(crate) const fn whole(cost: u64) -> Self {
        Self { cost, least: None, is_estimate: false }
    }

    /// As it counts beside `others`: partial asks all take one amount, which must do for each.
    pub(crate) fn among(self, others: impl Iterator<Item = Self>) -> Self {
        Self {
            least: self.least.and_then(|_| others.filter_map(|other| other.least).max()),
            ..self
        }
    }

    /// The smallest cost with which the request goes ahead.
    #[inline]
    pub(crate) fn need(self, capacity: u64) -> u64 {
        self.least.map_or(self.cost, |least| least.min(capacity).max(1).min(self.cost))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verb {
    Peek,
    Check,
    /// A check that leaves a request uncharged if a leaky bucket queues it, for its caller to wait.
    Hold,
    Wait,
}

/// What holds for all limits of a request, in one attempt to decide it. Times are nanoseconds.
#[derive(Clone, Copy)]
pub struct Terms {
    pub(crate) verb: Verb,
    /// The longest that the request may be held, from now.
    pub(crate) within: Option<u64>,
    /// How late a waiter was woken, as far as a bucket makes up for it.
    pub(crate) overslept: u64,
}

impl Terms {
    pub(crate) const CHECK: Self = Self::new(Verb::Check, None);

    #[inline]
    pub(crate) const fn new(verb: Verb, within: Option<u64>) -> Self {
        Self { verb, within, overslept: 0 }
    }

    /// Whether a denial is the end of the request, and so may be an offence.
    #[inline]
    pub(crate) fn denial_is_final(self) -> bool {
        matches!(self.verb, Verb::Check | Verb::Hold)
    }

    /// Whether a request that got `decision` in full is uncharged, and has to wait.
    #[cfg(feature = "http")]
    #[inline]
    pub(crate) fn holds(self, decision: &Decision) -> bool {
        decision.is_queued() && self.verb == Verb::Hold
    }

    /// Whether the limiter's own check gives the whole answer for a key with nothing else to it.
    #[inline(always)]
    pub(crate) fn are_plain_for(self, limiter: &impl Limiter) -> bool {
        self.verb == Verb::Check && self.within.is_none() || !limiter.queues()
    }
}

/// What is kept of one limit's charge, to settle it by.
#[derive(Default)]
pub struct Paid {
    pub(crate) cost: u64,
    /// `None` unless a local rate limit was charged.
    pub(crate) receipt: Option<Receipt>,
    /// How many resets the key's shard had seen.
    pub(crate) resets: u64,
    pub(crate) is_settled: bool,
    #[cfg(feature = "redis")]
    pub(crate) remote: Option<Box<dyn RemoteCharge>>,
}

impl Paid {
    /// Records the `cost` that `limiter` has just charged to `state`.
    #[inline(always)]
    pub(crate) fn record<L: Limiter>(
        &mut self,
        (limiter, state, now): (&L, &L::State, Time),
        cost: u64,
        resets: u64,
    ) {
        self.receipt = Some(Receipt::new(limiter, state, now, cost));
        (self.cost, self.resets) = (cost, resets);
    }
}

/// A charge that lies in a shared store.
#[cfg(feature = "redis")]
pub(crate) trait RemoteCharge: std::any::Any + Send + Sync {
    /// Gives back all but `cost`, for a request that another limit refused or cut short.
    ///
    /// It wakes no waiter up to number `after`. The charge left those their part, and a waiter
    /// that woke itself would never rest.
    fn lower(
        &mut self,
        cost: u64,
        after: Option<u64>,
    ) -> std::pin::Pin<Box<dyn Future<Output = ()> + Send>>;
}

/// Each limit's own decision, for a caller that describes them all.
#[derive(Default)]
pub struct Report {
    /// In the request's order. In a refusal, those that would have passed are as in a peek.
    pub(crate) each: SmallVec<[Decision; 4]>,
}

impl Report {
    /// Starts again, with `decision` for each of `count` limits.
    #[inline(always)]
    pub(crate) fn fill(&mut self, count: usize, decision: Decision) -> &mut [Decision] {
        self.each.clear();
        (0..count).for_each(|_| self.each.push(decision));
        &mut self.each
    }
}
