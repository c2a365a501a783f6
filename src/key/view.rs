//! The encoding of a key, borrowed from whatever it was made from.

use std::hash::{Hash, Hasher};
use std::num::NonZeroU64;

use sha2::{Digest, Sha256};

use super::hex::Hex;
use super::read::read;

// An inline key's last byte says what it is. Valid UTF-8 never ends in 0xC0 or above, so 24 bytes
// of text need no room for a tag.
/// Plus the length, up to 23.
pub(super) const BYTES: u8 = 0xC0;
/// Plus the length, up to 23.
pub(super) const PARTS: u8 = 0xD8;
pub(super) const BYTES_DIGEST: u8 = 0xF0;
pub(super) const PARTS_DIGEST: u8 = 0xF1;
pub(super) const IPV4: u8 = 0xF2;
pub(super) const IPV6: u8 = 0xF3;
pub(super) const INTEGER: u8 = 0xF4;
pub(super) const LONG_BYTES: u8 = 0xF5;
pub(super) const LONG_PARTS: u8 = 0xF6;
pub(super) const UUID: u8 = 0xF7;
pub(super) const HEX_DIGITS: u8 = 0xF8;
/// These two exist only in memory. In a tuple and in Redis, such a key is its text.
const UPPER_UUID: u8 = UUID + 2;
const UPPER_HEX_DIGITS: u8 = HEX_DIGITS + 2;

pub(super) const EXACT_BYTES: usize = 64;
/// 64 bytes, and two more for the kind and length of each of four parts.
pub(super) const EXACT_PARTS: usize = EXACT_BYTES + 4 * 2;

/// 24 bytes as little-endian words. The last is never zero, which leaves a niche for long keys.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Inline(u64, u64, NonZeroU64);

/// A key that may borrow its bytes.
#[derive(Clone, Copy)]
pub enum View<'a> {
    Inline(Inline),
    /// From 24 to 72 bytes.
    Long {
        kind: u8,
        bytes: &'a [u8],
    },
}

impl Inline {
    #[cfg(feature = "http")]
    pub(super) const EMPTY: Self = Self(0, 0, NonZeroU64::new((BYTES as u64) << 56).unwrap());

    #[inline(always)]
    fn new(first: u64, second: u64, last: u64) -> Self {
        Self(first, second, NonZeroU64::new(last).unwrap_or(NonZeroU64::MIN))
    }

    #[inline(always)]
    pub(super) fn tagged(tag: u8, value: u128, extra: u8) -> Self {
        Self::new(value as u64, (value >> 64) as u64, u64::from(tag) << 56 | u64::from(extra))
    }

    /// Up to 23 bytes and a tag, or 24 bytes and a tag of 0.
    #[inline(always)]
    pub(super) fn packed(tag: u8, bytes: &[u8]) -> Self {
        let (len, tag) = (bytes.len(), u64::from(tag) << 56);
        // Overlapping loads. Copying through memory would stall the hash that reads it next, and a
        // branch for each word would be mispredicted.
        if len >= 8 {
            let word_until = |end: usize| {
                let start = end.min(len) - 8;
                let word = u64::from_le_bytes(read(bytes, start));
                word.unbounded_shr(8 * (end - 8 - start) as u32)
            };
            return Self::new(word_until(8), word_until(16), word_until(24) | tag);
        }
        let first = match (bytes.first_chunk(), bytes.last_chunk()) {
            (Some(low), Some(high)) => {
                u64::from(u32::from_le_bytes(*low))
                    | u64::from(u32::from_le_bytes(*high)) << (8 * (len - 4))
            }
            _ => bytes.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)),
        };
        Self::new(first, 0, tag)
    }

    #[inline(never)]
    pub(super) fn digest(tag: u8, bytes: &[u8]) -> Self {
        Self::packed(tag, &Sha256::digest(bytes)[..23])
    }

    #[inline(always)]
    pub(super) fn to_bytes(self) -> [[u8; 8]; 3] {
        [self.0, self.1, self.2.get()].map(u64::to_le_bytes)
    }

    #[inline(always)]
    fn kind(self) -> u8 {
        (self.2.get() >> 56) as u8
    }

    /// The kind, the bytes before it, and how many of them are left without trailing zeros.
    #[inline(always)]
    pub(super) fn trimmed(self) -> (u8, [[u8; 8]; 3], usize) {
        let words = [self.0, self.1, self.2.get() << 8 >> 8];
        let (before, top) = match words {
            [first, 0, 0] => (0, first),
            [_, second, 0] => (8, second),
            [.., last] => (16, last),
        };
        (self.kind(), words.map(u64::to_le_bytes), before + 8 - top.leading_zeros() as usize / 8)
    }

    /// The kind, the text and the length of a key that is packed only in memory.
    #[inline(always)]
    pub(super) fn unpacked(self) -> Option<(u8, [u8; 36], usize)> {
        matches!(self.kind(), UPPER_UUID | UPPER_HEX_DIGITS).then(|| {
            let digits = u128::from(self.1) << 64 | u128::from(self.0);
            let (text, len) =
                Hex { digits, is_uuid: self.kind() == UPPER_UUID, is_upper: true }.text();
            (LONG_BYTES, text, len)
        })
    }
}

impl<'a> View<'a> {
    #[inline(always)]
    pub(super) fn of_bytes(bytes: &'a [u8]) -> Self {
        match bytes.len() {
            len @ ..24 => Self::Inline(Inline::packed(BYTES + len as u8, bytes)),
            24 if (1..BYTES).contains(&bytes[23]) => Self::Inline(Inline::packed(0, bytes)),
            ..=EXACT_BYTES => match Hex::parse(bytes) {
                Some(Hex { digits, is_uuid, is_upper }) => {
                    let kind = if is_uuid { UUID } else { HEX_DIGITS };
                    let to_upper = (UPPER_UUID - UUID) * u8::from(is_upper);
                    Self::Inline(Inline::tagged(kind + to_upper, digits, 0))
                }
                None => Self::Long { kind: LONG_BYTES, bytes },
            },
            _ => Self::Inline(Inline::digest(BYTES_DIGEST, bytes)),
        }
    }
}

impl From<Inline> for View<'_> {
    #[inline(always)]
    fn from(inline: Inline) -> Self {
        Self::Inline(inline)
    }
}

impl Hash for Inline {
    #[inline(always)]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u128(u128::from(self.1) << 64 | u128::from(self.0));
        hasher.write_u64(self.2.get());
    }
}

impl Hash for View<'_> {
    #[inline(always)]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        match self {
            Self::Inline(inline) => inline.hash(hasher),
            Self::Long { bytes, .. } => hasher.write(bytes),
        }
    }
}
