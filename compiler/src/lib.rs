//! Compiles ONNX models into bundles, which `migx-loader` runs.
//!
//! Most users want the `migx-aot` command. As a library, this crate offers [`build()`], with which a
//! Cargo build script compiles a model for the application to embed.

pub mod backend;
mod build;
mod cache;
mod command;
pub mod emit;
mod failure;
mod files;
pub mod graph;
pub mod onnx;
pub mod passes;
mod progress;
pub mod schedule;
pub mod settings;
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

/// The way in for `tests/fuzz`.
#[cfg(fuzzing)]
#[doc(hidden)]
pub fn fuzz_onnx(bytes: &[u8]) {
    let bytes = bytes::Bytes::copy_from_slice(bytes);
    let _ = onnx::read_tensor(bytes.clone());
    // No external file lies beneath this path.
    if let Ok(model) = onnx::Model::decode(bytes, "/dev/null/model.onnx".as_ref(), false) {
        let _ = onnx::import(&model, &onnx::ImportOptions::default());
    }
}
