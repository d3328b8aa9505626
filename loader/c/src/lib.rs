//! The C interface. Doc comments on public items become the header's, so they speak C.
//!
//! Every function has the same safety contract: a pointer is null, or is what the header says.
#![expect(clippy::missing_safety_doc, reason = "stated once, above")]

#[cfg(all(target_os = "linux", target_env = "gnu", not(test)))]
mod backtrace;
mod bundle;
mod context;
mod metadata;
mod options;
mod pointer;
mod session;
mod state;
mod status;
mod tensor;
mod trust;

pub use bundle::*;
pub use context::*;
pub use options::*;
pub use session::*;
pub use state::*;
pub use status::*;
pub use tensor::*;
pub use trust::*;
