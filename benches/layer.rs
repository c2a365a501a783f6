//! The time that the layer adds to a request, beside tower_governor, and its price under wrk.
//!
//! `cargo bench --features tower --bench layer -- SECTION...` runs some of: added, cases, wrk.

mod support;

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::hint::black_box;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::process::Command;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::{Router, routing::get};
use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue, StatusCode};
use sluicegate::http::{
    ClientAddress, HeaderFormat, KeyBy, Limit, RateLimitBuilder, RateLimitLayer,
};
use sluicegate::{Keyed, Quota, TokenBucket};
use support::{draws, number_key, paired, string_key, table, wanted};
use tower::{Layer, Service, service_fn};
use tower_governor::GovernorLayer;
use tower_governor::governor::GovernorConfigBuilder;

type Request = http::Request<()>;
type Response = http::Response<Body>;

const ROUNDS: usize = 11;
const CALLS: usize = 200_000;
/// Requests are made off the clock, so few at a time that they are still in the cache.
const BATCH: usize = 64;
/// With one token back a second, every request passes and both sides keep every key.
const BURST: u32 = 1_000_000_000;
const FEW: u64 = 1_000;
const API_KEY: HeaderName = HeaderName::from_static("x-api-key");

/// A bucket of one is there to deny, however slowly the benchmark runs.
fn seconds_a_token(burst: u32) -> u64 {
    if burst == 1 { 3600 } else { 1 }
}

fn store(burst: u32) -> Keyed<TokenBucket> {
    let quota = Quota::new(1, Duration::from_secs(seconds_a_token(burst))).unwrap();
    Keyed::new(TokenBucket::new(quota).with_burst(burst))
}

fn ours(burst: u32) -> RateLimitBuilder {
    RateLimitLayer::builder().limit(Limit::new("default", store(burst)))
}

/// Never inlined, so that every side calls the same code.
#[inline(never)]
fn answer(request: Request, typed: bool) -> Ready<Result<Response, Infallible>> {
    drop(black_box(request));
    let mut response = Response::new(Body::empty());
    if typed {
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    }
    ready(Ok(response))
}

/// A service that answers at once, with a content type if it is `typed`.
fn trivial(typed: bool) -> impl Service<Request, Response = Response, Error = Infallible> + Clone {
    service_fn(move |request| answer(request, typed))
}

fn from_peer(peer: SocketAddr) -> Request {
    let request = http::Request::builder().header("host", "example.com").header("accept", "*/*");
    request.extension(ConnectInfo(peer)).body(()).unwrap()
}

fn v4(client: u64) -> Ipv4Addr {
    Ipv4Addr::from_bits((number_key(client) >> 32) as u32)
}

fn from_v4(client: u64) -> Request {
    from_peer((v4(client), 40_000).into())
}

fn from_v6(client: u64) -> Request {
    let address = Ipv6Addr::from_bits(u128::from(number_key(client)) << 64 | 1);
    from_peer((address, 40_000).into())
}

fn through_proxy(client: u64) -> Request {
    let mut request = from_peer(([10, 0, 0, 1], 40_000).into());
    request.headers_mut().insert("x-forwarded-for", v4(client).to_string().try_into().unwrap());
    request
}

fn with_api_key(client: u64) -> Request {
    let mut request = from_v4(client);
    request.headers_mut().insert(API_KEY, string_key(client).try_into().unwrap());
    request
}

struct Traffic {
    clients: std::iter::Cycle<std::vec::IntoIter<u64>>,
    request: fn(u64) -> Request,
    expected: StatusCode,
}

impl Traffic {
    fn new(clients: u64, request: fn(u64) -> Request, expected: StatusCode) -> Self {
        let clients = draws(clients, 1, |client| client).remove(0).into_iter().cycle();
        Self { clients, request, expected }
    }

    /// Nanoseconds a request, from asking for readiness to dropping the response.
    #[inline(never)]
    fn time<B>(
        &mut self,
        service: &mut impl Service<Request, Response = http::Response<B>, Error = Infallible>,
    ) -> f64 {
        let mut context = Context::from_waker(Waker::noop());
        let (mut batch, mut nanos, mut wrong) = (Vec::new(), 0, 0);
        for _ in 0..CALLS / BATCH {
            batch.extend(self.clients.by_ref().take(BATCH).map(self.request));
            let start = Instant::now();
            for request in batch.drain(..) {
                assert!(service.poll_ready(&mut context).is_ready());
                let Poll::Ready(Ok(response)) = pin!(service.call(request)).poll(&mut context)
                else {
                    panic!("the request was held");
                };
                wrong += usize::from(black_box(&response).status() != self.expected);
            }
            nanos += start.elapsed().as_nanos();
        }
        assert!(wrong * 50 <= CALLS, "{wrong} of {CALLS} requests did not get {}", self.expected);
        nanos as f64 / CALLS as f64
    }
}

/// A side of a comparison: what `layer` adds to the bare service, timed just before it.
fn added<S, B>(
    mut bare: S,
    layer: impl Layer<S, Service: Service<Request, Response = http::Response<B>, Error = Infallible>>,
    traffic: impl Fn() -> Traffic,
) -> impl FnMut() -> f64
where
    S: Service<Request, Response = Response, Error = Infallible> + Clone,
{
    let mut limited = layer.layer(bare.clone());
    let (mut plain, mut traffic) = (Traffic { expected: StatusCode::OK, ..traffic() }, traffic());
    move || {
        let base = plain.time(&mut bare);
        traffic.time(&mut limited) - base
    }
}

fn against_governor(
    label: &str,
    (headers, typed): (bool, bool),
    burst: u32,
    traffic: impl Fn() -> Traffic + Copy,
) {
    let mut config = GovernorConfigBuilder::default();
    config.per_second(seconds_a_token(burst)).burst_size(burst);
    let mut governor: Box<dyn FnMut() -> f64> = if headers {
        let layer = GovernorLayer::new(config.use_headers().finish().unwrap());
        Box::new(added(trivial(typed), layer, traffic))
    } else {
        Box::new(added(trivial(typed), GovernorLayer::new(config.finish().unwrap()), traffic))
    };
    let layer = ours(burst).headers(headers.then_some(HeaderFormat::Draft10)).build().unwrap();
    let [theirs, ours] =
        paired(ROUNDS, [&mut governor, &mut added(trivial(typed), layer, traffic)]);
    println!("| {label} | {:.0} | {:.0} | {:.2} |", ours.figure, theirs.figure, ours.ratio);
}

fn added_time() {
    let columns = ["Headers", "Response", "Addresses", "sluicegate", "tower_governor", "Ratio"];
    table("Nanoseconds added to a request, by peer address", &columns);
    let rows = [
        ("off | empty", (false, false)),
        ("on | empty", (true, false)),
        ("on | with a content type", (true, true)),
    ];
    for (label, kind) in rows {
        for clients in [FEW, 100_000] {
            let traffic = || Traffic::new(clients, from_v4, StatusCode::OK);
            against_governor(&format!("{label} | {clients}"), kind, BURST, traffic);
        }
    }
}

fn cases() {
    let columns = ["Case", "sluicegate", "tower_governor", "Ratio"];
    table("Nanoseconds added with headers on, to an empty response, for 1000 clients", &columns);
    let denied = || Traffic::new(FEW, from_v4, StatusCode::TOO_MANY_REQUESTS);
    against_governor("a denial", (true, false), 1, denied);
    against_governor("IPv6", (true, false), BURST, || Traffic::new(FEW, from_v6, StatusCode::OK));

    let alone = |label: &str, layer: RateLimitBuilder, request| {
        let traffic = || Traffic::new(FEW, request, StatusCode::OK);
        let [ours] = paired(ROUNDS, [&mut added(trivial(false), layer.build().unwrap(), traffic)]);
        println!("| {label} | {:.0} | | |", ours.figure);
    };
    let proxies = ClientAddress::behind(["10.0.0.0/8"]).unwrap();
    alone("a trusted proxy", ours(BURST).client_address(proxies), through_proxy);
    let by_key = Limit::new("default", store(BURST)).key(KeyBy::header(API_KEY));
    alone("an API-key header", RateLimitLayer::builder().limit(by_key), with_api_key);
    alone("two limits", ours(BURST).limit(Limit::new("second", store(BURST))), from_v4);
}

fn requests_a_second(server: SocketAddr) -> f64 {
    let wrk =
        Command::new("wrk").args(["-t1", "-c32", "-d1s", &format!("http://{server}/")]).output();
    let report = String::from_utf8(wrk.unwrap().stdout).unwrap();
    assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
    let figure = report.lines().find_map(|line| line.strip_prefix("Requests/sec:"));
    figure.unwrap_or_else(|| panic!("wrk gave no figure: {report}")).trim().parse().unwrap()
}

fn under_wrk() {
    if Command::new("wrk").arg("--version").output().is_err() {
        return println!("\nwrk is not on the PATH, so requests a second were NOT measured.");
    }
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let app = Router::new().route("/", get(async || "hello"));
    let apps = [
        app.clone(),
        app.clone().layer(ours(BURST).headers([]).build().unwrap()),
        app.layer(ours(BURST).build().unwrap()),
    ];
    let [mut bare, mut off, mut on] = apps.map(|app| {
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let server = listener.local_addr().unwrap();
        let app = app.into_make_service_with_connect_info::<SocketAddr>();
        runtime.spawn(async { axum::serve(listener, app).await });
        move || requests_a_second(server)
    });
    let results = paired(7, [&mut bare, &mut off, &mut on]);
    let title = "axum on one thread, under wrk with 32 connections on loopback";
    table(title, &["Layer", "Requests a second", "Ratio"]);
    for (label, result) in ["none", "headers off", "headers on"].into_iter().zip(results) {
        println!("| {label} | {:.0} | {:.2} |", result.figure, result.ratio);
    }
}

fn main() {
    let sections: [(&str, fn()); 3] = [("added", added_time), ("cases", cases), ("wrk", under_wrk)];
    sections.into_iter().filter(|(name, _)| wanted(name)).for_each(|(_, run)| run());
}
