//! Pools over windows and over whole images.

use super::prelude::*;
use super::reduce::{norm, norm_root, norm_term};
use super::window::{self, Overhang, Window, over_taps};

pub const OPERATORS: &[Operator] = &[
    one("AveragePool", 1, |call| average_pool(call, &call.floats(0)?)),
    one("GlobalAveragePool", 1, |call| global(call, |input, axes| call.mean(input, axes))),
    one("GlobalLpPool", 2, |call| {
        global(call, |input, axes| norm(call, input, axes, call.count("p", Some(2))?))
    }),
    one("GlobalMaxPool", 1, |call| {
        global(call, |input, axes| call.reduce(Reduction::Maximum, input, axes))
    }),
    one("LpPool", 2, lp_pool),
    many("MaxPool", 1, max_pool),
];

/// `reduce` takes the input and its spatial axes, and may give a wider type.
fn global(call: &Call, reduce: impl FnOnce(&Value, &[usize]) -> Result<Value>) -> Result<Value> {
    let input = call.floats(0)?;
    call.require_rank(&input, 2, "its input")?;
    call.cast(&reduce(&input, &Vec::from_iter(2..input.rank()))?, input.element())
}

/// The windows, the shape of the result, and the spatial shape of the input.
fn geometry<'a>(call: &Call, input: &'a Value) -> Result<(Vec<Window>, Vec<Size>, &'a [Size])> {
    let mut windows = window::pool_windows(call, input)?;
    let steps = window::slide(call, &mut windows, &input.shape()[2..], Overhang::Kept)?;
    Ok((windows, [&input.shape()[..2], &steps].concat(), &input.shape()[2..]))
}

pub fn average_pool(call: &Call, input: &Value) -> Result<Value> {
    let (windows, shape, space) = geometry(call, input)?;
    let counts_padding = call.flag("count_include_pad")?;
    // Before opset 19, ONNX Runtime counts all of a window that is longer than its input.
    let counts_all = counts_padding && call.opset < 19 && !call.flag("ceil_mode")?;
    call.map(input.element(), &shape, &[input], |at, operands| {
        let total = over_taps(call, &windows, &at[2..], space, Reduction::Sum, |positions| {
            operands[0].at([&at[..2], positions].concat())
        });
        // What `ceil_mode` adds beyond the padding never counts.
        let counts = windows.iter().zip(&at[2..]).zip(space).map(|((window, step), extent)| {
            if counts_all {
                return window.taps.clone();
            }
            let (lowest, end) = match counts_padding {
                true => (-&window.before, extent + &window.after),
                false => (Size::from(0), extent.clone()),
            };
            let taps_before =
                |limit: Size| (limit - window.position(step, 0)).ceiling_divide(window.dilation);
            taps_before(end).minimum(&window.taps) - taps_before(lowest).maximum(0)
        });
        let count = Size::product(&counts.collect::<Vec<_>>());
        &total / Scalar::size(count).cast(total.element())
    })
}

fn lp_pool(call: &Call) -> Result<Value> {
    let input = call.floats(0)?;
    let order = call.count("p", Some(2))?;
    let (windows, shape, space) = geometry(call, &input)?;
    call.map(input.element(), &shape, &[&input], |at, operands| {
        let total = over_taps(call, &windows, &at[2..], space, Reduction::Sum, |positions| {
            norm_term(operands[0].at([&at[..2], positions].concat()), order)
        });
        norm_root(total, order)
    })
}

fn max_pool(call: &Call) -> Result<Vec<Value>> {
    let input = call.numbers(0)?;
    let (windows, shape, space) = geometry(call, &input)?;
    let largest = call.map(input.element(), &shape, &[&input], |at, operands| {
        over_taps(call, &windows, &at[2..], space, Reduction::Maximum, |positions| {
            operands[0].at([&at[..2], positions].concat())
        })
    })?;
    if !call.wants(1) {
        return Ok(vec![largest]);
    }
    let is_column_major = call.flag("storage_order")?;
    let indices = call.map(I64, &shape, &[&input, &largest], |at, operands| {
        let first = over_taps(call, &windows, &at[2..], space, Reduction::Minimum, |positions| {
            let element = operands[0].at([&at[..2], positions].concat());
            let is_largest = element.equal(operands[1].at(at)) | element.is_nan();
            Scalar::size(Size::flatten(positions, space))
                .when(&is_largest, Scalar::size(Size::product(space)))
        });
        let mut place = Size::data(&first);
        if is_column_major {
            let reversed = |sizes: &[Size]| sizes.iter().rev().cloned().collect::<Vec<_>>();
            place = Size::flatten(&reversed(&place.unflatten(space)), &reversed(space));
        }
        Scalar::size(Size::flatten(&at[..2], &shape[..2]) * Size::product(space) + place)
    })?;
    Ok(vec![largest, indices])
}
