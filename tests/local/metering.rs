//! What reaches the `metrics` facade.

use std::collections::BTreeMap;

use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use sluicegate::ManualClock;

use crate::fixtures::{builder, secs, sweep};

/// Each series that is not zero after `work`, as its name and then its labels' values.
fn recorded<T>(work: impl FnOnce() -> T) -> BTreeMap<String, u64> {
    let recorder = DebuggingRecorder::new();
    let _stores = metrics::with_local_recorder(&recorder, work);
    let series = recorder.snapshotter().snapshot().into_vec().into_iter();
    let series = series.map(|(key, _, _, value)| {
        let labels = key.key().labels().map(|label| format!(" {}", label.value()));
        let value = match value {
            DebugValue::Counter(count) => count,
            DebugValue::Gauge(level) => level.0 as u64,
            DebugValue::Histogram(_) => panic!("no histogram is documented"),
        };
        (key.key().name().to_owned() + &labels.collect::<String>(), value)
    });
    series.filter(|(_, value)| *value > 0).collect()
}

fn series<const N: usize>(values: [(&str, u64); N]) -> BTreeMap<String, u64> {
    values.map(|(name, value)| (format!("sluicegate_{name}"), value)).into()
}

#[test]
fn each_decision_counts_once_and_no_label_holds_a_key() {
    let seen = recorded(|| {
        let store = builder("leaky-bucket 3/min", &ManualClock::new()).name("api").build();
        assert!(store.request("secret").wait_blocking().is_ok());
        (0..5).for_each(|_| _ = (store.check("secret"), store.peek("secret")));
        assert!(store.request("secret").within(secs(1)).wait_blocking().is_err());
        store
    });
    let expected = [
        ("decisions_total api allowed", 1),
        ("decisions_total api queued", 2),
        ("decisions_total api denied", 4),
        ("keys api", 1),
    ];
    assert_eq!(seen, series(expected));
}

#[test]
fn a_sets_denial_counts_on_the_limit_that_refused_it() {
    let seen = recorded(|| {
        let clock = ManualClock::new();
        let user = builder("sliding-log 1/min", &clock).name("user").build();
        let tenant = builder("sliding-log 9/min", &clock).name("tenant").build();
        (0..3).for_each(|_| _ = user.request("a").and(tenant.request("t")).check());
    });
    let expected = [
        ("decisions_total user allowed", 1),
        ("decisions_total user denied", 2),
        ("decisions_total tenant allowed", 1),
    ];
    assert_eq!(seen, series(expected));
}

#[test]
fn keys_held_and_evicted_follow_the_store() {
    for idle in [false, true] {
        let mut counts = (0, 0);
        let seen = recorded(|| {
            let clock = ManualClock::new();
            let store = builder("token-bucket 5/min", &clock).max_keys(100).build();
            assert!((0..1000).all(|key| store.check(&key).is_allowed()));
            store.reset(&999);
            clock.set(secs(if idle { 600 } else { 0 }));
            sweep(&store);
            store.pause("paused", secs(1));
            counts = (store.len() as u64, store.evictions());
            store
        });
        let gauge = seen["sluicegate_keys default"];
        assert_eq!((gauge, seen["sluicegate_evictions_total default"]), counts);
    }
}
