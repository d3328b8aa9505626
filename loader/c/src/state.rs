//! States.

use crate::SessionHandle;
use crate::pointer::{array, borrow, create, enter, free, store};
use crate::status::{Result, Status, guard};
use migx_loader::State;
use std::sync::{Mutex, MutexGuard};

/// The tensors that a model carries from run to run, such as a decoder's cache, on the device.
/// It serves one call at a time, and keeps its session's weights alive. A run that fails leaves it
/// as it was.
pub struct StateHandle(Mutex<State>);

pub(crate) unsafe fn enter_state<'call>(
    state: *const StateHandle,
) -> Result<MutexGuard<'call, State>> {
    // SAFETY: the library's contract.
    enter(&unsafe { borrow(state, "state") }?.0, "state")
}

/// Makes an empty state, for a bundle that was built with `--state`. Each of its runs needs one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_state_new(
    session: *const SessionHandle,
    state: *mut *mut StateHandle,
) -> Status {
    // SAFETY: the library's contract.
    guard(|| unsafe {
        create(state, "state", || {
            Ok(StateHandle(borrow(session, "session")?.0.new_state()?.into()))
        })
    })
}

/// How many places, such as tokens, the runs have appended; 0 if no tensor grows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_state_length(
    state: *const StateHandle,
    length: *mut usize,
) -> Status {
    // SAFETY: the library's contract.
    guard(|| unsafe { store(length, "length", || Ok(enter_state(state)?.length())) })
}

/// Makes it as new, so that the next run may have another number of rows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_state_reset(state: *mut StateHandle) -> Status {
    // SAFETY: the library's contract.
    guard(|| unsafe { enter_state(state).map(|mut state| state.reset()) })
}

/// Cuts it back to its first places. This fails if a later run has overwritten a tensor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_state_truncate(state: *mut StateHandle, length: usize) -> Status {
    // SAFETY: the library's contract.
    guard(|| unsafe { Ok(enter_state(state)?.truncate(length)?) })
}

/// Makes a state that continues from the same point, apart from this one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_state_copy(
    state: *const StateHandle,
    copy: *mut *mut StateHandle,
) -> Status {
    // SAFETY: the library's contract.
    guard(|| unsafe {
        create(copy, "copy", || Ok(StateHandle(enter_state(state)?.copy()?.into())))
    })
}

/// Makes row `i` what row `rows[i]` was. Rows may be repeated or left out, as in beam search.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_state_reorder(
    state: *mut StateHandle,
    rows: *const usize,
    count: usize,
) -> Status {
    // SAFETY: the library's contract.
    guard(|| unsafe { Ok(enter_state(state)?.reorder(array(rows, count, "rows")?)?) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_state_free(state: *mut StateHandle) {
    // SAFETY: the library's contract.
    unsafe { free(state) }
}
