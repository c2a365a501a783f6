//! The layer as a tower service: readiness, errors and allocations.

use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use futures_util::FutureExt;
use sluicegate::http::{HeaderFormat, KeyBy, Limit, RequestHead, Store};
use sluicegate::{Keyed, ManualClock, Quota, TokenBucket};
use tower::limit::ConcurrencyLimit;
use tower::{Layer, Service, ServiceExt, service_fn};

use crate::support::*;

/// Makes `service` ready and calls it. `None` if it is not ready.
pub fn call<S: Service<Request, Error = Infallible>>(service: &mut S) -> Option<S::Future> {
    Some(service.ready().now_or_never()?.unwrap().call(empty(get("/"))))
}

#[tokio::test]
async fn the_layer_is_ready_only_when_the_service_is() {
    let inner = ConcurrencyLimit::new(service_fn(echo_status), 1);
    let mut service = layer(limit(5)).build().unwrap().layer(inner);
    let first = call(&mut service).unwrap();
    assert!(call(&mut service).is_none());
    assert_eq!(first.await.unwrap().status(), 200);
    assert_eq!(call(&mut service).unwrap().await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_denial_frees_the_capacity_that_readiness_reserved() {
    let mut inner = ConcurrencyLimit::new(service_fn(echo_status), 1);
    let mut service = layer(limit(0)).build().unwrap().layer(inner.clone());
    let denied = call(&mut service).unwrap();
    assert!(call(&mut inner).is_some());
    assert_eq!(denied.await.unwrap().status(), 429);
}

#[tokio::test]
async fn a_held_request_keeps_no_capacity_and_waits_for_it_afterwards() {
    let clock = ManualClock::new();
    let mut inner = ConcurrencyLimit::new(service_fn(echo_status), 1);
    let paced = layer(Limit::new("paced", store_on(&clock, "leaky-bucket 6/min")));
    let mut service = paced.build().unwrap().layer(inner.clone());
    call(&mut service).unwrap().await.unwrap();

    let mut held = Box::pin(call(&mut service).unwrap());
    let busy = call(&mut inner).expect("the held request has let go");
    clock.advance(seconds(10));
    assert!((&mut held).now_or_never().is_none());
    drop(busy);
    assert_eq!(held.await.unwrap().status(), 200);
}

#[tokio::test]
async fn the_service_s_error_comes_through_and_stays_charged() {
    let failing = service_fn(async |_: Request| Err::<Response, _>("broken"));
    let service = layer(limit(1).refund_if(|_| true)).build().unwrap().layer(failing);
    assert_eq!(service.clone().oneshot(empty(get("/"))).await.unwrap_err(), "broken");
    assert_eq!(service.oneshot(empty(get("/"))).await.unwrap().status(), 429);
}

#[test]
fn the_local_path_boxes_nothing() {
    boxes_nothing(store_on(&ManualClock::new(), "token-bucket 100/min"));
    boxes_nothing(
        Keyed::builder(TokenBucket::new(Quota::per_minute(100))).clock(ManualClock::new()).build(),
    );
}

fn boxes_nothing(store: impl Store + Clone) {
    // With headers: two for the response's first header, and one for the value that changes.
    for (format, expected) in [(None, 0), (Some(HeaderFormat::Draft10), 3)] {
        let inner = service_fn(|_: Request| ready(Ok::<_, Infallible>(http::Response::new(()))));
        let layer = layer(Limit::new("default", store.clone())).headers(format).build().unwrap();
        let mut service = layer.layer(inner);
        let mut allocations = || {
            let request = empty(get("/"));
            let send = || assert!(service.call(request).now_or_never().is_some());
            allocation_counter::measure(send).count_total
        };
        allocations();
        assert_eq!(allocations(), expected);
    }
}

#[test]
fn long_keys_named_plans_and_sets_box_nothing() {
    let by =
        |name: &str| Limit::new(name, per_minute(100)).key(KeyBy::header(name.parse().unwrap()));
    let layer = layer(by("x-api-key").named_plan("pro", limiter("token-bucket 500/min")))
        .limit(by("authorization").named_plan("pro", limiter("token-bucket 900/min")))
        .plan_name(|_| Some("pro"));
    let inner = service_fn(|_: Request| ready(Ok::<_, Infallible>(http::Response::new(()))));
    let mut service = layer.build().unwrap().layer(inner);
    let mut allocations = || {
        let secret = "key_".repeat(12);
        let request = get("/").header("authorization", format!("Bearer {secret}"));
        let request = empty(request.header("x-api-key", secret));
        let send = || assert!(service.call(request).now_or_never().is_some());
        allocation_counter::measure(send).count_total
    };
    allocations();
    assert_eq!(allocations(), 3);
}

#[tokio::test]
async fn a_plan_is_chosen_once_a_request_with_no_lock_held() {
    for is_alone in [true, false] {
        let (store, calls) = (per_minute(2), Arc::new(AtomicU32::new(0)));
        let (own, counted) = (store.clone(), calls.clone());
        let plan = move |_: &RequestHead<'_>| {
            counted.fetch_add(1, Relaxed);
            assert!(own.peek(&ip(CLIENT)).remaining() <= 2);
            None
        };
        let first = Limit::new("first", store);
        let app = app(if is_alone {
            layer(first.plan(plan))
        } else {
            layer(first).limit(limit(9).plan(plan))
        });
        assert_eq!(statuses(&app, [get("/"), get("/"), get("/")]).await, [200, 200, 429]);
        assert_eq!(statuses(&app, [http::Request::get("/")]).await, [500]);
        assert_eq!(calls.load(Relaxed), 3);
    }
}
