//! Products with constant weights, on a level that multiplies whole blocks of their format.

use super::blocks::{BLOCK_ROWS, BLOCK_STEPS, Multiplier, packed_stride};
use super::gemm::{Gemm, even_part};
use super::packing::{Right, Stored};
use super::tasks::add_results;
use super::{PANEL, Scratch, WORD_BYTES};
use crate::backend::method::{Band, Method, tiling};
use crate::backend::{Lowering, Result, Variant};
use crate::emit::template;
use crate::graph::{Element, Size};
use crate::schedule::Contraction;

/// Stands for a number of rows that is not known.
const LIKELY_ROWS: usize = 384;
/// A right operand of up to this many words stays in the second-level cache as a whole.
const CACHED_WORDS: usize = 1 << 15;
/// The cycles that one word takes to be packed, and to come from outside a core's own caches.
const PACKING_CYCLES: f64 = 0.25;
const FETCHING_CYCLES: f64 = 0.5;
const TASK_CYCLES: f64 = 1000.0;

template! {
    struct MainLoop for "cpu/block_product.c" {
        segments: usize,
        run_bytes: usize,
        chunk_steps: usize,
        task_panels: usize,
        tasks_down: Size,
        /// How far the results of one batch are from those of the next.
        batch_rows: Size,
        batch_columns: Size,
        fetches_ahead: bool,
        left_stride: usize,
        left_at: Size,
        sums_at: Size,
    }
}

tiling! {
    pub struct Tiling {
        /// The most words of the inner index at a time.
        chunk,
        /// The most tiles of 32 rows in a task.
        tiles,
        /// Those in a task.
        panels,
    }
}

pub struct BlockProduct {
    multiplier: Multiplier,
    product: Gemm,
    right: Stored,
}

impl BlockProduct {
    fn columns(&self) -> usize {
        self.product.columns.as_usize().expect("weights are fixed")
    }

    fn is_cached(&self) -> bool {
        self.right.stored_steps * self.columns() <= CACHED_WORDS
    }
}

impl Method for BlockProduct {
    const NAME: &str = "blocks";
    type Tiling = Tiling;

    fn prepare(lowering: &mut Lowering, contraction: &Contraction) -> Result<Option<Self>> {
        let weights = &contraction.operands[1];
        let suits = weights.value.is_constant()
            && weights.quantized().is_none()
            && !weights.value.count().is(0);
        let multiplier = Multiplier::of(lowering.chip, contraction.format).filter(|_| suits);
        let Some(multiplier) = multiplier else { return Ok(None) };
        let product = Gemm::reading(lowering, contraction, multiplier.arithmetic())?;
        Ok(product.map(|product| {
            let Right::Panels(right, None) = &product.right else { unreachable!("no sign flips") };
            Self { multiplier, right: right.clone(), product }
        }))
    }

    fn tilings(&self) -> Vec<Tiling> {
        let mut all = Vec::new();
        for chunk in [288, 144, 576] {
            for panels in (1..=self.columns().div_ceil(PANEL)).take(8) {
                all.extend([16, 12, 8, 6, 4, 3, 2, 1].map(|tiles| Tiling { chunk, tiles, panels }));
            }
        }
        all
    }

    fn rows(&self) -> Size {
        self.product.rows.as_usize().unwrap_or(LIKELY_ROWS).into()
    }

    /// The number of threads is not known, so this adds up the work of several.
    fn cycles(&self, tiling: &Tiling, rows: usize) -> f64 {
        let tiles = rows.div_ceil(BLOCK_ROWS).max(1);
        let down = tiles.div_ceil(tiling.tiles);
        let across = self.columns().div_ceil(tiling.panels * PANEL);
        let tasks = self.product.batches.as_usize().unwrap_or(1) * down * across;
        let columns = self.columns().min(tiling.panels * PANEL) as f64;
        let tile = columns * self.multiplier.cycles() + BLOCK_ROWS as f64 * PACKING_CYCLES;
        let fetching = if self.is_cached() { 0.0 } else { columns * FETCHING_CYCLES };
        let step = tiles.div_ceil(down) as f64 * tile + fetching;
        let task = self.right.stored_steps as f64 * step + TASK_CYCLES;
        let work = |threads: usize| tasks.next_multiple_of(threads) as f64 * task;
        [2, 8, 8, 16].map(work).iter().sum()
    }

    fn emit(
        &self,
        lowering: &mut Lowering,
        contraction: &Contraction,
        band: &Band<Tiling>,
    ) -> Result<Variant> {
        let Tiling { chunk, tiles, panels } = band.tiling;
        let Gemm { batches, rows, columns, segments, run, left, arithmetic, .. } = &self.product;
        let steps = self.right.stored_steps;
        let chunk_steps = even_part(steps / BLOCK_STEPS, chunk / BLOCK_STEPS) * BLOCK_STEPS;
        let tasks_down = rows.ceiling_divide(BLOCK_ROWS).ceiling_divide(tiles);

        let mut kernel = lowering.chip.kernel(contraction.kind());
        self.multiplier.add_to(&mut kernel);
        add_results(&mut kernel, contraction, rows, columns);
        left.add_to(&mut kernel);
        kernel.add(self.right.clone());
        let [batch_rows, batch_columns] = self.product.batch_strides();
        let left_stride = packed_stride(chunk_steps);
        let kept_blocks = if chunk_steps < steps { tiles * panels } else { 1 };
        let mut scratch = Scratch::new();
        kernel.add(MainLoop {
            segments: *segments,
            run_bytes: run.as_usize().expect("weights are fixed") * arithmetic.left.width(),
            chunk_steps,
            task_panels: panels,
            tasks_down: tasks_down.clone(),
            batch_rows,
            batch_columns,
            fetches_ahead: !self.is_cached(),
            left_stride,
            left_at: scratch.take(BLOCK_ROWS * left_stride * WORD_BYTES),
            sums_at: scratch.take(kept_blocks * BLOCK_ROWS * PANEL * WORD_BYTES),
        });
        let tasks = batches * tasks_down * columns.ceiling_divide(panels * PANEL);
        Ok(Variant::new(kernel, tasks, 1).with_scratch(scratch.bytes))
    }
}
