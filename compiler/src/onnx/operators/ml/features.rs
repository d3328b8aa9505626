//! Preparing numeric features: scaling, imputing, choosing and joining them.

use super::tables::{floats, rows};
use crate::onnx::operators::constant::{integer_vector, vector};
use crate::onnx::operators::gather::gather;
use crate::onnx::operators::prelude::*;
use crate::onnx::operators::reduce::norm;

pub const OPERATORS: &[Operator] = &[
    one("ArrayFeatureExtractor", 1, extract),
    one("Binarizer", 1, binarize),
    one("FeatureVectorizer", 1, vectorize),
    one("Imputer", 1, impute),
    one("Normalizer", 1, normalize),
    one("Scaler", 1, scale),
];

fn extract(call: &Call) -> Result<Value> {
    let data = call.input(0)?;
    call.require_rank(&data, 1, "its input")?;
    let data = if data.rank() == 1 { call.unsqueezed(&data, 0)? } else { data };
    gather(call, &data, &call.flat(&call.integers(1)?)?, data.rank() - 1)
}

/// Doubles stay doubles, and all else is computed in float32.
pub fn as_floats(call: &Call, value: &Value) -> Result<Value> {
    call.cast(value, if value.element() == F64 { F64 } else { F32 })
}

/// Shapes a vector with an entry for each feature, or one for all, to broadcast over `input`.
fn for_each_feature(call: &Call, entries: &Value, input: &Value) -> Result<Value> {
    call.require_rank(input, 1, "its input")?;
    call.along(&call.cast(entries, input.element())?, input.rank() - 1, input)
}

fn binarize(call: &Call) -> Result<Value> {
    let input = call.numbers(0)?;
    let threshold = call.attribute_or("threshold", 0.0)?;
    let is_above = |[x]: [Scalar; 1]| x.greater(threshold);
    call.cast(&call.formula_to(Bool, [&as_floats(call, &input)?], is_above)?, input.element())
}

/// Each input's rows are cut or padded to the width that is declared for it.
fn vectorize(call: &Call) -> Result<Value> {
    let widths = call.required::<Vec<i64>>("inputdimensions")?;
    if widths.len() != call.input_count() || widths.iter().any(|&width| width < 0) {
        malformed!("the attribute inputdimensions must give a width for each input");
    }
    let mut parts = Vec::new();
    for (position, &width) in widths.iter().enumerate() {
        let input = call.cast(&call.numbers(position)?, F32)?;
        let input = if input.rank() < 2 { call.unsqueezed(&call.flat(&input)?, 0)? } else { input };
        let count = input.shape()[0].clone();
        let found = Size::product(&input.shape()[1..]);
        let input = call.reshape(&input, &[count.clone(), found.clone()])?;
        parts.push(call.map(F32, &[count, width.into()], &[&input], |at, operands| {
            operands[0].at(at).only_if(&Scalar::test(at[1].less(&found)), 0.0)
        })?);
    }
    if parts.is_empty() {
        malformed!("it has no input");
    }
    call.concat(&parts, 1)
}

fn impute(call: &Call) -> Result<Value> {
    let input = call.numbers(0)?;
    let (imputed, is_missing) = if input.element().is_float() {
        let replaced = call.attribute_or("replaced_value_float", 0.0f64)?;
        let is_missing = |[x]: [Scalar; 1]| match replaced.is_nan() {
            true => x.is_nan(),
            false => x.equal(replaced),
        };
        let imputed = vector(call, F32, &call.required::<Vec<f64>>("imputed_value_floats")?);
        (imputed, call.formula_to(Bool, [&input], is_missing)?)
    } else {
        let replaced = call.integer(I64, call.attribute_or("replaced_value_int64", 0)?);
        let imputed = integer_vector(call, &call.required::<Vec<i64>>("imputed_value_int64s")?);
        (imputed, call.binary(Binary::Equal, &call.cast(&input, I64)?, &replaced)?)
    };
    call.select(&is_missing, &for_each_feature(call, &imputed, &input)?, &input)
}

/// A row whose norm is zero stays as it is.
fn normalize(call: &Call) -> Result<Value> {
    let input = call.cast(&rows(call)?, F32)?;
    let divisor = match call.choice("norm", &[("MAX", None), ("L1", Some(1)), ("L2", Some(2))])? {
        Some(order) => norm(call, &input, &[1], order)?,
        None => call.reduce(Reduction::Maximum, &input, &[1])?,
    };
    let divisor = call.formula([&divisor], |[x]| x.constant(1.0).when(&x.equal(0.0), &x))?;
    call.reshape(&call.divide(&input, &divisor)?, call.input(0)?.shape())
}

fn scale(call: &Call) -> Result<Value> {
    let mut value = as_floats(call, &call.numbers(0)?)?;
    for (name, operation) in [("offset", Binary::Subtract), ("scale", Binary::Multiply)] {
        let entries = floats(call, name)?;
        if !entries.is_empty() {
            let entries = for_each_feature(call, &vector(call, F32, &entries), &value)?;
            value = call.binary(operation, &value, &entries)?;
        }
    }
    call.cast(&value, F32)
}
