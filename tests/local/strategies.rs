//! Random limiters and stories for the property tests.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sluicegate::{AnyLimiter, Limiter, Quota};

use crate::fixtures::ALGORITHMS;

const SECOND: u64 = 1_000_000_000;

/// The same cases on every run. `PROPTEST_CASES` asks for more of them.
pub fn config(cases: u32) -> ProptestConfig {
    let asked = std::env::var("PROPTEST_CASES").ok().and_then(|cases| cases.parse().ok());
    ProptestConfig {
        cases: asked.unwrap_or(cases),
        rng_seed: RngSeed::Fixed(0x51_01CE),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn limiters(
    limit: impl Strategy<Value = u64>,
    period: impl Strategy<Value = u64>,
    burst: impl Strategy<Value = u64>,
) -> impl Strategy<Value = AnyLimiter> {
    (0..ALGORITHMS.len(), limit, period, proptest::option::of(burst)).prop_filter_map(
        "too slow to refill",
        |(index, limit, period, burst)| {
            let algorithm = ALGORITHMS[index];
            let burst = burst.filter(|_| algorithm.ends_with("bucket"));
            let burst = burst.map_or(String::new(), |burst| format!("burst {burst}"));
            format!("{algorithm} {limit}/{period}ns {burst}").parse().ok()
        },
    )
}

/// Limiters that are alike enough to change between.
pub fn everyday_limiter() -> impl Strategy<Value = AnyLimiter> {
    let period = prop_oneof![Just(7 * SECOND), Just(60 * SECOND), SECOND..100 * SECOND];
    limiters(prop_oneof![1 => Just(0), 30 => 1..12_u64], period, 1..12_u64)
}

/// Limiters from the whole supported range, and its edges.
pub fn any_limiter() -> impl Strategy<Value = AnyLimiter> {
    let up_to = |max: u64| {
        let any_magnitude = (1..=max, 0..60_u32).prop_map(|(value, shift)| (value >> shift).max(1));
        prop_oneof![1..10_u64, any_magnitude, max - 1..=max]
    };
    let (count, longest) = (|| up_to(Quota::MAX_LIMIT), Quota::MAX_PERIOD.as_nanos() as u64);
    prop_oneof![everyday_limiter(), limiters(count(), up_to(longest), count())]
}

/// A size that suits any limiter: so many twelfths of its capacity or period, and a little more.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    twelfths: u64,
    plus: i64,
}

impl Share {
    fn of(self, whole: u128) -> u64 {
        let share = u64::try_from(whole * u128::from(self.twelfths) / 12).unwrap_or(u64::MAX);
        share.saturating_add_signed(self.plus)
    }

    pub fn cost(self, limiter: AnyLimiter) -> u64 {
        self.of(limiter.capacity().into())
    }

    /// At most 2^56 ns, so that no story reaches the end of time.
    pub fn time(self, limiter: AnyLimiter) -> Duration {
        Duration::from_nanos(self.of(limiter.quota().period().as_nanos()).min(1 << 56))
    }
}

pub fn share(most_twelfths: u64) -> impl Strategy<Value = Share> {
    let twelfths = prop_oneof![0..=3_u64, 0..=most_twelfths];
    (twelfths, prop_oneof![Just(0), -1..=1_i64])
        .prop_map(|(twelfths, plus)| Share { twelfths, plus })
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Advance(Share),
    Peek(Share),
    Charge(Share),
    /// Settles one of the open charges.
    Settle(usize, Share),
    Refund(usize),
    Pause(Share),
    Reset,
    Change(AnyLimiter),
}

/// Which steps a story has. Each kind includes those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Verbs {
    Checks,
    Settling,
    Pauses,
    Changes,
}

pub fn story(verbs: Verbs) -> impl Strategy<Value = Vec<Step>> {
    let from = |first: Verbs, weight: u32| if verbs >= first { weight } else { 0 };
    let steps = [
        (8, share(30).prop_map(Step::Advance).boxed()),
        (2, share(13).prop_map(Step::Peek).boxed()),
        (12, share(13).prop_map(Step::Charge).boxed()),
        (from(Verbs::Settling, 3), (0..8_usize).prop_map(Step::Refund).boxed()),
        (
            from(Verbs::Settling, 3),
            (0..8_usize, share(50)).prop_map(|(at, actual)| Step::Settle(at, actual)).boxed(),
        ),
        (from(Verbs::Pauses, 1), share(13).prop_map(Step::Pause).boxed()),
        (from(Verbs::Pauses, 1), Just(Step::Reset).boxed()),
        (from(Verbs::Changes, 3), everyday_limiter().prop_map(Step::Change).boxed()),
    ];
    let steps = steps.into_iter().filter(|(weight, _)| *weight > 0).collect();
    proptest::collection::vec(proptest::strategy::Union::new_weighted(steps), 1..50)
}

/// Takes one of the open charges, counting from the newest.
pub fn pick<T>(open: &mut Vec<T>, index: usize) -> Option<T> {
    (!open.is_empty()).then(|| open.remove(open.len() - 1 - index % open.len()))
}
