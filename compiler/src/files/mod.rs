//! Reading the files that users name, and writing ours safely.

pub(crate) mod json;
mod mapping;
mod mistaken;
pub(crate) mod staged;

pub(crate) use mapping::map;
pub(crate) use mistaken::{recognize, recognize_placeholder};
pub(crate) use staged::{StagedFile, folder_of, write_whole};

use crate::failure::{Explain, Result, fail};
use bytes::Bytes;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

/// A pipe is read into memory, and a device such as /dev/zero never ends.
const MOST_PIPED_BYTES: u64 = 2 << 30;

/// Maps a file, or reads a pipe.
pub(crate) fn read(path: &Path) -> Result<Bytes> {
    let read = || {
        let file = File::open(path)?;
        if file.metadata()?.is_file() {
            return map(&file);
        }
        let mut bytes = Vec::new();
        if file.take(MOST_PIPED_BYTES).read_to_end(&mut bytes)? as u64 == MOST_PIPED_BYTES {
            return Err(io::Error::other("it is a stream of 2 GiB or more; save it to a file"));
        }
        Ok(bytes.into())
    };
    read().reading(path)
}

/// Why some bytes are not the `expected` kind of file: what they are instead, if that is plain to
/// see, and otherwise the reader's own `error`.
pub(crate) fn explain_unreadable(bytes: &[u8], expected: &str, error: impl ToString) -> String {
    match recognize(bytes) {
        Some(found) => format!("invalid file, not {expected}: {found}"),
        None => error.to_string(),
    }
}

/// Whether the bytes start as a bundle does.
pub(crate) fn is_bundle(bytes: &[u8]) -> bool {
    let start = migx_format::Contents::read(&bytes[..bytes.len().min(16)]);
    !bytes.is_empty() && !matches!(start, Err(migx_format::Error::NotABundle { .. }))
}

/// Splits `NAME=FILE`. Both may hold an `=`, so the split that gives a known name is preferred.
pub(crate) fn name_and_file(word: &OsStr, is_known: impl Fn(&str) -> bool) -> (String, PathBuf) {
    let bytes = word.as_encoded_bytes();
    let name = |end: usize| String::from_utf8_lossy(&bytes[..end]).into_owned();
    let signs = || (0..bytes.len()).filter(|&position| bytes[position] == b'=');
    let Some(sign) = signs().rfind(|&end| is_known(&name(end))).or(signs().next()) else {
        return (name(bytes.len()), PathBuf::new());
    };
    // SAFETY: the bytes come from an `OsStr`, and are cut right after an ASCII character.
    let file = unsafe { OsStr::from_encoded_bytes_unchecked(&bytes[sign + 1..]) };
    (name(sign), file.into())
}

/// Refuses an output that would replace one of the command's `other` files, or any model, as
/// `build -o *.onnx` would.
pub(crate) fn check_output(output: &Path, others: &[PathBuf]) -> Result<()> {
    let resolve = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    let place = resolve(output);
    let name = output.display();
    if place.is_some() && others.iter().any(|other| resolve(other) == place) {
        fail!("{name} is an input or another output of the command; choose another name");
    }
    if has_model_name(output) && output.is_file() {
        fail!("the output would replace the model {name}; choose another name");
    }
    Ok(())
}

pub(crate) fn has_model_name(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("onnx"))
}

/// Replaces a file that a flag names in one step, and makes its folder if need be.
pub(crate) fn write_output(path: &Path, text: &str) -> Result<()> {
    let folder = folder_of(path);
    std::fs::create_dir_all(folder).writing(folder)?;
    write_whole(path, text.as_bytes()).writing(path)
}

#[cfg(test)]
mod tests {
    use super::name_and_file;

    #[test]
    fn names_and_files_may_hold_equals_signs() {
        let split = |known: &str| name_and_file("a=b=c.npy".as_ref(), |name| name == known);
        assert_eq!(split("a"), ("a".into(), "b=c.npy".into()));
        assert_eq!(split("a=b"), ("a=b".into(), "c.npy".into()));
        assert_eq!(split("other"), ("a".into(), "b=c.npy".into()));
    }
}
