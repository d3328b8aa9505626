//! The routine that takes rows down the trees, and gathers the votes of their leaves.
//!
//! A step has no branch to mispredict, but waits for two loads. So a row goes down a *group* of
//! trees side by side. Votes are still added in the order of the trees, as ONNX Runtime adds them on
//! one thread: another order would round differently, and break ties between classes another way.

use super::forest::Vote;
use super::keys::Keys;
use super::layout::{CHILDREN, COLUMN, Layout, THRESHOLD, root_place};
use crate::onnx::operators::code::{Code, Variable, counted_loop, fresh};
use crate::onnx::operators::constant::vector;
use crate::onnx::operators::ml::tables::{position_at, position_table, table};
use crate::onnx::operators::prelude::*;

/// As many as keep a processor busy, and still fit in its registers.
const MOST_IN_GROUP: usize = 8;
/// A group takes up to this many steps before it looks whether all its trees are at leaves.
const MOST_BLIND_STEPS: usize = 8;
const STEPS_BETWEEN_LOOKS: usize = 2;
/// All rows go through about this much of the table before any goes on, so that it stays in cache.
const PASS_BYTES: usize = 1 << 18;
/// Fewer rows gain nothing from that, and take one pass.
const LEAST_ROWS_FOR_PASSES: usize = 64;
const MOST_WEIGHTS: usize = 1 << 28;

/// How many trees go side by side.
pub fn group_size(trees: usize) -> usize {
    trees.div_ceil(trees.div_ceil(MOST_IN_GROUP).max(1)).max(1)
}

/// For each row, the `reduction` of the votes for each target. The trees must fill whole groups.
pub fn totals(
    call: &Call,
    layout: &Layout,
    targets: usize,
    row_keys: &Value,
    reduction: Reduction,
) -> Result<Value> {
    let keys = layout.keys;
    let row_count = &row_keys.shape()[0];
    let group_size = group_size(layout.depths.len());
    let groups = layout.depths.len() / group_size;
    let votes = Votes::new(call, &layout.leaves, targets, keys.float, reduction)?;
    let depths =
        layout.depths.chunks(group_size).map(|group| group.iter().copied().fold(0, usize::max));
    let blind_steps = position_table(call, depths.map(|depth| depth.min(MOST_BLIND_STEPS)));
    let words = table(call, keys.word, layout.words.iter().copied());

    let bytes = layout.words.len() * keys.word.width();
    let has_few_rows = row_count.less(LEAST_ROWS_FOR_PASSES);
    let groups_in_cache = (groups * PASS_BYTES / bytes).clamp(1, groups);
    let groups_in_pass = has_few_rows.select(groups, groups_in_cache);
    let passes = has_few_rows.select(1, groups.div_ceil(groups_in_cache));

    let shape = sizes![row_count, targets];
    let nothing = call.filled(keys.float, &shape, reduction.identity(keys.float).to_f64())?;
    let totals = counted_loop(call, &passes, vec![nothing], |pass, earlier| {
        let first_group = pass * &groups_in_pass;
        let group_count = (Size::from(groups) - &first_group).minimum(&groups_in_pass);
        let mut operands = vec![&earlier[0], row_keys, &words, &blind_steps, &votes.weights];
        operands.extend(&votes.targets);
        let result = fresh(keys.float, shape.clone());
        let totals =
            call.routine_result(&shape[..1], &operands, result, |code, at, operands| {
                let walk = Walk {
                    keys,
                    reduction,
                    row: &at[0],
                    row_keys: operands[1],
                    words: operands[2],
                    blind_steps: operands[3],
                    weights: operands[4],
                    targets: operands.get(5).copied(),
                    width: votes.width,
                    group_size,
                    depth: layout.depths.iter().copied().fold(0, usize::max),
                };
                code.for_each(targets, |code, target| {
                    let place = sizes![walk.row, target];
                    code.store(0, place.clone(), operands[0].at(place));
                });
                code.for_each(group_count, |code, group| {
                    let leaves = walk.descend(code, &(first_group + group));
                    walk.count_votes(code, &leaves);
                });
            })?;
        Ok(vec![totals])
    })?;
    Ok(totals[0].clone())
}

/// The votes of each leaf, as `width` weights that are padded with the reduction's identity.
struct Votes {
    weights: Value,
    /// The target of each weight. Without them, a leaf has a weight for every target.
    targets: Option<Value>,
    width: usize,
}

impl Votes {
    fn new(
        call: &Call,
        leaves: &[&[Vote]],
        target_count: usize,
        element: ElementType,
        reduction: Reduction,
    ) -> Result<Self> {
        let most_votes = leaves.iter().map(|votes| votes.len()).fold(1, usize::max);
        let is_sparse = 2 * most_votes < target_count;
        let width = if is_sparse { most_votes } else { target_count };
        let count = leaves.len().saturating_mul(width);
        if count > MOST_WEIGHTS {
            unsupported!("its leaves need a table of more than {MOST_WEIGHTS} weights");
        }
        let mut weights = vec![reduction.identity(element).to_f64(); count];
        let mut targets = vec![0; if is_sparse { count } else { 0 }];
        for (leaf, votes) in leaves.iter().enumerate() {
            for (position, vote) in votes.iter().enumerate() {
                let place = leaf * width + if is_sparse { position } else { vote.target };
                weights[place] = reduction.combiner().on_floats(weights[place], vote.weight);
                if is_sparse {
                    targets[place] = vote.target;
                }
            }
        }
        Ok(Self {
            weights: vector(call, element, &weights),
            targets: is_sparse.then(|| position_table(call, targets)),
            width,
        })
    }
}

/// What the code for one row reads.
struct Walk<'a> {
    keys: Keys,
    reduction: Reduction,
    row: &'a Size,
    row_keys: Operand,
    words: Operand,
    blind_steps: Operand,
    weights: Operand,
    targets: Option<Operand>,
    width: usize,
    group_size: usize,
    /// Of the deepest tree.
    depth: usize,
}

impl Walk<'_> {
    fn word(&self, place: Variable, field: usize) -> Scalar {
        self.words.at([place.size() + field])
    }

    /// The number of the leaf that the row reaches in each tree of a group.
    fn descend(&self, code: &mut Code, group: &Size) -> Vec<Size> {
        let roots = (0..self.group_size).map(|tree| root_place(&(group * self.group_size + tree)));
        let places = roots.map(|root| code.variable(Scalar::size(root).cast(self.keys.word)));
        let places = Vec::from_iter(places);
        let first_leaf = self.keys.scalar(self.keys.highest());
        if self.depth > 0 {
            code.for_each(position_at(self.blind_steps, group), |code, _| self.step(code, &places));
        }
        if self.depth > MOST_BLIND_STEPS {
            let thresholds = places.iter().map(|&place| self.word(place, THRESHOLD));
            let least = thresholds.reduce(|least, next| least.minimum(next));
            code.as_long_as(least.expect("a group has a tree").less(&first_leaf), |code| {
                (0..STEPS_BETWEEN_LOOKS).for_each(|_| self.step(code, &places))
            });
        }
        let leaf =
            |&place: &Variable| code.variable(self.word(place, THRESHOLD) - &first_leaf).size();
        places.iter().map(leaf).collect()
    }

    fn step(&self, code: &mut Code, places: &[Variable]) {
        for &place in places {
            let key = self.row_keys.at(sizes![self.row, Size::data(&self.word(place, COLUMN))]);
            let is_above = self.word(place, THRESHOLD).less(key).cast(self.keys.word);
            code.set(place, self.word(place, CHILDREN) + is_above);
        }
    }

    fn count_votes(&self, code: &mut Code, leaves: &[Size]) {
        let add = |code: &mut Code, target: Size, places: &[Size]| {
            let total = Scalar::load_result(0, self.keys.float, sizes![self.row, &target].into());
            let weights = places.iter().map(|place| self.weights.at(sizes![place]));
            let total =
                weights.fold(total, |total, it| total.binary(self.reduction.combiner(), &it));
            code.store(0, sizes![self.row, target], total);
        };
        let Some(targets) = self.targets else {
            return code.for_each(self.width, |code, target| {
                let places = Vec::from_iter(leaves.iter().map(|leaf| leaf * self.width + &target));
                add(code, target, &places);
            });
        };
        for leaf in leaves {
            code.for_each(self.width, |code, vote| {
                let place = leaf * self.width + vote;
                add(code, position_at(targets, &place), &[place]);
            });
        }
    }
}
