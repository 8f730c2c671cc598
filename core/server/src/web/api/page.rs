//! Paging and search, the same on every list.

use serde::Serialize;

use crate::web::request::{Call, Failure};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 10_000;

#[derive(Serialize)]
pub(super) struct Page<T> {
    pub(super) items: Vec<T>,
    /// Over all pages.
    pub(super) total: usize,
    #[serde(rename = "continue")]
    pub(super) next: Option<String>,
}

pub(super) struct Paging<'a> {
    pub(super) limit: usize,
    call: &'a Call,
}

impl<'a> Paging<'a> {
    pub(super) fn of(call: &'a Call) -> Result<Self, Failure> {
        match call.number("limit")?.unwrap_or(DEFAULT_LIMIT) {
            0 => Err(Failure::bad_request("limit must be above zero")),
            limit => Ok(Self { limit: limit.min(MAX_LIMIT), call }),
        }
    }

    /// Sorts by a unique namespace and name, and goes on after the last one given. Items that
    /// come and go between two pages therefore hide or repeat no other.
    pub(super) fn by_name<S, T>(
        &self,
        mut all: Vec<S>,
        name: impl Fn(&S) -> (&str, &str),
        show: impl FnMut(S) -> T,
    ) -> Result<Page<T>, Failure> {
        let total = all.len();
        if let Some(token) = self.call.get("continue") {
            let last = read_token(token).ok_or_else(foreign_token)?;
            all.retain(|item| name(item) > last);
        }
        let more = all.len() > self.limit;
        if more {
            all.select_nth_unstable_by(self.limit, |a, b| name(a).cmp(&name(b)));
            all.truncate(self.limit);
        }
        all.sort_unstable_by(|a, b| name(a).cmp(&name(b)));
        let next = all.last().filter(|_| more).map(&name);
        let next = next.map(|(namespace, name)| format!("{}.{namespace}{name}", namespace.len()));
        Ok(Page { items: all.into_iter().map(show).collect(), total, next })
    }

    /// Keeps the order given.
    pub(super) fn by_position<S, T>(
        &self,
        all: Vec<S>,
        show: impl FnMut(S) -> T,
    ) -> Result<Page<T>, Failure> {
        let (total, start) = (all.len(), self.position()?.unwrap_or(0));
        let end = start.saturating_add(self.limit);
        let items = all.into_iter().skip(start).take(self.limit).map(show).collect();
        Ok(Page { items, total, next: (end < total).then(|| end.to_string()) })
    }

    pub(super) fn position(&self) -> Result<Option<usize>, Failure> {
        self.call.number("continue").map_err(|_| foreign_token())
    }
}

fn read_token(token: &str) -> Option<(&str, &str)> {
    let (length, both) = token.split_once('.')?;
    both.split_at_checked(length.parse().ok()?)
}

fn foreign_token() -> Failure {
    Failure::bad_request("continue did not come from a page of this list")
}

/// The words of `q`. Each must occur in one of an item's texts, in any letter case.
pub(super) struct Search(Vec<String>);

impl Search {
    const MAX_WORDS: usize = 8;

    pub(super) fn of(call: &Call) -> Result<Self, Failure> {
        // A slash parts words too, so that NAMESPACE/POD finds the pod.
        let words = call.text("q").split(|it: char| it.is_whitespace() || it == '/');
        let words = Vec::from_iter(words.filter(|word| !word.is_empty()).map(str::to_owned));
        if words.len() > Self::MAX_WORDS {
            return Err(Failure::bad_request(format!("q has over {} words", Self::MAX_WORDS)));
        }
        Ok(Self(words))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn finds<'t>(&self, texts: impl IntoIterator<Item = &'t str> + Clone) -> bool {
        self.0.iter().map(String::as_bytes).all(|word| {
            let texts = texts.clone().into_iter();
            texts
                .flat_map(|it| it.as_bytes().windows(word.len()))
                .any(|it| it.eq_ignore_ascii_case(word))
        })
    }
}

/// Whether `path` is the queue that the request names, or below it. With none named, any is.
pub(super) fn in_queue(call: &Call, path: &str) -> bool {
    let named =
        |top: &str| crate::web::totals::lineage(path).any(|it| it.eq_ignore_ascii_case(top));
    call.get("queue").is_none_or(named)
}
