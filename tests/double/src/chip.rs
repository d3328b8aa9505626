//! The chips that a double can play, and their limits.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Chip {
    /// A compute capability, such as 90.
    Nvidia(u32),
    /// A name, such as `gfx942`.
    Amd(String),
}

impl Chip {
    /// Reads `sm_80` or `gfx942`.
    pub fn named(name: &str) -> Self {
        match name.strip_prefix("sm_").and_then(|number| number.parse().ok()) {
            Some(capability) => Self::Nvidia(capability),
            None => Self::Amd(name.to_owned()),
        }
    }

    pub fn is_nvidia(&self) -> bool {
        matches!(self, Self::Nvidia(_))
    }

    pub fn warp_size(&self) -> u32 {
        match self {
            Self::Amd(name) if name.starts_with("gfx9") => 64,
            _ => 32,
        }
    }

    /// The most shared memory of one block. NVIDIA gives over 48 KiB only on request.
    pub fn shared_bytes(&self) -> u32 {
        let kibibytes = match self {
            Self::Nvidia(75) => 64,
            Self::Nvidia(80 | 87) => 163,
            Self::Nvidia(90 | 100 | 103) => 227,
            Self::Nvidia(_) => 99,
            Self::Amd(name) if name == "gfx950" => 160,
            Self::Amd(_) => 64,
        };
        kibibytes << 10
    }

    /// The options that give a source the macros and builtins that the chip's compiler has.
    pub(crate) fn host_options(&self) -> Vec<String> {
        let (header, macros) = match self {
            Self::Nvidia(capability) => ("cuda.h", vec![format!("__CUDA_ARCH__={capability}0")]),
            Self::Amd(name) => {
                let generation = &name["gfx".len()..name.len() - 2];
                ("amdgcn.h", vec![format!("__{name}__"), format!("__GFX{generation}__")])
            }
        };
        let defines = macros.iter().map(|name| format!("-D{name}"));
        defines.chain([format!("--include={header}")]).collect()
    }
}
