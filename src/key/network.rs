//! Which addresses are one client.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// What one IPv6 client is usually given.
pub(super) const CLIENT_PREFIX: u8 = 64;

/// An IP address as one number, with IPv4 mapped into IPv6. An `IpAddr` is moved byte by byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address(pub u128);

pub(super) enum Network {
    V4(Ipv4Addr),
    V6(u128),
}

impl Address {
    #[inline(always)]
    pub fn v4(self) -> Option<Ipv4Addr> {
        (self.0 >> 32 == 0xFFFF).then_some(Ipv4Addr::from_bits(self.0 as u32))
    }

    /// The IPv4 address of the client behind this one, or else its first `v6_prefix` bits.
    ///
    /// At 128 bits the address stands for itself. Any shorter prefix would put all clients of a
    /// NAT64 gateway or a Teredo server under one key, and give a 6to4 client 65,536 keys.
    #[inline(always)]
    pub(super) fn network(self, v6_prefix: u8) -> Network {
        let Self(bits) = self;
        let client = match self.v4() {
            Some(v4) => return Network::V4(v4),
            None if v6_prefix >= 128 => return Network::V6(bits),
            None if bits >> 32 == 0x64_FF9B << 64 => bits, // NAT64, RFC 6052
            None if bits >> 112 == 0x2002 => bits >> 80,   // 6to4, RFC 3056
            None if bits >> 96 == 0x2001_0000 => !bits,    // Teredo, RFC 4380
            None => return Network::V6(bits & !(u128::MAX >> v6_prefix)),
        };
        Network::V4(Ipv4Addr::from_bits(client as u32))
    }
}

impl From<Ipv4Addr> for Address {
    #[inline(always)]
    fn from(v4: Ipv4Addr) -> Self {
        Self(0xFFFF << 32 | u128::from(v4.to_bits()))
    }
}

impl From<Ipv6Addr> for Address {
    #[inline(always)]
    fn from(v6: Ipv6Addr) -> Self {
        Self(v6.to_bits())
    }
}

impl From<IpAddr> for Address {
    #[inline(always)]
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(v4) => v4.into(),
            IpAddr::V6(v6) => v6.into(),
        }
    }
}

/// An IPv4-mapped address comes back as IPv4.
impl From<Address> for IpAddr {
    #[inline]
    fn from(address: Address) -> Self {
        Ipv6Addr::from_bits(address.0).to_canonical()
    }
}
