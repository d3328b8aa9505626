//! From a model's raw scores to its outputs: transforms and class labels.

use super::encoders::looked_up;
use crate::onnx::Literal;
use crate::onnx::operators::prelude::*;
use crate::onnx::operators::reduce::position_of;
use std::f64::consts::{PI, SQRT_2};

#[derive(Clone, Copy, PartialEq)]
pub enum Transform {
    None,
    Softmax,
    Logistic,
    /// A softmax that leaves out the scores that are zero.
    SoftmaxZero,
    Probit,
}

impl Transform {
    /// In the order of the numbers that TreeEnsemble gives them.
    pub const NAMES: &[(&str, Self)] = &[
        ("NONE", Self::None),
        ("SOFTMAX", Self::Softmax),
        ("LOGISTIC", Self::Logistic),
        ("SOFTMAX_ZERO", Self::SoftmaxZero),
        ("PROBIT", Self::Probit),
    ];

    pub fn of(call: &Call) -> Result<Self> {
        call.choice("post_transform", Self::NAMES)
    }

    /// Whether the scores may be probabilities already.
    pub fn takes_probabilities(self) -> bool {
        matches!(self, Self::None | Self::Probit)
    }

    /// Transforms `[rows, scores]`.
    pub fn apply(self, call: &Call, scores: &Value) -> Result<Value> {
        match self {
            Self::None => Ok(scores.clone()),
            Self::Softmax => call.softmax(scores, &[1]),
            Self::Logistic => call.unary(Unary::Sigmoid, scores),
            Self::Probit => call.formula([scores], |[score]| probit(score)),
            Self::SoftmaxZero => {
                let largest = call.reduce(Reduction::Maximum, scores, &[1])?;
                let powers = call.formula([scores, &largest], |[score, largest]| {
                    (&score - largest).exp().when(&score.abs().greater(1e-7), 0.0)
                })?;
                call.divide(&powers, &call.reduce(Reduction::Sum, &powers, &[1])?)
            }
        }
    }
}

/// By Winitzki's approximation of the inverse error function, which ONNX's reference uses too.
fn probit(probability: Scalar) -> Scalar {
    const SHAPE: f64 = 0.147;
    let centred = probability * 2.0 - 1.0;
    let logarithm = centred.squared().negated().log1p();
    let middle = &logarithm * 0.5 + 2.0 / (PI * SHAPE);
    let square = (middle.squared() - logarithm / SHAPE).sqrt() - middle;
    let magnitude = square.maximum(0.0).sqrt() * SQRT_2;
    magnitude.negated().when(&centred.less(0.0), &magnitude)
}

/// The scores of both classes, from the second one's `[rows, 1]`: a probability, or else a margin.
pub fn for_both_classes(call: &Call, score: &Value, is_probability: bool) -> Result<Value> {
    let opposite = |[score]: [Scalar; 1]| match is_probability {
        true => score.constant(1.0) - score,
        false => score.negated(),
    };
    call.concat(&[call.formula([score], opposite)?, score.clone()], 1)
}

/// For each row of `[rows, 1]`, 1 if its score is above `boundary`, else 0.
pub fn side_of(call: &Call, score: &Value, boundary: f64) -> Result<Value> {
    call.formula_to(I64, [score], |[score]| score.greater(boundary).cast(I64))
}

/// For each row, the first class that has the highest score.
pub fn best_class(call: &Call, scores: &Value) -> Result<Value> {
    position_of(call, Reduction::Maximum, scores, 1, false)
}

/// The names of a classifier's classes.
pub struct Labels(Literal);

impl Labels {
    /// Operators differ in the name of the attribute for `integers`.
    pub fn of(call: &Call, integers: &str) -> Result<Self> {
        let strings: Vec<&str> = call.attribute_or("classlabels_strings", Vec::new())?;
        let numbers: Vec<i64> = call.attribute_or(integers, Vec::new())?;
        match (strings.is_empty(), numbers.is_empty()) {
            (false, true) => Ok(Self(Literal::strings(&strings))),
            (true, false) => Ok(Self(Literal::integers(&numbers))),
            _ => malformed!("it needs either classlabels_strings or {integers}"),
        }
    }

    pub fn count(&self) -> usize {
        self.0.count()
    }

    /// A classifier's outputs, from the positions `[rows, 1]` of its choices and its final scores.
    pub fn outputs(self, call: &Call, chosen: &Value, scores: &Value) -> Result<Vec<Item>> {
        let labels = looked_up(call, self.0, &call.flat(chosen)?)?;
        Ok(vec![labels, Item::Tensor(call.cast(scores, F32)?)])
    }
}
