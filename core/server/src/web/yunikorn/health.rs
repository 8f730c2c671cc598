//! Checks of each partition, made when asked for.

use std::collections::BTreeSet;

use berth_engine::NodeView;
use berth_engine::model::Name;

use super::object::Object;
use crate::web::request::{Call, Reply, Scope};

const FAULTS_LISTED: usize = 20;

struct Check {
    name: &'static str,
    description: &'static str,
    faults: fn(&Scope) -> Vec<Name>,
}

const CHECKS: [Check; 4] = [
    Check {
        name: "Connected",
        description: "Every cluster's shim or resource manager is connected",
        faults: |scope| {
            Vec::from_iter(scope.cluster.ending().cause().map(|it| it.message().into()))
        },
    },
    Check {
        name: "State complete",
        description: "Every cluster has sent its whole state, and so is being scheduled",
        faults: |scope| {
            Vec::from_iter((!scope.snapshot.is_state_complete()).then(|| "syncing".into()))
        },
    },
    Check {
        name: "Negative resources",
        description: "No node's pods request more than it has",
        faults: |scope| scope.snapshot.nodes().filter(is_overdrawn).map(|node| node.name).collect(),
    },
    Check {
        name: "Orphan allocations",
        description: "Every placed pod's node exists",
        faults: orphans,
    },
];

pub(super) async fn check(call: Call) -> Reply {
    call.answer(|call| {
        let (scopes, mut healthy) = (call.partitions()?, true);
        let results = CHECKS.map(|check| {
            let of_scope = |scope: &Scope| {
                let faults = (check.faults)(scope).into_iter().take(FAULTS_LISTED);
                Vec::from_iter(faults.map(|fault| format!("{}: {fault}", scope.cluster.id)))
            };
            let faults = Vec::from_iter(scopes.iter().flat_map(of_scope).take(FAULTS_LISTED));
            healthy &= faults.is_empty();
            Object::new()
                .with("Name", check.name)
                .with("Succeeded", faults.is_empty())
                .with("Description", check.description)
                .always("DiagnosisMessage", faults.join("; "))
        });
        Ok(Object::new().with("Healthy", healthy).with("HealthChecks", results))
    })
    .await
}

fn is_overdrawn(node: &NodeView) -> bool {
    node.used.iter().any(|(name, used)| used > node.allocatable.get(name).unwrap_or(0))
}

fn orphans(scope: &Scope) -> Vec<Name> {
    let nodes: BTreeSet<Name> = scope.snapshot.nodes().map(|node| node.name).collect();
    let lost = scope.snapshot.pods().filter(|pod| pod.node().is_some_and(|it| !nodes.contains(it)));
    lost.map(|pod| pod.name().clone()).collect()
}
