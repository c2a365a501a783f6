//! No cost, time or setting panics or overflows.

use std::time::Duration;

use proptest::prelude::*;
use sluicegate::{Keyed, Limiter, ManualClock, Outcome};

use crate::fixtures::{builder, each_algorithm, secs, unkeyed};
use crate::strategies::{any_limiter, config, pick};

fn number() -> impl Strategy<Value = u64> {
    let any_magnitude = (any::<u64>(), 0..64_u32).prop_map(|(value, shift)| value >> shift);
    prop_oneof![0..3_u64, any_magnitude, Just(i64::MAX as u64), Just(u64::MAX)]
}

proptest! {
    #![proptest_config(config(2000))]

    #[test]
    fn any_calls_give_coherent_decisions(
        limiters in [any_limiter(), any_limiter()],
        max_keys in prop_oneof![0..4_usize, Just(100)],
        calls in proptest::collection::vec((0..11, 0..3_usize, number()), 1..50),
    ) {
        let clock = ManualClock::new();
        let store = Keyed::builder(limiters[0]).clock(clock.clone()).max_keys(max_keys).build();
        let mut open = Vec::new();
        for (verb, key, number) in calls {
            let time = if number == u64::MAX { Duration::MAX } else { Duration::from_nanos(number) };
            let (request, other) = (store.request(&key), limiters[key % 2]);
            match verb {
                0 => clock.set(time),
                1 => clock.advance(time),
                2 => store.pause(&key, time),
                3 => store.reset(&key),
                4 => store.set_limiter(other),
                5 => open.extend(request.cost(number).plan(other).charge()),
                6 => open.extend(request.cost(u64::MAX).partial(number).within(time).charge()),
                7 => open.extend(request.charge()),
                8 => drop(request.cost(number).and(store.request(&0).cost(number)).check()),
                _ => pick(&mut open, key).into_iter().for_each(|charge| charge.settle(number)),
            }
            let decision = store.peek_n(&key, number);
            prop_assert!(decision.remaining() <= store.limiter().capacity());
            prop_assert!(decision.refill_after().as_secs() <= decision.reset_after().as_secs());
            prop_assert_ne!(decision.retry_after(), Some(Duration::ZERO));
            prop_assert!(number == 0 || decision.is_allowed() == (number <= decision.remaining()));
        }
    }
}

#[test]
fn the_limit_still_holds_at_the_end_of_time() {
    for text in each_algorithm("999999999999999/3660d") {
        let (store, clock) = unkeyed(&text);
        clock.set(Duration::MAX);
        assert_eq!(store.check_n(u64::MAX).outcome(), Outcome::Never);
        assert!(store.check_n(999_999_999_999_999).is_allowed(), "{text}");
        clock.advance(Duration::MAX);
        assert!(!store.check().is_allowed(), "{text}");
    }
}

#[test]
fn the_largest_debts_do_not_wrap_around() {
    for text in each_algorithm("5/s") {
        let (store, clock) = unkeyed(&text);
        let charges = [(); 5].map(|()| store.request().charge().unwrap());
        charges.into_iter().for_each(|charge| charge.settle(u64::MAX));
        clock.set(Duration::MAX);
        assert!(store.check().retry_after().unwrap() > secs(500 * 365 * 86_400), "{text}");
    }
}

#[test]
fn a_wait_too_long_for_a_duration_is_the_longest_duration() {
    let (bucket, _clock) = unkeyed("token-bucket 1/3660d");
    bucket.request().charge().unwrap().settle(u64::MAX);
    assert_eq!(bucket.check().retry_after(), Some(Duration::MAX));
}

#[test]
fn the_largest_settings_work() {
    let start = builder("token-bucket 1/s", &ManualClock::new());
    let store = start.max_keys(usize::MAX).max_waiters(usize::MAX).build();
    assert!(store.request("alice").within(Duration::MAX).wait_blocking().is_ok());
    store.pause("alice", Duration::MAX);
    assert!(store.request("alice").within(secs(1 << 32)).wait_blocking().is_err());
}
