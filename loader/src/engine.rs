//! What the contexts of one session share.

use crate::backend::{Backend, Fit, Queue, Weights};
use crate::choice::Choice;
use crate::finishing::{Finisher, KernelCompiler};
use crate::kernels::Kernels;
use crate::recycler::Recycler;
use crate::series::Series;
use crate::{Bundle, Device, Error, Finish, Options, Result, ShapeLog, cpu, parallel};
use migx_format::{Program, Signature};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

pub(crate) struct Engine {
    pub bundle: Bundle,
    pub backend: Arc<dyn Backend>,
    pub device: Device,
    pub weights: Box<dyn Weights>,
    pub kernels: Kernels,
    pub finisher: Finisher,
    pub host_tensors: Arc<Recycler>,
    pub device_tensors: Arc<Recycler>,
    /// For the tensors that states keep in place.
    pub state_memory: Arc<Recycler>,
    /// For those that runs replace. A caller's stream may still be reading a tensor that was its own.
    pub state_tensors: Arc<Recycler>,
    /// For the copies that states make between runs.
    pub state_queue: Mutex<Option<Box<dyn Queue>>>,
    /// If the program draws random numbers.
    pub series: Option<Series>,
    pub most_shapes: usize,
    pub shape_log: Option<Mutex<ShapeLog>>,
    pub runs: AtomicU64,
    pub launches: AtomicU64,
    pub generic_launches: AtomicU64,
}

impl Engine {
    pub fn new(bundle: &Bundle, choice: &Choice, options: &Options) -> Result<Self> {
        if options.most_shapes == 0 {
            return Err(Error::argument("found 0 for `most_shapes`, expected at least 1"));
        }
        let backend = choice.backend.clone();
        let device = backend.device();
        let kernels = Kernels::new(bundle, choice.program, backend.clone(), choice.fit);
        let program = kernels.program();
        // The program's own target gives the very code that listing the sizes would.
        let target =
            if choice.fit == Fit::Code { program.target.clone() } else { backend.target() };
        // A finished kernel would have to be mapped executable.
        let is_linked = bundle.linked_code(program).is_some();
        let finish = if is_linked { Finish::Never } else { options.finish };
        let options = &Options { finish, ..options.clone() };
        let compiler = KernelCompiler::new(bundle, choice.program, target, options);

        let weights = OnceLock::new();
        let loading = AtomicBool::new(false);
        let place_weights = || weights.get_or_init(|| backend.place_weights(bundle, program));
        // A CPU maps a kernel in microseconds, when it is first needed. On a GPU, the first thread
        // loads them all while the second uploads.
        if device != Device::Cpu {
            parallel::on_threads(2, &|| {
                if !loading.swap(true, Relaxed) {
                    return kernels.load_all(&compiler);
                }
                place_weights();
                Ok(())
            })?;
        }
        place_weights();
        let weights = weights.into_inner().expect("the weights were just placed")?;

        let signature = &bundle.entry().signature;
        // Enough for a caller that holds one run's outputs during the next.
        let most_spares = 2 * signature.outputs.len();
        let host_tensors = Recycler::new(cpu::open(Some(1))?, most_spares);
        let device_tensors = match device {
            Device::Cpu => host_tensors.clone(),
            _ => Recycler::new(backend.clone(), most_spares),
        };
        let dimensions = || signature.symbols.iter().map(|symbol| symbol.name.clone()).collect();
        Ok(Self {
            bundle: bundle.clone(),
            finisher: Finisher::new(compiler, options),
            // One spare lets a new conversation or a step of beam search allocate nothing.
            state_memory: Recycler::new(backend.clone(), 1),
            state_tensors: Recycler::new(backend.clone(), 2 * bundle.state().tensors.len()),
            state_queue: Mutex::new(None),
            series: program.reads_seed().then(|| Series::new(options.seed)),
            backend,
            device,
            weights,
            kernels,
            host_tensors,
            device_tensors,
            most_shapes: options.most_shapes,
            shape_log: options.record_shapes.then(|| Mutex::new(ShapeLog::new(dimensions()))),
            runs: AtomicU64::new(0),
            launches: AtomicU64::new(0),
            generic_launches: AtomicU64::new(0),
        })
    }

    pub fn signature(&self) -> &Signature {
        &self.bundle.entry().signature
    }

    pub fn program(&self) -> &Program {
        self.kernels.program()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.host_tensors.close();
        self.device_tensors.close();
        self.state_memory.close();
        self.state_tensors.close();
    }
}
