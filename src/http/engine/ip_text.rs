//! Reading IP addresses from a header's bytes. This takes the same texts as the standard library's
//! parser, which was the largest cost of a request behind a proxy.

use std::net::Ipv4Addr;

use crate::key::Address;

/// Each byte's value as a digit. A table leaves no branch between letters and figures to mispredict.
const DIGITS: [u8; 256] = {
    let (mut digits, mut byte) = ([u8::MAX; 256], 0);
    while byte < digits.len() {
        if let Some(digit) = (byte as u8 as char).to_digit(16) {
            digits[byte] = digit as u8;
        }
        byte += 1;
    }
    digits
};

/// The one to four hexadecimal digits that `text` starts with, and the rest.
#[inline(always)]
fn group(text: &[u8]) -> Option<(u32, &[u8])> {
    let (mut value, mut length) = (0, 0);
    while length < 4
        && let Some(digit @ ..16) = text.get(length).map(|byte| DIGITS[usize::from(*byte)])
    {
        (value, length) = (value << 4 | u32::from(digit), length + 1);
    }
    (length > 0).then(|| (value, &text[length..]))
}

/// The number up to 255 that `text` starts with, and the rest.
#[inline(always)]
fn octet(text: &[u8]) -> Option<(u32, &[u8])> {
    let digit = |place: usize| char::from(*text.get(place)?).to_digit(10);
    let first = digit(0)?;
    // Some programs read a leading zero as octal, so nothing may follow one.
    let Some(second) = digit(1).filter(|_| first > 0) else { return Some((first, &text[1..])) };
    let Some(third) = digit(2) else { return Some((first * 10 + second, &text[2..])) };
    Some((first * 100 + second * 10 + third, &text[3..])).filter(|(value, _)| *value <= 255)
}

/// The IPv4 address that `text` starts with, and the rest.
#[inline(always)]
pub(super) fn v4(text: &[u8]) -> Option<(Ipv4Addr, &[u8])> {
    let (mut bits, mut text) = octet(text)?;
    for _ in 0..3 {
        let (next, rest) = octet(text.strip_prefix(b".")?)?;
        (bits, text) = (bits << 8 | next, rest);
    }
    Some((Ipv4Addr::from_bits(bits), text))
}

/// The IPv6 address that is all of `text`.
pub(super) fn v6(text: &[u8]) -> Option<Address> {
    // The groups before a `::` are moved to their place once it is found.
    let (mut before_gap, mut text) =
        text.strip_prefix(b"::").map_or((None, text), |rest| (Some(0), rest));
    let (mut bits, mut groups) = (0_u128, 0);
    while !text.is_empty() && groups < 8 {
        let (next, rest) = group(text)?;
        if rest.starts_with(b".") {
            let (v4, rest) = v4(text)?;
            (bits, groups, text) = (bits << 32 | u128::from(v4.to_bits()), groups + 2, rest);
            break;
        }
        (bits, groups) = (bits << 16 | u128::from(next), groups + 1);
        text = match rest {
            [b':', b':', rest @ ..] if before_gap.is_none() => {
                before_gap = Some(std::mem::take(&mut bits) << (16 * (8 - groups)));
                rest
            }
            [b':', rest @ ..] if !rest.is_empty() => rest,
            [] => rest,
            _ => return None,
        };
    }
    let is_whole = if before_gap.is_some() { groups < 8 } else { groups == 8 };
    (is_whole && text.is_empty()).then_some(Address(before_gap.unwrap_or(0) | bits))
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use super::*;

    /// Gives whether `text` is an address.
    fn agrees_with_std(text: &str) -> bool {
        let own_v4 = v4(text.as_bytes()).filter(|(_, rest)| rest.is_empty()).map(|(v4, _)| v4);
        assert_eq!(own_v4, text.parse().ok(), "{text:?}");
        let own_v6 = v6(text.as_bytes());
        assert_eq!(own_v6, text.parse::<Ipv6Addr>().ok().map(Address::from), "{text:?}");
        own_v4.is_some() || own_v6.is_some()
    }

    #[test]
    fn every_short_row_of_parts_reads_as_in_the_standard_library() {
        let parts = ["1:", ":", "aB3", "1.2.3.4"];
        let row = |length, number: usize| -> String {
            (0..length).map(|place| parts[number >> (2 * place) & 3]).collect()
        };
        let rows = (0..=9).flat_map(|length| (0..1 << (2 * length)).map(move |n| row(length, n)));
        assert!(rows.filter(|text| agrees_with_std(text)).count() > 300);
    }

    #[test]
    fn addresses_with_slips_read_as_in_the_standard_library() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut addresses = 0;
        for _ in 0..200_000 {
            let groups: [u16; 8] =
                std::array::from_fn(|_| random.u16(..).unbounded_shr(random.u32(..28)));
            let v4 = Ipv4Addr::from_bits(random.u32(..) >> random.u32(..32));
            let mut text = match random.u8(..4) {
                0 => v4.to_string(),
                1 => Ipv6Addr::from(groups).to_string(),
                2 => groups.map(|group| format!("{group:04X}")).join(":"),
                _ => format!("{:x}::{:x}:{v4}", groups[0], groups[1]),
            };
            for _ in 0..random.u8(..3) {
                let start = random.usize(..text.len());
                let slip = random.choice(["", "0", "25", "9", "f", "g", ":", "::", ".", "+", " "]);
                text.replace_range(start..start + random.usize(..2), slip.unwrap());
            }
            addresses += usize::from(agrees_with_std(&text));
        }
        assert!((80_000..160_000).contains(&addresses), "{addresses}");
    }
}
