//! What operators require of ranks, types, sizes and indices, at build time or when they run.

use super::prelude::*;

impl Call<'_> {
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
            malformed!("{what} must be {element}, but is {}", value.element());
        }
        Ok(())
    }

    /// The message has a `{}` for each of the two sizes.
    pub(super) fn require_at_most(&self, size: &Size, limit: &Size, message: &str) -> Result<()> {
        self.require(size.less_or_equal(limit), message, &[size, limit])
    }

    /// A size that the model gives as a dimension, and that is required not to be negative.
    pub(super) fn dimension(&self, size: &Size, what: &str) -> Result<Size> {
        self.require(size.less(0).not(), &format!("{what} cannot be {{}}"), &[size])?;
        Ok(if size.has_variables() { size.maximum(0) } else { size.clone() })
    }

    /// The dimensions that an input holds. `length` serves if the input's own is dynamic.
    pub(super) fn shape_input(&self, position: usize, length: Option<usize>) -> Result<Vec<Size>> {
        let sizes = self.size_list(position, length)?;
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

    /// Requires an axis that `count` indices go into not to be empty.
    pub(super) fn require_indexable(&self, extent: &Size, count: &Size) -> Result<()> {
        let condition = Size::from(0).less(extent).or(count.equal(0));
        self.require(condition, "an index is out of range, since its axis is empty", &[])
    }
}
