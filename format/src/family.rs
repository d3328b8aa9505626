//! The generations of AMD chips.

/// Chips that share a wave size, matrix instructions and the lane layouts of those.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum HipFamily {
    /// MI100.
    Cdna1,
    /// MI200.
    Cdna2,
    /// MI300.
    Cdna3,
    /// MI350.
    Cdna4,
    /// Radeon RX 6000, and the Ryzen graphics of its time. It has no matrix instructions.
    Rdna2,
    /// Radeon RX 7000, and the Ryzen graphics of RDNA 3 and 3.5.
    Rdna3,
    /// Radeon RX 9000.
    Rdna4,
}

impl HipFamily {
    /// Every chip that has a family.
    pub const CHIPS: [(&'static str, Self); 21] = [
        ("gfx908", Self::Cdna1),
        ("gfx90a", Self::Cdna2),
        ("gfx942", Self::Cdna3),
        ("gfx950", Self::Cdna4),
        ("gfx1030", Self::Rdna2),
        ("gfx1031", Self::Rdna2),
        ("gfx1032", Self::Rdna2),
        ("gfx1033", Self::Rdna2),
        ("gfx1034", Self::Rdna2),
        ("gfx1035", Self::Rdna2),
        ("gfx1036", Self::Rdna2),
        ("gfx1100", Self::Rdna3),
        ("gfx1101", Self::Rdna3),
        ("gfx1102", Self::Rdna3),
        ("gfx1103", Self::Rdna3),
        ("gfx1150", Self::Rdna3),
        ("gfx1151", Self::Rdna3),
        ("gfx1152", Self::Rdna3),
        ("gfx1153", Self::Rdna3),
        ("gfx1200", Self::Rdna4),
        ("gfx1201", Self::Rdna4),
    ];

    pub fn of(chip: &str) -> Option<Self> {
        Self::CHIPS.into_iter().find(|(name, _)| *name == chip).map(|(_, family)| family)
    }

    /// Whether it has MFMA and waves of 64 lanes, and not waves of 32.
    const fn is_cdna(self) -> bool {
        matches!(self, Self::Cdna1 | Self::Cdna2 | Self::Cdna3 | Self::Cdna4)
    }

    /// Whether sources written for this family may be compiled for a chip of the other.
    /// Each CDNA keeps the 16-bit MFMA of the one before, but RDNA 4 changed WMMA's layouts.
    pub fn covers(self, other: Self) -> bool {
        self == other || (self.is_cdna() && other.is_cdna() && self < other)
    }
}
