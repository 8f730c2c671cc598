//! A TCP link that can be cut.

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

/// Relays a loopback port of its own to another, until dropped.
pub struct Link {
    pub port: u16,
    is_up: watch::Sender<bool>,
    connections: watch::Receiver<usize>,
    server: JoinHandle<()>,
}

impl Link {
    pub async fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a loopback port");
        let port = listener.local_addr().expect("an address").port();
        let (is_up, mut orders) = watch::channel(true);
        let (count, connections) = watch::channel(0);
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                count.send_replace(connections.len());
                tokio::select! {
                    _ = orders.changed() => connections.abort_all(),
                    Some(_) = connections.join_next() => {}
                    Ok((client, _)) = listener.accept() => if *orders.borrow() {
                        connections.spawn(relay(client, target));
                    },
                }
            }
        });
        Self { port, is_up, connections, server }
    }

    pub fn is_in_use(&self) -> bool {
        *self.connections.borrow() > 0
    }

    /// Closes every connection, and each new one until [`Self::mend`].
    pub fn cut(&self) {
        self.is_up.send_replace(false);
    }

    pub fn mend(&self) {
        self.is_up.send_replace(true);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn relay(mut client: TcpStream, target: u16) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", target)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}
