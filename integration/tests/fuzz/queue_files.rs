//! Queue files, and the ACLs, filters, quantities and durations inside them.

use std::sync::Arc;

use berth_engine::model::{Application, Input, Time};
use berth_engine::{Engine, Options};
use berth_fuzz::{fuzz, mutate, pick, show};
use berth_server::queue_file;
use serde_json::json;

pub const QUEUES: &str = include_str!("corpus/queues.yaml");

/// A refusal must say where, and whatever is accepted must be fit to put in force.
fn load(bytes: &[u8]) -> bool {
    show(String::from_utf8_lossy(bytes));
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
    let parsed = mutate::yaml(QUEUES);
    let wrapped = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"queues.yaml": QUEUES}});
    fuzz(600, |rng| match rng.u32(..8) {
        0 => load(mutate::value(rng, &wrapped).to_string().as_bytes()),
        _ => load(&mutate::document(rng, QUEUES, &parsed)),
    });
}

#[test]
fn acls_and_filters() {
    let nested = |depth| QUEUES.replace("s.*e|bob", &format!("s{}", "*".repeat(depth)));
    assert!(load(nested(60).as_bytes()) && !load(nested(245).as_bytes()));
    fuzz(1_000, |rng| {
        let seed = pick(rng, &["sue,bob dev,ops", " dev", "*", "system:node *", "^s[a-z]+$"]);
        let name = mutate::text(rng, seed);
        let filter = json!({"users": [name], "groups": [name]});
        let partition = json!({
            "name": "default",
            "placementrules": [{"name": "user", "create": true, "filter": rng.bool().then_some(filter)}],
            "queues": [{"name": "root", "submitacl": name}],
        });
        load(json!({"partitions": [partition]}).to_string().as_bytes())
    });
}

#[test]
fn durations_and_quantities() {
    fuzz(1_000, |rng| {
        let delay = pick(rng, &["90s", "1h30m", "+.5ms", "2562047h47m", "1µs", "0"]);
        let amount = pick(rng, &["2", "500m", "16Gi", "7E"]);
        let mut texts = [delay, amount].map(str::to_owned);
        let damaged = &mut texts[rng.usize(..2)];
        *damaged = mutate::text(rng, damaged);
        let key =
            pick(rng, &["preemption.delay", "preemption.minruntime", "quota.preemption.delay"]);
        let max = json!({pick(rng, &["vcore", "memory"]): texts[1]});
        let leaf = json!({"name": "a", "properties": {key: texts[0]}, "resources": {"max": max}});
        let queues = json!([{"name": "root", "submitacl": "*", "queues": [leaf]}]);
        load(json!({"partitions": [{"name": "default", "queues": queues}]}).to_string().as_bytes())
    });
}
