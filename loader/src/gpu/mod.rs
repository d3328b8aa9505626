//! NVIDIA and AMD GPUs: one implementation over the two drivers, which are opened at run time.

mod api;
mod device;
mod driver;
mod fit;
mod graph;
mod launch;
mod queue;
mod report;
mod resource;
mod transfer;
mod weights;

pub use report::{DriverReport, GpuReport, gpu_drivers};

use crate::backend::{Address, Backend, Fit, Function, Memory, Queue, Weights};
use crate::{Bundle, Device, Options, Result};
use device::Gpu;
use migx_format::{Program, Target};
use resource::{Module, Resource};
use std::sync::Arc;

/// Starts the driver and takes the device's primary context.
pub(crate) fn open(device: Device, options: &Options) -> Result<Arc<dyn Backend>> {
    let gpu = Arc::new(Gpu::open(device, options)?);
    let transfers = {
        let _current = gpu.enter()?;
        Resource::stream(&gpu)?
    };
    // HIP's graphs were in beta until ROCm 7.
    let graphs = options.graphs.unwrap_or(matches!(device, Device::Cuda(_)));
    Ok(Arc::new(GpuBackend { gpu, transfers, graphs }))
}

struct GpuBackend {
    gpu: Arc<Gpu>,
    /// The stream of the copies that belong to no queue.
    transfers: Resource,
    graphs: bool,
}

impl Backend for GpuBackend {
    fn device(&self) -> Device {
        self.gpu.properties.device
    }

    fn name(&self) -> String {
        self.gpu.properties.name.clone()
    }

    fn target(&self) -> Target {
        self.gpu.properties.target.clone()
    }

    fn fit(&self, program: &Program) -> Result<Fit, String> {
        fit::fit(program, &self.gpu.properties)
    }

    fn check_driver(&self, least_version: u32) -> Result<(), String> {
        self.gpu.driver.check_version(least_version)
    }

    fn allocate(&self, bytes: usize) -> Result<Memory> {
        let _current = self.gpu.enter()?;
        let memory = Resource::memory(&self.gpu, bytes)?;
        Ok(Memory { address: memory.handle as Address, bytes, _owner: Box::new(memory) })
    }

    fn place_weights(&self, bundle: &Bundle, program: &Program) -> Result<Box<dyn Weights>> {
        weights::place(bundle, program, self)
    }

    fn upload(&self, pieces: &[(Address, &[u8])]) -> Result<()> {
        transfer::upload(&self.gpu, self.transfers.handle, pieces)
    }

    fn download(&self, from: Address, to: &mut [u8]) -> Result<()> {
        let _current = self.gpu.enter()?;
        transfer::download(&self.gpu, self.transfers.handle, from, to)
    }

    fn load(&self, name: &str, code: &[u8]) -> Result<Function> {
        let _current = self.gpu.enter()?;
        let module = Module::load(&self.gpu, code)?;
        Ok(Function { handle: module.function(name)?, _owner: Box::new(module) })
    }

    fn queue(&self) -> Result<Box<dyn Queue>> {
        Ok(Box::new(queue::GpuQueue::new(&self.gpu, self.graphs)?))
    }
}
