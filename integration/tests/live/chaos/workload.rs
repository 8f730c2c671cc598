//! The cluster's users: they submit more than fits, and end their jobs at random.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use berth_harness::{
    Api, Build, CLAIMS, PATIENCE, allocated, claim_template, device_class, eventually, node,
    object, pod, slice,
};
use fastrand::Rng;
use futures::future::join_all;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::observer::Observer;
use super::state::{Standing, State, gang_size, is_owned, is_placeholder, is_terminating, request};
use crate::checker::is_finished;
use crate::support::{HOST, is_bound, name, text};

pub const URGENT: &str = "urgent";
pub const OPEN_QUEUE: &str = "root.open";
const PODS: &str = "/api/v1/namespaces/default/pods";
const SETS: &str = "/apis/apps/v1/namespaces/default/statefulsets";
const EVENTS: &str = "/apis/events.k8s.io/v1/namespaces/default/events";
const DRIVER: &str = "gpu.example.com";
const NODES: u32 = 6;
const CORES: u32 = 8;
const DEMAND: u32 = NODES * CORES * 3 / 2;
const STEP: Duration = Duration::from_millis(100);

pub struct Job {
    pub name: String,
    pub queue: String,
    pub cores: u32,
    /// More than one makes it a gang.
    pub size: u32,
    pub urgent: bool,
    /// No two members share a node.
    pub apart: bool,
    /// Each pod claims a device for each core. Nodes have as many, so cores alone say what fits.
    pub has_devices: bool,
}

impl Job {
    pub fn single(name: &str, queue: &str, cores: u32) -> Self {
        let (name, queue) = (name.into(), queue.into());
        Self { name, queue, cores, size: 1, urgent: false, apart: false, has_devices: false }
    }

    fn member(&self, index: u32) -> Value {
        let mut pod = pod(&format!("{}-{index}", self.name), &self.cores.to_string())
            .label("job", &self.name)
            .label("size", &self.size.to_string())
            .label("applicationId", &self.name)
            .label("queue", &self.queue)
            .spec(json!({"priorityClassName": self.urgent.then_some(URGENT)}));
        if self.has_devices {
            pod = pod.claiming_like(&format!("gpus-{}", self.cores));
        }
        if self.apart { pod.apart(&self.name, HOST) } else { pod }
    }

    /// The job as bare pods, which declare their gang themselves.
    pub fn pods(&self) -> Vec<Value> {
        let declare = |pod: Value| match self.size {
            1 => pod,
            size => pod
                .label("kueue.x-k8s.io/pod-group-name", &self.name)
                .annotation("kueue.x-k8s.io/pod-group-total-count", &size.to_string()),
        };
        (0..self.size).map(|index| declare(self.member(index))).collect()
    }

    /// The job as a StatefulSet, from which its gang is derived. In order, its members come late.
    fn stateful_set(&self, is_ordered: bool) -> Value {
        let pod = self.member(0);
        let set = object("apps/v1", "StatefulSet", &self.name).in_namespace("default");
        set.annotation("berth.dev/gang", "true").spec(json!({
            "replicas": self.size,
            "podManagementPolicy": if is_ordered { "OrderedReady" } else { "Parallel" },
            "selector": {"matchLabels": {"job": self.name}},
            "template": {"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]},
        }))
    }
}

pub struct Workload {
    api: Api,
    dice: Rng,
    serial: u32,
    /// The jobs that are StatefulSets and have not been ended.
    sets: BTreeSet<String>,
}

impl Workload {
    pub async fn install(api: &Api, dice: Rng) -> Self {
        let limited = |name, cores| json!({"name": name, "resources": {"max": {"vcore": cores}}});
        let file = json!({"partitions": [{"name": "default", "queues": [{
            "name": "root",
            "submitacl": "*",
            "properties": {"preemption.priority": "enabled"},
            "queues": [limited("small", 8), limited("large", 20), {"name": "open"}],
        }]}]});
        let queues = object("v1", "ConfigMap", "berth-configs").in_namespace("default");
        api.create(queues.with(json!({"data": {"queues.yaml": file.to_string()}}))).await;
        let class = object("scheduling.k8s.io/v1", "PriorityClass", URGENT);
        api.create(class.with(json!({"value": 100}))).await;
        let names = (0..NODES).map(|index| format!("n{index}"));
        let nodes = names.flat_map(|it| [node(&it, &CORES.to_string()), slice(DRIVER, &it, CORES)]);
        let templates =
            (1..=CORES).map(|count| claim_template(&format!("gpus-{count}"), DRIVER, count));
        api.create_all(nodes.chain(templates).chain([device_class(DRIVER)])).await;
        Self { api: api.clone(), dice, serial: 0, sets: BTreeSet::new() }
    }

    pub async fn churn(&mut self, observer: &Observer, is_over: &Cell<bool>) {
        while !is_over.get() {
            let state = observer.state().clone();
            let active = state.pods.iter().filter(|pod| !is_finished(pod) && !is_terminating(pod));
            if active.map(request).sum::<u32>() < DEMAND {
                let job = self.random_job();
                if job.size > 1 && self.dice.bool() {
                    let set = job.stateful_set(self.dice.bool());
                    self.write("POST", SETS, set).await;
                    self.sets.insert(job.name);
                } else {
                    self.submit(job.pods()).await;
                }
            } else if let Some((job, pods)) = self.dice.choice(state.jobs()) {
                let finishes = gang_size(pods[0]) == 1 && pods[0]["status"]["phase"] == "Running";
                if finishes && self.dice.bool() {
                    let path = format!("{PODS}/{}/status", name(pods[0]));
                    self.write("PATCH", &path, json!({"status": {"phase": "Succeeded"}})).await;
                } else {
                    self.end(job).await;
                }
            }
            sleep(STEP).await;
        }
    }

    fn random_job(&mut self) -> Job {
        let name = self.next_name("job");
        let dice = &mut self.dice;
        let urgent = dice.u32(..5) == 0;
        let queue = dice.choice(["root.small", "root.large", OPEN_QUEUE]).filter(|_| !urgent);
        let size = if dice.u32(..3) == 0 { dice.u32(2..=4) } else { 1 };
        let cores = dice.u32(1..=if size > 1 { 2 } else { 4 });
        let single = Job::single(&name, queue.unwrap_or(OPEN_QUEUE), cores);
        Job { size, urgent, apart: size > 1 && dice.bool(), has_devices: dice.bool(), ..single }
    }

    /// Requires that every job that can start does, whole, and that no room, quota or device has leaked.
    pub async fn settle(&mut self, observer: &Observer) {
        let start = Instant::now();
        // A controller that lags may still make a pod for a job that has ended, so each look drains anew.
        let state = loop {
            let state = self.drain(observer).await;
            let strays = self.stray_claims(&state).await;
            if strays.is_empty() {
                break state;
            }
            assert!(start.elapsed() < PATIENCE, "allocated in vain: {strays:?}\n{state}");
            sleep(STEP.max(start.elapsed() / 10)).await;
        };
        let probes = self.probes(&state);
        self.submit(probes.iter().map(|(_, pod)| pod.clone()).collect()).await;
        self.drain(observer).await;
        for (job, _) in probes {
            self.end(&job).await;
        }
    }

    /// Requires that each running pod has its devices on its node. Lists the other allocated claims.
    async fn stray_claims(&self, state: &State) -> Vec<String> {
        let claims = eventually("the claims to be listed", async || {
            self.api.insist("GET", CLAIMS, &Value::Null).await.ok()?["items"].as_array().cloned()
        })
        .await;
        let mut claims = Vec::from_iter(claims.iter().filter(|it| !allocated(it).is_empty()));
        let running = state.pods.iter().filter(|pod| !is_finished(pod));
        for pod in running.filter(|pod| pod["spec"]["resourceClaims"].is_array()) {
            let uid = &pod["metadata"]["uid"];
            let own = claims.extract_if(.., |it| it["status"]["reservedFor"][0]["uid"] == *uid);
            let pools: Vec<_> = own.flat_map(allocated).map(|it| &it["pool"]).collect();
            assert_eq!(
                pools,
                vec![&pod["spec"]["nodeName"]; request(pod) as usize],
                "{}",
                name(pod)
            );
        }
        claims.into_iter().map(|claim| format!("{} {}", name(claim), claim["status"])).collect()
    }

    /// Waits until nothing waits. Blocked jobs are withdrawn, since room may rightly be held for them.
    /// Users end their jobs whole, so a gang that runs on without some members is Berth's to finish.
    async fn drain(&mut self, observer: &Observer) -> State {
        let start = Instant::now();
        loop {
            let state = observer.fresh_state().await;
            let is_still = !state.pods.iter().any(|it| is_terminating(it) || is_placeholder(it));
            let jobs = state.jobs();
            let empty = self.sets.iter().filter(|set| !jobs.contains_key(set.as_str()));
            let mut unserved = Vec::from_iter(empty.map(|set| (set.clone(), Standing::Incomplete)));
            for (job, pods) in jobs {
                match state.standing(&pods) {
                    // The controller made it before it heard of the end.
                    _ if is_owned(pods[0]) && !self.sets.contains(job) => {
                        unserved.push((job.to_owned(), Standing::Incomplete))
                    }
                    Standing::Served => continue,
                    standing => unserved.push((job.to_owned(), standing)),
                }
            }
            if unserved.is_empty() && is_still {
                assert!(state.pods.iter().all(is_bound));
                return state;
            }
            if start.elapsed() >= PATIENCE {
                panic!("left waiting: {unserved:?}\n{state}\n{}", self.events_of(&unserved).await);
            }
            for (job, standing) in unserved {
                if standing == Standing::Incomplete || (standing == Standing::Blocked && is_still) {
                    self.end(&job).await;
                }
            }
            sleep(STEP.max(start.elapsed() / 10)).await;
        }
    }

    /// Lists what has befallen these jobs and their placeholders, in order.
    async fn events_of(&self, jobs: &[(String, Standing)]) -> String {
        let events = self.api.insist("GET", EVENTS, &Value::Null).await.unwrap_or_default();
        let lines = events["items"].as_array().into_iter().flatten().map(|it| {
            let parts = [&it["eventTime"], &it["regarding"]["name"], &it["reason"], &it["note"]];
            parts.map(text).join(" ")
        });
        let is_theirs = |line: &String| jobs.iter().any(|it| line.contains(&format!("{}-", it.0)));
        Vec::from_iter(BTreeSet::from_iter(lines.filter(is_theirs))).join("\n")
    }

    /// Pods that take every free core of every node, from the queues with a quota first.
    fn probes(&mut self, state: &State) -> Vec<(String, Value)> {
        let queues = state.quotas.keys().map(String::as_str).chain([OPEN_QUEUE]);
        let mut queues: Vec<_> = queues.map(|queue| (queue, state.headroom(queue))).collect();
        let mut probes = Vec::new();
        for node in &state.nodes {
            let mut room = state.room(node);
            for (queue, headroom) in &mut queues {
                let cores = room.min(*headroom);
                (room, *headroom) = (room - cores, *headroom - cores);
                if cores > 0 {
                    let job = Job::single(&self.next_name("probe"), queue, cores);
                    let pod =
                        job.pods().remove(0).spec(json!({"nodeSelector": {HOST: name(node)}}));
                    probes.push((job.name, pod));
                }
            }
        }
        probes
    }

    fn next_name(&mut self, prefix: &str) -> String {
        self.serial += 1;
        format!("{prefix}-{}", self.serial)
    }

    pub async fn submit(&self, pods: Vec<Value>) {
        join_all(pods.into_iter().map(|pod| self.write("POST", PODS, pod))).await;
    }

    pub async fn end(&mut self, job: &str) {
        if self.sets.remove(job) {
            self.write("DELETE", &format!("{SETS}/{job}"), Value::Null).await;
        }
        self.write("DELETE", &format!("{PODS}?labelSelector=job={job}"), Value::Null).await;
    }

    /// A repeated request may find its work done, and a restarted API server its caches still empty.
    async fn write(&self, verb: &str, path: &str, body: Value) {
        if let Err(error) = self.api.insist(verb, path, &body).await {
            assert!(matches!(error.code, 403 | 404 | 409), "{verb} {path}: {}", error.message);
        }
    }
}
