//! The seam between the layer and the stores.

use std::time::Duration;

#[cfg(feature = "redis")]
use crate::redis::{Shared, SharedRequest};
use crate::store::Claims;
use crate::{Charge, Clock, Decision, Key, Keyed, Limiter, Plan, Request, Unkeyed};

/// A store that the layer can use: [`Keyed`], [`Unkeyed`] or, with the `redis` feature, `Shared`.
///
/// This trait is sealed.
pub trait Store: Send + Sync + 'static {
    /// The limiter that its plans are made of.
    type Limiter: Limiter;

    #[doc(hidden)]
    fn traits(&self) -> Traits;

    #[doc(hidden)]
    fn pending(&self, order: Order<'_, Self::Limiter>) -> Pending;

    /// Decides a request that no other limit has a say in, if that takes no I/O.
    #[doc(hidden)]
    fn take(&self, _order: Order<'_, Self::Limiter>, _terms: Terms) -> Option<Taken> {
        None
    }
}

pub struct Traits {
    pub(super) keyed: bool,
    pub(super) local: bool,
    pub(super) queues: bool,
    pub(super) clock: Clock,
}

pub struct Order<'a, L> {
    pub(super) key: &'a Key,
    pub(super) cost: u64,
    pub(super) plan: Option<Plan<L>>,
}

#[derive(Clone, Copy)]
pub struct Terms {
    pub(super) max_delay: Duration,
    /// Whether the charge is wanted even if the request is not held.
    pub(super) refundable: bool,
}

pub struct Taken(pub(super) Decision, pub(super) Option<Box<Charge>>);

/// One limit's request, yet to be decided.
pub enum Pending {
    Local(Request),
    #[cfg(feature = "redis")]
    Shared(Box<SharedRequest>),
}

#[inline(always)]
fn take(request: Request<impl Claims>, terms: Terms) -> Taken {
    match request.within(terms.max_delay).charge() {
        Ok(charge) if terms.refundable || charge.decision().is_queued() => {
            Taken(charge.decision(), Some(Box::new(charge.into_owned())))
        }
        Ok(charge) => Taken(charge.decision(), None),
        Err(refusal) => Taken(refusal.decision(), None),
    }
}

/// Fills an order's cost and plan into any kind of request.
macro_rules! fill {
    ($request:expr, $order:ident) => {
        match ($request.cost($order.cost), $order.plan) {
            (request, Some(plan)) => request.plan(plan),
            (request, None) => request,
        }
    };
}

impl<L: Limiter> Store for Keyed<L> {
    type Limiter = L;

    fn traits(&self) -> Traits {
        Traits {
            keyed: true,
            local: true,
            queues: self.limiter().queues(),
            clock: self.0.settings.clock.clone(),
        }
    }

    fn pending(&self, order: Order<'_, L>) -> Pending {
        Pending::Local(fill!(self.request(order.key), order).into_owned())
    }

    #[inline]
    fn take(&self, order: Order<'_, L>, terms: Terms) -> Option<Taken> {
        Some(take(fill!(self.request(order.key), order), terms))
    }
}

impl<L: Limiter> Store for Unkeyed<L> {
    type Limiter = L;

    fn traits(&self) -> Traits {
        let clock = self.store.0.settings.clock.clone();
        Traits { keyed: false, local: true, queues: self.limiter().queues(), clock }
    }

    fn pending(&self, order: Order<'_, L>) -> Pending {
        Pending::Local(fill!(self.request(), order).into_owned())
    }

    #[inline]
    fn take(&self, order: Order<'_, L>, terms: Terms) -> Option<Taken> {
        Some(take(fill!(self.request(), order), terms))
    }
}

#[cfg(feature = "redis")]
impl Store for Shared {
    type Limiter = crate::AnyLimiter;

    fn traits(&self) -> Traits {
        Traits {
            keyed: true,
            local: false,
            queues: self.limiter().queues(),
            clock: self.clock().clone(),
        }
    }

    fn pending(&self, order: Order<'_, Self::Limiter>) -> Pending {
        Pending::Shared(Box::new(fill!(self.request(order.key), order)))
    }
}
