//! The type that a product's operands are multiplied in.

use super::Chip;
use crate::graph::{Element, ElementType, Node};
use crate::schedule::Kernel;
use crate::settings::Precision;

/// Operands move in chunks of this many bytes.
pub const CHUNK_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    F16,
    BF16,
    F32,
    Tf32,
    /// The 8-bit types of the left and the right operand.
    Integer([ElementType; 2]),
}

impl Format {
    /// `None` for the types that no template takes.
    pub fn of(node: &Node, precision: Precision, chip: &Chip) -> Option<Self> {
        use ElementType::{BF16, F16, F32, I8, U8};
        let elements = [0, 1].map(|operand| node.operands[operand].element());
        match (elements, precision) {
            ([F16, _], _) | ([F32, _], Precision::F16) => Some(Self::F16),
            ([BF16, _], _) | ([F32, _], Precision::BF16) => Some(Self::BF16),
            ([F32, _], Precision::Tf32) if chip.has_tf32 => Some(Self::Tf32),
            ([F32, _], _) => Some(Self::F32),
            ([I8 | U8, I8 | U8], _) if node.types[0].element == ElementType::I32 => {
                Some(Self::Integer(elements))
            }
            _ => None,
        }
    }

    /// How one of the node's operands is stored.
    pub fn element(self, operand: usize) -> ElementType {
        match self {
            Self::F16 => ElementType::F16,
            Self::BF16 => ElementType::BF16,
            Self::F32 | Self::Tf32 => ElementType::F32,
            Self::Integer(elements) => elements[operand],
        }
    }

    pub fn width(self) -> usize {
        self.element(0).width()
    }

    /// The elements in a chunk.
    pub fn chunk(self) -> usize {
        CHUNK_BYTES / self.width()
    }

    pub(super) fn define(self, kernel: &mut Kernel) {
        let name = match self {
            Self::F16 => "FORMAT_F16",
            Self::BF16 => "FORMAT_BF16",
            Self::F32 => "FORMAT_F32",
            Self::Tf32 => "FORMAT_TF32",
            Self::Integer([left, right]) => {
                kernel.define("LEFT_IS_SIGNED", u8::from(left.is_signed()));
                kernel.define("RIGHT_IS_SIGNED", u8::from(right.is_signed()));
                "FORMAT_INTEGER"
            }
        };
        kernel.define(name, 1);
    }
}
