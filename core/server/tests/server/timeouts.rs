//! Clients that fall silent are dropped. Time is paused, so each wait is the core's own setting.

use std::net::SocketAddr;
use std::time::Duration;

use berth_proto::berth::v1 as pb;
use berth_server::{Core, Options, Security};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};
use tonic::Code;

use crate::support::certificates::Authority;
use crate::support::{assert_status, connect, core};

/// The seconds of paused time that it takes, to the nearest ten.
async fn seconds_until<T>(end: impl Future<Output = T>) -> (u64, T) {
    tokio::time::pause();
    let start = Instant::now();
    let outcome = timeout(Duration::from_secs(600), end).await.expect("it never ended");
    let seconds = start.elapsed().as_secs();
    tokio::time::resume();
    ((seconds + 5) / 10 * 10, outcome)
}

async fn seconds_until_dropped(address: SocketAddr, last_words: &[u8]) -> u64 {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(last_words).await.unwrap();
    seconds_until(stream.read_to_end(&mut Vec::new())).await.0
}

#[tokio::test]
async fn a_connection_that_does_not_finish_its_handshake_or_its_headers_is_closed() {
    let (authority, http) = (Authority::new(), Some(([127, 0, 0, 1], 0).into()));
    let plain = Core::start(Options { http, ..Options::default() }).await.unwrap();
    assert_eq!(seconds_until_dropped(plain.grpc_addr(), b"").await, 10);
    assert_eq!(seconds_until_dropped(plain.http_addr().unwrap(), b"").await, 10);
    assert_eq!(seconds_until_dropped(plain.http_addr().unwrap(), b"GET / HT").await, 30);

    let security = Security { tls: Some(authority.server()), ..Security::default() };
    let secure = Core::start(Options { security, ..Options::default() }).await.unwrap();
    let start_of_a_client_hello = [0x16, 0x03, 0x01, 0x02, 0x00, 0x01];
    assert_eq!(seconds_until_dropped(secure.grpc_addr(), &start_of_a_client_hello).await, 10);
}

#[tokio::test]
async fn a_session_that_sends_no_hello_is_ended() {
    let core = core().await;
    let silence = futures::stream::pending::<pb::Batch>();
    let mut replies = connect(&core).await.sessions().open(silence).await.unwrap().into_inner();
    let (seconds, outcome) = seconds_until(replies.message()).await;
    assert_status(&outcome.unwrap_err(), Code::DeadlineExceeded, "no hello came in 60s");
    assert_eq!(seconds, 60);
}
