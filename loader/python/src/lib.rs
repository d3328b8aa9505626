//! `migx._native`: the loader for Python. The package's Python half is its only caller, and keeps
//! alive every buffer whose address it passes.
#![cfg(feature = "extension")]

mod dlpack;
mod machine;
mod session;
mod state;
mod tensor;

use migx_loader::ErrorKind;
use pyo3::prelude::*;

/// Raises `migx.Error`, or the subclass that is also the built-in exception a caller would expect.
fn raise(error: migx_loader::Error) -> PyErr {
    let (class, kind) = match error.kind() {
        ErrorKind::Argument => ("ArgumentError", "argument"),
        ErrorKind::Io => ("FileError", "io"),
        ErrorKind::InvalidBundle => ("Error", "invalid_bundle"),
        ErrorKind::Version => ("Error", "version"),
        ErrorKind::Digest => ("Error", "digest"),
        ErrorKind::Untrusted => ("Error", "untrusted"),
        ErrorKind::NoDevice => ("Error", "no_device"),
        ErrorKind::Fault => ("Error", "fault"),
        ErrorKind::Compiler => ("Error", "compiler"),
        ErrorKind::OutOfMemory => ("Error", "out_of_memory"),
        _ => ("Error", "device"),
    };
    exception(class, kind, error.to_string())
}

fn argument_error(message: String) -> PyErr {
    exception("ArgumentError", "argument", message)
}

fn exception(class: &str, kind: &str, message: String) -> PyErr {
    Python::attach(|python| {
        let class = python.import("migx._errors").and_then(|errors| errors.getattr(class));
        class
            .and_then(|class| class.call1((message, kind)))
            .map_or_else(|error| error, PyErr::from_value)
    })
}

#[pymodule(name = "_native")]
fn native(module: &Bound<PyModule>) -> PyResult<()> {
    // A panic becomes an exception that holds its message. The hook is this module's alone.
    std::panic::set_hook(Box::new(|_| {}));
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<machine::DeviceMemory>()?;
    module.add_function(wrap_pyfunction!(machine::cpu_target, module)?)?;
    module.add_function(wrap_pyfunction!(machine::gpu_targets, module)?)?;
    module.add_class::<session::Session>()?;
    module.add_class::<state::State>()?;
    module.add_class::<tensor::Tensor>()?;
    module.add_function(wrap_pyfunction!(dlpack::describe_capsule, module)?)
}
