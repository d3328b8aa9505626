//! A state, which one thread at a time may use.

use crate::{argument_error, raise};
use pyo3::prelude::*;
use std::sync::{Mutex, MutexGuard, TryLockError};

#[pyclass(frozen, module = "migx._native")]
pub struct State(Mutex<migx_loader::State>);

impl State {
    pub fn new(state: migx_loader::State) -> Self {
        Self(Mutex::new(state))
    }

    /// Two runs at once would have no order, so the second is refused.
    pub fn enter(&self) -> PyResult<MutexGuard<'_, migx_loader::State>> {
        self.0.try_lock().map_err(|error| {
            let fault = match error {
                TryLockError::WouldBlock => "is in use by another thread",
                TryLockError::Poisoned(_) => "met a bug earlier; make another",
            };
            argument_error(format!("the state {fault}"))
        })
    }

    fn without_gil<T: Send>(
        &self,
        python: Python,
        work: impl FnOnce(&mut migx_loader::State) -> migx_loader::Result<T> + Send,
    ) -> PyResult<T> {
        let state = &mut *self.enter()?;
        python.detach(|| work(state)).map_err(raise)
    }
}

#[pymethods]
impl State {
    fn length(&self) -> PyResult<usize> {
        Ok(self.enter()?.length())
    }

    fn truncate(&self, python: Python, length: usize) -> PyResult<()> {
        self.without_gil(python, |state| state.truncate(length))
    }

    fn copy(&self, python: Python) -> PyResult<Self> {
        self.without_gil(python, |state| state.copy()).map(Self::new)
    }

    fn reorder(&self, python: Python, rows: Vec<usize>) -> PyResult<()> {
        self.without_gil(python, |state| state.reorder(&rows))
    }
}
