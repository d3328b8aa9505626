//! A pass over a model's wire format before it is decoded.
//!
//! An empty message takes two bytes in a file and hundreds in memory, so entries are counted
//! first. The same pass tells a truncated file from one that is no model at all.

use prost::encoding::{WireType, decode_key, decode_varint};

/// Nodes, attributes, names, tensors and dimensions, together.
pub const MOST_ENTRIES: usize = 1 << 23;
/// Graphs within graphs; the decoder's own limit on recursion is a little above this.
pub const MOST_NESTED_GRAPHS: usize = 24;

#[derive(Debug, PartialEq)]
pub enum Finding {
    /// The file ends this many bytes early.
    Truncated(u64),
    Malformed,
    TooManyEntries,
    TooDeep,
}

#[derive(Clone, Copy, PartialEq)]
enum Message {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Tensor,
    SparseTensor,
    ValueInfo,
    Type,
    ContainerType,
    TensorType,
    Shape,
}

impl Message {
    /// The message in a field, if it is decoded and can hold any number of entries.
    fn field(self, tag: u32) -> Option<Self> {
        Some(match (self, tag) {
            (Self::Model, 7) | (Self::Attribute, 6) => Self::Graph,
            (Self::Model, 25) => Self::Function,
            (Self::Graph, 1) | (Self::Function, 7) => Self::Node,
            (Self::Node, 5) | (Self::Function, 11) => Self::Attribute,
            (Self::Graph | Self::Attribute, 5) | (Self::SparseTensor, 1 | 2) => Self::Tensor,
            (Self::Graph, 15) | (Self::Attribute, 22) => Self::SparseTensor,
            (Self::Graph, 11 | 12) => Self::ValueInfo,
            (Self::ValueInfo, 2) | (Self::ContainerType, 1 | 2) => Self::Type,
            (Self::Type, 4 | 5 | 9) => Self::ContainerType,
            (Self::Type, 1) => Self::TensorType,
            (Self::TensorType, 2) => Self::Shape,
            _ => return None,
        })
    }
}

pub fn check(model: &[u8]) -> Result<(), Finding> {
    walk(model, Message::Model, 0, &mut 0)
}

fn walk(
    mut bytes: &[u8],
    message: Message,
    depth: usize,
    entries: &mut usize,
) -> Result<(), Finding> {
    if depth > MOST_NESTED_GRAPHS {
        return Err(Finding::TooDeep);
    }
    while !bytes.is_empty() {
        let (tag, wire_type) = decode_key(&mut bytes).map_err(|_| Finding::Malformed)?;
        let mut varint = || decode_varint(&mut bytes).map_err(|_| Finding::Malformed);
        let length = match wire_type {
            WireType::Varint => varint().map(|_| 0)?,
            WireType::LengthDelimited => varint()?,
            WireType::ThirtyTwoBit => 4,
            WireType::SixtyFourBit => 8,
            WireType::StartGroup | WireType::EndGroup => return Err(Finding::Malformed),
        };
        let inner = message.field(tag);
        let Some(field) = usize::try_from(length).ok().and_then(|end| bytes.split_off(..end))
        else {
            return Err(match (message, inner) {
                (Message::Model, Some(_)) => Finding::Truncated(length - bytes.len() as u64),
                _ => Finding::Malformed,
            });
        };
        // A forest names the mode of each of its nodes. Such a string takes little more in memory.
        let is_listed_word = (message, tag) == (Message::Attribute, 9) && length >= 4;
        if wire_type == WireType::LengthDelimited && !is_listed_word {
            *entries += 1;
            if *entries > MOST_ENTRIES {
                return Err(Finding::TooManyEntries);
            }
            if let Some(inner) = inner {
                let can_recur = matches!(inner, Message::Graph | Message::ContainerType);
                walk(field, inner, depth + usize::from(can_recur), entries)?;
            }
        }
    }
    Ok(())
}
