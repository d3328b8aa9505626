//! Steps that operators of several families share.

use super::prelude::*;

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

/// 1 if `0 <= position < extent`, else 0.
pub fn is_inside(position: &Size, extent: &Size) -> Size {
    Size::from(-1).less(position) * position.less(extent)
}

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

    /// The dimensions of a value that must have `N` axes; `what` names it.
    pub(super) fn dimensions<const N: usize>(
        &self,
        value: &Value,
        what: &str,
    ) -> Result<[Size; N]> {
        match value.shape().to_vec().try_into() {
            Ok(dimensions) => Ok(dimensions),
            Err(shape) => {
                invalid!("{what} must have {N} axes, but is {}", self.describe_shape(&shape))
            }
        }
    }

    pub(super) fn require_rank(&self, value: &Value, least: usize, what: &str) -> Result<()> {
        if value.rank() < least {
            let shape = self.describe_shape(value.shape());
            invalid!("{what} must have {least} axes or more, but is {shape}");
        }
        Ok(())
    }

    pub(super) fn require_type(
        &self,
        value: &Value,
        element: ElementType,
        what: &str,
    ) -> Result<()> {
        if value.element() != element {
            invalid!("{what} must be {element}, but is {}", value.element());
        }
        Ok(())
    }

    /// A size that the model gives as a dimension, and that is required not to be negative.
    pub(super) fn dimension(&self, size: &Size, what: &str) -> Result<Size> {
        self.require(size.less(0).not(), &format!("{what} cannot be {{}}"), &[size])?;
        Ok(if size.has_variables() { size.maximum(0) } else { size.clone() })
    }

    /// The dimensions that an input holds.
    pub(super) fn shape_input(&self, position: usize) -> Result<Vec<Size>> {
        let sizes = self.size_list(position)?;
        if sizes.len() > crate::graph::MOST_AXES {
            unsupported!("{} axes; the limit is {}", sizes.len(), crate::graph::MOST_AXES);
        }
        sizes.iter().map(|size| self.dimension(size, "a dimension")).collect()
    }

    /// `size / divisor`, which is required to be exact.
    pub(super) fn divide_evenly(
        &self,
        size: &Size,
        divisor: impl Into<Size>,
        what: &str,
    ) -> Result<Size> {
        let divisor = divisor.into();
        let quotient = size.floor_divide(&divisor);
        let message = format!("{what}, {{}}, must be a multiple of {{}}");
        self.require((&quotient * &divisor).equal(size), &message, &[size, &divisor])?;
        Ok(quotient)
    }

    /// A size as a value of rank 0.
    pub(super) fn size_value(&self, size: &Size, element: ElementType) -> Result<Value> {
        self.cast(&self.sizes_tensor(&[], vec![size.clone()]), element)
    }

    pub(super) fn filled(
        &self,
        element: ElementType,
        shape: &[Size],
        number: f64,
    ) -> Result<Value> {
        self.broadcast(&self.float(element, number), shape)
    }

    /// `0, 1, 2...` along `axis`, in a value of `rank` axes.
    pub(super) fn positions(&self, extent: &Size, axis: usize, rank: usize) -> Result<Value> {
        let shape = replaced(&vec![Size::from(1); rank], axis, extent);
        self.map(I64, &shape, &[], |at, _| Scalar::size(&at[axis]))
    }

    pub(super) fn flat(&self, value: &Value) -> Result<Value> {
        self.reshape(value, &[value.count()])
    }

    pub(super) fn unsqueezed(&self, value: &Value, axis: usize) -> Result<Value> {
        let mut shape = value.shape().to_vec();
        shape.insert(axis, 1.into());
        self.reshape(value, &shape)
    }

    /// Drops axes, which are required to have size 1.
    pub(super) fn squeezed(&self, value: &Value, axes: &[usize]) -> Result<Value> {
        let mut unit = value.shape().to_vec();
        axes.iter().for_each(|&axis| unit[axis] = 1.into());
        let value = self.with_shape(value, &unit, "a dimension that is removed and 1")?;
        let kept = unit.into_iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
        self.reshape(&value, &kept.map(|(_, size)| size).collect::<Vec<_>>())
    }

    /// One position of an axis, without that axis. The caller keeps it in range.
    pub(super) fn pick(
        &self,
        value: &Value,
        axis: usize,
        position: impl Into<Size>,
    ) -> Result<Value> {
        self.squeezed(&self.narrow(value, axis, position.into(), 1.into())?, &[axis])
    }

    pub(super) fn reversed(&self, value: &Value, axis: usize) -> Result<Value> {
        let starts = replaced(&vec![Size::from(0); value.rank()], axis, &value.shape()[axis] - 1);
        self.slice(
            value,
            starts,
            replaced(&vec![Size::from(1); value.rank()], axis, -1),
            value.shape(),
        )
    }

    pub(super) fn move_axis(&self, value: &Value, from: usize, to: usize) -> Result<Value> {
        let mut permutation: Vec<usize> = (0..value.rank()).filter(|&axis| axis != from).collect();
        permutation.insert(to, from);
        self.transpose(value, &permutation)
    }

    /// Shapes a vector, or a single element, so that it broadcasts along `axis` of `whole`.
    pub(super) fn along(&self, vector: &Value, axis: usize, whole: &Value) -> Result<Value> {
        let mut shape = vec![Size::from(1); whole.rank()];
        if !vector.count().is(1) {
            shape[axis] = whole.shape()[axis].clone();
            self.require_equal(&vector.count(), &shape[axis], "a vector's length and its axis")?;
        }
        self.reshape(vector, &shape)
    }

    /// The mean over `axes`, which stay with size 1, in the type that the value is computed in.
    pub(super) fn mean(&self, value: &Value, axes: &[usize]) -> Result<Value> {
        let total = self.reduce(Reduction::Sum, &self.widened(value)?, axes)?;
        let count = Size::product(axes.iter().map(|&axis| &value.shape()[axis]));
        self.divide(&total, &self.size_value(&count, total.element())?)
    }

    /// Multiplies by a number, unless it is 1.
    pub(super) fn scaled(&self, value: &Value, factor: f64) -> Result<Value> {
        if factor == 1.0 { Ok(value.clone()) } else { self.formula([value], |[x]| x * factor) }
    }

    /// Adds a bias, if there is one, that must broadcast to the value's shape.
    pub(super) fn biased(&self, value: &Value, bias: Option<&Value>) -> Result<Value> {
        bias.map_or_else(
            || Ok(value.clone()),
            |bias| self.add(value, &self.broadcast(bias, value.shape())?),
        )
    }

    /// An index that the model computed, counted from the end if it is negative. One out of range
    /// fails the run. The caller must [`Self::require_indexable`].
    pub(super) fn checked_index(&self, index: &Scalar, extent: &Size) -> Size {
        let is_signed = index.element().is_signed();
        let index = index.cast(I64);
        let from_end = &index + Scalar::size(extent);
        let index = if is_signed { from_end.when(&index.less(0.0), &index) } else { index };
        index.checked(extent, self.fault("an index"))
    }

    /// The text of the run-time error for `what` being out of range.
    pub(super) fn fault(&self, what: &str) -> String {
        format!("{what} is out of range at the node {:?}", self.origin())
    }

    /// The sum of `term(step)` for each step below `extent`. A short one is written out.
    pub(super) fn sum_over(&self, extent: &Size, term: impl Fn(&Size) -> Scalar) -> Scalar {
        if let Some(count @ 1..=4) = extent.as_usize() {
            return (1..count).fold(term(&0.into()), |sum, step| sum + term(&step.into()));
        }
        let index = self.index(extent);
        term(&Size::from(&index)).reduce(Reduction::Sum, &index)
    }

    /// Requires an axis that `count` indices go into not to be empty.
    pub(super) fn require_indexable(&self, extent: &Size, count: &Size) -> Result<()> {
        let condition = Size::from(0).less(extent).or(count.equal(0));
        self.require(condition, "an index is out of range, since its axis is empty", &[])
    }
}
