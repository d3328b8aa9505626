//! Loss functions.

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    one("NegativeLogLikelihoodLoss", 12, |call| {
        likelihood_loss(call, &call.floats(0)?, call.input(0)?.element())
    }),
    many("SoftmaxCrossEntropyLoss", 12, |call| {
        let scores = call.floats(0)?;
        let logarithms = super::activation::log_softmax(call, &call.widened(&scores)?, &[1])?;
        let loss = likelihood_loss(call, &logarithms, scores.element())?;
        Ok(vec![loss, call.cast(&logarithms, scores.element())?])
    }),
];

fn likelihood_loss(call: &Call, logarithms: &Value, element: ElementType) -> Result<Value> {
    call.require_rank(logarithms, 2, "its input")?;
    let classes = &logarithms.shape()[1];
    let shape = spliced(logarithms.shape(), 1, &[]);
    let targets =
        call.with_shape(&call.integers(1)?, &shape, "the shapes of the input and the targets")?;
    call.require_indexable(classes, &targets.count())?;
    let weights = call.given(2, Call::floats)?.unwrap_or_else(|| call.float(element, 1.0));
    let weights =
        call.broadcast(&call.cast(&weights, element.computed())?, std::slice::from_ref(classes))?;
    let ignored: Option<i64> = call.attribute("ignore_index")?;
    let per_target = |is_loss: bool| {
        call.map(element.computed(), &shape, &[&targets, &weights, logarithms], |at, operands| {
            let target = operands[0].at(at).cast(I64);
            let counts = ignored
                .map_or(Scalar::test(1), |ignored| target.equal(Scalar::size(ignored)).not());
            let class = target.when(&counts, 0.0).checked(classes, call.fault("a target"));
            let weight = operands[1].at([class.clone()]);
            let logarithm = operands[2].at([&at[..1], &[class], &at[1..]].concat());
            if is_loss { logarithm.negated() * weight } else { weight }.when(&counts, 0.0)
        })
    };
    let total = |value: Value| call.reduce_all(Reduction::Sum, &value);
    let losses = per_target(true)?;
    let reductions = [("mean", Some(true)), ("sum", Some(false)), ("none", None)];
    let result = match call.choice("reduction", &reductions)? {
        Some(true) => call.divide(&total(losses)?, &total(per_target(false)?)?)?,
        Some(false) => total(losses)?,
        None => losses,
    };
    call.cast(&result, element)
}
