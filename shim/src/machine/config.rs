//! Which queue file the core should have: one given as text, or the one in the ConfigMaps.

use std::collections::VecDeque;
use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_proto::berth::v1::{self as pb, update::Update};

use super::cache::Cache;
use super::context::Context;
use crate::objects::{ConfigMap, Kind};

/// Highest precedence first.
pub(crate) const CONFIG_MAPS: [&str; 3] =
    ["berth-configs", "yunikorn-configs", "yunikorn-defaults"];
const MAX_UNZIPPED_BYTES: u64 = 32 << 20;

#[derive(Default)]
pub(super) struct QueueConfig {
    /// `None` while the source cannot be read.
    wanted: Option<String>,
    /// The last that a core accepted.
    in_force: Option<String>,
    /// The last that passed our own check while no core could be asked, as on a standby.
    vetted: Option<String>,
    /// The last offered in this session.
    offered: String,
    unanswered: VecDeque<String>,
    /// The ConfigMap that the file came from.
    pub source: Option<&'static str>,
    /// The last fault that was announced, so that retries do not repeat it.
    announced: String,
}

impl QueueConfig {
    pub fn new(text: String) -> Self {
        Self { wanted: Some(text), ..Self::default() }
    }

    pub fn has_good_file(&self) -> bool {
        self.vetted.is_some() || self.in_force.is_some()
    }

    /// Picks the file to start a session with. A bad edit must not keep a restarted core from scheduling.
    pub fn open(&mut self) -> Option<String> {
        self.unanswered.clear();
        self.offered =
            self.vetted.as_ref().or(self.in_force.as_ref()).or(self.wanted.as_ref())?.clone();
        Some(self.offered.clone())
    }

    pub fn welcomed(&mut self) {
        (self.in_force, self.vetted) = (Some(self.offered.clone()), None);
    }

    pub fn set(&mut self, text: String, cache: &Cache, cx: &mut Context) {
        self.wanted = Some(text);
        self.announced.clear();
        self.vet(cache, cx);
        self.offer(cx);
    }

    /// Checks the file while there is no core to ask. Not before all is listed: a ConfigMap that is
    /// yet to come may outrank the file in hand.
    pub fn vet(&mut self, cache: &Cache, cx: &Context) {
        if !cx.is_live
            && cache.is_complete()
            && let Some((check, text)) = cx.options.check_queues.zip(self.wanted.as_ref())
        {
            match if text.is_empty() { Ok(Vec::new()) } else { check(text) } {
                Ok(_) => self.vetted = Some(text.clone()),
                Err(error) => tracing::error!(error, "the queue file is not valid"),
            }
        }
    }

    /// Forgets the file that the core refused a session for. Returns whether it was taken for good.
    pub fn refused(&mut self, error: &str, cx: &mut Context) -> bool {
        self.announce(format!("Nothing is scheduled until this is put right: {error}"), cx);
        self.vetted.take().or_else(|| self.in_force.take()).is_some()
    }

    /// Warns of a file that no session carries, and so no event of the core's can regard.
    fn announce(&mut self, note: String, cx: &mut Context) {
        if std::mem::replace(&mut self.announced, note.clone()) == note {
            return;
        }
        let kind = pb::object_ref::Kind::Configuration.into();
        let regarding = pb::ObjectRef { kind, ..Default::default() };
        cx.warn(regarding, "ConfigurationRefused", "Configuring", note);
    }

    pub fn offer(&mut self, cx: &mut Context) {
        if cx.is_live
            && let Some(text) = self.wanted.clone().filter(|text| *text != self.offered)
        {
            self.offered.clone_from(&text);
            self.unanswered.push_back(text.clone());
            cx.send(Update::Configure(pb::Configure { queues: text }));
        }
    }

    pub fn answered(&mut self, answer: pb::Configured) {
        let text = self.unanswered.pop_front();
        for warning in answer.warnings {
            tracing::warn!(warning, "in the queue file");
        }
        if !answer.error.is_empty() {
            let error = answer.error;
            tracing::error!(error, "the queue file was refused; the last good one stays in force");
        } else if text.is_some() {
            tracing::info!("the queue file was reloaded");
            (self.in_force, self.vetted) = (text, None);
        }
    }

    pub fn read_config_maps(&mut self, cache: &Cache, cx: &mut Context) {
        if !cx.options.queues_from_config_maps {
            return;
        }
        let map = |name| cache.get(Kind::ConfigMap, &cx.options.namespace, name);
        let lookup = |key: &str| {
            CONFIG_MAPS.into_iter().find_map(|name| Some((name, entry(map(name)?, key)?)))
        };
        let group = lookup("service.policyGroup").and_then(|(_, group)| group.ok());
        let found = lookup(&format!("{}.yaml", group.as_deref().unwrap_or("queues")));
        self.source = found.as_ref().map(|(name, _)| *name);
        match found {
            None => self.set(String::new(), cache, cx),
            Some((_, Ok(text))) => self.set(text, cache, cx),
            Some((config_map, Err(error))) => {
                tracing::error!(config_map, error, "the queue file cannot be read");
                self.wanted = None;
                self.announce(format!("The queue file cannot be read: {error}"), cx);
            }
        }
    }
}

/// Reads a key of a ConfigMap. A gzipped value outranks a plain one.
pub(crate) fn entry(map: &ConfigMap, key: &str) -> Option<Result<String, String>> {
    match map.binary_data.get(&format!("{key}.gz")) {
        Some(zipped) => Some(unzip(zipped).map_err(|cause| format!("{key}.gz: {cause}"))),
        None => map.data.get(key).map(|text| Ok(text.to_string())),
    }
}

fn unzip(base64: &str) -> Result<String, Box<dyn std::error::Error>> {
    let zipped = BASE64_STANDARD.decode(base64)?;
    let mut reader = flate2::read::MultiGzDecoder::new(&*zipped).take(MAX_UNZIPPED_BYTES + 1);
    let mut text = String::new();
    reader.read_to_string(&mut text)?;
    if reader.limit() == 0 {
        return Err(format!("it unpacks to more than {MAX_UNZIPPED_BYTES} bytes").into());
    }
    Ok(text)
}
