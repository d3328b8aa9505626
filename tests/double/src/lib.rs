//! Test doubles of the CUDA and HIP driver libraries, in one shared library that the unchanged
//! loader opens. Kernels run from their source, on the host. docs/testing.md has the variables.
//!
//! A double is as strict and as lazy as a driver is allowed to be: queued work waits until
//! something waits for it, and fresh memory holds NaNs. Misuse gets the real error code, and a
//! line on standard error that fails the test even if the caller carries on.
#![cfg(target_os = "linux")]

mod chip;
mod code_object;
mod devices;
mod driver;
mod exports;
mod graphs;
mod host_build;
mod host_kernel;
mod launches;
mod memory;
mod sources;
mod streams;
mod tensor_maps;

pub use chip::Chip;
pub use code_object::{CodeObject, MadeFor};
pub use host_build::build_once;
pub use host_kernel::{Geometry, HostKernel, Region};

/// How the line that reports a misuse starts.
pub const COMPLAINT: &str = "driver double:";

/// Holds host builds of kernels and recorded sources. It is beside the running test program.
pub fn cache_folder() -> std::path::PathBuf {
    // For a program such as Python, which is not in the build's folder.
    if let Some(folder) = driver::setting("CACHE") {
        return folder;
    }
    let program = std::env::current_exe().expect("the path of this program");
    let is_build_folder = |folder: &&std::path::Path| folder.join("deps").is_dir();
    let folder = program.ancestors().find(is_build_folder).map(ToOwned::to_owned);
    folder.unwrap_or_else(std::env::temp_dir).join("test-cache/double")
}
