//! Dynamic Resource Allocation, with a stand-in for the shim and the claim controller.

mod allocation;
mod explanations;
mod naive;
mod oracle;
mod sharing;

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use berth_engine::model::*;

use crate::support::*;

const DRIVER: &str = "gpu.example.com";

fn amount(text: &str) -> Quantity {
    Quantity::parse(text).unwrap()
}

/// Writes a selector, in which `A.` stands for the attributes of the driver's domain.
fn cel(text: &str) -> Name {
    text.replace("A.", "device.attributes['gpu.example.com'].").into()
}

fn gpu(name: &str, model: &str, memory: &str) -> Device {
    Device {
        name: name.into(),
        attributes: vec![("model".into(), Attribute::String(model.into()))],
        capacity: vec![("memory".into(), DeviceCapacity { value: amount(memory), policy: None })],
        ..Device::default()
    }
}

fn gpus(count: usize, model: &str) -> Vec<Device> {
    (0..count).map(|index| gpu(&format!("{model}-{index}"), model, "80Gi")).collect()
}

fn shareable(count: usize) -> Vec<Device> {
    gpus(count, "h100").into_iter().map(|it| Device { shareable: true, ..it }).collect()
}

/// A whole pool, named after its node.
fn slice(node: &str, devices: Vec<Device>) -> DeviceSlice {
    let reach = Some(Reach::Node(node.into()));
    DeviceSlice {
        driver: DRIVER.into(),
        pool: node.into(),
        slice_count: 1,
        reach,
        devices,
        ..Default::default()
    }
}

/// GPUs of four memory slices each, with every aligned cut of 1, 2 or 4 of them.
fn partitioned(node: &str, count: usize) -> DeviceSlice {
    let set = |parent: usize, slices: std::ops::Range<usize>| CounterSet {
        name: format!("gpu-{parent}").into(),
        counters: slices.map(|it| (format!("slice-{it}").into(), Quantity::of(1))).collect(),
    };
    let mut all = slice(node, Vec::new());
    for parent in 0..count {
        all.shared_counters.push(set(parent, 0..4));
        for (size, start) in [(4, 0), (2, 0), (2, 2), (1, 0), (1, 2), (1, 1), (1, 3)] {
            let mut cut = gpu(
                &format!("{parent}-{size}g-{start}"),
                &format!("{size}g"),
                &format!("{size}0Gi"),
            );
            cut.attributes.push(("parent".into(), Attribute::Int(parent as i64)));
            all.devices
                .push(Device { consumes_counters: vec![set(parent, start..start + size)], ..cut });
        }
    }
    all
}

/// GPUs as NVIDIA cuts an A100: seven units of compute, and eight slices of memory.
fn a100s(node: &str, count: usize) -> DeviceSlice {
    let set = |parent: usize, compute: i64, slices: std::ops::Range<usize>| CounterSet {
        name: format!("gpu-{parent}").into(),
        counters: [("compute".into(), Quantity::of(compute))]
            .into_iter()
            .chain(slices.map(|it| (format!("slice-{it}").into(), Quantity::of(1))))
            .collect(),
    };
    let mut all = slice(node, Vec::new());
    for parent in 0..count {
        all.shared_counters.push(set(parent, 7, 0..8));
        for (size, width, places) in [(1, 1, 7), (2, 2, 3), (3, 4, 2), (4, 4, 1), (7, 8, 1)] {
            for start in (0..places).map(|it| it * width) {
                let (name, memory) =
                    (format!("{parent}-{size}g-{start}"), format!("{}Gi", 5 * width));
                let consumes_counters = vec![set(parent, size, start..start + width)];
                all.devices
                    .push(Device { consumes_counters, ..gpu(&name, &format!("{size}g"), &memory) });
            }
        }
    }
    all
}

fn any(count: u32) -> DeviceOption {
    DeviceOption { class: "gpu".into(), count: Some(count), ..DeviceOption::default() }
}

fn model(count: u32, model: &str) -> DeviceOption {
    DeviceOption { selectors: vec![cel(&format!("A.model == '{model}'"))], ..any(count) }
}

fn share(memory: &str) -> DeviceOption {
    DeviceOption { capacity: vec![("memory".into(), amount(memory))], ..any(1) }
}

/// One request for each option, named `r0` and so on.
fn wants(options: impl IntoIterator<Item = DeviceOption>) -> DeviceRequests {
    let request =
        |(at, option)| DeviceRequest { name: format!("r{at}").into(), options: vec![option] };
    DeviceRequests {
        requests: options.into_iter().enumerate().map(request).collect(),
        ..Default::default()
    }
}

fn first_available(options: impl IntoIterator<Item = DeviceOption>) -> DeviceRequests {
    let named = |(at, option)| DeviceOption { name: format!("s{at}").into(), ..option };
    let options = options.into_iter().enumerate().map(named).collect();
    DeviceRequests {
        requests: vec![DeviceRequest { name: "r0".into(), options }],
        ..Default::default()
    }
}

fn constrained(mut spec: DeviceRequests, id: &str, distinct: bool) -> DeviceRequests {
    let attribute = format!("{DRIVER}/{id}").into();
    spec.constraints.push(DeviceConstraint { requests: Vec::new(), attribute, distinct });
    spec
}

fn using(pod: Pod, claim: &str) -> Pod {
    let pod_uid = pod.ask.key.clone();
    let used =
        DeviceClaimUse { name: claim.into(), entry: "main".into(), pod_uid, ..Default::default() };
    pod.rules(|rules| rules.device_claims.push(used))
}

struct Site {
    world: World,
    claims: BTreeMap<Name, DeviceClaim>,
}

impl Deref for Site {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for Site {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}

impl Site {
    /// Has the class `gpu`, and a node with each of these slices.
    fn with(world: World, slices: impl IntoIterator<Item = DeviceSlice>) -> Self {
        let mut site = Self { world, claims: BTreeMap::new() };
        site.binds = false;
        site.class("gpu", "device.driver == 'gpu.example.com'", "");
        for slice in slices {
            site.node(&slice.pool, 64);
            site.publish(slice);
        }
        site
    }

    fn new(slices: impl IntoIterator<Item = DeviceSlice>) -> Self {
        Self::with(World::new(), slices)
    }

    fn store(&mut self, name: &str, body: ObjectBody, deleted: bool) {
        let is_namespaced =
            matches!(body, ObjectBody::DeviceClaim(_) | ObjectBody::DeviceClaimTemplate(_));
        let namespace = if is_namespaced { "default" } else { "" }.into();
        self.apply(Input::Object(Box::new(SharedObject {
            namespace,
            name: name.into(),
            deleted,
            body,
        })));
    }

    fn class(&mut self, name: &str, selector: &str, serves: &str) {
        let class = DeviceClass {
            selectors: vec![cel(selector)],
            extended_resource: serves.into(),
            ..Default::default()
        };
        self.store(name, ObjectBody::DeviceClass(class.into()), false);
    }

    fn publish(&mut self, slice: DeviceSlice) {
        self.store(&slice.pool.clone(), ObjectBody::DeviceSlice(slice.into()), false);
    }

    fn edit_claim(&mut self, name: &str, edit: impl FnOnce(&mut DeviceClaim)) {
        let claim = self.claims.entry(name.into()).or_default();
        edit(claim);
        let body = ObjectBody::DeviceClaim(claim.clone().into());
        self.store(name, body, false);
    }

    fn claim(&mut self, name: &str, spec: DeviceRequests) {
        self.edit_claim(name, |claim| claim.spec = Arc::new(spec));
    }

    /// Adds a pod with a claim of its own, of the same name.
    fn submit(&mut self, pod: Pod, spec: DeviceRequests) {
        let name = pod.ask.key.clone();
        self.claim(&name, spec);
        self.add(using(pod, &name));
    }

    /// The same for a plain pod, which is then given its chance.
    fn start(&mut self, name: &str, spec: DeviceRequests) {
        self.submit(pod(name, 1), spec);
        self.run(0);
    }

    /// Lets time pass, and allocates and binds what is decided.
    fn run(&mut self, seconds: u64) {
        self.wait(seconds);
        while let Some(key) = self.in_flight.keys().next().cloned() {
            self.allocate(&key);
            self.answer(&key, BindOutcome::Bound);
            self.settle();
        }
    }

    fn choices(&self, pod: &str) -> Vec<DeviceChoice> {
        let decision = self.decisions().filter(|it| it.key == pod).last();
        decision
            .and_then(|it| it.assignment.as_ref())
            .map(|it| it.devices.clone())
            .unwrap_or_default()
    }

    /// Writes a decision's claims.
    fn allocate(&mut self, pod: &str) {
        for choice in self.choices(pod) {
            let ChosenFor::Claim { name, .. } = choice.claim else { continue };
            self.edit_claim(&name, |claim| {
                let stored = claim.allocation.get_or_insert(choice.allocation.clone());
                assert_eq!(*stored, choice.allocation, "an allocation cannot be changed");
                claim.reserved_for.retain(|it| it != pod);
                claim.reserved_for.push(pod.into());
            });
        }
    }

    /// Does the claim controller's work for the pods that have gone.
    fn clean_up(&mut self) {
        for (name, claim) in self.claims.clone() {
            let staying = Vec::from_iter(
                claim
                    .reserved_for
                    .iter()
                    .filter(|it| self.placed.contains_key(it.as_str()))
                    .cloned(),
            );
            if staying != claim.reserved_for {
                self.edit_claim(&name, |claim| {
                    claim.allocation.take_if(|_| staying.is_empty());
                    claim.reserved_for = staying;
                });
            }
        }
        self.run(0);
    }

    /// Lists a pod's devices as `pool/device`, with a space between.
    fn devices_of(&self, pod: &str) -> String {
        let choices = self.choices(pod);
        let devices = choices.iter().flat_map(|it| &it.allocation.devices);
        Vec::from_iter(devices.map(|it| format!("{}/{}", it.pool, it.device))).join(" ")
    }

    fn explain(&mut self, pod: &str) -> berth_engine::NodeReport {
        self.engine.snapshot().explain("default", pod, None).unwrap().nodes
    }
}
