//! Shared limits, on real servers.

#[path = "../support/server.rs"]
mod server;

mod agreement;

use std::time::Duration;

use sluicegate::redis::{OnOutage, Redis, RedisBuilder, Shared};
use sluicegate::{AnyLimiter, ManualClock};

use server::Server;

/// A deadline that a busy machine does not miss, for tests that are not about deadlines.
fn patient(url: &str) -> RedisBuilder {
    Redis::builder(url).deadline(Duration::from_secs(20))
}

async fn on_manual_clock(server: &Server) -> (Redis, ManualClock) {
    let clock = ManualClock::new();
    (patient(&server.url()).clock(clock.clone()).connect().await.unwrap(), clock)
}

fn limiter(text: &str) -> AnyLimiter {
    text.parse().unwrap()
}

fn central(redis: &Redis, name: &str, text: &str) -> Shared {
    Shared::builder(name, limiter(text)).central(redis, OnOutage::Closed).unwrap()
}
