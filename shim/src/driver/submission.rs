//! What a shim would tell the core of some manifests, with no core to tell.

use berth_proto::berth::v1::{self as pb, update::Update};

use super::offline::next_report;
use crate::backend::Backend;
use crate::machine::{Mode, Shim};
use crate::{Metrics, Options};

/// Translates the cluster's applications, gangs, pods and shared objects.
pub fn submission(cluster: &mut dyn Backend, options: Options) -> Vec<pb::Batch> {
    let start = options.start;
    let mut shim = Shim::new(options, Mode::Observe, Metrics::default(), start);
    while let Some(report) = next_report(cluster) {
        shim.report(report);
    }
    shim.hello(0);
    shim.welcome(Some);
    let is_of_jobs = |it: &Update| {
        matches!(
            it,
            Update::AddApplication(_) | Update::Gang(_) | Update::Ask(_) | Update::Object(_)
        )
    };
    let batches = std::iter::from_fn(|| shim.poll_batch()).map(|batch| {
        let updates = batch.decode_updates().filter(is_of_jobs);
        let updates = updates.map(|it| pb::Update { update: Some(it) }).collect();
        pb::Batch { updates, profiles: batch.decode_profiles().collect(), ..Default::default() }
    });
    batches.collect()
}
