//! Exact rate limiting.

mod algorithm;
mod clock;
mod decision;
mod error;
#[cfg(feature = "tower")]
pub mod http;
mod quota;
#[cfg(feature = "redis")]
pub mod redis;
mod refusal;
mod store;
mod time;
mod wait;

pub use algorithm::{
    AnyLimiter, FixedWindow, LeakyBucket, Limiter, Receipt, SlidingCounter, SlidingLog, TokenBucket,
};
pub use clock::{Clock, ManualClock};
pub use decision::{Cause, Decision, Outcome};
pub use error::ConfigError;
pub use quota::Quota;
pub use refusal::Refusal;
pub use store::{
    AsKey, Charge, Key, Keyed, KeyedBuilder, Owned, Plan, Request, Unkeyed, UnkeyedBuilder,
};
pub use time::Time;
