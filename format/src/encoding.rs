//! The bincode configuration, and the bounds that make decoding safe for any bytes.

use crate::{Error, MOST_NESTING, SectionKind, Step};
use bincode::config::{self, Config};
use bincode::de::{BorrowDecoder, Decoder};
use bincode::error::{AllowedEnumVariants, DecodeError};
use bincode::{BorrowDecode, Decode, Encode};

/// Bounds what a forged length can make the decoder allocate.
const MOST_DECODED_BYTES: usize = 512 << 20;

fn configuration() -> impl Config {
    config::standard().with_limit::<MOST_DECODED_BYTES>()
}

pub(crate) fn encode(value: impl Encode) -> std::io::Result<Vec<u8>> {
    bincode::encode_to_vec(value, configuration()).map_err(std::io::Error::other)
}

pub(crate) fn decode<T: Decode<()>>(kind: SectionKind, bytes: &[u8]) -> Result<T, Error> {
    let fault = match bincode::decode_from_slice(bytes, configuration()) {
        Ok((value, length)) if length == bytes.len() => return Ok(value),
        Ok(_) => "has bytes left over",
        // The section matched its hash, so this is a variant that a later release appended.
        Err(DecodeError::UnexpectedVariant { type_name, found, .. }) => {
            return Err(Error::Newer(format!("variant {found} of {type_name}")));
        }
        Err(DecodeError::LimitExceeded) => "is too large",
        Err(DecodeError::UnexpectedEnd { .. }) => "ends early",
        Err(DecodeError::Other(fault)) => fault,
        Err(_) => "cannot be decoded",
    };
    Err(Error::Invalid(format!("its {kind} section {fault}")))
}

// The derived decoder would recurse as deeply as the bytes tell it to.
impl<Context> Decode<Context> for Step {
    fn decode<D: Decoder<Context = Context>>(decoder: &mut D) -> Result<Self, DecodeError> {
        decode_step(decoder, 0)
    }
}

impl<'bytes, Context> BorrowDecode<'bytes, Context> for Step {
    fn borrow_decode<D: BorrowDecoder<'bytes, Context = Context>>(
        decoder: &mut D,
    ) -> Result<Self, DecodeError> {
        decode_step(decoder, 0)
    }
}

fn decode_step<D: Decoder>(decoder: &mut D, depth: usize) -> Result<Step, DecodeError> {
    Ok(match u32::decode(decoder)? {
        0 => Step::Allocate { buffer: field(decoder)?, bytes: field(decoder)? },
        1 => Step::Release(field(decoder)?),
        2 => Step::Move { from: field(decoder)?, to: field(decoder)? },
        3 => Step::Copy { from: field(decoder)?, to: field(decoder)?, bytes: field(decoder)? },
        4 => Step::Launch { label: field(decoder)?, variants: field(decoder)? },
        5 => Step::ReadSizes { buffer: field(decoder)?, variables: field(decoder)? },
        6 => Step::Assign(field(decoder)?),
        7 => Step::Require(field(decoder)?),
        8 => Step::If {
            condition: field(decoder)?,
            then: decode_block(decoder, depth + 1)?,
            otherwise: decode_block(decoder, depth + 1)?,
        },
        9 => Step::Loop { condition: field(decoder)?, body: decode_block(decoder, depth + 1)? },
        found => {
            let allowed = &AllowedEnumVariants::Range { min: 0, max: 9 };
            return Err(DecodeError::UnexpectedVariant { type_name: "Step", allowed, found });
        }
    })
}

fn decode_block<D: Decoder>(decoder: &mut D, depth: usize) -> Result<Vec<Step>, DecodeError> {
    if depth > MOST_NESTING {
        return Err(DecodeError::Other("nests steps too deeply"));
    }
    let mut steps = Vec::new();
    for _ in 0..u64::decode(decoder)? {
        steps.push(decode_step(decoder, depth)?);
    }
    Ok(steps)
}

fn field<T: Decode<D::Context>, D: Decoder>(decoder: &mut D) -> Result<T, DecodeError> {
    T::decode(decoder)
}
