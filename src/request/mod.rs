//! What a request means, for local and shared stores alike: sets, charges, plans, pauses, bans
//! and the queue of waiters. A store only looks a key up and commits.

mod allowance;
mod at_once;
mod blocking;
mod builder;
mod charge;
mod claim;
mod claims;
mod forecast;
mod offences;
mod plan;
mod queue;
#[cfg(feature = "redis")]
mod remote;
mod set;
mod terms;
mod turn;
mod verbs;
mod wait;
mod waiter;

pub(crate) use allowance::Allowances;
pub(crate) use at_once::AtOnce;
pub(crate) use blocking::block_on;
pub use builder::{Join, Request};
pub(crate) use charge::Actual;
pub use charge::{Charge, SettleError};
#[cfg(any(feature = "redis", feature = "upstream"))]
pub(crate) use claim::BoxFuture;
#[cfg(feature = "upstream")]
pub(crate) use claim::Restriction;
pub(crate) use claim::{Ahead, Claim, Facts, Kind, Locked, OpenKey};
pub(crate) use claims::{ClaimList, List, Planned, plan_from};
pub use claims::{Claims, Owned};
pub(crate) use forecast::Forecast;
pub(crate) use offences::Offences;
pub use plan::{IntoPlan, Plan};
pub(crate) use queue::{Queue, Wakeups};
pub(crate) use set::queues;
pub(crate) use terms::{Ask, Paid, Terms, Verb};
pub(crate) use turn::take_alone;
#[cfg(feature = "reqwest")]
pub(crate) use wait::Timing;
pub(crate) use waiter::{MOST_CATCH_UP, STALL};
#[cfg(feature = "redis")]
pub(crate) use {
    builder::Joinable,
    claim::{Answer, Line, Remote},
    terms::RemoteCharge,
};
#[cfg(feature = "http")]
pub(crate) use {
    claims::{Others, take_each},
    terms::Report,
    verbs::decide_in_full,
};
