//! Convolutions, and their transposes.

use super::prelude::*;
use super::window::{
    self, AutoPad, ConvolutionWindows, Overhang, Window, over_covering_windows, weight_windows,
};

pub const OPERATORS: &[Operator] = &[
    one("Col2Im", 18, columns_to_image),
    one("Conv", 1, convolution),
    one("ConvTranspose", 1, transposed_convolution),
];

pub fn convolution(call: &Call) -> Result<Value> {
    let (input, weights) = (call.floats(0)?, call.floats(1)?);
    let geometry = ConvolutionWindows::of(call, &input, &weights)?;
    let result =
        match super::integer_product::convolution_of_codes(call, &geometry, &input, &weights)? {
            Some(result) => result,
            None => geometry.convolve(call, &input, &weights)?,
        };
    call.with_channel_bias(&result, 2)
}

/// A matrix product gives what each input position adds to each tap, and each output position
/// then sums its own. So no work is spent on the zeros between strides.
fn transposed_convolution(call: &Call) -> Result<Value> {
    let (input, weights) = (call.floats(0)?, call.floats(1)?);
    let mut windows = weight_windows(call, &input, &weights)?;
    let ([batch, channels, steps @ ..], [_, filters, taps @ ..]) = (input.shape(), weights.shape())
    else {
        unreachable!("the ranks were checked");
    };
    let space = transposed_space(call, &mut windows, steps)?;
    call.require_equal(channels, &weights.shape()[0], "the channels of an input and its weights")?;
    let groups = call.count("group", Some(1))?;
    let depth = &call.divide_evenly(&weights.shape()[0], groups, "the number of channels")?;

    let (step_count, tap_count) = (&Size::product(steps), &Size::product(taps));
    let rows = call.reshape(&input, &sizes![batch, groups, depth, step_count])?;
    let columns = call.reshape(&weights, &sizes![groups, depth, filters, tap_count])?;
    let columns = call.transpose_matrices(&columns)?;
    let columns = call.reshape(&columns, &sizes![groups, depth, tap_count * filters])?;
    let parts = call.matmul(&call.transpose_matrices(&rows)?, &columns)?;

    let is_tiled = |((window, steps), size): ((&Window, &Size), &Size)| {
        window.taps == window.stride.into()
            && window.dilation == 1
            && window.before.is(0)
            && steps * window.stride == *size
    };
    if groups == 1 && windows.iter().zip(steps).zip(&space).all(is_tiled) {
        return side_by_side(call, &parts, [steps, taps, &space], filters);
    }

    // Channels come last, as they do in the parts and for the convolutions that follow.
    let shape = [&sizes![batch][..], &space, &[filters * groups]].concat();
    let last = space.len() + 1;
    let sums = call.map(input.element(), &shape, &[&parts], |at, operands| {
        let [group, filter] = &at[last].unflatten(&sizes![groups, filters])[..] else {
            unreachable!()
        };
        over_covering_windows(call, &windows, &at[1..last], steps, |step, tap| {
            let column = Size::flatten(tap, taps) * filters + filter;
            operands[0].at(sizes![&at[0], group, Size::flatten(step, steps), column])
        })
    })?;
    // Added before the transpose, the bias shares the kernel of the sums.
    let bias = call.optional(2)?.map(|bias| call.along(&bias, last, &sums)).transpose()?;
    call.move_axis(&call.biased(&sums, bias.as_ref())?, last, 1)
}

/// The result when the windows tile it, so that each of the parts is one of its elements.
fn side_by_side(
    call: &Call,
    parts: &Value,
    [steps, taps, space]: [&[Size]; 3],
    filters: &Size,
) -> Result<Value> {
    let (batch, rank) = (&parts.shape()[..1], space.len());
    let parts = call.reshape(parts, &[batch, steps, taps, &sizes![filters]].concat())?;
    let bias = call.optional(2)?.map(|bias| call.along(&bias, 2 * rank + 1, &parts)).transpose()?;
    let pairs = (1..=rank).flat_map(|axis| [axis, rank + axis]);
    let permutation = Vec::from_iter([0].into_iter().chain(pairs).chain([2 * rank + 1]));
    let tiles = call.transpose(&call.biased(&parts, bias.as_ref())?, &permutation)?;
    let image = call.reshape(&tiles, &[batch, space, &sizes![filters]].concat())?;
    call.move_axis(&image, rank + 1, 1)
}

/// The spatial shape of the result. A shape that is asked for decides the padding.
fn transposed_space(call: &Call, windows: &mut [Window], steps: &[Size]) -> Result<Vec<Size>> {
    let mode = window::auto_pad(call)?;
    let rank = windows.len();
    let extra = window::integers(call, "output_padding", rank, 0)?;
    let requested = call.attribute::<Vec<i64>>("output_shape")?.filter(|shape| !shape.is_empty());
    if requested.as_ref().is_some_and(|shape| shape.len() != rank && shape.len() != rank + 2) {
        invalid!("the attribute output_shape needs {rank} numbers");
    }
    let sizes = windows.iter_mut().enumerate().map(|(axis, window)| {
        let full = (&steps[axis] - 1) * window.stride + window.span() + extra[axis];
        let size = match (&requested, mode) {
            (Some(shape), _) => Size::from(shape[shape.len() - rank + axis]),
            (None, AutoPad::SameUpper | AutoPad::SameLower) => &steps[axis] * window.stride,
            (None, AutoPad::Valid) => full.clone(),
            (None, AutoPad::Explicit) => {
                return call.dimension(&(full - &window.before - &window.after), "a dimension");
            }
        };
        window.share_padding(&(full - &size).maximum(0), mode);
        call.dimension(&size, "a dimension")
    });
    sizes.collect()
}

fn columns_to_image(call: &Call) -> Result<Value> {
    let columns = call.numbers(0)?;
    let space = call.shape_input(1, None)?;
    let taps = call.shape_input(2, None)?;
    if space.len() != taps.len() {
        invalid!("the image has {} axes, and the block {}", space.len(), taps.len());
    }
    let [batch, depth, count] = &call.dimensions(&columns, "its input")?;
    let mut windows = window::windows(call, &taps)?;
    let steps = window::slide(call, &mut windows, &space, Overhang::Dropped)?;
    call.require_equal(count, &Size::product(&steps), "the numbers of columns and of blocks")?;
    let tap_count = Size::product(&taps);
    let channels = call.divide_evenly(depth, &tap_count, "the length of a column")?;
    let shape = [&sizes![batch, channels][..], &space].concat();
    call.map(columns.element(), &shape, &[&columns], |at, operands| {
        over_covering_windows(call, &windows, &at[2..], &steps, |step, tap| {
            let row = &at[1] * &tap_count + Size::flatten(tap, &taps);
            operands[0].at(sizes![&at[0], row, Size::flatten(step, &steps)])
        })
    })
}
