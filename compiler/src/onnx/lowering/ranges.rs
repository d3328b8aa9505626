//! What the ranges of the dynamic dimensions prove.

use crate::graph::{Atom, AtomKind, Port, Size};
use std::collections::HashMap;
use std::ops::RangeInclusive;

/// The range of each dynamic dimension of the inputs.
#[derive(Clone, Default)]
pub struct Ranges(pub HashMap<Size, RangeInclusive<i64>>);

impl Ranges {
    /// Whether `condition` holds, if it is the same all over the ranges.
    pub fn truth(&self, condition: &Size) -> Option<bool> {
        self.clamped(condition, &mut HashMap::new()).as_constant().map(|known| known != 0)
    }

    /// The ranges that no real run leaves: the sides of an image stay within a million pixels.
    pub fn likely(&self, inputs: &[Port]) -> Self {
        const LONGEST_SIDE: i64 = 1 << 20;
        let mut likely = self.clone();
        for port in inputs {
            if let [_, _, .., height, width] = &port.shape[..]
                && self.0.contains_key(height)
                && self.0.contains_key(width)
            {
                for side in [height, width] {
                    let (least, most) = self.0[side].clone().into_inner();
                    likely.0.insert(side.clone(), least..=most.min(LONGEST_SIDE.max(least)));
                }
            }
        }
        likely
    }

    /// The size with each dimension clamped to its range, which the size algebra can reason about.
    fn clamped(&self, size: &Size, seen: &mut HashMap<Atom, Size>) -> Size {
        size.map_atoms(|atom| {
            if let AtomKind::Symbol(symbol) = atom.kind()
                && let Some(range) = self.0.get(&Size::from(*symbol))
            {
                return Size::from(*symbol).clamp(*range.start(), *range.end());
            }
            seen.get(atom).cloned().unwrap_or_else(|| {
                let clamped = atom.map_operands(|operand| self.clamped(operand, seen));
                seen.insert(atom.clone(), clamped.clone());
                clamped
            })
        })
    }
}
