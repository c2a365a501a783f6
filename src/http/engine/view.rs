//! Reading a request's head where it lies, whether or not it is made of the `http` crate's types.

use std::net::SocketAddr;

use http::request::Parts;
use http::{Extensions, HeaderMap, HeaderName, HeaderValue, Method, Request, Uri};
use smallvec::SmallVec;

use super::extensions::RequestExtensions;

/// What the [`Engine`](super::Engine) can decide: an [`http::Request`] or its [`Parts`].
///
/// This trait is sealed.
pub trait Head: sealed::Viewed {}

pub(in crate::http) mod sealed {
    pub trait Viewed {
        fn view(&self) -> super::HeadView<'_>;
    }
}

impl<B> Head for Request<B> {}

impl<B> sealed::Viewed for Request<B> {
    #[inline]
    fn view(&self) -> HeadView<'_> {
        HeadView::of_http(self.method(), self.uri(), self.headers(), self.extensions())
    }
}

impl Head for Parts {}

impl sealed::Viewed for Parts {
    #[inline]
    fn view(&self) -> HeadView<'_> {
        HeadView::of_http(&self.method, &self.uri, &self.headers, &self.extensions)
    }
}

/// The lines of one header, in order.
pub type Lines<'a> = SmallVec<[&'a [u8]; 2]>;

/// A head of other types. The engine reads it as bytes, so only a user's closure that asks for the
/// URI or all headers pays for converting them.
pub trait Foreign {
    fn method(&self) -> &Method;
    fn path(&self) -> &str;
    fn peer(&self) -> Option<&SocketAddr>;
    fn add_lines<'a>(&'a self, name: &HeaderName, lines: &mut Lines<'a>);
    fn has_any(&self, names: &[&HeaderName]) -> bool;
    fn uri(&self) -> &Uri;
    fn headers(&self) -> &HeaderMap;
    fn route(&self) -> Option<&str>;
}

#[derive(Clone, Copy)]
pub struct HeadView<'a> {
    pub(super) extensions: RequestExtensions<'a>,
    rest: Rest<'a>,
}

#[derive(Clone, Copy)]
enum Rest<'a> {
    Http(&'a Method, &'a Uri, &'a HeaderMap),
    #[cfg_attr(
        not(feature = "actix"),
        expect(dead_code, reason = "only actix-web has other types")
    )]
    Foreign(&'a dyn Foreign),
}

impl<'a> HeadView<'a> {
    #[inline]
    pub(super) fn of_http(
        method: &'a Method,
        uri: &'a Uri,
        headers: &'a HeaderMap,
        extensions: &'a Extensions,
    ) -> Self {
        Self {
            extensions: RequestExtensions::new(extensions),
            rest: Rest::Http(method, uri, headers),
        }
    }

    #[cfg(feature = "actix")]
    #[inline]
    pub(in crate::http) fn of_foreign(
        extensions: RequestExtensions<'a>,
        rest: &'a dyn Foreign,
    ) -> Self {
        Self { extensions, rest: Rest::Foreign(rest) }
    }

    #[inline]
    pub(super) fn method(&self) -> &'a Method {
        match self.rest {
            Rest::Http(method, ..) => method,
            Rest::Foreign(head) => head.method(),
        }
    }

    #[inline]
    pub(super) fn path(&self) -> &'a str {
        match self.rest {
            Rest::Http(_, uri, _) => uri.path(),
            Rest::Foreign(head) => head.path(),
        }
    }

    #[inline(always)]
    pub(super) fn with_peer<T>(&self, read: impl Fn(&SocketAddr) -> T) -> Option<T> {
        match self.rest {
            Rest::Http(..) => self.extensions.with_peer(read),
            Rest::Foreign(head) => head.peer().map(read),
        }
    }

    #[inline(always)]
    pub(super) fn with_lines<T>(
        &self,
        name: &HeaderName,
        read: impl FnOnce(&[&'a [u8]]) -> T,
    ) -> T {
        let mut lines = Lines::new();
        match self.rest {
            Rest::Http(.., headers) => headers
                .get_all(name)
                .iter()
                .for_each(|line| lines.push(HeaderValue::as_bytes(line))),
            Rest::Foreign(head) => head.add_lines(name, &mut lines),
        }
        read(&lines)
    }

    #[inline]
    pub(super) fn has_any(&self, names: &[&HeaderName]) -> bool {
        match self.rest {
            Rest::Http(.., headers) => headers.keys().any(|name| names.contains(&name)),
            Rest::Foreign(head) => head.has_any(names),
        }
    }

    pub(super) fn uri(&self) -> &'a Uri {
        match self.rest {
            Rest::Http(_, uri, _) => uri,
            Rest::Foreign(head) => head.uri(),
        }
    }

    pub(super) fn headers(&self) -> &'a HeaderMap {
        match self.rest {
            Rest::Http(.., headers) => headers,
            Rest::Foreign(head) => head.headers(),
        }
    }

    pub(super) fn route(&self) -> Option<&'a str> {
        match self.rest {
            Rest::Http(..) => self.extensions.route_and_nest().0,
            Rest::Foreign(head) => head.route(),
        }
    }

    /// A copy that outlives the request.
    pub(super) fn to_request(self) -> Request<()> {
        let mut request = Request::new(());
        *request.method_mut() = self.method().clone();
        *request.uri_mut() = self.uri().clone();
        *request.headers_mut() = self.headers().clone();
        *request.extensions_mut() = Extensions::clone(&self.extensions);
        if let Some(peer) = self.with_peer(|peer| *peer) {
            request.extensions_mut().insert(peer);
        }
        request
    }
}
