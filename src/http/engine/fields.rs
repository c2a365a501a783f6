//! The response headers that describe the limits, and how they join those of an inner layer.

use std::time::Duration;

use http::HeaderName;

use super::grpc;
use super::headers::{Field, ResponseHeaders};
use super::policy::whole_seconds;
use super::ready::ReadyValue;

/// A family of response headers that describe the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HeaderFormat {
    /// `RateLimit` and `RateLimit-Policy`, as in draft 10 of the IETF's specification, with a
    /// member for each limit. This is the default.
    Draft10,
    /// `X-RateLimit-Limit`, `-Remaining` and `-Reset` for the limit that binds, with the reset as
    /// Unix time in seconds, as GitHub sends it.
    XRateLimitEpoch,
    /// The same, with the reset as seconds from now, as Envoy sends it.
    XRateLimitSeconds,
}

/// Every header that the layer may write, for CORS to expose to a browser's scripts.
pub const HEADER_NAMES: [HeaderName; 6] = [
    Field::RetryAfter.name(),
    Field::States.name(),
    Field::Policies.name(),
    Field::Limit.name(),
    Field::Remaining.name(),
    Field::Reset.name(),
];

/// The headers for one response.
#[derive(Default)]
pub(super) struct Fields {
    /// `RateLimit-Policy` and `RateLimit`.
    lists: Option<(ReadyValue, Box<[u8]>)>,
    /// Boxed, to keep an admission cheap to move.
    rare: Option<Box<RareFields>>,
}

#[derive(Default)]
pub(super) struct RareFields {
    pub legacy: Option<Legacy>,
    /// If this request has spent a limit, the time until another like it could pass.
    pub next_in: Duration,
}

pub(super) struct Legacy {
    pub limit: u64,
    pub remaining: u64,
    pub reset: u64,
}

impl Fields {
    #[inline(always)]
    pub fn set_lists(&mut self, policies: ReadyValue, states: &[u8]) {
        // With no room to spare, the header's value takes this allocation over and makes no other.
        self.lists = Some((policies, states.into()));
    }

    pub fn rare(&mut self) -> &mut RareFields {
        self.rare.get_or_insert_default()
    }

    /// Adds to what an inner layer or a handler has written.
    #[inline]
    pub fn write(&mut self, headers: &mut impl ResponseHeaders) {
        if let Some((policies, states)) = self.lists.take() {
            headers.append_lists(policies, states);
        }
        if self.rare.is_some() {
            self.write_rare(headers);
        }
    }

    #[inline(never)]
    fn write_rare(&mut self, headers: &mut impl ResponseHeaders) {
        let Some(rare) = self.rare.take() else { return };
        if let Some(legacy) = &rare.legacy {
            legacy.write(headers);
        }
        if !rare.next_in.is_zero() {
            rare.lengthen_retry(headers);
        }
    }
}

impl RareFields {
    /// A client that came back when an inner layer said would be denied by this one.
    fn lengthen_retry(&self, headers: &mut impl ResponseHeaders) {
        let millis = grpc::pushback(self.next_in).unsigned_abs().into();
        for (name, own) in
            [(Field::RetryAfter, whole_seconds(self.next_in)), (Field::GrpcPushback, millis)]
        {
            if headers.number(name).is_some_and(|inner| inner < own) {
                headers.set(name, own);
            }
        }
    }
}

impl Legacy {
    /// The tighter limit stays: the one with less left, or else the later reset.
    fn write(&self, headers: &mut impl ResponseHeaders) {
        let mut reset = self.reset;
        if let Some(remaining) = headers.number(Field::Remaining) {
            let inner_reset = headers.number(Field::Reset).unwrap_or(0);
            if (remaining, self.reset) <= (self.remaining, inner_reset) {
                return;
            }
            // An inner limit can deny a costly request with some units left.
            if headers.first(Field::RetryAfter).is_some() {
                reset = reset.max(inner_reset);
            }
        }
        headers.set(Field::Limit, self.limit);
        headers.set(Field::Remaining, self.remaining);
        headers.set(Field::Reset, reset);
    }
}
