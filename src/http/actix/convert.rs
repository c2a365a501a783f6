//! actix-web has its own types for heads, on an older version of the `http` crate.

use std::cell::{OnceCell, Ref};
use std::net::SocketAddr;

use actix_web::dev::{Extensions, ServiceRequest};
use actix_web::http::header;
use actix_web::{HttpMessage, HttpResponse};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, Uri};

use crate::http::engine::headers::{Field, ResponseHeaders, name_of};
use crate::http::engine::ready::{PRINTABLE, ReadyValue};
use crate::http::engine::view::{Foreign, HeadView, Lines, sealed};
use crate::http::engine::{Head, RequestExtensions};

pub(super) struct ActixHead<'a> {
    request: &'a ServiceRequest,
    method: OnceCell<Method>,
    extensions: Ref<'a, Extensions>,
    uri: OnceCell<Uri>,
    headers: OnceCell<HeaderMap>,
    route: OnceCell<Option<String>>,
}

impl<'a> ActixHead<'a> {
    #[inline]
    pub fn new(request: &'a ServiceRequest) -> Self {
        Self {
            request,
            method: OnceCell::new(),
            extensions: request.extensions(),
            uri: OnceCell::new(),
            headers: OnceCell::new(),
            route: OnceCell::new(),
        }
    }
}

impl Head for ActixHead<'_> {}

impl sealed::Viewed for ActixHead<'_> {
    #[inline]
    fn view(&self) -> HeadView<'_> {
        HeadView::of_foreign(RequestExtensions::of_actix(&self.extensions), self)
    }
}

impl Foreign for ActixHead<'_> {
    fn method(&self) -> &Method {
        self.method.get_or_init(|| self.request.method().as_str().parse().unwrap_or_default())
    }

    fn path(&self) -> &str {
        self.request.path()
    }

    fn peer(&self) -> Option<&SocketAddr> {
        self.request.head().peer_addr.as_ref()
    }

    fn add_lines<'a>(&'a self, name: &HeaderName, lines: &mut Lines<'a>) {
        // A look-up would have to make a name of the other type, which allocates.
        for (own, line) in self.request.headers() {
            if own.as_str() == name.as_str() {
                lines.push(line.as_bytes());
            }
        }
    }

    fn has_any(&self, names: &[&HeaderName]) -> bool {
        let mut keys = self.request.headers().keys();
        keys.any(|own| names.iter().any(|name| own.as_str() == name.as_str()))
    }

    fn uri(&self) -> &Uri {
        self.uri.get_or_init(|| self.request.uri().to_string().parse().unwrap_or_default())
    }

    fn headers(&self) -> &HeaderMap {
        let convert = |(name, value): (&header::HeaderName, &header::HeaderValue)| {
            let name = HeaderName::from_bytes(name.as_ref()).ok()?;
            Some((name, HeaderValue::from_bytes(value.as_bytes()).ok()?))
        };
        self.headers.get_or_init(|| self.request.headers().iter().filter_map(convert).collect())
    }

    fn route(&self) -> Option<&str> {
        // By the path as the router decodes it, or `/%61` would have a key of its own.
        let find = || self.request.resource_map().match_pattern(self.request.match_info().as_str());
        self.route.get_or_init(find).as_deref()
    }
}

#[inline(always)]
const fn name(field: Field) -> header::HeaderName {
    name_of!(field, header::HeaderName)
}

impl ResponseHeaders for header::HeaderMap {
    fn first(&self, field: Field) -> Option<&[u8]> {
        self.get(name(field)).map(header::HeaderValue::as_bytes)
    }

    fn set(&mut self, field: Field, value: u64) {
        self.insert(name(field), value.into());
    }

    #[inline]
    fn append_lists(&mut self, policies: ReadyValue, states: Box<[u8]>) {
        let states = header::HeaderValue::try_from(states.into_vec());
        let policies =
            policies.foreign(|text| header::HeaderValue::from_maybe_shared(text).expect(PRINTABLE));
        self.append(const { name(Field::Policies) }, policies);
        self.append(const { name(Field::States) }, states.expect(PRINTABLE));
    }
}

#[inline]
pub(super) fn status_of(status: actix_web::http::StatusCode) -> StatusCode {
    StatusCode::from_u16(status.as_u16()).expect("both take 100 to 999")
}

pub(super) fn response_of(own: &Response<Bytes>) -> HttpResponse<Bytes> {
    let status = own.status().as_u16().try_into().expect("both take 100 to 999");
    let mut response = HttpResponse::with_body(status, own.body().clone());
    for (name, value) in own.headers() {
        if let (Ok(name), Ok(value)) = (name.as_str().try_into(), value.as_bytes().try_into()) {
            response.headers_mut().append(name, value);
        }
    }
    response
}
