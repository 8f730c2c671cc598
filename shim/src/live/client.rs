//! Requests to the API server, and how they fail.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER};
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use kube::Client;
use kube::client::Body;
use regex::Regex;
use serde_json::Value;

use super::connect::NoCredential;
use super::encoding::Encoding;
use crate::backend::Outcome;
use crate::objects::Kind;

pub(crate) const JSON: &str = "application/json";
const MAX_MESSAGE_BYTES: usize = 2_048;
const DISCOVERY_DEADLINE: Duration = Duration::from_secs(30);
/// Twice the longest that the API server's flow control asks for.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(64);
/// As many as kubectl makes.
pub(crate) const MAX_RETRIES: usize = 10;

/// How the API server words a refusal by its authoriser, and not by an admission rule.
static UNAUTHORIZED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"User ".*" cannot (\w+) resource "([^"]+)" in API group "([^"]*)""#)
        .expect("a valid pattern")
});

/// How it words a denial by an admission rule, whose author chooses the code and the rest of the text.
static DENIED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(admission webhook "[^"]+"|ValidatingAdmissionPolicy '[^']+').* denied "#)
        .expect("a valid pattern")
});

#[derive(Clone, Debug, Default, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Failure {
    /// The HTTP status, or 0 if there was no reply.
    pub code: u16,
    pub message: String,
    /// The request never left this process.
    unsent: bool,
    /// The RBAC rule that would have allowed it, which the message names too.
    pub missing_rule: Option<String>,
    /// The admission webhook or policy that denied it.
    pub denied_by: Option<String>,
    /// The reply was not a `Status`, so the request may have got no further than a gateway.
    lacks_status: bool,
    retry_after: Duration,
}

impl Failure {
    pub fn new(code: u16, cause: impl ToString) -> Self {
        Self { code, message: cause.to_string(), ..Self::default() }
    }

    pub fn no_reply(cause: impl ToString) -> Self {
        Self::new(0, cause)
    }

    fn of_transport(error: &(dyn std::error::Error + 'static)) -> Self {
        let causes = || std::iter::successors(Some(error), |error| error.source());
        let unsent = causes().any(|cause| {
            let http = cause.downcast_ref::<hyper_util::client::legacy::Error>();
            cause.is::<NoCredential>() || http.is_some_and(|error| error.is_connect())
        });
        Self { unsent, ..Self::no_reply(causes().last().unwrap_or(error)) }
    }

    fn of_reply(code: u16, encoding: Encoding, body: &Bytes) -> Self {
        let status = encoding.refusal(body).ok();
        let mut message = match status.filter(|status| !status.message.is_empty()) {
            Some(status) => status.message,
            None => format!("HTTP {code}: {}", String::from_utf8_lossy(body).trim()),
        };
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        let lacks_status = !encoding.is_status(body);
        if let Some(denial) = DENIED.captures(&message).filter(|_| !lacks_status) {
            return Self { denied_by: Some(denial[1].to_owned()), ..Self::new(code, &message) };
        }
        let Some(refusal) = UNAUTHORIZED.captures(&message).filter(|_| code == 403) else {
            return Self { lacks_status, ..Self::new(code, message) };
        };
        let (_, [verb, resource, group]) = refusal.extract();
        let rule = rule(group, resource, verb);
        let message = format!("{message}; its role lacks the rule {rule}");
        Self { missing_rule: Some(rule), ..Self::new(code, message) }
    }

    /// Whether it says more of Berth's access to the cluster than of one object.
    pub fn is_of_access(&self) -> bool {
        self.missing_rule.is_some() || self.lacks_status || matches!(self.code, 0 | 401)
    }

    /// Holds the failure back for as long as the server asked, so that no caller tries again sooner.
    pub async fn obeyed(self) -> Self {
        if !self.retry_after.is_zero() {
            tokio::time::sleep(self.retry_after).await;
        }
        self
    }
}

/// An RBAC rule, as it is written in a role.
pub(crate) fn rule(group: &str, resource: &str, verb: &str) -> String {
    format!(r#"{{apiGroups: ["{group}"], resources: [{resource}], verbs: [{verb}]}}"#)
}

impl From<Failure> for Outcome {
    fn from(Failure { code, message, unsent, .. }: Failure) -> Self {
        // A server error or a timeout can follow a write that reached storage.
        if unsent || (matches!(code, 300..500) && code != 408) {
            Self::Refused { code, message }
        } else {
            Self::Unknown { message }
        }
    }
}

pub(crate) fn request(
    method: Method,
    path: &str,
    content_type: &'static str,
    body: Vec<u8>,
) -> Result<Request<Body>, Failure> {
    Request::builder()
        .method(method)
        .uri(path)
        .header(ACCEPT, JSON)
        .header(CONTENT_TYPE, content_type)
        .body(Body::from(body))
        .map_err(|error| Failure::new(400, format!("{path}: {error}")))
}

pub(crate) fn get(path: &str) -> Result<Request<Body>, Failure> {
    request(Method::GET, path, JSON, Vec::new())
}

/// A successful reply, whose body is still to arrive. The caller must obey a failure.
pub(crate) async fn open(
    client: &Client,
    request: Request<Body>,
) -> Result<Response<Body>, Failure> {
    let reply: Response<Body> =
        client.send(request).await.map_err(|error| Failure::of_transport(&error))?;
    if reply.status().is_success() {
        return Ok(reply);
    }
    let (head, body) = reply.into_parts();
    let seconds = head.headers.get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
    let retry_after = Duration::from_secs(seconds.unwrap_or(0)).min(MAX_RETRY_AFTER);
    let body = collect(body).await.unwrap_or_default();
    Err(Failure {
        retry_after,
        ..Failure::of_reply(head.status.as_u16(), Encoding::of(&head.headers), &body)
    })
}

/// Reads the API server's clock, in Unix nanoseconds. `None` if it does not answer at once.
pub(super) async fn server_time(client: &Client) -> Option<i64> {
    let reply = within(Duration::from_secs(5), open(client, get("/version").ok()?)).await.ok()?;
    let date = reply.headers().get(http::header::DATE)?.as_bytes();
    let time = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date).ok()?;
    Some(crate::objects::unix_nanos(time))
}

/// The whole body of a successful reply. The caller must obey a failure.
pub(crate) async fn attempt(
    client: &Client,
    request: Request<Body>,
    deadline: Duration,
) -> Result<Bytes, Failure> {
    within(deadline, async { collect(open(client, request).await?.into_body()).await }).await
}

pub(super) async fn within<T>(
    deadline: Duration,
    exchange: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let late = |_| Failure::no_reply(format!("no reply within {deadline:?}"));
    tokio::time::timeout(deadline, exchange).await.map_err(late)?
}

/// [`attempt`], with a failure obeyed.
pub(crate) async fn call(
    client: &Client,
    request: Request<Body>,
    deadline: Duration,
) -> Result<Bytes, Failure> {
    match attempt(client, request, deadline).await {
        Err(failure) => Err(failure.obeyed().await),
        body => body,
    }
}

/// Repeats a [`call`] that the server puts off, at most [`MAX_RETRIES`] times.
pub(crate) async fn patiently<T, F>(call: impl Fn() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    for _ in 0..MAX_RETRIES {
        match call().await {
            // The call has waited already.
            Err(failure) if !failure.retry_after.is_zero() => {}
            Err(failure) if failure.code == 429 => tokio::time::sleep(Duration::from_secs(1)).await,
            result => return result,
        }
    }
    call().await
}

/// [`call`], in JSON values. `PATCH` is a JSON patch if the body is a list, and else a merge patch.
pub(crate) async fn json(
    client: &Client,
    method: Method,
    path: &str,
    body: &Value,
    deadline: Duration,
) -> Result<Value, Failure> {
    let format = match (&method, body) {
        (&Method::PATCH, Value::Array(_)) => "application/json-patch+json",
        (&Method::PATCH, _) => "application/merge-patch+json",
        _ => JSON,
    };
    let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
    let reply = call(client, request(method, path, format, body)?, deadline).await?;
    serde_json::from_slice(&reply).map(Value::Object).map_err(Failure::no_reply)
}

/// Whether the API server has this kind, which anyone may ask.
pub(crate) async fn serves(client: &Client, kind: Kind) -> Result<bool, Failure> {
    let root = if kind.api_version().contains('/') { "apis" } else { "api" };
    let path = format!("/{root}/{}", kind.api_version());
    match json(client, Method::GET, &path, &Value::Null, DISCOVERY_DEADLINE).await {
        Err(failure) if failure.code == 404 => Ok(false),
        api => {
            let resources = api?["resources"].take();
            Ok(resources.as_array().into_iter().flatten().any(|it| it["name"] == kind.plural()))
        }
    }
}

/// Empty for what is not a string.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) async fn collect(body: Body) -> Result<Bytes, Failure> {
    Ok(body.collect().await.map_err(|error| Failure::of_transport(&error))?.to_bytes())
}
