//! Queue files, and the ACLs, filters, quantities and durations inside them.

use std::sync::Arc;

use berth_engine::model::{Application, Input, Time};
use berth_engine::{Engine, Options};
use berth_fuzz::{Just, any, damage, fuzz, prop_oneof, select};
use berth_server::queue_file;
use serde_json::json;

pub const QUEUES: &str = include_str!("corpus/queues.yaml");

/// A refusal must say where, and whatever is accepted must be fit to put in force.
fn load(bytes: &[u8]) -> bool {
    let Ok(text) = queue_file::read_from(bytes) else { return false };
    let file = match queue_file::parse(&text) {
        Ok(file) => file,
        Err(problems) => {
            assert!(problems.errors.iter().all(|it| it.line > 0 && !it.message.is_empty()));
            assert!(!problems.errors.is_empty() && !problems.to_string().is_empty());
            return false;
        }
    };
    for partition in file.partitions {
        let mut engine = Engine::new(Options::default(), Arc::default());
        engine.apply(Input::Configure(partition), Time(0));
        for (user, queue) in [("sue", "root.a"), ("bob", "new"), ("system:node", "")] {
            let (id, user, queue) = (user.into(), user.into(), queue.into());
            let application = Application { id, user, queue, ..Application::default() };
            engine.apply(Input::AddApplication(Box::new(application)), Time(0));
        }
        assert_eq!(engine.snapshot().queues()[0].path, "root");
    }
    true
}

#[test]
fn queue_files() {
    assert!(load(QUEUES.as_bytes()));
    let wrapped = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"queues.yaml": QUEUES}});
    let files =
        prop_oneof![7 => damage::document(QUEUES), 1 => damage::document(&wrapped.to_string())];
    fuzz(600, files, |file| load(&file));
}

#[test]
fn acls_and_filters() {
    let nested = |depth| QUEUES.replace("s.*e|bob", &format!("s{}", "*".repeat(depth)));
    assert!(load(nested(60).as_bytes()) && !load(nested(245).as_bytes()));
    let names = &["sue,bob dev,ops", " dev", "*", "system:node *", "^s[a-z]+$"];
    fuzz(1_000, (damage::text_among(names), any::<bool>()), |(name, has_filter)| {
        let filter = json!({"users": [name], "groups": [name]});
        let partition = json!({
            "name": "default",
            "placementrules": [{"name": "user", "create": true, "filter": has_filter.then_some(filter)}],
            "queues": [{"name": "root", "submitacl": name}],
        });
        load(json!({"partitions": [partition]}).to_string().as_bytes())
    });
}

#[test]
fn durations_and_quantities() {
    let delays = damage::text_among(&["90s", "1h30m", "+.5ms", "2562047h47m", "1µs", "0"]);
    let amounts = damage::text_among(&["2", "500m", "16Gi", "7E"]);
    let texts = prop_oneof![(delays, Just("2".to_owned())), (Just("90s".to_owned()), amounts)];
    let keys = select(vec!["preemption.delay", "preemption.minruntime", "quota.preemption.delay"]);
    let resources = select(vec!["vcore", "memory"]);
    fuzz(1_000, (texts, keys, resources), |((delay, amount), key, resource)| {
        let max = json!({resource: amount});
        let leaf = json!({"name": "a", "properties": {key: delay}, "resources": {"max": max}});
        let queues = json!([{"name": "root", "submitacl": "*", "queues": [leaf]}]);
        load(json!({"partitions": [{"name": "default", "queues": queues}]}).to_string().as_bytes())
    });
}
