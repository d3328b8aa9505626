//! Timing runs that copy nothing to or from the device.

use super::inputs::InputSet;
use super::session::{Loaded, Packed};
use crate::failure::Result;
use migx_loader::{Tensor, Timing};
use std::time::{Duration, Instant};

/// A bundle that is ready to run, with its inputs and outputs on the device.
pub(super) struct Resident {
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    pub(super) loaded: Loaded,
    /// With the copies to the device.
    pub(super) first_run: Duration,
}

impl Resident {
    pub(super) fn new(mut loaded: Loaded, set: &InputSet) -> Result<Self> {
        let packed = Packed::new(&set.tensors);
        let start = Instant::now();
        let uploaded = packed.views().into_iter().map(|view| loaded.session.upload(view));
        let inputs = set.blame(uploaded.collect::<migx_loader::Result<Vec<_>>>())?;
        let views: Vec<_> = inputs.iter().map(Tensor::view).collect();
        let outputs = set.blame(loaded.fresh_runner().run_on_device(&views))?;
        Ok(Self { inputs, outputs, loaded, first_run: start.elapsed() })
    }

    pub(super) fn profile(&mut self) -> migx_loader::Result<Vec<Timing>> {
        self.loaded.fresh_runner().profile(&Vec::from_iter(self.inputs.iter().map(Tensor::view)))
    }

    pub(super) fn time(&mut self, runs: usize) -> migx_loader::Result<Vec<Duration>> {
        let inputs: Vec<_> = self.inputs.iter().map(Tensor::view).collect();
        let mut outputs: Vec<_> = self.outputs.iter_mut().map(Tensor::as_output).collect();
        let run = |_| {
            let start = Instant::now();
            self.loaded.fresh_runner().run_into(&inputs, &mut outputs).map(|_| start.elapsed())
        };
        (0..runs).map(run).collect()
    }

    pub(super) fn device_name(&self) -> String {
        let drivers = migx_loader::gpu_drivers(&migx_loader::Options::default());
        let device = self.loaded.session.device();
        let mut gpus = drivers.into_iter().flat_map(|driver| driver.gpus);
        gpus.find(|gpu| gpu.device == device).map_or_else(|| device.to_string(), |gpu| gpu.name)
    }
}
