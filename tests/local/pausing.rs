//! Pausing a key, as seen by calls that do not wait.

use sluicegate::Cause;

use crate::fixtures::{NANO, each_algorithm, keyed, limiter, secs, sweep, unkeyed};

#[test]
fn a_pause_holds_one_key_and_only_ever_extends() {
    for text in each_algorithm("5/s") {
        let (store, clock) = keyed(&text);
        for (time, left) in [(10, 10), (3, 10), (0, 10), (30, 30)] {
            store.pause("api", secs(time));
            let decision = store.check("api");
            assert_eq!(decision.cause(), Some(Cause::Paused));
            assert_eq!((decision.retry_after(), decision.remaining()), (Some(secs(left)), 0));
        }
        assert!(store.check("other").is_allowed());
        clock.set(secs(30) - NANO);
        sweep(&store);
        assert!(!store.check("api").is_allowed(), "{text}");
        clock.set(secs(30));
        assert!(store.check("api").is_allowed(), "{text}");
    }
}

#[test]
fn a_token_bucket_comes_out_of_a_pause_with_one_token() {
    let (bucket, clock) = unkeyed("token-bucket 1/s burst 5");
    bucket.pause(secs(10));
    assert_eq!(bucket.peek_n(3).retry_after(), Some(secs(12)));
    clock.set(secs(10));
    assert_eq!(bucket.peek().remaining(), 1);
}

#[test]
fn an_unused_key_resumes_at_the_pace_of_the_plan_that_it_comes_with() {
    for peeked in [false, true] {
        let (store, clock) = keyed("token-bucket 1/s burst 200");
        store.pause("api", secs(10));
        clock.set(secs(10));
        if peeked {
            assert_eq!(store.peek("api").remaining(), 1);
        }
        let plan = limiter("token-bucket 1/s burst 5");
        assert!(store.request("api").plan(plan).check().is_allowed(), "peeked: {peeked}");
        assert!(!store.request("api").plan(plan).check().is_allowed());
    }
}

#[test]
fn a_sweep_after_a_pause_does_not_change_what_a_plan_is_told() {
    let [unswept, swept] = [false, true].map(|sweeps| {
        let (store, clock) = keyed("token-bucket 100/s");
        store.pause("api", secs(1));
        clock.set(secs(10));
        if sweeps {
            sweep(&store);
        }
        store.request("api").plan(limiter("token-bucket 1/min burst 10")).check()
    });
    assert_eq!(unswept, swept);
}

#[test]
fn a_sweep_before_a_pause_does_not_change_what_a_plan_is_told() {
    let [unswept, swept] = [false, true].map(|sweeps| {
        let (store, clock) = keyed("token-bucket 100/s");
        let plan = limiter("token-bucket 1/min burst 10");
        assert!(store.request("api").plan(plan).check().is_allowed());
        clock.set(secs(600));
        if sweeps {
            sweep(&store);
        }
        store.pause("api", secs(1));
        clock.set(secs(610));
        sweep(&store);
        store.request("api").plan(plan).check()
    });
    assert_eq!(unswept, swept);
}
