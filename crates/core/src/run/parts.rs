//! The rows that a run has beside its head, and where they are read from.

use std::ops::RangeInclusive;

use minicbor::data::Type;
use minicbor::encode::Write;
use minicbor::{Decode, Decoder, Encode, Encoder};

use super::codec::{decode, encode};
use crate::{Json, RunKey, Seq, Topic, Unreadable, short_hash};

/// A task's seq. Above any seq, a task's large input or a line of its log. Just below zero, one of the run's payloads,
/// and far below, what it has heard of a topic.
pub type PartId = i64;

pub(super) const HEARD_PARTS: RangeInclusive<PartId> = -(1 << 62)..=-(1 << 61);

/// Of the text of some JSON.
pub type Digest = minicbor::bytes::ByteArray<16>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Part {
    pub run: RunKey,
    pub id: PartId,
    pub body: Vec<u8>,
}

pub trait Archive {
    /// The parts of `run` with these ids, as they were when its head was read.
    fn parts(&mut self, run: RunKey, ids: RangeInclusive<PartId>) -> Result<Vec<Part>, Unreadable>;

    /// The first of those parts, up to a few MiB but at least one, and whether there may be more.
    fn read_page(
        &mut self,
        run: RunKey,
        ids: RangeInclusive<PartId>,
    ) -> Result<(Vec<Part>, bool), Unreadable> {
        Ok((self.parts(run, ids)?, false))
    }

    /// A part that is JSON alone. By its digest an archive may know that it has read that before.
    fn json(&mut self, run: RunKey, id: PartId, _: Digest) -> Result<Json, Unreadable> {
        Part::read_json(self.parts(run, id..=id)?.pop())
    }
}

/// What a head has of a payload. It is stored as text or as bytes, with nothing more to say which.
pub(super) enum Kept {
    Inline(Json),
    Apart(Digest),
}

impl<C> Encode<C> for Kept {
    fn encode<W: Write>(
        &self,
        encoder: &mut Encoder<W>,
        context: &mut C,
    ) -> Result<(), minicbor::encode::Error<W::Error>> {
        match self {
            Self::Inline(json) => json.encode(encoder, context),
            Self::Apart(digest) => digest.encode(encoder, context),
        }
    }
}

impl<C> Decode<'_, C> for Kept {
    fn decode(decoder: &mut Decoder<'_>, _: &mut C) -> Result<Self, minicbor::decode::Error> {
        if decoder.datatype()? == Type::Bytes {
            decoder.decode().map(Self::Apart)
        } else {
            decoder.decode().map(Self::Inline)
        }
    }
}

impl Part {
    pub(super) fn of_json(run: RunKey, id: PartId, json: &Json) -> (Self, Digest) {
        (Self { run, id, body: encode(json, json.size() + 8) }, short_hash(json.text()).into())
    }

    pub fn read_json(part: Option<Self>) -> Result<Json, Unreadable> {
        decode(&part.ok_or_else(|| Unreadable("one of its inputs or outputs is missing".to_owned()))?.body)
    }
}

pub(super) fn input_part(seq: Seq) -> PartId {
    PartId::from(seq) << 32
}

/// The parts of all topics with its name, from the one with no key on, and its own. Topics may share a part.
pub(super) fn heard_parts(topic: &Topic) -> (RangeInclusive<PartId>, PartId) {
    let number = |text| PartId::from(u32::from_le_bytes(short_hash(text)));
    let first = HEARD_PARTS.start() + (number(topic.name()) >> 4 << 32);
    (first..=first + PartId::from(u32::MAX), first + topic.key().map_or(0, number))
}

pub(super) fn log_parts(seq: Seq, lines: u32) -> RangeInclusive<PartId> {
    input_part(seq) + 1..=input_part(seq) + PartId::from(lines)
}
