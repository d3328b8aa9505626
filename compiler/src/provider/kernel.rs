//! Runs one partition's bundle for ONNX Runtime.

use super::abi::*;
use super::gpu_memory::Gpu;
use super::runtime::guard;
use super::tensor::Region;
use crate::failure::{Explain, Failure, Result, fail};
use crate::onnx;
use migx_loader::{Bundle, Context, Device, Options, OutputBuffer, Session, Stream, TensorView};
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

/// For each of a bundle's inputs and outputs, its position among those of the fused node.
pub struct Positions {
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
}

#[repr(C)]
pub struct Kernel {
    callbacks: OrtNodeComputeInfo,
    bundle: Bundle,
    positions: Positions,
    options: Options,
    /// Where ONNX Runtime keeps the tensors, unless that is the host.
    gpu: Option<Arc<Gpu>>,
    /// One for each run that has been in progress at once.
    idle: Mutex<Vec<Context>>,
    session: OnceLock<migx_loader::Result<Session>>,
}

impl Kernel {
    pub fn new(
        bundle: Bundle,
        positions: Positions,
        options: Options,
        gpu: Option<Arc<Gpu>>,
    ) -> Result<Self> {
        let (inputs, outputs) = (bundle.inputs().len(), bundle.outputs().len());
        let (reads, gives) = (positions.inputs.len(), positions.outputs.len());
        if (inputs, outputs) != (reads, gives) {
            fail!(
                "the bundle has {inputs} inputs and {outputs} outputs, but its node has {reads} \
                 and {gives}"
            );
        }
        let callbacks = OrtNodeComputeInfo {
            version: API_VERSION,
            CreateState: create_state,
            Compute: compute,
            ReleaseState: release_state,
            unused: [],
        };
        Ok(Self {
            callbacks,
            bundle,
            positions,
            options,
            gpu,
            idle: Mutex::default(),
            session: OnceLock::new(),
        })
    }

    /// Loads the bundle, the first time. One that is only written out may be for another machine.
    pub fn session(&self) -> Result<&Session> {
        // SAFETY: the bundle was just built, or came with an EPContext model, which the manual says
        // needs the trust that a shared library does.
        let load = || unsafe { Session::new(&self.bundle, &self.options) };
        self.session.get_or_init(load).as_ref().map_err(Failure::new)
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Context>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run(&self, call: &OrtKernelContext) -> Result<()> {
        let idle = self.idle().pop();
        let mut context = match idle {
            Some(context) => context,
            None => self.session()?.context().plainly()?,
        };
        let outcome = self.run_in(&mut context, call);
        self.idle().push(context);
        outcome
    }

    fn run_in(&self, context: &mut Context, call: &OrtKernelContext) -> Result<()> {
        // Another provider on the same GPU may not have finished with the tensors.
        let handle = if self.gpu.is_some() { call.stream()? } else { null_mut() };
        // SAFETY: the stream lasts for this run, and the next run sets its own.
        let stream = (!handle.is_null()).then(|| unsafe { Stream::from_raw(handle) });
        context.set_stream(stream).plainly()?;

        let mut inputs = Vec::new();
        for &position in &self.positions.inputs {
            let value = call.input(position)?;
            let info = value.tensor_type()?;
            let element = onnx::element_type(info.element()?.into()).plainly()?;
            let shape: Vec<usize> = info.sizes()?.into_iter().map(|size| size as usize).collect();
            inputs.push((element, shape, value.region()?));
        }
        let views = inputs.iter().map(|(element, shape, Region { device, data, bytes })| {
            // SAFETY: ONNX Runtime leaves the inputs as they are until the callback returns.
            unsafe { TensorView::from_raw(*element, shape, *device, *data, *bytes) }
        });
        let views: Vec<_> = views.collect();

        let input_shapes: Vec<&[usize]> = inputs.iter().map(|(_, shape, _)| &shape[..]).collect();
        let shapes = self.session()?.output_shapes(&input_shapes).plainly()?;
        match shapes.into_iter().map(Option::from_iter).collect::<Option<Vec<Vec<usize>>>>() {
            Some(shapes) => {
                let mut buffers = Vec::new();
                for (output, shape) in shapes.iter().enumerate() {
                    let Region { device, data, bytes } = self.output(call, output, shape)?;
                    // SAFETY: the output is this kernel's alone until the callback returns.
                    buffers.push(unsafe { OutputBuffer::from_raw(device, data, bytes) });
                }
                context.run_into(&views, &mut buffers).plainly()
            }
            None => self.run_and_copy(context, call, &views, stream),
        }
    }

    /// For outputs whose sizes depend on data, so that ONNX Runtime cannot make them beforehand.
    fn run_and_copy(
        &self,
        context: &mut Context,
        call: &OrtKernelContext,
        inputs: &[TensorView],
        stream: Option<Stream>,
    ) -> Result<()> {
        let results =
            if self.gpu.is_some() { context.run_on_device(inputs) } else { context.run(inputs) };
        for (output, result) in results.plainly()?.iter().enumerate() {
            let to = self.output(call, output, result.shape())?;
            let from = Region { device: result.device(), data: result.as_ptr(), ..to };
            match &self.gpu {
                _ if to.bytes == 0 => {}
                // SAFETY: both tensors have this shape and type, and nothing else uses them.
                Some(gpu) => unsafe { gpu.copy(from, to, stream) }?,
                None if to.device != Device::Cpu => fail!("an output is on {}", to.device),
                // SAFETY: as above, and both are on the host.
                None => unsafe { to.data.copy_from_nonoverlapping(from.data, to.bytes) },
            }
        }
        Ok(())
    }

    fn output(&self, call: &OrtKernelContext, output: usize, shape: &[usize]) -> Result<Region> {
        let value = call.output(self.positions.outputs[output], shape)?;
        let info = &self.bundle.outputs()[output];
        // An EPContext model declares the types apart from its bundles.
        let declared = onnx::element_type(value.tensor_type()?.element()?.into()).plainly()?;
        if declared != info.element {
            fail!("the bundle gives {info}, but the model declares {declared}");
        }
        value.region()
    }
}

unsafe extern "C" fn create_state(
    _: *mut OrtNodeComputeInfo,
    _: *mut OrtNodeComputeContext,
    state: *mut *mut c_void,
) -> Status {
    // SAFETY: the contract. The kernel itself holds all that its runs need.
    unsafe { state.write(null_mut()) };
    null_mut()
}

unsafe extern "C" fn compute(
    this: *mut OrtNodeComputeInfo,
    _: *mut c_void,
    call: *mut OrtKernelContext,
) -> Status {
    // SAFETY: the contract. A kernel starts with its callbacks.
    guard(|| unsafe { (*this.cast::<Kernel>()).run(&*call) })
}

unsafe extern "C" fn release_state(_: *mut OrtNodeComputeInfo, _: *mut c_void) {}
