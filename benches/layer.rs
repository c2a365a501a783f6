//! The time that the engine adds to a request, beside tower_governor, and its price under wrk.
//!
//! `cargo bench --all-features --bench layer -- SECTION...` runs some of: peer, forms, other, wrk.

#[path = "layer/actix.rs"]
mod actix;
mod support;
#[path = "layer/traffic.rs"]
mod traffic;
#[path = "layer/wrk.rs"]
mod wrk;

use std::convert::identity;
use std::hint::black_box;
use std::net::SocketAddr;
use std::time::Duration;

use axum::extract::ConnectInfo;
use http::{HeaderName, HeaderValue, StatusCode};
use sluicegate::http::{
    ClientAddress, Engine, HeaderFormat, KeyBy, Limit, RateLimitBuilder, RateLimitLayer,
};
use sluicegate::{InFlight, Keyed, Quota, TokenBucket};
use support::{paired, table, wanted};
use tower::ServiceBuilder;
use tower::layer::util::Stack;
use tower_governor::governor::GovernorConfigBuilder;
use tower_governor::key_extractor::{KeyExtractor, PeerIpKeyExtractor, SmartIpKeyExtractor};
use tower_governor::{GovernorError, GovernorLayer};
use traffic::{API_KEY, Caller, ROUTES, Traffic, added};

const ROUNDS: usize = 15;
/// With one token back an hour, every request passes and both sides keep every key.
const BURST: u32 = 10_000;
const A_TOKEN: Duration = Duration::from_secs(3600);
const CLIENTS: u64 = 5_000;

fn store(burst: u32) -> Keyed<TokenBucket> {
    Keyed::new(TokenBucket::new(Quota::new(1, A_TOKEN).unwrap()).with_burst(burst))
}

type Bucket = Limit<Keyed<TokenBucket>>;
/// What a case does to its first limit.
type Edit = fn(Bucket) -> Bucket;

fn address_limit(burst: u32) -> Bucket {
    Limit::new("address", store(burst))
}

fn key_limit() -> Bucket {
    Limit::new("key", store(BURST)).key(KeyBy::header(API_KEY))
}

fn only(limit: Bucket) -> RateLimitBuilder {
    Engine::builder().limit(limit)
}

fn by_address(burst: u32) -> RateLimitBuilder {
    only(address_limit(burst))
}

fn proxies() -> ClientAddress {
    ClientAddress::behind(["10.0.0.0/8"]).unwrap()
}

/// As in tower_governor's own example of a key from a header.
#[derive(Clone)]
struct ApiKey;

impl KeyExtractor for ApiKey {
    type Key = String;

    fn extract<T>(&self, request: &http::Request<T>) -> Result<String, GovernorError> {
        let key = request.headers().get(API_KEY).and_then(|key| key.to_str().ok());
        key.map(String::from).ok_or(GovernorError::UnableToExtractKey)
    }
}

/// tower_governor's layer, with its headers on.
macro_rules! governor {
    ($key:expr, $burst:expr) => {{
        let mut config = GovernorConfigBuilder::default().key_extractor($key);
        config.period(A_TOKEN).burst_size($burst);
        GovernorLayer::<_, _, axum::body::Body>::new(config.use_headers().finish().unwrap())
    }};
}

fn ours(builder: RateLimitBuilder, traffic: Traffic) -> impl FnMut() -> f64 {
    added(RateLimitLayer::from(builder.build_engine().unwrap()), traffic)
}

fn against(label: &str, mut theirs: impl FnMut() -> f64, mut ours: impl FnMut() -> f64) {
    let [ours, theirs] = paired(ROUNDS, [&mut ours, &mut theirs]);
    println!("| {label} | {:.0} | {:.0} | {:.2} |", ours.figure, theirs.figure, theirs.ratio);
}

/// A label, the callers, the limits, and the same limits as rules.
type Job = (&'static str, Caller, fn(Edit) -> RateLimitBuilder, String);

fn jobs() -> [Job; 4] {
    let limit =
        |name| format!("[[limit]]\nname = '{name}'\nlimiter = 'token-bucket 1/h burst {BURST}'\n");
    let (address, key) = (limit("address"), limit("key") + "key = 'header:x-api-key'\n");
    let proxied = format!("trusted_proxies = ['10.0.0.0/8']\n{address}");
    [
        (
            "by peer address",
            Caller::Direct,
            |edit| only(edit(address_limit(BURST))),
            address.clone(),
        ),
        (
            "behind a trusted proxy",
            Caller::Proxied,
            |edit| only(edit(address_limit(BURST))).client_address(proxies()),
            proxied,
        ),
        ("by API key", Caller::WithKey, |edit| only(edit(key_limit())), key.clone()),
        (
            "both limits",
            Caller::WithKey,
            |edit| only(edit(address_limit(BURST))).limit(key_limit()),
            address + &key,
        ),
    ]
}

const COLUMNS: [&str; 4] = ["Case", "sluicegate", "tower_governor", "Times as fast"];

fn beside_the_peer() {
    for clients in [CLIENTS, 200_000] {
        table(&format!("Nanoseconds added to a request, headers on, {clients} clients"), &COLUMNS);
        let [peer, proxy, key, both] = jobs().map(|(label, caller, builder, _)| {
            let traffic = Traffic::new(clients, caller);
            (label, traffic, ours(builder(identity), traffic))
        });
        against(peer.0, added(governor!(PeerIpKeyExtractor, BURST), peer.1), peer.2);
        against(proxy.0, added(governor!(SmartIpKeyExtractor, BURST), proxy.1), proxy.2);
        against(key.0, added(governor!(ApiKey, BURST), key.1), key.2);
        let two = Stack::new(governor!(ApiKey, BURST), governor!(PeerIpKeyExtractor, BURST));
        against("both limits, against two layers", added(two, both.1), both.2);
    }
}

fn on_each_route(limit: Bucket) -> Bucket {
    (0..ROUTES).fold(limit, |own, route| own.route(&traffic::pattern(route)))
}

/// The last limit of `rules` once for each route. All have as many keys together as it had.
fn with_a_limit_a_route(rules: &str) -> String {
    let (others, last) = rules.rsplit_once("[[limit]]\nname = '").unwrap();
    let own =
        |route| format!("[[limit]]\nroutes = '{}'\nname = '{route}{last}", traffic::pattern(route));
    others.to_owned() + &(0..ROUTES).map(own).collect::<String>()
}

fn other_forms() {
    let columns = [
        "Case",
        "Builder, ns",
        "Rules",
        "200 routes",
        "The same, routed by axum",
        "200 limits",
        "actix-web",
    ];
    table("Time added, as a multiple of the builder's under tower", &columns);
    for (label, caller, builder, rules) in jobs() {
        let traffic = Traffic::new(CLIENTS, caller);
        let routed = Traffic { is_routed: true, ..traffic };
        let ruled =
            |text: &str| ours(Engine::builder().rules(toml::from_str(text).unwrap()), traffic);
        let [builder, forms @ ..] = paired(
            ROUNDS,
            [
                &mut ours(builder(identity), traffic),
                &mut ruled(&rules),
                &mut ours(builder(on_each_route), traffic),
                &mut ours(builder(on_each_route), routed),
                &mut ruled(&with_a_limit_a_route(&rules)),
                &mut actix::added(builder(identity).build_engine().unwrap(), traffic),
            ],
        );
        let ratios = forms.map(|form| format!("{:.2}", form.ratio)).join(" | ");
        println!("| {label} | {:.0} | {ratios} |", builder.figure);
    }
}

fn other_cases() {
    table(&format!("Nanoseconds added in other cases, {CLIENTS} clients"), &COLUMNS);
    let traffic = Traffic::new(CLIENTS, Caller::Direct);
    let mut config = GovernorConfigBuilder::default();
    let silent = GovernorLayer::new(config.period(A_TOKEN).burst_size(BURST).finish().unwrap());
    against("headers off", added(silent, traffic), ours(by_address(BURST).headers([]), traffic));
    let denied = Traffic { clients: 100, expected: StatusCode::TOO_MANY_REQUESTS, ..traffic };
    against(
        "a denial",
        added(governor!(PeerIpKeyExtractor, 1), denied),
        ours(by_address(1), denied),
    );

    let browser = Traffic::new(CLIENTS, Caller::Browser);
    against(
        "a browser behind two proxies",
        added(governor!(SmartIpKeyExtractor, BURST), browser),
        ours(by_address(BURST).client_address(proxies()), browser),
    );

    let (keyed, policy) = (store(BURST), HeaderValue::from_static(r#""address";q=1;w=3600"#));
    let bare = ServiceBuilder::new()
        .map_request(move |request: http::Request<()>| {
            let ConnectInfo::<SocketAddr>(peer) = request.extensions().get().unwrap();
            assert!(keyed.check(&peer.ip()).is_allowed());
            request
        })
        .map_response(move |mut response: http::Response<axum::body::Body>| {
            let state = HeaderValue::from_bytes(black_box(br#""address";r=9999;t=35996400"#));
            response
                .headers_mut()
                .append(const { HeaderName::from_static("ratelimit-policy") }, policy.clone());
            response
                .headers_mut()
                .append(const { HeaderName::from_static("ratelimit") }, state.unwrap());
            response
        });
    against(
        "floor: a check and two copied headers, with no engine",
        added(governor!(PeerIpKeyExtractor, BURST), traffic),
        added(bare, traffic),
    );

    let refunding =
        Limit::new("address", store(BURST)).refund_if(|status| status.is_server_error());
    for (label, builder) in [
        ("X-RateLimit headers", by_address(BURST).headers([HeaderFormat::XRateLimitSeconds])),
        ("with refunds", Engine::builder().limit(refunding)),
        ("with a permit", by_address(BURST).limit(Limit::new("address", InFlight::new(8)))),
        ("with expose_limits", by_address(BURST).expose_limits()),
    ] {
        let [alone] = paired(ROUNDS, [&mut ours(builder, traffic)]);
        println!("| {label} | {:.0} | | |", alone.figure);
    }
}

fn main() {
    let sections: [(&str, fn()); 4] = [
        ("peer", beside_the_peer),
        ("forms", other_forms),
        ("other", other_cases),
        ("wrk", || wrk::run(|| by_address(u32::MAX))),
    ];
    sections.into_iter().filter(|(name, _)| wanted(name)).for_each(|(_, run)| run());
}
