use super::*;
use crate::backend::{Outcome, Target, Write, WriteId};

fn target(pod: &Pod) -> Target {
    let metadata = pod.metadata.clone();
    Target {
        namespace: metadata.namespace,
        name: metadata.name,
        uid: metadata.uid,
        version: metadata.resource_version,
    }
}

/// The HTTP status.
fn submit(cluster: &mut ManifestCluster, write: Write) -> u16 {
    cluster.submit(WriteId(1), write, 0);
    match reports(cluster).last() {
        Some(Report::Written(_, Outcome::Done { .. })) => 200,
        Some(Report::Written(_, Outcome::Refused { code, .. })) => code,
        other => panic!("{other:?} does not end a write"),
    }
}

#[test]
fn a_budget_refuses_an_eviction_until_another_pod_runs() {
    let pod = |name: &str, node| {
        doc(
            "Pod",
            &format!("{name}, labels: {{app: w}}"),
            &format!("spec: {{nodeName: '{node}', {ANY}}}"),
        )
    };
    let budget = doc(
        "PodDisruptionBudget",
        "b",
        "spec: {minAvailable: 25%, selector: {matchLabels: {app: w}}}",
    );
    let mut cluster = load(&[pod("a", "n1"), pod("b", "n1"), pod("c", ""), budget]);
    let [a, b, c] = <[_; 3]>::try_from(pods(&mut cluster)).unwrap().map(|pod| target(&pod));
    let bind =
        Write::Bind { pod: c, node: "n1".into(), charge: "".into(), trace: Default::default() };
    let evict = |pod: &Target| Write::Evict { pod: pod.clone(), grace_seconds: None };
    let codes = [evict(&a), evict(&a), evict(&b), bind.clone(), bind, evict(&b)]
        .map(|it| submit(&mut cluster, it));
    assert_eq!(codes, [200, 404, 429, 200, 409, 200]);
}

#[test]
fn an_eviction_is_judged_as_the_eviction_api_judges_it() {
    let unready = "{phase: Running, conditions: [{type: Ready, status: 'False'}]}";
    let always = "minAvailable: 2, unhealthyPodEvictionPolicy: AlwaysAllow";
    for (status, budgets, code) in [
        ("{}", &["minAvailable: 2"][..], 429),
        ("{}", &[always], 429),
        ("{}", &["minAvailable: 1"], 200),
        ("{}", &["minAvailable: 1"; 2], 500),
        ("{phase: Pending}", &["minAvailable: 2"; 2], 200),
        (unready, &["minAvailable: 2"], 429),
        (unready, &["minAvailable: 1"], 200),
        (unready, &[always], 200),
    ] {
        let spec = format!("spec: {{nodeName: n1, {ANY}}}");
        let mut docs =
            vec![doc("Pod", "a", &format!("{spec}, status: {status}")), doc("Pod", "b", &spec)];
        docs.extend(budgets.iter().enumerate().map(|(index, rule)| {
            doc(
                "PodDisruptionBudget",
                &format!("b{index}"),
                &format!("spec: {{{rule}, selector: {{}}}}"),
            )
        }));
        let mut cluster = load(&docs);
        let pod = target(&pods(&mut cluster)[0]);
        assert_eq!(
            submit(&mut cluster, Write::Evict { pod, grace_seconds: None }),
            code,
            "{status} {budgets:?}"
        );
    }
}

#[test]
fn the_record_has_each_pod_that_came_pending_once_even_if_it_went_and_came_again() {
    let pod = |name, node| doc("Pod", name, &format!("spec: {{nodeName: '{node}', {ANY}}}"));
    let mut cluster = load(&[pod("ran", "n1"), pod("gone", ""), pod("back", ""), pod("stays", "")]);
    cluster.keep_record();
    let all = pods(&mut cluster);
    for pod in &all[..3] {
        submit(&mut cluster, Write::Delete { pod: target(pod), grace_seconds: None });
    }
    cluster.arrive(Object::Pod(all[2].clone()), 0);
    let record = cluster.into_record();
    let mut names = Vec::from_iter(record.pending.iter().map(|pod| &*pod.metadata.name));
    names.sort_unstable();
    assert_eq!(names, ["back", "gone", "stays"]);
}
