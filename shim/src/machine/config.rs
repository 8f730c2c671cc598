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
        let (in_force, vetted, offered, unanswered, source, announced) = Default::default();
        Self { wanted: Some(text), in_force, vetted, offered, unanswered, source, announced }
    }

    pub fn has_good_file(&self) -> bool {
        self.vetted.is_some() || self.in_force.is_some()
    }

    /// What a new session starts with. A bad edit must not keep a restarted core from scheduling.
    pub fn open(&mut self) -> Option<String> {
        self.unanswered.clear();
        self.offered =
            self.vetted.as_ref().or(self.in_force.as_ref()).or(self.wanted.as_ref())?.clone();
        Some(self.offered.clone())
    }

    pub fn welcomed(&mut self) {
        (self.in_force, self.vetted) = (Some(self.offered.clone()), None);
    }
}

impl Shim {
    pub fn set_queues(&mut self, text: String) {
        self.config.wanted = Some(text);
        self.config.announced.clear();
        self.vet_queues();
        self.offer_queues();
    }

    /// Not before all is listed: a ConfigMap that is yet to come may outrank the file in hand.
    pub(super) fn vet_queues(&mut self) {
        if !self.is_live()
            && self.mirror.is_complete()
            && let Some((check, text)) = self.options.check_queues.zip(self.config.wanted.as_ref())
        {
            match if text.is_empty() { Ok(Vec::new()) } else { check(text) } {
                Ok(_) => self.config.vetted = Some(text.clone()),
                Err(error) => tracing::error!(error, "the queue file is not valid"),
            }
        }
    }

    /// The core refused the file that a session was opened with. Returns whether it was taken for good.
    pub fn queues_refused(&mut self, error: &str) -> bool {
        self.announce_refusal(format!("Nothing is scheduled until this is put right: {error}"));
        self.config.vetted.take().or_else(|| self.config.in_force.take()).is_some()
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
            (self.config.in_force, self.config.vetted) = (text, None);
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
