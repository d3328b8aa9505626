//! Recognises GELU, exact or by tanh, in any order of its factors. One function is cheaper than
//! the parts, and keeps its accuracy where `1 + erf(x)` cancels.

use super::matching::{binary, number, scaled, unary};
use super::rewrite::rewrite;
use crate::graph::{Binary, Builder, Element, ElementType, Graph, Number, Result, Unary, Value};
use std::f64::consts::FRAC_1_SQRT_2;

pub(super) fn run(graph: &Graph) -> Result<Graph> {
    rewrite(graph, &|rewriter, _, value| gelu(&rewriter.builder, value))
}

fn gelu(builder: &Builder, value: &Value) -> Result<Option<Value>> {
    let mut factors = Vec::new();
    if !value.element().is_float() || collect_factors(value, 3, &mut factors) != 0.5 {
        return Ok(None);
    }
    let [first, second] = factors[..] else { return Ok(None) };
    for (x, gate) in [(first, second), (second, first)] {
        let Some(curve) = one_plus(gate) else { continue };
        if let Some(factor) = unary(curve, Unary::Erf).and_then(|inner| multiple_of(x, inner, 3))
            && (factor / FRAC_1_SQRT_2 - 1.0).abs() <= rounding(value.element())
        {
            return builder.unary(Unary::Gelu, x).map(Some);
        } else if let Some(inner) = unary(curve, Unary::Tanh) {
            // (1 + tanh(u)) / 2 is sigmoid(2 u). The 2 joins a factor of u if that is exact.
            let is_exact = |number| Number::from_f64(value.element(), number).to_f64() == number;
            let (inner, factor) =
                scaled(inner).filter(|(_, factor)| is_exact(2.0 * factor)).unwrap_or((inner, 1.0));
            let doubled = builder.multiply(inner, &builder.float(value.element(), 2.0 * factor))?;
            return builder.multiply(x, &builder.unary(Unary::Sigmoid, &doubled)?).map(Some);
        }
    }
    Ok(None)
}

/// The number that `x` is multiplied by to give `value`, in at most `depth` scalings and negations.
fn multiple_of(x: &Value, value: &Value, depth: usize) -> Option<f64> {
    if value == x {
        return Some(1.0);
    }
    let negated = || Some((unary(value, Unary::Negate)?, -1.0));
    let (inner, factor) = scaled(value).or_else(negated)?;
    Some(factor * multiple_of(x, inner, depth.checked_sub(1)?)?)
}

/// How far a constant of the type may be from the number that its author meant.
fn rounding(element: ElementType) -> f64 {
    match element {
        ElementType::BF16 => 4e-3,
        ElementType::F16 => 5e-4,
        ElementType::F32 => 1e-6,
        _ => 1e-15,
    }
}

/// Splits a product into a number, which is returned, and two factors, as far as `depth` allows.
fn collect_factors<'v>(value: &'v Value, depth: usize, factors: &mut Vec<&'v Value>) -> f64 {
    if let Some((rest, factor)) = scaled(value).filter(|(_, factor)| depth > 0 && *factor == 0.5) {
        return factor * collect_factors(rest, depth - 1, factors);
    }
    match binary(value, Binary::Multiply) {
        // Only the outermost product is split, since `x` may be a product itself.
        Some((x, y)) if depth > 1 => {
            collect_factors(x, 1, factors) * collect_factors(y, 1, factors)
        }
        _ => {
            factors.push(value);
            1.0
        }
    }
}

fn one_plus(value: &Value) -> Option<&Value> {
    let (x, y) = binary(value, Binary::Add)?;
    [(x, y), (y, x)].into_iter().find_map(|(one, other)| (number(one)? == 1.0).then_some(other))
}
