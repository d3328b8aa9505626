//! Operators that draw random numbers.

use super::code::fresh;
use super::cumulative::running;
use super::prelude::*;
use std::f64::consts::PI;

pub const OPERATORS: &[Operator] = &[
    one("Bernoulli", 15, bernoulli),
    many("Dropout", 1, dropout).note("Before opset 12, it never drops anything."),
    one("Multinomial", 7, multinomial),
    one("RandomNormal", 1, |call| normal(call, given_type(call)?)),
    one("RandomNormalLike", 1, |call| normal(call, type_like_input(call)?)),
    one("RandomUniform", 1, |call| uniform(call, given_type(call)?)),
    one("RandomUniformLike", 1, |call| uniform(call, type_like_input(call)?)),
];

fn given_type(call: &Call) -> Result<TensorType> {
    let shape: Vec<Size> = call.required("shape")?;
    Ok(TensorType::new(call.attribute_or("dtype", F32)?, shape))
}

fn type_like_input(call: &Call) -> Result<TensorType> {
    let like = call.input(0)?;
    Ok(TensorType::new(call.attribute_or("dtype", like.element())?, like.shape()))
}

/// All of these operators but Dropout have a float for a seed.
fn own_seed(call: &Call) -> Result<Option<i64>> {
    Ok(call.attribute::<f64>("seed")?.map(|seed| seed.to_bits() as i64))
}

fn draw_floats(
    call: &Call,
    tensor: &TensorType,
    shaped: impl FnOnce([Scalar; 2]) -> Scalar,
) -> Result<Value> {
    if !tensor.element.is_float() {
        malformed!("it draws floats of 16 bits or more, but its type is {}", tensor.element);
    }
    call.draw(tensor.element, &tensor.shape, own_seed(call)?, shaped)
}

/// Halves go by way of `F32`, as they do in kernels.
fn rounded(number: Scalar, element: ElementType) -> Scalar {
    number.cast(element.computed()).cast(element)
}

fn uniform(call: &Call, tensor: TensorType) -> Result<Value> {
    let low: f64 = call.attribute_or("low", 0.0)?;
    let high: f64 = call.attribute_or("high", 1.0)?;
    draw_floats(call, &tensor, |[fraction, _]| {
        let [number, low, high] =
            [&fraction * (high - low) + low, fraction.constant(low), fraction.constant(high)]
                .map(|number| rounded(number, tensor.element));
        // Rounding may reach the upper end, which is excluded. The lower one lacks just that share.
        low.when(&number.equal(high), number)
    })
}

/// By the method of Box and Muller.
fn normal(call: &Call, tensor: TensorType) -> Result<Value> {
    let mean: f64 = call.attribute_or("mean", 0.0)?;
    let scale: f64 = call.attribute_or("scale", 1.0)?;
    draw_floats(call, &tensor, |[first, second]| {
        let radius = ((first.constant(1.0) - first).log() * -2.0).sqrt();
        // The sine has the same distribution over half a turn as over a whole one.
        rounded(radius * small_sine((second - 0.5) * PI) * scale + mean, tensor.element)
    })
}

/// Taylor's series, for up to a quarter turn. The general function has a branch for huge angles,
/// which keeps a loop from being vectorised.
fn small_sine(angle: Scalar) -> Scalar {
    const TERMS: u32 = 11;
    let square = angle.squared();
    let one = angle.constant(1.0);
    let ratios = (1..TERMS).rev().map(|term| -1.0 / f64::from(2 * term * (2 * term + 1)));
    angle * ratios.fold(one, |rest, ratio| &square * ratio * rest + 1.0)
}

/// `F64` numbers that are uniform in [0, 1).
fn fractions(call: &Call, shape: &[Size], own_seed: Option<i64>) -> Result<Value> {
    call.draw(F64, shape, own_seed, |[fraction, _]| fraction)
}

fn bernoulli(call: &Call) -> Result<Value> {
    let chances = call.floats(0)?;
    let element = call.attribute_or("dtype", chances.element())?;
    if element.is_opaque() {
        malformed!("it gives numbers or Booleans, but its type is {element}");
    }
    let drawn = fractions(call, chances.shape(), own_seed(call)?)?;
    call.formula_to(element, [&drawn, &chances], |[drawn, chance]| drawn.less(chance.cast(F64)))
}

/// Each sample is the first class whose running sum of weights exceeds a random share of the total.
fn multinomial(call: &Call) -> Result<Value> {
    let logits = call.cast(&call.floats(0)?, F64)?;
    let [rows, classes] = call.dimensions::<2>(&logits, "its input")?;
    let element = call.attribute_or("dtype", I32)?;
    if !matches!(element, I32 | I64) {
        malformed!("it gives int32 or int64, but its type is {element}");
    }
    call.require(rows.equal(0).or(classes.equal(0).not()), "there are no classes to draw", &[])?;
    let shape = sizes![rows, call.count("sample_size", Some(1))?];
    let largest = call.reduce(Reduction::Maximum, &logits, &[1])?;
    // The test serves infinite logits, whose difference is no number.
    let weights = call.formula([&logits, &largest], |[logit, largest]| {
        logit.constant(1.0).when(&logit.equal(&largest), (&logit - &largest).exp())
    })?;
    let sums = running(call, Reduction::Sum, &weights, 1, false)?;
    let operands = [&sums, &fractions(call, &shape, own_seed(call)?)?];
    call.routine_result(&shape, &operands, fresh(element, shape.clone()), |code, at, operands| {
        let sum_at = |class: Size| operands[0].at(sizes![&at[0], class]);
        let share = code.variable(operands[1].at(at) * sum_at(&classes - 1));
        let first = code.counter(0);
        let last = code.counter(&classes - 1);
        code.as_long_as(first.get().less(last.get()), |code| {
            let middle = code.variable((first.get() + last.get()).shifted_right(1.0));
            code.either(
                share.get().less(sum_at(middle.size())),
                |code| code.set(last, middle.get()),
                |code| code.set(first, middle.get() + 1.0),
            );
        });
        code.store(0, at, first.get().cast(element));
    })
}

fn dropout(call: &Call) -> Result<Vec<Value>> {
    let value = call.input(0)?;
    let ratio = call.given(1, Call::floats)?.unwrap_or_else(|| call.float(F32, 0.5));
    let training = call.given(2, Call::booleans)?.unwrap_or_else(|| call.integer(Bool, 0));
    let known_ratio = call.known_number(&ratio)?;
    if known_ratio == Some(0.0) || call.known_number(&training)? == Some(0.0) {
        let mask_type = if call.opset < 10 { value.element() } else { Bool };
        let mask = call.filled(mask_type, value.shape(), 1.0)?;
        return Ok(vec![value, mask]);
    }
    if let Some(ratio) = known_ratio.filter(|ratio| !(0.0..1.0).contains(ratio)) {
        invalid!("the ratio must be at least 0 and below 1, but is {ratio}");
    }
    let value = call.floats(0)?;
    let operands = [&call.single(&ratio)?, &call.single(&training)?];
    let ratio =
        call.formula_to(F64, operands, |[ratio, training]| ratio.cast(F64).when(&training, 0.0))?;
    let drawn = fractions(call, value.shape(), call.attribute("seed")?)?;
    let mask = call.binary(Binary::LessOrEqual, &ratio, &drawn)?;
    let scaled =
        call.formula_to(value.element(), [&value, &ratio, &mask], |[value, ratio, is_kept]| {
            let scale = (ratio.constant(1.0) - ratio).reciprocal().cast(value.element());
            (value * scale).when(&is_kept, 0.0)
        })?;
    Ok(vec![scaled, mask])
}
