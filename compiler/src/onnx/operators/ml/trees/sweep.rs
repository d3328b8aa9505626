//! Small trees, for blocks of rows that go through them as one vector.
//!
//! A sweep makes every test of a tree, and keeps the outcomes as the bits of a word. Then it finds
//! the leaf whose path agrees with them. That is more work than a walk, but no load depends on a
//! row, so it is several times faster. It adds the same votes in the same order.

use super::layout::{Layout, Step};
use crate::onnx::operators::code::fresh;
use crate::onnx::operators::constant::vector;
use crate::onnx::operators::ml::tables::{
    position_at, position_table, starts, sum_over_run, table,
};
use crate::onnx::operators::prelude::*;
use std::collections::BTreeMap;

pub const BLOCK_ROWS: usize = 64;
/// With AVX2, one step of a walk takes about as long as this many tests do, with their leaves.
const TESTS_IN_A_STEP: usize = 10;
/// How much longer a test takes if its tree needs a word of 64 bits.
const WIDE_TEST_COST: usize = 3;

pub struct Sweep<'a> {
    layout: &'a Layout<'a>,
    /// For each target, the trees that vote for it.
    targets: Vec<Vec<Tree>>,
    /// The type that holds the outcomes of any one tree.
    word: ElementType,
}

struct Tree {
    tests: Vec<Test>,
    paths: Vec<Path>,
}

#[derive(Clone, Copy)]
struct Test {
    column: usize,
    threshold: u64,
}

/// The way to a leaf, with a bit for each test of its tree.
#[derive(Clone, Copy)]
struct Path {
    tests: u64,
    /// Set where the key must be above the threshold.
    outcomes: u64,
    weight: f64,
}

impl<'a> Sweep<'a> {
    /// `None` if walking these trees is faster.
    pub fn new(layout: &'a Layout, target_count: usize) -> Option<Self> {
        let mut budget = layout.depths.iter().sum::<usize>() * TESTS_IN_A_STEP;
        let mut targets = BTreeMap::<usize, Vec<Tree>>::new();
        let mut word = U32;
        let mut test_count = 0;
        for tree in 0..layout.depths.len() {
            for (target, tree) in tree_for_each_target(layout, tree)? {
                if tree.tests.len() > U32.bits() && word == U32 {
                    word = U64;
                    budget /= WIDE_TEST_COST;
                }
                test_count += tree.tests.len().max(1);
                if test_count > budget {
                    return None;
                }
                targets.entry(target).or_default().push(tree);
            }
        }
        if target_count > test_count {
            return None;
        }
        let targets = (0..target_count).map(|target| targets.remove(&target).unwrap_or_default());
        Some(Self { layout, targets: targets.collect(), word })
    }

    /// For each row, the sum of the votes for each target. The rows must fill whole blocks.
    pub fn totals(&self, call: &Call, row_keys: &Value) -> Result<Value> {
        let [rows, columns] = call.dimensions(row_keys, "the keys")?;
        let shape = sizes![rows.floor_divide(BLOCK_ROWS), columns, BLOCK_ROWS];
        // Maps before and after the sweep would be fused with it, and its vectors would then not
        // run along adjacent rows. Routines are stored.
        let result = fresh(row_keys.element(), shape.clone());
        let block_keys =
            call.routine_result(&shape, &[row_keys], result, |code, at, operands| {
                code.store(0, at, operands[0].at(sizes![&at[0] * BLOCK_ROWS + &at[2], &at[1]]))
            })?;
        let by_block = self.block_totals(call, &block_keys)?;

        let shape = sizes![&rows, self.targets.len()];
        let result = fresh(by_block.element(), shape.clone());
        call.routine_result(&shape, &[&by_block], result, |code, at, operands| {
            let place = sizes![at[0].floor_divide(BLOCK_ROWS), &at[1], at[0].remainder(BLOCK_ROWS)];
            code.store(0, at, operands[0].at(place))
        })
    }

    /// `[blocks, targets, rows]`, from `[blocks, columns, rows]`.
    fn block_totals(&self, call: &Call, block_keys: &Value) -> Result<Value> {
        let float = self.layout.keys.float;
        let trees = || self.targets.iter().flatten();
        let tests = || trees().flat_map(|tree| &tree.tests);
        let paths = || trees().flat_map(|tree| &tree.paths);
        let operands = [
            block_keys,
            &starts(call, self.targets.iter().map(Vec::len)),
            &starts(call, trees().map(|tree| tree.tests.len())),
            &position_table(call, tests().map(|test| test.column)),
            &table(call, self.layout.keys.word, tests().map(|test| test.threshold)),
            &starts(call, trees().map(|tree| tree.paths.len())),
            &table(call, self.word, paths().map(|path| path.tests)),
            &table(call, self.word, paths().map(|path| path.outcomes)),
            &vector(call, float, &Vec::from_iter(paths().map(|path| path.weight))),
        ];
        let shape = sizes![&block_keys.shape()[0], self.targets.len(), BLOCK_ROWS];
        call.map(float, &shape, &operands, |at, operands| {
            let [block, target, row] = at else { unreachable!("there are three axes") };
            let &[keys, tree_starts, test_starts, columns, thresholds, ref of_paths @ ..] =
                operands
            else {
                unreachable!("these come first")
            };
            let &[path_starts, path_tests, path_outcomes, weights] = of_paths else {
                unreachable!("these come last")
            };
            sum_over_run(call, tree_starts, target, |tree, _| {
                let outcomes = sum_over_run(call, test_starts, tree, |test, number| {
                    let key = keys.at(sizes![block, position_at(columns, test), row]);
                    let number = Scalar::size(number).cast(self.word);
                    let bit = number.constant(1.0).shifted_left(&number);
                    bit.when(&thresholds.at(sizes![test]).less(key), 0.0)
                });
                sum_over_run(call, path_starts, tree, |path, _| {
                    let on_path = &outcomes & path_tests.at(sizes![path]);
                    let is_taken = on_path.equal(path_outcomes.at(sizes![path]));
                    weights.at(sizes![path]).when(&is_taken, 0.0)
                })
            })
        })
    }
}

/// A tree's tests, with the paths that end in a vote for one target. `None` if it has too many.
fn tree_for_each_target(layout: &Layout, tree: usize) -> Option<BTreeMap<usize, Tree>> {
    let mut tests = Vec::new();
    let mut paths = BTreeMap::<usize, Vec<Path>>::new();
    let mut pending = vec![(layout.root(tree), Path { tests: 0, outcomes: 0, weight: 0.0 })];
    while let Some((place, path)) = pending.pop() {
        match layout.step(place) {
            Step::Split { threshold, column, children } => {
                let bit = 1u64.checked_shl(tests.len() as u32)?;
                tests.push(Test { column, threshold });
                let lower = Path { tests: path.tests | bit, ..path };
                let upper = Path { outcomes: path.outcomes | bit, ..lower };
                pending.extend([(children, lower), (children + 1, upper)]);
            }
            Step::Leaf(votes) => {
                let mut weights = BTreeMap::<usize, f64>::new();
                votes
                    .iter()
                    .for_each(|vote| *weights.entry(vote.target).or_default() += vote.weight);
                for (target, weight) in weights {
                    paths.entry(target).or_default().push(Path { weight, ..path });
                }
            }
        }
    }
    let trees =
        paths.into_iter().map(|(target, paths)| (target, Tree { tests: tests.clone(), paths }));
    Some(trees.collect())
}
