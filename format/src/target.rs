//! The machines that a program can be built for.

use bincode::{Decode, Encode};

/// What a program's code runs on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub enum Target {
    Cpu(CpuLevel),
    /// A compute capability, such as 90 for `sm_90`.
    Cuda(u32),
    /// A chip's name, such as `gfx942`.
    Hip(String),
}

/// An instruction set, with the features that its name implies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub enum CpuLevel {
    X86V2,
    X86V3,
    X86V3Vnni,
    X86V4,
    X86V4Vnni,
    Aarch64,
}
