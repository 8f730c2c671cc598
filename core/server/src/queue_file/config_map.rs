//! A queue file that is still inside its ConfigMap.

use berth_text::yaml::{Node, Value};

use super::problem::{Origin, Position, Report};

const KEY: &str = "queues.yaml";

/// Whether these are Kubernetes objects.
pub(super) fn is_manifest(documents: &[Node]) -> bool {
    documents.iter().any(|document| document.get("kind").is_some())
        && documents.iter().all(|document| document.get("partitions").is_none())
}

/// The text of the one `queues.yaml` among the objects. Later problems are placed within it.
pub(super) fn unwrap(text: &str, documents: &[Node], report: &mut Report) -> String {
    let objects = documents.iter().flat_map(|document| match document.get("items") {
        Some(Node { value: Value::List(items), .. }) => &**items,
        _ => std::slice::from_ref(document),
    });
    let files: Vec<&Node> = objects.filter_map(|object| object.get("data")?.get(KEY)).collect();
    let (at, message) = match files.as_slice() {
        [] => (
            Position::START,
            format!("this is a manifest with no ConfigMap that has `{KEY}` in its `data`"),
        ),
        [_, second, ..] => {
            (second.at, format!("this is a second `{KEY}`; give one ConfigMap at a time"))
        }
        [file] => match file.as_str() {
            Some(inner) => {
                report.origin = origin(text, file.at, inner);
                return inner.to_owned();
            }
            None => (file.at, format!("`{KEY}` must be text; start it with `{KEY}: |`")),
        },
    };
    report.error(at, message);
    String::new()
}

/// Finds the block by its first line, which is at `at` or just after it.
fn origin(text: &str, at: Position, inner: &str) -> Origin {
    let block = || {
        let (blanks, first) =
            inner.lines().enumerate().find(|(_, line)| !line.trim().is_empty())?;
        let mut nearby = (1usize..).zip(text.lines()).skip(at.line - 1).take(blanks + 2);
        nearby.find_map(|(line, written)| {
            let indent = written.strip_suffix(first).filter(|indent| indent.trim().is_empty())?;
            Some(Position { line: line.checked_sub(blanks)?, column: indent.len() + 1 })
        })
    };
    block().map_or(Origin::String(at), Origin::Block)
}
