//! Turns kernel source into code objects, for `migx-aot build` and for the loader alike.
//!
//! It serves those two alone, and any release may change its interface.
//!
//! ```no_run
//! use migx_finish::{Job, Search, Toolchain, default_options};
//! use migx_format::Target;
//!
//! # fn main() -> Result<(), migx_finish::Error> {
//! let target = Target::Cuda(90);
//! let source = r#"extern "C" __global__ void fill(long long* out) { *out = 128; }"#;
//! let toolchain = Toolchain::find(&target, &Search::default())?;
//! let code = toolchain.compile(&Job::new("fill", source, &default_options(&target)))?;
//! # Ok(())
//! # }
//! ```

mod cc;
#[cfg_attr(unix, path = "child_unix.rs")]
#[cfg_attr(windows, path = "child_windows.rs")]
mod child;
mod compiler;
mod error;
mod exit;
mod flatten;
mod hip_clang;
mod hiprtc;
mod job;
mod nvrtc;
mod options;
mod process;
mod rtc;
mod store;
mod toolchain;
mod webassembly;
mod worker;

pub use error::Error;
pub use exit::watch_this_thread;
pub use job::{Code, Job};
pub use migx_libraries::Search;
pub use options::default_options;
pub use store::{Key, Store, StoredEntry};
pub use toolchain::Toolchain;
