//! Estimates how long a tiling takes, in cycles. The figures were fitted to timings of products
//! and convolutions from one row to 800,000, each in a chain of dependent launches.

use super::finishing::Ending;
use super::tiling::{Cluster, Problem, Tiling};
use super::{MULTIPROCESSORS, SLICE_BYTES};

const START: f64 = 1380.0;
/// The least for a slice, whose four products each wait for the one before.
const CHAIN: f64 = 122.0;
/// For each row of a slice that a product reads from shared memory.
const SHARED_ROW: f64 = 1.07;
/// From freeing a stage until it is full again.
const REFILL: f64 = 950.0;
/// More for weights that come from memory, because no other row of tiles has fetched them.
const FAR_REFILL: f64 = 935.0;
/// The wait for a part of the residual that could not be loaded ahead.
const RESIDUAL_STALL: f64 = 920.0;
/// How much slower wide products are when one warpgroup alone feeds the tensor cores.
const LONE_GROUP: f64 = 1.4;
const TURN: f64 = 182.0;
const SPLIT: f64 = 609.0;
const CLUSTER: f64 = 430.0;
/// The start of a block that could not overlap the kernel before it.
const COLD_START: f64 = 1130.0;
const INSTRUCTION: f64 = 1.39;
/// How much slower an epilogue is while the tensor cores use the registers too.
const CONTENTION: f64 = 2.1;

// Bytes in a cycle.
const LOAD_RATE: f64 = 96.7;
const STORE_RATE: f64 = 21.6;
const REMOTE_RATE: f64 = 15.0;
const CACHE_RATE: f64 = 5740.0;
const MEMORY_RATE: f64 = 1400.0;
/// What one multiprocessor gets of weights too large to stay in the cache, and the least of those.
const STREAMING_RATE: f64 = 12.0;
const STREAMED_BYTES: f64 = 16e6;

/// Factors on the traffic of weights with multicast, of a residual, and of weights from memory.
const MULTICAST_SHARE: f64 = 0.736;
const RESIDUAL_SHARE: f64 = 0.537;
const WEIGHT_SHARE: f64 = 1.27;
/// Products that touch more than this wait for memory throughout.
const CACHE_BYTES: f64 = 40e6;

/// Like the largest time, but more where others come near it. Only operations that round the same
/// everywhere are used, so that every machine makes the same choices.
pub(super) fn overlapped(times: &[f64]) -> f64 {
    times.iter().map(|time| (time * time) * (time * time)).sum::<f64>().sqrt().sqrt()
}

pub(super) fn cycles(problem: &Problem, tiling: &Tiling) -> f64 {
    let [rows, columns, split] =
        [tiling.rows(), tiling.columns, tiling.split()].map(|it| it as f64);
    let jobs = tiling.jobs(problem);
    let shared_bytes = tiling.shared_bytes(problem);
    let active = jobs.min(MULTIPROCESSORS) as f64;
    // Large clusters do not divide the groups of multiprocessors evenly.
    let load = jobs.div_ceil(if tiling.split() > 2 { 120 } else { MULTIPROCESSORS }).max(1);
    let resident = if split > 1.0 {
        ((227 << 10) / (shared_bytes + 1024)).clamp(1, 3)
    } else {
        tiling.resident_blocks()
    };
    let together = load.min(resident) as f64;
    let load = load as f64;

    let slices = problem.slices.div_ceil(tiling.split()) as f64;
    let stages = tiling.stages(problem) as f64;
    let refilled = 1.0 - stages / (slices * tiling.rounds(problem) as f64);
    let is_multicast = tiling.cluster == Cluster::ShareRight;
    let left_bytes = rows.min(problem.rows as f64) * SLICE_BYTES as f64;
    let right_bytes = columns * SLICE_BYTES as f64 * refilled;
    let lone = if tiling.consumers() == 1 && tiling.columns > 64 { LONE_GROUP } else { 1.0 };
    let refill = REFILL + FAR_REFILL / (problem.rows as f64 / rows).ceil().max(1.0);
    let slice = overlapped(&[
        lone * rows / 64.0 * (2.0 * columns).max(SHARED_ROW * (64.0 + columns)),
        CHAIN / together,
        (left_bytes + right_bytes) / LOAD_RATE,
        (left_bytes + right_bytes * if is_multicast { MULTICAST_SHARE } else { 1.0 }) * active
            / CACHE_RATE,
        refilled * refill / (stages - 1.0).max(1.0) / together,
    ]);
    let products = slices * slice;

    let results = rows * columns / split;
    let Ending { strip, result_bytes, residual_bytes, instructions, .. } = problem.ending;
    let residual = f64::from(u8::from(residual_bytes > 0));
    let stores =
        results * (result_bytes as f64 + RESIDUAL_SHARE * residual_bytes as f64) / STORE_RATE;
    let arithmetic = results / 128.0 * (instructions + 2) as f64 * INSTRUCTION;
    let exchange = if split > 1.0 { SPLIT + 4.0 * rows * columns / REMOTE_RATE } else { 0.0 };
    let late_loads = (tiling.columns / strip - 1) / tiling.strips_ahead(problem);
    let stalls = if split > 1.0 { 0.0 } else { residual * late_loads as f64 * RESIDUAL_STALL };
    let tile = products + overlapped(&[stores, arithmetic]) + exchange + stalls;
    let all_tiles = if split > 1.0 && load > 2.0 {
        // Such blocks do not stay, so each pays for its start.
        load * (tile + START)
    } else if tiling.turns > 1 || together > 1.0 {
        let hidden = stalls + overlapped(&[stores, arithmetic * CONTENTION]);
        tile + (load - 1.0) * overlapped(&[products + TURN, (products + hidden) / 2.0, stores])
    } else {
        load * (tile + TURN)
    };

    let touched = problem.touched_bytes();
    let from_memory =
        if touched > CACHE_BYTES { touched } else { problem.weight_bytes() * WEIGHT_SHARE };
    let is_cold =
        shared_bytes as f64 * together > f64::from(113 << 10) || tiling.rounds(problem) > 1;
    let streamed = Some(problem.weight_bytes()).filter(|&bytes| bytes > STREAMED_BYTES);
    let streaming = streamed.unwrap_or(0.0) * load / (jobs.max(1) as f64 * STREAMING_RATE);
    START
        + overlapped(&[all_tiles, from_memory / MEMORY_RATE, streaming])
        + if is_multicast { CLUSTER } else { 0.0 }
        + if is_cold { COLD_START * active / MULTIPROCESSORS as f64 } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(rows: usize, columns: usize, slices: usize) -> Problem {
        let ending =
            Ending { strip: 32, result_bytes: 2, residual_bytes: 2, terms: 1, instructions: 2 };
        Problem { rows, columns, slices, taps: 1, ending }
    }

    fn ranked(problem: &Problem) -> Vec<Tiling> {
        let mut tilings = Tiling::all(problem);
        tilings.sort_by_cached_key(|tiling| cycles(problem, tiling) as u64);
        tilings
    }

    #[test]
    fn every_problem_has_tilings_that_fit_and_have_distinct_names() {
        for (columns, slices) in [(1, 1), (33, 3), (768, 48), (50_257, 12)] {
            let problem = problem(1000, columns, slices);
            let tilings = ranked(&problem);
            let names: std::collections::HashSet<_> =
                tilings.iter().map(Tiling::to_string).collect();
            assert!(!names.is_empty() && names.len() == tilings.len());
            assert!(tilings.iter().all(|tiling| tiling.shared_bytes(&problem) <= 227 << 10));
        }
    }

    #[test]
    fn depth_is_split_only_when_tiles_are_few() {
        assert!(ranked(&problem(49, 512, 72))[0].split() > 1);
        for slices in [4, 16, 72] {
            assert_eq!(ranked(&problem(50_000, 512, slices))[0].split(), 1);
        }
    }
}
