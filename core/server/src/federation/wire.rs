//! Between protobuf and the policy's types.

use std::time::Duration;

use berth_engine::Template;
use berth_engine::model::Name;
use berth_federation::{
    ClusterToleration, Decision, Division, Fleet, Health, Invalid, Member, Placement, Room, Share,
    Spread, State, Workload,
};
use berth_proto::berth::v1 as pb;

use crate::convert;
use crate::limits::MAX_LIST_ITEMS;

pub(super) fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

fn at<T>(field: &str, converted: Result<T, convert::Invalid>) -> Result<T, Invalid> {
    converted.map_err(|cause| Invalid::new(field, cause))
}

pub(super) fn placement(message: &pb::Placement) -> Result<Placement, Invalid> {
    let selector = message.cluster_selector.as_ref().map(convert::selector).transpose();
    let spread = |spread: &pb::ClusterSpread| {
        let key = at("spec.spread.topologyKey", convert::name(&spread.topology_key, "key"))?;
        Ok(Spread { topology_key: key, max_skew: spread.max_skew })
    };
    let placement = Placement {
        namespace: at("metadata.namespace", convert::name(&message.namespace, "namespace"))?,
        name: at("metadata.name", convert::name(&message.name, "name"))?,
        selector: at("spec.clusterSelector", selector)?.unwrap_or_default(),
        tolerations: at("spec.tolerations", tolerations(&message.tolerations))?,
        number_of_clusters: message.number_of_clusters,
        failover: message.failover_seconds.map(Duration::from_secs),
        spread: message.spread.as_ref().map(spread).transpose()?,
        workload: message.workload.as_ref().map(workload).transpose()?,
        previous: shares(&message.previous),
        previous_basis: message.previous_basis.clone(),
    };
    placement.validate().map(|()| placement)
}

fn tolerations(
    rules: &[pb::ClusterToleration],
) -> Result<Vec<ClusterToleration>, convert::Invalid> {
    convert::list(rules, MAX_LIST_ITEMS, "tolerations", |rule| {
        let toleration = convert::tolerations(rule.toleration.as_slice())?.pop();
        let toleration = toleration.ok_or_else(|| convert::Invalid::new("an entry is empty"))?;
        Ok(ClusterToleration { toleration, period: rule.seconds.map(Duration::from_secs) })
    })
}

fn workload(message: &pb::Workload) -> Result<Workload, Invalid> {
    use pb::workload::Division as Wire;
    let division = match Wire::try_from(message.division) {
        Ok(Wire::Divided) => Ok(Division::Divided),
        Ok(Wire::Duplicated) => Ok(Division::Duplicated),
        Ok(Wire::Packed) => Ok(Division::Packed),
        Err(_) => Err(convert::Invalid::unknown("division", message.division)),
    };
    Ok(Workload {
        replicas: message.replicas,
        division: at("spec.workload.division", division)?,
        weights: message.weights.iter().map(|(name, weight)| (Name::new(name), *weight)).collect(),
        gang: message.gang,
        template: at("spec.workload.template", template(message))?,
    })
}

fn template(message: &pb::Workload) -> Result<Template, convert::Invalid> {
    let profile = message.template.as_ref().ok_or_else(|| convert::Invalid::new("is required"))?;
    let group = |group: &String| convert::name(group, "group");
    Ok(Template {
        profile: convert::profile(profile)?,
        application: convert::name(&message.application, "application")?,
        queue: convert::name(&message.queue, "queue")?,
        user: convert::optional(&message.user, "user")?.unwrap_or(Name::new_static("nobody")),
        groups: convert::list(&message.groups, MAX_LIST_ITEMS, "groups", group)?,
        any_namespace: message.any_namespace,
    })
}

pub(super) fn shares(messages: &[pb::ClusterShare]) -> Vec<Share> {
    let share = |message: &pb::ClusterShare| Share {
        cluster: Name::new(&message.cluster_name),
        replicas: message.replicas,
    };
    messages.iter().map(share).collect()
}

pub(super) fn fleet(list: pb::ClusterList) -> Fleet {
    Fleet {
        members: list.clusters.into_iter().map(member).collect(),
        unlisted_silence: Duration::from_millis(list.unlisted_silent_millis),
        unreachable_peers: list.unreachable_peers,
    }
}

fn member(message: pb::MemberCluster) -> Member {
    use pb::member_cluster::Health as Wire;
    let health = match message.health() {
        Wire::Ready => Health::Ready,
        Wire::Syncing => Health::Syncing,
        Wire::Disconnected => Health::Disconnected,
        Wire::Unreachable | Wire::Unspecified => Health::Unreachable,
    };
    let taint = |aged: &pb::ClusterTaint| {
        let taint = convert::taints(aged.taint.as_slice()).ok()?.pop()?;
        Some((taint, Duration::from_millis(aged.age_millis)))
    };
    let pb::ClusterRoom { keeps, holds, shortage } = message.room.unwrap_or_default();
    Member {
        name: message.name.into(),
        labels: message.labels.into_iter().collect(),
        taints: message.taints.iter().filter_map(taint).collect(),
        health,
        silence: Duration::from_millis(message.silent_millis),
        room: Room { keeps, holds, shortage },
    }
}

pub(super) fn room_message(Room { keeps, holds, shortage }: Room) -> pb::ClusterRoom {
    pb::ClusterRoom { keeps, holds, shortage }
}

pub(super) fn refusal(asked: &pb::Placement, error: &Invalid) -> pb::PlacementDecision {
    let (previous, basis) = (shares(&asked.previous), asked.previous_basis.clone());
    decision_message(asked, Decision::invalid(error, previous, basis))
}

pub(super) fn decision_message(asked: &pb::Placement, decision: Decision) -> pb::PlacementDecision {
    use pb::placement_decision::State as Wire;
    let state = match decision.state {
        State::Satisfied => Wire::Satisfied,
        State::Partial => Wire::Partial,
        State::Empty => Wire::Empty,
        State::Stale => Wire::Stale,
        State::Invalid => Wire::Invalid,
    };
    let clusters = decision.clusters.into_iter().map(|share| pb::ClusterShare {
        cluster_name: share.cluster.into(),
        replicas: share.replicas,
    });
    let passed_over = decision.passed_over.into_iter().map(|other| pb::PassedOver {
        cluster_name: other.cluster.into(),
        reason: format!("{:?}", other.reason),
        message: other.message,
    });
    pb::PlacementDecision {
        namespace: asked.namespace.clone(),
        name: asked.name.clone(),
        state: state.into(),
        message: decision.message,
        clusters: clusters.collect(),
        passed_over: passed_over.collect(),
        basis: decision.basis,
    }
}
