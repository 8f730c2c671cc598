//! By what right a shim schedules its cluster.

use std::time::Duration;

use kube::Client;
use tokio::sync::watch;

use crate::events::dns_name;
use crate::live::lease::{Election, LeaseOptions, Role, Term};
use crate::machine::CatchUp;
use crate::{Health, Options};

pub(super) enum Leadership {
    /// Nothing that it does can clash with another shim.
    Unconditional,
    /// It was told that no other shim runs, but cannot know how the last one stopped.
    Alone,
    Elected(Election, watch::Receiver<Role>),
}

impl Leadership {
    /// Claims the cluster. Call it before the first list, which then needs no repeating.
    pub async fn claim(
        client: Client,
        options: &Options,
        lease: Option<Duration>,
        health: Health,
    ) -> Self {
        let Some(duration) = lease else { return Self::Alone };
        let name = options.lease_id.as_ref().unwrap_or(&options.cluster_id);
        let lease = LeaseOptions {
            namespace: options.namespace.clone(),
            name: format!("berth-{}", dns_name(name, 200)),
            identity: format!("{}_{:08x}", options.instance, fastrand::u32(..)),
            duration,
        };
        let election = Election::start(client, lease, &options.scheduler_names, health).await;
        let role = election.role();
        Self::Elected(election, role)
    }

    pub fn term(&self) -> Option<Term> {
        let Self::Elected(election, _) = self else { return None };
        Some(election.term())
    }

    pub fn first_catch_up(&self) -> CatchUp {
        match self {
            Self::Alone => CatchUp::OutwaitAndRefresh,
            Self::Elected(_, role) if *role.borrow() == Role::Standby => CatchUp::Refresh,
            _ => CatchUp::Nothing,
        }
    }

    /// Its role in the election, if there is one.
    pub fn role(&self) -> Option<Role> {
        let Self::Elected(_, role) = self else { return None };
        Some(*role.borrow())
    }

    pub async fn changed(&mut self) {
        if let Self::Elected(_, role) = self
            && role.changed().await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }

    /// Lets a successor start at once.
    pub async fn hand_over(self) {
        if let Self::Elected(election, _) = self {
            election.resign().await;
        }
    }
}
