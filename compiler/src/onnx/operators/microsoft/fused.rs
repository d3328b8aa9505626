//! Early forms of standard operators, and some with an activation or a bias attached.

use super::attention::refuse_flags;
use crate::onnx::operators::activation::{
    elu, hard_sigmoid, leaky_relu, softplus, softsign, swish, tanh_gelu, with_alpha,
};
use crate::onnx::operators::matmul::transposed_if;
use crate::onnx::operators::prelude::*;
use crate::onnx::operators::{convolution, linear_attention, matmul, ml, sample, slice};

pub const OPERATORS: &[Operator] = &[
    one("BiasAdd", 1, |call| call.add(&with_bias(call)?, &call.input(2)?)),
    one("BiasGelu", 1, |call| call.unary(Unary::Gelu, &with_bias(call)?)),
    one("BiasSplitGelu", 1, split_gelu),
    many("CausalConvWithState", 1, causal_convolution)
        .note("Over one axis, channels first, without dilation or a window of states."),
    one("CDist", 1, distances),
    one("FastGelu", 1, |call| call.formula([&with_bias(call)?], |[x]| tanh_gelu(x))),
    one("FusedConv", 1, |call| {
        let sum = call.biased(&convolution::convolution(call)?, call.optional(3)?.as_ref())?;
        activated(call, &sum, &call.attribute_or("activation_params", Vec::new())?)
    }),
    one("FusedGemm", 1, |call| {
        let parameters = [call.attribute("activation_alpha")?, call.attribute("activation_beta")?];
        let parameters = Vec::from_iter(parameters.into_iter().map_while(|given| given));
        activated(call, &matmul::gemm(call)?, &parameters)
    }),
    one("FusedMatMul", 1, fused_product),
    one("Gelu", 1, |call| call.unary(Unary::Gelu, &call.input(0)?)),
    one("GridSample", 1, sample::grid_sample),
    one("QuickGelu", 1, |call| with_alpha(call, 1.702, swish)),
];

fn with_bias(call: &Call) -> Result<Value> {
    call.biased(&call.floats(0)?, call.optional(1)?.as_ref())
}

fn causal_convolution(call: &Call) -> Result<Vec<Value>> {
    refuse_flags(call, &["state_window", "channels_last"])?;
    if call.count("ndim", Some(1))? != 1 || call.count("dilation", Some(1))? != 1 {
        unsupported!("a dilation, or more than one spatial axis");
    }
    linear_attention::causal_convolution(call)
}

fn distances(call: &Call) -> Result<Value> {
    let rows = call.floats(0)?;
    let points = call.input(1)?;
    call.require_type(&points, rows.element(), "input 1")?;
    call.dimensions::<2>(&rows, "input 0")?;
    call.dimensions::<2>(&points, "input 1")?;
    let takes_root = call.choice("metric", &[("sqeuclidean", false), ("euclidean", true)])?;
    let squares = ml::squared_distances(call, &rows, &points)?;
    if takes_root { call.unary(Unary::Sqrt, &squares) } else { Ok(squares) }
}

fn split_gelu(call: &Call) -> Result<Value> {
    let value = with_bias(call)?;
    let [_, _, width] = &call.dimensions(&value, "its input")?;
    let halves = slice::pieces(call, &value, 2, &vec![width.floor_divide(2); 2])?;
    call.multiply(&halves[0], &call.unary(Unary::Gelu, &halves[1])?)
}

fn activated(call: &Call, value: &Value, parameters: &[f64]) -> Result<Value> {
    let function: fn(Scalar, &[f64]) -> Scalar =
        match (call.attribute_or("activation", "")?, parameters.len()) {
            _ if !value.element().is_float() => invalid!("its inputs must hold floats"),
            ("", _) => |x, _| x,
            ("Relu", _) => |x, _| x.maximum(0.0),
            ("Sigmoid", _) => |x, _| x.sigmoid(),
            ("Tanh", _) => |x, _| x.tanh(),
            ("Softplus", _) => |x, _| softplus(x),
            ("Softsign", _) => |x, _| softsign(x),
            ("Elu", 1..) => |x, given| elu(x, given[0]),
            ("LeakyRelu", 1..) => |x, given| leaky_relu(x, given[0]),
            ("Clip", 2..) => |x, given| x.clamp(given[0], given[1]),
            ("HardSigmoid", 2..) => |x, given| hard_sigmoid(x, given[0], given[1]),
            (other, count) => unsupported!("the activation {other:?} with {count} parameters"),
        };
    call.formula([value], |[x]| function(x, parameters))
}

fn fused_product(call: &Call) -> Result<Value> {
    let operand = |position, batch_flag, flag| {
        let mut value = call.floats(position)?;
        let moves_batch = call.flag(batch_flag)?;
        let transposes = call.flag(flag)?;
        if moves_batch && value.rank() > 2 {
            value = call.move_axis(&value, 0, value.rank() - 2)?;
        }
        if transposes && value.rank() < 2 { Ok(value) } else { transposed_if(call, value, flag) }
    };
    let left = operand(0, "transBatchA", "transA")?;
    let right = operand(1, "transBatchB", "transB")?;
    let product = call.with_vectors(&left, &right, |left, right| call.matmul(left, right))?;
    call.scaled(&product, call.attribute_or("alpha", 1.0)?)
}
