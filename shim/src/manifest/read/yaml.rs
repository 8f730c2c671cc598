//! YAML as trees that remember their lines. A `List` is handed over item by item, so that a
//! large dump is never one tree.

use std::borrow::Cow;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, ScanError};

use super::Fault;

/// The schemas in large CustomResourceDefinitions reach about half of this.
const MAX_DEPTH: usize = 128;
/// About the bytes that a file's aliases may stand for.
const MAX_ALIASED_WEIGHT: usize = 256 << 20;
const NODE_WEIGHT: usize = 16;
/// Up to this many keys, comparing each with the others beats hashing them.
const FEW_KEYS: usize = 16;

#[derive(Clone)]
pub(super) struct Node<'a> {
    pub line: usize,
    pub value: Value<'a>,
    weight: usize,
    height: usize,
}

#[derive(Clone)]
pub(super) enum Value<'a> {
    Null,
    /// Unquoted: it is a string, a number or a boolean, as its field requires.
    Plain(Cow<'a, str>),
    Quoted(Cow<'a, str>),
    List(Rc<[Node<'a>]>),
    Map(Rc<[(Cow<'a, str>, Node<'a>)]>),
}

impl<'a> Node<'a> {
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Value::Map(entries) = &self.value else { return None };
        entries.iter().find(|(other, _)| other == key).map(|(_, value)| value)
    }

    fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Plain(text) | Value::Quoted(text) => Some(text),
            _ => None,
        }
    }
}

/// A list or a mapping whose end has not come yet.
struct Open<'a> {
    line: usize,
    anchor: usize,
    is_map: bool,
    children: Vec<Node<'a>>,
}

/// Calls `each` with every document that is not empty, and before that with those of its `items`
/// that name their kind.
pub(super) fn parse<'a>(text: &'a str, mut each: impl FnMut(&Node<'a>)) -> Result<(), Fault> {
    let mut open = Vec::<Open>::new();
    let mut anchors = HashMap::<usize, Node>::default();
    let mut aliased = 0;
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| syntax_error(text, &error))?;
        let line = span.start.line().max(1);
        let (node, anchor) = match event {
            Event::Scalar(text, style, anchor, _) => (scalar(text, style, line), anchor),
            Event::Alias(anchor) => {
                let endless = || Fault::at(line, "this alias is inside the anchor that it names");
                let node = anchors.get(&anchor).ok_or_else(endless)?.clone();
                aliased += node.weight;
                if aliased > MAX_ALIASED_WEIGHT {
                    let limit = MAX_ALIASED_WEIGHT >> 20;
                    return Err(Fault::at(line, format!("aliases stand for over {limit} MiB")));
                }
                (node, 0)
            }
            Event::UnresolvedAlias(name) => {
                return Err(Fault::at(line, format!("there is no anchor {name:.64?}")));
            }
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                let is_map = matches!(event, Event::MappingStart(..));
                open.push(Open { line, anchor, is_map, children: Vec::new() });
                check_depth(open.len(), line)?;
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(collection) = open.pop() else { continue };
                let anchor = collection.anchor;
                (close(collection)?, anchor)
            }
            _ => continue,
        };
        check_depth(open.len() + node.height, line)?;
        if anchor != 0 {
            anchors.insert(anchor, node.clone());
        }
        match open.as_mut_slice() {
            [] if matches!(node.value, Value::Null) => {}
            [] => each(&node),
            [root, list] if is_items(root, list) && node.get("kind").is_some() => each(&node),
            [.., parent] => parent.children.push(node),
        }
    }
    Ok(())
}

fn is_items(root: &Open, list: &Open) -> bool {
    let key = root.children.last().filter(|_| root.is_map && root.children.len() % 2 == 1);
    !list.is_map && key.and_then(Node::text) == Some("items")
}

fn scalar(text: Cow<'_, str>, style: ScalarStyle, line: usize) -> Node<'_> {
    let weight = NODE_WEIGHT + text.len();
    let value = match (style, &*text) {
        (ScalarStyle::Plain, "" | "~" | "null" | "Null" | "NULL") => Value::Null,
        (ScalarStyle::Plain, _) => Value::Plain(text),
        _ => Value::Quoted(text),
    };
    Node { line, value, weight, height: 0 }
}

fn close(Open { line, is_map, children, .. }: Open<'_>) -> Result<Node<'_>, Fault> {
    let weight = NODE_WEIGHT + children.iter().map(|child| child.weight).sum::<usize>();
    let height = 1 + children.iter().map(|child| child.height).max().unwrap_or(0);
    let value = if is_map { mapping(children)? } else { Value::List(children.into()) };
    Ok(Node { line, value, weight, height })
}

/// Pairs up keys and values. A mapping's own keys win over those that `<<` merges in.
fn mapping(children: Vec<Node<'_>>) -> Result<Value<'_>, Fault> {
    let (mut entries, mut merged) = (Vec::with_capacity(children.len() / 2), Vec::new());
    let (has_many, mut seen) = (children.len() / 2 > FEW_KEYS, HashSet::default());
    let mut children = children.into_iter();
    while let (Some(key), Some(value)) = (children.next(), children.next()) {
        let name = match key.value {
            Value::Plain(name) if name == "<<" => {
                match value.value {
                    Value::List(sources) => merged.extend(sources.iter().cloned()),
                    _ => merged.push(value),
                }
                continue;
            }
            Value::Plain(name) | Value::Quoted(name) => name,
            _ => {
                let cause = "a key must be text; is this a template that is not rendered yet?";
                return Err(Fault::at(key.line, cause));
            }
        };
        let is_repeated = match has_many {
            true => !seen.insert(name.clone()),
            false => entries.iter().any(|(other, _)| *other == name),
        };
        if is_repeated {
            let hint = match &*name {
                "apiVersion" | "kind" => "; is a `---` missing before it?",
                _ => "",
            };
            return Err(Fault::at(key.line, format!("the key `{name:.64}` is given twice{hint}")));
        }
        entries.push((name, value));
    }
    if !merged.is_empty() {
        seen.extend(entries.iter().map(|(name, _)| name.clone()));
    }
    for source in merged {
        let Value::Map(more) = source.value else {
            return Err(Fault::at(source.line, "`<<` merges mappings, and this is not one"));
        };
        entries.extend(more.iter().filter(|(name, _)| seen.insert(name.clone())).cloned());
    }
    Ok(Value::Map(entries.into()))
}

fn check_depth(depth: usize, line: usize) -> Result<(), Fault> {
    match depth > MAX_DEPTH {
        true => Err(Fault::at(line, format!("the nesting is over {MAX_DEPTH} levels deep"))),
        false => Ok(()),
    }
}

fn syntax_error(text: &str, error: &ScanError) -> Fault {
    let number = error.marker().line().max(1);
    let line = text.lines().nth(number - 1).unwrap_or_default();
    let hint = if line.trim_start_matches(' ').starts_with('\t') {
        "; indent with spaces, not tabs"
    } else if line.contains('\u{a0}') {
        "; this line has no-break spaces where plain ones are needed"
    } else if line.starts_with("```") {
        "; remove the Markdown fence"
    } else if line.contains("{{") {
        "; is this a template that is not rendered yet?"
    } else {
        ""
    };
    Fault::at(number, format!("this is not valid YAML: {}{hint}", error.info()))
}
