use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;

use super::fields::Fields;
use super::gate::{Gate, Step};
use super::ruling::Ruling;
use super::{Limit, RateLimitBuilder, ResponseBody, ResponseFuture, Store};
use crate::Decision;

/// Limits the requests to a service. Clones, and the services that it wraps, share their state.
///
/// A denied request gets a 429 with `Retry-After` and a problem body, or RESOURCE_EXHAUSTED if it
/// is gRPC. A leaky bucket's requests are held for their delay.
#[derive(Clone)]
pub struct RateLimitLayer(pub(super) Arc<Gate>);

impl RateLimitLayer {
    /// One limit named `default` on every request, by the address of the socket's peer.
    pub fn new(store: impl Store) -> Self {
        Self::builder().limit(Limit::new("default", store)).build().expect("the defaults are valid")
    }

    /// Starts a layer with named limits, trusted proxies or skip rules.
    pub fn builder() -> RateLimitBuilder {
        RateLimitBuilder::new()
    }
}

impl<S> Layer<S> for RateLimitLayer {
    type Service = RateLimitService<S>;

    fn layer(&self, inner: S) -> RateLimitService<S> {
        RateLimitService { inner, layer: self.clone() }
    }
}

impl fmt::Debug for RateLimitLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.0.rules.iter().map(|rule| &rule.policy.name).collect();
        f.debug_struct("RateLimitLayer").field("limits", &names).finish_non_exhaustive()
    }
}

/// A service behind a [`RateLimitLayer`].
#[derive(Clone, Debug)]
pub struct RateLimitService<S> {
    inner: S,
    layer: RateLimitLayer,
}

impl<S, B, R> Service<Request<B>> for RateLimitService<S>
where
    S: Service<Request<B>, Response = Response<R>> + Clone,
{
    type Response = Response<ResponseBody<R>>;
    type Error = S::Error;
    type Future = ResponseFuture<S, B>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> Self::Future {
        let gate = &*self.layer.0;
        let Some((check, key)) = &gate.plain_check(&request) else {
            return self.call_in_full(request, None);
        };
        let decision = &check(key);
        if !decision.is_allowed() {
            return self.call_in_full(request, Some(decision));
        }
        let mut fields = Fields::default();
        if !gate.formats.is_empty() {
            gate.describe(std::iter::once((0, decision)), decision, &mut fields);
        }
        ResponseFuture::calling(self.inner.call(request), fields, None)
    }
}

impl<S: Clone> RateLimitService<S> {
    #[inline(never)]
    fn call_in_full<B>(
        &mut self,
        mut request: Request<B>,
        denial: Option<&Decision>,
    ) -> ResponseFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        let (gate, mut fields) = (&self.layer.0, Fields::default());
        let step = match denial {
            Some(denial) => {
                gate.conclude(&mut request, Ruling::of_one(0, *denial, None), &mut fields)
            }
            None => gate.admit(&mut request, &mut fields),
        };
        let watch = match step {
            Step::Pass => None,
            Step::Watch(charges) => Some((gate.clone(), charges)),
            stop => {
                // Being ready may have reserved capacity, which must go with the request.
                let unready = self.inner.clone();
                let ready = std::mem::replace(&mut self.inner, unready);
                return ResponseFuture::stopped(gate.clone(), stop, ready, request, fields);
            }
        };
        ResponseFuture::calling(self.inner.call(request), fields, watch)
    }
}

#[cfg(feature = "tonic")]
impl<S: tonic::server::NamedService> tonic::server::NamedService for RateLimitService<S> {
    const NAME: &'static str = S::NAME;
}
