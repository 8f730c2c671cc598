//! Protobuf with a bound on a message's items. An empty item takes two bytes on the wire and
//! hundreds in memory, so the bound on bytes is not enough.

use std::marker::PhantomData;

use prost::Message;
use prost::bytes::{Buf, BufMut};
use prost::encoding::{DecodeContext, decode_key, skip_field};
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

use crate::MAX_MESSAGE_ITEMS;

/// Growing past this is cheaper than measuring a message before it is written.
const USUAL_MESSAGE_BYTES: usize = 4 << 10;

pub(crate) struct BoundedCodec<T, U>(PhantomData<(T, U)>);

impl<T, U> Default for BoundedCodec<T, U> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T, U> Codec for BoundedCodec<T, U>
where
    T: Message + Send + 'static,
    U: Message + Default + Send + 'static,
{
    type Encode = T;
    type Decode = U;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self::default()
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

// Both directions work on plain memory, because tonic's buffers take a call for every byte.
impl<T: Message, U> Encoder for BoundedCodec<T, U> {
    type Item = T;
    type Error = Status;

    fn encode(&mut self, message: T, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        let mut bytes = Vec::with_capacity(USUAL_MESSAGE_BYTES);
        message.encode_raw(&mut bytes);
        out.put_slice(&bytes);
        Ok(())
    }
}

impl<T, U: Message + Default> Decoder for BoundedCodec<T, U> {
    type Item = U;
    type Error = Status;

    fn decode(&mut self, input: &mut DecodeBuf<'_>) -> Result<Option<U>, Status> {
        let bytes = input.copy_to_bytes(input.remaining());
        if has_too_many_items(&bytes) {
            return Err(Status::resource_exhausted(format!(
                "the message exceeds the limit of {MAX_MESSAGE_ITEMS} items; send several"
            )));
        }
        U::decode(&*bytes).map(Some).map_err(|error| Status::internal(error.to_string()))
    }
}

/// Counting stops at a malformed field, which the decoder then reports.
fn has_too_many_items(mut bytes: &[u8]) -> bool {
    const SMALLEST_ITEM_BYTES: usize = 2;
    if bytes.len() <= SMALLEST_ITEM_BYTES * MAX_MESSAGE_ITEMS {
        return false;
    }
    let skip = || {
        let (tag, wire_type) = decode_key(&mut bytes).ok()?;
        skip_field(wire_type, tag, &mut bytes, DecodeContext::default()).ok()
    };
    std::iter::from_fn(skip).nth(MAX_MESSAGE_ITEMS).is_some()
}

#[cfg(test)]
mod tests {
    use berth_fuzz::{Just, damage, fuzz, prop_oneof};

    use super::*;
    use crate::si::v1 as si;

    #[test]
    fn fuzz_item_counts() {
        let nodes = vec![si::NodeInfo { node_id: "n1".into(), ..Default::default() }; 2];
        let opening = si::NodeRequest { nodes, rm_id: "rm".into() }.encode_to_vec();
        let item = si::NodeRequest { nodes: Vec::new(), rm_id: "x".into() }.encode_to_vec();
        let flood = item.repeat(MAX_MESSAGE_ITEMS + 1);
        // Each case is slow, and damage seldom leaves an opening that can be decoded.
        let openings = prop_oneof![3 => damage::bytes(&opening), 1 => Just(opening.into())];
        fuzz(12, openings, |opening| {
            let is_refused = has_too_many_items(&[&opening[..], &flood].concat());
            // No field that the decoder would get past hides the items behind it.
            assert!(is_refused || si::NodeRequest::decode(&*opening).is_err(), "{opening:?}");
            is_refused
        });
    }
}
