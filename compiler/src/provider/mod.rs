//! The plugin execution provider for ONNX Runtime. docs/provider.md is its manual.
//!
//! ONNX Runtime asks the `factory` for an `execution_provider` for each session. That reads the
//! session's graph as a `network`, claims its `partitions`, and makes a `kernel` of each: from a
//! bundle that it builds, or from one in a `context_node`. `gpu_memory` serves tensors on GPUs.
//!
//! `abi` declares the C interface, and `runtime`, `graph` and `tensor` wrap it. What they call "the
//! contract" is that of ONNX Runtime's headers: the pointers that it passes or gives back are valid
//! until the callback returns, arrays have the stated lengths, and `this` is what we handed out.

mod abi;
mod context_node;
mod execution_provider;
mod factory;
mod gpu_memory;
mod graph;
mod kernel;
mod network;
mod options;
mod partitions;
mod runtime;
mod tensor;

pub use factory::{create_factories, release_factory};

const NAME: &std::ffi::CStr = c"MigxExecutionProvider";
