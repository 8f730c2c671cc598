//! Which queue file the core should have: one given as text, or the one in the ConfigMaps.

use std::collections::VecDeque;
use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_proto::berth::v1::{self as pb, update::Update};

use super::Shim;
use crate::objects::{ConfigMap, Kind, Object};

/// Highest precedence first.
pub(crate) const CONFIG_MAPS: [&str; 3] =
    ["berth-configs", "yunikorn-configs", "yunikorn-defaults"];
const MAX_UNZIPPED_BYTES: u64 = 32 << 20;

pub(super) struct QueueConfig {
    /// `None` while the source cannot be read.
    wanted: Option<String>,
    /// The last that a core accepted.
    in_force: Option<String>,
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
        let (offered, unanswered, announced) = Default::default();
        Self { wanted: Some(text), in_force: None, offered, unanswered, source: None, announced }
    }

    /// What a new session starts with. A bad edit must not keep a restarted core from scheduling.
    pub fn open(&mut self) -> Option<String> {
        self.unanswered.clear();
        self.offered = self.in_force.clone().or_else(|| self.wanted.clone())?;
        Some(self.offered.clone())
    }

    pub fn welcomed(&mut self) {
        self.in_force = Some(self.offered.clone());
    }
}

impl Shim {
    pub fn set_queues(&mut self, text: String) {
        self.config.wanted = Some(text);
        self.config.announced.clear();
        self.offer_queues();
    }

    /// The core refused the file that a session was opened with. Returns whether one ever worked.
    pub fn queues_refused(&mut self, error: &str) -> bool {
        self.announce_refusal(format!("Nothing is scheduled until this is put right: {error}"));
        self.config.in_force.take().is_some()
    }

    /// For a file that no session carries, and so no event of the core's can regard.
    fn announce_refusal(&mut self, note: String) {
        if std::mem::replace(&mut self.config.announced, note.clone()) == note {
            return;
        }
        let kind = pb::object_ref::Kind::Configuration.into();
        self.publish(pb::Event {
            regarding: Some(pb::ObjectRef { kind, ..Default::default() }),
            reason: "ConfigurationRefused".into(),
            action: "Configuring".into(),
            severity: pb::event::Severity::Warning.into(),
            note,
            unix_nanos: self.now,
            related: None,
        });
    }

    pub(super) fn offer_queues(&mut self) {
        if self.is_live()
            && let Some(text) =
                self.config.wanted.clone().filter(|text| *text != self.config.offered)
        {
            self.config.offered.clone_from(&text);
            self.config.unanswered.push_back(text.clone());
            self.send(Update::Configure(pb::Configure { queues: text }));
        }
    }

    pub(super) fn configured(&mut self, answer: pb::Configured) {
        let text = self.config.unanswered.pop_front();
        for warning in answer.warnings {
            tracing::warn!(warning, "in the queue file");
        }
        if !answer.error.is_empty() {
            let error = answer.error;
            tracing::error!(error, "the queue file was refused; the last good one stays in force");
        } else if text.is_some() {
            tracing::info!("the queue file was reloaded");
            self.config.in_force = text;
        }
    }

    pub(super) fn config_maps_changed(&mut self) {
        if !self.options.queues_from_config_maps {
            return;
        }
        let maps = CONFIG_MAPS.map(|name| {
            match self.mirror.get(Kind::ConfigMap, &self.options.namespace, name) {
                Some(Object::ConfigMap(map)) => Some(&**map),
                _ => None,
            }
        });
        let lookup = |key: &str| {
            let mut maps = CONFIG_MAPS.into_iter().zip(maps);
            maps.find_map(|(name, map)| Some((name, entry(map?, key)?)))
        };
        let group = lookup("service.policyGroup").and_then(|(_, group)| group.ok());
        let found = lookup(&format!("{}.yaml", group.as_deref().unwrap_or("queues")));
        self.config.source = found.as_ref().map(|(name, _)| *name);
        match found {
            None => self.set_queues(String::new()),
            Some((_, Ok(text))) => self.set_queues(text),
            Some((config_map, Err(error))) => {
                tracing::error!(config_map, error, "the queue file cannot be read");
                self.config.wanted = None;
                self.announce_refusal(format!("The queue file cannot be read: {error}"));
            }
        }
    }
}

/// A gzipped value outranks a plain one.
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
