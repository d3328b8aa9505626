//! How large a size may get. Sizes are exact, and so stand for a model's integers only as long as
//! those do not wrap.

use super::{AtomKind, Size, Term};
use crate::graph::{ElementType, ScalarKind};

/// What a dynamic dimension counts as. Two of them still multiply within 64 bits, as they do in
/// the flat index of a matrix.
const DIMENSION: f64 = (1 << 28) as f64;

impl Size {
    /// A bound on the absolute value of this size and of each of its parts.
    pub fn magnitude(&self) -> f64 {
        let of_term = |term: &Term| {
            let factors = term.factors.iter().map(|atom| atom.magnitude());
            term.coefficient.unsigned_abs() as f64 * factors.product::<f64>()
        };
        self.terms().iter().map(of_term).sum()
    }

    pub(super) fn largest_coefficient(&self) -> u128 {
        self.terms().iter().map(|term| term.coefficient.unsigned_abs()).max().unwrap_or(0)
    }

    pub fn has_small_coefficients(&self) -> bool {
        self.largest_coefficient() < 1 << 24
    }

    /// Whether an `I64` or `I32` holds it. No dynamic dimension is sure to fit 32 bits.
    pub fn surely_fits(&self, element: ElementType) -> bool {
        let limit = if element == ElementType::I64 { i64::MAX as f64 } else { DIMENSION };
        self.has_small_coefficients() && self.magnitude() < limit
    }
}

impl AtomKind {
    /// At least 1.
    pub(super) fn magnitude(&self) -> f64 {
        let bounds = match self {
            Self::Symbol(_) => return DIMENSION,
            Self::Index(index) => vec![index.extent()],
            Self::Data(scalar) => match scalar.kind() {
                ScalarKind::Checked { extent, .. } => vec![extent],
                _ => return f64::INFINITY,
            },
            _ => self.operands(),
        };
        bounds.into_iter().map(Size::magnitude).fold(1.0, f64::max)
    }
}
