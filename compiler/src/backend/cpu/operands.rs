//! How a level multiplies a pair of types, and bringing the left operand into that form.

use super::WORD_BYTES;
use crate::backend::arrangement::{Arrangement, Dimension};
use crate::backend::chip::Chip;
use crate::backend::matrix::dense;
use crate::backend::{Lowering, Result};
use crate::emit::template;
use crate::graph::{Element, ElementType};
use crate::schedule::{Buffer, Contraction, Format, Operand, View, row_major};
use migx_format::CpuLevel;

template! {
    pub struct Vectors for "cpu/vector.h" {
        /// How many make a word, or 0 if that is a float.
        integers: usize,
        left_is_signed: bool,
    }
}

#[derive(Clone, Copy)]
pub struct Arithmetic {
    /// The type in which the kernel reads the left operand.
    pub left: ElementType,
    /// Byte instructions take one operand of each sign on x86, and two of the same on Arm.
    /// Otherwise the left one has 128 added or taken away, and the sums start
    /// from a correction.
    pub flips_sign: bool,
}

impl Arithmetic {
    pub const FLOATS: Self = Self::reading(ElementType::F32);

    pub const fn reading(left: ElementType) -> Self {
        Self { left, flips_sign: false }
    }

    pub fn of(chip: Chip, contraction: &Contraction) -> Self {
        use ElementType::{I8, U8};
        let Some(Format::Integer([left, right])) = contraction.format else { return Self::FLOATS };
        let has = |level| chip.has_level(level);
        let may_flip = contraction.operands[1].value.is_constant();
        if (has(CpuLevel::X86V3Vnni) || has(CpuLevel::X86V4Vnni)) && (left != right || may_flip) {
            Self { left: if right == I8 { U8 } else { I8 }, flips_sign: left == right }
        } else if has(CpuLevel::Aarch64Dot) && (left == right || may_flip) {
            Self { left: right, flips_sign: left != right }
        } else {
            Self::widened_bytes(chip)
        }
    }

    /// For bytes of any signs, which no chip's instruction for four of them takes.
    pub fn widened_bytes(chip: Chip) -> Self {
        // On x86 the instruction for pairs of bytes saturates; the one for 16 bits is exact.
        let is_arm = chip.has_level(CpuLevel::Aarch64);
        Self::reading(if is_arm { ElementType::I32 } else { ElementType::I16 })
    }

    /// Whether the left operand needs no more than a cast to floats of the right width.
    pub fn reads(self, left: &Operand) -> bool {
        left.value.element().computed() == self.left.computed()
    }

    /// The elements in one word.
    pub fn in_word(self) -> usize {
        WORD_BYTES / self.left.width()
    }

    /// What a run of the inner index is padded to a multiple of. For bytes that is a whole word on
    /// every level, so that all share their weights.
    pub fn run_multiple(self) -> usize {
        if self.left.is_integer() { WORD_BYTES } else { 1 }
    }

    pub fn vectors(self) -> Vectors {
        let integers = if self.left.is_integer() { self.in_word() } else { 0 };
        Vectors { integers, left_is_signed: self.left.is_signed() }
    }

    /// A copy of the left operand as the kernel reads it.
    pub fn arrangement(self, rank: usize, dimensions: Vec<Dimension>) -> Arrangement {
        Arrangement { flips_sign: self.flips_sign, ..Arrangement::new(rank, dimensions, self.left) }
    }

    /// What a run of zeros is read as.
    pub fn zeros(self, lowering: &mut Lowering, count: usize) -> Result<Buffer> {
        let byte = if self.flips_sign { 128 } else { 0 };
        lowering.weight(self.left, &vec![byte; count * self.left.width()])
    }
}

/// A view with adjacent elements along the last axis: the operand's own if it can be, else a copy.
pub fn with_runs(lowering: &mut Lowering, operand: &Operand, element: ElementType) -> Result<View> {
    let last = operand.shape().len() - 1;
    let has_runs = |view: &View| {
        operand.shape()[last].is(1) || view.stride(last).is_some_and(|stride| stride.is(1))
    };
    match operand.definition.view() {
        Some(view) if view.buffer.element == element && has_runs(&view) => Ok(view),
        _ => dense(lowering, operand, &row_major(last + 1), element),
    }
}
