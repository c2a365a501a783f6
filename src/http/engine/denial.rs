//! The responses that the engine gives by itself.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};
use serde_json::json;

use super::grpc;
use super::head::RequestHead;
use super::headers::Field;
use super::key::KeyError;
use super::policy::whole_seconds;
use crate::{Cause, Decision, Key};

const QUOTA_EXCEEDED: &str = "https://iana.org/assignments/http-problem-types#quota-exceeded";

/// A denied request, as [`on_denied`](super::RateLimitBuilder::on_denied) sees it.
#[derive(Debug)]
pub struct Denial<'a> {
    pub(super) request: &'a RequestHead<'a>,
    pub(super) limit: &'a str,
    pub(super) key: &'a Key,
    pub(super) decision: Decision,
    pub(super) violated: Vec<&'a str>,
}

impl Denial<'_> {
    /// The request's head.
    pub fn request(&self) -> &RequestHead<'_> {
        self.request
    }

    /// The name of the limit that binds: the one with the longest wait.
    pub fn limit(&self) -> &str {
        self.limit
    }

    /// The request's key in the limit that binds. It may be a secret, such as an API key.
    pub fn key(&self) -> &Key {
        self.key
    }

    /// The decision of the limit that binds.
    pub fn decision(&self) -> Decision {
        self.decision
    }

    /// The limits that refused the request, as the headers name them.
    pub fn violated_policies(&self) -> &[&str] {
        &self.violated
    }

    /// `grpc` is the content type of a gRPC request.
    pub(super) fn response(&self, grpc: Option<&'static str>) -> Response<Bytes> {
        let cause = self.decision.cause().unwrap_or(Cause::Quota);
        let status = match cause {
            Cause::Outage => StatusCode::SERVICE_UNAVAILABLE,
            Cause::TwoLeakyBuckets => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::TOO_MANY_REQUESTS,
        };
        let (detail, retry) = (cause.to_string(), self.decision.retry_after());
        if let Some(kind) = grpc {
            let mut response = grpc::error(kind, status, &detail);
            response
                .headers_mut()
                .insert(Field::GrpcPushback.name(), retry.map_or(-1, grpc::pushback).into());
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

pub(super) fn keyless(error: &KeyError, grpc: Option<&'static str>) -> Response<Bytes> {
    let status = match error {
        KeyError::NoPeer(_) => StatusCode::INTERNAL_SERVER_ERROR,
        KeyError::Ambiguous(_) => StatusCode::BAD_REQUEST,
    };
    failure(status, &error.to_string(), grpc)
}

/// For a request that could not be decided.
pub(super) fn failure(
    status: StatusCode,
    detail: &str,
    grpc: Option<&'static str>,
) -> Response<Bytes> {
    match grpc {
        Some(kind) => grpc::error(kind, status, detail),
        None => problem(status, detail, None),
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
