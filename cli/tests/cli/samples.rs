//! YuniKorn's own queue files and workloads, unchanged.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::results::{events, pod, pods, reasons, simulate_with, text};
use crate::support::shared;

struct Samples(PathBuf);

fn node(cpu: &str) -> String {
    format!(
        "---\n{{apiVersion: v1, kind: Node, metadata: {{name: n1}}, status: {{allocatable: {{cpu: {cpu}, memory: 64G, pods: 110}}}}}}\n"
    )
}

fn pod_of(user: &str, group: &str, queue: &str) -> String {
    let claim = json!({"user": user, "groups": [group]}).to_string();
    let metadata = json!({"name": "p", "namespace": "team", "labels": {"queue": queue}, "annotations": {"yunikorn.apache.org/user.info": claim}});
    format!(
        "---\n{}\n",
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [{}]}})
    )
}

impl Samples {
    fn find() -> Self {
        Self(shared("samples"))
    }

    fn path(&self, folder: &str, name: &str) -> String {
        self.0.join(folder).join(format!("{name}.yaml")).to_str().unwrap().to_owned()
    }

    fn workload(&self, name: &str) -> String {
        format!("---\n{}\n", std::fs::read_to_string(self.path("workloads", name)).unwrap())
    }

    #[track_caller]
    fn simulate(&self, queues: &str, manifests: &[&str]) -> Value {
        simulate_with(&manifests.concat(), &["-", "--queues", &self.path("queues", queues)])
    }
}

#[test]
#[ignore = "needs ../shared"]
fn every_queue_file_runs() {
    let samples = Samples::find();
    let files: Vec<_> =
        std::fs::read_dir(samples.0.join("queues")).unwrap().map(|it| it.unwrap().path()).collect();
    assert_eq!(files.len(), 19);
    for file in files {
        let name = file.file_stem().unwrap().to_str().unwrap();
        let result = samples.simulate(name, &[&node("8"), &samples.workload("sleep-pods")]);
        let outcome = reasons(&result);
        let has_no_acl = [
            "namespace-parent-queue",
            "max-applications",
            "priority-nested-fences",
            "quota-preemption",
        ]
        .contains(&name);
        assert!(
            outcome == ["Rejected"; 3] || !has_no_acl && outcome == [""; 3],
            "{name}: {outcome:?}"
        );
    }
}

#[test]
#[ignore = "needs ../shared"]
fn rules_and_acls_choose_the_queue() {
    let samples = Samples::find();
    for (queues, user, group, asked, expected) in [
        ("default-namespace-tag", "sue", "dev", "root.x", "root.team"),
        ("placement-fixed", "sue", "dev", "root.x", "root.last_resort"),
        ("placement-provided", "sue", "dev", "mine", "root.sue.mine"),
        ("placement-acl-fallthrough", "john", "dev", "", "root.production"),
        ("placement-acl-fallthrough", "sarah", "dev", "", ""),
        ("acl-implicit-root", "sue", "product", "root.product", "root.product"),
        ("acl-implicit-root", "sue", "dev", "root.product", ""),
        ("tenants-acl", "sue", "group-a", "root.tenants.group-a", "root.tenants.group-a"),
        ("tenants-acl", "sue", "group-a", "root.tenants.group-b", ""),
        ("tenants-placement", "admin", "admin", "high", "root.system.high"),
        ("tenants-placement", "sue", "group-a", "", "root.tenants.group-a.sue"),
        ("tenants-placement", "kim", "group-b", "", "root.tenants.group-b.team"),
    ] {
        let result = samples.simulate(queues, &[&node("8"), &pod_of(user, group, asked)]);
        let reason = if expected.is_empty() { "Rejected" } else { "" };
        assert_eq!(
            [&pod(&result, "p")["queue"], &pod(&result, "p")["reason"]],
            [expected, reason],
            "{queues}, {user}"
        );
    }
}

#[test]
#[ignore = "needs ../shared"]
fn the_user_rule_places_the_first_pod_and_rejects_the_second() {
    let samples = Samples::find();
    let result =
        samples.simulate("placement-user", &[&node("8"), &samples.workload("user-info-pods")]);
    assert_eq!(
        (reasons(&result), text(&pod(&result, "task0")["queue"])),
        (vec!["", "Rejected"], "root.finance_dot_test")
    );
}

#[test]
#[ignore = "needs ../shared"]
fn a_deployment_stops_at_its_queues_max() {
    let samples = Samples::find();
    let anonymous = samples.workload("tenant-deployment");
    assert_eq!(
        reasons(&samples.simulate("tenants-resources", &[&node("8"), &anonymous])),
        ["Rejected"; 5]
    );
    // As the admission webhook would stamp it.
    let stamp = r#"      annotations: {yunikorn.apache.org/user.info: '{"user": "sue", "groups": ["group-a"]}'}"#;
    let sues = anonymous.replace("      name: nginx-sue", stamp);
    let result = samples.simulate("tenants-resources", &[&node("8"), &sues]);
    assert_eq!(reasons(&result), ["", "", "", "QuotaExceeded", "QuotaExceeded"]);
}

#[test]
#[ignore = "needs ../shared"]
fn a_soft_gang_starts_whole_or_after_a_declared_timeout_in_part() {
    let samples = Samples::find();
    let job = samples.workload("gang-job");
    let whole = samples.simulate("quota-static", &[&node("200m"), &job]);
    assert_eq!((reasons(&whole), text(&pods(&whole)[0]["queue"])), (vec![""; 2], "root.sandbox"));
    assert!(events(&whole, "GangTimedOut").is_empty());
    assert_eq!(
        reasons(&samples.simulate("quota-static", &[&node("150m"), &job])),
        ["Unschedulable"; 2]
    );
    let timeout = "      annotations:\n        yunikorn.apache.org/schedulingPolicyParameters: placeholderTimeoutInSeconds=60";
    let cramped = samples
        .simulate("quota-static", &[&node("150m"), &job.replace("      annotations:", timeout)]);
    assert_eq!(reasons(&cramped), ["", "Unschedulable"]);
    assert!(!events(&cramped, "GangTimedOut").is_empty());
}

#[test]
#[ignore = "needs ../shared"]
fn a_hard_gang_starts_whole_or_not_at_all() {
    let samples = Samples::find();
    let job = samples.workload("gang-job-hard-timeout");
    let whole = samples.simulate("placement-provided", &[&node("4"), &job]);
    assert_eq!(
        (reasons(&whole), text(&pods(&whole)[0]["queue"])),
        (vec![""; 4], "root.nobody.fifo")
    );
    let cramped = samples.simulate("placement-provided", &[&node("3"), &job]);
    assert_eq!(reasons(&cramped), ["Unschedulable"; 4]);
    assert!(!events(&cramped, "GangTimedOut").is_empty());
}

#[test]
#[ignore = "needs ../shared"]
fn a_tf_job_gives_the_pods_of_its_roles() {
    let job = Samples::find().workload("tf-job");
    assert_eq!(reasons(&simulate_with(&(node("8") + &job), &["-"])), [""; 6]);
}
