//! Operations that only move elements.

use super::{Builder, invalid};
use crate::graph::{AtomKind, Operation, Result, Size, TensorType, Value};

impl Builder {
    pub fn reshape(&self, value: &Value, shape: &[Size]) -> Result<Value> {
        let what = "the element counts before and after reshaping";
        self.require_equal(&value.count(), &Size::product(shape), what)?;
        let value = match value.operation() {
            Operation::Reshape => value.operand(0),
            _ => value,
        };
        if value.shape() == shape {
            return Ok(value.clone());
        }
        self.push_one(Operation::Reshape, &[value], value.element(), shape)
    }

    /// Axis `i` of the result is axis `permutation[i]` of the value.
    pub fn transpose(&self, value: &Value, permutation: &[usize]) -> Result<Value> {
        let rank = value.rank();
        if permutation.len() != rank || !(0..rank).all(|axis| permutation.contains(&axis)) {
            return invalid(format!("{permutation:?} is no permutation of {rank} axes"));
        } else if permutation.is_sorted() {
            return Ok(value.clone());
        } else if let Operation::Transpose(inner) = value.operation() {
            let combined: Vec<usize> = permutation.iter().map(|&axis| inner[axis]).collect();
            return self.transpose(value.operand(0), &combined);
        }
        let shape: Vec<Size> =
            permutation.iter().map(|&axis| value.shape()[axis].clone()).collect();
        self.push_one(Operation::Transpose(permutation.to_vec()), &[value], value.element(), shape)
    }

    /// Swaps the last two axes.
    pub fn transpose_matrices(&self, value: &Value) -> Result<Value> {
        let rank = value.rank();
        if rank < 2 {
            return invalid(format!("a matrix needs two axes, but has {rank}"));
        }
        self.transpose(value, &(0..rank - 2).chain([rank - 1, rank - 2]).collect::<Vec<_>>())
    }

    /// Takes `shape` elements from `starts` in `steps`. The caller keeps them in range.
    pub fn slice(
        &self,
        value: &Value,
        starts: Vec<Size>,
        steps: Vec<Size>,
        shape: &[Size],
    ) -> Result<Value> {
        let is_whole =
            starts.iter().all(|start| start.is(0)) && steps.iter().all(|step| step.is(1));
        if is_whole && value.shape() == shape {
            return Ok(value.clone());
        }
        self.push_one(Operation::Slice { starts, steps }, &[value], value.element(), shape)
    }

    /// A run of one axis. The caller keeps it in range.
    pub fn narrow(&self, value: &Value, axis: usize, start: Size, length: Size) -> Result<Value> {
        let mut starts = vec![Size::from(0); value.rank()];
        let mut shape = value.shape().to_vec();
        starts[axis] = start;
        shape[axis] = length;
        self.slice(value, starts, vec![Size::from(1); value.rank()], &shape)
    }

    /// The value with its shape written as `shape`, which it is required to have.
    pub fn with_shape(&self, value: &Value, shape: &[Size], what: &str) -> Result<Value> {
        if value.rank() != shape.len() {
            let [found, expected] = [value.shape(), shape].map(|shape| self.describe_shape(shape));
            return invalid(format!("{what} must be equal, but are {found} and {expected}"));
        }
        for (found, expected) in value.shape().iter().zip(shape) {
            self.require_equal(found, expected, what)?;
        }
        if value.shape() == shape {
            return Ok(value.clone());
        }
        self.push_one(Operation::Rename, &[value], value.element(), shape)
    }

    /// The value with each dimension [`Size::shortened`].
    pub fn with_short_dimensions(&self, value: &Value) -> Result<Value> {
        let shape: Vec<Size> = value.shape().iter().map(Size::shortened).collect();
        if value.shape() == shape {
            return Ok(value.clone());
        }
        self.push_one(Operation::Rename, &[value], value.element(), shape)
    }

    /// Repeats the value to exactly `shape`, aligning the last axes.
    pub fn broadcast(&self, value: &Value, shape: &[Size]) -> Result<Value> {
        let Some(missing) = shape.len().checked_sub(value.rank()) else {
            let [from, to] = [value.shape(), shape].map(|shape| self.describe_shape(shape));
            return invalid(format!("cannot broadcast {from} to {to}"));
        };
        let mut source = [&vec![Size::from(1); missing], value.shape()].concat();
        let padded = self.reshape(value, &source)?;
        for (from, to) in source.iter_mut().zip(shape) {
            if is_clamped(from, to) || to.is(1) {
                *from = to.clone();
            } else {
                let message = "a dimension of {} cannot be broadcast to {}";
                self.require(from.equal(to).or(from.equal(1)), message, &[from, to])?;
            }
        }
        let padded = self.with_shape(&padded, &source, "dimensions that are broadcast together")?;
        if source == shape {
            return Ok(padded);
        }
        let padded = match padded.operation() {
            Operation::Broadcast => padded.operand(0),
            _ => &padded,
        };
        self.push_one(Operation::Broadcast, &[padded], value.element(), shape)
    }

    /// The shape that NumPy's rules give. [`Self::broadcast`] checks that each operand fits it.
    pub fn broadcast_shape(&self, shapes: &[&[Size]]) -> Vec<Size> {
        let rank = shapes.iter().map(|shape| shape.len()).max().unwrap_or(0);
        let sizes_at = |axis: usize| {
            shapes
                .iter()
                .filter_map(move |shape| shape.get((axis + shape.len()).checked_sub(rank)?))
        };
        (0..rank).map(|axis| self.broadcast_size(sizes_at(axis))).collect()
    }

    fn broadcast_size<'a>(&self, sizes: impl Iterator<Item = &'a Size>) -> Size {
        // Comparing parts takes quadratic time, so a size with more of them counts as one itself.
        const MOST_PARTS: usize = 8;
        let mut parts: Vec<Size> = sizes.flat_map(|size| self.broadcast_parts(size)).collect();
        parts.retain(|part| !part.is(1));
        if let Some(fixed) = parts.iter().find(|part| part.as_constant().is_some()) {
            return fixed.clone();
        }
        // One order for a set of parts makes repeated broadcasts give the very same size.
        parts.sort_by_key(Size::sort_key);
        parts.dedup();
        let all = parts.clone();
        let yields_to = |part: &Size, other: &Size| {
            is_clamped(part, other) || (part != other && *part == other.minimum(1))
        };
        parts.retain(|part| !all.iter().any(|other| yields_to(part, other)));
        let size = parts.iter().fold(Size::from(1), |rest, part| part.equal(1).select(rest, part));
        if (2..=MOST_PARTS).contains(&parts.len()) {
            self.state.borrow_mut().broadcasts.insert(size.clone(), parts);
        }
        size
    }

    fn broadcast_parts(&self, size: &Size) -> Vec<Size> {
        // A size that came from broadcasting is 1 only if all of its parts are.
        self.state.borrow().broadcasts.get(size).cloned().unwrap_or_else(|| vec![size.clone()])
    }

    pub fn concat(&self, values: &[Value], axis: usize) -> Result<Value> {
        // Kernels take each piece as an argument.
        const MOST_PIECES: usize = 32;
        let Some(first) = values.first() else { return invalid("nothing to concatenate") };
        if let Some(other) = values.iter().find(|value| {
            value.element() != first.element()
                || value.rank() != first.rank()
                || axis >= value.rank()
        }) {
            let [first, other] = [first, other].map(Value::tensor_type);
            return invalid(format!("cannot concatenate {first:?} and {other:?} on axis {axis}"));
        }
        let mut pieces: Vec<&Value> =
            values.iter().filter(|value| !value.shape()[axis].is(0)).collect();
        if pieces.is_empty() {
            pieces.push(first);
        } else if pieces.len() > MOST_PIECES {
            let groups = values.chunks(MOST_PIECES).map(|group| self.concat(group, axis));
            return self.concat(&groups.collect::<Result<Vec<_>>>()?, axis);
        }
        let mut shape: Vec<Size> = (0..first.rank())
            .map(|axis| simplest(pieces.iter().map(|piece| &piece.shape()[axis])))
            .collect();
        let mut total = Size::from(0);
        let mut operands = Vec::new();
        for piece in pieces {
            shape[axis] = piece.shape()[axis].clone();
            total = total + &shape[axis];
            let what = "the other dimensions of joined tensors";
            operands.push(self.with_shape(piece, &shape, what)?);
        }
        shape[axis] = total;
        if operands.len() > 1 {
            let types = vec![TensorType::new(first.element(), shape)];
            return Ok(self.push(Operation::Concat { axis }, operands, types)?.remove(0));
        }
        Ok(operands.remove(0))
    }
}

/// Of sizes that are required to be equal, the one that tells most.
pub(super) fn simplest<'a>(sizes: impl IntoIterator<Item = &'a Size>) -> Size {
    let rank = |size: &&Size| (size.as_constant().is_none(), size.has_variables());
    sizes.into_iter().min_by_key(rank).expect("there is a size").clone()
}

/// Whether `part` is `min(whole, limit)` for a limit above 1, as when position embeddings are
/// sliced to a length. Neither can be 1 alone, so they broadcast only if they are equal.
fn is_clamped(part: &Size, whole: &Size) -> bool {
    matches!(part.as_atom(), Some(AtomKind::Minimum(size, limit))
        if size == whole && Size::from(2).at_most(limit))
}
