//! `migx-aot doctor`: what this machine can build and run, and with which files.

mod cases;
mod self_test;
mod writer;

use super::flags::CacheFolderFlag;
use super::text::{Page, byte_size, count, print_json};
use crate::build::{COMPILER_IDENTITY, Products, TargetChoice};
use crate::failure::{Result, fail};
use migx_finish::{Search, Toolchain};
use migx_format::{CpuLevel, Target};
use migx_loader::{Device, DriverReport};
use self_test::Report;
use serde::Serialize;
use serde_json::json;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Look for the compilers of these targets [default: a CPU, an NVIDIA and an AMD one]
    #[arg(long = "target", value_name = "TARGET")]
    targets: Vec<TargetChoice>,
    /// Check every family of kernel against the interpreter, and measure products and bandwidth
    #[arg(long)]
    test: bool,
    /// The one to test: cpu, cuda[:N] or hip[:N] [default: each GPU, or else the CPU]
    #[arg(long, requires = "test")]
    device: Option<Device>,
    /// Leave out the measurements, which need about 1 GiB of memory
    #[arg(long, requires = "test")]
    no_speeds: bool,
    #[command(flatten)]
    cache: CacheFolderFlag,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// A compiler or a driver.
#[derive(Default, Serialize)]
struct Finding {
    name: String,
    version: Option<String>,
    /// The program or library, then the libraries loaded with it.
    files: Vec<String>,
    found_through: Option<String>,
    passed_over: Vec<PassedOver>,
    devices: Vec<Gpu>,
    error: Option<String>,
}

#[derive(Serialize)]
struct PassedOver {
    file: String,
    reason: String,
}

fn passed_over(others: impl IntoIterator<Item = (PathBuf, String)>) -> Vec<PassedOver> {
    others.into_iter().map(|(path, reason)| PassedOver { file: name_of(&path), reason }).collect()
}

#[derive(Serialize)]
struct Gpu {
    device: String,
    name: String,
    target: String,
    memory_bytes: u64,
}

pub(super) fn execute(arguments: &Arguments) -> Result<()> {
    let reports = migx_loader::gpu_drivers(&migx_loader::Options::default());
    let targets = match &arguments.targets[..] {
        [] => usual_targets(&reports),
        chosen => chosen.iter().map(|choice| choice.targets(Products::ALL).remove(0)).collect(),
    };
    let compilers: Vec<_> = targets.iter().map(compiler).collect();
    let tested =
        if arguments.test { tested_devices(arguments.device, &reports) } else { Vec::new() };
    let tests = Vec::from_iter(tested.into_iter().map(|it| Report::of(it, !arguments.no_speeds)));
    let drivers: Vec<_> = reports.into_iter().map(driver).collect();
    let cache = arguments.cache.open()?.map(|cache| name_of(&cache.root));
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let levels: Vec<_> = migx_loader::cpu_targets().iter().map(Target::to_string).collect();
    if arguments.json {
        print_json(&json!({
            "version": COMPILER_IDENTITY,
            "cpu": {"targets": levels, "threads": threads},
            "cache": cache,
            "compilers": compilers,
            "drivers": drivers,
            "tests": tests,
        }))?;
        return verdict(&tests);
    }
    let mut page = Page::default();
    let cache = cache.unwrap_or_else(|| "none; set MIGX_CACHE_DIR".into());
    page.section(&format!("migx-aot {COMPILER_IDENTITY}"), [["cache".into(), cache]]);
    let cpu = [["runs".into(), levels.join(", ")], ["threads".into(), threads.to_string()]];
    page.section("CPU", cpu);
    for (kind, findings) in [("Compiler", compilers), ("Driver", drivers)] {
        for finding in findings {
            page.section(&format!("{kind} for {}", finding.name), finding.rows());
        }
    }
    tests.iter().for_each(|report| report.add_to(&mut page));
    page.print()?;
    verdict(&tests)
}

fn tested_devices(chosen: Option<Device>, drivers: &[DriverReport]) -> Vec<Device> {
    let gpus = Vec::from_iter(drivers.iter().flat_map(|driver| &driver.gpus).map(|gpu| gpu.device));
    match chosen {
        None if !gpus.is_empty() => gpus,
        _ => vec![chosen.unwrap_or(Device::Cpu)],
    }
}

fn verdict(tests: &[Report]) -> Result<()> {
    match tests.iter().map(Report::failures).sum() {
        0 => Ok(()),
        failures => fail!(
            "{}; the report has the details",
            count(failures, "check failed", "checks failed")
        ),
    }
}

/// The machine's own GPUs, or a common chip of each vendor that it has none of.
fn usual_targets(drivers: &[DriverReport]) -> Vec<Target> {
    let level = if cfg!(target_arch = "aarch64") { CpuLevel::Aarch64 } else { CpuLevel::X86V3 };
    let mut targets = vec![Target::Cpu(level)];
    for driver in drivers {
        targets.extend(driver.gpus.iter().map(|gpu| gpu.target.clone()));
        let common =
            if driver.name == "cuda" { Target::Cuda(90) } else { Target::Hip("gfx942".into()) };
        targets.extend(driver.gpus.is_empty().then_some(common));
    }
    targets.dedup();
    targets
}

fn compiler(target: &Target) -> Finding {
    let search = Search::default();
    let mut finding = Finding { name: target.to_string(), ..Finding::default() };
    match Toolchain::find(target, &search) {
        Err(error) => finding.error = Some(error.to_string()),
        Ok(toolchain) => {
            finding.version = Some(toolchain.identity().into());
            finding.files.push(name_of(toolchain.path()));
            if let Some(library) = toolchain.library() {
                finding.files.extend(library.companions().map(name_of));
                finding.found_through = Some(library.origin().to_string());
                let others = library.passed_over(&search).into_iter();
                finding.passed_over = passed_over(others.map(|other| (other.path, other.reason)));
            }
        }
    }
    finding
}

fn driver(report: DriverReport) -> Finding {
    let gpus = report.gpus.into_iter().map(|gpu| Gpu {
        device: gpu.device.to_string(),
        name: gpu.name,
        target: gpu.target.to_string(),
        memory_bytes: gpu.memory_bytes,
    });
    Finding {
        name: report.name.into(),
        version: report.version,
        files: report.files.iter().map(|path| name_of(path)).collect(),
        found_through: report.origin,
        passed_over: passed_over(report.passed_over),
        devices: gpus.collect(),
        error: report.error.map(|error| error.to_string()),
    }
}

impl Finding {
    fn rows(&self) -> Vec<[String; 2]> {
        let mut rows = Vec::new();
        let mut add = |name: &str, text: &str| rows.push([name.to_owned(), text.to_owned()]);
        self.version.iter().for_each(|version| add("version", version));
        self.files.iter().for_each(|file| add("file", file));
        self.found_through.iter().for_each(|origin| add("found through", origin));
        for PassedOver { file, reason } in &self.passed_over {
            add("passed over", &format!("{file}: {reason}"));
        }
        for Gpu { device, name, target, memory_bytes } in &self.devices {
            let memory = byte_size(*memory_bytes);
            add(device, &format!("{name}, {memory}; build with --target {target}"));
        }
        self.error.iter().for_each(|error| add("unavailable", error));
        rows
    }
}

fn name_of(path: &Path) -> String {
    path.display().to_string()
}
