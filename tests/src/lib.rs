//! The harness of the end-to-end tests in `suite/`. docs/testing.md describes it.

mod built;
mod command;
mod compare;
mod device;
mod dump;
mod folder;
mod model;
pub mod networks;
mod tensor;
pub mod tools;

pub use built::{Built, BuiltKernel, Ran, load_outputs, load_tensors, save_inputs, save_tensors};
pub use command::{CommandExt, Outcome, migx_aot, run};
pub use compare::{Tolerance, assert_close, difference};
pub use device::{DEVICE_VARIABLE, Device};
pub use dump::Dump;
pub use folder::Folder;
pub use model::{Attribute, Model, Node, Value};
pub use tensor::{Element, Tensor, onnx_type};

/// All that a test module needs.
pub mod prelude {
    pub use crate::*;
    pub use migx_format::ElementType::{self, *};
}
