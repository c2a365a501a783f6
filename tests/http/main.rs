//! The tower layer: on real sockets, behind nginx, under tonic and on Redis.

#[path = "../support/server.rs"]
mod server;
mod support;

mod addresses;
mod client;
mod forwarding;
mod grpc;
mod headers;
mod keys;
mod logs;
mod pacing;
mod readiness;
mod responses;
mod routes;
mod rules;
mod shared;
mod sockets;
mod tuned;
