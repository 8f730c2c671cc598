//! Typed reading of the tree. A value of the wrong type is reported and then counts as absent.

use berth_text::yaml::{Node, Pair, Value};

use super::problem::{Position, Report, closest, quote};

/// A value read from the file, and where it was.
#[derive(Clone, Copy)]
pub(super) struct Located<T> {
    pub(super) at: Position,
    pub(super) value: T,
}

/// A map whose keys have been checked.
pub(super) struct Fields<'a> {
    pub(super) at: Position,
    pairs: &'a [Pair<'a>],
}

impl<'a> Fields<'a> {
    /// Checks a map's keys. `what` names the map in messages, as in `a queue`.
    pub(super) fn new(
        node: &'a Node<'a>,
        what: &str,
        keys: &[&str],
        report: &mut Report,
    ) -> Option<Self> {
        let Value::Map(pairs) = &node.value else {
            let (keys, found) = (keys.join(", "), describe(node));
            report.error(node.at, format!("{what} must be a map (of {keys}), not {found}"));
            return None;
        };
        for pair in pairs.iter().filter(|pair| !keys.contains(&&*pair.key)) {
            let hint = match closest(&pair.key, keys) {
                _ if pair.key.contains('\u{a0}') => "it has no-break spaces in it".to_owned(),
                Some(meant) => format!("did you mean `{meant}`?"),
                None => format!("the keys here are {}", keys.join(", ")),
            };
            report.error(pair.at, format!("unknown key {} in {what}; {hint}", quote(&pair.key)));
        }
        Some(Self { at: node.at, pairs })
    }

    /// Finds a value. A key with no value counts as absent.
    pub(super) fn get(&self, key: &str) -> Option<&'a Node<'a>> {
        self.pair(key).map(|pair| &pair.value).filter(|value| !value.is_null())
    }

    /// Where the key is, or else the map.
    pub(super) fn position(&self, key: &str) -> Position {
        self.pair(key).map_or(self.at, |pair| pair.at)
    }

    /// Reports a missing key, unless a misspelling of it has been reported already.
    pub(super) fn require(&self, key: &str, what: &str, report: &mut Report) {
        let misspelt = |pair: &Pair| *pair.key != *key && closest(&pair.key, &[key]).is_some();
        if self.get(key).is_none() && !self.pairs.iter().any(misspelt) {
            report.error(self.position(key), format!("{what} needs `{key}`"));
        }
    }

    pub(super) fn section(&self, key: &str, keys: &[&str], report: &mut Report) -> Option<Self> {
        Self::new(self.get(key)?, &format!("`{key}`"), keys, report)
    }

    pub(super) fn text(&self, key: &str, report: &mut Report) -> Option<Located<&'a str>> {
        text(self.get(key)?, &format_args!("`{key}`"), report)
    }

    pub(super) fn flag(&self, key: &str, report: &mut Report) -> Option<bool> {
        let Located { at, value } = self.text(key, report)?;
        match value.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "y" => Some(true),
            "false" | "no" | "off" | "n" => Some(false),
            _ => {
                report.error(at, format!("`{key}` must be true or false, not {}", quote(value)));
                None
            }
        }
    }

    /// Reads a whole number: zero if absent, and `None` if it is wrong.
    pub(super) fn count(&self, key: &str, report: &mut Report) -> Option<u64> {
        if self.get(key).is_none() {
            return Some(0);
        }
        let Located { at, value } = self.text(key, report)?;
        let count = value.parse().ok();
        if count.is_none() {
            report.error(at, format!("`{key}` must be a whole number, not {}", quote(value)));
        }
        count
    }

    pub(super) fn list(&self, key: &str, max: usize, report: &mut Report) -> &'a [Node<'a>] {
        let Some(node) = self.get(key) else { return &[] };
        match &node.value {
            Value::List(items) if items.len() <= max => return items,
            Value::List(_) => report.error(node.at, format!("`{key}` has over {max} entries")),
            _ => {
                let found = describe(node);
                report.error(
                    node.at,
                    format!("`{key}` must be a list, each entry after a `-`, not {found}"),
                );
            }
        }
        &[]
    }

    pub(super) fn names(&self, key: &str, report: &mut Report) -> Vec<Located<&'a str>> {
        let items = self.list(key, usize::MAX, report);
        items
            .iter()
            .filter_map(|item| text(item, &format_args!("an entry of `{key}`"), report))
            .collect()
    }

    /// A map with keys of the user's choice and single values.
    pub(super) fn table(
        &self,
        key: &str,
        report: &mut Report,
    ) -> Vec<(Located<&'a str>, Located<&'a str>)> {
        /// Every queue below inherits properties and bounds, so their number must stay small.
        const MAX_ENTRIES: usize = 256;
        let Some(node) = self.get(key) else { return Vec::new() };
        let pairs = match &node.value {
            Value::Map(pairs) if pairs.len() <= MAX_ENTRIES => &**pairs,
            Value::Map(_) => {
                report.error(node.at, format!("`{key}` has over {MAX_ENTRIES} entries"));
                &[]
            }
            _ => {
                let found = describe(node);
                report
                    .error(node.at, format!("`{key}` must be a map of `name: value`, not {found}"));
                &[]
            }
        };
        let entry = |pair: &'a Pair<'a>| {
            let value = match pair.value.value {
                Value::Null => Located { at: pair.at, value: "" },
                _ => text(&pair.value, &quote(&pair.key), report)?,
            };
            Some((Located { at: pair.at, value: &*pair.key }, value))
        };
        pairs.iter().filter_map(entry).collect()
    }

    fn pair(&self, key: &str) -> Option<&'a Pair<'a>> {
        self.pairs.iter().find(|pair| *pair.key == *key)
    }
}

fn text<'a>(
    node: &'a Node<'a>,
    what: &dyn std::fmt::Display,
    report: &mut Report,
) -> Option<Located<&'a str>> {
    if node.as_str().is_none() {
        report.error(node.at, format!("{what} must be a single value, not {}", describe(node)));
    }
    Some(Located { at: node.at, value: node.as_str()? })
}

fn describe(node: &Node) -> String {
    match &node.value {
        Value::Null => "nothing".to_owned(),
        Value::Plain(text) | Value::Quoted(text) => quote(text),
        Value::List(_) => "a list".to_owned(),
        Value::Map(_) => "a map".to_owned(),
    }
}
