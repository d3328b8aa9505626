//! Quantised operators.

use super::attention::refuse_flags;
use crate::graph::DequantizeBlocks;
use crate::onnx::operators::activation::leaky_relu;
use crate::onnx::operators::gather::gather;
use crate::onnx::operators::integer_product::{
    columns, multiply, real_product, requantized_sums, rows, unit,
};
use crate::onnx::operators::matmul::transposed_if;
use crate::onnx::operators::prelude::*;
use crate::onnx::operators::quantize::{self, Quantized, per_block, requantized, small_weights};
use crate::onnx::operators::{opaque, pool, recurrent};

pub const OPERATORS: &[Operator] = &[
    one("DequantizeLinear", 1, |call| {
        call.attribute::<i64>("axis").and(quantize::dequantize_linear(call))
    }),
    many("DynamicQuantizeLSTM", 1, lstm).note("Computed in floats, from dequantised weights."),
    one("DynamicQuantizeMatMul", 1, |call| {
        let input = call.floats(0)?;
        let product = call.with_vectors(&input, &call.input(1)?, |left, right| {
            let left = Quantized::dynamically(call, left)?;
            real_product(call, &left, &columns(call, right, [Some(2), Some(3)])?)
        })?;
        call.biased(&call.cast(&product, input.element())?, call.optional(4)?.as_ref())
    }),
    one("GatherBlockQuantized", 1, gather_blocks)
        .note("For integer codes. An index out of range is an error."),
    one("MatMulIntegerToFloat", 1, |call| {
        let product = call.with_vectors(&call.input(0)?, &call.input(1)?, |left, right| {
            let left = rows(call, left, [None, Some(4)])?;
            let sums = multiply(call, &left, &columns(call, right, [None, Some(5)])?)?;
            // The scales were the operands of a Mul, so they may come in either order.
            let unit = unit(call, &call.floats(2)?, &call.floats(3)?)?;
            call.multiply(&call.cast(&sums, F32)?, &call.broadcast(&unit, sums.shape())?)
        })?;
        call.biased(&call.cast(&product, call.floats(2)?.element())?, call.optional(6)?.as_ref())
    }),
    one("MatMulNBits", 1, packed_product)
        .note("2, 4 or 8 bits, which stay packed in the bundle. Without `g_idx`."),
    one("QGemm", 1, gemm),
    one("QLinearAdd", 1, |call| binary(call, Binary::Add)),
    one("QLinearAveragePool", 1, |call| pooled(call, pool::average_pool)),
    one("QLinearConcat", 1, concatenate),
    one("QLinearGlobalAveragePool", 1, |call| {
        pooled(call, |call, real| call.mean(real, &Vec::from_iter(2..real.rank())))
    }),
    one("QLinearLeakyRelu", 1, |call| {
        let alpha = call.attribute_or("alpha", 0.01)?;
        unary(call, |real| call.formula([real], |[x]| leaky_relu(x, alpha)))
    }),
    one("QLinearMul", 1, |call| binary(call, Binary::Multiply)),
    one("QLinearSigmoid", 1, |call| unary(call, |real| call.unary(Unary::Sigmoid, real))),
    one("QLinearSoftmax", 1, |call| {
        unary(call, |real| {
            let axis = call.axis(-1, real.rank())?;
            let end = if call.required::<i64>("opset")? < 13 { real.rank() } else { axis + 1 };
            call.softmax(real, &Vec::from_iter(axis..end))
        })
    }),
    one("QuantizeLinear", 1, |call| {
        call.attribute::<i64>("axis").and(quantize::quantize_linear(call))
    }),
];

/// From the codes at an input, and one scale and one zero point at the next two.
fn real(call: &Call, first: usize) -> Result<Value> {
    Quantized::per_tensor(call, first, [Some(first + 1), Some(first + 2)])?.real(call, F32)
}

fn unary(call: &Call, function: impl FnOnce(&Value) -> Result<Value>) -> Result<Value> {
    requantized(call, &function(&real(call, 0)?)?, 3, call.input(0)?.element())
}

fn binary(call: &Call, binary: Binary) -> Result<Value> {
    let result = call.binary(binary, &real(call, 0)?, &real(call, 3)?)?;
    requantized(call, &result, 6, call.input(0)?.element())
}

fn pooled(call: &Call, pool: impl FnOnce(&Call, &Value) -> Result<Value>) -> Result<Value> {
    unary(call, |real| {
        call.require_rank(real, 3, "its input")?;
        let channels = if call.flag("channels_last")? { real.rank() - 1 } else { 1 };
        call.move_axis(&pool(call, &call.move_axis(real, channels, 1)?)?, 1, channels)
    })
}

fn concatenate(call: &Call) -> Result<Value> {
    let firsts = (2..call.input_count().max(3)).step_by(3);
    let pieces = firsts.map(|first| real(call, first)).collect::<Result<Vec<_>>>()?;
    let joined = call.concat(&pieces, normalize_axis(call.required("axis")?, pieces[0].rank())?)?;
    requantized(call, &joined, 0, call.input(2)?.element())
}

fn gemm(call: &Call) -> Result<Value> {
    let left = rows(call, &transposed_if(call, call.input(0)?, "transA")?, [Some(1), Some(2)])?;
    let right = columns(call, &transposed_if(call, call.input(3)?, "transB")?, [Some(4), Some(5)])?;
    let sums = call.biased(&multiply(call, &left, &right)?, call.optional(6)?.as_ref())?;
    let unit =
        call.scaled(&unit(call, &left.scale, &right.scale)?, call.attribute_or("alpha", 1.0)?)?;
    match call.optional(7)? {
        Some(_) => requantized_sums(call, &sums, &unit, 7),
        None => call.multiply(&call.cast(&sums, F32)?, &unit),
    }
}

/// The weights are transposed, with parameters for each direction and perhaps each column.
fn lstm(call: &Call) -> Result<Vec<Value>> {
    let by_direction = |given: &Value, _: &Value| match given.shape() {
        [directions] => call.reshape(given, &sizes![directions, 1, 1]),
        _ => call.unsqueezed(given, 1),
    };
    let weights = |position, scale: usize| {
        let parameters = [Some(scale), Some(scale + 1)];
        let parts = Quantized::read(call, call.integers(position)?, parameters, by_direction)?;
        call.transpose_matrices(&parts.real(call, F32)?)
    };
    recurrent::recurrent(call, &recurrent::LSTM, [weights(1, 8)?, weights(2, 10)?])
}

fn bits(call: &Call) -> Result<usize> {
    match call.count("bits", Some(4))? {
        bits @ (2 | 4 | 8) => Ok(bits),
        other => unsupported!("codes of {other} bits"),
    }
}

/// The first `count` codes in each row of bytes, one to a byte.
pub fn row_codes(call: &Call, bytes: &Value, bits: usize, count: &Size) -> Result<Value> {
    call.require_type(bytes, U8, "packed codes")?;
    call.require_rank(bytes, 1, "packed codes")?;
    let last = bytes.rank() - 1;
    let per_byte = 8 / bits;
    let what = "the bytes in a row and those of its codes";
    call.require_equal(&bytes.shape()[last], &count.ceiling_divide(per_byte), what)?;
    call.map(U8, &replaced(bytes.shape(), last, count), &[bytes], |at, operands| {
        let byte = operands[0].at(replaced(at, last, at[last].floor_divide(per_byte)));
        byte.shifted_right(Scalar::size(at[last].remainder(per_byte) * bits).cast(U8))
            & Scalar::integer(U8, (1 << bits) - 1)
    })
}

fn packed_product(call: &Call) -> Result<Value> {
    refuse_flags(call, &["weight_prepacked"])?;
    // The lower levels allow half types, which would gain nothing.
    let allows_rounding = call.attribute::<i64>("accuracy_level")? == Some(4);
    let input = call.floats(0)?;
    let bits = bits(call)?;
    let block_size = call.count("block_size", None)?;
    if !block_size.is_power_of_two() || block_size < 16 {
        invalid!("its block_size must be a power of two from 16 up, but is {block_size}");
    }
    let depth = call.count("K", None)?;
    let columns = call.count("N", None)?;
    let element = input.element();
    let blocks = depth.div_ceil(block_size);
    call.require_type(&call.input(1)?, U8, "B")?;
    let bytes = call.reshape(&call.input(1)?, &sizes![columns, blocks, block_size * bits / 8])?;
    let zeros = match call.optional(3)? {
        Some(packed) if packed.element() == U8 => {
            let rows = call.reshape(&packed, &sizes![columns, (blocks * bits).div_ceil(8)])?;
            row_codes(call, &rows, bits, &blocks.into())?
        }
        Some(zeros) => zeros,
        None => call.filled(element, &sizes![columns, blocks], f64::from(1 << (bits - 1)))?,
    };
    let table = |value: &Value| call.reshape(&call.cast(value, element)?, &sizes![columns, blocks]);
    let operands = [bytes, table(&call.floats(2)?)?, table(&zeros)?];
    let format = DequantizeBlocks { bits, block_size, allows_rounding };
    let weights = small_weights(call, format, operands, &depth.into())?;
    let product = call.with_vectors(&input, &weights, |left, right| call.matmul(left, right))?;
    call.biased(&product, call.optional(5)?.as_ref())
}

/// Gathers first and dequantizes after, so that the table stays small.
fn gather_blocks(call: &Call) -> Result<Value> {
    let data = call.input(0)?;
    let indices = call.integers(1)?;
    let scales = call.floats(2)?;
    let axis = normalize_axis(call.attribute_or("gather_axis", 0)?, data.rank())?;
    let blocked = normalize_axis(call.attribute_or("quantize_axis", 1)?, data.rank())?;
    let bits = bits(call)?;
    let block = Size::from(call.count("block_size", Some(128))?);
    let is_packed = data.element() == U8;
    if !matches!(data.element(), U8 | U4 | I4 | U2 | I2)
        || axis == blocked
        || is_packed && blocked + 1 != data.rank()
    {
        let codes = data.element();
        unsupported!(
            "{codes} codes that are gathered on axis {axis} and blocked on axis {blocked}"
        );
    }
    let blocked = if blocked > axis { blocked + indices.rank() - 1 } else { blocked };
    let gathered = |table: &Value| {
        if table.rank() != data.rank() {
            invalid!("its scales and zero points must have the rank of its data");
        }
        gather(call, table, &indices, axis)
    };
    let codes_in = |rows: Value, count: &Size| {
        if is_packed { row_codes(call, &rows, bits, count) } else { opaque::decoded(call, &rows) }
    };
    let (rows, scales) = (gathered(&data)?, gathered(&scales)?);
    let codes = codes_in(rows.clone(), &(&rows.shape()[blocked] * (8 / bits)))?;
    let spread = |parameter: &Value| per_block(call, parameter, codes.shape(), blocked, &block);
    let zero = match call.optional(3)? {
        Some(zeros) => spread(&codes_in(gathered(&zeros)?, &scales.shape()[blocked])?)?,
        None => call.integer(codes.element(), if is_packed { 1 << (bits - 1) } else { 0 }),
    };
    Quantized { scale: spread(&scales)?, zero, codes }.real(call, scales.element())
}
