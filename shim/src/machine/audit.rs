//! Checking the core's books against the cluster.

use berth_proto::berth::v1::{self as pb, update::Update};
use foldhash::{HashMap, HashSet};
use smol_str::SmolStr;

use super::asks::Asks;
use super::cache::{Cache, Uid};
use super::context::Context;
use super::task::Task;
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
    is_answered: bool,
    rejected_nodes: HashSet<SmolStr>,
    count: u32,
}

pub(super) fn schedule(cx: &mut Context) {
    if let Some(interval) = cx.options.limits.audit_interval {
        cx.after(nanos(interval).max(1), Task::Audit);
    }
}

impl Audit {
    pub fn excuse_node(&mut self, name: SmolStr) {
        self.rejected_nodes.insert(name);
    }

    /// Whether the core's state must be rebuilt in a new session.
    pub fn has_found_drift(&self) -> bool {
        self.is_answered && !self.drift.is_empty()
    }

    pub fn start(&mut self, asks: &Asks, cache: &Cache, cx: &mut Context) {
        self.pods = asks.sent().iter().map(|(uid, it)| (uid.clone(), it.node.clone())).collect();
        self.nodes = cache.all(Kind::Node).map(|it| it.metadata().name.clone()).collect();
        self.rejected_nodes.retain(|name| self.nodes.contains(name));
        cx.send(Update::Audit(pb::Audit {}));
    }

    /// Checks one part of the core's answer.
    pub fn compare(&mut self, books: pb::Books, asks: &Asks, cx: &mut Context) {
        // A pod that has gone since may have been rejected too, and no longer matters.
        let counts = |uid: &str| asks.sent().get(uid).is_some_and(|sent| !sent.is_rejected);
        for (uid, node) in books.pods {
            if self.pods.remove(uid.as_str()).is_none_or(|sent| sent != node && counts(&uid)) {
                self.drift.push(uid.into());
            }
        }
        let unknown = books.nodes.into_iter().filter(|name| !self.nodes.remove(name.as_str()));
        self.drift.extend(unknown.map(SmolStr::from));
        self.is_answered = !books.more;
        if books.more {
            return;
        }
        self.drift.extend(std::mem::take(&mut self.pods).into_keys().filter(|uid| counts(uid)));
        let missing = std::mem::take(&mut self.nodes).into_iter();
        self.drift.extend(missing.filter(|name| !self.rejected_nodes.contains(name)));
        if let Some(example) = self.drift.first() {
            let count = self.drift.len();
            tracing::error!(count, ?example, "the core's books have drifted; rebuilding them");
            cx.metrics.drift.inc_by(count as u64);
            return;
        }
        self.count += 1;
        cx.wants_refresh |= self.count.is_multiple_of(AUDITS_PER_REFRESH);
        schedule(cx);
    }
}
