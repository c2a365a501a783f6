//! What a path may come to mean. Routers, middleware and proxied servers each decode and normalise
//! in their own way, and the engine cannot see which stands behind it, so it tries them all.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use smallvec::SmallVec;

pub type Segments<'a> = SmallVec<[&'a [u8]; 8]>;

/// Whether every server reads `path` as it stands, give or take a slash at its end. If so, `list`
/// gets its [`segments`].
#[inline(always)]
pub fn split_plain<'a>(path: &'a str, list: &mut Segments<'a>) -> bool {
    const IS_SPECIAL: [bool; 256] = {
        let mut table = [false; 256];
        (table[b'/' as usize], table[b'%' as usize]) = (true, true);
        (table[b'\\' as usize], table[b';' as usize]) = (true, true);
        table
    };
    let mut rest = path.strip_prefix('/').unwrap_or(path).as_bytes();
    while let Some(first) = rest.first() {
        let end = rest.iter().position(|byte| IS_SPECIAL[usize::from(*byte)]);
        let (segment, after) = rest.split_at(end.unwrap_or(rest.len()));
        rest = match (first, after) {
            (b'/' | b'.', _) => return false,
            (_, [b'/', after @ ..] | after @ []) => after,
            _ => return false,
        };
        list.push(segment);
    }
    true
}

/// The segments of `path` as they stand. A slash at the end makes none.
#[inline]
pub fn segments(path: &str) -> impl Iterator<Item = &str> + Clone {
    let mut rest = path.strip_prefix('/').unwrap_or(path);
    // Segments are so short that a plain loop beats the search in `split`.
    std::iter::from_fn(move || {
        let end = rest.bytes().position(|byte| byte == b'/');
        let segment = &rest[..end.or((!rest.is_empty()).then_some(rest.len()))?];
        rest = end.map_or("", |end| &rest[end + 1..]);
        Some(segment)
    })
}

#[inline]
pub fn decode(segment: &str) -> Cow<'_, [u8]> {
    percent_decode_str(segment).into()
}

fn is_dots(segment: &[u8]) -> bool {
    matches!(segment, b"." | b"..")
}

/// The parts of a segment for servers that take `%2F` or a backslash for a slash, and drop what
/// follows a semicolon.
fn loose_parts(decoded: &[u8]) -> impl Iterator<Item = &[u8]> {
    let parts = decoded.split(|byte| matches!(byte, b'/' | b'\\'));
    parts.map(|part| part.split(|byte| *byte == b';').next().unwrap_or(part))
}

/// Whether some server may take `path` to lead somewhere else than its segments say.
pub fn may_lead_elsewhere(path: &str) -> bool {
    segments(path).map(decode).any(|decoded| {
        let mut parts = loose_parts(&decoded);
        parts.next().is_some_and(is_dots) || parts.next().is_some()
    })
}

/// A bit for each way to read a path.
pub const ALL_READINGS: u32 = 0xFFFF;
/// The readings that keep empty segments.
const UNMERGED: u32 = 0x0303;

/// Gives `each` the decoded segments of `path` under every reading, with the bits of the readings
/// that they stand for.
pub fn readings(path: &str, mut each: impl FnMut(u32, &[&[u8]])) {
    let decoded: SmallVec<[_; 8]> = segments(path).map(|raw| (raw, decode(raw))).collect();
    let is_simple = |part: &[u8]| !is_dots(part) && !part.iter().any(|byte| b"/\\;".contains(byte));
    if decoded.iter().all(|(_, part)| is_simple(part)) {
        let mut reading: Segments<'_> = decoded.iter().map(|(_, part)| &**part).collect();
        each(UNMERGED, &reading);
        reading.retain(|part| !part.is_empty());
        return each(ALL_READINGS ^ UNMERGED, &reading);
    }
    for number in 0..ALL_READINGS.count_ones() {
        let [is_loose, merges_slashes, resolves_dots, resolves_encoded_dots] =
            [1, 2, 4, 8].map(|bit| number & bit != 0);
        let mut reading = Segments::new();
        for (raw, decoded) in &decoded {
            let resolves = if raw.contains('%') { resolves_encoded_dots } else { resolves_dots };
            let whole = (!is_loose).then_some(&**decoded);
            for part in loose_parts(decoded).filter(|_| is_loose).chain(whole) {
                match part {
                    [] if merges_slashes => {}
                    b"." if resolves => {}
                    b".." if resolves => _ = reading.pop(),
                    part => reading.push(part),
                }
            }
        }
        // Slashes may also be merged after the dots are resolved.
        if resolves_dots {
            reading.retain(|part| !part.is_empty());
        }
        each(1 << number, &reading);
    }
}
