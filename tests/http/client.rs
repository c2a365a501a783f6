//! The client-side layer.

use std::convert::Infallible;

use futures_util::{FutureExt, future::join_all};
use sluicegate::http::{WaitError, WaitLayer};
use sluicegate::redis::Shared;
use sluicegate::{Cause, Clock, Keyed, ManualClock};
use tokio::time::Instant;
use tower::limit::ConcurrencyLimit;
use tower::{Layer, ServiceExt, service_fn};

use crate::support::*;

async fn seconds_since(start: Instant) -> Result<u64, Infallible> {
    Ok(start.elapsed().as_secs())
}

#[tokio::test(start_paused = true)]
async fn requests_wait_for_their_own_key_in_order() {
    let hosts = Keyed::builder(limiter("sliding-log 2/10s")).clock(Clock::tokio()).build();
    let start = Instant::now();
    let sent_at = service_fn(move |_: &str| seconds_since(start));
    let layer = WaitLayer::new(move |host: &&str| hosts.request(*host).into_owned());
    let client = layer.layer(ConcurrencyLimit::new(sent_at, 1));
    let times = join_all(["a", "a", "a", "b", "a", "a"].map(|host| client.clone().oneshot(host)));
    let times: Vec<_> = times.await.into_iter().map(Result::unwrap).collect();
    assert_eq!(times, [0, 0, 10, 0, 10, 20]);
}

#[tokio::test(start_paused = true)]
async fn a_shared_limiter_paces_too() {
    let shared = Shared::builder("upstream", limiter("token-bucket 2/10s")).clock(Clock::tokio());
    let (shared, start) = (shared.local_share(2).unwrap(), Instant::now());
    let sent_at = service_fn(move |()| seconds_since(start));
    let client = WaitLayer::new(move |(): &()| shared.request("")).layer(sent_at);
    for expected in [0, 10, 20] {
        assert_eq!(client.clone().oneshot(()).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_refusal_is_told_from_the_service_s_error() {
    let store = per_minute(2);
    let layer = WaitLayer::new(move |cost: &u64| {
        store.request("").cost(*cost).within(seconds(5)).into_owned()
    });
    let client = layer.layer(service_fn(async |_: u64| Err::<(), _>("sent")));
    let error = async |cost| client.clone().oneshot(cost).await.unwrap_err();
    assert!(matches!(error(2).await, WaitError::Service("sent")));
    assert!(
        matches!(error(1).await, WaitError::Refused(r) if r.retry_after() == Some(seconds(60)))
    );
    assert!(matches!(error(3).await, WaitError::Refused(r) if r.cause() == Cause::Capacity));
}

#[tokio::test]
async fn a_request_that_gives_up_takes_no_quota() {
    let clock = ManualClock::new();
    let store = store_on(&clock, "sliding-log 1/min");
    let layer = WaitLayer::new(move |_: &Request| store.request("").into_owned());
    let client = layer.layer(service_fn(echo_status));
    let is_sent_at_once = || client.clone().oneshot(empty(get("/"))).now_or_never().is_some();
    assert_eq!([is_sent_at_once(), is_sent_at_once()], [true, false]);
    clock.advance(seconds(60));
    assert!(is_sent_at_once());
}
