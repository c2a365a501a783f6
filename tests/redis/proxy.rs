//! A loopback proxy in front of a test's own server, which fails on demand.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use sluicegate::redis::Redis;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::{Server, eventually};

/// Its tasks end with the test's runtime.
pub struct Proxy {
    port: u16,
    faults: Arc<Faults>,
}

#[derive(Default)]
struct Faults {
    cut: watch::Sender<bool>,
    lose_reply: AtomicBool,
}

impl Proxy {
    pub async fn to(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), faults: Arc::default() };
        let (port, faults) = (server.port, proxy.faults.clone());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, port, faults.clone()));
            }
        });
        proxy
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// The next script runs, but its connection closes in place of the reply.
    pub fn lose_next_reply(&self) {
        self.faults.lose_reply.store(true, SeqCst);
    }

    /// Closes all connections, now and until it is mended, and waits until `redis` has noticed.
    pub async fn cut(&self, redis: &Redis) {
        self.faults.cut.send_replace(true);
        eventually("the outage is noticed", async || !redis.is_available()).await;
    }

    pub async fn mend(&self, redis: &Redis) {
        self.faults.cut.send_replace(false);
        eventually("the outage is over", async || redis.is_available()).await;
    }
}

async fn relay(mut client: TcpStream, port: u16, faults: Arc<Faults>) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    let (mut request, mut reply) = (vec![0; 65_536], vec![0; 65_536]);
    let (mut cut, mut losing) = (faults.cut.subscribe(), false);
    loop {
        tokio::select! {
            biased;
            () = async { _ = cut.wait_for(|cut| *cut).await } => return Ok(()),
            count = client.read(&mut request) => {
                let count @ 1.. = count? else { return Ok(()) };
                let is_script = request[..count].windows(4).any(|word| word == b"EVAL");
                losing |= is_script && faults.lose_reply.swap(false, SeqCst);
                server.write_all(&request[..count]).await?;
            }
            count = server.read(&mut reply) => {
                let (count @ 1.., false) = (count?, losing) else { return Ok(()) };
                client.write_all(&reply[..count]).await?;
            }
        }
    }
}
