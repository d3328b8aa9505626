//! A bundle made ready on one device.

use crate::binding::{bind_names, bind_shapes, check_requirements, takes};
use crate::choice::{OpenGpu, choose};
use crate::engine::Engine;
use crate::{Bundle, Context, Counters, Device, Error, Options, Result, ShapeLog};
use crate::{State, Tensor, TensorView, gpu, lock};
use migx_format::Sizes;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// A bundle's weights and kernels on one device, for any number of threads.
///
/// Everything that it holds is freed when it and its contexts are dropped.
pub struct Session {
    /// The contexts that `run` borrows, one for each run that has been in progress at once.
    idle: Mutex<Vec<Context>>,
    engine: Arc<Engine>,
    reasons: Vec<String>,
    driver_startup: Duration,
}

impl Session {
    /// Picks the device and the target, and loads the weights and the kernels.
    ///
    /// # Safety
    ///
    /// Runs execute the bundle's machine code, and finishing compiles its sources with its
    /// options. So the bundle needs the trust that a shared library does, as does whoever can
    /// write to [`Options::cache_dir`], [`Options::library_folders`] or
    /// [`Options::site_packages`]. [`Bundle::expect_digest`] pins a known bundle.
    pub unsafe fn new(bundle: &Bundle, options: &Options) -> Result<Self> {
        Self::open(bundle, options, gpu::open)
    }

    /// As [`new`](Self::new) on a machine without GPUs, for a libmigx that links none of their code.
    /// A feature of this crate would take GPUs from those who turn off its default features.
    ///
    /// # Safety
    ///
    /// As for [`new`](Self::new).
    #[doc(hidden)]
    pub unsafe fn without_gpus(bundle: &Bundle, options: &Options) -> Result<Self> {
        Self::open(bundle, options, |device, _| {
            Err(Error::absent_device(format!("this loader is for the CPU alone, not {device}")))
        })
    }

    fn open(bundle: &Bundle, options: &Options, open_gpu: OpenGpu) -> Result<Self> {
        let choice = choose(bundle, options, open_gpu)?;
        let engine = Arc::new(Engine::new(bundle, &choice, options)?);
        let idle = Mutex::new(Vec::new());
        Ok(Self { idle, engine, reasons: choice.reasons, driver_startup: choice.driver_startup })
    }

    /// Runs the model, and returns the outputs on the host, in the order of
    /// [`Bundle::outputs`]. Calls from several threads proceed side by side.
    pub fn run(&self, inputs: &[TensorView]) -> Result<Vec<Tensor>> {
        self.run_in_idle_context(inputs, None)
    }

    /// As [`run`](Self::run), for a bundle that was built with `--state`. The run continues from
    /// the state and advances it, unless it fails.
    pub fn run_with_state(&self, inputs: &[TensorView], state: &mut State) -> Result<Vec<Tensor>> {
        self.run_in_idle_context(inputs, Some(state))
    }

    /// Makes an empty state, for one conversation or stream.
    pub fn new_state(&self) -> Result<State> {
        State::new(self.engine.clone())
    }

    fn run_in_idle_context(
        &self,
        inputs: &[TensorView],
        state: Option<&mut State>,
    ) -> Result<Vec<Tensor>> {
        let idle = lock(&self.idle).pop();
        let mut context = match idle {
            Some(context) => context,
            None => self.context()?,
        };
        let outputs = context.with_state(state).run(inputs);
        lock(&self.idle).push(context);
        outputs
    }

    /// Makes a context, for runs that need more control.
    pub fn context(&self) -> Result<Context> {
        Context::new(self.engine.clone())
    }

    /// Finishes the kernels for these shapes now, and waits. Each shape gives a size for every
    /// dynamic dimension: `&[&[("batch", 1), ("sequence", 128)]]`.
    ///
    /// It needs a compiler, as [`Finish::Eager`](crate::Finish::Eager) does. With
    /// [`Finish::Never`](crate::Finish::Never) it only checks the shapes.
    pub fn prepare(&self, shapes: &[&[(&str, usize)]]) -> Result<()> {
        let signature = self.engine.signature();
        let mut all_symbols = Vec::new();
        for shape in shapes {
            let symbols = bind_names(self.bundle(), shape)?;
            check_requirements(signature, &symbols)?;
            all_symbols.push(symbols);
        }
        self.engine.finisher.prepare(&self.engine.kernels, &all_symbols)
    }

    /// The shapes of the outputs, given those of the inputs in the order of [`Bundle::inputs`].
    /// `None` stands for a size that depends on data. A bundle with a state is refused, since
    /// its shapes depend on that too.
    pub fn output_shapes(&self, inputs: &[&[usize]]) -> Result<Vec<Vec<Option<usize>>>> {
        let bundle = self.bundle();
        let signature = self.engine.signature();
        if bundle.has_state() {
            return Err(Error::argument(
                "the shapes depend on the state, so only a run tells them",
            ));
        }
        if inputs.len() != signature.inputs.len() {
            let message = format!("found {} shapes; {}", inputs.len(), takes(bundle));
            return Err(Error::argument(message));
        }
        let mut symbols = Vec::new();
        bind_shapes(bundle, &|input| inputs[input], &mut symbols)?;
        check_requirements(signature, &symbols)?;
        let mut sizes = Sizes::new(&symbols);
        let mut size = |id| crate::run::evaluate_size(&mut sizes, &signature.expressions, id);
        let shapes = signature.outputs.iter().map(|output| {
            output.shape.iter().map(|dimension| dimension.map(&mut size).transpose()).collect()
        });
        shapes.collect()
    }

    /// Copies a host tensor to the session's device, for use in many runs.
    pub fn upload(&self, tensor: TensorView) -> Result<Tensor> {
        let TensorView { element, shape, region, .. } = tensor;
        tensor.check_length(&|| "the tensor".into())?;
        if region.device != Device::Cpu {
            return Err(Error::argument(format!(
                "the tensor is on {}, not the host",
                region.device
            )));
        }
        let block = self.engine.device_tensors.take(region.bytes)?;
        if region.bytes > 0 {
            // SAFETY: the view borrows host memory of this length.
            self.engine.backend.upload(&[(block.address(), unsafe { region.as_slice() })])?;
        }
        Ok(Tensor { element, shape: shape.to_vec(), bytes: region.bytes, block })
    }

    pub fn bundle(&self) -> &Bundle {
        &self.engine.bundle
    }

    pub fn device(&self) -> Device {
        self.engine.device
    }

    /// The chosen one of [`Bundle::targets`].
    pub fn target(&self) -> String {
        self.engine.program().target.to_string()
    }

    /// Why the target was chosen, then why each of the others was not.
    pub fn target_reasons(&self) -> &[String] {
        &self.reasons
    }

    /// The part of `new` that went into starting GPU drivers.
    pub fn driver_startup(&self) -> Duration {
        self.driver_startup
    }

    pub fn counters(&self) -> Counters {
        let engine = &self.engine;
        Counters {
            runs: engine.runs.load(Relaxed),
            launches: engine.launches.load(Relaxed),
            generic_launches: engine.generic_launches.load(Relaxed),
            ..engine.finisher.counters()
        }
    }

    /// The shapes of the runs so far; empty without [`Options::record_shapes`].
    pub fn recorded_shapes(&self) -> ShapeLog {
        self.engine.shape_log.as_ref().map(|log| lock(log).clone()).unwrap_or_default()
    }
}

impl std::fmt::Debug for Session {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Session({} on {})", self.target(), self.device())
    }
}
