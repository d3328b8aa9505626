//! Scalar expressions to source text, in C that is also CUDA and HIP C++.
//!
//! Here a `Load` names one of the kernel's buffer parameters, and has one index: the offset.

mod function;
mod lanes;
mod parameters;
mod size;
mod statement;
mod writer;

pub use function::{literal, scalar_type, stored_type};
pub use lanes::{Lanes, Store};
pub use parameters::{BufferParameter, Parameters};
pub use writer::Writer;
