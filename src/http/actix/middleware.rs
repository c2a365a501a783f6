use std::fmt;
use std::future::{Ready, poll_fn, ready};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use actix_web::HttpMessage;
use actix_web::dev::{Service, ServiceRequest, ServiceResponse, Transform};
use bytes::Bytes;
use pin_project_lite::pin_project;

use super::body::LimitedBody;
use super::convert::{ActixHead, response_of, status_of};
use crate::http::engine::{Admission, Engine, Finishing, Pending, Stop};

/// Limits the requests to an actix-web app, scope or resource.
///
/// `HttpServer::new` runs its closure once for each worker, so build the [`Engine`] before that,
/// and the workers share its limits.
#[derive(Clone, Debug)]
pub struct RateLimit(Engine);

impl RateLimit {
    /// Middleware that has `engine` decide each request.
    pub fn new(engine: &Engine) -> Self {
        Self(engine.clone())
    }
}

impl<S, B> Transform<S, ServiceRequest> for RateLimit
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>> + 'static,
    B: 'static,
{
    type Response = ServiceResponse<LimitedBody<B>>;
    type Error = S::Error;
    type Transform = RateLimitMiddleware<S>;
    type InitError = ();
    type Future = Ready<Result<RateLimitMiddleware<S>, ()>>;

    fn new_transform(&self, inner: S) -> Self::Future {
        ready(Ok(RateLimitMiddleware { inner: Rc::new(inner), engine: self.0.clone() }))
    }
}

/// A service behind a [`RateLimit`].
#[derive(Debug)]
pub struct RateLimitMiddleware<S> {
    inner: Rc<S>,
    engine: Engine,
}

impl<S, B> Service<ServiceRequest> for RateLimitMiddleware<S>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>> + 'static,
    B: 'static,
{
    type Response = ServiceResponse<LimitedBody<B>>;
    type Error = S::Error;
    type Future = RateLimitFuture<S::Future, B, S::Error>;

    #[inline]
    fn poll_ready(&self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&self, request: ServiceRequest) -> Self::Future {
        let mut admission = Admission::default();
        let stop = self.engine.decide_into(&ActixHead::new(&request), &mut admission);
        RateLimitFuture {
            state: match stop {
                None => {
                    expose(&admission, &request);
                    State::Calling { future: self.inner.call(request), admission }
                }
                Some(Stop::Denied(response)) => slow(ready(Ok(deny(request, &response)))),
                Some(Stop::Pending(pending)) => slow(wait(pending, self.inner.clone(), request)),
            },
        }
    }
}

type Answer<B, E> = Result<ServiceResponse<LimitedBody<B>>, E>;

pin_project! {
    /// The response of a [`RateLimitMiddleware`].
    pub struct RateLimitFuture<F, B, E> {
        #[pin]
        state: State<F, Answer<B, E>>,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<F, T> {
        Calling { #[pin] future: F, admission: Admission },
        Slow { rest: Pin<Box<dyn Future<Output = T>>> },
    }
}

fn slow<F, T>(rest: impl Future<Output = T> + 'static) -> State<F, T> {
    State::Slow { rest: Box::pin(rest) }
}

impl<F, B: 'static, E: 'static> Future for RateLimitFuture<F, B, E>
where
    F: Future<Output = Result<ServiceResponse<B>, E>>,
{
    type Output = Answer<B, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.project().state;
        loop {
            match state.as_mut().project() {
                StateProjection::Slow { rest } => return rest.as_mut().poll(cx),
                StateProjection::Calling { future, admission } => {
                    let result = ready!(future.poll(cx));
                    let admission = std::mem::take(admission);
                    let (response, finishing) = finish(result?, admission);
                    if finishing.is_done() {
                        return Poll::Ready(Ok(response));
                    }
                    state.set(slow(async {
                        finishing.await;
                        Ok(response)
                    }));
                }
            }
        }
    }
}

async fn wait<S, B>(
    mut pending: Pending,
    inner: Rc<S>,
    request: ServiceRequest,
) -> Answer<B, S::Error>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>>,
{
    let admission = match poll_fn(|cx| pending.poll(&ActixHead::new(&request), cx)).await {
        Ok(admission) => admission,
        Err(response) => return Ok(deny(request, &response)),
    };
    expose(&admission, &request);
    let (response, finishing) = finish(inner.call(request).await?, admission);
    finishing.await;
    Ok(response)
}

#[inline]
fn expose(admission: &Admission, request: &ServiceRequest) {
    if let Some(decision) = admission.decision() {
        request.extensions_mut().insert(decision);
    }
    if let Some(limits) = admission.limits() {
        request.extensions_mut().insert(limits.clone());
    }
}

#[inline]
fn finish<B>(
    mut response: ServiceResponse<B>,
    mut admission: Admission,
) -> (ServiceResponse<LimitedBody<B>>, Finishing) {
    let finishing = admission.finish_in(status_of(response.status()), response.headers_mut());
    (response.map_body(|_, body| LimitedBody::new(body, admission)), finishing)
}

fn deny<B>(
    request: ServiceRequest,
    denial: &http::Response<Bytes>,
) -> ServiceResponse<LimitedBody<B>> {
    let response = response_of(denial).map_body(|_, body| LimitedBody::own(body));
    ServiceResponse::new(request.into_parts().0, response)
}

impl<F, B, E> fmt::Debug for RateLimitFuture<F, B, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitFuture").finish_non_exhaustive()
    }
}
