//! What a shape needs of devices as things stand: the claims to allocate, and those to stay near.

use std::sync::Arc;

use crate::model::Uid;
use smallvec::SmallVec;

use super::claims::{Claims, Entry};
use crate::cluster::state::{ClusterState, Node, Shape};
use crate::ids::ResourceId;
use crate::model::{
    DeviceAllocation, DeviceClaim, DeviceClaimUse, DeviceRequests, Name, Profile, Rules, snug,
};

/// The API's limit on the consumers of one claim.
const MAX_CONSUMERS: usize = 256;

/// What is to be allocated. It names no claim, so pods that ask for the same have the same.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Demand {
    pub(super) claims: SmallVec<[Arc<DeviceRequests>; 1]>,
    /// Requests for the extended resources that a class serves.
    pub(super) extended: SmallVec<[(ResourceId, i64); 1]>,
}

#[derive(Default)]
pub(super) struct Need<'a> {
    pub(super) demand: Demand,
    /// One for each of the demand's claims.
    pub(super) open: SmallVec<[&'a DeviceClaimUse; 1]>,
    pub(super) allocated: Vec<(&'a DeviceClaimUse, &'a Arc<DeviceAllocation>)>,
    /// Those allocated claims whose devices failed to bind.
    pub(super) failed: Vec<&'a DeviceClaimUse>,
    pub(super) fault: Option<(&'a DeviceClaimUse, Fault)>,
}

/// What keeps a claim from being used on any node.
#[derive(Clone)]
pub(super) struct Fault {
    /// kube-scheduler's words.
    pub(super) tally: String,
    /// Follows the claim's name, and says what to do.
    pub(super) advice: String,
}

impl Fault {
    pub(super) fn new(tally: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { tally: tally.into(), advice: advice.into() }
    }
}

/// Lists a pod's claims, each once, though several entries may name it.
pub(super) fn distinct(rules: &Rules) -> impl Iterator<Item = &DeviceClaimUse> + Clone {
    let all = &rules.device_claims;
    let is_first =
        |at: usize, name: &Name| name.is_empty() || all[..at].iter().all(|it| it.name != *name);
    all.iter().enumerate().filter(move |(at, it)| is_first(*at, &it.name)).map(|it| it.1)
}

impl<'a> Need<'a> {
    pub(super) fn of(state: &ClusterState, claims: &'a Claims, shape: &'a Shape) -> Self {
        let mut need = Self::default();
        for used in distinct(&shape.rules) {
            if let Err(fault) = need.add(claims, &shape.namespace, used) {
                need.fault.get_or_insert((used, fault));
            }
        }
        if !shape.rules.device_claims.iter().any(|used| used.extended) {
            need.demand.extended.extend(shape.size.iter().filter(|it| state.is_served(it.0)));
        }
        need
    }

    fn add(
        &mut self,
        claims: &'a Claims,
        namespace: &Name,
        used: &'a DeviceClaimUse,
    ) -> Result<(), Fault> {
        let spec = if used.name.is_empty() {
            claims.template_of(namespace, used)?
        } else {
            let entry = claims.find(namespace, &used.name);
            let claim = usable(entry, namespace, used)?;
            if let Some((entry, allocation)) = entry.and_then(|it| Some((it, it.allocation()?))) {
                self.allocated.push((used, allocation));
                self.failed.extend(claim.binding_failed.then_some(used));
                return claims.check_room(entry, used);
            }
            &claim.spec
        };
        self.open.push(used);
        self.demand.claims.push(spec.clone());
        Ok(())
    }

    /// Lists the allocated claims that cannot be used on the node.
    pub(super) fn beyond(&self, node: &Node) -> impl Iterator<Item = &'a DeviceClaimUse> {
        let elsewhere = self.allocated.iter().filter(|(_, it)| !it.reach.covers(node));
        elsewhere.map(|it| it.0).chain(self.failed.iter().copied())
    }
}

fn usable<'a>(
    entry: Option<&'a Entry>,
    namespace: &str,
    used: &DeviceClaimUse,
) -> Result<&'a DeviceClaim, Fault> {
    let name = &used.name;
    match entry.and_then(|it| it.claim.as_deref()) {
        None => Err(Fault::new(
            format!("could not find ResourceClaim \"{namespace}/{name}\""),
            "does not exist. Create it, or correct the name in spec.resourceClaims",
        )),
        Some(claim) if claim.deleting => Err(Fault::new(
            format!("resourceclaim \"{name}\" is being deleted"),
            "is being deleted. Create it again once it has gone",
        )),
        Some(claim) if used.generated && claim.owner_uid != used.pod_uid => Err(Fault::new(
            format!(
                "ResourceClaim {namespace}/{name} was not created for the pod (pod is not owner)"
            ),
            "was made for another pod. Create this pod again",
        )),
        Some(claim) => Ok(claim),
    }
}

impl Claims {
    /// Finds what a claim that does not exist yet will ask for.
    pub(super) fn template_of<'a>(
        &'a self,
        namespace: &Name,
        used: &'a DeviceClaimUse,
    ) -> Result<&'a Arc<DeviceRequests>, Fault> {
        let name = &used.template_name;
        let named = || self.templates.get(&(namespace.clone(), name.clone()));
        used.template.as_ref().or_else(named).ok_or_else(|| {
            let advice = match name.as_str() {
                "" => "has not been made yet. If that lasts, check that its ResourceClaimTemplate exists".into(),
                _ => format!("is to be made from ResourceClaimTemplate {name}, which does not exist. Create it"),
            };
            Fault::new("ResourceClaim not created yet", advice)
        })
    }

    /// Checks that the claim can be reserved for one more pod.
    fn check_room(&self, entry: &Entry, used: &DeviceClaimUse) -> Result<(), Fault> {
        let reserved = entry.claim.as_ref().map_or(&[][..], |it| &it.reserved_for);
        let placed = entry.placed.iter().filter_map(|pod| self.user(*pod));
        let unlisted = placed.filter(|user| !reserved.contains(&user.uid));
        if reserved.len() + entry.placed.len() < MAX_CONSUMERS
            || reserved.contains(&used.pod_uid)
            || reserved.len() + unlisted.count() < MAX_CONSUMERS
        {
            return Ok(());
        }
        Err(Fault::new(
            "resourceclaim in use",
            format!(
                "is reserved for {MAX_CONSUMERS} pods, which is the limit. Wait for one to finish"
            ),
        ))
    }

    /// Puts what it asks for in place of each claim that is unallocated and the pod's alone, and
    /// leaves the pod's UID out wherever it no longer matters.
    pub(super) fn generalise(&self, profile: &Profile, rules: &mut Arc<Rules>) {
        let general = |used: &DeviceClaimUse| {
            let entry = self.find(&profile.namespace, &used.name).filter(|_| !used.name.is_empty());
            let (label, extended) = (used.entry.clone(), used.extended);
            let blank = DeviceClaimUse { entry: label, extended, ..DeviceClaimUse::default() };
            match entry.map(|it| (it, usable(Some(it), &profile.namespace, used))) {
                None if used.name.is_empty() => {
                    DeviceClaimUse { pod_uid: Uid::default(), ..used.clone() }
                }
                Some((entry, Ok(claim)))
                    if entry.users.len() == 1 && entry.allocation().is_none() =>
                {
                    DeviceClaimUse { template: Some(claim.spec.clone()), ..blank }
                }
                Some((_, Ok(claim))) if !claim.reserved_for.contains(&used.pod_uid) => {
                    DeviceClaimUse { name: used.name.clone(), ..blank }
                }
                _ => used.clone(),
            }
        };
        let general = snug(distinct(&profile.rules).map(general));
        if general != rules.device_claims {
            Arc::make_mut(rules).device_claims = general;
        }
    }
}
