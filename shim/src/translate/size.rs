//! How much of a node a pod takes, as Kubernetes 1.34 counts it.

use crate::objects::{Container, Pod, PodSpec, Quantity, QuantityError, ResourceList};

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
    for (name, &quantity) in pod.spec.resources.requests.iter() {
        if is_pod_level(name) {
            total.insert(name, quantity);
        }
    }
    add(&mut total, &pod.spec.overhead);
    total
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

/// During a resize a container holds the larger of its old and new sizes, unless the kubelet has
/// refused the new one.
fn current_requests(pod: &Pod, container: &Container) -> ResourceList {
    let is_init = pod.spec.init_containers.iter().any(|init| init.name == container.name);
    let mut statuses =
        pod.status.container_statuses.iter().chain(&pod.status.init_container_statuses);
    let status = statuses
        .find(|status| status.name == container.name)
        .filter(|_| !is_init || container.is_sidecar());
    let Some((status, actual)) =
        status.and_then(|status| Some((status, status.resources.as_ref()?)))
    else {
        return container.resources.requests.clone();
    };
    let mut requests = actual.requests.clone();
    raise(&mut requests, &status.allocated_resources);
    if pod.condition("PodResizePending").is_none_or(|resize| resize.reason != "Infeasible") {
        raise(&mut requests, &container.resources.requests);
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
        }
    }
}
