//! `berth shim`.

use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow};
use berth_proto::berth::v1 as pb;
use berth_proto::client::CoreAddress;
use berth_server::{FileWatch, queue_file};
use berth_shim::manifest::ManifestCluster;
use berth_shim::{Cluster, Disagreement, DisagreementKind, Duty, Limits, Options, Service};
use clap::builder::NonEmptyStringValueParser;
use clap::value_parser;
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::admit::check_queues;
use super::core::{address, stop_signal};
use crate::connect::{CoreArgs, require_core};
use crate::offline;
use crate::output::{self, Format, OutputArgs};

#[derive(clap::Args)]
#[group(id = "shim-command")]
#[command(mut_arg("core", require_core))]
pub struct Args {
    #[command(flatten)]
    core: CoreArgs,
    #[command(flatten)]
    shim: ShimFlags,
}

/// The flags of every command that runs a shim.
#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ShimFlags {
    /// The cluster's kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Schedule a cluster read from manifests, in memory, in place of a real one; may be repeated
    #[arg(long, value_name = "PATH", conflicts_with_all = ["kubeconfig", "leader_elect", "shadow", "scheduler_name"])]
    manifests: Vec<PathBuf>,
    /// The cluster's name in the core
    #[arg(long, value_name = "ID", default_value = "mycluster", value_parser = NonEmptyStringValueParser::new())]
    cluster_id: String,
    /// A label by which Placements select this cluster; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    cluster_label: Vec<(String, String)>,
    /// A taint that Placements must tolerate to use this cluster; may be repeated
    #[arg(long, value_name = "KEY[=VALUE]:EFFECT", value_parser = taint)]
    cluster_taint: Vec<pb::Taint>,
    /// Schedule the pods with this spec.schedulerName; may be repeated
    #[arg(long, value_name = "NAME", default_value = "berth", value_parser = NonEmptyStringValueParser::new())]
    scheduler_name: Vec<String>,
    /// Where the ConfigMaps and the Lease are [default: the pod's namespace, else default]
    #[arg(long, value_name = "NS", value_parser = namespace)]
    namespace: Option<String>,
    /// The queue file, reloaded when it changes [default: ConfigMap berth-configs, else YuniKorn's]
    #[arg(long, value_name = "FILE")]
    queues: Option<PathBuf>,
    /// Schedule only while holding a Lease, so that a second copy stands by; =false needs no right to Leases [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", overrides_with = "leader_elect")]
    leader_elect: Option<bool>,
    /// How long a silent leader keeps the Lease
    #[arg(long, value_name = "SECONDS", default_value_t = 15, value_parser = value_parser!(u64).range(3..=3600))]
    lease_seconds: u64,
    /// Write nothing; print where Berth disagrees with the cluster's scheduler
    #[arg(long, conflicts_with = "leader_elect")]
    shadow: bool,
    /// Never evict a pod
    #[arg(long)]
    disable_eviction: bool,
    /// A namespace whose system-critical pods pass guarantees and budgets, besides kube-system; may be repeated
    #[arg(long, value_name = "NS", value_parser = namespace)]
    trusted_namespace: Vec<String>,
    /// Pods of a lower priority always give way, as Cluster Autoscaler's flag of this name expects
    #[arg(long, value_name = "N", allow_negative_numbers = true, default_value_t = Options::default().expendable_pods_priority_cutoff)]
    expendable_pods_priority_cutoff: i32,
    /// Keep node names and taint keys out of the text that pods' owners can read
    #[arg(long)]
    hide_node_details: bool,
    /// Let a pod's status and events name the pods, applications and queues of other namespaces
    #[arg(long)]
    show_other_tenants: bool,
    /// Keep no ConfigMap berth-status in namespaces, where `berth jobs`, `why` and `quota` read it
    #[arg(long)]
    no_namespace_status: bool,
    /// `berth admit` or another webhook checks pods' users, so ACLs and limits need no warning
    #[arg(long)]
    identity_verified: bool,
    /// The image of the pods that stand in for a gang's absent members; empty creates none
    #[arg(long, value_name = "IMAGE", default_value = Options::PLACEHOLDER_IMAGE)]
    placeholder_image: String,
    /// Where to serve the shim's /healthz, /readyz and /metrics, which need no credentials
    #[arg(long, value_name = "ADDR", value_parser = address)]
    probes: Option<SocketAddr>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    pace: Pace,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Pace")]
struct Pace {
    /// Binds sent to the API server at once
    #[arg(long, value_name = "N", default_value_t = Limits::default().binds_in_flight, value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..=4096))]
    binds_in_flight: usize,
    /// 0 is no limit
    #[arg(long, value_name = "N", default_value_t = Limits::default().evictions_per_second)]
    evictions_per_second: u32,
    /// Writes of why a pod waits; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = Limits::default().statuses_per_second)]
    statuses_per_second: u32,
    /// Events other than Scheduled; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = Limits::default().events_per_second)]
    events_per_second: u32,
    /// How long a pod waits for its volumes or devices before it gives its node back
    #[arg(long, value_name = "SECONDS", default_value_t = Limits::default().volume_timeout.as_secs(), value_parser = value_parser!(u64).range(1..))]
    volume_timeout_seconds: u64,
    /// The longest grace period that a pod gets when Berth removes it
    #[arg(long, value_name = "SECONDS", default_value_t = Limits::default().victim_grace.as_secs(), value_parser = value_parser!(u64).range(1..))]
    victim_grace_seconds: u64,
    /// How often the core's state is checked against the cluster; 0 is never
    #[arg(long, value_name = "SECONDS", default_value_t = Limits::default().audit_interval.unwrap_or_default().as_secs())]
    audit_seconds: u64,
}

/// A shim whose flags and files have been checked.
pub struct Shim {
    service: Service,
    cluster: Cluster,
    thread: tokio::runtime::Handle,
}

impl ShimFlags {
    pub async fn prepare(self, has_own_core: bool) -> anyhow::Result<Shim> {
        let metrics = berth_shim::Metrics::default();
        let thread =
            berth_shim::start_thread(&metrics).context("cannot start the shim's thread")?;
        let (cluster, mut options) = if self.manifests.is_empty() {
            let kubeconfig = self.kubeconfig;
            let connect = async move { berth_shim::connect(kubeconfig.as_deref()).await };
            let client = thread.spawn(connect).await??;
            let mut options = Options::default();
            options.namespace = client.default_namespace().to_owned();
            // Schedulers that share neither a core nor a name need not wait for each other.
            let is_apart = has_own_core
                && self.leader_elect.is_none()
                && !self.scheduler_name.iter().any(|name| options.scheduler_names.contains(name));
            let name = self.scheduler_name.first().filter(|_| is_apart);
            options.lease_id = name.map(|name| format!("{}.{name}", self.cluster_id));
            options.scheduler_names = self.scheduler_name;
            options.placeholder_image =
                Some(self.placeholder_image).filter(|image| !image.is_empty());
            (Cluster::Live(client), options)
        } else {
            let cluster = ManifestCluster::load_now(&self.manifests)?;
            offline::report_notes(cluster.notes());
            let options = cluster.options();
            (Cluster::Private(Box::new(cluster)), options)
        };
        options.namespace = self.namespace.unwrap_or(options.namespace);
        options.cluster_id = self.cluster_id;
        options.cluster_labels = self.cluster_label.into_iter().collect();
        options.cluster_taints = self.cluster_taint;
        let simulated = pb::Taint::no_schedule(berth_proto::SIMULATED_TAINT);
        options.cluster_taints.extend(options.is_snapshot.then_some(simulated));
        options.instance = host_name().unwrap_or(options.instance);
        options.queues_from_config_maps = self.queues.is_none();
        options.keeps_history = true;
        options.check_queues = Some(check_queues);
        options.disable_eviction = self.disable_eviction;
        options.trusted_namespaces = self.trusted_namespace;
        options.expendable_pods_priority_cutoff = self.expendable_pods_priority_cutoff;
        options.hide_node_details = self.hide_node_details;
        options.hide_other_tenants &= !self.show_other_tenants;
        options.publishes_status = !self.no_namespace_status;
        options.identity_verified |= self.identity_verified;
        self.pace.apply(&mut options.limits);

        let duty = if self.shadow {
            Duty::Shadow(Box::new(move |found| print_disagreement(&found, self.output.format)))
        } else {
            let lease = Duration::from_secs(self.lease_seconds);
            Duty::Schedule { lease: self.leader_elect.unwrap_or(true).then_some(lease) }
        };
        let mut service = Service::new(options, duty);
        service.metrics = metrics;
        if let Some(path) = self.queues {
            let file = follow_queue_file(path).await?;
            service.options.queues.clone_from(&file.borrow());
            service.queue_file = Some(file);
        }
        if let Some(address) = self.probes {
            let listener = TcpListener::bind(address).await;
            let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
            tracing::info!(address = %listener.local_addr()?, "serving the shim's probes");
            tokio::spawn(berth_shim::serve_probes(listener, service.metrics.clone()));
        }
        Ok(Shim { service, cluster, thread })
    }
}

impl Pace {
    fn apply(self, limits: &mut Limits) {
        limits.binds_in_flight = self.binds_in_flight;
        limits.evictions_per_second = self.evictions_per_second;
        limits.statuses_per_second = self.statuses_per_second;
        limits.events_per_second = self.events_per_second;
        limits.volume_timeout = Duration::from_secs(self.volume_timeout_seconds);
        limits.victim_grace = Duration::from_secs(self.victim_grace_seconds);
        limits.audit_interval =
            (self.audit_seconds > 0).then(|| Duration::from_secs(self.audit_seconds));
    }
}

impl Shim {
    pub fn metrics(&self) -> &berth_shim::Metrics {
        &self.service.metrics
    }

    pub async fn run(
        self,
        core: CoreAddress,
        stop: impl Future<Output = ()> + Send + 'static,
    ) -> anyhow::Result<()> {
        Ok(self.thread.spawn(self.service.run(self.cluster, core, Box::pin(stop))).await??)
    }
}

/// The file must be good at the start. The core checks later texts, so that a refusal is an event.
async fn follow_queue_file(path: PathBuf) -> anyhow::Result<watch::Receiver<String>> {
    let mut changes = FileWatch::new(vec![path.clone()]).await;
    let text = queue_file::read(&path)?;
    queue_file::parse(&text).map_err(|problems| invalid(&path, &problems))?;
    let (sender, receiver) = watch::channel(text);
    tokio::spawn(async move {
        while !sender.is_closed() {
            changes.changed().await;
            match queue_file::read_again(&path) {
                Ok(text) => drop(sender.send_replace(text)),
                Err(error) => tracing::error!(%error, "the last good queue file stays in force"),
            }
        }
    });
    Ok(receiver)
}

fn invalid(path: &Path, problems: &queue_file::Problems) -> anyhow::Error {
    anyhow!("{}: {}", path.display(), problems.to_string().trim_end())
}

/// Reads the host's name. In a pod, this is the pod's name.
pub fn host_name() -> Option<String> {
    let name = std::env::var("HOSTNAME").or_else(|_| std::fs::read_to_string("/etc/hostname"));
    Some(name.ok()?.trim().to_owned()).filter(|name| !name.is_empty())
}

fn print_disagreement(found: &Disagreement, format: Format) {
    let Disagreement { namespace, name, node, reasons, .. } = found;
    // With nobody reading, the metric still counts it.
    if format.is_data() {
        let _ = format.write_item(&mut std::io::stdout(), found);
        return;
    }
    let line = match found.kind {
        DisagreementKind::WouldRefuse => output::printable(&format!(
            "{namespace}/{name} was bound to {node}, where Berth would refuse it: {}",
            reasons.join("; ")
        )),
        DisagreementKind::CouldPlace => output::printable(&format!(
            "{namespace}/{name} was left unschedulable, but Berth could place it on {node}"
        )),
    };
    let _ = writeln!(std::io::stdout(), "{line}");
}

fn label(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.into(), value.into())).ok_or_else(|| "give KEY=VALUE".into())
}

pub fn taint(text: &str) -> Result<pb::Taint, String> {
    let (pair, effect) = text.rsplit_once(':').ok_or("give KEY[=VALUE]:EFFECT")?;
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    let effect = match effect {
        _ if key.is_empty() => return Err("the key is empty".into()),
        "NoSchedule" => pb::TaintEffect::NoSchedule,
        "PreferNoSchedule" => pb::TaintEffect::PreferNoSchedule,
        "NoExecute" => pb::TaintEffect::NoExecute,
        _ => return Err("the effect must be NoSchedule, PreferNoSchedule or NoExecute".into()),
    };
    Ok(pb::Taint { key: key.into(), value: value.into(), effect: effect.into() })
}

/// Checks a namespace's name, since it becomes part of URLs.
pub fn namespace(text: &str) -> Result<String, String> {
    let is_plain = text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    let is_valid = is_plain && (1..=63).contains(&text.len());
    is_valid.then(|| text.into()).ok_or_else(|| "give 1 to 63 of a-z, 0-9 and -".into())
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let stop = stop_signal();
    let core = args.core.required()?;
    // The shim outwaits a core that is down, so a wrong URL or TLS file must be caught here.
    core.connect_lazy()?;
    args.shim.prepare(false).await?.run(core, stop).await
}
