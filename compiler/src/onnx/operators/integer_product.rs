//! Matrix products and convolutions of 8-bit codes.
//!
//! The codes are multiplied as they are, and the zero points `a` and `b` are taken out afterwards:
//! `sum((x - a) * (w - b)) = sum(x * w) - a * sum(w - b) - b * sum(x)`.

use super::prelude::*;
use super::quantize::{Quantized, quantized};
use super::window::ConvolutionWindows;
use crate::graph::{Function, MOST_EXACT_TERMS};

pub const OPERATORS: &[Operator] = &[
    one("ConvInteger", 10, |call| {
        let input = Quantized::per_tensor(call, 0, [None, Some(2)])?;
        let weights = filters(call, 1, [None, Some(3)])?;
        let geometry = ConvolutionWindows::of(call, &input.codes, &weights.codes)?;
        convolve(call, &geometry, &input, &weights)
    }),
    one("MatMulInteger", 10, |call| {
        call.with_vectors(&call.input(0)?, &call.input(1)?, |left, right| {
            let left = rows(call, left, [None, Some(2)])?;
            multiply(call, &left, &columns(call, right, [None, Some(3)])?)
        })
    }),
    one("QLinearConv", 10, linear_convolution),
    one("QLinearMatMul", 10, linear_product),
];

/// The parameters of a matrix, which must not vary along the axis that is summed.
fn across(call: &Call, parameters: &Value, summed: usize) -> Result<Value> {
    let shape = replaced(parameters.shape(), summed, 1);
    call.with_shape(parameters, &shape, "the shapes of scales and their rows or columns")
}

/// A left operand, with parameters for all of it or for each row.
pub fn rows(call: &Call, codes: &Value, parameters: [Option<usize>; 2]) -> Result<Quantized> {
    Quantized::read(call, codes.clone(), parameters, |given, _| match given.rank() {
        1 => call.unsqueezed(given, 1),
        rank => across(call, given, rank - 1),
    })
}

/// A right operand, with parameters for all of it or for each column.
pub fn columns(call: &Call, codes: &Value, parameters: [Option<usize>; 2]) -> Result<Quantized> {
    Quantized::read(call, codes.clone(), parameters, |given, _| match given.rank() {
        1 => Ok(given.clone()),
        rank => across(call, given, rank - 2),
    })
}

fn filters(call: &Call, position: usize, parameters: [Option<usize>; 2]) -> Result<Quantized> {
    let codes = call.integers(position)?;
    call.require_rank(&codes, 3, "its weights")?;
    Quantized::read(call, codes, parameters, |given, codes| call.along(given, 0, codes))
}

pub fn is_zero(call: &Call, value: &Value) -> Result<bool> {
    let known = call.constant_value(value)?;
    Ok(known.is_some_and(|tensor| tensor.data().iter().all(|&byte| byte == 0)))
}

/// `sums - zero * totals()`, which is not computed if the zero point is known to be zero.
fn without(
    call: &Call,
    sums: Value,
    zero: &Value,
    totals: impl FnOnce() -> Result<Value>,
) -> Result<Value> {
    if is_zero(call, zero)? {
        return Ok(sums);
    }
    call.subtract(&sums, &call.multiply(&call.cast(zero, I32)?, &totals()?)?)
}

/// The sums of `codes - zero` over `axes`, along which the zero point does not vary.
fn shifted_totals(call: &Call, parts: &Quantized, axes: &[usize]) -> Result<Value> {
    let totals = call.reduce(Reduction::Sum, &call.cast(&parts.codes, I32)?, axes)?;
    let count = Size::product(axes.iter().map(|&axis| &parts.codes.shape()[axis]));
    without(call, totals, &parts.zero, || call.size_value(&count, I32))
}

/// The product of the codes less their zero points, as `I32`.
pub fn multiply(call: &Call, left: &Quantized, right: &Quantized) -> Result<Value> {
    let sums = call.integer_matmul(&left.codes, &right.codes)?;
    let sums =
        without(call, sums, &left.zero, || shifted_totals(call, right, &[right.codes.rank() - 2]))?;
    without(call, sums, &right.zero, || {
        call.reduce(Reduction::Sum, &call.cast(&left.codes, I32)?, &[left.codes.rank() - 1])
    })
}

/// What one unit of a sum of products stands for.
pub fn unit(call: &Call, first: &Value, second: &Value) -> Result<Value> {
    call.multiply(&call.cast(first, F32)?, &call.cast(second, F32)?)
}

/// The product of the real numbers, as `F32`.
pub fn real_product(call: &Call, left: &Quantized, right: &Quantized) -> Result<Value> {
    let sums = match left.codes.element().is_float() {
        true => call.matmul(&left.codes, &right.codes)?,
        false => call.cast(&multiply(call, left, right)?, F32)?,
    };
    call.multiply(&sums, &unit(call, &left.scale, &right.scale)?)
}

/// The convolution of the codes less their zero points, as `I32`.
fn convolve(
    call: &Call,
    geometry: &ConvolutionWindows,
    input: &Quantized,
    weights: &Quantized,
) -> Result<Value> {
    let mut geometry = geometry.clone();
    let mut codes = input.codes.clone();
    // Padding stands for a real zero, so it has to hold the zero point.
    if !is_zero(call, &input.zero)? {
        let mut before = vec![Size::from(0); 2];
        let mut shape = codes.shape().to_vec();
        for (window, size) in geometry.windows.iter_mut().zip(&mut shape[2..]) {
            *size = &*size + &window.before + &window.after;
            before.push(std::mem::replace(&mut window.before, 0.into()));
        }
        codes = call.padded(&codes, &before, &shape, &input.zero)?;
    }
    let sums = geometry.convolve(call, &codes, &weights.codes)?;
    let filter_zero = call.along(&weights.zero, 1, &sums)?;
    let within = Vec::from_iter(1..sums.rank());
    let like = sums.clone();
    let sums = without(call, sums, &input.zero, || {
        call.along(&shifted_totals(call, weights, &within)?, 1, &like)
    })?;
    without(call, sums, &filter_zero, || {
        let ones = call.filled(I8, &replaced(weights.codes.shape(), 0, geometry.groups), 1.0)?;
        let per_group = like.shape()[1].floor_divide(geometry.groups);
        super::shape::repeated(call, &geometry.convolve(call, &codes, &ones)?, 1, &per_group, true)
    })
}

/// Quantizes sums of products with the scale at an input and the zero point at the next.
pub fn requantized_sums(call: &Call, sums: &Value, unit: &Value, first: usize) -> Result<Value> {
    let factor = call.divide(unit, &call.cast(&call.single(&call.floats(first)?)?, F32)?)?;
    let steps = call.multiply(&call.cast(sums, F32)?, &factor)?;
    quantized(call, [&steps, &call.float(F32, 1.0), &call.single(&call.input(first + 1)?)?], true)
}

fn linear_product(call: &Call) -> Result<Value> {
    call.with_vectors(&call.input(0)?, &call.input(3)?, |left, right| {
        let left = rows(call, left, [Some(1), Some(2)])?;
        let right = columns(call, right, [Some(4), Some(5)])?;
        if left.codes.element().is_opaque() || right.codes.element().is_opaque() {
            let product = call.matmul(&left.real(call, F32)?, &right.real(call, F32)?)?;
            return super::quantize::requantized(call, &product, 6, U8);
        }
        let sums = multiply(call, &left, &right)?;
        requantized_sums(call, &sums, &unit(call, &left.scale, &right.scale)?, 6)
    })
}

fn linear_convolution(call: &Call) -> Result<Value> {
    let input = Quantized::per_tensor(call, 0, [Some(1), Some(2)])?;
    let weights = filters(call, 3, [Some(4), Some(5)])?;
    let geometry = ConvolutionWindows::of(call, &input.codes, &weights.codes)?;
    let sums = convolve(call, &geometry, &input, &weights)?;
    let unit = call.along(&unit(call, &input.scale, &weights.scale)?, 1, &sums)?;
    requantized_sums(call, &call.with_channel_bias(&sums, 8)?, &unit, 6)
}

/// The 8-bit codes that DequantizeLinear made a value from, even if it was transposed since. Those of
/// floats are given as their values.
fn codes_of(call: &Call, value: &Value) -> Result<Option<Quantized>> {
    let (source, permutation) = match value.operation() {
        Operation::Transpose(permutation) => (value.operand(0), permutation.clone()),
        _ => (value, (0..value.rank()).collect()),
    };
    if !matches!(source.operation(), Operation::DequantizeLinear) {
        return Ok(None);
    }
    let parameter = |position| {
        let mut given = source.operand(position);
        if let Operation::Broadcast = given.operation() {
            given = given.operand(0);
        }
        if given.count().is(1) { call.single(given) } else { call.transpose(given, &permutation) }
    };
    let codes = match source.operand(0).float8_codes() {
        Some(bytes) if is_zero(call, &parameter(2)?)? => {
            call.elementwise(Function::FromFloat8, &[&call.transpose(bytes, &permutation)?])?
        }
        _ if matches!(source.operand(0).element(), I8 | U8) => {
            call.transpose(source.operand(0), &permutation)?
        }
        _ => return Ok(None),
    };
    Ok(Some(Quantized { codes, scale: parameter(1)?, zero: parameter(2)? }))
}

/// Whether the scale and the zero point are the same all along `axes`, which are short enough.
fn can_be_summed(parts: &Quantized, axes: impl Iterator<Item = usize> + Clone) -> bool {
    let is_even =
        |part: &Value| part.rank() == 0 || axes.clone().all(|axis| part.shape()[axis].is(1));
    let terms = Size::product(axes.clone().map(|axis| &parts.codes.shape()[axis]));
    is_even(&parts.scale) && is_even(&parts.zero) && terms.at_most(MOST_EXACT_TERMS)
}

/// The product of two dequantized matrices, from their codes. That is exact, and faster.
pub fn product_of_codes(call: &Call, left: &Value, right: &Value) -> Result<Option<Value>> {
    let (Some(first), Some(second)) = (codes_of(call, left)?, codes_of(call, right)?) else {
        return Ok(None);
    };
    if left.element() != right.element()
        || first.codes.element().is_float() != second.codes.element().is_float()
        || !can_be_summed(&first, left.rank() - 1..left.rank())
        || !can_be_summed(&second, right.rank() - 2..right.rank() - 1)
    {
        return Ok(None);
    }
    call.cast(&real_product(call, &first, &second)?, left.element()).map(Some)
}

/// As [`product_of_codes`], for a convolution.
pub fn convolution_of_codes(
    call: &Call,
    geometry: &ConvolutionWindows,
    input: &Value,
    weights: &Value,
) -> Result<Option<Value>> {
    let (Some(image), Some(filters)) = (codes_of(call, input)?, codes_of(call, weights)?) else {
        return Ok(None);
    };
    if input.element() != weights.element()
        || image.codes.element().is_float() != filters.codes.element().is_float()
        || image.scale.rank() + image.zero.rank() > 0
        || !can_be_summed(&filters, 1..weights.rank())
    {
        return Ok(None);
    }
    let sums = call.cast(&convolve(call, geometry, &image, &filters)?, F32)?;
    let unit = call.along(&unit(call, &image.scale, &filters.scale)?, 1, &sums)?;
    call.cast(&call.multiply(&sums, &unit)?, input.element()).map(Some)
}
