//! Contexts.

use crate::pointer::{array_mut, borrow, create, enter, free};
use crate::state::enter_state;
use crate::status::{Result, Status, guard};
use crate::tensor::{element_number, views};
use crate::{Outputs, RawTensor, SessionHandle, StateHandle};
use migx_loader::{Bundle, Context, OutputBuffer, Stream};
use std::ffi::c_void;
use std::sync::{Mutex, MutexGuard};

/// A stream and the memory for one run at a time. It keeps its session's weights alive.
pub struct ContextHandle {
    inner: Mutex<Inner>,
    bundle: Bundle,
}

struct Inner {
    context: Context,
    /// The output shapes that the caller points to. They are copies, since one may come back as
    /// the shape of an input while the context is overwriting its own.
    shapes: Vec<Vec<usize>>,
}

impl ContextHandle {
    fn enter(&self) -> Result<MutexGuard<'_, Inner>> {
        enter(&self.inner, "context")
    }
}

enum Manner {
    Wait,
    Enqueue,
    WithState(*const StateHandle),
}

/// Runs into the caller's buffers, and describes what was written in the same structures.
unsafe fn run_into(
    context: *const ContextHandle,
    (inputs, input_count): (*const RawTensor, usize),
    (outputs, output_count): (*mut RawTensor, usize),
    manner: Manner,
) -> Result {
    // SAFETY: the library's contract. The views keep no reference to the array of inputs.
    let (inputs, outputs) =
        unsafe { (views(inputs, input_count), array_mut(outputs, output_count, "outputs")?) };
    for output in &mut *outputs {
        (output.rank, output.shape) = (0, std::ptr::null());
    }
    // SAFETY: the library's contract.
    let handle = unsafe { borrow(context, "context") }?;
    let Inner { context, shapes } = &mut *handle.enter()?;
    // SAFETY: the library's contract; the loader checks for null data and for overlap.
    let result = unsafe {
        let buffer = |output: &RawTensor| {
            Ok(OutputBuffer::from_raw(output.device.device()?, output.data, output.bytes))
        };
        let mut buffers = outputs.iter().map(buffer).collect::<Result<Vec<_>>>()?;
        match manner {
            Manner::Wait => context.run_into(&inputs?, &mut buffers),
            Manner::Enqueue => context.enqueue(&inputs?, &mut buffers),
            Manner::WithState(state) => {
                context.with_state(&mut *enter_state(state)?).run_into(&inputs?, &mut buffers)
            }
        }
    };
    for (position, (output, info)) in outputs.iter_mut().zip(handle.bundle.outputs()).enumerate() {
        output.element = element_number(info.element);
        if let Some(known) = context.output_shape(position) {
            known.clone_into(&mut shapes[position]);
            (output.rank, output.shape) = (known.len(), shapes[position].as_ptr());
        }
    }
    Ok(result?)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_context_new(
    session: *const SessionHandle,
    context: *mut *mut ContextHandle,
) -> Status {
    // SAFETY: the library's contract.
    guard(|| unsafe {
        create(context, "context", || {
            let session = &borrow(session, "session")?.0;
            let bundle = session.bundle().clone();
            let shapes = vec![Vec::new(); bundle.outputs().len()];
            Ok(ContextHandle {
                inner: Mutex::new(Inner { context: session.context()?, shapes }),
                bundle,
            })
        })
    })
}

/// Runs the model, and leaves the outputs on the session's device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_context_run_on_device(
    context: *mut ContextHandle,
    inputs: *const RawTensor,
    input_count: usize,
    outputs: *mut *mut Outputs,
) -> Status {
    // SAFETY: the library's contract.
    guard(|| unsafe {
        create(outputs, "outputs", || {
            let handle = borrow(context, "context")?;
            let tensors = handle.enter()?.context.run_on_device(&views(inputs, input_count)?)?;
            Ok(Outputs::new(tensors, handle.bundle.outputs()))
        })
    })
}

/// Runs the model into the caller's memory: set `data`, `bytes` and `device` of each output.
///
/// It sets `element`, `rank` and `shape`; the shape is valid until the end of the context's next
/// run. They are set also if a buffer is too short, so a call with no bytes asks for the shapes.
/// After a failure that came before the shapes were known, `shape` is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_context_run_into(
    context: *mut ContextHandle,
    inputs: *const RawTensor,
    input_count: usize,
    outputs: *mut RawTensor,
    output_count: usize,
) -> Status {
    // SAFETY: the library's contract.
    guard(|| unsafe {
        run_into(context, (inputs, input_count), (outputs, output_count), Manner::Wait)
    })
}

/// As migx_context_run_on_device. The run continues from the state, and advances it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_context_run_on_device_with_state(
    context: *mut ContextHandle,
    state: *mut StateHandle,
    inputs: *const RawTensor,
    input_count: usize,
    outputs: *mut *mut Outputs,
) -> Status {
    // SAFETY: the library's contract.
    guard(|| unsafe {
        create(outputs, "outputs", || {
            let handle = borrow(context, "context")?;
            let context = &mut handle.enter()?.context;
            let state = &mut *enter_state(state)?;
            let tensors = context.with_state(state).run_on_device(&views(inputs, input_count)?)?;
            Ok(Outputs::new(tensors, handle.bundle.outputs()))
        })
    })
}

/// As migx_context_run_into. The run continues from the state, and advances it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_context_run_into_with_state(
    context: *mut ContextHandle,
    state: *mut StateHandle,
    inputs: *const RawTensor,
    input_count: usize,
    outputs: *mut RawTensor,
    output_count: usize,
) -> Status {
    let manner = Manner::WithState(state);
    // SAFETY: the library's contract.
    guard(|| unsafe { run_into(context, (inputs, input_count), (outputs, output_count), manner) })
}

/// As migx_context_run_into, but returns once the work is queued. Until the stream has passed it,
/// only later work on that stream may touch the data. It still waits on a CPU, for host outputs,
/// and for sizes that depend on data. A fault is reported by the next call that waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_context_enqueue(
    context: *mut ContextHandle,
    inputs: *const RawTensor,
    input_count: usize,
    outputs: *mut RawTensor,
    output_count: usize,
) -> Status {
    // SAFETY: the library's contract.
    guard(|| unsafe {
        run_into(context, (inputs, input_count), (outputs, output_count), Manner::Enqueue)
    })
}

/// Waits for the queued runs, and reports a fault in any of them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_context_synchronize(context: *mut ContextHandle) -> Status {
    // SAFETY: the library's contract.
    guard(|| unsafe { Ok(borrow(context, "context")?.enter()?.context.synchronize()?) })
}

/// Puts later runs on a cudaStream_t or hipStream_t of the session's device. Null is the legacy
/// default stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_context_set_stream(
    context: *mut ContextHandle,
    stream: *mut c_void,
) -> Status {
    // SAFETY: the library's contract.
    guard(|| unsafe {
        Ok(borrow(context, "context")?
            .enter()?
            .context
            .set_stream(Some(Stream::from_raw(stream)))?)
    })
}

/// Puts later runs back on the context's own stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_context_reset_stream(context: *mut ContextHandle) -> Status {
    // SAFETY: the library's contract.
    guard(|| unsafe { Ok(borrow(context, "context")?.enter()?.context.set_stream(None)?) })
}

/// Waits for the queued runs first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_context_free(context: *mut ContextHandle) {
    // SAFETY: the library's contract.
    unsafe { free(context) }
}
