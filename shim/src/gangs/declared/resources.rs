//! `minResources`: a sum that stands for members of unknown shape, such as Spark's executors.

use std::sync::Arc;

use crate::gangs::member::Step;
use crate::gangs::template::Template;
use crate::gangs::topology::{HOSTNAME, Level};
use crate::gangs::tree::Tree;
use crate::objects::{Container, Map, Pod, Quantity, ResourceList, Toleration};
use crate::translate::size;

/// The rest is held in at most this many equal pieces.
const MAX_PIECES: i64 = 10_000;
/// No piece is made smaller than this, in thousandths, merely because the first member is.
const SMALLEST: [(&str, i64); 2] = [("cpu", 1_000), ("memory", 1_000 << 30)];

/// How far a gang's members go towards its `minResources`.
pub(super) struct Cover {
    /// How many of them, oldest first, count towards it.
    pub members: u32,
    pub rest: Option<Rest>,
}

/// The room to hold for what they leave.
pub(super) struct Rest {
    pieces: u32,
    template: Template,
}

pub(super) fn cover<'a>(
    wanted: &ResourceList,
    first: &Pod,
    pods: impl Iterator<Item = &'a Pod>,
) -> Cover {
    let millis = |amount: &Quantity| amount.millis().unwrap_or(i64::MAX);
    // Volcano's controllers add the names that a ResourceQuota uses.
    let is_real = |name: &str| {
        size::is_container_resource(name)
            && !["count/", "requests.", "limits."].iter().any(|prefix| name.starts_with(prefix))
    };
    let wanted =
        wanted.iter().filter(|(name, amount)| is_real(name) && **amount > Quantity::default());
    let mut left: Vec<(&str, i64)> = wanted.map(|(name, amount)| (name, millis(amount))).collect();
    let (mut members, mut latest) = (0, ResourceList::default());
    for pod in pods {
        if left.is_empty() {
            break;
        }
        (members, latest) = (members + 1, size::pod_requests(pod));
        left.retain_mut(|(name, amount)| {
            *amount -= latest.get(name).map_or(0, millis).min(*amount);
            *amount > 0
        });
    }
    let rest = (!left.is_empty()).then(|| {
        // One device to a piece; without any, pieces like the latest member.
        let devices =
            left.iter().filter(|(name, _)| name.contains('/')).map(|it| it.1 / 1000).max();
        let like_latest = SMALLEST.into_iter().filter_map(|(name, smallest)| {
            let unit = latest.get(name).map_or(0, millis).max(smallest);
            Some((left.iter().find(|it| it.0 == name)?.1 - 1) / unit + 1)
        });
        let pieces = devices.or(like_latest.max()).unwrap_or(1).clamp(1, MAX_PIECES);
        Rest { pieces: pieces as u32, template: piece(&left, pieces, first) }
    });
    Cover { members, rest }
}

/// Where the members that it stands for may run is not known, so it may go anywhere.
fn piece(left: &[(&str, i64)], pieces: i64, first: &Pod) -> Template {
    let share = |&(name, amount): &(&str, i64)| {
        let unit = if name == "cpu" { 1 } else { 1000 };
        (name.to_owned(), Quantity::from_millis(amount / pieces / unit * unit))
    };
    let mut container = Container::default();
    container.resources.requests = left.iter().map(share).collect::<Map<Quantity>>();
    let mut pod = Pod::default();
    pod.metadata.namespace = first.metadata.namespace.clone();
    pod.spec.containers.push(container);
    pod.spec.tolerations.push(Toleration { operator: "Exists".into(), ..Toleration::default() });
    Template::of(pod, "", None)
}

impl Rest {
    /// Adds a group that no pod joins. It keeps to few nodes, since a member may need several pieces.
    pub fn add_to(self, tree: &mut Tree) {
        let level = Some(Level { key: HOSTNAME.into(), preferred: true });
        let leaf = tree.group(&[Step { level, ..Step::named("[minResources]") }], 0);
        tree.need(leaf, "[minResources]", self.pieces, Some(Arc::new(self.template)));
    }
}
