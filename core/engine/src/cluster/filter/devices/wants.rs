//! A demand, matched against every device: all that does not depend on what is taken.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::inventory::{Inventory, Stock};
use super::need::{Demand, Fault};
use super::pool::PoolId;
use super::search::MAX_DEVICES;
use super::selector::Selectors;
use crate::cluster::framework::words::list;
use crate::cluster::state::{ClusterState, NodeSet};
use crate::ids::ResourceId;
use crate::model::{DeviceConstraint, DeviceOption, DeviceRequests, Name};

#[derive(Clone, Default)]
pub(super) struct Wants {
    /// In order of claim and request. Extended resources come last, as a claim of their own.
    pub(super) options: Vec<Wanted>,
    /// Each with its claim, and its place there.
    pub(super) constraints: Vec<(usize, usize, DeviceConstraint)>,
    /// For each option and device: 0 if it is of another class, else 1 more than the selectors that
    /// it passes in a row. Empty for a pool with no device of these classes.
    progress: Vec<Box<[u16]>>,
    /// The options and devices on which a selector fails, one for each segment.
    failures: BTreeMap<PoolId, Vec<(usize, usize)>>,
    /// With its claim.
    fault: Option<(usize, Fault)>,
    /// Some accelerator has been seen to match.
    pub(super) uses_accelerators: bool,
}

#[derive(Clone)]
pub(super) struct Wanted {
    pub(super) claim: usize,
    /// The places of the request in its claim, and of the option in its request.
    pub(super) place: (usize, usize),
    /// As in a result.
    pub(super) name: Name,
    pub(super) option: DeviceOption,
    /// The extended resource that it stands for, on nodes that do not list that.
    pub(super) resource: Option<ResourceId>,
    pub(super) constraints: Vec<usize>,
}

impl Wanted {
    pub(super) fn is_of_same_request(&self, other: &Self) -> bool {
        (self.claim, self.place.0) == (other.claim, other.place.0)
    }
}

impl Wants {
    pub(super) fn new(
        state: &ClusterState,
        inventory: &Inventory,
        demand: &Demand,
        selectors: &mut Selectors,
    ) -> Self {
        let mut wants = Self::default();
        for (claim, spec) in demand.claims.iter().enumerate() {
            wants.add_claim(claim, spec);
            if let Err(fault) = check(spec, inventory, selectors) {
                wants.fault.get_or_insert((claim, fault));
            }
        }
        for (request, &(resource, count)) in demand.extended.iter().enumerate() {
            let name = state.resources.name(resource).clone();
            let class = inventory.class_serving(&name).cloned().unwrap_or_default();
            let count = Some(count.try_into().unwrap_or(u32::MAX));
            wants.options.push(Wanted {
                claim: demand.claims.len(),
                place: (request, 0),
                name,
                option: DeviceOption { class, count, ..DeviceOption::default() },
                resource: Some(resource),
                constraints: Vec::new(),
            });
        }
        if !wants.options.is_empty() {
            inventory.stocks().for_each(|(id, _)| wants.match_pool(inventory, id, selectors));
        }
        wants
    }

    fn add_claim(&mut self, claim: usize, spec: &Arc<DeviceRequests>) {
        let first = self.constraints.len();
        self.constraints
            .extend(spec.constraints.iter().enumerate().map(|(at, it)| (claim, at, it.clone())));
        for (number, request) in spec.requests.iter().enumerate() {
            for (place, option) in request.options.iter().enumerate() {
                let name = request.name_of(option);
                let covers = |names: &[Name]| {
                    names.is_empty() || names.contains(&request.name) || names.contains(&name)
                };
                let all = first..self.constraints.len();
                let constraints =
                    all.filter(|it| covers(&self.constraints[*it].2.requests)).collect();
                let (place, option) = ((number, place), option.clone());
                self.options.push(Wanted {
                    claim,
                    place,
                    name,
                    option,
                    resource: None,
                    constraints,
                });
            }
        }
    }

    /// Runs the selectors on a pool that is new or has changed.
    pub(super) fn match_pool(
        &mut self,
        inventory: &Inventory,
        id: PoolId,
        selectors: &mut Selectors,
    ) {
        let stock = inventory.stock(id);
        let (pool, mut progress, mut failures) = (&stock.pool, Vec::new(), Vec::new());
        for (number, Wanted { option, .. }) in self.options.iter().enumerate() {
            let Some(mut verdicts) = stock.marks.classes.get(&option.class).cloned() else {
                continue;
            };
            progress.resize(self.options.len() * pool.devices.len(), 0);
            let own = &mut progress[number * pool.devices.len()..];
            verdicts.passed.ones().for_each(|device| own[device] = 1);
            for text in &option.selectors {
                selectors.narrow(&mut verdicts, text, id, pool);
                verdicts.passed.ones().for_each(|device| own[device] += 1);
            }
            failures.extend(verdicts.failed.ones().map(|device| (number, device)));
            let mut segments =
                verdicts.passed.ones().map(|it| &pool.segments[pool.devices[it].segment]);
            self.uses_accelerators |= segments.any(|it| !it.accelerators.is_empty());
        }
        failures.dedup_by_key(|(option, device)| (*option, pool.devices[*device].segment));
        self.failures.remove(&id);
        self.failures.extend((!failures.is_empty()).then_some((id, failures)));
        *crate::ids::slot(&mut self.progress, id) = progress.into();
    }

    /// Whether any request has several subrequests.
    pub(super) fn has_alternatives(&self) -> bool {
        self.options.iter().any(|it| it.place.1 > 0)
    }

    /// Whether the pool has a device of one of its classes.
    pub(super) fn bears_on(&self, pool: PoolId) -> bool {
        self.progress.get(pool).is_some_and(|it| !it.is_empty())
    }

    /// Counts the option's selectors that the device passes in a row. `None` if it is of another class.
    pub(super) fn selectors_passed(
        &self,
        option: usize,
        (id, stock, device): (PoolId, &Stock, usize),
    ) -> Option<usize> {
        let steps = self.progress.get(id)?.get(option * stock.pool.devices.len() + device)?;
        usize::from(*steps).checked_sub(1)
    }

    /// Finds a claim that cannot be allocated anywhere. As under kube-scheduler, a selector that
    /// fails is not false: it holds the pod, if the device is on a node that the pod may use.
    pub(super) fn fault(
        &self,
        state: &ClusterState,
        inventory: &Inventory,
        admitted: impl FnOnce() -> NodeSet,
        selectors: &mut Selectors,
    ) -> Option<(usize, Fault)> {
        if self.fault.is_some() || self.failures.is_empty() {
            return self.fault.clone();
        }
        let admitted = admitted();
        let all = self
            .failures
            .iter()
            .flat_map(|(id, all)| all.iter().map(|it| (inventory.stock(*id), *it)));
        let (stock, (option, device)) = all.into_iter().find(|(stock, (option, device))| {
            let resource = self.options[*option].resource;
            stock.nodes[stock.pool.devices[*device].segment].iter().any(|node| {
                admitted.contains(node.index())
                    && resource.is_none_or(|it| state.listed(*node, it) == 0)
            })
        })?;
        let (wanted, device) = (&self.options[option], &stock.pool.devices[device]);
        let class = inventory.classes.get(&wanted.option.class)?;
        let fault =
            selectors_of(wanted.name.as_str(), &wanted.option, &class.selectors).find_map(|it| {
                let cause = selectors.failure(it.text, &stock.pool.driver, device)?;
                Some(it.fault("runtime", &format!("fails on device {}", device.name), &cause))
            });
        Some((wanted.claim, fault?))
    }
}

/// One of the selectors that an option's devices must pass.
struct Source<'a> {
    /// As in `class gpu` or `request main`.
    owner: String,
    position: usize,
    text: &'a Name,
}

fn selectors_of<'a>(
    request: &str,
    option: &'a DeviceOption,
    of_class: &'a [Name],
) -> impl Iterator<Item = Source<'a>> {
    let owners = [
        (format!("class {}", option.class), of_class),
        (format!("request {request}"), &option.selectors),
    ];
    owners.into_iter().flat_map(|(owner, all)| {
        all.iter().enumerate().map(move |(position, text)| Source {
            owner: owner.clone(),
            position,
            text,
        })
    })
}

impl Source<'_> {
    fn fault(&self, phase: &str, what: &str, cause: &str) -> Fault {
        let (Self { owner, position, .. }, text) = (self, super::one_line(self.text));
        let mend = if cause.starts_with("no such key") {
            "Guard it with has(), or correct it"
        } else if cause.starts_with("Berth has no") {
            "Correct the name, or write the selector without it"
        } else {
            "Correct it"
        };
        Fault::new(
            format!("{owner}: selector #{position}: CEL {phase} error: {cause}"),
            format!(
                "cannot be allocated: the selector `{text}` of {owner} {what}: {cause}. {mend}"
            ),
        )
    }
}

/// Looks for what is wrong with a claim whatever the devices are.
fn check(
    spec: &DeviceRequests,
    inventory: &Inventory,
    selectors: &mut Selectors,
) -> Result<(), Fault> {
    let unknown = |whose: &str, fields: &[Name]| match fields {
        [] => Ok(()),
        _ => Err(Fault::new(
            format!("unsupported field {}", list(fields)),
            format!("{whose} {}, which Berth cannot read or does not implement", list(fields)),
        )),
    };
    unknown("uses", &spec.unsupported)?;
    let mut least = 0_u64;
    for request in &spec.requests {
        if request.options.is_empty() {
            unknown("has", &[format!("a request {} of an unknown kind", request.name).into()])?;
        }
        for option in &request.options {
            let (name, class) = (request.name_of(option), &option.class);
            let Some(known) = inventory.classes.get(class) else {
                let others = list(inventory.classes.keys());
                let others =
                    if others.is_empty() { others } else { format!(", or name one of {others}") };
                return Err(Fault::new(
                    format!("request {name}: device class {class} does not exist"),
                    format!(
                        "asks for device class {class}, which does not exist. Install its driver{others}"
                    ),
                ));
            };
            unknown(&format!("asks for device class {class}, which uses"), &known.unsupported)?;
            for source in selectors_of(&name, option, &known.selectors) {
                if let Some(cause) = selectors.fault(source.text) {
                    return Err(source.fault("compile", "is refused", &cause));
                }
            }
        }
        least +=
            u64::from(request.options.iter().map(|it| it.count.unwrap_or(1)).min().unwrap_or(0));
    }
    if least > MAX_DEVICES as u64 {
        return Err(Fault::new(
            format!("number of requested devices {least} exceeds the claim limit of {MAX_DEVICES}"),
            format!("asks for {least} devices, and a claim holds at most {MAX_DEVICES}. Split it"),
        ));
    }
    Ok(())
}
