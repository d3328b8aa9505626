//! Mapping a file into memory.

use bytes::Bytes;
use std::fs::File;
use std::io;

pub(crate) fn map(file: &File) -> io::Result<Bytes> {
    // SAFETY: as for any tool that maps its inputs, nothing may rewrite the file in place while
    // it is read. This program replaces files by rename only.
    unsafe { memmap2::Mmap::map(file) }.map(Bytes::from_owner)
}
