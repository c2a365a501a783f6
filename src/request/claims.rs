//! The limits that one request names.

use std::any::Any;
use std::convert::Infallible;

use smallvec::SmallVec;

use super::at_once::AtOnce;
use super::claim::Claim;
use super::plan::Plan;
use super::terms::{Ask, Paid};
use crate::Decision;

pub type List<'a> = SmallVec<[&'a dyn Claim; 4]>;

/// The limits that a [`Request`](crate::Request) or [`Charge`](crate::Charge) names. It is sealed.
///
/// It is the bound for a function that takes any request or charge.
///
/// ```
/// use sluicegate::{Charge, Claims, Keyed, Quota, SlidingLog};
///
/// fn finish(charge: Charge<impl Claims>, reply: &str) {
///     charge.settle(reply.len() as u64);
/// }
///
/// let bytes = Keyed::new(SlidingLog::new(Quota::per_minute(100)));
/// finish(bytes.request("alice").cost(50).charge()?, "hello");
/// assert_eq!(bytes.peek("alice").remaining(), 95);
/// # Ok::<(), sluicegate::Refusal>(())
/// ```
pub trait Claims: ClaimList {}

impl<C: ClaimList> Claims for C {}

pub trait ClaimList: Send + Sync {
    /// A [`Paid`] for each claim.
    type Paid: AsRef<[Paid]> + AsMut<[Paid]> + IntoIterator<Item = Paid> + Send + Sync;

    fn unpaid(&self) -> Self::Paid;
    fn add_to<'a>(&'a self, list: &mut List<'a>);
    fn last_ask(&mut self) -> &mut Ask;

    /// Locks each claim's key and, if all have room, calls `rest`. If that says true too, charges
    /// them all. Anything out of the ordinary gives false, with nothing charged.
    fn take_with(&self, all: &mut AtOnce<'_>, rest: impl FnOnce(&mut AtOnce<'_>) -> bool) -> bool;

    /// The decision, counted, unless it takes the whole of [`Set`](super::set::Set) to find it.
    #[inline(always)]
    fn at_once(&self, all: &mut AtOnce<'_>) -> Option<Decision> {
        self.take_with(all, |_| true).then(|| all.decision())
    }

    #[inline]
    fn list(&self) -> List<'_> {
        let mut list = List::new();
        self.add_to(&mut list);
        list
    }
}

/// Claims of which the last can be given a plan.
pub trait Planned {
    type Limiter;

    fn set_plan(&mut self, plan: Option<Plan<Self::Limiter>>);
}

#[inline]
fn unpaid<A: smallvec::Array<Item = Paid>>(count: usize) -> SmallVec<A> {
    let mut paid = SmallVec::new();
    paid.resize_with(count, Paid::default);
    paid
}

impl<A: ClaimList, B: ClaimList> ClaimList for (A, B) {
    type Paid = SmallVec<[Paid; 4]>;

    #[inline]
    fn unpaid(&self) -> Self::Paid {
        unpaid(self.list().len())
    }

    #[inline]
    fn add_to<'a>(&'a self, list: &mut List<'a>) {
        self.0.add_to(list);
        self.1.add_to(list);
    }

    #[inline]
    fn last_ask(&mut self) -> &mut Ask {
        self.1.last_ask()
    }

    #[inline(always)]
    fn take_with(&self, all: &mut AtOnce<'_>, rest: impl FnOnce(&mut AtOnce<'_>) -> bool) -> bool {
        self.0.take_with(
            all,
            #[inline(always)]
            |all| self.1.take_with(all, rest),
        )
    }
}

impl<A, B: Planned> Planned for (A, B) {
    type Limiter = B::Limiter;

    #[inline]
    fn set_plan(&mut self, plan: Option<Plan<B::Limiter>>) {
        self.1.set_plan(plan);
    }
}

/// Each claim nests a call, so a longer list is left to the set.
const MOST_AT_ONCE: usize = 16;

/// The limits of a request that come after this one, as [`ClaimList::take_with`] calls them.
pub(crate) type Others<'a> = &'a mut dyn FnMut(&mut AtOnce<'_>) -> bool;

/// [`ClaimList::take_with`], for limits that are known only at run time.
#[inline]
pub(crate) fn take_each<T>(
    limits: &[T],
    take_before: impl Fn(&T, &mut AtOnce<'_>, Others<'_>) -> bool + Copy,
    all: &mut AtOnce<'_>,
    rest: Others<'_>,
) -> bool {
    match limits {
        [] => rest(all),
        [last] => take_before(last, all, rest),
        _ if limits.len() > MOST_AT_ONCE => false,
        [first, others @ ..] => {
            take_before(first, all, &mut |all| take_each(others, take_before, all, rest))
        }
    }
}

/// The plan that [`Claim::replace_plan`] was given.
pub(crate) fn plan_from<L: Clone + 'static>(plan: &dyn Any) -> Option<Plan<L>> {
    match plan.downcast_ref::<Option<Plan<Infallible>>>() {
        Some(plan) => plan.map(|_| Plan::Exempt),
        None => plan.downcast_ref().cloned().expect("a plan is of its claim's limiter"),
    }
}

/// The limits of a [`Request`](crate::Request) or [`Charge`](crate::Charge) that borrows nothing.
pub struct Owned(pub(crate) SmallVec<[Box<dyn Claim>; 2]>);

impl Owned {
    pub(crate) fn of(claims: &[&dyn Claim]) -> Self {
        Self(claims.iter().map(|claim| Claim::to_owned(*claim)).collect())
    }
}

/// Its last claim's limiter is not known, so the only plans that fit are `Exempt` and none.
impl Planned for Owned {
    type Limiter = Infallible;

    fn set_plan(&mut self, plan: Option<Plan<Self::Limiter>>) {
        self.0.last_mut().into_iter().for_each(|claim| claim.replace_plan(&plan));
    }
}

impl ClaimList for Owned {
    type Paid = SmallVec<[Paid; 2]>;

    #[inline]
    fn unpaid(&self) -> Self::Paid {
        unpaid(self.0.len())
    }

    #[inline]
    fn add_to<'a>(&'a self, list: &mut List<'a>) {
        list.extend(self.0.iter().map(|claim| &**claim));
    }

    fn last_ask(&mut self) -> &mut Ask {
        self.0.last_mut().expect("a request names a limit").ask_mut()
    }

    #[inline]
    fn take_with(&self, all: &mut AtOnce<'_>, rest: impl FnOnce(&mut AtOnce<'_>) -> bool) -> bool {
        let mut rest = Some(rest);
        let rest = &mut |all: &mut AtOnce<'_>| rest.take().is_some_and(|rest| rest(all));
        take_each(&self.0, |claim, all, rest| claim.take_before(all, rest), all, rest)
    }
}
