//! Why a model cannot be read or imported.

use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("{} is invalid as an ONNX model: {reason}", path.display())]
    Malformed { path: PathBuf, reason: String },
    #[error("{} is unsupported: it is past the limit of {limit}", path.display())]
    TooLarge { path: PathBuf, limit: String },
    #[error("cannot read the model's external weights {location:?}: {reason}")]
    External { location: String, reason: String },
}

/// Returns the error for a model that breaks the specification.
macro_rules! invalid {
    ($($message:tt)*) => {
        return Err($crate::graph::GraphError::Invalid(format!($($message)*)))
    };
}

/// Returns the error for a model that breaks the specification whatever its shapes are.
macro_rules! malformed {
    ($($message:tt)*) => {
        return Err($crate::graph::GraphError::Malformed(format!($($message)*)))
    };
}

/// Returns the error for a sound model that cannot be compiled.
macro_rules! unsupported {
    ($($message:tt)*) => {
        return Err($crate::graph::GraphError::Unsupported(format!($($message)*)))
    };
}

pub(super) use {invalid, malformed, unsupported};
