//! The queue file in force, and the check of another.

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::response::IntoResponse;
use berth_engine::config::{
    Acl, LimitConfig, NameMatcher, PartitionConfig, PlacementRule, QueueConfig, QueueSettings,
};
use berth_engine::model::{Amount, Name, Resources};
use http::{HeaderMap, header};
use serde_json::{Value, json};
use tonic::Status;

use super::object::Object;
use crate::queue_file::{self, QueueFile};
use crate::web::request::{Call, Failure, Reply};

pub(super) async fn in_force(call: Call, headers: HeaderMap) -> Reply {
    let shared = call.web.shared.clone();
    let file = match call.cluster() {
        Ok(cluster) => cluster.queue_file().await,
        Err(_) if call.partitions()?.is_empty() => shared.queues.borrow().last_good.clone(),
        Err(ambiguous) => return Err(ambiguous),
    };
    if headers.get(header::ACCEPT).is_some_and(|accept| accept == "application/json") {
        return call.answer(move |_| Ok(Spelling::Go.file(&file))).await;
    }
    let write = move || serde_saphyr::to_string(&Spelling::File.file(&file));
    let text = shared.readers.run(write).await?.map_err(|it| Status::internal(it.to_string()))?;
    Ok(([(header::CONTENT_TYPE, "application/x-yaml; charset=utf-8")], text).into_response())
}

pub(super) async fn validate(call: Call, body: Result<Bytes, BytesRejection>) -> Reply {
    let body = body.map_err(|bad| Failure(bad.status(), bad.body_text()))?;
    call.answer(move |_| {
        let refusal = match queue_file::read_from(&*body) {
            Ok(text) => queue_file::parse(&text).err().map(|problems| problems.to_string()),
            Err(unreadable) => Some(unreadable.to_string()),
        };
        Ok(Object::new()
            .with("allowed", refusal.is_none())
            .always("reason", refusal.unwrap_or_default()))
    })
    .await
}

/// YuniKorn's JSON has Go's field names, and its YAML the same in lower case.
#[derive(Clone, Copy)]
pub(super) enum Spelling {
    Go,
    File,
}

impl Spelling {
    pub(super) fn file(self, file: &QueueFile) -> Value {
        let partitions = file.partitions.iter().map(|partition| self.partition(partition));
        self.map([("Partitions", partitions.collect()), ("Checksum", json!(file.checksum))])
    }

    fn partition(self, partition: &PartitionConfig) -> Value {
        let weights = partition.node_order.weights.iter().map(|(name, it)| (name.as_str(), *it));
        let order = [
            ("Type", json!(partition.node_order.named.map(|it| it.name()))),
            ("ResourceWeights", weights.collect()),
        ];
        let preemption = [
            ("Enabled", json!(partition.preemption)),
            ("QuotaPreemptionEnabled", json!(partition.quota_preemption)),
        ];
        let flavors = partition.flavors.iter().map(|it| {
            let labels = it.node_selector.iter().map(|(key, value)| (key.as_str(), value.as_str()));
            self.map([
                ("Name", json!(it.name)),
                ("Resource", json!(it.resource)),
                ("NodeSelector", labels.collect()),
            ])
        });
        self.map([
            ("Name", json!(partition.name)),
            ("Flavors", flavors.collect()),
            ("Queues", json!([self.queue(&partition.root)])),
            ("PlacementRules", partition.placement_rules.iter().map(|it| self.rule(it)).collect()),
            ("Preemption", self.map(preemption)),
            ("NodeSortPolicy", self.map(order)),
        ])
    }

    fn queue(self, queue: &QueueConfig) -> Value {
        let template = queue.child_template.as_ref().map(|it| self.map(self.settings(it)));
        let own = [
            ("Name", json!(queue.name)),
            ("Parent", json!(queue.parent.then_some(true))),
            ("SubmitACL", json!(acl(&queue.submit_acl))),
            ("AdminACL", json!(acl(&queue.admin_acl))),
            ("ChildTemplate", json!(template)),
            ("Limits", queue.limits.iter().map(|limit| self.limit(limit)).collect()),
            ("Queues", queue.children.iter().map(|child| self.queue(child)).collect()),
        ];
        self.map(own.into_iter().chain(self.settings(&queue.settings)))
    }

    fn settings(self, settings: &QueueSettings) -> [(&'static str, Value); 3] {
        let resources =
            [("Guaranteed", quantities(&settings.guaranteed)), ("Max", quantities(&settings.max))];
        [
            ("Resources", self.map(resources)),
            ("MaxApplications", json!(Some(settings.max_applications).filter(|max| *max > 0))),
            ("Properties", json!(settings.properties)),
        ]
    }

    fn limit(self, limit: &LimitConfig) -> Value {
        self.map([
            ("Limit", json!(limit.description)),
            ("Users", json!(limit.users)),
            ("Groups", json!(limit.groups)),
            ("MaxResources", quantities(&limit.max)),
            ("MaxApplications", json!(Some(limit.max_applications).filter(|max| *max > 0))),
        ])
    }

    fn rule(self, rule: &PlacementRule) -> Value {
        let names = |matcher: &Option<NameMatcher>| match matcher {
            Some(NameMatcher::Names(names)) => json!(names),
            Some(NameMatcher::Pattern(pattern)) => json!([pattern.as_str()]),
            None => Value::Null,
        };
        let filter = [
            ("Type", json!(rule.filter.deny.then_some("deny"))),
            ("Users", names(&rule.filter.users)),
            ("Groups", names(&rule.filter.groups)),
        ];
        self.map([
            ("Name", json!(rule.source.name())),
            ("Create", json!(rule.create)),
            ("Value", json!(rule.source.value())),
            ("Filter", self.map(filter)),
            ("Parent", json!(rule.parent.as_ref().map(|parent| self.rule(parent)))),
        ])
    }

    /// Leaves out what is empty.
    fn map(self, fields: impl IntoIterator<Item = (&'static str, Value)>) -> Value {
        let empty = [Value::Null, json!(""), json!([]), json!({})];
        let spelled = |key: &str| match self {
            Self::Go => key.to_owned(),
            Self::File => key.to_ascii_lowercase(),
        };
        let set = fields.into_iter().filter(|(_, value)| !empty.contains(value));
        set.map(|(key, value)| (spelled(key), value)).collect()
    }
}

fn quantities(resources: &Resources) -> Value {
    let quantity = |resource, value| Amount { resource, value }.to_string();
    resources.iter().map(|(name, value)| (name.as_str(), quantity(name, value))).collect()
}

fn acl(acl: &Acl) -> String {
    if acl.everyone {
        return "*".to_owned();
    }
    let lists = [&acl.users, &acl.groups].map(|it| Vec::from_iter(it.iter().map(Name::as_str)));
    lists.map(|names| names.join(",")).join(" ").trim_end().to_owned()
}
