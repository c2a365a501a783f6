//! `RateLimit-Policy` headers that are ready to send. Most requests have one of a few.

use std::sync::OnceLock;

use super::meter::LimitAsk;
use super::policy::{self, Bound, HeaderPolicy};
use super::ready::ReadyValue;
use crate::Decision;

/// Room for the plans of a limit, and for the other limits that it may be joined with.
const SLOTS_PER_LIMIT: usize = 16;
const FEWEST_SLOTS: usize = 64;
const PROBES: usize = 8;

/// A limit's place, and the bound that a request was held to.
type Member = (usize, Option<Bound>);
type Slot = OnceLock<(Box<[Member]>, ReadyValue)>;

/// A table that only fills, so that reading it takes no lock.
pub(super) struct PolicyLists(Box<[Slot]>);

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
    ) -> ReadyValue {
        let hash = entries.iter().zip(each).fold(0_u64, |hash, (entry, own)| {
            (hash.rotate_left(16)
                ^ Bound::of(own).map_or(0, Bound::limit)
                ^ (entry.place as u64) << 24)
                .wrapping_mul(0x9E37_79B9_7F4A_7C15)
        });
        let first = (hash >> 40) as usize;
        match self.slot(first).get() {
            Some((known, list)) if are_members(known, entries, each) => list.clone(),
            _ => self.search(first, entries, each, &policy),
        }
    }

    #[inline(always)]
    fn slot(&self, index: usize) -> &Slot {
        &self.0[index & (self.0.len() - 1)]
    }

    #[inline(never)]
    fn search<'a>(
        &self,
        first: usize,
        entries: &[LimitAsk<'_>],
        each: &[Decision],
        policy: &dyn Fn(usize) -> &'a HeaderPolicy,
    ) -> ReadyValue {
        let members = || entries.iter().zip(each).map(|(entry, own)| (entry.place, Bound::of(own)));
        let write = || {
            policy::policies(members().filter_map(|(place, bound)| Some((policy(place), bound?))))
        };
        let mut slots = (first..first + PROBES).map(|index| {
            self.slot(index).get_or_init(|| (members().collect(), ReadyValue::interned(write())))
        });
        match slots.find(|(known, _)| are_members(known, entries, each)) {
            Some((_, list)) => list.clone(),
            None => ReadyValue::counted(write()),
        }
    }
}

#[inline(always)]
fn are_members(known: &[Member], entries: &[LimitAsk<'_>], each: &[Decision]) -> bool {
    let mut are_alike = known.len() == entries.len();
    for ((entry, own), known) in entries.iter().zip(each).zip(known) {
        are_alike &= *known == (entry.place, Bound::of(own));
    }
    are_alike
}
