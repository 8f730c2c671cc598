//! Places a whole unit in free room.

use rustc_hash::FxHashSet;

use super::domains::DomainOrder;
use super::{Placements, Planner, node_set};
use crate::cluster::NodeSet;
use crate::ids::{NodeId, PodId, QueueId};
use crate::model::GangTopology;
use crate::workloads::{PodState, Request};

/// Exhaustive search is kept to gangs this small, and this many placements, so that it stays
/// under a few milliseconds. Larger gangs get the two greedy orders only.
const SEARCH_MEMBERS: usize = 24;
const SEARCH_STEPS: usize = 4_000;

#[derive(Clone, Copy, PartialEq)]
enum Style {
    NodeOrder,
    /// Fills the nodes already taken before opening another.
    Tight,
}

/// What a greedy pass left without a node.
pub(super) struct Partial {
    pub(super) placed: Placements,
    pub(super) unplaced: Vec<PodId>,
}

impl Planner<'_> {
    /// Places the whole unit within its limits, or changes nothing. It tries its own holds, then room
    /// that nobody holds, then the reservations that it passes.
    pub(crate) fn place_in_quota(
        &mut self,
        request: &Request,
        only_on_holds: bool,
    ) -> Option<Placements> {
        self.attempt(|planner| {
            // A nominee's plan has allowed for the reservations already.
            let passed = match planner.pod(request.lead).state {
                PodState::Nominated if only_on_holds => planner.workloads.reserving_leaves(),
                _ => planner.passed_by(request),
            };
            let mut placements = planner.passing(passed.clone(), |it| it.place_on_holds(request));
            if placements.is_none() && !only_on_holds {
                placements = planner.place(request);
                if placements.is_none() && !passed.is_empty() {
                    placements = planner.passing(passed, |planner| planner.place(request));
                }
            }
            placements.filter(|it| planner.limit_on_placements(request, it).is_none())
        })
    }

    /// Where the unit would go if it passed the reservations of these leaves.
    pub(crate) fn would_place(
        &mut self,
        request: &Request,
        passed: Vec<QueueId>,
    ) -> Option<Placements> {
        self.passing(passed, |planner| planner.dry_run(|planner| planner.place(request)))
    }

    /// Places the whole unit in the tightest domain that takes it, and leaves it in the caller's trial.
    fn place(&mut self, request: &Request) -> Option<Placements> {
        self.drop_holds(request);
        let attempt = |planner: &mut Self, domain: Option<&[NodeId]>| match domain {
            Some(nodes) if !planner.has_room(request, nodes) => None,
            Some(nodes) => planner.place_within(request, Some(&node_set(nodes))),
            None => planner.place_within(request, None).or_else(|| planner.place_near(request)),
        };
        self.search_domains(request, DomainOrder::Tightest, 1, attempt).pop()
    }

    /// Places each member where it holds room, or none. They stay placed in the caller's trial.
    fn place_on_holds(&mut self, request: &Request) -> Option<Placements> {
        let held = request.members.iter().map(|pod| Some((*pod, self.cluster.hold_of(*pod)?)));
        let placements: Placements = held.collect::<Option<_>>()?;
        self.keeps_to_domain(request, &placements).then_some(())?;
        self.attempt(|planner| {
            planner.drop_holds(request);
            for &(pod, node) in &placements {
                planner.work += 1;
                planner.cluster.fits(pod, node).then(|| planner.cluster.place(pod, node))?;
            }
            Some(placements)
        })
    }

    /// Lifts the unit's own holds, which must not keep it out.
    pub(super) fn drop_holds(&mut self, request: &Request) {
        request.members.iter().chain(&request.spares).for_each(|pod| self.cluster.unhold(*pod));
    }

    fn has_room(&self, request: &Request, nodes: &[NodeId]) -> bool {
        request.size.iter().all(|(resource, amount)| {
            let free: i128 = nodes
                .iter()
                .map(|node| i128::from(self.cluster.free(*node, resource).max(0)))
                .sum();
            free >= amount.into()
        })
    }

    /// Tries each domain for members that must be near each other, since the first may pick one too small.
    fn place_near(&mut self, request: &Request) -> Option<Placements> {
        let key = request.members.iter().find_map(|pod| self.cluster.coupling(*pod).needs_near);
        let key = key.filter(|_| request.members.len() > 1)?.clone();
        let topology = Some(GangTopology { key, preferred: false });
        self.place(&Request { topology, domain: None, ..request.clone() })
    }

    fn place_within(&mut self, request: &Request, within: Option<&NodeSet>) -> Option<Placements> {
        let mut any_fit = false;
        let mut whole = |planner: &mut Self, members: &[PodId], style| {
            planner.attempt(|planner| {
                let partial = planner.greedy(members, &request.spares, within, style);
                any_fit |= !partial.placed.is_empty();
                partial.unplaced.is_empty().then_some(partial.placed)
            })
        };
        if let Some(placements) = whole(self, &request.members, Style::NodeOrder) {
            return Some(placements);
        }
        let shape = self.cluster.shape_of(request.members[0]);
        if request.members.iter().all(|pod| self.cluster.shape_of(*pod) == shape) {
            return None;
        }
        let choosy_first = self.choosiest_first(&request.members)?;
        let tight = whole(self, &choosy_first, Style::Tight);
        tight.or_else(|| {
            let searchable = any_fit && choosy_first.len() <= SEARCH_MEMBERS;
            let (mut placements, mut steps) = (Placements::new(), SEARCH_STEPS);
            let all = within
                .cloned()
                .unwrap_or_else(|| self.cluster.nodes().map(NodeId::index).collect());
            (searchable && self.search(&choosy_first, &all, &all, &mut placements, &mut steps))
                .then_some(placements)
        })
    }

    /// Sorts the members by how few nodes could take them. `None` if the order cannot matter.
    fn choosiest_first(&mut self, members: &[PodId]) -> Option<Vec<PodId>> {
        let mut ranked = Vec::with_capacity(members.len());
        for run in self.runs_of_one_shape(members) {
            let choices = self.cluster.candidates(run[0]).count_ones(..);
            ranked.extend(run.iter().map(|pod| (choices, *pod)));
        }
        ranked.sort_by_key(|(choices, _)| *choices);
        (ranked.last()?.0 > 0).then(|| ranked.into_iter().map(|(_, pod)| pod).collect())
    }

    pub(super) fn runs_of_one_shape<'p>(&self, pods: &'p [PodId]) -> Vec<&'p [PodId]> {
        pods.chunk_by(|a, b| self.cluster.shape_of(*a) == self.cluster.shape_of(*b)).collect()
    }

    /// Makes the first greedy pass, and leaves it in place so that its failure can be described.
    pub(super) fn place_what_fits(
        &mut self,
        request: &Request,
        within: Option<&NodeSet>,
    ) -> Partial {
        self.drop_holds(request);
        self.greedy(&request.members, &request.spares, within, Style::NodeOrder)
    }

    fn greedy(
        &mut self,
        members: &[PodId],
        spares: &[PodId],
        within: Option<&NodeSet>,
        style: Style,
    ) -> Partial {
        let mut partial = Partial {
            placed: Placements::with_capacity(members.len()),
            unplaced: members.to_vec(),
        };
        let mut spares = spares.to_vec();
        let mut taken = NodeSet::new();
        // A member that must be near another fits only after it, so passes repeat while they gain.
        loop {
            let before = partial.unplaced.len();
            let mut hopeless = FxHashSet::default();
            let mut place = |planner: &mut Self, pod: PodId| {
                planner.work += 1;
                let shape = planner.cluster.shape_of(pod);
                if hopeless.contains(&shape) {
                    return false;
                }
                let reused = (style == Style::Tight)
                    .then(|| planner.cluster.choose(pod, Some(&taken)))
                    .flatten();
                let Some(node) = reused.or_else(|| planner.cluster.choose(pod, within)) else {
                    hopeless.insert(shape);
                    return false;
                };
                planner.cluster.place(pod, node);
                if style == Style::Tight {
                    taken.grow_and_insert(node.index());
                }
                partial.placed.push((pod, node));
                true
            };
            partial.unplaced.retain(|pod| !place(self, *pod));
            if partial.unplaced.len() == before {
                let workloads = self.workloads;
                let group =
                    |id: PodId| workloads.gang(workloads.pod(id).gang?).group_of(workloads.pod(id));
                spares.retain(|spare| {
                    let wanted =
                        partial.unplaced.iter().position(|pod| group(*pod) == group(*spare));
                    let Some(position) = wanted.filter(|_| place(self, *spare)) else {
                        return true;
                    };
                    partial.unplaced.remove(position);
                    false
                });
            }
            if partial.unplaced.is_empty() || partial.unplaced.len() == before {
                return partial;
            }
        }
    }

    /// Searches depth-first over each member's nodes. `open` is where the next member may still be tried:
    /// a node that failed one member also fails its twins further down.
    fn search(
        &mut self,
        members: &[PodId],
        all: &NodeSet,
        open: &NodeSet,
        placements: &mut Placements,
        steps: &mut usize,
    ) -> bool {
        let Some((&pod, rest)) = members.split_first() else { return true };
        let twin_next = rest
            .first()
            .is_some_and(|next| self.cluster.shape_of(*next) == self.cluster.shape_of(pod));
        let mut open = open.clone();
        while let Some(node) = self.cluster.choose(pod, Some(&open)).filter(|_| *steps > 0) {
            *steps -= 1;
            self.work += 1;
            placements.push((pod, node));
            let found = self.attempt(|planner| {
                planner.cluster.place(pod, node);
                planner
                    .search(rest, all, if twin_next { &open } else { all }, placements, steps)
                    .then_some(())
            });
            if found.is_some() {
                return true;
            }
            placements.pop();
            open.remove(node.index());
        }
        false
    }
}
