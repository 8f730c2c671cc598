use std::path::Path;

use berth_engine::config::{NodePolicy, QueueSource};

use super::*;

/// A file whose root admits everyone and has these further keys, written in flow style.
fn with_root(keys: &str) -> String {
    with_partition(&format!("queues: [{{name: root, submitacl: '*', {keys}}}]"))
}

fn with_leaf(keys: &str) -> String {
    with_root(&format!("queues: [{{name: a, {keys}}}]"))
}

fn with_rule(rule: &str) -> String {
    let tree = "[{name: leaf}, {name: p, queues: [{name: c}]}, {name: open, parent: true}]";
    with_partition(&format!(
        "placementrules: [{rule}], queues: [{{name: root, submitacl: '*', queues: {tree}}}]"
    ))
}

fn with_partition(keys: &str) -> String {
    format!("partitions: [{{{keys}}}]")
}

fn places(problems: &[Problem]) -> Vec<(usize, usize)> {
    problems.iter().map(|problem| (problem.line, problem.column)).collect()
}

#[track_caller]
fn assert_only(problems: &[Problem], expected: &str, text: &str) {
    assert!(
        matches!(problems, [problem] if problem.message.contains(expected)),
        "{text}\nshould give only {expected:?}, and gives {problems:#?}"
    );
}

#[test]
#[ignore = "needs ../shared"]
fn every_upstream_sample_loads() {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/samples/queues");
    let entries = std::fs::read_dir(&samples).unwrap();
    let paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    assert!(paths.len() >= 19);
    for path in paths {
        if let Err(problems) = parse(&read(&path).unwrap()) {
            panic!("{path:?}: {problems}");
        }
    }
}

#[test]
fn empty_text_is_the_default() {
    let file = parse(" \n").unwrap();
    assert_eq!(file.partitions, [Arc::new(PartitionConfig::default())]);
    assert_only(&file.warnings, "the defaults apply", "");
}

#[test]
fn values_are_read_as_upstream_reads_them() {
    let text = "
partitions:
  - nodesortpolicy: {type: binpacking, resourceweights: {vcore: 4, memory: 0.5}}
    preemption: {enabled: no}
    limits: [{users: [sue], maxapplications: 2}]
    queues:
      - &first
        name: Dev
        submitacl: 'sue,system:serviceaccount:ci:bot dev'
        resources: {max: {vcore: 2, memory: 3 Gi, nvidia.com/gpu: 0}, guaranteed: {vcore: 500m}}
      - {<<: *first, name: 010}
";
    let file = parse(text).unwrap();
    assert_only(&file.warnings, "`preemption.enabled: false`", text);
    let partition = &file.partitions[0];
    assert_eq!((partition.name.as_str(), partition.preemption), ("default", false));
    assert_eq!(partition.node_order.policy(), NodePolicy::BinPacking);
    assert_eq!(partition.node_order.weights, [("memory".into(), 0.5), ("vcore".into(), 4.0)]);
    assert_eq!(partition.placement_rules[0].source, QueueSource::Provided);
    assert_eq!(partition.root.limits[0].max_applications, 2);
    let [dev, copy] = partition.root.children.as_slice() else { panic!("{partition:?}") };
    assert_eq!((dev.name.as_str(), copy.name.as_str()), ("dev", "010"));
    assert_eq!(
        dev.submit_acl.to_string(),
        "user sue, user system:serviceaccount:ci:bot, group dev"
    );
    let max = [("vcore", 2000), ("memory", 3 << 30), ("nvidia.com/gpu", 0)];
    assert_eq!(dev.settings.max, max.into_iter().collect());
    assert_eq!(dev.settings.guaranteed.get("vcore"), Some(500));
    assert_eq!(copy.settings, dev.settings);
}

#[test]
fn every_error_is_reported_with_its_place() {
    let text = "\
partitions:
  - name: default
    queues:
      - name: a
        submitAcl: '*'
        resources:
          max: {memory: 1.5Gi}
      - name: b.c
";
    let problems = parse(text).unwrap_err();
    assert_eq!(places(&problems.errors), [(5, 9), (7, 25), (8, 15)]);
    let first =
        "line 5, column 9: unknown key \"submitAcl\" in a queue; did you mean `submitacl`?\n";
    assert!(problems.to_string().starts_with(first), "{problems}");
}

#[test]
fn each_rule_of_validation_is_enforced() {
    let max = |amount: &str| with_leaf(&format!("resources: {{max: {{{amount}}}}}"));
    let limits = |entries: &str| with_leaf(&format!("limits: [{entries}]"));
    let nested = |outer: &str, inner: &str| {
        with_root(&format!("limits: [{outer}], queues: [{{name: a, limits: [{inner}]}}]"))
    };
    let promised = "queues: [{name: b, resources: {guaranteed: {vcore: 2}}}, \
                    {name: c, queues: [{name: d, resources: {guaranteed: {vcore: 2}}}]}]";
    let cases = [
        ("partitions: []".to_owned(), "lists no partition"),
        ("partitions: [".to_owned(), "not valid YAML"),
        ("partitions:\n\t- name: a".to_owned(), "not tabs"),
        ("partition: []".to_owned(), "did you mean `partitions`"),
        (format!("{}\n---\nx: y", with_root("")), "one YAML document"),
        (format!("{}\n\0x: y", with_root("")), "NUL"),
        (
            "partitions: [{queues: []}, {name: Default, queues: []}]".to_owned(),
            "already a partition",
        ),
        (with_partition("name: a"), "needs `queues`"),
        (with_partition("queues: [], nodesortpolicy: fair"), "must be a map"),
        (with_partition("queues: [], nodesortpolicy: {type: Fair}"), "did you mean `fair`"),
        (
            with_partition("queues: [], nodesortpolicy: {resourceweights: {vcore: -1}}"),
            "not negative",
        ),
        (with_root("resources: {max: {vcore: 1}}"), "root cannot have"),
        (with_root("queues: [{name: a}, {name: A}]"), "already named"),
        (with_root("queues: [{nmae: a}]"), "did you mean `name`"),
        (with_root("queues: {name: a}"), "must be a list"),
        (with_leaf("name: b"), "given twice"),
        (with_leaf("parent: maybe"), "true or false"),
        (with_leaf("maxapplications: -1"), "whole number"),
        (with_leaf("adminacl: 'a b c'"), "more spaces"),
        (max("vcore: 0.5"), "500m"),
        (max("memory: 1K"), "the units are"),
        (max("memory: 1e3"), "the units are"),
        (max("memory: 100m"), "only vcore"),
        (max("memory: -1"), "negative"),
        (max("memory: 8Ei"), "64 bits"),
        (max("vcore: 9223372036854776"), "64 bits"),
        (max("vcore: "), "start with a digit"),
        (
            with_leaf("resources: {guaranteed: {vcore: 2}, max: {vcore: 1}}"),
            "than its max: vcore 2 > 1",
        ),
        (
            with_leaf(
                "resources: {max: {vcore: 1}}, queues: [{name: b, queues: [{name: c, resources: {max: {vcore: 2}}}]}]",
            ),
            "above that of root.a",
        ),
        (
            with_leaf(&format!("resources: {{guaranteed: {{vcore: 3}}}}, {promised}")),
            "more than it is: vcore 4 > 3",
        ),
        (
            with_leaf(&format!("resources: {{max: {{vcore: 3}}}}, {promised}")),
            "more than the max of root.a",
        ),
        (with_leaf("maxapplications: 2, queues: [{name: b}]"), "from 1 to 2"),
        (with_leaf("maxapplications: 2, queues: [{name: b, maxapplications: 3}]"), "from 1 to 2"),
        (limits("{maxapplications: 1}"), "`users` or `groups`"),
        (limits("{users: [sue]}"), "`maxresources` or `maxapplications`"),
        (limits("{users: [1sue], maxapplications: 1}"), "not a user name"),
        (limits("{groups: [a@b], maxapplications: 1}"), "not a group name"),
        (limits("{users: [sue, sue], maxapplications: 1}"), "already has a limit"),
        (limits("{users: ['*', sue], maxapplications: 1}"), "must come last"),
        (
            limits("{users: [sue], groups: ['*'], maxapplications: 1}"),
            "named group must come before",
        ),
        (with_leaf("maxapplications: 1, limits: [{users: [sue], maxapplications: 2}]"), "2 > 1"),
        (
            with_leaf(
                "resources: {max: {vcore: 1}}, limits: [{users: [sue], maxresources: {vcore: 2}}]",
            ),
            "above its queue's max",
        ),
        (
            nested(
                "{users: [sue], maxresources: {vcore: 1}}",
                "{users: [sue], maxresources: {vcore: 2}}",
            ),
            "vcore 2 > 1",
        ),
        (
            nested("{users: ['*'], maxapplications: 1}", "{users: [sue], maxapplications: 2}"),
            "that on \"*\" in root",
        ),
        (
            nested(
                "{groups: [dev], maxapplications: 1}",
                "{groups: [dev], maxresources: {vcore: 2}}",
            ),
            "set maxapplications",
        ),
        (
            with_partition(
                "limits: [{users: [a], maxapplications: 1}], queues: [{name: root, limits: [{users: [b], maxapplications: 1}]}]",
            ),
            "differ",
        ),
        (with_rule("{name: provded}"), "did you mean `provided`"),
        (with_rule("{name: tag}"), "needs a `value`"),
        (with_rule("{name: fixed, value: leef}"), "did you mean `leaf`"),
        (with_rule("{name: fixed, value: root.open}"), "is a parent"),
        (with_rule("{name: fixed, value: root.leaf.x, create: true}"), "under the leaf"),
        (
            with_rule("{name: fixed, value: root.leaf, parent: {name: user}}"),
            "cannot have a parent",
        ),
        (with_rule("{name: user, parent: {name: fixed, value: p}}"), "needs `parent: true`"),
        (with_rule("{name: user, filter: {type: block}}"), "allow or deny"),
        (with_rule("{name: user, filter: {users: ['a(']}}"), "not a regular expression"),
    ];
    for (text, expected) in cases {
        assert_only(
            &parse(&text).err().map_or(Vec::new(), |problems| problems.errors),
            expected,
            &text,
        );
    }
}

#[test]
fn legal_traps_are_warned_of() {
    let cases = [
        ("# nothing".to_owned(), "the defaults apply"),
        (with_partition("queues: [{name: a}]"), "no ACL admits anyone"),
        (with_partition("queues: [{name: a}, {name: b, submitacl: sue}]"), "no ACL on root.a"),
        (with_partition("queues: [{name: a, submitacl: 'sue, bob'}]"), "names no user"),
        (with_partition("name: gpu, queues: [{name: a, submitacl: '*'}]"), "named default"),
        (
            with_partition("usergroupresolver: {type: ldap}, queues: [{name: a, submitacl: '*'}]"),
            "group resolver",
        ),
        (with_leaf("submitacl: sue"), "keeps no one out"),
        (with_leaf("resources: {max: {cpu: 4}}"), "did you mean `vcore`"),
        (with_leaf("resources: {max: {memory: 512}}"), "512 bytes"),
        (with_leaf("properties: {paused: maybe}"), "expected true or false"),
        (with_leaf("properties: {priority.ofset: 1}"), "did you mean `priority.offset`"),
        (with_leaf("properties: {preemption.delay: 30}"), "expected a duration"),
        (with_leaf("properties: {quota.preemption.delay: 1m}"), "quotapreemptionenabled"),
        (with_leaf("childtemplate: {maxapplications: 1}"), "never used"),
        (
            with_rule("{name: user, create: true, parent: {name: fixed, value: new}}"),
            "`create` of its own",
        ),
        (with_rule("{name: user, filter: {users: [a, 'b*']}}"), "taken as a name"),
    ];
    for (text, expected) in cases {
        assert_only(&parse(&text).unwrap().warnings, expected, &text);
    }
}

#[test]
fn a_max_or_a_limit_of_zero_is_taken_as_written() {
    let text =
        with_leaf("resources: {max: {gpu: 0}}, limits: [{users: [sue], maxresources: {vcore: 0}}]");
    let file = parse(&text).unwrap();
    let leaf = &file.partitions[0].root.children[0];
    assert_eq!((leaf.settings.max.get("gpu"), leaf.limits[0].max.get("vcore")), (Some(0), Some(0)));
    assert_eq!(file.warnings, []);
}

fn with_flavors(flavors: &str, queues: &str) -> String {
    with_partition(&format!(
        "flavors: [{flavors}], queues: [{{name: root, submitacl: '*', queues: [{queues}]}}]"
    ))
}

const H100: &str = "{name: h100, resource: gpu, nodeselector: {model: H100}}";

#[test]
fn a_flavor_stands_in_quotas_in_its_resources_units() {
    let flavors = format!("{H100}, {{name: h200, resource: vcore, nodeselector: {{spot: true}}}}");
    let file =
        parse(&with_flavors(&flavors, "{name: a, resources: {max: {h100: 8, h200: 2}}}")).unwrap();
    let partition = &file.partitions[0];
    assert_eq!(partition.flavors[1].node_selector.get("spot").unwrap(), "true");
    let max = &partition.root.children[0].settings.max;
    assert_eq!((max.get("h100"), max.get("h200"), file.warnings.len()), (Some(8), Some(2_000), 0));
    let mistyped = with_flavors(H100, "{name: a, resources: {max: {H100: 8}}}");
    assert_only(&parse(&mistyped).unwrap().warnings, "did you mean `h100`", &mistyped);
}

#[test]
fn a_flavor_that_cannot_be_used_is_refused() {
    for (flavors, expected) in [
        ("{name: h100, resource: gpu}", "needs a `nodeselector`"),
        ("{name: h100, nodeselector: {a: b}}", "needs `resource`"),
        ("{name: h100, deviceclass: ''}", "what it counts"),
        ("{name: memory, resource: gpu, nodeselector: {a: b}}", "not a flavor's name"),
        ("{name: amd.com/gpu, resource: gpu, nodeselector: {a: b}}", "not a flavor's name"),
        (&format!("{H100}, {H100}"), "already a flavor"),
        (&format!("{H100}, {{name: big, resource: h100, nodeselector: {{a: b}}}}"), "one name for"),
    ] {
        let text = with_flavors(flavors, "{name: a}");
        assert_only(&parse(&text).unwrap_err().errors, expected, &text);
    }
}

#[test]
fn a_guarantee_that_may_not_be_honoured_is_warned_of() {
    let owed = |keys: &str| format!("{{name: a, resources: {{guaranteed: {{gpu: 8}}}}, {keys}}}");
    let beside = |keys: &str| with_flavors(H100, &format!("{}, {{name: b, {keys}}}", owed("")));
    let disabled = "properties: {preemption.policy: disabled}";
    let alone = |keys: &str| with_flavors(H100, &owed(keys));
    for (text, expected) in [
        (beside(""), "root.b can keep gpu that root.a is guaranteed: with no guarantee"),
        (
            beside("resources: {guaranteed: {gpu: 1}}, properties: {preemption.policy: disabled}"),
            "`preemption.policy: disabled`",
        ),
        (
            beside("resources: {guaranteed: {gpu: 1, h100: 1}}"),
            "root.a can keep h100 that root.b is guaranteed: its own guarantee names no flavor",
        ),
        (alone("properties: {preemption.policy: fence}"), "`preemption.policy: fence`"),
        (
            with_flavors(
                H100,
                &format!(
                    "{{name: p, properties: {{preemption.policy: fence}}, queues: [{}]}}",
                    owed("")
                ),
            ),
            "root.p.a cannot be taken back from queues outside root.p,",
        ),
        (beside("properties: {priority.policy: fence, priority.offset: 100}"), "with no offset"),
        (
            alone("").replace("flavors:", "placementrules: [{name: user, create: true}], flavors:"),
            "root.* can keep gpu",
        ),
        (
            alone(
                "maxapplications: 2, queues: [{name: c, maxapplications: 2, resources: {guaranteed: {gpu: 1}}}, {name: d, maxapplications: 2, resources: {max: {gpu: 0}}}]",
            ),
            "root.a.c cannot be used while the other queues of root.a fill its `maxapplications`",
        ),
        (alone("properties: {preemption.reclaim: lower-priority}"), "a higher priority lets"),
        (alone("properties: {preemption.budgetgrace: never}"), "a disruption budget lets"),
        (
            alone("").replace("flavors:", "preemption: {enabled: false}, flavors:"),
            "`preemption.enabled: false`",
        ),
        (
            alone("queues: [{name: c, resources: {guaranteed: {h100: 9}}}]"),
            "add up to 9, more than its guarantee of 8",
        ),
        (
            alone("parent: true, childtemplate: {resources: {guaranteed: {gpu: 3}}}"),
            "over 2 queues",
        ),
    ] {
        assert_only(&parse(&text).unwrap().warnings, expected, &text);
    }
    for keys in [
        "resources: {guaranteed: {gpu: 1}}",
        "resources: {max: {gpu: 0}}",
        "properties: {priority.policy: fence}",
        &format!("resources: {{guaranteed: {{gpu: 2}}, max: {{gpu: 2}}}}, {disabled}"),
    ] {
        assert_eq!(parse(&beside(keys)).unwrap().warnings, [], "{keys}");
    }
}

#[test]
fn a_named_limit_may_exceed_the_wildcard_where_an_ancestor_names_it_too() {
    let outer = "{users: [sue], maxapplications: 5}, {users: ['*'], maxapplications: 1}";
    let keys = format!(
        "limits: [{outer}], queues: [{{name: a, limits: [{{users: [sue], maxapplications: 4}}]}}]"
    );
    assert_eq!(parse(&with_root(&keys)).unwrap().warnings, []);
}

#[test]
fn hostile_nesting_and_aliases_are_refused() {
    let mut bomb = "a0: &a0 [x, x, x, x, x, x, x, x]\n".to_owned();
    for level in 1..12 {
        bomb +=
            &format!("a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 8].join(", "));
    }
    let deep_queues =
        (0..30).fold(String::new(), |inner, _| format!("queues: [{{name: q, {inner}}}]"));
    for (text, expected) in [
        (bomb, "aliases stand for over 64 MiB"),
        ("- ".repeat(10_000) + "x", "levels deep"),
        (with_root(&deep_queues), "nested over 24"),
        ("a: &a [*a]".to_owned(), "alias"),
    ] {
        assert_only(&parse(&text).unwrap_err().errors, expected, &text);
    }
}

#[test]
fn no_damage_to_a_file_causes_a_panic() {
    let text = with_rule(
        "&r {name: user, filter: {users: ['é+']}, parent: {name: fixed, value: open}}, *r",
    );
    let mut random = fastrand::Rng::with_seed(7);
    let mut refused = 0;
    for _ in 0..2_000 {
        let mut damaged: Vec<char> = text.chars().collect();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..damaged.len());
            damaged[at] =
                random.choice("{}[],:*&!|>'\"\n\t -?#%é0".chars().collect::<Vec<_>>()).unwrap();
        }
        refused += usize::from(parse(&String::from_iter(damaged)).is_err());
    }
    assert!((1_000..2_000).contains(&refused), "{refused}");
}

#[test]
fn a_config_map_stands_for_its_queue_file_and_keeps_its_own_line_numbers() {
    let manifest = |key: &str| {
        format!(
            "kind: ConfigMap\ndata:\n  queues.yaml: |\n\n    partitions:\n      - {key}: [{{name: a}}]\n"
        )
    };
    assert_eq!(parse(&manifest("queues")).unwrap().partitions[0].root.children[0].name, "a");
    assert_eq!(places(&parse(&manifest("queus")).unwrap_err().errors), [(6, 9)]);
    assert_only(&parse("kind: ConfigMap").unwrap_err().errors, "queues.yaml", "");
}

#[test]
fn the_checksum_ignores_its_own_entry() {
    let text = with_root("") + "\n";
    let checksum = parse(&text).unwrap().checksum;
    assert_eq!(parse(&format!("{text}checksum: {checksum}\n")).unwrap().checksum, checksum);
    assert_ne!(parse(&with_leaf("")).unwrap().checksum, checksum);
    assert!(parse("").unwrap().checksum.starts_with("E3B0C44298FC1C14"));
}

#[test]
fn every_encoding_gives_the_same_text() {
    let windows = "\u{feff}a: é\r\nb: c\r\n";
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| {
        text.encode_utf16().flat_map(unit).collect::<Vec<_>>()
    };
    for bytes in
        [windows.into(), utf16(windows, u16::to_le_bytes), utf16(windows, u16::to_be_bytes)]
    {
        assert_eq!(read_from(bytes.as_slice()).unwrap(), "a: é\r\nb: c\r\n");
    }
    let unmarked = read_from(&*utf16("a: b", u16::to_le_bytes)).unwrap();
    assert_only(&parse(&unmarked).unwrap_err().errors, "save it as UTF-8", &unmarked);
    let latin1 = read_from(&b"a: b\nc: \xe9"[..]).unwrap_err();
    assert!(latin1.to_string().contains("line 2: this is not UTF-8"), "{latin1}");
}

#[test]
fn line_ends_and_a_byte_order_mark_move_no_problem() {
    let text = "partitions:\n- name: default\n  queus: []\n";
    let problems = |text: &str| parse(text).unwrap_err().errors;
    for saved in [text.replace('\n', "\r\n"), text.replace('\n', "\r"), format!("\u{feff}{text}")] {
        assert_eq!(problems(&saved), problems(text));
    }
}
