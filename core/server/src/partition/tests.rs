use berth_proto::berth::v1 as pb;
use berth_proto::berth::v1::reply::Reply;
use berth_proto::berth::v1::update::Update;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status, Streaming};

use super::Command;
use crate::{Core, Options};

struct Session(mpsc::UnboundedSender<pb::Batch>, Streaming<pb::Replies>);

impl Session {
    async fn open(core: &Core, cluster: &str) -> Self {
        let (batches, outgoing) = mpsc::unbounded_channel();
        let hello = Some(pb::Hello { cluster_id: cluster.into(), ..Default::default() });
        batches.send(pb::Batch { hello, ..Default::default() }).unwrap();
        let mut sessions = core.address().connect().await.unwrap().sessions();
        let replies = sessions.open(UnboundedReceiverStream::new(outgoing)).await.unwrap();
        let mut session = Self(batches, replies.into_inner());
        session.sync().await.unwrap();
        session
    }

    /// Only a running engine answers.
    async fn sync(&mut self) -> Result<(), Status> {
        let updates = vec![pb::Update { update: Some(Update::Sync(pb::Sync::default())) }];
        let _ = self.0.send(pb::Batch { updates, ..Default::default() });
        loop {
            let replies = self.1.message().await?.expect("the session stays open").replies;
            if replies.iter().any(|it| matches!(it.reply, Some(Reply::Synced(_)))) {
                return Ok(());
            }
        }
    }
}

#[tokio::test]
async fn an_engines_panic_ends_only_its_own_session_which_can_start_again() {
    let core = Core::start(Options::default()).await.unwrap();
    let mut doomed = Session::open(&core, "doomed").await;
    let mut bystander = Session::open(&core, "bystander").await;
    let cluster = core.shared.registry.get("doomed").unwrap();
    cluster.partition("default").unwrap().send(Command::Panic).await;

    let failure = doomed.sync().await.unwrap_err();
    assert_eq!(failure.code(), Code::Internal);
    assert!(failure.message().contains("partition default failed"), "{failure:?}");
    bystander.sync().await.unwrap();
    Session::open(&core, "doomed").await;
}
