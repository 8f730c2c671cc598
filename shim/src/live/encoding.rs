//! Lists and watch streams, in JSON or in Kubernetes' protobuf.

use std::io;

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use prost::Message;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio_util::codec::{AnyDelimiterCodec, Decoder, LengthDelimitedCodec};

use crate::objects::protobuf::Decoded;
use crate::objects::{Kind, Object};

pub(super) const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
/// Opens every protobuf object, list and status.
pub(super) const MAGIC: &[u8] = b"k8s\0";
/// Well above the largest object that etcd stores.
const MAX_EVENT_BYTES: usize = 32 << 20;

/// Gives the `Accept` header for the kind. A proxy or an aggregated API may still answer in JSON.
pub(super) fn accepted(kind: Kind) -> &'static str {
    match kind.has_protobuf() {
        true => "application/vnd.kubernetes.protobuf, application/json",
        false => "application/json",
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Encoding {
    Json,
    Protobuf,
}

#[derive(Message)]
struct Envelope {
    #[prost(bytes = "bytes", tag = 2)]
    raw: Bytes,
}

#[derive(Message)]
pub(super) struct Page {
    #[prost(message, required, tag = 1)]
    pub metadata: ListMeta,
    #[prost(bytes = "bytes", repeated, tag = 2)]
    pub items: Vec<Bytes>,
}

#[derive(Clone, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ListMeta {
    #[prost(string, tag = 2)]
    pub resource_version: String,
    #[prost(string, tag = 3)]
    pub r#continue: String,
}

#[derive(Message)]
struct WatchEvent {
    #[prost(string, tag = 1)]
    change: String,
    #[prost(message, required, tag = 2)]
    object: RawExtension,
}

#[derive(Clone, Message)]
struct RawExtension {
    #[prost(bytes = "bytes", tag = 1)]
    raw: Bytes,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    #[prost(string, tag = 3)]
    pub message: String,
    #[prost(uint32, tag = 6)]
    pub code: u32,
}

fn unwrapped(bytes: &Bytes) -> io::Result<Bytes> {
    let envelope =
        bytes.strip_prefix(MAGIC).ok_or_else(|| io::Error::other("it is not protobuf"))?;
    Ok(Envelope::decode(bytes.slice_ref(envelope))?.raw)
}

impl Encoding {
    pub fn of(headers: &HeaderMap) -> Self {
        let kind = headers.get(CONTENT_TYPE).map_or(&[][..], |it| it.as_bytes());
        if kind.starts_with(PROTOBUF.as_bytes()) { Self::Protobuf } else { Self::Json }
    }

    pub fn page(self, body: &Bytes) -> io::Result<Page> {
        #[derive(Deserialize)]
        struct Json<'a> {
            metadata: ListMeta,
            #[serde(borrow, default)]
            items: Option<Vec<&'a RawValue>>,
        }
        if self == Self::Protobuf {
            return Ok(Page::decode(unwrapped(body)?)?);
        }
        let Json { metadata, items } = serde_json::from_slice(body)?;
        let items = items.into_iter().flatten().map(|it| body.slice_ref(it.get().as_bytes()));
        Ok(Page { metadata, items: items.collect() })
    }

    /// Reads a watch event's type and its object.
    fn event(self, frame: &Bytes) -> io::Result<(String, Bytes)> {
        #[derive(Deserialize)]
        struct Json<'a> {
            r#type: String,
            #[serde(borrow)]
            object: &'a RawValue,
        }
        if self == Self::Protobuf {
            let WatchEvent { change, object } = WatchEvent::decode(frame.clone())?;
            return Ok((change, unwrapped(&object.raw)?));
        }
        let event: Json = serde_json::from_slice(frame)?;
        Ok((event.r#type, frame.slice_ref(event.object.get().as_bytes())))
    }

    /// Reads the object of an `ERROR` event.
    pub fn status(self, object: &Bytes) -> io::Result<Status> {
        match self {
            Self::Json => Ok(serde_json::from_slice(object)?),
            Self::Protobuf => Ok(Status::decode(object.clone())?),
        }
    }

    /// Reads the body of a reply that is not a success.
    pub fn refusal(self, body: &Bytes) -> io::Result<Status> {
        self.status(&if self == Self::Protobuf { unwrapped(body)? } else { body.clone() })
    }

    /// Whether that body is a Kubernetes `Status`. A gateway's JSON may have a message and a code too.
    pub fn is_status(self, body: &Bytes) -> bool {
        match self {
            Self::Json => serde_json::from_slice::<serde_json::Value>(body)
                .is_ok_and(|it| it["kind"] == "Status"),
            Self::Protobuf => self.refusal(body).is_ok(),
        }
    }

    pub fn object(self, kind: Kind, bytes: &Bytes) -> serde_json::Result<Object> {
        match self {
            Self::Json => Object::from_json(kind, str::from_utf8(bytes).unwrap_or_default()),
            Self::Protobuf => Object::from_protobuf(kind, bytes),
        }
    }

    /// Reads some other view of an object.
    pub fn view<T: DeserializeOwned>(self, kind: Kind, bytes: &Bytes) -> serde_json::Result<T> {
        match self {
            Self::Json => serde_json::from_slice(bytes),
            Self::Protobuf => T::deserialize(Decoded::new(kind, bytes)?.as_json()),
        }
    }
}

/// Cuts a watch's body into events.
pub(super) struct EventReader {
    pub encoding: Encoding,
    pub unread: BytesMut,
    lines: AnyDelimiterCodec,
    frames: LengthDelimitedCodec,
}

impl EventReader {
    pub fn new(encoding: Encoding) -> Self {
        Self {
            encoding,
            unread: BytesMut::new(),
            lines: AnyDelimiterCodec::new_with_max_length(
                b"\n".into(),
                Vec::new(),
                MAX_EVENT_BYTES,
            ),
            frames: LengthDelimitedCodec::builder().max_frame_length(MAX_EVENT_BYTES).new_codec(),
        }
    }

    /// Takes the next event that has arrived whole: its type and its object.
    pub fn next(&mut self) -> io::Result<Option<(String, Bytes)>> {
        loop {
            let frame = match self.encoding {
                Encoding::Json => self.lines.decode(&mut self.unread).map_err(io::Error::other)?,
                Encoding::Protobuf => self.frames.decode(&mut self.unread)?.map(BytesMut::freeze),
            };
            if frame.as_ref().is_none_or(|frame| !frame.trim_ascii().is_empty()) {
                return frame.map(|frame| self.encoding.event(&frame)).transpose();
            }
        }
    }
}
