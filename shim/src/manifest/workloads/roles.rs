//! The pods of the workloads that have an adapter, and which of them wait for which.

use foldhash::{HashMap, HashSet};
use smol_str::{SmolStr, format_smolstr};

use super::{Maker, Orphans, REVISION_HASH, blank, is_active, reference_to, revision};
use crate::gangs::GANG;
use crate::manifest::input::{Input, Key, PodEntry, Wait};
use crate::manifest::{LoadError, volumes};
use crate::objects::workloads::{Adapter, Role, Until, checked_roles, lineage};
use crate::objects::{ClaimSource, Kind, Object, ObjectMeta, Pod, Volume};

/// A role's pods in the input, each with its rank.
type Members<'a> = Vec<(Option<u32>, &'a Pod)>;

fn top_of<'a>(metadata: &ObjectMeta, input: &'a Input) -> Option<&'a Object> {
    lineage(metadata, |kind, name| input.objects.get(kind, &metadata.namespace, name)).top
}

fn key(object: &Object) -> Key {
    (object.kind(), object.metadata().namespace.clone(), object.metadata().name.clone())
}

pub(super) fn pods_by_workload(input: &Input) -> HashMap<Key, Vec<&Pod>> {
    let mut owned: HashMap<_, Vec<&Pod>> = HashMap::default();
    for PodEntry { pod, .. } in &input.pods {
        top_of(&pod.metadata, input)
            .into_iter()
            .for_each(|it| owned.entry(key(it)).or_default().push(pod));
    }
    owned
}

pub(super) fn make_all(
    kinds: &[Kind],
    input: &Input,
    owned: &HashMap<Key, Vec<&Pod>>,
    orphans: &Orphans,
    maker: &mut Maker,
) -> Result<(), LoadError> {
    for object in kinds.iter().flat_map(|kind| input.objects.all(*kind)) {
        let (Some(adapter), metadata) = (object.adapter(), object.metadata()) else { continue };
        let (traits, kind, name) = (adapter.traits(), object.kind().name(), &metadata.name);
        if metadata.is_deleting() || traits.has_ended || top_of(metadata, input).is_some() {
            continue;
        }
        let roles = match checked_roles(adapter) {
            Ok(roles) if !traits.is_suspended => roles,
            unusable => {
                let why = unusable
                    .map_or_else(|it| format!("cannot be read ({it})"), |_| "is suspended".into());
                maker.remarks.push(format!("{kind} {name} {why}, and gives no pods"));
                continue;
            }
        };
        let mut existing = owned.get(&key(object)).cloned().unwrap_or_default();
        let selector = match object {
            Object::Job(job) => Some(&job.spec.selector),
            Object::StatefulSet(set) => Some(&set.spec.selector),
            _ => None,
        };
        if let Some((selector, role)) = selector.zip(roles.first()) {
            existing.extend(orphans.of(metadata, selector.as_ref(), &role.template, false));
        }
        let order = input.orders.get(&key(object)).copied().unwrap_or_default();
        let workload = Workload { object, adapter, roles, existing, order };
        workload.make(traits.copies.unwrap_or(1), maker)?;
    }
    Ok(())
}

struct Workload<'a> {
    object: &'a Object,
    adapter: &'a dyn Adapter,
    roles: Vec<Role<'a>>,
    existing: Vec<&'a Pod>,
    order: usize,
}

impl Workload<'_> {
    fn make(&self, copies: u32, maker: &mut Maker) -> Result<(), LoadError> {
        let (kind, metadata) = (self.object.kind().name(), self.object.metadata());
        let mut members: HashMap<(u32, SmolStr), Members> = HashMap::default();
        for pod in &self.existing {
            let Some(position) = self.adapter.position(pod) else { continue };
            members.entry((position.copy, position.role)).or_default().push((position.rank, pod));
        }
        let size: usize = self.roles.iter().map(|role| role.count as usize).sum();
        let total = size.saturating_mul(copies as usize).saturating_sub(self.existing.len());
        maker.check_room(kind, metadata, total)?;
        for copy in 0..copies {
            let members =
                |role: &Role| members.get(&(copy, role.name.clone())).map_or(&[][..], |it| it);
            // For each role, the UIDs of its pods, and of the new ones that come first.
            let made: Vec<_> =
                self.roles.iter().map(|it| self.make_role(copy, it, members(it), maker)).collect();
            for (role, (_, first)) in
                self.roles.iter().zip(&made).filter(|it| members(it.0).is_empty())
            {
                let mut wait = Wait { pods: first.clone(), ..Wait::default() };
                for (name, until) in &role.after {
                    let pods =
                        self.roles.iter().zip(&made).filter(|(other, _)| other.name == *name);
                    let pods = pods.flat_map(|(_, (all, _))| all.iter().cloned());
                    wait.awaited.extend(pods.clone());
                    wait.completing.extend(pods.filter(|_| *until == Until::Complete));
                }
                maker
                    .waits
                    .extend(Some(wait).filter(|it| !it.awaited.is_empty() && !it.pods.is_empty()));
            }
        }
        Ok(())
    }

    /// Makes the pods that the role lacks. Returns the UIDs of all that are to run, and of the new
    /// ones that follow no leader.
    fn make_role(
        &self,
        copy: u32,
        role: &Role,
        members: &[(Option<u32>, &Pod)],
        maker: &mut Maker,
    ) -> (Vec<SmolStr>, Vec<SmolStr>) {
        let ranks = role.count.max(role.completions.unwrap_or(0));
        let in_phase = |phase| members.iter().filter(move |(_, pod)| pod.status.phase == phase);
        let succeeded = role.succeeded.max(in_phase("Succeeded").count() as u32);
        let wanted = match role.completions {
            Some(completions) => role.count.min(completions.saturating_sub(succeeded)),
            None if succeeded > 0 => 0,
            None => role.count,
        };
        let active =
            members.iter().filter(|(rank, pod)| is_active(pod) && rank.is_none_or(|it| it < ranks));
        let mut all: Vec<_> = active.clone().map(|(_, pod)| pod.metadata.uid.clone()).collect();
        let mut leaders: HashMap<_, _> =
            active.filter_map(|(rank, pod)| Some(((*rank)?, pod.metadata.uid.clone()))).collect();
        let used = members.iter().filter(|(_, pod)| pod.status.phase != "Failed");
        let used: HashSet<u32> = used.filter_map(|(rank, _)| *rank).collect();
        // A Job's pods may have any names. Any other whose name is taken is not made.
        let end = if self.object.kind() == Kind::Job { u32::MAX } else { ranks };
        let (template, run) =
            (self.template(role), role.leader_every.filter(|_| self.keeps_order(role)));
        let mut first = Vec::new();
        for rank in (0..end).filter(|rank| !used.contains(rank)) {
            if all.len() >= wanted as usize {
                break;
            }
            let mut pod = template.clone();
            self.adapter.stamp(copy, role, rank, &mut pod);
            if !maker.claim_name(&mut pod) {
                continue;
            }
            self.complete(&mut pod, maker);
            let uid = pod.metadata.uid.clone();
            match run.and_then(|run| leaders.get(&(rank - rank % run))) {
                Some(leader) => maker.follow(leader, uid.clone()),
                None => {
                    leaders.extend(run.map(|_| (rank, uid.clone())));
                    first.push(uid.clone());
                }
            }
            all.push(uid);
            maker.add(pod, self.order);
        }
        (all, first)
    }

    /// Whether followers wait for their leader. A StatefulSet's order matters only to a gang.
    fn keeps_order(&self, role: &Role) -> bool {
        let is_gang = |it: &ObjectMeta| it.annotations.text(GANG) == Some("true");
        self.object.kind() != Kind::StatefulSet
            || is_gang(self.object.metadata())
            || is_gang(&role.template.metadata)
    }

    fn template(&self, role: &Role) -> Pod {
        let (kind, metadata) = (self.object.kind(), self.object.metadata());
        let mut pod = blank(&role.template, &metadata.namespace);
        if kind == Kind::StatefulSet {
            let hash = revision(REVISION_HASH, kind.name(), metadata, &self.existing);
            pod.metadata.labels.insert(REVISION_HASH, hash);
        }
        pod
    }

    /// Fills in a stamped pod's owner, and adds what Kubernetes' own controllers would.
    fn complete(&self, pod: &mut Pod, maker: &mut Maker) {
        let ObjectMeta { namespace, name, labels, owner_references, .. } = &mut pod.metadata;
        for owner in owner_references.to_mut() {
            let (kind, workload) = (self.object.kind(), self.object.metadata());
            let between = ObjectMeta {
                namespace: namespace.clone(),
                name: owner.name.clone(),
                ..Default::default()
            };
            *owner = match owner.kind.is_empty() {
                true => reference_to(kind.api_version(), kind.name(), workload),
                false => reference_to(&owner.api_version, &owner.kind, &between),
            };
            if (&*owner.api_version, &*owner.kind) == (Kind::Job.api_version(), Kind::Job.name()) {
                for prefix in ["", "batch.kubernetes.io/"] {
                    labels.insert_default(&format!("{prefix}job-name"), owner.name.clone());
                    labels.insert_default(&format!("{prefix}controller-uid"), owner.uid.clone());
                }
            }
        }
        let Object::StatefulSet(set) = self.object else { return };
        for template in &set.spec.claim_templates {
            let volume = template.metadata.name.clone();
            let claim_name = format_smolstr!("{volume}-{name}");
            maker.claims.push(volumes::claim_from(template, namespace, &claim_name));
            pod.spec.volumes.retain(|other| other.name != volume);
            let persistent_volume_claim = Some(ClaimSource { claim_name });
            pod.spec.volumes.push(Volume {
                name: volume,
                persistent_volume_claim,
                ..Default::default()
            });
        }
    }
}

impl Maker {
    fn follow(&mut self, leader: &SmolStr, follower: SmolStr) {
        match self
            .waits
            .last_mut()
            .filter(|it| it.completing.is_empty() && it.awaited == std::slice::from_ref(leader))
        {
            Some(wait) => wait.pods.push(follower),
            None => self.waits.push(Wait {
                pods: vec![follower],
                awaited: vec![leader.clone()],
                ..Wait::default()
            }),
        }
    }
}
