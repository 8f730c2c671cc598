//! A thin client for the API server, in JSON values and URL paths.

use std::path::Path;
use std::time::{Duration, Instant};

use futures::stream::BoxStream;
use futures::{AsyncBufReadExt, StreamExt};
use http::{Method, Request, header};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};

use crate::{PATIENCE, eventually};

/// Enough requests at once to keep a small API server busy.
const CONCURRENCY: usize = 32;

#[derive(Debug)]
pub struct ApiError {
    /// The HTTP status, or 0 if there was no answer.
    pub code: u16,
    pub message: String,
}

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
}

impl Api {
    pub async fn connect(kubeconfig: impl AsRef<Path>) -> Self {
        let file = Kubeconfig::read_from(kubeconfig).expect("a readable kubeconfig");
        let options = KubeConfigOptions::default();
        let config = kube::Config::from_custom_kubeconfig(file, &options).await;
        let mut config = config.expect("a valid kubeconfig");
        config.default_retry = false;
        config.proxy_url = None;
        Self { client: config.try_into().expect("a client") }
    }

    /// A client of another server that a test has started. Like a kubelet's probe, it has no
    /// credentials and checks no certificate.
    pub fn at(url: &str) -> Self {
        let mut config = kube::Config::new(url.parse().expect("a URL"));
        config.default_retry = false;
        config.accept_invalid_certs = true;
        Self { client: config.try_into().expect("a client") }
    }

    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    /// One request. `PATCH` is a merge patch, and an answer that is not JSON comes as a string.
    pub async fn try_send(&self, verb: &str, path: &str, body: &Value) -> Result<Value, ApiError> {
        let method = Method::from_bytes(verb.as_bytes()).expect("an HTTP method");
        let format = if method == Method::PATCH { "merge-patch+json" } else { "json" };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::CONTENT_TYPE, format!("application/{format}"))
            .body(body.into())
            .expect("a valid request");
        let lost = |error: kube::Error| ApiError { code: 0, message: error.to_string() };
        let response = self.client.send(request).await.map_err(lost)?;
        let status = response.status();
        let bytes = response.into_body().collect_bytes().await.map_err(lost)?;
        let text = || String::from_utf8_lossy(&bytes).into_owned();
        if !status.is_success() {
            return Err(ApiError { code: status.as_u16(), message: text() });
        }
        Ok(serde_json::from_slice(&bytes).unwrap_or_else(|_| text().into()))
    }

    /// [`Self::try_send`] for a request that must succeed.
    pub async fn send(&self, verb: &str, path: &str, body: &Value) -> Value {
        let answer = self.try_send(verb, path, body).await;
        answer.unwrap_or_else(|error| panic!("{verb} {path}: {}: {}", error.code, error.message))
    }

    /// [`Self::try_send`], repeated while the control plane is down or starting.
    pub async fn insist(&self, verb: &str, path: &str, body: &Value) -> Result<Value, ApiError> {
        let start = Instant::now();
        loop {
            match self.try_send(verb, path, body).await {
                Err(ApiError { code: 0 | 429 | 500.., .. }) if start.elapsed() < PATIENCE => {}
                answer => return answer,
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    pub async fn try_get(&self, path: &str) -> Result<Value, ApiError> {
        self.try_send("GET", path, &Value::Null).await
    }

    pub async fn get(&self, path: &str) -> Value {
        self.send("GET", path, &Value::Null).await
    }

    /// A collection's items, each with its `apiVersion` and `kind`.
    pub async fn list(&self, path: &str) -> Vec<Value> {
        let mut list = self.get(path).await;
        let Value::Array(mut items) = list["items"].take() else { return Vec::new() };
        let kind = list["kind"].as_str().and_then(|kind| kind.strip_suffix("List"));
        for item in &mut items {
            item["apiVersion"] = list["apiVersion"].clone();
            item["kind"] = kind.into();
        }
        items
    }

    /// A collection's `{type, object}` changes, after an `ADDED` for each object that exists.
    pub async fn watch(&self, path: &str) -> Result<BoxStream<'static, Value>, kube::Error> {
        let lines = self.watch_lines(path).await?;
        Ok(lines.filter_map(async |line| serde_json::from_str(&line).ok()).boxed())
    }

    /// [`Self::watch`], unparsed.
    pub async fn watch_lines(&self, path: &str) -> Result<BoxStream<'static, String>, kube::Error> {
        // Asked for the very latest version, a watch cache over an old etcd can time out.
        self.watch_lines_after(path, "0").await
    }

    /// The unparsed changes that follow a resourceVersion.
    pub async fn watch_lines_after(
        &self,
        path: &str,
        version: &str,
    ) -> Result<BoxStream<'static, String>, kube::Error> {
        let joint = if path.contains('?') { '&' } else { '?' };
        let url = format!("{path}{joint}watch=true&resourceVersion={version}");
        let request = Request::get(url).body(Vec::new());
        let body = self.client.request_stream(request.expect("a valid request")).await?;
        let lines = futures::stream::unfold(Box::pin(body).lines(), async |mut lines| {
            Some((lines.next().await?.ok()?, lines))
        });
        Ok(lines.boxed())
    }

    pub async fn try_create(&self, object: &Value) -> Result<Value, ApiError> {
        self.try_send("POST", &collection_of(object), object).await
    }

    pub async fn create(&self, object: Value) -> Value {
        self.send("POST", &collection_of(&object), &object).await
    }

    /// Creates many objects at once, so in no fixed order, and returns them in the order given.
    pub async fn create_all(&self, objects: impl IntoIterator<Item = Value>) -> Vec<Value> {
        let creations = futures::stream::iter(objects).map(|object| self.create(object));
        creations.buffered(CONCURRENCY).collect().await
    }

    /// The object as it is now.
    pub async fn refresh(&self, object: &Value) -> Value {
        self.get(&path_of(object)).await
    }

    pub async fn patch(&self, object: &Value, patch: Value) -> Value {
        self.send("PATCH", &path_of(object), &patch).await
    }

    pub async fn patch_status(&self, object: &Value, status: Value) -> Value {
        self.send("PATCH", &format!("{}/status", path_of(object)), &json!({"status": status})).await
    }

    /// Deletes with no grace period.
    pub async fn delete(&self, object: &Value) {
        self.send("DELETE", &path_of(object), &json!({"gracePeriodSeconds": 0})).await;
    }

    /// Whether this client may do that. `resource` can name a subresource: `pods/status`.
    pub async fn may(&self, verb: &str, group: &str, resource: &str, namespace: &str) -> bool {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": {
                "verb": verb,
                "group": group,
                "resource": resource,
                "subresource": subresource,
                "namespace": namespace,
            }},
        });
        self.create(review).await["status"]["allowed"] == true
    }

    /// Binds a pod as a scheduler would.
    pub async fn bind(&self, pod: &Value, node: &str) {
        let binding = json!({
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": pod["metadata"]["name"]},
            "target": {"kind": "Node", "name": node},
        });
        self.send("POST", &format!("{}/binding?fieldValidation=Ignore", path_of(pod)), &binding)
            .await;
    }

    /// Waits until the pod is bound, and gives its node.
    pub async fn bound(&self, pod: &Value) -> String {
        eventually(&format!("{} to be bound", path_of(pod)), async || {
            self.refresh(pod).await["spec"]["nodeName"].as_str().map(str::to_owned)
        })
        .await
    }

    /// Waits until the pod has `PodScheduled=False` for `reason`, and gives the message.
    pub async fn waiting(&self, pod: &Value, reason: &str) -> String {
        eventually(&format!("{} to wait as {reason}", path_of(pod)), async || {
            let now = self.refresh(pod).await;
            let node = &now["spec"]["nodeName"];
            assert!(node.is_null(), "{} should wait as {reason}, but is on {node}", path_of(pod));
            let conditions = now["status"]["conditions"].as_array()?;
            let condition = conditions.iter().find(|it| it["type"] == "PodScheduled")?;
            let message = condition["message"].as_str().unwrap_or_default();
            (condition["status"] == "False" && condition["reason"] == reason)
                .then(|| message.to_owned())
        })
        .await
    }

    /// The `events.k8s.io/v1` events that regard an object of this kind, namespace and name.
    pub async fn events(&self, object: &Value) -> Vec<Value> {
        let field = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (kind, metadata) = (field(&object["kind"]), &object["metadata"]);
        let (namespace, name) = (field(&metadata["namespace"]), field(&metadata["name"]));
        let selector =
            format!("regarding.kind={kind},regarding.namespace={namespace},regarding.name={name}");
        self.list(&format!("/apis/events.k8s.io/v1/events?fieldSelector={selector}")).await
    }

    /// Waits for an event with this reason about the object.
    pub async fn event(&self, object: &Value, reason: &str) -> Value {
        eventually(&format!("a {reason} event about {}", path_of(object)), async || {
            self.events(object).await.into_iter().find(|event| event["reason"] == reason)
        })
        .await
    }
}

/// An object's URL path.
pub fn path_of(object: &Value) -> String {
    format!("{}/{}", collection_of(object), object["metadata"]["name"].as_str().expect("a name"))
}

fn collection_of(object: &Value) -> String {
    let version = object["apiVersion"].as_str().expect("an apiVersion");
    let root = if version.contains('/') { "apis" } else { "api" };
    let kind = object["kind"].as_str().expect("a kind").to_lowercase();
    let plural = match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if kind.ends_with('s') => format!("{kind}es"),
        None => format!("{kind}s"),
    };
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("/{root}/{version}/namespaces/{namespace}/{plural}"),
        None => format!("/{root}/{version}/{plural}"),
    }
}
