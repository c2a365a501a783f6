//! The headers that describe a limit.

use std::net::Ipv4Addr;
use std::time::Duration;

use http::Method;
use sluicegate::http::{HeaderFormat, Limit, RateLimitBuilder, RateLimitLayer, RequestHead};
use sluicegate::{InFlight, Keyed, Limits, ManualClock, Plan};
use tower::ServiceExt;

use crate::support::*;

const LARGEST: i64 = 999_999_999_999_999;

fn legacy(reply: &Reply) -> [String; 3] {
    ["limit", "remaining", "reset"].map(|name| reply.header(&format!("x-ratelimit-{name}")))
}

#[tokio::test]
async fn the_default_is_draft_10_alone() {
    let clock = ManualClock::new();
    clock.set(seconds(30));
    let store = store_on(&clock, "fixed-window 100/min");
    assert!(store.check_n(&ip(CLIENT), 49).is_allowed());
    let app = axum::Router::new().fallback(echo_status).layer(RateLimitLayer::new(store));
    let reply = send(&app, get("/")).await;
    assert_eq!(reply.header("ratelimit-policy"), r#""default";q=100;w=60"#);
    assert_eq!(reply.header("ratelimit"), r#""default";r=50;t=30"#);
    assert_eq!((legacy(&reply).concat(), reply.header("retry-after")), Default::default());
}

#[tokio::test]
async fn t_is_a_span_over_which_r_is_a_fair_budget() {
    // Two requests of these costs, the second so many seconds after midnight.
    for (text, costs, later, expected) in [
        ("token-bucket 10000/d", [0, 1], 0, [9999, 86_392]),
        ("leaky-bucket 10000/d", [0, 1], 0, [9999, 86_392]),
        ("sliding-log 10000/d", [1, 1], 86_399, [9998, 86_383]),
        ("sliding-counter 10000/d", [5000, 1], 86_400, [4999, 43_192]),
        ("token-bucket 10/min", [0, 5], 0, [5, 30]),
        ("token-bucket 10/min burst 100", [0, 1], 0, [99, 594]),
        // With little left, it lasts until more comes.
        ("token-bucket 10/min", [0, 10], 0, [0, 6]),
        ("sliding-log 10/min", [8, 1], 10, [1, 50]),
        // What is left of a fixed window is gone at its end.
        ("fixed-window 10000/d", [0, 1], 86_399, [9999, 1]),
        ("token-bucket 1000000/s; fixed-window 10000/d", [0, 1], 86_399, [9999, 1]),
    ] {
        let clock = today();
        let store = Keyed::builder(text.parse::<Limits>().unwrap()).clock(clock.clone()).build();
        assert!(store.check_n(&ip(CLIENT), costs[0]).is_allowed());
        clock.advance(seconds(later));
        let app = app(layer(Limit::new("default", store).cost(move |_| costs[1])));
        let reply = send(&app, get("/")).await;
        assert_eq!(reply.members("ratelimit", ["r", "t"])[0].1, expected, "{text}");
    }
}

#[tokio::test]
async fn the_legacy_remaining_is_never_above_the_limit() {
    let store = store_on(&today(), "token-bucket 10/min burst 100");
    let app = app(layer(Limit::new("default", store)).headers([HeaderFormat::XRateLimitSeconds]));
    for used in 1..=100 {
        let [limit, remaining, _] = legacy(&send(&app, get("/")).await);
        assert_eq!((&*limit, remaining), ("10", (100 - used).min(10).to_string()));
    }
}

#[tokio::test]
async fn when_one_request_spends_two_limits_the_legacy_reset_is_the_later() {
    let legacy_only = |layer: RateLimitBuilder| layer.headers([HeaderFormat::XRateLimitSeconds]);
    for [first, second] in [["1/min", "1/h"], ["1/h", "1/min"]] {
        let own = |quota| Limit::new(quota, store_on(&today(), &format!("sliding-log {quota}")));
        let both: Limits = format!("sliding-log {first} and {second}").parse().unwrap();
        let both = Limit::new("both", Keyed::builder(both).clock(today()).build());
        for app in [
            app(legacy_only(layer(own(first)).limit(own(second)))),
            app(legacy_only(layer(own(first))))
                .layer(legacy_only(layer(own(second))).build().unwrap()),
            app(legacy_only(layer(both))),
        ] {
            assert_eq!(legacy(&send(&app, get("/")).await), ["1", "0", "3600"], "{first}");
        }
    }
}

#[tokio::test]
async fn the_legacy_headers_describe_requests_in_flight_only_when_those_deny() {
    let both = layer(Limit::new("streams", InFlight::new(1))).limit(limit(9));
    let app = app(both.headers([HeaderFormat::XRateLimitSeconds]));
    assert_eq!(legacy(&send(&app, get("/")).await), ["9", "8", "60"]);
    let _unread = app.clone().oneshot(empty(get("/"))).await;
    assert_eq!(legacy(&send(&app, get("/")).await), ["1", "0", "1"]);
}

#[tokio::test]
async fn an_outer_layer_lengthens_retry_after_to_its_own_wait_for_the_same_cost() {
    for (outer, cost, refunds, expected) in [
        ("token-bucket 100/100min", 60, false, 20 * 60),
        ("fixed-window 100/h", 60, false, 3600),
        ("sliding-log 1/10s", 1, false, 60),
        ("sliding-log 2/h", 1, false, 60),
        ("sliding-log 1/h", 1, true, 60),
    ] {
        let spent = per_minute(1);
        assert!(spent.check(&ip(CLIENT)).is_allowed());
        let limit = Limit::new("outer", store_on(&today(), outer)).cost(move |_| cost);
        let outer_layer = layer(limit.refund_if(move |_| refunds)).headers([]).build().unwrap();
        let app = app(layer(Limit::new("inner", spent))).layer(outer_layer);
        assert_eq!(send(&app, get("/")).await.retry_after(), expected, "{outer}");
    }
}

#[tokio::test]
async fn the_window_is_whole_seconds_and_integers_stay_in_range() {
    for (quota, policy) in [
        ("5/100ms", [50, 1]),
        ("7/300ms", [70, 3]),
        ("10/1500ms", [20, 3]),
        ("1/1ns", [1_000_000_000, 1]),
        ("0/min", [0, 60]),
        ("999999999999999/1ms", [LARGEST, 1]),
        ("1/3000d 1ns", [1, 3000 * 86_400 + 1]),
    ] {
        let store = store_on(&ManualClock::new(), &format!("fixed-window {quota}"));
        let reply = send(&app(layer(Limit::new("default", store))), get("/")).await;
        assert_eq!(reply.members("ratelimit-policy", ["q", "w"])[0].1, policy, "{quota}");
        assert_eq!(reply.members("ratelimit", ["r", "t"]).len(), 1);
    }
    let slow = store_on(&ManualClock::new(), "token-bucket 1/d burst 999999999999");
    let app = app(layer(Limit::new("default", slow).cost(|_| 999_999_999_999)));
    send(&app, get("/")).await;
    assert_eq!(send(&app, get("/")).await.members("ratelimit", ["r", "t"])[0].1, [0, 86_400]);
}

#[tokio::test]
async fn every_count_of_remaining_is_written_right() {
    let clock = ManualClock::new();
    let app = app(layer(Limit::new("default", store_on(&clock, "fixed-window 1100/2000s"))));
    for used in 1..=1100 {
        clock.advance(Duration::from_millis(1500));
        let (remaining, refill) = (1100 - used, 2000 - used * 3 / 2);
        let expected = format!(r#""default";r={remaining};t={refill}"#);
        assert_eq!(send(&app, get("/")).await.header("ratelimit"), expected);
    }
}

#[tokio::test]
async fn hostile_names_stay_text_in_headers_and_json() {
    let longest = "\"".repeat(128);
    for name in [r#"a";q=1, "b"#, r"back\slash\", r#""]}<script>"#, " %0d%0a ", &longest] {
        let reply = send(&app(layer(Limit::new(name, per_minute(0)))), get("/")).await;
        assert_eq!(reply.members("ratelimit-policy", ["q", "w"]), [(name.into(), [0, 60])]);
        assert_eq!(reply.members("ratelimit", ["r", "t"]), [(name.into(), [0, 0])]);
        assert_eq!(reply.json()["violated-policies"], serde_json::json!([name]));
    }
}

#[test]
fn names_that_a_header_cannot_hold_are_refused() {
    for name in ["", "a\r\nset-cookie: b", "tab\t", "nul\0", "\x7f", "naïve", &"a".repeat(129)] {
        let error = layer(Limit::new(name, per_minute(1))).build().unwrap_err().to_string();
        assert!(error.contains("printable ASCII") && !error.contains(char::is_control), "{error}");
    }
}

#[tokio::test]
async fn the_legacy_reset_is_unix_time_or_seconds_from_now() {
    let clock = ManualClock::new();
    clock.set(Duration::from_millis(1_800_000_020_500));
    let formats =
        [(HeaderFormat::XRateLimitEpoch, "1800000060"), (HeaderFormat::XRateLimitSeconds, "40")];
    for (format, reset) in formats {
        let limit = Limit::new("default", store_on(&clock, "fixed-window 1/min"));
        let app = app(layer(limit).headers([format]));
        for status in [200, 429] {
            let reply = send(&app, get("/")).await;
            assert_eq!((reply.status, reply.header("ratelimit")), (status, "".into()));
            assert_eq!(legacy(&reply), ["1", "0", reset]);
        }
    }
}

#[tokio::test]
async fn the_legacy_headers_describe_the_limit_with_room_for_the_fewest_requests() {
    let units = Limit::new("units", per_minute(100)).cost(|_| 40);
    let formats = [HeaderFormat::Draft10, HeaderFormat::XRateLimitSeconds];
    let reply = send(&app(layer(limit(10)).limit(units).headers(formats)), get("/")).await;
    assert_eq!(legacy(&reply), ["100", "60", "60"]);
    assert_eq!(reply.header("ratelimit"), r#""default";r=9;t=60, "units";r=60;t=60"#);
    assert_eq!(reply.header("ratelimit-policy"), r#""default";q=10;w=60, "units";q=100;w=60"#);
}

#[tokio::test]
async fn stacked_layers_join_their_lists_and_keep_the_tighter_legacy_limit() {
    let formats = [HeaderFormat::Draft10, HeaderFormat::XRateLimitSeconds];
    for (inner, outer) in [(2, 9), (9, 2)] {
        let outer = layer(Limit::new("outer", per_minute(outer))).headers(formats);
        let app = app(layer(limit(inner)).headers(formats)).layer(outer.build().unwrap());
        let reply = send(&app, get("/")).await;
        assert_eq!(reply.members("ratelimit", ["r", "t"]).len(), 2);
        assert_eq!(legacy(&reply), ["2", "1", "60"]);
    }
}

#[tokio::test]
async fn a_format_that_is_named_twice_is_written_once() {
    let reply = send(&app(layer(limit(10)).headers([HeaderFormat::Draft10; 2])), get("/")).await;
    assert_eq!(reply.header("ratelimit"), r#""default";r=9;t=60"#);
    assert_eq!(reply.header("ratelimit-policy"), r#""default";q=10;w=60"#);
}

#[tokio::test]
async fn with_headers_off_a_denial_still_says_when_to_retry() {
    let app = app(layer(limit(1)).headers([]));
    for retry_after in ["", "60"] {
        let reply = send(&app, get("/")).await;
        assert!(!reply.headers.keys().any(|name| name.as_str().contains("ratelimit")));
        assert_eq!(reply.header("retry-after"), retry_after);
    }
}

#[tokio::test]
async fn an_exempt_limit_has_no_member() {
    let exempt = || Limit::new("exempt", per_minute(1)).plan(|_| Some(Plan::Exempt));
    let reply = send(&app(layer(exempt()).limit(limit(2))), get("/")).await;
    assert_eq!(reply.header("ratelimit"), r#""default";r=1;t=60"#);
    assert!(!send(&app(layer(exempt())), get("/")).await.headers.contains_key("ratelimit"));
}

#[tokio::test]
async fn each_of_hundreds_of_plans_has_its_own_policy() {
    // Plans that differ only in their period, and more of them than the engine keeps ready.
    let plan = |head: &RequestHead<'_>| {
        let text = head.uri().query()?;
        Some(if text == "exempt" {
            Plan::Exempt
        } else {
            limiter(&format!("sliding-log {text}")).into()
        })
    };
    let app = app(layer(limit(1).plan(plan)).limit(Limit::new("all", per_minute(1_000_000))));
    for (client, number) in (0..300).chain(0..300).enumerate() {
        let (count, window) = (1 + number % 100, 1 + number / 100);
        let client = || from(&Ipv4Addr::from_bits(0x0102_0000 + client as u32).to_string());
        let reply = send(&app, client().uri(format!("/?{count}/{window}s"))).await;
        let expected = format!(r#""default";q={count};w={window}, "all";q=1000000;w=60"#);
        assert_eq!(reply.header("ratelimit-policy"), expected);
        let exempt = send(&app, client().uri("/?exempt")).await;
        assert_eq!(exempt.header("ratelimit-policy"), r#""all";q=1000000;w=60"#);
    }
}

#[tokio::test]
async fn any_number_of_limits_is_described_in_order_and_charged_as_one() {
    for count in [1, 2, 3, 7, 20] {
        // The longest names, and between them a limit that does not cover the request.
        let name = |place| format!("{place:\">128}");
        let stores: Vec<_> = (0..count).map(|place| per_minute(2 + count - place)).collect();
        let limits =
            stores.iter().enumerate().fold(RateLimitLayer::builder(), |own, (place, store)| {
                let other = Limit::new(format!("post {place}"), per_minute(1)).method(Method::POST);
                let own = own.limit(Limit::new(name(place), store.clone()));
                if place == 2 { own.limit(other) } else { own }
            });
        let app = app(limits);
        // A new key, a known one, the last unit of the last limit, and a denial.
        for (used, status) in [(1, 200), (2, 200), (3, 200), (3, 429)] {
            let reply = send(&app, get("/")).await;
            let left = |place| 2 + i64::from(count) - place as i64 - used;
            let expected: Vec<_> =
                (0..stores.len()).map(|place| (name(place), left(place))).collect();
            let members = reply.members("ratelimit", ["r", "t"]).into_iter();
            let described: Vec<_> = members.map(|(name, [left, _])| (name, left)).collect();
            assert_eq!((reply.status, described), (status, expected));
            assert_eq!(stores[0].peek(&ip(CLIENT)).remaining() as i64, left(0));
        }
    }
}
