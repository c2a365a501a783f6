//! One limit across many instances. Feature `redis`.
//!
//! A [`Shared`] limiter keeps its quota in one of three ways:
//!
//! | Way | A decision takes | Admits |
//! | --- | --- | --- |
//! | [`central`](SharedBuilder::central) | one round trip | exactly the quota |
//! | [`hybrid`](SharedBuilder::hybrid) | mostly no I/O | the quota, with a bounded overshoot that is repaid |
//! | [`local_share`](SharedBuilder::local_share) | no I/O, and no Redis | one Nth of the quota on each instance |
//!
//! ```no_run
//! use sluicegate::redis::{OnOutage, Redis, Shared};
//! use sluicegate::{Quota, TokenBucket};
//!
//! # async fn run() -> Result<(), sluicegate::redis::Error> {
//! let redis = Redis::connect("redis://127.0.0.1").await?;
//! let limiter = Shared::builder("api", TokenBucket::new(Quota::per_minute(100)))
//!     .central(&redis, OnOutage::Share(20))?;
//! assert!(limiter.check("alice").await.is_allowed());
//! # Ok(()) }
//! ```

mod builder;
mod central;
mod charge;
mod claim;
mod connection;
mod decide;
mod discovery;
mod endpoint;
mod error;
mod health;
mod hybrid;
mod lines;
mod node;
mod request;
mod router;
mod share;
mod shared;
mod view;
mod wait;
mod wire;

pub use builder::{OnOutage, SharedBuilder};
pub use charge::SharedCharge;
pub use connection::{Redis, RedisBuilder};
pub use error::Error;
pub use request::SharedRequest;
pub use shared::Shared;
