//! Removes elementwise work that changes nothing, such as `x * 1`, or a mask `position >= 0`
//! that is true everywhere. A mask that loses an axis this way is read far less.

use super::rewrite::rewrite;
use crate::graph::{
    Builder, Element, Graph, Index, Node, Operands, Operation, Result, Scalar, Size, Tensor, Value,
};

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
        let element = value.node().element(
            &at,
            &mut Known { builder, node: value.node(), depth: MOST_DEPTH, is_complete: true },
        );
        if let Some(number) = element.as_constant() {
            let single =
                builder.constant(Tensor::from_numbers(value.element(), Vec::new(), [number]));
            return builder.broadcast(&single, value.shape()).map(Some);
        }
        let mut operands = value.node().operands.iter().enumerate();
        Ok(operands.find_map(|(position, operand)| {
            let mut known =
                Known { builder, node: value.node(), depth: MOST_DEPTH, is_complete: true };
            (operand.element() == value.element() && known.load(position, at.clone()) == element)
                .then(|| operand.clone())
        }))
    })
}

/// Gives an operand's definition if it needs no tensor's elements, else a plain load.
struct Known<'a> {
    builder: &'a Builder,
    node: &'a Node,
    depth: usize,
    /// Whether all loads so far had a definition.
    is_complete: bool,
}

impl Known<'_> {
    fn definition(&self, value: &Value, at: &[Size]) -> Option<Scalar> {
        if value.is_constant() && value.count().is(1) {
            return Some(self.builder.constant_value(value).ok()??.get(0).into());
        }
        let is_cheap = match value.operation() {
            Operation::Elementwise(_) => !value.element().is_float(),
            Operation::Map(_) => value.node().operands.is_empty(),
            operation => operation.is_remap(),
        };
        let depth = self.depth.checked_sub(1).filter(|_| is_cheap)?;
        let mut inner = Known { node: value.node(), depth, is_complete: true, ..*self };
        Some(value.node().element(at, &mut inner)).filter(|_| inner.is_complete)
    }
}

impl Operands for Known<'_> {
    fn load(&mut self, operand: usize, indices: Vec<Size>) -> Scalar {
        let value = &self.node.operands[operand];
        self.definition(value, &indices).unwrap_or_else(|| {
            self.is_complete = false;
            Scalar::load(operand, value.element(), indices)
        })
    }

    fn index(&mut self, extent: Size) -> Index {
        self.builder.index(extent)
    }
}
