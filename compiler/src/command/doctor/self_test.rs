//! `migx-aot doctor --test`: every family of kernel on a device, against the interpreter.

use super::cases::{self, CASES, FLOAT16, FLOAT32, Precision};
use crate::command::flags::parse_flags;
use crate::command::inputs::{InputFlags, InputSet};
use crate::command::interpret::interpret_tensors;
use crate::command::reference::Reference;
use crate::command::resident::Resident;
use crate::command::session::{BundleFile, Loaded, Purpose, SessionFlags};
use crate::command::text::Page;
use crate::command::tolerance::Tolerance;
use crate::failure::{Explain, Result, fail};
use crate::graph::interpret::Draw;
use migx_loader::Device;
use serde::Serialize;
use std::ffi::OsStr;
use std::time::Duration;

/// Runs are timed until they have taken this long.
const TIMED_FOR: Duration = Duration::from_millis(300);
/// Twice this many floats are more than any cache holds.
const STREAMED_FLOATS: usize = 1 << 26;

#[derive(Serialize)]
pub(super) struct Report {
    device: String,
    checks: Vec<Check>,
    speeds: Vec<Speed>,
}

#[derive(Default, Serialize)]
struct Check {
    name: &'static str,
    precision: &'static str,
    /// The kinds that ran.
    kernels: Vec<String>,
    rms_error: Option<f64>,
    error: Option<String>,
}

#[derive(Serialize)]
struct Speed {
    name: String,
    unit: &'static str,
    rate: Option<f64>,
    error: Option<String>,
}

/// A model that is built for the device and loaded, as `run` would do it.
struct Trial {
    flags: SessionFlags,
    file: BundleFile,
    loaded: Loaded,
    set: InputSet,
    /// Holds the model.
    _folder: tempfile::TempDir,
}

impl Report {
    /// A failure is noted, and the other cases still run.
    pub(super) fn of(device: Device, with_speeds: bool) -> Self {
        let mut checks = Vec::new();
        for case in CASES {
            for &precision in case.precisions {
                let mut check =
                    Check { name: case.name, precision: precision.name, ..Check::default() };
                let trial = Trial::new(&cases::written(case.outputs), device, precision);
                let outcome = trial.and_then(|trial| trial.check(&mut check));
                check.error = outcome.err().map(|failure| failure.to_string());
                checks.push(check);
            }
        }
        let speeds = if with_speeds { speeds(device) } else { Vec::new() };
        Self { device: device.to_string(), checks, speeds }
    }

    pub(super) fn failures(&self) -> usize {
        let errors = self.checks.iter().map(|it| &it.error);
        errors.chain(self.speeds.iter().map(|it| &it.error)).flatten().count()
    }

    pub(super) fn add_to(&self, page: &mut Page) {
        let check = |Check { name, precision, kernels, rms_error, error }: &Check| {
            let verdict = match error {
                Some(error) => format!("FAILED: {error}"),
                None => format!("ok, relative RMS error {:.1e}", rms_error.unwrap_or_default()),
            };
            [(*name).into(), (*precision).into(), kernels.join(", "), verdict]
        };
        page.section(&format!("Kernels on {}", self.device), self.checks.iter().map(check));
        let speed = |Speed { name, unit, rate, error }: &Speed| match error {
            Some(error) => [name.clone(), format!("FAILED: {error}")],
            None => [name.clone(), format!("{:.1} {unit}", rate.unwrap_or_default())],
        };
        if !self.speeds.is_empty() {
            page.section(&format!("Speed of {}", self.device), self.speeds.iter().map(speed));
        }
    }
}

fn speeds(device: Device) -> Vec<Speed> {
    let measure = |name: String, unit, amount: usize, model: &[u8], precision| {
        let time = Trial::new(model, device, precision).and_then(Trial::shortest_time);
        let rate = time.as_ref().ok().map(|time| amount as f64 / time.as_secs_f64() / 1e9);
        Speed { name, unit, rate, error: time.err().map(|failure| failure.to_string()) }
    };
    // A CPU multiplies halves as float32.
    let (side, precisions): (usize, &[_]) = match device {
        Device::Cpu => (1024, &[FLOAT32]),
        _ => (4096, &[FLOAT32, FLOAT16]),
    };
    let product = cases::square_product(side);
    let mut speeds = Vec::from_iter(precisions.iter().map(|&precision| {
        let name = format!("{} product of {side}x{side}", precision.name);
        measure(name, "GFLOP/s", 2 * side.pow(3), &product, precision)
    }));
    let (model, bytes) = (cases::negation(STREAMED_FLOATS), 2 * STREAMED_FLOATS * size_of::<f32>());
    speeds.push(measure("reading and writing".into(), "GB/s", bytes, &model, FLOAT32));
    speeds
}

impl Trial {
    fn new(model: &[u8], device: Device, precision: Precision) -> Result<Self> {
        let folder = tempfile::tempdir().writing(&std::env::temp_dir())?;
        let path = folder.path().join("model.onnx");
        std::fs::write(&path, model).writing(&path)?;

        // The compiler is on trial too, so no cache may stand in for it.
        let device = format!("--device={device}");
        let words = [&device, "--no-cache"].into_iter().chain(precision.flags.iter().copied());
        let words = words.map(OsStr::new).chain([path.as_os_str()]);
        let flags: SessionFlags = parse_flags("run", words).plainly()?;

        let file = flags.bundle_file(false)?;
        let loaded = flags.load(&file, Purpose::Trial)?;
        let set = InputFlags::default().first_set(&file)?;
        Ok(Self { flags, file, loaded, set, _folder: folder })
    }

    fn check(mut self, check: &mut Check) -> Result<()> {
        let kernels = self.file.inspected.entry().programs.iter().flat_map(|it| &it.kernels);
        let kinds = kernels.filter_map(|kernel| Some(kernel.name.rsplit_once('_')?.0.to_owned()));
        check.kernels = Vec::from_iter(std::collections::BTreeSet::from_iter(kinds));

        let found = self.loaded.run(&self.set)?;
        let graph = Reference::find(&self.flags, &self.file, &[])?.open(None)?.import()?;
        let expected = interpret_tensors(&graph, &self.set.tensors, Draw::default()).plainly()?;
        let target = self.loaded.session.target();
        let outputs = Tolerance::default().compare(&self.file, &target, &found, &expected)?;
        check.rms_error = outputs.iter().map(|output| output.rms_error).reduce(f64::max);
        match outputs.into_iter().find_map(|output| output.mismatch) {
            Some(mismatch) => fail!("{mismatch}"),
            None => Ok(()),
        }
    }

    fn shortest_time(self) -> Result<Duration> {
        let mut resident = Resident::new(self.loaded, &self.set)?;
        let mut times = Vec::new();
        while times.iter().sum::<Duration>() < TIMED_FOR {
            times.extend(resident.time(3).plainly()?);
        }
        Ok(times.into_iter().min().expect("some runs were timed"))
    }
}
