//! WebAssembly has no libraries to open.

use crate::Kind;
use crate::places::Place;
use std::ffi::{CStr, c_void};
use std::path::{Path, PathBuf};

#[derive(Debug)]
pub(crate) enum Opened {}

pub(crate) fn open(_: &Path) -> Result<Opened, String> {
    Err("this platform has no shared libraries".into())
}

pub(crate) fn address_in(handle: &Opened, _: &CStr) -> Option<*mut c_void> {
    match *handle {}
}

pub(crate) fn already_loaded(_: Kind) -> Option<PathBuf> {
    None
}

pub(crate) fn places(_: Kind, _: Vec<Place>) -> Vec<Place> {
    Vec::new()
}
