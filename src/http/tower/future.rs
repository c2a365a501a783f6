use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use crate::http::engine::{Admission, Finishing, Pending, ResponseBody};

const FINISHED: &str = "polled after completion";

pin_project! {
    /// The response of a [`RateLimitService`](super::RateLimitService).
    pub struct ResponseFuture<S, B> where S: Service<Request<B>> {
        #[pin]
        state: State<S::Future, Waiting<S, B>, S::Response>,
        admission: Admission,
    }
}

pin_project! {
    // All but the usual state are boxed, to keep the future cheap to move.
    #[project = StateProjection]
    enum State<F, W, R> {
        Waiting { waiting: Box<W> },
        Denied { response: Box<Response<Bytes>> },
        Calling { #[pin] future: F },
        Finishing { finishing: Finishing, response: Option<Box<R>> },
    }
}

struct Waiting<S, B> {
    /// `None` once the request is admitted, and waits only for the service to be ready.
    pending: Option<Pending>,
    service: S,
    request: Option<Request<B>>,
}

impl<S: Service<Request<B>>, B> ResponseFuture<S, B> {
    #[inline]
    pub(super) fn calling(future: S::Future, admission: Admission) -> Self {
        Self { state: State::Calling { future }, admission }
    }

    pub(super) fn denied(response: Box<Response<Bytes>>) -> Self {
        Self { state: State::Denied { response }, admission: Admission::default() }
    }

    pub(super) fn waiting(pending: Pending, service: S, request: Request<B>) -> Self {
        let waiting = Box::new(Waiting { pending: Some(pending), service, request: Some(request) });
        Self { state: State::Waiting { waiting }, admission: Admission::default() }
    }
}

impl<S, B, R> Future for ResponseFuture<S, B>
where
    S: Service<Request<B>, Response = Response<R>> + Clone,
{
    type Output = Result<Response<ResponseBody<R>>, S::Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.as_mut().project();
        let (StateProjection::Calling { future }, true) =
            (this.state.project(), this.admission.is_bare())
        else {
            return self.poll_through_states(cx);
        };
        let mut response =
            ready!(future.poll(cx))?.map(|body| ResponseBody::new(body, Admission::default()));
        this.admission.write_headers(response.headers_mut());
        Poll::Ready(Ok(response))
    }
}

impl<S, B, R> ResponseFuture<S, B>
where
    S: Service<Request<B>, Response = Response<R>> + Clone,
{
    #[inline(never)]
    fn poll_through_states(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<<Self as Future>::Output> {
        let mut this = self.project();
        let response = loop {
            let next = match this.state.as_mut().project() {
                StateProjection::Calling { future } => {
                    let mut response = ready!(future.poll(cx))
                        .inspect_err(|_| *this.admission = Admission::default())?;
                    let finishing =
                        this.admission.finish(response.status(), response.headers_mut());
                    if finishing.is_done() {
                        break response;
                    }
                    State::Finishing { finishing, response: Some(Box::new(response)) }
                }
                StateProjection::Waiting { waiting } => ready!(waiting.poll(this.admission, cx))?,
                StateProjection::Denied { response } => {
                    return Poll::Ready(
                        Ok(std::mem::take(&mut **response).map(ResponseBody::from)),
                    );
                }
                StateProjection::Finishing { finishing, response } => {
                    ready!(Pin::new(finishing).poll(cx));
                    break *response.take().expect(FINISHED);
                }
            };
            this.state.set(next);
        };
        Poll::Ready(
            Ok(response.map(|body| ResponseBody::new(body, std::mem::take(this.admission)))),
        )
    }
}

type StateOf<S, B> =
    State<<S as Service<Request<B>>>::Future, Waiting<S, B>, <S as Service<Request<B>>>::Response>;

impl<S: Service<Request<B>>, B> Waiting<S, B> {
    fn poll(
        &mut self,
        admission: &mut Admission,
        cx: &mut Context<'_>,
    ) -> Poll<Result<StateOf<S, B>, S::Error>> {
        if let Some(pending) = &mut self.pending {
            match ready!(pending.poll(self.request.as_ref().expect(FINISHED), cx)) {
                Ok(admitted) => (*admission, self.pending) = (admitted, None),
                Err(response) => return Poll::Ready(Ok(State::Denied { response })),
            }
        }
        ready!(self.service.poll_ready(cx))?;
        let mut request = self.request.take().expect(FINISHED);
        admission.expose(request.extensions_mut());
        Poll::Ready(Ok(State::Calling { future: self.service.call(request) }))
    }
}

impl<S: Service<Request<B>>, B> fmt::Debug for ResponseFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
