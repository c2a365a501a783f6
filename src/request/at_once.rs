//! The early return of every verb: each limit knows its key, and has room for it.

use super::terms::{Ask, Paid, Terms};
use crate::decision::Combined;
use crate::{Clock, Decision, Limiter, Time};

/// What the limits of one request share while each holds its lock.
pub struct AtOnce<'a> {
    pub(crate) terms: Terms,
    /// Empty if the caller will not settle.
    paid: &'a mut [Paid],
    /// Empty unless the caller wants each limit's own decision, in place of the one for all.
    each: &'a mut [Decision],
    next_place: usize,
    /// Zero until it is read.
    system_time: u64,
    partial: Option<u64>,
    combined: Combined,
}

impl<'a> AtOnce<'a> {
    #[inline(always)]
    pub(crate) fn new(terms: Terms, paid: &'a mut [Paid]) -> Self {
        Self {
            terms,
            paid,
            each: &mut [],
            next_place: 0,
            system_time: 0,
            partial: None,
            combined: Combined::NONE,
        }
    }

    /// `each` has room for every limit's decision.
    #[cfg(feature = "http")]
    #[inline(always)]
    pub(crate) fn reporting(self, each: &'a mut [Decision]) -> Self {
        Self { each, ..self }
    }

    /// The place in the request of the limit that calls.
    #[inline(always)]
    pub(crate) fn next_place(&mut self) -> usize {
        self.next_place += 1;
        self.next_place - 1
    }

    /// Reads the system's clock once for all limits that use it.
    #[inline(always)]
    pub(crate) fn nanos(&mut self, clock: &Clock) -> u64 {
        if !clock.is_system() {
            return clock.nanos();
        }
        if self.system_time == 0 {
            self.system_time = clock.nanos();
        }
        self.system_time
    }

    /// False if partial claims ask for different amounts, and so have to agree on the least.
    #[inline(always)]
    pub(crate) fn agrees_on(&mut self, ask: Ask) -> bool {
        ask.least.is_none() || *self.partial.get_or_insert(ask.cost) == ask.cost
    }

    /// Keeps what is wanted of a rate limit that has just decided `cost`.
    #[inline(always)]
    pub(crate) fn keep<L: Limiter>(
        &mut self,
        place: usize,
        key: (&L, &L::State, Time),
        (cost, resets): (u64, u64),
    ) {
        if let Some(paid) = self.paid.get_mut(place) {
            paid.record(key, cost, resets);
        }
    }

    /// As [`keep`](Self::keep), for a permit.
    #[inline(always)]
    pub(crate) fn keep_permit(&mut self, place: usize, cost: u64) {
        if let Some(paid) = self.paid.get_mut(place) {
            paid.cost = cost;
        }
    }

    #[inline(always)]
    pub(crate) fn combine(&mut self, place: usize, decision: &Decision, cost: u64) {
        match self.each.get_mut(place) {
            Some(own) => *own = *decision,
            None => self.combined.add(place, decision, cost),
        }
    }

    #[inline(always)]
    pub(super) fn decision(&self) -> Decision {
        self.combined.decision()
    }
}
