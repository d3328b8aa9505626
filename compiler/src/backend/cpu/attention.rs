//! Attention.

use super::blocks::{BLOCK_ROWS, BLOCK_STEPS, Multiplier};
use super::operands::{Arithmetic, with_runs};
use super::tasks::{InnerLoop, Shapes};
use super::{LEAST_PANEL, Scratch, TILE_ROWS, WORD_BYTES};
use crate::backend::matrix::MatrixAxes;
use crate::backend::method::{Band, Method, tiling};
use crate::backend::{Lowering, Result, Variant, epilogue};
use crate::emit::{source, template};
use crate::graph::{ElementType, Size};
use crate::schedule::{Bindings, Contraction, Operand, View, positions};

/// Tasks get no smaller than this for the sake of having more of them.
const LEAST_TASK_ROWS: usize = 48;
const WANTED_TASKS: usize = 16;
/// Room for the template's `Row`.
const ROW_BYTES: usize = 32;

template! {
    struct Lanes for "cpu/attention/lanes.h" { query: View, key: View, value: View, row_bytes: usize }
}

template! {
    struct Pairs for "cpu/attention/pairs.h" { packed_stride: Size }
}

template! {
    struct MainLoop for "cpu/attention.c" {
        queries: Size,
        keys: Size,
        depth: Size,
        columns: Size,
        padded_columns: Size,
        /// The heads that read the same keys and values, and the tasks that they make together.
        sharers: usize,
        blocks: Size,
        key_block: usize,
        zeroes_masked_rows: bool,
        rounds_weights: bool,
        scores_stride: usize,
        rows_at: Size,
        sums_at: Size,
        scores_at: Size,
        keys_at: Size,
        values_at: Size,
        packed_at: Size,
    }
}

tiling! {
    pub struct Tiling {
        /// Those that are packed at a time. This fixes the order of the sums.
        keys,
        /// The most in a task. Each task packs all keys and values anew, so it should have many.
        queries,
    }
}

/// Has a multiplier unless it computes in float32.
pub struct Attention(Option<Multiplier>);

impl Method for Attention {
    const NAME: &str = "attention";
    type Tiling = Tiling;

    fn prepare(lowering: &mut Lowering, contraction: &Contraction) -> Result<Option<Self>> {
        // Narrowing a whole cache for a few queries would take longer than using it.
        let is_stored_wide = |operand: &Operand| {
            operand.definition.view().is_some_and(|it| it.buffer.element == ElementType::F32)
        };
        let multiplier = Multiplier::of(lowering.chip, contraction.format)
            .filter(|_| !contraction.operands.iter().take(3).skip(1).all(is_stored_wide));
        Ok(contraction.attention().map(|_| Self(multiplier)))
    }

    fn tilings(&self) -> Vec<Tiling> {
        let queries = match self.0 {
            Some(_) => [8, 4, 16].map(|tiles| tiles * BLOCK_ROWS),
            None => [22, 11, 44].map(|tiles| tiles * TILE_ROWS),
        };
        queries.map(|queries| [256, 128, 512].map(|keys| Tiling { keys, queries })).concat()
    }

    fn emit(
        &self,
        lowering: &mut Lowering,
        contraction: &Contraction,
        band: &Band<Tiling>,
    ) -> Result<Variant> {
        let Tiling { keys: key_block, queries: task_rows } = band.tiling;
        let operands = contraction.operands[..3].iter();
        let arithmetic = self.0.map_or(Arithmetic::FLOATS, Multiplier::arithmetic);
        let views = operands.map(|operand| with_runs(lowering, operand, arithmetic.left));
        let views = views.collect::<Result<Vec<_>>>()?;
        let axes = MatrixAxes::of_left(contraction);
        let [heads, queries] = axes.counts(contraction.operands[0].shape());
        let [_, keys] = axes.counts(contraction.operands[1].shape());
        let depth = contraction.operands[0].shape()[axes.depth].clone();

        let sharers = sharers(&views[1..]);
        let groups = heads.floor_divide(sharers);
        let rows = &queries * sharers;
        let wanted = Size::from(WANTED_TASKS).ceiling_divide(groups.maximum(1));
        let blocks = wanted.minimum(rows.floor_divide(LEAST_TASK_ROWS));
        let blocks = blocks.maximum(rows.ceiling_divide(task_rows));

        let mut kernel = lowering.chip.kernel("attention");
        epilogue::generate_result_row(&mut kernel, contraction);
        epilogue::generate_score(&mut kernel, &contraction.scores(), None);
        epilogue::generate_weight_code(&mut kernel, contraction);
        epilogue::generate_scalar(&mut kernel, contraction);
        let [query, key, value] = [0, 1, 2].map(|position| axes.rows_of(&views[position]));
        let lanes = Lanes { query, key, value, row_bytes: ROW_BYTES };
        let (tile_rows, packed_stride, key_steps) = match self.0 {
            Some(multiplier) => {
                let steps = depth.ceiling_divide(2 * BLOCK_STEPS) * BLOCK_STEPS;
                let packed_stride = steps.maximum(key_block / 2) + BLOCK_STEPS;
                multiplier.add_to(&mut kernel);
                kernel.add(lanes);
                kernel.add(Pairs { packed_stride: packed_stride.clone() });
                (BLOCK_ROWS, packed_stride, steps)
            }
            None => {
                kernel.add(arithmetic.vectors());
                kernel.add(Shapes::with_rows(TILE_ROWS));
                kernel.add(InnerLoop::GENERAL);
                kernel.add(lanes);
                kernel.include(source!("cpu/attention/floats.h"));
                (TILE_ROWS, 0.into(), depth.clone())
            }
        };
        let padded_columns = contraction.columns.ceiling_divide(LEAST_PANEL) * LEAST_PANEL;
        // A row of scores has room for whole vectors of padding after any key.
        let scores_stride = key_block + LEAST_PANEL;
        let mut scratch = Scratch::new();
        kernel.add(MainLoop {
            rows_at: scratch.take(task_rows * ROW_BYTES),
            sums_at: scratch.take(&padded_columns * task_rows * WORD_BYTES),
            scores_at: scratch.take(tile_rows * scores_stride * WORD_BYTES),
            keys_at: scratch.take(key_steps * key_block * WORD_BYTES),
            values_at: scratch.take(&padded_columns * key_block * WORD_BYTES),
            packed_at: scratch.take(packed_stride * tile_rows * WORD_BYTES),
            queries,
            keys,
            depth,
            columns: contraction.columns.clone(),
            padded_columns,
            sharers,
            blocks: blocks.clone(),
            key_block,
            zeroes_masked_rows: contraction.attention().is_some_and(|it| it.zeroes_masked_rows),
            rounds_weights: contraction.attention().is_some_and(|it| it.weight_code.is_some()),
            scores_stride,
        });
        Ok(Variant::new(kernel, groups * blocks, 1).with_scratch(scratch.bytes))
    }
}

/// How many neighbouring heads read the same keys and values.
fn sharers(views: &[View]) -> usize {
    let shape = views[0].shape();
    let [outer @ .., heads, keys, _] = &shape[..] else { return 1 };
    let Some(heads) = heads.as_usize().filter(|&heads| heads <= 1024) else { return 1 };
    let mut bindings = Bindings::default();
    let outer = positions(&bindings.indices(outer));
    let key = Size::from(&bindings.index(keys));
    let offsets = |head: usize| -> Vec<Size> {
        let at = [&outer[..], &[head.into(), key.clone(), 0.into()]].concat();
        views.iter().map(|view| view.offset_at(&at)).collect()
    };
    let offsets: Vec<Vec<Size>> = (0..heads).map(offsets).collect();
    let runs = || offsets.chunk_by(|first, second| first == second).map(<[_]>::len);
    runs().min().filter(|&least| runs().all(|length| length == least)).unwrap_or(1)
}
