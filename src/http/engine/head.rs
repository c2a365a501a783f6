use std::cell::Cell;
use std::fmt;
use std::net::IpAddr;

use http::{HeaderMap, Method, Uri};

use super::address::{ClientAddress, NoPeerAddress};
use super::extensions::RequestExtensions;
use super::view::HeadView;
use crate::Key;
use crate::key::Address;

/// A request without its body, as your closures see it.
pub struct RequestHead<'a> {
    pub(super) view: HeadView<'a>,
    clients: &'a ClientAddress,
    /// Resolved once, however many limits and skip rules ask.
    client: Cell<Option<Address>>,
}

impl<'a> RequestHead<'a> {
    #[inline]
    pub(super) fn new(view: HeadView<'a>, clients: &'a ClientAddress) -> Self {
        Self { view, clients, client: Cell::new(None) }
    }

    /// The method.
    #[inline]
    pub fn method(&self) -> &'a Method {
        self.view.method()
    }

    /// The URI.
    pub fn uri(&self) -> &'a Uri {
        self.view.uri()
    }

    /// The headers.
    pub fn headers(&self) -> &'a HeaderMap {
        self.view.headers()
    }

    /// What the server and earlier layers put in the request.
    #[inline]
    pub fn extensions(&self) -> &RequestExtensions<'a> {
        &self.view.extensions
    }

    /// The pattern that axum's or actix-web's router has for the request, such as `/users/{id}`.
    pub fn route(&self) -> Option<&'a str> {
        self.view.route()
    }

    /// The client's address, by the layer's [`ClientAddress`].
    ///
    /// # Errors
    ///
    /// If the server gave no peer address.
    pub fn client_address(&self) -> Result<IpAddr, NoPeerAddress> {
        self.client().map(IpAddr::from)
    }

    #[inline(always)]
    pub(super) fn client(&self) -> Result<Address, NoPeerAddress> {
        let client = match self.client.get() {
            Some(client) => client,
            None => self.clients.client(&self.view)?,
        };
        self.client.set(Some(client));
        Ok(client)
    }

    #[inline(always)]
    pub(super) fn client_key(&self) -> Result<Key, NoPeerAddress> {
        Ok(self.clients.network_key(self.client()?))
    }
}

/// Leaves out the URI and the headers, which may hold secrets.
impl fmt::Debug for RequestHead<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestHead").field("method", self.method()).finish_non_exhaustive()
    }
}
