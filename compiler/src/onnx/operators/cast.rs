//! Changes of element type.

use super::numerals;
use super::opaque::{self, ExponentRounding};
use super::prelude::*;
use crate::onnx::tensors::STRING_CODE;

pub const OPERATORS: &[Operator] = &[
    one("BitCast", 26, bit_cast),
    items("Cast", 6, |call| match call.required::<i64>("to")? == i64::from(STRING_CODE) {
        true => to_strings(call),
        false => to_numbers(call, call.required("to")?),
    })
    .note("Floats become strings of 8 significant digits, as in ONNX Runtime."),
    items("CastLike", 15, |call| match call.item(1) {
        Item::Strings(_) => to_strings(call),
        _ => to_numbers(call, call.input(1)?.element()),
    }),
];

fn to_strings(call: &Call) -> Result<Vec<Item>> {
    let strings = match call.item(0) {
        Item::Strings(strings) => strings,
        _ => numerals::written(call, &opaque::decoded(call, &call.input(0)?)?)?,
    };
    Ok(vec![Item::Strings(strings)])
}

fn to_numbers(call: &Call, to: ElementType) -> Result<Vec<Item>> {
    let value = match call.item(0) {
        Item::Strings(strings) => numerals::read(call, &strings, to)?,
        _ => call.input(0)?,
    };
    Ok(vec![Item::Tensor(cast(call, value, to)?)])
}

fn cast(call: &Call, value: Value, to: ElementType) -> Result<Value> {
    if value.element() == to {
        return Ok(value);
    }
    let value = opaque::decoded(call, &value)?;
    if value.element().is_float()
        && matches!(to, I32 | I64)
        && let Some(sizes) = call.truncated_sizes(&value)?
    {
        return call.cast(&sizes, to);
    } else if !to.is_opaque() {
        return call.cast(&value, to);
    }
    let roundings = [
        ("up", ExponentRounding::Up),
        ("down", ExponentRounding::Down),
        ("nearest", ExponentRounding::Nearest),
    ];
    let rounding = call.choice("round_mode", &roundings)?;
    opaque::encoded(call, &value, to, call.attribute_or("saturate", true)?, rounding)
}

fn bit_cast(call: &Call) -> Result<Value> {
    let value = call.input(0)?;
    let to = call.required::<ElementType>("to")?;
    if value.element().bits() != to.bits() {
        invalid!("{} and {to} have different widths", value.element());
    }
    match to {
        // A Boolean is always stored as 0 or 1.
        Bool => call.cast(&call.bitcast(&value, U8)?, Bool),
        _ => call.bitcast(&value, to),
    }
}
