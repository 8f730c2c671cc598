//! TLS settings that follow their files as certificates rotate.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use arc_swap::ArcSwap;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

use super::TlsFiles;
use crate::StartError;
use crate::file_watch::FileWatch;

#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Grpc,
    /// Browsers and probes show no certificate; a token stands in.
    Http,
}

#[derive(Clone)]
pub(crate) struct Tls(Arc<ArcSwap<ServerConfig>>);

impl Tls {
    /// Also gives the task that reloads the files. Open connections are left alone.
    pub(crate) async fn open(
        files: TlsFiles,
        purpose: Purpose,
    ) -> Result<(Self, impl Future<Output = ()>), StartError> {
        let paths = [&files.certificate, &files.key].into_iter().chain(&files.client_ca);
        let mut changes = FileWatch::new(paths.cloned().collect()).await;
        let config = load(&files, purpose).map_err(StartError::Credentials)?;
        let tls = Self(Arc::new(ArcSwap::from_pointee(config)));
        let current = tls.0.clone();
        Ok((tls, async move {
            loop {
                changes.changed().await;
                match load(&files, purpose) {
                    Ok(config) => {
                        current.store(Arc::new(config));
                        tracing::info!(path = ?files.certificate, "reloaded the TLS files");
                    }
                    Err(error) => tracing::error!(?error, "keeping the previous TLS files"),
                }
            }
        }))
    }

    pub(crate) fn acceptor(&self) -> TlsAcceptor {
        self.0.load_full().into()
    }
}

fn load(files: &TlsFiles, purpose: Purpose) -> Result<ServerConfig, String> {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but tonic and kube use it too"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?;
    let builder = match (purpose, &files.client_ca) {
        (Purpose::Grpc, Some(path)) => {
            let mut roots = RootCertStore::empty();
            for authority in certificates(path)? {
                roots.add(authority).map_err(in_file(path))?;
            }
            let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
            builder.with_client_cert_verifier(verifier.build().map_err(in_file(path))?)
        }
        _ => builder.with_no_client_auth(),
    };
    // The parser's errors can quote the file, and so the key.
    let key =
        PrivateKeyDer::from_pem_slice(&std::fs::read(&files.key).map_err(in_file(&files.key))?)
            .map_err(|_| in_file(&files.key)("it holds no private key in PEM form"))?;
    let mut config =
        builder.with_single_cert(certificates(&files.certificate)?, key).map_err(|error| {
            in_file(&files.key)(format!("it does not suit the certificate: {error}"))
        })?;
    config.alpn_protocols = vec![match purpose {
        Purpose::Grpc => b"h2".into(),
        Purpose::Http => b"http/1.1".into(),
    }];
    Ok(config)
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let pem = std::fs::read(path).map_err(in_file(path))?;
    let chain: Option<Vec<_>> = CertificateDer::pem_slice_iter(&pem).map(Result::ok).collect();
    let chain = chain.filter(|chain| !chain.is_empty());
    chain.ok_or_else(|| in_file(path)("it holds no certificate in PEM form"))
}

fn in_file<E: Display>(path: &Path) -> impl Fn(E) -> String {
    move |error| format!("{}: {error}", path.display())
}
