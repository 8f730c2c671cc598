//! Listing and watching one kind.
//!
//! This is not kube's watcher, which fails a whole page for one object that it cannot decode, and
//! cannot be asked to list again and say when it has. A new leader needs that before it binds.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::TryFutureExt;
use http::HeaderValue;
use http::header::ACCEPT;
use http_body_util::BodyExt;
use kube::Client;
use kube::api::{ListParams, Request, WatchParams};
use kube::client::Body;
use serde::Deserialize;
use smol_str::SmolStr;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use super::client::{self, Failure};
use super::encoding::{self, Encoding, EventReader, ListMeta, Page};
use super::overlap::Overlap;
use crate::Metrics;
use crate::backend::Report;
use crate::objects::{Kind, Map, Object};
use crate::rate::backoff;

/// etcd counts all the remaining keys for each page: 20,000 pods take twice as long in pages of 500.
const PAGE_SIZE: u32 = 2_000;
/// A little more than the API server allows itself for a list.
const PAGE_DEADLINE: Duration = Duration::from_secs(70);
/// The server ends a watch after this long, so a longer silence means a dead connection.
const WATCH_SECONDS: u32 = 240;
const SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 15);
/// A streamed list that is silent for this long is asked for in pages, since a proxy may have made
/// an ordinary watch of it.
const STREAM_SILENCE: Duration = Duration::from_secs(10);
/// On the bookmark that ends a streamed list.
const END_OF_LIST: &str = "k8s.io/initial-events-end";
/// How often to look for an optional kind that is not served.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(10);
/// So that a server that ends every watch at once is not asked in a tight loop.
const WATCH_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Watcher {
    pub client: Client,
    pub kind: Kind,
    /// The cluster is complete without it.
    pub is_optional: bool,
    pub path: String,
    pub reports: mpsc::Sender<Report>,
    pub metrics: Metrics,
    /// A field selector for the objects by which missed changes could make a bind wrong. With one,
    /// binds wait only for those when the kind is listed again.
    pub urgent: Option<String>,
    /// Cleared once the server has refused to stream a list.
    pub streams: AtomicBool,
    pub overlap: Overlap,
}

/// As much as can be read of any object.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Headed {
    metadata: Header,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Header {
    namespace: SmolStr,
    name: SmolStr,
    resource_version: SmolStr,
    annotations: Option<Map>,
}

/// Reads an object's resourceVersion. Empty if it has none.
pub(super) fn version_of(json: &[u8]) -> SmolStr {
    serde_json::from_slice::<Headed>(json).unwrap_or_default().metadata.resource_version
}

/// An open watch.
struct Events {
    body: Body,
    reader: EventReader,
}

impl Events {
    /// Waits for the next event's type and object. `None` when the server ends the watch.
    async fn next(&mut self, silence: Duration) -> Result<Option<(String, Bytes)>, Failure> {
        loop {
            match self.reader.next().map_err(unreadable)? {
                Some((change, object)) if change == "ERROR" => {
                    let status = self.reader.encoding.status(&object).map_err(unreadable)?;
                    return Err(Failure::new(status.code.try_into().unwrap_or(0), status.message));
                }
                Some(event) => return Ok(Some(event)),
                None => {}
            }
            let frame = timeout(silence, self.body.frame()).await;
            let Some(frame) = frame.map_err(|error| Failure::new(408, error))? else {
                return Ok(None);
            };
            if let Ok(data) = frame.map_err(Failure::no_reply)?.into_data() {
                self.reader.unread.extend_from_slice(&data);
            }
        }
    }
}

impl Watcher {
    /// Lists again whenever `wanted` changes, and then copies it to `listed`.
    pub async fn run(self, mut wanted: watch::Receiver<u64>, listed: watch::Sender<u64>) {
        let mut urgent = None;
        loop {
            let refresh = *wanted.borrow_and_update();
            let version = self.list_until_done(urgent).await;
            urgent = self.urgent.as_deref();
            listed.send_replace(refresh);
            let follow = async {
                match version {
                    Some(mut version) => self.follow(&mut version).await,
                    None => sleep(DISCOVERY_INTERVAL).await,
                }
            };
            tokio::select! {
                () = follow => {}
                changed = wanted.changed() => if changed.is_err() { return },
            }
        }
    }

    /// Lists the kind, and returns the list's version. `None` if the kind is optional and not served to us.
    async fn list_until_done(&self, urgent: Option<&str>) -> Option<SmolStr> {
        let mut failures = 0;
        let version = loop {
            self.report(Report::Listing(self.kind)).await;
            self.overlap.reset(urgent.is_some());
            let listed = match urgent {
                Some(urgent) => self.list_while_watching(urgent).await,
                None => self.list("").await,
            };
            match listed {
                Ok(version) => break Some(version),
                Err(failure) if self.is_optional && matches!(failure.code, 403 | 404) => {
                    // The API server refuses what it does not have, before it looks for it.
                    let is_served = async || client::serves(&self.client, self.kind).await;
                    if failure.code == 403 && is_served().await.unwrap_or(true) {
                        self.metrics.health.warn_once(&failure);
                        self.report(Report::Forbidden(self.kind, failure.message)).await;
                    } else {
                        self.report(Report::Unserved(self.kind)).await;
                    }
                    self.metrics.health.succeeded(&self.attempt("watch"));
                    break None;
                }
                // As when its conversion webhook is down, which must not stop all other pods.
                Err(failure) if self.is_optional && failure.code >= 500 && failures >= 3 => {
                    self.report(Report::Forbidden(self.kind, failure.message)).await;
                    break None;
                }
                Err(failure) => self.pause("list", failure, &mut failures).await,
            }
        };
        self.metrics.health.succeeded(&self.attempt("list"));
        self.report(Report::Listed(self.kind)).await;
        version
    }

    /// Lists the urgent objects, and then all while it watches. Returns how far the watch has come.
    async fn list_while_watching(&self, urgent: &str) -> Result<SmolStr, Failure> {
        let mut version = self.list(urgent).await?;
        self.report(Report::CaughtUp(self.kind)).await;
        tokio::select! {
            listed = self.list("") => self.overlap.ends_at(listed?),
            () = self.follow(&mut version) => return Err(unreadable("the watch expired again")),
        }
        Ok(version)
    }

    /// Reports every object that the fields select. With no resourceVersion, a list shows every
    /// write that came before it.
    async fn list(&self, fields: &str) -> Result<SmolStr, Failure> {
        if self.streams.load(Ordering::Relaxed) {
            match self.list_by_stream(fields).await {
                Err(failure) if matches!(failure.code, 400 | 408 | 410 | 422 | 500) => {
                    tracing::debug!(path = self.path, %failure, "lists are not streamed");
                    self.streams.store(false, Ordering::Relaxed);
                }
                listed => return listed,
            }
        }
        let (mut encoding, mut page) = self.page(fields, None).await?;
        loop {
            let Page { metadata: ListMeta { resource_version, r#continue }, items } = page;
            let report = async {
                for object in items.into_iter().filter_map(|item| self.decode(encoding, &item)) {
                    self.report_change(object, Report::Applied).await;
                }
            };
            if r#continue.is_empty() {
                report.await;
                return Ok(resource_version.into());
            }
            // The server makes the next page while this one is decoded.
            let (next, ()) = tokio::join!(self.page(fields, Some(r#continue)), report);
            (encoding, page) = next?;
        }
    }

    async fn page(&self, fields: &str, after: Option<String>) -> Result<(Encoding, Page), Failure> {
        let mut params = ListParams::default().limit(PAGE_SIZE);
        params.field_selector = (!fields.is_empty()).then(|| fields.to_owned());
        params.continue_token = after;
        let fetch = async {
            let (encoding, body) = self.open(Request::new(&self.path).list(&params)).await?;
            Ok((encoding, client::collect(body).await?))
        };
        let (encoding, body) = client::within(PAGE_DEADLINE, fetch).await?;
        Ok((encoding, encoding.page(&body).map_err(Failure::no_reply)?))
    }

    /// Lists by a watch that begins with every object, which costs the server far less memory.
    async fn list_by_stream(&self, fields: &str) -> Result<SmolStr, Failure> {
        let mut params = WatchParams::streaming_lists().timeout(WATCH_SECONDS);
        params.field_selector = (!fields.is_empty()).then(|| fields.to_owned());
        let mut events = self.events(&params, "").await?;
        while let Some((change, bytes)) = events.next(STREAM_SILENCE).await? {
            let encoding = events.reader.encoding;
            if change == "BOOKMARK" {
                let header = self.header(encoding, &bytes);
                if header.annotations.is_some_and(|it| it.contains_key(END_OF_LIST)) {
                    return Ok(header.resource_version);
                }
                break;
            } else if change != "ADDED" {
                break;
            } else if let Some(object) = self.decode(encoding, &bytes) {
                self.report_change(object, Report::Applied).await;
            }
        }
        Err(unreadable("a streamed list did not end as one"))
    }

    async fn open<E: ToString>(
        &self,
        request: Result<http::Request<Vec<u8>>, E>,
    ) -> Result<(Encoding, Body), Failure> {
        let mut request = request.map_err(Failure::no_reply)?.map(Body::from);
        request
            .headers_mut()
            .insert(ACCEPT, HeaderValue::from_static(encoding::accepted(self.kind)));
        let reply = client::open(&self.client, request).await?;
        Ok((Encoding::of(reply.headers()), reply.into_body()))
    }

    async fn events(&self, params: &WatchParams, version: &str) -> Result<Events, Failure> {
        let opening = self.open(Request::new(&self.path).watch(params, version));
        let events = |(encoding, body)| Events { body, reader: EventReader::new(encoding) };
        client::within(PAGE_DEADLINE, opening.map_ok(events)).await
    }

    /// Watches until the watch cannot be resumed, and the kind must be listed again.
    async fn follow(&self, version: &mut SmolStr) {
        let mut failures = 0;
        loop {
            let before = version.clone();
            let end = self.watch(version).await;
            if end.is_ok() || *version != before {
                failures = 0;
            }
            match end {
                Ok(()) => sleep(WATCH_PAUSE).await,
                Err(failure) if needs_list(&failure) => {
                    tracing::debug!(path = self.path, %failure, "listing again");
                    return sleep(WATCH_PAUSE).await;
                }
                Err(failure) => self.pause("watch", failure, &mut failures).await,
            }
        }
    }

    /// Follows one watch. `version` moves only once an event is reported, so this may be dropped at any point.
    async fn watch(&self, version: &mut SmolStr) -> Result<(), Failure> {
        let mut events =
            self.events(&WatchParams::default().timeout(WATCH_SECONDS), version).await?;
        self.metrics.health.succeeded(&self.attempt("watch"));
        let encoding = events.reader.encoding;
        let silent = |it: Failure| if it.code == 408 { Failure::no_reply(it) } else { it };
        while let Some((change, bytes)) = events.next(SILENCE).await.map_err(silent)? {
            *version = match change.as_str() {
                "ADDED" | "MODIFIED" if let Some(object) = self.decode(encoding, &bytes) => {
                    self.report_change(object, Report::Applied).await
                }
                "DELETED" => {
                    // Only a list can tell the shim that an object which it cannot read is gone.
                    let object =
                        self.decode(encoding, &bytes).ok_or_else(|| unreadable("a deletion"))?;
                    self.report_change(object, Report::Deleted).await
                }
                _ => self.header(encoding, &bytes).resource_version,
            };
            if version.is_empty() {
                return Err(unreadable("an object has no version"));
            }
            self.overlap.watch_reached(version);
        }
        Ok(())
    }

    fn header(&self, encoding: Encoding, bytes: &Bytes) -> Header {
        encoding.view::<Headed>(self.kind, bytes).unwrap_or_default().metadata
    }

    fn decode(&self, encoding: Encoding, bytes: &Bytes) -> Option<Object> {
        let skip = |error: &serde_json::Error| {
            let Header { namespace, name, .. } = self.header(encoding, bytes);
            self.metrics.bad_objects.inc();
            let error = error.to_string();
            tracing::warn!(kind = self.kind.name(), ?namespace, ?name, error, "skipping an object");
        };
        encoding.object(self.kind, bytes).inspect_err(skip).ok().or_else(|| {
            let json = encoding.view::<serde_json::Value>(self.kind, bytes).ok();
            Object::undecodable(self.kind, &json.filter(|_| self.kind.is_optional())?)
        })
    }

    /// Reports the object unless a later state of it has been, and returns its version.
    async fn report_change(&self, object: Object, report: fn(Object) -> Report) -> SmolStr {
        let version = object.metadata().resource_version.clone();
        // Waiting for room comes first, so that the other source cannot slip in after the check.
        if let Ok(room) = self.reports.reserve().await
            && self.overlap.is_news(object.metadata())
        {
            room.send(report(object));
        }
        version
    }

    async fn report(&self, report: Report) {
        // The receiver goes only with the cluster, which ends this task too.
        let _ = self.reports.send(report).await;
    }

    fn attempt(&self, verb: &str) -> String {
        format!("{verb} {} of {}", self.kind.plural(), self.kind.api_version())
    }

    async fn pause(&self, verb: &str, failure: Failure, failures: &mut u32) {
        *failures = failures.saturating_add(1);
        self.metrics.health.failed(&self.attempt(verb), &failure);
        failure.obeyed().await;
        let longest = backoff((*failures).min(5)).unsigned_abs();
        sleep(Duration::from_nanos(fastrand::u64(longest / 2..=longest))).await;
    }
}

/// Makes the failure that an expired version gives, since here too events have been missed.
fn unreadable(cause: impl ToString) -> Failure {
    Failure::new(410, cause)
}

/// Whether the version is too old, or newer than a restored etcd knows, or the kind is gone.
fn needs_list(failure: &Failure) -> bool {
    matches!(failure.code, 404 | 410) || failure.message.contains("Too large resource version")
}
