//! Manifests that cannot be taken, and wrong flags.

use crate::support::{berth, berth_with_stdin};

const NODE: &str = "{apiVersion: v1, kind: Node, metadata: {name: n1}}";

#[test]
fn every_bad_object_is_named_with_its_file_line_and_field() {
    let text = "\
apiVersion: v1
kind: Pod
metadata: {name: a}
spec:
  containers:
    - name: c
      resources:
        requests: {memory: 2GB}
---
apiVersion: v1
kind: Node
metadata: {name: n1}
spec:
  taints:
    - key: k
      effect: NoSchedul
";
    for args in [&["simulate", "-"][..], &["explain", "-f", "-"]] {
        let error = berth_with_stdin(args, text).error();
        let quantity =
            "stdin:8: Pod a: spec.containers[0].resources.requests.memory: \"2GB\" is not";
        assert!(error.contains(quantity), "{error}");
        assert!(
            error.contains("stdin:16: Node n1: spec.taints[0].effect: \"NoSchedul\""),
            "{error}"
        );
    }
}

#[test]
fn a_missing_file_and_a_bad_queue_file_are_named() {
    assert!(berth(&["simulate", "absent.yaml"]).error().contains("absent.yaml: cannot be read"));
    let error = berth_with_stdin(&["simulate", "-", "--queues", "Cargo.toml"], NODE).error();
    assert!(error.contains("Cargo.toml"), "{error}");
}

#[test]
fn a_name_cannot_act_on_the_terminal() {
    let pod = r#"{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a\u001b[2J"}}"#;
    let error = berth_with_stdin(&["simulate", "-"], pod).error();
    assert!(error.contains(r"a\u{1b}[2J") && !error.contains('\x1b'), "{error}");
}

#[test]
fn a_what_if_that_matches_nothing_is_an_error() {
    for (flag, value, cause) in [
        ("--add-node", "n2=3", "there is no node n2"),
        ("--drain", "zone=z", "no node has the label zone=z"),
        ("--remove-node", "n2", "there is no node n2"),
        ("--drop-taint", "gpu:NoSchedule", "no node has the taint gpu:NoSchedule"),
    ] {
        let error = berth_with_stdin(&["simulate", "-", flag, value], NODE).error();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn bad_usage_exits_with_2() {
    for args in [
        &["simulate"][..],
        &["simulate", "-", "--add-node", "n1=many"],
        &["explain"],
        &["explain", "-f", "-", "--core", "127.0.0.1:1"],
        &["explain", "--core", "127.0.0.1:1", "--drain", "n1"],
    ] {
        assert_eq!(berth(args).code, Some(2), "{args:?}");
    }
}
