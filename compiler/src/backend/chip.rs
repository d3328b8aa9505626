//! What is known about a chip from its name.

use crate::emit::{Kernel, source};
use crate::graph::GraphError;
use migx_format::{CpuLevel, HipFamily, Target};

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
    pub has_tf32: bool,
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
        let (family, processors, processor_kibibytes, half_rate, float_rate) = match target {
            Target::Cpu(level) => return Ok(Self::Cpu(*level)),
            Target::Cuda(..80) => return Err(unsupported("sm_80 or later")),
            Target::Cuda(80) => (Family::Nvidia, 108, 163, 1024, 64),
            Target::Cuda(90..110) => (Family::Nvidia, 132, 227, 1280, 128),
            Target::Cuda(81..=88) => (Family::Nvidia, 82, 99, 384, 128),
            Target::Cuda(_) => (Family::Nvidia, 128, 99, 384, 128),
            Target::Hip(name) => match HipFamily::of(name) {
                Some(HipFamily::Cdna2) => (Family::Cdna, 104, 64, 512, 64),
                Some(HipFamily::Cdna3) => (Family::Cdna, 304, 64, 1024, 64),
                Some(HipFamily::Cdna4) => (Family::Cdna, 256, 160, 2048, 64),
                Some(HipFamily::Rdna3) => (Family::Rdna, 40, 128, 512, 128),
                Some(HipFamily::Rdna4) => (Family::Rdna, 32, 128, 1024, 128),
                None => {
                    let chips: Vec<_> = HipFamily::CHIPS.iter().map(|(name, _)| *name).collect();
                    return Err(unsupported(&format!("one of {}", chips.join(", "))));
                }
            },
        };
        Ok(Self::Gpu(Gpu {
            family,
            is_hopper: *target == Target::Cuda(90),
            has_dependent_launch: matches!(target, Target::Cuda(90..)),
            has_tf32: match target {
                Target::Hip(name) => HipFamily::of(name) == Some(HipFamily::Cdna3),
                _ => true,
            },
            processors,
            shared_bytes: if family == Family::Nvidia { 99 << 10 } else { 64 << 10 },
            processor_shared_bytes: processor_kibibytes << 10,
            half_rate,
            float_rate,
        }))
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
    pub fn is_nvidia(self) -> bool {
        self.family == Family::Nvidia
    }

    /// The threads that run in step, and can shuffle values among themselves. AMD calls them a wave.
    pub fn warp_size(self) -> usize {
        if self.family == Family::Cdna { 64 } else { 32 }
    }
}
