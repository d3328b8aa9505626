//! Products and convolutions on tiles.

use super::multiplier::Unit;
use super::tiling::{Problem, Tiling};
use super::{Product, Right};
use crate::backend::method::{Band, Method};
use crate::backend::{Lowering, Result, Variant, epilogue};
use crate::emit::{Written, source, template};
use crate::graph::{ElementType, Size};
use crate::schedule::{Contraction, View};

/// Stands for a size that is not known, other than the rows.
const LIKELY_SIZE: usize = 256;

template! {
    /// The memory through which blocks join their parts of one result.
    pub struct Joining for "gpu/last_block.h" { parts: Written, counters: Written }
}

template! {
    struct Rows for "gpu/right/rows.h" { right: View }
}

template! {
    struct MainLoop for "gpu/matmul.cu" {
        left: View,
        right_is_weight: bool,
        is_batched: bool,
        has_windows: bool,
        has_prologue: bool,
        rows: Size,
        columns: Size,
        depth: Size,
        depth_chunks: usize,
        stages: usize,
        splits: usize,
        chiplets: usize,
        /// The size of the grid, if there are several chiplets.
        blocks: Option<Size>,
    }
}

impl Joining {
    pub fn new(
        lowering: &mut Lowering,
        element: ElementType,
        elements: Size,
        results: usize,
    ) -> Result<Self> {
        let parts = Written(lowering.temporary(element, elements)?);
        Ok(Self { parts, counters: Written(lowering.counters(results)) })
    }
}

pub struct TiledProduct(Product);

impl TiledProduct {
    fn problem_with(&self, all_rows: usize) -> Problem {
        let Product { multiplier, batches, rows, columns, depth, .. } = &self.0;
        let likely = |size: &Size| size.as_usize().unwrap_or(LIKELY_SIZE);
        let rows = match batches.as_usize() {
            Some(batches) => all_rows.div_ceil(batches.max(1)),
            None => likely(rows).min(all_rows),
        };
        Problem {
            multiplier: *multiplier,
            batches: all_rows.div_ceil(rows.max(1)),
            rows,
            columns: likely(columns),
            depth: likely(depth),
            has_prologue: self.0.prologue.is_some(),
        }
    }
}

impl Method for TiledProduct {
    const NAME: &str = "tiles";
    type Tiling = Tiling;

    fn prepare(lowering: &mut Lowering, contraction: &Contraction) -> Result<Option<Self>> {
        Ok(Product::with_prologue(lowering, contraction)?.map(Self))
    }

    fn tilings(&self) -> Vec<Tiling> {
        // Each block of the result has a counter, and their number is fixed.
        let may_split = [&self.0.batches, &self.0.columns].iter().all(|it| it.as_usize().is_some());
        let code_bytes = match &self.0.right {
            Right::Codes(codes) if self.0.multiplier.takes_fragments() => {
                Some(codes.column_bytes())
            }
            _ => None,
        };
        Tiling::all(
            self.0.multiplier,
            code_bytes,
            self.0.scattered_rows().is_none() && self.0.prologue.is_none(),
            if may_split { &[1, 2, 3, 4, 6, 8, 16, 32] } else { &[1] },
        )
    }

    fn rows(&self) -> Size {
        &self.0.batches * &self.0.rows
    }

    fn cycles(&self, tiling: &Tiling, rows: usize) -> f64 {
        tiling.cycles(&self.problem_with(rows))
    }

    fn is_saturated(&self, tiling: &Tiling, rows: usize) -> bool {
        tiling.splits == 1
            && tiling.rounds(&self.problem_with(rows), self.0.multiplier.gpu.processors) >= 8
    }

    fn emit(
        &self,
        lowering: &mut Lowering,
        contraction: &Contraction,
        band: &Band<Tiling>,
    ) -> Result<Variant> {
        let Product { multiplier, batches, rows, columns, .. } = &self.0;
        let Tiling { tile, depth_chunks, stages, splits, .. } = band.tiling;
        // Stages that would never be filled only keep other blocks away.
        let slices = self.0.depth.ceiling_divide(depth_chunks * multiplier.chunk());
        let stages = slices.as_usize().map_or(stages, |slices| (slices + 1).clamp(2, stages));
        let results = |rows: &Size| {
            batches * rows.ceiling_divide(tile.rows) * columns.ceiling_divide(tile.columns)
        };
        let threads = tile.warps() * multiplier.gpu.warp_size();
        let kernel = lowering.chip.kernel(contraction.kind());
        let operand_bytes = band.tiling.stage_bytes() * stages;
        let may_permute = self.0.right.view().is_some() && multiplier.unit() == Unit::Mma;
        let run =
            epilogue::vector_width(contraction, columns, if may_permute { tile.run() } else { 8 });
        let mut kernel = self.0.kernel(kernel, contraction, threads, run);
        let shared_bytes = match may_permute {
            true => tile.add_permuting(&mut kernel, multiplier.unit(), operand_bytes, run),
            false => tile.add_to(&mut kernel, multiplier.unit(), operand_bytes),
        };
        self.0.prologue.iter().for_each(|it| it.add_to(&mut kernel, multiplier.chunk()));
        self.0.scattered_rows().iter().for_each(|windows| windows.add_to(&mut kernel, rows));

        let most_rows = rows.as_usize().or(band.most_rows).filter(|_| splits > 1);
        let splits = most_rows.map_or(1, |_| splits);
        let blocks = results(rows) * splits;
        if let Some(most_rows) = most_rows {
            let counters = results(&most_rows.into()).as_usize().expect("the rest is fixed");
            let sums = &blocks * (tile.rows * tile.columns) * &band.guard;
            kernel.add(Joining::new(lowering, contraction.sum_type(), sums, counters)?);
        }
        match &self.0.right {
            Right::Rows(view) => kernel.add(Rows { right: view.clone() }),
            _ if multiplier.takes_fragments() => kernel.include(source!("gpu/right/fragments.h")),
            _ => kernel.include(source!("gpu/right/unpacked.h")),
        }
        kernel.add(MainLoop {
            left: self.0.left.clone(),
            right_is_weight: self.0.has_packed_weights(),
            is_batched: !batches.is(1),
            has_windows: self.0.scattered_rows().is_some(),
            has_prologue: self.0.prologue.is_some(),
            rows: rows.clone(),
            columns: columns.clone(),
            depth: self.0.depth.clone(),
            depth_chunks,
            stages,
            splits,
            chiplets: multiplier.gpu.chiplets,
            blocks: (multiplier.gpu.chiplets > 1).then(|| blocks.clone()),
        });
        Ok(Variant::new(kernel, blocks, threads).with_scratch(shared_bytes))
    }
}
