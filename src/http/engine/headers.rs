//! A response's headers, in any framework's map.

use http::{HeaderMap, HeaderName, HeaderValue};

use super::ready::{PRINTABLE, ReadyValue};

/// A response header that the engine reads or writes.
#[derive(Clone, Copy)]
pub(in crate::http) enum Field {
    Policies,
    States,
    Limit,
    Remaining,
    Reset,
    RetryAfter,
    ContentType,
    GrpcStatus,
    GrpcPushback,
}

/// A [`Field`] as a framework's type of name. Making one from text at run time is slow.
macro_rules! name_of {
    ($field:expr, $name:ty) => {
        match $field {
            Field::Policies => const { <$name>::from_static("ratelimit-policy") },
            Field::States => const { <$name>::from_static("ratelimit") },
            Field::Limit => const { <$name>::from_static("x-ratelimit-limit") },
            Field::Remaining => const { <$name>::from_static("x-ratelimit-remaining") },
            Field::Reset => const { <$name>::from_static("x-ratelimit-reset") },
            Field::RetryAfter => const { <$name>::from_static("retry-after") },
            Field::ContentType => const { <$name>::from_static("content-type") },
            Field::GrpcStatus => const { <$name>::from_static("grpc-status") },
            Field::GrpcPushback => const { <$name>::from_static("grpc-retry-pushback-ms") },
        }
    };
}

#[cfg(feature = "actix")]
pub(in crate::http) use name_of;

impl Field {
    #[inline(always)]
    pub(super) const fn name(self) -> HeaderName {
        name_of!(self, HeaderName)
    }
}

pub(in crate::http) trait ResponseHeaders {
    fn first(&self, field: Field) -> Option<&[u8]>;
    fn set(&mut self, field: Field, value: u64);
    /// Adds a line to [`Field::Policies`] and one to [`Field::States`]. They are printable ASCII.
    fn append_lists(&mut self, policies: ReadyValue, states: Box<[u8]>);

    fn number(&self, field: Field) -> Option<u64> {
        str::from_utf8(self.first(field)?).ok()?.parse().ok()
    }
}

impl ResponseHeaders for HeaderMap {
    fn first(&self, field: Field) -> Option<&[u8]> {
        self.get(field.name()).map(HeaderValue::as_bytes)
    }

    #[inline]
    fn set(&mut self, field: Field, value: u64) {
        self.insert(field.name(), value.into());
    }

    #[inline]
    fn append_lists(&mut self, policies: ReadyValue, states: Box<[u8]>) {
        let states = HeaderValue::try_from(states.into_vec());
        self.append(const { Field::Policies.name() }, policies.http.clone());
        self.append(const { Field::States.name() }, states.expect(PRINTABLE));
    }
}
