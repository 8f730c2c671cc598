//! Why a pod's claims rule nodes out, in words.

use std::collections::{BTreeMap, BTreeSet};

use super::check::DeviceCheck;
use super::inventory::{Holder, Stock};
use super::one_line;
use super::pool::PoolId;
use super::scene::{Lack, Load, Scene};
use super::shortfall::Shortfall;
use super::wants::Wanted;
use crate::cluster::framework::words::{self, list, plural, sentence};
use crate::cluster::framework::*;
use crate::cluster::state::{NodeSet, both, is_tolerated, members};
use crate::ids::NodeId;
use crate::model::{Attribute, DeviceClaimUse, Quantity};

/// Details are gathered from this many nodes, which is more than a message has room for.
const NODES_DESCRIBED: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Reason {
    Fault,
    /// The devices are kept for pods that hold room on the node.
    Held,
    Short(Shortfall),
    /// A claim is allocated elsewhere.
    Pinned,
}

impl Explain for DeviceCheck<'_> {
    type Reason = Reason;

    fn survey(&self, case: Case) -> Failing<Reason> {
        if self.fault.is_some() {
            return [(Reason::Fault, case.state.all_nodes())].into();
        }
        case.survey_each(|node, held, mut sink| {
            let shortfall = self.answers.borrow_mut().shortfall(self.sheet, &self.scene(node));
            match shortfall {
                Some(shortfall) => sink(Reason::Short(shortfall))?,
                None if held.is_empty() => {}
                None => {
                    sink.fail_if(self.choose(self.scene(node), held).is_none(), Reason::Held)?
                }
            }
            sink.fail_if(!self.reaches(node), Reason::Pinned)
        })
    }

    fn wording(&self, _: Case, reason: Reason) -> Wording {
        let tally = match reason {
            Reason::Fault => {
                let tally: String = self.fault.iter().map(|it| it.1.tally.as_str()).collect();
                return Wording::new(tally, Nature::Fault { funnel: "device claims" })
                    .counted(Counted::Instead);
            }
            Reason::Pinned => "resourceclaim not available on the node",
            Reason::Short(Shortfall { lack: Lack::Steps, .. }) => {
                "timed out trying to allocate devices"
            }
            Reason::Short(_) | Reason::Held => "cannot allocate all claims",
        };
        let nature = match reason {
            Reason::Pinned | Reason::Short(Shortfall { is_lasting: true, .. }) => Nature::Lasting,
            _ => Nature::passing(
                "free devices",
                "Wait for pods to finish, ask for less, or add a node.",
            ),
        };
        Wording::new(tally, nature)
    }

    fn clauses(&self, case: Case, reason: Reason, nodes: &NodeSet) -> Vec<String> {
        match reason {
            Reason::Fault => self
                .fault
                .iter()
                .map(|(used, it)| format!("{} {}", label(*used), it.advice))
                .collect(),
            Reason::Held => vec!["the free devices are held for other pods".to_owned()],
            Reason::Short(shortfall) => vec![self.describe(case, shortfall, nodes)],
            Reason::Pinned => vec![match (self.need.failed.first(), self.tie()) {
                (None, Some(tie)) if !case.hidden.node_details => {
                    format!("the pod's {} ties it to {}", tie.subject, tie.place)
                }
                (None, _) => "the pod's devices are allocated on other nodes".to_owned(),
                (Some(used), _) => format!("the devices of {} failed to bind", label(Some(used))),
            }],
        }
    }

    fn stages<'a>(&'a self, case: Case<'a>, failing: &'a Failing<Reason>) -> Vec<Stage<'a>> {
        let lasting = move || {
            failing.iter().filter_map(|(reason, nodes)| match reason {
                Reason::Short(it) if it.is_lasting => Some((*it, nodes)),
                _ => None,
            })
        };
        let pinned = Stage {
            kind: StageKind::Location,
            failing: failing.get(&Reason::Pinned).cloned().unwrap_or_default(),
            funnel: Some("allocated claims"),
            tie: self.tie(),
            story: Box::new(move |reached| {
                let clause = self.clauses(case, Reason::Pinned, reached.nodes).concat();
                let advice = "A claim is allocated afresh once no other pod uses it.";
                Diagnosis::new(
                    Reason::Pinned,
                    format!("{} No node that it may use is left. {advice}", sentence(&clause)),
                )
            }),
            others: Box::new(|_| "cannot reach the pod's allocated devices".to_owned()),
        };
        let unfit = Stage {
            kind: StageKind::Capability,
            failing: lasting().fold(NodeSet::new(), |all, (_, nodes)| &all | nodes),
            funnel: Some("matching devices"),
            tie: None,
            story: Box::new(move |reached| {
                let among = lasting().map(|(it, nodes)| (it, both(nodes, reached.nodes)));
                let among = Vec::from_iter(among.filter(|(_, nodes)| !nodes.is_clear()));
                // The nearest miss says most, but a skipped pool may hide the very devices.
                let nearest =
                    among.iter().max_by_key(|(it, _)| (self.request_of(it.option), it.lack));
                let pool = among
                    .iter()
                    .find(|(it, _)| it.lack == Lack::Pool)
                    .filter(|it| Some(*it) != nearest);
                let told = Vec::from_iter(nearest.into_iter().chain(pool));
                let sentences = told.iter().map(|(it, nodes)| {
                    format!("{} {}", sentence(&self.describe(case, *it, nodes)), advice(it.lack))
                });
                Diagnosis::new(
                    Vec::from_iter(told.iter().map(|it| it.0)),
                    Vec::from_iter(sentences).join(" "),
                )
            }),
            others: Box::new(move |nodes| {
                let skipped = lasting().find(|(it, _)| it.lack == Lack::Pool);
                let skipped = skipped.map(|it| both(it.1, nodes)).filter(|it| !it.is_clear());
                let why = skipped.map(|it| format!(" ({})", self.flaws(case, &it)));
                let lack = plural(nodes.count_ones(..), "lacks", "lack");
                format!("{lack} the devices{}", why.unwrap_or_default())
            }),
        };
        vec![pinned, unfit]
    }

    fn fixes<'a>(&'a self, case: Case<'a>, failing: &'a Failing<Reason>) -> Vec<Fix<'a>> {
        failing.iter().flat_map(|(reason, nodes)| self.fixes_for(case, *reason, nodes)).collect()
    }
}

/// Names a claim as the pod's author knows it.
pub(super) fn label(used: Option<&DeviceClaimUse>) -> String {
    match used {
        Some(used) if used.name.is_empty() || used.generated => {
            format!("the pod's claim {}", used.entry)
        }
        Some(used) => format!("ResourceClaim {}", used.name),
        None => "the pod's extended resource".to_owned(),
    }
}

fn advice(lack: Lack) -> &'static str {
    match lack {
        Lack::Class => {
            "Ask for fewer, check that the driver publishes its devices, or add a node that has them."
        }
        Lack::Pool => "The pool is skipped until its driver has published it whole and valid.",
        Lack::Selector(_) => "Change the selector, or add a node with such devices.",
        Lack::Unsupported => "Upgrade Berth, or turn that feature off in the driver.",
        Lack::Taint => "Tolerate the taint in the request, or remove it from the devices.",
        Lack::Constraint(_) => "Drop the constraint, or ask for fewer devices.",
        Lack::Steps => "Ask for fewer kinds of device at once, or with fewer constraints.",
        Lack::Capacity | Lack::Taken | Lack::Spent | Lack::Counters | Lack::Together => {
            "Ask for less, or add a node with larger or more devices."
        }
    }
}

fn shown(value: &Attribute) -> String {
    match value {
        Attribute::Int(it) => it.to_string(),
        Attribute::Bool(it) => it.to_string(),
        Attribute::String(it) | Attribute::Version(it) => one_line(it),
        Attribute::List(all) => format!("[{}]", list(all.iter().map(shown))),
    }
}

/// A device that a node reaches.
pub(super) type Place<'a> = (PoolId, &'a Stock, usize);

impl<'a> DeviceCheck<'a> {
    fn request_of(&self, option: usize) -> (usize, usize) {
        (self.wants.options[option].claim, self.wants.options[option].place.0)
    }

    fn tie(&self) -> Option<Tie> {
        let (used, nodes) =
            self.need.allocated.iter().find_map(|(used, it)| Some((used, it.reach.selector()?)))?;
        Some(Tie {
            subject: format!("allocated claim ({})", used.name),
            place: words::node_selector(&nodes),
        })
    }

    /// Names an option, as in `request gpu of the pod's claim main`.
    pub(super) fn subject(&self, wanted: &Wanted) -> String {
        match self.need.open.get(wanted.claim) {
            Some(used) => format!("request {} of {}", wanted.name, label(Some(used))),
            None => format!("the request for {}", wanted.name),
        }
    }

    /// Gives the scene in which the shortfall was found.
    pub(super) fn scene_of(&self, shortfall: Shortfall, node: NodeId) -> Scene<'a> {
        Scene {
            load: if shortfall.is_lasting { Load::Empty } else { Load::Actual },
            ..self.scene(node)
        }
    }

    /// Lists some of the devices on these nodes that lack just what the shortfall names.
    pub(super) fn culprits(&self, it: Shortfall, nodes: &NodeSet) -> Vec<Place<'a>> {
        let on = |node| {
            let (scene, devices) = (self.scene_of(it, node), self.inventory.devices_on(node));
            devices.filter(move |place| scene.offer(&self.wants, it.option, *place) == Err(it.lack))
        };
        members(nodes).take(NODES_DESCRIBED).flat_map(on).collect()
    }

    /// Counts the devices on the node that get past the step at which the shortfall is.
    pub(super) fn survivors(&self, it: Shortfall, node: NodeId) -> usize {
        let scene = self.scene_of(it, node);
        let looked_at = |_: &Option<Lack>| self.answers.borrow_mut().work += 2;
        let lacks = scene.lacks(&self.wants, it.option).inspect(looked_at);
        lacks.filter(|lack| lack.is_none_or(|lack| lack > it.lack)).count()
    }

    fn describe(&self, case: Case, shortfall: Shortfall, nodes: &NodeSet) -> String {
        let wanted = &self.wants.options[shortfall.option];
        let (option, subject) = (&wanted.option, self.subject(wanted));
        let needs = match option.count {
            Some(count) => format!("{count} {}", plural(count as usize, "device", "devices")),
            None => "all devices".to_owned(),
        };
        let opening = format!("{subject} needs {needs} of class {}", option.class);
        let most = members(nodes).map(|node| self.survivors(shortfall, node)).max().unwrap_or(0);
        // As in "and none is free", or "and no node has over 2 that are free".
        let only = |one: &str, many: &str| match (most, option.count) {
            (0, _) => format!("{opening}, and none {one}"),
            (_, None) => format!("{opening}, and not every one {one}"),
            (_, Some(_)) => {
                format!("{opening}, and at most {most} on one node {}", plural(most, one, many))
            }
        };
        let culprits = self.culprits(shortfall, nodes);
        let devices = || culprits.iter().map(|(_, stock, device)| &stock.pool.devices[*device]);
        match shortfall.lack {
            Lack::Class => only("is published", "are published"),
            Lack::Pool => format!("{opening}, but {}", self.flaws(case, nodes)),
            Lack::Selector(position) => {
                let text = &option.selectors[position];
                let values = Some(values_read(text, &culprits)).filter(|it| !it.is_empty());
                let values = values.map(|it| case.aside(|| format!("those ruled out have {it}")));
                format!("{} the selector `{}`{}", only("passes", "pass"), one_line(text), values.unwrap_or_default())
            }
            Lack::Unsupported => {
                let fields = list(BTreeSet::from_iter(devices().flat_map(|it| &it.unsupported)));
                format!("{opening}, but they use {fields}, which Berth does not implement")
            }
            Lack::Capacity => {
                let asked = list(option.capacity.iter().map(|(name, amount)| format!("{amount} {name}")));
                let offered = option.capacity.iter().map(|(name, _)| {
                    let each = devices().flat_map(|it| &it.capacity).filter(|it| it.0 == *name);
                    let largest = each.filter_map(|(_, it)| it.largest_within(it.value)).max();
                    largest.map_or(format!("no {name}"), |it| format!("{it} {name}"))
                });
                format!("{} give {asked} (the largest ruled out gives {})", only("can", "can"), list(offered))
            }
            Lack::Taint => {
                let taints = culprits.iter().flat_map(|(_, stock, device)| &stock.marks.taints[*device]);
                let taints = BTreeSet::from_iter(taints.filter(|it| !is_tolerated(it, &option.tolerations)));
                let clause = only("is without", "are without");
                format!("{clause} a taint that it does not tolerate{}", case.aside(|| list(taints)))
            }
            Lack::Taken => only("is free", "are free") + &self.taken_by(case, &culprits, false),
            Lack::Spent => {
                let rooms = culprits.iter().map(|(_, stock, device)| (stock.usage.room(&stock.pool, *device), &stock.pool.devices[*device]));
                let most = rooms.max_by(|a, b| a.0.cmp(&b.0)).map(|(room, device)| {
                    list(device.capacity.iter().zip(room).map(|(it, left)| format!("{} {}", Quantity(left.max(0)), it.0)))
                });
                let (clause, most) = (only("has", "have"), most.unwrap_or_default());
                format!("{clause} enough capacity left: the best of the others has {most}{}", self.taken_by(case, &culprits, false))
            }
            Lack::Counters => {
                let short = culprits.iter().filter_map(|(_, stock, device)| {
                    let usage = if shortfall.is_lasting { super::pool::Usage::NONE } else { &stock.usage };
                    Some(&stock.pool.counters[usage.short_counter(&stock.pool, *device)?].name)
                });
                let (clause, short) = (only("has", "have"), list(BTreeSet::from_iter(short)));
                format!("{clause} enough left of the shared counters ({short}){}", self.taken_by(case, &culprits, true))
            }
            Lack::Together => {
                "there are devices for each of the pod's requests, but too few devices, or too little of their counters or capacity, for all of them together".to_owned()
            }
            Lack::Constraint(number) => {
                let (claim, _, constraint) = &self.wants.constraints[number];
                let (kind, goal) = match constraint.distinct {
                    true => ("distinctAttribute", "each have a different"),
                    false => ("matchAttribute", "have the same"),
                };
                let has_it = |(_, stock, device): Place| stock.pool.attribute(device, &constraint.attribute).is_some();
                let is_known = members(nodes).any(|it| self.inventory.devices_on(it).any(has_it));
                let (claim, free) = (label(self.need.open.get(*claim).copied()), if shortfall.is_lasting { "" } else { " free" });
                let why = if is_known { format!("too few{free} devices {goal}") } else { "no device has the attribute".to_owned() };
                format!("the {kind} constraint of {claim} cannot be met: {why} {}", constraint.attribute)
            }
            Lack::Steps => "the search for the pod's devices gave up, since there are too many ways to combine them".to_owned(),
        }
    }

    /// Says what is wrong with the pools that are skipped on these nodes.
    fn flaws(&self, case: Case, nodes: &NodeSet) -> String {
        if case.hidden.node_details {
            return "a pool is incomplete or invalid".to_owned();
        }
        let pools =
            members(nodes).take(NODES_DESCRIBED).flat_map(|it| self.inventory.flawed_on(it));
        list(BTreeSet::from_iter(pools.map(|it| {
            format!("pool {}/{} {}", it.driver, it.name, it.flaw.as_deref().unwrap_or_default())
        })))
    }

    /// Names the claims that hold these devices or, with `by_unit`, any part of their units.
    fn taken_by(&self, case: Case, devices: &[Place], by_unit: bool) -> String {
        let mut names = BTreeSet::new();
        for holder in holders(devices, by_unit) {
            names.insert(match holder {
                Holder::Claim(id) => match &self.claims.entry(id).key {
                    (namespace, _)
                        if case.hidden.other_tenants && *namespace != self.shape.namespace =>
                    {
                        "claims of other namespaces".to_owned()
                    }
                    (namespace, name) => format!("claim {namespace}/{name}"),
                },
                Holder::Pod(_) => "pods that are starting".to_owned(),
            });
        }
        if names.is_empty() { String::new() } else { format!(" (taken by {})", list(names)) }
    }
}

/// Finds who holds these devices or, with `by_unit`, any part of their units.
pub(super) fn holders(devices: &[Place], by_unit: bool) -> BTreeSet<Holder> {
    let mut holders = BTreeSet::new();
    for of_pool in devices.chunk_by(|a, b| a.0 == b.0) {
        let stock = of_pool[0].1;
        let key = |device: usize| if by_unit { stock.pool.devices[device].unit } else { device };
        let wanted = BTreeSet::from_iter(of_pool.iter().map(|it| key(it.2)));
        let holdings = stock.holdings.iter();
        let theirs = holdings.filter(|it| {
            stock.pool.find(&it.result().device).is_some_and(|it| wanted.contains(&key(it)))
        });
        holders.extend(theirs.map(|it| it.holder));
    }
    holders
}

/// Gives the values on these devices of each attribute and capacity that the selector names.
fn values_read(selector: &str, devices: &[Place]) -> String {
    let words = BTreeSet::from_iter(selector.split(|it: char| !it.is_alphanumeric() && it != '_'));
    let mut values = BTreeMap::<&str, BTreeSet<String>>::new();
    for device in devices.iter().map(|(_, stock, device)| &stock.pool.devices[*device]) {
        let attributes = device.attributes.iter().map(|(name, it)| (name, shown(it)));
        for (name, value) in
            attributes.chain(device.capacity.iter().map(|(name, it)| (name, it.value.to_string())))
        {
            let id = name.rsplit('/').next().unwrap_or(name);
            if words.contains(id) {
                values.entry(id).or_default().insert(value);
            }
        }
    }
    Vec::from_iter(values.iter().map(|(id, values)| format!("{id} {}", list(values)))).join("; ")
}
