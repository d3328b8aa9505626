//! Changes of element type.

use super::opaque::{self, ExponentRounding};
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    one("BitCast", 26, bit_cast),
    one("Cast", 6, |call| cast(call, call.required("to")?)),
    one("CastLike", 15, |call| cast(call, call.input(1)?.element())),
];

fn cast(call: &Call, to: ElementType) -> Result<Value> {
    let value = call.input(0)?;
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
