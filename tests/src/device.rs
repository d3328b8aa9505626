//! The devices that tests run on.

use crate::{command::migx_aot, tools};
use std::path::Path;
use std::process::Command;

/// How a driver double starts the line on which it reports a misuse.
pub(crate) const COMPLAINT: &str = "driver double:";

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
        let Ok(name) = std::env::var("MIGX_TEST_DEVICE") else { return Self::cpu() };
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

    /// The command under test, in an environment in which it finds this device and its compiler.
    pub fn command(&self) -> Command {
        let mut command = migx_aot();
        if let Some(library) = tools::find_nvrtc() {
            command.env("MIGX_NVRTC", library);
        }
        command
    }

    /// Tells a double where the sources of the code objects that it will be given are.
    pub(crate) fn show_sources(&self, command: &mut Command, bundle: &Path) {
        if let Self::Double(_) = self {
            command.env("MIGX_DOUBLE_BUNDLE", bundle);
        }
    }
}

impl std::fmt::Display for Device {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Real(target) => formatter.write_str(target),
            Self::Double(chip) => write!(formatter, "double:{chip}"),
        }
    }
}
