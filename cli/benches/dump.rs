//! `berth simulate` on a dump of the largest cluster that Kubernetes supports, as JSON and as YAML.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

const NODES: usize = 5_000;
const PODS: usize = 150_000;
const PENDING: usize = 10_000;
const CREATED: &str = "2025-06-01T00:00:00Z";

fn node(index: usize) -> Value {
    let name = format!("node-{index}");
    let size = json!({"cpu": "63500m", "memory": "263921532Ki", "pods": "110"});
    let labels = json!({"kubernetes.io/hostname": name, "topology.kubernetes.io/zone": format!("zone-{}", index % 3)});
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "uid": format!("n-{index}"), "creationTimestamp": CREATED, "labels": labels},
        "status": {"allocatable": size, "capacity": size},
    })
}

fn pod(index: usize) -> Value {
    let (app, is_pending) = (format!("app-{}", index / 50), index >= PODS - PENDING);
    let tolerations = ["not-ready", "unreachable"].map(|state| {
        json!({"key": format!("node.kubernetes.io/{state}"), "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300})
    });
    let container = json!({
        "name": "main",
        "image": "registry.example.com/team/service:1.2.3",
        "env": [{"name": "MODE", "value": "production"}, {"name": "APP", "value": app}],
        "resources": {"requests": {"cpu": format!("{}m", 250 * (1 + index / 50 % 8)), "memory": "2Gi"}},
    });
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": format!("{app}-{index}"),
            "namespace": format!("team-{}", index / 50 % 100),
            "uid": format!("p-{index}"),
            "creationTimestamp": CREATED,
            "labels": {"app": app},
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "controller": true}],
        },
        "spec": {
            "nodeName": (!is_pending).then(|| format!("node-{}", index % NODES)),
            "containers": [container],
            "tolerations": tolerations,
        },
        "status": {"phase": if is_pending { "Pending" } else { "Running" }},
    })
}

fn objects() -> impl Iterator<Item = Value> {
    (0..NODES).map(node).chain((0..PODS).map(pod))
}

fn write_json(out: &mut dyn Write) -> io::Result<()> {
    write!(out, r#"{{"apiVersion": "v1", "items": ["#)?;
    for (position, object) in objects().enumerate() {
        writeln!(out, "{}{object:#}", if position == 0 { "" } else { "," })?;
    }
    writeln!(out, r#"], "kind": "List"}}"#)
}

fn write_yaml(out: &mut dyn Write) -> io::Result<()> {
    write!(out, "apiVersion: v1\nitems:")?;
    objects().try_for_each(|object| write_block(out, &json!([object]), 0))?;
    writeln!(out, "\nkind: List")
}

fn write_block(out: &mut dyn Write, value: &Value, indent: usize) -> io::Result<()> {
    let mut member = |lead: &str, value| {
        write!(out, "\n{:indent$}{lead}", "")?;
        write_block(out, value, indent + 2)
    };
    match value {
        Value::Object(members) => {
            members.iter().try_for_each(|(key, value)| member(&format!("{key}:"), value))
        }
        Value::Array(items) => items.iter().try_for_each(|item| member("-", item)),
        Value::String(text) => write!(out, " {text}"),
        other => write!(out, " {other}"),
    }
}

fn measure(path: &Path, write: fn(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    write(&mut file)?;
    file.flush()?;
    let started = Instant::now();
    let run = Command::new(env!("CARGO_BIN_EXE_berth")).arg("simulate").arg(path).output()?;
    let seconds = started.elapsed().as_secs_f64();
    let stdout = String::from_utf8_lossy(&run.stdout);
    let expected = format!("{PENDING} of {PENDING} pending pods bound.");
    assert_eq!(stdout.lines().last(), Some(&*expected), "{}", String::from_utf8_lossy(&run.stderr));
    let (format, size) =
        (path.extension().unwrap_or_default().display(), path.metadata()?.len() >> 20);
    println!(
        "{format}, {size} MiB, {NODES} nodes, {PODS} pods: read, and {PENDING} bound, in {seconds:.1} s"
    );
    Ok(())
}

fn main() -> io::Result<()> {
    let folder = tempfile::tempdir()?;
    measure(&folder.path().join("dump.json"), write_json)?;
    measure(&folder.path().join("dump.yaml"), write_yaml)
}
