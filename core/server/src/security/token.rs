//! The bearer token that guards HTTP.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwap;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use sha2::{Digest, Sha256};

use crate::StartError;
use crate::file_watch::FileWatch;

/// Only a digest is kept: it cannot leak the token, and how long a comparison takes says nothing of it.
#[derive(Clone)]
pub(crate) struct Token(Arc<ArcSwap<[u8; 32]>>);

impl Token {
    /// Also gives the task that reloads the file.
    pub(crate) async fn open(
        path: PathBuf,
    ) -> Result<(Self, impl Future<Output = ()>), StartError> {
        let mut changes = FileWatch::new(vec![path.clone()]).await;
        let digest = load(&path).map_err(StartError::Credentials)?;
        let token = Self(Arc::new(ArcSwap::from_pointee(digest)));
        let current = token.0.clone();
        Ok((token, async move {
            loop {
                changes.changed().await;
                match load(&path) {
                    Ok(digest) => current.store(Arc::new(digest)),
                    Err(error) => tracing::error!(?error, "keeping the previous HTTP token"),
                }
            }
        }))
    }

    /// Refuses a request without the token. It is a layer, for `middleware::from_fn_with_state`.
    pub(crate) async fn require(
        State(token): State<Self>,
        request: Request,
        next: Next,
    ) -> Response {
        let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        match header.and_then(|value| value.split_once(' ')) {
            Some((scheme, shown))
                if scheme.eq_ignore_ascii_case("bearer") && digest(shown) == **token.0.load() =>
            {
                next.run(request).await
            }
            _ => {
                let challenge = [(WWW_AUTHENTICATE, "Bearer")];
                (StatusCode::UNAUTHORIZED, challenge, "a valid bearer token is required\n")
                    .into_response()
            }
        }
    }
}

fn load(path: &Path) -> Result<[u8; 32], String> {
    match std::fs::read_to_string(path) {
        Ok(text) if text.trim().is_empty() => {
            Err(format!("{}: the token is empty", path.display()))
        }
        Ok(text) => Ok(digest(&text)),
        Err(error) => Err(format!("{}: {error}", path.display())),
    }
}

fn digest(token: &str) -> [u8; 32] {
    Sha256::digest(token.trim()).into()
}
