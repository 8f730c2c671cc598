//! The ways of reaching a scheduler. Each takes the same commands and brings the same news.

pub(crate) mod kube;
pub(crate) mod messages;
mod queue_file;
pub(crate) mod session;
pub(crate) mod si;

use std::ops::Range;
use std::time::Instant;

use anyhow::Result;
use tokio::sync::mpsc;

use crate::check::Entry;

pub(crate) use self::queue_file::queue_file;

pub(crate) enum Command {
    Submit(Range<u32>),
    /// These running pods have finished.
    End(Vec<u32>),
    /// Answered by [`News::Settled`] once the scheduler has done all that it can for now.
    Settle,
}

pub(crate) enum News {
    Fact(Entry),
    Rejected {
        ask: u32,
        reason: String,
    },
    /// The ask's `Scheduled` event.
    Event(u32),
    Settled,
}

/// What arrived together, and when. An empty one shows that the scheduler is alive.
pub(crate) type Bulletin = Result<(Instant, Vec<News>)>;

/// The channels are bounded by the plan: an ask causes a fixed number of commands and of news.
pub(crate) struct Link {
    commands: Box<dyn Fn(Command)>,
    pub(crate) news: mpsc::UnboundedReceiver<Bulletin>,
    /// Whether [`Command::Settle`] is answered.
    pub(crate) settles: bool,
    /// Whether events come apart from allocations, and are worth waiting for.
    pub(crate) reports_events: bool,
}

impl Link {
    /// Sends a command. A link that has failed drops it, and its news says why.
    pub(crate) fn send(&self, command: Command) {
        (self.commands)(command);
    }
}
