//! YAML as trees that remember their places, with aliases and merge keys resolved.
//!
//! serde would stop at a file's first mistake, where users want them all, and would hold a dump of
//! gigabytes as one value, where this hands a `List` over item by item.

use std::borrow::Cow;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use serde_saphyr::granit_parser::{Event, Marker, Parser, ScalarStyle, ScanError};

use crate::{Error, Position, quote};

/// The schemas in large CustomResourceDefinitions reach about half of this.
const MAX_DEPTH: usize = 128;
/// What a node counts for in bytes, besides its text.
const NODE_WEIGHT: usize = 16;
/// Up to this many keys, comparing each with the others beats hashing them.
const FEW_KEYS: usize = 16;
const TEMPLATE_HINT: &str = "; is this a template that is not rendered yet?";

#[derive(Clone)]
pub struct Node<'a> {
    pub at: Position,
    pub value: Value<'a>,
    weight: usize,
    height: usize,
}

#[derive(Clone)]
pub enum Value<'a> {
    Null,
    /// Unquoted: it is a string, a number or a boolean, as its field requires.
    Plain(Cow<'a, str>),
    Quoted(Cow<'a, str>),
    List(Rc<[Node<'a>]>),
    Map(Rc<[Pair<'a>]>),
}

#[derive(Clone)]
pub struct Pair<'a> {
    pub key: Cow<'a, str>,
    /// Where the key is.
    pub at: Position,
    pub value: Node<'a>,
}

impl Node<'_> {
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Value::Map(pairs) = &self.value else { return None };
        pairs.iter().find(|pair| pair.key == key).map(|pair| &pair.value)
    }

    pub fn as_str(&self) -> Option<&str> {
        match &self.value {
            Value::Plain(text) | Value::Quoted(text) => Some(text),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }
}

/// A list or a map whose end has not come yet.
struct Open<'a> {
    at: Position,
    anchor: usize,
    is_map: bool,
    children: Vec<Node<'a>>,
}

/// Calls `each` with every document that is not empty, and before that with those of its `items`
/// that name their kind.
///
/// A bad key is left out and given to `on_bad_key`, which may end the parse by returning it.
pub fn parse<'a>(
    text: &'a str,
    max_aliased_bytes: usize,
    mut on_bad_key: impl FnMut(Error) -> Result<(), Error>,
    mut each: impl FnMut(Node<'a>),
) -> Result<(), Error> {
    // The parser would take this for the end of the file.
    if let Some(at) = Position::of('\0', text) {
        return Err(Error::new(at, "a NUL character: this is not text; save it as UTF-8"));
    }
    let mut open = Vec::<Open>::new();
    let mut anchors = HashMap::<usize, Node>::default();
    let mut aliased = 0;
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| syntax_error(text, &error))?;
        let at = position(&span.start);
        let (node, anchor) = match event {
            Event::Scalar(text, style, anchor, _) => (scalar(text, style, at), anchor),
            Event::Alias(anchor) => {
                let endless = || Error::new(at, "this alias is inside the anchor that it names");
                let node = anchors.get(&anchor).ok_or_else(endless)?.clone();
                aliased += node.weight;
                if aliased > max_aliased_bytes {
                    let limit = max_aliased_bytes >> 20;
                    return Err(Error::new(at, format!("aliases stand for over {limit} MiB")));
                }
                (Node { at, ..node }, 0)
            }
            Event::UnresolvedAlias(name) => {
                return Err(Error::new(at, format!("there is no anchor {}", quote(&name))));
            }
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                let is_map = matches!(event, Event::MappingStart(..));
                open.push(Open { at, anchor, is_map, children: Vec::new() });
                check_depth(open.len(), at)?;
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(Open { at, anchor, is_map, children }) = open.pop() else { continue };
                let weight = NODE_WEIGHT + children.iter().map(|it| it.weight).sum::<usize>();
                let height = 1 + children.iter().map(|it| it.height).max().unwrap_or(0);
                let value = match is_map {
                    true => Value::Map(pairs(children, &mut on_bad_key)?.into()),
                    false => Value::List(children.into()),
                };
                (Node { at, value, weight, height }, anchor)
            }
            _ => continue,
        };
        check_depth(open.len() + node.height, at)?;
        if anchor != 0 {
            anchors.insert(anchor, node.clone());
        }
        match open.as_mut_slice() {
            [] if node.is_null() => {}
            [] => each(node),
            [root, list] if is_items(root, list) && node.get("kind").is_some() => each(node),
            [.., parent] => parent.children.push(node),
        }
    }
    Ok(())
}

fn is_items(root: &Open, list: &Open) -> bool {
    let key = root.children.last().filter(|_| root.is_map && root.children.len() % 2 == 1);
    !list.is_map && key.and_then(Node::as_str) == Some("items")
}

fn scalar(text: Cow<'_, str>, style: ScalarStyle, at: Position) -> Node<'_> {
    let weight = NODE_WEIGHT + text.len();
    let value = match (style, &*text) {
        (ScalarStyle::Plain, "" | "~" | "null" | "Null" | "NULL") => Value::Null,
        (ScalarStyle::Plain, _) => Value::Plain(text),
        _ => Value::Quoted(text),
    };
    Node { at, value, weight, height: 0 }
}

/// Pairs up keys and values. A map's own keys win over those that `<<` merges in.
fn pairs<'a>(
    children: Vec<Node<'a>>,
    on_bad_key: &mut impl FnMut(Error) -> Result<(), Error>,
) -> Result<Vec<Pair<'a>>, Error> {
    let (mut pairs, mut merged) = (Vec::<Pair>::with_capacity(children.len() / 2), Vec::new());
    let (has_many, mut seen) = (children.len() / 2 > FEW_KEYS, HashSet::default());
    let mut children = children.into_iter();
    while let (Some(Node { at, value: key, .. }), Some(value)) = (children.next(), children.next())
    {
        match key {
            Value::Plain(key) if key == "<<" => match value.value {
                Value::List(sources) => merged.extend(sources.iter().cloned()),
                _ => merged.push(value),
            },
            Value::Plain(key) | Value::Quoted(key) => {
                let is_repeated = match has_many {
                    true => !seen.insert(key.clone()),
                    false => pairs.iter().any(|pair| pair.key == key),
                };
                match is_repeated {
                    true => on_bad_key(repeated_key(&key, at))?,
                    false => pairs.push(Pair { key, at, value }),
                }
            }
            _ => on_bad_key(Error::new(at, format!("a key must be text{TEMPLATE_HINT}")))?,
        }
    }
    if !merged.is_empty() {
        seen.extend(pairs.iter().map(|pair| pair.key.clone()));
    }
    for source in merged {
        match source.value {
            Value::Map(more) => {
                pairs.extend(more.iter().filter(|pair| seen.insert(pair.key.clone())).cloned());
            }
            _ => on_bad_key(Error::new(source.at, "`<<` merges maps, and this is not one"))?,
        }
    }
    Ok(pairs)
}

fn repeated_key(key: &str, at: Position) -> Error {
    let hint = match key {
        "apiVersion" | "kind" => "; is a `---` missing before it?",
        "name" => "; is a `-` missing before it?",
        _ => "",
    };
    Error::new(at, format!("the key {} is given twice{hint}", quote(key)))
}

fn position(marker: &Marker) -> Position {
    Position { line: marker.line().max(1), column: marker.col() + 1 }
}

fn check_depth(depth: usize, at: Position) -> Result<(), Error> {
    match depth > MAX_DEPTH {
        true => Err(Error::new(at, format!("the nesting is over {MAX_DEPTH} levels deep"))),
        false => Ok(()),
    }
}

fn syntax_error(text: &str, error: &ScanError) -> Error {
    let at = position(error.marker());
    let line = text.lines().nth(at.line - 1).unwrap_or_default();
    let hint = if line.trim_start_matches(' ').starts_with('\t') {
        "; indent with spaces, not tabs"
    } else if line.contains('\u{a0}') {
        "; this line has no-break spaces where plain ones are needed"
    } else if line.trim_end().ends_with(" *") || line.contains("[*]") {
        "; write a wildcard in quotes, as '*'"
    } else if line.starts_with("```") {
        "; remove the Markdown fence"
    } else if line.contains("{{") {
        TEMPLATE_HINT
    } else {
        ""
    };
    Error::new(at, format!("this is not valid YAML: {}{hint}", error.info()))
}
