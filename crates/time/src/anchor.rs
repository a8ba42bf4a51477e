//! Moments in a stored record.

use minicbor::encode::Write;
use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};

use crate::Moment;

/// The first moment of a record. The others are stored as their distance from it, which is usually short.
#[derive(Debug, Default)]
pub struct Anchor(Option<i64>);

impl AsMut<Self> for Anchor {
    fn as_mut(&mut self) -> &mut Self {
        self
    }
}

impl<C: AsMut<Anchor>> Encode<C> for Moment {
    fn encode<W: Write>(
        &self,
        encoder: &mut Encoder<W>,
        context: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        let Anchor(anchor) = context.as_mut();
        encoder.i64(self.epoch_ms() - anchor.unwrap_or(0))?;
        anchor.get_or_insert(self.epoch_ms());
        Ok(())
    }
}

impl<C: AsMut<Anchor>> Decode<'_, C> for Moment {
    fn decode(decoder: &mut Decoder<'_>, context: &mut C) -> Result<Self, decode::Error> {
        let Anchor(anchor) = context.as_mut();
        let ms = decoder.i64()?.saturating_add(anchor.unwrap_or(0));
        anchor.get_or_insert(ms);
        Ok(Self::from_epoch_ms(ms))
    }
}
