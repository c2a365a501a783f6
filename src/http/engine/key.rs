use std::fmt;
use std::sync::Arc;

use http::HeaderName;
use http::header::{AUTHORIZATION, PROXY_AUTHORIZATION};

use super::address::NoPeerAddress;
use super::head::RequestHead;
use crate::Key;
use crate::key::KeyRef;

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
    Route,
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
    /// In `Authorization`, the scheme's case and the spaces after it do not count: the key of
    /// `BEARER  k` is `Bearer k`.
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

    /// The [route's pattern](RequestHead::route) or, where no router has one, the narrowest of
    /// the limit's own patterns that fits. Requests with neither share one key.
    pub fn route() -> Self {
        Self(Source::Route)
    }

    /// One key for all requests.
    pub fn global() -> Self {
        Self::from_fn(|_| Some(Key::new("")))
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

    /// Writes the request's key in place. `pattern` finds the limit's own pattern for the request.
    #[inline(always)]
    pub(super) fn write<'a>(
        &self,
        request: &RequestHead<'a>,
        pattern: &dyn Fn() -> Option<&'a str>,
        key: &mut KeyRef<'a>,
    ) -> Result<(), KeyError> {
        let mut set = |own: Option<KeyRef<'a>>| own.map(|own| *key = own).is_some();
        let has_key = match &self.0 {
            Source::Address => false,
            Source::Header(name) => write_header_key(name, request, key)?,
            Source::Route => set(Some(route_key(request, pattern))),
            Source::Custom(custom) => set(custom(request).map(KeyRef::Owned)),
            Source::Both(both) => set(Some(pair_key(both, request, pattern)?)),
        };
        if !has_key {
            *key = KeyRef::Owned(request.client_key()?);
        }
        Ok(())
    }
}

#[inline(never)]
fn route_key<'a>(request: &RequestHead<'a>, pattern: &dyn Fn() -> Option<&'a str>) -> KeyRef<'a> {
    KeyRef::new(request.route().or_else(pattern).unwrap_or("").as_bytes())
}

#[inline(never)]
fn pair_key<'a>(
    [first, second]: &[KeyBy; 2],
    request: &RequestHead<'a>,
    pattern: &dyn Fn() -> Option<&'a str>,
) -> Result<KeyRef<'a>, KeyError> {
    let mut pair = (KeyRef::EMPTY, KeyRef::EMPTY);
    first.write(request, pattern, &mut pair.0)?;
    second.write(request, pattern, &mut pair.1)?;
    Ok(KeyRef::Owned(Key::new(&pair)))
}

/// False if the request has no value in this header.
#[inline(never)]
fn write_header_key<'a>(
    name: &HeaderName,
    request: &RequestHead<'a>,
    key: &mut KeyRef<'a>,
) -> Result<bool, KeyError> {
    let has_scheme = name == AUTHORIZATION || name == PROXY_AUTHORIZATION;
    request.view.with_lines(
        name,
        #[inline(always)]
        |lines| {
            let Some((first, others)) = lines.split_first() else { return Ok(false) };
            // The service might honour one value while the limit counts another.
            if !others.is_empty() && !are_one_key(lines, has_scheme) {
                return Err(KeyError::Ambiguous(name.clone()));
            }
            Ok(line_key(first, has_scheme).map(|own| *key = own).is_some())
        },
    )
}

#[cold]
fn are_one_key(lines: &[&[u8]], has_scheme: bool) -> bool {
    let mut keys = lines.iter().map(|line| line_key(line, has_scheme).map(KeyRef::into_key));
    keys.next().is_none_or(|first| keys.all(|other| other == first))
}

#[inline(always)]
fn line_key(line: &[u8], has_scheme: bool) -> Option<KeyRef<'_>> {
    let value = Some(line.trim_ascii()).filter(|value| !value.is_empty())?;
    Some(match has_scheme.then(|| respelt_credentials(value)).flatten() {
        Some(key) => KeyRef::Owned(key),
        None => KeyRef::new(value),
    })
}

/// RFC 9110 lets the scheme have any case, and any number of spaces after it. `None` if `value` is
/// spelt as usual already.
fn respelt_credentials(value: &[u8]) -> Option<Key> {
    let (scheme, rest) = value.split_at(value.iter().position(u8::is_ascii_whitespace)?);
    let ((initial, others), token) = (scheme.split_first()?, rest.trim_ascii_start());
    if !initial.is_ascii_lowercase()
        && !others.iter().any(u8::is_ascii_uppercase)
        && rest[..rest.len() - token.len()] == *b" "
    {
        return None;
    }
    let mut usual = [scheme, b" ", token].concat();
    usual[..scheme.len()].make_ascii_lowercase();
    usual[0].make_ascii_uppercase();
    Some(Key::new(&usual))
}

impl fmt::Debug for KeyBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Source::Address => f.write_str("address"),
            Source::Header(name) => write!(f, "header {name}"),
            Source::Route | Source::Custom(_) => f.write_str("custom"),
            Source::Both(both) => write!(f, "({:?}, {:?})", both[0], both[1]),
        }
    }
}
