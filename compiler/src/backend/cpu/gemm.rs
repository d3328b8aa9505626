//! Launching `gemm.c`, for matrix products and convolutions alike.

use super::operands::Arithmetic;
use super::packing::Right;
use super::tasks::{Tasks, Tiles};
use super::{PANEL, TILE_ROWS};
use crate::graph::Size;
use crate::schedule::{Contraction, Kernel, Lowering, Result, Variant};
use migx_format::{CpuLevel, Target};

const RIGHT: &str = include_str!("../../../kernels/cpu/right.h");
const GEMM: &str = include_str!("../../../kernels/cpu/gemm.c");

/// With no more rows than this, the right operand takes longer to read than to multiply.
const FEW_ROWS: usize = 3 * TILE_ROWS;
/// The most words of the inner index in a chunk, for few rows and for many. Short chunks stay in
/// the first-level cache; long ones save storing the sums and loading them again.
const SHORT_CHUNK: usize = 96;
const LONG_CHUNK: usize = 384;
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
        // Short tiles need their own loops, unless the rows are few only when there are none.
        let has_few = self.rows.less_or_equal(FEW_ROWS);
        let has_many =
            has_few.is(0) || (FEW_ROWS + 1..=4096).any(|factor| self.rows.is_multiple_of(factor));
        let least_height = if has_many { TILE_ROWS - 1 } else { 1 };
        let tasks = tasks.include(&mut kernel, job, Tiles { least_height, fetches_ahead: true });

        let is_staged = self.right.is_staged(self.arithmetic);
        // A chunk and the next must fit the second-level cache, which is larger under AVX-512.
        let long = match lowering.target {
            Target::Cpu(CpuLevel::X86V4 | CpuLevel::X86V4Vnni) if !is_staged => 2 * LONG_CHUNK,
            _ => LONG_CHUNK,
        };
        let short = if has_many { long } else { SHORT_CHUNK };
        let [(short_segments, short_steps), (segments, steps)] =
            [short, long].map(|most| match run.as_usize() {
                Some(run @ 1..) if run <= most => (even_part(self.segments, most / run), run),
                Some(run @ 1..) => (1, even_part(run.div_ceil(16), most / 16) * 16),
                _ => (1, most),
            });
        kernel.size("RUN", &run);
        kernel.define("SEGMENTS", self.segments);
        kernel.size("CHUNK_SEGMENTS", &has_few.select(short_segments, segments));
        kernel.size("CHUNK_STEPS", &has_few.select(short_steps, steps));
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
        let staged = if is_staged { long * PANEL * 4 } else { 0 };
        let bytes = block_tiles[1] * TILE_ROWS * (PANEL * 4 + 32) + segments * TILE_ROWS * 8;
        lowering.launch(vec![Variant {
            scratch_bytes: (bytes + staged + 128).into(),
            ..Variant::new(kernel, tasks, 1)
        }])
    }
}

/// The size of the fewest equal parts of `total` that are no larger than `most`.
fn even_part(total: usize, most: usize) -> usize {
    total.div_ceil(total.div_ceil(most))
}
