//! A key that has been worked out, but not copied from where its bytes lie.

use super::lookup::{AsKey, Part, Sealed};
use super::view::{Inline, LONG_BYTES, View};
use super::{Key, Repr};

/// Saves the allocation that a [`Key`] makes for long text.
pub enum KeyRef<'a> {
    Owned(Key),
    /// Too long to be inline, and too short for a digest.
    Long(&'a [u8]),
}

impl<'a> KeyRef<'a> {
    pub const EMPTY: Self = Self::Owned(Key(Repr::Inline(Inline::EMPTY)));

    #[inline(always)]
    pub fn new(bytes: &'a [u8]) -> Self {
        match View::of_bytes(bytes) {
            View::Long { .. } => Self::Long(bytes),
            inline => Self::Owned(Key::of(inline)),
        }
    }

    pub fn into_key(self) -> Key {
        match self {
            Self::Owned(key) => key,
            long => Key::of(long.view()),
        }
    }
}

impl Part for KeyRef<'_> {
    #[inline(always)]
    fn view(&self) -> View<'_> {
        match self {
            Self::Owned(key) => key.view(),
            Self::Long(bytes) => View::Long { kind: LONG_BYTES, bytes },
        }
    }
}

impl Sealed<Key> for KeyRef<'_> {}

impl AsKey for KeyRef<'_> {
    type Probe<'a>
        = View<'a>
    where
        Self: 'a;

    #[inline(always)]
    fn probe(&self) -> View<'_> {
        self.view()
    }
}
