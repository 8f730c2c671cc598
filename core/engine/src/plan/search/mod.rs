//! The one search that places a unit: in free room, by clearing nodes, or to say why it cannot.
//!
//! Each part takes the tightest domain of its level inside its parent's. Within it, `compact` keeps
//! consecutive ranks close. Where that greedy pass fails, `exhaust` tries every arrangement of a few.

mod compact;
mod domains;
mod exhaust;
mod parts;
mod ranks;

use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock};

use rustc_hash::{FxBuildHasher, FxHashMap};

use self::domains::Domains;
use self::parts::{Anchors, Part};
use super::costs::DomainCosts;
use super::preemption::Clearing;
use super::{Placements, Planner, node_set};
use crate::cluster;
use crate::ids::{NodeId, PodId};
use crate::model::{GangTopology, Name};
use crate::workloads::{GroupTree, Request, Scope};

/// Past this much work a search gives up preferences and second tries, which multiply with each
/// level of a tree. It is about a tenth of a second.
pub(super) const AMPLE_WORK: usize = 2_000_000;

static NO_TREE: LazyLock<GroupTree> = LazyLock::new(GroupTree::default);

/// `None` is every node.
type Within<'n> = Option<&'n [NodeId]>;
/// By level, the domains of one set of nodes, kept from one sibling to the next.
type Counted = FxHashMap<Name, Domains>;

struct Search<'s, 'a, 'c> {
    planner: &'s mut Planner<'a>,
    tree: &'a GroupTree,
    anchors: Anchors,
    /// Set if pods may be taken off nodes.
    clearing: Option<&'s mut Clearing<'c>>,
    /// An outer part is comparing domains, so inner ones take the first that can be cleared.
    is_comparing: bool,
    placed: Placements,
    /// The required level that failed with the most members placed, and how many those were.
    furthest: Option<(Scope, usize)>,
    work_limit: usize,
    exhaustive_steps: usize,
}

/// The group whose required level keeps a unit out.
pub(super) struct Misfit {
    pub(super) scope: Scope,
    pub(super) key: Name,
    /// How many of the request's members are in it.
    pub(super) size: usize,
    /// How many of those the best domain takes, alone. `None` if no node has the label.
    pub(super) best: Option<usize>,
    /// Its domain is that of members already placed.
    pub(super) is_settled: bool,
    /// How many members of other groups were placed before it.
    pub(super) placed: usize,
}

impl Planner<'_> {
    /// Places the whole unit in free room, and leaves it in the caller's trial.
    pub(super) fn place(&mut self, request: &Request) -> Option<Placements> {
        self.drop_holds(request);
        // Most units in a long line fail here, at a small part of a search's cost.
        let mut largest_or_spare = request.members.iter().take(1).chain(&request.spares);
        let has_room = |pod: &PodId| {
            self.work += 1;
            self.cluster.has_node_with_room(*pod)
        };
        (request.members.is_empty() || largest_or_spare.any(has_room)).then_some(())?;
        let root = self.parts(request, |_| true);
        let mut placements = Search::new(self, request, None).run(&root).or_else(|| {
            // One group's preference may have taken the room that another needed.
            root.has_preferring_child().then_some(())?;
            let root = self.parts(request, |level| !level.preferred);
            Search::new(self, request, None).run(&root)
        })?;
        self.order_ranks(request, &mut placements);
        Some(placements)
    }

    /// Does the same, taking pods off nodes where it must. A preferred level costs nobody a node.
    pub(super) fn place_by_clearing(
        &mut self,
        request: &Request,
        clearing: &mut Clearing<'_>,
    ) -> Option<Placements> {
        let root = self.parts(request, |level| !level.preferred);
        Search::new(self, request, Some(clearing)).run(&root)
    }

    /// Finds the required level that keeps the unit out of free room, if one alone does. Changes nothing.
    pub(super) fn misfit_level(&mut self, request: &Request) -> Option<Misfit> {
        let root = self.parts(request, |level| !level.preferred);
        self.dry_run(|planner| {
            let mut search = Search::new(planner, request, None);
            if search.run(&root).is_some() {
                return None;
            }
            let (scope, placed) = search.furthest?;
            let part = root.find(scope)?;
            let key = part.level.as_ref()?.key.clone();
            let (best, is_settled) =
                (search.most_placed(part, &key), search.anchors.contains_key(&scope));
            Some(Misfit { scope, key, size: part.all.len(), best, is_settled, placed })
        })
    }
}

impl<'s, 'a, 'c> Search<'s, 'a, 'c> {
    fn new(
        planner: &'s mut Planner<'a>,
        request: &Request,
        clearing: Option<&'s mut Clearing<'c>>,
    ) -> Self {
        let gang = planner.pod(request.lead).gang;
        Self {
            tree: planner.tree_of(request).unwrap_or(&NO_TREE),
            anchors: gang.map(|gang| planner.anchors(gang, &request.members)).unwrap_or_default(),
            work_limit: planner.work + AMPLE_WORK,
            planner,
            clearing,
            is_comparing: false,
            placed: Placements::with_capacity(request.members.len()),
            furthest: None,
            exhaustive_steps: exhaust::STEPS_PER_SEARCH,
        }
    }

    fn run(&mut self, root: &Part) -> Option<Placements> {
        self.place(root, None, &mut Counted::default()).then(|| std::mem::take(&mut self.placed))
    }

    fn may_try_more(&self) -> bool {
        self.planner.work < self.work_limit
    }

    fn victim_count(&self) -> usize {
        self.clearing.as_ref().map_or(0, |clearing| clearing.victims.len())
    }

    /// Runs `step`, and takes back all that it did unless it succeeds.
    fn attempt(&mut self, step: impl FnOnce(&mut Self) -> bool) -> bool {
        let (placed, victims) = (self.placed.len(), self.victim_count());
        self.planner.cluster.begin();
        if step(self) {
            self.planner.cluster.commit();
            return true;
        }
        self.planner.cluster.rollback();
        self.placed.truncate(placed);
        self.clearing.iter_mut().for_each(|clearing| clearing.victims.truncate(victims));
        false
    }

    fn put(&mut self, pod: PodId, node: NodeId) {
        self.planner.cluster.place(pod, node);
        self.placed.push((pod, node));
    }

    fn nodes_of(&self, within: Within) -> Vec<NodeId> {
        within.map_or_else(|| self.planner.cluster.nodes().collect(), <[_]>::to_vec)
    }

    /// Places the part at its level, or changes nothing. A preferred level widens step by step.
    fn place(&mut self, part: &Part, within: Within, counted: &mut Counted) -> bool {
        let Some(GangTopology { key, preferred }) = &part.level else {
            return self.fill(part, within);
        };
        if *preferred {
            let mut keys = std::iter::once(key).chain(self.tree.wider_than(key).iter().rev());
            return keys
                .any(|key| self.may_try_more() && self.place_in_one(part, key, within, counted))
                || self.fill(part, within);
        }
        let is_placed = self.place_in_one(part, key, within, counted);
        if !is_placed && self.furthest.is_none_or(|(_, most)| self.placed.len() > most) {
            self.furthest = Some((part.scope, self.placed.len()));
        }
        is_placed
    }

    /// Lists the domains of this level that the part may use: all, or that of its placed members.
    fn split(&mut self, part: &Part, key: &Name, within: Within) -> Arc<[Vec<NodeId>]> {
        let (cluster, path) = (&mut *self.planner.cluster, self.tree.path(key));
        let Some(anchor) = self.anchors.get(&part.scope) else {
            self.planner.work += within.map_or(cluster.present_count(), <[_]>::len);
            return match within {
                Some(nodes) => cluster.split(nodes, path).domains.into(),
                None => cluster.all_domains(path),
            };
        };
        let mut nodes = cluster.domain_around(*anchor, path);
        within.into_iter().for_each(|within| nodes.intersect_with(&node_set(within)));
        self.planner.work += nodes.count_ones(..);
        Arc::new([cluster::members(&nodes).collect()])
    }

    /// Counts the part's members that the best domain of this level takes, alone.
    fn most_placed(&mut self, part: &Part, key: &Name) -> Option<usize> {
        let (nodes, cluster) = (self.split(part, key, None), &mut *self.planner.cluster);
        let usable = cluster.admitted(part.sample).clone();
        let domains = Domains::new(cluster, part.sample, usable, nodes);
        let mut most = None;
        for domain in domains.roomiest_first() {
            let bound = domains.room(domain).min(part.need) + (part.all.len() - part.need);
            if most.is_some_and(|most| most >= bound) {
                break;
            }
            let nodes = node_set(domains.nodes(domain));
            let fit = |it: &mut Planner| it.place_what_fits(&part.all, &part.spares, Some(&nodes));
            most = most.max(Some(self.planner.dry_run(fit).placed.len()));
        }
        most
    }

    /// Places the part in one domain of this level.
    fn place_in_one(
        &mut self,
        part: &Part,
        key: &Name,
        within: Within,
        counted: &mut Counted,
    ) -> bool {
        let usable = self.planner.cluster.admitted(part.sample).clone();
        let is_free_to_choose = !self.anchors.contains_key(&part.scope);
        let known = is_free_to_choose.then(|| counted.remove(key)).flatten();
        let known = known.filter(|it| it.counts(self.planner.cluster, part.sample, &usable));
        let mut domains = known.unwrap_or_else(|| {
            let nodes = self.split(part, key, within);
            Domains::new(self.planner.cluster, part.sample, usable, nodes)
        });
        let mut refused = Vec::new();
        let chosen = if self.clearing.is_some() {
            self.clear_cheapest(part, &domains, &mut refused)
        } else {
            domains.fitting(part.need).find(|domain| {
                let is_placed = self.fill(part, Some(domains.nodes(*domain)));
                refused.extend((!is_placed).then_some(*domain));
                is_placed
            })
        };
        refused.into_iter().for_each(|domain| domains.doubt(domain));
        chosen.into_iter().for_each(|domain| domains.recount(self.planner.cluster, domain));
        if is_free_to_choose {
            counted.insert(key.clone(), domains);
        }
        chosen.is_some()
    }

    /// Places the part in the domain where that costs least.
    fn clear_cheapest(
        &mut self,
        part: &Part,
        domains: &Domains,
        refused: &mut Vec<usize>,
    ) -> Option<usize> {
        let (was_comparing, before) =
            (std::mem::replace(&mut self.is_comparing, true), self.victim_count());
        let (mut costs, mut chosen) = (Vec::new(), None);
        let mut tries = self.clearing.as_ref().map_or(0, |it| it.domains_to_try());
        let subject = self.subject_of(part, domains).filter(|_| !was_comparing);
        let mut known = self.domain_costs(subject).map(std::mem::take).unwrap_or_default();
        for domain in domains.fitting(part.need).chain(domains.lacking(part.need)) {
            if let Some(&cost) = known.get(&domain).filter(|_| domains.room(domain) < part.need) {
                costs.extend(cost.map(|cost| (cost, domain)));
                continue;
            }
            let (nodes, mut cost) = (domains.nodes(domain), None);
            let (need, usable) = (part.need as u64, &node_set(nodes) & &domains.usable);
            if self.planner.cluster.copies_on_empty(part.sample, &usable, need) < need {
                continue;
            }
            let is_final = self.attempt(|search| {
                if !search.fill(part, Some(nodes)) {
                    return false;
                }
                if was_comparing || search.victim_count() == before {
                    return true;
                }
                let Search { planner, clearing, placed, .. } = search;
                cost = clearing.as_mut().and_then(|it| planner.cost_from(it, before, placed));
                false
            });
            known.insert(domain, cost);
            match cost {
                _ if is_final => chosen = Some(domain),
                Some(cost) => costs.push((cost, domain)),
                None => refused.push(domain),
            }
            tries -= 1;
            if is_final || tries == 0 || !(costs.is_empty() || self.may_try_more()) {
                break;
            }
        }
        let chosen = chosen.or_else(|| {
            let (_, cheapest) = costs.into_iter().min_by_key(|(cost, _)| *cost)?;
            self.fill(part, Some(domains.nodes(cheapest))).then_some(cheapest)
        });
        chosen.iter().for_each(|domain| _ = known.remove(domain));
        self.domain_costs(subject).into_iter().for_each(|kept| std::mem::swap(kept, &mut known));
        self.is_comparing = was_comparing;
        chosen
    }

    /// Names all that clearing a domain for the part costs by, if other gangs can have it in common.
    fn subject_of(&mut self, part: &Part, domains: &Domains) -> Option<u64> {
        let cluster = &mut *self.planner.cluster;
        let is_plain = part.scope.is_none()
            && part.children.is_empty()
            && part.need == part.all.len()
            && self.anchors.is_empty()
            && cluster.other_rules(part.sample).is_empty();
        let levels = part.level.as_ref().map(|level| self.tree.path(&level.key));
        let subject = (self.planner.resort, cluster.layout_version(), levels, &domains.usable);
        is_plain.then(|| FxBuildHasher.hash_one(subject))
    }

    fn domain_costs(&mut self, subject: Option<u64>) -> Option<&mut DomainCosts> {
        Some(self.clearing.as_mut()?.costs.by_domain.entry(subject?).or_default())
    }

    /// Places all of the part on these nodes, whatever its own level, or changes nothing.
    fn fill(&mut self, part: &Part, within: Within) -> bool {
        if self.clearing.is_none() && within.is_some_and(|nodes| !self.has_room(part, nodes)) {
            return false;
        }
        let is_mixed = !part.children.is_empty() && !part.members.is_empty();
        self.attempt(|it| it.place_children(part, within) && it.place_members(part, within))
            || (is_mixed
                && self.may_try_more()
                && self.attempt(|it| {
                    it.place_members(part, within) && it.place_children(part, within)
                }))
            || self.exhaust(part, within)
            || self.place_near(part, within)
            || self.clear_for_sharers(part, within)
    }

    fn has_room(&mut self, part: &Part, nodes: &[NodeId]) -> bool {
        self.planner.work += nodes.len();
        part.size.iter().all(|(resource, amount)| {
            let free = nodes.iter().map(|node| self.planner.cluster.free(*node, resource).max(0));
            free.fold(0, i64::saturating_add) >= amount
        })
    }

    fn place_children(&mut self, part: &Part, within: Within) -> bool {
        let mut counted = Counted::default();
        self.compact_children(part, within)
            || part.children.iter().all(|child| self.place(child, within, &mut counted))
    }

    fn place_members(&mut self, part: &Part, within: Within) -> bool {
        if part.members.is_empty() || self.compact_members(part, within) {
            return true;
        }
        let nodes = within.map(node_set);
        let placements = match &mut self.clearing {
            Some(clearing) => self.planner.clear_for(clearing, &part.members, nodes),
            None => self.planner.place_within(&part.members, &part.spares, nodes.as_ref()),
        };
        placements.map(|placements| self.placed.extend(placements)).is_some()
    }

    /// Clears one node for members that all share a claim, since the first may pick one too small.
    fn clear_for_sharers(&mut self, part: &Part, within: Within) -> bool {
        let is_worth_it = self.clearing.is_some() && part.level.is_none() && self.may_try_more();
        let groups = is_worth_it.then(|| self.planner.by_shared_claim(&part.all)).flatten();
        if groups.is_none_or(|(groups, rest)| groups.len() > 1 || !rest.is_empty()) {
            return false;
        }
        let nodes: Arc<[_]> = self.nodes_of(within).into_iter().map(|node| vec![node]).collect();
        if nodes.len() < 2 {
            return false;
        }
        self.planner.work += nodes.len();
        let usable = self.planner.cluster.admitted(part.sample).clone();
        let domains = Domains::new(self.planner.cluster, part.sample, usable, nodes);
        self.clear_cheapest(part, &domains, &mut Vec::new()).is_some()
    }

    /// Tries each domain for members that must be near each other, since the first may pick one too small.
    fn place_near(&mut self, part: &Part, within: Within) -> bool {
        let cluster = &*self.planner.cluster;
        let key = part.all.iter().find_map(|pod| cluster.coupling(*pod).needs_near).cloned();
        let is_worth_it = part.all.len() > 1 && self.clearing.is_none() && self.may_try_more();
        let Some(key) = key.filter(|_| is_worth_it) else { return false };
        let nodes = self.nodes_of(within);
        let split = cluster.split(&nodes, std::slice::from_ref(&key));
        if split.domains.len() + split.unlabelled.len() < 2 {
            return false;
        }
        self.planner.work += nodes.len();
        let usable = self.planner.cluster.admitted(part.sample).clone();
        let domains = Domains::new(self.planner.cluster, part.sample, usable, split.domains.into());
        domains.fitting(part.need).any(|domain| self.fill(part, Some(domains.nodes(domain))))
    }
}
