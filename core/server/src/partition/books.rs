//! The answer to an audit.

use berth_engine::Engine;
use berth_proto::berth::v1 as pb;
use berth_proto::berth::v1::reply::Reply;

pub(super) fn of(_engine: &Engine) -> Vec<Reply> {
    let _ = pb::Books::default();
    Vec::new() // SKELETON: waits for Engine::books
}
