//! Checking the core's books against the cluster.

use berth_proto::berth::v1::{self as pb, update::Update};
use foldhash::{HashMap, HashSet};
use smol_str::SmolStr;

use super::{Shim, Timer, Uid};
use crate::objects::Kind;
use crate::rate::nanos;

/// The shim's own view is listed afresh after this many audits, in case a watch has lost an event.
const AUDITS_PER_REFRESH: u32 = 6;

#[derive(Default)]
pub(super) struct Audit {
    /// What the core should have at the point of the stream where it was asked, less what it has shown.
    pods: HashMap<Uid, SmolStr>,
    nodes: HashSet<SmolStr>,
    drift: Vec<SmolStr>,
    rejected_nodes: HashSet<SmolStr>,
    count: u32,
}

impl Audit {
    pub fn excuse_node(&mut self, name: SmolStr) {
        self.rejected_nodes.insert(name);
    }
}

impl Shim {
    pub(super) fn schedule_audit(&mut self) {
        if let Some(interval) = self.options.limits.audit_interval {
            self.after(nanos(interval).max(1), Timer::Audit);
        }
    }

    pub(super) fn start_audit(&mut self) {
        let told = self.pods.records.iter().filter_map(|(uid, it)| Some((uid, it.told.as_ref()?)));
        self.audit.pods = told.map(|(uid, told)| (uid.clone(), told.node.clone())).collect();
        self.audit.nodes =
            self.mirror.all(Kind::Node).map(|it| it.metadata().name.clone()).collect();
        self.audit.rejected_nodes.retain(|name| self.audit.nodes.contains(name));
        self.send(Update::Audit(pb::Audit {}));
    }

    /// Any difference is repaired by rebuilding the core's state in a new session.
    pub(super) fn compare_books(&mut self, books: pb::Books) {
        let Self { audit, pods, .. } = self;
        // A pod that has gone since may have been rejected too, and no longer matters.
        let counts = |uid: &str| {
            pods.records.get(uid).and_then(|it| it.told.as_ref()).is_some_and(|told| !told.rejected)
        };
        for (uid, node) in books.pods {
            if audit.pods.remove(uid.as_str()).is_none_or(|told| told != node && counts(&uid)) {
                audit.drift.push(uid.into());
            }
        }
        let unknown = books.nodes.into_iter().filter(|name| !audit.nodes.remove(name.as_str()));
        audit.drift.extend(unknown.map(SmolStr::from));
        if books.more {
            return;
        }
        audit.drift.extend(std::mem::take(&mut audit.pods).into_keys().filter(|uid| counts(uid)));
        let missing = std::mem::take(&mut audit.nodes).into_iter();
        audit.drift.extend(missing.filter(|name| !audit.rejected_nodes.contains(name)));
        if let Some(example) = audit.drift.first() {
            let count = audit.drift.len();
            tracing::error!(count, ?example, "the core's books have drifted; rebuilding them");
            self.metrics.drift.inc_by(count as u64);
            return self.break_session();
        }
        audit.count += 1;
        self.writes.refresh_wanted |= audit.count.is_multiple_of(AUDITS_PER_REFRESH);
        self.schedule_audit();
    }
}
