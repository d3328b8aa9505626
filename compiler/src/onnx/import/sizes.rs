//! Sizes that the model computes with tensors.
//!
//! The builder folds integer arithmetic on shapes. What is here keeps as much as possible symbolic
//! where it cannot: a shape that has one element from data, or that went through floats.

use super::Call;
use crate::graph::{
    Binary, Builder, Element, ElementType, Function, Operation, Result, Size, Unary, Value,
};
use std::collections::HashMap;

const MOST_ELEMENTS: usize = 2 * crate::graph::MOST_AXES;
const MOST_STEPS: usize = 32;

fn is_small(value: &Value) -> bool {
    value.static_shape().is_some() && value.count().at_most(MOST_ELEMENTS)
}

fn holds_sizes(value: &Value) -> bool {
    is_small(value)
        && matches!(value.element(), ElementType::I64 | ElementType::I32 | ElementType::Bool)
}

/// A float that is exactly `numerator / denominator`, or else that quotient rounded once.
#[derive(Clone)]
struct Ratio {
    numerator: Size,
    denominator: i64,
}

impl Ratio {
    fn whole(numerator: Size) -> Self {
        Self { numerator, denominator: 1 }
    }

    fn is_exact(&self) -> bool {
        self.denominator.count_ones() == 1
    }

    fn combined(&self, binary: Binary, other: &Self) -> Option<Self> {
        let (ours, theirs) =
            (&self.numerator * other.denominator, &other.numerator * self.denominator);
        let common = self.denominator * other.denominator;
        let (numerator, denominator) = match binary {
            _ if !(self.is_exact() && other.is_exact()) => return None,
            Binary::Add => (ours + theirs, common),
            Binary::Subtract => (ours - theirs, common),
            Binary::Multiply => (&self.numerator * &other.numerator, common),
            Binary::Divide => (ours, theirs.as_constant()?),
            _ => return None,
        };
        (1..=1 << 12).contains(&denominator).then_some(Self { numerator, denominator })
    }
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
        let (node, mut folded) = (value.node(), None);
        let is_arithmetic = node.operation.is_remap()
            || matches!(node.operation, Operation::Elementwise(_) | Operation::Concat { .. });
        if steps > 0
            && is_arithmetic
            && !value.is_constant()
            && node.operands.iter().chain([value]).all(holds_sizes)
        {
            let operands = node.operands.iter().map(|operand| {
                let (shape, sizes) = (
                    operand.static_shape().unwrap_or_default(),
                    self.sizes_within(operand, steps - 1, seen)?,
                );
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

    /// Floats as an `I64` tensor of sizes, if they come from sizes as in `ceil(height / 7) * 7`.
    pub fn truncated_sizes(&self, value: &Value) -> Result<Option<Value>> {
        if value.is_constant() {
            return Ok(None);
        }
        let mut numerators = Vec::new();
        let Some(ratios) = self.ratios(value, &mut MOST_STEPS.clone(), &mut numerators) else {
            return Ok(None);
        };
        for numerator in numerators.iter().filter(|numerator| numerator.as_constant().is_none()) {
            let message = "the model computes with {} as a float32, which is not exact; build with its dimensions fixed";
            self.require(numerator.maximum(-numerator).less(1 << 24), message, &[numerator])?;
        }
        let truncated = ratios.iter().map(|Ratio { numerator, denominator }| {
            numerator.less(0).select(
                numerator.ceiling_divide(*denominator),
                numerator.floor_divide(*denominator),
            )
        });
        Ok(Some(self.sizes_tensor(&value.static_shape().unwrap_or_default(), truncated.collect())))
    }

    /// Adds to `numerators` all that a float must hold exactly for the result to be right.
    fn ratios(
        &self,
        value: &Value,
        steps: &mut usize,
        numerators: &mut Vec<Size>,
    ) -> Option<Vec<Ratio>> {
        *steps = steps.checked_sub(1)?;
        if !is_small(value) || value.element().is_half() || value.element().is_opaque() {
            return None;
        }
        let mut operand = |position: usize| self.ratios(value.operand(position), steps, numerators);
        let ratios: Vec<Ratio> = match value.operation() {
            _ if !value.element().is_float() => {
                self.known_sizes(value).ok()??.into_iter().map(Ratio::whole).collect()
            }
            _ if value.is_constant() => {
                let ratio = |number: f64| {
                    let denominator = (0..8)
                        .map(|bits| 1 << bits)
                        .find(|&power| (number * power as f64).fract() == 0.0)?;
                    let numerator = number * denominator as f64;
                    (numerator.abs() < 1e7)
                        .then(|| Ratio { numerator: (numerator as i64).into(), denominator })
                };
                self.constant_value(value)
                    .ok()??
                    .numbers()
                    .map(|number| ratio(number.to_f64()))
                    .collect::<Option<_>>()?
            }
            Operation::Reshape | Operation::Elementwise(Function::Cast(_)) => operand(0)?,
            Operation::Elementwise(Function::Unary(rounding @ (Unary::Floor | Unary::Ceiling))) => {
                let rounded = |Ratio { numerator, denominator }| match rounding {
                    Unary::Floor => Ratio::whole(numerator.floor_divide(denominator)),
                    _ => Ratio::whole(numerator.ceiling_divide(denominator)),
                };
                operand(0)?.into_iter().map(rounded).collect()
            }
            Operation::Elementwise(Function::Binary(binary)) => {
                let (left, right) = (operand(0)?, operand(1)?);
                left.iter()
                    .zip(&right)
                    .map(|(left, right)| left.combined(*binary, right))
                    .collect::<Option<_>>()?
            }
            _ => return None,
        };
        numerators.extend(ratios.iter().map(|ratio| ratio.numerator.clone()));
        Some(ratios)
    }
}
