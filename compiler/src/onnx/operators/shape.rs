//! Operators that read a shape, or lay the same elements out in another one.

use super::prelude::*;
use crate::graph::{AtomKind, MOST_AXES, Symbol};
use crate::onnx::lowering::{Fallback, Question};

pub const OPERATORS: &[Operator] = &[
    one("Concat", 4, concat),
    one("DepthToSpace", 1, depth_to_space),
    one("Expand", 8, expand),
    one("Flatten", 1, flatten),
    items("Identity", 1, |call| Ok(vec![call.item(0)])),
    one("Reshape", 5, reshape),
    one("Shape", 1, shape),
    one("Size", 1, |call| call.size_value(&call.input(0)?.count(), I64)),
    one("SpaceToDepth", 1, space_to_depth),
    one("Squeeze", 1, squeeze).note(FIXED_AXES),
    one("Tile", 6, tile),
    one("Transpose", 1, transpose),
    one("Unsqueeze", 1, unsqueeze).note(FIXED_AXES),
];

pub const FIXED_AXES: &str = "`axes` must be known at build time.";

fn shape(call: &Call) -> Result<Value> {
    let value = call.input(0)?;
    let rank = value.rank() as i64;
    let place = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
    let start = place(call.attribute_or("start", 0)?);
    let end = place(call.attribute_or("end", rank)?);
    let sizes = value.shape()[start..end.max(start)].to_vec();
    Ok(call.sizes_tensor(&[sizes.len()], sizes))
}

/// Whether a requested dimension comes from data or from a choice, and so may be meant as -1 or 0.
/// If one that is computed from other dimensions is 0, then the tensor is empty.
fn may_be_special(size: &Size) -> bool {
    let is_read = |symbol: &Symbol| matches!(symbol, Symbol::Variable { signed: true, .. });
    let is_choice = matches!(size.as_atom(), Some(AtomKind::Select(..)));
    !size.is_nonnegative() && (is_choice || size.symbols().iter().any(is_read))
}

fn reshape(call: &Call) -> Result<Value> {
    let value = call.input(0)?;
    let mut shape = call.size_list(1, call.declared_rank())?;
    if shape.len() > MOST_AXES {
        unsupported!("{} axes; the limit is {MOST_AXES}", shape.len());
    } else if shape.iter().filter(|size| size.is(-1)).count() > 1 {
        invalid!("the shape {} has more than one -1", call.describe_shape(&shape));
    }
    let copies_zeros = !call.flag("allowzero")?;
    let has_fixed_minus_one = shape.iter().any(|size| size.is(-1));
    let mut is_inferred = Vec::new();
    for (axis, size) in shape.iter_mut().enumerate() {
        let is_special = size.as_constant().is_some() || may_be_special(size);
        let is_plain =
            (has_fixed_minus_one && !size.is(-1)) || call.known_truth(&size.less(0)) == Some(false);
        is_inferred.push(if is_plain { 0.into() } else { size.equal(-1) });
        match value.shape().get(axis) {
            Some(old) if copies_zeros && is_special => *size = size.equal(0).select(old, &*size),
            None if copies_zeros && size.is(0) => invalid!("axis {axis} has no dimension to copy"),
            _ => {}
        }
    }
    // If the others fix the one dimension that may be -1, then that is it either way, and in a
    // form that later nodes can compare.
    let doubtful = (0..shape.len()).filter(|&axis| !is_inferred[axis].is(0));
    if let [axis] = doubtful.collect::<Vec<_>>()[..]
        && shape[axis].as_constant().is_none()
        && !may_be_special(&shape[axis])
        && let others = Size::product(&spliced(&shape, axis, &[]))
        && let rest = value.count().floor_divide(&others)
        && &rest * &others == value.count()
        && !others.is(0)
    {
        let asked = is_inferred[axis].select(&rest, &shape[axis]);
        call.require_equal(&asked, &rest, "a requested dimension and the one that is left")?;
        is_inferred[axis] = 1.into();
    }
    let given = shape.iter().zip(&is_inferred).map(|(size, inferred)| inferred.select(1, size));
    let given = Size::product(&given.collect::<Vec<_>>());
    let rest = value.count().floor_divide(given);
    let shape = shape.iter().zip(&is_inferred).map(|(size, inferred)| inferred.select(&rest, size));
    let shape =
        shape.map(|size| call.dimension(&size, "a dimension")).collect::<Result<Vec<_>>>()?;
    call.reshape(&value, &shape)
}

fn flatten(call: &Call) -> Result<Value> {
    let value = call.input(0)?;
    let axis = match call.attribute_or("axis", 1)? {
        axis if axis == value.rank() as i64 => value.rank(),
        axis => normalize_axis(axis, value.rank())?,
    };
    let (before, after) = value.shape().split_at(axis);
    call.reshape(&value, &[Size::product(before), Size::product(after)])
}

fn squeeze(call: &Call) -> Result<Value> {
    let value = call.input(0)?;
    if let Some(axes) = call.axes(1)?.filter(|axes| !axes.is_empty()) {
        return call.squeezed(&value, &normalize_axes(&axes, value.rank())?);
    }
    // Each dimension that is left open doubles the cases.
    const MOST_OPEN_DIMENSIONS: usize = 4;
    let mut ones: Vec<usize> =
        (0..value.rank()).filter(|&axis| value.shape()[axis].is(1)).collect();
    let dynamic = value.shape().iter().enumerate().filter(|(_, size)| size.as_constant().is_none());
    for (earlier, (axis, size)) in dynamic.enumerate() {
        let condition = size.equal(1);
        if earlier >= MOST_OPEN_DIMENSIONS && call.known_truth(&condition).is_none() {
            let message = "Squeeze without axes was built to keep a dynamic dimension, which is \
                           now 1; build with that dimension fixed";
            call.require(condition.not(), message, &[])?;
        }
        let fallback = Fallback::Usual(size.at_most(1));
        if call.decide(Question { condition, subject: "Squeeze without axes", fallback })? {
            ones.push(axis);
        }
    }
    call.squeezed(&value, &ones)
}

fn unsqueeze(call: &Call) -> Result<Value> {
    let value = call.input(0)?;
    let Some(axes) = call.axes(1)? else { invalid!("it has no axes") };
    if axes.len() > MOST_AXES {
        unsupported!("{} more axes; the limit is {MOST_AXES}", axes.len());
    }
    let mut axes = normalize_axes(&axes, value.rank() + axes.len())?;
    axes.sort_unstable();
    let mut shape = value.shape().to_vec();
    axes.into_iter().for_each(|axis| shape.insert(axis, 1.into()));
    call.reshape(&value, &shape)
}

fn transpose(call: &Call) -> Result<Value> {
    let value = call.input(0)?;
    let permutation = match call.attribute::<Vec<i64>>("perm")? {
        Some(axes) => normalize_axes(&axes, value.rank())?,
        None => (0..value.rank()).rev().collect(),
    };
    call.transpose(&value, &permutation)
}

fn concat(call: &Call) -> Result<Value> {
    let mut values = call.inputs()?;
    // PyTorch lets a tensor of the shape [0] join any other, and exports it so.
    if values.iter().any(|value| value.rank() > 1) {
        values.retain(|value| !matches!(value.shape(), [only] if only.is(0)));
    }
    call.concat(&values, normalize_axis(call.required("axis")?, values[0].rank())?)
}

fn expand(call: &Call) -> Result<Value> {
    let value = call.input(0)?;
    let requested = call.shape_input(1, None)?;
    let shape = call.broadcast_shape(&[value.shape(), &requested]);
    // The requested shape has to fit the result, just as the input does.
    call.filled(Bool, &requested, 0.0).and_then(|request| call.broadcast(&request, &shape))?;
    call.broadcast(&value, &shape)
}

fn tile(call: &Call) -> Result<Value> {
    let mut value = call.input(0)?;
    let repeats = call.shape_input(1, Some(value.rank()))?;
    if repeats.len() != value.rank() {
        invalid!("it has {} repeats for {} axes", repeats.len(), value.rank());
    }
    for (axis, count) in repeats.iter().enumerate().filter(|(_, count)| !count.is(1)) {
        value = repeated(call, &value, axis, count, false)?;
    }
    Ok(value)
}

/// Repeats an axis as a whole, or with `each` set, each of its elements in turn.
pub fn repeated(
    call: &Call,
    value: &Value,
    axis: usize,
    count: &Size,
    each: bool,
) -> Result<Value> {
    let mut shape = value.shape().to_vec();
    let place = axis + usize::from(each);
    shape.insert(place, count.clone());
    let copies = call.broadcast(&call.unsqueezed(value, place)?, &shape)?;
    shape.remove(place);
    shape[axis] = &shape[axis] * count;
    call.reshape(&copies, &shape)
}

/// The block size, and whether the channels vary more slowly than the place within a block.
fn blocks(call: &Call) -> Result<(Size, bool)> {
    let size = call.count("blocksize", None)?;
    Ok((size.into(), call.choice("mode", &[("DCR", false), ("CRD", true)])?))
}

fn depth_to_space(call: &Call) -> Result<Value> {
    let value = call.input(0)?;
    let (block, channels_first) = blocks(call)?;
    let [batch, depth, height, width] = &call.dimensions(&value, "its input")?;
    let channels = &call.divide_evenly(depth, &block * &block, "the depth")?;
    let (split, order) = match channels_first {
        true => (sizes![batch, channels, &block, &block, height, width], [0, 1, 4, 2, 5, 3]),
        false => (sizes![batch, &block, &block, channels, height, width], [0, 3, 4, 1, 5, 2]),
    };
    let moved = call.transpose(&call.reshape(&value, &split)?, &order)?;
    call.reshape(&moved, &sizes![batch, channels, height * &block, width * &block])
}

fn space_to_depth(call: &Call) -> Result<Value> {
    let value = call.input(0)?;
    let (block, channels_first) = blocks(call)?;
    let [batch, channels, height, width] = &call.dimensions(&value, "its input")?;
    let rows = &call.divide_evenly(height, &block, "the height")?;
    let columns = &call.divide_evenly(width, &block, "the width")?;
    let split = call.reshape(&value, &sizes![batch, channels, rows, &block, columns, &block])?;
    let order = if channels_first { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    let shape = sizes![batch, channels * &block * &block, rows, columns];
    call.reshape(&call.transpose(&split, &order)?, &shape)
}
