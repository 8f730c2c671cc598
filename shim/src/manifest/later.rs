//! Nodes that change, and pods that arrive, while a simulation runs.

use std::path::Path;

use super::input::{Input, Objects, PodEntry, Policies};
use super::{LoadError, Purpose, admission, read, volumes, workloads};
use crate::objects::{Kind, Object};

/// The objects to apply for one path, with pods last, and the notes on reading it.
pub(super) fn changes(
    path: &Path,
    cluster: &Objects,
    policies: &Policies,
) -> Result<(Vec<Object>, Vec<String>), LoadError> {
    let mut input = read::read(&[path.to_owned()])?;
    if let Some(kind) = input.objects.0.values().map(Object::kind).find(|kind| *kind != Kind::Node)
    {
        let (path, kind) = (path.display(), kind.name());
        return Err(LoadError(format!(
            "{path}: only nodes, pods and workloads can come later, not a {kind}"
        )));
    }
    admission::complete_nodes(&mut input);
    let mut changes: Vec<Object> = input.objects.0.values().cloned().collect();
    lend_context(&mut input, cluster);
    input.policies = policies.clone();
    input.assign_pod_uids();
    workloads::expand(&mut input)?;
    admission::admit_pods(&mut input);
    volumes::prepare(&mut input, Purpose::Schedule);
    admission::complete_namespaces(&mut input);

    let made = input
        .objects
        .0
        .iter()
        .filter(|(key, _)| key.0 != Kind::Node && !cluster.0.contains_key(key));
    changes.extend(made.map(|(_, object)| object.clone()));
    let notes = input.notes();
    input.pods.sort_by_key(|entry| entry.order);
    changes.extend(input.pods.into_iter().map(|PodEntry { pod, .. }| Object::Pod(pod)));
    Ok((changes, notes))
}

/// What new pods and their claims are completed from.
fn lend_context(input: &mut Input, cluster: &Objects) {
    let is_context = |kind| matches!(kind, Kind::Node | Kind::PriorityClass | Kind::StorageClass);
    for (key, object) in cluster.0.iter().filter(|(key, _)| is_context(key.0)) {
        input.objects.0.entry(key.clone()).or_insert_with(|| object.clone());
    }
}
