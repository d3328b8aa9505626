//! Estimates how long a tiling takes, in cycles. The figures were fitted to timings of products
//! and convolutions from one row to 800,000, each in a chain of dependent launches.

use super::tiling::{Cluster, Problem, Tiling};
use super::{MULTIPROCESSORS, SLICE_BYTES};

const START: f64 = 2100.0;
/// Each slice takes this long if its four products depend on each other.
const CHAIN: f64 = 150.0;
/// For each row of a slice that a product reads from shared memory.
const SHARED_ROW: f64 = 1.0;
/// From freeing a stage until it is full again.
const REFILL: f64 = 900.0;
const TURN: f64 = 100.0;
const SPLIT: f64 = 600.0;
const CLUSTER: f64 = 200.0;
/// The start of a block that could not overlap the kernel before it.
const COLD_START: f64 = 700.0;
const INSTRUCTION: f64 = 1.3;
/// How much slower an epilogue is while the tensor cores use the registers too.
const CONTENTION: f64 = 2.0;

// Bytes in a cycle.
const LOAD_RATE: f64 = 75.0;
const STORE_RATE: f64 = 32.0;
const REMOTE_RATE: f64 = 30.0;
const CACHE_RATE: f64 = 7000.0;
const MEMORY_RATE: f64 = 1650.0;

/// The share of the traffic that remains with multicast, for a residual, and for weights that
/// start to arrive before the kernel does.
const MULTICAST_SHARE: f64 = 0.5;
const RESIDUAL_SHARE: f64 = 0.5;
const WEIGHT_SHARE: f64 = 0.6;
/// Products that touch more than this wait for memory throughout.
const CACHE_BYTES: f64 = 40e6;

/// A variant may be this much slower than the best tiling, to save compiling another.
const BAND_SLACK: f64 = 1.08;
const MOST_BAND_ROWS: usize = 1 << 20;

/// All tilings, the fastest first.
pub(super) fn ranked(problem: &Problem) -> Vec<Tiling> {
    let mut tilings = Tiling::all(problem);
    tilings.sort_by_cached_key(|tiling| cycles(problem, tiling) as u64);
    tilings
}

/// Tilings for rows that are any multiple of `factor`, each with the most rows that it is for.
pub(super) fn bands(problem: &Problem, factor: usize) -> Vec<(Option<usize>, Tiling)> {
    let all = Tiling::all(problem);
    // The tilings that have been good enough for the whole band, and their summed excess.
    let (mut bands, mut fit): (_, Vec<(Tiling, f64)>) = (Vec::new(), Vec::new());
    let mut rows = 64usize.next_multiple_of(factor);
    loop {
        let problem = Problem { rows, ..*problem };
        let best = all.iter().map(|tiling| cycles(&problem, tiling)).fold(f64::MAX, f64::min);
        let keep = |(tiling, sum): (Tiling, f64)| {
            let ratio = cycles(&problem, &tiling) / best;
            (ratio <= BAND_SLACK).then_some((tiling, sum + ratio))
        };
        let mut still: Vec<_> = fit.iter().copied().filter_map(keep).collect();
        if still.is_empty() {
            bands.extend(fit.first().map(|(tiling, _)| (Some(rows / 2), *tiling)));
            still = all.iter().filter_map(|tiling| keep((*tiling, 0.0))).collect();
        }
        fit = still;
        fit.sort_by(|a, b| a.1.total_cmp(&b.1));
        // Beyond a few tiles for each block, more rows change nothing.
        if rows >= MOST_BAND_ROWS || fit[0].0.rounds(&problem) >= 8 {
            bands.push((None, fit[0].0));
            return bands;
        }
        rows *= 2;
    }
}

/// Like the largest time, but more where others come near it. Only operations that round the same
/// everywhere are used, so that every machine makes the same choices.
fn overlapped(times: &[f64]) -> f64 {
    times.iter().map(|time| (time * time) * (time * time)).sum::<f64>().sqrt().sqrt()
}

fn cycles(problem: &Problem, tiling: &Tiling) -> f64 {
    let [rows, columns, split] =
        [tiling.rows(), tiling.columns, tiling.split()].map(|it| it as f64);
    let (jobs, shared_bytes) = (tiling.jobs(problem), tiling.shared_bytes(problem));
    let active = jobs.min(MULTIPROCESSORS) as f64;
    // Large clusters do not divide the groups of multiprocessors evenly.
    let load = jobs.div_ceil(if tiling.split() > 2 { 120 } else { MULTIPROCESSORS }).max(1);
    let resident = if split > 1.0 {
        ((227 << 10) / (shared_bytes + 1024)).clamp(1, 3)
    } else {
        tiling.resident_blocks()
    };
    let (load, together) = (load as f64, load.min(resident) as f64);

    let (slices, stages) =
        (problem.slices.div_ceil(tiling.split()) as f64, tiling.stages(problem) as f64);
    let refilled = 1.0 - stages / (slices * tiling.rounds(problem) as f64);
    let is_multicast = tiling.cluster == Cluster::ShareRight;
    let left_bytes = rows.min(problem.rows as f64) * SLICE_BYTES as f64;
    let right_bytes = columns * SLICE_BYTES as f64 * refilled;
    let slice = overlapped(&[
        rows / 64.0 * (2.0 * columns).max(SHARED_ROW * (64.0 + columns)),
        CHAIN / (tiling.chains() as f64).sqrt() / together,
        (left_bytes + right_bytes) / LOAD_RATE,
        (left_bytes + right_bytes * if is_multicast { MULTICAST_SHARE } else { 1.0 }) * active
            / CACHE_RATE,
        refilled * REFILL / (stages - 1.0).max(1.0) / together,
    ]);
    let products = slices * slice;

    let (results, residual) = (rows * columns / split, f64::from(u8::from(problem.has_residual)));
    let stores = 2.0 * results * (1.0 + RESIDUAL_SHARE * residual) / STORE_RATE;
    let arithmetic = results / 128.0 * (problem.instructions + 2) as f64 * INSTRUCTION;
    let exchange = if split > 1.0 { SPLIT + 4.0 * rows * columns / REMOTE_RATE } else { 0.0 };
    let tile = products + overlapped(&[stores, arithmetic]) + exchange;
    let all_tiles = if tiling.teams > 1 || together > 1.0 {
        let hidden = overlapped(&[stores, arithmetic * CONTENTION]);
        tile + (load - 1.0) * overlapped(&[products + TURN, (products + hidden) / 2.0, stores])
    } else {
        load * (tile + TURN)
    };

    let row_bytes = (problem.slices * SLICE_BYTES) as f64;
    let weights = problem.columns as f64 * row_bytes;
    let per_row = row_bytes / problem.taps as f64 + 2.0 * problem.columns as f64 * (1.0 + residual);
    let touched = weights + problem.rows as f64 * per_row;
    let from_memory = if touched > CACHE_BYTES { touched } else { weights * WEIGHT_SHARE };
    let is_cold = shared_bytes as f64 * together > f64::from(113 << 10);
    START
        + overlapped(&[all_tiles, from_memory / MEMORY_RATE])
        + if is_multicast { CLUSTER } else { 0.0 }
        + if is_cold { COLD_START * active / MULTIPROCESSORS as f64 } else { 0.0 }
}
