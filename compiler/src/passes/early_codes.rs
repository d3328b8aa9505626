//! Rounding keeps the order of values, so it may come before or after whatever only compares them.
//! A pool then takes codes, and a Relu between two equal quantisations needs only one. It also
//! comes before a reshape or transposition, so that it can end the epilogue of a product.

use super::matching::{binary, broadcast, number};
use super::rewrite::{Rewriter, remap, rewrite};
use crate::graph::{
    Binary, Builder, ElementType, Graph, Map, Operation, Reduction, Result, Scalar, ScalarKind,
    Uses, Value, interpret,
};

pub(super) fn run(graph: &Graph) -> Result<Graph> {
    let uses = Uses::new(graph);
    rewrite(graph, &|rewriter, old, codes| {
        let coding = single_coding(codes, Operation::QuantizeLinear);
        let Some(coding) = coding.filter(|_| uses.count(old.operand(0)) == 1) else {
            return Ok(None);
        };
        match codes.operand(0).operation() {
            Operation::Map(pool) => pooled(&rewriter.builder, pool, codes, coding),
            _ if let Some(codes) = rearranged(rewriter, &uses, old, coding)? => Ok(Some(codes)),
            _ => bounded(&rewriter.builder, &uses, [old, codes], coding),
        }
    })
}

/// The codes of a value that is only rearranged and multiplied by numbers, as queries and keys are.
fn rearranged(
    rewriter: &Rewriter,
    uses: &Uses,
    old: &Value,
    coding: [&Value; 2],
) -> Result<Option<Value>> {
    use Operation::{Rename, Reshape, Transpose};
    let (mut source, mut remaps, mut factors) = (old.operand(0), Vec::new(), Vec::new());
    while uses.count(source) == 1 && !source.is_constant() {
        match binary(source, Binary::Multiply).and_then(|(_, factor)| number(factor)) {
            Some(factor) => factors.push(factor),
            None if matches!(source.operation(), Reshape | Rename | Transpose(_)) => {
                remaps.push(source);
            }
            None => break,
        }
        source = source.operand(0);
    }
    // What others read too is stored anyway, and an input would take a kernel in either order.
    let is_private = uses.count(source) == 1 && source.operation().has_definition();
    if remaps.is_empty() || !is_private || source.element() != ElementType::F32 {
        return Ok(None);
    }
    let builder = &rewriter.builder;
    let mut real = rewriter.current(source);
    for factor in factors.into_iter().rev() {
        real = builder.multiply(&real, &builder.float(ElementType::F32, factor))?;
    }
    let mut codes = codes_of(builder, &real, coding)?;
    for like in remaps.into_iter().rev() {
        codes = remap(builder, like, &codes, like.shape().to_vec())?;
    }
    Ok(Some(codes))
}

/// The largest code is that of the largest value, so the image is stored as bytes.
fn pooled(
    builder: &Builder,
    pool: &Map,
    codes: &Value,
    coding: [&Value; 2],
) -> Result<Option<Value>> {
    let [image] = &codes.operand(0).node().operands[..] else { return Ok(None) };
    let suits = image.element() == ElementType::F32
        && matches!(pool.body.kind(), ScalarKind::Reduce { .. });
    let Some(body) = on_codes(&pool.body, codes.element()).filter(|_| suits) else {
        return Ok(None);
    };
    let operand = codes_of(builder, image, coding)?;
    let pool = Operation::Map(Map { indices: pool.indices.clone(), body });
    Ok(builder.push(pool, vec![operand], codes.node().types.clone())?.pop())
}

/// Symmetric codes cannot stand in for a Relu, so quantisers put the same rounding on both sides.
fn bounded(
    builder: &Builder,
    uses: &Uses,
    [old, codes]: [&Value; 2],
    coding: [&Value; 2],
) -> Result<Option<Value>> {
    let (mut old_real, mut real, mut bounds) = (old.operand(0), codes.operand(0), Vec::new());
    while let Some((function, (inner, bound))) = [Binary::Maximum, Binary::Minimum]
        .into_iter()
        .find_map(|function| Some((function, binary(real, function)?)))
        && number(bound).is_some_and(|bound| !bound.is_nan())
        && uses.count(old_real.operand(0)) == 1
    {
        bounds.push((function, bound));
        (old_real, real) = (old_real.operand(0), inner);
    }
    let Some(earlier) = own_codes(real, coding)? else { return Ok(None) };
    let is_private = uses.count(old_real.operand(0)) == 1;
    match single_coding(earlier, Operation::QuantizeLinear) {
        Some(own) if is_private && real.element() == ElementType::F32 && is_same(own, coding)? => {
            let mut real = earlier.operand(0).clone();
            for (function, bound) in bounds.into_iter().rev() {
                real = builder.binary(function, &real, bound)?;
            }
            quantized(builder, &real, coding).map(Some)
        }
        _ => Ok(None),
    }
}

/// The positive scale and the zero point, if the value is this operation with one of each.
fn single_coding(value: &Value, operation: Operation) -> Option<[&Value; 2]> {
    if std::mem::discriminant(value.operation()) != std::mem::discriminant(&operation) {
        return None;
    }
    let [scale, zero] = [1, 2].map(|it| broadcast(value.operand(it)).unwrap_or(value.operand(it)));
    let is_single = zero.is_constant() && zero.count().is(1) && (number(scale)? as f32).is_normal();
    (is_single && number(scale)? > 0.0).then_some([scale, zero])
}

fn is_same([scale, zero]: [&Value; 2], [other_scale, other_zero]: [&Value; 2]) -> Result<bool> {
    let whole = |zero| interpret::constant(zero).map(|it| it.get(0).to_f64());
    Ok(number(scale) == number(other_scale)
        && [scale, zero].map(Value::element) == [other_scale, other_zero].map(Value::element)
        && whole(zero)? == whole(other_zero)?)
}

/// The codes that the value was made from, if they have this coding.
fn own_codes<'v>(real: &'v Value, coding: [&Value; 2]) -> Result<Option<&'v Value>> {
    let Some(own) = single_coding(real, Operation::DequantizeLinear) else { return Ok(None) };
    Ok(is_same(own, coding)?.then(|| real.operand(0)))
}

fn codes_of(builder: &Builder, real: &Value, coding: [&Value; 2]) -> Result<Value> {
    own_codes(real, coding)?.cloned().map_or_else(|| quantized(builder, real, coding), Ok)
}

fn quantized(builder: &Builder, real: &Value, coding: [&Value; 2]) -> Result<Value> {
    let [scale, zero] = coding.map(|single| builder.reshape(single, &[]));
    let [scale, zero] = [&scale?, &zero?];
    builder.linear(Operation::QuantizeLinear, [real, scale, zero], zero.element())
}

/// The same expression for another type, if it only picks the largest of some elements.
fn on_codes(scalar: &Scalar, element: ElementType) -> Option<Scalar> {
    Some(match scalar.kind() {
        ScalarKind::Load { operand, indices } if scalar.children().is_empty() => {
            Scalar::load(*operand, element, indices.clone())
        }
        ScalarKind::Constant(number) if number.to_f64() == f64::NEG_INFINITY => {
            Reduction::Maximum.identity(element).into()
        }
        ScalarKind::Guard { condition, then, otherwise }
            if condition.children().is_empty() && condition.as_size().is_some() =>
        {
            condition.guard(&on_codes(then, element)?, &on_codes(otherwise, element)?)
        }
        ScalarKind::Reduce { reduction: Reduction::Maximum, index, body }
            if index.extent().is_uniform() =>
        {
            on_codes(body, element)?.reduce(Reduction::Maximum, index)
        }
        _ => return None,
    })
}
