//! By what right a shim schedules its cluster.

use std::time::Duration;

use kube::Client;
use tokio::sync::watch;

use crate::Options;
use crate::events::dns_name;
use crate::lease::{Election, LeaseOptions, Marker, Role};
use crate::machine::CatchUp;

pub(super) enum Leadership {
    /// Nothing that it does can clash with another shim.
    Unconditional,
    Alone(Marker),
    Elected(Election, watch::Receiver<Role>),
}

impl Leadership {
    /// Claims the cluster. Call it before the first list, which then needs no repeating.
    pub async fn claim(client: Client, options: &Options, lease: Option<Duration>) -> Self {
        let name = format!("berth-{}", dns_name(&options.cluster_id, 200));
        let options = LeaseOptions {
            namespace: options.namespace.clone(),
            name: if lease.is_some() { name } else { format!("{name}.alone") },
            identity: format!("{}_{:08x}", options.instance, fastrand::u32(..)),
            duration: lease.unwrap_or(options.limits.write_deadline * 3),
        };
        if lease.is_none() {
            return Self::Alone(Marker::set(client, options).await);
        }
        let election = Election::start(client, options).await;
        let role = election.role();
        Self::Elected(election, role)
    }

    pub fn first_catch_up(&self) -> CatchUp {
        match self {
            Self::Alone(marker) if marker.follows_crash => CatchUp::OutwaitAndRefresh,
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
        match self {
            Self::Unconditional => {}
            Self::Alone(marker) => marker.clear().await,
            Self::Elected(election, _) => election.resign().await,
        }
    }
}
