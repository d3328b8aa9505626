//! Operators that sample an image at positions given as data.

use super::prelude::*;
use super::scalar::real;
use super::taps::{Tap, blend, cubic_weight, linear_taps, whole};
use super::window::ConvolutionWindows;

pub const OPERATORS: &[Operator] = &[
    one("AffineGrid", 20, affine_grid),
    one("DeformConv", 19, deformable_convolution).note(MOST_AXES_NOTE),
    one("GridSample", 16, grid_sample).note(MOST_AXES_NOTE),
];

/// The samples of one output are written out, and their number grows exponentially.
const MOST_SPATIAL_AXES: usize = 4;
const MOST_AXES_NOTE: &str = "Up to four spatial axes.";

fn spatial_axes<'a>(call: &Call, input: &'a Value) -> Result<&'a [Size]> {
    call.require_rank(input, 3, "its input")?;
    if input.rank() > MOST_SPATIAL_AXES + 2 {
        unsupported!("more than {MOST_SPATIAL_AXES} spatial axes");
    }
    Ok(&input.shape()[2..])
}

#[derive(Clone, Copy, PartialEq)]
enum Padding {
    Zeros,
    Border,
    Reflection,
}

pub fn grid_sample(call: &Call) -> Result<Value> {
    use Padding::*;
    let input = call.numbers(0)?;
    let grid = call.floats(1)?;
    let space = spatial_axes(call, &input)?;
    if grid.rank() != input.rank() {
        invalid!("its input has {} axes, and its grid {}", input.rank(), grid.rank());
    }
    let points = &grid.shape()[1..grid.rank() - 1];
    let expected = [&input.shape()[..1], points, &sizes![space.len()]].concat();
    let grid = call.with_shape(&grid, &expected, "the shapes of a grid and its input")?;
    let tap_counts = [("linear", 2), ("bilinear", 2), ("nearest", 1), ("cubic", 4), ("bicubic", 4)];
    let tap_count = call.choice("mode", &tap_counts)?;
    let aligned = call.flag("align_corners")?;
    let paddings = [("zeros", Zeros), ("border", Border), ("reflection", Reflection)];
    let padding = call.choice("padding_mode", &paddings)?;
    let shape = [&input.shape()[..2], points].concat();
    call.require_indexable(&Size::product(space), &Size::product(&shape))?;
    let element = if input.element().is_float() { input.element().computed() } else { F64 };

    let taps = |normalized: Scalar, extent: &Size| -> Vec<Tap> {
        let shifted = normalized.cast(element) + 1.0;
        let length = Scalar::size(extent).cast(element);
        let place =
            if aligned { shifted * 0.5 * (length - 1.0) } else { (shifted * length - 1.0) * 0.5 };
        let weighted = match tap_count {
            1 => vec![(whole(&place.round()), place.constant(1.0))],
            2 => linear_taps(&place),
            _ => Vec::from([-1, 0, 1, 2].map(|offset| {
                let distance = (&place - place.floor() - f64::from(offset)).abs();
                (whole(&place.floor()) + offset, cubic_weight(&distance, -0.75))
            })),
        };
        let padded = |(position, weight): (Size, Scalar)| {
            let period = if aligned { (extent * 2 - 2).maximum(1) } else { extent * 2 };
            let folded = position.remainder(&period);
            let mirror = &period - usize::from(!aligned);
            match padding {
                Zeros => Tap::zero_padded(position, weight, extent),
                Border => Tap::at(position.clamp(0, extent - 1), weight),
                Reflection => Tap::at(folded.minimum(mirror - &folded), weight),
            }
        };
        weighted.into_iter().map(padded).collect()
    };
    call.map(input.element(), &shape, &[&input, &grid], |at, operands| {
        // The grid lists the last axis first.
        let normalized = |axis: usize| {
            operands[1].at([&at[..1], &at[2..], &sizes![space.len() - 1 - axis]].concat())
        };
        let axes: Vec<_> =
            (0..space.len()).map(|axis| taps(normalized(axis), &space[axis])).collect();
        let load = |place: &[Size]| operands[0].at(place).cast(element);
        blend(&axes, &at[..2], Binary::Add, &load).cast(input.element().computed())
    })
}

fn affine_grid(call: &Call) -> Result<Value> {
    let theta = call.floats(0)?;
    let size = call.shape_input(1, None)?;
    let ([batch, _, space @ ..], 4..=5) = (&size[..], size.len()) else {
        invalid!("its size needs 4 or 5 numbers")
    };
    let rank = space.len();
    let aligned = call.flag("align_corners")?;
    let what = "the shapes of theta and the grid";
    let theta = call.with_shape(&theta, &sizes![batch, rank, rank + 1], what)?;
    let shape = [&sizes![batch], space, &sizes![rank]].concat();
    call.map(theta.element(), &shape, &[&theta], |at, operands| {
        let factor =
            |column: usize| operands[0].at(sizes![&at[0], &at[rank + 1], column]).cast(F64);
        let terms = (0..rank).map(|axis| {
            let position = &at[axis + 1];
            let extent = &space[axis];
            let twice = position * 2 + usize::from(!aligned);
            let span = if aligned { (extent - 1).maximum(1) } else { extent.clone() };
            (real(twice) / real(span) - 1.0) * factor(rank - 1 - axis)
        });
        terms.fold(factor(rank), |sum, term| sum + term).cast(theta.element().computed())
    })
}

/// Samples the input into columns, and multiplies them with the weights.
fn deformable_convolution(call: &Call) -> Result<Value> {
    let (input, weights) = (call.floats(0)?, call.floats(1)?);
    let space = spatial_axes(call, &input)?;
    let ConvolutionWindows { windows, space: steps, groups } =
        ConvolutionWindows::of(call, &input, &weights)?;
    let batch = &input.shape()[0];
    let channels = &input.shape()[1];
    let taps = &weights.shape()[2..];
    let (tap_count, step_count) = (&Size::product(taps), &Size::product(&steps));
    let what = "the channels of an input and its weights";
    call.require_equal(channels, &(&weights.shape()[1] * groups), what)?;
    let offset_groups = call.count("offset_group", Some(1))?;
    let sharing = call.divide_evenly(channels, offset_groups, "the number of channels")?;
    let per_tap = |value: Value, entries: usize| {
        let shape = [&sizes![batch, tap_count * offset_groups * entries][..], &steps].concat();
        let value =
            call.with_shape(&value, &shape, "the shapes of offsets or masks and the windows")?;
        let split = sizes![batch, offset_groups, tap_count, entries, step_count];
        call.reshape(&call.cast(&value, input.element())?, &split)
    };
    let offsets = per_tap(call.floats(2)?, space.len())?;
    let mask = call.given(4, Call::floats)?.map(|mask| per_tap(mask, 1)).transpose()?;
    let operands: Vec<&Value> = [&input, &offsets].into_iter().chain(&mask).collect();
    let shape = sizes![batch, channels, tap_count, step_count];
    let columns = call.map(input.element(), &shape, &operands, |at, operands| {
        let entry =
            |entry: usize| sizes![&at[0], at[1].floor_divide(&sharing), &at[2], entry, &at[3]];
        let tap = at[2].unflatten(taps);
        let step = at[3].unflatten(&steps);
        let axes = (0..space.len()).map(|axis| {
            let offset = operands[1].at(entry(axis));
            let regular = Scalar::size(windows[axis].position(&step[axis], &tap[axis]));
            let taps = linear_taps(&(regular.cast(offset.element()) + offset)).into_iter();
            taps.map(|(position, weight)| Tap::zero_padded(position, weight, &space[axis]))
                .collect()
        });
        let sample =
            blend(&axes.collect::<Vec<_>>(), &at[..2], Binary::Add, &|place| operands[0].at(place));
        operands.get(2).map_or(sample.clone(), |mask| sample * mask.at(entry(0)))
    })?;
    let filters = &weights.shape()[0];
    let depth = &weights.shape()[1] * tap_count;
    let per_group = call.divide_evenly(filters, groups, "the number of filters")?;
    let columns = call.reshape(&columns, &sizes![batch, groups, &depth, step_count])?;
    let columns = call.transpose_matrices(&columns)?;
    let weights = call.reshape(&weights, &sizes![groups, per_group, &depth])?;
    let product = call.matmul(&columns, &call.transpose_matrices(&weights)?)?;
    let shape = [&sizes![batch, filters][..], &steps].concat();
    call.with_channel_bias(&call.reshape(&call.transpose_matrices(&product)?, &shape)?, 3)
}
