//! Attention.

use super::operands::{Arithmetic, with_runs};
use super::tasks::InnerLoop;
use super::{LEAST_PANEL, Scratch, TILE_ROWS, WORD_BYTES};
use crate::backend::matrix::MatrixAxes;
use crate::backend::method::{Band, Method, tiling};
use crate::backend::{Lowering, Result, Variant, epilogue};
use crate::emit::template;
use crate::graph::{ElementType, Size};
use crate::schedule::{Bindings, Contraction, View, positions};

/// Tasks get no smaller than this for the sake of having more of them.
const LEAST_TASK_ROWS: usize = 48;
const WANTED_TASKS: usize = 16;
/// Room for the template's `Row`.
const ROW_BYTES: usize = 24;

template! {
    struct MainLoop for "cpu/attention.c" {
        query: View,
        key: View,
        value: View,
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
        row_bytes: usize,
        scores_stride: usize,
        rows_at: Size,
        sums_at: Size,
        scores_at: Size,
        keys_at: Size,
        values_at: Size,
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

pub struct Attention;

impl Method for Attention {
    const NAME: &str = "attention";
    type Tiling = Tiling;

    fn prepare(_: &mut Lowering, contraction: &Contraction) -> Result<Option<Self>> {
        Ok(contraction.attention().map(|_| Self))
    }

    fn tilings(&self) -> Vec<Tiling> {
        let queries = [22, 11, 44].map(|tiles| tiles * TILE_ROWS);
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
        let views = operands.map(|operand| with_runs(lowering, operand, ElementType::F32));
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
        kernel.add(Arithmetic::FLOATS.vectors());
        kernel.add(InnerLoop::GENERAL);
        epilogue::generate_result_row(&mut kernel, contraction);
        epilogue::generate_score(&mut kernel, &contraction.scores(), None);
        epilogue::generate_scalar(&mut kernel, contraction);
        let padded_columns = contraction.columns.ceiling_divide(LEAST_PANEL) * LEAST_PANEL;
        // A row of scores has room for whole vectors of padding after any key.
        let scores_stride = key_block + LEAST_PANEL;
        let mut scratch = Scratch::new();
        kernel.add(MainLoop {
            rows_at: scratch.take(task_rows * ROW_BYTES),
            sums_at: scratch.take(&padded_columns * task_rows * WORD_BYTES),
            scores_at: scratch.take(TILE_ROWS * scores_stride * WORD_BYTES),
            keys_at: scratch.take(&depth * key_block * WORD_BYTES),
            values_at: scratch.take(&padded_columns * key_block * WORD_BYTES),
            query: axes.rows_of(&views[0]),
            key: axes.rows_of(&views[1]),
            value: axes.rows_of(&views[2]),
            queries,
            keys,
            depth,
            columns: contraction.columns.clone(),
            padded_columns,
            sharers,
            blocks: blocks.clone(),
            key_block,
            zeroes_masked_rows: contraction.attention().is_some_and(|it| it.zeroes_masked_rows),
            row_bytes: ROW_BYTES,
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
