//! The answer to an audit.

use berth_engine::Engine;
use berth_proto::berth::v1 as pb;
use berth_proto::berth::v1::reply::Reply;

/// Keeps each message near a megabyte even with the longest names.
const ENTRIES_PER_MESSAGE: usize = 2_048;

pub(super) fn replies(engine: &Engine) -> Vec<Reply> {
    let mut pods = engine
        .pod_nodes()
        .map(|(key, node)| (key.to_string(), node.map(ToString::to_string).unwrap_or_default()))
        .peekable();
    let mut nodes = engine.node_names().map(ToString::to_string).peekable();
    let mut replies = Vec::new();
    loop {
        let books = pb::Books {
            pods: pods.by_ref().take(ENTRIES_PER_MESSAGE).collect(),
            nodes: nodes.by_ref().take(ENTRIES_PER_MESSAGE).collect(),
            more: pods.peek().is_some() || nodes.peek().is_some(),
        };
        let more = books.more;
        replies.push(Reply::Books(books));
        if !more {
            return replies;
        }
    }
}
