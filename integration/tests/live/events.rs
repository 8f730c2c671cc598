//! The whole event catalogue, through the real shim to the real API server.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_engine::Grounds;
use berth_engine::model::{AppState, Name, Taint, TaintEffect, Time, WaitReason};
use berth_engine::{Cause, Event, ObjectKind, ObjectRef, Severity};
use berth_harness::{ControlPlane, eventually, free_port, namespace, node, pod};
use berth_proto::berth::v1::sessions_server::{Sessions, SessionsServer};
use berth_proto::berth::v1::{self as pb, object_ref::Kind, reply::Reply};
use futures::stream::{self, BoxStream, StreamExt};
use tokio::net::TcpListener;
use tokio::sync::broadcast;
use tokio_stream::wrappers::{BroadcastStream, TcpListenerStream};
use tonic::{Request, Response, Status, Streaming};

use crate::support::{EVENTS, assert_mentions, http_get, tainted, text};

fn catalogue(text: &str, other: &ObjectRef) -> Vec<Cause> {
    let (name, message) = (|| Name::from(text), || Arc::<str>::from(text));
    let taint = || Box::new(Taint { key: name(), value: name(), effect: TaintEffect::NoExecute });
    let other = || Box::new(other.clone());
    vec![
        Cause::Scheduled { node: name() },
        Cause::Waiting { reason: WaitReason::Unschedulable, message: message() },
        Cause::BindRefused { node: name(), message: message() },
        Cause::InvalidDeclaration { message: message() },
        Cause::Preempting { first_victim: other(), victims: u32::MAX, node: name() },
        Cause::Preempted { by: Some(other()), why: Grounds::Maximum(message().into()) },
        Cause::EvictionRefused { message: message() },
        Cause::BudgetInTheWay { by: other(), budget: name(), seconds: 600 },
        Cause::Reserved { nodes: message() },
        Cause::GangTimedOut { gang: name(), hard: true },
        Cause::GangRestarting { why: message() },
        Cause::ApplicationState { state: AppState::Running, queue: name() },
        Cause::ApplicationState { state: AppState::Failed, queue: name() },
        Cause::ApplicationRejected { reason: message() },
        Cause::TaintAdded { taint: taint(), manager: name() },
        Cause::TaintRemoved { taint: taint(), manager: name() },
        Cause::TaintVanished {
            taint: taint(),
            added_by: name(),
            seconds: 59,
            removed_by: Box::new(name()),
        },
        Cause::QueueCreated,
        Cause::QueueDraining,
        Cause::QueueRemoved,
        Cause::ConfigurationLoaded,
        Cause::ConfigurationRefused { error: message() },
    ]
}

fn message(event: &Event) -> pb::Reply {
    let reference = |it: &ObjectRef| {
        let kind = match it.kind {
            ObjectKind::Pod => Kind::Pod,
            ObjectKind::Node => Kind::Node,
            _ => Kind::Configuration,
        };
        let [namespace, name, uid] = [&*it.namespace, &*it.name, &*it.uid].map(String::from);
        pb::ObjectRef { kind: kind.into(), namespace, name, uid }
    };
    let severity = match event.severity() {
        Severity::Normal => pb::event::Severity::Normal,
        Severity::Warning => pb::event::Severity::Warning,
    };
    let event = pb::Event {
        regarding: Some(reference(&event.regarding)),
        reason: event.reason().into(),
        action: event.action().into(),
        severity: severity.into(),
        note: event.note(),
        unix_nanos: event.time.0,
        related: event.related().map(reference),
        ..Default::default()
    };
    pb::Reply { reply: Some(Reply::Event(event)) }
}

/// A core that says what the test gives it, since no one run of a real one raises every event.
struct Mouthpiece(broadcast::Sender<pb::Replies>);

#[tonic::async_trait]
impl Sessions for Mouthpiece {
    type OpenStream = BoxStream<'static, Result<pb::Replies, Status>>;

    async fn open(
        &self,
        batches: Request<Streaming<pb::Batch>>,
    ) -> Result<Response<Self::OpenStream>, Status> {
        tokio::spawn(batches.into_inner().count());
        let welcome = pb::Replies { welcome: Some(Default::default()), ..Default::default() };
        let script = BroadcastStream::new(self.0.subscribe()).map(Result::unwrap);
        Ok(Response::new(stream::iter([welcome]).chain(script).map(Ok).boxed()))
    }
}

#[tokio::test]
async fn every_kind_of_event_is_accepted_with_extreme_names_and_text() {
    let plane = ControlPlane::borrow().await;
    let api = &plane.api;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let core = format!("http://{}", listener.local_addr().unwrap());
    let script = broadcast::Sender::new(16);
    let server = tonic::transport::Server::builder();
    let service = SessionsServer::new(Mouthpiece(script.clone()));
    tokio::spawn(server.serve_with_incoming(service, TcpListenerStream::new(listener)));
    let probes = format!("127.0.0.1:{}", free_port());
    let mut shim = plane.berth_shim(&core, &["--probes", &probes, "--cluster-id", "Ünï: côdé/ "]);
    eventually("the shim to be ready", async || {
        shim.assert_running();
        http_get(&probes, "/readyz").await.filter(|reply| reply.starts_with("HTTP/1.0 200"))
    })
    .await;

    let longest = "e".repeat(63);
    api.create(namespace(&longest)).await;
    let subjects = [
        (ObjectKind::Pod, &*longest, "a.b-".repeat(63) + "c"),
        (ObjectKind::Pod, "default", "0".into()),
        (ObjectKind::Node, "", "a".repeat(235) + "-." + &"b".repeat(16)),
        (ObjectKind::Configuration, "", String::new()),
    ];
    let texts =
        ["界".repeat(2_000), String::new(), "\0\u{1b}[31m\r\n\"\\<&>%s\u{202e}😀".repeat(99)];
    let time = Time(std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos().try_into().unwrap());
    let mut events = Vec::new();
    for ((kind, namespace, name), text) in subjects.iter().zip(texts.iter().cycle()) {
        let (namespace, name) = (Name::from(*namespace), name.into());
        let regarding = ObjectRef { kind: *kind, namespace, name, uid: "uid".into() };
        let event = |cause| Event { time, regarding: regarding.clone(), cause };
        events.extend(catalogue(text, &regarding).into_iter().map(event));
    }
    let say = |events: Vec<&Event>| {
        let replies = events.into_iter().map(message).collect();
        script.send(pb::Replies { replies, ..Default::default() }).unwrap();
    };
    let stored = async |is_done: &dyn Fn(&[serde_json::Value]) -> bool| {
        eventually("every event to be stored", async || {
            let metrics = http_get(&probes, "/metrics").await?;
            assert_mentions(&metrics, &["berth_shim_events_dropped_total 0\n"]);
            Some(api.list(&format!("{EVENTS}?fieldSelector=reportingController=berth")).await)
                .filter(|stored| is_done(stored))
        })
        .await
    };

    say(events.iter().collect());
    let first = stored(&|stored| stored.len() == events.len()).await;
    let notes: BTreeSet<_> = first.iter().map(|event| text(&event["note"]).to_owned()).collect();
    assert_eq!(notes, events.iter().map(Event::note).collect());

    let repeats: Vec<_> = events.iter().filter(|event| event.reason() != "Scheduled").collect();
    say(repeats.clone());
    let in_series = |event: &&serde_json::Value| event["series"]["count"] == 2;
    let second = stored(&|stored| stored.iter().filter(in_series).count() == repeats.len()).await;
    assert_eq!(second.len(), events.len());
}

#[test]
fn the_manual_lists_each_event_as_it_is_sent() {
    let manual = include_str!("../../../docs/events.md");
    let regarding = ObjectRef::named(ObjectKind::Node, "n".into());
    let rows: BTreeSet<_> = (catalogue("", &regarding).into_iter())
        .map(|cause| Event { time: Time(0), regarding: regarding.clone(), cause })
        .map(|it| format!("| `{}` | {:?} | `{}` ", it.reason(), it.severity(), it.action()))
        .collect();
    let is_event = |line: &&str| line.contains("| Normal |") || line.contains("| Warning |");
    let start = |line: &str| line.split('|').take(4).collect::<Vec<_>>().join("|");
    assert_eq!(manual.lines().filter(is_event).map(start).collect::<BTreeSet<_>>(), rows);
}

#[tokio::test]
async fn sixty_long_taints_still_give_an_event_that_leads_with_the_cause() {
    let plane = ControlPlane::borrow().await;
    let api = &plane.api;
    let nodes = (0..60).map(|it| tainted(node(&format!("n{it}"), "4"), &format!("k{it:039}"), "x"));
    api.create_all(nodes).await;
    let _berth = plane.berth_run(&[]);
    let pod = api.create(pod("web", "1")).await;

    let event = api.event(&pod, "FailedScheduling").await;
    let tally = "0/60 nodes are available: 60 node(s) had untolerated taint(s).";
    assert_mentions(text(&event["note"]).split("0/60").next().unwrap(), &["taint"]);
    assert_mentions(text(&event["note"]), &[tally]);
    assert_mentions(&api.waiting(&pod, "Unschedulable").await, &[tally]);
}
