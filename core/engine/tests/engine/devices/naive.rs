//! Allocates by trying every subset of devices for every request. It shares no logic with the engine.

use std::collections::BTreeMap;

use berth_engine::model::*;

/// A selector, and the same test in Rust.
pub type Selector = (&'static str, fn(&Device) -> bool);

pub const SELECTORS: [Selector; 4] = [
    ("A.model == 'a'", |it| attribute(it, "model") == Some(&Attribute::String("a".into()))),
    ("A.?root.orValue(0) != 1", |it| attribute(it, "root") != Some(&Attribute::Int(1))),
    ("!device.allowMultipleAllocations", |it| !it.shareable),
    ("device.capacity[device.driver].memory.isGreaterThan(quantity('4'))", |it| {
        it.capacity[0].1.value > Quantity::of(4)
    }),
];

fn attribute<'a>(device: &'a Device, id: &str) -> Option<&'a Attribute> {
    device.attributes.iter().find(|(name, _)| name.rsplit('/').next() == Some(id)).map(|it| &it.1)
}

/// Every device has the one capacity `memory`, and is of the class `gpu`.
#[derive(Default)]
pub struct Cluster {
    /// Each node's zone.
    pub nodes: BTreeMap<Name, Name>,
    pub slices: BTreeMap<Name, DeviceSlice>,
    pub rule: Option<DeviceTaintRule>,
    pub claims: BTreeMap<Name, DeviceClaim>,
}

#[derive(Clone)]
struct Pick<'a> {
    claim: usize,
    request: Name,
    option: &'a DeviceOption,
    pool: &'a Name,
    device: &'a Device,
}

impl Pick<'_> {
    /// Gives the memory that it takes, or `None` if the device cannot give that.
    fn memory(&self) -> Option<i128> {
        let DeviceCapacity { value, policy } = &self.device.capacity[0].1;
        let asked = self.option.capacity.first().map(|it| it.1);
        let amount = match (policy.as_deref(), asked) {
            (None, asked) => asked.unwrap_or(*value),
            (Some(policy), None) => policy.default.unwrap_or(*value),
            (Some(RequestPolicy { min: Some(min), step, max, .. }), Some(asked)) => {
                let units = |it: Quantity| (it.billionths() / Quantity::of(1).billionths()) as i64;
                let steps = (units(*min)..=units(max.unwrap_or(*value)))
                    .step_by(step.map_or(1, units) as usize);
                steps.map(Quantity::of).find(|it| *it >= asked)?
            }
            (Some(policy), Some(asked)) => *policy.valid_values.iter().find(|it| **it >= asked)?,
        };
        (amount <= *value).then_some(amount.billionths())
    }

    fn is(&self, pool: &Name, device: &Name) -> bool {
        (self.pool, &self.device.name) == (pool, device)
    }
}

impl Cluster {
    fn selects(&self, selector: &NodeSelector, node: &Name) -> bool {
        let term = &selector.terms[0];
        term.labels.iter().all(|it| it.values.contains(&self.nodes[node]))
            && term.fields.iter().all(|it| it.values.contains(node))
    }

    fn reaches(&self, reach: &Reach, node: &Name) -> bool {
        match reach {
            Reach::Node(name) => name == node,
            Reach::Nodes(selector) => self.selects(selector, node),
            Reach::All => true,
        }
    }

    fn current(&self, pool: &Name) -> Vec<&DeviceSlice> {
        let of_pool = self.slices.values().filter(|it| it.pool == *pool);
        let newest = of_pool.clone().map(|it| it.generation).max();
        of_pool.filter(|it| Some(it.generation) == newest).collect()
    }

    fn is_sound(&self, pool: &Name) -> bool {
        let slices = self.current(pool);
        let devices = slices.iter().flat_map(|it| &it.devices);
        let sets = slices.iter().flat_map(|it| &it.shared_counters);
        slices.iter().all(|it| it.slice_count == slices.len() as i64)
            && sets.clone().all(|set| sets.clone().filter(|it| it.name == set.name).count() == 1)
            && devices.clone().all(|device| {
                devices.clone().filter(|it| it.name == device.name).count() == 1
                    && device
                        .consumes_counters
                        .iter()
                        .all(|drawn| sets.clone().any(|it| it.name == drawn.name))
            })
    }

    /// Lists the devices that a node reaches, those of unsound pools too.
    fn devices_on(&self, node: &Name) -> Vec<(&Name, &Device)> {
        let current =
            self.slices.values().filter(|it| self.current(&it.pool)[0].generation == it.generation);
        let all = current.flat_map(|slice| slice.devices.iter().map(move |it| (slice, it)));
        let near = all.filter(|(slice, it)| {
            self.reaches(it.reach.as_ref().or(slice.reach.as_ref()).unwrap(), node)
        });
        near.map(|(slice, device)| (&slice.pool, device)).collect()
    }

    fn held<'a>(
        &'a self,
        pool: &'a Name,
        device: &'a Name,
    ) -> impl Iterator<Item = &'a AllocatedDevice> + Clone {
        let all = self.claims.values().flat_map(|it| &it.allocation).flat_map(|it| &it.devices);
        all.filter(move |it| !it.admin_access && (&it.pool, &it.device) == (pool, device))
    }

    fn has_capacity(&self, new: &Pick, picks: &[Pick]) -> bool {
        let held = self.held(new.pool, &new.device.name).flat_map(|it| it.share.iter().flatten());
        let ours =
            picks.iter().filter(|it| it.is(new.pool, &new.device.name)).filter_map(Pick::memory);
        let used: i128 = held.map(|it| it.1.billionths()).chain(ours).sum();
        new.memory().is_some_and(|it| {
            !new.device.shareable || used + it <= new.device.capacity[0].1.value.billionths()
        })
    }

    fn has_counters(&self, new: &Pick, picks: &[Pick]) -> bool {
        let slices = self.current(new.pool);
        let is_picked = |device: &Device| picks.iter().any(|it| it.is(new.pool, &device.name));
        let is_held = |device: &Device| self.held(new.pool, &device.name).next().is_some();
        if is_picked(new.device) || (new.device.shareable && is_held(new.device)) {
            return true;
        }
        // As upstream, admin access to a device that is in use draws its counters again.
        let times = |it: &Device| match it.shareable {
            true => i128::from(is_held(it) || is_picked(it)),
            false => i128::from(is_held(it)) + i128::from(is_picked(it)),
        };
        let of = |sets: &[CounterSet], set: &Name, counter: &Name| -> i128 {
            let counters = sets.iter().filter(|it| it.name == *set).flat_map(|it| &it.counters);
            counters.filter(|it| it.0 == *counter).map(|it| it.1.billionths()).sum()
        };
        new.device.consumes_counters.iter().all(|set| {
            set.counters.iter().all(|(counter, amount)| {
                let devices = slices.iter().flat_map(|it| &it.devices);
                let drawn: i128 = devices
                    .map(|it| times(it) * of(&it.consumes_counters, &set.name, counter))
                    .sum();
                drawn + amount.billionths()
                    <= slices.iter().map(|it| of(&it.shared_counters, &set.name, counter)).sum()
            })
        })
    }

    fn may_add(&self, spec: &DeviceRequests, new: &Pick, picks: &[Pick]) -> bool {
        let mut ours = picks.iter().filter(|it| it.is(new.pool, &new.device.name));
        let mut held = self.held(new.pool, &new.device.name);
        let is_free = match (new.option.admin_access, new.device.shareable) {
            (true, shareable) => shareable || ours.all(|it| it.claim != new.claim),
            (false, true) => held.all(|it| it.share.is_some()),
            (false, false) => held.next().is_none() && ours.next().is_none(),
        };
        let is_ruled = self
            .rule
            .as_ref()
            .is_some_and(|it| it.pool == *new.pool || it.device == new.device.name);
        let is_tainted = is_ruled || !new.device.taints.is_empty();
        let keeps = |rule: &DeviceConstraint| {
            let covers = |it: &Pick| {
                let names =
                    |name: &Name| it.request == *name || it.request.split('/').next() == Some(name);
                it.claim == new.claim
                    && (rule.requests.is_empty() || rule.requests.iter().any(names))
            };
            let value = |it: &Pick| {
                attribute(it.device, rule.attribute.rsplit('/').next().unwrap()).cloned()
            };
            let mut others = picks.iter().filter(|it| covers(it));
            !covers(new)
                || (value(new).is_some()
                    && others.all(|it| (value(it) == value(new)) != rule.distinct))
        };
        is_free
            && (!is_tainted || !new.option.tolerations.is_empty())
            && self.has_capacity(new, picks)
            && self.has_counters(new, picks)
            && spec.constraints.iter().all(keeps)
    }

    /// Whether the requests from `next` on can be met on the node, with just these `results` if given.
    fn solve<'a>(
        &'a self,
        (node, results): (&Name, Option<&[Vec<AllocatedDevice>]>),
        requests: &[(usize, &'a DeviceRequests, &'a DeviceRequest)],
        picks: &[Pick<'a>],
    ) -> bool {
        let Some((&(claim, spec, request), later)) = requests.split_first() else {
            let is_given = |it: &Pick, results: &[Vec<AllocatedDevice>]| {
                results[it.claim].iter().any(|result| {
                    let share = result.share.as_ref().map(|it| it[0].1.billionths());
                    it.is(&result.pool, &result.device)
                        && result.request == it.request
                        && share == it.memory().filter(|_| it.device.shareable)
                })
            };
            return results.is_none_or(|all| {
                all.concat().len() == picks.len() && picks.iter().all(|it| is_given(it, all))
            });
        };
        request.options.iter().any(|option| {
            let name = [&*request.name, &option.name].join("/").trim_end_matches('/').into();
            let near = self.devices_on(node);
            let passes = |device| {
                option.selectors.iter().all(|text| {
                    SELECTORS.iter().any(|it| super::cel(it.0) == *text && it.1(device))
                })
            };
            let matching =
                near.iter().filter(|(pool, device)| self.is_sound(pool) && passes(device));
            let pick =
                |&(pool, device)| Pick { claim, request: Name::clone(&name), option, pool, device };
            let matching =
                Vec::from_iter(matching.map(pick).filter(|it| self.has_capacity(it, &[])));
            let knows_all = near.iter().all(|(pool, _)| self.is_sound(pool));
            let count = option.count.unwrap_or(if knows_all { matching.len() as u32 } else { 0 });
            (1..1_u32 << matching.len()).filter(|subset| subset.count_ones() == count).any(
                |subset| {
                    let mut picks = picks.to_vec();
                    let mut chosen =
                        matching.iter().enumerate().filter(|(at, _)| subset >> at & 1 == 1);
                    chosen.all(|(_, new)| {
                        self.may_add(spec, new, &picks).then(|| picks.push(new.clone())).is_some()
                    }) && self.solve((node, results), later, &picks)
                },
            )
        })
    }

    /// Whether a pod with these claims fits on the node, with just these `results` for them if given.
    pub fn fits(
        &self,
        claims: &[Name],
        node: &Name,
        results: Option<&[Vec<AllocatedDevice>]>,
    ) -> bool {
        let claims = Vec::from_iter(claims.iter().map(|name| &self.claims[name]));
        let open = claims.iter().filter(|it| it.allocation.is_none()).enumerate();
        let requests = Vec::from_iter(open.flat_map(|(at, it)| {
            it.spec.requests.iter().map(move |request| (at, &*it.spec, request))
        }));
        let mut allocations = claims.iter().flat_map(|it| &it.allocation);
        allocations.all(|it| self.reaches(&it.reach, node))
            && self.solve((node, results), &requests, &[])
    }

    /// Whether an allocation is usable on just the nodes that reach all its devices.
    pub fn is_confined_rightly(&self, allocation: &DeviceAllocation) -> bool {
        self.nodes.keys().all(|node| {
            let near = self.devices_on(node);
            let reaches_all = allocation
                .devices
                .iter()
                .all(|it| near.iter().any(|near| (near.0, &near.1.name) == (&it.pool, &it.device)));
            reaches_all == self.reaches(&allocation.reach, node)
        })
    }
}
