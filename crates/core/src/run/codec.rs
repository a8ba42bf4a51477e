//! Records as bytes. They are CBOR with numbered fields, so an optional field can be added without touching what is
//! stored. Each is compressed, since it often repeats its inputs, and ends in a checksum, so damage is
//! never taken for data.

use std::fmt::Display;

use fermata_time::Anchor;
use minicbor::{Decode, Encode};

use crate::Unreadable;

pub(crate) fn encode(value: &impl Encode<Anchor>, likely_bytes: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(likely_bytes);
    minicbor::encode_with(value, &mut bytes, &mut Anchor::default()).expect("writing to a Vec cannot fail");
    let mut bytes = lz4_flex::block::compress_prepend_size(&bytes);
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

pub(crate) fn decode<T: for<'a> Decode<'a, Anchor>>(bytes: &[u8]) -> Result<T, Unreadable> {
    let sound = bytes
        .split_last_chunk()
        .filter(|(bytes, checksum)| crc32fast::hash(bytes).to_le_bytes() == **checksum);
    let damaged = |cause: &dyn Display| Unreadable(format!("its record is damaged: {cause}"));
    let (bytes, _) = sound.ok_or_else(|| damaged(&"the checksum is wrong"))?;
    let bytes = lz4_flex::block::decompress_size_prepended(bytes).map_err(|error| damaged(&error))?;
    minicbor::decode_with(&bytes, &mut Anchor::default()).map_err(|error| damaged(&error))
}

/// A field that has its default is left out.
pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
