//! The inner loops in `kernels/cpu/blocks`, and the levels that have them.

use super::operands::Arithmetic;
use super::tasks::Shapes;
use crate::backend::chip::Chip;
use crate::emit::{Kernel, source, template};
use crate::graph::{Element, ElementType};
use crate::schedule::Format;
use migx_format::CpuLevel;

pub const BLOCK_ROWS: usize = 32;
/// The words in a row of one of AMX's tiles.
pub const BLOCK_STEPS: usize = 16;

template! {
    struct Block for "cpu/blocks/block.h" { block_steps: usize, columns_are_signed: bool }
}

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Amx,
    BfloatDots,
    I8mm,
}

/// What multiplies the blocks of one format.
#[derive(Clone, Copy)]
pub struct Multiplier {
    unit: Unit,
    format: Format,
}

impl Multiplier {
    pub fn of(chip: Chip, format: Option<Format>) -> Option<Self> {
        use ElementType::{I8, U8};
        let (Chip::Cpu(level), Some(format)) = (chip, format) else { return None };
        let unit = match (level, format) {
            (CpuLevel::X86V4Amx, Format::BF16 | Format::Integer(_)) => Unit::Amx,
            (CpuLevel::X86V4Bf16, Format::BF16) => Unit::BfloatDots,
            (CpuLevel::Aarch64I8mm, Format::Integer(types)) if types != [I8, U8] => Unit::I8mm,
            _ => return None,
        };
        Some(Self { unit, format })
    }

    pub fn arithmetic(self) -> Arithmetic {
        Arithmetic::reading(self.format.element(0))
    }

    /// About what a word of each of a block's rows takes, with one column.
    pub fn cycles(self) -> f64 {
        if self.unit == Unit::Amx { 0.2 } else { 1.5 }
    }

    pub fn add_to(self, kernel: &mut Kernel) {
        kernel.add(self.arithmetic().vectors());
        kernel.add(Shapes::with_rows(BLOCK_ROWS));
        let columns_are_signed = self.format.element(1).is_signed();
        kernel.add(Block { block_steps: BLOCK_STEPS, columns_are_signed });
        if self.unit != Unit::I8mm {
            kernel.include(source!("cpu/blocks/x86.h"));
        }
        kernel.include(match self.unit {
            Unit::Amx => source!("cpu/blocks/amx.h"),
            Unit::BfloatDots => source!("cpu/blocks/bfloat_dots.h"),
            Unit::I8mm => source!("cpu/blocks/i8mm.h"),
        });
    }
}

/// The words from one packed row to the next. Rows then fall in different sets of the cache, and
/// have room for what packing writes past their ends.
pub fn packed_stride(steps: usize) -> usize {
    ((steps / BLOCK_STEPS + 1) | 1) * BLOCK_STEPS
}
