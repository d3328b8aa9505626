//! Small patterns that several passes, and the schedule, look for.

use crate::graph::{Binary, Element, Function, Operation, Reduction, Unary, Value, interpret};

pub fn unary(value: &Value, unary: Unary) -> Option<&Value> {
    matches!(value.operation(), Operation::Elementwise(Function::Unary(found)) if *found == unary)
        .then(|| value.operand(0))
}

pub fn binary(value: &Value, binary: Binary) -> Option<(&Value, &Value)> {
    matches!(value.operation(), Operation::Elementwise(Function::Binary(found)) if *found == binary)
        .then(|| (value.operand(0), value.operand(1)))
}

pub(super) fn broadcast(value: &Value) -> Option<&Value> {
    matches!(value.operation(), Operation::Broadcast).then(|| value.operand(0))
}

/// The constant that the value is, or repeats.
pub(super) fn constant(value: &Value) -> Option<&Value> {
    Some(broadcast(value).unwrap_or(value)).filter(|source| source.is_constant())
}

/// The number that every element is, if the value is one float repeated.
pub(super) fn number(value: &Value) -> Option<f64> {
    let single = constant(value).filter(|it| it.count().is(1) && it.element().is_float())?;
    Some(interpret::constant(single).ok()?.get(0).to_f64())
}

/// The value as `rest * factor`, for a product with a number or a quotient by one.
pub(super) fn scaled(value: &Value) -> Option<(&Value, f64)> {
    let found = match binary(value, Binary::Multiply) {
        Some((x, y)) => number(y).map(|factor| (x, factor)).or_else(|| Some((y, number(x)?))),
        None => binary(value, Binary::Divide).and_then(|(x, y)| Some((x, 1.0 / number(y)?))),
    };
    found.filter(|(_, factor)| (*factor as f32).is_normal())
}

/// Goes back through first operands for as long as a value `is_skipped`.
pub fn before(mut value: &Value, is_skipped: impl Fn(&Value) -> bool) -> &Value {
    while is_skipped(value) {
        value = value.operand(0);
    }
    value
}

/// The value before any casts between float types.
pub(super) fn uncast(value: &Value) -> &Value {
    before(value, |cast| {
        matches!(cast.operation(), Operation::Elementwise(Function::Cast(_)))
            && cast.element().is_float()
            && cast.operand(0).element().is_float()
    })
}

/// The axes, if `repeated` is this reduction of `source`, broadcast back.
pub(super) fn reduced<'v>(
    repeated: &'v Value,
    reduction: Reduction,
    source: &Value,
) -> Option<&'v [usize]> {
    let value = broadcast(repeated)?;
    match value.operation() {
        Operation::Reduce { reduction: found, axes }
            if *found == reduction && value.operand(0) == source =>
        {
            Some(axes)
        }
        _ => None,
    }
}

/// The scores and the axes, if the value is a softmax.
pub(super) fn softmax(value: &Value) -> Option<(&Value, &[usize])> {
    let (powers, totals) = binary(value, Binary::Divide)?;
    let axes = reduced(totals, Reduction::Sum, powers)?;
    let (scores, largest) = binary(uncast(unary(powers, Unary::Exp)?), Binary::Subtract)?;
    (reduced(largest, Reduction::Maximum, scores)? == axes).then_some((scores, axes))
}
