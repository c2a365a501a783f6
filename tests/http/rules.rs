//! Several limits, plans, skips, refunds and shadow mode.

use futures_util::FutureExt;
use http::{Method, StatusCode};
use sluicegate::http::{ClientAddress, Limit, RateLimitLayer};
use sluicegate::{
    AnyLimiter, FixedWindow, Keyed, LeakyBucket, Limiter, ManualClock, Plan, Quota, SlidingCounter,
    SlidingLog, TokenBucket,
};

use crate::support::*;

#[tokio::test]
async fn a_request_that_one_limit_denies_is_charged_to_none() {
    let wide = per_minute(10);
    let app = app(layer(Limit::new("wide", wide.clone())).limit(limit(1).route("/search")));
    let paths = ["/search", "/search", "/search", "/"];
    assert_eq!(statuses(&app, paths.map(get)).await, [200, 429, 429, 200]);
    assert_eq!(wide.peek(&ip(CLIENT)).remaining(), 8);
}

#[tokio::test]
async fn a_plan_comes_from_a_closure_an_earlier_layer_or_the_store() {
    let paid = Plan::<AnyLimiter>::from(limiter("sliding-log 2/min"));
    let assigned = per_minute(1);
    assigned.set_plan(&ip(CLIENT), paid);
    for limit in [
        limit(1).plan(move |request| (request.uri() == "/paid").then_some(paid)),
        limit(1).plan_from_extension(),
        Limit::new("default", assigned),
    ] {
        let app = app(layer(limit));
        let (paying, free) = (|| get("/paid").extension(paid), || from("192.0.2.2"));
        assert_eq!(statuses(&app, [paying(), paying(), free()]).await, [200; 3]);
        for (request, quota) in [(paying(), [2, 60]), (free(), [1, 60])] {
            let reply = send(&app, request).await;
            assert_eq!(reply.status, 429);
            assert_eq!(reply.members("ratelimit-policy", ["q", "w"])[0].1, quota);
        }
    }
}

/// Tries both types of plan on both types of store.
async fn plans_fit<L: Limiter + Into<AnyLimiter>>(new: fn(Quota) -> L) {
    let (free, paid) = (new(Quota::per_minute(0)), new(Quota::per_minute(7)));
    let typed = || layer(Limit::new("default", Keyed::new(free.clone())).plan_from_extension());
    for (plan, policy) in [(Plan::Limited(paid), r#""default";q=7;w=60"#), (Plan::Exempt, "")] {
        let any: Plan<AnyLimiter> = plan.clone().map(L::into);
        for app in [typed(), layer(limit(0).plan_from_extension())].map(app) {
            for request in [get("/").extension(plan.clone()), from("192.0.2.2").extension(any)] {
                let reply = send(&app, request).await;
                assert_eq!((reply.status, &*reply.header("ratelimit-policy")), (200, policy));
            }
        }
    }
}

#[tokio::test]
async fn a_plan_in_the_request_need_not_be_of_the_store_s_type() {
    plans_fit(FixedWindow::new).await;
    plans_fit(SlidingLog::new).await;
    plans_fit(SlidingCounter::new).await;
    plans_fit(TokenBucket::new).await;
    plans_fit(LeakyBucket::new).await;
}

#[tokio::test]
async fn skipped_requests_pass_with_no_headers_and_their_lookalikes_do_not() {
    let app = app(layer(limit(0).skip_if(|request| request.uri() == "/unmetered"))
        .client_address(ClientAddress::behind(["10.0.0.1"]).unwrap())
        .skip_route("/health")
        .skip_preflight()
        .skip_clients(["203.0.113.0/24"])
        .skip_if(|request| request.extensions().get::<bool>().is_some()));
    let cors = |method| get("/").method(method).header("origin", "https://example.com");
    let preflight = |method| cors(method).header("access-control-request-method", "PUT");
    let claiming = |peer| from(peer).header("x-forwarded-for", "203.0.113.7");
    for (skipped, lookalike) in [
        (get("/health?deep"), get("/health/../admin")),
        (preflight("OPTIONS"), preflight("GET")),
        (preflight("OPTIONS"), cors("OPTIONS")),
        (from("::ffff:203.0.113.7"), from("203.0.114.7")),
        (claiming("10.0.0.1"), claiming(CLIENT)),
        (get("/").extension(true), get("/")),
        (get("/unmetered"), get("/metered")),
    ] {
        let reply = send(&app, skipped).await;
        assert_eq!((reply.status, reply.header("ratelimit")), (200, "".into()));
        assert_eq!(send(&app, lookalike).await.status, 429);
    }
}

#[tokio::test]
async fn a_refund_goes_by_status_and_only_to_the_limit_that_asks() {
    let refunding = || limit(2).cost(|_| 2).refund_if(|status| status.is_server_error());
    let other = per_minute(10);
    for layer in [layer(refunding()), layer(Limit::new("other", other.clone())).limit(refunding())]
    {
        let paths = ["/status/500", "/status/503", "/status/404", "/status/500"];
        assert_eq!(statuses(&app(layer), paths.map(get)).await, [500, 503, 404, 429]);
    }
    assert_eq!(other.peek(&ip(CLIENT)).remaining(), 7);
}

#[tokio::test]
async fn a_client_that_hangs_up_on_the_service_gets_no_refund() {
    let store = per_minute(5);
    let layer = layer(Limit::new("default", store.clone()).refund_if(|_| true)).build().unwrap();
    let app = axum::Router::new().fallback(std::future::pending::<StatusCode>).layer(layer);
    assert!(send(&app, get("/")).now_or_never().is_none());
    assert_eq!(store.peek(&ip(CLIENT)).remaining(), 4);
}

#[tokio::test]
async fn shadow_mode_charges_but_neither_denies_holds_nor_shows() {
    for algorithm in ALGORITHMS {
        let store = store_on(&ManualClock::new(), &format!("{algorithm} 3/min"));
        let app = app(layer(Limit::new("trial", store.clone())).shadow());
        for request in (0..5).map(|_| get("/")).chain([http::Request::builder()]) {
            let reply = send(&app, request).now_or_never().expect("it is not held");
            assert_eq!((reply.status, reply.header("ratelimit")), (200, "".into()));
        }
        assert_eq!(store.peek(&ip(CLIENT)).remaining(), 0);
    }
}

#[test]
fn limits_that_cannot_work_together_are_refused() {
    let leaky = |name| Limit::new(name, store_on(&ManualClock::new(), "leaky-bucket 1/s"));
    for (layer, expected) in [
        (RateLimitLayer::builder(), "add at least one"),
        (layer(limit(1)).limit(limit(2)), "give each limit its own"),
        (layer(leaky("a")).limit(leaky("b").route("/b")), "one leaky bucket at most"),
        (layer(leaky("a").route("/a/{*rest}")).limit(leaky("b").route("/a/b")), "one leaky bucket"),
        (layer(leaky("a").method(Method::GET)).limit(leaky("b").route("/b")), "one leaky bucket"),
        (layer(limit(1)).skip_clients(["office"]), "address range"),
    ] {
        let error = layer.build().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    let on = |name, route, method| leaky(name).route(route).method(method);
    let apart = layer(on("a", "/a", Method::GET)).limit(on("b", "/b", Method::GET));
    assert!(apart.limit(on("c", "/a", Method::POST)).build().is_ok());
}
