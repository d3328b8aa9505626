//! Compiles ONNX models into bundles, which `migx-loader` runs.
//!
//! Most users want the `migx-aot` command. As a library, this crate offers [`compile()`], from bytes
//! to bytes, and `build`, with which a Cargo build script compiles a model file for the application
//! to embed. Without the default feature `command` there is only the first, with few dependencies.

#![cfg_attr(not(feature = "command"), allow(dead_code, unused_imports, unused_macros))]

mod backend;
mod build;
mod cache;
mod calibration;
#[cfg(feature = "command")]
mod command;
mod emit;
mod failure;
mod files;
mod graph;
#[cfg(feature = "command")]
mod http;
mod in_memory;
mod onnx;
mod passes;
mod progress;
#[cfg(feature = "command")]
mod provider;
#[cfg(feature = "command")]
mod registry;
mod schedule;
mod settings;
mod tensor_file;
mod tuning;

#[cfg(feature = "command")]
pub use command::script::{Build, build};
#[cfg(feature = "command")]
#[doc(hidden)]
pub use command::{build_and_report as command_build, main as command_main, run as command_run};
pub use failure::Failure as Error;
pub use in_memory::{CompileOptions, compile};
// For the crate `migx-provider` alone.
#[cfg(feature = "command")]
#[doc(hidden)]
pub use provider::{create_factories, release_factory};
pub use settings::Precision;

/// Graphs and expressions are walked by recursion, and a main thread may have as little as 1 MiB.
fn on_deep_stack<T: Send>(work: impl Fn() -> T + Sync) -> T {
    const STACK_BYTES: usize = 256 << 20;
    std::thread::scope(|scope| {
        match std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, &work) {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(_) => work(),
        }
    })
}
