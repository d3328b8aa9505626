//! Elementwise arithmetic, comparisons and logic.

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    one("Abs", 1, |call| unary(call, Unary::Absolute)),
    one("Acos", 7, |call| of_floats(call, acos)),
    one("Acosh", 9, |call| of_floats(call, acosh)),
    one("Add", 1, |call| binary(call, Binary::Add)),
    one("And", 1, |call| logical(call, Binary::And)),
    one("Asin", 7, |call| of_floats(call, |x| (&x / cosine_from_sine(&x)).unary(Unary::Atan))),
    one("Asinh", 9, |call| of_floats(call, asinh)),
    one("Atan", 7, |call| unary(call, Unary::Atan)),
    one("Atanh", 9, |call| of_floats(call, |x| (x.log1p() - x.negated().log1p()) * 0.5)),
    one("BitShift", 11, bit_shift),
    one("BitwiseAnd", 18, |call| binary(call, Binary::And)),
    one("BitwiseNot", 18, |call| unary(call, Unary::Not)),
    one("BitwiseOr", 18, |call| binary(call, Binary::Or)),
    one("BitwiseXor", 18, |call| binary(call, Binary::Xor)),
    one("Ceil", 1, |call| rounded(call, Unary::Ceiling)),
    one("Clip", 1, clip),
    one("Cos", 7, |call| unary(call, Unary::Cos)),
    one("Cosh", 9, |call| of_floats(call, cosh)),
    one("Div", 1, |call| binary(call, Binary::Divide)).note("An integer divided by zero is zero."),
    one("Equal", 1, equal),
    one("Erf", 9, erf),
    one("Erfc", 9, |call| of_floats(call, |x| x.negated().unary(Unary::Erf) + 1.0)).note(
        "Not standard; tf2onnx writes it for GELU. It is `1 - erf(x)`, so it fades to 0 early.",
    ),
    one("Exp", 1, |call| unary(call, Unary::Exp)),
    one("Floor", 1, |call| rounded(call, Unary::Floor)),
    one("Greater", 1, |call| reversed(call, Binary::Less)),
    one("GreaterOrEqual", 12, |call| reversed(call, Binary::LessOrEqual)),
    one("IsInf", 10, is_infinite),
    one("IsNaN", 9, is_nan),
    one("Less", 1, |call| binary(call, Binary::Less)),
    one("LessOrEqual", 12, |call| binary(call, Binary::LessOrEqual)),
    one("Log", 1, |call| unary(call, Unary::Log)),
    one("Max", 1, |call| combined(call, &call.inputs()?, Binary::Maximum)),
    one("Mean", 1, mean),
    one("Min", 1, |call| combined(call, &call.inputs()?, Binary::Minimum)),
    one("Mod", 10, modulo).note("An integer modulo zero is zero."),
    one("Mul", 1, |call| binary(call, Binary::Multiply)),
    one("Neg", 1, |call| unary(call, Unary::Negate)),
    one("Not", 1, |call| call.unary(Unary::Not, &call.booleans(0)?)),
    one("Or", 1, |call| logical(call, Binary::Or)),
    one("Pow", 1, power),
    one("Reciprocal", 1, |call| of_floats(call, |x| x.reciprocal())),
    one("Round", 11, |call| rounded(call, Unary::Round)),
    one("Sign", 9, sign),
    one("Sin", 7, |call| unary(call, Unary::Sin)),
    one("Sinh", 9, |call| of_floats(call, sinh)),
    one("Sqrt", 1, |call| unary(call, Unary::Sqrt)),
    one("Sub", 1, |call| binary(call, Binary::Subtract)),
    one("Sum", 1, |call| combined(call, &call.inputs()?, Binary::Add)),
    one("Tan", 7, |call| of_floats(call, |x| x.unary(Unary::Sin) / x.unary(Unary::Cos))),
    one("Where", 9, |call| call.select(&call.booleans(0)?, &call.input(1)?, &call.input(2)?)),
    one("Xor", 1, |call| logical(call, Binary::Xor)),
];

pub fn unary(call: &Call, unary: Unary) -> Result<Value> {
    call.unary(unary, &call.input(0)?)
}

pub fn of_floats(call: &Call, function: impl FnOnce(Scalar) -> Scalar) -> Result<Value> {
    call.formula([&call.floats(0)?], |[x]| function(x))
}

/// Before opset 7, the second operand may be aligned at an `axis` of the first.
fn operands(call: &Call) -> Result<(Value, Value)> {
    let (left, right) = (call.input(0)?, call.input(1)?);
    if call.opset >= 7 || !call.flag("broadcast")? || call.attribute::<i64>("axis")?.is_none() {
        return Ok((left, right));
    }
    let mut shape = right.shape().to_vec();
    let rank = left.rank() - call.axis(0, left.rank())?;
    shape.resize(rank.max(shape.len()), 1.into());
    Ok((left, call.reshape(&right, &shape)?))
}

fn binary(call: &Call, binary: Binary) -> Result<Value> {
    let (left, right) = operands(call)?;
    call.binary(binary, &left, &right)
}

fn equal(call: &Call) -> Result<Value> {
    match (call.item(0), call.item(1)) {
        (Item::Strings(left), Item::Strings(right)) => left.equal(call, &right),
        _ => binary(call, Binary::Equal),
    }
}

fn reversed(call: &Call, binary: Binary) -> Result<Value> {
    let (left, right) = operands(call)?;
    call.binary(binary, &right, &left)
}

fn logical(call: &Call, operation: Binary) -> Result<Value> {
    call.booleans(0)?;
    binary(call, operation)
}

fn combined(call: &Call, values: &[Value], binary: Binary) -> Result<Value> {
    values[1..].iter().try_fold(values[0].clone(), |all, one| call.binary(binary, &all, one))
}

fn mean(call: &Call) -> Result<Value> {
    let element = call.floats(0)?.element();
    let values =
        call.inputs()?.iter().map(|value| call.widened(value)).collect::<Result<Vec<_>>>()?;
    let total = combined(call, &values, Binary::Add)?;
    call.formula_to(element, [&total], |[total]| total / values.len() as f64)
}

fn rounded(call: &Call, rounding: Unary) -> Result<Value> {
    let value = call.numbers(0)?;
    if value.element().is_integer() { Ok(value) } else { call.unary(rounding, &value) }
}

fn erf(call: &Call) -> Result<Value> {
    let value = call.numbers(0)?;
    let float = if value.element().is_float() { value.clone() } else { call.cast(&value, F32)? };
    call.cast(&call.unary(Unary::Erf, &float)?, value.element())
}

fn sign(call: &Call) -> Result<Value> {
    call.formula([&call.numbers(0)?], |[x]| {
        x.constant(1.0).when(&x.greater(0.0), x.constant(-1.0).when(&x.less(0.0), &x))
    })
}

fn bit_shift(call: &Call) -> Result<Value> {
    call.required::<&str>("direction")?;
    let directions = [("LEFT", Binary::ShiftLeft), ("RIGHT", Binary::ShiftRight)];
    binary(call, call.choice("direction", &directions)?)
}

fn modulo(call: &Call) -> Result<Value> {
    let (dividend, divisor) = (call.numbers(0)?, call.numbers(1)?);
    let remainder = call.binary(Binary::Remainder, &dividend, &divisor)?;
    if call.flag("fmod")? {
        return Ok(remainder);
    }
    call.formula([&remainder, &divisor], |[remainder, divisor]| {
        let is_negative = divisor.less(0.0);
        let is_opposite =
            (remainder.less(0.0) & divisor.greater(0.0)) | (remainder.greater(0.0) & &is_negative);
        let result = (&remainder + &divisor).when(&is_opposite, &remainder);
        match result.element().is_float() {
            true => result.constant(-0.0).when(&is_negative, 0.0).when(&result.equal(0.0), &result),
            false => result,
        }
    })
}

fn power(call: &Call) -> Result<Value> {
    let element = call.numbers(0)?.element();
    let exponent_type = call.numbers(1)?.element();
    let (base, exponent) = operands(call)?;
    let shape = call.broadcast_shape(&[base.shape(), exponent.shape()]);
    let square = || call.multiply(&base, &base);
    let result = match call.known_number(&exponent)? {
        Some(1.0) => base.clone(),
        Some(2.0) => square()?,
        Some(3.0) => call.formula([&base], |[x]| x.squared() * x)?,
        Some(4.0) => call.formula([&base], |[x]| x.squared().squared())?,
        Some(0.5) if element.is_float() => call.unary(Unary::Sqrt, &base)?,
        Some(-0.5) if element.is_float() => call.formula([&base], |[x]| x.sqrt().reciprocal())?,
        Some(-1.0) if element.is_float() => call.formula([&base], |[x]| x.reciprocal())?,
        _ => {
            let common = match (element.is_float(), exponent_type) {
                (false, exponent) if exponent.is_integer() => I64,
                (false, _) | (true, F64) => F64,
                _ => element.computed(),
            };
            call.formula_to(element, [&base, &exponent], |[x, y]| {
                x.cast(common).power(y.cast(common))
            })?
        }
    };
    call.broadcast(&result, &shape)
}

fn clip(call: &Call) -> Result<Value> {
    let mut value = call.numbers(0)?;
    for (position, name, binary) in [(1, "min", Binary::Maximum), (2, "max", Binary::Minimum)] {
        let bound = match call.optional(position)? {
            Some(bound) => Some(call.single(&bound)?),
            None => call.attribute(name)?.map(|bound| call.float(value.element(), bound)),
        };
        if let Some(bound) = bound {
            value = call.binary(binary, &value, &bound)?;
        }
    }
    Ok(value)
}

fn is_nan(call: &Call) -> Result<Value> {
    let value = super::opaque::decoded(call, &call.input(0)?)?;
    call.unary(Unary::Not, &call.binary(Binary::Equal, &value, &value)?)
}

fn is_infinite(call: &Call) -> Result<Value> {
    let value = super::opaque::decoded(call, &call.input(0)?)?;
    if !value.element().is_float() {
        invalid!("its input must hold floats, but is {}", value.element());
    }
    let positive = call.attribute_or("detect_positive", true)?;
    let negative = call.attribute_or("detect_negative", true)?;
    call.formula_to(Bool, [&value], |[x]| match (positive, negative) {
        (true, true) => x.abs().equal(f64::INFINITY),
        (true, false) => x.equal(f64::INFINITY),
        (false, true) => x.equal(f64::NEG_INFINITY),
        (false, false) => Scalar::test(0),
    })
}

// The forms below keep their relative accuracy near zero and one, and overflow no earlier than
// their results do.

fn cosine_from_sine(x: &Scalar) -> Scalar {
    ((x.constant(1.0) - x) * (x + 1.0)).sqrt()
}

fn acos(x: Scalar) -> Scalar {
    ((x.constant(1.0) - &x) / (x + 1.0)).sqrt().unary(Unary::Atan) * 2.0
}

/// Above this, `sqrt(x * x + 1)` is `x` in every float type.
const LARGE: f64 = 1e9;

fn with_sign_of(magnitude: Scalar, x: &Scalar) -> Scalar {
    magnitude.negated().when(&x.less(0.0), &magnitude)
}

fn asinh(x: Scalar) -> Scalar {
    let size = x.abs();
    let near = (&size + size.squared() / ((size.squared() + 1.0).sqrt() + 1.0)).log1p();
    with_sign_of((size.log() + std::f64::consts::LN_2).when(&size.greater(LARGE), near), &x)
}

fn acosh(x: Scalar) -> Scalar {
    let excess = &x - 1.0;
    let near = (&excess + excess.sqrt() * (&x + 1.0).sqrt()).log1p();
    (x.log() + std::f64::consts::LN_2).when(&x.greater(LARGE), near)
}

fn half_exp(x: &Scalar) -> Scalar {
    let root = (x * 0.5).exp();
    &root * 0.5 * &root
}

fn sinh(x: Scalar) -> Scalar {
    let size = x.abs();
    let grown = size.expm1();
    let near = (&grown + &grown / (&grown + 1.0)) * 0.5;
    with_sign_of(half_exp(&size).when(&size.greater(40.0), near), &x)
}

fn cosh(x: Scalar) -> Scalar {
    let half = half_exp(&x.abs());
    x.constant(0.25) / &half + half
}
