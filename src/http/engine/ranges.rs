use std::fmt::Display;
use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};

use crate::ConfigError;
use crate::key::Address;

/// Address ranges, with IPv4-mapped ones as IPv4.
#[derive(Clone, Debug, Default)]
pub(super) struct Ranges(Vec<Range>);

#[derive(Clone, Copy, Debug)]
struct Range {
    net: IpNet,
    first: u128,
    last: u128,
}

impl Ranges {
    pub fn add(&mut self, ranges: impl IntoIterator<Item: Display>) -> Result<(), ConfigError> {
        for range in ranges {
            let text = range.to_string();
            let parsed =
                text.trim().parse().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
            let range: IpNet = parsed.map_err(|_| {
                ConfigError::syntax(
                    "address range",
                    &text,
                    "write an address, or a range such as 10.0.0.0/8",
                )
            })?;
            let net = match (range, range.addr().to_canonical()) {
                (IpNet::V6(_), IpAddr::V4(v4)) if range.prefix_len() >= 96 => {
                    Ipv4Net::new_assert(v4, range.prefix_len() - 96).into()
                }
                _ => range,
            };
            let [first, last] = [net.network(), net.broadcast()].map(|end| Address::from(end).0);
            self.0.push(Range { net, first, last });
        }
        Ok(())
    }

    #[cfg(feature = "serde")]
    pub fn extend(&mut self, more: &Self) {
        self.0.extend(&more.0);
    }

    /// A range that holds every address of its family.
    pub fn universal(&self) -> Option<&IpNet> {
        self.0.iter().map(|range| &range.net).find(|net| net.prefix_len() == 0)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn contains(&self, address: Address) -> bool {
        // A wide IPv6 range spans the mapped addresses, but holds no IPv4 client.
        let is_v4 = address.v4().is_some();
        self.0.iter().any(|Range { net, first, last }| {
            (*first..=*last).contains(&address.0) && matches!(net, IpNet::V4(_)) == is_v4
        })
    }
}
