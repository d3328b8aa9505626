//! The ways to cut a product into tiles, and what each needs of a multiprocessor.
//! kernels/hopper/product_tiles.h explains the terms.

use super::finishing::Ending;
use super::{BARRIER_BYTES, MULTIPROCESSORS, SLICE_BYTES, STRIP};
use std::fmt;

/// The most dynamic shared memory that a block may have.
pub(super) const WHOLE_SHARED_BYTES: usize = 227 << 10;
/// The most with which two blocks fit on a multiprocessor.
const HALF_SHARED_BYTES: usize = 112 << 10;
const MOST_STAGES: usize = 24;
/// What a consumer needs besides its sums and the residual.
const WORKING_REGISTERS: usize = 40;

/// A product, as far as the choice of tiles depends on it.
#[derive(Clone, Copy, Debug)]
pub struct Problem {
    pub rows: usize,
    pub columns: usize,
    /// The depth, in slices.
    pub slices: usize,
    /// How many times a convolution reads each element of its input.
    pub taps: usize,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cluster {
    None,
    /// Two blocks, one above the other, fetch the weights once.
    ShareRight,
    /// This many blocks each sum a part of the depth.
    Split(usize),
}

/// What else fits on the multiprocessor of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occupancy {
    Alone,
    /// A block of the next kernel, which fetches its weights meanwhile.
    ForNext,
    /// A second block of this kernel.
    Paired,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    /// Of 64 rows each, for a warpgroup.
    pub row_blocks: usize,
    /// The warpgroups that compute one tile together.
    pub tile_groups: usize,
    /// How many such sets of warpgroups take turns at the tensor cores.
    pub turns: usize,
    pub columns: usize,
    pub cluster: Cluster,
    pub occupancy: Occupancy,
}

impl Problem {
    pub fn weight_bytes(&self) -> f64 {
        (self.columns * self.slices * SLICE_BYTES) as f64
    }

    /// The bytes of all operands and results.
    pub fn touched_bytes(&self) -> f64 {
        let left = (self.slices * SLICE_BYTES) as f64 / self.taps as f64;
        let results = self.columns * (self.ending.result_bytes + self.ending.residual_bytes);
        self.weight_bytes() + self.rows as f64 * (left + results as f64)
    }
}

pub struct Registers {
    /// What a consumer's thread may use.
    pub consumer: usize,
    /// What the producer's warpgroup keeps, if it gives registers away.
    pub producer: Option<usize>,
}

impl Tiling {
    /// Every tiling that can compute the problem. There is always one.
    pub fn all(problem: &Problem) -> Vec<Self> {
        use Cluster::{ShareRight, Split};
        let strip = problem.ending.strip;
        let most_columns = problem.columns.next_multiple_of(strip).min(256);
        let mut all = Vec::new();
        for (row_blocks, tile_groups, turns) in
            [(1, 1, 1), (1, 2, 1), (1, 3, 1), (1, 1, 2), (2, 1, 2), (3, 1, 2)]
        {
            for columns in (strip..=most_columns).step_by(strip) {
                for cluster in [Cluster::None, ShareRight, Split(2), Split(4), Split(8)] {
                    for occupancy in [Occupancy::Alone, Occupancy::ForNext, Occupancy::Paired] {
                        all.push(Self {
                            row_blocks,
                            tile_groups,
                            turns,
                            columns,
                            cluster,
                            occupancy,
                        });
                    }
                }
            }
        }
        all.retain(|tiling| tiling.suits(problem));
        all
    }

    fn suits(&self, problem: &Problem) -> bool {
        let cluster_suits = match self.cluster {
            Cluster::None => true,
            // Waiting for each other costs the two blocks more than it saves, in all but these.
            Cluster::ShareRight => {
                self.columns.is_multiple_of(2 * problem.ending.strip)
                    && self.occupancy == Occupancy::Alone
                    && self.turns > 1
                    && problem.taps == 1
            }
            Cluster::Split(parts) => {
                self.turns == 1
                    && self.occupancy != Occupancy::Paired
                    && problem.slices >= 2 * parts
            }
        };
        // One instruction must fit in the registers that a thread starts with.
        let is_too_wide =
            self.consumers() == 3 && (self.columns > 192 || self.occupancy != Occupancy::Alone);
        // So short a product cannot hide a residual that does not fit in registers.
        let is_too_tall =
            problem.ending.residual_bytes > 1 && problem.slices <= 8 && self.row_blocks > 1;
        let sums_fit = self.least_registers(problem) <= self.registers(problem).consumer;
        cluster_suits && sums_fit && self.stages_that_fit() >= 3 && !is_too_wide && !is_too_tall
    }

    pub fn rows(&self) -> usize {
        64 * self.row_blocks * self.tile_groups
    }

    pub fn consumers(&self) -> usize {
        self.tile_groups * self.turns
    }

    /// How many tiles, one above the other, a cluster computes at a time.
    pub fn cluster_rows(&self) -> usize {
        if self.cluster == Cluster::ShareRight { 2 } else { 1 }
    }

    pub fn split(&self) -> usize {
        if let Cluster::Split(parts) = self.cluster { parts } else { 1 }
    }

    pub fn cluster_blocks(&self) -> usize {
        self.cluster_rows() * self.split()
    }

    pub fn resident_blocks(&self) -> usize {
        if self.occupancy == Occupancy::Paired { 2 } else { 1 }
    }

    /// Blocks that stay for many tiles are no more than can run at once.
    pub fn most_blocks(&self) -> usize {
        MULTIPROCESSORS * self.resident_blocks()
    }

    /// How many blocks there would be if each computed one tile, or one part of one.
    pub fn jobs(&self, problem: &Problem) -> usize {
        let patch_rows = problem.rows.div_ceil(self.rows() * self.cluster_rows());
        patch_rows * problem.columns.div_ceil(self.columns) * self.cluster_blocks()
    }

    /// How many tiles the busiest block computes.
    pub fn rounds(&self, problem: &Problem) -> usize {
        if self.split() > 1 { 1 } else { self.jobs(problem).div_ceil(self.most_blocks()).max(1) }
    }

    /// The registers of a thread that hold sums.
    fn sums(&self) -> usize {
        self.row_blocks * self.columns / 2
    }

    /// All but those that hold a residual. Codes take more, for the terms that scale them.
    fn least_registers(&self, problem: &Problem) -> usize {
        let Ending { result_bytes, terms, .. } = problem.ending;
        let more =
            if result_bytes == 1 { terms.saturating_sub(1) * self.columns / 32 + 8 } else { 0 };
        self.sums() + WORKING_REGISTERS + more
    }

    pub fn registers(&self, problem: &Problem) -> Registers {
        let wanted =
            self.least_registers(problem) + self.sums() * problem.ending.residual_bytes / 4;
        // A quarter of a multiprocessor has 512 registers for each lane, to share among its warps.
        let (consumer, producer) = match (self.consumers(), self.occupancy) {
            (1, Occupancy::Alone) => (248, None),
            (1, _) => (168, None),
            (_, Occupancy::Paired | Occupancy::ForNext) => (96, None),
            (2, _) if wanted <= 168 => (168, None),
            (2, _) => (240, Some(24)),
            _ if wanted <= 128 => (128, None),
            _ => (160, Some(32)),
        };
        Registers { consumer, producer }
    }

    pub fn threads(&self, problem: &Problem) -> usize {
        128 * self.consumers() + if self.registers(problem).producer.is_some() { 128 } else { 32 }
    }

    /// For how many strips the residual can be loaded ahead of its use.
    pub fn strips_ahead(&self, problem: &Problem) -> usize {
        let Ending { strip, residual_bytes, .. } = problem.ending;
        let spare = self.registers(problem).consumer - self.least_registers(problem);
        let for_strip = self.row_blocks * strip / 8 * residual_bytes.max(1);
        // A long strip's results take the spare registers.
        let most = if strip > STRIP { 1 } else { self.columns / strip };
        (spare.saturating_sub(8) / for_strip).clamp(1, most)
    }

    pub fn stage_bytes(&self) -> usize {
        (self.rows() + self.columns) * SLICE_BYTES
    }

    /// For the sums that the blocks of a cluster exchange.
    pub fn partial_bytes(&self) -> usize {
        if self.split() > 1 { 4 * self.rows() * self.columns } else { 0 }
    }

    fn stages_that_fit(&self) -> usize {
        let limit =
            if self.occupancy == Occupancy::Alone { WHOLE_SHARED_BYTES } else { HALF_SHARED_BYTES };
        (limit.saturating_sub(self.partial_bytes() + BARRIER_BYTES) / self.stage_bytes())
            .min(MOST_STAGES)
    }

    /// No more than a block can fill, so that the rest serves the cache and the next kernel.
    pub fn stages(&self, problem: &Problem) -> usize {
        self.stages_that_fit().min(problem.slices.div_ceil(self.split()) * self.rounds(problem))
    }

    pub fn shared_bytes(&self, problem: &Problem) -> usize {
        self.stages(problem) * self.stage_bytes() + self.partial_bytes() + BARRIER_BYTES
    }
}

/// The text of tuning files.
impl fmt::Display for Tiling {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}x{}", self.rows(), self.columns)?;
        if self.turns > 1 {
            write!(formatter, " teams={}", self.turns)?;
        }
        match self.cluster {
            Cluster::None => {}
            Cluster::ShareRight => formatter.write_str(" multicast")?,
            Cluster::Split(parts) => write!(formatter, " split={parts}")?,
        }
        formatter.write_str(match self.occupancy {
            Occupancy::Alone => "",
            Occupancy::ForNext => " lean",
            Occupancy::Paired => " paired",
        })
    }
}
