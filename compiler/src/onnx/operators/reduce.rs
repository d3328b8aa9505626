//! Reductions over axes.

use super::prelude::*;
use super::shape::FIXED_AXES;

pub const OPERATORS: &[Operator] = &[
    one("ArgMax", 1, |call| position(call, Reduction::Maximum)),
    one("ArgMin", 1, |call| position(call, Reduction::Minimum)),
    one("ReduceL1", 1, |call| reduce(call, |call, value, axes| norm(call, value, axes, 1)))
        .note(FIXED_AXES),
    one("ReduceL2", 1, |call| reduce(call, |call, value, axes| norm(call, value, axes, 2)))
        .note(FIXED_AXES),
    one("ReduceLogSum", 1, |call| reduce(call, log_sum)).note(FIXED_AXES),
    one("ReduceLogSumExp", 1, |call| reduce(call, log_sum_exp)).note(FIXED_AXES),
    one("ReduceMax", 1, |call| plain(call, Reduction::Maximum)).note(FIXED_AXES),
    one("ReduceMean", 1, |call| reduce(call, mean)).note(FIXED_AXES),
    one("ReduceMin", 1, |call| plain(call, Reduction::Minimum)).note(FIXED_AXES),
    one("ReduceProd", 1, |call| plain(call, Reduction::Product)).note(FIXED_AXES),
    one("ReduceSum", 1, |call| plain(call, Reduction::Sum)).note(FIXED_AXES),
    one("ReduceSumSquare", 1, |call| reduce(call, sum_of_squares)).note(FIXED_AXES),
];

/// `body` keeps the reduced axes, and may give a wider type.
fn reduce(
    call: &Call,
    body: impl FnOnce(&Call, &Value, &[usize]) -> Result<Value>,
) -> Result<Value> {
    let value = call.input(0)?;
    if value.element().is_opaque() {
        invalid!("it cannot reduce {}", value.element());
    }
    let axes = call.axes(1)?.unwrap_or_default();
    let mut axes =
        axes.iter().map(|&axis| normalize_axis(axis, value.rank())).collect::<Result<Vec<_>>>()?;
    if axes.is_empty() && !call.flag("noop_with_empty_axes")? {
        axes = (0..value.rank()).collect();
    }
    axes.sort_unstable();
    axes.dedup();
    let result = call.cast(&body(call, &value, &axes)?, value.element())?;
    if call.attribute_or("keepdims", true)? { Ok(result) } else { call.squeezed(&result, &axes) }
}

fn plain(call: &Call, reduction: Reduction) -> Result<Value> {
    reduce(call, |call, value, axes| call.reduce(reduction, value, axes))
}

/// The value in a float type that holds sums of it.
fn as_float(call: &Call, value: &Value) -> Result<Value> {
    if value.element().is_float() { call.widened(value) } else { call.cast(value, F64) }
}

fn mean(call: &Call, value: &Value, axes: &[usize]) -> Result<Value> {
    match value.element() {
        I8 | U8 | I16 | U16 | I32 | U32 => call.mean(&call.cast(value, I64)?, axes),
        _ => call.mean(value, axes),
    }
}

fn sum_of_squares(call: &Call, value: &Value, axes: &[usize]) -> Result<Value> {
    let wide = call.widened(value)?;
    call.reduce(Reduction::Sum, &call.multiply(&wide, &wide)?, axes)
}

fn log_sum(call: &Call, value: &Value, axes: &[usize]) -> Result<Value> {
    call.unary(Unary::Log, &call.reduce(Reduction::Sum, &as_float(call, value)?, axes)?)
}

fn log_sum_exp(call: &Call, value: &Value, axes: &[usize]) -> Result<Value> {
    let value = as_float(call, value)?;
    let largest = call.reduce(Reduction::Maximum, &value, axes)?;
    // Taking infinity from itself would give NaN.
    let shift = call.formula([&largest], |[x]| x.when(&x.abs().less(f64::INFINITY), 0.0))?;
    let powers = call.formula([&value, &shift], |[x, shift]| (x - shift).exp())?;
    call.add(&log_sum(call, &powers, axes)?, &shift)
}

pub fn norm_term(x: Scalar, order: usize) -> Scalar {
    match order {
        1 => x.abs(),
        2 => x.squared(),
        _ => x.abs().power(order as f64),
    }
}

pub fn norm_root(total: Scalar, order: usize) -> Scalar {
    match order {
        1 => total,
        2 => total.sqrt(),
        _ => total.power(1.0 / order as f64),
    }
}

/// The Lp norm, in a type that may be wider than the value's.
pub fn norm(call: &Call, value: &Value, axes: &[usize], order: usize) -> Result<Value> {
    let is_exact = order == 1 && value.element().is_integer();
    let value = if is_exact { value.clone() } else { as_float(call, value)? };
    let terms = call.formula([&value], |[x]| norm_term(x, order))?;
    call.formula([&call.reduce(Reduction::Sum, &terms, axes)?], |[total]| norm_root(total, order))
}

fn position(call: &Call, extreme: Reduction) -> Result<Value> {
    let value = call.numbers(0)?;
    let axis = call.axis(0, value.rank())?;
    let found = position_of(call, extreme, &value, axis, call.flag("select_last_index")?)?;
    let has_choice = Size::from(0).less(&value.shape()[axis]).or(found.count().equal(0));
    call.require(has_choice, "an empty axis has no least or greatest element", &[])?;
    if call.attribute_or("keepdims", true)? { Ok(found) } else { call.squeezed(&found, &[axis]) }
}

/// The first or last position of the extreme along an axis, which stays with size 1. As in NumPy,
/// NaN counts as the extreme.
pub fn position_of(
    call: &Call,
    extreme: Reduction,
    value: &Value,
    axis: usize,
    last: bool,
) -> Result<Value> {
    let extent = &value.shape()[axis];
    // Halves may be computed with excess precision, and must compare alike both times.
    let value = call.widened(value)?;
    let best = call.reduce(extreme, &value, &[axis])?;
    // A GPU compares 32 bits twice as fast, which a language model's one long row notices.
    let element = if extent.at_most(i32::MAX) { I32 } else { I64 };
    let positions = call.cast(&call.positions(extent, axis, value.rank())?, element)?;
    let candidates =
        call.formula_to(element, [&value, &best, &positions], |[x, best, position]| {
            let is_best =
                if x.element().is_float() { x.equal(best) | x.is_nan() } else { x.equal(best) };
            position.when(
                &is_best,
                Scalar::size(if last { 0.into() } else { extent - 1 }).cast(element),
            )
        })?;
    let choice = if last { Reduction::Maximum } else { Reduction::Minimum };
    call.cast(&call.reduce(choice, &candidates, &[axis])?, I64)
}
