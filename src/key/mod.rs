//! The compact key, and how calls look keys up without making one.

#[cfg(feature = "http")]
mod borrowed;
mod flat;
mod hasher;
mod hex;
mod lookup;
mod network;
mod parts;
mod read;
mod stored;
#[cfg(test)]
mod tests;
mod view;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::IpAddr;

#[cfg(feature = "http")]
pub(crate) use borrowed::KeyRef;
pub(crate) use flat::FlatKey;
pub(crate) use hasher::KeyHasher;
pub use lookup::AsKey;
pub(crate) use lookup::{Held, Probe, StoreKey};
pub(crate) use network::Address;
use network::Network;
use view::{Inline, View};

/// The default key of a store, made from a string, bytes, an integer, an IP address or a tuple of
/// up to four of them.
///
/// Calls take those directly, so you need a `Key` only to keep one. An IPv6 address stands for its
/// /64, and [`network`](Self::network) takes another prefix.
///
/// Text of up to 24 bytes and UUIDs in either case sit inline, and text of up to 64 bytes is compared
/// exactly. Anything longer is kept as 184 bits of its SHA-256 digest, so a client cannot choose
/// what its key costs. `Debug` shows nothing of a key, since it may be a secret.
///
/// ```
/// use std::net::IpAddr;
/// use sluicegate::Key;
///
/// let ip = |text: &str| text.parse::<IpAddr>().unwrap();
/// assert_eq!(Key::new(&ip("::ffff:192.0.2.1")), Key::new(&ip("192.0.2.1")));
/// assert_eq!(Key::new(&ip("2001:db8::1")), Key::new(&ip("2001:db8::2")));
/// assert_ne!(Key::new(&("ab", "c")), Key::new(&("a", "bc")));
/// ```
#[derive(Clone, Eq)]
pub struct Key(Repr);

#[derive(Clone, PartialEq, Eq)]
enum Repr {
    Inline(Inline),
    /// The kind, then the bytes.
    Long(Box<[u8]>),
}

impl Key {
    /// The key that `key` stands for in a call.
    #[inline]
    pub fn new<Q: AsKey + ?Sized>(key: &Q) -> Self {
        key.probe().to_key()
    }

    /// The key of a client's network: an IPv4 address as it is, an IPv6 address by its first
    /// `v6_prefix` bits.
    ///
    /// One IPv6 client holds a whole prefix, usually a /64, and can use any address in it. A
    /// NAT64 (`64:ff9b::/96`), 6to4 or Teredo address has the key of its IPv4 client. A prefix of
    /// 128 or more keeps every IPv6 address apart, those included.
    ///
    /// ```
    /// use std::net::IpAddr;
    /// use sluicegate::Key;
    ///
    /// let key = |text: &str, prefix| Key::network(text.parse::<IpAddr>().unwrap(), prefix);
    /// assert_eq!(key("2001:db8:0:1::1", 56), key("2001:db8:0:2::1", 56));
    /// assert_eq!(key("64:ff9b::c000:201", 56), key("192.0.2.1", 56));
    /// assert_ne!(key("2001:db8::1", 128), key("2001:db8::2", 128));
    /// ```
    #[inline]
    pub fn network(address: IpAddr, v6_prefix: u8) -> Self {
        Self::of_network(address.into(), v6_prefix)
    }

    #[inline(always)]
    pub(crate) fn of_network(address: Address, v6_prefix: u8) -> Self {
        Self(Repr::Inline(Inline::network(address, v6_prefix)))
    }

    #[inline(always)]
    fn of(view: View<'_>) -> Self {
        Self(match view {
            View::Inline(inline) => Repr::Inline(inline),
            View::Long { kind, bytes } => Repr::Long([&[kind], bytes].concat().into()),
        })
    }

    #[inline(always)]
    fn is(&self, view: View<'_>) -> bool {
        match (view, &self.0) {
            (View::Inline(theirs), Repr::Inline(ours)) => *ours == theirs,
            (View::Long { kind, bytes }, Repr::Long(ours)) => {
                ours.split_first() == Some((&kind, bytes))
            }
            _ => false,
        }
    }

    #[inline(always)]
    fn view(&self) -> View<'_> {
        match &self.0 {
            Repr::Inline(inline) => View::Inline(*inline),
            Repr::Long(bytes) => View::Long { kind: bytes[0], bytes: &bytes[1..] },
        }
    }

    /// Bytes that no other key has. Files hold them and names in Redis derive from them, so they
    /// must not change.
    pub(crate) fn canonical(&self) -> parts::AnyParts {
        parts::AnyParts::of(&[self.view()])
    }
}

impl Inline {
    #[inline(always)]
    fn of_ip(address: IpAddr, v6_prefix: u8) -> Self {
        // With an arm for each family, the compiler leaves an IPv4 address as it is.
        match address {
            IpAddr::V4(v4) => Self::network(v4.into(), v6_prefix),
            IpAddr::V6(v6) => Self::network(v6.into(), v6_prefix),
        }
    }

    #[inline(always)]
    fn network(address: Address, v6_prefix: u8) -> Self {
        match address.network(v6_prefix) {
            Network::V4(v4) => Self::tagged(view::IPV4, u32::from_le_bytes(v4.octets()).into(), 0),
            Network::V6(bits) => Self::tagged(view::IPV6, bits.swap_bytes(), v6_prefix.min(128)),
        }
    }
}

impl PartialEq for Key {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.is(other.view())
    }
}

impl Hash for Key {
    #[inline(always)]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.view().hash(hasher);
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}
