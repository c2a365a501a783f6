//! The bound on what a key can use, however it refunds and settles.
//!
//! A request counts when it is admitted and an excess when it is settled, and a refund comes off
//! the request that it refunds. Then, whenever a request is admitted, the net usage is at most:
//!
//! - fixed window and sliding counter: `k * limit` in the last `k` windows;
//! - sliding log: `k * limit` in the last `k` periods;
//! - leaky bucket: `burst + rate * t` in the last `t`;
//! - token bucket: the same, plus what was refunded in that time to requests from the
//!   `burst / rate` before it.

use proptest::prelude::*;
use sluicegate::{AnyLimiter, Limiter, ManualClock, Unkeyed};

use crate::fixtures::{secs, unkeyed};
use crate::strategies::{Step, Verbs, any_limiter, config, pick, story};

struct Usage {
    at: u128,
    net: u128,
    /// When, and how much.
    refund: (u128, u128),
}

fn assert_bounded(limiter: AnyLimiter, ledger: &[Usage], now: u128) {
    let (limit, period) =
        (u128::from(limiter.quota().limit()), limiter.quota().period().as_nanos());
    let burst = u128::from(limiter.capacity());
    for since in ledger.iter().map(|usage| usage.at) {
        let net: u128 =
            ledger.iter().filter(|usage| usage.at >= since).map(|usage| usage.net).sum();
        let paced = burst + (now - since) * limit / period;
        let bound = match limiter {
            AnyLimiter::SlidingLog(_) => ((now - since) / period + 1) * limit,
            AnyLimiter::LeakyBucket(_) => paced,
            AnyLimiter::TokenBucket(_) => {
                let just_before = |at: u128| at < since && (since - at) * limit < burst * period;
                let late = ledger.iter().filter(|old| just_before(old.at) && old.refund.0 >= since);
                paced + late.map(|old| old.refund.1).sum::<u128>()
            }
            _ => (now / period - since / period + 1) * limit,
        };
        assert!(net <= bound, "{net} used from {since} to {now}, above {bound}");
    }
}

proptest! {
    #![proptest_config(config(3000))]

    #[test]
    fn net_usage_is_bounded_at_every_admission(limiter in any_limiter(), steps in story(Verbs::Settling)) {
        let clock = ManualClock::new();
        let store = Unkeyed::builder(limiter).clock(clock.clone()).build();
        let (mut ledger, mut open) = (Vec::new(), Vec::new());
        for step in steps {
            let at = clock.now().as_nanos();
            match step {
                Step::Advance(gap) => clock.advance(gap.time(limiter)),
                Step::Charge(cost) => {
                    let Ok(charge) = store.request().cost(cost.cost(limiter)).charge() else { continue };
                    ledger.push(Usage { at, net: charge.cost().into(), refund: (0, 0) });
                    open.push((charge, ledger.len() - 1));
                    assert_bounded(limiter, &ledger, at);
                }
                Step::Refund(index) | Step::Settle(index, _) => {
                    let Some((charge, entry)) = pick(&mut open, index) else { continue };
                    let actual = if let Step::Settle(_, actual) = step { actual.cost(limiter) } else { 0 };
                    let difference = actual.abs_diff(charge.cost()).into();
                    if actual > charge.cost() {
                        ledger.push(Usage { at, net: difference, refund: (0, 0) });
                    } else {
                        ledger[entry] = Usage { net: actual.into(), refund: (at, difference), ..ledger[entry] };
                    }
                    charge.settle(actual);
                }
                _ => {}
            }
        }
    }
}

/// Why the token bucket's bound has its extra term: a receipt does not learn of earlier refunds.
#[test]
fn a_late_refund_can_lift_a_token_bucket_above_its_burst() {
    let (bucket, clock) = unkeyed("token-bucket 1/s burst 10");
    let [first, second] = [5, 5].map(|cost| bucket.request().cost(cost).charge().unwrap());
    first.refund();
    clock.set(secs(5));
    assert!(bucket.check_n(10).is_allowed());
    second.refund();
    assert_eq!(bucket.peek().remaining(), 5);
}
