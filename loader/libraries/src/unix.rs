//! Opening libraries on Linux and other Unix systems.

use crate::places::{Place, absolute_folders};
use crate::{Kind, address_in};
use libloading::os::unix;
use std::env;
use std::ffi::{CStr, OsStr, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

fn open_with(name: &OsStr, flags: c_int) -> Result<libloading::Library, String> {
    let flags = flags | libc::RTLD_LAZY | libc::RTLD_LOCAL | libc::RTLD_NODELETE;
    // SAFETY: this runs the initialisers of a vendor's library, from a place that the user or
    // the system chose, as linking to it would.
    let library = unsafe { unix::Library::open(Some(name), flags) };
    library.map(Into::into).map_err(|error| error.to_string())
}

pub(crate) fn open(path: &Path) -> Result<libloading::Library, String> {
    open_with(path.as_os_str(), 0).map_err(|error| {
        let prefix = format!("{}: ", path.display());
        error.strip_prefix(&prefix).unwrap_or(&error).to_owned()
    })
}

/// Asks the dynamic linker for the library, and then which file it took.
fn resolve(kind: Kind, name: &str, flags: c_int) -> Option<PathBuf> {
    let library = open_with(name.as_ref(), flags).ok()?;
    let address = address_in(&library, kind.known_function())?;
    // SAFETY: `Dl_info` is four pointers, for which zero is valid. `dladdr` fills it with a
    // string that lives as long as the library.
    let path = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(address, &mut info) == 0 || info.dli_fname.is_null() {
            return None;
        }
        CStr::from_ptr(info.dli_fname)
    };
    std::path::absolute(OsStr::from_bytes(path.to_bytes())).ok()
}

pub(crate) fn already_loaded(kind: Kind) -> Option<PathBuf> {
    kind.linker_names().iter().find_map(|name| resolve(kind, name, libc::RTLD_NOLOAD))
}

pub(crate) fn linker_choice(kind: Kind) -> Option<PathBuf> {
    // An empty or relative entry would lead the linker into the working directory.
    let list = env::var_os("LD_LIBRARY_PATH").filter(|list| !list.is_empty());
    let relative: Vec<_> =
        list.iter().flat_map(env::split_paths).filter(|folder| folder.is_relative()).collect();
    let mut names = kind.linker_names().iter();
    names.find_map(|name| {
        let exposed = relative.iter().any(|folder| folder.join(name).exists());
        if exposed { None } else { resolve(kind, name, 0) }
    })
}

/// The system's places, with the folders of the vendors' installers last.
pub(crate) fn places(_: Kind, installed: Vec<Place>) -> Vec<Place> {
    let mut places: Vec<_> =
        absolute_folders("LD_LIBRARY_PATH").into_iter().map(Place::Folder).collect();
    places.push(Place::Linker);
    let multiarch = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    let standard =
        [&multiarch, "/usr/lib64", "/usr/lib", "/usr/lib/wsl/lib", "/run/opengl-driver/lib"];
    places.extend(standard.map(|folder| Place::Folder(folder.into())));
    places.extend(installed);
    places
}
