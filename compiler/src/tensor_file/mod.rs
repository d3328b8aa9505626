//! Tensors and other data in `.npy` and `.pb` files.

mod npy;
mod npy_strings;

use crate::failure::{Explain, Result, fail};
use crate::files::{self, StagedFile, explain_unreadable};
use crate::graph::{ElementType, Tensor};
use crate::onnx::{Data, DataKind, Literal};
use migx_finish::Key;
use std::io::Write;
use std::path::Path;

/// A file's data, and the name that it gives that, which may be empty. The contents decide the
/// format. `wanted` serves only for the types that NumPy cannot name.
pub(crate) fn read_data(
    path: &Path,
    kind: DataKind,
    wanted: Option<ElementType>,
) -> Result<(String, Data)> {
    let bytes = files::read(path)?;
    let data = if bytes.starts_with(npy::MAGIC) {
        read_npy(&bytes, wanted).map(|literal| (String::new(), Data::Tensor(literal)))
    } else {
        let expected = match kind {
            DataKind::Tensor => "a .npy or .pb tensor",
            DataKind::Sequence => "a .pb sequence",
            DataKind::Map => "a .pb map",
            DataKind::Optional => "a .pb optional",
        };
        Data::decode(bytes.clone(), kind)
            .map_err(|error| explain_unreadable(&bytes, expected, error))
    };
    data.explain(|| path.display())
}

/// As [`read_data`], for a tensor of numbers.
pub(crate) fn read(path: &Path, wanted: Option<ElementType>) -> Result<(String, Tensor)> {
    match read_data(path, DataKind::Tensor, wanted)? {
        (name, Data::Tensor(Literal::Numbers(tensor))) => Ok((name, tensor)),
        (_, other) => fail!("{}: found {}, expected numbers", path.display(), other.description()),
    }
}

fn read_npy(file: &[u8], wanted: Option<ElementType>) -> std::result::Result<Literal, String> {
    if let Some(strings) = npy_strings::read(file)? {
        return Ok(Literal::Strings(strings));
    }
    let array = npy::read(file, wanted)?;
    Ok(Literal::Numbers(Tensor::new(array.element, array.shape, array.bytes)))
}

pub(crate) fn write_npy(path: &Path, literal: &Literal) -> Result<()> {
    match literal {
        Literal::Numbers(tensor) => {
            write(path, &[&npy::header(tensor.element(), tensor.shape()), tensor.data()])
        }
        Literal::Strings(tensor) => write(path, &[&npy_strings::write(tensor)]),
    }
}

/// An output may replace the file that an input is mapped from, so it arrives by rename.
pub(crate) fn write(path: &Path, pieces: &[&[u8]]) -> Result<()> {
    let write = || {
        let staged = StagedFile::create(path)?;
        pieces.iter().try_for_each(|piece| staged.file().write_all(piece))?;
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
