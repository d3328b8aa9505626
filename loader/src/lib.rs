//! Maps a bundle that `migx-aot build` has made, and runs it on a CPU or a GPU.
//!
//! ```no_run
//! use migx_loader::{Bundle, Options, Session, TensorView};
//!
//! # fn main() -> migx_loader::Result<()> {
//! let bundle = Bundle::open("model.migx")?;
//! // SAFETY: the bundle comes from our own build.
//! let session = unsafe { Session::new(&bundle, &Options::default()) }?;
//! let outputs = session.run(&[TensorView::new(&[1, 3], &[0.5_f32, 1.5, 2.5]).named("x")])?;
//! println!("{:?}", outputs[0].as_slice::<f32>()?);
//! # Ok(())
//! # }
//! ```
//!
//! A [`Bundle`] is the file. A [`Session`] holds its weights and kernels on one device, and is
//! shared by threads. A [`Context`] serves one run at a time, and adds caller-owned outputs,
//! outputs that stay on the device, streams and profiles. A [`State`] holds what one run hands
//! to the next, such as a decoder's cache.
//!
//! A bundle holds machine code, so running one needs the trust that loading a shared library
//! does. Opening and inspecting one is safe for any bytes.

mod backend;
mod binding;
mod bundle;
mod choice;
mod context;
mod cpu;
mod device;
mod device_memory;
mod engine;
mod error;
#[cfg_attr(not(feature = "finish"), path = "finishing/absent.rs")]
mod finishing;
mod gpu;
mod interface;
mod kernels;
mod linked;
mod options;
mod parallel;
mod platform;
mod recycler;
mod run;
mod series;
mod session;
mod shape_log;
mod state;
mod statistics;
mod tensor;
#[cfg(feature = "trust")]
mod trust;
mod view;

pub use bundle::Bundle;
pub use context::{Context, WithState};
pub use device::{Device, Stream};
pub use error::{Error, ErrorKind, Result};
pub use interface::{Dimension, TensorInfo};
pub use migx_format::{ElementType, Labels, Metadata, Part};
pub use options::{Finish, Options, WarningHandler};
pub use session::Session;
pub use shape_log::ShapeLog;
pub use state::State;
pub use statistics::{Counters, Form, Timing};
pub use tensor::Tensor;
pub use view::{Element, OutputBuffer, TensorView};

// For this project's own crates alone. Any release may change them.
#[doc(hidden)]
pub use {
    cpu::cpu_targets,
    device_memory::DeviceMemory,
    gpu::{DriverReport, GpuReport, gpu_drivers},
};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No lock here guards a change of several steps, so a panic elsewhere leaves its data sound.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Where addresses have 32 bits, a larger count stays too large to allocate.
fn saturate(count: u64) -> usize {
    usize::try_from(count).unwrap_or(usize::MAX)
}
