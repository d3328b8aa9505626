//! Spells out the quantisations that are left, so that they fuse as any other arithmetic does.

use super::matching::{before, binary, broadcast, constant, number};
use super::rewrite::{Rewriter, rewrite};
use crate::graph::{
    Binary, Builder, Element, ElementType, Function, Graph, Operation, Result, Scalar, Tensor,
    Uses, Value,
};

/// The most operations between a product and a quantisation. A residual sum and a norm take twelve.
const MOST_DEPTH: usize = 13;

pub(super) fn run(graph: &Graph) -> Result<Graph> {
    let uses = Uses::new(graph);
    rewrite(graph, &|rewriter, old, value| {
        let builder = &rewriter.builder;
        let mut operands = match value.operation() {
            Operation::QuantizeLinear | Operation::DequantizeLinear => {
                [0, 1, 2].map(|position| value.operand(position).clone())
            }
            _ => return Ok(None),
        };
        let mut reciprocal = reciprocal_scale(builder, old)?;
        if let Some(factor) = reciprocal.as_ref().and_then(number).filter(|&factor| factor > 0.0)
            // A part of a sum may be stored as a half, which wider codes would overflow.
            && value.element().width() == 1
            && let Some(steps) = rescaled(rewriter, &uses, old.operand(0), factor)?
        {
            operands[0] = steps;
            operands[1] = builder.float(ElementType::F32, 1.0);
            reciprocal = None;
        }
        if matches!(value.operation(), Operation::QuantizeLinear) {
            operands[0] = without_idle_relu(builder, &operands[0], value)?.clone();
        }
        operands[1] = reciprocal.clone().unwrap_or(operands[1].clone());
        let spelled = builder.formula_to(value.element(), operands.each_ref(), |mut elements| {
            // With the numbers in sight, a scale of 1 and a zero point of 0 drop out.
            for (element, operand) in elements.iter_mut().zip(&operands).skip(1) {
                if let Operation::Constant(single) =
                    broadcast(operand).unwrap_or(operand).operation()
                    && single.count() == 1
                {
                    *element = single.get(0).into();
                }
            }
            if reciprocal.is_some() {
                let [real, factor, zero] = elements;
                elements = [real * factor, Scalar::float(ElementType::F32, 1.0), zero];
            }
            value.node().linear_element(elements)
        });
        spelled.map(Some)
    })
}

/// The value times a positive factor, if constants that it has anyway can take the factor in. A
/// shallow product spends most of its time on such arithmetic.
fn rescaled(rewriter: &Rewriter, uses: &Uses, old: &Value, factor: f64) -> Result<Option<Value>> {
    let builder = &rewriter.builder;
    let times = |it: &Value| builder.multiply(it, &builder.float(ElementType::F32, factor));
    let new = rewriter.current(old);
    // Each reader of dequantised codes starts from the codes.
    let is_private = uses.count(old) == 1 || matches!(old.operation(), Operation::DequantizeLinear);
    if let Some(constant) = constant(&new) {
        return times(constant).map(Some);
    } else if !is_private {
        return Ok(None);
    } else if let Some((rest, scale)) = binary(old, Binary::Multiply)
        && let Some(scale) = number(scale).filter(|&scale| scale > 0.0)
        && let Some(rest) = rescaled(rewriter, uses, rest, scale * factor)?
    {
        return Ok(Some(rest));
    } else if let Some((rest, scale)) = binary(&new, Binary::Multiply) {
        // Any other factor may be part of an activation, which a later pass knows by it.
        let scale = constant(scale).filter(|_| is_whole(rest));
        return scale.map(|scale| builder.multiply(rest, &times(scale)?)).transpose();
    }
    for function in [Binary::Add, Binary::Maximum, Binary::Minimum] {
        if let Some((first, second)) = binary(old, function)
            && let Some(first) = rescaled(rewriter, uses, first, factor)?
            && let Some(second) = rescaled(rewriter, uses, second, factor)?
        {
            return builder.binary(function, &first, &second).map(Some);
        }
    }
    Ok(None)
}

/// Whether the value is codes or their sums as floats, perhaps less a zero point.
fn is_whole(value: &Value) -> bool {
    let value = binary(value, Binary::Subtract).map_or(value, |(codes, _)| codes);
    matches!(value.operation(), Operation::Elementwise(Function::Cast(_)))
        && value.operand(0).element().is_integer()
}

/// What is quantised, less a Relu if the lowest code stands for zero anyway.
fn without_idle_relu<'v>(builder: &Builder, real: &'v Value, codes: &Value) -> Result<&'v Value> {
    let [scale, zero] = [1, 2].map(|position| codes.operand(position));
    let Some((inner, floor)) = binary(real, Binary::Maximum) else { return Ok(real) };
    let zero = builder.constant_value(broadcast(zero).unwrap_or(zero))?;
    let is_idle = number(floor) == Some(0.0)
        && number(scale).is_some_and(|scale| scale > 0.0)
        && !codes.element().is_signed()
        && zero.is_some_and(|zero| zero.data().iter().all(|&byte| byte == 0));
    Ok(if is_idle { inner } else { real })
}

/// The factors that quantise what follows from an integer product. A division would take longer than
/// a shallow product does, and those sums are scaled in floats, so few ties among them are exact.
fn reciprocal_scale(builder: &Builder, codes: &Value) -> Result<Option<Value>> {
    let [real, scale] = [0, 1].map(|position| codes.operand(position));
    let scale = broadcast(scale).unwrap_or(scale);
    let is_requantized = matches!(codes.operation(), Operation::QuantizeLinear)
        && [real, scale].iter().all(|it| it.element() == ElementType::F32)
        && follows_integer_product(real, MOST_DEPTH)
        && !is_dequantized(real);
    if !is_requantized || !scale.is_constant() {
        return Ok(None);
    }
    let factors =
        builder.constant_value(&builder.divide(&builder.float(ElementType::F32, 1.0), scale)?)?;
    let is_normal = |factors: &Tensor| {
        (0..factors.count()).all(|at| (factors.get(at).to_f64() as f32).is_normal())
    };
    Ok(factors.filter(is_normal).map(|factors| builder.constant(factors)))
}

fn follows_integer_product(value: &Value, depth: usize) -> bool {
    use Operation::{DequantizeLinear, Elementwise, QuantizeLinear};
    let passes_on = value.operation().is_remap()
        || matches!(value.operation(), Elementwise(_) | QuantizeLinear | DequantizeLinear);
    match value.operation() {
        Operation::MatMul | Operation::Convolution(_) => value.element().is_integer(),
        _ if passes_on && depth > 0 => {
            value.node().operands.iter().any(|it| follows_integer_product(it, depth - 1))
        }
        _ => false,
    }
}

/// Codes that only change their scale do meet exact ties: every other one, if it doubles.
fn is_dequantized(value: &Value) -> bool {
    let is_bound =
        |it: &Value| binary(it, Binary::Maximum).or(binary(it, Binary::Minimum)).is_some();
    let source = before(value, |it| it.operation().is_remap() || is_bound(it));
    matches!(source.operation(), Operation::DequantizeLinear)
}
