//! The tuned path, which only a store of one algorithm takes, against the general one.

use std::time::Duration;

use axum::{Extension, Router};
use futures_util::FutureExt;
use sluicegate::http::{ClientAddress, HeaderFormat, KeyBy, Limit, RateLimitBuilder, Store};
use sluicegate::{
    AnyLimiter, Decision, FixedWindow, Key, Keyed, LeakyBucket, Limiter, ManualClock, Plan, Quota,
    SlidingCounter, SlidingLog, TokenBucket,
};

use crate::support::*;

const SETTINGS: usize = 14;

/// Some keep the tuned path, and the others must turn it off.
fn setting<S: Store>(number: usize, store: S) -> RateLimitBuilder {
    let limit = Limit::new("default", store);
    match number {
        0 => layer(limit),
        1 => layer(limit).headers([]),
        2 => layer(limit).headers([]).expose_decision(),
        3 => layer(limit).headers([HeaderFormat::Draft10, HeaderFormat::XRateLimitEpoch]),
        4 => layer(limit).shadow().expose_decision(),
        5 => layer(limit).skip_route("/a").skip_clients([CLIENT]),
        6 => layer(limit).skip_if(|request| request.uri() == "/a"),
        7 => layer(limit).on_denied(|_, response| *response.body_mut() = "no".into()),
        8 => layer(limit.route("/a")),
        9 => layer(limit.route_cost("/a", 2)),
        10 => layer(limit.key(KeyBy::from_fn(|_| Some(Key::new("all"))))),
        11 => layer(limit.plan(|request| (request.uri() == "/a").then_some(Plan::Exempt))),
        12 => layer(limit).shadow(),
        _ => layer(limit.refund_if(|_| true)),
    }
}

async fn agrees<L: Limiter + Into<AnyLimiter>>(limiter: L) {
    let peers = [CLIENT, "::ffff:192.0.2.1", "10.0.0.1", "2001:db8::1", "2001:db8::2"];
    let handler = async |decision: Option<Extension<Decision>>| format!("{decision:?}");
    let (mut random, mut denials) = (fastrand::Rng::with_seed(4), 0);
    for number in 0..SETTINGS {
        let clock = ManualClock::new();
        let any: AnyLimiter = limiter.clone().into();
        let tuned = setting(number, Keyed::builder(limiter.clone()).clock(clock.clone()).build());
        let general = setting(number, Keyed::builder(any).clock(clock.clone()).build());
        let [tuned, general] = [tuned, general]
            .map(|layer| Router::new().fallback(handler).layer(layer.build().unwrap()));
        for _ in 0..100 {
            clock.advance(Duration::from_millis(random.u64(..4000)));
            let (peer, path) =
                (random.choice(peers).unwrap(), random.choice(["/a", "/b"]).unwrap());
            let request = || from(peer).uri(path).header("x-forwarded-for", "203.0.113.7");
            let (got, expected) = (send(&tuned, request()).await, send(&general, request()).await);
            assert_eq!(format!("{got:?}"), format!("{expected:?}"), "{any}, setting {number}");
            denials += usize::from(got.status == 429);
        }
    }
    assert!(denials > 100, "only {denials} were denied");
}

#[tokio::test]
async fn the_tuned_path_answers_as_the_general_one_does() {
    let quota = Quota::per_minute(3);
    agrees(FixedWindow::new(quota)).await;
    agrees(SlidingLog::new(quota)).await;
    agrees(SlidingCounter::new(quota)).await;
    agrees(TokenBucket::new(quota)).await;
}

#[tokio::test]
async fn a_store_of_one_algorithm_reads_trusted_proxies_and_prefixes() {
    let limit = || Limit::new("default", Keyed::new(SlidingLog::new(Quota::per_hour(1))));
    for clients in [ClientAddress::behind(["10.0.0.1"]).unwrap(), ClientAddress::behind_hops(1)] {
        let app = app(layer(limit()).client_address(clients));
        let proxied = |client| from("10.0.0.1").header("x-forwarded-for", client);
        assert_eq!(
            statuses(&app, [CLIENT, "192.0.2.2", CLIENT].map(proxied)).await,
            [200, 200, 429]
        );
    }
    let app = app(layer(limit()).client_address(ClientAddress::default().v6_prefix(48)));
    assert_eq!(statuses(&app, ["2001:db8::1", "2001:db8:0:1::1"].map(from)).await, [200, 429]);
}

#[test]
fn a_store_of_leaky_buckets_still_holds_requests() {
    let store = Keyed::builder(LeakyBucket::new(Quota::per_minute(6))).clock(ManualClock::new());
    let app = app(layer(Limit::new("default", store.build())));
    let is_served_at_once = || send(&app, get("/")).now_or_never().is_some();
    assert_eq!([is_served_at_once(), is_served_at_once()], [true, false]);
}
