//! Operations that are written as scalar code.

use super::{Builder, check_limits};
use crate::graph::{
    Element, ElementType, Index, Map, Operation, Result, Routine, Scalar, Size, Statement,
    TensorType, Value, is_inside,
};

/// An operand, as scalar code sees it.
#[derive(Clone, Copy)]
pub struct Operand {
    position: usize,
    element: ElementType,
}

impl Operand {
    /// The element at `indices`, which must be in range wherever the load is evaluated.
    pub fn at(self, indices: impl Into<Vec<Size>>) -> Scalar {
        Scalar::load(self.position, self.element, indices.into())
    }
}

impl Builder {
    /// A tensor whose element at each position is `body(position, operands)`.
    pub fn map(
        &self,
        element: ElementType,
        shape: &[Size],
        operands: &[&Value],
        body: impl FnOnce(&[Size], &[Operand]) -> Scalar,
    ) -> Result<Value> {
        check_limits(&TensorType::new(element, shape))?;
        let (indices, at) = domain(shape);
        let body = body(&at, &as_operands(operands));
        assert_eq!(body.element(), element.computed(), "the type of a map's body");
        self.push_one(Operation::Map(Map { indices, body }), operands, element, shape)
    }

    /// Places the value at `before`, which may be negative, in a tensor of `filler`.
    pub fn padded(
        &self,
        value: &Value,
        before: &[Size],
        shape: &[Size],
        filler: &Value,
    ) -> Result<Value> {
        if shape == value.shape() && before.iter().all(|offset| offset.is(0)) {
            return Ok(value.clone());
        }
        let known = self.constant_value(filler)?.map(|filler| Scalar::from(filler.get(0)));
        let operands = if known.is_some() { vec![value] } else { vec![value, filler] };
        self.map(value.element(), shape, &operands, |at, operands| {
            let source: Vec<Size> = at.iter().zip(before).map(|(at, before)| at - before).collect();
            let tests: Vec<Size> =
                source.iter().zip(value.shape()).map(|(at, size)| is_inside(at, size)).collect();
            let filler = known.unwrap_or_else(|| operands[1].at([]));
            Scalar::test(Size::product(&tests)).guard(&operands[0].at(source), &filler)
        })
    }

    /// Results that `body(point, operands)` stores, for each point of `extents`. Each result
    /// comes with the operand that it starts as, if any. A result may serve as scratch space.
    pub fn routine(
        &self,
        extents: &[Size],
        operands: &[&Value],
        results: Vec<(TensorType, Option<usize>)>,
        body: impl FnOnce(&[Size], &[Operand]) -> Vec<Statement>,
    ) -> Result<Vec<Value>> {
        check_limits(&TensorType::new(ElementType::U8, extents))?;
        let (domain, at) = domain(extents);
        let body = body(&at, &as_operands(operands));
        let (types, initial) = results.into_iter().unzip();
        let operands = operands.iter().map(|&operand| operand.clone()).collect();
        self.push(Operation::Routine(Routine { domain, body, initial }), operands, types)
    }
}

/// Axes are numbered by position, so that equal maps compare equal.
fn domain(shape: &[Size]) -> (Vec<Index>, Vec<Size>) {
    let indices = shape.iter().zip(0..).map(|(size, axis)| Index::new(axis, size.clone()));
    indices.map(|index| (index.clone(), Size::from(&index))).unzip()
}

fn as_operands(values: &[&Value]) -> Vec<Operand> {
    let operand =
        |(position, value): (usize, &&Value)| Operand { position, element: value.element() };
    values.iter().enumerate().map(operand).collect()
}
