//! One object's text, be it JSON or YAML.

use std::cell::Cell;

use berth_text::yaml::{self, Node, Value};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::Fault;
use super::typed::Typed;
use crate::objects::{Kind, Object};

const MAX_ALIASED_BYTES: usize = 256 << 20;

#[derive(Clone, Copy)]
pub(super) enum Document<'t, 'a> {
    Json(&'a str, &'t Lines<'a>),
    Yaml(&'t Node<'a>),
}

/// Finds the lines of parts of a text, in linear time when asked in order.
pub(super) struct Lines<'a> {
    text: &'a str,
    /// An offset and its line.
    last: Cell<(usize, usize)>,
}

impl Lines<'_> {
    fn of(&self, part: &str) -> usize {
        let offset = part.as_ptr().addr() - self.text.as_ptr().addr();
        let (from, line) = Some(self.last.get()).filter(|it| it.0 <= offset).unwrap_or((0, 1));
        let line = line + self.text[from..offset].bytes().filter(|byte| *byte == b'\n').count();
        self.last.set((offset, line));
        line
    }
}

/// Calls `each` with every document of the text.
pub(super) fn parse(text: &str, mut each: impl FnMut(Document)) -> Result<(), Fault> {
    // Files joined with `cat` keep their byte order marks.
    let text = if text.contains('\u{feff}') { &text.replace('\u{feff}', "") } else { text };
    if !is_json(text) {
        return Ok(yaml::parse(text, MAX_ALIASED_BYTES, Err, |node| each(Document::Yaml(&node)))?);
    }
    let lines = Lines { text, last: Cell::new((0, 1)) };
    for value in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        let value = value.map_err(|error| {
            let fault = json_fault(&error, 1);
            Fault { cause: format!("this is not valid JSON: {}", fault.cause), ..fault }
        })?;
        each(Document::Json(value.get(), &lines));
    }
    Ok(())
}

/// Tells JSON, whose first key is quoted and which has no `---` line, from YAML. Stdin has no name
/// to go by, and the YAML parser would hold a whole JSON dump as tokens before it gave the first.
fn is_json(text: &str) -> bool {
    let text = text.trim_start();
    let first = text.trim_start_matches(['{', '[', ' ', '\t', '\r', '\n']);
    text.starts_with(['{', '[']) && first.starts_with(['"', ']', '}']) && !text.contains("\n---")
}

fn json_fault(error: &serde_json::Error, first_line: usize) -> Fault {
    let text = error.to_string();
    let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
    Fault::at(first_line + error.line().saturating_sub(1), cause)
}

impl Document<'_, '_> {
    pub fn line(self) -> usize {
        match self {
            Self::Json(text, lines) => lines.of(text),
            Self::Yaml(node) => node.at.line,
        }
    }

    /// The line of a field such as `spec.containers[0].name`, or of the nearest part of it.
    pub fn line_of(self, field: &str) -> usize {
        let steps = field.split(['.', '[']).map(|step| step.trim_end_matches(']'));
        let mut place = self;
        for step in steps {
            let item = || place.elements()?.get(step.parse::<usize>().ok()?).copied();
            let Some(inner) = place.member(step).or_else(item) else { break };
            place = inner;
        }
        place.line()
    }

    pub fn is_mapping(self) -> bool {
        match self {
            Self::Json(text, _) => text.starts_with('{'),
            Self::Yaml(node) => matches!(node.value, Value::Map(_)),
        }
    }

    pub fn is_null(self) -> bool {
        match self {
            Self::Json(text, _) => text == "null",
            Self::Yaml(node) => node.is_null(),
        }
    }

    /// Gives the items, if it is a list.
    pub fn elements(self) -> Option<Vec<Self>> {
        match self {
            Self::Json(text, lines) => {
                let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
                Some(items.iter().map(|item| Self::Json(item.get(), lines)).collect())
            }
            Self::Yaml(Node { value: Value::List(items), .. }) => {
                Some(items.iter().map(Self::Yaml).collect())
            }
            Self::Yaml(_) => None,
        }
    }

    pub fn member(self, key: &str) -> Option<Self> {
        match self {
            Self::Json(text, lines) => {
                let members: foldhash::HashMap<String, &RawValue> =
                    serde_json::from_str(text).ok()?;
                Some(Self::Json(members.get(key)?.get(), lines))
            }
            Self::Yaml(node) => node.get(key).map(Self::Yaml),
        }
    }

    pub fn decode<T: DeserializeOwned>(self) -> Result<T, Fault> {
        match self {
            Self::Json(text, _) => {
                serde_json::from_str(text).map_err(|it| json_fault(&it, self.line()))
            }
            Self::Yaml(node) => Deserialize::deserialize(Typed(node)),
        }
    }

    pub fn object(self, kind: Kind) -> Result<Object, Fault> {
        match self {
            Self::Json(text, _) => {
                Object::from_json(kind, text).map_err(|it| json_fault(&it, self.line()))
            }
            Self::Yaml(node) => Object::decode(kind, Typed(node)),
        }
    }
}
