//! The responses that the layer gives by itself.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
use serde_json::json;

use super::fields::whole_seconds;
use super::key::KeyError;
use crate::{Cause, Decision};

const QUOTA_EXCEEDED: &str = "https://iana.org/assignments/http-problem-types#quota-exceeded";

/// A denied request, as [`on_denied`](super::RateLimitBuilder::on_denied) sees it.
#[derive(Debug)]
pub struct Denial<'a> {
    pub(super) decision: Decision,
    pub(super) violated: Vec<&'a str>,
}

impl Denial<'_> {
    /// The decision of the limit that binds.
    pub fn decision(&self) -> Decision {
        self.decision
    }

    /// The names of the limits that refused the request.
    pub fn violated_policies(&self) -> &[&str] {
        &self.violated
    }

    pub(super) fn response(&self, grpc: Option<HeaderValue>) -> Response<Bytes> {
        let cause = self.decision.cause().unwrap_or(Cause::Quota);
        let status = match cause {
            Cause::Outage => StatusCode::SERVICE_UNAVAILABLE,
            Cause::TwoLeakyBuckets => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::TOO_MANY_REQUESTS,
        };
        let (detail, retry) = (cause.to_string(), self.decision.retry_after());
        if let Some(content_type) = grpc {
            let mut response = grpc_error(content_type, status, &detail);
            let millis = retry
                .map(|retry| retry.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(i32::MAX));
            response.headers_mut().insert("grpc-retry-pushback-ms", millis.unwrap_or(-1).into());
            return response;
        }
        let violated = (status == StatusCode::TOO_MANY_REQUESTS).then_some(&self.violated[..]);
        let mut response = problem(status, &detail, violated);
        response
            .headers_mut()
            .extend(retry.map(|retry| (RETRY_AFTER, whole_seconds(retry).into())));
        response
    }
}

pub(super) fn keyless(error: &KeyError, grpc: Option<HeaderValue>) -> Response<Bytes> {
    let status = match error {
        KeyError::NoPeer(_) => StatusCode::INTERNAL_SERVER_ERROR,
        KeyError::Ambiguous(_) => StatusCode::BAD_REQUEST,
    };
    match grpc {
        Some(content_type) => grpc_error(content_type, status, &error.to_string()),
        None => problem(status, &error.to_string(), None),
    }
}

/// An RFC 9457 problem.
fn problem(status: StatusCode, detail: &str, violated: Option<&[&str]>) -> Response<Bytes> {
    let mut body =
        json!({ "title": status.canonical_reason(), "status": status.as_u16(), "detail": detail });
    if let Some(violated) = violated {
        body["type"] = QUOTA_EXCEEDED.into();
        body["violated-policies"] = violated.into();
    }
    let mut response = Response::new(Bytes::from(body.to_string()));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
    response
}

/// The content type to answer with, if the request is gRPC.
pub(super) fn grpc_content_type(method: &Method, headers: &HeaderMap) -> Option<HeaderValue> {
    // gRPC is always POST. An empty 200 in answer to a GET could be cached as the page.
    let sent = headers.get(CONTENT_TYPE).filter(|_| method == Method::POST)?.as_bytes();
    let sent = sent.split(|byte| matches!(byte, b'+' | b';')).next()?.trim_ascii();
    let kinds = ["application/grpc", "application/grpc-web", "application/grpc-web-text"];
    let kind = kinds.into_iter().find(|kind| sent.eq_ignore_ascii_case(kind.as_bytes()));
    kind.map(HeaderValue::from_static)
}

/// The HTTP status for each gRPC code, from `google/rpc/code.proto`.
const GRPC_STATUSES: [u16; 17] =
    [200, 499, 500, 400, 504, 404, 409, 403, 429, 400, 409, 400, 501, 500, 503, 500, 401];

/// A trailers-only response, since gRPC clients would read a bare 429 as UNAVAILABLE.
fn grpc_error(content_type: HeaderValue, status: StatusCode, message: &str) -> Response<Bytes> {
    let code: u16 = match status {
        StatusCode::BAD_REQUEST => 3,
        StatusCode::TOO_MANY_REQUESTS => 8,
        StatusCode::SERVICE_UNAVAILABLE => 14,
        _ => 13,
    };
    let mut response = Response::new(Bytes::new());
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, content_type);
    headers.insert("grpc-status", code.into());
    if let Ok(message) = message.replace('%', "%25").try_into() {
        headers.insert("grpc-message", message);
    }
    response
}

/// A response's status, with a gRPC error in its headers as the HTTP status that matches it.
pub(super) fn effective_status<B>(response: &Response<B>) -> StatusCode {
    let code = response
        .headers()
        .get("grpc-status")
        .and_then(|code| code.to_str().ok()?.parse::<usize>().ok());
    let status = code.map(|code| GRPC_STATUSES.get(code).copied().unwrap_or(500));
    status.and_then(|status| status.try_into().ok()).unwrap_or(response.status())
}
