//! A pod's scheduling rules, as data.

use berth_proto::berth::v1::{self as pb, requirement::Operator, toleration::Comparison};
use bytes::Bytes;
use indexmap::IndexSet;

use super::selector::{labels, node_selector, node_term, one, selector, strings};
use super::shared::taint_effect;
use super::{devices, size, storage};
use crate::objects::{
    Affinity, ObjectMeta, Pod, PodAffinityTerm, PodSpec, SpreadConstraint, Toleration,
};

/// The distinct profiles of one batch, by their encoding, which is canonical because the maps are ordered.
#[derive(Debug, Default)]
pub struct Profiles {
    encoded: IndexSet<Bytes, foldhash::fast::RandomState>,
    bytes: usize,
}

impl Profiles {
    /// The profile's position in the batch, from 1.
    pub fn intern(&mut self, encoded: Bytes) -> u32 {
        let length = encoded.len();
        let (position, is_new) = self.encoded.insert_full(encoded);
        self.bytes += if is_new { length } else { 0 };
        position as u32 + 1
    }

    pub fn encoded_len(&self) -> usize {
        self.bytes
    }

    /// The profiles in order, leaving this empty for the next batch.
    pub fn take(&mut self) -> Vec<Bytes> {
        std::mem::take(self).encoded.into_iter().collect()
    }
}

/// Whether the pods are copies of one template, with no claim that is named for either. They then
/// have one profile.
pub(crate) fn share_profile(a: &Pod, b: &Pod) -> bool {
    let (ours, theirs) = (&a.metadata, &b.metadata);
    a.spec.is_shared_with(&b.spec)
        && a.status.is_shared_with(&b.status)
        && (&ours.namespace, &ours.labels) == (&theirs.namespace, &theirs.labels)
        && ours.owner_references == theirs.owner_references
        && a.spec.volumes.iter().all(|volume| volume.ephemeral.is_none())
        && a.spec.resource_claims.is_empty()
        && a.status.extended_claim.is_none()
}

/// Translates the pod's rules. What cannot be is named in `required_features`, so that the pod waits.
pub fn profile(pod: &Pod) -> pb::Profile {
    let Pod { metadata, spec, .. } = pod;
    let mut unsupported = unknown_rules(spec);
    let mut profile = pb::Profile {
        resources: Some(resources(pod, &mut unsupported)),
        namespace: metadata.namespace.as_str().into(),
        labels: labels(&metadata.labels),
        tolerations: (spec.tolerations.iter())
            .filter_map(|Toleration { key, operator, value, effect, .. }| {
                let refusal = |field| unsupported.push(format!("spec.tolerations.{field}"));
                toleration(key, operator, value, effect).map_err(refusal).ok()?
            })
            .collect(),
        node_selector: labels(&spec.node_selector),
        spread: (spec.topology_spread_constraints.iter())
            .map(|constraint| spread(constraint, metadata))
            .collect(),
        ports: host_ports(spec),
        claims: spec.volumes.iter().filter_map(|each| storage::claim_use(each, metadata)).collect(),
        disks: spec.volumes.iter().flat_map(storage::inline_disks).collect(),
        node_features: node_features(spec),
        replica_of: replica_of(metadata).unwrap_or_default(),
        stand_in: size::stand_in(spec),
        images: spec.init_containers.iter().chain(&spec.containers).map(|it| it.image.0).collect(),
        device_claims: devices::claim_uses(pod, &mut unsupported),
        required_features: unsupported,
        ..pb::Profile::default()
    };
    if let Some(affinity) = &spec.affinity {
        add_affinity(&mut profile, affinity, metadata);
    }
    profile
}

/// Names the fields within the pod's rules that Berth has never heard of.
fn unknown_rules(spec: &PodSpec) -> Vec<String> {
    let spread = spec.topology_spread_constraints.iter();
    let mut fields: Vec<_> = (spec.tolerations.iter())
        .flat_map(|it| it.unknown.under("spec.tolerations"))
        .chain(spread.flat_map(|it| it.unknown.under("spec.topologySpreadConstraints")))
        .collect();
    let Some(affinity) = &spec.affinity else { return fields };
    fields.extend(affinity.unknown.under("spec.affinity"));
    fields.extend(affinity.node_affinity.unknown.under("spec.affinity.nodeAffinity"));
    for (parent, pods) in [
        ("spec.affinity.podAffinity", &affinity.pod_affinity),
        ("spec.affinity.podAntiAffinity", &affinity.pod_anti_affinity),
    ] {
        let terms = pods.required.iter().chain(pods.preferred.iter().map(|it| &it.term));
        fields.extend(pods.unknown.under(parent));
        fields.extend(terms.flat_map(|term| term.unknown.under(parent)));
    }
    fields
}

/// Names the pod's owner, if it is of a kind whose replicas are spread by default.
fn replica_of(pod: &ObjectMeta) -> Option<String> {
    let owner = pod.controller()?;
    let is_spread = matches!(
        (owner.api_version.as_str(), owner.kind.as_str()),
        ("apps/v1", "ReplicaSet" | "StatefulSet") | ("v1", "ReplicationController")
    );
    is_spread.then(|| format!("{}/{}", owner.kind, owner.name))
}

/// Lists what the pod needs its node to declare, as Kubernetes infers it.
fn node_features(spec: &PodSpec) -> Vec<String> {
    let containers = || spec.containers.iter().chain(&spec.init_containers);
    let restarts_all = (containers().flat_map(|it| &it.restart_policy_rules))
        .any(|rule| rule.action == "RestartAllContainers");
    let has_mount_options = (containers().flat_map(|it| &it.volume_mounts))
        .any(|mount| !mount.bind_mount_options.is_empty());
    let features = [
        ("RestartAllContainersOnContainerExits", restarts_all),
        ("UserNamespacesHostNetworkSupport", spec.host_network && spec.host_users == Some(false)),
        ("VolumeBindMountOptions", has_mount_options),
    ];
    features.into_iter().filter(|(_, is_needed)| *is_needed).map(|(name, _)| name.into()).collect()
}

fn resources(pod: &Pod, unsupported: &mut Vec<String>) -> berth_proto::si::v1::Resource {
    let requests = size::pod_requests(pod);
    let amounts = requests.iter().filter_map(|(name, &quantity)| {
        size::amount(name, quantity)
            .map_err(|cause| unsupported.push(format!("resources.requests[{name}] ({cause})")))
            .ok()
    });
    amounts.filter(|&(_, amount)| amount > 0).chain([("pods", 1)]).collect()
}

/// Translates a pod's or a request's toleration. `None` if it is for an effect that bars nothing.
/// The error is the field that cannot be honoured.
pub(super) fn toleration(
    key: &str,
    operator: &str,
    value: &str,
    effect: &str,
) -> Result<Option<pb::Toleration>, String> {
    let comparison = match operator {
        "" | "Equal" | "Exists" => Comparison::Equal,
        "Gt" => Comparison::Greater,
        "Lt" => Comparison::Less,
        other => return Err(format!("operator={other}")),
    };
    let (key, value) = (key.into(), (operator != "Exists").then(|| value.into()));
    let effect =
        if effect.is_empty() { Some(pb::TaintEffect::Unspecified) } else { taint_effect(effect) };
    Ok(effect.map(|effect| pb::Toleration {
        key,
        value,
        effect: effect.into(),
        comparison: comparison.into(),
    }))
}

fn add_affinity(profile: &mut pb::Profile, affinity: &Affinity, pod: &ObjectMeta) {
    let Affinity { node_affinity: nodes, pod_affinity: near, pod_anti_affinity: apart, .. } =
        affinity;
    profile.required_nodes = nodes.required.as_ref().map(node_selector);
    profile.preferred_nodes = (nodes.preferred.iter())
        .map(|each| pb::PreferredNodes {
            weight: each.weight,
            term: Some(node_term(&each.preference)),
        })
        .collect();
    profile.affinity = near.required.iter().map(|term| pod_term(term, pod)).collect();
    profile.anti_affinity = apart.required.iter().map(|term| pod_term(term, pod)).collect();
    for (preferred, sign) in [(&near.preferred, 1), (&apart.preferred, -1)] {
        profile.preferred_pods.extend(preferred.iter().map(|each| pb::PreferredPods {
            weight: each.weight.saturating_mul(sign),
            term: Some(pod_term(&each.term, pod)),
        }));
    }
}

fn pod_term(term: &PodAffinityTerm, pod: &ObjectMeta) -> pb::PodTerm {
    let mut selected = term.label_selector.as_ref().map(selector);
    if let Some(pb::Selector { requirements }) = &mut selected {
        for added in own_labels(&term.match_label_keys, Operator::In, pod) {
            // The API server merges these once, at creation, and a later relabelling changes nothing.
            let merged = |old: &pb::Requirement| old.key == added.key;
            if !requirements.iter().any(merged) {
                requirements.push(added);
            }
        }
        merge(requirements, own_labels(&term.mismatch_label_keys, Operator::NotIn, pod));
    }
    let mut namespaces = strings(&term.namespaces);
    if namespaces.is_empty() && term.namespace_selector.is_none() {
        namespaces.push(pod.namespace.as_str().into());
    }
    pb::PodTerm {
        selector: selected,
        namespaces,
        namespace_selector: term.namespace_selector.as_ref().map(selector),
        topology_key: term.topology_key.as_str().into(),
    }
}

fn spread(constraint: &SpreadConstraint, pod: &ObjectMeta) -> pb::Spread {
    let mut selected = constraint.label_selector.as_ref().map(selector);
    if let Some(pb::Selector { requirements }) = &mut selected {
        merge(requirements, own_labels(&constraint.match_label_keys, Operator::In, pod));
    }
    pb::Spread {
        selector: selected,
        topology_key: constraint.topology_key.as_str().into(),
        max_skew: constraint.max_skew.max(1).unsigned_abs(),
        min_domains: constraint.min_domains.unwrap_or(0).max(0).unsigned_abs(),
        preferred: constraint.when_unsatisfiable == "ScheduleAnyway",
        ignore_node_affinity: constraint.node_affinity_policy == "Ignore",
        honor_taints: constraint.node_taints_policy == "Honor",
    }
}

/// A requirement on the pod's own value of each key that it has.
fn own_labels(
    keys: &[smol_str::SmolStr],
    operator: Operator,
    pod: &ObjectMeta,
) -> impl Iterator<Item = pb::Requirement> {
    keys.iter().filter_map(move |key| Some(one(key, operator, pod.labels.get(key)?)))
}

fn merge(requirements: &mut Vec<pb::Requirement>, more: impl Iterator<Item = pb::Requirement>) {
    for added in more {
        if !requirements.contains(&added) {
            requirements.push(added);
        }
    }
}

/// Lists the ports held while the pod runs, by when its plain init containers have ended.
fn host_ports(spec: &PodSpec) -> Vec<pb::HostPort> {
    let sidecars = spec.init_containers.iter().filter(|container| container.is_sidecar());
    let ports = sidecars.chain(&spec.containers).flat_map(|container| &container.ports);
    ports
        .filter_map(|port| {
            let implied = spec.host_network && port.host_port == 0;
            let number = if implied { port.container_port } else { port.host_port };
            (number > 0).then(|| pb::HostPort {
                ip: port.host_ip.as_str().into(),
                protocol: port.protocol.as_str().into(),
                port: number.unsigned_abs(),
            })
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::translate::from_yaml;

    fn profile_of(spec: &str) -> pb::Profile {
        let metadata = "{name: p, namespace: ns, uid: u, labels: {rev: two, team: a}}";
        profile(&from_yaml(&format!("{{metadata: {metadata}, spec: {{{spec}}}}}")))
    }

    #[test]
    fn tolerations_that_share_a_key_all_survive() {
        let profile = profile_of(
            "tolerations: [{key: dedicated, value: ml}, {key: dedicated, value: etl},
                           {key: dedicated, operator: Exists, effect: NoExecute}]",
        );
        let values: Vec<_> = profile.tolerations.iter().map(|each| each.value.as_deref()).collect();
        assert_eq!(values, [Some("ml"), Some("etl"), None]);
        assert_eq!(profile.tolerations[2].effect(), pb::TaintEffect::NoExecute);
    }

    #[test]
    fn label_keys_merge_once() {
        let term = |expressions: &str| {
            profile_of(&format!(
                "affinity: {{podAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [
                   {{labelSelector: {{matchExpressions: [{expressions}]}},
                     matchLabelKeys: [rev, absent], mismatchLabelKeys: [team]}}]}}}}"
            ))
            .affinity
            .remove(0)
        };
        let written = term("");
        let expected = [one("rev", Operator::In, "two"), one("team", Operator::NotIn, "a")];
        assert_eq!(written.selector.as_ref().unwrap().requirements, expected);
        assert_eq!(written.namespaces, ["ns"]);
        let stored =
            "{key: rev, operator: In, values: [two]}, {key: team, operator: NotIn, values: [a]}";
        assert_eq!(term(stored), written);

        let spread = |selector| {
            let constraint = format!("{{labelSelector: {selector}, matchLabelKeys: [rev]}}");
            profile_of(&format!("topologySpreadConstraints: [{constraint}]")).spread.remove(0)
        };
        assert_eq!(spread("{}"), spread("{matchLabels: {rev: two}}"));
        assert_eq!(spread("null").selector, None);
    }

    #[test]
    fn host_ports_are_those_held_while_the_pod_runs() {
        let containers = "initContainers: [{ports: [{hostPort: 1}]},
                              {restartPolicy: Always, ports: [{hostPort: 2}]}],
                          containers: [{ports: [{containerPort: 3}]}]";
        let ports = |spec: &str| -> Vec<u32> {
            profile_of(spec).ports.iter().map(|port| port.port).collect()
        };
        assert_eq!(ports(containers), [2]);
        assert_eq!(ports(&format!("hostNetwork: true, {containers}")), [2, 3]);
    }

    #[test]
    fn volumes_become_claims_and_disks() {
        let profile = profile_of(
            "volumes: [{name: a, persistentVolumeClaim: {claimName: data}}, {name: b, ephemeral: {}},
                       {name: c, awsElasticBlockStore: {volumeID: 'aws://zone/vol-1'}},
                       {name: d, rbd: {image: i}}, {name: e, emptyDir: {}}]",
        );
        let claims: Vec<_> = profile.claims.iter().map(|c| (&*c.name, &*c.owner_uid)).collect();
        assert_eq!(claims, [("data", ""), ("p-b", "u")]);
        let disks: Vec<_> = profile.disks.iter().map(|disk| (&*disk.id, &*disk.driver)).collect();
        assert_eq!(disks, [("aws://zone/vol-1", ""), ("vol-1", "ebs.csi.aws.com"), ("rbd/i", "")]);
    }

    #[test]
    fn what_cannot_be_honoured_is_named() {
        for (spec, feature) in [
            ("resourceClaims: [{name: gpu}]", "spec.resourceClaims"),
            ("affinity: {rackAffinity: {}}", "spec.affinity.rackAffinity"),
            ("topologySpreadConstraints: [{maxPods: 2}]", "spec.topologySpreadConstraints.maxPods"),
            ("tolerations: [{key: sla, operator: In}]", "spec.tolerations.operator=In"),
            ("containers: [{resources: {requests: {cpu: 1E}}}]", "resources.requests[cpu]"),
        ] {
            assert!(profile_of(spec).required_features[0].starts_with(feature), "{spec}");
        }
    }

    #[test]
    fn alike_pods_share_a_profile() {
        let mut profiles = Profiles::default();
        let specs = ["", "nodeSelector: {a: b}", "", "nodeSelector: {a: b}"];
        let encoded = |spec| profile_of(spec).encode_to_vec().into();
        assert_eq!(specs.map(|spec| profiles.intern(encoded(spec))), [1, 2, 1, 2]);
        assert_eq!(profiles.take().len(), 2);
        assert_eq!(profiles.intern(encoded(specs[1])), 1);
    }

    #[test]
    fn copies_of_a_template_share_a_profile_only_if_theirs_are_equal() {
        let edits: [fn(&mut Pod); 6] = [
            |pod| (pod.metadata.name, pod.metadata.uid) = ("q".into(), "v".into()),
            |pod| pod.metadata.namespace = "other".into(),
            |pod| pod.metadata.labels.insert("a", "b"),
            |pod| pod.metadata.owner_references.to_mut().clear(),
            |pod| pod.spec.node_selector.insert("a", "b"),
            |pod| pod.metadata.annotations.insert("a", "b"),
        ];
        let owner = "{apiVersion: apps/v1, kind: ReplicaSet, name: r, controller: true}";
        let mut shared = 0;
        for rest in [
            "spec: {volumes: [{name: a, persistentVolumeClaim: {claimName: data}}]}",
            "spec: {volumes: [{name: a, ephemeral: {}}]}",
            "spec: {resourceClaims: [{name: gpu, resourceClaimName: c}]}",
            "spec: {nodeName: n1}, status: {extendedResourceClaimStatus: {resourceClaimName: c}}",
        ] {
            let metadata = format!("{{name: p, uid: u, ownerReferences: [{owner}]}}");
            let pod: Pod = from_yaml(&format!("{{metadata: {metadata}, {rest}}}"));
            for edit in edits {
                let mut copy = pod.clone();
                edit(&mut copy);
                if share_profile(&pod, &copy) {
                    assert_eq!(profile(&pod), profile(&copy), "{rest}");
                    shared += 1;
                }
            }
        }
        assert_eq!(shared, 2);
    }
}
