//! Opening a TCP connection to a core that may just have been replaced.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tonic::transport::Uri;
use tower::{BoxError, ServiceExt};

/// A Service sends all of a connection's packets to the pod that got the first, even if that pod is
/// gone. Only a new connection finds its successor.
const REDIAL: Duration = Duration::from_millis(400);

pub(crate) async fn dial(core: Uri) -> Result<TokioIo<TcpStream>, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    Ok(first_to_end(|| tcp.clone().oneshot(core.clone())).await?)
}

/// Starts one more attempt at each interval. The earlier ones go on, for a link that is only slow.
async fn first_to_end<F: Future>(mut attempt: impl FnMut() -> F) -> F::Output {
    let mut attempts = FuturesUnordered::new();
    loop {
        attempts.push(attempt());
        if let Ok(Some(outcome)) = tokio::time::timeout(REDIAL, attempts.next()).await {
            return outcome;
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep, sleep_until};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_replaced_core_is_reached_within_a_second_and_a_distant_one_at_the_first_attempt() {
        let back = Instant::now() + Duration::from_millis(2_100);
        let unanswered = Duration::from_secs(60);
        first_to_end(|| sleep(if Instant::now() < back { unanswered } else { Duration::ZERO }))
            .await;
        assert!(back.elapsed() <= REDIAL);

        let (start, latency) = (Instant::now(), REDIAL * 5 / 2);
        first_to_end(|| sleep_until(Instant::now() + latency)).await;
        assert_eq!(start.elapsed(), latency);
    }
}
