//! Deciding HTTP requests, for any framework.

mod address;
mod admission;
mod arrival;
mod body;
mod builder;
mod config;
mod decide;
mod denial;
mod extensions;
mod fields;
mod forwarded;
mod grpc;
mod handle;
mod handler;
mod head;
pub(super) mod headers;
mod ip_text;
mod key;
mod ledger;
mod limit;
mod meter;
mod pace;
mod plan;
mod policy;
mod policy_lists;
mod ranges;
pub(super) mod ready;
mod refused;
mod reply;
mod routes;
mod rule;
#[cfg(feature = "serde")]
mod rules;
mod set;
mod step;
mod store;
pub(super) mod view;

pub use address::{ClientAddress, NoPeerAddress};
pub use admission::{Admission, Finishing};
pub use body::ResponseBody;
pub use builder::RateLimitBuilder;
pub use denial::Denial;
pub use extensions::RequestExtensions;
pub use fields::{HEADER_NAMES, HeaderFormat};
pub use handle::Engine;
pub use handler::{HandlerCheck, RequestLimits, UnknownLimit};
pub use head::RequestHead;
pub use key::KeyBy;
pub use limit::Limit;
pub use refused::Refused;
#[cfg(feature = "serde")]
pub use rules::{LimitRule, Need, Rules};
#[cfg(any(feature = "actix", feature = "hyper"))]
pub(super) use step::Stop;
pub use step::{Pending, Step};
pub use store::Store;
pub use view::Head;
