//! The variants of the tiled product.

use super::tiling::{Problem, Tiling};
use super::{Product, epilogue, source};
use crate::graph::{Operation, Size};
use crate::schedule::Variant;

/// For dynamic sizes: the most rows of all batches that each variant takes, and the number that
/// its tiles are chosen for.
const BANDS: [(usize, usize); 4] = [(64, 32), (256, 128), (2048, 1024), (usize::MAX, 16384)];
/// Stands for any other size that is not known.
const LIKELY_SIZE: usize = 256;

impl<'j> Product<'j, '_> {
    /// Variants of which one takes any size.
    pub fn tile_variants(&self) -> Vec<Variant<'j>> {
        if self.rows.at_most(super::few_rows::MOST_ROWS) && self.windows.is_none() {
            return Vec::new();
        }
        let all_rows = &self.batches * &self.rows;
        let bands = match all_rows.as_usize() {
            Some(rows) => vec![(usize::MAX, rows)],
            None => {
                let least = all_rows.content() as usize;
                let possible = BANDS.into_iter().filter(|(most, _)| *most >= least);
                possible.map(|(most, likely)| (most, likely.max(least))).collect()
            }
        };
        let mut choices: Vec<(usize, Tiling)> = Vec::new();
        for (most, likely) in bands {
            let tiling = self.choose(likely, most != usize::MAX || all_rows.as_usize().is_some());
            choices.pop_if(|(_, earlier)| *earlier == tiling);
            choices.push((most, tiling));
        }
        choices.into_iter().map(|(most, tiling)| self.tile_variant(&tiling, most)).collect()
    }

    fn choose(&self, all_rows: usize, has_bound: bool) -> Tiling {
        let likely = |size: &Size| size.as_usize().unwrap_or(LIKELY_SIZE);
        let rows = match self.batches.as_usize() {
            Some(batches) => all_rows.div_ceil(batches.max(1)),
            None => likely(&self.rows).min(all_rows),
        };
        // Each block of the result has a counter, and their number is fixed.
        let is_fixed = [&self.batches, &self.columns].iter().all(|size| size.as_usize().is_some());
        let problem = Problem {
            batches: all_rows.div_ceil(rows.max(1)),
            rows,
            columns: likely(&self.columns),
            depth: likely(&self.depth),
            may_split: has_bound && is_fixed,
        };
        Tiling::best(self.job.chip, self.job.format, &problem)
    }

    fn tile_variant(&self, tiling: &Tiling, most_rows: usize) -> Variant<'j> {
        let (job, block) = (self.job, &tiling.block);
        let guard = match most_rows {
            usize::MAX => 1.into(),
            most => (&self.batches * &self.rows).less_or_equal(most),
        };
        let blocks_for = |rows: &Size| {
            &self.batches
                * rows.ceiling_divide(block.rows)
                * self.columns.ceiling_divide(block.columns)
        };
        let threads = block.warps() * job.chip.lanes();
        let is_convolution = matches!(job.contraction.node.operation, Operation::Convolution(_));
        let mut kernel = job.kernel(if is_convolution { "convolution" } else { "matmul" }, threads);
        let shared_bytes = block.bind(job, &mut kernel, tiling.stage_bytes() * tiling.stages);
        kernel.define("DEPTH_CHUNKS", tiling.depth_chunks);
        kernel.define("STAGES", tiling.stages);
        kernel.define("SPLITS", tiling.splits);
        self.bind(&mut kernel, &self.right);
        self.windows.iter().for_each(|windows| windows.bind(&mut kernel, &self.rows));
        let blocks = blocks_for(&self.rows) * tiling.splits;
        if tiling.splits > 1 {
            let most = blocks_for(&self.rows.as_usize().unwrap_or(most_rows).into());
            let counters = most.as_usize().expect("only fixed batches and columns are split");
            let sums = &blocks * (block.rows * block.columns) * &guard;
            kernel.output("PARTS", &job.lowering.scratch(job.contraction.accumulator_type(), sums));
            kernel.output("COUNTERS", &job.lowering.counters(counters));
            kernel.include(source!("last_block.h"));
        }
        epilogue::generate(job, &mut kernel, self.result_shape(), 8, |at| self.result_place(at));
        kernel.include(source!("matmul.cu"));
        Variant {
            scratch_bytes: shared_bytes.into(),
            ..job.variant(kernel, guard, blocks, threads)
        }
    }
}
