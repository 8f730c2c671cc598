//! Why a unit waits, in words. Pods' statuses and `explain` both come from here.

use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;

use super::{Planner, Ranking, node_set};
use crate::cluster;
use crate::ids::{AppId, NodeId, PodId};
use crate::ledger::{Demand, Gang, Owner, PodState, Request, Role, Unit};
use crate::model::{Time, WaitReason};
use crate::queue::Limit;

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
pub(crate) struct Status {
    pub(crate) reason: WaitReason,
    /// Equal for two statuses that differ only in counts.
    pub(crate) cause: u64,
    /// About the nodes, for a single pod that fits none.
    pub(crate) diagnosis: String,
    /// About quota, gangs and preemption.
    pub(crate) notes: Vec<String>,
    pub(crate) summary: String,
}

impl Status {
    fn new(reason: WaitReason, cause: impl Hash, note: String) -> Self {
        let cause = FxBuildHasher.hash_one((reason, cause));
        Self { reason, cause, diagnosis: String::new(), notes: vec![note], summary: String::new() }
    }

    pub(crate) fn message(&self) -> String {
        let parts = std::iter::once(&self.diagnosis).chain(&self.notes).chain([&self.summary]);
        parts.filter(|part| !part.is_empty()).map(String::as_str).collect::<Vec<_>>().join(" ")
    }
}

impl Planner<'_> {
    /// `limit` is what holds the pod's unit back, if anything. `None` if it has nothing to wait for.
    pub(crate) fn status(&mut self, id: PodId, limit: Option<Limit>) -> Option<Status> {
        let pod = self.ledger.pod(id);
        match (pod.state, &pod.owner) {
            (PodState::Rejected, Owner::Unadmitted(refusal)) => {
                let reason = refusal.reason.trim_end_matches('.');
                let note =
                    format!("No queue admits application {}: {reason}.", refusal.application);
                Some(Status::new(WaitReason::Rejected, note.clone(), note))
            }
            (PodState::Unsupported, _) => {
                let fields = self.cluster.profile_of(id).rules.unsupported.join(", ");
                let note = format!("The pod uses {fields}, which Berth does not implement.");
                Some(Status::new(WaitReason::Unsupported, fields, note))
            }
            (PodState::Nominated, _) => {
                let place = self.node_list(self.cluster.hold_of(id));
                let note = format!(
                    "Room is being made for this pod on {place}; it waits for other pods to terminate."
                );
                Some(Status::new(WaitReason::Unschedulable, self.cluster.hold_of(id), note))
            }
            (PodState::InLine(_), Owner::App(app)) => {
                self.request_status(&self.request_of(id), *app, limit, None)
            }
            (PodState::InGang, Owner::App(_)) => {
                let gang = self.ledger.gang(pod.gang?);
                match &gang.request {
                    Some(request) => self.request_status(
                        request,
                        self.ledger.pod(request.lead).app()?,
                        limit,
                        Some(gang),
                    ),
                    None => self.gathering_status(gang),
                }
            }
            _ => None,
        }
    }

    /// For a pod in line that the caller already knows to fit nowhere, and why.
    pub(crate) fn status_without_nodes(&mut self, id: PodId) -> Status {
        let outlook = self.preemption_outlook(&self.request_of(id));
        Status::new(WaitReason::Unschedulable, (), outlook)
    }

    fn gathering_status(&self, gang: &Gang) -> Option<Status> {
        let name = &gang.name;
        let note = match &gang.demand {
            Demand::Undeclared => {
                format!("Gang {name} is not declared yet: its PodGroup does not exist.")
            }
            Demand::Placeholders(total) => {
                format!("Gang {name} waits until its placeholders add up to {total}.")
            }
            Demand::Groups(groups) => {
                let wanted: usize = (0..groups.len()).map(|group| gang.minimum(group)).sum();
                let members = gang.members.iter().map(|member| self.ledger.pod(*member));
                let ready = members.filter(|pod| {
                    !pod.is_departing()
                        && (matches!(pod.state, PodState::InGang | PodState::Nominated)
                            || pod.state.is_placed())
                });
                let ready = Some(ready.count()).filter(|ready| *ready < wanted)?;
                format!("Gang {name} needs {wanted} pods and has {ready} ready to schedule.")
            }
        };
        Some(Status::new(
            WaitReason::WaitingForGang,
            (name, gang.demand == Demand::Undeclared),
            note,
        ))
    }

    fn request_status(
        &mut self,
        request: &Request,
        app: AppId,
        limit: Option<Limit>,
        gang: Option<&Gang>,
    ) -> Option<Status> {
        if let Some(limit) = limit {
            if self.detail == Detail::Cause {
                return Some(Status::new(WaitReason::QuotaExceeded, limit, String::new()));
            }
            let mut note =
                self.books.describe_limit(limit, app, &request.size, self.cluster.resources());
            if let Some(gang) = gang {
                note += &format!(
                    " The request is that of all {} pods of gang {}.",
                    request.members.len(),
                    gang.name
                );
            }
            return Some(Status::new(WaitReason::QuotaExceeded, limit, note));
        }
        let Some(mut status) = self.dry_run(|planner| planner.misfit(request, gang)) else {
            return self.limited_together(request, gang?);
        };
        self.work += self.cluster.nodes().count();
        if self.detail != Detail::Cause {
            status.notes.push(self.preemption_outlook(request));
        }
        Some(status)
    }

    /// The gang fits the nodes and its lead's limits, so only the limits of all its members are left.
    fn limited_together(&mut self, request: &Request, gang: &Gang) -> Option<Status> {
        let seating = self.dry_run(|planner| planner.seat(request))?;
        let limit = self.limit_on_seating(request, &seating)?;
        let (what, queue) = match limit {
            Limit::QueueMax(queue) => ("the max of", queue),
            Limit::QueueApplications(queue) => ("the maxapplications of", queue),
            Limit::User(queue) => ("a user's limit in", queue),
            Limit::Group(queue) => ("a group's limit in", queue),
        };
        let (name, path) = (&gang.name, self.books.path(queue));
        let note = format!(
            "The members of gang {name} that fit the nodes would together exceed {what} queue {path}."
        );
        Some(Status::new(WaitReason::QuotaExceeded, (limit, name), note))
    }

    /// The first member that finds no node once those before it are placed.
    fn misfit(&mut self, request: &Request, gang: Option<&Gang>) -> Option<Status> {
        let hide = self.ledger.options.hide_node_details;
        let total = request.members.len();
        let anywhere = self.dry_run(|planner| {
            let partial = planner.seat_what_fits(request, None);
            let &member = partial.unseated.first()?;
            Some((member, partial.seated.len(), planner.cluster.blockage(member, hide)))
        });
        let Some((member, seated, blockage)) = anywhere else { return self.misfit_domain(request) };
        let mut status = Status::new(
            WaitReason::Unschedulable,
            (blockage.cause, gang.map(|gang| &gang.name)),
            String::new(),
        );
        status.summary = blockage.summary;
        match gang {
            None => (status.diagnosis, status.notes) = (blockage.diagnosis, Vec::new()),
            Some(gang) => {
                let pod = self.ledger.pod(member);
                let who = match pod.role {
                    Role::Absent => format!("a member of task group {}", pod.task_group()),
                    _ => self.pod_name(member),
                };
                status.notes[0] = format!(
                    "Gang {} needs {total} pods placed together and {seated} would fit; then {who} does not. {}",
                    gang.name, blockage.diagnosis
                );
            }
        }
        Some(status)
    }

    /// The unit fits across the cluster, so only its topology can be in the way.
    fn misfit_domain(&mut self, request: &Request) -> Option<Status> {
        let key = &request.topology.as_ref().filter(|topology| !topology.preferred)?.key;
        let total = request.members.len();
        let mut best = None;
        for nodes in self.domains_for(request, key) {
            let seated = self.dry_run(|planner| {
                planner.seat_what_fits(request, Some(&node_set(nodes))).seated.len()
            });
            best = best.max(Some(seated));
        }
        let note = match best {
            Some(best) if best == total => return None,
            Some(best) => format!(
                "The gang must land within one value of {key}; the best has room for {best} of its {total} waiting pods."
            ),
            None => {
                format!("The gang must land within one value of {key}, and no node has that label.")
            }
        };
        Some(Status::new(WaitReason::Unschedulable, (key, best.is_some()), note))
    }

    /// False if some members would find too few nodes even if every other pod left.
    pub(crate) fn would_fit_empty_nodes(&mut self, request: &Request) -> bool {
        let mut members = request.members.clone();
        members.sort_by_key(|pod| self.cluster.shape_of(*pod));
        let runs = members.chunk_by(|a, b| self.cluster.shape_of(*a) == self.cluster.shape_of(*b));
        let runs: Vec<_> = runs.map(|run| (run[0], run.len() as i64)).collect();
        runs.into_iter().all(|(pod, mut unseated)| {
            let candidates = self.cluster.candidates(pod);
            self.work += candidates.len() / 4;
            cluster::members(&candidates).any(|node| {
                let size = self.cluster.size_of(pod).iter();
                let copies = size
                    .map(|(resource, amount)| self.cluster.allocatable(node, resource) / amount);
                unseated -= copies.min().unwrap_or(unseated);
                unseated <= 0
            })
        })
    }

    pub(crate) fn preemption_outlook(&mut self, request: &Request) -> String {
        if !self.would_fit_empty_nodes(request) {
            return match request.members.len() {
                1 => "Preemption cannot help: no node would take the pod even if it were empty.",
                _ => {
                    "Preemption cannot help: the gang would not fit even if every node were empty."
                }
            }
            .to_owned();
        }
        let Ok(grounds) = self.grounds(request, Time(i64::MAX)) else {
            let why = if self.ledger.options.disable_eviction || !self.books.config().preemption {
                "it is turned off"
            } else if !self.ledger.pod(request.lead).may_preempt {
                "the pod's preemptionPolicy is Never"
            } else {
                "the queue has no guarantee and does not preempt by priority"
            };
            return format!("Preemption is not tried: {why}.");
        };
        if self.nobody_is_lower(request, grounds) {
            return "Preemption cannot help: no node can be cleared, as no pod has a lower priority.".to_owned();
        }
        if self.detail == Detail::Brief {
            return "Preemption is allowed; berth explain says whether it would help.".to_owned();
        }
        match (self.clear(request, grounds, &mut Ranking::default()), &self.blocking_budget) {
            (Some(plan), _) if plan.victims.is_empty() => {
                "Pods that are already terminating will make room.".to_owned()
            }
            (Some(plan), _) if self.ledger.options.hide_node_details => {
                format!(
                    "Preemption can help, by evicting {} of the running pods.",
                    plan.victims.len()
                )
            }
            (Some(plan), _) => format!(
                "Preemption can help, by evicting {} from {}.",
                listed(plan.victims.iter().map(|victim| self.pod_name(victim.pod)).collect()),
                self.node_list(plan.victims.iter().map(|victim| victim.node)),
            ),
            (None, Some((namespace, name))) => {
                format!(
                    "Preemption cannot help: no node can be cleared within disruption budget {namespace}/{name}."
                )
            }
            (None, None) => {
                "Preemption cannot help: no node can be cleared of enough pods that it may evict."
                    .to_owned()
            }
        }
    }

    /// Who holds room on the nodes that the pod could otherwise use, itself included.
    pub(crate) fn reservation_notes(&mut self, pod: PodId) -> Vec<String> {
        let (ledger, own) = (self.ledger, self.ledger.unit_of(pod));
        let usable = self.cluster.candidates(pod);
        let notes = ledger.reservations.iter().filter_map(|(unit, reservation)| {
            let held =
                reservation.members.iter().filter_map(|member| self.cluster.hold_of(*member));
            let nodes: Vec<_> =
                held.filter(|node| *unit == own || usable.contains(node.index())).collect();
            let holder = match unit {
                _ if nodes.is_empty() => return None,
                Unit::Gang(gang) => format!("gang {}", ledger.gang(*gang).name),
                Unit::Pod(holder) if *holder == pod => "this pod".to_owned(),
                Unit::Pod(holder) => self.pod_name(*holder),
            };
            Some(format!("Room on {} is reserved for {holder}.", self.node_list(nodes)))
        });
        notes.take(NAMES_LISTED).collect()
    }

    pub(crate) fn node_list(&self, nodes: impl IntoIterator<Item = NodeId>) -> String {
        let mut names: Vec<String> =
            nodes.into_iter().map(|node| self.cluster.node_name(node).to_string()).collect();
        names.sort_unstable();
        names.dedup();
        match names.len() {
            _ if !self.ledger.options.hide_node_details => listed(names),
            1 => "a node".to_owned(),
            count => format!("{count} nodes"),
        }
    }
}

fn listed(mut names: Vec<String>) -> String {
    let more = names.len().saturating_sub(NAMES_LISTED);
    names.truncate(NAMES_LISTED);
    if more == 0 { names.join(", ") } else { format!("{} and {more} more", names.join(", ")) }
}
