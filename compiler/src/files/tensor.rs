//! Tensors in `.npy` and `.pb` files.

use super::{explain_unreadable, npy};
use crate::failure::{Explain, Result};
use crate::graph::{ElementType, Tensor};
use crate::onnx;
use migx_finish::Key;
use std::io::Write;
use std::path::Path;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum TensorFormat {
    Pb,
    Npy,
}

impl TensorFormat {
    pub(crate) fn extension(self) -> &'static str {
        match self {
            Self::Pb => "pb",
            Self::Npy => "npy",
        }
    }
}

/// A tensor, and the name that its file gives it, which may be empty. The contents decide the
/// format. `wanted` serves only for the types that NumPy cannot name.
pub(crate) fn read(path: &Path, wanted: Option<ElementType>) -> Result<(String, Tensor)> {
    let bytes = super::read(path)?;
    let tensor = if bytes.starts_with(npy::MAGIC) {
        let array = npy::read(&bytes, wanted);
        array.map(|array| (String::new(), Tensor::new(array.element, array.shape, array.bytes)))
    } else {
        let tensor = onnx::read_tensor(bytes.clone());
        tensor.map_err(|error| explain_unreadable(&bytes, "a .npy or .pb tensor", error))
    };
    tensor.explain(|| path.display())
}

/// An output may replace the file that an input is mapped from, so it arrives by rename.
pub(crate) fn write(path: &Path, format: TensorFormat, name: &str, tensor: &Tensor) -> Result<()> {
    let write = || {
        let staged = super::StagedFile::create(path)?;
        match format {
            TensorFormat::Pb => staged.file().write_all(&onnx::write_tensor(name, tensor))?,
            TensorFormat::Npy => {
                staged.file().write_all(&npy::header(tensor.element(), tensor.shape()))?;
                staged.file().write_all(tensor.data())?;
            }
        }
        staged.publish()
    };
    write().writing(path)
}

/// Text that is equal for equal tensors, whichever kind of file they came from.
pub(crate) fn fingerprint(tensor: &Tensor) -> String {
    format!("{} {}", type_and_shape(tensor), Key::of([&tensor.data()[..]]))
}

pub(crate) fn type_and_shape(tensor: &Tensor) -> String {
    format!("{}{:?}", tensor.element(), tensor.shape())
}
