//! Which client a request counts against.

use std::net::SocketAddr;

use axum::extract::connect_info::MockConnectInfo;
use http::{HeaderName, header::FORWARDED, request::Builder};
use sluicegate::Key;
use sluicegate::http::{ClientAddress, Limit};

use crate::support::*;

const XFF: &str = "x-forwarded-for";

fn behind_ten() -> ClientAddress {
    ClientAddress::behind(["10.0.0.0/8"]).unwrap()
}

fn forwarded(peer: &str, header: &str, lines: &[&str]) -> Builder {
    lines.iter().fold(from(peer), |request, line| request.header(header, *line))
}

fn resolve(clients: &ClientAddress, request: Builder) -> String {
    let request = empty(request);
    clients.resolve(request.headers(), request.extensions()).unwrap().to_string()
}

#[tokio::test]
async fn the_layer_and_the_public_resolver_charge_the_same_key() {
    let rows: [(&str, &[&str], &str); 16] = [
        ("198.51.100.1", &["203.0.113.7"], "198.51.100.1"),
        ("10.0.0.1", &["198.51.100.9, 203.0.113.7"], "203.0.113.7"),
        ("10.0.0.1", &["198.51.100.9", "203.0.113.7"], "203.0.113.7"),
        ("10.0.0.1", &["203.0.113.7:5001, 10.0.0.2"], "203.0.113.7"),
        ("10.0.0.1", &["[2001:db8::1]:443"], "2001:db8::"),
        ("10.0.0.1", &["[2001:db8::1]"], "2001:db8::"),
        ("10.0.0.1", &["2001:db8::2"], "2001:db8::"),
        ("10.0.0.1", &["::ffff:192.0.2.1"], "192.0.2.1"),
        ("10.0.0.1", &["unknown"], "10.0.0.1"),
        ("10.0.0.1", &[], "10.0.0.1"),
        ("10.0.0.1", &["203.0.113.7, unknown"], "10.0.0.1"),
        ("10.0.0.1", &["203.0.113.7, , 10.0.0.2"], "203.0.113.7"),
        ("10.0.0.1", &["192.0.2.1, ,"], "192.0.2.1"),
        ("10.0.0.1", &["192.0.2.1", ""], "192.0.2.1"),
        ("::ffff:10.0.0.1", &["203.0.113.7", "::ffff:10.0.0.2"], "203.0.113.7"),
        ("::ffff:192.0.2.9", &[], "192.0.2.9"),
    ];
    for (peer, lines, client) in rows {
        let (store, key) = (per_minute(2), Key::network(ip(client), 64));
        let app = app(layer(Limit::new("default", store.clone())).client_address(behind_ten()));
        send(&app, forwarded(peer, XFF, lines)).await;
        assert_eq!(store.peek(&key).remaining(), 1, "{peer} {lines:?}");

        let request = empty(forwarded(peer, XFF, lines));
        assert_eq!(behind_ten().key(request.headers(), request.extensions()).as_ref(), Ok(&key));
        let logged = behind_ten().client_of(ip(peer), lines.join(", ").as_bytes());
        assert_eq!(behind_ten().key_of(logged), key);
    }
}

#[tokio::test]
async fn ipv6_clients_are_keyed_by_prefix_and_mapped_ones_are_not() {
    let peers =
        ["2001:db8::1", "2001:db8::2", "2001:db8:0:1::1", "::ffff:1.1.1.1", "::ffff:1.1.1.2"];
    for (clients, expected) in [
        (ClientAddress::default(), [200, 429, 200, 200, 200]),
        (ClientAddress::default().v6_prefix(48), [200, 429, 429, 200, 200]),
        (ClientAddress::default().v6_prefix(128), [200; 5]),
    ] {
        let app = app(layer(limit(1)).client_address(clients));
        assert_eq!(statuses(&app, peers.map(from)).await, expected);
    }
}

#[test]
fn only_the_configured_header_is_read() {
    let request = || {
        forwarded("10.0.0.1", XFF, &["192.0.2.1"])
            .header(FORWARDED, "for=192.0.2.2")
            .header("x-real-ip", "192.0.2.3")
    };
    let by = |name| behind_ten().header(HeaderName::from_static(name));
    assert_eq!(resolve(&behind_ten(), request()), "192.0.2.1");
    assert_eq!(resolve(&by("forwarded"), request()), "192.0.2.2");
    assert_eq!(resolve(&by("x-real-ip"), request()), "192.0.2.3");
    assert_eq!(resolve(&by("cf-connecting-ip"), request()), "10.0.0.1");
    assert_eq!(resolve(&ClientAddress::default(), request()), "10.0.0.1");
}

#[test]
fn forwarded_is_read_as_rfc_7239_says() {
    for (line, client) in [
        ("for=192.0.2.60;proto=http;by=203.0.113.43", "192.0.2.60"),
        (r#"For="[2001:db8:cafe::17]:4711""#, "2001:db8:cafe::17"),
        (r#"for="192.0.2.43:_hidden", for=10.0.0.2"#, "192.0.2.43"),
        (r#"for=192.0.2.1;host="a,for=6.6.6.6""#, "192.0.2.1"),
        (r#"for=192.0.2.1;host="a\";for=6.6.6.6""#, "192.0.2.1"),
        (r#"for="6.6.6.6, for=192.0.2.1"#, "192.0.2.1"),
        ("for=192.0.2.1,", "192.0.2.1"),
        (",for=192.0.2.1; , ,for=10.0.0.2", "192.0.2.1"),
        ("for=6.6.6.6, for=_hidden", "10.0.0.1"),
        ("for=6.6.6.6, proto=https", "10.0.0.1"),
        ("for=192.0.2.1;for=6.6.6.6", "10.0.0.1"),
    ] {
        let request = forwarded("10.0.0.1", "forwarded", &[line]);
        assert_eq!(resolve(&behind_ten().header(FORWARDED), request), client, "{line}");
    }
}

#[test]
fn cloudfront_s_header_always_ends_in_a_port() {
    let header = "cloudfront-viewer-address";
    for (line, client) in [
        ("2001:db8:1:2:0:0:0:5:46532", "2001:db8:1:2::5"),
        ("2001:db8::5:443", "2001:db8::5"),
        ("[2001:db8::5]:443", "2001:db8::5"),
        ("192.0.2.1:46532", "192.0.2.1"),
        ("192.0.2.1:port", "10.0.0.1"),
    ] {
        let clients = behind_ten().header(HeaderName::from_static(header));
        assert_eq!(resolve(&clients, forwarded("10.0.0.1", header, &[line])), client, "{line}");
    }
}

#[test]
fn hops_count_from_the_right_and_never_past_junk() {
    for (hops, line, client) in [
        (0, "192.0.2.1", "198.51.100.1"),
        (1, "6.6.6.6, 192.0.2.1", "192.0.2.1"),
        (2, "6.6.6.6, 192.0.2.1, 203.0.113.5", "192.0.2.1"),
        (2, "6.6.6.6", "198.51.100.1"),
        (2, "6.6.6.6, unknown", "198.51.100.1"),
        (usize::MAX, "6.6.6.6", "198.51.100.1"),
    ] {
        let request = forwarded("198.51.100.1", XFF, &[line]);
        assert_eq!(resolve(&ClientAddress::behind_hops(hops), request), client, "{hops} {line}");
    }
    let over_a_unix_socket = Builder::new().header(XFF, "192.0.2.1");
    assert_eq!(resolve(&ClientAddress::behind_hops(1), over_a_unix_socket), "192.0.2.1");
}

#[test]
fn proxies_are_addresses_or_ranges_in_either_family() {
    for proxies in ["10.0.0.1", " 10.0.0.9/24 ", "::ffff:10.0.0.0/104", "::ffff:10.0.0.1"] {
        let clients = ClientAddress::behind([proxies]).unwrap();
        assert_eq!(resolve(&clients, forwarded("10.0.0.1", XFF, &[CLIENT])), CLIENT, "{proxies}");
    }
    for wrong in ["10.0.0.0/33", "proxy.internal", ""] {
        assert!(ClientAddress::behind([wrong]).unwrap_err().to_string().contains("10.0.0.0/8"));
    }
}

#[tokio::test]
async fn axum_s_mock_peer_serves_in_tests() {
    let app = app(layer(limit(1))).layer(MockConnectInfo(SocketAddr::new(ip(CLIENT), 1)));
    assert_eq!(statuses(&app, [Builder::new(), from(CLIENT)]).await, [200, 429]);
}

#[test]
fn trusting_everyone_is_refused() {
    for everyone in ["0.0.0.0/0", "::/0", "::ffff:0:0/96", "10.0.0.1/0"] {
        let error = ClientAddress::behind(["10.0.0.1", everyone]).unwrap_err();
        assert!(error.to_string().contains("behind_hops"), "{error}");
    }
}

#[tokio::test]
async fn an_allow_listed_proxy_frees_no_client_that_it_fails_to_name() {
    let by_hops = || ClientAddress::behind_hops(2);
    let rows: [(ClientAddress, &str, &[&str], u16); 11] = [
        (behind_ten(), XFF, &[], 200),
        (behind_ten(), XFF, &["10.0.0.7, 10.0.0.2"], 200),
        (behind_ten(), XFF, &["unknown, 203.0.113.7"], 200),
        (behind_ten(), XFF, &["10.0.0.7, 192.0.2.1"], 429),
        (behind_ten(), XFF, &["unknown"], 429),
        (behind_ten(), XFF, &["unknown, 10.0.0.2"], 429),
        (behind_ten(), "x-real-ip", &[CLIENT], 429),
        (by_hops(), XFF, &[], 200),
        (by_hops(), XFF, &["10.0.0.7, 10.0.0.2"], 200),
        (by_hops(), XFF, &[CLIENT], 429),
        (by_hops(), XFF, &["unknown, 10.0.0.2"], 429),
    ];
    for (clients, header, lines, expected) in rows {
        let allowed = ["10.0.0.0/8", "203.0.113.7"];
        let app = app(layer(limit(0)).client_address(clients).skip_clients(allowed));
        let reply = send(&app, forwarded("10.0.0.1", header, lines)).await;
        assert_eq!(reply.status, expected, "{header} {lines:?}");
    }
}

#[tokio::test]
async fn an_allow_listed_proxy_that_is_not_trusted_frees_nobody_behind_it() {
    let app = app(layer(limit(0)).skip_clients(["10.0.0.0/8"]));
    let requests = [from("10.0.0.1"), forwarded("10.0.0.1", XFF, &[CLIENT])];
    assert_eq!(statuses(&app, requests).await, [200, 429]);
}

#[test]
fn a_range_ends_where_it_says_and_holds_one_family() {
    let clients = ClientAddress::behind(["10.1.0.0/16", "::/8"]).unwrap();
    let is_proxy = |peer: &str| clients.client_of(ip(peer), b"203.0.113.7") != ip(peer);
    assert_eq!(["10.1.0.0", "10.1.255.255", "::a02:0", "ff:ffff::1"].map(is_proxy), [true; 4]);
    assert_eq!(["10.0.255.255", "10.2.0.0", "100::"].map(is_proxy), [false; 3]);
}
