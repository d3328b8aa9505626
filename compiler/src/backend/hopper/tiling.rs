//! The ways to cut a product into tiles, and what each needs of a multiprocessor.
//! kernels/hopper/product_tiles.h explains the terms.

use super::{BARRIER_BYTES, MULTIPROCESSORS, SLICE_BYTES, STRIP};
use std::fmt;

/// The most dynamic shared memory that a block may have.
const WHOLE_SHARED_BYTES: usize = 227 << 10;
/// The most with which two blocks fit on a multiprocessor.
const HALF_SHARED_BYTES: usize = 112 << 10;
const MOST_STAGES: usize = 24;
/// What a consumer needs besides its sums and the residual.
const WORKING_REGISTERS: usize = 40;

/// A product, as far as the choice of tiles depends on it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Problem {
    pub rows: usize,
    pub columns: usize,
    /// The depth, in slices of 64.
    pub slices: usize,
    /// How many times a convolution reads each element of its input.
    pub taps: usize,
    pub has_residual: bool,
    /// About how many instructions the epilogue takes for each result.
    pub instructions: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cluster {
    None,
    /// Two blocks, one above the other, fetch the weights once.
    ShareRight,
    /// This many blocks each sum a part of the depth.
    Split(usize),
}

/// What else fits on the multiprocessor of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Room {
    Alone,
    /// A block of the next kernel, which fetches its weights meanwhile.
    ForNext,
    /// A second block of this kernel.
    Paired,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tiling {
    pub row_blocks: usize,
    pub team_groups: usize,
    pub teams: usize,
    pub columns: usize,
    pub cluster: Cluster,
    pub room: Room,
}

impl Problem {
    /// The bytes of the weights, and those of all operands and results.
    pub fn bytes(&self) -> (f64, f64) {
        let depth_bytes = (self.slices * SLICE_BYTES) as f64;
        let weights = self.columns as f64 * depth_bytes;
        let results = 2 * self.columns * (1 + usize::from(self.has_residual));
        (weights, weights + self.rows as f64 * (depth_bytes / self.taps as f64 + results as f64))
    }
}

pub(super) struct Registers {
    /// What a consumer's thread may use.
    pub consumer: usize,
    /// What the producer's warpgroup keeps, if it gives registers away.
    pub producer: Option<usize>,
}

impl Tiling {
    /// Every tiling that can compute the problem. There is always one.
    pub fn all(problem: &Problem) -> Vec<Self> {
        // Blocks of rows for a warpgroup, warpgroups in a team, and teams.
        const CREWS: [(usize, usize, usize); 6] =
            [(1, 1, 1), (1, 2, 1), (1, 3, 1), (1, 1, 2), (2, 1, 2), (3, 1, 2)];
        use Cluster::{ShareRight, Split};
        let mut all = Vec::new();
        for (row_blocks, team_groups, teams) in CREWS {
            for columns in (STRIP..=problem.columns.next_multiple_of(STRIP).min(256)).step_by(STRIP)
            {
                for cluster in [Cluster::None, ShareRight, Split(2), Split(4), Split(8)] {
                    all.extend([Room::Alone, Room::ForNext, Room::Paired].map(|room| Self {
                        row_blocks,
                        team_groups,
                        teams,
                        columns,
                        cluster,
                        room,
                    }));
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
                self.columns.is_multiple_of(2 * STRIP)
                    && self.room == Room::Alone
                    && self.teams > 1
                    && problem.taps == 1
            }
            Cluster::Split(parts) => {
                self.teams == 1 && self.room != Room::Paired && problem.slices >= 2 * parts
            }
        };
        // One instruction must fit in the registers that a thread starts with.
        let is_too_wide = self.consumers() == 3 && (self.columns > 192 || self.room != Room::Alone);
        // So short a product cannot hide a residual that does not fit in registers.
        let is_too_tall = problem.has_residual && problem.slices <= 8 && self.row_blocks > 1;
        let sums_fit = self.sums() + WORKING_REGISTERS <= self.registers(problem).consumer;
        cluster_suits && sums_fit && self.stages_that_fit() >= 3 && !is_too_wide && !is_too_tall
    }

    pub fn rows(&self) -> usize {
        64 * self.row_blocks * self.team_groups
    }

    pub fn consumers(&self) -> usize {
        self.team_groups * self.teams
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
        if self.room == Room::Paired { 2 } else { 1 }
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

    pub fn registers(&self, problem: &Problem) -> Registers {
        let wanted =
            self.sums() + self.sums() / 2 * usize::from(problem.has_residual) + WORKING_REGISTERS;
        // A quarter of a multiprocessor has 512 registers for each lane, to share among its warps.
        let (consumer, producer) = match (self.consumers(), self.room) {
            (1, Room::Alone) => (248, None),
            (1, _) => (168, None),
            (_, Room::Paired | Room::ForNext) => (96, None),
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
        let spare = self.registers(problem).consumer - self.sums() - WORKING_REGISTERS;
        (spare.saturating_sub(8) / (8 * self.row_blocks)).clamp(1, self.columns / STRIP)
    }

    pub fn stage_bytes(&self) -> usize {
        (self.rows() + self.columns) * SLICE_BYTES
    }

    fn other_shared_bytes(&self) -> usize {
        BARRIER_BYTES + if self.split() > 1 { 4 * self.rows() * self.columns } else { 0 }
    }

    fn stages_that_fit(&self) -> usize {
        let limit = if self.room == Room::Alone { WHOLE_SHARED_BYTES } else { HALF_SHARED_BYTES };
        (limit.saturating_sub(self.other_shared_bytes()) / self.stage_bytes()).min(MOST_STAGES)
    }

    /// No more than a block can fill, so that the rest serves the cache and the next kernel.
    pub fn stages(&self, problem: &Problem) -> usize {
        self.stages_that_fit().min(problem.slices.div_ceil(self.split()) * self.rounds(problem))
    }

    pub fn shared_bytes(&self, problem: &Problem) -> usize {
        self.stages(problem) * self.stage_bytes() + self.other_shared_bytes()
    }
}

/// The name in tuning files.
impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows, columns, slices, taps, has_residual, instructions } = *self;
        write!(formatter, "sm_90 product {rows}x{columns}x{}", slices * super::SLICE)?;
        if taps > 1 {
            write!(formatter, " taps={taps}")?;
        }
        formatter.write_str(if has_residual { " residual" } else { "" })?;
        formatter.write_str(if instructions >= 8 { " activation" } else { "" })
    }
}

/// The text of tuning files.
impl fmt::Display for Tiling {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}x{}", self.rows(), self.columns)?;
        if self.teams > 1 {
            write!(formatter, " teams={}", self.teams)?;
        }
        match self.cluster {
            Cluster::None => {}
            Cluster::ShareRight => formatter.write_str(" multicast")?,
            Cluster::Split(parts) => write!(formatter, " split={parts}")?,
        }
        formatter.write_str(match self.room {
            Room::Alone => "",
            Room::ForNext => " lean",
            Room::Paired => " paired",
        })
    }
}
