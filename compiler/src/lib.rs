//! Compiles ONNX models into bundles, which `migx-loader` runs.
//!
//! Most users want the `migx-aot` command. As a library, this crate offers [`build()`], with which a
//! Cargo build script compiles a model for the application to embed.

mod backend;
mod build;
mod cache;
mod command;
mod emit;
mod failure;
mod files;
mod graph;
mod onnx;
mod passes;
mod progress;
mod schedule;
mod settings;
mod tuning;

pub use build::script::{Build, build};
#[doc(hidden)]
pub use command::main as command_main;
pub use failure::Failure as Error;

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
