//! Sessions.

use crate::pointer::{array, borrow, c_string, create, free, store, text};
use crate::state::enter_state;
use crate::status::{Failure, Result, Status, guard};
use crate::tensor::views;
use crate::{BundleHandle, DeviceId, OptionsHandle, Outputs, RawTensor, StateHandle};
use migx_loader::{Options, Session};
use std::cell::RefCell;
use std::ffi::{CString, c_char};

/// A bundle's weights and kernels on one device.
pub struct SessionHandle(pub(crate) Session);

/// Picks the device and loads the model. `options` may be null.
///
/// Runs execute the bundle's machine code, so it needs the trust that a shared library does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_session_new(
    bundle: *const BundleHandle,
    options: *const OptionsHandle,
    session: *mut *mut SessionHandle,
) -> Status {
    // SAFETY: the library's contract, and the trust that the header asks for.
    guard(|| unsafe {
        let default = Options::default();
        let options = options.as_ref().map_or(&default, |options| &options.0);
        let open = if cfg!(feature = "gpu") { Session::new } else { Session::without_gpus };
        create(session, "session", || {
            Ok(SessionHandle(open(&borrow(bundle, "bundle")?.bundle, options)?))
        })
    })
}

/// Runs the model, and returns the outputs on the host.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_session_run(
    session: *const SessionHandle,
    inputs: *const RawTensor,
    input_count: usize,
    outputs: *mut *mut Outputs,
) -> Status {
    // SAFETY: the library's contract.
    guard(|| unsafe {
        create(outputs, "outputs", || {
            let session = &borrow(session, "session")?.0;
            Ok(Outputs::new(session.run(&views(inputs, input_count)?)?, session.bundle().outputs()))
        })
    })
}

/// As migx_session_run. The run continues from the state, and advances it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_session_run_with_state(
    session: *const SessionHandle,
    state: *mut StateHandle,
    inputs: *const RawTensor,
    input_count: usize,
    outputs: *mut *mut Outputs,
) -> Status {
    // SAFETY: the library's contract.
    guard(|| unsafe {
        create(outputs, "outputs", || {
            let session = &borrow(session, "session")?.0;
            let tensors =
                session.run_with_state(&views(inputs, input_count)?, &mut *enter_state(state)?)?;
            Ok(Outputs::new(tensors, session.bundle().outputs()))
        })
    })
}

/// Finishes the kernels for one shape now: a size for each dynamic dimension, by name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_session_prepare(
    session: *const SessionHandle,
    names: *const *const c_char,
    sizes: *const usize,
    count: usize,
) -> Status {
    // SAFETY: the library's contract.
    guard(|| unsafe {
        let pairs = array(names, count, "names")?.iter().zip(array(sizes, count, "sizes")?);
        let shape = pairs.map(|(&name, &size)| Ok((text(name, "names")?, size)));
        Ok(borrow(session, "session")?.0.prepare(&[&shape.collect::<Result<Vec<_>>>()?])?)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_session_device(
    session: *const SessionHandle,
    device: *mut DeviceId,
) -> Status {
    // SAFETY: the library's contract.
    guard(|| unsafe {
        store(device, "device", || Ok(DeviceId::of(borrow(session, "session")?.0.device())))
    })
}

/// Reads a total: runs, launches, generic_launches, compiled, cache_hits or finished_kernels.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_session_counter(
    session: *const SessionHandle,
    name: *const c_char,
    value: *mut u64,
) -> Status {
    // SAFETY: the library's contract.
    guard(|| unsafe {
        store(value, "value", || {
            let counters = borrow(session, "session")?.0.counters();
            let name = text(name, "name")?;
            let counter = counters.by_name().find(|counter| counter.0 == name);
            counter.map(|counter| counter.1).ok_or_else(|| unknown("counter", name))
        })
    })
}

/// Reads a text, which is valid until this thread reads the next:
///
///     target           the chosen one, such as cuda:sm_90
///     target_reasons   a line for each of the bundle's targets, the chosen one first
///     recorded_shapes  the JSON that `migx-aot build --shapes-from` reads
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_session_text(
    session: *const SessionHandle,
    name: *const c_char,
    value: *mut *const c_char,
) -> Status {
    thread_local! {
        static LAST_TEXT: RefCell<CString> = RefCell::default();
    }
    // SAFETY: the library's contract.
    guard(|| unsafe {
        store(value, "value", || {
            let session = &borrow(session, "session")?.0;
            LAST_TEXT.set(c_string(&match text(name, "name")? {
                "target" => session.target(),
                "target_reasons" => session.target_reasons().join("\n"),
                "recorded_shapes" => session.recorded_shapes().to_string(),
                name => return Err(unknown("text", name)),
            }));
            Ok(LAST_TEXT.with_borrow(|text| text.as_ptr()))
        })
    })
}

fn unknown(what: &str, name: &str) -> Failure {
    Failure::argument(format!("there is no {what} {name:?}; migx.h lists them"))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_session_free(session: *mut SessionHandle) {
    // SAFETY: the library's contract.
    unsafe { free(session) }
}
