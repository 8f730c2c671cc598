//! `berth place` on the example fleet, and `berth crds`.

use serde_json::{Value, json};

use crate::support::{Run, berth, berth_with_stdin};

const FLEET: &str = "examples/federation/fleet.yaml";
const PLACEMENTS: &str = "examples/federation/placements.yaml";

fn place(placements: &str, flags: &[&str]) -> Run {
    berth_with_stdin(&[&["place", "--fleet", FLEET, "-f", "-"], flags].concat(), placements)
}

fn placement(name: &str, spec: Value) -> String {
    let head = json!({"name": name});
    json!({"apiVersion": "berth.dev/v1alpha1", "kind": "Placement", "metadata": head, "spec": spec})
        .to_string()
}

/// A line for each decision: its name, state and clusters.
fn outline(result: &Value) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let line = |decision: &Value| {
        let clusters = decision["clusters"].as_array().unwrap().iter();
        let shares = clusters.map(|it| format!(" {}={}", text(&it["clusterName"]), it["replicas"]));
        let (name, state) = (text(&decision["name"]), text(&decision["state"]));
        format!("{name} {state}{}", shares.collect::<String>())
    };
    result["decisions"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn the_example_is_decided_in_file_order_past_an_empty_and_an_invalid_placement() {
    let result = berth(&["place", "--fleet", FLEET, "-f", PLACEMENTS, "-o", "json"]).json();
    let expected = [
        "infra-prod Satisfied east=0 west=0",
        "infra-staging Empty",
        "serve Partial west=2",
        "train Satisfied east=3",
        "typo Invalid lab=0",
    ];
    assert_eq!(outline(&result), expected);
    let lab = &result["decisions"][2]["passedOver"][1];
    assert_eq!((&lab["clusterName"], &lab["reason"]), (&json!("lab"), &json!("NoRoom")));
}

#[test]
fn a_dry_run_claims_no_room() {
    let container = json!({"name": "c", "resources": {"requests": {"nvidia.com/gpu": 8}}});
    let workload = json!({"replicas": 5, "template": {"spec": {"containers": [container]}}});
    let both = ["a", "b"].map(|name| placement(name, json!({"workload": workload}))).join("\n");
    let claimed = outline(&place(&both, &["-o", "json"]).json());
    assert_eq!(claimed, ["a Satisfied east=3 west=2", "b Empty"]);
    let dry = outline(&place(&both, &["-o", "json", "--dry-run"]).json());
    assert_eq!(dry, ["a Satisfied east=3 west=2", "b Satisfied east=3 west=2"]);
}

#[test]
fn names_cannot_act_on_the_terminal() {
    let text = place(&placement("a\u{1b}[2J", json!({"numberOfClusters": 1})), &["--why"]).text();
    assert!(text.contains("a\\u{1b}[2J") && text.contains("NotNeeded") && !text.contains('\u{1b}'));
}

#[test]
fn input_with_no_placement_to_decide_is_an_error() {
    assert!(place("kind: Placement\nspec: [", &[]).error().contains("stdin:2"));
    assert!(place("{apiVersion: v1, kind: Secret}", &[]).error().contains("kind: Placement"));
    let error = berth(&["place", "--fleet", PLACEMENTS, "-f", PLACEMENTS]).error();
    assert!(error.contains(PLACEMENTS), "{error}");
    assert_eq!(berth(&["place", "-f", PLACEMENTS]).code, Some(2));
}

#[test]
fn the_crd_prints_as_yaml_and_as_json() {
    let yaml: Value = serde_saphyr::from_str(&berth(&["crds"]).text()).unwrap();
    assert_eq!(yaml["metadata"]["name"], "placements.berth.dev");
    assert_eq!(berth(&["crds", "-o", "json"]).json(), yaml);
}
