//! What a kind of claim must say of itself, to be readied before a bind.

use smol_str::SmolStr;

use crate::backend::Write;
use crate::machine::cache::{Cache, Key};
use crate::objects::Node;

/// One claim of a pod in `namespace`. It is readied by one write, and then by waiting.
pub(super) trait Step: Send {
    fn claim(&self, namespace: &SmolStr) -> Key;

    /// The objects besides the claim whose change may change its progress.
    fn also_reads(&self, namespace: &str, cache: &Cache) -> Vec<Key>;

    fn progress(&self, namespace: &str, node: &Node, cache: &Cache) -> Progress;

    /// Words the failure when the request was made, and someone has undone it.
    fn turned_down(&self) -> String;
}

/// `seen` is the version of the object that carries the request.
pub(super) enum Progress {
    Unrequested {
        seen: SmolStr,
        write: Box<Write>,
    },
    Requested {
        seen: SmolStr,
    },
    /// It depends on an object that the watch has not shown yet.
    Unseen,
    Ready,
    /// The cluster has changed under the decision. The core has been told how.
    Overtaken,
}
