//! Activation functions.

use super::arithmetic::{of_floats, unary};
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    one("Celu", 12, celu),
    one("Elu", 1, |call| with_alpha(call, 1.0, elu)),
    one("Gelu", 20, gelu),
    one("HardSigmoid", 1, |call| {
        let beta = call.attribute_or("beta", 0.5)?;
        with_alpha(call, 0.2, |x, alpha| hard_sigmoid(x, alpha, beta))
    }),
    one("HardSwish", 14, |call| of_floats(call, |x| &x * hard_sigmoid(x.clone(), 1.0 / 6.0, 0.5))),
    one("Hardmax", 1, hardmax),
    one("LeakyRelu", 1, |call| with_alpha(call, 0.01, leaky_relu)),
    one("LogSoftmax", 1, |call| {
        let value = call.floats(0)?;
        log_softmax(call, &value, &softmax_axes(call, &value)?)
    }),
    one("Mish", 18, |call| of_floats(call, |x| softplus(x.clone()).tanh() * x)),
    one("PRelu", 1, parametric_relu),
    one("Relu", 1, |call| {
        let value = call.numbers(0)?;
        call.binary(Binary::Maximum, &value, &call.float(value.element(), 0.0))
    }),
    one("Selu", 1, |call| {
        let gamma = call.attribute_or("gamma", 1.050_701_022_148_132_3)?;
        with_alpha(call, 1.673_263_192_176_818_8, |x, alpha| elu(x, alpha) * gamma)
    }),
    one("Shrink", 9, shrink),
    one("Sigmoid", 1, |call| unary(call, Unary::Sigmoid)),
    one("Softmax", 1, |call| {
        let value = call.floats(0)?;
        call.softmax(&value, &softmax_axes(call, &value)?)
    }),
    one("Softplus", 1, |call| of_floats(call, softplus)),
    one("Softsign", 1, |call| of_floats(call, softsign)),
    one("SwiGLU", 28, |call| call.multiply(&with_alpha(call, 1.0, swish)?, &call.input(1)?)),
    one("Swish", 24, |call| with_alpha(call, 1.0, swish)),
    one("Tanh", 1, |call| unary(call, Unary::Tanh)),
    // Before opset 10 it was experimental, and files of that time have it.
    one("ThresholdedRelu", 1, |call| with_alpha(call, 1.0, thresholded_relu)),
];

pub fn with_alpha(
    call: &Call,
    default: f64,
    function: impl FnOnce(Scalar, f64) -> Scalar,
) -> Result<Value> {
    let alpha = call.attribute_or("alpha", default)?;
    of_floats(call, |x| function(x, alpha))
}

pub fn elu(x: Scalar, alpha: f64) -> Scalar {
    (x.expm1() * alpha).when(&x.less(0.0), &x)
}

pub fn hard_sigmoid(x: Scalar, alpha: f64, beta: f64) -> Scalar {
    (x * alpha + beta).clamp(0.0, 1.0)
}

pub fn leaky_relu(x: Scalar, alpha: f64) -> Scalar {
    (&x * alpha).when(&x.less(0.0), &x)
}

pub fn softplus(x: Scalar) -> Scalar {
    x.maximum(0.0) + x.abs().negated().exp().log1p()
}

pub fn softsign(x: Scalar) -> Scalar {
    &x / (x.abs() + 1.0)
}

pub fn swish(x: Scalar, alpha: f64) -> Scalar {
    &x * (&x * alpha).sigmoid()
}

pub fn thresholded_relu(x: Scalar, alpha: f64) -> Scalar {
    x.when(&x.greater(alpha), 0.0)
}

/// `(1 + tanh(y)) / 2` is `sigmoid(2 * y)`, which is cheaper and does not cancel.
pub fn tanh_gelu(x: Scalar) -> Scalar {
    let factor = 2.0 * (2.0 / std::f64::consts::PI).sqrt();
    &x * (&x * (x.squared() * (0.044715 * factor) + factor)).sigmoid()
}

fn celu(call: &Call) -> Result<Value> {
    with_alpha(call, 1.0, |x, alpha| x.maximum(0.0) + ((&x / alpha).expm1() * alpha).minimum(0.0))
}

fn gelu(call: &Call) -> Result<Value> {
    match call.choice("approximate", &[("none", false), ("tanh", true)])? {
        true => of_floats(call, tanh_gelu),
        false => unary(call, Unary::Gelu),
    }
}

fn parametric_relu(call: &Call) -> Result<Value> {
    let value = call.numbers(0)?;
    let mut slope = call.numbers(1)?;
    // Before opset 7 there was no broadcasting, and a vector meant a slope for each channel.
    if call.opset < 7 && slope.rank() == 1 && value.rank() > 1 {
        slope = call.along(&slope, 1, &value)?;
    }
    call.formula([&value, &slope], |[x, slope]| (&x * slope).when(&x.less(0.0), &x))
}

fn shrink(call: &Call) -> Result<Value> {
    let bias = call.attribute_or("bias", 0.0)?;
    let limit = call.attribute_or("lambd", 0.5)?;
    call.formula([&call.numbers(0)?], |[x]| {
        let x = if x.element().is_float() { x } else { x.cast(F64) };
        (&x + bias).when(&x.less(-limit), (&x - bias).when(&x.greater(limit), 0.0))
    })
}

/// Before opset 13, the input is flattened from its axis on.
fn softmax_axes(call: &Call, value: &Value) -> Result<Vec<usize>> {
    Ok(match call.opset {
        // The default axis of a vector leaves nothing to flatten, and each element stands alone.
        ..13 if value.rank() == 1 && call.attribute_or("axis", 1)? == 1 => Vec::new(),
        ..13 => (call.axis(1, value.rank())?..value.rank()).collect(),
        _ => vec![call.axis(-1, value.rank())?],
    })
}

pub fn log_softmax(call: &Call, value: &Value, axes: &[usize]) -> Result<Value> {
    let wide = call.widened(value)?;
    let shifted = call.subtract(&wide, &call.reduce(Reduction::Maximum, &wide, axes)?)?;
    let total = call.reduce(Reduction::Sum, &call.unary(Unary::Exp, &shifted)?, axes)?;
    call.formula_to(value.element(), [&shifted, &total], |[x, total]| x - total.log())
}

fn hardmax(call: &Call) -> Result<Value> {
    let value = call.floats(0)?;
    let axes = softmax_axes(call, &value)?;
    let shape = value.shape();
    let axis = axes.first().copied().unwrap_or(shape.len());
    let before = &shape[..axis];
    let (within, after) = shape[axis..].split_at(axes.len());
    let rows = call.reshape(&value, &[before, &[Size::product(within)], after].concat())?;
    let chosen = super::reduce::position_of(call, Reduction::Maximum, &rows, axis, false)?;
    let positions = call.positions(&rows.shape()[axis], axis, rows.rank())?;
    let marks = call.cast(&call.binary(Binary::Equal, &positions, &chosen)?, value.element())?;
    call.reshape(&marks, shape)
}
