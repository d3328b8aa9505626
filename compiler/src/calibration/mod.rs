//! Calibration: the range that each activation's 256 codes should span, measured on samples.

mod file;
mod histogram;
mod observer;

pub use file::{CalibratedModel, Calibration};
pub use histogram::Method;
pub use observer::{Observed, calibrate};

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// How the input of some products becomes bytes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Coding {
    /// The products that read it.
    pub nodes: Vec<String>,
    /// The least and the greatest value that have a code.
    pub range: [f32; 2],
    /// Channels that are divided by a factor first, by which their weights are multiplied.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub outliers: BTreeMap<usize, f32>,
}

impl Coding {
    /// The distance between two codes, and the code of zero, which every range includes.
    pub fn scale_and_zero_point(&self) -> (f32, u8) {
        let least = self.range[0].min(0.0);
        let scale = self.range[1].max(0.0) / 255.0 - least / 255.0;
        if scale.is_normal() { (scale, (-least / scale).round() as u8) } else { (1.0, 0) }
    }

    /// The factor of each channel.
    pub fn factors(&self, channels: usize) -> Vec<f32> {
        (0..channels).map(|channel| self.outliers.get(&channel).copied().unwrap_or(1.0)).collect()
    }
}
