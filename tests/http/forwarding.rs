//! The forwarding-header parser on arbitrary bytes.

use std::net::IpAddr;

use fastrand::Rng;
use http::{HeaderName, HeaderValue};
use sluicegate::http::ClientAddress;

use crate::support::{empty, from, ip};

const PROXY: &str = "10.0.0.1";
const XFF: &str = "x-forwarded-for";
const FORWARDED: &str = "forwarded";

fn resolve(clients: ClientAddress, header: &'static str, lines: &[&[u8]]) -> IpAddr {
    let values = lines.iter().map(|line| HeaderValue::from_bytes(line).unwrap());
    let request = empty(values.fold(from(PROXY), |request, value| request.header(header, value)));
    let clients = clients.header(HeaderName::from_static(header));
    clients.resolve(request.headers(), request.extensions()).unwrap()
}

fn by_range() -> ClientAddress {
    ClientAddress::behind(["10.0.0.0/8"]).unwrap()
}

/// Any bytes that a header can hold, mixed with the pieces that the parser looks for.
fn junk(random: &mut Rng) -> Vec<u8> {
    let pieces = [
        ",", ", ", ";", "\"", "\\", "[", "]", ":", "::", "for=", "FOR=\"", "_", " ", "\t", "é",
        "80", "6.6.6.6", "10.0.0.2", "::ffff:",
    ];
    let mut bytes = Vec::new();
    for _ in 0..random.usize(..12) {
        match random.u8(..) {
            byte @ (32..=126 | 128..) if random.u8(..4) == 0 => bytes.push(byte),
            _ => bytes.extend(random.choice(pieces).unwrap().bytes()),
        }
    }
    bytes
}

#[test]
fn arbitrary_bytes_give_the_peer_or_an_address_that_they_hold() {
    let mut random = Rng::with_seed(1);
    let mut found = 0;
    for _ in 0..50_000 {
        let line = junk(&mut random);
        for header in [XFF, FORWARDED] {
            let client = resolve(by_range(), header, &[&line]);
            let text = String::from_utf8_lossy(&line);
            // IPv6 has many spellings, but each of them has a colon.
            let spelling = if client.is_ipv4() { client.to_string() } else { ":".into() };
            let is_held = text.contains(&spelling) || text.contains("::ffff:");
            assert!(client == ip(PROXY) || is_held, "{client} from {text:?}");
            found += usize::from(client != ip(PROXY));
        }
    }
    assert!(found > 500, "only {found} inputs reached the address parser");
}

#[test]
fn junk_on_the_left_never_changes_the_answer() {
    let mut random = Rng::with_seed(2);
    for _ in 0..10_000 {
        let (v4, v6) = (IpAddr::from([203, random.u8(..), 0, 7]), random.u128(..) | 1 << 127);
        let v6 = IpAddr::from(v6.to_be_bytes());
        let spellings =
            [(v4, format!("{v4}")), (v4, format!("{v4}:5001")), (v6, format!("[{v6}]:443"))];
        let (client, node) = random.choice(spellings).unwrap();
        let left = junk(&mut random);
        for (header, appended) in [
            (XFF, format!("{node}, 10.0.0.2")),
            (FORWARDED, format!(r#"for="{node}";host="a,\"b", for=10.0.0.2"#)),
        ] {
            let joined = [&left, &b","[..], appended.as_bytes()].concat();
            for lines in [&[&joined[..]][..], &[&left, appended.as_bytes()]] {
                for clients in [by_range(), ClientAddress::behind_hops(2)] {
                    assert_eq!(
                        resolve(clients, header, lines),
                        client,
                        "{}",
                        joined.escape_ascii()
                    );
                }
            }
        }
    }
}

/// A quadratic parser would need about 10^12 steps for each of these.
#[test]
fn megabytes_of_the_worst_input_are_read_to_the_end() {
    let long = |piece: &str| piece.repeat((4 << 20) / piece.len());
    let client = ip("203.0.113.7");
    for (header, line, expected) in [
        (XFF, format!("{client}{}", long(",10.0.0.2")), client),
        (XFF, format!("{client}{}", long(" ")), client),
        (FORWARDED, format!("for={client}{}", long(",for=10.0.0.2")), client),
        (FORWARDED, format!("for={client}{}", long(";")), client),
        (FORWARDED, format!("for={client};x=\"{}\"", long(r"\\")), client),
        (FORWARDED, format!("for={client};x=\"{}\"", long("\\\",")), client),
        (FORWARDED, format!("for={client};x={}", long("\"\"")), client),
        (FORWARDED, long("for="), ip(PROXY)),
        (XFF, long("["), ip(PROXY)),
        (XFF, long("1:"), ip(PROXY)),
        (XFF, long(","), ip(PROXY)),
    ] {
        assert_eq!(resolve(by_range(), header, &[line.as_bytes()]), expected, "{}", &line[..40]);
    }
}
