//! What a waiting pod is told.

use berth_engine::config::PartitionConfig;
use berth_engine::model::*;
use berth_engine::{MAX_NOTE_BYTES, NodeReport, Options};

use crate::scene::*;
use crate::support::*;

const LEAVING: &str = "ToBeDeletedByClusterAutoscaler";
const STARTING: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const NOT_READY: &str = "node.kubernetes.io/not-ready";

#[track_caller]
fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from {text:?}");
    }
}

fn remedies(report: &NodeReport) -> Vec<(&str, String)> {
    report.remedies.iter().map(|remedy| (remedy.change.as_str(), remedy.nodes.join(" "))).collect()
}

/// Of 31 nodes, the four in the pod's pool and its volume's zone are all unwell.
fn zookeeper(world: &mut World) -> Pod {
    let place = |name: String, pool, zone| node(&name, 8).label("pool", pool).label(ZONE, zone);
    let taints =
        [(LEAVING, "1700000001"), (LEAVING, "1700000002"), (STARTING, "true"), (NOT_READY, "")];
    for (index, (key, value)) in taints.into_iter().enumerate() {
        place(format!("sick-{index}"), "data", "a").taint(key, value).join(world);
    }
    (0..18).for_each(|index| place(format!("far-{index}"), "data", "b").join(world));
    (0..9).for_each(|index| place(format!("web-{index}"), "web", "a").join(world));
    world.claim_in_zone("zk-data", "a");
    pod("zk-0", 1).selecting("pool", "data").claiming("zk-data")
}

#[test]
fn the_diagnosis_finds_the_four_nodes_that_matter_and_the_pod_runs_once_one_heals() {
    let mut world = World::new();
    let pod = zookeeper(&mut world);
    let report = world.diagnose(pod);
    assert_eq!(
        report.summary,
        "0/31 nodes are available: 18 node(s) didn't match PersistentVolume's node affinity, \
         4 node(s) had untolerated taint(s), 9 node(s) didn't match Pod's node affinity/selector."
    );
    for text in [&report.diagnosis, world.message("zk-0")] {
        assert_mentions(
            text,
            &["zone=a", "pool=data", "4 nodes satisfy both", "leaving or not ready"],
        );
        assert_mentions(text, &[&format!("{LEAVING} on 2"), STARTING, NOT_READY]);
        assert_mentions(text, &["Healing one, or adding such a node", "Preemption cannot help"]);
        assert!(!text.contains("olerat") || text.find("olerat") > text.find("0/31"), "{text}");
    }
    assert!(world.message("zk-0").ends_with(&report.summary));
    assert_eq!(report.remedies[0].nodes, ["sick-0", "sick-1", "sick-2", "sick-3"]);
    assert!(report.remedies.iter().all(|remedy| !remedy.change.contains("tolerate")));
    let funnel: Vec<u32> = report.funnel.iter().map(|step| step.nodes_left).collect();
    assert_eq!(funnel, [22, 4, 0]);

    let taints = Some(TaintUpdate::default());
    NodeUpdate { name: "sick-3".into(), taints, ..NodeUpdate::default() }.join(&mut world);
    world.settle();
    assert_eq!(world.node_of("zk-0"), Some("sick-3"));
}

#[test]
fn hidden_node_details_stay_out_of_all_that_a_pod_is_told() {
    let options = Options { hide_node_details: true, ..Options::default() };
    let mut world = World::with(options, PartitionConfig::default());
    let zookeeper = zookeeper(&mut world);
    node("vault", 8).label("pool", "secret").taint("classified", "x").join(&mut world);
    let class = StorageClass {
        provisioner: "csi".into(),
        wait_for_first_consumer: true,
        ..Default::default()
    };
    world.object("", "disk", ObjectBody::StorageClass(class));
    let pinned =
        Claim { storage_class: "disk".into(), selected_node: "vault".into(), ..Claim::default() };
    world.object("default", "pinned", ObjectBody::Claim(pinned));
    world.add(zookeeper);
    world.add(pod("intruder", 1).selecting("pool", "secret"));
    world.add(pod("guesser", 1).selecting("pool", "secrez"));
    world.add(pod("follower", 1).selecting("pool", "web").claiming("pinned"));
    world.add(pod("giant", 9));
    world.wait(5);
    assert_eq!(world.waiting.len(), 5);
    let notes = world.events("FailedScheduling").into_iter().map(|event| event.note().to_string());
    for text in notes.chain(world.waiting.values().map(|(_, message)| message.to_string())) {
        for secret in ["sick-", "vault", "classified", "=secret", LEAVING, STARTING, NOT_READY] {
            assert!(!text.contains(secret), "{secret} shows in {text:?}");
        }
    }
    assert_mentions(world.message("zk-0"), &["4 nodes satisfy both", "leaving or not ready"]);
}

#[test]
fn the_note_keeps_the_main_cause_among_sixty_long_taints() {
    let mut world = World::new();
    for index in 0..60 {
        node(&format!("n{index}"), 4).taint(&format!("{index:é>40}"), "").join(&mut world);
    }
    let report = world.diagnose(pod("web", 1));
    let note = world.events("FailedScheduling")[0].note();
    assert!(note.len() <= MAX_NOTE_BYTES);
    assert_mentions(&note, &["60 nodes", "a taint that the pod does not tolerate"]);
    assert!((1..=5).contains(&report.remedies.len()));
}

#[test]
fn the_gpu_shortage_leads_and_every_node_is_accounted_for() {
    let mut world = World::new();
    for index in 0..200 {
        let taint = format!("pool-{}", index % 20);
        node(&format!("other-{index}"), 64).taint(&taint, "").join(&mut world);
    }
    for name in (0..16).map(|index| format!("gpu-{index:02}")) {
        node(&name, 64).has(GPU, 8).join(&mut world);
        world.add(pod(&name, 1).needs(GPU, 4).on(&name));
    }
    let report = world.diagnose(pod("trainer", 1).needs(GPU, 8));
    let lead = "16 nodes qualify; the pod needs 8 nvidia.com/gpu and the best has 4 free.";
    for text in [&report.diagnosis, world.message("trainer")] {
        assert!(text.starts_with(lead), "{text}");
        assert_mentions(text, &["other 200 nodes"]);
        assert!(!text.contains("pool-"), "{text}");
    }
    let opened = |change| remedies(&report).iter().position(|(text, _)| *text == change);
    assert_eq!(
        report.remedies[opened("lower the nvidia.com/gpu request to 4").unwrap()].nodes.len(),
        16
    );
    assert_eq!(
        report.remedies[opened("free 4 nvidia.com/gpu on gpu-00").unwrap()].nodes,
        ["gpu-00"]
    );
}

#[test]
fn a_volume_and_a_selector_that_contradict_each_other_are_both_named() {
    let mut world = World::new();
    node("n1", 4).label("pool", "web").label(ZONE, "a").join(&mut world);
    node("n2", 4).label("pool", "data").label(ZONE, "b").join(&mut world);
    world.claim_in_zone("disk", "a");
    let report = world.diagnose(pod("db", 1).selecting("pool", "data").claiming("disk"));
    assert_mentions(&report.diagnosis, &["claim disk", "zone=a", "pool=data", "conflict"]);
    assert_eq!(
        remedies(&report)[0],
        ("remove pool from the node selector or affinity", "n1".into())
    );
}

#[test]
fn selector_labels_that_no_node_has_together_are_told_from_a_missing_one() {
    let mut world = World::new();
    node("n1", 4).label("pool", "web").label("disk", "ssd").join(&mut world);
    node("n2", 4).label("pool", "data").label("disk", "hdd").join(&mut world);
    let report = world.diagnose(pod("db", 1).selecting("pool", "data").selecting("disk", "ssd"));
    assert_mentions(&report.diagnosis, &["no node meets them all"]);
}

#[test]
fn a_value_or_key_that_no_node_has_gets_the_nearest_one() {
    let mut world = World::new();
    node("n1", 4).label("accelerator", "nvidia-a100").join(&mut world);
    node("n2", 4).label("accelerator", "tpu-v5").join(&mut world);
    let report = world.diagnose(pod("value", 1).selecting("accelerator", "nvidia-a10O"));
    assert_mentions(&report.diagnosis, &["the nearest is accelerator=nvidia-a100"]);
    assert_eq!(remedies(&report)[0], ("select accelerator=nvidia-a100 instead", "n1".into()));
    let report = world.diagnose(pod("key", 1).selecting("acelerator", "tpu-v5"));
    assert_mentions(&report.diagnosis, &["the nearest is accelerator=tpu-v5"]);
}

#[test]
fn a_request_larger_than_any_node_is_not_mistaken_for_a_full_cluster() {
    let mut world = World::new();
    world.node("small", 4);
    world.node("large", 16);
    let report = world.diagnose(pod("giant", 20));
    assert_mentions(&report.diagnosis, &["20 cpu", "larger than any node", "the largest has 16"]);
    assert_eq!(remedies(&report), [("lower the cpu request to 16", "large".into())]);
    let report = world.diagnose(pod("trainer", 1).needs(GPU, 1));
    assert_mentions(&report.diagnosis, &["no node has any nvidia.com/gpu"]);
}

#[test]
fn a_node_that_needs_two_changes_gets_a_remedy_and_reasons_that_name_both() {
    let mut world = World::new();
    node("n1", 4).taint("dedicated", "ml").join(&mut world);
    let report = world.diagnose(pod("web", 6));
    let both = "tolerate the taint dedicated=ml:NoSchedule, and lower the cpu request to 4";
    assert_eq!(remedies(&report), [(both, "n1".into())]);
    let reasons =
        world.engine.snapshot().explain("default", "web", Some("n1")).unwrap().node_reasons;
    assert_eq!(
        reasons,
        [
            "The pod does not tolerate the taint dedicated=ml:NoSchedule.",
            "The pod needs 6 cpu and the node has 4 free."
        ]
    );
}

#[test]
fn a_cordon_is_to_be_lifted_and_never_tolerated() {
    let mut world = World::new();
    let cordoned = node("n1", 4).taint("node.kubernetes.io/unschedulable", "");
    NodeUpdate { cordoned: Some(true), ..cordoned }.join(&mut world);
    let report = world.diagnose(pod("web", 1));
    assert_mentions(&report.diagnosis, &["it is cordoned"]);
    assert_eq!(remedies(&report), [("uncordon n1", "n1".into())]);
}
