//! The machines that a program can be built for.

use crate::ParseError;
use bincode::{Decode, Encode};
use std::fmt;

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
    Aarch64Dot,
    Wasm32,
    Wasm32Relaxed,
    X86V4Bf16,
    X86V4Amx,
    Aarch64I8mm,
}

/// A family of levels. Code of one never runs on another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Architecture {
    X86,
    Aarch64,
    Wasm32,
}

impl Architecture {
    pub const fn name(self) -> &'static str {
        match self {
            Self::X86 => "x86-64",
            Self::Aarch64 => "aarch64",
            Self::Wasm32 => "wasm32",
        }
    }

    /// Arm code finds its constants by page number, so it must keep its place within a page.
    pub const fn code_alignment(self) -> u64 {
        if matches!(self, Self::Aarch64) { 4096 } else { 64 }
    }
}

impl CpuLevel {
    pub const ALL: [Self; 12] = [
        Self::X86V2,
        Self::X86V3,
        Self::X86V3Vnni,
        Self::X86V4,
        Self::X86V4Vnni,
        Self::Aarch64,
        Self::Aarch64Dot,
        Self::Wasm32,
        Self::Wasm32Relaxed,
        Self::X86V4Bf16,
        Self::X86V4Amx,
        Self::Aarch64I8mm,
    ];

    /// What follows `cpu:` in a target's name.
    pub const fn name(self) -> &'static str {
        match self {
            Self::X86V2 => "x86-64-v2",
            Self::X86V3 => "x86-64-v3",
            Self::X86V3Vnni => "x86-64-v3+vnni",
            Self::X86V4 => "x86-64-v4",
            Self::X86V4Vnni => "x86-64-v4+vnni",
            Self::Aarch64 => "aarch64",
            Self::Aarch64Dot => "aarch64+dotprod",
            Self::Wasm32 => "wasm32-simd",
            Self::Wasm32Relaxed => "wasm32-relaxed-simd",
            Self::X86V4Bf16 => "x86-64-v4+bf16",
            Self::X86V4Amx => "x86-64-v4+amx",
            Self::Aarch64I8mm => "aarch64+i8mm",
        }
    }

    /// Whether this level has all instructions of the other.
    pub fn includes(self, other: Self) -> bool {
        let below = match self {
            Self::X86V2 | Self::Aarch64 | Self::Wasm32 => None,
            Self::X86V3 => Some(Self::X86V2),
            Self::X86V3Vnni | Self::X86V4 => Some(Self::X86V3),
            Self::X86V4Vnni => Some(Self::X86V4),
            Self::X86V4Bf16 => Some(Self::X86V4Vnni),
            Self::X86V4Amx => Some(Self::X86V4Bf16),
            Self::Aarch64Dot => Some(Self::Aarch64),
            Self::Aarch64I8mm => Some(Self::Aarch64Dot),
            Self::Wasm32Relaxed => Some(Self::Wasm32),
        };
        self == other || below.is_some_and(|below| below.includes(other))
    }

    pub const fn architecture(self) -> Architecture {
        match self {
            Self::Aarch64 | Self::Aarch64Dot | Self::Aarch64I8mm => Architecture::Aarch64,
            Self::Wasm32 | Self::Wasm32Relaxed => Architecture::Wasm32,
            _ => Architecture::X86,
        }
    }
}

impl Target {
    pub const fn is_cpu(&self) -> bool {
        matches!(self, Self::Cpu(_))
    }

    pub const fn architecture(&self) -> Option<Architecture> {
        if let Self::Cpu(level) = self { Some(level.architecture()) } else { None }
    }

    pub(crate) fn code_alignment(&self) -> u64 {
        self.architecture().map_or(64, Architecture::code_alignment)
    }

    pub(crate) fn is_in_version_1(&self) -> bool {
        !matches!(self, Self::Cpu(level) if *level > CpuLevel::Aarch64)
    }
}

/// Whether text has the form of an AMD chip's name, and so is safe to give to a tool.
pub(crate) fn is_chip_name(name: &str) -> bool {
    name.strip_prefix("gfx").is_some_and(|number| {
        (3..=4).contains(&number.len())
            && number.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
    })
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&match self {
            Self::Cpu(level) => format!("cpu:{}", level.name()),
            Self::Cuda(capability) => format!("cuda:sm_{capability}"),
            Self::Hip(chip) => format!("hip:{chip}"),
        })
    }
}

/// Parses one exact target. A bare `cpu` stands for several, so it is not one.
impl std::str::FromStr for Target {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (target, expected) = match text.split_once(':').unwrap_or((text, "")) {
            ("cpu", name) => (
                CpuLevel::ALL.into_iter().find(|level| level.name() == name).map(Self::Cpu),
                "cpu:x86-64-v2, cpu:x86-64-v3[+vnni], cpu:x86-64-v4[+vnni|+bf16|+amx], \
                 cpu:aarch64[+dotprod|+i8mm] or cpu:wasm32[-relaxed]-simd",
            ),
            ("cuda", name) => (
                parse_capability(name).map(Self::Cuda),
                "a compute capability, such as cuda:sm_80 or cuda:sm_90",
            ),
            ("hip", name) => {
                // Tools print `gfx942:sramecc+:xnack-`; code without features suits any setting.
                let chip = name.split(':').next().filter(|chip| is_chip_name(chip));
                let expected = "a chip, such as hip:gfx942 or hip:gfx1100";
                (chip.map(|chip| Self::Hip(chip.into())), expected)
            }
            _ => (None, "a name such as cpu, cpu:x86-64-v3, cuda:sm_90 or hip:gfx942"),
        };
        target.ok_or_else(|| ParseError(format!("unknown target {text:?}; expected {expected}")))
    }
}

fn parse_capability(name: &str) -> Option<u32> {
    let number = name.strip_prefix("sm_")?;
    let number = if number == "90a" { "90" } else { number };
    let plain = (2..=3).contains(&number.len()) && number.bytes().all(|byte| byte.is_ascii_digit());
    number.parse().ok().filter(|_| plain)
}
