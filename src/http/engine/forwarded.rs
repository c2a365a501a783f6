//! Reading forwarding headers from the right, as bytes, so that nothing a client wrote on the
//! left can change how the proxies' entries are read.

use http::HeaderName;

use super::ip_text;
use crate::key::Address;

/// How a forwarding header writes its entries.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Syntax {
    /// Addresses, each with or without a port.
    List,
    Rfc7239,
    /// Always a port and never brackets, so the last group of an IPv6 entry is no part of it.
    CloudFront,
}

impl Syntax {
    pub fn of(header: &HeaderName) -> Self {
        match header.as_str() {
            "forwarded" => Self::Rfc7239,
            "cloudfront-viewer-address" => Self::CloudFront,
            _ => Self::List,
        }
    }

    /// The entries of one header line, last first. `None` stands for one that is no address.
    #[inline]
    pub fn entries(self, line: &[u8]) -> impl Iterator<Item = Option<Address>> {
        // RFC 9110 has recipients ignore the empty elements of a list.
        let elements = split_from_right(line, b',', self == Self::Rfc7239);
        elements.filter(|element| !element.is_empty()).map(move |element| match self {
            Self::List => node(element),
            Self::Rfc7239 => for_parameter(element),
            Self::CloudFront => before_port(element),
        })
    }
}

/// The trimmed parts of `text`, last first. With `quotes`, a quoted separator does not count.
fn split_from_right(text: &[u8], separator: u8, quotes: bool) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest?;
        let found = match quotes {
            true => last_unquoted(text, separator),
            false => text.iter().rposition(|byte| *byte == separator),
        };
        rest = found.map(|index| &text[..index]);
        Some(text[found.map_or(0, |index| index + 1)..].trim_ascii())
    })
}

fn last_unquoted(text: &[u8], separator: u8) -> Option<usize> {
    let mut quoted = false;
    (0..text.len()).rev().find(|&index| {
        // Each run of backslashes is counted once, by the quote after it, so this stays linear.
        let backslashes = || text[..index].iter().rev().take_while(|byte| **byte == b'\\').count();
        quoted ^= text[index] == b'"' && backslashes() % 2 == 0;
        text[index] == separator && !quoted
    })
}

/// The address in a `Forwarded` element's one `for` parameter.
fn for_parameter(element: &[u8]) -> Option<Address> {
    let mut values = split_from_right(element, b';', true).filter_map(|pair| {
        pair.split_at_checked(4)
            .filter(|(name, _)| name.eq_ignore_ascii_case(b"for="))
            .map(|(_, value)| value)
    });
    let value = values.next().filter(|_| values.next().is_none())?;
    node(value.strip_prefix(b"\"").and_then(|value| value.strip_suffix(b"\"")).unwrap_or(value))
}

fn before_port(text: &[u8]) -> Option<Address> {
    let (address, port) = str::from_utf8(text).ok()?.rsplit_once(':')?;
    port.parse::<u16>().ok().and_then(|_| node(address.as_bytes()))
}

/// `ip`, `ip:port`, `[v6]` or `[v6]:port`.
#[inline]
pub(super) fn node(text: &[u8]) -> Option<Address> {
    let (address, after) = match (ip_text::v4(text), text) {
        (Some((v4, after)), _) => (v4.into(), after),
        (None, [b'[', rest @ ..]) => {
            let end = rest.iter().position(|byte| *byte == b']')?;
            (ip_text::v6(&rest[..end])?, &rest[end + 1..])
        }
        (None, _) => return ip_text::v6(text),
    };
    (after.is_empty() || after.strip_prefix(b":").is_some_and(is_port)).then_some(address)
}

/// RFC 7239 lets a proxy hide the port behind a name that starts with an underscore.
fn is_port(text: &[u8]) -> bool {
    str::from_utf8(text).is_ok_and(|port| port.starts_with('_') || port.parse::<u16>().is_ok())
}
