//! Resize, and Upsample before it.
//!
//! Each axis is resampled in turn. Where each output reads, and with what weights, is worked out
//! once in a table, in double precision; for fixed shapes that happens at build time.

use super::code::fresh;
use super::prelude::*;
use super::resize_axis::{ResizedAxis, Scale, Transform, axes};
use super::scalar::real;
use super::shape::repeated;
use super::taps::cubic_weight;

pub const OPERATORS: &[Operator] = &[
    one("Resize", 10, |call| resize(call, call.opset < 11)),
    one("Upsample", 7, |call| resize(call, true)),
];

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Nearest,
    Linear,
    Cubic,
}

#[derive(Clone, Copy, PartialEq)]
enum Rounding {
    PreferFloor,
    PreferCeiling,
    Floor,
    Ceiling,
    /// Before opset 11: up when shrinking, else down.
    Early,
}

fn resize(call: &Call, is_early: bool) -> Result<Value> {
    use Transform::*;
    let input = call.input(0)?;
    let modes = [
        ("nearest", Mode::Nearest),
        ("linear", Mode::Linear),
        ("bilinear", Mode::Linear),
        ("cubic", Mode::Cubic),
    ];
    let transforms = [
        ("half_pixel", HalfPixel),
        ("half_pixel_symmetric", HalfPixelSymmetric),
        ("pytorch_half_pixel", PytorchHalfPixel),
        ("align_corners", AlignCorners),
        ("asymmetric", Asymmetric),
        ("tf_half_pixel_for_nn", TensorflowHalfPixel),
        ("tf_crop_and_resize", CropAndResize),
    ];
    let mode = call.choice("mode", &modes)?;
    let given = || call.choice("coordinate_transformation_mode", &transforms);
    let transform = if is_early { Asymmetric } else { given()? };
    let is_identity = |axis: &ResizedAxis| {
        matches!(&axis.scale, Scale::Ratio(up, down) if up == down)
            && !matches!(transform, CropAndResize | TensorflowHalfPixel)
    };
    let element = input.element();
    let mut value = input.clone();
    if mode != Mode::Nearest && !call.numbers(0)?.element().is_float() {
        value = call.cast(&value, if element.bits() > 16 { F64 } else { F32 })?;
    }
    let mut beyond = Vec::new();
    let mut axes = axes(call, &input, transform, is_early)?;
    // The largest result is then made of whole lines, which is cheapest.
    if axes.iter().all(|axis| axis.input.at_most(&axis.output)) {
        axes.sort_by_key(|axis| std::cmp::Reverse(axis.axis));
    }
    for axis in axes.iter().filter(|axis| !is_identity(axis)) {
        let is_possible = Size::from(0).less(&axis.input).or(axis.output.equal(0));
        call.require(is_possible, "an empty axis cannot be resized", &[])?;
        value = match mode {
            Mode::Nearest => nearest(call, &value, axis, is_early)?,
            _ => interpolated(call, &value, axis, mode)?,
        };
        if transform == CropAndResize {
            let shape = replaced(&vec![Size::from(1); input.rank()], axis.axis, &axis.output);
            beyond.push(call.map(Bool, &shape, &[&axis.parameters(call)?], |at, operands| {
                let place = axis.coordinate(operands[0], &at[axis.axis]);
                place.less(0.0) | place.greater(real(&axis.input - 1))
            })?);
        }
    }
    let filler = call.float(value.element(), call.attribute_or("extrapolation_value", 0.0)?);
    let value =
        beyond.iter().try_fold(value, |value, beyond| call.select(beyond, &filler, &value))?;
    if value.element() == element {
        return Ok(value);
    }
    let (lowest, highest) = super::opaque::integer_range(element).unwrap_or((f64::MIN, f64::MAX));
    call.formula_to(element, [&value], |[x]| x.round().clamp(lowest, highest))
}

fn nearest(call: &Call, value: &Value, axis: &ResizedAxis, is_early: bool) -> Result<Value> {
    use Rounding::*;
    let roundings = [
        ("round_prefer_floor", PreferFloor),
        ("round_prefer_ceil", PreferCeiling),
        ("floor", Floor),
        ("ceil", Ceiling),
    ];
    let rounding = if is_early { Early } else { call.choice("nearest_mode", &roundings)? };
    let repeats = matches!(
        (axis.transform, rounding),
        (Transform::Asymmetric, Floor | Early)
            | (Transform::HalfPixel | Transform::PytorchHalfPixel, PreferFloor | PreferCeiling)
    );
    let shape = replaced(value.shape(), axis.axis, &axis.output);
    if let Scale::Ratio(up, down) = &axis.scale
        && repeats
        && up.floor_divide(down) * down == *up
    {
        let copies = repeated(call, value, axis.axis, &up.floor_divide(down), true)?;
        return call.with_shape(&copies, &shape, "the resized shapes");
    }
    let domain = sizes![&axis.output];
    let parameters = axis.parameters(call)?;
    let result = fresh(I64, domain.clone());
    let table = call.routine_result(&domain, &[&parameters], result, |code, at, operands| {
        let place = axis.coordinate(operands[0], &at[0]);
        let (up, down) = axis.ratio(operands[0]);
        let rounded = match rounding {
            PreferFloor => (place - 0.5).unary(Unary::Ceiling),
            PreferCeiling => (place + 0.5).floor(),
            Floor => place.floor(),
            Ceiling => place.unary(Unary::Ceiling),
            Early => place.unary(Unary::Ceiling).when(&up.less(down), place.floor()),
        };
        code.store(0, at, axis.clamped(&rounded))
    })?;
    call.map(value.element(), &shape, &[value, &table], |at, operands| {
        operands[0].at(replaced(at, axis.axis, Size::data(&operands[1].at(sizes![&at[axis.axis]]))))
    })
}

fn interpolated(call: &Call, value: &Value, axis: &ResizedAxis, mode: Mode) -> Result<Value> {
    let antialias = call.flag("antialias")?;
    let excludes = call.flag("exclude_outside")?;
    let sharpness = call.attribute_or("cubic_coeff_a", -0.75)?;
    let radius = if mode == Mode::Cubic { 2 } else { 1 };
    // Against aliasing, the filter is stretched by as much as the axis shrinks.
    let reach = match &axis.scale {
        _ if !antialias => Size::from(radius),
        Scale::Ratio(up, down) => (down * radius).ceiling_divide(up.maximum(1)).maximum(radius),
        Scale::Value(_) => {
            (&axis.input * radius).ceiling_divide(axis.output.maximum(1)).maximum(radius)
        }
    };
    let taps = &reach * 2;
    let element = value.element().computed();
    let table = sizes![&axis.output, &taps];
    let results = [fresh(I64, table.clone()), fresh(element, table.clone())];
    let parameters = axis.parameters(call)?;
    let [sources, weights] =
        call.routine_results(&table[..1], &[&parameters], results, |code, at, operands| {
            let place = code.variable(axis.coordinate(operands[0], &at[0])).get();
            let (up, down) = axis.ratio(operands[0]);
            let sample = |tap: &Size| place.floor() + real(tap + 1 - &reach);
            let weight = |tap: &Size| {
                let distance = (sample(tap) - &place).abs();
                let distance =
                    if antialias { distance * (&up / &down).minimum(1.0) } else { distance };
                let weight = match mode {
                    Mode::Cubic => cubic_weight(&distance, sharpness),
                    _ => (real(1) - distance).maximum(0.0),
                };
                let is_there = is_inside(&Size::data(&sample(tap)), &axis.input);
                if excludes { weight.when(&Scalar::test(is_there), 0.0) } else { weight }
            };
            let index = call.index(&taps);
            let total =
                code.variable(weight(&Size::from(&index)).reduce(Reduction::Sum, &index)).get();
            code.for_each(&taps, |code, tap| {
                code.store(0, sizes![&at[0], &tap], axis.clamped(&sample(&tap)));
                let share = weight(&tap) / total.when(&total.equal(0.0).not(), 1.0);
                code.store(1, sizes![&at[0], &tap], share.cast(element));
            });
        })?;
    let shape = replaced(value.shape(), axis.axis, &axis.output);
    call.map(value.element(), &shape, &[value, &sources, &weights], |at, operands| {
        call.sum_over(&taps, |tap| {
            let entry = sizes![&at[axis.axis], tap];
            operands[0].at(replaced(at, axis.axis, Size::data(&operands[1].at(entry.clone()))))
                * operands[2].at(entry)
        })
    })
}
