//! What is known about a GPU from its name.

use super::format::Format;
use super::source;
use crate::graph::GraphError;
use migx_format::{HipFamily, Target};

/// The figures are those of the largest common card with the chip. They only steer the choice of
/// tiles, apart from `shared_bytes`, which is a limit.
#[derive(Clone, Debug)]
pub struct Chip {
    pub family: Family,
    pub has_dependent_launch: bool,
    pub has_tf32: bool,
    /// Multiprocessors, compute units, or on RDNA their pairs.
    pub processors: usize,
    /// The shared memory that a block may have, on any chip that the code can run on.
    pub shared_bytes: usize,
    pub processor_shared_bytes: usize,
    /// A processor's multiply-adds in one cycle, on halves and on float32.
    half_rate: usize,
    float_rate: usize,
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
            Target::Cpu(_) => return Err(unsupported("a GPU")),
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
        Ok(Self {
            family,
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
        })
    }

    pub fn is_nvidia(&self) -> bool {
        self.family == Family::Nvidia
    }

    pub fn lanes(&self) -> usize {
        if self.family == Family::Cdna { 64 } else { 32 }
    }

    pub(super) fn unit(&self, format: Format) -> Unit {
        match (self.family, format) {
            (_, Format::F32) => Unit::Fma,
            (Family::Nvidia, _) => Unit::Mma,
            (Family::Cdna, Format::F16 | Format::BF16 | Format::Tf32) => Unit::Mfma,
            (Family::Rdna, Format::F16 | Format::BF16) => Unit::Wmma,
            _ => Unit::Fma,
        }
    }

    /// A processor's multiply-adds in one cycle.
    pub(super) fn rate(&self, format: Format) -> usize {
        match self.unit(format) {
            Unit::Fma => self.float_rate,
            _ => self.half_rate * 2 / format.width(),
        }
    }
}

/// The instructions that multiply tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unit {
    Fma,
    Mma,
    Mfma,
    Wmma,
}

impl Unit {
    /// The files that give a template its tiles.
    pub fn sources(self) -> [&'static str; 3] {
        let primitives = match self {
            Self::Fma => source!("tiles/fma.h"),
            Self::Mma => source!("tiles/mma.h"),
            Self::Mfma => source!("tiles/mfma.h"),
            Self::Wmma => source!("tiles/wmma.h"),
        };
        [source!("tiles/shared.h"), primitives, source!("tiles/results.h")]
    }

    /// `STEP_CHUNKS` in those files.
    pub fn step_chunks(self) -> usize {
        match self {
            Self::Fma => 1,
            Self::Mma | Self::Wmma => 2,
            Self::Mfma => 4,
        }
    }
}
