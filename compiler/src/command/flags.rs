//! The groups of flags that several commands share.

use super::migraphx;
use super::text::parse_byte_size;
use crate::build::{
    BuildEnvironment, DimensionOption, Options, QuantizeOptions, ShapeOption, SizeOptions,
    SizeRange, TargetChoice,
};
use crate::cache::{LocalCache, remote::RemoteCache};
use crate::failure::{Failure, Result, wrong_usage};
use crate::passes::state::StateOption;
use crate::progress::Progress;
use crate::settings::Precision;
use clap::Args;
use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

const DEFAULT_CACHE_BYTES: u64 = 10 << 30;
pub(super) const MIGRAPHX: &str = "MIGraphX's spellings";

/// The sizes of dynamic dimensions.
#[derive(Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Sizes")]
pub(crate) struct SizeFlags {
    /// Fix a named dimension (batch=8), bound it (seq=1..512), or also compile some sizes
    /// statically (seq=1..512:128,384)
    #[arg(long = "dim", value_name = "NAME=SIZES")]
    dimensions: Vec<DimensionOption>,
    /// Give an input's whole shape (x=1,3,224,224), with items as in --dim
    #[arg(long = "shape", value_name = "INPUT=SIZES,...")]
    shapes: Vec<ShapeOption>,
    /// Only warn if the model lacks a dimension or an input that these flags name
    #[arg(long)]
    allow_unknown_names: bool,
    /// As --shape: @x 1 3 224 224
    #[arg(long, num_args = 1.., value_name = "@INPUT SIZES", help_heading = MIGRAPHX)]
    input_dim: Vec<String>,
    /// As --shape: @x "[{min:1,max:64,optimals:[1,8]},3,224,224]"
    #[arg(long, num_args = 1.., value_name = "@INPUT JSON", help_heading = MIGRAPHX)]
    dyn_input_dim: Vec<String>,
    /// As --dim: @seq 128
    #[arg(long, num_args = 1.., value_name = "@NAME SIZES", help_heading = MIGRAPHX)]
    dim_param: Vec<String>,
    /// The range of each dimension that no other flag mentions: "{min:1,max:64}"
    #[arg(long, value_name = "JSON", value_parser = migraphx::dimension, help_heading = MIGRAPHX)]
    default_dyn_dim: Option<SizeRange>,
    /// Fix each input's first dimension; if that has a range, the size to run at
    #[arg(long, value_name = "N", help_heading = MIGRAPHX)]
    batch: Option<u32>,
}

impl SizeFlags {
    pub(super) fn options(&self) -> Result<SizeOptions> {
        let wrong = |flag| move |reason| Failure::usage(format!("{flag}: {reason}"));
        let mut dimensions = self.dimensions.clone();
        dimensions.extend(migraphx::dimensions(&self.dim_param).map_err(wrong("--dim-param"))?);
        let mut shapes = self.shapes.clone();
        shapes.extend(migraphx::shapes(&self.input_dim).map_err(wrong("--input-dim"))?);
        shapes.extend(migraphx::shapes(&self.dyn_input_dim).map_err(wrong("--dyn-input-dim"))?);
        let default = self.default_dyn_dim.clone();
        let batch = self.batch.map(u64::from);
        let names_are_optional = self.allow_unknown_names;
        Ok(SizeOptions { dimensions, shapes, default, batch, names_are_optional })
    }
}

/// What to make of a model.
#[derive(Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Building")]
pub(crate) struct BuildFlags {
    /// What to compile for; repeatable: cpu (the default), cpu:x86-64-v3, cpu:aarch64,
    /// wasm32, cuda:sm_90, hip:gfx942, ...
    #[arg(long = "target", value_name = "TARGET", value_delimiter = ',')]
    targets: Vec<TargetChoice>,
    /// As --target hip:CHIP
    #[arg(long, value_name = "CHIP", value_parser = amd_chip, help_heading = MIGRAPHX)]
    gpu_arch: Vec<TargetChoice>,
    /// Make an input a constant, from a .npy or .pb file
    #[arg(long = "freeze", value_name = "INPUT=FILE", value_parser = name_and_file())]
    pub(super) frozen: Vec<OsString>,
    /// Keep outputs that feed inputs on the device between runs: auto pairs the usual names;
    /// repeatable, and * stands for the same text on both sides
    #[arg(long, value_name = "auto|INPUT=OUTPUT")]
    state: Vec<StateOption>,
    /// Compile statically for the shapes that `run --record-shapes` logged
    #[arg(long, value_name = "FILE")]
    shapes_from: Vec<PathBuf>,
    /// Compute in float16
    #[arg(long, group = "narrow", conflicts_with_all = ["bf16", "tf32"])]
    fp16: bool,
    /// Compute in bfloat16
    #[arg(long, group = "narrow", conflicts_with = "tf32")]
    bf16: bool,
    /// Multiply float32 matrices in TensorFloat-32, on chips that have it
    #[arg(long)]
    tf32: bool,
    /// With --fp16 or --bf16, give float32 inputs and outputs that type too
    #[arg(long, requires = "narrow")]
    convert_io: bool,
    /// Keep weights as small as the model has them, even where a larger form is faster
    #[arg(long)]
    prefer_size: bool,
    /// Multiply bytes in the products and convolutions that have weights
    #[arg(long, groups = ["quantize", "calibrated"])]
    int8: bool,
    /// Multiply 8-bit floats in them, which only recent GPUs do faster
    #[arg(long, groups = ["quantize", "calibrated"])]
    fp8: bool,
    /// With --int8 or --fp8, the ranges that `calibrate` wrote
    #[arg(long, value_name = "FILE", requires = "calibrated", conflicts_with = "int4_weights")]
    calibration: Option<PathBuf>,
    /// Store the weights of matrix products in 4 bits, with a scale for every 32
    #[arg(long, group = "quantize")]
    int4_weights: bool,
    /// Leave the products of this node unquantised; repeatable, and * stands for any text
    #[arg(long, value_name = "NODE", requires = "quantize")]
    keep_float: Vec<String>,
    /// Use the choices that `tune` wrote
    #[arg(long, value_name = "FILE")]
    tuning: Option<PathBuf>,
    /// Follow links to external weights that lead out of the model's folder
    #[arg(long)]
    pub(super) allow_external_links: bool,
}

fn amd_chip(name: &str) -> std::result::Result<TargetChoice, String> {
    format!("hip:{name}").parse()
}

pub(super) fn name_and_file() -> impl clap::builder::TypedValueParser<Value = OsString> {
    use clap::builder::TypedValueParser;
    clap::builder::OsStringValueParser::new().try_map(|text| {
        if text.as_encoded_bytes().contains(&b'=') { Ok(text) } else { Err("expected INPUT=FILE") }
    })
}

impl BuildFlags {
    pub(crate) fn options(&self, sizes: &SizeFlags) -> Result<Options> {
        let precision = match (self.fp16, self.bf16, self.tf32) {
            (true, ..) => Precision::F16,
            (_, true, _) => Precision::BF16,
            (.., true) => Precision::Tf32,
            _ => Precision::Native,
        };
        Ok(Options {
            targets: self.targets.iter().chain(&self.gpu_arch).cloned().collect(),
            sizes: sizes.options()?,
            frozen: self.frozen.clone(),
            state: self.state.clone(),
            shapes_from: self.shapes_from.clone(),
            precision,
            convert_io: self.convert_io,
            prefer_size: self.prefer_size,
            quantize: QuantizeOptions {
                int8: self.int8,
                fp8: self.fp8,
                int4_weights: self.int4_weights,
                calibration: self.calibration.clone(),
                kept: self.keep_float.clone(),
                probe: None,
            },
            tuning: self.tuning.clone(),
            allow_external_links: self.allow_external_links,
            outputs: None,
        })
    }
}

/// The folder of the local cache.
#[derive(Args, Clone)]
pub(super) struct CacheFolderFlag {
    /// The cache's folder [default: $MIGX_CACHE_DIR, or migx-aot in the user's cache folder]
    #[arg(long, value_name = "DIR", global = true)]
    cache_dir: Option<PathBuf>,
}

impl CacheFolderFlag {
    /// `None` for a user without a home folder.
    pub(super) fn open(&self) -> Result<Option<LocalCache>> {
        let folder = |name| variable(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let user_folder = || match folder("XDG_CACHE_HOME") {
            None if cfg!(windows) => folder("LOCALAPPDATA"),
            None => Some(folder("HOME")?.join(".cache")),
            found => found,
        };
        let chosen =
            self.cache_dir.clone().or_else(|| variable("MIGX_CACHE_DIR").map(PathBuf::from));
        let root = chosen.or_else(|| Some(user_folder()?.join("migx-aot")));
        let size_bound = match variable("MIGX_CACHE_MAX_SIZE") {
            Some(text) => parse_byte_size(&text.to_string_lossy())
                .map_err(|reason| Failure::usage(format!("MIGX_CACHE_MAX_SIZE: {reason}")))?,
            None => DEFAULT_CACHE_BYTES,
        };
        Ok(root.map(|root| LocalCache { root, size_bound }))
    }
}

/// How to go about a build. None of this changes a bundle.
#[derive(Args, Clone)]
#[command(next_help_heading = "Caches and threads")]
pub(crate) struct EnvironmentFlags {
    #[command(flatten)]
    folder: CacheFolderFlag,
    /// Use no cache, but for one that --remote-cache names
    #[arg(long, conflicts_with = "cache_dir")]
    no_cache: bool,
    /// Share builds through https://HOST/PATH or s3://BUCKET/PREFIX [default: $MIGX_REMOTE_CACHE]
    #[arg(long, value_name = "URL")]
    remote_cache: Option<String>,
    /// Never write to the remote cache
    #[arg(long)]
    remote_read_only: bool,
    /// How long the remote cache may stay silent, or all but silent
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    remote_timeout: Duration,
    /// How many kernels to compile at once [default: one for each core]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

pub(super) fn seconds(text: &str) -> std::result::Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number of seconds from 0.001 to 86400")
}

impl EnvironmentFlags {
    /// Puts this folder, or no cache at all, in place of the user's own.
    pub(super) fn confine_to(&mut self, folder: Option<PathBuf>) {
        self.folder.cache_dir = self.folder.cache_dir.take().or(folder);
        self.no_cache |= self.folder.cache_dir.is_none();
    }

    pub(super) fn local_cache(&self) -> Result<Option<LocalCache>> {
        if self.no_cache { Ok(None) } else { self.folder.open() }
    }

    pub(crate) fn open(&self, progress: impl Progress + 'static) -> Result<BuildEnvironment> {
        let mut environment = BuildEnvironment::new(Arc::new(progress));
        environment.jobs = self.jobs.map_or(environment.jobs, NonZeroUsize::get);
        environment.cache.local = self.local_cache()?;
        let inherited = variable("MIGX_REMOTE_CACHE").filter(|_| !self.no_cache);
        if let Some(url) =
            self.remote_cache.clone().or(inherited.map(|url| url.to_string_lossy().into()))
        {
            let remote = RemoteCache::new(&url, self.remote_read_only, self.remote_timeout)?;
            environment.cache.remote = Some(Box::new(remote));
        }
        Ok(environment)
    }
}

/// Everything that `build` and `key` take beside their files.
#[derive(Args, Clone)]
pub(super) struct ModelFlags {
    #[command(flatten)]
    pub(super) build: BuildFlags,
    #[command(flatten)]
    pub(super) sizes: SizeFlags,
    #[command(flatten)]
    pub(super) environment: EnvironmentFlags,
    /// Insist on a GPU
    #[arg(long, help_heading = MIGRAPHX)]
    pub(super) gpu: bool,
    /// As --target cpu and --device cpu
    #[arg(long, conflicts_with = "gpu", help_heading = MIGRAPHX)]
    pub(super) cpu: bool,
    /// Accepted and ignored: a file's kind is read from its contents, and copies are automatic
    #[arg(long, visible_aliases = ["migraphx", "binary", "enable-offload-copy"], action = clap::ArgAction::Count, help_heading = MIGRAPHX)]
    onnx: u8,
}

impl ModelFlags {
    pub(super) fn options(&self) -> Result<Options> {
        let mut options = self.build.options(&self.sizes)?;
        options.targets.extend(self.cpu.then_some(TargetChoice::Cpu));
        if self.gpu && options.targets.iter().all(TargetChoice::is_cpu) {
            wrong_usage!(
                "a build never asks the machine for its GPU; name the chip, as in --gpu-arch gfx942 \
                 or --target cuda:sm_90 (`migx-aot doctor` lists this machine's)"
            );
        }
        Ok(options)
    }
}

/// Reads flags that come from somewhere else than the command line. `name` is for messages.
pub(crate) fn parse_flags<Flags: Args>(
    name: &'static str,
    words: impl IntoIterator<Item = impl Into<OsString> + Clone>,
) -> std::result::Result<Flags, clap::Error> {
    let command = clap::Command::new(name).no_binary_name(true).disable_help_flag(true);
    Flags::from_arg_matches(&Flags::augment_args(command).try_get_matches_from(words)?)
}

fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}
