//! How a chip multiplies operands of one format.

use crate::backend::chip::{Chip, Family, Gpu};
use crate::backend::epilogue::VectorEpilogue;
use crate::emit::{source, template};
use crate::graph::{Element, ElementType};
use crate::schedule::{Contraction, Format};

/// Operands move in chunks of this many bytes.
pub const CHUNK_BYTES: usize = 16;
/// The rows that are finished together when each has loads of its own.
const ROWS_AT_ONCE: usize = 4;

template! {
    /// What every portable template starts with.
    pub struct Common for "gpu/operand.h" {
        threads: usize,
        format_f16: bool,
        format_bf16: bool,
        format_tf32: bool,
        format_float8: bool,
        format_integer: bool,
        /// Turing's, even if a later chip finishes the kernel, so that the bits stay the same.
        shallow_instructions: bool,
        left_is_signed: bool,
        right_is_signed: bool,
        epilogue_columns: usize,
        epilogue_rows: usize,
    }
}

#[derive(Clone, Copy)]
pub struct Multiplier {
    pub gpu: Gpu,
    pub format: Format,
}

/// The instructions that multiply tiles.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Fma,
    Mma,
    Mfma,
    Wmma,
}

impl Multiplier {
    pub fn of(chip: Chip, contraction: &Contraction) -> Self {
        match (chip, contraction.format) {
            (Chip::Gpu(gpu), Some(Format::Tf32)) if !gpu.multiplies(Format::Tf32) => {
                Self { gpu, format: Format::F32 }
            }
            (Chip::Gpu(gpu), Some(format)) => Self { gpu, format },
            _ => unreachable!("these methods are offered only what a GPU's templates multiply"),
        }
    }

    /// How one of the contraction's operands is stored.
    pub fn element(self, operand: usize) -> ElementType {
        self.format.element(operand)
    }

    pub fn element_bytes(self) -> usize {
        self.element(0).width()
    }

    /// The elements in a chunk.
    pub fn chunk(self) -> usize {
        CHUNK_BYTES / self.element_bytes()
    }

    pub fn unit(self) -> Unit {
        match self.gpu.family {
            _ if !self.gpu.multiplies(self.format) => Unit::Fma,
            Family::Nvidia => Unit::Mma,
            // CDNA's instructions take signed bytes, and tiles make up only for an unsigned left operand.
            Family::Cdna if matches!(self.format, Format::Integer([_, ElementType::U8])) => {
                Unit::Fma
            }
            Family::Cdna => Unit::Mfma,
            Family::Rdna => Unit::Wmma,
        }
    }

    /// Whether tiles take quantised weights in the order in which they are stored.
    pub fn takes_fragments(self) -> bool {
        self.unit() == Unit::Mma && self.element_bytes() == 2 && self.gpu.copies_by_itself
    }

    /// Whether a tile that is mostly padding suits a few queries. Without matrix instructions it is
    /// slow, and RDNA and Turing have too few registers for the keys and values on their way.
    pub fn decodes_on_tiles(self) -> bool {
        match self.unit() {
            Unit::Mma => self.gpu.copies_by_itself,
            Unit::Mfma => self.format != Format::F32,
            Unit::Fma | Unit::Wmma => false,
        }
    }

    /// Whether attention turns its values on their way into shared memory. Only NVIDIA's matrix
    /// loads can turn halves on their way out.
    pub fn transposes_values(self) -> bool {
        self.element_bytes() == 2 && self.unit() != Unit::Mma
    }

    /// The fewest keys that attention can take at a time: one step of the product with the values.
    pub fn least_keys(self) -> usize {
        (self.unit().step_chunks() * self.chunk()).max(super::tiling::TILE)
    }

    /// A processor's multiply-adds in one cycle.
    pub fn rate(self) -> usize {
        match self.unit() {
            Unit::Fma => self.gpu.float_rate,
            Unit::Mfma if self.format == Format::F32 => 2 * self.gpu.float_rate,
            _ => self.gpu.half_rate * 2 / self.element_bytes(),
        }
    }

    pub fn common(self, threads: usize, epilogue: VectorEpilogue) -> Common {
        Common {
            threads,
            format_f16: self.format == Format::F16,
            format_bf16: self.format == Format::BF16,
            format_tf32: self.format == Format::Tf32,
            format_float8: self.format == Format::Float8,
            format_integer: matches!(self.format, Format::Integer(_)),
            shallow_instructions: self.gpu.is_nvidia() && !self.gpu.copies_by_itself,
            left_is_signed: self.element(0).is_signed(),
            right_is_signed: self.element(1).is_signed(),
            epilogue_columns: epilogue.width,
            epilogue_rows: if epilogue.has_loads_for_each_row { ROWS_AT_ONCE } else { 1 },
        }
    }
}

impl Unit {
    pub fn source(self) -> &'static str {
        match self {
            Self::Fma => source!("gpu/tiles/fma.h"),
            Self::Mma => source!("gpu/tiles/mma.h"),
            Self::Mfma => source!("gpu/tiles/mfma.h"),
            Self::Wmma => source!("gpu/tiles/wmma.h"),
        }
    }

    /// `STEP_CHUNKS` in that file.
    pub fn step_chunks(self) -> usize {
        match self {
            Self::Fma => 1,
            Self::Mma | Self::Wmma => 2,
            Self::Mfma => 4,
        }
    }
}
