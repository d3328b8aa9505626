//! The few tilings that a method has for dynamic rows, and the rows that each is used for.
//!
//! The best tiling depends on how evenly its tiles fill the chip, and so changes often as the rows
//! grow. A band is therefore any number of ranges.

use super::method::{Band, Method};
use crate::graph::Size;

/// Each takes time to compile and room in the bundle.
const MOST_BANDS: usize = 5;
const MOST_ROWS: usize = 1 << 20;
/// With this many times more rows, filling the last round no longer matters.
const FAR_FACTOR: usize = 16;
/// The rows that are tried from one power of two to the next.
const STEPS: usize = 8;
/// People like powers of two, so each counts as much as all the rows up to the next.
const POWER_WEIGHT: f64 = STEPS as f64;
/// One more tiling must save this share of the time, on average.
const LEAST_GAIN: f64 = 0.005;
/// A range ends only where another tiling is faster by this much.
const LEAST_LEAD: f64 = 1.02;

/// The time of each tiling at some rows, over that of the best one.
struct Sample {
    rows: usize,
    weight: f64,
    ratios: Vec<f64>,
}

/// The last band takes all rows that the others leave.
pub(super) fn bands<M: Method>(method: &M) -> Vec<Band<M::Tiling>> {
    let tilings = method.tilings();
    let samples = samples(method, &tilings);
    let chosen = choose(&samples);

    // From the most rows down: each tiling's ranges, as the rows that they are above and at most.
    let mut current = best_of(&chosen, &samples[samples.len() - 1]);
    let general = current;
    let mut ranges = vec![(current, 0, usize::MAX)];
    for sample in samples.iter().rev() {
        let best = best_of(&chosen, sample);
        if sample.ratios[current] > LEAST_LEAD * sample.ratios[best] {
            current = best;
            ranges.last_mut().expect("there is a range").1 = sample.rows;
            ranges.push((best, 0, sample.rows));
        }
    }

    let rows = method.rows();
    let band = |&position: &usize| {
        let own = || ranges.iter().filter(|(tiling, ..)| *tiling == position);
        let contains = |&(_, above, most): &(usize, usize, usize)| match above {
            0 => rows.less_or_equal(most),
            _ => rows.less_or_equal(most) - rows.less_or_equal(above),
        };
        let most_rows = own().next().filter(|_| position != general)?.2;
        let guard = own().map(contains).fold(Size::from(0), |sum, test| sum + test);
        Some(Band { tiling: tilings[position], most_rows: Some(most_rows), guard })
    };
    let mut bands = Vec::from_iter(chosen.iter().filter_map(band));
    bands.sort_by_key(|band| band.most_rows);
    bands.push(Band { tiling: tilings[general], most_rows: None, guard: 1.into() });
    bands
}

/// Up to where the best tiling keeps the chip busy, and then one for far more rows.
fn samples<M: Method>(method: &M, tilings: &[M::Tiling]) -> Vec<Sample> {
    let sample = |rows: usize, is_power: bool| {
        let cycles = Vec::from_iter(tilings.iter().map(|it| method.cycles(it, rows).max(1.0)));
        let least = cycles.iter().copied().fold(f64::INFINITY, f64::min);
        let ratios = cycles.iter().map(|it| it / least).collect();
        Sample { rows, weight: if is_power { POWER_WEIGHT } else { 1.0 }, ratios }
    };
    let all = Vec::from_iter(0..tilings.len());
    let mut samples = Vec::new();
    let factor = method.rows().content() as usize;
    let least = factor * M::LEAST_BAND_ROWS.div_ceil(factor).next_power_of_two();
    let mut multiple: usize = 1;
    loop {
        let (rows, is_power) = (least * multiple, multiple.is_power_of_two());
        samples.push(sample(rows, is_power));
        let best = &tilings[best_of(&all, &samples[samples.len() - 1])];
        if rows >= MOST_ROWS || is_power && method.is_saturated(best, rows) {
            samples.push(sample(rows.saturating_mul(FAR_FACTOR), true));
            return samples;
        }
        multiple += ((1 << multiple.ilog2()) / STEPS).max(1);
    }
}

/// Starts with the best tiling for the most rows, and adds those that save most.
fn choose(samples: &[Sample]) -> Vec<usize> {
    let last = &samples[samples.len() - 1];
    let all = Vec::from_iter(0..last.ratios.len());
    let mean_ratio = |chosen: &[usize]| {
        let total: f64 = samples.iter().map(|it| it.weight * it.ratios[best_of(chosen, it)]).sum();
        total / samples.iter().map(|it| it.weight).sum::<f64>()
    };
    // Any near the best will do for the most rows, so the one that suits fewer is preferred.
    let general = all.iter().filter(|&&it| last.ratios[it] <= LEAST_LEAD);
    let general = general.min_by(|&&a, &&b| mean_ratio(&[a]).total_cmp(&mean_ratio(&[b])));
    let mut chosen = Vec::from_iter(general.copied());
    while chosen.len() < MOST_BANDS {
        let larger = all.iter().map(|&added| [&chosen[..], &[added]].concat());
        let rated = larger.map(|larger| (mean_ratio(&larger), larger));
        let (ratio, larger) = rated.min_by(|a, b| a.0.total_cmp(&b.0)).expect("there are tilings");
        if ratio > mean_ratio(&chosen) - LEAST_GAIN {
            break;
        }
        chosen = larger;
    }
    chosen
}

fn best_of(tilings: &[usize], sample: &Sample) -> usize {
    let best = tilings.iter().min_by(|&&a, &&b| sample.ratios[a].total_cmp(&sample.ratios[b]));
    *best.expect("there are tilings")
}
