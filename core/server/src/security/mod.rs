//! Who may connect, and what each caller may do.

mod access;
mod tls;
mod token;

use std::net::SocketAddr;
use std::path::PathBuf;

pub(crate) use self::access::Access;
pub(crate) use self::tls::{Purpose, Tls};
pub(crate) use self::token::Token;
use crate::StartError;

/// Every file is read again when it changes.
#[derive(Clone, Debug, Default)]
pub struct Security {
    /// Puts both listeners behind TLS.
    pub tls: Option<TlsFiles>,
    /// Holds the bearer token that HTTP requires, except of probes.
    pub http_token: Option<PathBuf>,
    /// Allows listening beyond loopback without authentication.
    pub insecure: bool,
}

/// PEM files.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// The authority whose certificates gRPC clients must show.
    pub client_ca: Option<PathBuf>,
}

impl Security {
    /// Refuses a listener that others could reach without proving who they are.
    pub(crate) fn check(
        &self,
        grpc: SocketAddr,
        http: Option<SocketAddr>,
    ) -> Result<(), StartError> {
        match self.require_authentication(grpc, http) {
            Err(StartError::Exposed { address, needs }) if self.insecure => {
                tracing::warn!(%address, "listening without {needs}: anyone who can reach it is let in");
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn require_authentication(
        &self,
        grpc: SocketAddr,
        http: Option<SocketAddr>,
    ) -> Result<(), StartError> {
        let exposed = |address: SocketAddr| !address.ip().to_canonical().is_loopback();
        if exposed(grpc) && self.tls.as_ref().is_none_or(|tls| tls.client_ca.is_none()) {
            let needs = "mutual TLS (--tls-cert, --tls-key and --tls-client-ca)";
            return Err(StartError::Exposed { address: grpc, needs });
        }
        match http {
            Some(address)
                if exposed(address) && (self.tls.is_none() || self.http_token.is_none()) =>
            {
                let needs = "TLS and a token (--tls-cert, --tls-key and --http-token-file)";
                Err(StartError::Exposed { address, needs })
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listening_beyond_loopback_needs_authentication_or_insecure() {
        let (local, open) = ("[::1]:0".parse().unwrap(), "0.0.0.0:0".parse().unwrap());
        let with = |client_ca: bool, token: bool| Security {
            tls: Some(TlsFiles {
                certificate: "cert".into(),
                key: "key".into(),
                client_ca: client_ca.then(|| "ca".into()),
            }),
            http_token: token.then(|| "token".into()),
            insecure: false,
        };
        let token_alone = Security { tls: None, ..with(false, true) };
        let insecure = Security { insecure: true, ..Security::default() };
        for (security, grpc, http, allowed) in [
            (Security::default(), local, local, true),
            (Security::default(), open, local, false),
            (Security::default(), local, open, false),
            (with(false, true), open, local, false),
            (with(true, false), open, local, true),
            (with(true, false), open, open, false),
            (token_alone, local, open, false),
            (with(true, true), open, open, true),
            (insecure, open, open, true),
        ] {
            assert_eq!(
                security.check(grpc, Some(http)).is_ok(),
                allowed,
                "{security:?} {grpc} {http}"
            );
        }
    }
}
