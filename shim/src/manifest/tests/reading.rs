use super::*;

const YAML: &str = "\
# café
apiVersion: v1
kind: Pod
metadata:
  name: p
  labels: {gpu: yes, rev: 1.10}
spec:
  hostNetwork: on
  containers:
    - name: c
      resources:
        requests: {cpu: 0.5, memory: 1_000}
";
const JSON: &str = r#"{"apiVersion": "v1", "kind": "Pod",
  "metadata": {"name": "p", "labels": {"gpu": "yes", "rev": "1.10"}},
  "spec": {"hostNetwork": true,
    "containers": [{"name": "c", "resources": {"requests": {"cpu": "500m", "memory": 1e3}}}]}}"#;

fn error(bytes: impl AsRef<[u8]>) -> String {
    try_load(bytes).err().expect("the input is refused")
}

#[test]
fn every_way_of_saving_a_pod_gives_the_same_pod() {
    let expected = pods(&mut try_load(JSON).unwrap());
    assert_eq!(
        expected[0].spec.containers[0].resources.requests.get("cpu").unwrap().millis(),
        Ok(500)
    );
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("\u{feff}{text}").replace('\n', "\r\n").encode_utf16().flat_map(unit).collect()
    };
    let kindless = JSON.replace(r#""apiVersion": "v1", "kind": "Pod","#, "");
    let texts = [
        YAML.to_owned(),
        YAML.replace('\n', "\r\n"),
        format!("\u{feff}---\n---\n# nothing\n---\n\u{feff}{YAML}...\n---\n"),
        format!(
            "apiVersion: v1\nitems:\n- {}\nkind: List\nmetadata: {{resourceVersion: ''}}",
            YAML.replace('\n', "\n  ")
        ),
        format!(r#"{{"items": [{JSON}], "kind": "List", "apiVersion": "v1"}}"#),
        format!(r#"{{"items": [{kindless}], "kind": "PodList", "apiVersion": "v1"}}"#),
        format!(r#"{{"apiVersion": "v1", "kind": "List", "items": null}} [{JSON}]"#),
        format!("{JSON}\n---\n{{apiVersion: v1, kind: List, items: []}}"),
        format!(
            "base: &base {{kind: Service, apiVersion: v1}}\n<<: *base\n---\n{}",
            YAML.replace("  name: p", "  <<: [{name: p}, {name: q}]")
        ),
    ];
    let encoded = [utf16(YAML, u16::to_le_bytes), utf16(JSON, u16::to_be_bytes)];
    for bytes in texts.map(String::into_bytes).into_iter().chain(encoded) {
        let text = String::from_utf8_lossy(&bytes);
        let mut cluster = try_load(&bytes).unwrap_or_else(|error| panic!("{error} in {text}"));
        assert_eq!(pods(&mut cluster), expected, "{text}");
    }
}

#[test]
fn other_kinds_are_skipped_and_counted() {
    let namesake =
        "---\n{apiVersion: batch.example.com/v1alpha1, kind: Job, spec: {template: 7}}\n";
    let cluster = load(&[
        doc("Service", "a", ""),
        doc("Service", "b", ""),
        namesake.into(),
        doc("ConfigMap", "c", ""),
    ]);
    assert_eq!(
        cluster.notes()[0],
        "skipped 4 objects of other kinds: 1 ConfigMap, 1 Job, 2 Service"
    );
}

#[test]
fn an_error_gives_the_line_and_the_cause() {
    for (text, expected) in [
        (
            YAML.replace("0.5", "-1"),
            "f:12: Pod p: spec.containers[0].resources.requests.cpu: the quantity is negative",
        ),
        (
            YAML.replace("cpu", "gpu"),
            "f:12: Pod p: spec.containers[0].resources.requests.gpu: use cpu",
        ),
        (
            YAML.replace("hostNetwork", "hostnetwork"),
            "f:8: Pod p: spec.hostnetwork: it is spelled `hostNetwork`",
        ),
        (YAML.replace("  name: p\n", ""), "f:5: Pod: metadata.name: it is missing"),
        (YAML.replace("kind: Pod\n", ""), "f:2: p: the object has no `kind`"),
        (
            YAML.replace("kind: Pod", "kind: Deployment"),
            "f:2: Deployment p: write `apiVersion: apps/v1`",
        ),
        (YAML.replace("  hostNetwork", "\thostNetwork"), "f:8: this is not valid YAML"),
        (YAML.replace("kind: Pod", "kind: Pod."), "f:3: Pod. p: kind: it must be a word"),
        (YAML.repeat(2), "f:14: the key \"apiVersion\" is given twice; is a `---` missing"),
        (
            YAML.replace("name: p", "name: {{ .Values.name }}"),
            "f:5: a key must be text; is this a template",
        ),
        (YAML.replace("spec", "\0"), "f:7: a NUL character"),
        ("NAME READY\np 1/1".into(), "f:1: this is not a Kubernetes object"),
        (
            format!("\n[\n{}]", JSON.replace("500m", "half")),
            "f:6: Pod p: \"half\" is not a quantity",
        ),
        (
            JSON.replace("500m", "-1"),
            "f:4: Pod p: spec.containers[0].resources.requests.cpu: the quantity is negative",
        ),
        (JSON[..JSON.len() - 1].into(), "f:4: this is not valid JSON: EOF"),
    ] {
        let error = error(&text);
        assert!(error.starts_with(expected), "{error}\nis not\n{expected}");
    }
    assert_eq!(error(b"a: b\nc: caf\xe9\n"), "f:2: this is not UTF-8; save it as UTF-8");
    assert!(error(doc("Pod", "p", "").repeat(25)).ends_with("\nand 5 more"));
}

#[test]
fn input_beyond_a_limit_is_refused_by_name() {
    let levels = (1..12).map(|level| {
        format!("l{level}: &l{level} [{}]\n", format!("*l{}, ", level - 1).repeat(10))
    });
    assert!(
        error(format!("l0: &l0 [x]\n{}", levels.collect::<String>()))
            .contains("aliases stand for over 256 MiB")
    );
    assert!(error("- ".repeat(100_000)).contains("over 128 levels"));
    assert!(error("a: &a [*a]").contains("alias"));
    assert!(
        error(format!("{}{}", "[".repeat(100_000), "]".repeat(100_000)))
            .contains("nested over 8 deep")
    );
    let huge = doc(
        "Deployment",
        "d",
        &format!("spec: {{replicas: 2000000000, template: {{spec: {{{ANY}}}}}}}"),
    );
    assert!(error(huge).contains("over 1000000"));
}

#[test]
fn one_anchor_may_serve_thousands_of_nodes() {
    let items =
        (0..3000).map(|index| format!("- {{metadata: {{name: n{index}}}, status: *size}}\n"));
    let text = format!(
        "apiVersion: v1\nkind: NodeList\nsize: &size {{capacity: {{pods: 5}}}}\nitems:\n{}",
        items.collect::<String>()
    );
    let objects = objects(&mut try_load(text).unwrap());
    let is_sized = |it: &&Object| matches!(it, Object::Node(node) if node.status.allocatable.contains_key("pods"));
    assert_eq!(objects.iter().filter(is_sized).count(), 3000);
}

#[test]
fn a_folder_is_read_in_order_of_name_and_may_hold_other_files() {
    let folder = tempfile::tempdir().unwrap();
    let pod = |name| doc("Pod", name, &format!("spec: {{{ANY}}}"));
    for (path, text) in [
        ("b.YML", pod("b")),
        ("a/deep.json", JSON.into()),
        (".git/hidden.yaml", pod("hidden")),
        ("notes.txt", "[".into()),
        ("queues.yaml", "partitions: []".into()),
    ] {
        let path = folder.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    std::os::unix::fs::symlink(folder.path(), folder.path().join("a/loop")).unwrap();
    let mut cluster =
        ManifestCluster::load(&[folder.path().into()], &WhatIf::default(), Purpose::Observe)
            .unwrap();
    assert!(cluster.notes()[0].ends_with("1 without a kind"));
    assert_eq!(
        pods(&mut cluster).iter().map(|pod| &*pod.metadata.name).collect::<Vec<_>>(),
        ["p", "b"]
    );
}
