//! The admission webhook: it routes pods to Berth, stamps them with their real user, and checks
//! the queue ConfigMap. It keeps no state and never calls Kubernetes.

mod identity;
mod queues;
mod review;

use std::str::FromStr;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use regex::{Regex, RegexBuilder};
use serde_json::Value;

use review::{Review, Verdict};

/// A review holds an object and its old state, of at most 3 MiB each.
const MAX_REVIEW_BYTES: usize = 8 << 20;

pub use crate::options::QueueCheck;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Policy {
    /// Berth's own. Its pods and those of `kube-system` are never changed or refused.
    pub namespace: String,
    /// The values of `spec.schedulerName` that make a pod Berth's. Routing writes the first.
    pub scheduler_names: Vec<String>,
    /// Namespaces whose pods go to Berth in place of the default scheduler.
    pub routed_namespaces: Vec<Pattern>,
    /// Exceptions to those.
    pub unrouted_namespaces: Vec<Pattern>,
    /// Who may submit pods in another user's name, besides Kubernetes' own controllers.
    pub trusted_users: Vec<Pattern>,
    pub trusted_groups: Vec<Pattern>,
    pub check_queues: QueueCheck,
}

/// Compiling recurses, and the library's own limit can overflow a thread's stack in a debug build.
const MAX_PATTERN_NESTING: u32 = 64;

/// A regular expression for a whole name.
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl FromStr for Pattern {
    type Err = regex::Error;

    fn from_str(text: &str) -> Result<Self, regex::Error> {
        // Alone first, so that an error shows what was typed.
        RegexBuilder::new(text).nest_limit(MAX_PATTERN_NESTING).build()?;
        Regex::new(&format!("^(?:{text})$")).map(Self)
    }
}

fn any_matches(patterns: &[Pattern], name: &str) -> bool {
    patterns.iter().any(|pattern| pattern.0.is_match(name))
}

impl Policy {
    /// It routes no namespace and trusts only Kubernetes' controllers.
    pub fn new(namespace: impl Into<String>, check_queues: QueueCheck) -> Self {
        Self {
            namespace: namespace.into(),
            scheduler_names: vec!["berth".to_owned()],
            routed_namespaces: Vec::new(),
            unrouted_namespaces: Vec::new(),
            trusted_users: Vec::new(),
            trusted_groups: Vec::new(),
            check_queues,
        }
    }

    /// Answers an `AdmissionReview` of `admission.k8s.io/v1`.
    pub fn review(&self, body: &[u8]) -> serde_json::Result<Value> {
        let Review { request } = serde_json::from_slice(body)?;
        let verdict = match (request.kind.group.as_str(), request.kind.kind.as_str()) {
            _ if !request.object.is_object() => Verdict::default(),
            ("", "ConfigMap") => queues::judge(self, &request),
            _ => identity::judge(self, &request),
        };
        if let Some(cause) = &verdict.refusal {
            let (user, namespace) = (&request.user_info.username, &request.namespace);
            tracing::info!(?user, ?namespace, kind = ?request.kind.kind, ?cause, "refused an object");
        }
        Ok(verdict.into_review(&request.uid))
    }

    /// `POST /mutate`, `POST /validate` and `GET /healthz`.
    pub fn into_router(self) -> Router {
        let policy = Arc::new(self);
        let review = post(async move |body: Bytes| {
            // A large queue file takes a while, and pods must not wait behind it.
            match tokio::task::spawn_blocking(move || policy.review(&body)).await {
                Ok(Ok(answer)) => Ok(Json(answer)),
                Ok(Err(cause)) => Err((
                    StatusCode::BAD_REQUEST,
                    format!("this is not an AdmissionReview: {cause}\n"),
                )),
                Err(cause) => Err((StatusCode::INTERNAL_SERVER_ERROR, format!("{cause}\n"))),
            }
        });
        Router::new()
            .route("/mutate", review.clone())
            .route("/validate", review)
            .route("/healthz", get(async || "ok\n"))
            .layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES))
    }
}

#[cfg(test)]
mod tests;
