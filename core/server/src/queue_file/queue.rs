//! The tree of queues, and the rules that tie a queue to its ancestors.

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::config::{
    Acl, FlavorConfig, MAX_QUEUE_DEPTH, PROPERTY_NAMES, PropertyError, QUEUE_NAME_RULE,
    QueueConfig, QueueSettings, ROOT, check_property, is_queue_name,
};
use berth_engine::model::Name;
use berth_text::yaml::Node;

use super::access::read_acl;
use super::fields::{Fields, Located};
use super::guarantees::Positions;
use super::limits::Limits;
use super::problem::{Position, Report, quote, suggestion};
use super::resources::Amounts;

const KEYS: [&str; 10] = [
    "name",
    "parent",
    "queues",
    "resources",
    "maxapplications",
    "submitacl",
    "adminacl",
    "properties",
    "limits",
    "childtemplate",
];

/// In one partition. The engine has room for as many dynamic queues again.
const MAX_QUEUES: usize = 50_000;

/// What a queue's descendants are checked against.
#[derive(Default)]
pub(super) struct Ancestor {
    pub(super) path: String,
    pub(super) limits: Limits,
    settings: QueueSettings,
    admits_someone: bool,
    admits_everyone: bool,
}

/// A queue's or a template's settings, with positions.
struct Settings {
    config: QueueSettings,
    guaranteed: Amounts,
    max: Amounts,
}

pub(super) struct TreeReader<'a> {
    report: &'a mut Report,
    partition: &'a Fields<'a>,
    quota_preemption: bool,
    flavors: &'a [FlavorConfig],
    positions: Positions,
    ancestors: Vec<Ancestor>,
    queues: usize,
    any_acl: bool,
    /// Leaves that no ACL lets anyone into.
    shut: Vec<(Position, String)>,
}

impl<'a> TreeReader<'a> {
    /// A partition's tree. Unless `queues` is one queue named root, a root is put above them.
    pub(super) fn read(
        partition: &'a Fields<'a>,
        quota_preemption: bool,
        flavors: &'a [FlavorConfig],
        report: &'a mut Report,
    ) -> (QueueConfig, Positions) {
        let top = partition.list("queues", MAX_QUEUES, report);
        let (ancestors, shut) = (Vec::new(), Vec::new());
        let mut reader = Self {
            report,
            partition,
            quota_preemption,
            flavors,
            positions: Positions::new(),
            ancestors,
            queues: 0,
            any_acl: false,
            shut,
        };
        let is_root = |node: &Node| {
            node.get("name")
                .and_then(Node::as_str)
                .is_some_and(|name| name.eq_ignore_ascii_case(ROOT))
        };
        let root = match top {
            [root] if is_root(root) => {
                reader.read_queue(root).map(|(root, _)| root).unwrap_or_default()
            }
            _ => {
                if let Some(stray) = top.iter().find(|node| is_root(node)) {
                    reader.report.warn(stray.at, "this queue has siblings, so it becomes root.root; should they be under its `queues`?");
                }
                reader.read_implied_root(top)
            }
        };
        reader.warn_of_shut_queues();
        (QueueConfig { parent: true, ..root }, reader.positions)
    }

    fn read_implied_root(&mut self, top: &[Node]) -> QueueConfig {
        let limits =
            Limits::read(self.partition, &QueueSettings::default(), &[], self.flavors, self.report);
        let entries = limits.entries.clone();
        self.ancestors.push(Ancestor { path: ROOT.to_owned(), limits, ..Ancestor::default() });
        let (children, _) = self.read_children(top);
        QueueConfig { name: ROOT.into(), limits: entries, children, ..QueueConfig::default() }
    }

    /// Also gives the guarantee that the queue passes up to its parent.
    fn read_queue(&mut self, node: &Node) -> Option<(QueueConfig, Amounts)> {
        let fields = Fields::new(node, "a queue", &KEYS, self.report)?;
        self.queues += 1;
        if self.ancestors.len() >= MAX_QUEUE_DEPTH {
            self.report.error(fields.at, format!("queues are nested over {MAX_QUEUE_DEPTH} deep"));
            return None;
        } else if self.queues > MAX_QUEUES {
            self.report
                .error(self.partition.at, format!("a partition holds at most {MAX_QUEUES} queues"));
            return None;
        }
        let name = self.read_name(&fields);
        let path = match self.ancestors.last() {
            Some(parent) => format!("{}.{name}", parent.path),
            None => ROOT.to_owned(),
        };
        self.positions.insert(path.clone(), fields.at);
        let settings = self.read_settings(&fields);
        self.check_settings(&fields, &settings, &path);
        let limits = self.read_limits(&fields, &settings.config);
        let acls = ["submitacl", "adminacl"].map(|key| read_acl(&fields, key, self.report));
        let (admits_someone, admits_everyone) = self.check_access(&fields, &acls);

        let entries = limits.entries.clone();
        self.ancestors.push(Ancestor {
            path: path.clone(),
            limits,
            settings: settings.config.clone(),
            admits_someone,
            admits_everyone,
        });
        let nodes = fields.list("queues", MAX_QUEUES, self.report);
        let (children, promised) = self.read_children(nodes);
        self.check_promises(&promised);
        self.ancestors.pop();

        let [submit_acl, admin_acl] = acls;
        let parent = fields.flag("parent", self.report);
        let queue = QueueConfig {
            name,
            parent: parent == Some(true) || self.ancestors.is_empty(),
            settings: settings.config,
            submit_acl,
            admin_acl,
            limits: entries,
            child_template: self.read_template(&fields),
            children,
        };
        if parent == Some(false) && !queue.is_leaf() {
            self.report.warn(fields.position("parent"), format!("{path} is a parent all the same"));
        }
        if queue.is_leaf() && queue.child_template.is_some() {
            self.report.warn(
                fields.position("childtemplate"),
                format!("{path} is a leaf, so its template is never used; add `parent: true`"),
            );
        }
        if queue.children.is_empty() && !admits_someone {
            self.shut.push((fields.at, path));
        }
        Some((
            queue,
            if settings.guaranteed.has_positive() { settings.guaranteed } else { promised },
        ))
    }

    /// Also gives the sum of their guarantees.
    fn read_children(&mut self, nodes: &[Node]) -> (Vec<QueueConfig>, Amounts) {
        let (mut children, mut promised, mut names) =
            (Vec::new(), Amounts::default(), BTreeSet::new());
        for node in nodes {
            let Some((child, guaranteed)) = self.read_queue(node) else { continue };
            if !names.insert(child.name.clone()) && is_queue_name(&child.name) {
                self.report.error(
                    node.at,
                    format!(
                        "a sibling is already named {}; letter case does not count",
                        quote(&child.name)
                    ),
                );
            }
            promised.add(&guaranteed);
            children.push(child);
        }
        (children, promised)
    }

    /// Reads a queue's name. `?` stands for a name that is missing or wrong.
    fn read_name(&mut self, fields: &Fields<'_>) -> Name {
        fields.require("name", "a queue", self.report);
        match fields.text("name", self.report) {
            Some(name) if is_queue_name(name.value) => {
                return name.value.to_ascii_lowercase().into();
            }
            Some(Located { at, value }) => {
                let hint = if value.contains('.') { "; for a path, nest the queues" } else { "" };
                self.report.error(
                    at,
                    format!(
                        "{} is not a queue name, which is {QUEUE_NAME_RULE}{hint}",
                        quote(value)
                    ),
                );
            }
            None => {}
        }
        "?".into()
    }

    fn read_settings(&mut self, fields: &Fields<'_>) -> Settings {
        let resources = fields.section("resources", &["guaranteed", "max"], self.report);
        let [guaranteed, max] = ["guaranteed", "max"].map(|key| {
            let Some(resources) = &resources else { return Amounts::default() };
            Amounts::read(resources, key, self.flavors, self.report)
        });
        let config = QueueSettings {
            guaranteed: guaranteed.resources(),
            max: max.resources(),
            max_applications: fields.count("maxapplications", self.report).unwrap_or(0),
            properties: self.read_properties(fields),
        };
        Settings { config, guaranteed, max }
    }

    fn read_properties(&mut self, fields: &Fields<'_>) -> BTreeMap<Name, Name> {
        let mut properties = BTreeMap::new();
        for (Located { at, value: key }, Located { value, .. }) in
            fields.table("properties", self.report)
        {
            let trap = match check_property(key, value) {
                Err(PropertyError::Unknown) => Some(format!("Berth does not know it{}", suggestion(key, &PROPERTY_NAMES))),
                Err(expected) => Some(format!("{expected}, not {}", quote(value))),
                Ok(()) if key.starts_with("application.unschedasks.") => Some("pods that fit no node sleep until one changes, so there are no retries to ration".to_owned()),
                Ok(()) if key == "quota.preemption.delay" && !self.quota_preemption => Some("the partition does not set `preemption.quotapreemptionenabled`".to_owned()),
                Ok(()) => None,
            };
            if let Some(trap) = trap {
                self.report.warn(at, format!("property {} has no effect: {trap}", quote(key)));
            }
            properties.insert(key.into(), value.into());
        }
        properties
    }

    fn read_template(&mut self, queue: &Fields<'_>) -> Option<QueueSettings> {
        let keys = ["maxapplications", "properties", "resources"];
        let fields = queue.section("childtemplate", &keys, self.report)?;
        let template = self.read_settings(&fields);
        for (at, excess) in template.guaranteed.above(&template.config.max) {
            self.report.warn(at, format!("the template guarantees more than its max: {excess}"));
        }
        Some(template.config).filter(|config| *config != QueueSettings::default())
    }

    /// The partition's limits are the root's.
    fn read_limits(&mut self, fields: &Fields<'_>, settings: &QueueSettings) -> Limits {
        let own = Limits::read(fields, settings, &self.ancestors, self.flavors, self.report);
        if !self.ancestors.is_empty() {
            return own;
        }
        let shared = Limits::read(self.partition, settings, &[], self.flavors, self.report);
        if !own.entries.is_empty() && !shared.entries.is_empty() && own.entries != shared.entries {
            self.report.error(
                fields.position("limits"),
                "root's limits differ from the partition's; keep one of the two",
            );
        }
        if own.entries.is_empty() { shared } else { own }
    }

    fn check_settings(&mut self, fields: &Fields<'_>, settings: &Settings, path: &str) {
        let Some(parent) = self.ancestors.last() else {
            if !settings.guaranteed.is_empty() || !settings.max.is_empty() {
                self.report.error(
                    fields.position("resources"),
                    "root cannot have `resources`: its size is the cluster's",
                );
            }
            return;
        };
        for (at, excess) in settings.guaranteed.above(&settings.config.max) {
            self.report.error(at, format!("{path} is guaranteed more than its max: {excess}"));
        }
        for ancestor in &self.ancestors {
            for (at, excess) in settings.max.above(&ancestor.settings.max) {
                self.report.error(
                    at,
                    format!("the max of {path} is above that of {}: {excess}", ancestor.path),
                );
            }
        }
        let (count, bound) = (settings.config.max_applications, parent.settings.max_applications);
        if bound > 0 && !(1..=bound).contains(&count) {
            self.report.error(
                fields.position("maxapplications"),
                format!(
                    "{path} needs a `maxapplications` from 1 to {bound}, as {} sets {bound}",
                    parent.path
                ),
            );
        }
    }

    /// What the innermost ancestor's children are guaranteed must fit in it.
    fn check_promises(&mut self, promised: &Amounts) {
        let Some(Ancestor { path, settings, .. }) = self.ancestors.last() else { return };
        for (at, excess) in promised.above(&settings.guaranteed) {
            self.report.error(
                at,
                format!("the children of {path} are guaranteed more than it is: {excess}"),
            );
        }
        for ancestor in &self.ancestors {
            for (at, excess) in promised.above(&ancestor.settings.max) {
                self.report.error(
                    at,
                    format!(
                        "the children of {path} are guaranteed more than the max of {}: {excess}",
                        ancestor.path
                    ),
                );
            }
        }
    }

    /// Whether someone may submit to the queue, and whether everyone may.
    fn check_access(&mut self, fields: &Fields<'_>, acls: &[Acl; 2]) -> (bool, bool) {
        let [submit, _] = acls;
        let open = self.ancestors.iter().find(|ancestor| ancestor.admits_everyone);
        if let Some(open) = open.filter(|_| !submit.is_empty() && !submit.everyone) {
            self.report.warn(fields.position("submitacl"), format!("this ACL keeps no one out: {} admits everyone, and a child cannot narrow access", open.path));
        }
        let someone = acls.iter().any(|acl| !acl.is_empty());
        self.any_acl |= someone;
        let inherited = self.ancestors.last().is_some_and(|parent| parent.admits_someone);
        (someone || inherited, acls.iter().any(|acl| acl.everyone))
    }

    fn warn_of_shut_queues(&mut self) {
        if !self.any_acl {
            let at = self.partition.position("queues");
            return self.report.warn(at, "no ACL admits anyone, so every application will be rejected; `submitacl: '*'` on root admits all");
        }
        for (at, path) in &self.shut {
            self.report.warn(*at, format!("no ACL on {path} or above it admits anyone"));
        }
    }
}
