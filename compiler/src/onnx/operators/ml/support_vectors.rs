//! Support vector machines, laid out as LIBSVM lays them out.

use super::coupling::class_probabilities;
use super::scores::{Labels, Transform, best_class, for_both_classes};
use super::tables::{
    dot_products, fitted_to, float_matrix, float_vector, floats, position_at, position_table,
    require_length, rows, starts, sum_over_run,
};
use crate::onnx::operators::prelude::*;

pub const OPERATORS: &[Operator] =
    &[items("SVMClassifier", 1, classify), one("SVMRegressor", 1, regress)];

/// No class of a pair gets a probability below this.
const LEAST_PROBABILITY: f64 = 1e-7;

#[derive(Clone, Copy)]
enum Kernel {
    Linear,
    Polynomial,
    Radial,
    Sigmoid,
}

/// Between each of `rows` and each of `points`. Differences are summed, since the shorter way
/// through a product cancels for near neighbours.
pub fn squared_distances(call: &Call, rows: &Value, points: &Value) -> Result<Value> {
    let rows = fitted_to(call, rows, points)?;
    let shape = sizes![&rows.shape()[0], &points.shape()[0]];
    let columns = call.transpose_matrices(points)?;
    call.map(rows.element(), &shape, &[&rows, &columns], |at, operands| {
        call.sum_over(&points.shape()[1], |feature| {
            let own = operands[0].at(sizes![&at[0], feature]);
            (own - operands[1].at(sizes![feature, &at[1]])).squared()
        })
    })
}

/// The kernel function of each row and each of the `count` support vectors.
fn similarities(call: &Call, count: usize) -> Result<Value> {
    let rows = call.cast(&rows(call)?, F32)?;
    let vectors = float_matrix(call, "support_vectors", count)?;
    let parameters = call.attribute_or("kernel_params", vec![0.0; 3])?;
    let [gamma, offset, degree] = parameters[..] else {
        malformed!("the attribute kernel_params must hold gamma, coef0 and the degree");
    };
    let kernels = [
        ("LINEAR", Kernel::Linear),
        ("POLY", Kernel::Polynomial),
        ("RBF", Kernel::Radial),
        ("SIGMOID", Kernel::Sigmoid),
    ];
    let kernel = call.choice("kernel_type", &kernels)?;
    let measures = match kernel {
        Kernel::Radial => squared_distances(call, &rows, &vectors)?,
        _ => dot_products(call, &rows, &vectors)?,
    };
    call.formula([&measures], |[measure]| {
        let scaled = &measure * gamma + offset;
        match kernel {
            Kernel::Linear => measure,
            Kernel::Polynomial if degree == 2.0 => scaled.squared(),
            Kernel::Polynomial if degree == 3.0 => scaled.squared() * scaled,
            Kernel::Polynomial => scaled.power(degree),
            Kernel::Radial => (measure * -gamma).exp(),
            Kernel::Sigmoid => scaled.tanh(),
        }
    })
}

/// The `count` scores that the coefficients and the first intercept make of `terms`.
fn weighted(call: &Call, terms: &Value, count: usize) -> Result<Value> {
    let Some(&intercept) = floats(call, "rho")?.first() else {
        malformed!("the attribute rho is missing")
    };
    let coefficients = float_matrix(call, "coefficients", count)?;
    let products = dot_products(call, &call.cast(terms, F32)?, &coefficients)?;
    call.formula([&products], |[product]| product + intercept)
}

fn regress(call: &Call) -> Result<Value> {
    let terms = match call.attribute_or("n_supports", 0i64)? {
        0 => rows(call)?,
        _ => similarities(call, call.count("n_supports", None)?)?,
    };
    let mut score = weighted(call, &terms, 1)?;
    if call.flag("one_class")? {
        score = call.formula([&score], |[x]| x.constant(1.0).when(&x.greater(0.0), -1.0))?;
    }
    Transform::of(call)?.apply(call, &score)
}

fn classify(call: &Call) -> Result<Vec<Item>> {
    let labels = Labels::of(call, "classlabels_ints")?;
    let transform = Transform::of(call)?;
    let counts = call.attribute_or("vectors_per_class", Vec::<i64>::new())?;
    if counts.iter().all(|&count| count == 0) {
        let scores = weighted(call, &rows(call)?, labels.count())?;
        return labels.outputs(call, &best_class(call, &scores)?, &transform.apply(call, &scores)?);
    }
    require_length("vectors_per_class", counts.len(), labels.count())?;
    let contests = Contests::new(call, &counts)?;
    let scores = if !floats(call, "prob_a")?.is_empty() {
        contests.probabilities(call)?
    } else if labels.count() == 2 {
        for_both_classes(call, &contests.margins, false)?
    } else {
        contests.margins.clone()
    };
    let chosen = best_class(call, &contests.votes(call)?)?;
    labels.outputs(call, &chosen, &transform.apply(call, &scores)?)
}

/// One classifier for each pair of classes: (0, 1), (0, 2) and so on.
struct Contests {
    classes: usize,
    pairs: usize,
    /// `[rows, pairs]`. A positive margin speaks for the first class of the pair.
    margins: Value,
}

impl Contests {
    /// Each class has `counts[class]` support vectors, and those have a coefficient for each rival.
    fn new(call: &Call, counts: &[i64]) -> Result<Self> {
        let classes = counts.len();
        if let Some(count) = counts.iter().find(|&&count| u32::try_from(count).is_err()) {
            malformed!("a class cannot have {count} support vectors");
        }
        let counts = counts.iter().map(|&count| count as usize);
        let vectors = counts.clone().sum();
        let similarities = similarities(call, vectors)?;
        let pairs = classes * (classes - 1) / 2;
        let intercepts = float_vector(call, "rho", pairs)?;
        let coefficients = float_matrix(call, "coefficients", classes - 1)?;
        call.require_equal(
            &coefficients.shape()[1],
            &vectors.into(),
            "the coefficients and vectors",
        )?;

        let members = || (0..classes).flat_map(|i| (i + 1..classes).map(move |j| (i, j)));
        let operands = [
            &similarities,
            &coefficients,
            &intercepts,
            &starts(call, counts),
            &position_table(call, members().map(|(first, _)| first)),
            &position_table(call, members().map(|(_, second)| second)),
        ];
        let shape = sizes![&similarities.shape()[0], pairs];
        let margins = call.map(F32, &shape, &operands, |at, operands| {
            let &[similarities, coefficients, intercepts, starts, firsts, seconds] = operands
            else {
                unreachable!("there are six operands")
            };
            // The terms are large and of both signs, so they are summed in double precision.
            let share = |class: &Size, rival: &Size| {
                sum_over_run(call, starts, class, |vector, _| {
                    let similarity = similarities.at(sizes![&at[0], vector]);
                    (similarity * coefficients.at(sizes![rival, vector])).cast(F64)
                })
            };
            let first = position_at(firsts, &at[1]);
            let second = position_at(seconds, &at[1]);
            let sum = share(&first, &(&second - 1)) + share(&second, &first);
            (sum + intercepts.at(sizes![&at[1]]).cast(F64)).cast(F32)
        })?;
        Ok(Self { classes, pairs, margins })
    }

    /// `[rows, classes, classes]`, from the share `[rows, pairs]` of each pair's first class. The
    /// second class gets the rest, and no class wins against itself.
    fn wins(&self, call: &Call, shares: &Value) -> Result<Value> {
        let classes = self.classes;
        let pair_of = |(class, rival): (usize, usize)| {
            let first = class.min(rival);
            let earlier_pairs = first * (2 * classes - first - 1) / 2;
            if class == rival { 0 } else { earlier_pairs + class.abs_diff(rival) - 1 }
        };
        let all = (0..classes).flat_map(|class| (0..classes).map(move |rival| (class, rival)));
        let pairs = position_table(call, all.map(pair_of));
        let shape = sizes![&shares.shape()[0], classes, classes];
        call.map(F32, &shape, &[shares, &pairs], |at, operands| {
            let pair = position_at(operands[1], &at[1] * classes + &at[2]);
            let share = operands[0].at(sizes![&at[0], pair]);
            let rest = (share.constant(1.0) - &share).when(&Scalar::test(at[2].less(&at[1])), 0.0);
            share.when(&Scalar::test(at[1].less(&at[2])), rest)
        })
    }

    /// How many of its contests each class wins.
    fn votes(&self, call: &Call) -> Result<Value> {
        let shares = call.formula([&self.margins], |[margin]| margin.greater(0.0).cast(F32))?;
        call.squeezed(&call.reduce(Reduction::Sum, &self.wins(call, &shares)?, &[2])?, &[2])
    }

    /// Platt's scaling makes a probability of each margin.
    fn probabilities(&self, call: &Call) -> Result<Value> {
        let slopes = float_vector(call, "prob_a", self.pairs)?;
        let offsets = float_vector(call, "prob_b", self.pairs)?;
        let shares =
            call.formula([&self.margins, &slopes, &offsets], |[margin, slope, offset]| {
                let share = (margin * slope + offset).negated().sigmoid();
                share.clamp(LEAST_PROBABILITY, 1.0 - LEAST_PROBABILITY)
            })?;
        class_probabilities(call, &self.wins(call, &shares)?)
    }
}
