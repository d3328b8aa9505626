//! What the compiler needs to know about element types.

pub use migx_format::ElementType;

/// Floats of 8 bits or fewer, and integers under 8 bits, are *opaque*: inside the graph each
/// takes one byte, and can only be moved, selected or bit-cast.
pub trait Element: Copy {
    /// `F16`, `BF16`, `F32` or `F64`.
    fn is_float(self) -> bool;
    /// `F16` or `BF16`.
    fn is_half(self) -> bool;
    /// `I8` to `I64`.
    fn is_signed(self) -> bool;
    /// `I8` to `I64` and `U8` to `U64`.
    fn is_integer(self) -> bool;
    fn is_opaque(self) -> bool;
    /// The bytes of one element inside the graph.
    fn width(self) -> usize;
    /// The type of the scalar that loading an element gives: `F32` for halves, `U8` for opaque.
    fn computed(self) -> ElementType;
}

impl Element for ElementType {
    fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }

    fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    fn is_integer(self) -> bool {
        self.is_signed() || matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    fn is_opaque(self) -> bool {
        !(self.is_float() || self.is_integer() || self == Self::Bool)
    }

    fn width(self) -> usize {
        self.bits().div_ceil(8)
    }

    fn computed(self) -> ElementType {
        match self {
            _ if self.is_half() => Self::F32,
            _ if self.is_opaque() => Self::U8,
            _ => self,
        }
    }
}
