//! Keys other than the client's address.

use axum::Router;
use http::{HeaderName, request::Builder};
use sluicegate::http::{KeyBy, Limit};
use sluicegate::{Key, ManualClock, Unkeyed};

use crate::support::*;

fn by_api_key() -> KeyBy {
    KeyBy::header(HeaderName::from_static("x-api-key"))
}

fn with_key(peer: &str, key: &str) -> Builder {
    from(peer).header("x-api-key", key)
}

#[tokio::test]
async fn a_header_key_follows_the_client_from_address_to_address() {
    let app = app(layer(limit(1).key(by_api_key())));
    let requests = [(CLIENT, "a"), ("192.0.2.2", "a"), (CLIENT, " a "), (CLIENT, "b")];
    let requests = requests.map(|(peer, key)| with_key(peer, key));
    assert_eq!(statuses(&app, requests).await, [200, 429, 429, 200]);
}

#[tokio::test]
async fn leaving_a_key_out_counts_against_the_address() {
    let by_account = KeyBy::extension(|id: &u64| Key::new(id));
    let both = by_api_key().and(by_account.clone());
    for key in [by_api_key(), by_account, KeyBy::from_fn(|_| None), both] {
        let app = app(layer(limit(1).key(key)));
        let requests = [from(CLIENT), from(CLIENT), with_key(CLIENT, ""), from("192.0.2.2")];
        assert_eq!(statuses(&app, requests).await, [200, 429, 429, 200]);
    }
}

#[tokio::test]
async fn a_header_that_spells_an_address_does_not_take_its_quota() {
    let app = app(layer(limit(1).key(by_api_key())));
    assert_eq!(statuses(&app, [with_key("6.6.6.6", CLIENT), from(CLIENT)]).await, [200, 200]);
}

#[tokio::test]
async fn the_store_knows_a_header_key_by_its_text() {
    let store = per_minute(0);
    store.set_plan("paid", limiter("sliding-log 1/min"));
    let app = app(layer(Limit::new("default", store).key(by_api_key())));
    assert_eq!(statuses(&app, ["paid", "free"].map(|key| with_key(CLIENT, key))).await, [200, 429]);
}

#[tokio::test]
async fn two_different_keys_are_a_bad_request() {
    let app = app(layer(limit(1).key(by_api_key())));
    let twice = |second| with_key(CLIENT, "a").header("x-api-key", second);
    assert_eq!(statuses(&app, [twice("b"), twice("a"), twice("a")]).await, [400, 200, 429]);
}

#[tokio::test]
async fn extensions_and_closures_give_keys() {
    let by_query = KeyBy::from_fn(|request| request.uri().query().map(Key::new));
    let app = app(layer(limit(1).key(KeyBy::extension(|id: &u64| Key::new(id)).and(by_query))));
    let requests = [(1_u64, "/?a"), (1, "/x?a"), (2, "/?a"), (1, "/?b")];
    let requests = requests.map(|(id, path)| get(path).extension(id));
    assert_eq!(statuses(&app, requests).await, [200, 429, 200, 200]);
}

#[tokio::test]
async fn the_route_key_is_the_pattern_so_new_paths_earn_nothing() {
    let layer = layer(limit(1).key(KeyBy::address().and(KeyBy::route()))).build().unwrap();
    let ok = || axum::routing::get("ok");
    let app = Router::new().route("/users/{id}", ok()).route("/about", ok()).layer(layer);
    let paths = ["/users/1", "/users/2", "/about", "/nothing", "/nowhere"];
    assert_eq!(statuses(&app, paths.map(get)).await, [200, 429, 200, 404, 429]);
}

#[tokio::test]
async fn a_limit_by_address_stops_invented_keys() {
    let by_key = per_minute(1);
    let app = app(layer(limit(2)).limit(Limit::new("key", by_key.clone()).key(by_api_key())));
    let requests = ["a", "b", "c", "d"].map(|key| with_key(CLIENT, key));
    assert_eq!(statuses(&app, requests).await, [200, 200, 429, 429]);
    assert_eq!(by_key.len(), 2, "a denied request must not take room in the store");
}

#[tokio::test]
async fn an_unkeyed_store_needs_no_peer_and_takes_no_key() {
    let store = Unkeyed::builder(limiter("sliding-log 1/min")).clock(ManualClock::new()).build();
    let app = app(layer(Limit::new("all", store.clone())));
    assert_eq!(statuses(&app, [Builder::new(), from(CLIENT)]).await, [200, 429]);

    let error = layer(Limit::new("all", store).key(by_api_key())).build().unwrap_err();
    assert!(error.to_string().contains("use Keyed"), "{error}");
}
