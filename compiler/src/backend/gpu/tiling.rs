//! The shapes of blocks, and a model of their cost to choose by.

use super::Job;
use super::chip::{Chip, Family, Unit};
use super::format::{CHUNK_BYTES, Format};
use crate::schedule::Kernel;

/// The rows and columns of a tile, in every family.
pub const TILE: usize = 16;

/// The part of a result that one block computes, and the grid of warps that share it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub rows: usize,
    pub columns: usize,
    pub warps_down: usize,
    pub warps_across: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    pub block: Block,
    /// The chunks of each row in one stage.
    pub depth_chunks: usize,
    pub stages: usize,
    /// The blocks that share the depth.
    pub splits: usize,
}

pub struct Problem {
    pub batches: usize,
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    pub may_split: bool,
}

impl Block {
    pub fn warps(&self) -> usize {
        self.warps_down * self.warps_across
    }

    /// Adds the tile primitives. Results reuse the `operand_bytes` of shared memory that the
    /// template has for its operands; returns the bytes that do for both.
    pub fn bind(&self, job: Job, kernel: &mut Kernel, operand_bytes: usize) -> usize {
        let result_bytes = |rows: usize| rows * (self.columns + 8) * size_of::<f32>();
        let mut pass_rows = self.rows;
        while result_bytes(pass_rows) > operand_bytes && pass_rows > self.warps_down * TILE {
            pass_rows /= 2;
        }
        kernel.define("BLOCK_ROWS", self.rows);
        kernel.define("BLOCK_COLUMNS", self.columns);
        kernel.define("WARPS_DOWN", self.warps_down);
        kernel.define("WARPS_ACROSS", self.warps_across);
        kernel.define("PASS_ROWS", pass_rows);
        job.chip.unit(job.format).sources().into_iter().for_each(|source| kernel.include(source));
        operand_bytes.max(result_bytes(pass_rows))
    }
}

/// Rows, columns, warps down and across, chunks in a stage, and stages. None of these spills
/// registers.
fn candidates(family: Family, unit: Unit) -> Vec<[usize; 6]> {
    // AMD chips copy through registers, and so have two stages.
    let stages = |on_nvidia| if family == Family::Nvidia { on_nvidia } else { 2 };
    // RDNA's waves have half the lanes of CDNA's, so a block needs more of them or less to copy.
    let (warps, chunks) = if family == Family::Rdna { (4, 8) } else { (2, 16) };
    match unit {
        Unit::Fma => vec![
            [128, 64, warps, 2, 4, stages(3)],
            [64, 64, 2, 2, 4, stages(4)],
            [128, 16, 4, 1, 4, stages(3)],
            [32, 32, 2, 2, 8, stages(4)],
            [16, 64, 1, 4, 8, stages(4)],
        ],
        Unit::Mma => vec![
            [128, 128, 2, 2, 4, 4],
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
    }
}

// In cycles of one processor. They differ little enough between chips for choosing tiles.
const MEMORY_LATENCY: f64 = 700.0;
const CACHE_BYTES_PER_CYCLE: f64 = 40.0;
const SHARED_BYTES_PER_CYCLE: f64 = 128.0;
/// For the barrier and the loads that a stage begins with, if no other block hides them.
const STAGE_OVERHEAD: f64 = 90.0;
const JOIN_LATENCY: f64 = 2800.0;

impl Tiling {
    pub fn best(chip: &Chip, format: Format, problem: &Problem) -> Self {
        let splits: &[usize] = if problem.may_split { &[1, 2, 3, 4, 6, 8, 16, 32] } else { &[1] };
        let tilings = candidates(chip.family, chip.unit(format)).into_iter().flat_map(|figures| {
            let [rows, columns, warps_down, warps_across, depth_chunks, stages] = figures;
            let block = Block { rows, columns, warps_down, warps_across };
            splits.iter().map(move |&splits| Self { block, depth_chunks, stages, splits })
        });
        let cycles = |tiling: &Self| tiling.cycles(chip, format, problem);
        tilings.min_by(|a, b| cycles(a).total_cmp(&cycles(b))).expect("there are candidates")
    }

    pub fn stage_bytes(&self) -> usize {
        (self.block.rows + self.block.columns) * self.depth_chunks * CHUNK_BYTES
    }

    /// The blocks that a processor holds at once.
    fn resident(&self, chip: &Chip) -> usize {
        let threads = self.block.warps() * chip.lanes();
        let registers = self.block.rows * self.block.columns * 3 / 2 + 64 * threads;
        let register_file = if chip.is_nvidia() { 1 << 16 } else { 1 << 17 };
        let by_memory = chip.processor_shared_bytes / (self.stage_bytes() * self.stages);
        by_memory.min(register_file / registers).max(1)
    }

    /// An estimate of the time of the busiest processor.
    fn cycles(&self, chip: &Chip, format: Format, problem: &Problem) -> f64 {
        let Block { rows, columns, warps_down, warps_across } = self.block;
        let stage_depth = self.depth_chunks * format.chunk();
        let slices = problem.depth.div_ceil(stage_depth).div_ceil(self.splits) as f64;
        let blocks =
            [problem.batches, problem.rows.div_ceil(rows), problem.columns.div_ceil(columns)]
                .into_iter()
                .fold(self.splits, usize::saturating_mul);
        let own_blocks = blocks.div_ceil(chip.processors).max(1);
        let rounds = own_blocks.div_ceil(self.resident(chip)) as f64;

        let arithmetic = (rows * columns * stage_depth) as f64 / chip.rate(format) as f64;
        let read_rows = rows * warps_across + columns * warps_down;
        let shared_bytes = read_rows * self.depth_chunks * CHUNK_BYTES + self.stage_bytes();
        let shared = shared_bytes as f64 / SHARED_BYTES_PER_CYCLE;
        let cache = self.stage_bytes() as f64 / CACHE_BYTES_PER_CYCLE;
        // The three overlap, but not perfectly.
        let slice = 0.75 * arithmetic.max(shared).max(cache) + 0.25 * (arithmetic + shared + cache);
        let results = (rows * columns * size_of::<f32>()) as f64 / CACHE_BYTES_PER_CYCLE;
        let busy = own_blocks as f64 * (slices * slice + results * self.splits.min(3) as f64 / 2.0);

        let stall = (MEMORY_LATENCY / (self.stages - 1) as f64 - busy / rounds / slices.max(1.0))
            .max(STAGE_OVERHEAD / (own_blocks as f64 / rounds));
        let join = if self.splits > 1 { JOIN_LATENCY + self.splits as f64 * results } else { 0.0 };
        busy + rounds * (slices * stall + MEMORY_LATENCY) + join
    }
}
