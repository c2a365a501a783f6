//! With `serde`, whatever belongs in a configuration file reads and writes as its text form.

use std::fmt::Display;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{
    AnyLimiter, FixedWindow, LeakyBucket, Plan, Quota, SlidingCounter, SlidingLog, TokenBucket,
};

macro_rules! as_text {
    ($($type:ty $(where $inner:ident)?),*) => {$(
        impl$(<$inner: Display>)? Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de $(, $inner: FromStr<Err: Display>)?> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}

as_text!(FixedWindow, SlidingLog, SlidingCounter, TokenBucket, LeakyBucket);
as_text!(Quota, AnyLimiter, Plan<L> where L);
#[cfg(feature = "redis")]
as_text!(crate::redis::OnOutage);
