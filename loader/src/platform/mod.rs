//! What the loader asks of an operating system, or on WebAssembly of its JavaScript host: clocks,
//! threads, and a place where code can run.

#[cfg(not(target_family = "wasm"))]
mod native;
#[cfg(target_family = "wasm")]
mod webassembly;

#[cfg(not(target_family = "wasm"))]
pub(crate) use native::*;
#[cfg(target_family = "wasm")]
pub(crate) use webassembly::*;
