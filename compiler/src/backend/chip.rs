//! What is known about a chip from its name.

use crate::emit::{Kernel, source};
use crate::graph::{ElementType, GraphError};
use crate::schedule::Format;
use migx_format::{CpuLevel, HipFamily, Target};

/// Stands for integers of any signs.
const BYTES: Format = Format::Integer([ElementType::I8; 2]);

#[derive(Clone, Copy)]
pub enum Chip {
    Cpu(CpuLevel),
    Gpu(Gpu),
}

/// The figures are those of the largest common card with the chip. They only steer the choice of
/// tiles, apart from `shared_bytes`, which is a limit.
#[derive(Clone, Copy)]
pub struct Gpu {
    pub family: Family,
    pub is_hopper: bool,
    pub has_dependent_launch: bool,
    /// Whether it copies from global to shared memory without passing through registers.
    pub copies_by_itself: bool,
    /// What its matrix instructions multiply.
    matrix_formats: &'static [Format],
    /// Whether half of its registers can hold only sums.
    pub has_split_registers: bool,
    /// The dies that take a grid's blocks in turn, each with a cache of its own.
    pub chiplets: usize,
    /// Multiprocessors, compute units, or on RDNA their pairs.
    pub processors: usize,
    /// The shared memory that a block may have, on any chip that the code can run on.
    pub shared_bytes: usize,
    pub processor_shared_bytes: usize,
    /// A processor's multiply-adds in one cycle, on halves and on float32.
    pub half_rate: usize,
    pub float_rate: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Nvidia,
    Cdna,
    Rdna,
}

impl Chip {
    pub fn of(target: &Target) -> Result<Self, GraphError> {
        let unsupported = |expected: &str| {
            GraphError::Unsupported(format!("the target {target}; expected {expected}"))
        };
        match target {
            Target::Cpu(level) => Ok(Self::Cpu(*level)),
            Target::Cuda(..75) => Err(unsupported("sm_75 or later")),
            Target::Cuda(capability) => Ok(Self::Gpu(Gpu::nvidia(*capability))),
            Target::Hip(name) => {
                HipFamily::of(name).map(Gpu::amd).map(Self::Gpu).ok_or_else(|| {
                    let chips = HipFamily::CHIPS.map(|(name, _)| name);
                    unsupported(&format!("one of {}", chips.join(", ")))
                })
            }
        }
    }

    /// Whether this is a CPU with all the instructions of that level.
    pub fn has_level(self, wanted: CpuLevel) -> bool {
        matches!(self, Self::Cpu(level) if level.includes(wanted))
    }

    pub fn kernel(self, kind: &'static str) -> Kernel {
        let preludes: &[&str] = match self {
            Self::Cpu(_) => &[],
            Self::Gpu(gpu) if gpu.is_nvidia() => &[source!("gpu/ptx.h"), source!("gpu/cuda.h")],
            Self::Gpu(_) => &[source!("gpu/hip.h")],
        };
        Kernel::new(kind, preludes)
    }
}

impl Gpu {
    fn nvidia(capability: u32) -> Self {
        use Format::*;
        let (processors, processor_kibibytes, half_rate, float_rate) = match capability {
            ..80 => (40, 64, 512, 64),
            80 => (108, 163, 1024, 64),
            81..=88 => (82, 99, 384, 128),
            90..110 => (132, 227, 1280, 128),
            _ => (128, 99, 384, 128),
        };
        let is_turing = capability < 80;
        Self {
            family: Family::Nvidia,
            is_hopper: capability == 90,
            has_dependent_launch: capability >= 90,
            copies_by_itself: !is_turing,
            matrix_formats: match capability {
                ..80 => &[F16],
                80..89 => &[Tf32, F16, BF16, BYTES],
                _ => &[Tf32, F16, BF16, BYTES, Float8],
            },
            has_split_registers: false,
            chiplets: 1,
            processors,
            shared_bytes: if is_turing { 64 << 10 } else { 99 << 10 },
            processor_shared_bytes: processor_kibibytes << 10,
            half_rate,
            float_rate,
        }
    }

    fn amd(generation: HipFamily) -> Self {
        use {Family::*, Format::*, HipFamily::*};
        let (family, processors, processor_kibibytes, half_rate, float_rate) = match generation {
            Cdna1 => (Cdna, 120, 64, 512, 64),
            Cdna2 => (Cdna, 104, 64, 512, 64),
            Cdna3 => (Cdna, 304, 64, 1024, 64),
            Cdna4 => (Cdna, 256, 160, 2048, 64),
            Rdna2 => (Rdna, 40, 128, 128, 128),
            Rdna3 => (Rdna, 40, 128, 512, 128),
            Rdna4 => (Rdna, 32, 128, 1024, 128),
        };
        Self {
            family,
            is_hopper: false,
            has_dependent_launch: false,
            copies_by_itself: false,
            matrix_formats: match generation {
                Cdna1 => &[F32, F16, BYTES],
                Cdna2 => &[F32, F16, BF16, BYTES],
                Cdna3 => &[F32, Tf32, F16, BF16, BYTES, Float8],
                Cdna4 => &[F32, F16, BF16, BYTES, Float8],
                Rdna2 => &[],
                Rdna3 => &[F16, BF16, BYTES],
                Rdna4 => &[F16, BF16, BYTES, Float8],
            },
            has_split_registers: generation == Cdna1,
            chiplets: if matches!(generation, Cdna3 | Cdna4) { 8 } else { 1 },
            processors,
            shared_bytes: 64 << 10,
            processor_shared_bytes: processor_kibibytes << 10,
            half_rate,
            float_rate,
        }
    }

    /// Whether it has matrix instructions for the format.
    pub fn multiplies(self, format: Format) -> bool {
        self.matrix_formats.contains(if let Format::Integer(_) = format { &BYTES } else { &format })
    }

    pub fn is_nvidia(self) -> bool {
        self.family == Family::Nvidia
    }

    /// The threads that run in step, and can shuffle values among themselves. AMD calls them a wave.
    pub fn warp_size(self) -> usize {
        if self.family == Family::Cdna { 64 } else { 32 }
    }
}
