//! Connecting to a core.

use std::error::Error;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::future::BoxFuture;
use tonic::client::Grpc;
use tonic::codec::Codec;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tower::service_fn;

use crate::berth::v1::admin_client::AdminClient;
use crate::berth::v1::federation_client::FederationClient;
use crate::berth::v1::inspector_client::InspectorClient;
use crate::berth::v1::sessions_client::SessionsClient;
use crate::dial::dial;
use crate::si::v1::scheduler_client::SchedulerClient;
use crate::{CONNECTION_WINDOW_BYTES, MAX_FRAME_BYTES, MAX_MESSAGE_BYTES, STREAM_WINDOW_BYTES};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Together, how long a core can be gone without a word before its streams fail.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(15);

/// Where a core is, and how to prove who calls it.
#[derive(Clone, Debug)]
pub struct CoreAddress {
    url: String,
    tls: ClientTls,
    /// Set for a core in this process, which is not dialled.
    in_process: Option<Channel>,
}

/// PEM files. They are read again for each connection, so rotation needs no restart.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClientTls {
    /// The authority that signed the core's certificate.
    pub ca: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot connect to the core at {url}: {cause}")]
pub struct ConnectError {
    url: String,
    cause: String,
}

impl CoreAddress {
    /// `http://host:port`, `https://host:port`, or `host:port`, which uses TLS if it is given.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), tls: ClientTls::default(), in_process: None }
    }

    /// A core that `channel` reaches already. The URL only names it.
    pub fn in_process(url: impl Into<String>, channel: Channel) -> Self {
        Self { in_process: Some(channel), ..Self::new(url) }
    }

    pub fn with_tls(self, tls: ClientTls) -> Self {
        Self { tls, ..self }
    }

    pub fn connect(&self) -> BoxFuture<'_, Result<Connection, ConnectError>> {
        Box::pin(self.open())
    }

    async fn open(&self) -> Result<Connection, ConnectError> {
        if self.in_process.is_some() {
            return self.connect_lazy();
        }
        match self.endpoint()?.connect_with_connector(service_fn(dial)).await {
            Ok(channel) => Ok(Connection { channel }),
            Err(error) => Err(self.failed(root_cause(&error))),
        }
    }

    /// Connects on the first call, and again after a failure. The TLS files are read only now.
    pub fn connect_lazy(&self) -> Result<Connection, ConnectError> {
        let remote = || Ok(self.endpoint()?.connect_with_connector_lazy(service_fn(dial)));
        Ok(Connection { channel: self.in_process.clone().map_or_else(remote, Ok)? })
    }

    fn endpoint(&self) -> Result<Endpoint, ConnectError> {
        let has_tls = self.tls != ClientTls::default();
        let default_scheme = if has_tls { "https" } else { "http" };
        let (scheme, authority) = self.url.split_once("://").unwrap_or((default_scheme, &self.url));
        if authority.contains('@') {
            return Err(
                self.failed("a user or password in the URL is not used: give a certificate")
            );
        }
        let endpoint = Endpoint::from_shared(format!("{scheme}://{authority}"))
            .map_err(|error| self.failed(format!("it is not a URL: {}", root_cause(&error))))?
            .connect_timeout(CONNECT_TIMEOUT)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(MAX_FRAME_BYTES)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT);
        match scheme {
            "http" if has_tls => Err(self.failed("TLS files were given, but the scheme is http")),
            "http" => Ok(endpoint),
            "https" => endpoint
                .tls_config(self.tls_config()?)
                .map_err(|error| self.failed(root_cause(&error))),
            other => Err(self.failed(format!("the scheme must be http or https, not {other}"))),
        }
    }

    fn tls_config(&self) -> Result<ClientTlsConfig, ConnectError> {
        let read = |path: &Path| {
            std::fs::read(path).map_err(|error| self.failed(format!("{}: {error}", path.display())))
        };
        let Some(ca) = &self.tls.ca else {
            return Err(self.failed("https needs the certificate of the core's authority"));
        };
        let config = ClientTlsConfig::new()
            .timeout(CONNECT_TIMEOUT)
            .ca_certificate(Certificate::from_pem(read(ca)?));
        match (&self.tls.certificate, &self.tls.key) {
            (None, None) => Ok(config),
            (Some(certificate), Some(key)) => {
                Ok(config.identity(Identity::from_pem(read(certificate)?, read(key)?)))
            }
            _ => Err(self.failed("a client certificate and its key must be given together")),
        }
    }

    fn failed(&self, cause: impl Into<String>) -> ConnectError {
        ConnectError { url: self.to_string(), cause: cause.into() }
    }
}

impl fmt::Display for CoreAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // What stands before an `@` may be a password.
        f.write_str(self.url.rsplit_once('@').map_or(&self.url, |(_, host)| host))
    }
}

/// One HTTP/2 connection, which its clones and clients share.
#[derive(Clone, Debug)]
pub struct Connection {
    channel: Channel,
}

impl Connection {
    pub fn sessions(&self) -> SessionsClient<Channel> {
        SessionsClient::new(self.channel()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    /// Calls `Sessions.Open` with any codec whose messages encode as `Batch` and `Replies` do.
    pub async fn open_session<C: Codec + Send + 'static>(
        &self,
        batches: impl tonic::IntoStreamingRequest<Message = C::Encode>,
        codec: C,
    ) -> Result<tonic::Streaming<C::Decode>, tonic::Status>
    where
        C::Encode: Sync,
        C::Decode: Sync,
    {
        let mut grpc = Grpc::new(self.channel()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        grpc.ready().await.map_err(|error| tonic::Status::from_error(error.into()))?;
        let path = PathAndQuery::from_static(crate::SESSION_PATH);
        Ok(grpc.streaming(batches.into_streaming_request(), path, codec).await?.into_inner())
    }

    pub fn inspector(&self) -> InspectorClient<Channel> {
        InspectorClient::new(self.channel()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn federation(&self) -> FederationClient<Channel> {
        FederationClient::new(self.channel()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn admin(&self) -> AdminClient<Channel> {
        AdminClient::new(self.channel())
    }

    pub fn si(&self) -> SchedulerClient<Channel> {
        SchedulerClient::new(self.channel()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn channel(&self) -> Channel {
        self.channel.clone()
    }
}

/// What a failed call has to say to a person, without its metadata.
pub fn describe(status: &tonic::Status) -> String {
    match status.source() {
        Some(source) => root_cause(source),
        None if status.message().is_empty() => status.code().description().to_owned(),
        None => status.message().to_owned(),
    }
}

/// The outer layers say only "transport error".
fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
