use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use http::{Extensions, HeaderMap, StatusCode};

use super::fields::Fields;
use super::grpc;
use super::handler::RequestLimits;
use super::headers::{Field, ResponseHeaders};
use super::pace::Pace;
use super::set::Settling;
use crate::Decision;

/// A request that may go ahead. It holds the request's charges and permits.
///
/// [`expose`](Self::expose) it to the handler, [`finish`](Self::finish) it with the response's
/// head, and keep it until the body has ended, as a [`ResponseBody`](super::ResponseBody) does. Dropping it
/// releases the permits, and keeps the charges that nothing has settled.
#[derive(Default)]
#[must_use = "dropping an admission releases its permits"]
pub struct Admission {
    pub(super) fields: Fields,
    /// Most requests have nothing to hold, and allocate none.
    pub(super) held: Option<Box<Retained>>,
}

#[derive(Default)]
pub(in crate::http) struct Retained {
    /// The decision for the handler.
    pub(super) decision: Option<Decision>,
    pub(super) limits: Option<RequestLimits>,
    pub pace: Option<Pace>,
    /// Whether the response is a gRPC call's, whose status is yet to come.
    awaits_trailers: bool,
}

impl Drop for Retained {
    fn drop(&mut self) {
        self.limits.iter().for_each(|limits| limits.ledger().end());
    }
}

impl Retained {
    /// Refunds by a gRPC call's status. A call that ends with none has failed.
    pub(super) fn read_trailers(&mut self, trailers: Option<&HeaderMap>) -> Settling {
        match (std::mem::take(&mut self.awaits_trailers), &self.limits) {
            (true, Some(limits)) => {
                let code = trailers.and_then(|trailers| trailers.first(Field::GrpcStatus));
                limits.ledger().refund(grpc::http_status(code.unwrap_or_default()))
            }
            _ => Settling::default(),
        }
    }
}

impl Admission {
    /// The request's limits, if the engine [exposes them](super::RateLimitBuilder::expose_limits).
    #[inline]
    pub fn limits(&self) -> Option<&RequestLimits> {
        let limits = self.held.as_ref()?.limits.as_ref();
        limits.filter(|limits| limits.ledger().config.settings.exposes_limits)
    }

    /// The request's decision, if the engine [exposes it](super::RateLimitBuilder::expose_decision).
    /// There is none for a request that only an outer layer limits, as that has left its own.
    #[inline]
    pub fn decision(&self) -> Option<Decision> {
        self.held.as_ref()?.decision
    }

    /// Puts the [`limits`](Self::limits) and the [`decision`](Self::decision) in the request.
    #[inline]
    pub fn expose(&self, extensions: &mut Extensions) {
        if let Some(decision) = self.decision() {
            extensions.insert(decision);
        }
        if let Some(limits) = self.limits() {
            extensions.insert(limits.clone());
        }
    }

    /// Writes the headers, and refunds the limits that ask for it at this status.
    ///
    /// Both are done at once. The future ends when Redis has any refund, so that the client's next
    /// request finds it made. Dropping the future cancels nothing.
    #[inline]
    pub fn finish(&mut self, status: StatusCode, headers: &mut HeaderMap) -> Finishing {
        self.finish_in(status, headers)
    }

    #[inline(always)]
    pub(in crate::http) fn finish_in(
        &mut self,
        status: StatusCode,
        headers: &mut impl ResponseHeaders,
    ) -> Finishing {
        self.fields.write(headers);
        Finishing(match &mut self.held {
            Some(held) => finish_held(held, status, headers),
            None => Settling::default(),
        })
    }

    /// All that finishing takes, for one that [is bare](Self::is_bare).
    #[cfg(feature = "hyper")]
    #[inline(always)]
    pub(in crate::http) fn write_headers(&mut self, headers: &mut HeaderMap) {
        self.fields.write(headers);
    }

    /// Whether there is nothing to expose, refund or hold, so that the headers are all there is.
    #[cfg(feature = "hyper")]
    #[inline]
    pub(in crate::http) fn is_bare(&self) -> bool {
        self.held.is_none()
    }

    /// What must last as long as the body.
    #[inline]
    pub(in crate::http) fn into_held(self) -> Option<Box<Retained>> {
        self.held.filter(|held| held.limits.is_some() || held.pace.is_some())
    }
}

fn finish_held(
    held: &mut Retained,
    status: StatusCode,
    headers: &mut impl ResponseHeaders,
) -> Settling {
    let Some(ledger) = held.limits.as_ref().map(RequestLimits::ledger) else {
        return Settling::default();
    };
    ledger.take_fields().iter_mut().for_each(|fields| fields.write(headers));
    if !ledger.may_refund() {
        return Settling::default();
    }
    if let Some(code) = headers.first(Field::GrpcStatus) {
        return ledger.refund(grpc::http_status(code));
    }
    held.awaits_trailers = status == StatusCode::OK
        && headers.first(Field::ContentType).and_then(grpc::kind) == Some(grpc::NATIVE);
    if held.awaits_trailers { Settling::default() } else { ledger.refund(status) }
}

/// The future of [`Admission::finish`].
pub struct Finishing(Settling);

#[cfg(any(feature = "actix", feature = "hyper"))]
impl Finishing {
    #[inline]
    pub(in crate::http) fn is_done(&self) -> bool {
        self.0.is_done()
    }
}

impl Future for Finishing {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.0.poll(cx)
    }
}

impl fmt::Debug for Admission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admission").finish_non_exhaustive()
    }
}

impl fmt::Debug for Finishing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Finishing").finish_non_exhaustive()
    }
}
