use std::fmt;
use std::sync::Arc;

use http::HeaderName;

use super::{NoPeerAddress, RequestHead};
use crate::Key;

/// Whose quota a request counts against.
///
/// A request that lacks its key counts against its client's address, so leaving a key out never
/// escapes the limit.
///
/// ```
/// use sluicegate::{Key, http::KeyBy};
///
/// #[derive(Clone)]
/// struct Account(u64);
///
/// let each_route_of_each_account =
///     KeyBy::extension(|account: &Account| Key::new(&account.0)).and(KeyBy::route());
/// assert_eq!(format!("{each_route_of_each_account:?}"), "(custom, custom)");
/// ```
#[derive(Clone, Default)]
pub struct KeyBy(Source);

type KeyFn = Arc<dyn Fn(&RequestHead<'_>) -> Option<Key> + Send + Sync>;

#[derive(Clone, Default)]
enum Source {
    #[default]
    Address,
    Header(HeaderName),
    Custom(KeyFn),
    Both(Box<[KeyBy; 2]>),
}

/// Why a request has no key.
#[derive(Clone, Debug, thiserror::Error)]
pub enum KeyError {
    #[error(transparent)]
    NoPeer(#[from] NoPeerAddress),
    #[error("the request has several different {0} headers")]
    Ambiguous(HeaderName),
}

impl KeyBy {
    /// The client's address, or its prefix for IPv6. This is the default.
    pub fn address() -> Self {
        Self(Source::Address)
    }

    /// The value of a header, such as an API key. Two different values get a 400.
    ///
    /// A client can invent values, and each one has a fresh quota. Key by the account with
    /// [`extension`](Self::extension), or add a second limit by address. [`and`](Self::and) is no
    /// help: each invented value makes a new pair.
    pub fn header(name: HeaderName) -> Self {
        Self(Source::Header(name))
    }

    /// A value that an earlier layer, such as authentication, put in the request.
    pub fn extension<T: Send + Sync + 'static>(
        key: impl Fn(&T) -> Key + Send + Sync + 'static,
    ) -> Self {
        Self::from_fn(move |request| request.extensions().get().map(&key))
    }

    /// The [route's pattern](RequestHead::route). Requests that match no route share one key.
    pub fn route() -> Self {
        Self::from_fn(|request| Some(Key::new(request.route().unwrap_or(""))))
    }

    /// Whatever `key` makes of the request.
    pub fn from_fn(key: impl Fn(&RequestHead<'_>) -> Option<Key> + Send + Sync + 'static) -> Self {
        Self(Source::Custom(Arc::new(key)))
    }

    /// A quota for each pair of the two keys. The pair is the tuple key `(self, other)`.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self(Source::Both(Box::new([self, other])))
    }

    pub(super) fn is_address(&self) -> bool {
        matches!(self.0, Source::Address)
    }

    #[inline]
    pub(super) fn key(&self, request: &RequestHead<'_>) -> Result<Key, KeyError> {
        match &self.0 {
            Source::Address => Ok(request.client_key()?),
            _ => self.named_key(request)?.map_or_else(|| Ok(request.client_key()?), Ok),
        }
    }

    fn named_key(&self, request: &RequestHead<'_>) -> Result<Option<Key>, KeyError> {
        Ok(match &self.0 {
            Source::Address => None,
            Source::Header(name) => {
                let mut values = request
                    .headers()
                    .get_all(name)
                    .iter()
                    .map(|value| value.as_bytes().trim_ascii());
                let first = values.next();
                // The service might honour one value while the limit counts another.
                if values.any(|value| Some(value) != first) {
                    return Err(KeyError::Ambiguous(name.clone()));
                }
                first.filter(|value| !value.is_empty()).map(Key::new)
            }
            Source::Custom(key) => key(request),
            Source::Both(both) => Some(Key::new(&(both[0].key(request)?, both[1].key(request)?))),
        })
    }
}

impl fmt::Debug for KeyBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Source::Address => f.write_str("address"),
            Source::Header(name) => write!(f, "header {name}"),
            Source::Custom(_) => f.write_str("custom"),
            Source::Both(both) => write!(f, "({:?}, {:?})", both[0], both[1]),
        }
    }
}
