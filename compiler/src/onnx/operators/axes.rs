//! Axes, and the lists of sizes that have an entry for each: shapes and positions.

use crate::graph::{Result, Size};
use crate::onnx::errors::invalid;
use crate::onnx::lowering::Call;

/// Counts an axis from the front.
pub fn normalize_axis(axis: i64, rank: usize) -> Result<usize> {
    match usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }) {
        Ok(axis) if axis < rank => Ok(axis),
        _ => invalid!("the axis {axis} is out of range for {rank} axes"),
    }
}

/// Counts axes from the front, in the order given, and refuses one that is repeated.
pub fn normalize_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut normalized = Vec::new();
    for &axis in axes {
        let axis = normalize_axis(axis, rank)?;
        if normalized.contains(&axis) {
            invalid!("the axis {axis} is given twice");
        }
        normalized.push(axis);
    }
    Ok(normalized)
}

/// A shape or a position with one entry replaced.
pub fn replaced(sizes: &[Size], axis: usize, size: impl Into<Size>) -> Vec<Size> {
    let mut sizes = sizes.to_vec();
    sizes[axis] = size.into();
    sizes
}

/// A shape or a position with entries in place of the one at `axis`.
pub fn spliced(sizes: &[Size], axis: usize, entries: &[Size]) -> Vec<Size> {
    [&sizes[..axis], entries, &sizes[axis + 1..]].concat()
}

/// A list of sizes, from numbers, sizes or references to them.
macro_rules! sizes {
    ($($size:expr),* $(,)?) => { [$($crate::graph::Size::from($size)),*] };
}
pub(super) use sizes;

impl Call<'_> {
    /// The `axis` attribute.
    pub(super) fn axis(&self, default: i64, rank: usize) -> Result<usize> {
        normalize_axis(self.attribute_or("axis", default)?, rank)
    }

    /// Axes that are an attribute in early opsets, and an input in later ones.
    pub(super) fn axes(&self, position: usize) -> Result<Option<Vec<i64>>> {
        match self.optional(position)? {
            Some(_) => self.fixed_integers(position, "the axes").map(Some),
            None => self.attribute("axes"),
        }
    }
}
