//! How large a size may get. Sizes are exact, and so stand for a model's integers only as long as
//! those do not wrap.

use super::{Atom, AtomKind, Size, Term};
use crate::graph::{ElementType, ScalarKind};
use std::collections::{HashMap, HashSet};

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

    /// As [`Self::magnitude`], but in terms of the dimensions, and so a uniform size itself.
    pub fn bound_on_parts(&self) -> Size {
        let atoms = self.walk(&mut HashSet::new(), |atom| !atom.is_uniform());
        let operands = atoms.iter().flat_map(|atom| atom.kind().operands());
        let mut known = HashMap::new();
        operands.fold(self.bound(&mut known), |all, part| all.maximum(part.bound(&mut known)))
    }

    fn bound(&self, known: &mut HashMap<Atom, Size>) -> Size {
        let positive =
            |term: &Term| Term { coefficient: term.coefficient.saturating_abs(), ..term.clone() };
        Size::from_terms(self.terms().iter().map(positive)).map_atoms(|atom| {
            if let Some(bound) = known.get(atom) {
                return bound.clone();
            }
            let itself = Size::from(atom.clone());
            let bound = match atom.kind() {
                _ if atom.is_uniform() => itself.maximum(-&itself),
                kind if kind.is_test() => Size::from(1),
                AtomKind::FloorDivide(dividend, divisor) if divisor.is_uniform() => {
                    dividend.bound(known).ceiling_divide(divisor.maximum(1))
                }
                kind => match kind.bounding_sizes() {
                    Some(sizes) => {
                        sizes.iter().fold(Size::from(0), |all, one| all.maximum(one.bound(known)))
                    }
                    None => Size::from(i64::MAX),
                },
            };
            known.insert(atom.clone(), bound.clone());
            bound
        })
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
        match self.bounding_sizes() {
            _ if matches!(self, Self::Symbol(_)) => DIMENSION,
            Some(sizes) => sizes.into_iter().map(Size::magnitude).fold(1.0, f64::max),
            None => f64::INFINITY,
        }
    }

    /// Sizes of which one is at least as far from zero. Unchecked data has none.
    fn bounding_sizes(&self) -> Option<Vec<&Size>> {
        match self {
            Self::Index(index) => Some(vec![index.extent()]),
            Self::Data(scalar) => match scalar.kind() {
                ScalarKind::Checked { extent, .. } => Some(vec![extent]),
                _ => None,
            },
            _ => Some(self.operands()),
        }
    }
}
