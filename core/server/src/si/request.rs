//! si.v1 requests, as inputs for the partitions that they name.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use berth_engine::model::{
    Ask, AskExtras, Input, Name, NodeMode, NodeUpdate, Output, Profile, Rules,
};
use berth_proto::si::v1 as si;
use berth_proto::si::v1::node_info::ActionFromRm as Action;
use foldhash::{HashMap, HashMapExt};

use crate::cluster::ClusterState;
use crate::convert::{self, Complaint, Invalid, clipped, id, name, optional};
use crate::outbox::Parcel;
use crate::partition::{Command, Partition};

const FOREIGN_TAG: &str = "foreign";
const CREATION_TIME_TAG: &str = "creationTime";
const REQUIRED_NODE_TAG: &str = "yunikorn.apache.org/requiredNode";
const NAMESPACE_TAG: &str = "kubernetes.io/meta/namespace";
const POD_NAME_TAG: &str = "kubernetes.io/meta/podName";
const LABEL_TAG_PREFIX: &str = "kubernetes.io/label/";
const PARTITION_ATTRIBUTE: &str = "si/node-partition";

pub(super) trait SiRequest: Send + 'static {
    fn rm_id(&self) -> &str;
    fn route(&self, router: &mut Router<'_>);
}

/// Sorts one request's items by partition, and sets aside those that are rejected.
pub(super) struct Router<'a> {
    cluster: &'a ClusterState,
    inputs: Vec<(Arc<Partition>, Vec<Input>)>,
    rejections: Vec<Output>,
    complaints: Vec<Complaint>,
}

impl<'a> Router<'a> {
    pub(super) fn new(cluster: &'a ClusterState) -> Self {
        Self { cluster, inputs: Vec::new(), rejections: Vec::new(), complaints: Vec::new() }
    }

    fn add(
        &mut self,
        partition: &str,
        input: Result<Input, Invalid>,
        reject: impl FnOnce(String) -> Output,
    ) {
        if let Err(invalid) =
            input.and_then(|input| self.inputs_for(partition).map(|all| all.push(input)))
        {
            self.rejections.push(reject(invalid.0));
        }
    }

    /// Finds a partition's inputs. A name may come bare, or as `[rmID]name`.
    fn inputs_for(&mut self, name: &str) -> Result<&mut Vec<Input>, Invalid> {
        let bare = || name.strip_prefix('[')?.strip_prefix(&*self.cluster.id)?.strip_prefix(']');
        let name = bare().unwrap_or(name);
        let at = match self.inputs.iter().position(|(partition, _)| partition.is_named(name)) {
            Some(at) => at,
            None => {
                self.inputs.push((self.cluster.partition(name)?, Vec::new()));
                self.inputs.len() - 1
            }
        };
        Ok(&mut self.inputs[at].1)
    }

    pub(super) async fn send(self) {
        self.cluster.reply(Parcel::of_outputs(Name::default(), self.rejections)).await;
        self.cluster.complain(self.complaints).await;
        for (partition, inputs) in self.inputs {
            partition.send(Command::apply(inputs)).await;
        }
    }
}

impl SiRequest for si::AllocationRequest {
    fn rm_id(&self) -> &str {
        &self.rm_id
    }

    fn route(&self, router: &mut Router<'_>) {
        let rejected = |application: &str, key: &str, reason| Output::AskRejected {
            application: clipped(application).into(),
            key: clipped(key).into(),
            reason,
        };
        let mut asks = Asks::new(self.allocations.len());
        for each in &self.allocations {
            router.add(&each.partition_name, asks.convert(each).map(Input::Ask), |reason| {
                rejected(&each.application_id, &each.allocation_key, reason)
            });
        }
        for each in self.releases.iter().flat_map(|releases| &releases.allocations_to_release) {
            router.add(&each.partition_name, release(each), |reason| {
                rejected(&each.application_id, &each.allocation_key, reason)
            });
        }
    }
}

/// What the asks of one request share.
struct Asks<'a> {
    /// For each partition and key so far, whether it came with a node.
    seen: HashMap<(&'a str, &'a str), bool>,
    previous: Arc<Profile>,
    no_rules: Arc<Rules>,
}

impl<'a> Asks<'a> {
    fn new(count: usize) -> Self {
        let previous = Arc::<Profile>::default();
        Self { seen: HashMap::with_capacity(count), no_rules: previous.rules.clone(), previous }
    }

    fn convert(&mut self, allocation: &'a si::Allocation) -> Result<Ask, Invalid> {
        let tags = &allocation.allocation_tags;
        let key = convert::key(&allocation.allocation_key, "allocation key")?;
        let node = optional(&allocation.node_id, "node id")?;
        let is_foreign = tags.contains_key(FOREIGN_TAG);
        let profile = self.profile(allocation)?;
        if is_foreign && node.is_none() {
            return Err(Invalid::new("a foreign allocation needs a node"));
        }
        if !is_foreign && profile.request.iter().all(|(_, amount)| amount == 0) {
            return Err(Invalid::new("the allocation asks for no resources"));
        }
        if allocation.placeholder && allocation.task_group_name.is_empty() {
            return Err(Invalid::new("a placeholder needs a task group"));
        }
        let extras = AskExtras {
            required_node: optional(tag(tags, REQUIRED_NODE_TAG), "required node")?,
            task_group: name(&allocation.task_group_name, "task group name")?,
            placeholder: allocation.placeholder,
            ..AskExtras::default()
        };
        let policy = allocation.preemption_policy.unwrap_or_default();
        let ask = Ask {
            name: optional(tag(tags, POD_NAME_TAG), "pod name")?
                .unwrap_or_else(|| key.as_str().into()),
            key,
            application: if is_foreign {
                Name::default()
            } else {
                id(&allocation.application_id, "application id")?
            },
            profile,
            priority: allocation.priority,
            created: convert::unix_seconds(tag(tags, CREATION_TIME_TAG)),
            node,
            preemptible: policy.allow_preempt_self,
            may_preempt: policy.allow_preempt_other,
            originator: allocation.originator,
            extras: (extras != AskExtras::default()).then(|| Box::new(extras)),
            ..Ask::default()
        };
        self.check_unique(allocation)?;
        Ok(ask)
    }

    /// Refuses a key that comes again, unless only to say where its ask already runs.
    fn check_unique(&mut self, allocation: &'a si::Allocation) -> Result<(), Invalid> {
        let key = (allocation.partition_name.as_str(), allocation.allocation_key.as_str());
        let has_node = !allocation.node_id.is_empty();
        match self.seen.insert(key, has_node) {
            Some(had_node) if had_node || !has_node => {
                self.seen.insert(key, had_node);
                Err(Invalid::new("duplicate key: the request has it more than once"))
            }
            _ => Ok(()),
        }
    }

    /// Makes an ask's profile. Consecutive alike asks share one, which spares the engine comparing them.
    fn profile(&mut self, allocation: &si::Allocation) -> Result<Arc<Profile>, Invalid> {
        let tags = &allocation.allocation_tags;
        let resources = allocation.resource_per_alloc.as_ref();
        let namespace = tag(tags, NAMESPACE_TAG);
        let labels = tags
            .range::<str, _>((Bound::Included(LABEL_TAG_PREFIX), Bound::Unbounded))
            .map_while(|(key, value)| Some((key.strip_prefix(LABEL_TAG_PREFIX)?, value.as_str())));
        let is_alike = convert::same_resources(resources, &self.previous.request)
            && namespace == self.previous.namespace
            && labels.clone().eq(self
                .previous
                .labels
                .iter()
                .map(|(key, value)| (&**key, &**value)));
        if !is_alike {
            self.previous = Arc::new(Profile {
                request: convert::request(resources)?,
                namespace: name(namespace, "namespace")?,
                labels: convert::label_pairs(labels)?,
                rules: self.no_rules.clone(),
            });
        }
        Ok(self.previous.clone())
    }
}

fn tag<'a>(tags: &'a BTreeMap<String, String>, key: &str) -> &'a str {
    tags.get(key).map_or("", String::as_str)
}

fn release(message: &si::AllocationRelease) -> Result<Input, Invalid> {
    if message.application_id.is_empty() && message.allocation_key.is_empty() {
        return Err(Invalid::new("the release names neither an application nor a key"));
    }
    Ok(Input::Release {
        application: name(&message.application_id, "application id")?,
        key: name(&message.allocation_key, "allocation key")?.into(),
        kind: convert::release_kind(message.termination_type)?,
    })
}

impl SiRequest for si::ApplicationRequest {
    fn rm_id(&self) -> &str {
        &self.rm_id
    }

    fn route(&self, router: &mut Router<'_>) {
        let rejected =
            |id: &str, reason| Output::ApplicationRejected { id: clipped(id).into(), reason };
        for each in &self.new {
            let input = convert::application(each, &mut router.complaints)
                .map(|application| Input::AddApplication(Box::new(application)));
            router
                .add(&each.partition_name, input, |reason| rejected(&each.application_id, reason));
        }
        for each in &self.remove {
            let input = id(&each.application_id, "application id").map(Input::RemoveApplication);
            router
                .add(&each.partition_name, input, |reason| rejected(&each.application_id, reason));
        }
    }
}

impl SiRequest for si::NodeRequest {
    fn rm_id(&self) -> &str {
        &self.rm_id
    }

    fn route(&self, router: &mut Router<'_>) {
        for each in &self.nodes {
            router.add(tag(&each.attributes, PARTITION_ATTRIBUTE), node(each), |reason| {
                Output::NodeRejected { name: clipped(&each.node_id).into(), reason }
            });
        }
    }
}

fn node(message: &si::NodeInfo) -> Result<Input, Invalid> {
    let name = id(&message.node_id, "node id")?;
    let capacity = || convert::resources(message.schedulable_resource.as_ref());
    let mut update = NodeUpdate { name, mode: NodeMode::Update, ..NodeUpdate::default() };
    match Action::try_from(message.action) {
        Ok(action @ (Action::Create | Action::CreateDrain)) => {
            update.mode = NodeMode::Create;
            update.allocatable = Some(capacity()?);
            update.labels = Some(convert::labels(&message.attributes)?);
            update.cordoned = Some(action == Action::CreateDrain);
        }
        Ok(Action::Update) => {
            update.allocatable =
                message.schedulable_resource.is_some().then(capacity).transpose()?;
        }
        Ok(Action::DrainNode) => update.cordoned = Some(true),
        Ok(Action::DrainToSchedulable) => update.cordoned = Some(false),
        Ok(Action::Decomission) => return Ok(Input::RemoveNode(update.name)),
        Ok(Action::UnknownActionFromRm) | Err(_) => {
            return Err(Invalid::unknown("node action", message.action));
        }
    }
    Ok(Input::Node(Box::new(update)))
}
