//! What becomes of a request at first sight, and the wait for the rest.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Response;

use super::admission::Admission;
use super::arrival::{Arrival, Later};
use super::config::Config;
use super::head::RequestHead;
use super::meter::LimitAsk;
use super::set::{BoxFuture, SetAnswer};
use super::view::Head;

/// What the [`Engine`](super::Engine) makes of a request at first sight.
#[derive(Debug)]
#[must_use]
pub enum Step {
    /// Pass the request on.
    Admitted(Admission),
    /// Send this response in its place.
    Denied(Box<Response<Bytes>>),
    /// Redis has to be asked, or a leaky bucket holds the request.
    Pending(Pending),
}

/// Why a request cannot be passed on now.
pub(in crate::http) enum Stop {
    Denied(Box<Response<Bytes>>),
    Pending(Pending),
}

/// A request that is yet to be admitted or denied. Dropping it gives up its place.
pub struct Pending(Box<Waiting>);

struct Waiting {
    config: Arc<Config>,
    answer: BoxFuture<SetAnswer>,
    entries: Vec<LimitAsk<'static>>,
    later: Later,
}

impl Pending {
    #[inline(never)]
    pub(super) fn new(
        config: &Arc<Config>,
        (entries, later): (&mut [LimitAsk<'_>], Later),
        answer: BoxFuture<SetAnswer>,
    ) -> Self {
        let entries = entries.iter_mut().map(LimitAsk::take).collect();
        Self(Box::new(Waiting { config: config.clone(), answer, entries, later }))
    }

    /// Polls for the admission, or for the response that denies it. `request` is the one that was
    /// given to [`Engine::decide`](super::Engine::decide).
    ///
    /// # Panics
    ///
    /// If it is polled again once it is ready.
    pub fn poll(
        &mut self,
        request: &impl Head,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Admission, Box<Response<Bytes>>>> {
        let Waiting { config, answer, entries, later } = &mut *self.0;
        let mut answer = ready!(answer.as_mut().poll(cx));
        let head = RequestHead::new(request.view(), &config.settings.clients);
        let mut admission = Admission::default();
        let (arrival, later) = (Arrival { config, head: &head }, std::mem::take(later));
        Poll::Ready(
            arrival.conclude((entries, later), &mut answer, &mut admission).map(|()| admission),
        )
    }
}

impl fmt::Debug for Pending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}
