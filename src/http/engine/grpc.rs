//! gRPC's statuses, and its way to refuse a call.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Response, StatusCode};

use super::headers::Field;
use super::view::HeadView;

pub(super) const NATIVE: &str = "application/grpc";

/// The HTTP status for each gRPC code, from `google/rpc/code.proto`.
const HTTP_STATUSES: [u16; 17] =
    [200, 499, 500, 400, 504, 404, 409, 403, 429, 400, 409, 400, 501, 500, 503, 500, 401];

/// Which of gRPC's content types this is, if any.
pub(super) fn kind(content_type: &[u8]) -> Option<&'static str> {
    let sent = content_type.split(|byte| matches!(byte, b'+' | b';')).next()?.trim_ascii();
    let kinds = [NATIVE, "application/grpc-web", "application/grpc-web-text"];
    kinds.into_iter().find(|kind| sent.eq_ignore_ascii_case(kind.as_bytes()))
}

/// The content type to answer with, if the request is gRPC.
pub(super) fn of_request(head: &HeadView<'_>) -> Option<&'static str> {
    // gRPC is always POST. An empty 200 in answer to a GET could be cached as the page.
    (head.method() == Method::POST)
        .then(|| head.with_lines(&CONTENT_TYPE, |lines| kind(lines.first()?)))?
}

/// The HTTP status that matches a `grpc-status`.
pub(super) fn http_status(code: &[u8]) -> StatusCode {
    let code = str::from_utf8(code).ok().and_then(|code| code.parse::<usize>().ok());
    let status = code.and_then(|code| StatusCode::from_u16(*HTTP_STATUSES.get(code)?).ok());
    status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

/// A trailers-only response, since gRPC clients would read a bare 429 as UNAVAILABLE.
pub(super) fn error(kind: &'static str, status: StatusCode, message: &str) -> Response<Bytes> {
    let code: u16 = match status {
        StatusCode::BAD_REQUEST => 3,
        StatusCode::TOO_MANY_REQUESTS => 8,
        StatusCode::SERVICE_UNAVAILABLE => 14,
        _ => 13,
    };
    let mut response = Response::new(Bytes::new());
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    headers.insert(Field::GrpcStatus.name(), code.into());
    if let Ok(message) = message.replace('%', "%25").try_into() {
        headers.insert("grpc-message", message);
    }
    response
}

/// A wait in milliseconds, rounded up. Clients read it as 32 bits.
pub(super) fn pushback(wait: std::time::Duration) -> i32 {
    wait.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(i32::MAX)
}
