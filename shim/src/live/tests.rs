//! Requests and watches against a scripted server, on paused time.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::request::Parts;
use http::{Request, Response};
use http_body_util::BodyExt;
use kube::client::Body;
use serde_json::{Value, json};

use super::*;
use crate::backend::Target;

/// What a scripted 429 asks for.
const THROTTLE: Duration = Duration::from_secs(8);

type Requests = Arc<Mutex<Vec<(Parts, Value)>>>;

/// Gives these replies in turn, and then none.
fn scripted(replies: Vec<(u16, String)>) -> (Client, Requests) {
    let (requests, replies) = (Requests::default(), Arc::new(replies));
    let seen = requests.clone();
    let service = tower::service_fn(move |request: Request<Body>| {
        let (seen, replies) = (seen.clone(), replies.clone());
        async move {
            let (head, body) = request.into_parts();
            let body = serde_json::from_slice(&body.collect().await.unwrap().to_bytes());
            let reply = replies.get(seen.lock().unwrap().len()).cloned();
            seen.lock().unwrap().push((head, body.unwrap_or_default()));
            let Some((status, body)) = reply else { return std::future::pending().await };
            let wait = if status == 429 { THROTTLE.as_secs() } else { 0 };
            let reply = Response::builder().status(status).header("retry-after", wait);
            let reply = reply.body(Body::from(body.into_bytes()));
            Ok::<_, Infallible>(reply.unwrap())
        }
    });
    (Client::new(service, "default"), requests)
}

async fn perform(client: &Client, write: Write) -> Outcome {
    write::perform(client, write).await.unwrap_or_else(Outcome::from)
}

fn writer(client: Client) -> (Writer, mpsc::Receiver<Report>) {
    let (reports, received) = mpsc::channel(1);
    let (margin, (health, deniers)) = (Duration::from_secs(5), Default::default());
    (Writer { client, term: None, margin, health, reports, deniers }, received)
}

fn target() -> Target {
    Target { namespace: "ns".into(), name: "p".into(), uid: "u".into(), version: "7".into() }
}

fn bind() -> Write {
    let trace = [("traceparent".to_owned(), "00-1-2-01".to_owned())].into();
    Write::Bind { pod: target(), node: "n1".into(), charge: "record".into(), trace }
}

#[tokio::test(start_paused = true)]
async fn binds_and_evictions_name_the_pods_uid() {
    let (client, requests) = scripted(vec![(201, "{}".into()); 2]);
    perform(&client, bind()).await;
    perform(&client, Write::Evict { pod: target(), grace_seconds: Some(9) }).await;
    let [(head, binding), (_, eviction)] = &requests.lock().unwrap()[..] else { panic!() };
    assert!(head.uri.to_string().starts_with("/api/v1/namespaces/ns/pods/p/binding?timeout=60s"));
    assert_eq!(head.headers["traceparent"], "00-1-2-01");
    let annotations = json!({"berth.dev/charge": "record"});
    let metadata =
        json!({"name": "p", "uid": "u", "resourceVersion": "7", "annotations": annotations});
    assert_eq!(binding["metadata"], metadata);
    assert_eq!(eviction["deleteOptions"]["preconditions"]["uid"], "u");
    assert_eq!(eviction["deleteOptions"]["gracePeriodSeconds"], 9);
}

#[tokio::test(start_paused = true)]
async fn only_a_clear_refusal_proves_that_a_bind_did_not_happen() {
    let codes = [403, 409, 429, 408, 500, 504];
    let (client, _) = scripted(codes.map(|code| (code, r#"{"message": "no"}"#.into())).into());
    for code in codes[..3].iter().copied() {
        assert_eq!(perform(&client, bind()).await, Outcome::Refused { code, message: "no".into() });
    }
    for _ in 3..=codes.len() {
        assert!(matches!(perform(&client, bind()).await, Outcome::Unknown { .. }));
    }
}

#[tokio::test(start_paused = true)]
async fn a_bind_that_a_frozen_process_had_not_yet_sent_is_never_sent() {
    let (client, requests) = scripted(Vec::new());
    let mut cluster = LiveCluster::start(client, &Options::default(), &Metrics::default(), None);
    cluster.submit(WriteId(1), bind(), 0);
    tokio::time::advance(Duration::from_secs(15)).await;
    let outcome = loop {
        let report = std::future::poll_fn(|context| cluster.poll_report(context)).await;
        if let Report::Written(_, outcome) = report {
            break outcome;
        }
    };
    assert!(matches!(outcome, Outcome::Refused { code: 0, .. }), "{outcome:?}");
    assert!(requests.lock().unwrap().iter().all(|(head, _)| head.method == http::Method::GET));
}

#[tokio::test(start_paused = true)]
async fn a_watch_skips_a_bad_object_resumes_where_it_ended_and_lists_again_when_it_expires() {
    let pod = |name, version| json!({"metadata": {"name": name, "resourceVersion": version}});
    let bad = json!({"metadata": {"resourceVersion": "4"}, "spec": {"priority": "high"}});
    let page = |items: Value, token| {
        let metadata = json!({"resourceVersion": "2", "continue": token});
        (200, json!({"metadata": metadata, "items": items}).to_string())
    };
    let changes = |changes: &[(&str, Value)]| {
        let line =
            |(kind, object): &(_, _)| format!(r#"{{"type":"{kind}","object":{object}}}"#) + "\n";
        (200, changes.iter().map(line).collect())
    };
    let (client, requests) = scripted(vec![
        page(json!([bad, pod("a", "1")]), "x/y"),
        page(json!([pod("b", "2")]), ""),
        changes(&[("DELETED", pod("a", "3")), ("ADDED", bad.clone()), ("ADDED", pod("c", "5"))]),
        (500, String::new()),
        changes(&[("BOOKMARK", pod("", "9"))]),
        changes(&[("ERROR", json!({"code": 410, "message": "too old"}))]),
        page(json!(null), ""),
    ]);
    let metrics = Metrics::default();
    let reports = watch_for(30, client, Kind::Pod, &metrics).await;
    let (listing, listed) = ("Listing(Pod)", "Listed(Pod)");
    assert_eq!(reports, [listing, "+a", "+b", listed, "-a", "+c", listing, listed]);
    assert_eq!(metrics.bad_objects.get(), 2);
    let last_parameter =
        |(head, _): &(Parts, _)| head.uri.to_string().rsplit('=').next().unwrap().to_owned();
    let positions: Vec<_> = requests.lock().unwrap().iter().map(last_parameter).collect();
    assert_eq!(positions, ["2000", "x%2Fy", "2", "5", "5", "9", "2000", "2"]);
}

/// One that lists in pages, and has no urgent objects.
pub(super) fn watcher(
    client: Client,
    kind: Kind,
    reports: mpsc::Sender<Report>,
    metrics: Metrics,
) -> Watcher {
    let (path, (urgent, streams, overlap)) = ("/pods".into(), Default::default());
    let is_optional = kind.is_optional();
    Watcher { client, kind, is_optional, path, reports, metrics, urgent, streams, overlap }
}

fn pod_at(name: &str, version: &str) -> Value {
    json!({"metadata": {"name": name, "uid": name, "resourceVersion": version}})
}

fn events(changes: &[(&str, Value)]) -> String {
    changes
        .iter()
        .map(|(kind, object)| format!("{}\n", json!({"type": kind, "object": object})))
        .collect()
}

fn page_at(version: &str, items: &[Value]) -> String {
    json!({"metadata": {"resourceVersion": version}, "items": items}).to_string()
}

#[tokio::test(start_paused = true)]
async fn a_list_is_streamed_where_the_server_can_and_else_paged() {
    let annotations = json!({"k8s.io/initial-events-end": "true"});
    let end = json!({"metadata": {"resourceVersion": "7", "annotations": annotations}});
    let streamed = (200, events(&[("ADDED", pod_at("a", "1")), ("BOOKMARK", end)]));
    let unable = (200, events(&[("ERROR", json!({"code": 500, "message": "etcd is too old"}))]));
    let page = (200, page_at("7", &[pod_at("a", "1")]));
    for replies in [vec![streamed], vec![(422, String::new()), page.clone()], vec![unable, page]] {
        let (count, (client, requests)) = (replies.len(), scripted(replies));
        let streaming = |reports| Watcher {
            streams: true.into(),
            ..watcher(client, Kind::Pod, reports, Metrics::default())
        };
        assert_eq!(run_for(1, streaming).await, ["Listing(Pod)", "+a", "Listed(Pod)"]);
        let uris = Vec::from_iter(requests.lock().unwrap().iter().map(|it| it.0.uri.to_string()));
        assert!(uris[0].contains("sendInitialEvents=true"), "{uris:?}");
        assert!(uris.len() == count + 1 && uris[count].ends_with("resourceVersion=7"), "{uris:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn after_an_expiry_changes_flow_while_a_slow_list_runs_and_the_list_undoes_none() {
    let lists = Arc::new(Mutex::new(0));
    let service = tower::service_fn(move |request: Request<Body>| {
        let (uri, lists) = (request.uri().to_string(), lists.clone());
        async move {
            let from = |version| uri.ends_with(&format!("resourceVersion={version}"));
            let body = if from(1) {
                events(&[("ERROR", json!({"code": 410}))])
            } else if uri.contains("fieldSelector") {
                page_at("5", &[pod_at("theirs", "4")])
            } else if from(5) {
                events(&[
                    ("ADDED", pod_at("new", "7")),
                    ("MODIFIED", pod_at("changed", "8")),
                    ("DELETED", pod_at("gone", "9")),
                ])
            } else if uri.contains("watch=true") {
                std::future::pending().await
            } else if std::mem::replace(&mut *lists.lock().unwrap(), 1) == 0 {
                page_at("1", &[])
            } else {
                tokio::time::sleep(Duration::from_secs(9)).await;
                page_at(
                    "6",
                    &[
                        pod_at("changed", "2"),
                        pod_at("gone", "3"),
                        pod_at("quiet", "3"),
                        pod_at("theirs", "4"),
                    ],
                )
            };
            Ok::<_, Infallible>(Response::new(Body::from(body.into_bytes())))
        }
    });
    let client = Client::new(service, "default");
    let urgent = Some("spec.schedulerName!=berth".to_owned());
    let reports =
        run_for(30, |it| Watcher { urgent, ..watcher(client, Kind::Pod, it, Metrics::default()) })
            .await;
    let relist = [
        "Listing(Pod)",
        "+theirs",
        "CaughtUp(Pod)",
        "+new",
        "+changed",
        "-gone",
        "+quiet",
        "Listed(Pod)",
    ];
    assert_eq!(reports[2..], relist);
}

async fn watch_for(seconds: u64, client: Client, kind: Kind, metrics: &Metrics) -> Vec<String> {
    run_for(seconds, |reports| watcher(client, kind, reports, metrics.clone())).await
}

/// What a watcher reports within so many seconds.
async fn run_for(seconds: u64, make: impl FnOnce(mpsc::Sender<Report>) -> Watcher) -> Vec<String> {
    let (reports, mut received) = mpsc::channel(64);
    let watcher = make(reports);
    let (wanted, listed) = (signal::Sender::new(0), signal::Sender::new(0));
    let run = watcher.run(wanted.subscribe(), listed);
    tokio::time::timeout(Duration::from_secs(seconds), run).await.unwrap_err();
    let in_words = |report| match report {
        Report::Applied(object) => format!("+{}", object.metadata().name),
        Report::Deleted(object) => format!("-{}", object.metadata().name),
        other => format!("{other:?}"),
    };
    std::iter::from_fn(|| received.try_recv().ok()).map(in_words).collect()
}

fn forbidden() -> (u16, String) {
    let message =
        r#"podgroups is forbidden: User "me" cannot list resource "podgroups" in API group "g""#;
    (403, json!({"message": message}).to_string())
}

#[tokio::test(start_paused = true)]
async fn nothing_is_tried_again_before_the_server_allows() {
    let (client, requests) = scripted(vec![(429, String::new()); 9]);
    let (writer, mut received) = writer(client.clone());
    let start = Instant::now();
    let outcome = writer.write(WriteId(1), bind(), start).await;
    assert!(matches!(outcome, Outcome::Refused { code: 429, .. }), "{outcome:?}");
    assert_eq!(start.elapsed(), THROTTLE);
    assert!(matches!(received.try_recv(), Ok(Report::Slow(WriteId(1)))));

    watch_for(THROTTLE.as_secs() * 3 / 2, client, Kind::Pod, &Metrics::default()).await;
    assert_eq!(requests.lock().unwrap().len(), 1 + 2);
}

#[tokio::test(start_paused = true)]
async fn a_kind_that_cannot_be_read_makes_the_shim_unready_unless_it_is_optional() {
    let metrics = Metrics::default();
    watch_for(1, scripted(vec![forbidden()]).0, Kind::Pod, &metrics).await;
    let reason = metrics.health.check().unwrap_err();
    let rule = r#"lacks the rule {apiGroups: ["g"], resources: [podgroups], verbs: [list]}"#;
    assert!(reason.starts_with("cannot list pods") && reason.contains(rule), "{reason}");

    let served = (200, json!({"resources": [{"name": "podgroups"}]}).to_string());
    for (replies, cause) in [
        (vec![forbidden(), served], Some("lacks the rule")),
        (vec![forbidden(), (404, String::new())], None),
        (vec![(500, "no conversion".into()); 4], Some("no conversion")),
    ] {
        let metrics = Metrics::default();
        let reports = watch_for(5, scripted(replies).0, Kind::VolcanoPodGroup, &metrics).await;
        let told = reports.iter().find(|report| report.starts_with("Forbidden"));
        assert_eq!(
            told.map(|it| cause.is_some_and(|cause| it.contains(cause))),
            cause.map(|_| true)
        );
        assert_eq!(reports.last().unwrap(), "Listed(VolcanoPodGroup)");
        assert_eq!(metrics.health.check_api_server(), Ok(()));
    }
}

/// A writer whose binds have had this reply for longer than its health is patient.
async fn refused_with(code: u16, body: impl ToString) -> Writer {
    let (writer, _) = writer(scripted(vec![(code, body.to_string()); 3]).0);
    for _ in 0..3 {
        writer.write(WriteId(1), bind(), Instant::now()).await;
        tokio::time::advance(Duration::from_secs(2)).await;
    }
    writer
}

#[tokio::test(start_paused = true)]
async fn a_gateway_that_refuses_writes_makes_the_shim_unready() {
    for (code, body) in
        [(403, "read-only"), (403, r#"{"code": 403, "message": "read-only"}"#), (405, "read-only")]
    {
        let reason = refused_with(code, body).await.health.check_api_server().unwrap_err();
        assert!(reason.starts_with("cannot bind pods") && reason.contains("read-only"), "{reason}");
    }
    let conflict = json!({"kind": "Status", "message": "the object has been modified"});
    assert_eq!(refused_with(409, conflict).await.health.check_api_server(), Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_webhooks_denial_leaves_the_shim_ready_whatever_its_code_and_words() {
    let webhook = r#"admission webhook "team.example""#;
    let words = r#"User "me" cannot create resource "pods" in API group """#;
    let denial =
        json!({"kind": "Status", "message": format!("{webhook} denied the request: {words}")});
    for code in [400, 401, 403, 429, 500] {
        let writer = refused_with(code, &denial).await;
        assert_eq!(writer.health.check_api_server(), Ok(()), "{code}");
        assert_eq!(Vec::from_iter(writer.deniers.into_inner().unwrap()), [webhook]);
    }
}
