//! Memory, while nothing that Berth sees ever comes twice.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use berth_harness::{Api, Build, ControlPlane, namespace, node, path_of, pod};
use serde_json::{Value, json};
use tokio::time::{MissedTickBehavior, interval};

use crate::usage::Usage;

/// How many tenants exist at a time.
const TENANTS: usize = 20;
const MEMBERS: u32 = 8;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 1)]
    minutes: u64,
    /// Each brings a namespace (and so a queue), a node, two resources, a gang of 8 pods and a pod that waits
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    tenants_per_second: u32,
    /// One more argument for `berth run`
    #[arg(long, allow_hyphen_values = true, value_name = "ARG")]
    berth_arg: Vec<String>,
}

/// Its namespace first, then its node, then its pods. `key` names its label, taint and resource.
fn tenant(serial: u64) -> Vec<Value> {
    let id = format!("tenant-{serial}");
    let key = format!("example.com/{id}");
    let taints = json!({"taints": [{"key": key, "value": id, "effect": "NoSchedule"}]});
    let host = node(&id, "8").allocatable(&key, &MEMBERS.to_string()).label(&key, &id).spec(taints);
    let own = |name: String, cpu: &str| {
        pod(&name, cpu).in_namespace(&id).label(&key, &name).spec(json!({
            "nodeSelector": {&key: id},
            "tolerations": [{"key": key, "operator": "Exists"}],
        }))
    };
    let members = (0..MEMBERS).map(|index| {
        (own(format!("{id}-{index}"), "1")
            .request(&key, "1")
            .spread(&id, &key)
            .label("applicationId", &id))
        .label("kueue.x-k8s.io/pod-group-name", &id)
        .annotation("kueue.x-k8s.io/pod-group-total-count", &MEMBERS.to_string())
    });
    let waiter = own(format!("{id}-large"), "9").apart(&format!("{id}-large"), &key);
    let waiter = waiter.request(&format!("{key}-unoffered"), "1");
    [namespace(&id).label(&key, &id), host, waiter].into_iter().chain(members).collect()
}

async fn remove(api: &Api, tenant: &[Value]) {
    let [space, host, .., member] = tenant else { unreachable!("a tenant has pods") };
    // A Berth that had stopped scheduling would have flat memory too.
    api.bound(member).await;
    api.send("DELETE", &format!("{}/pods", path_of(space)), &json!({"gracePeriodSeconds": 0}))
        .await;
    api.delete(host).await;
    // This is the namespace controller's part.
    api.delete(space).await;
    api.send("PUT", &format!("{}/finalize", path_of(space)), space).await;
}

pub async fn run(args: &Args) {
    let plane = ControlPlane::start().await;
    let api = &plane.api;
    let berth = plane.berth_run(&args.berth_arg.iter().map(String::as_str).collect::<Vec<_>>());
    let mut ticks = interval(Duration::from_secs(1) / args.tenants_per_second);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (start, mut serial, mut tenants) = (Instant::now(), 0, VecDeque::new());

    println!(
        "| Minute | Pods so far | Resident memory | Data | CPU so far |\n|---|---|---|---|---|"
    );
    for minute in 1..=args.minutes {
        while start.elapsed().as_secs() < minute * 60 {
            ticks.tick().await;
            serial += 1;
            let objects = tenant(serial);
            api.create(objects[0].clone()).await;
            api.create_all(objects[1..].to_vec()).await;
            tenants.push_back(objects);
            if tenants.len() > TENANTS {
                remove(api, &tenants.pop_front().expect("there are many")).await;
            }
        }
        let Usage { mebibytes, data_mebibytes, cpu_seconds, .. } =
            Usage::of(&berth).expect("/proc");
        let pods = serial * u64::from(MEMBERS + 1);
        println!(
            "| {minute} | {pods} | {mebibytes:.1} MiB | {data_mebibytes:.1} MiB | {cpu_seconds:.1} s |"
        );
    }
}
