//! The verbs that end a request.

use std::cell::Cell;
#[cfg(feature = "tokio")]
use std::{
    pin::Pin,
    task::{Context, Poll},
};

use super::at_once::AtOnce;
use super::blocking::block_on;
use super::builder::Request;
use super::charge::Charge;
use super::claim::Claim;
use super::claims::Claims;
use super::set::{Attempt, Progress};
use super::terms::{Paid, Report, Terms, Verb};
use super::wait;
use crate::clock::Timer;
use crate::{Decision, Refusal};

/// Decides local claims that have had no early return. `paid` has room for each, or is empty.
#[inline(never)]
pub(crate) fn decide_in_full(
    claims: &[&dyn Claim],
    terms: Terms,
    paid: &mut [Paid],
    report: Option<&mut Report>,
) -> Decision {
    if let ([only], true) = (claims, terms.verb != Verb::Peek)
        && let Some(decision) =
            only.take_under_plans(terms, paid.first_mut().unwrap_or(&mut Paid::default()))
    {
        report.into_iter().for_each(|report| _ = report.fill(1, decision));
        return decision;
    }
    Attempt { claims, terms, waiter: None, paid, lines: &mut [], report }.run().decision()
}

impl Progress {
    fn decision(self) -> Decision {
        match self {
            Self::Decided(decision) => decision,
            _ => unreachable!("only a waiter waits, and only a shared claim is answered later"),
        }
    }
}

impl<C: Claims> Request<C> {
    /// Decides now, and charges if the request is allowed. A permit is released again at once.
    #[inline(always)]
    pub fn check(self) -> Decision {
        let terms = Terms::new(Verb::Check, self.timing.within);
        match self.claims.at_once(&mut AtOnce::new(terms, &mut [])) {
            Some(decision) => decision,
            None => self.check_in_full(terms),
        }
    }

    // These take the request by value, so that the early return can keep it in registers.
    #[inline(never)]
    fn check_in_full(self, terms: Terms) -> Decision {
        decide_in_full(&self.claims.list(), terms, &mut [], None)
    }

    /// What [`check`](Self::check) would decide, with nothing charged.
    pub fn peek(self) -> Decision {
        let terms = Terms::new(Verb::Peek, self.timing.within);
        self.check_in_full(terms)
    }

    /// As [`check`](Self::check), but keeps a [`Charge`] to refund or settle later, and its permits.
    ///
    /// # Errors
    ///
    /// If the request is not allowed.
    #[inline(always)]
    pub fn charge(self) -> Result<Charge<C>, Refusal> {
        let mut paid = self.claims.unpaid();
        match self.at_once(Verb::Check, &mut paid) {
            // Spelt out, so that the claims are moved only once.
            Some(decision) => Ok(Charge {
                decision: Refusal::unless_allowed(decision)?,
                claims: self.claims,
                paid,
            }),
            None => self.charge_in_full(),
        }
    }

    #[inline(never)]
    fn charge_in_full(self) -> Result<Charge<C>, Refusal> {
        let (terms, mut paid) = (Terms::new(Verb::Check, self.timing.within), self.claims.unpaid());
        let decision = decide_in_full(&self.claims.list(), terms, paid.as_mut(), None);
        Charge::if_allowed(self.claims, decision, paid)
    }

    #[inline(always)]
    fn at_once(&self, verb: Verb, paid: &mut C::Paid) -> Option<Decision> {
        let terms = Terms::new(verb, self.timing.within);
        self.claims.at_once(&mut AtOnce::new(terms, paid.as_mut()))
    }

    /// Waits until the request may go ahead, a leaky bucket's delay included, and charges it.
    ///
    /// Waiters on a key are served in arrival order, and nothing else takes the quota that they
    /// are owed. Dropping the future frees its place and charges nothing. For tests on paused
    /// time, build the store with [`Clock::tokio`](crate::Clock::tokio).
    ///
    /// # Errors
    ///
    /// At once, if the request cannot be met [in time](Self::within) or ever, or if its key has
    /// too many waiters. Later, if a pause, a debt or a new limiter makes it so.
    ///
    /// ```
    /// use sluicegate::{Clock, Quota, TokenBucket, Unkeyed};
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), sluicegate::Refusal> {
    /// let limiter = Unkeyed::builder(TokenBucket::new(Quota::per_second(1))).clock(Clock::tokio()).build();
    /// let start = tokio::time::Instant::now();
    /// for _ in 0..4 {
    ///     limiter.request().wait().await?;
    /// }
    /// assert_eq!(start.elapsed().as_secs(), 3);
    /// # Ok(()) }
    /// ```
    #[cfg(feature = "tokio")]
    #[inline]
    pub fn wait(self) -> impl Future<Output = Result<Charge<C>, Refusal>> + Send {
        Wait { request: Some(self), start: Self::boxed_wait, waiting: None }
    }

    #[cfg(feature = "tokio")]
    #[inline(never)]
    fn boxed_wait(self) -> Pin<Box<impl Future<Output = Result<Charge<C>, Refusal>> + Send>> {
        Box::pin(self.wait_by(Verb::Wait, None, crate::clock::TokioTimer::default()))
    }

    /// As `wait`, but blocks the thread. It needs no runtime, and should not be called inside one.
    ///
    /// # Errors
    ///
    /// At once, if the request cannot be met [in time](Self::within) or ever, or if its key has
    /// too many waiters. Later, if a pause, a debt or a new limiter makes it so.
    #[inline]
    pub fn wait_blocking(self) -> Result<Charge<C>, Refusal> {
        let mut paid = self.claims.unpaid();
        match self.at_once(Verb::Wait, &mut paid) {
            Some(decision) => Charge::if_allowed(self.claims, decision, paid),
            None => self.block(),
        }
    }

    #[inline(never)]
    fn block(self) -> Result<Charge<C>, Refusal> {
        let timeout = Cell::new(None);
        block_on(&timeout, self.wait_by(Verb::Wait, None, &timeout))
    }

    /// Waits by [`Verb::Wait`] or [`Verb::Hold`], on any limits.
    pub(crate) async fn wait_by(
        self,
        verb: Verb,
        report: Option<&mut Report>,
        timer: impl Timer,
    ) -> Result<Charge<C>, Refusal> {
        let mut paid = self.claims.unpaid();
        let results = (paid.as_mut(), report);
        let decision = wait::wait(&self.claims.list(), (verb, self.timing), results, timer).await;
        Charge::if_allowed(self.claims, decision, paid)
    }

    /// Decides by [`Verb::Check`] or [`Verb::Peek`], on any limits.
    #[cfg(feature = "redis")]
    pub(crate) async fn decide_by(
        self,
        verb: Verb,
        report: Option<&mut Report>,
    ) -> Result<Charge<C>, Refusal> {
        let (terms, mut paid) = (Terms::new(verb, self.timing.within), self.claims.unpaid());
        let decision = {
            let (claims, mut unclaimed) =
                (&self.claims.list(), super::remote::Unclaimed(paid.as_mut()));
            let (waiter, paid) = (None, &mut *unclaimed.0);
            let mut attempt = Attempt { claims, terms, waiter, paid, lines: &mut [], report };
            let progress = wait::attempt(&mut attempt).await;
            unclaimed.0 = &mut [];
            progress.decision()
        };
        Charge::if_allowed(self.claims, decision, paid)
    }
}

/// Not an `async fn`, which copies the request and its charge in and out of its state. That costs
/// three times what the decision does.
#[cfg(feature = "tokio")]
struct Wait<C, S, F> {
    request: Option<Request<C>>,
    /// Makes the future that waits, unless the first poll finds quota.
    start: S,
    waiting: Option<F>,
}

#[cfg(feature = "tokio")]
impl<C, S, F> Unpin for Wait<C, S, F> {}

#[cfg(feature = "tokio")]
impl<C: Claims, S: Fn(Request<C>) -> F, F> Future for Wait<C, S, F>
where
    F: Future<Output = Result<Charge<C>, Refusal>> + Unpin,
{
    type Output = F::Output;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        if let Some(request) = &self.request {
            // Decided where it lies: moving it first would stall the loads that follow.
            let mut paid = request.claims.unpaid();
            let decision = request.at_once(Verb::Wait, &mut paid);
            let request = self.request.take().expect("it was just there");
            match decision {
                Some(ready) => return Poll::Ready(Charge::if_allowed(request.claims, ready, paid)),
                None => self.waiting = Some((self.start)(request)),
            }
        }
        Pin::new(self.waiting.as_mut().expect("polled after completion")).poll(cx)
    }
}
