//! Tensors in `.npy` and `.pb` files.

mod npy;

use crate::failure::{Explain, Result};
use crate::files::{self, StagedFile, explain_unreadable};
use crate::graph::{ElementType, Tensor};
use crate::onnx;
use migx_finish::Key;
use std::io::Write;
use std::path::Path;

/// A tensor, and the name that its file gives it, which may be empty. The contents decide the
/// format. `wanted` serves only for the types that NumPy cannot name.
pub(crate) fn read(path: &Path, wanted: Option<ElementType>) -> Result<(String, Tensor)> {
    let bytes = files::read(path)?;
    let tensor = if bytes.starts_with(npy::MAGIC) {
        let array = npy::read(&bytes, wanted);
        array.map(|array| (String::new(), Tensor::new(array.element, array.shape, array.bytes)))
    } else {
        let tensor = onnx::read_tensor(bytes.clone());
        tensor.map_err(|error| explain_unreadable(&bytes, "a .npy or .pb tensor", error))
    };
    tensor.explain(|| path.display())
}

/// The path's ending decides the format. An output may replace the file that an input is mapped
/// from, so it arrives by rename.
pub(crate) fn write(path: &Path, name: &str, tensor: &Tensor) -> Result<()> {
    let write = || {
        let staged = StagedFile::create(path)?;
        if path.extension().is_some_and(|ending| ending == "npy") {
            staged.file().write_all(&npy::header(tensor.element(), tensor.shape()))?;
            staged.file().write_all(tensor.data())?;
        } else {
            staged.file().write_all(&onnx::write_tensor(name, tensor))?;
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
