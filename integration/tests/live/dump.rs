//! The dump command of docs/simulate.md, with the real kubectl.

use berth_harness::{Build, ControlPlane, berth_json, node, pod, tool};
use serde_json::json;

use crate::support::tainted;

const MANUAL: &str = include_str!("../../../docs/simulate.md");

#[tokio::test]
async fn what_kubectl_dumps_is_simulated_in_either_format() {
    let plane = ControlPlane::borrow().await;
    let running = pod("running", "3")
        .spec(json!({"nodeName": "full"}))
        .annotation("note", "two\nlines: yes\n");
    let nodes = [
        node("full", "4"),
        tainted(node("tainted", "4"), "dedicated", "yes"),
        node("free", "2500m"),
    ];
    plane.api.create_all(nodes.into_iter().chain([running, pod("waiting", "2")])).await;

    let (_, rest) = MANUAL.split_once("kubectl get -A -o json").unwrap();
    let rest = rest.split_once('>').unwrap().0.replace("\\\n", "");
    for format in ["json", "yaml"] {
        let mut kubectl = tool("kubectl");
        let cache = format!("{}.cache", plane.kubeconfig());
        kubectl.args([
            "--kubeconfig",
            plane.kubeconfig(),
            "--cache-dir",
            &cache,
            "get",
            "-A",
            "-o",
            format,
        ]);
        let dump = kubectl.args(rest.split_whitespace()).output().unwrap();
        assert!(dump.status.success(), "{}", String::from_utf8_lossy(&dump.stderr));
        let path = plane.write_file("dump", &String::from_utf8(dump.stdout).unwrap());
        let pods = &berth_json(&["simulate", &path]).await["pods"];
        assert_eq!(
            (&pods[0]["name"], &pods[0]["node"], pods.get(1)),
            (&json!("waiting"), &json!("free"), None)
        );
    }
}
