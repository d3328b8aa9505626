//! How a session is set up.

use crate::{Device, Error, Result};
use migx_libraries::Search;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// When kernels with dynamic sizes are compiled for the sizes that a session meets.
/// The outputs are the same bits in every mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// Generic kernels answer at once. Sizes that recur are compiled in the background.
    #[default]
    Lazy,
    /// A new shape is compiled before it runs. A missing compiler is an error.
    Eager,
    /// Only the bundle's own code runs. Nothing is compiled, and no cache is read.
    Never,
}

impl std::str::FromStr for Finish {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "lazy" => Ok(Self::Lazy),
            "eager" => Ok(Self::Eager),
            "never" => Ok(Self::Never),
            _ => Err(Error::argument(format!(
                "unknown finishing mode {text:?}; expected lazy, eager or never"
            ))),
        }
    }
}

/// Receives a message about something that costs speed but not correctness.
pub type WarningHandler = Arc<dyn Fn(&str) + Send + Sync>;

/// The settings of a [`Session`](crate::Session). By default it writes no file and starts
/// no process, though hiprtc keeps files of its own.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// The default is the best device that the bundle and the machine share.
    pub device: Option<Device>,
    /// CPU threads, counting the caller's. The default follows affinity and cgroup limits.
    pub threads: Option<usize>,
    pub finish: Finish,
    /// Lets finishing start a compiler process, which a CPU needs. NVRTC and hiprtc are
    /// libraries, and serve without this.
    pub allow_compiler_process: bool,
    /// How long one compilation may take before it counts as hung.
    pub compiler_timeout: Duration,
    /// Keeps finished kernels in this folder for later processes.
    pub cache_dir: Option<PathBuf>,
    /// How many finished kernels the session keeps, unless remembered shapes use more.
    pub most_kernels: usize,
    /// How many shapes each context remembers, with their launches and GPU graphs.
    pub most_shapes: usize,
    /// Logs shapes for [`Session::recorded_shapes`](crate::Session::recorded_shapes).
    pub record_shapes: bool,
    /// Replays runs as GPU graphs. The default is on for CUDA and off for HIP.
    pub graphs: Option<bool>,
    /// Fixes the random numbers of the session's first run, its second and so on, on any device.
    /// Without it, each session draws others.
    pub seed: Option<u64>,
    /// Searched first for GPU libraries.
    pub library_folders: Vec<PathBuf>,
    /// Python `site-packages` folders, whose wheels are searched for GPU libraries too.
    pub site_packages: Vec<PathBuf>,
    /// Called from within a call on the session or on one of its contexts, or from a drop.
    pub on_warning: Option<WarningHandler>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            device: None,
            threads: None,
            finish: Finish::Lazy,
            allow_compiler_process: false,
            compiler_timeout: Duration::from_secs(120),
            cache_dir: None,
            most_kernels: 1024,
            most_shapes: 64,
            record_shapes: false,
            graphs: None,
            seed: None,
            library_folders: Vec::new(),
            site_packages: Vec::new(),
            on_warning: None,
        }
    }
}

impl Options {
    /// Sets an option by its name in migx.h. For the C library and the Triton back end alone.
    #[doc(hidden)]
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let wrong =
            |expected| Error::argument(format!("found {value:?} for {name}, expected {expected}"));
        let number = || value.parse::<usize>().map_err(|_| wrong("a whole number"));
        let flag = || value.parse::<bool>().map_err(|_| wrong("true or false"));
        match name {
            "device" => self.device = Some(value.parse()?),
            "threads" => self.threads = Some(number()?),
            "finish" => self.finish = value.parse()?,
            "allow_compiler_process" => self.allow_compiler_process = flag()?,
            "compiler_timeout" => self.compiler_timeout = Duration::from_secs(number()? as u64),
            "most_kernels" => self.most_kernels = number()?,
            "most_shapes" => self.most_shapes = number()?,
            "record_shapes" => self.record_shapes = flag()?,
            "seed" => self.seed = Some(value.parse().map_err(|_| wrong("0 to 2^64 - 1"))?),
            "graphs" => self.graphs = Some(flag()?),
            _ => {
                return Err(Error::argument(format!(
                    "there is no option {name:?}; migx.h lists them"
                )));
            }
        }
        Ok(())
    }

    /// Where drivers and compilers may come from.
    pub(crate) fn search(&self) -> Search {
        let mut search = Search::default();
        search.folders.clone_from(&self.library_folders);
        search.site_packages.clone_from(&self.site_packages);
        search.forbid_processes = !self.allow_compiler_process;
        search
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Options");
        fields.field("device", &self.device).field("finish", &self.finish).finish_non_exhaustive()
    }
}
