//! Sizes that the model computes with tensors.
//!
//! The builder folds integer arithmetic on shapes. What is here keeps as much as possible symbolic
//! where it cannot: a shape that has one element from data.

use super::call::Call;
use crate::graph::{Builder, ElementType, Operation, Result, Size, Value};
use std::collections::HashMap;

const MOST_ELEMENTS: usize = 2 * crate::graph::MOST_AXES;
pub const MOST_STEPS: usize = 32;

pub fn is_small(value: &Value) -> bool {
    value.static_shape().is_some() && value.count().at_most(MOST_ELEMENTS)
}

fn holds_sizes(value: &Value) -> bool {
    is_small(value)
        && matches!(value.element(), ElementType::I64 | ElementType::I32 | ElementType::Bool)
}

impl Call<'_> {
    /// As [`Builder::sizes`], but only the elements that depend on data are read at run time.
    pub fn sizes(&self, value: &Value) -> Result<Vec<Size>> {
        self.sizes_within(value, MOST_STEPS, &mut HashMap::new())
    }

    fn sizes_within(
        &self,
        value: &Value,
        steps: usize,
        seen: &mut HashMap<Value, Vec<Size>>,
    ) -> Result<Vec<Size>> {
        if let Some(sizes) = seen.get(value) {
            return Ok(sizes.clone());
        }
        let node = value.node();
        let mut folded = None;
        let is_arithmetic = node.operation.is_remap()
            || matches!(node.operation, Operation::Elementwise(_) | Operation::Concat { .. });
        if steps > 0
            && is_arithmetic
            && !value.is_constant()
            && node.operands.iter().chain([value]).all(holds_sizes)
        {
            let operands = node.operands.iter().map(|operand| {
                let shape = operand.static_shape().unwrap_or_default();
                let sizes = self.sizes_within(operand, steps - 1, seen)?;
                self.cast(&self.sizes_tensor(&shape, sizes), operand.element())
            });
            let again = self.push(
                node.operation.clone(),
                operands.collect::<Result<_>>()?,
                node.types.clone(),
            )?;
            folded = self.known_sizes(&again[0])?;
        }
        let sizes = folded.map_or_else(|| Builder::sizes(self, value), Ok)?;
        seen.insert(value.clone(), sizes.clone());
        Ok(sizes)
    }

    /// One element of a vector, which is constant if the piece that it was joined from is.
    pub fn element_of(&self, vector: &Value, position: usize) -> Result<Value> {
        if let Operation::Concat { axis: 0 } = vector.operation() {
            let mut within = position;
            for piece in &vector.node().operands {
                match piece.count().as_usize() {
                    Some(count) if within < count => return self.element_of(piece, within),
                    Some(count) => within -= count,
                    None => break,
                }
            }
        }
        self.reshape(&self.narrow(vector, 0, position.into(), 1.into())?, &[])
    }
}
