use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;

use arc_swap::ArcSwap;
use bytes::Bytes;
use http::Response;

use super::admission::Admission;
use super::arrival::Arrival;
use super::config::Config;
use super::head::RequestHead;
#[cfg(feature = "serde")]
use super::rules::{Loader, Rules};
use super::step::{Step, Stop};
use super::view::Head;

/// Decides HTTP requests, under any framework. Clones share their state.
///
/// The tower layer and the actix-web middleware are thin adapters over it. This is another:
///
/// ```
/// use http::{Request, Response};
/// use sluicegate::http::{Engine, KeyBy, Limit, ResponseBody};
/// use sluicegate::{Keyed, Quota, SlidingLog};
///
/// async fn serve(engine: &Engine, request: Request<()>) -> Response<ResponseBody<String>> {
///     let (mut head, _body) = request.into_parts();
///     let mut admission = match engine.admit(&head).await {
///         Ok(admission) => admission,
///         Err(denial) => return denial.map(ResponseBody::from),
///     };
///     admission.expose(&mut head.extensions);
///     let mut response = Response::new("the handler's answer".to_owned());
///     admission.finish(response.status(), response.headers_mut()).await;
///     response.map(|body| ResponseBody::new(body, admission))
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), sluicegate::ConfigError> {
/// let limit = Limit::new("all", Keyed::new(SlidingLog::new(Quota::per_hour(1))));
/// let engine = Engine::builder().limit(limit.key(KeyBy::global())).build_engine()?;
/// assert_eq!(serve(&engine, Request::new(())).await.status(), 200);
/// assert_eq!(serve(&engine, Request::new(())).await.status(), 429);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Engine(Arc<Inner>);

struct Inner {
    config: ArcSwap<Config>,
    /// Held through a reload.
    #[cfg(feature = "serde")]
    loader: parking_lot::Mutex<Loader>,
}

impl Engine {
    pub(super) fn new(config: Config, #[cfg(feature = "serde")] loader: Loader) -> Self {
        Self(Arc::new(Inner {
            config: ArcSwap::from_pointee(config),
            #[cfg(feature = "serde")]
            loader: loader.into(),
        }))
    }

    /// Decides a request, as far as that takes no waiting.
    ///
    /// For limits by address, put the peer's `SocketAddr` in the request's extensions.
    #[inline]
    pub fn decide(&self, request: &impl Head) -> Step {
        let mut admission = Admission::default();
        match self.decide_into(request, &mut admission) {
            None => Step::Admitted(admission),
            Some(Stop::Denied(response)) => Step::Denied(response),
            Some(Stop::Pending(pending)) => Step::Pending(pending),
        }
    }

    /// Fills `admission` in where it lies, since moving what has just been written is slow.
    #[inline(always)]
    pub(in crate::http) fn decide_into(
        &self,
        request: &impl Head,
        admission: &mut Admission,
    ) -> Option<Stop> {
        let config = self.0.config.load();
        let head = RequestHead::new(request.view(), &config.settings.clients);
        Arrival { config: &config, head: &head }.decide(admission)
    }

    /// Decides a request, and waits for Redis or a leaky bucket if need be.
    ///
    /// # Errors
    ///
    /// The response to send, if the request is denied.
    pub async fn admit(&self, request: &impl Head) -> Result<Admission, Box<Response<Bytes>>> {
        match self.decide(request) {
            Step::Admitted(admission) => Ok(admission),
            Step::Denied(response) => Err(response),
            Step::Pending(mut pending) => poll_fn(|cx| pending.poll(request, cx)).await,
        }
    }

    /// Puts these rules in force, in place of the last ones. The builder's own limits and settings
    /// stay.
    ///
    /// A limit that keeps its name and its store keeps its usage, bans and permits. Requests under
    /// way finish under the old rules. A change of limiter visits every key of that limit, so with
    /// millions of keys call this where blocking does no harm.
    ///
    /// # Errors
    ///
    /// If the rules are wrong for this program. Then nothing changes.
    #[cfg(feature = "serde")]
    pub fn reload(&self, rules: &Rules) -> Result<(), crate::ConfigError> {
        let mut loader = self.0.loader.lock();
        self.0.config.store(Arc::new(loader.load(rules)?));
        Ok(())
    }

    /// The in-process rate limits that the rules have made, by name: to save and restore them, to
    /// list their keys, or to lift a ban.
    #[cfg(feature = "serde")]
    pub fn local_stores(&self) -> Vec<(String, crate::Keyed<crate::Limits>)> {
        self.0.loader.lock().local_stores()
    }

    /// [Flushes](crate::redis::Shared::flush) every shared limit. Call it once the last request has
    /// ended, so that the process takes no slice or permit with it.
    ///
    /// # Errors
    ///
    /// If Redis is out of reach.
    #[cfg(feature = "redis")]
    pub async fn flush(&self) -> Result<(), crate::redis::Error> {
        let config = self.0.config.load_full();
        let mut result = Ok(());
        for limit in &config.limits {
            if let Some(shared) = limit.meter.shared() {
                result = result.and(shared.flush().await);
            }
        }
        result
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let config = self.0.config.load();
        let names: Vec<_> = config.limits.iter().map(|limit| &limit.policy.name).collect();
        f.debug_struct("Engine").field("limits", &names).finish_non_exhaustive()
    }
}
