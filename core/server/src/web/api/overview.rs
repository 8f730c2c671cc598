//! A partition at a glance.

use std::collections::BTreeMap;

use berth_engine::model::Name;
use serde::Serialize;

use super::milliseconds;
use crate::web::request::{Amounts, Call, Reply};
use crate::web::totals::{NodeTotals, PodTotals};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Overview {
    cluster: Name,
    partition: Name,
    connected: bool,
    state_complete: bool,
    simulated: bool,
    now: i64,
    nodes: u64,
    cordoned_nodes: u64,
    allocatable: Amounts,
    used: Amounts,
    pods: BTreeMap<&'static str, u64>,
    waiting: BTreeMap<&'static str, u64>,
    waiting_since: Option<i64>,
    running_applications: u64,
    history: Vec<Sample>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Sample {
    time: i64,
    allocations_per_second: f32,
    waiting: u32,
    running: u32,
}

pub(super) async fn get(call: Call) -> Reply {
    call.read(|call, scope| {
        let (cluster, snapshot) = (&scope.cluster, &scope.snapshot);
        let (pods, nodes) = (PodTotals::of(snapshot), NodeTotals::of(snapshot));
        let history = call.web.timelines.recent(&cluster.id).into_iter().map(|sample| Sample {
            time: milliseconds(sample.time),
            allocations_per_second: sample.allocations_per_second,
            waiting: sample.waiting,
            running: sample.running,
        });
        Ok(Overview {
            cluster: cluster.id.clone(),
            partition: scope.partition.clone(),
            connected: cluster.is_connected(),
            state_complete: snapshot.is_state_complete(),
            simulated: !cluster.meters().real_clock,
            now: milliseconds(scope.now()),
            nodes: nodes.count,
            cordoned_nodes: nodes.cordoned,
            allocatable: nodes.allocatable,
            used: nodes.used,
            pods: pods.phases().collect(),
            waiting: pods.reasons().collect(),
            waiting_since: pods.oldest.map(milliseconds),
            running_applications: snapshot.queues()[0].running_applications,
            history: history.collect(),
        })
    })
    .await
}
