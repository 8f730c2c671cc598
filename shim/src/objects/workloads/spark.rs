//! The Spark operator's SparkApplication. The running driver creates the executors.

use std::borrow::Cow;

use smol_str::{SmolStr, format_smolstr};

use super::train_job::overlay;
use super::{Adapter, Position, Role, Traits, Until, name_and_own};
use crate::objects::{
    Affinity, Annotations, Container, Kind, Map, ObjectMeta, Pod, Quantity, Toleration, objects,
};

pub(super) const NAME: &str = "sparkoperator.k8s.io/app-name";
const ROLE: &str = "spark-role";
const APPLICATION: &str = "spark-app-selector";
const DRIVER: &str = "driver";
const EXECUTOR: &str = "executor";
/// Spark's defaults, in MiB.
const DEFAULT_MEMORY: i64 = 1024;
const MIN_OVERHEAD: i64 = 384;

objects! {
    pub struct SparkApplication {
        "metadata" => metadata: ObjectMeta,
        "spec" => spec: SparkSpec,
        "status" => status: SparkStatus,
    }

    pub struct SparkSpec {
        "type" => language: SmolStr,
        "driver" => driver: SparkPod,
        "executor" => executor: SparkPod,
        "dynamicAllocation" => dynamic: DynamicAllocation,
        "sparkConf" => conf: Map,
        "memoryOverheadFactor" => overhead_factor: SmolStr,
        "nodeSelector" => node_selector: Map,
        "batchScheduler" => batch_scheduler: SmolStr,
        "suspend" => suspend: bool,
    }

    pub struct SparkPod {
        "instances" => instances: Option<u32>,
        "cores" => cores: Option<Quantity>,
        "coreRequest" => core_request: Option<Quantity>,
        "memory" => memory: SmolStr,
        "memoryOverhead" => memory_overhead: SmolStr,
        "gpu" => gpu: Option<Gpu>,
        "template" => template: Pod,
        "labels" => labels: Map,
        "annotations" => annotations: Annotations,
        "schedulerName" => scheduler_name: SmolStr,
        "priorityClassName" => priority_class_name: SmolStr,
        "nodeSelector" => node_selector: Map,
        "tolerations" => tolerations: Vec<Toleration>,
        "affinity" => affinity: Option<Box<Affinity>>,
        "sidecars" => sidecars: Vec<Container>,
        "initContainers" => init_containers: Vec<Container>,
    }

    pub struct Gpu {
        "name" => name: SmolStr,
        "quantity" => quantity: Quantity,
    }

    pub struct DynamicAllocation {
        "enabled" => enabled: bool,
        "initialExecutors" => initial: Option<u32>,
        "minExecutors" => min: Option<u32>,
    }

    pub struct SparkStatus {
        "sparkApplicationId" => id: SmolStr,
        "applicationState" => state: SparkState,
    }

    pub struct SparkState {
        "state" => state: SmolStr,
    }
}

impl SparkSpec {
    /// A field's value if it has one, or else that of the same setting in `sparkConf`.
    fn setting<T: std::str::FromStr>(
        &self,
        own: Option<T>,
        key: &str,
    ) -> Result<Option<T>, String> {
        let Some(text) = self.conf.text(key).filter(|_| own.is_none()) else { return Ok(own) };
        let unreadable = |_| format!("spec.sparkConf.{key}: {text:?} cannot be read");
        text.trim().parse().map(Some).map_err(unreadable)
    }

    /// In MiB. `own` is the value of `field`, which outranks the setting.
    fn memory(&self, own: &str, field: &str, key: &str) -> Result<Option<i64>, String> {
        let (text, field) = match (own, self.conf.text(key)) {
            ("", None) => return Ok(None),
            ("", Some(text)) => (text, format!("sparkConf.{key}")),
            _ => (own, field.to_owned()),
        };
        let unreadable = || format!("spec.{field}: {text:?} is not a size such as 512m or 4g");
        mebibytes(text).map(Some).ok_or_else(unreadable)
    }

    fn requests(&self, role: &str, pod: &SparkPod) -> Result<Map<Quantity>, String> {
        let request_key = format!("spark.kubernetes.{role}.request.cores");
        let cores = self.setting(pod.cores, &format!("spark.{role}.cores"))?;
        let cpu = self.setting(pod.core_request, &request_key)?.or(cores);
        let size = |own: &str, name: &str| {
            self.memory(own, &format!("{role}.{name}"), &format!("spark.{role}.{name}"))
        };
        let heap = size(&pod.memory, "memory")?.unwrap_or(DEFAULT_MEMORY);
        let shared = self.overhead_factor.parse().ok();
        let shared = self.setting(shared, "spark.kubernetes.memoryOverheadFactor")?;
        let factor = self.setting(None, &format!("spark.{role}.memoryOverheadFactor"))?.or(shared);
        let factor =
            factor.unwrap_or(if matches!(&*self.language, "Python" | "R") { 0.4 } else { 0.1 });
        let overhead = size(&pod.memory_overhead, "memoryOverhead")?;
        let mut parts =
            vec![heap, overhead.unwrap_or(MIN_OVERHEAD.max((heap as f64 * factor) as i64))];
        if role == EXECUTOR && self.language == "Python" {
            parts.extend(size("", "pyspark.memory")?);
        }
        if role == EXECUTOR && self.conf.text("spark.memory.offHeap.enabled") == Some("true") {
            parts.extend(self.memory("", "", "spark.memory.offHeap.size")?);
        }
        let bytes = parts.into_iter().fold(0, i64::saturating_add).saturating_mul(1 << 20);
        let cpu = cpu.unwrap_or(Quantity::from_units(1));
        let gpu = pod.gpu.iter().map(|gpu| (&*gpu.name, gpu.quantity));
        Ok([("cpu", cpu), ("memory", Quantity::from_units(bytes))].into_iter().chain(gpu).collect())
    }

    /// The pod that Spark and the operator's webhook make between them.
    fn template(&self, role: &str, own: &SparkPod) -> Result<Cow<'_, Pod>, String> {
        let mut pod = own.template.clone();
        overlay(&mut pod.metadata.labels, &own.labels);
        overlay(&mut pod.metadata.annotations, &own.annotations);
        let spec = &mut pod.spec;
        if spec.containers.is_empty() {
            spec.containers.push(Container::default());
        }
        for (name, &amount) in self.requests(role, own)?.iter() {
            spec.containers[0].resources.requests.insert(name, amount);
        }
        spec.containers.extend(own.sidecars.iter().cloned());
        spec.init_containers.extend(own.init_containers.iter().cloned());
        overlay(&mut spec.node_selector, &self.node_selector);
        overlay(&mut spec.node_selector, &own.node_selector);
        spec.tolerations.extend(own.tolerations.iter().cloned());
        spec.affinity = own.affinity.clone().or(spec.affinity.take());
        if !own.priority_class_name.is_empty() {
            spec.priority_class_name = own.priority_class_name.clone();
        }
        let configured = |key: &str| self.conf.text(key).unwrap_or_default();
        let schedulers = [
            &*self.batch_scheduler,
            &*own.scheduler_name,
            configured(&format!("spark.kubernetes.{role}.scheduler.name")),
            configured("spark.kubernetes.scheduler.name"),
        ];
        if let Some(name) = schedulers.into_iter().find(|name| !name.is_empty()) {
            spec.scheduler_name = name.into();
        }
        Ok(Cow::Owned(pod))
    }
}

/// Reads a JVM size, in which every unit is binary and a bare number is MiB.
fn mebibytes(text: &str) -> Option<i64> {
    let text = text.trim().to_ascii_lowercase();
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let power = match unit.trim_end_matches('b').trim_end_matches('i') {
        "" if unit == "b" => 0,
        "k" => 10,
        "" | "m" => 20,
        "g" => 30,
        "t" => 40,
        _ => return None,
    };
    Some(digits.parse::<i64>().ok()?.checked_mul(1 << power)? >> 20)
}

impl Adapter for SparkApplication {
    fn roles(&self) -> Result<Vec<Role<'_>>, String> {
        let (spec, dynamic) = (&self.spec, &self.spec.dynamic);
        let instances = spec.setting(spec.executor.instances, "spark.executor.instances")?;
        let is_dynamic = dynamic.enabled.then_some(true);
        let (count, min) = match spec.setting(is_dynamic, "spark.dynamicAllocation.enabled")? {
            Some(true) => {
                let min = spec.setting(dynamic.min, "spark.dynamicAllocation.minExecutors")?;
                let initial = "spark.dynamicAllocation.initialExecutors";
                let initial = spec.setting(dynamic.initial, initial)?;
                // With no executor at all, a driver can do nothing.
                let min = min.unwrap_or(0).max(1);
                (instances.max(initial).unwrap_or(0).max(min), min)
            }
            _ => (instances.unwrap_or(1), instances.unwrap_or(1)),
        };
        let driver = Role {
            template: spec.template(DRIVER, &spec.driver)?,
            ..Role::without_template(DRIVER, 1)
        };
        let executors = Role {
            template: spec.template(EXECUTOR, &spec.executor)?,
            min,
            after: vec![(DRIVER.into(), Until::Ready)],
            ..Role::without_template(EXECUTOR, count)
        };
        Ok(vec![driver, executors])
    }

    fn position(&self, pod: &Pod) -> Option<Position> {
        let labels = &pod.metadata.labels;
        let attempt = labels.get(APPLICATION).cloned().unwrap_or_default();
        Some(Position { role: labels.text(ROLE)?.into(), attempt, ..Default::default() })
    }

    fn stamp(&self, _: u32, role: &Role, rank: u32, pod: &mut Pod) {
        let (name, labels) = (&self.metadata.name, &mut pod.metadata.labels);
        labels.insert(NAME, name.clone());
        labels.insert(ROLE, role.name.clone());
        let id = Some(self.status.id.clone()).filter(|id| !id.is_empty());
        labels.insert(APPLICATION, id.unwrap_or_else(|| format_smolstr!("spark-{name}")));
        let driver = format_smolstr!("{name}-{DRIVER}");
        if role.name == DRIVER {
            return name_and_own(pod, driver, None);
        }
        let executor = format_smolstr!("{name}-exec-{}", u64::from(rank) + 1);
        name_and_own(pod, executor, Some((Kind::Pod, &driver)));
    }

    fn traits(&self) -> Traits<'_> {
        Traits {
            is_suspended: self.spec.suspend,
            has_ended: matches!(&*self.status.state.state, "COMPLETED" | "FAILED"),
            is_resizable: true,
            ..Default::default()
        }
    }
}
