//! The shapes of blocks, and a model of their cost to choose by.

use super::multiplier::Unit;
use super::{CHUNK_BYTES, Multiplier, prologue};
use crate::backend::chip::Family;
use crate::emit::{Kernel, source, template};
use std::fmt;

/// The rows and columns of a tile, in every family.
pub const TILE: usize = 16;

template! {
    struct Results for "gpu/tiles/results.h" {
        block_rows: usize,
        block_columns: usize,
        warps_down: usize,
        warps_across: usize,
        /// All that the block has, which its layout must fit.
        shared_bytes: usize,
    }
}

template! {
    struct Staged for "gpu/tiles/staged.h" {
        /// The rows of results that fit in shared memory at once.
        pass_rows: usize,
    }
}

/// The part of a result that one block computes, and the grid of warps that share it.
#[derive(Clone, Copy)]
pub struct BlockTile {
    pub rows: usize,
    pub columns: usize,
    pub warps_down: usize,
    pub warps_across: usize,
}

#[derive(Clone, Copy)]
pub struct Tiling {
    pub tile: BlockTile,
    /// The chunks of each row in one stage.
    pub depth_chunks: usize,
    pub stages: usize,
    /// The bytes of each column of the right operand in one stage.
    pub column_bytes: usize,
    /// The blocks that share the depth.
    pub splits: usize,
}

pub struct Problem {
    pub multiplier: Multiplier,
    pub batches: usize,
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    pub has_prologue: bool,
}

impl BlockTile {
    pub fn warps(&self) -> usize {
        self.warps_down * self.warps_across
    }

    /// The most adjacent columns that an epilogue should take.
    pub fn run(&self) -> usize {
        if (self.columns / self.warps_across).is_multiple_of(2 * TILE) { 8 } else { 4 }
    }

    /// Adds the tile primitives, for a template that has `operand_bytes` of shared memory and copies
    /// its right operand by `column_of_row`. Its epilogue takes `run` columns. Returns the bytes that
    /// a block needs.
    pub fn add_permuting(
        &self,
        kernel: &mut Kernel,
        unit: Unit,
        operand_bytes: usize,
        run: usize,
    ) -> usize {
        if unit != Unit::Mma || run < 4 || run > self.run() {
            return self.add_to(kernel, unit, operand_bytes);
        }
        self.add_tiles(kernel, unit, operand_bytes);
        kernel.include(source!("gpu/tiles/direct.h"));
        operand_bytes
    }

    /// The same for any template. Results reuse the shared memory of its operands.
    pub fn add_to(&self, kernel: &mut Kernel, unit: Unit, operand_bytes: usize) -> usize {
        let result_bytes = |rows: usize| rows * (self.columns + 8) * size_of::<f32>();
        let row_tiles = self.rows / TILE / self.warps_down;
        let mut passes = (1..row_tiles).filter(|passes| row_tiles.is_multiple_of(*passes));
        let passes = passes.find(|passes| result_bytes(self.rows / passes) <= operand_bytes);
        let pass_rows = self.rows / passes.unwrap_or(row_tiles);
        let shared_bytes = operand_bytes.max(result_bytes(pass_rows));
        self.add_tiles(kernel, unit, shared_bytes);
        kernel.add(Staged { pass_rows });
        shared_bytes
    }

    fn add_tiles(&self, kernel: &mut Kernel, unit: Unit, shared_bytes: usize) {
        let Self { rows: block_rows, columns: block_columns, warps_down, warps_across } = *self;
        kernel.include(source!("gpu/tiles/shared.h"));
        kernel.include(unit.source());
        kernel.add(Results { block_rows, block_columns, warps_down, warps_across, shared_bytes });
    }
}

/// Rows, columns, warps down and across, chunks in a stage, and stages. None of these spills
/// registers.
fn candidates(multiplier: Multiplier, is_plain: bool) -> Vec<[usize; 6]> {
    let (family, unit) = (multiplier.gpu.family, multiplier.unit());
    // RDNA's waves have half the lanes of CDNA's, so a block needs more of them or less to copy.
    let (warps, chunks) = if family == Family::Rdna { (4, 8) } else { (2, 16) };
    // Whole cache lines come faster, but windows, prologues and Turing's copies lack the registers.
    let [large_chunks, large_stages] =
        if is_plain && multiplier.gpu.copies_by_itself { [8, 3] } else { [4, 4] };
    let mut all = match unit {
        Unit::Fma => vec![
            [128, 64, warps, 2, 4, 3],
            [64, 64, 2, 2, 4, 4],
            [128, 16, 4, 1, 4, 3],
            [32, 32, 2, 2, 8, 4],
            [16, 64, 1, 4, 8, 4],
        ],
        Unit::Mma => vec![
            [128, 128, 2, 2, large_chunks, large_stages],
            [96, 128, 2, 2, 8, 3],
            [128, 64, 2, 2, 4, 4],
            [128, 32, 4, 1, 4, 4],
            [64, 64, 2, 2, 8, 3],
            [64, 32, 2, 2, 8, 6],
            [32, 32, 2, 2, 16, 4],
            [16, 32, 1, 2, 16, 4],
        ],
        Unit::Mfma | Unit::Wmma => vec![
            [128, 128, 2, warps, 4, 2],
            [128, 64, 2, 2, 4, 2],
            [128, 32, 4, 1, 4, 2],
            [64, 64, 2, 2, 8, 2],
            [32, 32, 2, 2, 16, 2],
            [16, 64, 1, 4, chunks, 2],
        ],
    };
    // CDNA has twice the registers.
    if unit == Unit::Mfma {
        all.push([256, 128, 2, 2, 4, 2]);
        all.extend((!multiplier.gpu.has_split_registers).then_some([256, 256, 4, 2, 4, 2]));
    }
    all
}

/// The same where each warp unpacks its own weights, so that tall parts for a warp save work.
const CANDIDATES_FOR_FRAGMENTS: [[usize; 6]; 4] =
    [[128, 128, 2, 4, 8, 4], [64, 128, 1, 4, 8, 4], [64, 64, 1, 4, 8, 4], [32, 64, 1, 4, 8, 6]];

// In cycles of one processor. They differ little enough between chips for choosing tiles.
pub(super) const MEMORY_LATENCY: f64 = 700.0;
pub(super) const CACHE_BYTES_PER_CYCLE: f64 = 40.0;
pub(super) const SHARED_BYTES_PER_CYCLE: f64 = 128.0;
/// For the barrier and the loads that a stage begins with, if no other block hides them.
const STAGE_OVERHEAD: f64 = 90.0;
/// For a stage that takes only half of each cache line.
const HALF_LINE_SLOWDOWN: f64 = 1.3;
const JOIN_LATENCY: f64 = 2800.0;
/// If a processor has more of the parts of split sums, they go to memory and come back.
const CACHED_PART_BYTES: f64 = 96.0 * 1024.0;
const MEMORY_BYTES_PER_CYCLE: f64 = 12.0;

/// The cycles of a stage, from those of its three parts. They overlap, but not perfectly.
pub(super) fn overlapped(arithmetic: f64, shared: f64, cache: f64) -> f64 {
    0.75 * arithmetic.max(shared).max(cache) + 0.25 * (arithmetic + shared + cache)
}

impl Tiling {
    /// `code_bytes` are those of a column in a stage, if that holds quantised weights as they are.
    /// A plain product has no windows and no prologue.
    pub fn all(
        multiplier: Multiplier,
        code_bytes: Option<usize>,
        is_plain: bool,
        splits: &[usize],
    ) -> Vec<Self> {
        let with_splits = |figures: [usize; 6]| {
            let [rows, columns, warps_down, warps_across, depth_chunks, stages] = figures;
            let tile = BlockTile { rows, columns, warps_down, warps_across };
            let column_bytes = code_bytes.unwrap_or(depth_chunks * CHUNK_BYTES);
            let mut tiling = Self { tile, depth_chunks, stages, column_bytes, splits: 1 };
            // Copies through registers are under way one at a time.
            let most_stages = if multiplier.gpu.copies_by_itself { stages } else { 2 };
            tiling.stages = most_stages.min(multiplier.gpu.shared_bytes / tiling.stage_bytes());
            splits.iter().map(move |&splits| Self { splits, ..tiling })
        };
        let all = match code_bytes {
            Some(_) => CANDIDATES_FOR_FRAGMENTS.into(),
            None => candidates(multiplier, is_plain),
        };
        all.into_iter().flat_map(with_splits).collect()
    }

    /// Stages start on whole rows of banks.
    pub fn stage_bytes(&self) -> usize {
        let right = (self.tile.columns * self.column_bytes).next_multiple_of(8 * CHUNK_BYTES);
        self.tile.rows * self.depth_chunks * CHUNK_BYTES + right
    }

    /// The blocks that the busiest of so many processors computes.
    fn own_blocks(&self, problem: &Problem, processors: usize) -> usize {
        let down = problem.rows.div_ceil(self.tile.rows);
        let across = problem.columns.div_ceil(self.tile.columns);
        let blocks =
            [problem.batches, down, across].into_iter().fold(self.splits, usize::saturating_mul);
        blocks.div_ceil(processors).max(1)
    }

    /// How often that processor is filled with as many blocks as it holds.
    pub fn rounds(&self, problem: &Problem, processors: usize) -> usize {
        let gpu = problem.multiplier.gpu;
        let threads = self.tile.warps() * gpu.warp_size();
        let registers = self.tile.rows * self.tile.columns * 3 / 2 + 64 * threads;
        let register_file = if gpu.is_nvidia() { 1 << 16 } else { 1 << 17 };
        let by_memory = gpu.processor_shared_bytes / (self.stage_bytes() * self.stages);
        self.own_blocks(problem, processors)
            .div_ceil(by_memory.min(register_file / registers).max(1))
    }

    /// An estimate of the time. The cards that run one target's code differ in their processors, so
    /// a tiling should not hang on filling one number of them exactly.
    pub fn cycles(&self, problem: &Problem) -> f64 {
        let usual = problem.multiplier.gpu.processors;
        let cards = [usual - usual / 5, usual, usual + usual / 5];
        cards.iter().map(|&processors| self.cycles_on(problem, processors)).sum::<f64>() / 3.0
    }

    fn cycles_on(&self, problem: &Problem, processors: usize) -> f64 {
        let BlockTile { rows, columns, warps_down, warps_across } = self.tile;
        let stage_depth = self.depth_chunks * problem.multiplier.chunk();
        let slices = problem.depth.div_ceil(stage_depth).div_ceil(self.splits) as f64;
        let own_blocks = self.own_blocks(problem, processors) as f64;
        let rounds = self.rounds(problem, processors) as f64;

        let arithmetic = (rows * columns * stage_depth) as f64 / problem.multiplier.rate() as f64;
        let left_bytes = rows * warps_across * self.depth_chunks * CHUNK_BYTES;
        let shared_bytes =
            left_bytes + columns * warps_down * self.column_bytes + self.stage_bytes();
        let shared = shared_bytes as f64 / SHARED_BYTES_PER_CYCLE;
        let takes_half_lines = problem.multiplier.unit() == Unit::Mma && self.depth_chunks < 8;
        let slowdown = if takes_half_lines { HALF_LINE_SLOWDOWN } else { 1.0 };
        let cache = slowdown * self.stage_bytes() as f64 / CACHE_BYTES_PER_CYCLE;
        let chunks = if problem.has_prologue { rows * self.depth_chunks } else { 0 };
        let slice = (chunks * prologue::INSTRUCTIONS) as f64
            / problem.multiplier.gpu.float_rate.max(128) as f64
            + overlapped(arithmetic, shared, cache);
        let results = (rows * columns * size_of::<f32>()) as f64 / CACHE_BYTES_PER_CYCLE;
        let busy = own_blocks * (slices * slice + results * self.splits.min(3) as f64 / 2.0);

        // A warp that loads ahead has the products of a long step to do meanwhile.
        let hidden = if problem.multiplier.unit() == Unit::Mma { arithmetic / 8.0 } else { 0.0 };
        let stall = (MEMORY_LATENCY / (self.stages - 1) as f64 - busy / rounds / slices.max(1.0))
            .max((STAGE_OVERHEAD - hidden).max(0.0) / (own_blocks / rounds));
        let mut join =
            if self.splits > 1 { JOIN_LATENCY + self.splits as f64 * results } else { 0.0 };
        let own_parts = own_blocks * (rows * columns * size_of::<f32>()) as f64;
        if self.splits > 1 && own_parts > CACHED_PART_BYTES && problem.multiplier.gpu.chiplets == 1
        {
            join += 2.0 * own_parts / MEMORY_BYTES_PER_CYCLE;
        }
        // Chiplets share no cache, so every block that joins others writes its own back to memory.
        let joins = if problem.multiplier.gpu.chiplets > 1 { own_blocks } else { 1.0 };
        busy + rounds * (slices * stall + MEMORY_LATENCY) + joins * join
    }
}

/// The text of tuning files. No two candidates of a chip have the same tile.
impl fmt::Display for Tiling {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}x{} split={}", self.tile.rows, self.tile.columns, self.splits)
    }
}
