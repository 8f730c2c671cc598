//! What API objects say of the cluster. It knows only the workload's jobs: identical pods that ask for CPU.

use std::collections::BTreeMap;
use std::fmt;

use berth_harness::{Build, node};
use serde_json::{Value, json};

use super::workload::{Job, OPEN_QUEUE, URGENT};
use crate::checker::{self, is_finished, thousandths};
use crate::support::{is_bound, name, text};

#[derive(Clone)]
pub struct State {
    pub nodes: Vec<Value>,
    /// Cores, by the queue's path.
    pub quotas: BTreeMap<String, u32>,
    pub pods: Vec<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    /// Running, finished, or on its way out.
    Served,
    /// Some members are gone, and none of the rest is bound.
    Incomplete,
    /// Some members are gone, and others run on.
    PartlyEvicted,
    /// All members exist, and only some are bound.
    Partial,
    /// It could start, if need be by preempting single pods.
    Schedulable,
    Blocked,
}

pub fn gang_size(pod: &Value) -> usize {
    label(pod, "size").parse().unwrap_or(1)
}

pub fn is_owned(pod: &Value) -> bool {
    pod["metadata"]["ownerReferences"].is_array()
}

/// Only Berth makes pods that belong to no job.
pub fn is_placeholder(pod: &Value) -> bool {
    label(pod, "job").is_empty()
}

pub fn is_terminating(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_string()
}

fn is_urgent(pod: &Value) -> bool {
    pod["spec"]["priorityClassName"] == URGENT
}

fn label<'a>(pod: &'a Value, key: &str) -> &'a str {
    text(&pod["metadata"]["labels"][key])
}

fn cores(quantity: &Value) -> u32 {
    (thousandths(text(quantity)) / 1000) as u32
}

pub fn request(pod: &Value) -> u32 {
    cores(&pod["spec"]["containers"][0]["resources"]["requests"]["cpu"])
}

impl State {
    pub fn new(nodes: Vec<Value>, queue_file: &Value) -> Self {
        let leaves = queue_file["partitions"][0]["queues"][0]["queues"].as_array().unwrap();
        let quotas = leaves.iter().filter_map(|queue| {
            let most = queue["resources"]["max"]["vcore"].as_u64()?;
            Some((format!("root.{}", text(&queue["name"])), most as u32))
        });
        Self { nodes, quotas: quotas.collect(), pods: Vec::new() }
    }

    /// What must never hold, at any moment.
    pub fn violations(&self) -> Vec<String> {
        let mut found = checker::violations(&self.nodes, &self.pods);
        let broken = self.quotas.iter().filter(|(queue, most)| self.usage(queue) > **most);
        found.extend(broken.map(|(queue, most)| format!("{queue} uses more than {most} cores")));
        found
    }

    pub fn jobs(&self) -> BTreeMap<&str, Vec<&Value>> {
        let mut jobs = BTreeMap::<_, Vec<_>>::new();
        let members = self.pods.iter().filter(|pod| !is_placeholder(pod));
        members.for_each(|pod| jobs.entry(label(pod, "job")).or_default().push(pod));
        jobs
    }

    pub fn standing(&self, job: &[&Value]) -> Standing {
        let members: Vec<_> = job.iter().filter(|pod| !is_terminating(pod)).collect();
        let bound = members.iter().filter(|pod| is_bound(pod)).count();
        match members.first() {
            None => Standing::Served,
            Some(pod) if members.len() < gang_size(pod) && bound > 0 => Standing::PartlyEvicted,
            Some(pod) if members.len() < gang_size(pod) => Standing::Incomplete,
            Some(_) if bound == members.len() => Standing::Served,
            Some(_) if bound > 0 => Standing::Partial,
            Some(pod) if self.could_start(pod) => Standing::Schedulable,
            Some(_) => Standing::Blocked,
        }
    }

    fn could_start(&self, pod: &Value) -> bool {
        let (size, each) = (gang_size(pod) as u32, request(pod));
        let most_on_a_node = if pod["spec"]["affinity"].is_null() { size } else { 1 };
        let stays = |other: &Value| !is_urgent(pod) || is_urgent(other) || gang_size(other) > 1;
        let pinned = pod["spec"]["nodeSelector"].as_object().and_then(|it| it.values().next());
        let nodes = self.nodes.iter().filter(|node| pinned.is_none_or(|host| host == name(node)));
        let slots = nodes.map(|node| (self.room_beside(node, stays) / each).min(most_on_a_node));
        slots.sum::<u32>() >= size && self.headroom(label(pod, "queue")) >= size * each
    }

    pub fn room(&self, node: &Value) -> u32 {
        self.room_beside(node, |_| true)
    }

    fn room_beside(&self, node: &Value, counts: impl Fn(&Value) -> bool) -> u32 {
        let used = self.charged(|pod| pod["spec"]["nodeName"] == name(node) && counts(pod));
        cores(&node["status"]["allocatable"]["cpu"]).saturating_sub(used)
    }

    pub fn headroom(&self, queue: &str) -> u32 {
        self.quotas.get(queue).map_or(u32::MAX, |most| most.saturating_sub(self.usage(queue)))
    }

    fn usage(&self, queue: &str) -> u32 {
        self.charged(|pod| label(pod, "queue") == queue)
    }

    fn charged(&self, counts: impl Fn(&Value) -> bool) -> u32 {
        let holders = self.pods.iter().filter(|pod| is_bound(pod) && !is_finished(pod));
        holders.filter(|pod| counts(pod)).map(request).sum()
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let placeholders = self.pods.iter().filter(|pod| is_placeholder(pod));
        for pod in self.jobs().into_values().flatten().chain(placeholders) {
            let (queue, status) = (label(pod, "queue"), &pod["status"]);
            let urgency = if is_urgent(pod) { " urgent" } else { "" };
            let phase = if is_terminating(pod) { "Terminating" } else { text(&status["phase"]) };
            write!(f, "{} 1/{} {queue}{urgency} cpu={} ", name(pod), gang_size(pod), request(pod))?;
            let node = [&pod["spec"]["nodeName"], &status["nominatedNodeName"]].map(text);
            writeln!(f, "{phase} {node:?} {}", text(&status["conditions"][0]["message"]))?;
        }
        Ok(())
    }
}

#[test]
fn the_judge_tells_each_standing_and_a_broken_quota() {
    let small = json!({"name": "small", "resources": {"max": {"vcore": 2}}});
    let file = json!({"partitions": [{"queues": [{"queues": [small]}]}]});
    let on = |pod: &Value| pod.clone().spec(json!({"nodeName": "n1"}));
    let leaving = |pod: &Value| on(pod).with(json!({"metadata": {"deletionTimestamp": "now"}}));
    let running = on(&Job::single("running", "root.small", 2).pods()[0]);
    let with = |pods: &[Value]| State {
        pods: [std::slice::from_ref(&running), pods].concat(),
        ..State::new(vec![node("n1", "4")], &file)
    };
    let job = |queue, cores| Job::single("job", queue, cores);
    let gang = Job { size: 2, ..job(OPEN_QUEUE, 1) }.pods();

    for (pods, expected) in [
        (job(OPEN_QUEUE, 2).pods(), Standing::Schedulable),
        (job(OPEN_QUEUE, 3).pods(), Standing::Blocked),
        (job("root.small", 1).pods(), Standing::Blocked),
        (Job { urgent: true, ..job(OPEN_QUEUE, 4) }.pods(), Standing::Schedulable),
        (Job { size: 2, apart: true, ..job(OPEN_QUEUE, 1) }.pods(), Standing::Blocked),
        (gang.clone(), Standing::Schedulable),
        (vec![gang[0].clone()], Standing::Incomplete),
        (vec![on(&gang[0])], Standing::PartlyEvicted),
        (vec![on(&gang[0]), leaving(&gang[1])], Standing::PartlyEvicted),
        (vec![leaving(&gang[0]), leaving(&gang[1])], Standing::Served),
        (vec![on(&gang[0]), gang[1].clone()], Standing::Partial),
        (vec![on(&gang[0]), on(&gang[1])], Standing::Served),
    ] {
        let state = with(&pods);
        assert_eq!(state.standing(&state.jobs()["job"]), expected, "{state}");
        assert_eq!(state.violations(), [""; 0]);
    }
    let over = with(&[on(&job("root.small", 1).pods()[0])]);
    assert_eq!(over.violations(), ["root.small uses more than 2 cores"]);
}
