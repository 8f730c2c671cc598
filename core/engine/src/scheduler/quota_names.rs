//! Finds a name in a namespace's quota that would bound nothing.

use smol_str::format_smolstr;

use crate::cluster::ClusterState;
use crate::model::{Application, Name};
use crate::resource::is_standard;

/// Says which name is neither a resource's nor a flavor's, and what may have been meant.
pub(super) fn fault(cluster: &ClusterState, application: &Application) -> Option<Name> {
    let flavors = || cluster.flavors().iter().map(|it| cluster.resources().name(it.id));
    let is_known = |name: &Name| {
        name.contains('/') || is_standard(name) || flavors().any(|flavor| flavor == name)
    };
    let quotas = application.namespace_max.iter().chain(&application.namespace_guaranteed);
    let (name, _) = quotas.flat_map(|it| it.iter()).find(|(name, _)| !is_known(name))?;
    let offered = cluster.capacity().iter().map(|(id, _)| cluster.resources().name(id));
    let distance = |known: &&Name| {
        let last = known.rsplit('/').next().unwrap_or_default();
        strsim::osa_distance(&last.to_lowercase(), &name.to_lowercase())
    };
    let nearest = flavors().chain(offered).min_by_key(distance);
    let advice = nearest.map(|it| format!("; the nearest known key is {it:?}")).unwrap_or_default();
    Some(format_smolstr!(
        "The namespace's quota names {name:?}, which is neither a resource nor a flavor{advice}."
    ))
}
