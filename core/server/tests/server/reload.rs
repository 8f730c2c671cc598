//! Changing the queue file under a running cluster.

use berth_proto::berth::v1 as pb;
use berth_proto::berth::v1::update::Update;
use berth_server::{Core, Options};
use tonic::Code;

use crate::support::manager::Manager;
use crate::support::shim::{Replies, Shim, batch, complete, hello, node, only, pending};
use crate::support::{
    TWO_PARTITIONS, application, ask, assert_status, core, eventually, failure, team_limited_to,
};

fn configure(queues: &str) -> Update {
    Update::Configure(pb::Configure { queues: queues.into() })
}

fn error_of(replies: &Replies) -> String {
    only!(replies, Configured).remove(0).error
}

#[tokio::test]
async fn the_cores_file_is_followed_by_the_clients_that_bring_none() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("queues.yaml");
    std::fs::write(&path, team_limited_to(1)).unwrap();
    let options = Options { queues: Some(path.clone()), ..Options::default() };
    let core = Core::start(options).await.unwrap();
    let mut rm = Manager::ready(&core, "rm", 99).await;
    let mut follower = Shim::ready(&core, hello("follower"), 99).await;
    let own_file = pb::Hello { queues: team_limited_to(1), ..hello("independent") };
    let mut independent = Shim::ready(&core, own_file, 99).await;
    rm.ask(vec![ask("a", "app", 10), ask("never", "app", 50)]);
    independent.tell([pending("a", 10)]).await;

    let misnamed = "partitions: [{name: default, queues: [{name: 'a b'}]}]";
    for (text, cause) in [(misnamed, "a b"), ("", "has become empty")] {
        std::fs::write(&path, text).unwrap();
        eventually(cause, async || {
            let mut events = only!(follower.tell([]).await, Event).into_iter();
            events.find(|it| it.reason == "ConfigurationRefused" && it.note.contains(cause))
        })
        .await;
        rm.assert_quiet().await;
    }

    std::fs::write(&path, team_limited_to(10)).unwrap();
    assert_eq!(rm.placed(1).await, ["a@n1"]);
    assert_eq!(independent.tell([]).await.placed(), [""; 0]);
}

#[tokio::test]
async fn a_core_does_not_start_on_a_bad_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "partitions:\n- name: default\n  quues: []\n").unwrap();
    let options = Options { queues: Some(file.path().into()), ..Options::default() };
    let error = Core::start(options).await.err().unwrap().to_string();
    assert!(error.contains(file.path().to_str().unwrap()) && error.contains("quues"), "{error}");
}

#[tokio::test]
async fn a_session_replaces_its_file_in_order_and_keeps_the_last_good_one() {
    let core = core().await;
    let limited = pb::Hello { queues: team_limited_to(1), ..hello("east") };
    let mut shim = Shim::ready(&core, limited, 9).await;
    let refused = shim.tell([configure("partitions: 3"), pending("a", 2)]).await;
    assert_ne!(error_of(&refused), "");
    assert_eq!(only!(refused, Waiting)[0].reason(), pb::waiting::Reason::QuotaExceeded);

    let accepted = shim.tell([configure(&team_limited_to(2))]).await;
    assert_eq!((error_of(&accepted), accepted.placed()), (String::new(), vec!["a@n1".into()]));
}

#[tokio::test]
async fn a_reload_adds_and_removes_partitions() {
    let core = core().await;
    let mut shim = Shim::ready(&core, hello("east"), 9).await;
    let in_gpu = || {
        let app = Update::AddApplication(application("app"));
        let state = batch([node("fast", 4), app, complete(), pending("a", 1)]);
        pb::Batch { partition: "gpu".into(), ..state }
    };
    shim.tell([configure(TWO_PARTITIONS)]).await;
    assert_eq!(shim.exchange(in_gpu()).await.placed(), ["a@fast"]);

    shim.tell([configure("")]).await;
    let rejections = shim.exchange(in_gpu()).await.rejections();
    assert!(rejections[0].1.contains("no partition gpu"), "{rejections:?}");
    assert_eq!(shim.tell([pending("b", 1)]).await.placed(), ["b@n1"]);

    shim.send(batch([configure(TWO_PARTITIONS)]));
    assert_status(&failure(&mut shim.replies).await, Code::Unavailable, "replay");
}
