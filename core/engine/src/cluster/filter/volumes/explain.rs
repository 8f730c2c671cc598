//! Why a pod's volumes rule nodes out, and what would let it in.

use super::attach;
use super::plan::{ClaimFault, VolumeCheck};
use super::reason::Reason;
use crate::cluster::framework::words::{self, capitalised, list, plural};
use crate::cluster::framework::*;
use crate::cluster::state::{NodeSet, keep, members};
use crate::model::{Amount, Name};

impl Explain for VolumeCheck<'_> {
    type Reason = Reason;

    fn survey(&self, case: Case) -> Failing<Reason> {
        if self.lacks_only_free_volumes() && !case.state.present.is_clear() {
            return [(Reason::NoVolumeToBind, case.state.all_nodes())].into();
        }
        case.survey_each(|node, held, mut sink| self.check(case.state, node, held, &mut sink))
    }

    fn wording(&self, _: Case, reason: Reason) -> Wording {
        let in_use =
            |funnel| Nature::passing(funnel, "The pod can start once the other one has gone.");
        let binding = |tally| Wording::new(tally, Nature::Lasting).counted(Counted::Together);
        match reason {
            Reason::Fault => {
                let tally: String = self.plan.fault.iter().map(ClaimFault::tally).collect();
                Wording::new(tally, Nature::Fault { funnel: "volume claims" })
                    .counted(Counted::Instead)
            }
            Reason::DiskInUse => {
                Wording::new("node(s) had no available disk", in_use("disk conflicts"))
            }
            Reason::ClaimInUse => Wording::new(
                "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod",
                in_use("ReadWriteOncePod"),
            ),
            Reason::AttachLimit => {
                let advice = "Wait for volumes to be detached, or add a node.";
                let nature = Nature::passing("volume attach limit", advice);
                Wording::new("node(s) exceed max volume count", nature)
            }
            Reason::NoDriver(volume) => {
                let driver = self.plan.handles[volume].csi_driver();
                Wording::new(
                    format!("{driver} CSI driver is not installed on the node"),
                    Nature::Lasting,
                )
            }
            Reason::Affinity => binding("node(s) didn't match PersistentVolume's node affinity"),
            Reason::NoVolumeToBind => {
                binding("node(s) didn't find available persistent volumes to bind")
            }
            Reason::NoCapacity => binding("node(s) did not have enough free storage"),
            Reason::VolumeMissing => {
                binding("node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)")
            }
            Reason::Zone => Wording::new("node(s) had no available volume zone", Nature::Lasting),
        }
    }

    fn clauses(&self, case: Case, reason: Reason, nodes: &NodeSet) -> Vec<String> {
        vec![match reason {
            Reason::Fault => self.plan.fault.iter().map(ClaimFault::advice).collect(),
            Reason::DiskInUse => {
                let neighbours = || members(nodes).flat_map(|node| self.storage.users.on(node));
                let taken = self.shape.rules.disks.iter().filter(|ours| {
                    let mut theirs =
                        neighbours().flat_map(|it| &case.state.pod_shape(*it).rules.disks);
                    theirs.any(|theirs| attach::conflict(ours, theirs))
                });
                format!("another pod has disk {} mounted", list(taken.map(|disk| &disk.id)))
            }
            Reason::ClaimInUse => {
                let claims = list(self.claims_in_use());
                format!("claim {claims} is ReadWriteOncePod and another pod uses it")
            }
            Reason::AttachLimit => {
                "the pod's volumes would pass the limit on attached volumes".to_owned()
            }
            Reason::NoDriver(volume) => {
                format!(
                    "the CSI driver {} is not installed",
                    self.plan.handles[volume].csi_driver()
                )
            }
            Reason::Affinity | Reason::Zone => {
                let (claims, places) = self.places().unwrap_or_default();
                let places = if case.hidden.node_details { "other nodes" } else { &places };
                format!("the pod's volume ({claims}) ties it to {places}")
            }
            Reason::NoVolumeToBind => self.no_volume(case),
            Reason::NoCapacity => {
                format!("there is too little storage to provision {}", self.unbound_claims())
            }
            Reason::VolumeMissing => {
                "the volume of one of the pod's claims does not exist".to_owned()
            }
        }]
    }

    fn stages<'a>(&'a self, case: Case<'a>, failing: &'a Failing<Reason>) -> Vec<Stage<'a>> {
        let tie = |(claims, place)| Tie { subject: format!("volume ({claims})"), place };
        vec![Stage {
            kind: StageKind::Location,
            failing: out_of_reach(failing),
            funnel: Some("volume placement"),
            tie: self.places().map(tie),
            story: Box::new(move |reached| self.story(case, failing, reached)),
            others: Box::new(|_| "cannot have the pod's volumes".to_owned()),
        }]
    }

    fn fixes<'a>(&'a self, case: Case<'a>, failing: &'a Failing<Reason>) -> Vec<Fix<'a>> {
        let (state, mut fixes) = (case.state, Vec::new());
        let without = |claim, nodes: &_| Fix::by(nodes, Effort::DoWithout, drop_claim(claim));
        let unusable = self.plan.fault.iter().map(ClaimFault::claim).chain(self.claims_in_use());
        fixes.extend(unusable.map(|claim| without(claim, &state.present).leading()));
        for bound in &self.plan.bound {
            let mut beyond = out_of_reach(failing);
            keep(&mut beyond, |node| !bound.serves(self.storage, state.node(node)));
            fixes.push(without(&bound.claim, &beyond).leading());
        }
        for (reason, nodes) in failing {
            let change = match reason {
                Reason::DiskInUse => {
                    let text = "do without the disks named in the pod";
                    Some(Change::to_rules(text, |rules| rules.disks.clear()))
                }
                Reason::AttachLimit
                | Reason::NoDriver(_)
                | Reason::NoVolumeToBind
                | Reason::NoCapacity => {
                    let claims = &self.shape.rules.claims;
                    (claims.len() == 1).then(|| drop_claim(&claims[0].name))
                }
                // These were taken claim by claim.
                Reason::Fault
                | Reason::ClaimInUse
                | Reason::Affinity
                | Reason::VolumeMissing
                | Reason::Zone => continue,
            };
            fixes.push(Fix::by(nodes, Effort::DoWithout, change));
        }
        fixes
    }
}

/// Finds the nodes that fail for a lasting reason.
fn out_of_reach(failing: &Failing<Reason>) -> NodeSet {
    failing.range(Reason::NoDriver(0)..).fold(NodeSet::new(), |all, (_, nodes)| &all | nodes)
}

fn drop_claim(claim: &Name) -> Change {
    let claim = claim.clone();
    Change::to_rules(format!("do without the volume of claim {claim}"), move |rules| {
        rules.claims.retain(|used| used.name != claim);
    })
}

impl VolumeCheck<'_> {
    fn claims_in_use(&self) -> impl Iterator<Item = &Name> {
        self.plan.exclusive.iter().filter(|(_, in_use)| *in_use).map(|(claim, _)| claim)
    }

    /// Names the claims whose volumes are somewhere, and where, as in `zone=a`.
    fn places(&self) -> Option<(String, String)> {
        let (mut claims, mut places) = (Vec::new(), Vec::new());
        for bound in &self.plan.bound {
            let before = places.len();
            let affinity = bound.volume.as_ref().and_then(|volume| volume.required_nodes.as_ref());
            places.extend(affinity.map(words::node_selector));
            places.extend(bound.zones().map(|((key, _), it)| format!("{key}={}", it.join(" or "))));
            places.extend(bound.rewritten.as_ref().map(|it| {
                format!("{} where {} is migrated", words::node_selector(&it.nodes), it.plugin())
            }));
            claims.extend((places.len() > before).then_some(&bound.claim));
        }
        places.sort();
        places.dedup();
        let noun = plural(claims.len(), "claim", "claims");
        (!places.is_empty()).then(|| (format!("{noun} {}", list(claims)), list(places)))
    }

    fn unbound_claims(&self) -> String {
        list(self.plan.unbound.iter().map(|unbound| {
            let size = Amount { resource: "storage", value: unbound.claim.bytes };
            format!("claim {} ({size} of class {})", unbound.name, unbound.claim.storage_class)
        }))
    }

    fn no_volume(&self, case: Case) -> String {
        let unbound = || self.plan.unbound.iter();
        if let Some((claim, node)) =
            unbound().find_map(|it| Some((&it.name, it.pinned_to.as_ref()?)))
        {
            let node = case.aside(|| node.to_string());
            return format!("claim {claim} is being provisioned for one node{node}");
        }
        let why = match unbound().all(|unbound| unbound.can_provision()) {
            true => "the class does not allow one to be provisioned there",
            false => "the class provisions none",
        };
        format!("no free volume suits {}, and {why}", self.unbound_claims())
    }

    fn story(&self, case: Case, failing: &Failing<Reason>, reached: &Reached) -> Diagnosis {
        let met =
            failing.range(Reason::NoDriver(0)..).filter(|it| !it.1.is_disjoint(reached.nodes));
        let reasons: Vec<Reason> = met.map(|(reason, _)| *reason).collect();
        let is_tied = reasons.iter().all(|it| matches!(it, Reason::Affinity | Reason::Zone));
        let is_reachable = !case.state.present.is_subset(&out_of_reach(failing));
        if let ([_, other], ties) = (&reached.ties.0[..], &reached.ties.1)
            && is_tied
            && is_reachable
        {
            let text = format!(
                "{}; no node satisfies both, so the two conflict. Change the {other}, or add a node that satisfies both.",
                capitalised(ties),
            );
            return Diagnosis::new(reasons, text);
        }
        let mut clauses: Vec<String> =
            reasons.iter().flat_map(|reason| self.clauses(case, *reason, reached.nodes)).collect();
        clauses.dedup();
        let advice = match is_tied {
            true => "Add a node there, or use another volume.",
            false if matches!(reasons[..], [Reason::NoDriver(_)]) => {
                "Install the driver on a node."
            }
            false => "Add a volume or storage for it, or change the claim.",
        };
        let (scope, why) =
            (if is_reachable { "that the pod selects " } else { "" }, clauses.join("; "));
        Diagnosis::new(
            reasons,
            format!("No node {scope}can have the pod's volumes: {why}. {advice}"),
        )
    }
}

impl ClaimFault {
    /// Says it in kube-scheduler's words.
    fn tally(&self) -> String {
        match self {
            Self::Missing(claim) => format!("persistentvolumeclaim {claim:?} not found"),
            Self::NotYetCreated(claim) => format!(
                "waiting for ephemeral volume controller to create the persistentvolumeclaim {claim:?}"
            ),
            Self::Lost { claim, volume } => format!(
                "persistentvolumeclaim {claim:?} bound to non-existent persistentvolume {volume:?}"
            ),
            Self::Deleting(claim) => format!("persistentvolumeclaim {claim:?} is being deleted"),
            Self::NotOwned { namespace, claim, pod } => format!(
                "PVC {namespace}/{claim} was not created for pod {namespace}/{pod} (pod is not owner)"
            ),
            Self::Unbound { .. } => "pod has unbound immediate PersistentVolumeClaims".to_owned(),
            Self::VolumeMissing { volume, .. } => format!("persistentvolume {volume:?} not found"),
        }
    }

    fn advice(&self) -> String {
        match self {
            Self::Missing(claim) => format!(
                "the pod's claim {claim} does not exist. Create it, or correct its name in the pod"
            ),
            Self::NotYetCreated(claim) => format!(
                "the claim {claim} for the pod's ephemeral volume has not been created yet. If this lasts, check kube-controller-manager"
            ),
            Self::Lost { claim, volume } | Self::VolumeMissing { claim, volume } => format!(
                "the pod's claim {claim} is bound to volume {volume}, which does not exist. Restore the volume, or create the claim afresh"
            ),
            Self::Deleting(claim) => format!(
                "the pod's claim {claim} is being deleted. Create it again once it is gone, or use another"
            ),
            Self::NotOwned { claim, .. } => format!(
                "the pod's ephemeral volume needs the name {claim}, which another claim has. Delete that claim, or rename the volume"
            ),
            Self::Unbound { claim, class, .. } if class.is_empty() => format!(
                "the pod's claim {claim} is not bound and has no storage class. Create a volume for it, or give it a class"
            ),
            Self::Unbound { claim, class, class_exists: false } => format!(
                "the pod's claim {claim} is not bound, and its storage class {class} does not exist. Create the class, or a volume for the claim"
            ),
            Self::Unbound { claim, class, .. } => format!(
                "the pod's claim {claim} is not bound yet. If this lasts, check the claim's events and the provisioner of class {class}"
            ),
        }
    }
}
