//! Operators that sample an image at positions given as data.

use super::convolution::{Geometry, with_bias};
use super::helpers::{is_inside, sizes};
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    one("AffineGrid", 20, affine_grid),
    one("DeformConv", 19, deformable_convolution).note(MOST_AXES_NOTE),
    one("GridSample", 16, grid_sample).note(MOST_AXES_NOTE),
    one("MaxRoiPool", 1, max_roi_pool),
    one("RoiAlign", 10, roi_align),
];

/// The samples of one output are written out, and their number grows exponentially.
const MOST_SPATIAL_AXES: usize = 4;
const MOST_AXES_NOTE: &str = "Up to four spatial axes.";

/// One sample along one axis.
struct Tap {
    position: Size,
    /// If not, the sample is zero and its position may be out of range.
    counts: Scalar,
    weight: Scalar,
}

/// Combines `load(positions) * weights` over every choice of one tap for each axis.
fn blend(
    axes: &[Vec<Tap>],
    chosen: &[Size],
    combiner: Binary,
    load: &impl Fn(&[Size]) -> Scalar,
) -> Scalar {
    let Some((taps, inner)) = axes.split_first() else { return load(chosen) };
    let terms = taps.iter().map(|tap| {
        let sample = blend(inner, &[chosen, &sizes![&tap.position]].concat(), combiner, load);
        (sample * &tap.weight).only_if(&tap.counts, 0.0)
    });
    terms.reduce(|all, one| all.binary(combiner, &one)).expect("an axis has taps")
}

/// A whole coordinate as an integer that is safe to compute with, whatever the data.
fn whole(coordinate: &Scalar) -> Size {
    Size::data(&coordinate.clamp(-1e15, 1e15).cast(I64))
}

fn zero_padded(position: Size, weight: Scalar, extent: &Size) -> Tap {
    Tap { counts: Scalar::test(is_inside(&position, extent)), position, weight }
}

fn linear_taps(coordinate: &Scalar) -> Vec<(Size, Scalar)> {
    let (first, fraction) = (whole(&coordinate.floor()), coordinate - coordinate.floor());
    vec![(first.clone(), fraction.constant(1.0) - &fraction), (first + 1, fraction)]
}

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
    let (input, grid) = (call.numbers(0)?, call.floats(1)?);
    let space = spatial_axes(call, &input)?;
    if grid.rank() != input.rank() {
        invalid!("its input has {} axes, and its grid {}", input.rank(), grid.rank());
    }
    let points = &grid.shape()[1..grid.rank() - 1];
    let expected = [&input.shape()[..1], points, &sizes![space.len()]].concat();
    let grid = call.with_shape(&grid, &expected, "the shapes of a grid and its input")?;
    let tap_counts = [("linear", 2), ("bilinear", 2), ("nearest", 1), ("cubic", 4), ("bicubic", 4)];
    let (tap_count, aligned) = (call.choice("mode", &tap_counts)?, call.flag("align_corners")?);
    let padding = call.choice(
        "padding_mode",
        &[("zeros", Zeros), ("border", Border), ("reflection", Reflection)],
    )?;
    let shape = [&input.shape()[..2], points].concat();
    call.require_indexable(&Size::product(space), &Size::product(&shape))?;
    let element = if input.element().is_float() { input.element().computed() } else { F64 };

    let taps = |normalized: Scalar, extent: &Size| -> Vec<Tap> {
        let (shifted, length) =
            (normalized.cast(element) + 1.0, Scalar::size(extent).cast(element));
        let place =
            if aligned { shifted * 0.5 * (length - 1.0) } else { (shifted * length - 1.0) * 0.5 };
        let weighted = match tap_count {
            1 => vec![(whole(&place.round()), place.constant(1.0))],
            2 => linear_taps(&place),
            _ => Vec::from([-1, 0, 1, 2].map(|offset| {
                let distance = (&place - place.floor() - f64::from(offset)).abs();
                (whole(&place.floor()) + offset, super::resize::cubic_weight(&distance, -0.75))
            })),
        };
        let padded = |(position, weight): (Size, Scalar)| {
            let period = if aligned { (extent * 2 - 2).maximum(1) } else { extent * 2 };
            let (folded, mirror) = (position.remainder(&period), &period - usize::from(!aligned));
            let position = match padding {
                Zeros => return zero_padded(position, weight, extent),
                Border => position.clamp(0, extent - 1),
                Reflection => folded.minimum(mirror - &folded),
            };
            Tap { position, counts: Scalar::test(1), weight }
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
    let (theta, size) = (call.floats(0)?, call.shape_input(1)?);
    let ([batch, _, space @ ..], 4..=5) = (&size[..], size.len()) else {
        invalid!("its size needs 4 or 5 numbers")
    };
    let (rank, aligned) = (space.len(), call.flag("align_corners")?);
    let theta = call.with_shape(
        &theta,
        &sizes![batch, rank, rank + 1],
        "the shapes of theta and the grid",
    )?;
    let shape = [&sizes![batch], space, &sizes![rank]].concat();
    call.map(theta.element(), &shape, &[&theta], |at, operands| {
        let factor =
            |column: usize| operands[0].at(sizes![&at[0], &at[rank + 1], column]).cast(F64);
        let terms = (0..rank).map(|axis| {
            let (position, extent) = (&at[axis + 1], &space[axis]);
            let (twice, span) = if aligned {
                (position * 2, (extent - 1).maximum(1))
            } else {
                (position * 2 + 1, extent.clone())
            };
            (Scalar::size(twice).cast(F64) / Scalar::size(span).cast(F64) - 1.0)
                * factor(rank - 1 - axis)
        });
        terms.fold(factor(rank), |sum, term| sum + term).cast(theta.element().computed())
    })
}

fn roi_align(call: &Call) -> Result<Value> {
    let (input, images) = (call.floats(0)?, call.integers(2)?);
    let [batch, channels, space @ ..] = &call.dimensions::<4>(&input, "its input")?;
    let [count] = &call.dimensions(&images, "the batch indices")?;
    let regions = call.with_shape(
        &call.floats(1)?,
        &sizes![count, 4],
        "the shapes of regions and batch indices",
    )?;
    let bins = [call.count("output_height", Some(1))?, call.count("output_width", Some(1))?];
    let (scale, ratio) =
        (call.attribute_or("spatial_scale", 1.0)?, call.attribute_or("sampling_ratio", 0i64)?);
    let reduction = call.choice("mode", &[("avg", Reduction::Sum), ("max", Reduction::Maximum)])?;
    let shifts = [("half_pixel", true), ("output_half_pixel", false)];
    let is_shifted = call.opset >= 16 && call.choice("coordinate_transformation_mode", &shifts)?;
    let (shape, element) = (sizes![count, channels, bins[0], bins[1]], input.element().computed());
    call.require_indexable(&(batch * Size::product(space)), count)?;

    call.map(input.element(), &shape, &[&input, &regions, &images], |at, operands| {
        let (mut axes, mut samples) = (Vec::new(), Vec::new());
        for (axis, extent) in space.iter().enumerate() {
            // A region lists x before y.
            let edge = |entry: usize| {
                operands[1].at(sizes![&at[0], entry - axis]).cast(element) * scale
                    - f64::from(is_shifted) / 2.0
            };
            let length =
                if is_shifted { edge(3) - edge(1) } else { (edge(3) - edge(1)).maximum(1.0) };
            let bin = length / bins[axis] as f64;
            // The bound keeps an absurd region from taking for ever.
            let sample = call.index(match ratio {
                1.. => Size::from(ratio.min(1 << 12)),
                _ => whole(&bin.unary(Unary::Ceiling)).clamp(0, 1 << 12),
            });
            let real = |size: &Size| Scalar::size(size).cast(element);
            let place = edge(1)
                + real(&at[axis + 2]) * &bin
                + (real(&(&sample).into()) + 0.5) * bin / real(sample.extent());
            let is_near = place.greater_or_equal(-1.0) & place.less_or_equal(real(extent));
            let taps = linear_taps(&place.clamp(0.0, real(&(extent - 1)))).into_iter().map(
                |(position, weight)| Tap {
                    position: position.minimum(extent - 1),
                    counts: Scalar::test(1),
                    weight,
                },
            );
            axes.push(taps.collect());
            samples.push((sample, is_near));
        }
        let image = operands[2].at(&at[..1]).checked(batch, call.fault("a batch index"));
        let value = blend(&axes, &sizes![image, &at[1]], reduction.combiner(), &|place| {
            operands[0].at(place)
        });
        let value = value.only_if(&(&samples[0].1 & &samples[1].1), 0.0);
        let value = value.reduce(reduction, &samples[1].0).reduce(reduction, &samples[0].0);
        let count = Scalar::size(samples[0].0.extent() * samples[1].0.extent());
        match reduction {
            Reduction::Sum => value / count.maximum(1.0).cast(element),
            _ => value.when(&count.greater(0.0), 0.0),
        }
    })
}

fn max_roi_pool(call: &Call) -> Result<Value> {
    let (input, regions) = (call.floats(0)?, call.floats(1)?);
    let [batch, channels, space @ ..] = &call.dimensions::<4>(&input, "its input")?;
    let [count, width] = &call.dimensions(&regions, "the regions")?;
    call.require_equal(width, &5.into(), "the length of a region and 5")?;
    call.require_indexable(batch, count)?;
    call.required::<Vec<i64>>("pooled_shape")?;
    let (bins, scale) = (
        super::window::integers(call, "pooled_shape", 2, 1)?,
        call.attribute_or("spatial_scale", 1.0)?,
    );
    call.map(
        input.element(),
        &sizes![count, channels, bins[0], bins[1]],
        &[&input, &regions],
        |at, operands| {
            let [(rows, top), (columns, left)] = [0, 1].map(|axis| {
                let edge = |entry: usize| {
                    let edge = operands[1].at(sizes![&at[0], entry - axis]) * scale;
                    (&edge - 0.5).unary(Unary::Ceiling).when(&edge.less(0.0), (&edge + 0.5).floor())
                };
                let bin = (edge(4) - edge(2) + 1.0).maximum(1.0) / bins[axis] as f64;
                let bound = |step: Size, rounding| {
                    let offset = (Scalar::size(step).cast(bin.element()) * &bin).unary(rounding);
                    whole(&(offset + edge(2))).clamp(0, &space[axis])
                };
                let (start, end) = (
                    bound(at[axis + 2].clone(), Unary::Floor),
                    bound(&at[axis + 2] + 1, Unary::Ceiling),
                );
                (call.index((end - &start).maximum(0)), start)
            });
            let image =
                operands[1].at(sizes![&at[0], 0]).checked(batch, call.fault("a batch index"));
            let element = operands[0].at(sizes![image, &at[1], top + &rows, left + &columns]);
            let largest =
                element.reduce(Reduction::Maximum, &columns).reduce(Reduction::Maximum, &rows);
            largest.when(&Scalar::size(rows.extent() * columns.extent()).greater(0.0), 0.0)
        },
    )
}

/// Samples the input into columns, and multiplies them with the weights.
fn deformable_convolution(call: &Call) -> Result<Value> {
    let (input, weights) = (call.floats(0)?, call.floats(1)?);
    let space = spatial_axes(call, &input)?;
    let Geometry { windows, space: steps, groups } = Geometry::of(call, &input, &weights)?;
    let (batch, channels, taps) = (&input.shape()[0], &input.shape()[1], &weights.shape()[2..]);
    let (tap_count, step_count) = (&Size::product(taps), &Size::product(&steps));
    call.require_equal(
        channels,
        &(&weights.shape()[1] * groups),
        "the channels of an input and its weights",
    )?;
    let offset_groups = call.count("offset_group", Some(1))?;
    let sharing = call.divide_evenly(channels, offset_groups, "the number of channels")?;
    let per_tap = |value: Value, entries: usize| {
        let shape = [&sizes![batch, tap_count * offset_groups * entries][..], &steps].concat();
        let value =
            call.with_shape(&value, &shape, "the shapes of offsets or masks and the windows")?;
        call.reshape(
            &call.cast(&value, input.element())?,
            &sizes![batch, offset_groups, tap_count, entries, step_count],
        )
    };
    let offsets = per_tap(call.floats(2)?, space.len())?;
    let mask = call.given(4, Call::floats)?.map(|mask| per_tap(mask, 1)).transpose()?;
    let operands: Vec<&Value> = [&input, &offsets].into_iter().chain(&mask).collect();
    let columns = call.map(
        input.element(),
        &sizes![batch, channels, tap_count, step_count],
        &operands,
        |at, operands| {
            let entry =
                |entry: usize| sizes![&at[0], at[1].floor_divide(&sharing), &at[2], entry, &at[3]];
            let (tap, step) = (at[2].unflatten(taps), at[3].unflatten(&steps));
            let axes = (0..space.len()).map(|axis| {
                let offset = operands[1].at(entry(axis));
                let place = Scalar::size(windows[axis].position(&step[axis], &tap[axis]))
                    .cast(offset.element())
                    + offset;
                linear_taps(&place)
                    .into_iter()
                    .map(|(position, weight)| zero_padded(position, weight, &space[axis]))
                    .collect()
            });
            let sample = blend(&axes.collect::<Vec<_>>(), &at[..2], Binary::Add, &|place| {
                operands[0].at(place)
            });
            operands.get(2).map_or(sample.clone(), |mask| sample * mask.at(entry(0)))
        },
    )?;
    let (filters, depth) = (&weights.shape()[0], &weights.shape()[1] * tap_count);
    let per_group = call.divide_evenly(filters, groups, "the number of filters")?;
    let product = call.matmul(
        &call.transpose_matrices(
            &call.reshape(&columns, &sizes![batch, groups, &depth, step_count])?,
        )?,
        &call.transpose_matrices(&call.reshape(&weights, &sizes![groups, per_group, &depth])?)?,
    )?;
    let shape = [&sizes![batch, filters][..], &steps].concat();
    with_bias(call, &call.reshape(&call.transpose_matrices(&product)?, &shape)?, 3)
}
