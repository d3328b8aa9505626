//! A session and its pool of contexts. Whatever takes time runs without the GIL.

use crate::state::State;
use crate::tensor::{Description, Lent, Tensor};
use crate::{argument_error, raise};
use migx_loader::{Bundle, Context, Dimension, Labels, Options, Stream, TensorInfo};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBytes, PyDict};
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// The keyword arguments of `migx.Session`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Settings {
    entry: Option<String>,
    device: Option<String>,
    threads: Option<usize>,
    finish: String,
    allow_compiler_process: bool,
    compiler_timeout: Option<f64>,
    cache_dir: Option<PathBuf>,
    most_kernels: Option<usize>,
    most_shapes: Option<usize>,
    record_shapes: bool,
    graphs: Option<bool>,
    seed: Option<u64>,
    library_folders: Vec<PathBuf>,
    site_packages: Vec<PathBuf>,
    verify_weights: bool,
    expect_digest: Option<String>,
    /// The text of the trusted keys.
    trust: Option<String>,
    signature: Option<String>,
}

impl Settings {
    fn open(&self, path: PathBuf, bytes: Option<&[u8]>) -> migx_loader::Result<Bundle> {
        let bundle = match (bytes, &self.trust, &self.signature) {
            (Some(bytes), ..) => Bundle::from_bytes(bytes)?,
            (None, Some(keys), None) => return Bundle::open_signed(path, keys),
            (None, ..) => Bundle::open(path)?,
        };
        if let Some(keys) = &self.trust {
            bundle.expect_signature(self.signature.as_deref().unwrap_or_default(), keys)?;
        }
        Ok(bundle)
    }

    fn options(&self) -> PyResult<Options> {
        let mut options = Options::default();
        options.device = self.device.as_deref().map(str::parse).transpose().map_err(raise)?;
        options.threads = self.threads;
        options.finish = self.finish.parse().map_err(raise)?;
        options.allow_compiler_process = self.allow_compiler_process;
        if let Some(seconds) = self.compiler_timeout {
            options.compiler_timeout = Duration::try_from_secs_f64(seconds).map_err(|_| {
                argument_error(format!("found {seconds} for compiler_timeout, expected seconds"))
            })?;
        }
        options.cache_dir.clone_from(&self.cache_dir);
        options.most_kernels = self.most_kernels.unwrap_or(options.most_kernels);
        options.most_shapes = self.most_shapes.unwrap_or(options.most_shapes);
        options.record_shapes = self.record_shapes;
        options.graphs = self.graphs;
        options.seed = self.seed;
        options.library_folders.clone_from(&self.library_folders);
        options.site_packages.clone_from(&self.site_packages);
        Ok(options)
    }
}

/// The fields of `migx._values.Port`.
type Port = (String, String, Vec<(Option<String>, usize, usize)>, &'static str, bool, Option<Keys>);

#[derive(IntoPyObject)]
enum Keys {
    Integers(Vec<i64>),
    Strings(Vec<String>),
}

fn port(info: &TensorInfo) -> Port {
    let axis = |dimension: &Dimension| match *dimension {
        Dimension::Fixed(size) => (None, size, size),
        Dimension::Dynamic { minimum, maximum, .. } => {
            (Some(dimension.to_string()), minimum, maximum)
        }
        Dimension::Derived(_) => (Some(dimension.to_string()), 0, usize::MAX),
        _ => (None, 0, usize::MAX),
    };
    let keys = info.labels.as_ref().map(|labels| match labels {
        Labels::Integers(integers) => Keys::Integers(integers.clone()),
        other => Keys::Strings(other.to_strings()),
    });
    let axes = info.shape.iter().map(axis).collect();
    (info.name.clone(), info.element.to_string(), axes, info.part.suffix(), info.is_text, keys)
}

#[pyclass(frozen, module = "migx._native")]
pub struct Session {
    idle: Mutex<Vec<Context>>,
    session: migx_loader::Session,
    /// The Python half turns these into warnings, when it holds the GIL again.
    warnings: Arc<Mutex<Vec<String>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn lend(tensors: Vec<(String, Description)>) -> PyResult<Vec<Lent>> {
    tensors.into_iter().map(Lent::new).collect()
}

impl Session {
    fn with_context<T: Send>(
        &self,
        python: Python,
        stream: Option<usize>,
        run: impl FnOnce(&mut Context) -> migx_loader::Result<T> + Send,
    ) -> PyResult<T> {
        let borrow_and_run = || {
            let idle = lock(&self.idle).pop();
            let mut context = idle.map_or_else(|| self.session.context(), Ok)?;
            // SAFETY: the caller passed this stream for this call, and every call sets its own.
            let stream = stream.map(|handle| unsafe { Stream::from_raw(handle as _) });
            let result = context.set_stream(stream).and_then(|()| run(&mut context));
            lock(&self.idle).push(context);
            result
        };
        python.detach(borrow_and_run).map_err(raise)
    }
}

#[pymethods]
impl Session {
    #[new]
    fn new(python: Python, source: &Bound<PyAny>, settings: Settings) -> PyResult<Self> {
        let bytes = source.cast::<PyBytes>().ok().map(|bytes| bytes.as_bytes());
        let path: PathBuf = if bytes.is_some() { PathBuf::new() } else { source.extract()? };
        let mut options = settings.options()?;
        let warnings = Arc::new(Mutex::new(Vec::new()));
        let heard = warnings.clone();
        options.on_warning = Some(Arc::new(move |warning| lock(&heard).push(warning.to_owned())));
        let open = || {
            let bundle = settings.open(path, bytes)?;
            match &settings.expect_digest {
                Some(digest) => bundle.expect_digest(digest)?,
                None if settings.verify_weights => bundle.verify()?,
                None => {}
            }
            let bundle = match &settings.entry {
                Some(name) => bundle.with_entry(name)?,
                None => bundle,
            };
            // SAFETY: `migx.Session` documents that a bundle needs a shared library's trust.
            unsafe { migx_loader::Session::new(&bundle, &options) }
        };
        Ok(Self { idle: Mutex::default(), session: python.detach(open).map_err(raise)?, warnings })
    }

    /// Returns the wanted outputs in the bundle's order.
    fn run(
        &self,
        python: Python,
        inputs: Vec<(String, Description)>,
        wanted: Vec<usize>,
        on_device: bool,
        stream: Option<usize>,
        state: Option<&State>,
    ) -> PyResult<Vec<Tensor>> {
        let mut state = state.map(State::enter).transpose()?;
        let state = state.as_deref_mut();
        let inputs = lend(inputs)?;
        let outputs = self.with_context(python, stream, |context| {
            let views: Vec<_> = inputs.iter().map(Lent::as_input).collect();
            if !on_device {
                return context.with_state(state).run_for(&wanted, &views);
            }
            let outputs = context.with_state(state).run_on_device(&views)?.into_iter().enumerate();
            Ok(outputs.filter(|output| wanted.contains(&output.0)).map(|output| output.1).collect())
        })?;
        Ok(outputs.into_iter().map(|tensor| Tensor(Arc::new(tensor))).collect())
    }

    /// Takes the outputs in the bundle's order, and returns their shapes.
    fn run_into(
        &self,
        python: Python,
        inputs: Vec<(String, Description)>,
        outputs: Vec<(String, Description)>,
        stream: Option<usize>,
        state: Option<&State>,
    ) -> PyResult<Vec<Vec<usize>>> {
        let mut state = state.map(State::enter).transpose()?;
        let state = state.as_deref_mut();
        let inputs = lend(inputs)?;
        let outputs = lend(outputs)?;
        for (info, output) in self.session.bundle().outputs().iter().zip(&outputs) {
            if output.element != info.element {
                let name = &info.name;
                let found = output.element;
                let message = format!(
                    "the array for output {name:?} has type {found}, expected {}",
                    info.element
                );
                return Err(argument_error(message));
            }
        }
        self.with_context(python, stream, |context| {
            let views: Vec<_> = inputs.iter().map(Lent::as_input).collect();
            context
                .with_state(state)
                .run_into(&views, &mut outputs.iter().map(Lent::as_output).collect::<Vec<_>>())?;
            Ok((0..).map_while(|output| context.output_shape(output).map(<[_]>::to_vec)).collect())
        })
    }

    fn new_state(&self) -> PyResult<State> {
        self.session.new_state().map(State::new).map_err(raise)
    }

    fn prepare(&self, python: Python, shapes: Vec<Vec<(String, usize)>>) -> PyResult<()> {
        let shapes = shapes.iter().map(|shape| shape.iter().map(|(name, size)| (&**name, *size)));
        let shapes: Vec<Vec<_>> = shapes.map(Iterator::collect).collect();
        let shapes: Vec<_> = shapes.iter().map(Vec::as_slice).collect();
        python.detach(|| self.session.prepare(&shapes)).map_err(raise)
    }

    fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.warnings))
    }

    fn inputs(&self) -> Vec<Port> {
        self.session.bundle().inputs().iter().map(port).collect()
    }

    fn outputs(&self) -> Vec<Port> {
        self.session.bundle().outputs().iter().map(port).collect()
    }

    fn entry(&self) -> &str {
        self.session.bundle().entry_name()
    }

    fn entries(&self) -> Vec<&str> {
        self.session.bundle().entries()
    }

    fn device(&self) -> String {
        self.session.device().to_string()
    }

    fn target(&self) -> String {
        self.session.target()
    }

    fn target_reasons(&self) -> Vec<String> {
        self.session.target_reasons().to_vec()
    }

    fn digest(&self) -> String {
        self.session.bundle().digest()
    }

    /// The fields of `migx.Metadata`.
    fn metadata<'python>(&self, python: Python<'python>) -> PyResult<Bound<'python, PyDict>> {
        let metadata = self.session.bundle().metadata();
        let texts = [
            ("producer_name", &metadata.producer_name),
            ("producer_version", &metadata.producer_version),
            ("domain", &metadata.domain),
            ("description", &metadata.description),
            ("graph_name", &metadata.graph_name),
            ("graph_description", &metadata.graph_description),
        ];
        let fields = texts.into_py_dict(python)?;
        fields.set_item("version", metadata.version)?;
        fields.set_item("properties", metadata.properties.clone().into_py_dict(python)?)?;
        Ok(fields)
    }

    fn counters(&self) -> HashMap<&'static str, u64> {
        self.session.counters().by_name().collect()
    }

    fn recorded_shapes(&self) -> String {
        self.session.recorded_shapes().to_string()
    }
}
