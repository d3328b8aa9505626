//! Launching `gemm.c`, for matrix products and convolutions alike.

use super::operands::Arithmetic;
use super::packing::Right;
use super::tasks::{Tasks, Tiles};
use super::{PANEL, TILE_ROWS};
use crate::graph::Size;
use crate::schedule::{Contraction, Kernel, Lowering, Result, Variant};

const RIGHT: &str = include_str!("../../../kernels/cpu/right.h");
const GEMM: &str = include_str!("../../../kernels/cpu/gemm.c");

/// With no more rows than this, the right operand takes longer to read than to multiply.
const FEW_ROWS: usize = 3 * TILE_ROWS;
/// A right operand of up to this many words stays in the second-level cache as a whole.
const CACHED_WORDS: usize = 1 << 16;

pub struct Gemm<'a> {
    pub kind: &'static str,
    pub arithmetic: Arithmetic,
    /// Matrices of a batch follow each other's rows in the result, groups each other's columns.
    pub batches: Size,
    pub are_groups: bool,
    pub rows: Size,
    pub columns: Size,
    /// The inner index is this many runs, each of this many elements with their padding.
    pub segments: usize,
    pub run: Size,
    pub right: Right<'a>,
    /// Adds the `locate` and `source` of the left operand.
    pub left: &'a dyn Fn(&mut Kernel),
}

impl Gemm<'_> {
    pub fn launch(&self, lowering: &Lowering, job: &Contraction) -> Result<()> {
        let is_staged = self.right.is_staged(self.arithmetic);
        let mut variants = Vec::new();
        // A variant is worth its compilation unless the rows are few only when there are none.
        let has_few = self.rows.less_or_equal(FEW_ROWS);
        if !(FEW_ROWS + 1..=4096).any(|factor| self.rows.is_multiple_of(factor)) && !has_few.is(0) {
            let tiles = Tiles { least_height: 1, prefetches: 4 };
            let chunk = if is_staged { 64 } else { 64 };
            variants.push(Variant {
                guard: has_few.clone(),
                ..self.variant(lowering, job, tiles, chunk)
            });
        }
        if variants.is_empty() || !has_few.is(1) {
            let tiles = Tiles { least_height: TILE_ROWS - 1, prefetches: 1 };
            variants.push(self.variant(lowering, job, tiles, 384));
        }
        lowering.launch(variants)
    }

    /// `chunk` is the most words of the inner index that are taken at once.
    fn variant<'k>(
        &self,
        lowering: &'k Lowering,
        job: &Contraction,
        tiles: Tiles,
        chunk: usize,
    ) -> Variant<'k> {
        let mut kernel = lowering.kernel(self.kind);
        self.arithmetic.define(&mut kernel);
        let run = self.run.floor_divide(self.arithmetic.in_word());
        let is_cached = (&run * self.segments * &self.columns).less_or_equal(CACHED_WORDS);
        let block_tiles = [5, 16];
        let tasks = Tasks {
            batches: &self.batches,
            rows: &self.rows,
            columns: &self.columns,
            block_tiles,
            group_tiles: is_cached.select(1, 48),
        };
        let tasks = tasks.include(&mut kernel, job, tiles);

        let (chunk_segments, chunk_steps) = match run.as_usize() {
            Some(run @ 1..) if run <= chunk => (even_part(self.segments, chunk / run), run),
            Some(run @ 1..) => (1, even_part(run.div_ceil(16), chunk / 16) * 16),
            _ => (1, chunk),
        };
        kernel.size("RUN", &run);
        kernel.define("SEGMENTS", self.segments);
        kernel.define("CHUNK_SEGMENTS", chunk_segments);
        kernel.define("CHUNK_STEPS", chunk_steps);
        let zero = Size::from(0);
        kernel.size("BATCH_ROWS", if self.are_groups { &zero } else { &self.rows });
        kernel.size("BATCH_COLUMNS", if self.are_groups { &self.columns } else { &zero });
        (self.left)(&mut kernel);
        self.right.define(
            &mut kernel,
            self.arithmetic,
            [&self.batches, &(&self.run * self.segments)],
        );
        kernel.include(RIGHT);
        kernel.include(GEMM);

        // The sums and an origin for each row, the pointers of a tile, and the staged chunk.
        let staged = if self.right.is_staged(self.arithmetic) { chunk * PANEL * 4 } else { 0 };
        let bytes = block_tiles[1] * TILE_ROWS * (PANEL * 4 + 32) + chunk_segments * TILE_ROWS * 8;
        Variant { scratch_bytes: (bytes + staged + 128).into(), ..Variant::new(kernel, tasks, 1) }
    }
}

/// The size of the fewest equal parts of `total` that are no larger than `most`.
fn even_part(total: usize, most: usize) -> usize {
    total.div_ceil(total.div_ceil(most))
}
