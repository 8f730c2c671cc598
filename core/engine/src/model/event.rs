//! The event catalogue. Every field of an event follows from its cause, so none can be empty.

use std::sync::Arc;

use crate::model::Uid;
use crate::model::{AppState, Name, Taint, Time, WaitReason};

/// The API server refuses a longer note.
pub const MAX_NOTE_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ObjectKind {
    Pod,
    Node,
    Application,
    Queue,
    Configuration,
    DisruptionBudget,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ObjectRef {
    pub kind: ObjectKind,
    pub namespace: Name,
    pub name: Name,
    pub uid: Uid,
}

impl ObjectRef {
    /// An object with no namespace or UID.
    pub fn named(kind: ObjectKind, name: Name) -> Self {
        Self { kind, namespace: Name::default(), name, uid: Uid::default() }
    }
}

/// `namespace/name`, or just the name.
impl std::fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{}{slash}{}", self.namespace, self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Normal,
    Warning,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub time: Time,
    pub regarding: ObjectRef,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    Scheduled {
        node: Name,
    },
    Waiting {
        reason: WaitReason,
        message: Arc<str>,
    },
    BindRefused {
        node: Name,
        message: Arc<str>,
    },
    InvalidDeclaration {
        message: Arc<str>,
    },
    /// Regards the pod that gains the room.
    Preempting {
        first_victim: Box<ObjectRef>,
        victims: u32,
        node: Name,
    },
    /// Regards the victim. `by` is `None` when a lowered quota is the cause.
    Preempted {
        by: Option<Box<ObjectRef>>,
        why: Grounds,
    },
    EvictionRefused {
        message: Arc<str>,
    },
    /// Regards a disruption budget, or a pod that it protects, whose room `by` has a right to.
    BudgetInTheWay {
        by: Box<ObjectRef>,
        budget: Name,
        seconds: u64,
    },
    Reserved {
        nodes: Arc<str>,
    },
    GangTimedOut {
        gang: Name,
        hard: bool,
    },
    /// Regards each member of a gang that gives back its room, to start again whole.
    GangRestarting {
        why: Arc<str>,
    },
    ApplicationState {
        state: AppState,
        queue: Name,
    },
    ApplicationRejected {
        reason: Arc<str>,
    },
    TaintAdded {
        taint: Box<Taint>,
        manager: Name,
    },
    TaintRemoved {
        taint: Box<Taint>,
        manager: Name,
    },
    /// Someone's taint was gone again within a minute.
    TaintVanished {
        taint: Box<Taint>,
        added_by: Name,
        seconds: u32,
        removed_by: Box<Name>,
    },
    QueueCreated,
    QueueDraining,
    QueueRemoved,
    ConfigurationLoaded,
    ConfigurationRefused {
        error: Arc<str>,
    },
}

/// Why a victim must go.
#[derive(Clone, Debug, PartialEq)]
pub enum Grounds {
    /// The asker's queue is under its guarantee. `None` keeps its name from another tenant.
    Guarantee(Option<Name>),
    /// The victim's queue is over its maximum.
    Maximum(Name),
    Other(&'static str),
}

impl std::fmt::Display for Grounds {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Guarantee(Some(queue)) => write!(f, "queue {queue} is under its guarantee"),
            Self::Guarantee(None) => f.write_str("its queue is under its guarantee"),
            Self::Maximum(queue) => write!(f, "queue {queue} is over its maximum"),
            Self::Other(words) => f.write_str(words),
        }
    }
}

impl Event {
    pub fn reason(&self) -> &'static str {
        self.headers().0
    }

    pub fn action(&self) -> &'static str {
        self.headers().1
    }

    pub fn severity(&self) -> Severity {
        self.headers().2
    }

    fn headers(&self) -> (&'static str, &'static str, Severity) {
        use Severity::{Normal, Warning};
        match self.cause {
            Cause::Scheduled { .. } => ("Scheduled", "Binding", Normal),
            Cause::Waiting { .. } => ("FailedScheduling", "Scheduling", Warning),
            Cause::BindRefused { .. } => ("FailedBinding", "Binding", Warning),
            Cause::InvalidDeclaration { .. } => ("InvalidDeclaration", "Scheduling", Warning),
            Cause::Preempting { .. } => ("Preempting", "Preempting", Normal),
            Cause::Preempted { .. } => ("Preempted", "Preempting", Normal),
            Cause::EvictionRefused { .. } => ("EvictionRefused", "Preempting", Warning),
            Cause::BudgetInTheWay { .. } => ("BudgetInTheWay", "Preempting", Warning),
            Cause::Reserved { .. } => ("Reserved", "Reserving", Normal),
            Cause::GangTimedOut { .. } => ("GangTimedOut", "Scheduling", Warning),
            Cause::GangRestarting { .. } => ("GangRestarting", "Scheduling", Warning),
            Cause::ApplicationState { state: AppState::Failed, .. } => {
                ("ApplicationFailed", "Tracking", Warning)
            }
            Cause::ApplicationState { .. } => ("ApplicationStateChanged", "Tracking", Normal),
            Cause::ApplicationRejected { .. } => ("ApplicationRejected", "Admitting", Warning),
            Cause::TaintAdded { .. } => ("TaintAdded", "Auditing", Normal),
            Cause::TaintRemoved { .. } => ("TaintRemoved", "Auditing", Normal),
            Cause::TaintVanished { .. } => ("TaintVanished", "Auditing", Warning),
            Cause::QueueCreated => ("QueueCreated", "Configuring", Normal),
            Cause::QueueDraining => ("QueueDraining", "Configuring", Normal),
            Cause::QueueRemoved => ("QueueRemoved", "Configuring", Normal),
            Cause::ConfigurationLoaded => ("ConfigurationLoaded", "Configuring", Normal),
            Cause::ConfigurationRefused { .. } => ("ConfigurationRefused", "Configuring", Warning),
        }
    }

    /// The other party to a preemption.
    pub fn related(&self) -> Option<&ObjectRef> {
        match &self.cause {
            Cause::Preempting { first_victim, .. } => Some(first_victim),
            Cause::Preempted { by, .. } => by.as_deref(),
            Cause::BudgetInTheWay { by, .. } => Some(by),
            _ => None,
        }
    }

    /// Words the note for the readers of one namespace. `None` if it names nothing of another.
    pub fn tenant_note(&self) -> Option<String> {
        self.related().filter(|other| other.namespace != self.regarding.namespace)?;
        let stranger = ObjectRef::named(ObjectKind::Pod, "a pod of another namespace".into());
        let mut event = self.clone();
        match &mut event.cause {
            Cause::Preempting { first_victim: other, .. }
            | Cause::BudgetInTheWay { by: other, .. } => **other = stranger,
            Cause::Preempted { by, why } => {
                *by = Some(Box::new(stranger));
                if let Grounds::Guarantee(queue) = why {
                    *queue = None;
                }
            }
            _ => return None,
        }
        Some(event.note())
    }

    /// At most [`MAX_NOTE_BYTES`]. Every note leads with its main cause, so the cut loses only detail.
    pub fn note(&self) -> String {
        let mut note = self.full_note();
        if note.len() > MAX_NOTE_BYTES {
            const ELLIPSIS: &str = "...";
            note.truncate(note.floor_char_boundary(MAX_NOTE_BYTES - ELLIPSIS.len()));
            note.push_str(ELLIPSIS);
        }
        note
    }

    fn full_note(&self) -> String {
        let object = &self.regarding;
        let by = |manager: &str| {
            if manager.is_empty() { String::new() } else { format!(" by {manager}") }
        };
        match &self.cause {
            Cause::Scheduled { node } => {
                ["Successfully assigned ", &object.namespace, "/", &object.name, " to ", node]
                    .concat()
            }
            Cause::Waiting { reason, message } if message.is_empty() => reason.as_str().to_owned(),
            Cause::Waiting { message, .. } => message.to_string(),
            Cause::BindRefused { node, message } => {
                format!("Binding to {node} was refused: {message}")
            }
            Cause::InvalidDeclaration { message } => {
                format!("Ignoring a malformed declaration: {message}")
            }
            Cause::Preempting { first_victim, victims: 1, node } => {
                format!("Evicting {first_victim} to make room on {node}")
            }
            Cause::Preempting { first_victim, victims, node } => {
                format!(
                    "Evicting {victims} pods, starting with {first_victim}, to make room on {node}"
                )
            }
            Cause::Preempted { by: Some(asker), why } => format!("Preempted by {asker}: {why}"),
            Cause::Preempted { by: None, why } => format!("Preempted: {why}"),
            Cause::EvictionRefused { message } => {
                format!("Eviction was refused, so the pod stays: {message}")
            }
            Cause::BudgetInTheWay { by, budget, seconds } => format!(
                "Disruption budget {budget} keeps {by} from room that it has a right to, and no other pods can make it. Unless the budget allows an eviction, pods that it protects are deleted in {seconds}s (preemption.budgetgrace)"
            ),
            Cause::Reserved { nodes } => {
                format!("Room is set aside for this pod as it drains, on {nodes}")
            }
            Cause::GangTimedOut { gang, hard: true } => {
                format!(
                    "Gang {gang} was not whole in time and is Hard, so its members are given up"
                )
            }
            Cause::GangTimedOut { gang, hard: false } => {
                format!(
                    "Gang {gang} was not whole in time; its members are now scheduled one by one"
                )
            }
            Cause::GangRestarting { why } => {
                format!("The gang gives back its room, to start again whole: {why}")
            }
            Cause::ApplicationState { state, queue } => {
                format!("Application {object} in {queue} is {state:?}")
            }
            Cause::ApplicationRejected { reason } => {
                format!("No queue admits the application: {reason}")
            }
            Cause::TaintAdded { taint, manager } => {
                format!("Taint {taint} was added{}", by(manager))
            }
            Cause::TaintRemoved { taint, manager } => {
                format!("Taint {taint} was removed{}", by(manager))
            }
            Cause::TaintVanished { taint, added_by, seconds, removed_by } => format!(
                "Taint {taint}, added{}, was removed{} after {seconds}s; a controller may be overwriting this node's taints",
                by(added_by),
                by(removed_by),
            ),
            Cause::QueueCreated => format!("Queue {object} was created"),
            Cause::QueueDraining => {
                format!("Queue {object} left the queue file and takes no new applications")
            }
            Cause::QueueRemoved => format!("Queue {object} was empty and has been removed"),
            Cause::ConfigurationLoaded => "The queue file is in force".to_owned(),
            Cause::ConfigurationRefused { error } => {
                format!("The queue file was refused, and the last good one stays in force: {error}")
            }
        }
    }
}
