//! What a machine has of GPUs and their drivers, for diagnosis.

use super::driver::{self, Driver};
use crate::{Device, Error, Options, Result};
use migx_format::Target;
use migx_libraries::{Kind, Search};
use std::path::PathBuf;

/// One vendor's driver, as a session would find it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DriverReport {
    /// `cuda` or `hip`.
    pub name: &'static str,
    /// The library that was opened, then the ones opened with it from its folder.
    pub files: Vec<PathBuf>,
    /// The step of the search that found it, such as `ROCM_PATH`.
    pub origin: Option<String>,
    pub version: Option<String>,
    /// The other copies on the machine, each with the reason.
    pub passed_over: Vec<(PathBuf, String)>,
    pub gpus: Vec<GpuReport>,
    /// Why there is no library, or no GPU.
    pub error: Option<Error>,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GpuReport {
    pub device: Device,
    pub name: String,
    /// What to build for.
    pub target: Target,
    pub memory_bytes: u64,
}

/// Starts each vendor's driver and lists its GPUs. It takes no memory on any of them.
pub fn gpu_drivers(options: &Options) -> Vec<DriverReport> {
    let search = options.search();
    let report = |(name, kind)| {
        let mut report = DriverReport { name, ..DriverReport::default() };
        report.error = report.fill(kind, &search).err();
        report
    };
    [("cuda", Kind::CudaDriver), ("hip", Kind::HipRuntime)].into_iter().map(report).collect()
}

impl DriverReport {
    fn fill(&mut self, kind: Kind, search: &Search) -> Result<()> {
        let driver = Driver::load(kind, search)?;
        let library = &driver.library;
        self.files =
            [library.path()].into_iter().chain(library.companions()).map(Into::into).collect();
        self.origin = Some(library.origin().to_string());
        self.version = driver.version_text();
        let others = library.passed_over(search).into_iter();
        self.passed_over = others.map(|other| (other.path, other.reason)).collect();
        for index in 0..driver.start()? {
            let driver::Properties { device, name, target, memory_bytes, .. } =
                driver.properties(index)?;
            self.gpus.push(GpuReport { device, name, target, memory_bytes: memory_bytes as u64 });
        }
        Ok(())
    }
}
