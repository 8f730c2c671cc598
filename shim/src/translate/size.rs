//! How much of a node a pod takes, as Kubernetes counts it.

use crate::objects::{Container, Pod, PodSpec, Quantity, QuantityError, ResourceList, Resources};

/// A resource as the core names and counts it.
pub(crate) fn amount(name: &str, quantity: Quantity) -> Result<(&str, i64), QuantityError> {
    match name {
        "cpu" => Ok(("vcore", quantity.millis()?)),
        _ => Ok((name, quantity.units()?)),
    }
}

/// Whether `spec.resources` may set it for the whole pod.
pub(crate) fn is_pod_level(name: &str) -> bool {
    matches!(name, "cpu" | "memory") || name.starts_with("hugepages-")
}

/// Whether a container may ask for it.
pub(crate) fn is_container_resource(name: &str) -> bool {
    is_pod_level(name) || name == "ephemeral-storage" || name.contains('/')
}

pub(crate) fn pod_requests(pod: &Pod) -> ResourceList {
    let mut total = container_totals(&pod.spec, |container| current_requests(pod, container));
    add_claimed(&mut total, pod);
    for (name, &quantity) in pod_level_requests(pod).iter() {
        if is_pod_level(name) {
            total.insert(name, quantity);
        }
    }
    add(&mut total, &pod.spec.overhead);
    total
}

/// Adds the node's own resources that the pod's devices use up.
fn add_claimed(total: &mut ResourceList, pod: &Pod) {
    for claim in &pod.status.claimed_resources {
        add(total, &claim.resources);
        for it in claim.mapping.iter().chain(&claim.overhead) {
            let of_containers = claim.containers.iter().map(|_| it.per_container);
            let amount =
                of_containers.chain([it.per_pod]).fold(it.quantity, Quantity::saturating_add);
            add(total, &ResourceList::from_iter([(it.name.clone(), amount)]));
        }
    }
}

fn pod_level_requests(pod: &Pod) -> ResourceList {
    let wanted = &pod.spec.resources.requests;
    let actual = pod.status.resources.as_deref().filter(|_| !wanted.is_empty());
    during_resize(pod, wanted, actual.map(|it| (it, &pod.status.allocated_resources)))
}

/// What kube-scheduler's scores take a container to request, if it names no amount.
const STAND_INS: [(&str, &str, i64); 2] = [("cpu", "vcore", 100), ("memory", "memory", 200 << 20)];

/// Sums the stand-in requests of the containers that run side by side. `None` if none needs one.
pub(super) fn stand_in(spec: &PodSpec) -> Option<berth_proto::si::v1::Resource> {
    let running =
        || spec.containers.iter().chain(spec.init_containers.iter().filter(|it| it.is_sidecar()));
    let unset =
        STAND_INS.into_iter().filter(|(name, ..)| !spec.resources.requests.contains_key(name));
    let amounts = unset.map(|(name, as_sent, amount)| {
        let lacking = running().filter(|it| !it.resources.requests.contains_key(name));
        (as_sent, amount * lacking.count() as i64)
    });
    let amounts: Vec<_> = amounts.filter(|(_, amount)| *amount > 0).collect();
    (!amounts.is_empty()).then(|| amounts.into_iter().collect())
}

/// The most that the containers need at any one time. An init container runs beside the sidecars
/// listed before it, and the main containers beside all of them.
pub(crate) fn container_totals(
    spec: &PodSpec,
    needs: impl Fn(&Container) -> ResourceList,
) -> ResourceList {
    let mut running = ResourceList::default();
    let mut peak = ResourceList::default();
    for container in &spec.init_containers {
        let mut step = needs(container);
        if container.is_sidecar() {
            add(&mut running, &step);
        } else {
            add(&mut step, &running);
            raise(&mut peak, &step);
        }
    }
    for container in &spec.containers {
        add(&mut running, &needs(container));
    }
    raise(&mut running, &peak);
    running
}

fn current_requests(pod: &Pod, container: &Container) -> ResourceList {
    let is_init = pod.spec.init_containers.iter().any(|init| init.name == container.name);
    let mut statuses =
        pod.status.container_statuses.iter().chain(&pod.status.init_container_statuses);
    let status = statuses
        .find(|status| status.name == container.name)
        .filter(|_| !is_init || container.is_sidecar());
    let status = status.and_then(|it| Some((it.resources.as_ref()?, &it.allocated_resources)));
    during_resize(pod, &container.resources.requests, status)
}

/// A container or a pod holds the larger of its old and new sizes, unless the kubelet has refused
/// the new one. `status` is what it has, and what the kubelet has allocated to it.
fn during_resize(
    pod: &Pod,
    wanted: &ResourceList,
    status: Option<(&Resources, &ResourceList)>,
) -> ResourceList {
    let Some((actual, allocated)) = status else { return wanted.clone() };
    let mut requests = actual.requests.clone();
    raise(&mut requests, allocated);
    if pod.condition("PodResizePending").is_none_or(|resize| resize.reason != "Infeasible") {
        raise(&mut requests, wanted);
    }
    requests
}

fn add(total: &mut ResourceList, more: &ResourceList) {
    combine(total, more, Quantity::saturating_add);
}

fn raise(total: &mut ResourceList, floor: &ResourceList) {
    combine(total, floor, Quantity::max);
}

fn combine(total: &mut ResourceList, other: &ResourceList, by: fn(Quantity, Quantity) -> Quantity) {
    if total.is_empty() {
        return total.clone_from(other);
    }
    for (name, &quantity) in other.iter() {
        total.insert(name, total.get(name).map_or(quantity, |&held| by(held, quantity)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::translate::from_yaml;

    /// Writes `cpu(4)` out as a container's resources.
    fn millicores(pod: &str) -> i64 {
        let pod = pod.replace("cpu(", "resources: {requests: {cpu: ").replace(')', "}}");
        pod_requests(&from_yaml(&pod)).get("cpu").unwrap().millis().unwrap()
    }

    #[test]
    fn a_pod_is_bigger_than_its_containers() {
        for (spec, expected) in [
            ("containers: [{cpu(1)}, {cpu(500m)}]", 1500),
            ("containers: [{cpu(1)}], initContainers: [{cpu(3)}, {cpu(2)}]", 3000),
            ("containers: [{cpu(4)}], initContainers: [{restartPolicy: Always, cpu(250m)}]", 4250),
            (
                "containers: [{cpu(1)}], overhead: {cpu: 100m},
                 initContainers: [{restartPolicy: Always, cpu(1)}, {cpu(3)}]",
                4100,
            ),
            (
                "containers: [{cpu(1)}], initContainers: [{cpu(3)}, {restartPolicy: Always, cpu(1)}]",
                3000,
            ),
            ("containers: [{cpu(1)}], cpu(2), overhead: {cpu: 100m}", 2100),
        ] {
            assert_eq!(millicores(&format!("spec: {{{spec}}}")), expected, "{spec}");
        }
    }

    #[test]
    fn a_resize_holds_the_larger_size_unless_it_is_infeasible() {
        for (wanted, actual, allocated, reason, expected) in [
            (1, 2, 1, "", 2000),
            (4, 2, 2, "Deferred", 4000),
            (1, 2, 3, "", 3000),
            (64, 2, 2, "Infeasible", 2000),
        ] {
            let pod = format!(
                "{{spec: {{containers: [{{name: c, cpu({wanted})}}]}}, status: {{
                  conditions: [{{type: PodResizePending, reason: '{reason}'}}],
                  containerStatuses: [{{name: c, cpu({actual}), allocatedResources: {{cpu: {allocated}}}}}]}}}}"
            );
            assert_eq!(millicores(&pod), expected, "{pod}");
            let whole = format!(
                "{{spec: {{cpu({wanted})}}, status: {{cpu({actual}), allocatedResources: {{cpu: {allocated}}},
                  conditions: [{{type: PodResizePending, reason: '{reason}'}}]}}}}"
            );
            assert_eq!(millicores(&whole), expected, "{whole}");
        }
    }

    #[test]
    fn a_pod_takes_the_cores_that_its_devices_use_up() {
        let pod =
            "{spec: {containers: [{cpu(1)}]}, status: {nodeAllocatableResourceClaimStatuses: [
            {resources: {cpu: 4}},
            {containers: [a, b], mapping: [{name: cpu, quantity: 2}],
             overhead: [{name: cpu, perPod: 100m, perContainer: 10m}]}]}}";
        assert_eq!(millicores(pod), 7120);
    }
}
