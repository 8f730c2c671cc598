//! Protobuf with a bound on a message's items. An empty item takes two bytes on the wire and
//! hundreds in memory, so the bound on bytes is not enough.

use std::marker::PhantomData;

use prost::bytes::{Buf, BufMut, Bytes};
use prost::encoding::{DecodeContext, WireType, check_wire_type, decode_key, skip_field};
use prost::{DecodeError, Message, decode_length_delimiter};
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

use crate::MAX_MESSAGE_ITEMS;

/// Growing past this is cheaper than measuring a message before it is written.
const USUAL_MESSAGE_BYTES: usize = 4 << 10;

pub struct BoundedCodec<T, U>(PhantomData<(T, U)>);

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
        let bytes = take_bounded(input)?;
        U::decode(&*bytes).map(Some).map_err(|error| Status::internal(error.to_string()))
    }
}

/// For a stream too busy to build each message whole. The caller reads its messages with [`items`].
#[derive(Clone, Copy)]
pub struct RawCodec;

impl Codec for RawCodec {
    type Encode = Vec<u8>;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for RawCodec {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put_slice(&message);
        Ok(())
    }
}

impl Decoder for RawCodec {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, input: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        take_bounded(input).map(Some)
    }
}

/// Lists the encoded messages in one repeated field. An error ends the list.
pub fn items(mut rest: &[u8], field: u32) -> impl Iterator<Item = Result<&[u8], DecodeError>> {
    let mut next = move || {
        while !rest.is_empty() {
            let mut after = std::mem::take(&mut rest);
            let (tag, wire_type) = decode_key(&mut after)?;
            let mut value = after;
            skip_field(wire_type, tag, &mut after, DecodeContext::default())?;
            if tag == field {
                check_wire_type(WireType::LengthDelimited, wire_type)?;
                let length = decode_length_delimiter(&mut value)?;
                rest = after;
                return Ok(value.get(..length));
            }
            rest = after;
        }
        Ok(None)
    };
    std::iter::from_fn(move || next().transpose())
}

fn take_bounded(input: &mut DecodeBuf<'_>) -> Result<Bytes, Status> {
    let bytes = input.copy_to_bytes(input.remaining());
    if has_too_many_items(&bytes) {
        return Err(Status::resource_exhausted(format!(
            "the message exceeds the limit of {MAX_MESSAGE_ITEMS} items; send several"
        )));
    }
    Ok(bytes)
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
    fn fuzz_items_are_those_that_a_whole_decoding_finds() {
        let node = |id: &str| si::NodeInfo { node_id: id.into(), ..Default::default() };
        let request =
            si::NodeRequest { nodes: vec![node("a"), node(""), node("c")], rm_id: "rm".into() };
        let encoded = request.encode_to_vec();
        let inputs = prop_oneof![3 => damage::bytes(&encoded), 1 => Just(encoded.clone().into())];
        fuzz(500, inputs, |bytes| {
            let each = items(&bytes, 1).map(|item| si::NodeInfo::decode(item?));
            let each: Result<Vec<_>, _> = each.collect();
            si::NodeRequest::decode(&*bytes).is_ok_and(|whole| {
                assert_eq!(each, Ok(whole.nodes));
                true
            })
        });
    }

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
