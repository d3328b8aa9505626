//! Opening libraries on Windows.

use crate::Kind;
use crate::places::{Place, absolute_folders};
use libloading::os::windows;
use std::error::Error;
use std::ffi::OsString;
use std::os::windows::ffi::OsStringExt;
use std::path::{Path, PathBuf};

/// The longest path that Windows knows, in UTF-16 units.
const LONGEST_PATH: u32 = 32_768;

#[link(name = "kernel32")]
unsafe extern "system" {
    fn GetModuleHandleW(name: *const u16) -> isize;
    fn GetModuleFileNameW(module: isize, path: *mut u16, capacity: u32) -> u32;
    fn GetSystemDirectoryW(path: *mut u16, capacity: u32) -> u32;
}

pub(crate) fn open(path: &Path) -> Result<libloading::Library, String> {
    // Imports come from the library's own folder, else System32: not from PATH, and not from
    // the working directory.
    let flags = windows::LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | windows::LOAD_LIBRARY_SEARCH_SYSTEM32;
    // The flags need a full path with backslashes only.
    let path = std::path::absolute(path).map_err(|error| error.to_string())?;
    // SAFETY: this runs the initialisers of a vendor's library, from a place that the user or
    // the system chose, as linking to it would.
    let library = unsafe { windows::Library::load_with_flags(path, flags) };
    library.map(Into::into).map_err(|error| match error.source() {
        Some(cause) => format!("it or one of its imports does not load: {cause}"),
        None => error.to_string(),
    })
}

/// Calls a function that writes a path and returns its length.
fn read_path(write: impl FnOnce(*mut u16, u32) -> u32) -> Option<PathBuf> {
    let mut buffer = vec![0; LONGEST_PATH as usize];
    let length = write(buffer.as_mut_ptr(), LONGEST_PATH);
    (1..LONGEST_PATH)
        .contains(&length)
        .then(|| OsString::from_wide(&buffer[..length as usize]).into())
}

pub(crate) fn already_loaded(kind: Kind) -> Option<PathBuf> {
    kind.linker_names().iter().find_map(|name| {
        let name: Vec<u16> = name.encode_utf16().chain([0]).collect();
        // SAFETY: the name ends in a zero.
        let module = Some(unsafe { GetModuleHandleW(name.as_ptr()) }).filter(|it| *it != 0)?;
        // SAFETY: the buffer has that capacity.
        read_path(|path, capacity| unsafe { GetModuleFileNameW(module, path, capacity) })
    })
}

/// The system's places, with the folders of the vendors' installers among them. Windows itself is
/// never asked to search, since it would look in the working directory.
pub(crate) fn places(kind: Kind, installed: Vec<Place>) -> Vec<Place> {
    // SAFETY: the buffer has that capacity.
    let system = read_path(|path, capacity| unsafe { GetSystemDirectoryW(path, capacity) });
    let mut path = absolute_folders("PATH");
    path.retain(|folder| !system.as_deref().is_some_and(|it| crate::same_file(it, folder)));
    let mut places: Vec<_> = path.into_iter().map(Place::Folder).chain(installed).collect();
    // System32 holds the display driver's copies. NVIDIA's is the only right one, and AMD's is
    // often older than any other.
    let position = if kind == Kind::CudaDriver { 0 } else { places.len() };
    places.splice(position..position, system.map(Place::Folder));
    places
}
