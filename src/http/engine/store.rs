//! The stores that a limit can have.

use crate::key::KeyRef;
#[cfg(feature = "redis")]
use crate::redis::{Shared, SharedInFlight, SharedRequest};
#[cfg(feature = "redis")]
use crate::request::Claim;
use crate::request::{ClaimList, Planned};
use crate::{Claims, Clock, InFlight, Keyed, Limiter, Plan, Request, Unkeyed};

/// A store that a [`Limit`](super::Limit) can have: [`Keyed`], [`Unkeyed`], [`InFlight`] or, with
/// the `redis` feature, `Shared` and `SharedInFlight`.
///
/// This trait is sealed.
pub trait Store: Sealed + Send + Sync + 'static {
    /// What its plans are made of: a limiter, or the most requests in flight.
    type Limiter: Clone + Into<Self::Plans> + Send + Sync + 'static;
    /// What its [named plans](super::Limit::named_plan) are made of. That is the same, but for
    /// `Shared`, where a plan can be several [`Limits`](crate::Limits).
    type Plans: Clone + Send + Sync + 'static;

    #[doc(hidden)]
    fn profile(&self) -> Profile;

    /// Lends the claim that stands for `ask` to `to`, so that a local one can stay on the stack.
    #[doc(hidden)]
    fn with_claim<B: Borrower>(&self, ask: StoreAsk<'_, Self::Plans>, to: B) -> B::Output;

    #[doc(hidden)]
    #[cfg(feature = "redis")]
    fn shared(&self) -> Option<&Shared> {
        None
    }
}

pub trait Sealed {}

/// What a store lends its claim to.
pub trait Borrower {
    type Output;

    /// A local claim comes with its type, so that the compiler can specialise what is done with it.
    fn local(self, claim: impl Claims) -> Self::Output;

    /// A shared one allocates, so it is made only if it is wanted.
    #[cfg(feature = "redis")]
    fn shared(self, claim: impl FnOnce() -> Box<dyn Claim>) -> Self::Output;
}

/// What the engine needs to know of a store before any request.
pub struct Profile {
    pub(super) is_keyed: bool,
    pub(super) gives_permits: bool,
    pub(super) queues: bool,
    pub(super) clock: Clock,
}

impl Profile {
    fn of(clock: &Clock) -> Self {
        let clock = clock.clone();
        Self { is_keyed: true, gives_permits: false, queues: false, clock }
    }
}

/// What one request asks of one store.
pub struct StoreAsk<'a, P> {
    pub(super) key: &'a KeyRef<'a>,
    pub(super) cost: u64,
    pub(super) plan: Option<&'a Plan<P>>,
}

impl<P: Clone> StoreAsk<'_, P> {
    #[inline(always)]
    fn lend<C, B: Borrower>(self, request: Request<C>, to: B) -> B::Output
    where
        C: Claims + Planned<Limiter = P>,
    {
        let mut request = request.cost(self.cost);
        request.claims.set_plan(self.plan.cloned());
        to.local(request.claims)
    }

    #[cfg(feature = "redis")]
    fn shared_claim<L>(&self, request: SharedRequest<L>) -> Box<dyn Claim> {
        request.cost(self.cost).0.claims.0.remove(0)
    }
}

impl<L: Limiter> Sealed for Keyed<L> {}

impl<L: Limiter> Store for Keyed<L> {
    type Limiter = L;
    type Plans = L;

    fn profile(&self) -> Profile {
        Profile { queues: self.limiter().queues(), ..Profile::of(&self.0.settings.clock) }
    }

    #[inline(always)]
    fn with_claim<B: Borrower>(&self, ask: StoreAsk<'_, L>, to: B) -> B::Output {
        let request = self.request(ask.key);
        ask.lend(request, to)
    }
}

impl<L: Limiter> Sealed for Unkeyed<L> {}

impl<L: Limiter> Store for Unkeyed<L> {
    type Limiter = L;
    type Plans = L;

    fn profile(&self) -> Profile {
        let (clock, queues) = (&self.store.0.settings.clock, self.limiter().queues());
        Profile { is_keyed: false, queues, ..Profile::of(clock) }
    }

    #[inline(always)]
    fn with_claim<B: Borrower>(&self, ask: StoreAsk<'_, L>, to: B) -> B::Output {
        ask.lend(self.request(), to)
    }
}

impl Sealed for InFlight {}

impl Store for InFlight {
    type Limiter = u64;
    type Plans = u64;

    fn profile(&self) -> Profile {
        Profile { gives_permits: true, ..Profile::of(self.request("").claims.list()[0].clock()) }
    }

    #[inline(always)]
    fn with_claim<B: Borrower>(&self, ask: StoreAsk<'_, u64>, to: B) -> B::Output {
        let request = self.request(ask.key);
        ask.lend(request, to)
    }
}

impl Sealed for InFlight<()> {}

impl Store for InFlight<()> {
    type Limiter = u64;
    type Plans = u64;

    fn profile(&self) -> Profile {
        let keyed = Profile::of(self.request().claims.list()[0].clock());
        Profile { is_keyed: false, gives_permits: true, ..keyed }
    }

    #[inline(always)]
    fn with_claim<B: Borrower>(&self, ask: StoreAsk<'_, u64>, to: B) -> B::Output {
        ask.lend(self.request(), to)
    }
}

#[cfg(feature = "redis")]
impl Sealed for Shared {}

#[cfg(feature = "redis")]
impl Store for Shared {
    type Limiter = crate::AnyLimiter;
    type Plans = crate::Limits;

    fn profile(&self) -> Profile {
        Profile { queues: self.limits().queues(), ..Profile::of(self.clock()) }
    }

    fn shared(&self) -> Option<&Shared> {
        Some(self)
    }

    fn with_claim<B: Borrower>(&self, ask: StoreAsk<'_, crate::Limits>, to: B) -> B::Output {
        to.shared(|| ask.shared_claim(self.request(ask.key).plan(ask.plan)))
    }
}

#[cfg(feature = "redis")]
impl Sealed for SharedInFlight {}

#[cfg(feature = "redis")]
impl Store for SharedInFlight {
    type Limiter = u64;
    type Plans = u64;

    fn profile(&self) -> Profile {
        let local = Profile::of(self.request("").0.claims.0[0].clock());
        Profile { gives_permits: true, ..local }
    }

    fn shared(&self) -> Option<&Shared> {
        Some(&self.0)
    }

    fn with_claim<B: Borrower>(&self, ask: StoreAsk<'_, u64>, to: B) -> B::Output {
        to.shared(|| ask.shared_claim(self.request(ask.key).plan(ask.plan.copied())))
    }
}
