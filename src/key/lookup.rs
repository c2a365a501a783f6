use std::borrow::{Borrow, Cow};
use std::hash::Hash;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::Key;
use super::flat::FlatKey;
use super::hasher::KeyHasher;
use super::network::CLIENT_PREFIX;
use super::parts::Joined;
use super::view::{INTEGER, Inline, View};

/// What a store with keys of type `K` can be asked about, without allocating.
///
/// | `K` | Ask with |
/// | --- | --- |
/// | [`Key`], the default | strings, bytes, integers, IP addresses, a `Key`, or a tuple of two to four of them |
/// | `String`, `Vec<T>` | themselves, `str`, `[T]` |
/// | any other `Hash + Eq + Clone` type, set with [`key`](crate::KeyedBuilder::key) | itself |
///
/// A string and its bytes are one key, as are equal integers of any width. `"7"` and `7` are two.
/// An IPv6 address is its /64 in a [`Key`]; a key type of your own is compared by its own `Eq`.
///
/// This trait is sealed:
///
/// ```compile_fail,E0277
/// struct Mine(sluicegate::Key);
///
/// impl sluicegate::AsKey for Mine {
///     type Probe<'a> = &'a sluicegate::Key;
///
///     fn probe(&self) -> &sluicegate::Key {
///         &self.0
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a key for a store of `{K}`",
    note = "for a key type of your own, build the store with `Keyed::builder(..).key::<{Self}>()`"
)]
pub trait AsKey<K = Key>: Sealed<K> {
    #[doc(hidden)]
    type Probe<'a>: Probe<K>
    where
        Self: 'a;

    #[doc(hidden)]
    fn probe(&self) -> Self::Probe<'_>;
}

/// Cannot be named outside the crate.
pub trait Sealed<K> {}

/// Any type that a store can keep as its key.
pub trait StoreKey: Hash + Eq + Clone + Send + Sync + 'static {}

impl<K: Hash + Eq + Clone + Send + Sync + 'static> StoreKey for K {}

/// Stands for a key in a lookup, and hashes as that key does.
pub trait Probe<K>: Hash + Send + Sync {
    fn matches(&self, key: &K) -> bool;
    fn to_key(&self) -> K;

    #[inline(always)]
    fn hash_with(&self, hasher: &KeyHasher) -> u64 {
        hasher.hash_as::<K>(self)
    }

    #[inline(always)]
    fn to_flat(&self) -> FlatKey
    where
        K: Borrow<Key>,
    {
        FlatKey::of(self.to_key().borrow().view())
    }
}

impl<K: Borrow<Q>, Q: Hash + Eq + ToOwned<Owned = K> + Sync + ?Sized> Probe<K> for &Q {
    #[inline(always)]
    fn matches(&self, key: &K) -> bool {
        key.borrow() == *self
    }

    #[inline(always)]
    fn to_key(&self) -> K {
        (*self).to_owned()
    }

    /// Skips the reference's own `Hash`, which is not always inlined.
    #[inline(always)]
    fn hash_with(&self, hasher: &KeyHasher) -> u64 {
        hasher.hash_as::<K>(*self)
    }
}

/// A probe that owns its key.
#[derive(Hash)]
pub struct Held<K>(pub K);

impl<K: StoreKey> Probe<K> for Held<K> {
    fn matches(&self, key: &K) -> bool {
        self.0 == *key
    }

    fn to_key(&self) -> K {
        self.0.clone()
    }
}

macro_rules! as_borrowed_key {
    ($([$($generics:tt)*] $borrowed:ty => $key:ty),*) => {$(
        impl<$($generics)*> Sealed<$key> for $borrowed {}

        impl<$($generics)*> AsKey<$key> for $borrowed {
            type Probe<'a> = &'a Self;

            #[inline(always)]
            fn probe(&self) -> &Self {
                self
            }
        }
    )*};
}

as_borrowed_key!([K: StoreKey] K => K, [] str => String, [T: StoreKey] [T] => Vec<T>);

/// What a tuple key can be made of.
pub trait Part {
    fn view(&self) -> View<'_>;
}

impl Part for Key {
    #[inline(always)]
    fn view(&self) -> View<'_> {
        self.view()
    }
}

/// Makes a type both a key and a part of one. A probe that borrows nothing lets callers pass a
/// temporary.
macro_rules! part {
    ([$($generics:tt)*] $type:ty, $probe:ty, |$value:ident| $view:expr) => {
        #[allow(clippy::useless_conversion, reason = "other types need it")]
        impl<$($generics)*> Part for $type {
            #[inline(always)]
            fn view(&self) -> View<'_> {
                <Self as AsKey>::probe(self).into()
            }
        }

        impl<$($generics)*> Sealed<Key> for $type {}

        #[allow(clippy::unnecessary_cast, clippy::useless_conversion, reason = "other types need it")]
        impl<$($generics)*> AsKey for $type {
            type Probe<'a> = $probe where Self: 'a;

            #[inline(always)]
            fn probe(&self) -> Self::Probe<'_> {
                let $value = self;
                $view
            }
        }
    };
    ($($type:ty),*; $probe:ty, |$value:ident| $view:expr) => {
        $(part!([] $type, $probe, |$value| $view);)*
    };
}

part!(str, String, Box<str>, std::sync::Arc<str>, Cow<'_, str>; View<'a>, |text| View::of_bytes(text.as_bytes()));
part!([u8], Vec<u8>; View<'a>, |bytes| View::of_bytes(bytes));
part!([const N: usize] [u8; N], View<'a>, |bytes| View::of_bytes(bytes));
part!([T: Part + ?Sized] &T, View<'a>, |part| (**part).view());
part!(IpAddr, Ipv4Addr, Ipv6Addr; Inline, |address| Inline::of_ip((*address).into(), CLIENT_PREFIX));
part!(u8, u16, u32, u64, u128, usize; Inline, |number| integer(*number as u128, false));
part!(i8, i16, i32, i64, i128, isize; Inline, |number| integer(number.unsigned_abs() as u128, *number < 0));

#[inline(always)]
fn integer(magnitude: u128, negative: bool) -> Inline {
    Inline::tagged(INTEGER, magnitude, negative.into())
}

impl Probe<Key> for View<'_> {
    #[inline(always)]
    fn matches(&self, key: &Key) -> bool {
        key.is(*self)
    }

    #[inline]
    fn to_key(&self) -> Key {
        Key::of(*self)
    }

    #[inline(always)]
    fn to_flat(&self) -> FlatKey {
        FlatKey::of(*self)
    }
}

/// Not a [`View`], so that a table's search holds no code for long keys.
impl Probe<Key> for Inline {
    #[inline(always)]
    fn matches(&self, key: &Key) -> bool {
        key.is(View::Inline(*self))
    }

    #[inline]
    fn to_key(&self) -> Key {
        Key::of(View::Inline(*self))
    }

    #[inline(always)]
    fn to_flat(&self) -> FlatKey {
        FlatKey::Inline(*self)
    }
}

impl Probe<Key> for Joined {
    #[inline(always)]
    fn matches(&self, key: &Key) -> bool {
        self.view().matches(key)
    }

    fn to_key(&self) -> Key {
        self.view().to_key()
    }

    #[inline(always)]
    fn to_flat(&self) -> FlatKey {
        self.view().to_flat()
    }
}

macro_rules! tuples {
    ($(($($part:ident $index:tt),*)),*) => {$(
        impl<$($part: Part),*> Sealed<Key> for ($($part,)*) {}

        impl<$($part: Part),*> AsKey for ($($part,)*) {
            type Probe<'a> = Joined where Self: 'a;

            #[inline(always)]
            fn probe(&self) -> Joined {
                Joined::new([$(self.$index.view()),*])
            }
        }
    )*};
}

tuples!((A 0, B 1), (A 0, B 1, C 2), (A 0, B 1, C 2, D 3));
