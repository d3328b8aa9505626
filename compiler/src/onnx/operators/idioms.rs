//! Small computations that operators of several families share.

use super::prelude::*;

impl Call<'_> {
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
        let steps = replaced(&vec![Size::from(1); value.rank()], axis, -1);
        self.slice(value, starts, steps, value.shape())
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

    /// The reduction of all elements, with rank 0.
    pub(super) fn reduce_all(&self, reduction: Reduction, value: &Value) -> Result<Value> {
        self.reshape(&self.reduce(reduction, &self.flat(value)?, &[0])?, &[])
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
        let Some(bias) = bias else { return Ok(value.clone()) };
        self.add(value, &self.broadcast(bias, value.shape())?)
    }

    /// Adds the input at `position`, if it is given, to the channels.
    pub(super) fn with_channel_bias(&self, value: &Value, position: usize) -> Result<Value> {
        let bias = self.optional(position)?.map(|bias| self.along(&bias, 1, value)).transpose()?;
        self.biased(value, bias.as_ref())
    }

    /// Applies a product of matrices to operands that may be vectors, as NumPy does.
    pub(super) fn with_vectors(
        &self,
        left: &Value,
        right: &Value,
        product: impl FnOnce(&Value, &Value) -> Result<Value>,
    ) -> Result<Value> {
        let is_row = left.rank() == 1;
        let is_column = right.rank() == 1;
        let left = if is_row { self.unsqueezed(left, 0)? } else { left.clone() };
        let right = if is_column { self.unsqueezed(right, 1)? } else { right.clone() };
        self.require_rank(&left, 1, "the first operand")?;
        self.require_rank(&right, 1, "the second operand")?;
        let result = product(&left, &right)?;
        let added = [is_row.then(|| result.rank() - 2), is_column.then(|| result.rank() - 1)];
        self.squeezed(&result, &Vec::from_iter(added.into_iter().flatten()))
    }

    /// The sum of `term(step)` for each step below `extent`. A short one is written out.
    pub(super) fn sum_over(&self, extent: &Size, term: impl Fn(&Size) -> Scalar) -> Scalar {
        if let Some(count @ 1..=4) = extent.as_usize() {
            return (1..count).fold(term(&0.into()), |sum, step| sum + term(&step.into()));
        }
        let index = self.index(extent);
        term(&Size::from(&index)).reduce(Reduction::Sum, &index)
    }
}
