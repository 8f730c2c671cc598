//! Readying volumes before a bind.

use super::bench::*;
use crate::objects::SELECTED_NODE;

const NOMINATED: &str = "status a@1 nominating n1";
const CLEARED: &str = "status a@2 nominating nowhere";

/// `a` has been given `n1`, and its claim `data` this volume, or else a new one.
fn decided(volume: &str, gang_decisions: u32) -> Bench {
    let mut bench = Bench::new();
    let claim = object(Kind::PersistentVolumeClaim, "data", json!({}));
    bench.given([pod("a"), pod("b"), claim, object(Kind::PersistentVolume, "disk", json!({}))]);
    bench.decide_with("a", "n1", |decision| {
        decision.volumes = vec![pb::VolumeChoice { claim: "data".into(), volume: volume.into() }];
        decision.gang_decisions = gang_decisions;
    });
    bench
}

fn bind_claim(bench: &mut Bench, volume: &str) {
    let completed = json!({"pv.kubernetes.io/bind-completed": "yes"});
    bench.patch("data", annotated(json!({"spec": {"volumeName": volume}}), completed));
}

fn select(bench: &mut Bench, node: Option<&str>) {
    bench.patch("data", json!({"metadata": {"annotations": {SELECTED_NODE: node}}}));
}

#[test]
fn a_pod_is_bound_after_its_claim_and_delays_nobody() {
    let mut bench = decided("disk", 0);
    bench.decide("b", "n1");
    assert_eq!(bench.writes(), ["bind b@1 to n1", "reserve disk for data", NOMINATED]);
    bench.accept();
    assert!(bench.run_for(60 * SECOND).is_empty());
    bind_claim(&mut bench, "disk");
    assert_eq!(bench.writes(), ["bind a@2 to n1"]);
}

#[test]
fn a_provisioned_volume_is_awaited_even_if_its_claim_is_seen_first() {
    let mut bench = decided("", 0);
    assert_eq!(bench.writes(), ["select n1 for data", NOMINATED]);
    bench.accept();
    select(&mut bench, Some("n1"));
    bind_claim(&mut bench, "new");
    assert_eq!(bench.writes(), NOTHING);
    bench.apply(object(Kind::PersistentVolume, "new", json!({})));
    assert_eq!(bench.writes(), ["bind a@2 to n1"]);
}

#[test]
fn a_provisioner_that_gives_up_or_stays_silent_frees_the_node() {
    let mut bench = decided("", 0);
    bench.run_for(0);
    select(&mut bench, Some("n1"));
    select(&mut bench, None);
    let refusal = "a Refused: the request for a volume for claim data was turned down";
    assert_eq!(bench.told().pop().unwrap(), refusal);

    let mut bench = decided("", 0);
    bench.run_for(599 * SECOND);
    assert_eq!(bench.told(), NOTHING);
    bench.run_for(SECOND);
    assert_eq!(bench.told(), ["a Refused: claims data were not all bound within 600s"]);
}

#[test]
fn a_volume_that_another_claim_took_withdraws_the_decision() {
    let mut bench = decided("disk", 0);
    bench.writes();
    bench.answer(refused(409, "the object has been modified"));
    bench.patch("disk", json!({"spec": {"claimRef": {"namespace": "default", "name": "other"}}}));
    assert_eq!(bench.told(), ["object disk", "a Withdrawn"]);
    bench.accept();
    assert_eq!(bench.writes(), [CLEARED]);
    bench.accept();
    assert!(bench.run_for(60 * SECOND).is_empty());
}

#[test]
fn a_gang_binds_once_every_members_volumes_are_ready_or_not_at_all() {
    let gang = || {
        let mut bench = decided("disk", 2);
        bench.decide_with("b", "n2", |decision| decision.gang_decisions = 2);
        assert_eq!(bench.writes(), ["reserve disk for data", NOMINATED]);
        bench
    };
    let mut bench = gang();
    bench.accept();
    bind_claim(&mut bench, "disk");
    assert_eq!(bench.writes(), ["bind a@2 to n1", "bind b@1 to n2"]);

    let mut bench = gang();
    bench.answer(refused(403, "forbidden"));
    assert_eq!(bench.told(), ["a Refused: claim data: forbidden", "b Withdrawn"]);
    assert_eq!(bench.writes(), NOTHING);
}

#[test]
fn an_in_tree_volume_on_a_node_that_has_migrated_goes_back_to_the_core() {
    for (plugin, expected) in [("aws-ebs", CLEARED), ("cinder", "bind a@2 to n1")] {
        let mut bench = decided("disk", 0);
        let listed = format!("kubernetes.io/{plugin}");
        let listed = json!({"storage.alpha.kubernetes.io/migrated-plugins": listed});
        bench.apply(object(Kind::CsiNode, "n1", annotated(json!({}), listed)));
        bench.patch("disk", json!({"spec": {"awsElasticBlockStore": {"volumeID": "vol-1"}}}));
        bench.run_for(0);
        bind_claim(&mut bench, "disk");
        assert_eq!(bench.writes(), [expected]);
        assert_eq!(bench.told().contains(&"a Withdrawn".to_owned()), expected == CLEARED);
    }
}

/// `a` on `n1` and `b` on `n2` wait for one new volume, which is being made for `n1`.
fn sharing_gang() -> Bench {
    let mut bench = decided("", 2);
    bench.patch("data", json!({"spec": {"accessModes": ["ReadWriteMany"]}}));
    bench.decide_with("b", "n2", |decision| {
        decision.volumes = vec![pb::VolumeChoice { claim: "data".into(), volume: String::new() }];
        decision.gang_decisions = 2;
    });
    assert_eq!(bench.writes(), ["select n1 for data", NOMINATED, "status b@1 nominating n2"]);
    bench.accept();
    select(&mut bench, Some("n1"));
    bench.patch("n1", labelled(json!({}), json!({"rack": "r1"})));
    assert!(bench.run_for(60 * SECOND).is_empty());
    assert!(!bench.told().iter().any(|update| update.contains("Withdrawn")));
    bench
}

#[test]
fn a_gang_that_shares_a_new_claim_selects_one_node_and_binds_once_the_volume_reaches_all() {
    let mut bench = sharing_gang();
    bind_claim(&mut bench, "disk");
    assert_eq!(bench.writes(), ["bind a@2 to n1", "bind b@2 to n2"]);
}

#[test]
fn no_member_is_bound_if_the_shared_volume_may_not_reach_one() {
    let term = json!({"matchExpressions": [{"key": "rack", "operator": "In", "values": ["r1"]}]});
    for confined in [
        json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}}),
        labelled(json!({}), json!({"topology.kubernetes.io/zone": "a"})),
    ] {
        let mut bench = sharing_gang();
        bench.patch("disk", confined);
        bind_claim(&mut bench, "disk");
        assert_eq!(bench.told(), ["object disk", "object data", "b Withdrawn", "a Withdrawn"]);
        assert_eq!(bench.writes(), [CLEARED, "status b@2 nominating nowhere"]);
    }
}

#[test]
fn a_provisioner_that_gives_up_on_a_shared_claim_frees_every_member() {
    let mut bench = sharing_gang();
    select(&mut bench, None);
    let refusal = "a Refused: the request for a volume for claim data was turned down";
    assert_eq!(bench.told(), ["object data", refusal, "b Withdrawn"]);
}

#[test]
fn a_pod_whose_volume_is_ready_at_once_is_not_nominated() {
    let mut bench = decided("disk", 0);
    bind_claim(&mut bench, "disk");
    assert_eq!(bench.writes(), ["bind a@1 to n1"]);
}
