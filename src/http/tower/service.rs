use std::task::{Context, Poll};

use http::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;

use super::future::ResponseFuture;
use crate::ConfigError;
use crate::http::engine::{Admission, Engine, Limit, RateLimitBuilder, ResponseBody, Stop, Store};

/// Limits the requests to a tower service. Clones, and the services that it wraps, share their state.
///
/// A denied request gets a 429 with `Retry-After` and a problem body, or RESOURCE_EXHAUSTED if it
/// is gRPC. A leaky bucket's requests are held for their delay.
#[derive(Clone, Debug)]
pub struct RateLimitLayer(Engine);

impl RateLimitLayer {
    /// One limit named `default` on every request, by the address of the socket's peer.
    pub fn new(store: impl Store) -> Self {
        Self::builder().limit(Limit::new("default", store)).build().expect("the defaults are valid")
    }

    /// Starts a layer with named limits, rules from a file, trusted proxies or skips.
    pub fn builder() -> RateLimitBuilder {
        Engine::builder()
    }

    /// The engine that decides for it, through which its rules are reloaded.
    pub fn engine(&self) -> &Engine {
        &self.0
    }
}

impl From<Engine> for RateLimitLayer {
    fn from(engine: Engine) -> Self {
        Self(engine)
    }
}

impl RateLimitBuilder {
    /// Makes the tower layer.
    ///
    /// # Errors
    ///
    /// As [`build_engine`](Self::build_engine).
    pub fn build(self) -> Result<RateLimitLayer, ConfigError> {
        self.build_engine().map(RateLimitLayer)
    }
}

impl<S> Layer<S> for RateLimitLayer {
    type Service = RateLimitService<S>;

    fn layer(&self, inner: S) -> RateLimitService<S> {
        RateLimitService { inner, engine: self.0.clone() }
    }
}

/// A service behind a [`RateLimitLayer`].
#[derive(Clone, Debug)]
pub struct RateLimitService<S> {
    inner: S,
    engine: Engine,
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
        let mut admission = Admission::default();
        match self.engine.decide_into(&request, &mut admission) {
            // A request that is lent out to be changed gets copied, so the usual one is not.
            None if admission.is_bare() => {
                ResponseFuture::calling(self.inner.call(request), admission)
            }
            stop => self.follow(stop.map_or(Ok(admission), Err), request),
        }
    }
}

impl<S: Clone> RateLimitService<S> {
    #[inline(never)]
    fn follow<B>(
        &mut self,
        step: Result<Admission, Stop>,
        mut request: Request<B>,
    ) -> ResponseFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        match step {
            Ok(admission) => {
                admission.expose(request.extensions_mut());
                ResponseFuture::calling(self.inner.call(request), admission)
            }
            // Being ready may have reserved capacity, which a request that stops here must not keep.
            Err(Stop::Denied(response)) => {
                self.inner = self.inner.clone();
                ResponseFuture::denied(response)
            }
            Err(Stop::Pending(pending)) => {
                self.inner = self.inner.clone();
                ResponseFuture::waiting(pending, self.inner.clone(), request)
            }
        }
    }
}

#[cfg(feature = "tonic")]
impl<S: tonic::server::NamedService> tonic::server::NamedService for RateLimitService<S> {
    const NAME: &'static str = S::NAME;
}
