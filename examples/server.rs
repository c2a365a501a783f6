//! Serves each of the five algorithms at `/rate-limit/ALGORITHM`, limited by client address.
//!
//! ```text
//! cargo run --example server --all-features -- --listen 127.0.0.1:8000 --limit 10/min
//! curl -i http://127.0.0.1:8000/rate-limit/token-bucket
//! ```

use std::net::SocketAddr;

use anyhow::Context;
use axum::{Extension, Router, routing::get};
use clap::Parser;
use sluicegate::http::{ClientAddress, Limit, RateLimitLayer};
use sluicegate::redis::{OnOutage, Redis, Shared};
use sluicegate::{
    AnyLimiter, Decision, FixedWindow, Keyed, LeakyBucket, Quota, SlidingCounter, SlidingLog,
    TokenBucket,
};

/// Serves each of the five algorithms at /rate-limit/ALGORITHM, limited by client address.
#[derive(Parser)]
struct Options {
    /// The address to listen on; port 0 picks a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8000")]
    listen: SocketAddr,
    /// Each client's quota on each route
    #[arg(long, value_name = "QUOTA", default_value = "10/min")]
    limit: Quota,
    /// Believe X-Forwarded-For from this address or range; may be repeated
    #[arg(long, value_name = "CIDR")]
    trusted_proxy: Vec<String>,
    /// Share the quotas with other instances through this Redis; needs --on-outage
    #[arg(long, value_name = "URL", requires = "on_outage")]
    redis: Option<String>,
    /// While Redis is down: allow all, deny all, or allow one Nth of the quota
    #[arg(long, value_name = "open|closed|share:N", requires = "redis")]
    on_outage: Option<OnOutage>,
}

fn router(options: &Options, redis: Option<&Redis>) -> anyhow::Result<Router> {
    let clients = ClientAddress::behind(&options.trusted_proxy)?;
    let limiters: [AnyLimiter; 5] = [
        FixedWindow::new(options.limit).into(),
        SlidingLog::new(options.limit).into(),
        SlidingCounter::new(options.limit).into(),
        TokenBucket::new(options.limit).into(),
        LeakyBucket::new(options.limit).into(),
    ];

    let mut router = Router::new();
    for limiter in limiters {
        let name = limiter.algorithm();
        let layer = RateLimitLayer::builder().client_address(clients.clone()).expose_decision();
        let layer = match redis.zip(options.on_outage) {
            Some((redis, on_outage)) => layer
                .limit(Limit::new(name, Shared::builder(name, limiter).central(redis, on_outage)?)),
            None => layer.limit(Limit::new(name, Keyed::builder(limiter).name(name).build())),
        };
        router = router.route(&format!("/rate-limit/{name}"), get(allowed).layer(layer.build()?));
    }
    Ok(router)
}

async fn allowed(Extension(decision): Extension<Decision>) -> String {
    match decision.quota() {
        Some(quota) => format!("allowed; {} left at {quota}\n", decision.remaining()),
        None => "allowed without a limit, as Redis is down\n".into(),
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    // For rediss:// URLs. rustls leaves the choice of cryptography to the program.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is quick to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();

    let redis = match &options.redis {
        Some(url) => Some(Redis::connect(url).await?),
        None => None,
    };
    let app = router(&options, redis.as_ref())?.into_make_service_with_connect_info::<SocketAddr>();
    let listener = tokio::net::TcpListener::bind(options.listen)
        .await
        .with_context(|| format!("cannot listen on {}", options.listen))?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}

#[cfg(test)]
#[path = "../tests/support/server.rs"]
mod redis_server;

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use axum::{body::Body, extract::ConnectInfo};
    use futures_util::future::OptionFuture;
    use tower::ServiceExt;

    use super::*;

    const ALGORITHMS: [&str; 5] =
        ["fixed-window", "sliding-log", "sliding-counter", "token-bucket", "leaky-bucket"];

    fn options(arguments: &str) -> Result<Options, clap::Error> {
        Options::try_parse_from(format!("server {arguments}").split_whitespace())
    }

    /// One request in a period so long that no window turns over during a test.
    async fn app(arguments: &str) -> Router {
        let options = options(&format!("--limit 1/3000d {arguments}")).unwrap();
        // With a deadline that a busy machine does not miss.
        let connect = |url| Redis::builder(url).deadline(Duration::from_secs(20)).connect();
        let redis = OptionFuture::from(options.redis.as_deref().map(connect)).await;
        router(&options, redis.map(Result::unwrap).as_ref()).unwrap()
    }

    async fn status(app: &Router, algorithm: &str, forwarded_for: &str) -> u16 {
        let request = http::Request::get(format!("/rate-limit/{algorithm}"))
            .header("x-forwarded-for", forwarded_for)
            .extension(ConnectInfo(SocketAddr::from(([10, 0, 0, 1], 4000))));
        app.clone().oneshot(request.body(Body::empty()).unwrap()).await.unwrap().status().as_u16()
    }

    #[tokio::test]
    async fn each_route_has_its_own_limiter_and_no_proxy_is_trusted() {
        let app = app("").await;
        for algorithm in ALGORITHMS {
            assert_eq!(status(&app, algorithm, "192.0.2.1").await, 200, "{algorithm}");
            assert_eq!(status(&app, algorithm, "192.0.2.2").await, 429, "{algorithm}");
        }
    }

    #[tokio::test]
    async fn clients_behind_a_trusted_proxy_are_told_apart() {
        let app = app("--trusted-proxy 172.16.0.0/12 --trusted-proxy 10.0.0.0/8").await;
        for (client, expected) in [("192.0.2.1", 200), ("192.0.2.2", 200), ("192.0.2.1", 429)] {
            assert_eq!(status(&app, "token-bucket", client).await, expected);
        }
    }

    #[tokio::test]
    async fn instances_share_their_quotas_through_redis_and_can_fail_closed() {
        let mut server = redis_server::Server::start();
        let arguments = format!("--redis {} --on-outage closed", server.url());
        let (first, second) = (app(&arguments).await, app(&arguments).await);
        for algorithm in ALGORITHMS {
            assert_eq!(status(&first, algorithm, "").await, 200, "{algorithm}");
            assert_eq!(status(&second, algorithm, "").await, 429, "{algorithm}");
        }
        server.kill();
        assert_eq!(status(&first, "token-bucket", "").await, 503);
    }

    #[test]
    fn redis_and_its_outage_policy_come_together() {
        let error = |arguments| options(arguments).err().unwrap().to_string();
        assert!(error("--redis redis://127.0.0.1").contains("--on-outage <open|closed|share:N>"));
        assert!(error("--on-outage open").contains("--redis <URL>"));
        assert!(error("--redis redis://127.0.0.1 --on-outage share:0").contains("N from 1"));
    }
}
