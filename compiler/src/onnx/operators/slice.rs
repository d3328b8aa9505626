//! Operators that cut a tensor down or pad it out.

use super::prelude::*;
use super::shape::FIXED_AXES;

pub const OPERATORS: &[Operator] = &[
    one("CenterCropPad", 18, center_crop_pad),
    one("Pad", 2, pad).note(FIXED_AXES),
    one("Slice", 1, slice).note(FIXED_AXES),
    many("Split", 2, split),
    one("Trilu", 14, trilu),
];

/// Sizes that are an attribute in early opsets, and an input in later ones. `length` serves if the
/// input's own is dynamic.
fn size_list(
    call: &Call,
    name: &str,
    position: usize,
    length: Option<usize>,
) -> Result<Option<Vec<Size>>> {
    match call.optional(position)? {
        Some(_) => call.size_list(position, length).map(Some),
        None => call.attribute(name),
    }
}

/// A start or an end, counted from the front and brought into `lowest..=extent + lowest`.
fn bound(call: &Call, given: &Size, extent: &Size, lowest: i64) -> Result<Size> {
    // Exporters write some huge number for "all the way".
    const HUGE: u64 = 1_000_000_000;
    let highest = extent + lowest;
    if let Some(known) = given.as_constant()
        && known.unsigned_abs() >= HUGE
        && extent.as_constant().is_none()
    {
        if known.unsigned_abs() < 1 << 40 {
            let message = "a dimension of {} is too large for this slice; build with it fixed";
            call.require(extent.less(known.abs()), message, &[extent])?;
        }
        return Ok(if known < 0 { lowest.into() } else { highest });
    }
    if given.is_nonnegative() {
        return Ok(given.minimum(highest));
    }
    let from_end = (given.minimum(-1) + extent).maximum(lowest);
    Ok(given.less(0).select(from_end, given.maximum(0).minimum(highest)))
}

fn slice(call: &Call) -> Result<Value> {
    let value = call.input(0)?;
    // All its lists have one length, which is 1 if there is only one axis to cut.
    let lists = (1..5).filter_map(|position| call.optional(position).ok().flatten());
    let length = lists.filter_map(|list| list.count().as_usize()).next();
    let length = length.or((value.rank() == 1).then_some(1));
    let (Some(starts), Some(ends)) =
        (size_list(call, "starts", 1, length)?, size_list(call, "ends", 2, length)?)
    else {
        invalid!("it needs starts and ends");
    };
    let axes = call.axes(3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let axes = normalize_axes(&axes, value.rank())?;
    let given_steps =
        size_list(call, "steps", 4, length)?.unwrap_or_else(|| vec![1.into(); axes.len()]);
    if [starts.len(), ends.len(), given_steps.len()] != [axes.len(); 3] {
        invalid!("its starts, ends, axes and steps differ in length");
    }
    let mut shape = value.shape().to_vec();
    let mut firsts = vec![Size::from(0); shape.len()];
    let mut steps = vec![Size::from(1); shape.len()];
    for (entry, &axis) in axes.iter().enumerate() {
        let extent = &value.shape()[axis];
        let step = &given_steps[entry];
        call.require(step.equal(0).not(), "a step cannot be zero", &[])?;
        // A longer step than any dimension takes one element all the same.
        let step = step.clamp(-1i64 << 40, 1i64 << 40);
        let run = |lowest: i64| -> Result<(Size, Size)> {
            let first = bound(call, &starts[entry], extent, lowest)?;
            let last = bound(call, &ends[entry], extent, lowest)?;
            if lowest == 0 {
                let count = (last - &first).maximum(0).ceiling_divide(step.maximum(1));
                return Ok((first, count));
            }
            let first = first.maximum(extent.minimum(1) - 1);
            let count = (&first - last).maximum(0).ceiling_divide((-&step).maximum(1));
            Ok((first, count))
        };
        let is_backward = step.less(0);
        let forward = run(0)?;
        let backward = run(-1)?;
        firsts[axis] = is_backward.select(backward.0, forward.0);
        shape[axis] = is_backward.select(backward.1, forward.1);
        // The last few elements have the same length as the first few, in a form that says so.
        if let Some(count @ 1..) = (-&starts[entry]).as_constant()
            && step.is(1)
            && &firsts[axis] + &shape[axis] == *extent
        {
            shape[axis] = extent.minimum(count);
        }
        // Wherever `x[i:i + 2]` starts, it has two elements at most.
        if let Some(width @ 1..) = (&ends[entry] - &starts[entry]).as_constant()
            && step.is(1)
            && starts[entry].as_constant().is_none()
        {
            shape[axis] = shape[axis].minimum(width);
        }
        steps[axis] = if shape[axis].at_most(1) { 1.into() } else { step };
    }
    call.slice(&value, firsts, steps, &shape)
}

fn split(call: &Call) -> Result<Vec<Value>> {
    let value = call.input(0)?;
    let axis = call.axis(0, value.rank())?;
    let count = call.output_count();
    let extent = &value.shape()[axis];
    let lengths = match size_list(call, "split", 1, Some(count))?
        .filter(|lengths| !lengths.is_empty())
    {
        Some(lengths) => lengths,
        None if call.opset < 18 => vec![call.divide_evenly(extent, count, "the dimension")?; count],
        None => {
            let asked = call.count("num_outputs", Some(count as i64))?;
            let length = extent.ceiling_divide(asked);
            let piece = |piece: usize| (extent - &length * piece).clamp(0, &length);
            (0..asked.min(count + 1)).map(piece).collect()
        }
    };
    if lengths.len() != count {
        invalid!("the number of pieces is not that of its {count} outputs");
    }
    pieces(call, &value, axis, &lengths)
}

/// Cuts an axis into lengths that are required to add up to it.
pub fn pieces(call: &Call, value: &Value, axis: usize, lengths: &[Size]) -> Result<Vec<Value>> {
    let lengths = lengths.iter().map(|length| call.dimension(length, "the length of a piece"));
    let lengths = lengths.collect::<Result<Vec<_>>>()?;
    let total = lengths.iter().fold(Size::from(0), |total, length| total + length);
    call.require_equal(&total, &value.shape()[axis], "the sum of the pieces and the dimension")?;
    let mut start = Size::from(0);
    let mut pieces = Vec::new();
    for length in lengths {
        pieces.push(call.narrow(value, axis, start.clone(), length.clone())?);
        start = start + length;
    }
    Ok(pieces)
}

#[derive(Clone, Copy, PartialEq)]
enum Border {
    Constant,
    Reflect,
    Edge,
    Wrap,
}

fn pad(call: &Call) -> Result<Value> {
    use Border::*;
    let mut value = call.input(0)?;
    let borders = [("constant", Constant), ("reflect", Reflect), ("edge", Edge), ("wrap", Wrap)];
    let border = call.choice("mode", &borders)?;
    let filler = match call.optional(2)?.filter(|filler| !filler.count().is(0)) {
        Some(filler) => call.single(&filler)?,
        None => call.float(value.element(), call.attribute_or("value", 0.0)?),
    };
    call.require_type(&filler, value.element(), "the constant value")?;
    let axes = call.axes(3)?.unwrap_or_else(|| (0..value.rank() as i64).collect());
    let axes = normalize_axes(&axes, value.rank())?;
    let Some(pads) = size_list(call, "pads", 1, Some(2 * axes.len()))? else {
        invalid!("it has no pads")
    };
    if pads.len() != 2 * axes.len() {
        invalid!("it has {} pads for {} axes", pads.len(), axes.len());
    }
    let mut before = vec![Size::from(0); value.rank()];
    let mut shape = value.shape().to_vec();
    for (entry, &axis) in axes.iter().enumerate() {
        before[axis] = pads[entry].clone();
        let padded = &shape[axis] + &pads[entry] + &pads[entry + axes.len()];
        shape[axis] = call.dimension(&padded, "a padded dimension")?;
    }
    if border == Constant {
        return call.padded(&value, &before, &shape, &filler);
    }
    // What negative pads cut off is gone before the rest is repeated.
    for (entry, &axis) in axes.iter().enumerate() {
        let [front, back] = [entry, entry + axes.len()].map(|end| (-&pads[end]).maximum(0));
        if !(front.is(0) && back.is(0)) {
            let extent = &value.shape()[axis];
            let start = front.minimum(extent);
            let kept = (extent - front - back).maximum(0);
            value = call.narrow(&value, axis, start, kept)?;
            before[axis] = pads[entry].maximum(0);
        }
    }
    for (extent, padded) in
        value.shape().iter().zip(&shape).filter(|(extent, padded)| extent != padded)
    {
        let is_possible = Size::from(0).less(extent).or(padded.equal(0));
        call.require(is_possible, "an empty axis can only be padded with a constant", &[])?;
    }
    call.map(value.element(), &shape, &[&value], |at, operands| {
        let source = |axis: usize| {
            let position = &at[axis] - &before[axis];
            let extent = &value.shape()[axis];
            let last = extent - 1;
            match border {
                _ if before[axis].is(0) && shape[axis] == *extent => position,
                Edge => position.clamp(0, last),
                Wrap => position.remainder(extent),
                _ => {
                    let is_near = before[axis].at_most(&last)
                        && (&shape[axis] - &before[axis]).at_most(extent + &last);
                    let folded = match is_near {
                        true => position.maximum(-&position),
                        false => position.remainder((&last * 2).maximum(1)),
                    };
                    folded.minimum(&last * 2 - &folded)
                }
            }
        };
        operands[0].at((0..at.len()).map(source).collect::<Vec<_>>())
    })
}

impl Call<'_> {
    /// The value in the first corner of a tensor of `filler`, cut off where it does not fit.
    pub(super) fn extended(&self, value: &Value, shape: &[Size], filler: f64) -> Result<Value> {
        let origin = vec![Size::from(0); shape.len()];
        self.padded(value, &origin, shape, &self.float(value.element(), filler))
    }
}

fn center_crop_pad(call: &Call) -> Result<Value> {
    let value = call.input(0)?;
    let sizes = call.shape_input(1, None)?;
    let axes = call.attribute_or("axes", Vec::from_iter(0..value.rank() as i64))?;
    if axes.len() != sizes.len() {
        invalid!("it has {} sizes for {} axes", sizes.len(), axes.len());
    }
    let mut before = vec![Size::from(0); value.rank()];
    let mut shape = value.shape().to_vec();
    for (axis, size) in normalize_axes(&axes, value.rank())?.into_iter().zip(sizes) {
        let half = |excess: Size| excess.maximum(0).floor_divide(2);
        before[axis] = half(&size - &shape[axis]) - half(&shape[axis] - &size);
        shape = replaced(&shape, axis, size);
    }
    call.padded(&value, &before, &shape, &call.float(value.element(), 0.0))
}

fn trilu(call: &Call) -> Result<Value> {
    let value = call.input(0)?;
    call.require_rank(&value, 2, "its input")?;
    let diagonal = call.given(1, Call::integers)?.unwrap_or_else(|| call.integer(I64, 0));
    let diagonal = call.cast(&call.single(&diagonal)?, I64)?;
    let plane = &value.shape()[value.rank() - 2..];
    let offsets = call.map(I64, plane, &[], |at, _| Scalar::size(&at[1] - &at[0]))?;
    let is_kept = match call.attribute_or("upper", true)? {
        true => call.binary(Binary::LessOrEqual, &diagonal, &offsets)?,
        false => call.binary(Binary::LessOrEqual, &offsets, &diagonal)?,
    };
    call.select(&is_kept, &value, &call.float(value.element(), 0.0))
}
