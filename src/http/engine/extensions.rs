//! What servers and earlier layers leave in a request. A look-up by type cannot pass through a
//! trait object, so this is the one file of the engine that names frameworks.

use std::fmt;
use std::net::SocketAddr;
use std::ops::Deref;

use http::Extensions;

/// A request's extensions, under any framework.
///
/// It dereferences to [`http::Extensions`]. actix-web keeps its own, which only
/// [`get`](Self::get) sees.
#[derive(Clone, Copy)]
pub struct RequestExtensions<'a> {
    own: &'a Extensions,
    #[cfg(feature = "actix")]
    actix: Option<&'a actix_web::dev::Extensions>,
}

impl<'a> RequestExtensions<'a> {
    #[inline]
    pub(super) fn new(own: &'a Extensions) -> Self {
        Self {
            own,
            #[cfg(feature = "actix")]
            actix: None,
        }
    }

    #[cfg(feature = "actix")]
    #[inline]
    pub(in crate::http) fn of_actix(actix: &'a actix_web::dev::Extensions) -> Self {
        static NONE: std::sync::LazyLock<Extensions> = std::sync::LazyLock::new(Extensions::new);
        Self { own: &NONE, actix: Some(actix) }
    }

    /// The value of type `T`.
    #[inline]
    pub fn get<T: Send + Sync + 'static>(&self) -> Option<&'a T> {
        #[cfg(feature = "actix")]
        if let Some(actix) = self.actix {
            return actix.get();
        }
        self.own.get()
    }

    /// Reads the other end of the socket where it lies, since a copy is slow to read.
    #[inline(always)]
    pub(super) fn with_peer<T>(&self, read: impl Fn(&SocketAddr) -> T) -> Option<T> {
        #[cfg(feature = "tower")]
        if let Some(peer) = self.own.get::<axum::extract::ConnectInfo<SocketAddr>>() {
            return Some(read(&peer.0));
        }
        self.own.get().map(&read).or_else(|| self.rare_peer().as_ref().map(read))
    }

    #[inline(never)]
    fn rare_peer(&self) -> Option<SocketAddr> {
        #[cfg(feature = "tower")]
        if let Some(mock) = self.own.get::<axum::extract::connect_info::MockConnectInfo<_>>() {
            return Some(mock.0);
        }
        #[cfg(feature = "tonic")]
        return match self.own.get::<tonic::transport::server::TcpConnectInfo>() {
            Some(tcp) => tcp.remote_addr(),
            // tonic's type for a TLS stream exists only under its own features, so tonic has to look.
            None => {
                tonic::Request::from_parts(Default::default(), self.own.clone(), ()).remote_addr()
            }
        };
        #[cfg(not(feature = "tonic"))]
        None
    }

    /// The pattern that axum's router has matched, and the prefix that it has cut from the path.
    #[inline]
    pub(super) fn route_and_nest(&self) -> (Option<&'a str>, Option<&'a str>) {
        #[cfg(feature = "tower")]
        return (
            self.own.get().map(axum::extract::MatchedPath::as_str),
            self.own.get().map(axum::extract::NestedPath::as_str),
        );
        #[cfg(not(feature = "tower"))]
        (None, None)
    }
}

impl Deref for RequestExtensions<'_> {
    type Target = Extensions;

    fn deref(&self) -> &Extensions {
        self.own
    }
}

impl fmt::Debug for RequestExtensions<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestExtensions").finish_non_exhaustive()
    }
}
