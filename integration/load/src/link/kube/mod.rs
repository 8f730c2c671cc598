//! Driving whichever scheduler serves an API server, inside a sandbox that is removed afterwards.

mod api;
mod objects;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures::{Stream, StreamExt, stream};
use http::Method;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;

use self::api::{Api, Change};
use self::objects::{Objects, POD_PREFIX, RUN};
use super::{Bulletin, Command, Link, News};
use crate::check::Entry;
use crate::plan::Plan;

const NODES: &str = "/api/v1/nodes";
const CLASSES: &str = "/apis/scheduling.k8s.io/v1/priorityclasses";
const FENCE: [&str; 2] = [
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies",
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings",
];
const FENCE_PATIENCE: Duration = Duration::from_secs(60);
const NOT_FOUND: u16 = 404;
const CONFLICT: u16 = 409;

pub(crate) struct Sandbox {
    api: Api,
    plan: Arc<Plan>,
    run: String,
    scheduler: String,
    connections: usize,
    /// What may exist, and so must be removed.
    made: RefCell<Made>,
}

#[derive(Default)]
struct Made {
    namespace: bool,
    /// The paths of objects outside the namespace, but for nodes.
    others: Vec<String>,
    nodes: u32,
    pods: u32,
}

/// The end of a link that [`Sandbox::serve`] works.
pub(crate) struct FarEnd {
    commands: mpsc::UnboundedReceiver<Command>,
    bulletins: mpsc::UnboundedSender<Bulletin>,
}

pub(crate) fn link() -> (Link, FarEnd) {
    let (sender, commands) = mpsc::unbounded_channel();
    let (bulletins, news) = mpsc::unbounded_channel();
    let send = Box::new(move |command| drop(sender.send(command)));
    (
        Link { commands: send, news, settles: false, reports_events: true },
        FarEnd { commands, bulletins },
    )
}

enum Write {
    Create(u32),
    Delete(u32),
}

impl Sandbox {
    pub(crate) async fn connect(
        kubeconfig: &Path,
        plan: Arc<Plan>,
        run: String,
        scheduler: String,
        connections: usize,
    ) -> Result<Self> {
        let api = Api(berth_shim::connect(Some(kubeconfig)).await?);
        Ok(Self { api, plan, run, scheduler, connections, made: RefCell::default() })
    }

    fn objects(&self) -> Objects<'_> {
        Objects { plan: &self.plan, run: &self.run, scheduler: &self.scheduler }
    }

    fn inside(&self, plural: &str) -> String {
        format!("/api/v1/namespaces/{}/{plural}", self.run)
    }

    /// A request is never abandoned, here or in [`Self::serve`]: it could land after the clean-up.
    pub(crate) async fn build(&self, stop: &CancellationToken) -> Result<()> {
        let objects = self.objects();
        self.api.create("/api/v1/namespaces", &objects.namespace()).await?;
        self.made.borrow_mut().namespace = true;
        let account = objects.service_account();
        self.api
            .require(Method::POST, &self.inside("serviceaccounts"), &account, &[CONFLICT])
            .await?;
        let priorities: BTreeSet<_> = self.plan.kinds().map(|kind| kind.priority).collect();
        let highest = priorities.last().copied().unwrap_or(0);
        for priority in priorities {
            self.create_outside(CLASSES, &objects.priority_class(priority, highest)).await?;
        }
        self.raise_fence(stop).await?;
        let nodes = stream::iter(0..self.plan.nodes.len() as u32).map(|index| {
            self.made.borrow_mut().nodes = index + 1;
            let node = objects.node(index);
            async move { self.api.create(NODES, &node).await }
        });
        self.until_stopped(nodes, stop).await
    }

    async fn create_outside(&self, collection: &str, object: &Value) -> Result<()> {
        self.api.create(collection, object).await?;
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        self.made.borrow_mut().others.push(format!("{collection}/{name}"));
        Ok(())
    }

    /// Writes the policy, and waits until a dry run shows that it has taken effect.
    async fn raise_fence(&self, stop: &CancellationToken) -> Result<()> {
        for (collection, object) in FENCE.into_iter().zip(self.objects().fence()) {
            let created = self.create_outside(collection, &object).await;
            created.context("cannot keep other pods off the fake nodes")?;
        }
        let name = json!({"name": self.run});
        let target = json!({"kind": "Node", "name": self.objects().node_name(0)});
        let binding =
            json!({"apiVersion": "v1", "kind": "Binding", "metadata": name, "target": target});
        let path = format!("/api/v1/namespaces/default/pods/{}/binding?dryRun=All", self.run);
        let deadline = Instant::now() + FENCE_PATIENCE;
        while !stop.is_cancelled() {
            let message = self.api.call(Method::POST, &path, &binding).await?.message();
            if message.contains("ValidatingAdmissionPolicy") {
                break;
            } else if Instant::now() > deadline {
                bail!(
                    "the policy that keeps other pods off the fake nodes has no effect: {message}"
                );
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    /// Starts no more after a stop or a failure, and finishes those that have started.
    async fn until_stopped(
        &self,
        requests: impl Stream<Item = impl Future<Output = Result<()>>>,
        stop: &CancellationToken,
    ) -> Result<()> {
        let stop = stop.child_token();
        let answers = requests.take_until(stop.cancelled()).buffer_unordered(self.connections);
        let first_failure = |outcome: Result<()>, answer: Result<()>| {
            std::future::ready(outcome.and(answer.inspect_err(|_| stop.cancel())))
        };
        answers.fold(Ok(()), first_failure).await
    }

    /// Works the link until `stop`, or until it has reported a failure.
    pub(crate) async fn serve(&self, end: FarEnd, stop: &CancellationToken) {
        let FarEnd { commands, bulletins } = end;
        let tell = |news| drop(bulletins.send(Ok((Instant::now(), news))));
        let fail = |error| drop(bulletins.send(Err(error)));
        let pods = format!("{}?fieldSelector=spec.nodeName!=", self.inside("pods"));
        let events = format!("{}?fieldSelector=reason=Scheduled", self.inside("events"));
        let versions = tokio::try_join!(self.api.version(&pods), self.api.version(&events));
        let Ok((pods_from, events_from)) = versions.map_err(fail) else { return };

        let deleted = RefCell::new(vec![false; self.plan.asks() as usize]);
        let watches = async {
            let pods = self.api.watch(&pods, pods_from, |change| {
                if let Some(entry) = self.entry(&change, &deleted.borrow()) {
                    tell(vec![News::Fact(entry)]);
                }
            });
            let events = self.api.watch(&events, events_from, |Change { kind, object }| {
                if let Some(ask) =
                    self.ask(&object.involved_object.name).filter(|_| kind == "ADDED")
                {
                    tell(vec![News::Event(ask)]);
                }
            });
            stop.run_until_cancelled(async { tokio::try_join!(pods, events).map_err(fail) }).await;
        };
        let writes = UnboundedReceiverStream::new(commands).flat_map(|command| {
            stream::iter(match command {
                Command::Submit(asks) => asks.map(Write::Create).collect(),
                Command::End(asks) => asks.into_iter().map(Write::Delete).collect(),
                Command::Settle => Vec::new(),
            })
        });
        let requests = writes.map(async |write| {
            match write {
                Write::Create(ask) => {
                    self.made.borrow_mut().pods += 1;
                    self.api.create(&self.inside("pods"), &self.objects().pod(ask)).await?;
                }
                Write::Delete(ask) => {
                    deleted.borrow_mut()[ask as usize] = true;
                    self.delete(&self.pod_path(ask)).await?;
                }
            }
            tell(Vec::new());
            Ok(())
        });
        tokio::join!(watches, async {
            self.until_stopped(requests, stop).await.unwrap_or_else(fail)
        });
    }

    fn pod_path(&self, ask: u32) -> String {
        format!("{}/{POD_PREFIX}{ask}", self.inside("pods"))
    }

    fn ask(&self, pod: &str) -> Option<u32> {
        pod.strip_prefix(POD_PREFIX)?.parse().ok().filter(|&ask| ask < self.plan.asks())
    }

    /// A pod enters the watch when it is bound. Others' pods, such as placeholders, are passed over.
    fn entry(&self, change: &Change, deleted: &[bool]) -> Option<Entry> {
        let ask = self.ask(&change.object.metadata.name)?;
        let node = || {
            let number = change.object.spec.node_name.strip_prefix(&self.run)?.strip_prefix('-')?;
            number.parse().ok().filter(|&node: &u32| (node as usize) < self.plan.nodes.len())
        };
        match &*change.kind {
            "ADDED" => Some(node().map_or(Entry::Unknown, |node| Entry::Placed { ask, node })),
            "DELETED" if !deleted[ask as usize] => Some(Entry::Evicted(ask)),
            _ => None,
        }
    }

    async fn delete(&self, path: &str) -> Result<()> {
        let at_once = json!({"gracePeriodSeconds": 0});
        self.api.require(Method::DELETE, path, &at_once, &[NOT_FOUND]).await.map(drop)
    }

    pub(crate) async fn remove(&self) -> Result<()> {
        self.remove_all().await.with_context(|| {
            format!(
                "the clean-up failed; to finish it, run `kubectl delete namespaces,nodes,priorityclasses,\
                 validatingadmissionpolicies,validatingadmissionpolicybindings -l {RUN}={}`",
                self.run
            )
        })
    }

    /// Does the namespace controller's work too, since a test cluster may have none.
    async fn remove_all(&self) -> Result<()> {
        let made = self.made.take();
        if !made.namespace {
            return Ok(());
        }
        let namespace = format!("/api/v1/namespaces/{}", self.run);
        self.delete(&namespace).await?;
        let never = CancellationToken::new();
        let pods = (0..made.pods).map(|ask| self.pod_path(ask));
        let nodes =
            (0..made.nodes).map(|node| format!("{NODES}/{}", self.objects().node_name(node)));
        let deletions = stream::iter(pods.chain(nodes)).map(async |path| self.delete(&path).await);
        self.until_stopped(deletions, &never).await?;
        for path in made.others.iter().rev() {
            self.delete(path).await?;
        }
        for plural in ["pods", "events", "configmaps", "serviceaccounts"] {
            self.delete(&self.inside(plural)).await?;
        }
        let mut emptied = self.objects().namespace();
        emptied["spec"]["finalizers"] = json!([]);
        // Where this is forbidden, or loses a race, the namespace controller finishes.
        self.api.call(Method::PUT, &format!("{namespace}/finalize"), &emptied).await.map(drop)
    }
}
