//! Statistics of activations, in two passes over the samples. No sample is kept.
//!
//! The first pass finds each channel's extremes, and so the outliers. The second fills a histogram
//! of what is left once those have been evened out.

use super::Coding;
use super::histogram::{Histogram, Method};
use crate::failure::{Result, fail};
use crate::graph::Tensor;
use std::collections::BTreeMap;

/// An activation to calibrate.
pub struct Observed {
    pub nodes: Vec<String>,
    /// For each channel on the last axis, the largest weight that it meets. Where no outliers can be
    /// moved into weights, all elements count as one channel.
    pub largest_weights: Vec<f32>,
}

/// Takes the float32 activations of one sample, in the order in which they were listed.
pub type Visit<'a> = &'a mut dyn FnMut(&[Tensor]) -> Result<()>;

/// `each_sample` is called once for each pass, and must visit the same samples each time.
pub fn calibrate(
    activations: Vec<Observed>,
    method: Method,
    mut each_sample: impl FnMut(Visit) -> Result<()>,
) -> Result<Vec<Coding>> {
    let mut extremes =
        Vec::from_iter(activations.iter().map(|it| vec![[0.0; 2]; it.largest_weights.len()]));
    each_sample(&mut |tensors| {
        for ((tensor, extremes), activation) in tensors.iter().zip(&mut extremes).zip(&activations)
        {
            if !widen(extremes, tensor) {
                fail!("the input of {:?} holds a NaN or an infinity", activation.nodes[0]);
            }
        }
        Ok(())
    })?;

    let mut codings = Vec::new();
    let mut histograms = Vec::new();
    for (Observed { nodes, largest_weights }, extremes) in activations.into_iter().zip(extremes) {
        let mut coding =
            Coding { nodes, range: [0.0; 2], outliers: outliers(&extremes, &largest_weights) };
        let factors = coding.factors(extremes.len());
        for ([least, most], factor) in extremes.into_iter().zip(&factors) {
            coding.range =
                [coding.range[0].min(least / factor), coding.range[1].max(most / factor)];
        }
        histograms.push((Histogram::new(coding.range), factors));
        codings.push(coding);
    }
    if matches!(method, Method::MinMax) {
        return Ok(codings);
    }

    each_sample(&mut |tensors| {
        for (tensor, (histogram, factors)) in tensors.iter().zip(&mut histograms) {
            histogram
                .add(floats(tensor).zip(factors.iter().cycle()).map(|(it, factor)| it / factor));
        }
        Ok(())
    })?;
    for (coding, (histogram, _)) in codings.iter_mut().zip(histograms) {
        coding.range = histogram.range(method);
    }
    Ok(codings)
}

fn floats(tensor: &Tensor) -> impl Iterator<Item = f32> {
    tensor.data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes))
}

/// Takes the tensor into each channel's least and greatest value. Returns whether it is finite.
fn widen(extremes: &mut [[f32; 2]], tensor: &Tensor) -> bool {
    for (value, channel) in floats(tensor).zip((0..extremes.len()).cycle()) {
        let [least, most] = extremes[channel];
        extremes[channel] = [least.min(value), most.max(value)];
    }
    floats(tensor).all(f32::is_finite)
}

/// A channel that is far larger than the typical one would leave the others few codes. Dividing it
/// makes its weights stand out instead, so the two share the excess evenly.
fn outliers(extremes: &[[f32; 2]], largest_weights: &[f32]) -> BTreeMap<usize, f32> {
    let largest = Vec::from_iter(extremes.iter().map(|[least, most]| most.max(-least)));
    let typical = median(&largest);
    let typical_weight = median(largest_weights);
    let factors = largest.iter().zip(largest_weights).map(|(largest, weight)| {
        let excess = largest / typical;
        (excess * typical_weight / weight).sqrt().min(excess).round()
    });
    factors.enumerate().filter(|(_, factor)| (2.0..=1e6).contains(factor)).collect()
}

/// Of those that are not zero.
fn median(numbers: &[f32]) -> f32 {
    let mut sorted = Vec::from_iter(numbers.iter().copied().filter(|&number| number > 0.0));
    sorted.sort_by(f32::total_cmp);
    sorted.get(sorted.len() / 2).copied().unwrap_or(1.0)
}
