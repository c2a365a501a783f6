//! What holds after any story, with no model to compare with.

use std::time::Duration;

use proptest::prelude::*;
use sluicegate::{AnyLimiter, Charge, Decision, Keyed, Limiter, ManualClock, Request};

use crate::fixtures::NANO;
use crate::strategies::{Step, Verbs, any_limiter, config, everyday_limiter, pick, share, story};

/// One key, whose calls bring its plan.
struct Run {
    store: Keyed<AnyLimiter>,
    clock: ManualClock,
    plan: AnyLimiter,
    open: Vec<Charge>,
}

impl Run {
    fn new(limiter: AnyLimiter, max_keys: usize) -> Self {
        let clock = ManualClock::new();
        let store = Keyed::builder(limiter).clock(clock.clone()).max_keys(max_keys).build();
        Self { store, clock, plan: limiter, open: Vec::new() }
    }

    fn after(limiter: AnyLimiter, steps: &[Step]) -> Self {
        let mut run = Self::new(limiter, 10);
        steps.iter().for_each(|step| _ = run.take(*step));
        run
    }

    fn request(&self, cost: u64) -> Request {
        self.store.request("key").cost(cost).plan(self.plan).into_owned()
    }

    fn take(&mut self, step: Step) -> Option<Decision> {
        match step {
            Step::Advance(gap) => self.clock.advance(gap.time(self.plan)),
            Step::Peek(cost) => return Some(self.request(cost.cost(self.plan)).peek()),
            Step::Charge(cost) => {
                let charge = self.request(cost.cost(self.plan)).charge();
                let decision = charge.as_ref().map_or_else(|no| no.decision(), Charge::decision);
                self.open.extend(charge);
                return Some(decision);
            }
            Step::Settle(index, actual) => {
                pick(&mut self.open, index)?.settle(actual.cost(self.plan))
            }
            Step::Refund(index) => pick(&mut self.open, index)?.refund(),
            Step::Pause(time) => self.store.pause("key", time.time(self.plan)),
            Step::Reset => {
                self.store.reset("key");
                self.open.clear();
            }
            Step::Change(plan) => self.plan = plan,
        }
        None
    }

    /// Asserts that `holds` becomes true after exactly `wait`, unless that is after the end of time.
    fn assert_first_after(self, wait: Duration, holds: impl Fn(&Self) -> bool) {
        if (self.clock.now() + wait).as_nanos() < 1 << 63 {
            self.clock.advance(wait - NANO);
            assert!(!holds(&self), "{wait:?} is too long");
            self.clock.advance(NANO);
            assert!(holds(&self), "{wait:?} is too short");
        }
    }
}

proptest! {
    #![proptest_config(config(1500))]

    #[test]
    fn every_figure_is_tight(limiter in any_limiter(), steps in story(Verbs::Pauses), cost in share(12)) {
        let again = || Run::after(limiter, &steps);
        let (run, cost) = (again(), cost.cost(limiter).max(1));
        let decision = run.request(cost).peek();
        let remaining = decision.remaining();
        prop_assert!(!run.request(remaining + 1).check().is_allowed());
        prop_assert!(remaining == 0 || run.request(remaining).check().is_allowed());
        if let Some(wait) = decision.retry_after() {
            again().assert_first_after(wait, |run| run.request(cost).check().is_allowed());
        }
        // Waits of 584 years and more may be reported as that long.
        if remaining < limiter.capacity() {
            let left = |run: &Run| run.request(1).peek().remaining();
            again().assert_first_after(decision.refill_after(), |run| left(run) > remaining);
            again().assert_first_after(decision.reset_after(), |run| left(run) == limiter.capacity());
        }
    }

    #[test]
    fn sweeps_peeks_and_denials_change_no_later_decision(
        limiter in everyday_limiter(),
        other in everyday_limiter(),
        steps in story(Verbs::Changes),
    ) {
        // A story is too short to sweep most shards of a large store, and a small one has only one.
        let (mut quiet, mut swept) = (Run::new(limiter, 1 << 22), Run::new(limiter, 10));
        let mut pestered = Run::new(limiter, 10);
        for step in steps {
            let _ = pestered.store.peek("key");
            let _ = pestered.store.request("key").plan(other).peek();
            if let Step::Charge(_) = step {
                let too_much = pestered.request(1).peek().remaining() + 1;
                prop_assert!(!pestered.request(too_much).check().is_allowed());
            }
            let expected = swept.take(step);
            prop_assert_eq!(quiet.take(step), expected);
            prop_assert_eq!(pestered.take(step), expected);
        }
    }

    #[test]
    fn switching_away_and_back_earns_nothing(
        limiter in any_limiter(),
        away in any_limiter(),
        steps in story(Verbs::Settling),
        gaps in proptest::collection::vec(share(13), 8),
    ) {
        let (stayed, switched) = (Run::after(limiter, &steps), Run::after(limiter, &steps));
        let _ = switched.store.request("key").cost(0).plan(away).check();
        let _ = switched.request(0).check();
        for gap in gaps {
            let (stayed_has, switched_has) = (stayed.request(1).peek(), switched.request(1).peek());
            prop_assert!(switched_has.remaining() <= stayed_has.remaining());
            prop_assert!(switched_has.reset_after() >= stayed_has.reset_after());
            stayed.clock.advance(gap.time(limiter));
            switched.clock.advance(gap.time(limiter));
        }
    }
}
