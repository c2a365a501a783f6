use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use tower_layer::Layer;
use tower_service::Service;

use super::ruling::BoxFuture;
use crate::{Refusal, Request};

/// For clients: holds each request until there is quota for it, in place of rejecting it.
///
/// It takes a function from your request to the limiter's, so it has all that those have: keys,
/// costs, plans, several limits and a longest wait. Return a local [`Request`] through
/// [`into_owned`](Request::into_owned), or a `SharedRequest` as it is.
///
/// ```
/// use sluicegate::http::WaitLayer;
/// use sluicegate::{Clock, Keyed, Quota, SlidingLog};
/// use tower::{Layer, ServiceExt, service_fn};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// let hosts = Keyed::builder(SlidingLog::new(Quota::per_second(1))).clock(Clock::tokio()).build();
/// let layer = WaitLayer::new(move |uri: &http::Uri| hosts.request(uri.host().unwrap_or("")).into_owned());
/// let client = layer.layer(service_fn(|_: http::Uri| async { Ok::<_, std::io::Error>(()) }));
///
/// let start = tokio::time::Instant::now();
/// for _ in 0..3 {
///     client.clone().oneshot(http::Uri::from_static("https://example.com/")).await.unwrap();
/// }
/// assert_eq!(start.elapsed().as_secs(), 2);
/// # }
/// ```
pub struct WaitLayer<F>(Arc<F>);

/// A service behind a [`WaitLayer`]. It is always ready: a request waits for quota first, and
/// then for the inner service.
pub struct WaitService<S, F> {
    inner: S,
    layer: WaitLayer<F>,
}

/// Why a request through a [`WaitLayer`] failed.
#[derive(Debug, thiserror::Error)]
pub enum WaitError<E> {
    /// There would be no quota in time, or ever. The request was not sent.
    #[error(transparent)]
    Refused(Refusal),
    /// The inner service failed.
    #[error(transparent)]
    Service(E),
}

/// A limiter's request that borrows nothing.
pub trait Waitable: Send + 'static {
    fn wait_and_keep(self) -> impl Future<Output = Result<(), Refusal>> + Send;
}

impl Waitable for Request {
    async fn wait_and_keep(self) -> Result<(), Refusal> {
        self.wait().await.map(drop)
    }
}

#[cfg(feature = "redis")]
impl Waitable for crate::redis::SharedRequest {
    async fn wait_and_keep(self) -> Result<(), Refusal> {
        self.wait().await.map(drop)
    }
}

impl<F> WaitLayer<F> {
    /// A layer that waits for what `quota_for` asks on each request's behalf.
    pub fn new(quota_for: F) -> Self {
        Self(Arc::new(quota_for))
    }
}

impl<S, F> Layer<S> for WaitLayer<F> {
    type Service = WaitService<S, F>;

    fn layer(&self, inner: S) -> WaitService<S, F> {
        WaitService { inner, layer: self.clone() }
    }
}

impl<S, F, R, W> Service<R> for WaitService<S, F>
where
    S: Service<R, Future: Send> + Clone + Send + 'static,
    F: Fn(&R) -> W,
    R: Send + 'static,
    W: Waitable,
{
    type Response = S::Response;
    type Error = WaitError<S::Error>;
    type Future = BoxFuture<Result<S::Response, Self::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: R) -> Self::Future {
        let (quota, mut inner) = ((self.layer.0)(&request), self.inner.clone());
        Box::pin(async move {
            quota.wait_and_keep().await.map_err(WaitError::Refused)?;
            poll_fn(|cx| inner.poll_ready(cx)).await.map_err(WaitError::Service)?;
            inner.call(request).await.map_err(WaitError::Service)
        })
    }
}

impl<F> Clone for WaitLayer<F> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: Clone, F> Clone for WaitService<S, F> {
    fn clone(&self) -> Self {
        self.layer.layer(self.inner.clone())
    }
}

impl<F> fmt::Debug for WaitLayer<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WaitLayer").finish_non_exhaustive()
    }
}

impl<S: fmt::Debug, F> fmt::Debug for WaitService<S, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WaitService").field("inner", &self.inner).finish_non_exhaustive()
    }
}
