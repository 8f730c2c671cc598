//! One obstacle in words, with the names and amounts that go with it.

use std::cmp::Reverse;

use super::both;
use super::case::Case;
use super::words::{self, list, plural, quantity};
use crate::cluster::judge::ports_clash;
use crate::cluster::nodes::matching::{keeps_out, meets};
use crate::cluster::obstacle::Obstacle;
use crate::cluster::storage::{ClaimFault, disks_conflict};
use crate::cluster::{NodeSet, members};
use crate::ids::{NodeId, ResourceId};
use crate::model::{Amount, Name};

pub(super) fn fault(fault: &ClaimFault) -> String {
    match fault {
        ClaimFault::Missing(claim) => {
            format!(
                "The pod's claim {claim} does not exist. Create it, or correct its name in the pod."
            )
        }
        ClaimFault::NotYetCreated(claim) => format!(
            "The claim {claim} for the pod's ephemeral volume has not been created yet. If this lasts, check kube-controller-manager."
        ),
        ClaimFault::Lost { claim, volume } | ClaimFault::VolumeMissing { claim, volume } => {
            format!(
                "The pod's claim {claim} is bound to volume {volume}, which does not exist. Restore the volume, or create the claim afresh."
            )
        }
        ClaimFault::Deleting(claim) => {
            format!(
                "The pod's claim {claim} is being deleted. Create it again once it is gone, or use another."
            )
        }
        ClaimFault::NotOwned { claim, .. } => format!(
            "The pod's ephemeral volume needs the name {claim}, which another claim has. Delete that claim, or rename the volume."
        ),
        ClaimFault::Unbound { claim, class, .. } if class.is_empty() => {
            format!(
                "The pod's claim {claim} is not bound and has no storage class. Create a volume for it, or give it a class."
            )
        }
        ClaimFault::Unbound { claim, class, class_exists: false } => format!(
            "The pod's claim {claim} is not bound, and its storage class {class} does not exist. Create the class, or a volume for the claim."
        ),
        ClaimFault::Unbound { claim, class, .. } => format!(
            "The pod's claim {claim} is not bound yet. If this lasts, check the claim's events and the provisioner of class {class}."
        ),
    }
}

/// What to do about an obstacle on nodes that are otherwise meant for the pod.
pub(super) fn advice(obstacle: Obstacle) -> &'static str {
    match obstacle {
        Obstacle::Insufficient(ResourceId::PODS) => "Wait for pods to finish, or add a node.",
        Obstacle::Insufficient(_) => "Wait for pods to finish, lower the request, or add a node.",
        Obstacle::Port => "Use another host port, or add a node.",
        Obstacle::DiskInUse | Obstacle::ClaimInUse => {
            "The pod can start once the other one has gone."
        }
        Obstacle::AttachLimit => "Wait for volumes to be detached, or add a node.",
        Obstacle::Spread { unlabelled: true, .. } => {
            "Label the nodes, or correct the constraint's topologyKey."
        }
        Obstacle::Spread { .. } => "Make room in the emptiest domain, or relax the constraint.",
        Obstacle::Affinity => "Start such a pod, make room beside one, or relax the affinity.",
        _ => "Add a node where no such pod runs, or relax the anti-affinity.",
    }
}

impl Case<'_> {
    /// The detail in parentheses, unless node details are hidden.
    pub(super) fn aside(&self, detail: impl FnOnce() -> String) -> String {
        if self.hide_node_details { String::new() } else { format!(" ({})", detail()) }
    }

    /// The keys of the taints on `nodes`, commonest first.
    pub(super) fn taint_keys(&self, nodes: &NodeSet, transient: bool) -> Vec<(&Name, usize)> {
        let groups = self.taints.iter().filter(|(_, group)| group.transient == transient);
        let counted = groups.map(|(key, group)| (key, group.nodes.intersection_count(nodes)));
        let mut keys: Vec<_> = counted.filter(|(_, count)| *count > 0).collect();
        keys.sort_by_key(|(_, count)| Reverse(*count));
        keys
    }

    /// As in `pool=data`.
    pub(super) fn selection(&self) -> String {
        let rules = &self.shape.rules;
        let labels = (!rules.node_selector.is_empty()).then(|| words::labels(&rules.node_selector));
        let parts: Vec<String> = labels
            .into_iter()
            .chain(rules.required_nodes.as_ref().map(words::node_selector))
            .collect();
        parts.join(", with ")
    }

    pub(super) fn selector_name(&self) -> &'static str {
        match (self.shape.rules.node_selector.is_empty(), &self.shape.rules.required_nodes) {
            (_, None) => "node selector",
            (true, _) => "node affinity",
            (false, _) => "node selector and affinity",
        }
    }

    /// Where the bound volumes are, as in `zone=a`, and the claims that they belong to.
    pub(super) fn volume_places(&self) -> Option<(String, String)> {
        let (mut places, mut claims) = (Vec::new(), Vec::new());
        for bound in self.judge.volumes.iter().flat_map(|plan| &plan.bound) {
            let affinity = bound.volume.as_ref().and_then(|volume| volume.required_nodes.as_ref());
            let zones =
                bound.zones().map(|((key, _), zones)| format!("{key}={}", zones.join(" or ")));
            let before = places.len();
            let rewritten = bound.rewritten.as_ref().map(|it| {
                format!("{} where {} is migrated", words::node_selector(&it.nodes), it.plugin())
            });
            places.extend(
                affinity.map(words::node_selector).into_iter().chain(zones).chain(rewritten),
            );
            claims.extend((places.len() > before).then_some(&bound.claim));
        }
        places.sort();
        places.dedup();
        let noun = plural(claims.len(), "claim", "claims");
        (!places.is_empty()).then(|| (list(places), format!("{noun} {}", list(claims))))
    }

    /// A clause that is true of all of `nodes`, which the obstacle keeps the pod from.
    pub(super) fn clause(&self, obstacle: Obstacle, nodes: &NodeSet) -> String {
        let rules = &self.shape.rules;
        let neighbours = || {
            members(nodes)
                .flat_map(|node| &self.state.load(node).attached)
                .map(|pod| &self.state.pod_shape(*pod).rules)
        };
        match obstacle {
            Obstacle::Cordon => "the node is cordoned".to_owned(),
            Obstacle::Taint => "the node has a taint that the pod does not tolerate".to_owned(),
            Obstacle::Selector => {
                format!("the pod's {} asks for {}", self.selector_name(), self.selection())
            }
            Obstacle::Insufficient(resource) => self.shortage(resource, nodes),
            Obstacle::Port => {
                let taken = rules.ports.iter().filter(|ours| {
                    neighbours()
                        .flat_map(|other| &other.ports)
                        .any(|theirs| ports_clash(ours, theirs))
                });
                format!(
                    "another pod has host port {}",
                    list(taken.map(|port| format!("{}/{}", port.port, port.protocol)))
                )
            }
            Obstacle::DiskInUse => {
                let taken = rules.disks.iter().filter(|ours| {
                    neighbours()
                        .flat_map(|other| &other.disks)
                        .any(|theirs| disks_conflict(ours, theirs))
                });
                format!("another pod has disk {} mounted", list(taken.map(|disk| &disk.id)))
            }
            Obstacle::ClaimInUse => {
                let taken = self
                    .judge
                    .volumes
                    .iter()
                    .flat_map(|plan| &plan.exclusive)
                    .filter(|(_, in_use)| *in_use);
                format!(
                    "claim {} is ReadWriteOncePod and another pod uses it",
                    list(taken.map(|(claim, _)| claim))
                )
            }
            Obstacle::AttachLimit => {
                "the pod's volumes would pass the limit on attached volumes".to_owned()
            }
            Obstacle::VolumeAffinity | Obstacle::VolumeZone => {
                let (places, claims) = self.volume_places().unwrap_or_default();
                format!(
                    "the pod's volume ({claims}) ties it to {}",
                    if self.hide_node_details { "other nodes" } else { &places }
                )
            }
            Obstacle::VolumeMissing => {
                "the volume of one of the pod's claims does not exist".to_owned()
            }
            Obstacle::NoVolumeToBind => self.no_volume(),
            Obstacle::NoStorageCapacity => {
                format!("there is too little storage to provision {}", self.unbound_claims())
            }
            Obstacle::Spread { rule, unlabelled: true } => {
                format!(
                    "the label {}, which the pod's topology spread needs, is missing",
                    rules.spread[rule].topology_key
                )
            }
            Obstacle::Spread { rule, unlabelled: false } => {
                let rule = &rules.spread[rule];
                let pods = words::pods_matching(rule.selector.as_ref());
                let domains = if rule.min_domains > 1 {
                    format!(", minDomains {}", rule.min_domains)
                } else {
                    String::new()
                };
                format!(
                    "the topology spread of {pods} over {} would be too uneven (maxSkew {}{domains})",
                    rule.topology_key, rule.max_skew
                )
            }
            Obstacle::Affinity => format!(
                "the pod's affinity needs {}, and finds none",
                words::pod_terms(&rules.affinity)
            ),
            Obstacle::AntiAffinity => {
                format!(
                    "the pod's anti-affinity rules out running with {}",
                    words::pod_terms(&self.judge.peers.blocking_terms(obstacle, nodes))
                )
            }
            Obstacle::Repelled => {
                format!(
                    "a running pod's anti-affinity keeps out {}",
                    words::pod_terms(&self.judge.peers.blocking_terms(obstacle, nodes))
                )
            }
        }
    }

    fn shortage(&self, resource: ResourceId, nodes: &NodeSet) -> String {
        if resource == ResourceId::PODS {
            return "the limit on pods per node is reached".to_owned();
        }
        let name = self.state.resources.name(resource);
        let free = self.ranking.free(resource);
        let most =
            Amount { resource: name, value: nodes.ones().map(|node| free[node]).fold(0, i64::max) };
        let best = plural(nodes.count_ones(..), "the node", "the best");
        format!(
            "the pod needs {} and {best} has {most} free",
            quantity(name, self.shape.size.get(resource))
        )
    }

    fn unbound_claims(&self) -> String {
        list(self.judge.volumes.iter().flat_map(|plan| &plan.unbound).map(|unbound| {
            let size = Amount { resource: "storage", value: unbound.claim.bytes };
            format!("claim {} ({size} of class {})", unbound.name, unbound.claim.storage_class)
        }))
    }

    fn no_volume(&self) -> String {
        let mut unbound = self.judge.volumes.iter().flat_map(|plan| &plan.unbound);
        if let Some((claim, node)) =
            unbound.clone().find_map(|unbound| Some((&unbound.name, unbound.pinned_to.as_ref()?)))
        {
            return format!(
                "claim {claim} is being provisioned for one node{}",
                self.aside(|| node.to_string())
            );
        }
        let why = match unbound.all(|unbound| unbound.can_provision()) {
            true => "the class does not allow one to be provisioned there",
            false => "the class provisions none",
        };
        format!("no free volume suits {}, and {why}", self.unbound_claims())
    }

    pub(super) fn reasons_on(&self, id: NodeId) -> Vec<String> {
        let (node, mut only) = (self.state.node(id), self.state.no_nodes());
        only.insert(id.index());
        let mut reasons: Vec<String> = self.survey.fault.iter().map(fault).collect();
        for obstacle in self
            .survey
            .failing
            .iter()
            .filter(|(_, nodes)| !both(nodes, &only).is_clear())
            .map(|(obstacle, _)| *obstacle)
        {
            let mut clauses: Vec<String> = match obstacle {
                Obstacle::Taint => (node.taints.iter())
                    .filter(|taint| keeps_out(taint, &self.shape.rules.tolerations))
                    .map(|taint| format!("the pod does not tolerate the taint {taint}"))
                    .collect(),
                Obstacle::Selector => (self.demands.iter())
                    .filter(|demand| {
                        demand.failing.contains(id.index()) && !meets(&node.labels, &demand.rule)
                    })
                    .map(|demand| {
                        let has = node
                            .labels
                            .get(&demand.rule.key)
                            .map(|value| format!(", and the node has {value}"));
                        let asked = words::requirement(&demand.rule);
                        format!(
                            "the pod's {} asks for {asked}{}",
                            self.selector_name(),
                            has.unwrap_or_default()
                        )
                    })
                    .collect(),
                _ => Vec::new(),
            };
            if clauses.is_empty() {
                clauses.push(self.clause(obstacle, &only));
            }
            reasons.extend(clauses.iter().map(|clause| words::sentence(clause)));
        }
        reasons.dedup();
        reasons
    }
}
