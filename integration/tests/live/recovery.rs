//! Crashes and lost watches lose nothing and duplicate nothing.

use std::collections::BTreeSet;

use berth_harness::{ControlPlane, Signal, eventually, free_port, node, pod, start_berth};

use crate::checker::assert_sound;
use crate::support::{EVENTS, PODS, is_bound, pods, settled, text};

#[tokio::test]
async fn killing_the_core_or_the_shim_mid_run_loses_and_duplicates_nothing() {
    const ROOM: usize = 400;
    const SURPLUS: usize = 20;
    let plane = ControlPlane::borrow().await;
    let api = &plane.api;
    let address = format!("127.0.0.1:{}", free_port());
    let url = format!("http://{address}");
    let mut core = start_berth(&["core", "--listen", &address, "--http", "127.0.0.1:0"]);
    let mut shim = start_berth(&["shim", "--core", &url, "--kubeconfig", plane.shim_kubeconfig()]);
    api.create_all(pods("job", ROOM + SURPLUS, "1")).await;

    // Each node sets off a burst of binds, and the kill comes as the first of them lands.
    for index in 0..4 {
        let name = format!("n{index}");
        api.create(node(&name, "100")).await;
        let on_node = format!("{PODS}?limit=1&fieldSelector=spec.nodeName={name}");
        eventually("the burst to begin", async || api.list(&on_node).await.pop()).await;
        let [victim, survivor] =
            if index % 2 == 0 { [&mut core, &mut shim] } else { [&mut shim, &mut core] };
        victim.restart();
        survivor.assert_running();
    }
    let (bound, waiting) = settled(api, ROOM).await;
    assert_sound(api).await;

    // Had a restart leaked room, or counted a pod twice, the surplus would not fit exactly.
    for pod in &bound[..SURPLUS] {
        api.delete(pod).await;
    }
    settled(api, ROOM).await;
    assert_sound(api).await;
    for pod in &waiting {
        api.event(pod, "Scheduled").await;
    }
    let mut announced = BTreeSet::new();
    for event in api.list(&format!("{EVENTS}?fieldSelector=reason=Scheduled")).await {
        let first = announced.insert(text(&event["regarding"]["uid"]).to_owned());
        assert!(first && event["series"].is_null(), "a pod was announced twice: {event}");
    }
}

#[tokio::test]
async fn a_pod_replaced_while_the_watch_is_down_is_a_new_pod() {
    let mut plane = ControlPlane::start().await;
    let api = plane.api.clone();
    let mut berth = plane.berth_run(&[]);
    api.create(node("n1", "3")).await;
    let old = api.create(pod("worker-0", "2")).await;
    api.event(&old, "Scheduled").await;

    // A restarted API server cannot resume the watch, so Berth learns of the change from a list.
    berth.signal(Signal::STOP);
    plane.restart_api_server().await;
    api.delete(&old).await;
    let new = api.create(pod("worker-0", "2")).await;
    plane.restart_api_server().await;
    assert!(!is_bound(&api.refresh(&new).await));
    berth.signal(Signal::CONT);

    assert_eq!(api.bound(&new).await, "n1");
    api.bound(&api.create(pod("fits", "1")).await).await;
    api.waiting(&api.create(pod("surplus", "1m")).await, "Unschedulable").await;
}
