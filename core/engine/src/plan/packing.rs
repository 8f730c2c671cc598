//! Places a whole unit in free room.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::search::AMPLE_WORK;
use super::{Placements, Planner};
use crate::cluster::{NodeSet, Rank};
use crate::ids::{PodId, QueueId};
use crate::model::Name;
use crate::workloads::Request;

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
    pub(crate) fn place_in_quota(&mut self, request: &Request) -> Option<Placements> {
        self.attempt_in_quota(request, |planner| {
            let passed = planner.passed_by(request);
            let on_holds = planner.place_on_holds_or_better(request, &passed, &passed);
            on_holds.or_else(|| planner.place(request)).or_else(|| {
                let passed = Some(passed).filter(|it| !it.is_empty())?;
                planner.passing(passed, |planner| planner.place(request))
            })
        })
    }

    /// Places a nominee in the room that it holds. A plan that stands has allowed for the
    /// reservations, so the nominee does not pay for those who have used their room since.
    pub(crate) fn land(&mut self, request: &Request, plan_stands: bool) -> Option<Placements> {
        self.attempt_in_quota(request, |planner| {
            let passed = planner.passed_by(request);
            let all = plan_stands.then(|| planner.workloads.reserving_leaves());
            planner.place_on_holds_or_better(request, all.as_ref().unwrap_or(&passed), &passed)
        })
    }

    /// Keeps the placements that `place` makes only if they are within the unit's limits.
    pub(super) fn attempt_in_quota(
        &mut self,
        request: &Request,
        place: impl FnOnce(&mut Self) -> Option<Placements>,
    ) -> Option<Placements> {
        self.quota_holder_against(request).is_none().then_some(())?;
        let place = |planner: &mut Self| {
            place(planner).filter(|it| planner.limit_on_placements(request, it).is_none())
        };
        self.within_flavors(request.lead, |planner| planner.attempt(place))
    }

    /// Where the unit would go if it passed the reservations of these leaves.
    pub(crate) fn would_place(
        &mut self,
        request: &Request,
        passed: Vec<QueueId>,
    ) -> Option<Placements> {
        self.within_flavors(request.lead, |it| it.would_place_in_any_flavor(request, passed))
    }

    pub(super) fn would_place_in_any_flavor(
        &mut self,
        request: &Request,
        passed: Vec<QueueId>,
    ) -> Option<Placements> {
        self.passing(passed, |planner| planner.dry_run(|planner| planner.place(request)))
    }

    /// Places the unit if the room that it holds is free, past the reservations of `on_holds`. A gang
    /// with a level is then laid out afresh past those of `elsewhere`, since holds are chosen with no
    /// regard to preferred levels or ranks.
    fn place_on_holds_or_better(
        &mut self,
        request: &Request,
        on_holds: &[QueueId],
        elsewhere: &[QueueId],
    ) -> Option<Placements> {
        let held = |planner: &mut Self| {
            planner.passing(on_holds.to_vec(), |planner| planner.place_on_holds(request))
        };
        if self.tree_of(request).is_none_or(|tree| !tree.has_level()) {
            return held(self);
        }
        self.dry_run(held)?;
        let afresh = |planner: &mut Self| planner.attempt(|planner| planner.place(request));
        self.passing(elsewhere.to_vec(), afresh).or_else(|| held(self))
    }

    /// Places each member where it holds room, or none. They stay placed in the caller's trial.
    fn place_on_holds(&mut self, request: &Request) -> Option<Placements> {
        let held = request.members.iter().map(|pod| Some((*pod, self.cluster.hold_of(*pod)?)));
        let placements: Placements = held.collect::<Option<_>>()?;
        if !self.keeps_levels(request, &placements) {
            return None;
        }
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

    /// Places all these members within these nodes, or none: largest first, else choosiest first.
    pub(super) fn place_within(
        &mut self,
        members: &[PodId],
        spares: &[PodId],
        within: Option<&NodeSet>,
    ) -> Option<Placements> {
        let whole = |planner: &mut Self, members: &[PodId], style| {
            planner.attempt(|planner| {
                let partial = planner.greedy(members, spares, within, style);
                partial.unplaced.is_empty().then_some(partial.placed)
            })
        };
        let in_another_order = |planner: &mut Self| {
            let differ = planner.runs_of_one_shape(members).len() > 1;
            (differ || (members.len() > 1 && planner.cluster.has_device_alternatives(members[0])))
                .then_some(())?;
            let choosy_first = planner.choosiest_first(members, within)?;
            whole(planner, &choosy_first, Style::Tight)
                .or_else(|| planner.place_jointly(&choosy_first, within))
        };
        let sharers_first = |planner: &mut Self| {
            let (groups, rest) = planner.by_shared_claim(members)?;
            let mut placements = Placements::new();
            for sharers in groups {
                placements.extend(planner.place_sharers(&sharers, within)?);
            }
            placements.extend(whole(planner, &rest, Style::NodeOrder)?);
            Some(placements)
        };
        whole(self, members, Style::NodeOrder)
            .or_else(|| in_another_order(self))
            .or_else(|| self.attempt(sharers_first))
    }

    /// Groups the members that name one claim, and lists the rest. `None` if none share any.
    pub(super) fn by_shared_claim(
        &self,
        members: &[PodId],
    ) -> Option<(Vec<Vec<PodId>>, Vec<PodId>)> {
        members.get(1)?;
        let claims = |pod: &PodId| self.cluster.profile_of(*pod).rules.claim_names();
        let mut users = FxHashMap::<&Name, usize>::default();
        members.iter().flat_map(claims).for_each(|name| *users.entry(name).or_default() += 1);
        let mut groups = BTreeMap::<_, Vec<PodId>>::new();
        for pod in members {
            let shared = claims(pod).filter(|name| !name.is_empty() && users[name] > 1);
            // The claim with the fewest users ties them the closest.
            groups.entry(shared.min_by_key(|name| users[name])).or_default().push(*pod);
        }
        let rest = groups.remove(&None).unwrap_or_default();
        (!groups.is_empty()).then(|| (groups.into_values().collect(), rest))
    }

    /// Tries the first of these on one node after another, since the volume or the devices that it
    /// gets for their claim confine the others.
    fn place_sharers(&mut self, sharers: &[PodId], within: Option<&NodeSet>) -> Option<Placements> {
        let (&first, others) = sharers.split_first()?;
        let mut open = within.cloned().unwrap_or_else(|| self.cluster.admitted(first).clone());
        let limit = self.work + AMPLE_WORK;
        while self.work < limit {
            self.work += self.cluster.present_count() / 8;
            let node = self.cluster.choose(first, Some(&open))?;
            let placements = self.attempt(|planner| {
                planner.cluster.place(first, node);
                let Partial { mut placed, unplaced } =
                    planner.greedy(others, &[], within, Style::NodeOrder);
                placed.insert(0, (first, node));
                // The first would fare no better on any node that this claim reaches.
                placed.iter().for_each(|(_, node)| open.set(node.index(), false));
                unplaced.is_empty().then_some(placed)
            });
            if placements.is_some() {
                return placements;
            }
        }
        None
    }

    /// Holds room for all the members before it places any, since a pod's devices are chosen so as to
    /// leave the holders of its node theirs.
    fn place_jointly(&mut self, members: &[PodId], within: Option<&NodeSet>) -> Option<Placements> {
        members.iter().filter(|pod| self.cluster.asks_for_devices(**pod)).nth(1)?;
        self.attempt(|planner| {
            let hold = |&pod: &PodId| {
                planner.work += 2;
                let node = planner.cluster.choose(pod, within)?;
                planner.cluster.hold(pod, node, Rank::FIRST);
                Some((pod, node))
            };
            let placements: Placements = members.iter().map(hold).collect::<Option<_>>()?;
            let cluster = &mut planner.cluster;
            let mut each = placements.iter();
            each.all(|&(pod, node)| {
                cluster.fits(pod, node).then(|| cluster.place(pod, node)).is_some()
            })
            .then_some(placements)
        })
    }

    /// Sorts the members by how few nodes could take them. `None` if the order cannot matter.
    pub(super) fn choosiest_first(
        &mut self,
        members: &[PodId],
        within: Option<&NodeSet>,
    ) -> Option<Vec<PodId>> {
        let mut ranked = Vec::with_capacity(members.len());
        for run in self.runs_of_one_shape(members) {
            // Finding candidates looks at every node, which is too dear to repeat for each domain.
            let choices = match within {
                Some(nodes) => self.cluster.admitted(run[0]).intersection_count(nodes),
                None => self.cluster.candidates(run[0]).count_ones(..),
            };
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
        members: &[PodId],
        spares: &[PodId],
        within: Option<&NodeSet>,
    ) -> Partial {
        self.greedy(members, spares, within, Style::NodeOrder)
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
}
