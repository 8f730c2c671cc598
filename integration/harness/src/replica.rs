//! Shims that compete for a Lease.

use crate::{Api, Process, berth_command, eventually, free_port};

const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases/berth-mycluster";

/// A `berth run` or `berth shim` with `--leader-elect`.
pub struct Replica {
    pub name: String,
    pub process: Process,
    probes: Api,
}

impl Replica {
    pub fn start(name: &str, args: &[&str]) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = berth_command(args);
        command.args(["--leader-elect", "--probes", &address]).env("HOSTNAME", name);
        let probes = Api::at(&format!("http://{address}"));
        Self { name: name.to_owned(), process: Process::start(command), probes }
    }

    /// Waits until it has the cluster, and if it leads, until the core has too.
    pub async fn ready(&mut self) {
        eventually(&format!("{} to be ready", self.name), async || {
            self.process.assert_running();
            self.probes.try_get("/readyz").await.ok()
        })
        .await;
    }

    /// One of its metrics, such as `berth_shim_leader`. `None` while it does not answer.
    pub async fn metric(&self, name: &str) -> Option<u64> {
        let text = self.probes.try_get("/metrics").await.ok()?;
        let mut lines = text.as_str()?.lines();
        lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
    }
}

impl Api {
    /// The name of the [`Replica`] that holds the Lease, and its epoch.
    pub async fn leader(&self) -> Option<(String, u64)> {
        let lease = self.try_get(LEASE).await.ok()?;
        let (name, _) = lease["spec"]["holderIdentity"].as_str()?.split_once('_')?;
        Some((name.to_owned(), lease["spec"]["leaseTransitions"].as_u64()?))
    }
}
