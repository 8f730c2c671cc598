//! The ways past each reason why a pod's claims rule nodes out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::check::DeviceCheck;
use super::explain::{Reason, holders, label};
use super::inventory::Holder;
use super::one_line;
use super::scene::{Lack, Load, Scene};
use super::shortfall::Shortfall;
use crate::cluster::framework::words::{list, plural};
use crate::cluster::framework::*;
use crate::cluster::state::{NodeSet, is_tolerated};
use crate::ids::NodeId;
use crate::model::{DeviceClaimUse, DeviceOption, DeviceRequests, Quantity, Toleration};

/// Each is tried for whether it could stay, which takes a search.
const MAX_HOLDERS: usize = 64;

impl DeviceCheck<'_> {
    pub(super) fn fixes_for<'a>(
        &'a self,
        case: Case<'a>,
        reason: Reason,
        nodes: &NodeSet,
    ) -> Vec<Fix<'a>> {
        let it = match reason {
            Reason::Short(shortfall) => shortfall,
            Reason::Held => return vec![Fix::by(nodes, Effort::Relax, None)],
            Reason::Fault => {
                let change = self.fault.as_ref().and_then(|it| it.0).map(do_without);
                return vec![Fix::by(nodes, Effort::DoWithout, change).leading()];
            }
            Reason::Pinned => {
                let mut by_claim = BTreeMap::<_, (_, NodeSet)>::new();
                for node in nodes.ones() {
                    for used in self.need.beyond(self.state.node(NodeId(node as u32))) {
                        by_claim
                            .entry(&used.name)
                            .or_insert((used, NodeSet::new()))
                            .1
                            .grow_and_insert(node);
                    }
                }
                let fix = |(used, nodes): (_, NodeSet)| {
                    Fix::by(&nodes, Effort::Relax, self.afresh(used)).leading()
                };
                return by_claim.into_values().map(fix).collect();
            }
        };
        let wanted = &self.wants.options[it.option];
        let subject = self.subject(wanted);
        vec![match it.lack {
            Lack::Selector(position) => {
                let text = format!(
                    "drop the selector `{}` from {subject}",
                    one_line(&wanted.option.selectors[position])
                );
                Fix::by(
                    nodes,
                    Effort::Relax,
                    self.edit_option(it.option, text, move |it| _ = it.selectors.remove(position)),
                )
            }
            Lack::Taint => {
                let culprits = self.culprits(it, nodes);
                let taints =
                    culprits.iter().flat_map(|(_, stock, device)| &stock.marks.taints[*device]);
                let taints = BTreeSet::from_iter(
                    taints.filter(|it| !is_tolerated(it, &wanted.option.tolerations)),
                );
                let tolerations = Vec::from_iter(taints.iter().map(|it| Toleration {
                    key: it.key.clone(),
                    value: Some(it.value.clone()),
                    effect: Some(it.effect),
                    ..Toleration::default()
                }));
                let text = format!("tolerate {} in {subject}", list(taints));
                let change = self.edit_option(it.option, text, move |it| {
                    it.tolerations.extend(tolerations.clone())
                });
                Fix::by(nodes, Effort::Permit, change)
            }
            Lack::Constraint(number) if it.is_lasting => {
                Fix::by(nodes, Effort::Relax, self.drop_constraint(number))
            }
            Lack::Pool | Lack::Unsupported | Lack::Steps => Fix::by(nodes, Effort::Relax, None),
            _ => Fix::new(
                nodes.clone(),
                Effort::MakeRoom,
                Way::Shortage(Box::new(Scarcity { check: self, case, it })),
            ),
        }]
    }

    fn drop_constraint(&self, number: usize) -> Option<Change> {
        let (claim, position, constraint) = self.wants.constraints[number].clone();
        let used = self.need.open.get(claim).copied();
        let text = format!("drop the constraint on {} from {}", constraint.attribute, label(used));
        self.edit_claim(claim, text, move |spec| _ = spec.constraints.remove(position))
    }

    /// Proposes to clear a claim's allocation, so that it is made anew.
    fn afresh(&self, used: &DeviceClaimUse) -> Option<Change> {
        let claim = self.claims.find(&self.shape.namespace, &used.name)?.claim.as_ref()?;
        Some(replace(
            format!("use a new claim in place of {}", label(Some(used))),
            used,
            claim.spec.clone(),
        ))
    }

    fn edit_claim(
        &self,
        claim: usize,
        text: String,
        edit: impl FnOnce(&mut DeviceRequests),
    ) -> Option<Change> {
        let mut spec = self.need.demand.claims.get(claim)?.clone();
        edit(Arc::make_mut(&mut spec));
        Some(replace(text, self.need.open[claim], spec))
    }

    fn edit_option(
        &self,
        option: usize,
        text: String,
        edit: impl FnOnce(&mut DeviceOption),
    ) -> Option<Change> {
        let wanted = &self.wants.options[option];
        self.edit_claim(wanted.claim, text, |spec| {
            edit(&mut spec.requests[wanted.place.0].options[wanted.place.1])
        })
    }
}

/// Whether an entry of a profile is the one that a shape has as `used`.
fn is_same(own: &DeviceClaimUse, used: &DeviceClaimUse) -> bool {
    if used.name.is_empty() { own.entry == used.entry } else { own.name == used.name }
}

fn do_without(used: &DeviceClaimUse) -> Change {
    let (text, used) = (format!("do without {}", label(Some(used))), used.clone());
    Change::to_rules(text, move |rules| rules.device_claims.retain(|own| !is_same(own, &used)))
}

fn replace(text: String, used: &DeviceClaimUse, spec: Arc<DeviceRequests>) -> Change {
    let used = used.clone();
    Change::to_rules(text, move |rules| {
        rules.device_claims.retain(|own| !is_same(own, &used));
        let (entry, template) = (used.entry.clone(), Some(spec.clone()));
        rules.device_claims.push(DeviceClaimUse { entry, template, ..DeviceClaimUse::default() });
    })
}

/// Devices, capacity or counters that some nodes have too little of.
struct Scarcity<'a, 'c> {
    check: &'a DeviceCheck<'c>,
    case: Case<'a>,
    it: Shortfall,
}

impl Scarcity<'_, '_> {
    fn ask_for_less(&self, node: NodeId) -> Option<Change> {
        let (check, it) = (self.check, self.it);
        let (wanted, scene) = (&check.wants.options[it.option], check.scene(node));
        let subject = check.subject(wanted);
        let free = scene.lacks(&check.wants, it.option).filter(Option::is_none).count();
        let count = match (it.lack, wanted.option.count) {
            (Lack::Constraint(number), _) => return check.drop_constraint(number),
            (Lack::Together, count) => count? - 1,
            _ => free as u32,
        };
        if count > 0 {
            let text = format!(
                "lower {subject} to {count} {}",
                plural(count as usize, "device", "devices")
            );
            return Some(match wanted.resource {
                None => check.edit_option(it.option, text, |it| it.count = Some(count))?,
                Some(_) => {
                    let name = wanted.name.clone();
                    Change::to_pod(text, move |pod| {
                        let asked = pod.request.iter().map(|(name, amount)| (name.clone(), amount));
                        pod.request =
                            [(name.clone(), count.into())].into_iter().chain(asked).collect();
                    })
                }
            });
        }
        let culprits = check.culprits(it, &NodeSet::from_iter([node.index()]));
        let offers = culprits.iter().filter(|_| matches!(it.lack, Lack::Capacity | Lack::Spent));
        let offers = offers.filter_map(|(_, stock, index)| {
            let (device, room) =
                (&stock.pool.devices[*index], stock.usage.room(&stock.pool, *index));
            let lowered = wanted.option.capacity.iter().map(|(name, asked)| {
                let at = device.capacity.iter().position(|it| it.0 == *name)?;
                let most = device.capacity[at].1.largest_within(Quantity(room[at]))?;
                Some((name.clone(), most.min(*asked)))
            });
            lowered.collect::<Option<Vec<_>>>().filter(|it| *it != wanted.option.capacity)
        });
        let lowered = offers.max()?;
        let amounts = list(lowered.iter().map(|(name, amount)| format!("{amount} {name}")));
        check.edit_option(it.option, format!("lower {subject} to {amounts}"), |it| {
            it.capacity = lowered
        })
    }

    /// Finds few claims on the node whose pods' going would let the pod in.
    fn make_room(&self, node: NodeId) -> Change {
        let check = self.check;
        let near = Vec::from_iter(
            check.inventory.devices_on(node).filter(|it| check.wants.bears_on(it.0)),
        );
        let has_pods = |it: &Holder| !check.claims.pods_behind(it).is_empty();
        let mut going =
            Vec::from_iter(holders(&near, true).into_iter().filter(has_pods).take(MAX_HOLDERS));
        let fits_without = |going: &[Holder]| {
            let mut changed = BTreeMap::new();
            for &(id, _) in check.inventory.segments_on(node) {
                let (stock, mut usage) =
                    (check.inventory.stock(id), check.inventory.stock(id).usage.clone());
                let theirs = stock.holdings.iter().filter(|it| going.contains(&it.holder));
                theirs.for_each(|it| _ = it.count(&stock.pool, &mut usage, -1));
                changed.insert(id, usage);
            }
            check
                .choose(Scene { load: Load::Changed(&changed), ..check.scene(node) }, &[])
                .is_some()
        };
        for at in (0..going.len()).rev() {
            let holder = going.remove(at);
            if !fits_without(&going) {
                going.insert(at, holder);
            }
        }
        let is_hidden =
            |namespace| self.case.hidden.other_tenants && self.case.shape.namespace != namespace;
        let names = going.iter().map(|holder| match holder {
            Holder::Claim(id) if is_hidden(check.claims.entry(*id).key.0.as_str()) => {
                "a claim of another namespace".to_owned()
            }
            Holder::Claim(id) => {
                format!("claim {}/{}", check.claims.entry(*id).key.0, check.claims.entry(*id).key.1)
            }
            Holder::Pod(_) => "a pod that is starting".to_owned(),
        });
        let pods =
            Vec::from_iter(going.iter().flat_map(|it| check.claims.pods_behind(it)).copied());
        // Network-attached devices are on no node.
        let is_local = pods.iter().all(|pod| check.state.node_of(*pod) == Some(node));
        let place = is_local.then(|| format!(" on {}", check.state.node_name(node)));
        let text = format!(
            "free the devices{} that are taken by {}",
            place.unwrap_or_default(),
            list(names)
        );
        Change { text, edit: Edit::Vacate(pods) }
    }
}

impl Shortage for Scarcity<'_, '_> {
    fn share(&self, node: NodeId) -> f64 {
        let count = self.check.wants.options[self.it.option].option.count.unwrap_or(u32::MAX);
        (self.check.survivors(self.it, node) as f64 / f64::from(count)).min(1.0)
    }

    fn can_meet(&self, approach: Approach, node: NodeId) -> bool {
        match approach {
            Approach::AskForLess => self.ask_for_less(node).is_some(),
            Approach::MakeRoom => !self.it.is_lasting,
        }
    }

    fn meet(&self, approach: Approach, node: NodeId) -> Change {
        let less = (approach == Approach::AskForLess).then(|| self.ask_for_less(node));
        less.flatten().unwrap_or_else(|| self.make_room(node))
    }
}
