//! Fetches the records of claims that are about to be needed.
//!
//! A pod with claims has a profile of its own, so none of this is in a cache for the sake of another pod.

use super::Devices;
use crate::ids::PodId;
use crate::model::Profile;
use crate::prefetch::prefetch;

impl Devices {
    /// Fetches what adding pods of these profiles reads, if the cluster has devices.
    pub(crate) fn prefetch<'a>(&self, profiles: impl Iterator<Item = &'a Profile> + Clone) {
        if self.inventory.classes.is_empty() {
            return;
        }
        profiles.clone().for_each(prefetch);
        profiles.clone().for_each(|it| prefetch(&*it.rules));
        profiles.clone().flat_map(|it| &it.rules.device_claims).for_each(prefetch);
        self.claims.prefetch(profiles);
    }

    /// Fetches what placing the pod reads at this depth. Each depth reads what the one before has fetched.
    pub(crate) fn prefetch_claims(&self, pod: PodId, profile: &Profile, depth: usize) {
        match depth {
            1 => {
                prefetch(profile);
                self.claims.user(pod).into_iter().for_each(prefetch);
            }
            2 => {
                prefetch(&profile.rules.device_claims);
                self.claims.of_pod(pod).for_each(prefetch);
            }
            _ => {
                profile.rules.device_claims.iter().for_each(prefetch);
                self.claims.of_pod(pod).flat_map(|it| it.claim.as_deref()).for_each(prefetch);
            }
        }
    }
}
