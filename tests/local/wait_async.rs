//! Waiting on tokio's paused time.

use std::time::Duration;

use sluicegate::{AnyLimiter, Clock, Keyed, Unkeyed};
use tokio::time::{Instant, timeout};

use crate::fixtures::{each_algorithm, limiter, millis, secs};

fn on_tokio(text: &str) -> Unkeyed<AnyLimiter> {
    Unkeyed::builder(limiter(text)).clock(Clock::tokio()).build()
}

async fn served_after(store: Unkeyed<AnyLimiter>, cost: u64) -> Duration {
    let start = Instant::now();
    store.request().cost(cost).wait().await.unwrap();
    start.elapsed()
}

#[tokio::test(start_paused = true)]
async fn waiters_finish_in_arrival_order() {
    let bucket = on_tokio("token-bucket 1/s burst 5");
    assert!(bucket.check_n(5).is_allowed());
    let [large, small] = [5, 1].map(|cost| tokio::spawn(served_after(bucket.clone(), cost)));
    assert_eq!((large.await.unwrap(), small.await.unwrap()), (secs(5), secs(6)));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_around_a_wait_frees_its_place() {
    let bucket = on_tokio("token-bucket 1/s burst 5");
    assert!(bucket.check_n(5).is_allowed());
    let large = tokio::spawn(timeout(millis(500), served_after(bucket.clone(), 5)));
    let small = tokio::spawn(served_after(bucket, 1));
    assert!(large.await.unwrap().is_err());
    assert_eq!(small.await.unwrap(), secs(1));
}

#[tokio::test(start_paused = true)]
async fn every_algorithm_paces_a_loop() {
    let mut took = Vec::new();
    for text in each_algorithm("10/s") {
        let (store, start) = (on_tokio(&text), Instant::now());
        for _ in 0..30 {
            store.request().wait().await.unwrap();
        }
        took.push(start.elapsed().as_millis());
    }
    assert_eq!(took, [2000, 2000, 2901, 2000, 2900]);
}

#[tokio::test(start_paused = true)]
async fn a_chunk_larger_than_the_limit_gets_through_in_parts() {
    for text in each_algorithm("32768/s") {
        let (bytes, start, mut left) = (on_tokio(&text), Instant::now(), 64 * 1024);
        while left > 0 {
            left -= bytes.request().cost(left).partial(1024).wait().await.unwrap().cost();
        }
        assert!((secs(1)..millis(2100)).contains(&start.elapsed()), "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_can_last_for_years() {
    let store = on_tokio("sliding-log 1/1000d");
    assert!(store.check().is_allowed());
    assert_eq!(served_after(store, 1).await, secs(1000 * 86_400));
}

#[tokio::test(start_paused = true)]
async fn a_wait_on_borrowed_keys_and_several_stores_can_be_spawned() {
    let user = Keyed::builder(limiter("sliding-log 1/s")).clock(Clock::tokio()).build();
    let (global, start) = (on_tokio("leaky-bucket 1/3s burst 5"), Instant::now());
    let task = tokio::spawn(async move {
        let name = String::from("alice");
        for _ in 0..3 {
            let both = user.request(name.as_str()).and(user.request(&(&name, 7))).into_owned();
            both.and(global.request()).wait().await.unwrap().settle(1);
            user.request(&name).cost(0).wait().await.unwrap();
        }
    });
    task.await.unwrap();
    assert_eq!(start.elapsed(), secs(6));
}
