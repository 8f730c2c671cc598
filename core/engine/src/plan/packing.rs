//! Seats a whole unit in free room.

use rustc_hash::FxHashSet;

use super::{Planner, Seating, node_set};
use crate::cluster::NodeSet;
use crate::ids::{NodeId, PodId};
use crate::ledger::Request;
use crate::model::Name;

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
    pub(super) seated: Seating,
    pub(super) unseated: Vec<PodId>,
}

impl Planner<'_> {
    /// On success the members stay placed in the caller's trial.
    pub(crate) fn seat(&mut self, request: &Request) -> Option<Seating> {
        self.drop_holds(request);
        let Some(topology) = &request.topology else { return self.seat_anywhere(request) };
        let domains = self.domains_for(request, &topology.key);
        let roomy: Vec<_> =
            domains.into_iter().filter(|nodes| self.has_room(request, nodes)).collect();
        let within_one =
            roomy.into_iter().find_map(|nodes| self.seat_within(request, Some(&node_set(nodes))));
        within_one.or_else(|| topology.preferred.then(|| self.seat_anywhere(request)).flatten())
    }

    /// Seats each member where it holds room, or none. They stay placed in the caller's trial.
    pub(crate) fn seat_on_holds(&mut self, request: &Request) -> Option<Seating> {
        let held = request.members.iter().map(|pod| Some((*pod, self.cluster.hold_of(*pod)?)));
        let seating: Seating = held.collect::<Option<_>>()?;
        self.attempt(|planner| {
            planner.drop_holds(request);
            for &(pod, node) in &seating {
                planner.work += 1;
                planner.cluster.fits(pod, node).then(|| planner.cluster.place(pod, node))?;
            }
            Some(seating)
        })
    }

    /// A unit's own holds are no obstacle to it.
    pub(super) fn drop_holds(&mut self, request: &Request) {
        for &pod in request.members.iter().chain(&request.spares) {
            if self.cluster.hold_of(pod).is_some() {
                self.cluster.unhold(pod);
            }
        }
    }

    /// The domains that the request may use, the one with the least free room first.
    pub(super) fn domains_for(&mut self, request: &Request, key: &str) -> Vec<Vec<NodeId>> {
        let largest = request.members[0];
        let usable = self.cluster.candidates(largest);
        let mut domains = self.cluster.domains(key);
        domains.retain(|(value, _)| request.domain.as_ref().is_none_or(|settled| settled == value));
        self.work += usable.len();
        domains.sort_by_cached_key(|(_, nodes)| {
            let usable = nodes.iter().filter(|node| usable.contains(node.index()));
            usable.map(|node| i128::from(self.copies_that_fit(largest, *node))).sum::<i128>()
        });
        domains.into_iter().map(|(_, nodes)| nodes).collect()
    }

    fn copies_that_fit(&self, pod: PodId, node: NodeId) -> i64 {
        let copies = self
            .cluster
            .size_of(pod)
            .iter()
            .map(|(resource, amount)| self.cluster.free(node, resource) / amount);
        copies.min().unwrap_or(0).max(0)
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

    /// Members that want to be near each other follow the first, which may have picked too small a domain.
    fn seat_anywhere(&mut self, request: &Request) -> Option<Seating> {
        self.seat_within(request, None).or_else(|| {
            let mut keys =
                request.members.iter().filter_map(|pod| self.cluster.coupling(*pod).needs_near);
            let key: Name = keys.next().filter(|_| request.members.len() > 1)?.clone();
            let domains = self.domains_for(&Request { domain: None, ..request.clone() }, &key);
            let roomy: Vec<_> =
                domains.into_iter().filter(|nodes| self.has_room(request, nodes)).collect();
            roomy.into_iter().find_map(|nodes| self.seat_within(request, Some(&node_set(nodes))))
        })
    }

    fn seat_within(&mut self, request: &Request, within: Option<&NodeSet>) -> Option<Seating> {
        let mut any_fit = false;
        let mut whole = |planner: &mut Self, members: &[PodId], style| {
            planner.attempt(|planner| {
                let partial = planner.greedy(members, &request.spares, within, style);
                any_fit |= !partial.seated.is_empty();
                partial.unseated.is_empty().then_some(partial.seated)
            })
        };
        if let Some(seating) = whole(self, &request.members, Style::NodeOrder) {
            return Some(seating);
        }
        let shape = self.cluster.shape_of(request.members[0]);
        if request.members.iter().all(|pod| self.cluster.shape_of(*pod) == shape) {
            return None;
        }
        let choosy_first = self.choosiest_first(&request.members)?;
        let tight = whole(self, &choosy_first, Style::Tight);
        tight.or_else(|| {
            let searchable = any_fit && choosy_first.len() <= SEARCH_MEMBERS;
            let (mut seating, mut steps) = (Seating::new(), SEARCH_STEPS);
            let all = within.cloned().unwrap_or_else(|| node_set(self.cluster.nodes()));
            (searchable && self.search(&choosy_first, &all, &all, &mut seating, &mut steps))
                .then_some(seating)
        })
    }

    /// Members with the fewest possible nodes first. `None` if the order cannot matter.
    fn choosiest_first(&mut self, members: &[PodId]) -> Option<Vec<PodId>> {
        let mut ranked = Vec::with_capacity(members.len());
        for run in members
            .chunk_by(|a, b| self.cluster.shape_of(*a) == self.cluster.shape_of(*b))
            .collect::<Vec<_>>()
        {
            let choices = self.cluster.candidates(run[0]).count_ones(..);
            ranked.extend(run.iter().map(|pod| (choices, *pod)));
        }
        ranked.sort_by_key(|(choices, _)| *choices);
        (ranked.last()?.0 > 0).then(|| ranked.into_iter().map(|(_, pod)| pod).collect())
    }

    /// The first greedy pass, left in place so that its failure can be described.
    pub(super) fn seat_what_fits(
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
        let mut partial =
            Partial { seated: Seating::with_capacity(members.len()), unseated: members.to_vec() };
        let mut spares = spares.to_vec();
        let mut taken = NodeSet::new();
        // A member that must be near another fits only after it, so passes repeat while they gain.
        loop {
            let before = partial.unseated.len();
            let mut hopeless = FxHashSet::default();
            let mut seat = |planner: &mut Self, pod: PodId| {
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
                partial.seated.push((pod, node));
                true
            };
            partial.unseated.retain(|pod| !seat(self, *pod));
            if partial.unseated.len() == before {
                let ledger = self.ledger;
                let group = |pod: PodId| {
                    ledger
                        .pod(pod)
                        .gang
                        .and_then(|gang| ledger.gang(gang).group_of(ledger.pod(pod)))
                };
                spares.retain(|spare| {
                    let wanted =
                        partial.unseated.iter().position(|pod| group(*pod) == group(*spare));
                    let Some(position) = wanted.filter(|_| seat(self, *spare)) else { return true };
                    partial.unseated.remove(position);
                    false
                });
            }
            if partial.unseated.is_empty() || partial.unseated.len() == before {
                return partial;
            }
        }
    }

    /// Depth-first over each member's nodes. `open` is where the next member may still be tried:
    /// a node that failed one member also fails its twins further down.
    fn search(
        &mut self,
        members: &[PodId],
        all: &NodeSet,
        open: &NodeSet,
        seating: &mut Seating,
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
            seating.push((pod, node));
            let found = self.attempt(|planner| {
                planner.cluster.place(pod, node);
                planner
                    .search(rest, all, if twin_next { &open } else { all }, seating, steps)
                    .then_some(())
            });
            if found.is_some() {
                return true;
            }
            seating.pop();
            open.remove(node.index());
        }
        false
    }
}
