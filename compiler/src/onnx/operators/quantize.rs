//! Conversions between real numbers and quantised codes.

use super::opaque::{self, ExponentRounding};
use super::prelude::*;
use crate::graph::DequantizeBlocks;

pub const OPERATORS: &[Operator] = &[
    one("DequantizeLinear", 10, dequantize_linear),
    many("DynamicQuantizeLinear", 11, |call| {
        let Quantized { codes, scale, zero } = Quantized::dynamically(call, &call.floats(0)?)?;
        Ok(vec![codes, scale, zero])
    }),
    one("QuantizeLinear", 10, quantize_linear),
];

/// Stands for `(codes - zero) * scale`. The scale and the zero point broadcast to the codes.
pub struct Quantized {
    pub codes: Value,
    pub scale: Value,
    /// Has the type of the codes.
    pub zero: Value,
}

impl Quantized {
    /// Codes with the scale and the zero point at the given inputs, each shaped by `place`.
    /// Without an input for it, the scale is 1 and the zero point 0.
    pub fn read(
        call: &Call,
        codes: Value,
        [scale, zero]: [Option<usize>; 2],
        place: impl Fn(&Value, &Value) -> Result<Value>,
    ) -> Result<Self> {
        let placed = |given: Value| {
            if given.count().is(1) { call.single(&given) } else { place(&given, &codes) }
        };
        let scale = scale
            .map_or_else(|| Ok(call.float(F32, 1.0)), |position| placed(call.input(position)?))?;
        let zero = zero.map(|position| call.optional(position)).transpose()?.flatten();
        let zero = zero.map_or_else(|| Ok(call.integer(codes.element(), 0)), placed)?;
        call.require_type(&zero, codes.element(), "the zero point")?;
        call.broadcast(&scale, codes.shape())?;
        call.broadcast(&zero, codes.shape())?;
        Ok(Self { codes, scale, zero })
    }

    /// The codes at an input, with one scale and one zero point for all of them.
    pub fn per_tensor(call: &Call, codes: usize, inputs: [Option<usize>; 2]) -> Result<Self> {
        Self::read(call, call.integers(codes)?, inputs, |given, _| call.single(given))
    }

    /// `U8` codes that span the value's range and zero.
    pub fn dynamically(call: &Call, value: &Value) -> Result<Self> {
        let value = call.cast(value, F32)?;
        let extreme = |reduction: Reduction| {
            // Rows first, so that the work is spread over threads.
            let last_axis = Vec::from_iter(value.rank().checked_sub(1));
            let all = call.reduce_all(reduction, &call.reduce(reduction, &value, &last_axis)?)?;
            call.binary(reduction.combiner(), &all, &call.float(F32, 0.0))
        };
        let (least, most) = (extreme(Reduction::Minimum)?, extreme(Reduction::Maximum)?);
        let scale = call.formula([&least, &most], |[least, most]| {
            (&most - &least).when(&least.less(&most), 1.0) / 255.0
        })?;
        let zero = call.formula_to(U8, [&least, &scale], |[least, scale]| {
            (least.negated() / scale).clamp(0.0, 255.0).round()
        })?;
        Ok(Self { codes: quantized(call, [&value, &scale, &zero], true)?, scale, zero })
    }

    /// The real numbers, computed in `F32`.
    pub fn real(&self, call: &Call, element: ElementType) -> Result<Value> {
        if self.codes.element().width() > 4 || self.codes.element() == Bool {
            malformed!("it cannot dequantize {}", self.codes.element());
        }
        let [codes, scale, zero] =
            [&self.codes, &self.scale, &self.zero].map(|part| opaque::decoded(call, part));
        call.linear(Operation::DequantizeLinear, [&codes?, &scale?, &zero?], element)
    }
}

/// The codes of a value, in the zero point's type. The scale has the value's type.
pub fn quantized(call: &Call, [value, scale, zero]: [&Value; 3], saturate: bool) -> Result<Value> {
    let element = zero.element();
    let zero = opaque::decoded(call, zero)?;
    let integer_codes =
        || call.linear(Operation::QuantizeLinear, [value, scale, &zero], zero.element());
    let codes = match opaque::integer_range(element) {
        _ if matches!(element, U8 | I8 | U16 | I16) => return integer_codes(),
        _ if !element.is_opaque() => malformed!("it cannot quantize to {element}"),
        Some((lowest, highest)) => {
            call.formula([&integer_codes()?], |[x]| x.clamp(lowest, highest))?
        }
        None => {
            let steps = call.formula([value, scale], |[x, scale]| x / scale)?;
            if super::integer_product::is_zero(call, &zero)? {
                return opaque::encoded(call, &steps, element, saturate, ExponentRounding::Nearest);
            }
            let zero = call.cast(&zero, steps.element().computed())?;
            // Adding a zero would lose the sign of a negative one.
            call.formula_to(F32, [&steps, &zero], |[x, zero]| x.when(&zero.equal(0.0), &x + &zero))?
        }
    };
    opaque::encoded(call, &codes, element, saturate, ExponentRounding::Nearest)
}

/// Quantizes with the one scale at an input and the one zero point at the next.
pub fn requantized(call: &Call, real: &Value, first: usize, default: ElementType) -> Result<Value> {
    let scale = call.cast(&call.single(&call.floats(first)?)?, real.element())?;
    let zero = call.optional(first + 1)?.unwrap_or_else(|| call.integer(default, 0));
    quantized(call, [real, &scale, &call.single(&zero)?], true)
}

/// Shapes a scale or a zero point that has an entry for each position of an axis, or each block.
fn placed(call: &Call, parameter: &Value, whole: &Value) -> Result<Value> {
    let block = call.attribute_or("block_size", 0i64)?;
    if parameter.count().is(1) {
        return call.single(parameter);
    } else if block <= 0 {
        return call.along(parameter, call.axis(1, whole.rank())?, whole);
    }
    per_block(call, parameter, whole.shape(), call.axis(1, whole.rank())?, &block.into())
}

/// A parameter for each element of `shape`, from one for each block of an axis.
pub fn per_block(
    call: &Call,
    parameter: &Value,
    shape: &[Size],
    axis: usize,
    block: &Size,
) -> Result<Value> {
    let blocks = replaced(shape, axis, shape[axis].ceiling_divide(block));
    let parameter = call.with_shape(parameter, &blocks, "the shapes of scales and blocks")?;
    call.map(parameter.element(), shape, &[&parameter], |at, operands| {
        operands[0].at(replaced(at, axis, at[axis].floor_divide(block)))
    })
}

/// An attribute that names a type, where zero means none.
fn optional_type(call: &Call, name: &str) -> Result<Option<ElementType>> {
    if call.flag(name)? { call.attribute(name) } else { Ok(None) }
}

pub fn quantize_linear(call: &Call) -> Result<Value> {
    let value = call.numbers(0)?;
    let scale = placed(call, &opaque::decoded(call, &call.input(1)?)?, &value)?;
    let zero = match (call.optional(2)?, optional_type(call, "output_dtype")?) {
        (Some(zero), Some(element)) if zero.element() != element => {
            invalid!("its zero point is {}, but its output_dtype {element}", zero.element())
        }
        (Some(zero), _) => placed(call, &zero, &value)?,
        (None, element) => call.integer(element.unwrap_or(U8), 0),
    };
    let precision = optional_type(call, "precision")?.unwrap_or(scale.element());
    let precision = if precision.is_float() { precision } else { F32 };
    let operands = [&call.cast(&value, precision)?, &call.cast(&scale, precision)?, &zero];
    quantized(call, operands, call.attribute_or("saturate", true)?)
}

pub fn dequantize_linear(call: &Call) -> Result<Value> {
    let parts = Quantized::read(call, call.input(0)?, [Some(1), Some(2)], |given, codes| {
        placed(call, given, codes)
    })?;
    let element = optional_type(call, "output_dtype")?.unwrap_or(parts.scale.element());
    if !element.is_float() {
        invalid!("its result must be a float of 16 bits or more, not {element}");
    }
    blocked_weights(call, &parts.codes, element)?.map_or_else(|| parts.real(call, element), Ok)
}

/// A constant matrix of 4-bit blocks along its first axis, kept that small for matrix products.
fn blocked_weights(call: &Call, codes: &Value, element: ElementType) -> Result<Option<Value>> {
    let block = call.attribute_or("block_size", 0i64)?;
    let ([depth, columns], I4 | U4, 16..=1024) = (codes.shape(), codes.element(), block) else {
        return Ok(None);
    };
    let block_size = block as usize;
    let scale = call.input(1)?;
    if !(codes.is_constant() && block_size.is_power_of_two() && depth.is_multiple_of(block_size))
        || call.axis(1, 2)? != 0
        || scale.rank() != 2
        || scale.element() != element
    {
        return Ok(None);
    }
    // Flipping the sign bit adds 8 to a signed code.
    let flip = call.integer(U8, if codes.element() == I4 { 8 } else { 0 });
    let unsigned = |codes: &Value| call.binary(Binary::Xor, &call.bitcast(codes, U8)?, &flip);
    let blocks = depth.floor_divide(block_size);
    let pairs = call.reshape(&unsigned(codes)?, &sizes![depth.floor_divide(2), 2, columns])?;
    let bytes = call
        .formula([&call.pick(&pairs, 1, 0)?, &call.pick(&pairs, 1, 1)?], |[low, high]| {
            low | high.shifted_left(4.0)
        })?;
    let bytes =
        call.reshape(&call.transpose_matrices(&bytes)?, &sizes![columns, &blocks, block_size / 2])?;
    let zero = call.optional(2)?.map_or_else(|| Ok(flip.clone()), |zero| unsigned(&zero))?;
    let by_column = |value: &Value| {
        let table = call.broadcast(&call.cast(value, element)?, &sizes![&blocks, columns])?;
        call.transpose_matrices(&table)
    };
    let operands = [bytes, by_column(&scale)?, by_column(&zero)?];
    let format = DequantizeBlocks { bits: 4, block_size, allows_rounding: false };
    small_weights(call, format, operands, depth).map(Some)
}

/// Weights `[depth, N]` that stay packed; the operands are as [`DequantizeBlocks`] lists them.
pub fn small_weights(
    call: &Call,
    format: DequantizeBlocks,
    operands: [Value; 3],
    depth: &Size,
) -> Result<Value> {
    let weights = TensorType::new(operands[1].element(), sizes![depth, &operands[1].shape()[0]]);
    Ok(call.push(Operation::DequantizeBlocks(format), operands.into(), vec![weights])?.remove(0))
}
