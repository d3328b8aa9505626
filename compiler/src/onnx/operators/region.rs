//! Pools over regions of interest.

use super::prelude::*;
use super::taps::{Tap, blend, linear_taps, whole};

pub const OPERATORS: &[Operator] =
    &[one("MaxRoiPool", 1, max_roi_pool), one("RoiAlign", 10, roi_align)];

fn roi_align(call: &Call) -> Result<Value> {
    let input = call.floats(0)?;
    let images = call.integers(2)?;
    let [batch, channels, space @ ..] = &call.dimensions::<4>(&input, "its input")?;
    let [count] = &call.dimensions(&images, "the batch indices")?;
    let what = "the shapes of regions and batch indices";
    let regions = call.with_shape(&call.floats(1)?, &sizes![count, 4], what)?;
    let bins = [call.count("output_height", Some(1))?, call.count("output_width", Some(1))?];
    let scale = call.attribute_or("spatial_scale", 1.0)?;
    let ratio = call.attribute_or("sampling_ratio", 0i64)?;
    let reduction = call.choice("mode", &[("avg", Reduction::Sum), ("max", Reduction::Maximum)])?;
    let shifts = [("half_pixel", true), ("output_half_pixel", false)];
    let is_shifted = call.opset >= 16 && call.choice("coordinate_transformation_mode", &shifts)?;
    let shape = sizes![count, channels, bins[0], bins[1]];
    let element = input.element().computed();
    call.require_indexable(&(batch * Size::product(space)), count)?;

    call.map(input.element(), &shape, &[&input, &regions, &images], |at, operands| {
        let mut axes = Vec::new();
        let mut samples = Vec::new();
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
            let taps = linear_taps(&place.clamp(0.0, real(&(extent - 1)))).into_iter();
            let tap = |(position, weight): (Size, _)| Tap::at(position.minimum(extent - 1), weight);
            axes.push(taps.map(tap).collect());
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
    let bins = super::window::integers(call, "pooled_shape", 2, 1)?;
    let scale = call.attribute_or("spatial_scale", 1.0)?;
    let shape = sizes![count, channels, bins[0], bins[1]];
    call.map(input.element(), &shape, &[&input, &regions], |at, operands| {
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
            let start = bound(at[axis + 2].clone(), Unary::Floor);
            let end = bound(&at[axis + 2] + 1, Unary::Ceiling);
            (call.index((end - &start).maximum(0)), start)
        });
        let image = operands[1].at(sizes![&at[0], 0]).checked(batch, call.fault("a batch index"));
        let element = operands[0].at(sizes![image, &at[1], top + &rows, left + &columns]);
        let largest =
            element.reduce(Reduction::Maximum, &columns).reduce(Reduction::Maximum, &rows);
        largest.when(&Scalar::size(rows.extent() * columns.extent()).greater(0.0), 0.0)
    })
}
