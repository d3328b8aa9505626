//! One line of runs.

use crate::engine::Engine;
use crate::run::{Destination, Request, Runner};
use crate::{Device, Error, OutputBuffer, Result, State, Stream, Tensor, TensorView, Timing};
use std::sync::Arc;

/// A stream, the memory for intermediate values, and what is known about recent shapes.
///
/// It serves one run at a time, and may move between threads. It keeps its session's weights
/// and kernels alive. After an error it is ready for the next run, if the device is.
pub struct Context(Box<Runner>);

impl Context {
    pub(crate) fn new(engine: Arc<Engine>) -> Result<Self> {
        Ok(Self(Box::new(Runner::new(engine)?)))
    }

    /// Runs the model, and returns the outputs on the host.
    pub fn run(&mut self, inputs: &[TensorView]) -> Result<Vec<Tensor>> {
        self.with_state(None).run(inputs)
    }

    /// Runs the model, and leaves the outputs on the device.
    /// [`Tensor::view`] makes one an input of a later run.
    pub fn run_on_device(&mut self, inputs: &[TensorView]) -> Result<Vec<Tensor>> {
        self.with_state(None).run_on_device(inputs)
    }

    /// Runs the model into one buffer for each output. [`output_shape`](Self::output_shape)
    /// then tells what was written, or what a buffer was too short for.
    ///
    /// Once a shape is warm this allocates nothing, unless sizes depend on data.
    pub fn run_into(&mut self, inputs: &[TensorView], outputs: &mut [OutputBuffer]) -> Result<()> {
        self.with_state(None).run_into(inputs, outputs)
    }

    /// As [`run_into`](Self::run_into), but returns once the work is queued. It still waits
    /// where it has to: on a CPU, for host outputs, and for sizes that depend on data.
    ///
    /// A fault in the data is reported by the next call that waits.
    ///
    /// # Safety
    ///
    /// Until the stream has passed this run, the inputs must stay valid and unchanged, and the
    /// outputs valid and untouched, except by work that is queued later on the same stream.
    pub unsafe fn enqueue(
        &mut self,
        inputs: &[TensorView],
        outputs: &mut [OutputBuffer],
    ) -> Result<()> {
        let request =
            Request { wait: false, ..Request::new(inputs, Destination::Buffers(outputs)) };
        self.0.run(request, None).map(drop)
    }

    /// Waits for the queued runs, and reports a fault in any of them.
    pub fn synchronize(&mut self) -> Result<()> {
        self.0.synchronize()
    }

    /// Puts later runs on the application's stream, or with `None` on the context's own.
    pub fn set_stream(&mut self, stream: Option<Stream>) -> Result<()> {
        if stream.is_some() && self.0.device() == Device::Cpu {
            return Err(Error::argument("found a stream, but the session runs on the CPU"));
        }
        self.0.stream = stream;
        Ok(())
    }

    /// The shape that an output had in the last run, unless that failed before it was known.
    pub fn output_shape(&self, output: usize) -> Option<&[usize]> {
        self.0.output_shape(output)
    }

    /// Runs the model one step at a time, and returns how long each step took.
    pub fn profile(&mut self, inputs: &[TensorView]) -> Result<Vec<Timing>> {
        self.with_state(None).profile(inputs)
    }

    /// For a run that continues from a state and advances it, as in
    /// `context.with_state(&mut state).run(&inputs)`. Any context of the state's session will do.
    pub fn with_state<'run>(
        &'run mut self,
        state: impl Into<Option<&'run mut State>>,
    ) -> WithState<'run> {
        WithState { runner: &mut self.0, state: state.into() }
    }
}

/// A context and the state for its next run. Each method is as [`Context`]'s of that name.
///
/// There is no `enqueue`: a state advances only when the run is known to have succeeded.
#[must_use]
pub struct WithState<'run> {
    runner: &'run mut Runner,
    state: Option<&'run mut State>,
}

impl WithState<'_> {
    pub fn run(self, inputs: &[TensorView]) -> Result<Vec<Tensor>> {
        self.runner.run(Request::new(inputs, Destination::Host), self.state)
    }

    /// Brings only the outputs at these positions to the host, in the bundle's order. For the
    /// Python package alone.
    #[doc(hidden)]
    pub fn run_for(self, wanted: &[usize], inputs: &[TensorView]) -> Result<Vec<Tensor>> {
        let request = Request { wanted: Some(wanted), ..Request::new(inputs, Destination::Host) };
        self.runner.run(request, self.state)
    }

    pub fn run_on_device(self, inputs: &[TensorView]) -> Result<Vec<Tensor>> {
        self.runner.run(Request::new(inputs, Destination::Device), self.state)
    }

    pub fn run_into(self, inputs: &[TensorView], outputs: &mut [OutputBuffer]) -> Result<()> {
        self.runner.run(Request::new(inputs, Destination::Buffers(outputs)), self.state).map(drop)
    }

    pub fn profile(self, inputs: &[TensorView]) -> Result<Vec<Timing>> {
        let mut timings = Vec::new();
        let request = Request::new(inputs, Destination::Device);
        self.runner.run(Request { timings: Some(&mut timings), ..request }, self.state)?;
        Ok(timings)
    }
}

impl std::fmt::Debug for Context {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Context({})", self.0.device())
    }
}
