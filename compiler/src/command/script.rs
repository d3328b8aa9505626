//! Building from a Cargo build script.

use super::flags::{ModelFlags, parse_flags};
use super::progress_bar::ProgressBar;
use crate::build::{Recipe, TargetChoice};
use crate::failure::{Failure, fail};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Besides the model's files, these decide which tools a build uses.
const TOOL_VARIABLES: &[&str] = &[
    "MIGX_CC",
    "CC",
    "MIGX_NVRTC",
    "CUDA_HOME",
    "CUDA_PATH",
    "MIGX_HIPRTC",
    "MIGX_HIP_CLANG",
    "ROCM_PATH",
    "HIP_PATH",
];

/// Starts to describe the build of an ONNX model in a Cargo build script.
///
/// ```no_run
/// # fn main() -> Result<(), migx_aot::Error> {
/// migx_aot::build("model.onnx").flags(["--dim", "batch=1..64"]).write("model.migx")?;
/// # Ok(())
/// # }
/// ```
///
/// The application then embeds the bundle with
/// `migx_loader::include_bundle!(concat!(env!("OUT_DIR"), "/model.migx"))`.
pub fn build(model: impl AsRef<Path>) -> Build {
    Build { model: model.as_ref().into(), flags: Vec::new() }
}

/// A build that [`build`] has started to describe.
#[derive(Clone, Debug)]
#[must_use = "nothing is built until `write` is called"]
pub struct Build {
    model: PathBuf,
    flags: Vec<OsString>,
}

impl Build {
    /// Adds a target, such as `cuda:sm_90`. The default is the CPU that Cargo is compiling for.
    pub fn target(self, target: &str) -> Self {
        self.flags(["--target", target])
    }

    /// Adds flags of `migx-aot build`, one word in each item, such as `["--fp16", "--dim", "n=8"]`.
    pub fn flags(mut self, words: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.flags.extend(words.into_iter().map(Into::into));
        self
    }

    /// Builds the bundle, and returns its digest.
    ///
    /// Under Cargo, a relative path starts at `OUT_DIR`, and Cargo is told to run the script again
    /// when an input changes. The local cache is in `OUT_DIR` too, unless a flag names another, and
    /// `MIGX_REMOTE_CACHE` applies. Outside Cargo, there is a cache only if a flag names one.
    pub fn write(&self, bundle: impl AsRef<Path>) -> Result<String, Failure> {
        let out_dir = std::env::var_os("OUT_DIR").map(PathBuf::from);
        let mut flags: ModelFlags =
            parse_flags("migx_aot::build", &self.flags).map_err(Failure::usage)?;
        flags.environment.confine_to(out_dir.as_ref().map(|folder| folder.join("migx-cache")));
        let mut options = flags.options()?;
        if let Ok(architecture) = std::env::var("CARGO_CFG_TARGET_ARCH") {
            options.targets = TargetChoice::resolve(&options.targets, &architecture)?;
        }
        let warn_cargo = |message: &str| println!("cargo::warning={}", message.replace('\n', " "));
        let environment = match out_dir {
            Some(_) => flags.environment.open(warn_cargo)?,
            None => flags.environment.open(ProgressBar::new())?,
        };
        let path = out_dir.as_deref().unwrap_or(Path::new("")).join(bundle);
        crate::on_deep_stack(|| {
            let recipe = Recipe::open(&self.model, &options, &environment)?;
            if out_dir.is_some() {
                watch(&recipe.files())?;
            }
            Ok(recipe.build(&path, &environment)?.digest.to_string())
        })
    }
}

fn watch(files: &[PathBuf]) -> Result<(), Failure> {
    for file in files {
        // A model names its external files, and a line break would start another instruction.
        let Some(name) = file.to_str().filter(|name| !name.contains(char::is_control)) else {
            fail!("Cargo cannot watch {file:?}; rename it");
        };
        println!("cargo::rerun-if-changed={name}");
    }
    TOOL_VARIABLES.iter().for_each(|name| println!("cargo::rerun-if-env-changed={name}"));
    Ok(())
}
