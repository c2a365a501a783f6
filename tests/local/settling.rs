//! Charging now, and refunding or settling later.

use sluicegate::{Cause, Outcome};

use crate::fixtures::{each_algorithm, keyed, limiter, millis, secs, sweep, unkeyed};

#[test]
fn only_failed_logins_count() {
    for text in &each_algorithm("3/min")[..4] {
        let (logins, _clock) = keyed(text);
        (0..100).for_each(|_| logins.request("alice").charge().unwrap().refund());
        let failures = (0..100).filter(|_| logins.request("alice").charge().is_ok()).count();
        assert_eq!(failures, 3, "{text}");
    }
}

#[test]
fn an_estimate_settles_lower_or_higher() {
    for text in &each_algorithm("30000/min")[..4] {
        for actual in [900, 4000, 9000] {
            let (tokens, _clock) = unkeyed(text);
            tokens.request().cost(4000).charge().unwrap().settle(actual);
            assert_eq!(tokens.peek().remaining(), 30_000 - actual, "{text}");
        }
    }
}

#[test]
fn debt_admits_nothing_until_it_is_repaid() {
    let waits = each_algorithm("10/min").map(|text| {
        let (store, clock) = unkeyed(&text);
        store.request().charge().unwrap().settle(35);
        assert_eq!(store.check_n(0).cause(), Some(Cause::Quota), "{text}");
        let wait = store.check().retry_after().unwrap();
        clock.advance(wait);
        assert!(store.check().is_allowed(), "{text}");
        wait.as_secs()
    });
    assert_eq!(waits, [180, 180, 210, 156, 156]);
}

#[test]
fn underestimating_every_time_still_averages_the_limit() {
    for text in each_algorithm("10/min") {
        let (store, clock) = unkeyed(&text);
        let mut used = 0;
        for second in 0..1000 * 60 {
            clock.set(secs(second));
            if let Ok(charge) = store.request().charge() {
                charge.settle(100);
                used += 100;
            }
        }
        assert!((9_900..=10_100).contains(&used), "{text} used {used} in 1000 minutes");
    }
}

#[test]
fn a_refund_does_not_reach_the_next_window() {
    let (window, clock) = unkeyed("fixed-window 5/min");
    clock.set(secs(59));
    let charge = window.request().charge().unwrap();
    clock.set(secs(61));
    assert!(window.check().is_allowed());
    charge.refund();
    assert_eq!(1 + (0..10).filter(|_| window.check().is_allowed()).count(), 5);
}

#[test]
fn a_refund_goes_to_its_own_log_entry() {
    let (log, clock) = unkeyed("sliding-log 3/min");
    let [expired, middle, _newest] = [0, 10, 20].map(|at| {
        clock.set(secs(at));
        log.request().charge().unwrap()
    });
    clock.set(secs(60));
    expired.refund();
    assert_eq!(log.peek().remaining(), 1);
    middle.refund();
    assert_eq!((log.peek().remaining(), log.peek().reset_after()), (2, secs(20)));
}

#[test]
fn a_bucket_does_not_refund_what_it_has_earned_back() {
    for (at, left) in [(2, 3), (5, 0)] {
        let (bucket, clock) = unkeyed("token-bucket 1/s burst 5");
        let first = bucket.request().cost(5).charge().unwrap();
        clock.set(secs(at));
        assert!(bucket.check_n(at).is_allowed());
        first.refund();
        assert_eq!(bucket.peek().remaining(), left);
    }
}

#[test]
fn a_leaky_bucket_refunds_only_its_last_place_before_it_leaves() {
    let (queue, clock) = unkeyed("leaky-bucket 1/s burst 5");
    let [_first, second, third, fourth] = [(); 4].map(|()| queue.request().charge().unwrap());
    second.refund();
    assert_eq!(queue.peek().delay(), secs(4));
    fourth.refund();
    assert_eq!(queue.peek().delay(), secs(3));
    clock.set(secs(2));
    third.refund();
    assert_eq!(queue.peek().outcome(), Outcome::Queued { delay: secs(1) });
}

#[test]
fn an_excess_is_charged_to_a_key_that_was_dropped_meanwhile() {
    let (store, clock) = keyed("sliding-log 5/min");
    let charge = store.request("acme").plan(limiter("sliding-log 100/min")).charge().unwrap();
    clock.set(secs(600));
    sweep(&store);
    assert!(store.is_empty());
    charge.settle(41);
    assert_eq!(store.request("acme").plan(limiter("sliding-log 100/min")).peek().remaining(), 60);
}

#[test]
fn an_owned_charge_outlives_its_key_and_settles_on_another_thread() {
    let (store, _clock) = keyed("token-bucket 10/min");
    let charge = store.request(&"x".repeat(40)).cost(8).charge().unwrap().into_owned();
    std::thread::spawn(move || charge.settle(3)).join().unwrap();
    assert_eq!(store.peek(&"x".repeat(40)).remaining(), 7);
}

#[test]
fn a_refund_follows_a_change_of_limit() {
    for algorithm in ["fixed-window", "sliding-log", "sliding-counter", "token-bucket"] {
        let (store, _clock) = unkeyed(&format!("{algorithm} 10/min"));
        let charge = store.request().cost(6).charge().unwrap();
        store.set_limiter(limiter(&format!("{algorithm} 20/min")));
        assert!(store.check().is_allowed());
        charge.refund();
        assert_eq!(store.peek().remaining(), 19, "{algorithm}");
    }
}

#[test]
fn a_charge_from_before_a_reset_is_not_refunded_from_later_usage() {
    for text in each_algorithm("1000/min") {
        for later in [0, 30_001] {
            let (store, clock) = keyed(&text);
            clock.set(secs(30));
            let charge = store.request("alice").charge().unwrap();
            store.reset("alice");
            assert!(store.check_n("alice", 1000).is_allowed());
            clock.advance(millis(later));
            sweep(&store);
            let before = store.peek("alice");
            charge.refund();
            assert_eq!(store.peek("alice"), before, "{text}");
        }
    }
}
