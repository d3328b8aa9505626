//! Pools the codes of an image, where the graph quantises the pooled image. Rounding keeps the order
//! of values, so the largest code is that of the largest value, and the image is stored as bytes.

use super::matching::{broadcast, number};
use super::rewrite::rewrite;
use crate::graph::{
    Builder, ElementType, Graph, Map, Operation, Reduction, Result, Scalar, ScalarKind, Uses,
    Value, interpret,
};

pub(super) fn run(graph: &Graph) -> Result<Graph> {
    let uses = Uses::new(graph);
    rewrite(graph, &|rewriter, old, codes| {
        let Some((scale, zero)) = single_coding(codes, Operation::QuantizeLinear) else {
            return Ok(None);
        };
        let pooled = codes.operand(0);
        let (Operation::Map(pool), [image]) = (pooled.operation(), &pooled.node().operands[..])
        else {
            return Ok(None);
        };
        let is_private = uses.count(old.operand(0)) == 1 && image.element() == ElementType::F32;
        let is_pool = matches!(pool.body.kind(), ScalarKind::Reduce { .. });
        let Some(body) = on_codes(&pool.body, codes.element()).filter(|_| is_private && is_pool)
        else {
            return Ok(None);
        };
        let builder = &rewriter.builder;
        let operands = vec![codes_of(builder, image, [scale, zero])?];
        let pool = Operation::Map(Map { indices: pool.indices.clone(), body });
        Ok(builder.push(pool, operands, codes.node().types.clone())?.pop())
    })
}

/// The positive scale and the zero point, if the value is this operation with one of each.
fn single_coding(value: &Value, operation: Operation) -> Option<(&Value, &Value)> {
    if std::mem::discriminant(value.operation()) != std::mem::discriminant(&operation) {
        return None;
    }
    let [scale, zero] = [1, 2].map(|it| broadcast(value.operand(it)).unwrap_or(value.operand(it)));
    let is_single = zero.is_constant() && zero.count().is(1) && (number(scale)? as f32).is_normal();
    (is_single && number(scale)? > 0.0).then_some((scale, zero))
}

/// The image's codes, which it may have been made from.
fn codes_of(builder: &Builder, image: &Value, [scale, zero]: [&Value; 2]) -> Result<Value> {
    if let Some((own_scale, own_zero)) = single_coding(image, Operation::DequantizeLinear)
        && number(own_scale) == number(scale)
        && image.operand(0).element() == zero.element()
        && interpret::constant(own_zero)?.get(0).to_f64()
            == interpret::constant(zero)?.get(0).to_f64()
    {
        return Ok(image.operand(0).clone());
    }
    builder.linear(Operation::QuantizeLinear, [image, scale, zero], zero.element())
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
