//! YAML as a tree that remembers positions, with aliases and merge keys resolved.
//!
//! Deserialising with serde would stop at the first error, and users want them all at once.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde_saphyr::granit_parser::{Event, Marker, Parser, ScalarStyle};

use super::MAX_BYTES;
use super::problem::{Position, Report, quote};

/// A queue takes two levels, so this is beyond the deepest tree allowed.
const MAX_DEPTH: usize = 80;

/// About the size of the text with every alias written out.
const MAX_WEIGHT: usize = 2 * MAX_BYTES;

const NODE_WEIGHT: usize = 8;

#[derive(Clone)]
pub(super) struct Node {
    pub(super) at: Position,
    pub(super) value: Value,
    weight: usize,
    height: usize,
}

#[derive(Clone)]
pub(super) enum Value {
    Null,
    /// As it was written: what it means depends on the key.
    Scalar(Rc<str>),
    List(Rc<[Node]>),
    Map(Rc<[Pair]>),
}

#[derive(Clone)]
pub(super) struct Pair {
    pub(super) key: Rc<str>,
    pub(super) at: Position,
    pub(super) value: Node,
}

impl Node {
    pub(super) fn get(&self, key: &str) -> Option<&Node> {
        let Value::Map(pairs) = &self.value else { return None };
        pairs.iter().find(|pair| *pair.key == *key).map(|pair| &pair.value)
    }

    pub(super) fn as_str(&self) -> Option<&str> {
        if let Value::Scalar(text) = &self.value { Some(text) } else { None }
    }

    pub(super) fn is_empty_map(&self) -> bool {
        matches!(&self.value, Value::Map(pairs) if pairs.is_empty())
    }

    pub(super) fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }
}

/// A list or a map whose end has not come yet.
struct Open {
    at: Position,
    anchor: usize,
    items: Vec<Node>,
}

type Fatal = (Position, String);

/// The documents that are not empty. After a syntax error there are none.
pub(super) fn parse(text: &str, report: &mut Report) -> Vec<Node> {
    build(text, report).unwrap_or_else(|(at, message)| {
        report.error(at, message);
        Vec::new()
    })
}

fn build(text: &str, report: &mut Report) -> Result<Vec<Node>, Fatal> {
    if text.len() > MAX_BYTES {
        return Err((Position::START, format!("the file is over {} MiB", MAX_BYTES >> 20)));
    }
    // The parser would take this for the end of the file.
    if let Some((before, _)) = text.split_once('\0') {
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        let at = Position { line: before.split('\n').count(), column };
        return Err((at, "a NUL character: the file is damaged, or is not text".to_owned()));
    }
    let (mut documents, mut open) = (Vec::new(), Vec::<Open>::new());
    let mut anchors = BTreeMap::<usize, Node>::new();
    let mut total_weight = 0;
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|e| syntax_error(text, e.marker(), &e.info()))?;
        let at = position(&span.start);
        let (node, anchor) = match event {
            Event::Scalar(text, style, anchor, _) => {
                let null = style == ScalarStyle::Plain
                    && matches!(&*text, "" | "~" | "null" | "Null" | "NULL");
                let weight = NODE_WEIGHT + text.len();
                total_weight += weight;
                let value = if null { Value::Null } else { Value::Scalar(text.into()) };
                (Node { at, value, weight, height: 0 }, anchor)
            }
            Event::Alias(anchor) => {
                let endless = || (at, "this alias is inside the anchor that it names".to_owned());
                let node = anchors.get(&anchor).ok_or_else(endless)?.clone();
                total_weight += node.weight;
                (Node { at, ..node }, 0)
            }
            Event::UnresolvedAlias(name) => {
                return Err((at, format!("there is no anchor {}", quote(&name))));
            }
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                total_weight += NODE_WEIGHT;
                open.push(Open { at, anchor, items: Vec::new() });
                if open.len() > MAX_DEPTH {
                    return Err(too_deep(at));
                }
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(Open { at, anchor, items }) = open.pop() else { continue };
                let weight = NODE_WEIGHT + items.iter().map(|item| item.weight).sum::<usize>();
                let height = 1 + items.iter().map(|item| item.height).max().unwrap_or(0);
                let value = match event {
                    Event::MappingEnd => Value::Map(pairs(&items, report).into()),
                    _ => Value::List(items.into()),
                };
                (Node { at, value, weight, height }, anchor)
            }
            _ => continue,
        };
        if node.height > MAX_DEPTH {
            return Err(too_deep(at));
        }
        if total_weight > MAX_WEIGHT {
            let limit = MAX_WEIGHT >> 20;
            return Err((
                at,
                format!("with its aliases written out, the file is over {limit} MiB"),
            ));
        }
        if anchor != 0 {
            anchors.insert(anchor, node.clone());
        }
        match open.last_mut() {
            Some(parent) => parent.items.push(node),
            None => documents.extend(Some(node).filter(|document| !document.is_null())),
        }
    }
    Ok(documents)
}

/// Pairs up keys and values. A map's own keys win over those that `<<` merges in.
fn pairs(items: &[Node], report: &mut Report) -> Vec<Pair> {
    let (mut pairs, mut merged, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
    for [key, value] in items.as_chunks().0 {
        match (&key.value, &value.value) {
            (Value::Scalar(name), Value::List(sources)) if **name == *"<<" => {
                merged.extend(&**sources)
            }
            (Value::Scalar(name), _) if **name == *"<<" => merged.push(value),
            (Value::Scalar(name), _) if seen.insert(name.clone()) => {
                pairs.push(Pair { key: name.clone(), at: key.at, value: value.clone() });
            }
            (Value::Scalar(name), _) => {
                let hint = if **name == *"name" { "; is a `-` missing before it?" } else { "" };
                report.error(key.at, format!("the key {} is given twice{hint}", quote(name)));
            }
            _ => report
                .error(key.at, "a key must be plain text; is this a template, not yet rendered?"),
        }
    }
    for source in merged {
        match &source.value {
            Value::Map(more) => {
                pairs.extend(more.iter().filter(|p| seen.insert(p.key.clone())).cloned())
            }
            _ => report.error(source.at, "`<<` merges maps, and this is not one"),
        }
    }
    pairs
}

fn position(marker: &Marker) -> Position {
    Position { line: marker.line().max(1), column: marker.col() + 1 }
}

fn too_deep(at: Position) -> Fatal {
    (at, format!("the file is nested over {MAX_DEPTH} levels deep"))
}

fn syntax_error(text: &str, marker: &Marker, cause: &str) -> Fatal {
    let at = position(marker);
    let line = text.lines().nth(at.line - 1).unwrap_or_default();
    let hint = if line.trim_start_matches(' ').starts_with('\t') {
        "; indent with spaces, not tabs"
    } else if line.contains('\u{a0}') {
        "; this line has no-break spaces where plain ones are needed"
    } else if line.trim_end().ends_with(" *") || line.contains("[*]") {
        "; write a wildcard in quotes, as '*'"
    } else {
        ""
    };
    (at, format!("this is not valid YAML: {cause}{hint}"))
}
