use std::fmt::Display;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use http::header::FORWARDED;
use http::{Extensions, HeaderMap, HeaderName, Method, Uri};

use super::forwarded::{self, Syntax};
use super::ranges::Ranges;
use super::view::HeadView;
use crate::key::Address;
use crate::{ConfigError, Key};

const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const X_REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");
/// So many requests are more than someone trying a header out.
const WARN_AFTER: u32 = 5;

/// The server did not say who is at the other end of the socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the rate limiter has no peer address: with axum, enable sluicegate's `tower` feature and serve \
     `app.into_make_service_with_connect_info::<SocketAddr>()`; with tonic, enable sluicegate's \
     `tonic` feature; with hyper, insert the peer's `SocketAddr` into each request's extensions; \
     behind a Unix socket, use `ClientAddress::behind_hops`"
)]
#[non_exhaustive]
pub struct NoPeerAddress;

/// Works out which client sent a request. The default trusts nobody, and uses the socket's peer.
///
/// ```
/// use std::net::SocketAddr;
/// use sluicegate::http::ClientAddress;
///
/// let clients = ClientAddress::behind(["10.0.0.0/8"])?;
/// let request = http::Request::builder()
///     .header("x-forwarded-for", "198.51.100.9, 203.0.113.7")
///     .extension("10.0.0.1:4000".parse::<SocketAddr>()?)
///     .body(())?;
/// assert_eq!(clients.resolve(request.headers(), request.extensions())?.to_string(), "203.0.113.7");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct ClientAddress {
    trust: Trust,
    header: HeaderName,
    syntax: Syntax,
    v6_prefix: u8,
    /// Requests with a forwarding header from a private peer that is not trusted.
    ignored: Arc<AtomicU32>,
    /// Requests with a forwarding header from a trusted proxy, but no client to read.
    unread: Arc<AtomicU32>,
}

#[derive(Clone, Debug)]
enum Trust {
    Ranges(Ranges),
    Hops(usize),
}

impl Default for ClientAddress {
    fn default() -> Self {
        Self {
            trust: Trust::Ranges(Ranges::default()),
            header: X_FORWARDED_FOR,
            syntax: Syntax::List,
            v6_prefix: 64,
            ignored: Arc::default(),
            unread: Arc::default(),
        }
    }
}

impl ClientAddress {
    /// Trusts the proxies at these addresses or ranges, such as `"10.0.0.0/8"`.
    ///
    /// The header is read only if the peer is one of them, and then from the right, up to the
    /// first address that is not. An entry that is no address ends the walk at the proxy that
    /// wrote it. Anyone inside the ranges can pose as any client, so keep them narrow.
    ///
    /// # Errors
    ///
    /// If one is neither an address nor a range, or is a `/0`.
    pub fn behind(proxies: impl IntoIterator<Item: Display>) -> Result<Self, ConfigError> {
        let mut ranges = Ranges::default();
        ranges.add(proxies)?;
        if let Some(everyone) = ranges.universal() {
            let expected = "it lets every client choose its own address; name your proxies' \
                            ranges, or count them with `ClientAddress::behind_hops`";
            return Err(ConfigError::syntax("proxy range", &everyone.to_string(), expected));
        }
        Ok(Self { trust: Trust::Ranges(ranges), ..Self::default() })
    }

    /// Trusts the nearest `hops` proxies, the peer among them, whatever their addresses.
    ///
    /// This is safe only if no client can reach the server past them. A request with fewer
    /// entries than hops counts against its peer.
    pub fn behind_hops(hops: usize) -> Self {
        if hops == 0 {
            Self::default()
        } else {
            Self { trust: Trust::Hops(hops), ..Self::default() }
        }
    }

    /// The one header that the proxies write. The default is `X-Forwarded-For`.
    ///
    /// `Forwarded` is read as RFC 7239 says, `CloudFront-Viewer-Address` as an address and a port,
    /// and any other as a list of addresses.
    #[must_use]
    pub fn header(mut self, name: HeaderName) -> Self {
        (self.syntax, self.header) = (Syntax::of(&name), name);
        self
    }

    /// How many leading bits of an IPv6 address identify a client. The default is 64.
    #[must_use]
    pub fn v6_prefix(mut self, bits: u8) -> Self {
        self.v6_prefix = bits;
        self
    }

    /// The client's address, with an IPv4-mapped one as IPv4.
    ///
    /// # Errors
    ///
    /// If the answer depends on the peer, and the server gave none.
    pub fn resolve(
        &self,
        headers: &HeaderMap,
        extensions: &Extensions,
    ) -> Result<IpAddr, NoPeerAddress> {
        let uri = Uri::default();
        self.client(&HeadView::of_http(&Method::GET, &uri, headers, extensions)).map(IpAddr::from)
    }

    #[inline(always)]
    pub(super) fn client(&self, head: &HeadView<'_>) -> Result<Address, NoPeerAddress> {
        if let Trust::Ranges(proxies) = &self.trust {
            let peer = peer(head)?;
            if !proxies.contains(peer) {
                if is_private(peer) && self.ignored.load(Relaxed) < WARN_AFTER {
                    self.notice_proxy(peer, head);
                }
                return Ok(peer);
            }
        }
        self.forwarded_client(head)
    }

    fn forwarded_client(&self, head: &HeadView<'_>) -> Result<Address, NoPeerAddress> {
        let client = head.with_lines(&self.header, |lines| self.named_client(lines));
        client.map_or_else(|| self.trusted_peer(head), Ok)
    }

    /// The client of a request that came from `peer` with this text in the forwarding header, as
    /// a log records them.
    ///
    /// ```
    /// use sluicegate::http::ClientAddress;
    ///
    /// let clients = ClientAddress::behind(["10.0.0.0/8"])?;
    /// let peer = ClientAddress::parse(b"10.0.0.1:4000").unwrap();
    /// assert_eq!(clients.client_of(peer, b"203.0.113.7, 10.0.0.2").to_string(), "203.0.113.7");
    /// assert_eq!(clients.client_of(peer, b"-"), peer);
    /// # Ok::<(), sluicegate::ConfigError>(())
    /// ```
    pub fn client_of(&self, peer: IpAddr, forwarded: &[u8]) -> IpAddr {
        let peer = Address::from(peer);
        IpAddr::from(match &self.trust {
            Trust::Ranges(proxies) if !proxies.contains(peer) => peer,
            _ => self.named_client(&[forwarded]).unwrap_or(peer),
        })
    }

    /// Reads `ip`, `ip:port`, `[v6]` or `[v6]:port`, with an IPv4-mapped address as IPv4.
    pub fn parse(text: &[u8]) -> Option<IpAddr> {
        forwarded::node(text.trim_ascii()).map(IpAddr::from)
    }

    /// Whether `address` is of a kind that proxies have and the internet does not route: private,
    /// shared, loopback or link-local.
    pub fn is_private(address: IpAddr) -> bool {
        is_private(address.into())
    }

    /// Whom the lines from a trusted peer name. An entry that is no address is never skipped.
    #[inline(always)]
    fn named_client(&self, lines: &[&[u8]]) -> Option<Address> {
        let (mut last, mut passed) = (None, 0);
        for line in lines.iter().rev() {
            for entry in self.syntax.entries(line) {
                let Some(address) = entry else { return last };
                passed += 1;
                match &self.trust {
                    Trust::Hops(hops) if passed < *hops => {}
                    Trust::Ranges(proxies) if proxies.contains(address) => last = entry,
                    _ => return entry,
                }
            }
        }
        last
    }

    /// For a trusted proxy that names no client.
    fn trusted_peer(&self, head: &HeadView<'_>) -> Result<Address, NoPeerAddress> {
        let peer = peer(head)?;
        if self.unread.load(Relaxed) < WARN_AFTER
            && self.is_forwarded(head)
            && self.unread.fetch_add(1, Relaxed) + 1 == WARN_AFTER
        {
            tracing::warn!(
                peer = %IpAddr::from(peer),
                header = %self.header,
                "a trusted proxy keeps forwarding requests that name no client in this header, so \
                 they are counted as one; check `ClientAddress::header` and the number of hops"
            );
        }
        Ok(peer)
    }

    /// Whether `resolved` is only a proxy, standing in for a client that it did not name or was not
    /// trusted to.
    pub(super) fn stands_in(&self, resolved: Address, head: &HeadView<'_>) -> bool {
        let (is_named, has_unreadable) = head.with_lines(&self.header, |lines| {
            let mut entries = lines.iter().flat_map(|line| self.syntax.entries(line));
            (self.named_client(lines).is_some(), entries.any(|entry| entry.is_none()))
        });
        let is_unnamed = match &self.trust {
            Trust::Hops(_) => !is_named,
            // A header of trusted addresses alone comes from a client inside the ranges.
            Trust::Ranges(proxies) if proxies.contains(resolved) => !is_named || has_unreadable,
            Trust::Ranges(_) => peer(head) == Ok(resolved),
        };
        is_unnamed && self.is_forwarded(head)
    }

    /// Trusts what `other` does as well or, unless both trust by range, in its place.
    #[cfg(feature = "serde")]
    pub(super) fn trusting(mut self, other: &Self) -> Self {
        match (&mut self.trust, &other.trust) {
            (Trust::Ranges(own), Trust::Ranges(more)) => own.extend(more),
            (own, other) => *own = other.clone(),
        }
        self
    }

    /// The key that the layer gives the client, for handlers that check a limit themselves.
    ///
    /// # Errors
    ///
    /// As [`resolve`](Self::resolve).
    #[inline]
    pub fn key(&self, headers: &HeaderMap, extensions: &Extensions) -> Result<Key, NoPeerAddress> {
        Ok(self.key_of(self.resolve(headers, extensions)?))
    }

    /// The key that the layer gives the client at this address.
    #[inline]
    pub fn key_of(&self, client: IpAddr) -> Key {
        self.network_key(client.into())
    }

    #[inline(always)]
    pub(super) fn network_key(&self, client: Address) -> Key {
        Key::of_network(client, self.v6_prefix)
    }

    fn is_forwarded(&self, head: &HeadView<'_>) -> bool {
        head.has_any(&[&self.header, &X_FORWARDED_FOR, &FORWARDED, &X_REAL_IP])
    }

    /// For a private peer that is not trusted.
    fn notice_proxy(&self, peer: Address, head: &HeadView<'_>) {
        if self.is_forwarded(head) && self.ignored.fetch_add(1, Relaxed) + 1 == WARN_AFTER {
            tracing::warn!(
                peer = %IpAddr::from(peer),
                "a private peer keeps sending forwarding headers but is not a trusted proxy, so all \
                 clients behind it are counted as one; trust it with `ClientAddress::behind`"
            );
        }
    }
}

#[inline]
fn is_private(address: Address) -> bool {
    match address.v4() {
        // 100.64.0.0/10 is shared address space, which some clouds use for their load balancers.
        Some(v4) => {
            v4.is_private() || v4.is_loopback() || v4.is_link_local() || v4.to_bits() >> 22 == 0x191
        }
        None => {
            let v6 = Ipv6Addr::from_bits(address.0);
            v6.is_unique_local() || v6.is_loopback() || v6.is_unicast_link_local()
        }
    }
}

#[inline(always)]
fn peer(head: &HeadView<'_>) -> Result<Address, NoPeerAddress> {
    head.with_peer(|peer| match peer {
        SocketAddr::V4(v4) => Address::from(*v4.ip()),
        SocketAddr::V6(v6) => Address::from(*v6.ip()),
    })
    .ok_or(NoPeerAddress)
}
