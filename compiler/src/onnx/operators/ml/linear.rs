//! Linear classifiers and regressors.

use super::scores::{Labels, Transform, best_class, for_both_classes, side_of};
use super::tables::{dot_products, float_matrix, float_vector, floats, rows};
use crate::onnx::operators::prelude::*;

pub const OPERATORS: &[Operator] = &[
    items("LinearClassifier", 1, classify),
    one("LinearRegressor", 1, |call| {
        Transform::of(call)?.apply(call, &raw_scores(call, call.count("targets", Some(1))?)?)
    }),
];

fn raw_scores(call: &Call, count: usize) -> Result<Value> {
    let coefficients = float_matrix(call, "coefficients", count)?;
    let products = dot_products(call, &call.cast(&rows(call)?, F32)?, &coefficients)?;
    if floats(call, "intercepts")?.is_empty() {
        return Ok(products);
    }
    call.add(&products, &float_vector(call, "intercepts", count)?)
}

fn classify(call: &Call) -> Result<Vec<Item>> {
    let labels = Labels::of(call, "classlabels_ints")?;
    let transform = Transform::of(call)?;
    let has_one_score = labels.count() == 2 && floats(call, "intercepts")?.len() == 1;
    if has_one_score {
        let score = raw_scores(call, 1)?;
        let scores = for_both_classes(call, &score, transform.takes_probabilities())?;
        labels.outputs(call, &side_of(call, &score, 0.0)?, &transform.apply(call, &scores)?)
    } else {
        let scores = raw_scores(call, labels.count())?;
        labels.outputs(call, &best_class(call, &scores)?, &transform.apply(call, &scores)?)
    }
}
