//! One berth.v1 update, as an engine's input or as a rejection.

use std::sync::Arc;
use std::time::Duration;

use berth_engine::model::{
    Ask, AskExtras, Assignment, BindOutcome, DeviceRequests, Gang, GangTopology, Health, Input,
    Name, ObjectBody, Profile, ReleaseKind, SharedObject, TaskGroup, Time, VolumeChoice,
};
use berth_proto::berth::v1 as pb;
use berth_proto::berth::v1::rejection::Kind;
use berth_proto::berth::v1::reply::Reply;
use berth_proto::berth::v1::update::Update;
use berth_proto::si::v1 as si;

use crate::convert::{self, Complaint, Invalid, SalvagedProfile, clipped, id, name, optional};
use crate::limits::MAX_LIST_ITEMS;

/// A pod has a few declarations to get wrong. More warnings than this are not worth an event each.
const MAX_WARNINGS: usize = 16;
/// A group and a leaf for each slice of two, in a job of 20,000 pods.
const MAX_TASK_GROUPS: usize = 20_000;

/// Converts a whole batch, or says what is wrong with its first bad update.
pub(crate) fn inputs(batch: &pb::Batch) -> Result<Vec<Input>, Invalid> {
    let mut profiles = Profiles::new(&batch.profiles);
    batch.updates.iter().map(|update| profiles.input(update, &mut Vec::new())).collect()
}

/// A batch's profiles, by the numbers that its updates use.
pub(super) struct Profiles {
    by_number: Vec<SalvagedProfile>,
    /// The latest profile whose resources an ask overrode, since the next ask tends to do the same.
    overridden: Option<(u32, Arc<Profile>)>,
    /// Those of the latest claim, which the others of its template share, in later batches too.
    pub(super) requests: Arc<DeviceRequests>,
}

impl Profiles {
    pub(super) fn new(messages: &[pb::Profile]) -> Self {
        let none = SalvagedProfile { profile: Arc::default(), fault: None };
        let by_number = std::iter::once(none).chain(messages.iter().map(convert::salvage_profile));
        Self { by_number: by_number.collect(), overridden: None, requests: Arc::default() }
    }

    pub(super) fn input(
        &mut self,
        update: &pb::Update,
        complaints: &mut Vec<Complaint>,
    ) -> Result<Input, Invalid> {
        Ok(match &update.update {
            Some(Update::Ask(ask)) => Input::Ask(self.ask(ask)?),
            Some(Update::BindResult(result)) => bind_result(result)?,
            Some(Update::Release(message)) => release(message)?,
            Some(Update::AddApplication(add)) => {
                Input::AddApplication(Box::new(convert::application(add, complaints)?))
            }
            Some(Update::RemoveApplication(remove)) => {
                Input::RemoveApplication(id(&remove.application_id, "application id")?)
            }
            Some(Update::Node(node)) => Input::Node(Box::new(convert::node(node)?)),
            Some(Update::RemoveNode(node)) => Input::RemoveNode(id(node, "node name")?),
            Some(Update::Object(object)) => Input::Object(Box::new(self.object(object)?)),
            Some(Update::Gang(gang)) => Input::Gang(Box::new(self.gang(gang)?)),
            Some(Update::RemoveGang(gang)) => Input::RemoveGang(id(gang, "gang id")?),
            Some(Update::EvictionRefused(refusal)) => Input::EvictionRefused {
                key: convert::key(&refusal.key, "key")?,
                message: clipped(&refusal.message).into(),
            },
            Some(Update::StateComplete(_)) => Input::StateComplete,
            Some(Update::Check(check)) => Input::Check {
                key: convert::key(&check.key, "key")?,
                node: optional(&check.node, "node name")?,
            },
            Some(Update::Configure(_) | Update::Sync(_) | Update::Audit(_) | Update::Ledger(_))
            | None => {
                return Err(Invalid::new("the update is empty, or newer than this core"));
            }
        })
    }

    fn object(&mut self, message: &pb::SharedObject) -> Result<SharedObject, Invalid> {
        let mut object = convert::shared_object(message)?;
        match &mut object.body {
            ObjectBody::DeviceClaim(claim) if claim.spec == self.requests => {
                Arc::make_mut(claim).spec = self.requests.clone();
            }
            ObjectBody::DeviceClaim(claim) => self.requests = claim.spec.clone(),
            _ => {}
        }
        Ok(object)
    }

    fn get(&self, number: u32) -> Result<&SalvagedProfile, Invalid> {
        self.by_number.get(number as usize).ok_or_else(|| {
            let count = self.by_number.len() - 1;
            Invalid(format!("there is no profile {number}: the batch has {count}"))
        })
    }

    fn ask(&mut self, ask: &pb::Ask) -> Result<Ask, Invalid> {
        let allocation =
            ask.allocation.as_ref().ok_or_else(|| Invalid::new("the ask has no allocation"))?;
        let key = convert::key(&allocation.allocation_key, "key")?;
        let node = optional(&allocation.node_id, "node name")?;
        let policy = allocation.preemption_policy.unwrap_or_default();
        Ok(Ask {
            name: optional(&ask.name, "pod name")?.unwrap_or_else(|| key.as_str().into()),
            key,
            application: name(&allocation.application_id, "application id")?,
            profile: with_claims(
                self.of_pod(ask.profile, allocation, node.is_some())?,
                &ask.device_claims,
                node.is_some(),
            )?,
            priority: allocation.priority,
            created: time(ask.created_unix_nanos),
            preemptible: policy.allow_preempt_self,
            may_preempt: policy.allow_preempt_other,
            originator: allocation.originator,
            terminating: ask.terminating,
            gated: ask.gated,
            critical: ask.critical,
            expendable: ask.expendable,
            endless: ask.endless,
            movable: ask.movable,
            health: match ask.health() {
                pb::ask::Health::Ready => Health::Ready,
                pb::ask::Health::Unready => Health::Unready,
                pb::ask::Health::Pending => Health::Pending,
            },
            // A bound pod takes room whatever is wrong with these.
            extras: extras(ask, allocation)
                .or_else(|fault| node.as_ref().map(|_| None).ok_or(fault))?,
            node,
        })
    }

    /// A bound pod takes room whatever is wrong with its rules, so it keeps the parts that are valid.
    fn of_pod(
        &mut self,
        number: u32,
        allocation: &si::Allocation,
        is_bound: bool,
    ) -> Result<Arc<Profile>, Invalid> {
        let listed = self.get(number)?;
        let profile = if is_bound { listed.profile.clone() } else { listed.whole()? };
        let resources = allocation.resource_per_alloc.as_ref();
        if resources.is_none() {
            return Ok(profile);
        }
        if let Some((base, latest)) = &self.overridden
            && *base == number
            && convert::same_resources(resources, &latest.request)
        {
            return Ok(latest.clone());
        }
        let request = match convert::request(resources) {
            Err(_) if is_bound => convert::salvage_request(resources),
            checked => checked?,
        };
        let profile = Arc::new(Profile { request, ..Profile::clone(&profile) });
        self.overridden = Some((number, profile.clone()));
        Ok(profile)
    }

    fn gang(&self, gang: &pb::Gang) -> Result<Gang, Invalid> {
        let group = |group: &pb::TaskGroup| {
            let template = (group.profile != 0).then(|| self.get(group.profile)?.whole());
            Ok(TaskGroup {
                name: name(&group.name, "task group name")?,
                parent: name(&group.parent, "task group name")?,
                min_members: group.min_members,
                template: template.transpose()?,
                finished: group.finished,
                topology: topology(&group.topology_key, group.topology_preferred)?,
                optional: group.optional,
            })
        };
        let millis = u64::try_from(gang.timeout_millis)
            .map_err(|_| Invalid(format!("the timeout is negative: {} ms", gang.timeout_millis)))?;
        Ok(Gang {
            id: id(&gang.id, "gang id")?,
            groups: convert::list(&gang.groups, MAX_TASK_GROUPS, "task groups", group)?,
            hard: gang.hard,
            retry: gang.retry,
            timeout: (millis > 0).then(|| Duration::from_millis(millis)),
            topology: topology(&gang.topology_key, gang.topology_preferred)?,
            levels: convert::list(&gang.levels, MAX_LIST_ITEMS, "levels", |it| id(it, "level"))?,
            levels_scoped: gang.levels_scoped,
            raised_by: gang.raised_by,
        })
    }
}

/// Reads a gang whose groups have no templates.
pub(crate) fn gang(message: &pb::Gang) -> Result<Gang, Invalid> {
    Profiles::new(&[]).gang(message)
}

fn topology(key: &str, preferred: bool) -> Result<Option<GangTopology>, Invalid> {
    Ok(optional(key, "topology key")?.map(|key| GangTopology { key, preferred }))
}

fn time(unix_nanos: i64) -> Option<Time> {
    (unix_nanos != 0).then_some(Time(unix_nanos))
}

/// Gives the profile an ask's own claims. A bound pod does without any that are invalid.
fn with_claims(
    mut profile: Arc<Profile>,
    claims: &[pb::DeviceClaimUse],
    is_bound: bool,
) -> Result<Arc<Profile>, Invalid> {
    if !claims.is_empty() {
        Arc::make_mut(&mut Arc::make_mut(&mut profile).rules).device_claims =
            match convert::claim_uses(claims) {
                Err(_) if is_bound => Vec::new(),
                checked => checked?,
            };
    }
    Ok(profile)
}

fn extras(ask: &pb::Ask, allocation: &si::Allocation) -> Result<Option<Box<AskExtras>>, Invalid> {
    let in_flight = || {
        let volumes = convert::list(&ask.volumes_in_flight, MAX_LIST_ITEMS, "volumes", |choice| {
            let volume = optional(&choice.volume, "volume name")?;
            Ok(VolumeChoice { claim: id(&choice.claim, "claim name")?, volume })
        });
        volumes.map(|volumes| (ask.decision_in_flight, Assignment { volumes, devices: Vec::new() }))
    };
    let extras = AskExtras {
        started: time(ask.started_unix_nanos),
        nominated_node: optional(&ask.nominated_node, "nominated node")?,
        required_node: optional(&ask.required_node, "required node")?,
        gang: optional(&ask.gang, "gang id")?,
        task_group: name(&allocation.task_group_name, "task group name")?,
        rank: ask.rank,
        placeholder: allocation.placeholder,
        in_flight: (ask.decision_in_flight != 0).then(in_flight).transpose()?,
        warnings: ask.warnings.iter().take(MAX_WARNINGS).map(|text| clipped(text).into()).collect(),
        fault: sentences(&ask.faults),
        quota_fault: sentences(std::slice::from_ref(&ask.quota_fault)),
        deletion_due: time(ask.deletion_unix_nanos),
        limit: ask.limit.as_ref().map(convert::run_limit).transpose()?,
    };
    Ok((extras != AskExtras::default()).then(|| Box::new(extras)))
}

/// Joins faults into one message, if there are any.
fn sentences(faults: &[String]) -> Option<Name> {
    let faults = faults.iter().filter(|fault| !fault.is_empty()).take(MAX_WARNINGS);
    let sentences = faults.map(|fault| format!("{}.", clipped(fault).trim_end_matches('.')));
    sentences.reduce(|all, next| format!("{all} {next}")).map(Name::from)
}

fn release(message: &si::AllocationRelease) -> Result<Input, Invalid> {
    let kind = match convert::release_kind(message.termination_type)? {
        ReleaseKind::BindFailed => return Err(Invalid::new("a failed bind is a BindResult")),
        kind => kind,
    };
    Ok(Input::Release {
        application: name(&message.application_id, "application id")?,
        key: convert::key(&message.allocation_key, "key")?,
        kind,
    })
}

fn bind_result(result: &pb::BindResult) -> Result<Input, Invalid> {
    use pb::bind_result::Outcome;
    let outcome = match Outcome::try_from(result.outcome) {
        Ok(Outcome::Bound) => BindOutcome::Bound,
        Ok(Outcome::Refused) => BindOutcome::Refused(clipped(&result.message).into()),
        Ok(Outcome::Unknown) => BindOutcome::Unknown,
        Ok(Outcome::BoundElsewhere) => BindOutcome::BoundElsewhere(id(&result.node, "node name")?),
        Ok(Outcome::Withdrawn) => BindOutcome::Withdrawn,
        Ok(Outcome::Unspecified) | Err(_) => {
            return Err(Invalid::unknown("bind outcome", result.outcome));
        }
    };
    Ok(Input::BindResult {
        decision: result.decision,
        key: convert::key(&result.key, "key")?,
        outcome,
    })
}

pub(super) fn rejection(update: &pb::Update, reason: &Invalid) -> Reply {
    let (kind, id): (Kind, &str) = match &update.update {
        Some(Update::Ask(ask)) => {
            (Kind::Ask, ask.allocation.as_ref().map_or("", |allocation| &allocation.allocation_key))
        }
        Some(Update::Release(release)) => (Kind::Ask, &release.allocation_key),
        Some(Update::BindResult(result)) => (Kind::Ask, &result.key),
        Some(Update::EvictionRefused(refusal)) => (Kind::Ask, &refusal.key),
        Some(Update::Check(check)) => (Kind::Ask, &check.key),
        Some(Update::AddApplication(add)) => (Kind::Application, &add.application_id),
        Some(Update::RemoveApplication(remove)) => (Kind::Application, &remove.application_id),
        Some(Update::Node(pb::Node { name, .. }) | Update::RemoveNode(name)) => (Kind::Node, name),
        Some(Update::Object(object)) => (Kind::Object, &object.name),
        Some(Update::Gang(pb::Gang { id, .. }) | Update::RemoveGang(id)) => (Kind::Gang, id),
        _ => (Kind::Unspecified, ""),
    };
    super::reply::rejection(kind, clipped(id), reason.0.clone())
}
