//! Stores on a manual clock, in few words.

use std::time::Duration;

use sluicegate::{AnyLimiter, Keyed, KeyedBuilder, ManualClock, Unkeyed};

pub const ALGORITHMS: [&str; 5] =
    ["fixed-window", "sliding-log", "sliding-counter", "token-bucket", "leaky-bucket"];
pub const NANO: Duration = Duration::from_nanos(1);

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[track_caller]
pub fn limiter(text: &str) -> AnyLimiter {
    text.parse().unwrap()
}

/// Each algorithm at `quota`, in the text form.
pub fn each_algorithm(quota: &str) -> [String; 5] {
    ALGORITHMS.map(|algorithm| format!("{algorithm} {quota}"))
}

pub fn builder(text: &str, clock: &ManualClock) -> KeyedBuilder<AnyLimiter> {
    Keyed::builder(limiter(text)).clock(clock.clone())
}

pub fn keyed(text: &str) -> (Keyed<AnyLimiter>, ManualClock) {
    let clock = ManualClock::new();
    (builder(text, &clock).build(), clock)
}

pub fn unkeyed_on(text: &str, clock: &ManualClock) -> Unkeyed<AnyLimiter> {
    Unkeyed::builder(limiter(text)).clock(clock.clone()).build()
}

pub fn unkeyed(text: &str) -> (Unkeyed<AnyLimiter>, ManualClock) {
    let clock = ManualClock::new();
    (unkeyed_on(text, &clock), clock)
}

/// Makes enough calls on another key for every shard that is due to be swept.
pub fn sweep(store: &Keyed<AnyLimiter>) {
    for _ in 0..1000 {
        let _ = store.peek("bystander");
    }
}
