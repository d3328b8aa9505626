//! From the file that `run`, `perf` and `verify` are given to a ready session.

use super::flags::{BuildFlags, ModelFlags};
use super::inputs::{InputSet, Interface};
use super::inspect::Inspected;
use super::progress_bar::ProgressBar;
use super::sign::TrustFlag;
use super::text::print_warning;
use crate::build::{Options, Recipe, SizeOptions, TargetChoice};
use crate::cache::EntryKind;
use crate::failure::{Explain, Result, fail, wrong_usage};
use crate::files;
use crate::graph::Tensor;
use bytes::Bytes;
use migx_format::Digest;
use migx_loader::{Bundle, Context, Device, Finish, Session, State, TensorView, WithState};
use std::fs::File;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

#[derive(clap::Args)]
pub(super) struct SessionFlags {
    /// A bundle, or an ONNX model to build first
    pub(super) file: PathBuf,
    /// Which of the bundle's models to run [default: the first]
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,
    /// cpu, cuda[:N] or hip[:N] [default: the best that the bundle and the machine share]
    #[arg(long, conflicts_with_all = ["cpu", "gpu"])]
    device: Option<Device>,
    /// When to compile dynamic kernels for the sizes met: lazy (in the background), eager
    /// (before the run) or never
    #[arg(long, value_name = "MODE", default_value = "lazy")]
    pub(super) finish: Finish,
    /// CPU threads [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Replay runs as GPU graphs [default: true on CUDA, false on HIP]
    #[arg(long, value_name = "BOOL", value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    graphs: Option<bool>,
    /// The seed of the model's random operators; each run draws anew from it
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(super) seed: u64,
    /// Check the weights against their hash too
    #[arg(long)]
    verify_weights: bool,
    /// Refuse any bundle but the one whose digest `build --json` printed
    #[arg(long, value_name = "HEX")]
    expect_digest: Option<Digest>,
    #[command(flatten)]
    trust: TrustFlag,
    /// Print one JSON object
    #[arg(long)]
    pub(super) json: bool,
    #[command(flatten)]
    pub(super) model: ModelFlags,
}

/// The bundle that the user named, or one that was built for this command.
pub(super) struct BundleFile {
    pub(super) inspected: Inspected,
    /// How it was built, if that was just now.
    pub(super) built_with: Option<Options>,
    /// What the flags say of the sizes of generated inputs.
    pub(super) sizes: SizeOptions,
    temporary: Option<File>,
}

impl BundleFile {
    pub(super) fn interface(&self) -> Interface<'_> {
        self.inspected.interface()
    }

    /// Whether the program for a target takes up what `accuracy_level=4` allows.
    pub(super) fn rounds_to_bytes(&self, target: &str) -> bool {
        let programs = self.inspected.entry().programs.iter();
        let running = programs.filter(|program| program.target.to_string() == target);
        let mut kernels = running.flat_map(|program| &program.kernels);
        kernels.any(|kernel| kernel.name.starts_with(crate::backend::BYTE_PRODUCT))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Run,
    RecordShapes,
    Verify,
    /// A build that `verify --locate` or `tune` has made for its own use.
    Trial,
}

pub(super) struct Loaded {
    context: Context,
    state: Option<State>,
    pub(super) session: Session,
    /// From opening the file to a ready context, less the driver's own start-up.
    pub(super) load_time: Duration,
}

impl Loaded {
    pub(super) fn run(&mut self, set: &InputSet) -> Result<Vec<Tensor>> {
        unpack(&set.blame(self.runner().run(&Packed::new(&set.tensors).views()))?)
    }

    /// For one run, which continues from the last if the bundle has a state.
    pub(super) fn runner(&mut self) -> WithState<'_> {
        self.context.with_state(self.state.as_mut())
    }

    /// For one run that is like the first.
    pub(super) fn fresh_runner(&mut self) -> WithState<'_> {
        self.reset_state();
        self.runner()
    }

    /// Reaches the steady state of lazy finishing, so that no compiler competes for the cores.
    /// The session must be recording shapes.
    pub(super) fn finish_shapes_so_far(&self, mode: Finish) {
        let log = self.session.recorded_shapes();
        let shapes = Vec::from_iter(log.shapes().map(|(shape, _)| shape));
        if mode == Finish::Lazy
            && let Err(error) =
                self.session.prepare(&Vec::from_iter(shapes.iter().map(Vec::as_slice)))
        {
            print_warning(&format!("timing generic kernels: {error}"));
        }
    }

    pub(super) fn reset_state(&mut self) {
        self.state.iter_mut().for_each(State::reset);
    }
}

impl SessionFlags {
    /// Opens the file, or builds it. `with_reference` allows the flags that describe the model
    /// behind a bundle.
    pub(super) fn bundle_file(&self, with_reference: bool) -> Result<BundleFile> {
        let bytes = files::read(&self.file)?;
        let has_bundle_name = self.file.extension().is_some_and(|ending| ending == "migx");
        if !files::is_bundle(&bytes) && !has_bundle_name {
            // The build would read a pipe a second time, and find it empty.
            if !self.file.is_file() {
                let advice = "a model cannot be run from a pipe; save it to a file, or `build` it";
                let reason = files::explain_unreadable(&bytes, "a bundle", advice);
                fail!("{}: {reason}", self.file.display());
            }
            let mut file = self.build(&self.file, self.build_options()?)?;
            file.inspected.choose_entry(&self.file, self.entry.as_deref())?;
            return Ok(file);
        }
        let mut allowed = BuildFlags::default();
        if with_reference {
            allowed.frozen.clone_from(&self.model.build.frozen);
            allowed.allow_external_links = self.model.build.allow_external_links;
        }
        if self.model.build != allowed {
            let file = self.file.display();
            wrong_usage!(
                "{file} is already built, so flags such as --target and --fp16 cannot change it; \
                 give them to `build`, or name the ONNX model"
            );
        }
        let mut inspected = Inspected::new(&self.file, bytes)?;
        inspected.choose_entry(&self.file, self.entry.as_deref())?;
        let mut sizes = self.model.sizes.options()?;
        // The flag that fixed a dimension in the build may be repeated.
        let recorded = &inspected.entry_provenance.options;
        sizes.dimensions.retain(|option| {
            let pair = (format!("dim {}", option.name), option.sizes.to_string());
            option.sizes.fixed().is_none() || !recorded.contains(&pair)
        });
        Ok(BundleFile { inspected, built_with: None, sizes, temporary: None })
    }

    /// With no target, a model is built for the device that it is about to run on.
    pub(super) fn build_options(&self) -> Result<Options> {
        if self.trust.is_given() {
            fail!("--trust takes only a signed bundle, and {} is none", self.file.display());
        }
        let mut options = self.model.build.options(&self.model.sizes)?;
        if options.targets.is_empty() {
            let best_cpu = || migx_loader::cpu_targets().pop();
            let target = self.gpu()?.map(|(_, target)| target).or_else(best_cpu);
            options.targets.extend(target.map(TargetChoice::Exact));
        }
        Ok(options)
    }

    /// The GPU that the flags ask for, if they do.
    fn gpu(&self) -> Result<Option<(Device, migx_format::Target)>> {
        if !self.model.gpu && matches!(self.device, None | Some(Device::Cpu)) {
            return Ok(None);
        }
        let mut drivers = migx_loader::gpu_drivers(&migx_loader::Options::default());
        let mut gpus = drivers.iter().flat_map(|driver| &driver.gpus);
        if let Some(gpu) = gpus.find(|gpu| self.device.is_none_or(|device| device == gpu.device)) {
            return Ok(Some((gpu.device, gpu.target.clone())));
        }
        let wanted = self.device.map(|device| device.to_string());
        drivers.retain(|driver| wanted.as_ref().is_none_or(|name| name.starts_with(driver.name)));
        let reasons = drivers.iter().map(|driver| match &driver.error {
            Some(error) => error.to_string(),
            None => format!("{} has {} devices", driver.name, driver.gpus.len()),
        });
        let reasons = reasons.collect::<Vec<_>>().join("\n  ");
        fail!("found no {}:\n  {reasons}", wanted.as_deref().unwrap_or("GPU"))
    }

    pub(super) fn build(&self, model: &Path, options: Options) -> Result<BundleFile> {
        let environment = self.model.environment.open(ProgressBar::new())?;
        let file = Recipe::open(model, &options, &environment)?.build_temporary(&environment)?;
        environment.progress.clear();
        self.built_file(file, options)
    }

    /// Takes over a bundle that was just built with `options`.
    pub(super) fn built_file(&self, file: File, options: Options) -> Result<BundleFile> {
        let inspected = Inspected::new(&self.file, map_temporary(&file)?)?;
        let sizes = options.sizes.left_open_in(&inspected.signature);
        Ok(BundleFile { inspected, built_with: Some(options), sizes, temporary: Some(file) })
    }

    /// Opens the bundle in the loader, with the checks that the flags and the purpose ask for.
    pub(super) fn open_bundle(&self, file: &BundleFile, purpose: Purpose) -> Result<Bundle> {
        let bundle = match &file.temporary {
            Some(temporary) => open_temporary(temporary)?,
            None if self.trust.is_given() => {
                Bundle::open_signed(&self.file, &self.trust.text()?).plainly()?
            }
            None if self.file.is_file() => Bundle::open(&self.file).plainly()?,
            // A pipe has been read to its end already.
            None => Bundle::from_bytes(&file.inspected.bytes).plainly()?,
        };
        if bundle.digest() != file.inspected.contents.digest.to_string() {
            fail!("{} was replaced while it was being opened; try again", self.file.display());
        }
        let checked = match (self.expect_digest, purpose) {
            (_, Purpose::Trial) => Ok(()),
            (Some(digest), _) => bundle.expect_digest(&digest.to_string()),
            _ if self.verify_weights || purpose == Purpose::Verify => bundle.verify(),
            _ => Ok(()),
        };
        let entry = checked.and_then(|()| bundle.with_entry(&file.inspected.entry().name));
        entry.explain(|| self.file.display())
    }

    pub(super) fn load(&self, file: &BundleFile, purpose: Purpose) -> Result<Loaded> {
        self.load_with(purpose == Purpose::RecordShapes, || self.open_bundle(file, purpose))
    }

    pub(super) fn load_with(
        &self,
        record_shapes: bool,
        open: impl FnOnce() -> Result<Bundle>,
    ) -> Result<Loaded> {
        let mut options = migx_loader::Options::default();
        options.device = match (self.model.cpu, self.model.gpu) {
            (true, _) => Some(Device::Cpu),
            (_, true) => self.gpu()?.map(|(device, _)| device),
            _ => self.device,
        };
        options.threads = self.threads.map(NonZeroUsize::get);
        options.finish = self.finish;
        options.graphs = self.graphs;
        options.seed = Some(self.seed);
        options.record_shapes = record_shapes;
        options.allow_compiler_process = true;
        options.on_warning = Some(Arc::new(print_warning));
        let cache = self.model.environment.local_cache()?;
        options.cache_dir = cache.map(|cache| cache.store(EntryKind::Finished).folder().into());

        let start = Instant::now();
        let bundle = open()?;
        // SAFETY: running the bundle that the user names is what the command is for, and its help
        // says that this needs trust.
        let session = unsafe { Session::new(&bundle, &options) }.plainly()?;
        let context = session.context().plainly()?;
        let state = bundle.has_state().then(|| session.new_state()).transpose().plainly()?;
        let load_time = start.elapsed().saturating_sub(session.driver_startup());
        Ok(Loaded { context, state, session, load_time })
    }
}

/// Opens a bundle whose file has no name. Only on Linux can the loader map it, and need no copy.
pub(crate) fn open_temporary(file: &File) -> Result<Bundle> {
    #[cfg(target_os = "linux")]
    if let Some(path) = files::staged::descriptor_path(file) {
        return Bundle::open(path).plainly();
    }
    Bundle::from_bytes(&map_temporary(file)?).plainly()
}

fn map_temporary(file: &File) -> Result<Bytes> {
    files::map(file).reading(&std::env::temp_dir())
}

/// Tensors as the loader takes them: types under 8 bits are packed.
pub(super) struct Packed<'a>(Vec<(&'a Tensor, Bytes)>);

impl<'a> Packed<'a> {
    pub(super) fn new(tensors: &'a [Tensor]) -> Self {
        Self(tensors.iter().map(|tensor| (tensor, crate::onnx::pack(tensor))).collect())
    }

    pub(super) fn views(&self) -> Vec<TensorView<'_>> {
        self.0
            .iter()
            .map(|(tensor, bytes)| TensorView::from_bytes(tensor.element(), tensor.shape(), bytes))
            .collect()
    }
}

pub(super) fn unpack(outputs: &[migx_loader::Tensor]) -> Result<Vec<Tensor>> {
    let unpack = |output: &migx_loader::Tensor| {
        let bytes = output.to_bytes().plainly()?;
        Ok(crate::onnx::unpack(output.element(), output.shape().to_vec(), bytes.into()))
    };
    outputs.iter().map(unpack).collect()
}
