//! A guarantee is kept, whatever a borrower tries, and the asker is told what is in its way.

use std::sync::Arc;

use berth_engine::ObjectKind;
use berth_engine::config::QueueConfig;
use berth_engine::model::*;

use crate::support::*;

/// Two nodes of 8. `lender` is guaranteed 12, and `borrower` runs a copy of `hog` on each.
fn lent_to(borrower: QueueConfig, hog: Pod) -> World {
    let mut world = World::with_queues([borrower, queue("lender", 12, 0)]);
    world.nodes(2, 8);
    world.add_many(2, hog.queue("borrower"));
    world.settle();
    world.add(pod("owner", 8).queue("lender"));
    world
}

fn borrower() -> QueueConfig {
    queue("borrower", 4, 0)
}

fn protected(name: &str, cores: i64) -> Pod {
    pod(name, cores).label("app", "db")
}

#[test]
fn priority_does_not_shield_what_a_queue_holds_beyond_its_guarantee() {
    let mut world = lent_to(borrower(), pod("hog", 8).priority(1_000));
    world.wait(30);
    assert_eq!((world.evicted().len(), world.running("owner")), (1, 1));
    assert!(world.events("Preempted")[0].note().ends_with("root.lender is under its guarantee"));
}

#[test]
fn a_pod_that_is_kept_from_its_guarantee_is_told_the_setting() {
    for (borrower, priority, setting) in [
        (queue("borrower", 0, 0), 1_000, "resources.guaranteed"),
        (borrower().property("preemption.reclaim", "lower-priority"), 1_000, "preemption.reclaim"),
        (borrower().property("preemption.policy", "disabled"), 0, "preemption.policy: disabled"),
        (borrower().property("preemption.minruntime", "2h"), 0, "7200s (preemption.minruntime)"),
    ] {
        let mut world = lent_to(borrower, pod("hog", 8).priority(priority));
        world.wait(3_600);
        let message = world.message("owner");
        assert_eq!(world.evicted().len(), 0, "{setting}");
        assert!(message.contains(setting) && message.contains("root.borrower"), "{message}");
    }
}

#[test]
fn priority_is_not_blamed_if_the_pod_would_not_fit_without_it() {
    let mut world = World::with_queues([queue("other", 0, 0), queue("lender", 8, 0)]);
    world.node("n1", 8);
    world.add(pod("high", 4).queue("other").priority(9));
    world.add(pod("agent", 1).queue("other").with(|ask| ask.critical = true));
    world.settle();
    world.add(pod("owner", 8).queue("lender"));
    world.wait(60);
    assert!(
        world.message("owner").contains("no node can be cleared"),
        "{}",
        world.message("owner")
    );
}

#[test]
fn borrowers_of_the_lowest_priority_go_first_and_critical_pods_never() {
    let mut world = World::with_queues([queue("borrower", 1, 0), queue("lender", 3, 0)]);
    world.nodes(4, 1);
    for (name, priority) in [("high", 900), ("low", 100), ("middle", 500)] {
        world.add(pod(name, 1).queue("borrower").priority(priority));
    }
    world.add(pod("critical", 1).queue("borrower").with(|ask| ask.critical = true));
    world.settle();
    world.add_many(3, pod("owner", 1).queue("lender"));
    world.wait(60);
    assert_eq!(world.evicted(), ["low", "middle", "high"]);
}

#[test]
fn work_that_straddles_its_guarantee_goes_whole_and_does_not_come_back() {
    for members in [1, 4] {
        let mut world = World::with_queues([queue("borrower", 2, 0), queue("lender", 6, 0)]);
        world.node("n1", 8);
        world.declare(gang("job", members as u32));
        let member = |name| pod(name, 8 / members as i64).queue("borrower").member("job", "");
        world.add_many(members, member("job").priority(50));
        world.settle();
        world.add(pod("owner", 2).queue("lender"));
        world.wait(30);
        world.add_many(members, member("again").priority(50));
        world.wait(3_600);
        assert_eq!((world.evicted().len(), world.running("owner")), (members, 1));
    }
}

#[test]
fn a_queue_keeps_its_whole_guarantee_while_other_victims_would_do() {
    let mut world = World::with_queues([queue("a", 3, 0), queue("b", 1, 0), queue("lender", 4, 0)]);
    world.nodes(3, 4);
    world.add(pod("straddling", 4).queue("a").on("n1"));
    world.add(pod("beyond", 4).queue("b").priority(5).on("n2"));
    world.add(pod("rest", 4).queue("b").priority(6).on("n3"));
    world.add(pod("owner", 4).queue("lender"));
    world.wait(60);
    assert_eq!(world.evicted(), ["beyond"]);
}

#[test]
fn room_that_a_gang_keeps_for_absent_members_is_taken_back_too() {
    let mut world = World::with_queues([queue("borrower", 1, 0), queue("lender", 7, 0)]);
    world.node("n1", 8);
    world.declare(task_groups("job", &[("driver", 1, 1), ("executor", 7, 1)]));
    world.add(pod("driver", 1).queue("borrower").member("job", "driver"));
    world.settle();
    world.add(pod("owner", 4).queue("lender"));
    world.wait(30);
    assert_eq!((world.evicted(), world.running("owner")), (vec!["driver"], 1));
}

#[test]
fn a_gang_whose_held_room_is_taken_goes_whole_though_the_asker_needs_no_more() {
    let mut world = World::with_queues([queue("borrower", 1, 0), queue("lender", 7, 0)]);
    world.obeys = false;
    world.node("n1", 8);
    world.declare(task_groups("job", &[("driver", 1, 1), ("executor", 7, 1)]));
    world.add(pod("driver", 1).queue("borrower").member("job", "driver"));
    world.settle();
    world.add(pod("owner", 4).queue("lender"));
    world.wait(30);
    assert_eq!(world.running("owner"), 1);
    for _ in 0..2 {
        world.apply(Input::EvictionRefused { key: "driver".into(), message: "needless".into() });
        world.settle();
        assert_eq!(world.evicted(), ["driver", "driver"]);
    }
}

#[test]
fn a_daemon_set_shields_nothing_that_its_queue_borrows() {
    let mut world = World::with_queues([borrower(), queue("lender", 12, 0)]);
    world.nodes(2, 8);
    for node in ["n1", "n2"] {
        world.add(pod(node, 8).queue("borrower").pinned(node));
    }
    world.settle();
    world.add(pod("owner", 8).queue("lender"));
    world.wait(30);
    assert_eq!((world.evicted().len(), world.running("owner")), (1, 1));
}

#[test]
fn a_grace_period_of_a_year_shields_nothing() {
    let mut world = lent_to(borrower(), pod("hog", 8));
    for (name, node) in world.placed.clone() {
        let due = world.after(365 * 86_400);
        world.add(pod(&name, 8).queue("borrower").on(&node).terminating(due));
    }
    world.wait(30);
    assert_eq!((world.evicted().len(), world.running("owner")), (1, 1));
}

#[test]
fn what_is_owed_goes_before_what_would_borrow_whatever_their_priorities() {
    let mut world = World::with_queues([borrower(), queue("lender", 12, 0)]);
    world.node("n1", 16);
    world.add_many(16, pod("hog", 1).queue("borrower").priority(1_000));
    world.add_many(8, pod("owner", 1).queue("lender"));
    world.wait(3_600);
    assert_eq!((world.evicted().len(), world.running("hog"), world.running("owner")), (0, 8, 8));
}

#[test]
fn a_budget_that_blocks_a_guarantee_is_warned_and_broken_after_the_grace() {
    for (borrower, grace) in
        [(borrower(), 600), (borrower().property("preemption.budgetgrace", "1m"), 60)]
    {
        let mut world = lent_to(borrower, protected("hog", 8));
        world.apply(budget("db", 0));
        world.wait(30);
        let warned = world.events("BudgetInTheWay").into_iter().map(|it| it.regarding.kind);
        assert_eq!(Vec::from_iter(warned), [ObjectKind::Pod, ObjectKind::DisruptionBudget]);
        let message = world.message("owner");
        assert!(
            message.contains("default/db") && message.contains("preemption.budgetgrace"),
            "{message}"
        );
        world.wait(grace - 1);
        assert_eq!(world.running("owner"), 0);
        world.wait(1);
        assert_eq!((world.released(ReleaseKind::PastBudget).len(), world.running("owner")), (1, 1));
        assert_eq!(world.evicted().len(), 0);
    }
}

#[test]
fn a_budget_under_a_new_name_does_not_start_the_grace_again() {
    let mut world = lent_to(borrower(), protected("hog", 8));
    for minute in 0..11 {
        world.apply(budget(&format!("db-{minute}"), 0));
        world.wait(60);
    }
    assert_eq!(world.running("owner"), 1);
}

#[test]
fn a_warning_that_nobody_needed_any_more_lapses() {
    let mut world = lent_to(borrower(), protected("hog", 8));
    world.apply(budget("db", 0));
    world.wait(60);
    world.finish("owner");
    world.wait(3_600);
    world.add(pod("later", 8).queue("lender"));
    world.wait(629);
    assert_eq!((world.running("later"), world.events("BudgetInTheWay").len()), (0, 4));
    world.wait(1);
    assert_eq!(world.running("later"), 1);
}

#[test]
fn a_budget_is_obeyed_if_other_victims_would_do_or_its_grace_is_never() {
    let mut world = World::with_queues([borrower(), queue("lender", 12, 0)]);
    world.nodes(2, 8);
    world.add(protected("cheap", 8).queue("borrower"));
    world.add(pod("dear", 8).queue("borrower").priority(9));
    world.apply(budget("db", 0));
    world.settle();
    world.add(pod("owner", 8).queue("lender"));
    world.wait(30);
    assert_eq!((world.evicted(), world.events("BudgetInTheWay").len()), (vec!["dear"], 0));

    let mut world =
        lent_to(borrower().property("preemption.budgetgrace", "never"), protected("hog", 8));
    world.apply(budget("db", 0));
    world.wait(86_400);
    assert_eq!((world.running("hog"), world.events("BudgetInTheWay").len()), (2, 0));
    assert!(world.message("owner").contains("budgetgrace is never"), "{}", world.message("owner"));
}

#[test]
fn a_budget_protects_only_the_pods_that_the_eviction_api_would_keep() {
    for (health, unready_may_go, budgets, evictions) in [
        (Health::Ready, true, 1, 0),
        (Health::Unready, false, 1, 0),
        (Health::Unready, true, 1, 1),
        (Health::Unready, true, 2, 0),
        (Health::Pending, false, 2, 1),
    ] {
        let mut world = World::new();
        world.node("n1", 1);
        for name in ["a", "b"].into_iter().take(budgets) {
            world.apply(budget_with(name, |it| it.unready_may_go = unready_may_go));
        }
        world.add(protected("low", 1).on("n1").with(|ask| ask.health = health));
        world.add(pod("high", 1).priority(10));
        world.wait(3_600);
        assert_eq!(
            (world.evicted().len(), world.running("high")),
            (evictions, evictions),
            "{health:?}"
        );
    }
}

#[test]
fn over_si_a_higher_priority_shields_a_borrower_and_nothing_that_straddles_goes() {
    for (priority, pods) in [(1_000, 2), (0, 1)] {
        let mut world = World::si([queue("borrower", 2, 0), queue("lender", 6, 0)]);
        world.node("n1", 8);
        world.add_many(pods, pod("hog", 8 / pods as i64).queue("borrower").priority(priority));
        world.settle();
        world.add(pod("owner", 4).queue("lender"));
        world.wait(3_600);
        assert_eq!((world.evicted().len(), world.running("hog")), (0, pods));
    }
}

#[test]
fn a_budget_protects_by_any_kind_of_selector_until_it_is_deleted() {
    for (operator, values) in
        [(Operator::In, &["web", "db"][..]), (Operator::NotIn, &["web"]), (Operator::Exists, &[])]
    {
        let mut world = World::new();
        world.node("n1", 1);
        let values = values.iter().map(|value| Name::from(*value)).collect();
        let requirements = vec![Requirement { key: "app".into(), operator, values }];
        world.apply(budget_with("db", |it| it.selector = Some(Selector { requirements })));
        world.add(protected("low", 1).on("n1"));
        world.add(pod("high", 1).priority(10));
        world.wait(60);
        assert_eq!(world.evicted().len(), 0, "{operator:?}");
        let Input::Object(object) = budget("db", 0) else { unreachable!() };
        world.apply(Input::Object(Box::new(SharedObject { deleted: true, ..*object })));
        world.wait(1);
        assert_eq!(world.evicted(), ["low"]);
    }
}

const GPU: &str = "nvidia.com/gpu";

fn amounts(cores: i64, gpus: i64) -> Resources {
    [("vcore", cores * 1_000), (GPU, gpus)].into_iter().filter(|it| it.1 > 0).collect()
}

/// One node of 64 cores and 8 GPUs, and queues that are guaranteed so many of each.
fn gpu_node(queues: &[(&str, i64, i64)]) -> World {
    let mut world = World::with_queues(queues.iter().map(|&(name, cores, gpus)| {
        let mut queue = queue(name, 0, 0);
        queue.settings.guaranteed = amounts(cores, gpus);
        queue
    }));
    let allocatable = Some(amounts(64, 8));
    world.apply(Input::Node(Box::new(NodeUpdate { allocatable, ..node("n1", 0) })));
    world
}

fn gpu_pod(name: &str, queue: &str, cores: i64, gpus: i64) -> Pod {
    let request = amounts(cores, gpus);
    pod(name, 0).queue(queue).with(|ask| Arc::make_mut(&mut ask.profile).request = request)
}

#[test]
fn a_guarantee_of_cores_shields_no_borrowed_gpu() {
    let mut world = gpu_node(&[("lender", 0, 8), ("borrower", 32, 0)]);
    world.add(gpu_pod("hog", "borrower", 1, 8).on("n1"));
    world.add(gpu_pod("owner", "lender", 4, 4));
    world.wait(30);
    assert_eq!((world.evicted(), world.running("owner")), (vec!["hog"], 1));
}

#[test]
fn gpus_inside_a_guarantee_are_not_taken_for_an_excess_that_nobody_is_short_of() {
    let mut world = gpu_node(&[("lender", 8, 2), ("a", 2, 4), ("b", 8, 2)]);
    world.add_many(2, gpu_pod("within", "a", 4, 2).on("n1"));
    world.add_many(2, gpu_pod("beyond", "b", 1, 2).priority(10).on("n1"));
    world.add(gpu_pod("owner", "lender", 1, 2));
    world.wait(30);
    assert_eq!((world.running("within"), world.running("beyond")), (2, 1));
}

#[test]
fn a_pod_that_would_pass_one_of_its_queues_guarantees_is_told_which() {
    let mut world = gpu_node(&[("lender", 8, 4), ("borrower", 8, 4)]);
    world.add(gpu_pod("etl", "lender", 8, 0).on("n1"));
    world.add_many(2, gpu_pod("hog", "borrower", 1, 4).on("n1"));
    world.add(gpu_pod("owner", "lender", 1, 4));
    world.wait(60);
    let message = world.message("owner");
    assert!(message.contains("would pass that of vcore, and so is borrowing"), "{message}");
}

#[test]
fn a_guarantee_is_kept_when_lost_nodes_leave_too_little_for_all_guarantees() {
    let mut world = gpu_node(&[("lender", 0, 15), ("borrower", 0, 1)]);
    world.add(gpu_pod("hog", "borrower", 1, 8).on("n1"));
    world.add(gpu_pod("owner", "lender", 1, 4));
    world.wait(30);
    assert_eq!((world.evicted(), world.running("owner")), (vec!["hog"], 1));
}

#[test]
fn a_daemon_set_with_no_guarantee_or_an_expendable_one_gives_way_and_does_not_come_back() {
    for (guarantee, is_expendable) in [(8, false), (0, true)] {
        let mut world = gpu_node(&[("lender", 0, guarantee), ("borrower", 0, 0)]);
        let hog = gpu_pod("hog", "borrower", 1, 8).pinned("n1");
        let hog = hog.priority(-100 * i32::from(is_expendable));
        let hog = hog.with(|ask| ask.expendable = is_expendable);
        world.add(hog.clone().on("n1"));
        world.add(gpu_pod("owner", "lender", 1, 4));
        world.wait(30);
        world.add(hog.named("again"));
        world.wait(3_600);
        assert_eq!((world.evicted(), world.running("owner")), (vec!["hog"], 1));
    }
}

#[test]
fn a_higher_pod_takes_a_lower_nominees_place_within_their_guarantee() {
    let owed = queue("owed", 4, 0).property("preemption.priority", "enabled");
    let mut world = World::with_queues([owed, queue("other", 1, 0)]);
    world.node("n1", 5);
    world.add(pod("own", 1).queue("other").priority(100).on("n1"));
    world.add(pod("borrower", 4).queue("other").priority(100).on("n1"));
    world.obeys = false;
    world.add(pod("low", 4).queue("owed"));
    world.wait(40);
    world.add(pod("high", 4).queue("owed").priority(50));
    world.wait(40);
    world.finish("borrower");
    world.wait(40);
    assert_eq!((world.running("high"), world.evicted()), (1, vec!["borrower"]));
}
