//! Running `simulate` and `explain`, and picking from their JSON.

use serde_json::Value;

use crate::support::berth_with_stdin;

#[track_caller]
pub fn simulate(args: &[&str]) -> Value {
    simulate_with("", args)
}

/// `stdin` is read where `args` has `-`.
#[track_caller]
pub fn simulate_with(stdin: &str, args: &[&str]) -> Value {
    berth_with_stdin(&[&["simulate", "-o", "json"], args].concat(), stdin).json()
}

#[track_caller]
pub fn explain(args: &[&str]) -> Value {
    berth_with_stdin(&[&["explain", "-o", "json"], args].concat(), "").json()
}

pub fn pods(result: &Value) -> &[Value] {
    result["pods"].as_array().unwrap()
}

#[track_caller]
pub fn pod<'a>(result: &'a Value, name: &str) -> &'a Value {
    pods(result)
        .iter()
        .find(|pod| pod["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in {result}"))
}

/// Each pod's node.
pub fn nodes(result: &Value) -> Vec<Value> {
    pods(result).iter().map(|pod| pod["node"].clone()).collect()
}

/// Each pod's reason.
pub fn reasons(result: &Value) -> Vec<&str> {
    pods(result).iter().map(|pod| text(&pod["reason"])).collect()
}

pub fn events<'a>(result: &'a Value, reason: &str) -> Vec<&'a Value> {
    result["events"].as_array().unwrap().iter().filter(|event| event["reason"] == reason).collect()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[track_caller]
pub fn assert_mentions(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "{part:?} is missing from:\n{message}");
    }
}
