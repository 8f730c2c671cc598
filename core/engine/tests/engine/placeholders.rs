//! Gangs as si.v1 clients declare them.

use std::time::Duration;

use berth_engine::model::*;

use crate::support::*;

/// A gang of two placeholders of two cores, with a timeout of a minute.
fn submitted(node_cores: i64, change: impl FnOnce(&mut Application)) -> World {
    let mut world = World::si([queue("q", 0, 8)]);
    world.obeys = false;
    world.node("n1", node_cores);
    let mut application = Application {
        placeholder_ask: cores(4),
        placeholder_timeout: Some(Duration::from_secs(60)),
        ..application("job", "q")
    };
    change(&mut application);
    world.application(application);
    for name in ["stand-in-0", "stand-in-1"] {
        world.settle();
        assert_eq!(world.running(""), 0, "no placeholder is placed before all are there");
        world.add(member(name, 2).extras(|extras| extras.placeholder = true));
    }
    world.settle();
    world
}

fn member(name: &str, cores: i64) -> Pod {
    pod(name, cores).app("job").extras(|extras| extras.task_group = "workers".into())
}

fn states(world: &World) -> Vec<AppState> {
    let states = world.outputs.iter().filter_map(|output| match output {
        Output::ApplicationUpdated { state, .. } => Some(*state),
        _ => None,
    });
    states.collect()
}

#[test]
fn a_member_arrives_only_after_its_placeholders_release_is_confirmed() {
    let mut world = submitted(4, |_| {});
    world.add(member("worker", 1));
    world.settle();
    let placeholder = Name::from(world.released(ReleaseKind::PlaceholderReplaced)[0]);
    assert_eq!(world.node_of("worker"), None);

    world.release("job".into(), placeholder, ReleaseKind::PlaceholderReplaced);
    world.add(pod("outsider", 1).queue("q"));
    world.settle();
    assert_eq!(
        (world.node_of("worker"), world.node_of("outsider")),
        (Some("n1"), Some("n1")),
        "a smaller member returns the difference"
    );
    assert_eq!(world.released(ReleaseKind::Stopped).len(), 0, "a confirmation has no echo");
}

#[test]
fn a_member_larger_than_its_placeholder_is_scheduled_on_its_own() {
    let mut world = submitted(8, |_| {});
    world.add(member("worker", 3));
    world.settle();
    assert_eq!(
        (world.released(ReleaseKind::Timeout).len(), world.node_of("worker")),
        (1, Some("n1"))
    );
}

#[test]
fn a_gang_larger_than_its_queue_is_rejected() {
    let world = submitted(100, |application| application.placeholder_ask = cores(9));
    assert!(
        matches!(&world.outputs[0], Output::ApplicationRejected { reason, .. } if reason.contains("limited to 8 cpu"))
    );
}

#[test]
fn the_first_pods_age_comes_off_the_timeout() {
    let mut world =
        submitted(4, |application| application.created = Some(Time(START.0 - 40_000_000_000)));
    world.wait(19);
    assert_eq!(world.released(ReleaseKind::Timeout).len(), 0);
    world.wait(1);
    assert_eq!(world.released(ReleaseKind::Timeout).len(), 2);
    assert_eq!(states(&world), [AppState::Accepted, AppState::Running]);
}

#[test]
fn a_soft_gang_that_never_fits_resumes_as_ordinary_pods() {
    let mut world = submitted(3, |_| {});
    world.add(member("worker", 2));
    world.wait(59);
    assert_eq!(world.running(""), 0);
    world.wait(1);
    assert_eq!(
        (world.released(ReleaseKind::Timeout).len(), world.node_of("worker")),
        (2, Some("n1"))
    );
    assert_eq!(
        states(&world),
        [AppState::Accepted, AppState::Resuming, AppState::Accepted, AppState::Running]
    );
}

#[test]
fn a_hard_gang_that_never_fits_fails_and_is_forgotten() {
    let mut world = submitted(3, |application| application.hard_gang = true);
    world.wait(60);
    assert_eq!(states(&world), [AppState::Accepted, AppState::Failing, AppState::Failed]);
    let counts = world.engine.object_counts();
    assert_eq!((counts.pods, counts.applications, counts.gangs), (0, 0, 0));
}

#[test]
fn with_no_placeholder_that_could_fit_the_clock_never_starts() {
    let mut world = submitted(1, |application| application.hard_gang = true);
    world.wait(3_600);
    assert_eq!(states(&world), [AppState::Accepted]);
}

#[test]
fn a_completed_application_leaves_no_gang_behind() {
    let mut world = submitted(4, |_| {});
    world.release("job".into(), Name::default(), ReleaseKind::Stopped);
    world.wait(30);
    assert_eq!(
        (states(&world).pop(), world.engine.object_counts().gangs),
        (Some(AppState::Completed), 0)
    );
}

#[test]
fn an_application_recovered_with_only_placeholders_is_accepted_until_a_member_runs() {
    for placeholder_ask in [Resources::default(), cores(2), cores(4)] {
        let mut world = World::si([queue("q", 0, 8)]);
        world.node("n1", 8);
        world.application(Application { placeholder_ask, ..application("job", "q") });
        world.add(member("placeholder", 2).extras(|extras| extras.placeholder = true).on("n1"));
        world.settle();
        assert_eq!(states(&world), [AppState::Accepted]);
        world.add(member("worker", 2).on("n1"));
        world.settle();
        assert_eq!(states(&world), [AppState::Accepted, AppState::Running]);
    }
}
