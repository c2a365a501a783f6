//! Header values that are made once, and sent with many responses.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::HeaderValue;
use parking_lot::Mutex;

/// These bound what a process keeps for good, however many rules it loads.
const MOST_INTERNED: usize = 1024;
const LONGEST_INTERNED: usize = 256;

pub(in crate::http) const PRINTABLE: &str = "it is printable ASCII";

#[derive(Clone)]
pub(in crate::http) enum ReadyValue {
    /// It has no count of references for cores to contend on.
    Interned(&'static Forms),
    Counted(Arc<Forms>),
}

/// One value, as each framework's type.
pub(in crate::http) struct Forms {
    pub http: HeaderValue,
    #[cfg_attr(
        not(feature = "actix"),
        expect(dead_code, reason = "only actix-web has other types")
    )]
    foreign: (Bytes, OnceLock<Box<dyn Any + Send + Sync>>),
}

impl Forms {
    fn new(text: Bytes) -> Self {
        let http = HeaderValue::from_maybe_shared(text.clone()).expect(PRINTABLE);
        Self { http, foreign: (text, OnceLock::new()) }
    }

    #[cfg(feature = "actix")]
    #[inline]
    pub fn foreign<T: Any + Clone + Send + Sync>(&self, make: fn(Bytes) -> T) -> T {
        let (text, kept) = &self.foreign;
        let kept = kept.get_or_init(|| Box::new(make(text.clone())));
        kept.downcast_ref().cloned().expect("one framework has other types")
    }
}

impl ReadyValue {
    pub(super) fn counted(text: String) -> Self {
        Self::Counted(Arc::new(Forms::new(text.into())))
    }

    /// It is counted if there is no room to keep it.
    pub(super) fn interned(text: String) -> Self {
        static INTERNED: Mutex<BTreeMap<&str, &Forms>> = Mutex::new(BTreeMap::new());
        let mut interned = INTERNED.lock();
        if let Some(known) = interned.get(&*text) {
            return Self::Interned(known);
        }
        if interned.len() >= MOST_INTERNED || text.len() > LONGEST_INTERNED {
            return Self::counted(text);
        }
        let text: &'static str = Box::leak(text.into_boxed_str());
        Self::Interned(interned.entry(text).or_insert(Box::leak(Box::new(Forms::new(text.into())))))
    }
}

impl Deref for ReadyValue {
    type Target = Forms;

    #[inline]
    fn deref(&self) -> &Forms {
        match self {
            Self::Interned(forms) => forms,
            Self::Counted(forms) => forms,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_keeps_a_bounded_number_of_short_values() {
        let is_kept = |text: String| {
            let value = ReadyValue::interned(text.clone());
            assert_eq!(value.http, text);
            matches!(value, ReadyValue::Interned(_))
        };
        assert!(!is_kept("x".repeat(257)));
        let kept = || (0..3000).filter(|number| is_kept(format!("q={number}"))).count();
        // Other tests share the table.
        assert!((1000..=1024).contains(&kept()));
        assert!((1000..=1024).contains(&kept()));
    }
}
