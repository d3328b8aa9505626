//! Ensembles of decision trees.
//!
//! `attributes` reads a `Forest`, `layout` makes a table of it, and `walk` writes the routine that
//! takes rows of `keys` through that table. Many rows go through small trees by a `sweep` instead.

mod attributes;
mod forest;
mod keys;
mod layout;
mod sweep;
mod walk;

use super::features::as_floats;
use super::scores::{Labels, Transform, best_class, for_both_classes, side_of};
use super::tables::{require_length, rows};
use crate::onnx::operators::constant::vector;
use crate::onnx::operators::prelude::*;
use attributes::{forest_by_ids, forest_by_positions, list_or_tensor, numbered};
use forest::{Forest, Node};
use keys::Keys;
use layout::Layout;
use sweep::{BLOCK_ROWS, Sweep};

pub const OPERATORS: &[Operator] = &[
    one("TreeEnsemble", 5, predict),
    items("TreeEnsembleClassifier", 1, classify),
    one("TreeEnsembleRegressor", 1, regress),
];

#[derive(Clone, Copy)]
enum Aggregate {
    Average,
    Sum,
    Minimum,
    Maximum,
}

/// In the order of the numbers that TreeEnsemble gives them.
const AGGREGATES: [(&str, Aggregate); 4] = [
    ("AVERAGE", Aggregate::Average),
    ("SUM", Aggregate::Sum),
    ("MIN", Aggregate::Minimum),
    ("MAX", Aggregate::Maximum),
];

/// For each row, the `reduction` of the votes for each target. `rows` holds `F32` or `F64`.
fn totals(call: &Call, forest: &Forest, rows: &Value, reduction: Reduction) -> Result<Value> {
    let trees = forest.roots.len().max(1);
    let trees = trees.next_multiple_of(walk::group_size(trees));
    let layout = Layout::new(forest, Keys::new(rows.element()), trees)?;
    let keys_of = |start: &Size, count: &Size| {
        let rows = call.narrow(rows, 0, start.clone(), count.clone())?;
        layout.keys.of_rows(call, &rows, &layout.columns)
    };
    let walked = |row_keys| walk::totals(call, &layout, forest.targets, &row_keys, reduction);

    let count = &rows.shape()[0];
    let in_blocks = count.floor_divide(BLOCK_ROWS) * BLOCK_ROWS;
    let may_sweep = reduction == Reduction::Sum && !in_blocks.is(0);
    let Some(sweep) = may_sweep.then(|| Sweep::new(&layout, forest.targets)).flatten() else {
        return walked(keys_of(&0.into(), count)?);
    };
    let swept = sweep.totals(call, &keys_of(&0.into(), &in_blocks)?)?;
    let rest = walked(keys_of(&in_blocks, &count.remainder(BLOCK_ROWS))?)?;
    call.concat(&[swept, rest], 0)
}

/// `[rows, targets]`, in `F64` for an input of that type, and else in `F32`.
fn raw_scores(
    call: &Call,
    mut forest: Forest,
    aggregate: Aggregate,
    base: &[f64],
) -> Result<Value> {
    let rows = as_floats(call, &rows(call)?)?;
    let reduction = match aggregate {
        Aggregate::Average | Aggregate::Sum => Reduction::Sum,
        Aggregate::Minimum => Reduction::Minimum,
        Aggregate::Maximum => Reduction::Maximum,
    };
    forest.merge_sets()?;
    let totals = totals(call, &forest, &rows, reduction)?;
    let scores = call.formula([&totals], |[total]| match aggregate {
        Aggregate::Sum => total,
        Aggregate::Average => total / forest.roots.len() as f64,
        // A target without votes scores zero.
        _ => {
            let has_no_vote = total.equal(Scalar::from(reduction.identity(total.element())));
            total.constant(0.0).when(&has_no_vote, &total)
        }
    })?;
    if base.is_empty() {
        return Ok(scores);
    }
    require_length("base_values", base.len(), forest.targets)?;
    call.add(&scores, &vector(call, scores.element(), base))
}

fn predict(call: &Call) -> Result<Value> {
    let aggregate = call.attribute_or("aggregate_function", 1)?;
    let aggregate = numbered("aggregate_function", aggregate, &AGGREGATES)?;
    let transform = call.attribute_or("post_transform", 0)?;
    let transform = numbered("post_transform", transform, Transform::NAMES)?;
    let scores = raw_scores(call, forest_by_positions(call)?, aggregate, &[])?;
    call.cast(&transform.apply(call, &scores)?, call.floats(0)?.element())
}

fn regress(call: &Call) -> Result<Value> {
    let [average, sum, minimum, maximum] = AGGREGATES;
    let aggregate = call.choice("aggregate_function", &[sum, average, minimum, maximum])?;
    let forest = forest_by_ids(call, "target", call.count("n_targets", Some(1))?)?;
    let scores = raw_scores(call, forest, aggregate, &list_or_tensor(call, "base_values")?)?;
    call.cast(&Transform::of(call)?.apply(call, &scores)?, F32)
}

fn classify(call: &Call) -> Result<Vec<Item>> {
    let labels = Labels::of(call, "classlabels_int64s")?;
    let transform = Transform::of(call)?;
    let base = list_or_tensor(call, "base_values")?;
    let mut forest = forest_by_ids(call, "class", labels.count())?;
    let votes = || {
        forest.nodes.iter().flat_map(|node| match node {
            Node::Leaf(votes) => &votes[..],
            Node::Branch(_) => &[],
        })
    };
    // Converters give a binary classifier one score, the second class's, and file it under the first.
    if labels.count() != 2 || base.len() > 1 || votes().any(|vote| vote.target != 0) {
        let scores = raw_scores(call, forest, Aggregate::Sum, &base)?;
        return labels.outputs(call, &best_class(call, &scores)?, &transform.apply(call, &scores)?);
    }
    let is_probability = transform.takes_probabilities() && votes().all(|vote| vote.weight >= 0.0);
    forest.targets = 1;
    let score = raw_scores(call, forest, Aggregate::Sum, &base)?;
    let chosen = side_of(call, &score, if is_probability { 0.5 } else { 0.0 })?;
    let scores = for_both_classes(call, &score, is_probability)?;
    labels.outputs(call, &chosen, &transform.apply(call, &scores)?)
}
