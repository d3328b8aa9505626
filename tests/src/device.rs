//! The devices that tests run on.

use crate::command::{CommandExt, Outcome, migx_aot};
use crate::tools;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Chooses the device of the tests that do not name one.
pub const DEVICE_VARIABLE: &str = "MIGX_TEST_DEVICE";

/// Names the device in a process that `Device::enter` started.
const ENTERED: &str = "MIGX_TEST_ENTERED";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Device {
    /// This machine's CPU or GPU, by its target: `cpu`, `cuda:sm_90`, `hip:gfx1100`.
    Real(String),
    /// A driver double that plays this chip: `sm_80`, `gfx942`.
    Double(String),
}

impl Device {
    pub fn cpu() -> Self {
        Self::Real("cpu".to_owned())
    }

    /// What `MIGX_TEST_DEVICE` names: a target, or `double:CHIP`. The default is the CPU.
    pub fn chosen() -> Self {
        let Ok(name) = std::env::var(DEVICE_VARIABLE) else { return Self::cpu() };
        match name.strip_prefix("double:") {
            Some(chip) => Self::Double(chip.to_owned()),
            None => Self::Real(name),
        }
    }

    /// The double of a chip, or `None`, after saying so, if its tools are missing.
    pub fn double(chip: &str) -> Option<Self> {
        tools::clang()?;
        if chip.starts_with("sm_") {
            tools::nvrtc()?;
        }
        Some(Self::Double(chip.to_owned()))
    }

    /// The chip's double, unless `MIGX_TEST_DEVICE` names a real GPU, which then takes its place.
    pub fn gpu(chip: &str) -> Option<Self> {
        match Self::chosen() {
            real @ Self::Real(_) if real.kind() != "cpu" => Some(real),
            _ => Self::double(chip),
        }
    }

    /// `cpu` compiles everything for two levels of x86-64, of which only the best runs. This
    /// gives one level instead, and goes through those that the machine has as `turn` counts up.
    pub fn one_level(&self, turn: usize) -> Self {
        let levels = migx_loader::cpu_targets().into_iter().map(|target| target.to_string());
        let levels: Vec<_> =
            levels.filter(|name| name.ends_with("v3") || name.ends_with("v4")).collect();
        if *self != Self::cpu() || levels.is_empty() {
            return self.clone();
        }
        Self::Real(levels[turn % levels.len()].clone())
    }

    /// The argument of `--target`.
    pub fn target(&self) -> String {
        match self {
            Self::Real(target) => target.clone(),
            Self::Double(chip) => format!("{}:{chip}", self.kind()),
        }
    }

    /// The argument of `--device`.
    pub fn kind(&self) -> &str {
        match self {
            Self::Real(target) => target.split(':').next().unwrap(),
            Self::Double(chip) if chip.starts_with("sm_") => "cuda",
            Self::Double(_) => "hip",
        }
    }

    /// A WebAssembly loader has no compiler to finish kernels with.
    pub fn can_finish(&self) -> bool {
        !self.target().contains("wasm32")
    }

    /// The command under test, in an environment in which it finds this device and its compiler.
    pub fn command(&self) -> Command {
        let mut command = migx_aot();
        command.envs(self.environment());
        command
    }

    /// The variables that lead the loader to this device and to the installed compilers.
    pub fn environment(&self) -> Vec<(&'static str, OsString)> {
        let nvrtc = tools::find_nvrtc();
        let Self::Double(chip) = self else {
            let nvrtc = nvrtc.filter(|_| std::env::var_os("MIGX_NVRTC").is_none());
            return Vec::from_iter(nvrtc.map(|library| ("MIGX_NVRTC", library.into())));
        };
        let double = tools::build_folder().join("deps/libmigx_double.so");
        let (driver, compiler) = if self.kind() == "cuda" {
            (
                "MIGX_CUDA_DRIVER",
                nvrtc.map(|real| ("MIGX_NVRTC", recorder(&real, "nvrtc", "CUBIN"))),
            )
        } else {
            // The installed hiprtc is older than this chip, which is left to clang.
            let hiprtc = tools::find_hiprtc().filter(|_| chip != "gfx950");
            (
                "MIGX_HIP_RUNTIME",
                hiprtc.map(|real| ("MIGX_HIPRTC", recorder(&real, "hiprtc", "Code"))),
            )
        };
        let mut variables = vec![("MIGX_DOUBLE_CHIP", chip.into()), (driver, double.into())];
        variables.extend(compiler.map(|(name, library)| (name, library.into())));
        variables
    }

    /// For tests of the loader's library, which reads its variables from its own process.
    ///
    /// Runs the calling test again in a process that has this device's environment, and says
    /// whether this is that process: `if !device.enter() { return }`.
    #[track_caller]
    pub fn enter(&self) -> bool {
        if let Some(outcome) = self.run_test_again() {
            assert!(!outcome.has_complaint(), "on {self}: {outcome}");
        }
        std::env::var(ENTERED).is_ok_and(|entered| entered == self.to_string())
    }

    /// The same, but gives what the other process printed; `None` within that process.
    #[track_caller]
    pub fn run_test_again(&self) -> Option<Outcome> {
        if std::env::var_os(ENTERED).is_some() {
            return None;
        }
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([std::thread::current().name().unwrap(), "--exact", "--include-ignored"]);
        let outcome = command.envs(self.environment()).env(ENTERED, self.to_string()).outcome();
        let passed = outcome.is_success() && outcome.stdout.contains("1 passed");
        assert!(passed, "on {self}: {outcome}");
        Some(outcome)
    }
}

/// Builds the library that stands in front of a real compiler and records its sources.
fn recorder(real: &Path, prefix: &str, product: &str) -> PathBuf {
    let (folder, recorded) = (tools::cache_folder(prefix), tools::cache_folder("double/recorded"));
    let library = folder.join(format!("lib{prefix}.so"));
    let built = migx_double::build_once(&library, || {
        let real_folder = real.parent().unwrap();
        let mut command = Command::new("cc");
        command.args(["-shared", "-fPIC"]).arg(tools::repository().join("tests/double/recorder.c"));
        command
            .arg(format!("-DCREATE={prefix}CreateProgram"))
            .arg(format!("-DFOLDER={recorded:?}"));
        command.arg(format!("-DCODE={prefix}Get{product}"));
        command.arg(format!("-DCODE_SIZE={prefix}Get{product}Size"));
        command
            .arg("-Wl,--no-as-needed")
            .arg(real)
            .arg(format!("-Wl,-rpath,{}", real_folder.display()));
        // The loader looks for these beside the library that it opens, or among its dependencies.
        for file in std::fs::read_dir(real_folder).unwrap().flatten() {
            let name = file.file_name().to_string_lossy().into_owned();
            if name.contains("rtc-builtins.so") || name.starts_with("libamd_comgr.so") {
                command.arg(file.path());
            }
        }
        Ok(command)
    });
    built.unwrap_or_else(|error| panic!("{error}"));
    library
}

impl std::fmt::Display for Device {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Real(target) => formatter.write_str(target),
            Self::Double(chip) => write!(formatter, "double:{chip}"),
        }
    }
}
