//! The cluster's classes and pools, the nodes that reach them, and who holds their devices.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::cow_vec::CowMap;
use smallvec::SmallVec;

use super::pool::{Pool, PoolId, Usage};
use super::selector::{Selectors, Verdicts};
use crate::cluster::index::Context;
use crate::cluster::state::{Node, NodeSet, members};
use crate::cow_vec::{CowVec, Shared, unshare};
use crate::ids::{NodeId, PodId};
use crate::key_table::SharedKeyTable;
use crate::model::{
    AllocatedDevice, DeviceAllocation, DeviceClass, DeviceSlice, DeviceTaintRule, Labels, Name,
    Reach, Taint,
};

/// Each class serves the extended resource that has its name after this.
pub(super) const CLASS_RESOURCE: &str = "deviceclass.resource.kubernetes.io/";

#[derive(Clone, Default)]
pub(super) struct Inventory {
    pub(super) classes: imbl::OrdMap<Name, Arc<DeviceClass>>,
    rules: imbl::OrdMap<Name, Arc<DeviceTaintRule>>,
    slices: CowMap<Name, PoolId>,
    /// By driver and name.
    ids: SharedKeyTable,
    pools: CowVec<Shared<Stock>>,
    unused: imbl::Vector<PoolId>,
    /// The pools that name each node. Those that reach nodes in other ways are under the empty name.
    by_node_name: CowMap<Name, imbl::OrdSet<PoolId>>,
    /// The segments that each present node reaches, by driver and pool.
    by_node: CowVec<SmallVec<[(PoolId, usize); 1]>>,
    /// The nodes that have accelerators of their own.
    pub(super) accelerator_nodes: Arc<NodeSet>,
    builds: u64,
    /// For the filter to act on, and then clear.
    pub(super) news: Vec<News>,
}

#[derive(Clone, Copy)]
pub(super) enum News {
    /// The node reaches other devices than it did.
    Relinked(NodeId),
    Rebuilt(PoolId),
    /// A device, or a share of it, has been taken or freed.
    Used {
        pool: PoolId,
        device: usize,
        is_freed: bool,
        is_share: bool,
    },
}

/// One pool, with all that is known of it.
#[derive(Clone, Default)]
pub(super) struct Stock {
    slices: Arc<BTreeMap<Name, Arc<DeviceSlice>>>,
    pub(super) pool: Arc<Pool>,
    pub(super) marks: Arc<Marks>,
    /// By segment.
    pub(super) nodes: Arc<Vec<Vec<NodeId>>>,
    pub(super) usage: Usage,
    /// Of published devices or not: an allocation outlives its slice.
    pub(super) holdings: Vec<Holding>,
}

/// What classes and taint rules make of a pool's devices.
#[derive(Default)]
pub(super) struct Marks {
    /// Only the classes that select one of them, or fail on one.
    pub(super) classes: BTreeMap<Name, Verdicts>,
    /// By device: its own, and those of rules.
    pub(super) taints: Vec<Vec<Taint>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Holder {
    Claim(usize),
    /// For a claim that does not exist yet.
    Pod(PodId),
}

/// One device of an allocation.
#[derive(Clone)]
pub(super) struct Holding {
    pub(super) holder: Holder,
    allocation: Arc<DeviceAllocation>,
    position: usize,
}

impl Holding {
    pub(super) fn result(&self) -> &AllocatedDevice {
        &self.allocation.devices[self.position]
    }

    /// Adds it to the usage (+1) or takes it out (-1), and gives its device, if that is published.
    pub(super) fn count(&self, pool: &Pool, usage: &mut Usage, sign: i32) -> Option<usize> {
        let device = pool.find(&self.result().device)?;
        usage.adjust(pool, device, pool.devices[device].share_in(self.result()).as_deref(), sign);
        Some(device)
    }
}

impl Stock {
    /// Lists the nodes on which it matters what is taken in this segment. Some may repeat.
    pub(super) fn nodes_affected(&self, segment: usize) -> impl Iterator<Item = NodeId> {
        let all = &self.nodes[..];
        let segments =
            if self.pool.counters.is_empty() { all.get(segment..=segment) } else { Some(all) };
        segments.into_iter().flatten().flatten().copied()
    }

    pub(super) fn is_in_class(&self, device: usize, class: &str) -> bool {
        self.marks.classes.get(class).is_some_and(|it| it.passed.contains(device))
    }
}

impl Reach {
    pub(super) fn covers(&self, node: &Node) -> bool {
        match self {
            Self::Node(name) => *name == node.name,
            Self::Nodes(selector) => selector.terms.iter().any(|term| node.matches(term)),
            Self::All => true,
        }
    }

    fn node_name(&self) -> Name {
        if let Self::Node(name) = self { name.clone() } else { Name::default() }
    }
}

/// Sets or removes an entry, and returns whether that changed anything.
fn put<T: PartialEq>(
    all: &mut imbl::OrdMap<Name, Arc<T>>,
    name: &Name,
    new: Option<&Arc<T>>,
) -> bool {
    let old = match new {
        Some(new) => all.insert(name.clone(), new.clone()),
        None => all.remove(name),
    };
    old.as_ref() != new
}

impl Inventory {
    pub(super) fn stock(&self, id: PoolId) -> &Stock {
        &self.pools[id]
    }

    /// Lists every pool, and some blank ones.
    pub(super) fn stocks(&self) -> impl Iterator<Item = (PoolId, &Stock)> {
        self.pools.iter().map(|it| &**it).enumerate()
    }

    fn id_of(&self, driver: &str, pool: &str) -> Option<PoolId> {
        self.ids.find([driver, pool], |id| [&self.pools[id].pool.driver, &self.pools[id].pool.name])
    }

    pub(super) fn pool_of(&self, result: &AllocatedDevice) -> Option<PoolId> {
        self.id_of(&result.driver, &result.pool)
    }

    /// Finds the pool and the place of an allocated device, if it is still published.
    pub(super) fn locate(&self, result: &AllocatedDevice) -> Option<(&Stock, usize)> {
        let stock = self.stock(self.pool_of(result)?);
        Some((stock, stock.pool.find(&result.device)?))
    }

    /// Lists the pools that a node reaches, each with one of its segments.
    pub(super) fn segments_on(&self, node: NodeId) -> &[(PoolId, usize)] {
        self.by_node.get(node.index()).map_or(&[], |it| it)
    }

    /// Lists the devices that a node reaches.
    pub(super) fn devices_on(&self, node: NodeId) -> impl Iterator<Item = (PoolId, &Stock, usize)> {
        self.segments_on(node).iter().flat_map(|&(id, segment)| {
            let stock = self.stock(id);
            stock.pool.segments[segment].devices.clone().map(move |device| (id, stock, device))
        })
    }

    /// Lists the pools that a node reaches and that are incomplete or invalid.
    pub(super) fn flawed_on(&self, node: NodeId) -> impl Iterator<Item = &Pool> {
        let pools = self.segments_on(node).iter().map(|(id, _)| &*self.stock(*id).pool);
        pools.filter(|pool| pool.flaw.is_some())
    }

    /// Finds the class that serves an extended resource: the newest, and then the first by name.
    pub(super) fn class_serving(&self, resource: &str) -> Option<&Name> {
        if let Some(class) = resource.strip_prefix(CLASS_RESOURCE) {
            return self.classes.get_key_value(class).map(|(name, _)| name);
        }
        let serving = self.classes.iter().filter(|(_, it)| it.extended_resource == resource);
        serving.min_by_key(|(_, it)| Reverse(it.created)).map(|(name, _)| name)
    }

    pub(super) fn set_class(
        &mut self,
        name: &Name,
        class: Option<&Arc<DeviceClass>>,
        selectors: &mut Selectors,
    ) -> bool {
        let is_changed = put(&mut self.classes, name, class);
        if is_changed {
            (0..self.pools.len()).for_each(|id| self.mark(id, selectors));
        }
        is_changed
    }

    pub(super) fn set_rule(
        &mut self,
        name: &Name,
        rule: Option<&Arc<DeviceTaintRule>>,
        selectors: &mut Selectors,
    ) -> bool {
        let old = self.rules.get(name).cloned();
        let is_changed = put(&mut self.rules, name, rule);
        for id in (0..self.pools.len()).filter(|_| is_changed) {
            if old.iter().chain(rule).any(|rule| is_about(rule, &self.pools[id].pool)) {
                self.mark(id, selectors);
            }
        }
        is_changed
    }

    pub(super) fn set_slice(
        &mut self,
        cx: Context,
        name: &Name,
        slice: Option<&Arc<DeviceSlice>>,
        selectors: &mut Selectors,
    ) -> bool {
        let old = self.slices.get(name).copied();
        if old.and_then(|id| self.pools[id].slices.get(name)) == slice {
            return false;
        }
        if let Some(id) = old {
            self.slices.remove(name);
            Arc::make_mut(&mut unshare(&mut self.pools[id]).slices).remove(name);
        }
        let new = slice.map(|slice| {
            let id = self.id_for(&slice.driver, &slice.pool);
            self.slices.insert(name.clone(), id);
            let slices = &mut unshare(&mut self.pools[id]).slices;
            Arc::make_mut(slices).insert(name.clone(), slice.clone());
            id
        });
        for id in old.filter(|old| Some(*old) != new).into_iter().chain(new) {
            self.rebuild(cx, id, selectors);
        }
        true
    }

    fn id_for(&mut self, driver: &Name, name: &Name) -> PoolId {
        if let Some(id) = self.id_of(driver, name) {
            return id;
        }
        let id = self.unused.pop_back().unwrap_or(self.pools.len());
        let pool = Arc::new(Pool::new((driver.clone(), name.clone()), &BTreeMap::new(), 0));
        *self.pools.entry(id) = Shared::new(Stock { pool, ..Stock::default() });
        self.ids.insert([driver, name], id);
        id
    }

    fn drop_if_blank(&mut self, id: PoolId) {
        let Stock { slices, holdings, pool, .. } = &*self.pools[id];
        if slices.is_empty() && holdings.is_empty() {
            self.ids.remove([&pool.driver, &pool.name], id);
            self.unused.push_back(id);
        }
    }

    fn rebuild(&mut self, cx: Context, id: PoolId, selectors: &mut Selectors) {
        self.builds += 1;
        let stock = unshare(&mut self.pools[id]);
        let (old, old_nodes) = (stock.pool.clone(), stock.nodes.clone());
        let key = (old.driver.clone(), old.name.clone());
        let pool = Arc::new(Pool::new(key, &stock.slices, self.builds));
        stock.usage = Usage::default();
        stock.holdings.iter().for_each(|it| _ = it.count(&pool, &mut stock.usage, 1));
        let nodes = pool.segments.iter().map(|segment| match &segment.reach {
            Reach::Node(name) => Vec::from_iter(cx.find_node(name)),
            Reach::Nodes(it) => members(&cx.selected(&Labels::default(), Some(it))).collect(),
            Reach::All => cx.state.nodes().collect(),
        });
        let nodes = Arc::new(Vec::from_iter(nodes));
        (stock.pool, stock.nodes) = (pool.clone(), nodes.clone());

        for name in old.segments.iter().map(|it| it.reach.node_name()) {
            let ids = self.by_node_name.get(&name).map(|ids| ids.without(&id));
            match ids.filter(|ids| !ids.is_empty()) {
                Some(ids) => self.by_node_name.insert(name, ids),
                None => self.by_node_name.remove(&name),
            };
        }
        for segment in &pool.segments {
            self.by_node_name.entry(segment.reach.node_name()).or_default().insert(id);
        }
        for node in old_nodes.iter().flatten() {
            self.by_node[node.index()].retain(|it| it.0 != id);
        }
        for (segment, nodes) in nodes.iter().enumerate() {
            nodes.iter().for_each(|node| self.by_node.entry(node.index()).push((id, segment)));
        }
        old_nodes.iter().chain(&*nodes).flatten().for_each(|node| self.note_relinked(*node));
        self.mark(id, selectors);
        self.drop_if_blank(id);
    }

    /// Works out which pools a node reaches, now that it has come, changed or gone.
    pub(super) fn relink(&mut self, cx: Context, id: NodeId) {
        let node = cx.state.node(id);
        let named = [node.name.as_str(), ""].into_iter().filter_map(|it| self.by_node_name.get(it));
        let mut links: SmallVec<[(PoolId, usize); 1]> = SmallVec::new();
        for &pool in named.flatten().filter(|_| cx.state.is_present(id)) {
            let segments = self.pools[pool].pool.segments.iter().enumerate();
            links.extend(segments.filter(|it| it.1.reach.covers(node)).map(|it| (pool, it.0)));
        }
        links.sort_unstable();
        links.dedup();
        let old = self.segments_on(id).to_vec();
        for &(pool, segment) in old.iter().filter(|it| !links.contains(it)) {
            Arc::make_mut(&mut unshare(&mut self.pools[pool]).nodes)[segment]
                .retain(|it| *it != id);
        }
        for &(pool, segment) in links.iter().filter(|it| !old.contains(it)) {
            Arc::make_mut(&mut unshare(&mut self.pools[pool]).nodes)[segment].push(id);
        }
        if !(old.is_empty() && links.is_empty()) {
            *self.by_node.entry(id.index()) = links;
        }
        self.note_relinked(id);
    }

    fn note_relinked(&mut self, node: NodeId) {
        self.news.push(News::Relinked(node));
        if self.segments_on(node).len() > 1 {
            let name = |id: PoolId| (&self.pools[id].pool.driver, &self.pools[id].pool.name);
            self.by_node[node.index()].sort_by_key(|(id, segment)| (name(*id), *segment));
        }
        let mut segments = self.segments_on(node).iter();
        let has =
            segments.any(|(id, it)| !self.pools[*id].pool.segments[*it].accelerators.is_empty());
        if has != self.accelerator_nodes.contains(node.index()) {
            let nodes = Arc::make_mut(&mut self.accelerator_nodes);
            nodes.grow(node.index() + 1);
            nodes.set(node.index(), has);
        }
    }

    /// Applies the classes and the taint rules to a pool.
    fn mark(&mut self, id: PoolId, selectors: &mut Selectors) {
        let pool = self.pools[id].pool.clone();
        let mut select = |mut verdicts: Verdicts, texts: &[Name]| {
            texts.iter().for_each(|text| selectors.narrow(&mut verdicts, text, id, &pool));
            verdicts
        };
        let mut marks = Marks::default();
        for (name, class) in &self.classes {
            let verdicts = select(Verdicts::open(&pool), &class.selectors);
            if !(verdicts.passed.is_clear() && verdicts.failed.is_clear()) {
                marks.classes.insert(name.clone(), verdicts);
            }
        }
        marks.taints.extend(pool.devices.iter().map(|device| device.taints.clone()));
        for rule in self.rules.values().filter(|rule| is_about(rule, &pool)) {
            let in_class = match rule.class.as_str() {
                "" => Verdicts::open(&pool),
                class => marks.classes.get(class).cloned().unwrap_or_default(),
            };
            for device in select(in_class, &rule.selectors).passed.ones() {
                if rule.device.is_empty() || rule.device == pool.devices[device].name {
                    marks.taints[device].extend(rule.taint.clone());
                }
            }
        }
        unshare(&mut self.pools[id]).marks = Arc::new(marks);
        self.news.push(News::Rebuilt(id));
    }

    /// Puts an allocation's devices on the books. Admin access takes nothing.
    pub(super) fn take(&mut self, holder: Holder, allocation: &Arc<DeviceAllocation>) {
        for (position, result) in allocation.devices.iter().enumerate() {
            if !result.admin_access {
                let id = self.id_for(&result.driver, &result.pool);
                let holding = Holding { holder, allocation: allocation.clone(), position };
                self.count(id, &holding, 1);
                unshare(&mut self.pools[id]).holdings.push(holding);
            }
        }
    }

    /// Undoes `take`.
    pub(super) fn give_back(&mut self, holder: Holder, allocation: &Arc<DeviceAllocation>) {
        let is_it = |it: &Holding| it.holder == holder && Arc::ptr_eq(&it.allocation, allocation);
        for result in allocation.devices.iter().filter(|it| !it.admin_access) {
            let Some(id) = self.pool_of(result) else { continue };
            let holdings = &mut unshare(&mut self.pools[id]).holdings;
            if let Some(holding) =
                holdings.iter().rposition(is_it).map(|at| holdings.swap_remove(at))
            {
                self.count(id, &holding, -1);
                self.drop_if_blank(id);
            }
        }
    }

    fn count(&mut self, id: PoolId, holding: &Holding, sign: i32) {
        let Stock { pool, usage, .. } = unshare(&mut self.pools[id]);
        if let Some(device) = holding.count(pool, usage, sign) {
            let is_share = holding.result().share.is_some();
            self.news.push(News::Used { pool: id, device, is_freed: sign < 0, is_share });
        }
    }

    /// Lists the holders of a pool's devices that are taken twice over, or are gone.
    pub(super) fn overtaken(&self, id: PoolId) -> impl Iterator<Item = Holder> {
        let Stock { pool, usage, holdings, .. } = self.stock(id);
        let is_lost = |it: &&Holding| match pool.find(&it.result().device) {
            Some(device) => usage.is_overdrawn(pool, device),
            None => pool.flaw.is_none(),
        };
        holdings.iter().filter(is_lost).map(|it| it.holder)
    }
}

fn is_about(rule: &DeviceTaintRule, pool: &Pool) -> bool {
    (rule.driver.is_empty() || rule.driver == pool.driver)
        && (rule.pool.is_empty() || rule.pool == pool.name)
}
