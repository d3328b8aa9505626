//! Conversions between real numbers and quantised codes.

use super::axes::{replaced, sizes};
use super::narrow::{self, Rounding};
use super::prelude::*;
use crate::graph::{Dequantize, Function, Operation};

pub const OPERATORS: &[Operator] = &[
    one("DequantizeLinear", 10, dequantize_linear),
    many("DynamicQuantizeLinear", 11, |call| {
        let Quantized { codes, scale, zero } = Quantized::dynamically(call, &call.floats(0)?)?;
        Ok(vec![codes, scale, zero])
    }),
    one("QuantizeLinear", 10, quantize_linear),
];

/// Stands for `(codes - zero) * scale`. The scale and the zero point broadcast to the codes.
#[derive(Clone)]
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

    /// The codes at an input, and one scale and one zero point at the next two.
    pub fn per_tensor(call: &Call, first: usize) -> Result<Self> {
        Self::read(call, call.integers(first)?, [Some(first + 1), Some(first + 2)], |given, _| {
            call.single(given)
        })
    }

    /// `U8` codes that span the value's range and zero.
    pub fn dynamically(call: &Call, value: &Value) -> Result<Self> {
        let value = call.cast(value, F32)?;
        let extreme = |reduction: Reduction| {
            // Rows first, so that the work is spread over threads.
            let rows = call.reduce(
                reduction,
                &value,
                Vec::from_iter(value.rank().checked_sub(1)).as_slice(),
            )?;
            let all = call.reshape(&call.reduce(reduction, &call.flat(&rows)?, &[0])?, &[])?;
            call.binary(reduction.combiner(), &all, &call.float(F32, 0.0))
        };
        let (least, most) = (extreme(Reduction::Minimum)?, extreme(Reduction::Maximum)?);
        let scale = call.formula([&least, &most], |[least, most]| {
            (&most - &least).when(&least.less(&most), 1.0) / 255.0
        })?;
        let zero = call.formula_to(U8, [&least, &scale], |[least, scale]| {
            (least.negated() / scale).clamp(0.0, 255.0).round()
        })?;
        Ok(Self {
            codes: quantized(call, &call.divide(&value, &scale)?, &zero, true)?,
            scale,
            zero,
        })
    }

    /// The real numbers, computed in `F32`.
    pub fn real(&self, call: &Call, element: ElementType) -> Result<Value> {
        let [codes, zero, scale] =
            [&self.codes, &self.zero, &self.scale].map(|part| narrow::decoded(call, part));
        let (codes, zero) = (call.cast(&codes?, F32)?, call.cast(&zero?, F32)?);
        let shifted = if call.known_number(&zero)? == Some(0.0) {
            codes
        } else {
            call.subtract(&codes, &zero)?
        };
        call.cast(&call.multiply(&shifted, &call.cast(&scale?, F32)?)?, element)
    }
}

/// Rounds a real number of steps, adds the zero point and saturates to its type.
pub fn quantized(call: &Call, steps: &Value, zero: &Value, saturate: bool) -> Result<Value> {
    let (element, offset) =
        (zero.element(), call.cast(&narrow::decoded(call, zero)?, steps.element().computed())?);
    let range = narrow::integer_range(element).filter(|_| element.bits() <= 16);
    let Some((lowest, highest)) = range else {
        if !element.is_opaque() {
            invalid!("it cannot quantize to {element}");
        }
        // Adding a zero would lose the sign of a negative one.
        let shifted = call
            .formula_to(F32, [steps, &offset], |[x, zero]| x.when(&zero.equal(0.0), &x + &zero))?;
        return narrow::encoded(call, &shifted, element, saturate, Rounding::Nearest);
    };
    let whole = if element.is_opaque() { I32 } else { element };
    let codes = call.formula_to(whole, [steps, &offset], |[x, zero]| {
        saturated_code(x, zero.cast(F32), [lowest, highest])
    })?;
    if element.is_opaque() {
        narrow::encoded(call, &codes, element, true, Rounding::Nearest)
    } else {
        Ok(codes)
    }
}

/// `round(steps) + zero` within bounds of up to 16 bits, as `I32`, in five vector instructions.
/// NaN gives the lowest code, as it does in ONNX Runtime.
fn saturated_code(steps: Scalar, zero: Scalar, [lowest, highest]: [f64; 2]) -> Scalar {
    /// Adding this rounds a float to an integer, by which the sum's bits then exceed its own.
    const ROUNDER: f32 = (3 << 22) as f32;
    // A double is rounded before it is narrowed, which could make a tie of it.
    let steps = if steps.element() == F64 { steps.round().cast(F32) } else { steps };
    let least = zero.constant(lowest) - &zero;
    let sum = steps.when(&steps.greater(&least), &least) + f64::from(ROUNDER);
    let bits = Scalar::apply(Function::Bitcast { from: F32, to: I32 }, vec![sum]);
    (bits + (zero.cast(I32) - f64::from(ROUNDER.to_bits()))).minimum(highest)
}

/// Quantizes with the one scale at an input and the one zero point at the next.
pub fn requantized(call: &Call, real: &Value, first: usize, default: ElementType) -> Result<Value> {
    let scale = call.cast(&call.single(&call.floats(first)?)?, real.element())?;
    let zero = call
        .optional(first + 1)?
        .map_or_else(|| Ok(call.integer(default, 0)), |zero| call.single(&zero))?;
    quantized(call, &call.divide(real, &scale)?, &zero, true)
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
fn optional_type(call: &Call, name: &'static str) -> Result<Option<ElementType>> {
    if call.flag(name)? { call.attribute(name) } else { Ok(None) }
}

pub fn quantize_linear(call: &Call) -> Result<Value> {
    let value = call.numbers(0)?;
    let scale = placed(call, &narrow::decoded(call, &call.input(1)?)?, &value)?;
    let zero = match (call.optional(2)?, optional_type(call, "output_dtype")?) {
        (Some(zero), Some(element)) if zero.element() != element => {
            invalid!("its zero point is {}, but its output_dtype {element}", zero.element())
        }
        (Some(zero), _) => placed(call, &zero, &value)?,
        (None, element) => call.integer(element.unwrap_or(U8), 0),
    };
    let precision = optional_type(call, "precision")?.unwrap_or(scale.element());
    let precision = if precision.is_float() { precision } else { F32 };
    let operands = [&call.cast(&value, precision)?, &call.cast(&scale, precision)?];
    quantized(
        call,
        &call.formula(operands, |[x, scale]| x / scale)?,
        &zero,
        call.attribute_or("saturate", true)?,
    )
}

pub fn dequantize_linear(call: &Call) -> Result<Value> {
    let parts = Quantized::read(call, call.input(0)?, [Some(1), Some(2)], |given, codes| {
        placed(call, given, codes)
    })?;
    let element = optional_type(call, "output_dtype")?.unwrap_or(parts.scale.element());
    if !element.is_float() {
        invalid!("its result must be a float of 16 bits or more, not {element}");
    } else if let Some(weights) = blocked_weights(call, &parts.codes, element)? {
        return Ok(weights);
    }
    let real = parts.real(call, element)?;
    call.dequantized().borrow_mut().insert(real.clone(), parts);
    Ok(real)
}

/// A constant matrix of 4-bit blocks along its first axis, kept that small for matrix products.
fn blocked_weights(call: &Call, codes: &Value, element: ElementType) -> Result<Option<Value>> {
    let block = call.attribute_or("block_size", 0i64)?;
    let ([depth, columns], I4 | U4, 16..=1024) = (codes.shape(), codes.element(), block) else {
        return Ok(None);
    };
    let (block_size, scale) = (block as usize, call.input(1)?);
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
        call.transpose_matrices(
            &call.broadcast(&call.cast(value, element)?, &sizes![&blocks, columns])?,
        )
    };
    small_weights(
        call,
        Dequantize { bits: 4, block_size, allows_rounding: false },
        [bytes, by_column(&scale)?, by_column(&zero)?],
        depth,
    )
    .map(Some)
}

/// Weights `[depth, N]` that stay packed; the operands are as [`Dequantize`] lists them.
pub fn small_weights(
    call: &Call,
    format: Dequantize,
    operands: [Value; 3],
    depth: &Size,
) -> Result<Value> {
    let weights = TensorType::new(operands[1].element(), sizes![depth, &operands[1].shape()[0]]);
    Ok(call.push(Operation::Dequantize(format), operands.into(), vec![weights])?.remove(0))
}
