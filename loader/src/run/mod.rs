//! One run, from the caller's inputs to its outputs.
//!
//! A shape whose commands follow from its sizes is [planned](plan) once and replayed. A program
//! that reads sizes from data runs [step by step](stepper).

mod fixed_buffers;
mod free_list;
mod heap;
mod kept_memory;
mod placement;
mod plan;
mod ports;
mod resizing;
mod runner;
mod stepper;
mod walk;

pub(crate) use runner::Runner;

use crate::backend::Queue;
use crate::engine::Engine;
use crate::{Error, ErrorKind, OutputBuffer, Result, TensorView, Timing};
use migx_format::{Expression, ExpressionId, Sizes};
use std::sync::atomic::Ordering::Relaxed;

/// Where a run's outputs go.
#[derive(Clone, Copy)]
pub(crate) enum Destination<'run> {
    Host,
    Device,
    /// The caller has lent these exclusively.
    Buffers(&'run [OutputBuffer<'run>]),
}

pub(crate) struct Request<'run> {
    pub inputs: &'run [TensorView<'run>],
    pub destination: Destination<'run>,
    pub wait: bool,
    /// The outputs to return as tensors, if not all.
    pub wanted: Option<&'run [usize]>,
    pub timings: Option<&'run mut Vec<Timing>>,
}

impl<'run> Request<'run> {
    pub fn new(inputs: &'run [TensorView<'run>], destination: Destination<'run>) -> Self {
        Self { inputs, destination, wait: true, wanted: None, timings: None }
    }
}

/// Evaluates a length or a count.
pub(crate) fn evaluate_size(
    sizes: &mut Sizes,
    table: &[Expression],
    id: ExpressionId,
) -> Result<usize> {
    let value = sizes.evaluate(table, id).map_err(|_| Error::too_large())?;
    usize::try_from(value).map_err(|_| {
        let message = format!("the inputs do not suit the model: they lead to a size of {value}");
        Error::new(ErrorKind::Fault, message)
    })
}

/// Reports and clears a fault that a kernel has flagged. The queue must be idle.
fn check_status(engine: &Engine, queue: &dyn Queue) -> Result<()> {
    let status = queue.status().1;
    let Some(fault) = status.load(Relaxed).checked_sub(1) else { return Ok(()) };
    status.store(0, Relaxed);
    let message = engine.program().faults.get(fault as usize);
    Err(Error::new(ErrorKind::Fault, message.map_or("a kernel met a fault", String::as_str)))
}
