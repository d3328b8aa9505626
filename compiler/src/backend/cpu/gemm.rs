//! Matrix products and convolutions as tiles of rows times panels of columns.

use super::operands::Arithmetic;
use super::packing::Right;
use super::tasks::Tasks;
use super::window::Window;
use super::{PANEL, POINTER_BYTES, Scratch, TILE_ROWS, WORD_BYTES, convolution, matmul};
use crate::backend::chip::Chip;
use crate::backend::method::{Band, Method, tiling};
use crate::backend::{Lowering, Result, Variant};
use crate::emit::{Kernel, template};
use crate::graph::{Operation, Size};
use crate::schedule::{Buffer, Contraction, View};
use migx_format::CpuLevel;

/// With no more rows than this, the right operand takes longer to read than to multiply.
pub const FEW_ROWS: usize = 3 * TILE_ROWS;
/// The most words of the inner index in a chunk, for few rows and for many. Short chunks stay in
/// the first-level cache; long ones save storing the sums and loading them again.
const SHORT_CHUNK: usize = 96;
const LONG_CHUNK: usize = 384;
/// A right operand of up to this many words stays in the second-level cache as a whole.
pub const CACHED_WORDS: usize = 1 << 16;
/// Room for the `Origin` of either kind of left operand.
const ORIGIN_BYTES: usize = 40;

template! {
    pub struct Rows for "cpu/rows.h" { left: View }
}

template! {
    struct MainLoop for "cpu/gemm.c" {
        /// In words.
        run: Size,
        segments: usize,
        chunk_segments: Size,
        chunk_steps: Size,
        /// How far the results of one batch are from those of the next.
        batch_rows: Size,
        batch_columns: Size,
        /// Whether each chunk of the right operand is unpacked into scratch memory.
        is_staged: bool,
        skips_padding: bool,
        first_sums: Option<Buffer>,
        origin_bytes: usize,
        sums_at: Size,
        origins_at: Size,
        pointers_at: Size,
        staged_at: Size,
    }
}

tiling! {
    pub struct Tiling {
        /// The most words of the inner index at a time.
        chunk,
        /// The most tiles in a task.
        tiles,
    }
}

pub enum Left {
    Rows(Rows),
    /// Its batches are groups, which follow each other's columns in the result and not their rows.
    Windows(Box<Window>),
}

pub struct Gemm {
    pub chip: Chip,
    pub arithmetic: Arithmetic,
    pub batches: Size,
    pub rows: Size,
    pub columns: Size,
    /// The inner index is this many runs, each of this many elements with their padding.
    pub segments: usize,
    pub run: Size,
    /// Whether to leave out runs that are padding in every row of a tile.
    pub skips_padding: bool,
    pub left: Left,
    pub right: Right,
}

impl Left {
    pub fn add_to(&self, kernel: &mut Kernel) {
        match self {
            Self::Rows(rows) => kernel.add(rows.clone()),
            Self::Windows(window) => kernel.add(Window::clone(window)),
        }
    }
}

impl Gemm {
    /// Brings the operands into the form that the arithmetic reads.
    pub fn reading(
        lowering: &mut Lowering,
        contraction: &Contraction,
        arithmetic: Arithmetic,
    ) -> Result<Option<Self>> {
        match contraction.node.operation {
            Operation::MatMul => matmul::prepare(lowering, contraction, arithmetic).map(Some),
            _ => convolution::prepare(lowering, contraction, arithmetic),
        }
    }

    /// The rows and the columns from the results of one batch to those of the next.
    pub fn batch_strides(&self) -> [Size; 2] {
        match self.left {
            Left::Rows(_) => [self.rows.clone(), 0.into()],
            Left::Windows(_) => [0.into(), self.columns.clone()],
        }
    }
}

impl Method for Gemm {
    const NAME: &str = "gemm";
    type Tiling = Tiling;

    fn prepare(lowering: &mut Lowering, contraction: &Contraction) -> Result<Option<Self>> {
        Self::reading(lowering, contraction, Arithmetic::of(lowering.chip, contraction))
    }

    fn tilings(&self) -> Vec<Tiling> {
        // A chunk and the next must fit the second-level cache, which is larger under AVX-512.
        let has_large_cache = self.chip.has_level(CpuLevel::X86V4);
        let likeliest = match self.rows.at_most(FEW_ROWS) {
            true => SHORT_CHUNK,
            false if has_large_cache && !self.right.is_staged() => 2 * LONG_CHUNK,
            false => LONG_CHUNK,
        };
        let chunks = [SHORT_CHUNK, 2 * SHORT_CHUNK, LONG_CHUNK, 2 * LONG_CHUNK];
        let all = [16, 8, 32].map(|tiles| chunks.map(|chunk| Tiling { chunk, tiles }));
        let mut all = all.concat();
        all.sort_by_key(|it| usize::from(it.chunk != likeliest) + usize::from(it.tiles != 16));
        all
    }

    fn emit(
        &self,
        _: &mut Lowering,
        contraction: &Contraction,
        band: &Band<Tiling>,
    ) -> Result<Variant> {
        let Tiling { chunk, tiles } = band.tiling;
        let run = self.run.floor_divide(self.arithmetic.in_word());
        let is_cached = (&run * self.segments * &self.columns).less_or_equal(CACHED_WORDS);
        // Short tiles need their own loops, unless the rows are few only when there are none.
        let has_few = self.rows.less_or_equal(FEW_ROWS);
        let has_many =
            has_few.is(0) || (FEW_ROWS + 1..=4096).any(|factor| self.rows.is_multiple_of(factor));
        let chunk_for_few = if has_many || has_few.is(1) { chunk } else { SHORT_CHUNK };
        let [(few_segments, few_steps), (segments, steps)] =
            [chunk_for_few, chunk].map(|most| match run.as_usize() {
                Some(run @ 1..) if run <= most => (even_part(self.segments, most / run), run),
                Some(run @ 1..) => (1, even_part(run.div_ceil(16), most / 16) * 16),
                _ => (1, most),
            });

        let mut kernel = self.chip.kernel(contraction.kind());
        kernel.add(self.arithmetic.vectors());
        let tasks = Tasks {
            batches: &self.batches,
            rows: &self.rows,
            columns: &self.columns,
            least_height: if has_many { TILE_ROWS - 1 } else { 1 },
            fetches_to_first_level: true,
            block_tiles: [5, tiles],
            group_tiles: is_cached.select(1, 48),
        };
        let tasks = tasks.add_to(&mut kernel, contraction);
        self.left.add_to(&mut kernel);
        let first_sums = self.right.add_to(&mut kernel);
        let [batch_rows, batch_columns] = self.batch_strides();
        let is_staged = self.right.is_staged();
        let mut scratch = Scratch::new();
        kernel.add(MainLoop {
            run,
            segments: self.segments,
            chunk_segments: has_few.select(few_segments, segments),
            chunk_steps: has_few.select(few_steps, steps),
            batch_rows,
            batch_columns,
            is_staged,
            skips_padding: self.skips_padding,
            first_sums,
            origin_bytes: ORIGIN_BYTES,
            sums_at: scratch.take(tiles * TILE_ROWS * PANEL * WORD_BYTES),
            origins_at: scratch.take(tiles * TILE_ROWS * ORIGIN_BYTES),
            pointers_at: scratch.take(segments.max(few_segments) * TILE_ROWS * POINTER_BYTES),
            staged_at: scratch.take(usize::from(is_staged) * chunk * PANEL * WORD_BYTES),
        });
        Ok(Variant::new(kernel, tasks, 1).with_scratch(scratch.bytes))
    }
}

/// The size of the fewest equal parts of `total` that are no larger than `most`.
pub fn even_part(total: usize, most: usize) -> usize {
    total.div_ceil(total.div_ceil(most))
}
