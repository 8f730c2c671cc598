//! Events, which stay typed until someone reads them.

use berth_engine::{Event, ObjectKind, ObjectRef, Severity};
use berth_proto::berth::v1 as pb;
use berth_proto::berth::v1::object_ref::Kind;

pub(crate) fn event_message(event: &Event) -> pb::Event {
    let mut message = pb::Event::default();
    write_event(event, &mut message);
    message
}

/// Writes the event over a message, whose allocations it reuses.
pub(crate) fn write_event(event: &Event, message: &mut pb::Event) {
    let pb::Event { regarding, reason, action, severity, note, unix_nanos, related, tenant_note } =
        message;
    write_object(&event.regarding, regarding.get_or_insert_default());
    event.reason().clone_into(reason);
    event.action().clone_into(action);
    *severity = match event.severity() {
        Severity::Normal => pb::event::Severity::Normal.into(),
        Severity::Warning => pb::event::Severity::Warning.into(),
    };
    (*note, *unix_nanos) = (event.note(), event.time.0);
    match event.related() {
        Some(other) => write_object(other, related.get_or_insert_default()),
        None => *related = None,
    }
    *tenant_note = event.tenant_note().unwrap_or_default();
}

fn write_object(object: &ObjectRef, message: &mut pb::ObjectRef) {
    let pb::ObjectRef { kind, namespace, name, uid } = message;
    *kind = object_kind_message(object.kind).into();
    object.namespace.as_str().clone_into(namespace);
    object.name.as_str().clone_into(name);
    object.uid.as_str().clone_into(uid);
}

pub(crate) fn object_kind_message(kind: ObjectKind) -> Kind {
    match kind {
        ObjectKind::Pod => Kind::Pod,
        ObjectKind::Node => Kind::Node,
        ObjectKind::Application => Kind::Application,
        ObjectKind::Queue => Kind::Queue,
        ObjectKind::Configuration => Kind::Configuration,
        ObjectKind::DisruptionBudget => Kind::DisruptionBudget,
    }
}
