//! `RateLimit-Policy` headers that are ready to send. Most requests have one of a few.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::OnceLock;

use http::HeaderValue;
use parking_lot::Mutex;

use super::meter::LimitAsk;
use super::policy::{self, Bound, HeaderPolicy};
use crate::Decision;

/// Room for the plans of a limit, and for the other limits that it may be joined with.
const SLOTS_PER_LIMIT: usize = 16;
const FEWEST_SLOTS: usize = 64;
const PROBES: usize = 8;
/// What a process keeps for good, however many rules it loads.
const MOST_INTERNED: usize = 1024;
const LONGEST_INTERNED: usize = 256;

/// The value of a `RateLimit-Policy`.
#[derive(Clone)]
pub(in crate::http) enum PolicyList {
    /// It goes into a response with no copy, and no count of references for cores to contend on.
    Interned(&'static Interned),
    Own(Box<str>),
}

pub(in crate::http) struct Interned {
    text: &'static str,
    pub value: HeaderValue,
    foreign: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl Interned {
    /// The value as another framework's type, which is made once.
    #[cfg_attr(
        not(feature = "actix"),
        expect(dead_code, reason = "only actix-web has other types")
    )]
    #[inline]
    pub fn foreign<T: Any + Clone + Send + Sync>(&self, make: fn(&'static str) -> T) -> T {
        let kept = self.foreign.get_or_init(|| Box::new(make(self.text)));
        kept.downcast_ref().cloned().unwrap_or_else(|| make(self.text))
    }
}

impl PolicyList {
    fn interned(text: String) -> Self {
        static INTERNED: Mutex<BTreeMap<&str, &Interned>> = Mutex::new(BTreeMap::new());
        let mut interned = INTERNED.lock();
        if let Some(known) = interned.get(&*text) {
            return Self::Interned(known);
        }
        if interned.len() >= MOST_INTERNED || text.len() > LONGEST_INTERNED {
            return Self::Own(text.into());
        }
        let text = &*Box::leak(text.into_boxed_str());
        let list = &*Box::leak(Box::new(Interned {
            text,
            value: HeaderValue::from_static(text),
            foreign: OnceLock::new(),
        }));
        interned.insert(text, list);
        Self::Interned(list)
    }
}

/// A limit's place, and the bound that a request was held to.
type Member = (usize, Option<Bound>);

/// A table that only fills, so that reading it takes no lock.
pub(super) struct PolicyLists(Box<[OnceLock<(Box<[Member]>, PolicyList)>]>);

impl PolicyLists {
    pub fn new(limits: usize) -> Self {
        let slots = (limits * SLOTS_PER_LIMIT).max(FEWEST_SLOTS).next_power_of_two();
        Self((0..slots).map(|_| OnceLock::new()).collect())
    }

    /// The list for `entries`, of which `each` has the decisions.
    #[inline(always)]
    pub fn get<'a>(
        &self,
        entries: &[LimitAsk<'_>],
        each: &[Decision],
        policy: impl Fn(usize) -> &'a HeaderPolicy,
    ) -> PolicyList {
        let member = |index: usize| (entries[index].place, Bound::of(&each[index]));
        let hash = (0..entries.len()).map(member).fold(0_u64, |hash, (place, bound)| {
            (hash.rotate_left(16) ^ bound.map_or(0, Bound::limit) ^ (place as u64) << 24)
                .wrapping_mul(0x9E37_79B9_7F4A_7C15)
        });
        let first = (hash >> 40) as usize;
        if let Some((known, list)) = self.slot(first).get()
            && known.len() == entries.len()
            && (0..entries.len()).all(|index| known[index] == member(index))
        {
            return list.clone();
        }
        self.search(first, (0..entries.len()).map(member).collect(), &policy)
    }

    #[inline(always)]
    fn slot(&self, index: usize) -> &OnceLock<(Box<[Member]>, PolicyList)> {
        &self.0[index & (self.0.len() - 1)]
    }

    #[inline(never)]
    fn search<'a>(
        &self,
        first: usize,
        members: smallvec::SmallVec<[Member; 4]>,
        policy: &dyn Fn(usize) -> &'a HeaderPolicy,
    ) -> PolicyList {
        let write = || {
            policy::policies(
                members.iter().filter_map(|&(place, bound)| Some((policy(place), bound?))),
            )
        };
        let mut slots = (first..first + PROBES).map(|index| {
            self.slot(index).get_or_init(|| (members[..].into(), PolicyList::interned(write())))
        });
        match slots.find(|(known, _)| **known == *members) {
            Some((_, list)) => list.clone(),
            None => PolicyList::Own(write().into()),
        }
    }
}
