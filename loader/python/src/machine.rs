//! This machine's devices and their memory, apart from any session.

use crate::raise;
use crate::tensor::{Description, Lent, Tensor, element_named};
use migx_loader::Options;
use pyo3::prelude::*;
use std::path::PathBuf;
use std::sync::Arc;

fn searching(site_packages: Vec<PathBuf>) -> Options {
    let mut options = Options::default();
    options.site_packages = site_packages;
    options
}

/// The best level that this processor runs.
#[pyfunction]
pub fn cpu_target() -> String {
    migx_loader::cpu_targets().last().map_or("cpu".into(), ToString::to_string)
}

/// Each GPU, and the target to build for it.
#[pyfunction]
pub fn gpu_targets(python: Python, site_packages: Vec<PathBuf>) -> Vec<(String, String)> {
    let drivers = python.detach(|| migx_loader::gpu_drivers(&searching(site_packages)));
    let gpus = drivers.iter().flat_map(|driver| &driver.gpus);
    gpus.map(|gpu| (gpu.device.to_string(), gpu.target.to_string())).collect()
}

#[pyclass(frozen, module = "migx._native")]
pub struct DeviceMemory(migx_loader::DeviceMemory);

#[pymethods]
impl DeviceMemory {
    #[new]
    fn new(python: Python, device: &str, site_packages: Vec<PathBuf>) -> PyResult<Self> {
        let open =
            || migx_loader::DeviceMemory::open(device.parse()?, &searching(site_packages), 0);
        python.detach(open).map(Self).map_err(raise)
    }

    fn allocate(&self, python: Python, element: &str, shape: Vec<usize>) -> PyResult<Tensor> {
        let element = element_named("the tensor", element)?;
        let tensor = python.detach(|| self.0.allocate(element, shape)).map_err(raise)?;
        Ok(Tensor(Arc::new(tensor)))
    }

    fn copy(&self, python: Python, source: Description, target: Description) -> PyResult<()> {
        let source = Lent::new(("the source".into(), source))?;
        let target = Lent::new(("the target".into(), target))?;
        python.detach(|| self.0.copy(source.as_input(), target.as_output(), None)).map_err(raise)
    }
}
