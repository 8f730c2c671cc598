//! Serving HTTP routes on a listener, for the core and for commands that serve their own.

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::task::JoinSet;
use tower_http::timeout::TimeoutLayer;

use crate::listener::Listener;
use crate::security::{Purpose, Tls};
use crate::{Limits, StartError, TlsFiles};

/// Also closes a connection that has been idle for this long.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest that an API server waits for a webhook.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) async fn serve(mut listener: Listener, routes: Router) {
    let service = TowerToHyperService::new(routes);
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    let mut connections = JoinSet::new();
    loop {
        let connection = TokioIo::new(listener.accept().await);
        connections.spawn(http.serve_connection(connection, service.clone()));
        while connections.try_join_next().is_some() {}
    }
}

/// Routes behind TLS files that are reloaded as they rotate. Dropping it stops it.
pub struct HttpsServer {
    address: SocketAddr,
    _tasks: JoinSet<()>,
}

impl HttpsServer {
    pub async fn start(
        listen: SocketAddr,
        files: TlsFiles,
        routes: Router,
    ) -> Result<Self, StartError> {
        let (tls, reload) = Tls::open(files, Purpose::Http).await?;
        let listener = Listener::bind(listen, Some(tls), Limits::default().connections).await?;
        let timeout =
            TimeoutLayer::with_status_code(http::StatusCode::REQUEST_TIMEOUT, REQUEST_TIMEOUT);
        let (address, mut tasks) = (listener.address, JoinSet::new());
        tasks.spawn(reload);
        tasks.spawn(serve(listener, routes.layer(timeout)));
        Ok(Self { address, _tasks: tasks })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}
