//! What each user and group holds.

use std::collections::BTreeMap;

use berth_engine::{AccountUsage, QueueUsage};

use super::object::Object;
use crate::web::request::{Call, Failure, Reply, amounts};
use crate::web::totals::lineage;

pub(super) async fn users(call: Call) -> Reply {
    call.read(|_, scope| Ok(Vec::from_iter(scope.snapshot.users().iter().map(of_user)))).await
}

pub(super) async fn groups(call: Call) -> Reply {
    call.read(|_, scope| Ok(Vec::from_iter(scope.snapshot.groups().iter().map(of_group)))).await
}

pub(super) async fn user(call: Call) -> Reply {
    call.read(|call, scope| named(call, "user", &scope.snapshot.users()).map(of_user)).await
}

pub(super) async fn group(call: Call) -> Reply {
    call.read(|call, scope| named(call, "group", &scope.snapshot.groups()).map(of_group)).await
}

fn named<'a>(
    call: &Call,
    kind: &str,
    all: &'a [AccountUsage],
) -> Result<&'a AccountUsage, Failure> {
    let name = call.text(kind);
    let found = all.iter().find(|account| account.name == name);
    found.ok_or_else(|| Failure::no_such(&format!("running application of {kind}"), name))
}

fn of_user(user: &AccountUsage) -> Object {
    let charged = user.applications.iter().filter_map(|(id, group)| Some((id, group.as_ref()?)));
    Object::new()
        .with("userName", &user.name)
        .with("groups", BTreeMap::from_iter(charged))
        .with("queues", tree(&user.queues))
}

fn of_group(group: &AccountUsage) -> Object {
    Object::new()
        .with("groupName", &group.name)
        .with("applications", Vec::from_iter(group.applications.keys()))
        .with("queues", tree(&group.queues))
}

fn tree(queues: &[QueueUsage]) -> Option<Object> {
    let mut children = BTreeMap::<Option<&str>, Vec<Object>>::new();
    // A child's path sorts after its parent's, so going backwards finishes children first.
    for queue in queues.iter().rev() {
        let mut below = children.remove(&Some(queue.path.as_str())).unwrap_or_default();
        below.reverse();
        let usage = Object::new()
            .with("queuePath", &queue.path)
            .with("resourceUsage", amounts(&queue.allocated))
            .with("runningApplications", &queue.running_applications)
            .with("maxResources", amounts(&queue.max))
            .with("maxApplications", Some(queue.max_applications).filter(|max| *max > 0))
            .with("children", below);
        children.entry(lineage(&queue.path).nth(1)).or_default().push(usage);
    }
    children.remove(&None)?.pop()
}
