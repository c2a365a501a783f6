//! Requests as services get them, and timing a tower service on them.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::hint::black_box;
use std::net::SocketAddr;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use axum::body::Body;
use axum::extract::{ConnectInfo, MatchedPath};
use axum::routing::any;
use axum::{Extension, Router};
use futures_util::FutureExt;
use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue, StatusCode};
use tower::{Layer, Service, ServiceExt, service_fn};

use crate::support::keys;

type Request = http::Request<()>;
type Response = http::Response<Body>;

pub const API_KEY: HeaderName = HeaderName::from_static("x-api-key");
pub const ROUTES: u64 = 200;
const BROWSER: [(&str, &str); 12] = [
    ("accept-encoding", "gzip, deflate, br, zstd"),
    ("accept-language", "en-GB,en;q=0.9"),
    ("cookie", "theme=dark"),
    ("referer", "https://example.com/"),
    ("sec-ch-ua-mobile", "?0"),
    ("sec-ch-ua-platform", "\"Linux\""),
    ("sec-fetch-dest", "empty"),
    ("sec-fetch-mode", "cors"),
    ("sec-fetch-site", "same-origin"),
    ("x-forwarded-port", "443"),
    ("x-forwarded-proto", "https"),
    ("x-request-id", "5f0c1b7e"),
];
const CALLS: usize = 16_384;
/// Requests are made off the clock, so few at a time that they are still in the cache.
const BATCH: usize = 32;

#[derive(Clone, Copy)]
pub enum Caller {
    Direct,
    Proxied,
    /// With a browser's headers, through a CDN and a load balancer.
    Browser,
    WithKey,
}

#[derive(Clone, Copy)]
pub struct Traffic {
    pub clients: u64,
    pub caller: Caller,
    pub expected: StatusCode,
    /// Whether requests have been through axum's router, as they have for `Router::layer`.
    pub is_routed: bool,
}

/// A request, for any framework to build.
pub struct Call {
    pub peer: SocketAddr,
    pub route: u64,
    pub path: String,
    pub headers: Vec<(&'static str, String)>,
}

/// Half of the routes are fixed, and half have a parameter.
pub fn pattern(route: u64) -> String {
    format!("/api/things{}{}", route / 2, if route.is_multiple_of(2) { "" } else { "/{id}" })
}

impl Traffic {
    pub fn new(clients: u64, caller: Caller) -> Self {
        Self { clients, caller, expected: StatusCode::OK, is_routed: false }
    }

    /// Each client keeps to one route, so that the number of keys is the same in every set-up.
    fn call(&self, client: u64) -> Call {
        let mut peer = SocketAddr::new(keys::address(client), 40_000);
        let usual = [("host", "example.com"), ("accept", "*/*"), ("user-agent", "curl/8.5.0")];
        let mut headers = usual.map(|(name, value)| (name, value.to_owned())).to_vec();
        match self.caller {
            Caller::Direct => {}
            Caller::Proxied => {
                headers.push(("x-forwarded-for", peer.ip().to_string()));
                peer = ([10, 0, 0, 1], 40_000).into();
            }
            Caller::Browser => {
                headers.extend(BROWSER.map(|(name, value)| (name, value.to_owned())));
                headers.push(("x-forwarded-for", format!("{}, 10.7.0.3", peer.ip())));
                peer = ([10, 0, 0, 1], 40_000).into();
            }
            Caller::WithKey => headers.push(("x-api-key", keys::api_key(client))),
        }
        let route = client % ROUTES;
        Call { peer, route, path: pattern(route).replace("{id}", &client.to_string()), headers }
    }

    /// A side for `paired`: the nanoseconds that `limited` takes beyond `bare`. They take turns, a
    /// batch at a time, and the median batch counts, which leaves out those that were interrupted.
    pub fn difference<R>(
        self,
        build: impl Fn(&Call) -> R,
        mut bare: impl FnMut(R) -> u16,
        mut limited: impl FnMut(R) -> u16,
    ) -> impl FnMut() -> f64 {
        // Every client is known before the clock starts.
        (0..self.clients).for_each(|client| _ = limited(build(&self.call(client))));
        let (mut random, mut batch) = (fastrand::Rng::with_seed(1), Vec::new());
        move || {
            let difference = |_| {
                let calls: Vec<_> =
                    (0..BATCH).map(|_| self.call(random.u64(..self.clients))).collect();
                batch.extend(calls.iter().map(&build));
                let base = time(&mut batch, &mut bare, 200);
                batch.extend(calls.iter().map(&build));
                time(&mut batch, &mut limited, self.expected.as_u16()) - base
            };
            crate::support::median((0..CALLS / BATCH).map(difference).collect())
        }
    }
}

#[inline(never)]
fn time<R>(batch: &mut Vec<R>, serve: &mut impl FnMut(R) -> u16, expected: u16) -> f64 {
    let start = Instant::now();
    let right = batch.drain(..).map(serve).filter(|status| *status == expected).count();
    let nanos = start.elapsed().as_nanos();
    assert_eq!(right, BATCH, "not every request got {expected}");
    nanos as f64 / BATCH as f64
}

/// Never inlined, so that every side calls the same code.
#[inline(never)]
fn answer(request: Request) -> Ready<Result<Response, Infallible>> {
    drop(black_box(request));
    let mut response = Response::new(Body::empty());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    ready(Ok(response))
}

/// From asking for readiness to dropping the response.
fn serving<B>(
    mut service: impl Service<Request, Response = http::Response<B>, Error = Infallible>,
) -> impl FnMut(Request) -> u16 {
    move |request| {
        let mut context = Context::from_waker(Waker::noop());
        assert!(service.poll_ready(&mut context).is_ready());
        let Poll::Ready(Ok(response)) = pin!(service.call(request)).poll(&mut context) else {
            panic!("the request was held");
        };
        black_box(&response).status().as_u16()
    }
}

type Trivial = tower::util::ServiceFn<fn(Request) -> Ready<Result<Response, Infallible>>>;

/// Only axum's router can make these.
fn matched_paths() -> Vec<MatchedPath> {
    let echo = any(async |matched: MatchedPath| (Extension(matched), ()));
    let matched = |route| {
        let request = http::Request::get(pattern(route).replace("{id}", "1")).body(Body::empty());
        let router = Router::new().route(&pattern(route), echo.clone());
        let Ok(mut response) = router.oneshot(request.unwrap()).now_or_never().unwrap();
        response.extensions_mut().remove().unwrap()
    };
    (0..ROUTES).map(matched).collect()
}

/// What `layer` adds to a service that answers at once.
pub fn added<L, B>(layer: L, traffic: Traffic) -> impl FnMut() -> f64
where
    L: Layer<Trivial, Service: Service<Request, Response = http::Response<B>, Error = Infallible>>,
{
    let routes = traffic.is_routed.then(matched_paths);
    let build = move |call: &Call| {
        let mut request = http::Request::get(&call.path).extension(ConnectInfo(call.peer));
        if let Some(routes) = &routes {
            request = request.extension(routes[call.route as usize].clone());
        }
        let request =
            call.headers.iter().fold(request, |own, (name, value)| own.header(*name, value));
        request.body(()).unwrap()
    };
    let bare: Trivial = service_fn(answer);
    traffic.difference(build, serving(bare), serving(layer.layer(bare)))
}
