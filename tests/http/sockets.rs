//! Real connections: to axum, to hyper and through nginx.

use std::net::SocketAddr;
use std::process::{Child, Command};

use futures_util::future::join_all;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use sluicegate::ManualClock;
use sluicegate::http::{ClientAddress, Limit};
use tempfile::TempDir;
use tower::{ServiceBuilder, service_fn};

use crate::server::{free_port, until};
use crate::support::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_hundred_connections_at_once_against_five_a_minute_get_five_passes() {
    for algorithm in &ALGORITHMS[..4] {
        let store = store_on(&ManualClock::new(), &format!("{algorithm} 5/min"));
        let layer = layer(Limit::new("default", store)).build().unwrap();
        let app = || axum::Router::new().fallback(echo_status).layer(layer.clone());
        let servers = [serve(app()).await, serve(app()).await];
        let send = |index: usize| tokio::spawn(fetch(over_tcp("127.0.0.1", servers[index % 2])));
        let replies = join_all((0..100).map(send)).await;
        let count = |status| replies.iter().flatten().filter(|r| r.status == status).count();
        assert_eq!([count(200), count(429)], [5, 95], "{algorithm}");
    }
}

#[tokio::test]
async fn forged_headers_from_an_untrusted_peer_change_nothing() {
    for clients in [ClientAddress::default(), ClientAddress::behind(["10.0.0.0/8"]).unwrap()] {
        let server = serve(app(layer(limit(1)).client_address(clients))).await;
        for (forged, expected) in [("127.0.0.3", 200), ("203.0.113.7", 429)] {
            let request = over_tcp("127.0.0.2", server)
                .header("x-forwarded-for", forged)
                .header("x-real-ip", forged)
                .header("forwarded", format!("for={forged}"));
            assert_eq!(fetch(request).await.status, expected);
        }
        assert_eq!(fetch(over_tcp("127.0.0.3", server)).await.status, 200);
    }
}

#[tokio::test]
async fn a_server_that_gives_no_peer_address_is_told_the_fix() {
    let (listener, server) = listen().await;
    tokio::spawn(async { axum::serve(listener, app(layer(limit(1)))).await });
    let reply = fetch(over_tcp("127.0.0.1", server)).await;
    assert_eq!(reply.status, 500);
    assert!(reply.body.contains("into_make_service_with_connect_info::<SocketAddr>()"));
}

#[tokio::test]
async fn a_plain_hyper_server_is_limited_by_peer_and_route() {
    let (listener, server) = listen().await;
    let clock = ManualClock::new();
    let limit = Limit::new("default", store_on(&clock, "token-bucket 1/min")).route("/");
    let layer = layer(limit).build().unwrap();
    tokio::spawn(async move {
        while let Ok((stream, peer)) = listener.accept().await {
            let service = ServiceBuilder::new()
                .map_request(move |mut request: http::Request<hyper::body::Incoming>| {
                    request.extensions_mut().insert(peer);
                    request.map(axum::body::Body::new)
                })
                .layer(layer.clone())
                .service(service_fn(echo_status));
            tokio::spawn(async {
                let service = TowerToHyperService::new(service);
                auto::Builder::new(TokioExecutor::new())
                    .serve_connection(TokioIo::new(stream), service)
                    .await
            });
        }
    });
    assert_eq!(fetch(over_tcp("127.0.0.1", server)).await.body, "served");
    assert_eq!(fetch(over_tcp("127.0.0.2", server)).await.status, 200);
    let denied = fetch(over_tcp("127.0.0.1", server)).await;
    assert_eq!(denied.json()["status"], 429);
    assert_eq!(denied.header("content-length"), denied.body.len().to_string());
    clock.advance(seconds(denied.retry_after()));
    assert_eq!(fetch(over_tcp("127.0.0.1", server)).await.status, 200);
}

/// One nginx process in front of a server, stopped when dropped.
struct Nginx {
    address: SocketAddr,
    process: Child,
    directory: TempDir,
}

impl Nginx {
    fn before(upstream: SocketAddr) -> Self {
        // Another test can take a port between the look and the bind.
        (0..5).find_map(|_| Self::try_before(upstream)).expect("nginx exits as soon as it starts")
    }

    fn try_before(upstream: SocketAddr) -> Option<Self> {
        let directory = TempDir::new().unwrap();
        let address = SocketAddr::new(ip("127.0.0.1"), free_port());
        let config = format!(
            "daemon off; master_process off; pid pid; error_log stderr; events {{}}
             http {{
                 access_log off;
                 client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
                 uwsgi_temp_path tmp; scgi_temp_path tmp;
                 server {{
                     listen {address};
                     location / {{
                         proxy_pass http://{upstream};
                         proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
                     }}
                 }}
             }}"
        );
        std::fs::write(directory.path().join("nginx.conf"), config).unwrap();
        let start = |program| {
            let arguments = ["-e", "stderr", "-c", "nginx.conf", "-p"];
            Command::new(program).args(arguments).arg(directory.path()).spawn()
        };
        let process = start("nginx").or_else(|_| start("/usr/sbin/nginx"));
        let process = process.expect("this test needs nginx; on Debian, `apt-get install nginx`");
        let (mut nginx, mut exited) = (Self { address, process, directory }, false);
        // nginx writes its pid file once it has its port.
        until("nginx listens", || {
            exited = nginx.process.try_wait().unwrap().is_some();
            exited || nginx.directory.path().join("pid").exists()
        });
        (!exited).then_some(nginx)
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

#[tokio::test]
async fn behind_nginx_each_client_has_one_quota_whatever_it_forges() {
    for clients in [ClientAddress::behind(["127.0.0.1"]).unwrap(), ClientAddress::behind_hops(1)] {
        let nginx = Nginx::before(serve(app(layer(limit(1)).client_address(clients))).await);
        let forging = |forged: &[u8]| {
            over_tcp("127.0.0.2", nginx.address)
                .header("x-forwarded-for", forged)
                .header("forwarded", "for=203.0.113.9")
        };
        assert_eq!(fetch(forging(b"127.0.0.3")).await.status, 200);
        for forged in [&b"203.0.113.7"[..], b"127.0.0.1", b"\xff\xfe\"[", b"203.0.113.7,", b""] {
            let reply = fetch(forging(forged)).await;
            assert_eq!((reply.status, reply.retry_after()), (429, 60));
        }
        let victim = fetch(over_tcp("127.0.0.3", nginx.address)).await;
        assert_eq!((victim.status, &*victim.header("ratelimit")), (200, r#""default";r=0;t=60"#));
    }
}
