//! What each node gives each demand, kept until something on that node changes.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use indexmap::IndexMap;
use smallvec::SmallVec;

use super::inventory::Inventory;
use super::need::Demand;
use super::pool::{PoolId, Usage};
use super::room::{Room, Rooms};
use super::scene::{Chosen, Load, Scene};
use super::search::{Failure, Picks, Problem};
use super::selector::Selectors;
use super::shortfall::Shortfall;
use super::wants::Wants;
use crate::cluster::index::Carriers;
use crate::cluster::state::{ClusterState, NodeSet, members};
use crate::ids::{NodeId, slot};

/// Answers kept, over all demands and nodes. Each takes about 100 bytes.
const MAX_ANSWERS: usize = 1 << 20;
const MIN_DEMANDS: usize = 32;
const MAX_DEMANDS: usize = 1_024;
/// Failures that took more steps than this are remembered, since alike nodes would take as many.
const WORTH_REMEMBERING: usize = 500;
const MAX_REMEMBERED: usize = 4_096;
/// What posing a problem costs, in pods and nodes looked at.
const WORK_PER_PROBLEM: usize = 200;
const WORK_PER_DEVICE: usize = 20;

/// What the answers may rest on, as it changes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Change {
    /// Something has been taken on a node, or freed.
    Load(NodeId),
    /// The same in a segment that several nodes reach.
    SharedLoad(PoolId, usize),
    Node(NodeId),
    Pool(PoolId),
}

#[derive(Default)]
pub(super) struct Answers {
    pub(super) selectors: Selectors,
    by_demand: IndexMap<Demand, Sheet, foldhash::fast::RandomState>,
    /// The number of the sheet that was opened last, which spares the next pod of a job the hashing.
    last: usize,
    /// Each sheet reads on from where it was, when it is next used.
    log: Vec<Change>,
    failures: HashMap<u64, Failure>,
    /// All that searches have cost, in the units by which plans are paced.
    pub(super) work: usize,
}

/// How good the devices are that a node gives. Less is better: earlier subrequests, then devices that
/// are ready at once, then smaller ones.
type Grade = (usize, bool, i128);

#[derive(Clone, Default)]
enum Answer {
    #[default]
    Unknown,
    Fits(Grade, Option<Arc<Room>>),
    /// With the reason, once that has been asked for.
    Fails(Option<Shortfall>),
}

#[derive(Clone, Copy, Default)]
struct Copies {
    at_least: u32,
    is_all: bool,
}

/// One demand's answers.
#[derive(Default)]
pub(super) struct Sheet {
    pub(super) wants: Arc<Wants>,
    read: usize,
    by_node: Vec<Answer>,
    known: NodeSet,
    pub(super) fitting: NodeSet,
    pub(super) grades: BTreeMap<Grade, Carriers>,
    pub(super) rooms: Arc<Rooms>,
    /// By node, how many copies fit now, and how many would if nothing were taken.
    copies: Vec<[Copies; 2]>,
}

impl Sheet {
    fn forget(&mut self, node: NodeId) {
        self.copies.get_mut(node.index()).map(|it| std::mem::take(&mut it[0]));
        if !self.known.contains(node.index()) {
            return;
        }
        self.known.remove(node.index());
        let Answer::Fits(grade, room) = std::mem::take(&mut self.by_node[node.index()]) else {
            return;
        };
        self.fitting.remove(node.index());
        if self.grades.get_mut(&grade).is_some_and(|nodes| nodes.remove(node) == 0) {
            self.grades.remove(&grade);
        }
        let rooms = Arc::make_mut(&mut self.rooms);
        if let Some(at) = room.and_then(|room| rooms.get_index_of(&room))
            && rooms[at].remove(node) == 0
        {
            rooms.swap_remove_index(at);
        }
    }

    fn forget_all_of(&mut self, node: NodeId) {
        self.forget(node);
        self.copies.get_mut(node.index()).map(std::mem::take);
    }

    fn file(&mut self, scene: &Scene, chosen: Option<&[Chosen]>) {
        let node = scene.node;
        self.known.grow_and_insert(node.index());
        *slot(&mut self.by_node, node.index()) = chosen.map_or(Answer::Fails(None), |chosen| {
            let grade = grade(scene, chosen);
            self.fitting.grow_and_insert(node.index());
            self.grades.entry(grade).or_default().insert(node);
            let room = Room::of(scene, chosen).map(|room| {
                let entry = Arc::make_mut(&mut self.rooms).entry(Arc::new(room));
                let room = entry.key().clone();
                entry.or_default().insert(node);
                room
            });
            Answer::Fits(grade, room)
        });
    }
}

fn grade(scene: &Scene, chosen: &[Chosen]) -> Grade {
    let requests = chosen.chunk_by(|a, b| a.wanted.is_of_same_request(b.wanted));
    let passed_over = requests.map(|devices| devices[0].wanted.place.1).sum();
    chosen.iter().fold((passed_over, false, 0), |(passed_over, is_slow, size), it| {
        let device = &scene.inventory.stock(it.pool).pool.devices[it.device];
        (passed_over, is_slow || device.binds_slowly, size + device.size(it.share.as_deref()))
    })
}

impl Answers {
    /// Keeps only what selectors have said.
    pub(super) fn fork(&self) -> Self {
        Self { selectors: self.selectors.clone(), ..Self::default() }
    }

    pub(super) fn clear(&mut self) {
        self.by_demand.clear();
        self.log.clear();
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.by_demand.is_empty()
    }

    pub(super) fn note(&mut self, change: Change, nodes: usize) {
        if self.is_empty() {
            return;
        }
        self.log.push(change);
        // A sheet that is this far behind is as quick to make afresh.
        let half = 2 * nodes + 1_024;
        if self.log.len() >= 2 * half {
            self.by_demand.retain(|_, sheet| sheet.read >= half);
            self.by_demand.values_mut().for_each(|sheet| sheet.read -= half);
            self.log.drain(..half);
        }
    }

    /// Keeps the sheets within their bound. It voids their numbers.
    pub(super) fn trim(&mut self, nodes: usize) {
        let most = (MAX_ANSWERS / nodes.max(1)).clamp(MIN_DEMANDS, MAX_DEMANDS);
        if self.by_demand.len() > most {
            self.by_demand.sort_by(|_, a, _, b| b.read.cmp(&a.read));
            self.by_demand.truncate(most * 3 / 4);
        }
    }

    /// Finds or starts a demand's sheet, brings it up to date, and returns its number.
    pub(super) fn open(
        &mut self,
        state: &ClusterState,
        inventory: &Inventory,
        demand: &Demand,
    ) -> usize {
        let Self { selectors, by_demand, log, last, .. } = self;
        let is_last = by_demand.get_index(*last).is_some_and(|it| it.0 == demand);
        let Some(number) = is_last.then_some(*last).or_else(|| by_demand.get_index_of(demand))
        else {
            let wants = Arc::new(Wants::new(state, inventory, demand, selectors));
            return by_demand
                .insert_full(demand.clone(), Sheet { wants, read: log.len(), ..Sheet::default() })
                .0;
        };
        *last = number;
        let (sheet, mut shared) = (&mut by_demand[number], Vec::new());
        for change in &log[std::mem::replace(&mut sheet.read, log.len())..] {
            match *change {
                Change::Load(node) => sheet.forget(node),
                Change::Node(node) => sheet.forget_all_of(node),
                Change::SharedLoad(pool, segment) if sheet.wants.bears_on(pool) => {
                    shared.push((pool, segment))
                }
                Change::SharedLoad(..) => {}
                Change::Pool(pool) => {
                    Arc::make_mut(&mut sheet.wants).match_pool(inventory, pool, selectors);
                    inventory
                        .stock(pool)
                        .nodes
                        .iter()
                        .flatten()
                        .for_each(|it| sheet.forget_all_of(*it));
                }
            }
        }
        shared.sort_unstable();
        shared.dedup();
        for (pool, segment) in shared {
            inventory.stock(pool).nodes_affected(segment).for_each(|node| sheet.forget(node));
        }
        number
    }

    pub(super) fn sheet(&self, number: usize) -> &Sheet {
        &self.by_demand[number]
    }

    pub(super) fn solve(&mut self, problem: &Problem) -> Result<Picks, Failure> {
        let (outcome, steps) = problem.solve(false);
        self.work += WORK_PER_DEVICE * problem.devices.len() + steps;
        if outcome != Err(Failure::OutOfSteps) {
            return outcome;
        }
        let key = foldhash::quality::FixedState::default().hash_one(problem);
        if let Some(failure) = self.failures.get(&key) {
            return Err(*failure);
        }
        let (outcome, steps) = problem.solve(true);
        self.work += steps;
        if self.failures.len() >= MAX_REMEMBERED {
            self.failures.clear();
        }
        self.failures.extend(
            outcome.as_ref().err().filter(|_| steps > WORTH_REMEMBERING).map(|it| (key, *it)),
        );
        outcome
    }

    /// Chooses the devices for the wants, in such a way that the others can be met too.
    pub(super) fn choose<'w>(
        &mut self,
        scene: &Scene,
        wants: &'w Wants,
        others: &[Arc<Wants>],
    ) -> Option<SmallVec<[Chosen<'w>; 1]>> {
        if wants.options.is_empty() {
            return Some(SmallVec::new());
        }
        self.work += WORK_PER_PROBLEM;
        if let Some(lone) = others.is_empty().then(|| scene.choose_lone(wants)).flatten() {
            return lone.map(|it| [it].into());
        }
        let all: SmallVec<[&Wants; 2]> =
            [wants].into_iter().chain(others.iter().map(|it| &**it)).collect();
        let posed = scene.pose(&all);
        self.solve(&posed.problem).ok().map(|picks| posed.chosen(wants, &picks))
    }

    /// Whether the node has the devices as things stand.
    pub(super) fn fits(&mut self, number: usize, scene: &Scene) -> bool {
        if !self.by_demand[number].known.contains(scene.node.index()) {
            let wants = self.by_demand[number].wants.clone();
            let chosen = self.choose(scene, &wants, &[]);
            self.by_demand[number].file(scene, chosen.as_deref());
        }
        self.by_demand[number].fitting.contains(scene.node.index())
    }

    /// Answers for every one of these nodes.
    pub(super) fn complete(
        &mut self,
        number: usize,
        state: &ClusterState,
        inventory: &Inventory,
        nodes: &NodeSet,
    ) -> &Sheet {
        if !nodes.is_subset(&self.by_demand[number].known) {
            let mut unknown = nodes.clone();
            unknown.difference_with(&self.by_demand[number].known);
            members(&unknown)
                .for_each(|node| _ = self.fits(number, &Scene::new(state, inventory, node)));
        }
        &self.by_demand[number]
    }

    /// Whether the node would have the devices if none were taken.
    pub(super) fn is_capable(&mut self, number: usize, scene: &Scene) -> bool {
        self.copies(number, &Scene { load: Load::Empty, ..*scene }, 1) > 0
    }

    /// Counts how many times the demand can be met on a node as it is, or empty, up to `most`.
    pub(super) fn copies(&mut self, number: usize, scene: &Scene, most: u32) -> u32 {
        let (sheet, node) = (&mut self.by_demand[number], scene.node.index());
        let which = usize::from(matches!(scene.load, Load::Empty));
        let (known, wants) = (slot(&mut sheet.copies, node)[which], sheet.wants.clone());
        if known.is_all || known.at_least >= most {
            return known.at_least.min(most);
        }
        let mut count = self.count_copies(scene, &wants, most);
        // Copies that start together can settle for later subrequests to fit.
        while wants.has_alternatives()
            && (1..most).contains(&count)
            && self.choose(scene, &wants, &vec![wants.clone(); count as usize]).is_some()
        {
            count += 1;
        }
        self.by_demand[number].copies[node][which] =
            Copies { at_least: count, is_all: count < most };
        count
    }

    /// Does the same with nothing kept, by taking the devices of one copy after another.
    pub(super) fn count_copies(&mut self, scene: &Scene, wants: &Wants, most: u32) -> u32 {
        let pools =
            scene.inventory.segments_on(scene.node).iter().filter(|it| wants.bears_on(it.0));
        let mut changed: BTreeMap<PoolId, Usage> =
            pools.map(|it| (it.0, scene.usage(it.0).clone())).collect();
        for count in 0..most {
            let next =
                Scene { load: Load::Changed(&changed), is_final: count + 1 < most, ..*scene };
            let Some(mut chosen) = self.choose(&next, wants, &[]) else { return count };
            chosen.retain(|it| !it.wanted.option.admin_access);
            if chosen.is_empty() {
                break;
            }
            for Chosen { pool, device, share, .. } in chosen {
                let usage = changed.entry(pool).or_default();
                usage.adjust(&scene.inventory.stock(pool).pool, device, share.as_deref(), 1);
            }
        }
        most
    }

    /// Says why the node lacks the devices, if it does.
    pub(super) fn shortfall(&mut self, number: usize, scene: &Scene) -> Option<Shortfall> {
        if self.fits(number, scene) {
            return None;
        }
        let node = scene.node.index();
        if let Answer::Fails(Some(known)) = self.by_demand[number].by_node[node] {
            return Some(known);
        }
        let load = if self.is_capable(number, scene) { Load::Actual } else { Load::Empty };
        let wants = self.by_demand[number].wants.clone();
        let found = Shortfall::find(&Scene { load, ..*scene }, &wants, self);
        self.by_demand[number].by_node[node] = Answer::Fails(Some(found));
        Some(found)
    }
}
