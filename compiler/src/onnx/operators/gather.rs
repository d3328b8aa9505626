//! Operators that read at computed positions.

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    one("Gather", 1, |call| along_axis(call, gather)),
    one("GatherElements", 11, |call| along_axis(call, gather_elements)),
    one("GatherND", 11, gather_nd),
    one("ReverseSequence", 10, reverse_sequences),
];

fn along_axis(
    call: &Call,
    read: fn(&Call, &Value, &Value, usize) -> Result<Value>,
) -> Result<Value> {
    let data = call.input(0)?;
    read(call, &data, &call.integers(1)?, call.axis(0, data.rank())?)
}

pub fn gather(call: &Call, data: &Value, indices: &Value, axis: usize) -> Result<Value> {
    let extent = &data.shape()[axis];
    let shape = spliced(data.shape(), axis, indices.shape());
    if indices.count().is(1)
        && let Some(known) = call.exact_sizes(indices)?
    {
        let position = known[0].less(0).select(&known[0] + extent, &known[0]);
        // An index that is sure to be wrong fails the run all the same, not the build.
        let is_valid = is_inside(&position, extent);
        if !is_valid.is(0) || call.is_within_block() {
            let message = "the index {} is out of range for a dimension of {}";
            call.require(is_valid.clone(), message, &[&known[0], extent])?;
        }
        if !is_valid.is(0) {
            return call.reshape(&call.narrow(data, axis, position, 1.into())?, &shape);
        }
    }
    call.require_indexable(extent, &indices.count())?;
    call.map(data.element(), &shape, &[data, indices], |at, operands| {
        let (within, after) = at[axis..].split_at(indices.rank());
        let position = call.checked_index(&operands[1].at(within), extent);
        operands[0].at([&at[..axis], &[position], after].concat())
    })
}

/// Requires `indices` to be no larger than `data` on the axes that they do not index.
pub fn require_within(call: &Call, data: &Value, indices: &Value, axis: usize) -> Result<()> {
    if data.rank() != indices.rank() {
        invalid!("its data has {} axes, and its indices {}", data.rank(), indices.rank());
    }
    for other in (0..data.rank()).filter(|&other| other != axis) {
        let size = &indices.shape()[other];
        let limit = &data.shape()[other];
        let message = "the indices have a dimension of {} where the data has {}";
        call.require_at_most(size, limit, message)?;
    }
    call.require_indexable(&data.shape()[axis], &indices.count())
}

pub fn gather_elements(call: &Call, data: &Value, indices: &Value, axis: usize) -> Result<Value> {
    require_within(call, data, indices, axis)?;
    call.map(data.element(), indices.shape(), &[data, indices], |at, operands| {
        let position = call.checked_index(&operands[1].at(at), &data.shape()[axis]);
        operands[0].at(replaced(at, axis, position))
    })
}

/// The shape of a list of index tuples, and the dimensions after `skipped` that they index.
pub fn tuples<'a>(
    call: &Call,
    data: &'a Value,
    indices: &'a Value,
    skipped: usize,
) -> Result<(&'a [Size], &'a [Size])> {
    let Some((length, list)) = indices.shape().split_last() else {
        invalid!("its indices have no axis")
    };
    let length = call.fixed(length, "the last dimension of the indices")?;
    let Some(extents) =
        data.shape().get(skipped..skipped + length).filter(|_| skipped <= list.len())
    else {
        invalid!("{length} indices after {skipped} batch axes do not fit {} axes", data.rank());
    };
    extents.iter().try_for_each(|extent| call.require_indexable(extent, &indices.count()))?;
    Ok((list, extents))
}

fn gather_nd(call: &Call) -> Result<Value> {
    let data = call.input(0)?;
    let indices = call.integers(1)?;
    let batch = normalize_axis(call.attribute_or("batch_dims", 0)?, data.rank())?;
    let (list, extents) = tuples(call, &data, &indices, batch)?;
    for (first, second) in list[..batch].iter().zip(data.shape()) {
        call.require_equal(first, second, "the batch dimensions")?;
    }
    let shape = [list, &data.shape()[batch + extents.len()..]].concat();
    call.map(data.element(), &shape, &[&data, &indices], |at, operands| {
        let (tuple, within) = at.split_at(list.len());
        operands[0]
            .at([&at[..batch], &tuple_at(call, operands[1], tuple, extents), within].concat())
    })
}

/// The checked indices of the tuple at a place in its list.
pub fn tuple_at(call: &Call, indices: Operand, place: &[Size], extents: &[Size]) -> Vec<Size> {
    let index = |(entry, extent): (usize, &Size)| {
        call.checked_index(&indices.at([place, &[entry.into()]].concat()), extent)
    };
    extents.iter().enumerate().map(index).collect()
}

/// Reverses the first `lengths[i]` steps of each sequence `i`.
fn reverse_sequences(call: &Call) -> Result<Value> {
    let value = call.input(0)?;
    let time = normalize_axis(call.attribute_or("time_axis", 0)?, value.rank())?;
    let batch = normalize_axis(call.attribute_or("batch_axis", 1)?, value.rank())?;
    let lengths = call.integers(1)?;
    if time == batch {
        invalid!("the time axis and the batch axis are the same");
    }
    let shape = value.shape();
    let lengths = call.with_shape(&lengths, &shape[batch..=batch], "the lengths and the batch")?;
    call.map(value.element(), shape, &[&value, &lengths], |at, operands| {
        let fault = call.fault("a sequence length");
        let length = operands[1].at([at[batch].clone()]).checked(&(&shape[time] + 1), fault);
        let step = at[time].less(&length).select(&length - 1 - &at[time], &at[time]);
        operands[0].at(replaced(at, time, step))
    })
}
