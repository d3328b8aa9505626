//! Elementwise operations written as arithmetic on scalars.

use super::Builder;
use crate::graph::{
    Element, ElementType, Function, GraphError, Result, Scalar, ScalarKind, Size, Tensor, Value,
};
use std::collections::HashMap;

impl Builder {
    /// Applies `body` to each element of operands that have one type, which is the result's too.
    /// They are broadcast together, and halves are computed in `F32`.
    pub fn formula<const N: usize>(
        &self,
        operands: [&Value; N],
        body: impl FnOnce([Scalar; N]) -> Scalar,
    ) -> Result<Value> {
        let element = operands[0].element();
        if let Some(other) = operands.iter().find(|operand| operand.element() != element) {
            let other = other.element();
            let message = format!("its inputs must have one type, but are {element} and {other}");
            return Err(GraphError::Malformed(message));
        }
        self.formula_to(element, operands, body)
    }

    /// As [`Self::formula`], for any types; `body` must suit them. Opaque types are their bytes.
    pub fn formula_to<const N: usize>(
        &self,
        element: ElementType,
        operands: [&Value; N],
        body: impl FnOnce([Scalar; N]) -> Scalar,
    ) -> Result<Value> {
        let load =
            |position: usize| Scalar::load(position, operands[position].element(), Vec::new());
        let result =
            self.spell(&body(std::array::from_fn(load)), &operands, &mut HashMap::new())?;
        let shapes: [&[Size]; N] = operands.map(Value::shape);
        let result = self.broadcast(&result, &self.broadcast_shape(&shapes))?;
        if element.is_opaque() {
            self.bitcast(&result, element)
        } else {
            self.cast(&result, element)
        }
    }

    /// The value in the type that it is computed in.
    pub fn widened(&self, value: &Value) -> Result<Value> {
        match value.element().is_opaque() {
            true => self.bitcast(value, ElementType::U8),
            false => self.cast(value, value.element().computed()),
        }
    }

    /// One elementwise node for each function, as passes look for those.
    fn spell(
        &self,
        scalar: &Scalar,
        operands: &[&Value],
        spelled: &mut HashMap<Scalar, Value>,
    ) -> Result<Value> {
        if let Some(value) = spelled.get(scalar) {
            return Ok(value.clone());
        }
        let value = match scalar.kind() {
            ScalarKind::Load { operand, .. } => operands[*operand].clone(),
            ScalarKind::Constant(number) => {
                self.constant(Tensor::from_numbers(number.element(), Vec::new(), [*number]))
            }
            ScalarKind::Size(size) => {
                self.cast(&self.sizes_tensor(&[], vec![size.clone()]), scalar.element())?
            }
            ScalarKind::Apply(function, arguments) => {
                let arguments = arguments.iter().map(|one| self.spell(one, operands, spelled));
                let mut arguments = arguments.collect::<Result<Vec<_>>>()?;
                if let Function::Bitcast { from, .. } = function {
                    arguments[0] = self.cast(&arguments[0], *from)?;
                }
                self.elementwise(*function, &arguments.iter().collect::<Vec<_>>())?
            }
            _ => unreachable!("a formula only applies functions"),
        };
        let value = self.widened(&value)?;
        spelled.insert(scalar.clone(), value.clone());
        Ok(value)
    }
}
