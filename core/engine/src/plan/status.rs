//! Why a unit waits, in words. Pods' statuses and `explain` both come from here.

use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;

use super::Planner;
use crate::cluster::Hidden;
use crate::ids::{AppId, NodeId, PodId, QueueId};
use crate::model::WaitReason;
use crate::queue::Limit;
use crate::resource::Size;
use crate::workloads::{GangRecord, Owner, PodState, Request, Role, Unit};

/// Longer lists end in "and N more".
const NAMES_LISTED: usize = 5;

/// How much work a status is worth.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Detail {
    /// Its words are left out.
    Cause,
    /// No victims are looked for.
    Brief,
    Full,
}

#[derive(Clone, Debug)]
pub(crate) struct WaitStatus {
    pub(crate) reason: WaitReason,
    /// Equal for two statuses that differ only in counts.
    pub(crate) cause: u64,
    /// What follows the unit's name in a verdict. `None` for a single pod that fits no node.
    pub(crate) verdict: Option<String>,
    /// About the nodes, for a single pod that fits none.
    pub(crate) diagnosis: String,
    /// About quota, gangs and preemption.
    pub(crate) notes: Vec<String>,
    pub(crate) summary: String,
}

impl WaitStatus {
    pub(super) fn new(reason: WaitReason, cause: impl Hash, note: String) -> Self {
        let cause = FxBuildHasher.hash_one((reason, cause));
        let (verdict, diagnosis, summary) = Default::default();
        Self { reason, cause, verdict, diagnosis, notes: vec![note], summary }
    }

    pub(super) fn saying(self, verdict: impl Into<String>) -> Self {
        Self { verdict: Some(verdict.into()), ..self }
    }

    pub(crate) fn message(&self) -> String {
        let parts = std::iter::once(&self.diagnosis).chain(&self.notes).chain([&self.summary]);
        parts.filter(|part| !part.is_empty()).map(String::as_str).collect::<Vec<_>>().join(" ")
    }
}

impl Planner<'_> {
    /// Says why the pod waits, if it does. `limit` is what holds its unit back, if anything.
    pub(crate) fn status(&mut self, id: PodId, limit: Option<Limit>) -> Option<WaitStatus> {
        let pod = self.pod(id);
        match (pod.state, &pod.owner) {
            (PodState::Rejected, _) if let Some(fault) = pod.fault(self.queues) => Some(
                WaitStatus::new(WaitReason::Rejected, fault, fault.to_string())
                    .saying("is rejected"),
            ),
            (PodState::Rejected, Owner::Unadmitted(refusal)) => {
                let reason = refusal.reason.trim_end_matches('.');
                let note =
                    format!("No queue admits application {}: {reason}.", refusal.application);
                Some(
                    WaitStatus::new(WaitReason::Rejected, note.clone(), note).saying("is rejected"),
                )
            }
            (PodState::Unsupported, _) => {
                let fields = self.cluster.profile_of(id).rules.unsupported.join(", ");
                let note = format!("The pod uses {fields}, which Berth does not implement.");
                Some(
                    WaitStatus::new(WaitReason::Unsupported, fields, note)
                        .saying("is not supported"),
                )
            }
            (PodState::Nominated, _) => {
                let place = self.node_list(self.cluster.hold_of(id));
                let note = format!(
                    "Room is being made for this pod on {place}; it waits for other pods to terminate."
                );
                let status =
                    WaitStatus::new(WaitReason::Unschedulable, self.cluster.hold_of(id), note);
                Some(status.saying("waits for other pods to terminate"))
            }
            (PodState::Queued(_), Owner::App(app)) => {
                self.request_status(&self.request_of(id), *app, limit, None)
            }
            (PodState::InGang, Owner::App(_)) => {
                let gang = self.workloads.gang(pod.gang?);
                let Some(request) = &gang.request else { return self.gathering_status(gang) };
                let app = self.pod(request.lead).app()?;
                let status = self.request_status(request, app, limit, Some(gang))?;
                Some(status.with_mending(gang))
            }
            _ => None,
        }
    }

    /// Says whether preemption would help a pod that the caller knows to fit nowhere.
    pub(crate) fn status_without_nodes(&mut self, id: PodId) -> WaitStatus {
        let request = self.request_of(id);
        self.pod(id).app().and_then(|app| self.flavor_status(&request, app)).unwrap_or_else(|| {
            WaitStatus::new(WaitReason::Unschedulable, (), self.preemption_outlook(&request))
        })
    }

    fn request_status(
        &mut self,
        request: &Request,
        app: AppId,
        limit: Option<Limit>,
        gang: Option<&GangRecord>,
    ) -> Option<WaitStatus> {
        if let Some(holder) = self.quota_holder_against(request)
            && self.queues.limit_for(app, &request.size).is_none()
        {
            let name = match self.may_name(holder) {
                true => self.pod_name(holder),
                false => "a pod of another namespace".to_owned(),
            };
            let note = format!(
                "What comes free of the max of queue {} is held for {name}, whose job is larger and has waited for longer than quota.hold.delay.",
                self.queues.path(self.queues.leaf_of(app))
            );
            let status = WaitStatus::new(WaitReason::WaitingInLine, holder, note);
            return Some(status.saying("waits for quota that is held for larger work"));
        }
        if let Some(limit) = limit {
            let cause = (self.queues.setting_of(limit, app, &request.size), request.members.len());
            if self.detail == Detail::Cause {
                return Some(WaitStatus::new(WaitReason::QuotaExceeded, cause, String::new()));
            }
            let mut note = self.describe_limit(limit, app, &request.size);
            if let Some(gang) = gang {
                note += &format!(
                    " The request is that of all {} pods of gang {}.",
                    request.members.len(),
                    gang.name
                );
            }
            return Some(self.held_by(limit, cause, note));
        }
        if let Some(status) = self.flavor_status(request, app) {
            return Some(status);
        }
        let passed = self.passed_by(request);
        let misfit = self.within_flavors(request.lead, |planner| {
            planner.passing(passed.clone(), |it| it.dry_run(|it| it.misfit(request, gang)))
        });
        let Some(mut status) = misfit else { return self.limited_together(request, gang?, passed) };
        // An autoscaler would see the same free room, so a new node is not what this unit lacks.
        let all = self.workloads.reserving_leaves();
        let own = usize::from(
            self.workloads.reservations.contains_key(&self.workloads.unit_of(request.lead)),
        );
        if all.len() > passed.len() + own && self.would_place(request, all).is_some() {
            status = status.saying("waits for room that is held for work ahead of it");
            status.reason = WaitReason::WaitingInLine;
            status.cause = FxBuildHasher.hash_one((status.reason, status.cause));
        }
        self.work += self.cluster.nodes().count();
        if self.detail != Detail::Cause {
            if gang.is_some() {
                let (limits, _) = self.flavor_limits(request, app);
                status.notes.extend(self.describe_limits(&limits, app));
            }
            status.notes.push(self.preemption_outlook(request));
        }
        Some(status)
    }

    pub(super) fn held_by(&self, limit: Limit, cause: impl Hash, note: String) -> WaitStatus {
        let verdict = format!("is held back by {}", self.queues.limit_in_words(limit));
        WaitStatus::new(WaitReason::QuotaExceeded, cause, note).saying(verdict)
    }

    pub(super) fn describe_limit(&self, limit: Limit, app: AppId, size: &Size) -> String {
        self.queues.describe_limit(limit, app, size, self.cluster.resources(), self.reader.as_ref())
    }

    /// Names the limit that a gang's members pass together, though it fits the nodes and its lead's.
    fn limited_together(
        &mut self,
        request: &Request,
        gang: &GangRecord,
        passed: Vec<QueueId>,
    ) -> Option<WaitStatus> {
        let placements = self.would_place(request, passed)?;
        let limit = self.limit_on_placements(request, &placements)?;
        let (name, what) = (&gang.name, self.queues.limit_in_words(limit));
        let note =
            format!("The members of gang {name} that fit the nodes would together exceed {what}.");
        Some(self.held_by(limit, (limit, name), note))
    }

    /// Describes the first member that finds no node once those before it are placed.
    fn misfit(&mut self, request: &Request, gang: Option<&GangRecord>) -> Option<WaitStatus> {
        let advice =
            gang.is_some() && self.detail != Detail::Cause && !self.would_fit_empty_nodes(request);
        let hidden = Hidden { advice, ..self.hidden() };
        let total = request.members.len();
        self.drop_holds(request);
        let anywhere = self.dry_run(|planner| {
            let partial = planner.place_what_fits(&request.members, &request.spares, None);
            let &member = partial.unplaced.first()?;
            let mut blockage = planner.cluster.blockage(member, hidden);
            if planner.in_any_flavor(|it| it.cluster.choose(member, None)).is_some() {
                blockage.diagnosis =
                    "The nodes that have room are of a flavor of which it may use no more.".into();
            }
            Some((member, partial.placed.len(), blockage))
        });
        let Some((member, placed, blockage)) = anywhere else { return self.misfit_domain(request) };
        let cause = (blockage.cause, gang.map(|gang| &gang.name), progress(placed, total));
        let mut status = WaitStatus::new(WaitReason::Unschedulable, cause, String::new());
        status.summary = blockage.summary;
        match gang {
            None => (status.diagnosis, status.notes) = (blockage.diagnosis, Vec::new()),
            Some(gang) => {
                let pod = self.pod(member);
                let who = match pod.role {
                    Role::Absent => format!("a member of task group {}", pod.task_group()),
                    _ => self.pod_name(member),
                };
                status.notes[0] = format!(
                    "Gang {} needs {total} pods placed together and {placed} would fit; then {who} does not. {}",
                    gang.name, blockage.diagnosis
                );
                status = status.saying(format!("has room for {placed} of its {total} pods"));
            }
        }
        Some(status)
    }

    /// Whether the members of each shape would find enough nodes if every other pod left.
    pub(crate) fn would_fit_empty_nodes(&mut self, request: &Request) -> bool {
        let mut members = request.members.clone();
        members.sort_by_key(|pod| self.cluster.shape_of(*pod));
        self.runs_of_one_shape(&members).into_iter().all(|run| {
            let (candidates, need) = (self.cluster.candidates(run[0]), run.len() as u64);
            self.work += candidates.len() / 4;
            self.cluster.copies_on_empty(run[0], &candidates, need) >= need
        })
    }

    /// Who holds room on the nodes that the pod could otherwise use, itself included.
    pub(crate) fn reservation_notes(&mut self, pod: PodId) -> Vec<String> {
        let (workloads, own) = (self.workloads, self.workloads.unit_of(pod));
        let usable = self.cluster.candidates(pod);
        let notes = workloads.reservations.iter().filter_map(|(unit, reservation)| {
            let held = reservation.nodes(self.cluster);
            let nodes: Vec<_> =
                held.filter(|node| *unit == own || usable.contains(node.index())).collect();
            let holder = match unit {
                _ if nodes.is_empty() => return None,
                _ if !self.may_name(reservation.request.lead) => "another tenant".to_owned(),
                Unit::Gang(gang) => format!("gang {}", workloads.gang(*gang).name),
                Unit::Pod(holder) if *holder == pod => "this pod".to_owned(),
                Unit::Pod(holder) => self.pod_name(*holder),
            };
            Some(format!("Room on {} is reserved for {holder}.", self.node_list(nodes)))
        });
        notes.take(NAMES_LISTED).collect()
    }

    pub(super) fn hidden(&self) -> Hidden {
        let node_details = self.workloads.options.hide_node_details;
        Hidden { node_details, other_tenants: node_details || self.reader.is_some(), advice: false }
    }

    /// Whether the reader may be told the names that go with this pod.
    pub(super) fn may_name(&self, pod: PodId) -> bool {
        self.reader.as_ref().is_none_or(|it| *it == self.cluster.profile_of(pod).namespace)
    }

    /// Names the pods that the reader may know of, and counts the rest.
    pub(crate) fn pod_list(&self, pods: impl IntoIterator<Item = PodId>) -> String {
        let (own, others): (Vec<_>, Vec<_>) = pods.into_iter().partition(|it| self.may_name(*it));
        let named = listed(own.iter().map(|pod| self.pod_name(*pod)).collect());
        let counted = match others.len() {
            0 => return named,
            1 => "1 pod of another namespace".to_owned(),
            count => format!("{count} pods of other namespaces"),
        };
        if own.is_empty() { counted } else { format!("{named} and {counted}") }
    }

    pub(crate) fn node_list(&self, nodes: impl IntoIterator<Item = NodeId>) -> String {
        let mut names: Vec<String> =
            nodes.into_iter().map(|node| self.cluster.node_name(node).to_string()).collect();
        names.sort_unstable();
        names.dedup();
        match names.len() {
            _ if !self.workloads.options.hide_node_details => listed(names),
            1 => "a node".to_owned(),
            count => format!("{count} nodes"),
        }
    }
}

/// Gives the part of a cause that says how much of a gang fits. It moves in sixteenths, so that a
/// large gang's members are not all told again whenever one pod ends.
pub(super) fn progress(fitting: usize, total: usize) -> (usize, usize) {
    (fitting * 16 / total.max(1), total)
}

fn listed(mut names: Vec<String>) -> String {
    let more = names.len().saturating_sub(NAMES_LISTED);
    names.truncate(NAMES_LISTED);
    if more == 0 { names.join(", ") } else { format!("{} and {more} more", names.join(", ")) }
}
