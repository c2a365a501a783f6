use std::fmt::Display;
use std::net::{IpAddr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net};

use crate::ConfigError;
use crate::key::Address;

/// Address ranges, with IPv4-mapped ones as IPv4.
#[derive(Clone, Debug, Default)]
pub(super) struct Ranges(Vec<IpNet>);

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
            self.0.push(match (range, range.addr().to_canonical()) {
                (IpNet::V6(_), IpAddr::V4(v4)) if range.prefix_len() >= 96 => {
                    Ipv4Net::new_assert(v4, range.prefix_len() - 96).into()
                }
                _ => range,
            });
        }
        Ok(())
    }

    #[cfg(feature = "serde")]
    pub fn extend(&mut self, more: &Self) {
        self.0.extend(&more.0);
    }

    /// A range that holds every address of its family.
    pub fn universal(&self) -> Option<&IpNet> {
        self.0.iter().find(|range| range.prefix_len() == 0)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn contains(&self, address: Address) -> bool {
        match address.v4() {
            Some(v4) => self.0.iter().any(|own| matches!(own, IpNet::V4(own) if own.contains(&v4))),
            None => {
                let v6 = Ipv6Addr::from_bits(address.0);
                self.0.iter().any(|own| matches!(own, IpNet::V6(own) if own.contains(&v6)))
            }
        }
    }
}
