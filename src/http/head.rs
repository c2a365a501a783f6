use std::cell::Cell;
use std::fmt;
use std::net::IpAddr;

use http::{Extensions, HeaderMap, Method, Request, Uri};

use super::{ClientAddress, NoPeerAddress};
use crate::Key;

/// A request without its body, as the layer's closures see it.
pub struct RequestHead<'a> {
    method: &'a Method,
    uri: &'a Uri,
    headers: &'a HeaderMap,
    extensions: &'a Extensions,
    clients: &'a ClientAddress,
    /// Resolved once, however many limits and skip rules ask.
    client: Cell<Option<IpAddr>>,
}

impl<'a> RequestHead<'a> {
    #[inline]
    pub(super) fn new<B>(request: &'a Request<B>, clients: &'a ClientAddress) -> Self {
        let (headers, extensions) = (request.headers(), request.extensions());
        let (method, uri) = (request.method(), request.uri());
        Self { method, uri, headers, extensions, clients, client: Cell::new(None) }
    }

    /// The method.
    pub fn method(&self) -> &'a Method {
        self.method
    }

    /// The URI.
    pub fn uri(&self) -> &'a Uri {
        self.uri
    }

    /// The headers.
    pub fn headers(&self) -> &'a HeaderMap {
        self.headers
    }

    /// What the server and earlier layers put in the request.
    pub fn extensions(&self) -> &'a Extensions {
        self.extensions
    }

    /// The pattern that axum's router matched, such as `/users/{id}`.
    pub fn route(&self) -> Option<&'a str> {
        self.extensions.get::<axum::extract::MatchedPath>().map(|path| path.as_str())
    }

    /// The client's address, by the layer's [`ClientAddress`].
    ///
    /// # Errors
    ///
    /// If the server gave no peer address.
    #[inline]
    pub fn client_address(&self) -> Result<IpAddr, NoPeerAddress> {
        let client = match self.client.get() {
            Some(client) => client,
            None => self.clients.resolve(self.headers, self.extensions)?,
        };
        self.client.set(Some(client));
        Ok(client)
    }

    #[inline]
    pub(super) fn client_key(&self) -> Result<Key, NoPeerAddress> {
        Ok(self.clients.key_of(self.client_address()?))
    }
}

/// Leaves out the URI and the headers, which may hold secrets.
impl fmt::Debug for RequestHead<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestHead").field("method", self.method).finish_non_exhaustive()
    }
}
