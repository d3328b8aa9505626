//! Fourier transforms, windows and filter banks. A last axis of 2 holds complex numbers.

use super::code::fresh;
use super::prelude::*;
use super::scalar::real;
use std::f64::consts::TAU;

pub const OPERATORS: &[Operator] = &[
    one("BlackmanWindow", 17, |call| window(call, &[0.42, -0.5, 0.08])),
    one("DFT", 17, fourier_transform).note(
        "`axis` must be known at build time. A dynamic or prime length takes quadratic time.",
    ),
    one("HammingWindow", 17, |call| window(call, &[25.0 / 46.0, -21.0 / 46.0])),
    one("HannWindow", 17, |call| window(call, &[0.5, -0.5])),
    one("MelWeightMatrix", 17, mel_weight_matrix),
    one("STFT", 17, short_time_fourier_transform),
];

/// Up to this length, one matrix product is faster than splitting the transform.
const LONGEST_PRODUCT: usize = 512;

fn window(call: &Call, coefficients: &[f64]) -> Result<Value> {
    let length = call.dimension(&call.size(0)?, "the size")?;
    let period = &length - usize::from(!call.attribute_or("periodic", true)?);
    let window = call.map(F64, &[length], &[], |at, _| {
        let angle = real(&at[0]) * TAU / real(&period);
        let terms = coefficients.iter().zip(0..).skip(1);
        terms.fold(angle.constant(coefficients[0]), |sum, (&coefficient, multiple)| {
            sum + (&angle * f64::from(multiple)).unary(Unary::Cos) * coefficient
        })
    })?;
    call.cast(&window, call.attribute_or("output_datatype", F32)?)
}

fn mel_weight_matrix(call: &Call) -> Result<Value> {
    let bands = call.dimension(&call.size(0)?, "the bins")?;
    let length = call.dimension(&call.size(1)?, "the length")?;
    let scalar = |position| call.cast(&call.single(&call.numbers(position)?)?, F64);
    let (rate, lowest, highest) = (scalar(2)?, scalar(3)?, scalar(4)?);
    let edges = call.map(F64, &[&bands + 2], &[&rate, &lowest, &highest], |at, operands| {
        let [lowest, highest] = [1, 2].map(|operand| (operands[operand].at([]) / 700.0).log1p());
        let pitch = (highest - &lowest) / real(&bands + 2) * real(&at[0]) + lowest;
        (pitch.expm1() * 700.0 * real(&length + 1) / operands[0].at([])).floor()
    })?;
    let weights =
        call.map(F64, &[length.floor_divide(2) + 1, bands], &[&edges], |at, operands| {
            let [low, peak, high] = [0, 1, 2].map(|next| operands[0].at([&at[1] + next]));
            let bin = real(&at[0]);
            let rising = (&bin - &low) / (&peak - &low);
            let falling = (&high - &bin) / (&high - &peak);
            let slope = rising
                .when(&bin.less(&peak), falling)
                .when(&(bin.greater(low) & bin.less(high)), 0.0);
            bin.constant(1.0).when(&bin.equal(peak), slope)
        })?;
    call.cast(&weights, call.attribute_or("output_datatype", F32)?)
}

/// `[length, 2]`: the roots of unity, clockwise unless `inverse` is set.
fn roots(call: &Call, element: ElementType, length: &Size, inverse: bool) -> Result<Value> {
    call.routine_result(&sizes![length], &[], fresh(element, sizes![length, 2]), |code, at, _| {
        let angle = real(&at[0]) / real(length) * if inverse { TAU } else { -TAU };
        for (part, function) in [Unary::Cos, Unary::Sin].into_iter().enumerate() {
            // On the axes, what is left of zero is the rounding of the angle.
            let value = angle.unary(function);
            let value = value.when(&value.abs().greater(1e-15), 0.0);
            code.store(0, sizes![&at[0], part], value.cast(element));
        }
    })
}

/// What part `from` of a number adds to part `to` of its product with the root at `turn`.
fn rotation(roots: Operand, turn: Size, from: &Size, to: &Size) -> Scalar {
    let factor = roots.at(sizes![turn, (from + to).remainder(2)]);
    factor.negated().when(&Scalar::test(to.less(from)), &factor)
}

/// The first `bins` of the transform of each row of `[rows, length, parts]`.
fn transform(call: &Call, signal: &Value, bins: &Size, inverse: bool) -> Result<Value> {
    let [rows, length, parts] = &call.dimensions(signal, "a signal")?;
    let element = signal.element();
    let shape = sizes![rows, bins, 2];
    let roots = roots(call, element, length, inverse)?;
    let fixed = length.as_usize();
    if fixed.is_some_and(|length| length <= LONGEST_PRODUCT) {
        let matrix =
            call.map(element, &sizes![length, parts, bins, 2], &[&roots], |at, operands| {
                rotation(operands[0], (&at[0] * &at[2]).remainder(length), &at[1], &at[3])
            })?;
        let matrix = call.reshape(&matrix, &sizes![length * parts, bins * 2])?;
        let signal = call.reshape(signal, &sizes![rows, length * parts])?;
        return call.reshape(&call.matmul(&signal, &matrix)?, &shape);
    }
    let divisors = |length: usize| {
        (2..=length.isqrt().min(LONGEST_PRODUCT)).rfind(|&one| length.is_multiple_of(one))
    };
    let Some(coarse) = fixed.and_then(divisors).map(Size::from) else {
        return call.map(element, &shape, &[signal, &roots], |at, operands| {
            call.sum_over(length, |step| {
                call.sum_over(parts, |part| {
                    let turn = (step * &at[1]).remainder(length);
                    operands[0].at(sizes![&at[0], step, part])
                        * rotation(operands[1], turn, part, &at[2])
                })
            })
        });
    };
    // Cooley and Tukey: transform the columns of a matrix, rotate, and transform its rows.
    let fine = &length.floor_divide(&coarse);
    let coarse = &coarse;
    let columns =
        call.transpose(&call.reshape(signal, &sizes![rows, coarse, fine, parts])?, &[0, 2, 1, 3])?;
    let columns = call.reshape(&columns, &sizes![rows * fine, coarse, parts])?;
    let columns = transform(call, &columns, coarse, inverse)?;
    let rotated =
        call.map(element, &sizes![rows, coarse, fine, 2], &[&columns, &roots], |at, operands| {
            call.sum_over(&2.into(), |part| {
                let factor = rotation(operands[1], &at[1] * &at[2], part, &at[3]);
                operands[0].at(sizes![&at[0] * fine + &at[2], &at[1], part]) * factor
            })
        })?;
    let lines =
        transform(call, &call.reshape(&rotated, &sizes![rows * coarse, fine, 2])?, fine, inverse)?;
    let spectrum =
        call.transpose(&call.reshape(&lines, &sizes![rows, coarse, fine, 2])?, &[0, 2, 1, 3])?;
    call.narrow(&call.reshape(&spectrum, &sizes![rows, length, 2])?, 1, 0.into(), bins.clone())
}

/// Transforms the last axis but one.
fn transform_lines(call: &Call, signal: &Value, bins: &Size, inverse: bool) -> Result<Value> {
    let [outer @ .., length, parts] = signal.shape() else {
        unreachable!("callers check the rank")
    };
    if !matches!(call.fixed(parts, "the last dimension")?, 1 | 2) {
        invalid!("its last dimension must be 1 for real numbers or 2 for complex ones");
    }
    call.require(Size::from(0).less(length), "a transform cannot be empty", &[])?;
    let lines =
        call.reshape(&call.widened(signal)?, &sizes![Size::product(outer), length, parts])?;
    call.reshape(&transform(call, &lines, bins, inverse)?, &[outer, &sizes![bins, 2]].concat())
}

fn fourier_transform(call: &Call) -> Result<Value> {
    let input = call.floats(0)?;
    call.require_rank(&input, 2, "its input")?;
    let axis = match call.optional(2)? {
        Some(_) => call.fixed_integers(2, "the axis")?.first().copied().unwrap_or(-2),
        None => call.attribute_or("axis", if call.opset < 20 { 1 } else { -2 })?,
    };
    let axis = normalize_axis(axis, input.rank())?;
    let last = input.rank() - 2;
    if axis > last {
        invalid!("it cannot transform the axis of real and imaginary parts");
    }
    let inverse = call.flag("inverse")?;
    let one_sided = call.flag("onesided")?;
    let given = &input.shape()[axis];
    let natural = if inverse && one_sided { given * 2 - 2 } else { given.clone() };
    let length = call.dimension(&call.given(1, Call::size)?.unwrap_or(natural), "the length")?;
    let half = length.floor_divide(2) + 1;

    let signal = call.move_axis(&call.widened(&input)?, axis, last)?;
    let mut signal = call.extended(&signal, &replaced(signal.shape(), last, &length), 0.0)?;
    if inverse && one_sided {
        // A bin that stands for its mirror image too counts twice in the real part of the result.
        let weights = call.map(signal.element(), &sizes![&length, 1], &[], |at, _| {
            let is_own_image = at[0].equal(0).or((&at[0] * 2).equal(&length));
            Scalar::size(at[0].less(&half) * (Size::from(2) - is_own_image)).cast(signal.element())
        })?;
        signal = call.multiply(&signal, &weights)?;
    }
    let bins = if one_sided && !inverse { &half } else { &length };
    let mut result = transform_lines(call, &signal, bins, inverse)?;
    if inverse {
        result = call.narrow(&result, last + 1, 0.into(), if one_sided { 1 } else { 2 }.into())?;
        result = call.divide(&result, &call.size_value(&length, result.element())?)?;
    }
    call.cast(&call.move_axis(&result, last, axis)?, input.element())
}

fn short_time_fourier_transform(call: &Call) -> Result<Value> {
    let mut signal = call.floats(0)?;
    // PyTorch leaves out the axis of parts.
    if signal.rank() == 2 {
        signal = call.unsqueezed(&signal, 2)?;
    }
    let [batch, samples, parts] = &call.dimensions(&signal, "the signal")?;
    let step = call.size(1)?;
    let window = call.given(2, Call::floats)?;
    let length = call.given(3, Call::size)?;
    let window = window.map(|window| call.flat(&window)).transpose()?;
    if let (Some(window), Some(length)) = (&window, &length) {
        call.require_equal(&window.count(), length, "the lengths of the window and a frame")?;
    }
    let length = window.as_ref().map(Value::count).or(length).unwrap_or_else(|| samples.clone());
    let length = call.dimension(&length, "the length of a frame")?;
    call.require(Size::from(0).less(&step), "the step must be positive, but is {}", &[&step])?;
    call.require_at_most(&length, samples, "a frame of {} is longer than the signal of {}")?;
    let count = ((samples - &length).floor_divide(step.maximum(1)) + 1).maximum(0);
    let shape = sizes![batch, count, &length, parts];
    let mut frames =
        call.map(signal.element().computed(), &shape, &[&signal], |at, operands| {
            operands[0].at(sizes![&at[0], &at[1] * &step + &at[2], &at[3]])
        })?;
    if let Some(window) = window {
        frames =
            call.multiply(&frames, &call.unsqueezed(&call.cast(&window, frames.element())?, 1)?)?;
    }
    let bins =
        if call.attribute_or("onesided", true)? { length.floor_divide(2) + 1 } else { length };
    call.cast(&transform_lines(call, &frames, &bins, false)?, signal.element())
}
