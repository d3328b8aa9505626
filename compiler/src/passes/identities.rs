//! Removes elementwise work that changes nothing, such as `x * 1`, or a mask `position >= 0`
//! that is true everywhere. A mask that loses an axis this way is read far less.

use super::rewrite::rewrite;
use crate::graph::{Builder, Element, Graph, Operation, Result, Scalar, Size, Tensor, Value};

/// How far up the graph the definitions of operands are followed.
const MOST_DEPTH: usize = 4;

pub(super) fn run(graph: &Graph) -> Result<Graph> {
    rewrite(graph, &|rewriter, _, value| {
        let builder = &rewriter.builder;
        if !matches!(value.operation(), Operation::Elementwise(_)) {
            return Ok(None);
        }
        let at: Vec<Size> =
            value.shape().iter().map(|size| Size::from(&builder.index(size))).collect();
        let load = |position: usize, at: Vec<Size>| {
            let operand = value.operand(position);
            known(builder, operand, &at, MOST_DEPTH)
                .unwrap_or_else(|| Scalar::load(position, operand.element(), at))
        };
        let element = builder.element(value.node(), &at, load);
        if let Some(number) = element.as_constant() {
            let single =
                builder.constant(Tensor::from_numbers(value.element(), Vec::new(), [number]));
            return builder.broadcast(&single, value.shape()).map(Some);
        }
        let is_unchanged = |&position: &usize| {
            value.operand(position).element() == value.element()
                && load(position, at.clone()) == element
        };
        let unchanged = (0..value.node().operands.len()).find(is_unchanged);
        Ok(unchanged.map(|position| value.operand(position).clone()))
    })
}

/// The value's element, if it follows from positions and single numbers alone.
fn known(builder: &Builder, value: &Value, at: &[Size], depth: usize) -> Option<Scalar> {
    if value.is_constant() && value.count().is(1) {
        return Some(builder.constant_value(value).ok()??.get(0).into());
    }
    let is_cheap = match value.operation() {
        Operation::Elementwise(_) => !value.element().is_float(),
        Operation::Map(_) => value.node().operands.is_empty(),
        operation => operation.is_remap(),
    };
    let depth = depth.checked_sub(1).filter(|_| is_cheap)?;
    let mut is_known = true;
    let element = builder.element(value.node(), at, |position, at| {
        known(builder, value.operand(position), &at, depth).unwrap_or_else(|| {
            is_known = false;
            Scalar::load(position, value.operand(position).element(), at)
        })
    });
    is_known.then_some(element)
}
