use super::*;
use crate::objects::{Kind, Object};
use crate::translate::{Profiles, from_yaml};

/// Objects by kind, all in the namespace `ns`. Only pods of the scheduler `berth`, or of none, are ours.
#[derive(Default)]
struct Cluster(Vec<Object>);

impl Cluster {
    fn with(kind: Kind, metadata: &str, spec: &str) -> Self {
        let object: serde_json::Value = from_yaml(&format!(
            "{{metadata: {{namespace: ns, name: {metadata}}}, spec: {{{spec}}}}}"
        ));
        Self(vec![Object::from_json(kind, &object.to_string()).unwrap()])
    }

    fn member(&self, pod: &Pod) -> Result<Option<Member>, String> {
        member(pod, self, &mut Vec::new())
    }

    fn declare(&self, pods: &[Pod]) -> Declaration {
        let members: Vec<_> = pods.iter().map(|pod| self.member(pod).unwrap().unwrap()).collect();
        let mut census = Census::default();
        for member in &members {
            census.add(member, false);
        }
        declaration(&members[0], &pods[0], pods[1..].iter(), &census, self).unwrap()
    }
}

impl Surroundings for Cluster {
    fn find(&self, kind: Kind, _: &str, name: &str) -> Option<&Object> {
        self.0.iter().find(|it| it.kind() == kind && it.metadata().name == name)
    }

    fn list(&self, kind: Kind, _: &str) -> Vec<&Object> {
        self.0.iter().filter(|it| it.kind() == kind).collect()
    }

    fn fault(&self, _: Kind) -> Option<String> {
        None
    }

    fn awaits(&self, _: Kind, _: bool) -> bool {
        false
    }

    fn serves(&self, name: &str) -> bool {
        matches!(name, "" | "berth")
    }
}

fn pod(metadata: &str) -> Pod {
    from_yaml(&format!("metadata: {{namespace: ns, {metadata}}}"))
}

/// Each group as `NAME=MINIMUM`, with `@LEVEL` if it has one and `+` if it has a template.
fn groups(gang: &Declaration) -> Vec<String> {
    let words = |group: &Group| {
        let level = group.level.as_ref().map(|it| format!("@{}", it.key)).unwrap_or_default();
        format!(
            "{}={}{level}{}",
            group.name,
            group.min_members,
            if group.template.is_some() { "+" } else { "" }
        )
    };
    gang.groups.iter().map(words).collect()
}

fn size(group: &Group, resource: &str) -> i64 {
    group.template.as_ref().unwrap().profile.resources.as_ref().unwrap().resources[resource].value
}

#[test]
fn gangs_of_one_name_but_different_kinds_are_distinct() {
    let ids = [
        "labels: {applicationId: g}, annotations: {yunikorn.apache.org/task-group-name: a}",
        "labels: {kueue.x-k8s.io/pod-group-name: g}, annotations: {kueue.x-k8s.io/pod-group-total-count: '2'}",
        "labels: {scheduling.x-k8s.io/pod-group: g}",
        "annotations: {scheduling.k8s.io/group-name: g}",
    ]
    .map(|metadata| Cluster::default().member(&pod(metadata)).unwrap().unwrap().gang);
    assert_eq!(ids, ["ns/application/g", "ns/kueue/g", "ns/podgroup/g", "ns/volcano/g"]);
    assert_eq!(Cluster::default().member(&pod("name: plain")), Ok(None));
}

#[test]
fn a_pod_group_declares_the_gang_that_its_pods_join_and_a_timeout_retries_it() {
    let metadata = "g, annotations: {kueue.x-k8s.io/podset-preferred-topology: rack}";
    let cluster = Cluster::with(
        Kind::CoschedulingPodGroup,
        metadata,
        "minMember: 3, scheduleTimeoutSeconds: 10",
    );
    let gang = cluster.declare(&[pod("labels: {scheduling.x-k8s.io/pod-group: g}")]);
    let gang = gang.message(&mut Profiles::default());
    assert_eq!((&*gang.id, gang.groups[0].min_members), ("ns/podgroup/g", 3));
    assert_eq!((&*gang.topology_key, gang.topology_preferred), ("rack", true));
    assert_eq!((gang.timeout_millis, gang.retry), (10_000, true));
}

fn kueue(count: &str, more: &str) -> Pod {
    pod(&format!(
        "annotations: {{kueue.x-k8s.io/pod-group-name: g, kueue.x-k8s.io/pod-group-total-count: {count}, {more}}}"
    ))
}

#[test]
fn a_bad_count_names_its_cause() {
    for (count, cause) in [("null", "missing"), ("two", "not a number"), ("'0'", "between")] {
        let fault = Cluster::default().member(&kueue(count, "")).unwrap_err();
        assert!(fault.contains(cause), "{fault}");
    }
}

#[test]
fn a_preferred_level_widens_along_kueues_topology_or_else_the_known_labels() {
    let gang = |cluster: &Cluster, key: &str| {
        let pod = kueue("'1'", &format!("berth.dev/gang-topology-preferred: {key}"));
        let gang = cluster.declare(&[pod]).message(&mut Profiles::default());
        (gang.levels, gang.levels_scoped)
    };
    let cluster =
        Cluster::with(Kind::Topology, "t", "levels: [{nodeLabel: block}, {nodeLabel: rack}]");
    assert_eq!(gang(&cluster, "rack"), (vec!["block".into(), "rack".into()], true));
    assert_eq!(gang(&cluster, "shelf"), (Vec::new(), false));
    let (levels, is_scoped) = gang(&cluster, "nvidia.com/gpu.clique");
    let place = |key: &str| levels.iter().position(|it| it.ends_with(key)).unwrap();
    assert!(
        !is_scoped
            && ["/zone", "-block", "-subblock", "clique", "/hostname"].map(place).is_sorted()
    );
}

#[test]
fn a_preferred_level_nests_inside_a_required_one_and_slices_inside_both() {
    let asks = r#"berth.dev/gang-topology-required: zone, berth.dev/gang-topology-preferred: block,
        kueue.x-k8s.io/role-hash: r, kueue.x-k8s.io/podset-slice-required-topology-constraints:
        '[{"topology": "rack", "size": 4}, {"topology": "host", "size": 2}]'"#;
    let pods = ["3", "0", "1", "2"].map(|rank| {
        let mut pod = kueue("'4'", asks);
        pod.metadata.labels.insert("kueue.x-k8s.io/pod-group-pod-index", rank);
        pod
    });
    let gang = Cluster::default().declare(&pods);
    let expected = [
        "[all]=0@block",
        "r[0]=0@rack",
        "r[0]/r[0]=0@host",
        "r[0]/r[0]/r=2",
        "r[0]/r[1]=0@host",
        "r[0]/r[1]/r=2",
    ];
    assert_eq!(groups(&gang), expected);
    assert_eq!((&*gang.level.unwrap().key, &*gang.groups[1].parent), ("zone", "[all]"));
}

const SPARK_DRIVER: &str = "labels: {sparkoperator.k8s.io/app-name: s, spark-role: driver}";

#[test]
fn executors_are_sized_and_counted_as_spark_does_it() {
    for (spec, count, millicores, mebibytes) in [
        ("", 1, 1000, 1024 + 384),
        ("executor: {instances: 3, cores: 4, coreRequest: 3500m, memory: 10g}", 3, 3500, 11264),
        (
            "type: Python, executor: {memory: '1000'}, sparkConf: {spark.executor.pyspark.memory: 1g}",
            1,
            1000,
            2424,
        ),
        (
            "executor: {memory: 1g, memoryOverhead: 1g}, sparkConf: {spark.executor.instances: '5'}",
            5,
            1000,
            2048,
        ),
        (
            "executor: {instances: 9}, dynamicAllocation: {enabled: true, minExecutors: 2}",
            2,
            1000,
            1408,
        ),
    ] {
        let gang = Cluster::with(Kind::SparkApplication, "s", spec).declare(&[pod(SPARK_DRIVER)]);
        assert_eq!(groups(&gang), ["driver=1".to_owned(), format!("executor={count}+")], "{spec}");
        assert_eq!(
            (size(&gang.groups[1], "vcore"), size(&gang.groups[1], "memory") >> 20),
            (millicores, mebibytes),
            "{spec}"
        );
    }
    let cluster = Cluster::with(Kind::SparkApplication, "s", "executor: {memory: 1.5g}");
    assert!(cluster.member(&pod(SPARK_DRIVER)).unwrap_err().contains("spec.executor.memory"));
}

#[test]
fn a_derived_placeholder_has_its_members_place_but_none_of_its_labels() {
    let spec = "executor: {labels: {app: s}, nodeSelector: {pool: a}, gpu: {name: nvidia.com/gpu, quantity: 2}}";
    let cluster = Cluster::with(Kind::SparkApplication, "s", spec);
    let gang = cluster.declare(&[pod(SPARK_DRIVER)]);
    let template = gang.groups[1].template.as_ref().unwrap();
    let placeholder: Pod =
        serde_json::from_str(&template.manifest("executor").unwrap().to_string()).unwrap();
    let profile = crate::translate::profile(&placeholder);
    assert_eq!(
        (&profile.resources, &profile.node_selector),
        (&template.profile.resources, &template.profile.node_selector)
    );
    assert!(placeholder.metadata.labels.is_empty());
    let member = cluster.member(&placeholder).unwrap().unwrap();
    assert_eq!((&*member.group(), member.gang), ("executor", gang.id));
}

#[test]
fn another_schedulers_late_role_is_held_unseen() {
    let cluster = Cluster::with(Kind::SparkApplication, "s", "executor: {schedulerName: other}");
    let gang = cluster.declare(&[pod(SPARK_DRIVER)]);
    assert_eq!(gang.groups[1].template.as_ref().unwrap().placeholder, None);
}

#[test]
fn a_leader_counts_in_the_first_subgroup_unless_the_workers_divide_evenly() {
    let leader = pod("labels: {leaderworkerset.sigs.k8s.io/name: w, leaderworkerset.sigs.k8s.io/group-index: '0',
                               leaderworkerset.sigs.k8s.io/worker-index: '0'}");
    let metadata =
        "w, annotations: {leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology: rack}";
    for (size, first) in [(4, 1), (5, 2)] {
        let spec = format!(
            "startupPolicy: LeaderReady, leaderWorkerTemplate: {{size: {size}, subGroupPolicy: {{subGroupSize: 2}}}}"
        );
        let gang = Cluster::with(Kind::LeaderWorkerSet, metadata, &spec)
            .declare(std::slice::from_ref(&leader));
        let first = format!("subgroup[0]/worker={first}+");
        assert_eq!(
            groups(&gang),
            [
                "subgroup[0]=0@rack",
                "subgroup[0]/leader=1",
                &first,
                "subgroup[1]=0@rack",
                "subgroup[1]/worker=2+"
            ]
        );
    }
}

#[test]
fn jobs_that_have_no_pod_yet_are_only_counted() {
    let job = |replicas| {
        let template = "template: {metadata: {annotations: {kueue.x-k8s.io/podset-slice-required-topology: rack}}}";
        format!(
            "replicatedJobs: [{{name: a, replicas: {replicas}, template: {{spec: {{parallelism: 2, {template}}}}}}}]"
        )
    };
    let first =
        pod("labels: {jobset.sigs.k8s.io/jobset-name: s, jobset.sigs.k8s.io/replicatedjob-name: a,
                              batch.kubernetes.io/job-completion-index: '0'}");
    let fault = Cluster::with(Kind::JobSet, "s", &job(100_000)).member(&first).unwrap_err();
    assert!(fault.contains("limit is 150000"), "{fault}");
    let gang = Cluster::with(Kind::JobSet, "s", &job(5_000)).declare(&[first]);
    assert_eq!(groups(&gang), ["a[0]=0@rack", "a[0]/a=2", "a[missing]=9998"]);
}

fn driver(groups: &str) -> Pod {
    let mut pod = pod("labels: {spark-app-selector: spark-1}, annotations: {yunikorn.apache.org/task-group-name: a,
        yunikorn.apache.org/schedulingPolicyParameters: placeholderTimeoutInSeconds=60 gangSchedulingStyle=Hard}");
    pod.metadata.annotations.insert("yunikorn.apache.org/task-groups", groups);
    pod
}

#[test]
fn a_placeholder_keeps_its_groups_rules_and_declares_the_same_gang() {
    let pod = driver(
        r#"[{"Name": "a", "minmember": 4, "minResource": {"cpu": 2, "memory": "4G"},
             "annotations": {"yunikorn.apache.org/user.info": "{}", "berth.dev/gang": "x"},
             "tolerations": [{"key": "k", "value": "ml"}, {"key": "k", "value": "etl"}]},
            {"name": "idle", "minMember": 0, "minResource": {}}]"#,
    );
    let gang = task_groups(&pod).unwrap().unwrap();
    assert_eq!((gang.hard, gang.retry, gang.timeout_millis), (true, false, 60_000));
    assert_eq!(groups(&gang), ["a=4+", "idle=0+"]);
    let template = gang.groups[0].template.as_ref().unwrap();
    let size = [("vcore", 2000), ("memory", 4_000_000_000), ("pods", 1)];
    assert_eq!(template.profile.resources, Some(size.into_iter().collect()));
    assert_eq!(template.profile.tolerations.len(), 2);

    let placeholder: Pod =
        serde_json::from_str(&template.manifest("a").unwrap().to_string()).unwrap();
    assert!(is_placeholder(&placeholder) && !is_placeholder(&pod));
    assert!(
        !placeholder
            .metadata
            .annotations
            .iter()
            .any(|(key, _)| key.ends_with("user.info") || key == GANG)
    );
    assert_eq!(task_groups(&placeholder), Ok(Some(gang)));
}

#[test]
fn a_malformed_declaration_names_its_cause() {
    let group = |rest: &str| format!(r#"[{{"name": "a", "minMember": 1, {rest}}}]"#);
    for (groups, cause) in [
        ("[{".into(), "not JSON"),
        ("{}".into(), "not a list"),
        (r#"[{"minMember": 1}]"#.into(), "group 1: name is missing"),
        (r#"[{"name": "a", "minMember": -1}]"#.into(), "minMember -1 is not between"),
        (group(r#""labels": {}"#), "minResource is missing"),
        (group(r#""minResource": {"cpu": "-1"}"#), "negative"),
        (group(r#""minResource": {"pods": 1}"#), "cannot request"),
        (group(r#""minResource": {"memory": "1GB"}"#), "\"1GB\" is not a quantity"),
        (group(r#""minResource": {}, "tolerations": 3"#), "expected a sequence"),
        (group(r#""minResource": {}"#).replace("\"a\"", "\"b\""), "not among the groups"),
    ] {
        let fault = Cluster::default().member(&driver(&groups)).unwrap_err();
        assert!(fault.contains(cause), "{fault}");
    }
}

/// A kubelet starts no container under `runAsNonRoot` unless it can tell the user by number.
#[test]
fn a_placeholder_runs_as_a_numeric_user_that_is_not_root() {
    let placeholder = template::placeholder(&serde_json::Value::Null, &driver("[]"));
    let context = &placeholder["spec"]["securityContext"];
    assert_eq!(context["runAsNonRoot"], true);
    assert!(context["runAsUser"].as_u64().is_some_and(|user| user > 0), "{context}");
}
