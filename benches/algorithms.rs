//! Each algorithm through the keyed store: a key that is allowed, one that is denied, a new one.
#![allow(missing_docs, reason = "criterion's macros make public items")]

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{Criterion, criterion_group, criterion_main};
use sluicegate::{
    FixedWindow, Keyed, LeakyBucket, Limiter, Quota, SlidingCounter, SlidingLog, TokenBucket,
};

/// Each store takes this many calls, so that none grows without end.
const CALLS_PER_STORE: u64 = 100_000;

fn in_fresh_stores<L: Limiter>(
    limiter: &L,
    calls: u64,
    key: impl Fn(u64) -> u64,
    expected: bool,
) -> Duration {
    let time_store = |done: u64| {
        let store = Keyed::new(limiter.clone());
        assert!(store.check(&0).is_allowed());
        let start = Instant::now();
        for call in 0..CALLS_PER_STORE.min(calls - done) {
            assert_eq!(store.check(&black_box(key(call))).is_allowed(), expected);
        }
        start.elapsed()
    };
    (0..calls).step_by(CALLS_PER_STORE as usize).map(time_store).sum()
}

fn algorithm<L: Limiter>(criterion: &mut Criterion, name: &str, make: fn(Quota) -> L) {
    let roomy = make(Quota::per_day(1_000_000));
    let spent = make(Quota::new(1, Quota::MAX_PERIOD).unwrap());
    let mut group = criterion.benchmark_group(name);
    group.warm_up_time(Duration::from_millis(500)).measurement_time(Duration::from_secs(2));
    group.bench_function("allowed", |b| {
        b.iter_custom(|calls| in_fresh_stores(&roomy, calls, |_| 0, true))
    });
    group.bench_function("denied", |b| {
        b.iter_custom(|calls| in_fresh_stores(&spent, calls, |_| 0, false))
    });
    group.bench_function("new key", |b| {
        b.iter_custom(|calls| in_fresh_stores(&roomy, calls, |call| call + 1, true))
    });
    group.finish();
}

fn algorithms(criterion: &mut Criterion) {
    algorithm(criterion, "fixed-window", FixedWindow::new);
    algorithm(criterion, "sliding-log", SlidingLog::new);
    algorithm(criterion, "sliding-counter", SlidingCounter::new);
    algorithm(criterion, "token-bucket", TokenBucket::new);
    algorithm(criterion, "leaky-bucket", LeakyBucket::new);
}

criterion_group!(benches, algorithms);
criterion_main!(benches);
