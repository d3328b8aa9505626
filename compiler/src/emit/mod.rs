//! The source text of kernels, in C that is also CUDA and HIP C++.

pub mod constant;
mod function;
mod kernel;
mod parameters;
mod size;
mod statement;
mod template;
mod vector;
mod writer;

pub use function::{from_word, literal, scalar_type, to_word};
pub use kernel::{Kernel, KernelSource};
pub use parameters::{Parameters, TensorMap};
pub use template::{Parameter, Template, Written};
pub(crate) use template::{source, template};
pub use vector::{Store, Vector};
pub use writer::Writer;
