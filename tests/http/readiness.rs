//! The layer as a tower service: readiness, errors and allocations.

use std::convert::Infallible;
use std::future::ready;

use futures_util::FutureExt;
use sluicegate::http::{HeaderFormat, Limit, Store};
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
