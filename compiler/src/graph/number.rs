//! One known scalar.

use super::{Element, ElementType};
use half::{bf16, f16};

/// A value of a computed type (see [`Element::computed`]). Equality is by bits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Number {
    element: ElementType,
    /// A float's `f64` bits, or an integer extended to 64 bits.
    bits: u64,
}

impl Number {
    /// Rounds to a float type; truncates and saturates for an integer type, with NaN as zero.
    pub fn from_f64(element: ElementType, value: f64) -> Self {
        let rounded = match element {
            ElementType::F64 => value,
            ElementType::F32 => f64::from(value as f32),
            ElementType::F16 => f16::from_f32(value as f32).to_f64(),
            ElementType::BF16 => bf16::from_f32(value as f32).to_f64(),
            ElementType::Bool => return Self::from(value != 0.0),
            ElementType::U64 if value >= 0.0 => return Self { element, bits: value as u64 },
            ElementType::I64 | ElementType::U64 | ElementType::U32 => {
                return Self::from_i64(element, value as i64);
            }
            // Narrower types wrap from 32 bits, as C compilers and NumPy do in practice.
            _ => return Self::from_i64(element, i64::from(value as i32)),
        };
        // The sign and payload of a computed NaN differ between processors.
        let rounded = if rounded.is_nan() { f64::NAN } else { rounded };
        Self { element: element.computed(), bits: rounded.to_bits() }
    }

    /// Wraps to an integer type; rounds to a float type.
    pub fn from_i64(element: ElementType, value: i64) -> Self {
        let wrapped = match element.computed() {
            ElementType::F64 => return Self::from_f64(element, value as f64),
            ElementType::F32 => return Self::from_f64(element, f64::from(value as f32)),
            ElementType::Bool => i64::from(value != 0),
            ElementType::U8 => i64::from(value as u8),
            ElementType::I8 => i64::from(value as i8),
            ElementType::U16 => i64::from(value as u16),
            ElementType::I16 => i64::from(value as i16),
            ElementType::U32 => i64::from(value as u32),
            ElementType::I32 => i64::from(value as i32),
            _ => value,
        };
        Self { element: element.computed(), bits: wrapped as u64 }
    }

    /// Decodes the bits of a stored element.
    pub fn from_stored(element: ElementType, bits: u64) -> Self {
        let float = match element {
            ElementType::F16 => f16::from_bits(bits as u16).to_f64(),
            ElementType::BF16 => bf16::from_bits(bits as u16).to_f64(),
            ElementType::F32 => f64::from(f32::from_bits(bits as u32)),
            ElementType::F64 => f64::from_bits(bits),
            _ => return Self::from_i64(element, bits as i64),
        };
        Self { element: element.computed(), bits: float.to_bits() }
    }

    /// Encodes the number as an element of a type that is computed in the number's own.
    pub fn to_stored(self, element: ElementType) -> u64 {
        match element {
            ElementType::F16 => f16::from_f32(self.to_f64() as f32).to_bits().into(),
            ElementType::BF16 => bf16::from_f32(self.to_f64() as f32).to_bits().into(),
            ElementType::F32 => (self.to_f64() as f32).to_bits().into(),
            _ => self.bits & (u64::MAX >> (64 - 8 * element.width())),
        }
    }

    /// The element at `position` in dense, little-endian bytes.
    pub fn load(element: ElementType, bytes: &[u8], position: usize) -> Self {
        let width = element.width();
        let mut bits = [0; 8];
        bits[..width].copy_from_slice(&bytes[position * width..][..width]);
        Self::from_stored(element, u64::from_le_bytes(bits))
    }

    pub fn store(self, element: ElementType, bytes: &mut [u8], position: usize) {
        let width = element.width();
        let bits = self.to_stored(element).to_le_bytes();
        bytes[position * width..][..width].copy_from_slice(&bits[..width]);
    }

    pub fn element(self) -> ElementType {
        self.element
    }

    pub fn to_f64(self) -> f64 {
        match self.element {
            ElementType::F32 | ElementType::F64 => f64::from_bits(self.bits),
            ElementType::U64 => self.bits as f64,
            _ => self.bits as i64 as f64,
        }
    }

    /// A `U64` keeps its bits.
    pub fn to_i64(self) -> i64 {
        if self.element.is_float() { self.to_f64() as i64 } else { self.bits as i64 }
    }

    pub fn is_zero(self) -> bool {
        self.to_f64() == 0.0
    }

    pub fn cast(self, to: ElementType) -> Self {
        match (self.element, to.computed()) {
            (ElementType::F32 | ElementType::F64, _) | (ElementType::U64, ElementType::F64) => {
                Self::from_f64(to, self.to_f64())
            }
            (ElementType::U64, ElementType::F32) => Self::from_f64(to, (self.bits as f32).into()),
            _ => Self::from_i64(to, self.to_i64()),
        }
    }
}

impl From<bool> for Number {
    fn from(value: bool) -> Self {
        Self { element: ElementType::Bool, bits: value.into() }
    }
}

impl std::fmt::Debug for Number {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.element {
            ElementType::F32 => write!(formatter, "{:?}", self.to_f64() as f32),
            ElementType::F64 => write!(formatter, "{:?}", self.to_f64()),
            ElementType::U64 => write!(formatter, "{}", self.bits),
            _ => write!(formatter, "{}", self.to_i64()),
        }
    }
}
