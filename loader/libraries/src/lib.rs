//! Finds and opens GPU drivers and compilers at run time.
//!
//! A library is found by a pattern that fits any version, and opened by its full path with its
//! dependencies from the same folder. The working directory is never searched. Libraries stay
//! loaded for good, since none of the vendors' survives being unloaded.
//!
//! This crate serves the project's other crates alone, and any release may change its interface.

mod kind;
mod places;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
#[cfg_attr(target_family = "wasm", path = "no_system.rs")]
mod system;

pub use kind::Kind;
pub use places::{Origin, installation_roots, pin_packages, pinned_packages, python_packages};

#[cfg(not(target_family = "wasm"))]
use libloading::Library as Opened;
use places::Place;
use std::ffi::{CStr, c_void};
use std::fmt;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::sync::Arc;
#[cfg(target_family = "wasm")]
use system::{Opened, address_in};

/// An application's say in where libraries and compilers come from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Search {
    /// Folders to look in before any other.
    pub folders: Vec<PathBuf>,
    /// Python `site-packages` folders, beside those of the active environment.
    pub site_packages: Vec<PathBuf>,
    /// Whether to pass over the compilers that run as a process of their own.
    pub forbid_processes: bool,
}

/// A file that fits a library's pattern but is not the one in use.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PassedOver {
    pub path: PathBuf,
    pub reason: String,
}

/// No usable copy of a library exists.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NotFound {
    pub kind: Kind,
    /// The value of the kind's variable, which rules out every other place.
    pub explicit: Option<PathBuf>,
    pub passed_over: Vec<PassedOver>,
}

impl fmt::Display for NotFound {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, explicit, passed_over } = self;
        let usable = if passed_over.is_empty() { "" } else { " in a usable form" };
        write!(formatter, "{kind} ({}) was not found{usable}", kind.pattern())?;
        if let Some(path) = explicit {
            write!(formatter, " at {}={}", kind.variable(), path.display())?;
        }
        for PassedOver { path, reason } in passed_over {
            write!(formatter, "; passed over {}: {reason}", path.display())?;
        }
        write!(formatter, "; {}, or set {} to its path", kind.advice(), kind.variable())
    }
}

impl std::error::Error for NotFound {}

/// It is never closed.
type Handle = Arc<ManuallyDrop<Opened>>;

/// An open library.
#[derive(Clone, Debug)]
pub struct Library {
    kind: Kind,
    handle: Handle,
    path: PathBuf,
    origin: Origin,
    companions: Vec<(PathBuf, Handle)>,
    refused: Vec<PassedOver>,
}

impl Library {
    /// Opens the first copy that `accept` takes, and returns what `accept` made of it.
    pub fn open<T>(
        kind: Kind,
        search: &Search,
        mut accept: impl FnMut(&Library) -> Result<T, String>,
    ) -> Result<(Library, T), NotFound> {
        let mut refused: Vec<PassedOver> = Vec::new();
        for (origin, place) in places::in_order(kind, search) {
            for path in place.candidates(kind) {
                if refused.iter().any(|earlier| same_file(&earlier.path, &path)) {
                    continue;
                }
                let opened = Self::open_file(kind, &path, origin)
                    .and_then(|library| accept(&library).map(|value| (library, value)));
                match opened {
                    Ok((library, value)) => return Ok((Library { refused, ..library }, value)),
                    Err(reason) => refused.push(PassedOver { path, reason }),
                }
            }
        }
        Err(NotFound { kind, explicit: places::explicit(kind), passed_over: refused })
    }

    fn open_file(kind: Kind, path: &Path, origin: Origin) -> Result<Library, String> {
        // Vendors load these later by bare name, which then resolves to the copy already loaded.
        let mut companions = Vec::new();
        if let (Some(folder), false) = (path.parent(), origin == Origin::Process) {
            for stem in kind.companions() {
                for file in places::matching_files(folder, stem) {
                    if let Ok(handle) = system::open(&file) {
                        companions.push((file, Arc::new(ManuallyDrop::new(handle))));
                    }
                }
            }
        }
        let handle = Arc::new(ManuallyDrop::new(system::open(path)?));
        Ok(Library { kind, handle, path: path.to_owned(), origin, companions, refused: Vec::new() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The step of the search that found it.
    pub fn origin(&self) -> Origin {
        self.origin
    }

    /// The dependencies that were loaded from the same folder.
    pub fn companions(&self) -> impl Iterator<Item = &Path> {
        self.companions.iter().map(|(path, _)| path.as_path())
    }

    /// Every other copy on this machine: the ones refused, then the ones later in the order.
    pub fn passed_over(&self, search: &Search) -> Vec<PassedOver> {
        let mut others = self.refused.clone();
        for (origin, place) in places::all(self.kind, search) {
            // Asking the linker would load a second copy.
            if !matches!(place, Place::File(_) | Place::Folder(_)) {
                continue;
            }
            for path in place.candidates(self.kind) {
                let listed = others.iter().any(|other| same_file(&other.path, &path));
                if !listed && !same_file(&self.path, &path) {
                    let reason = if origin == self.origin {
                        format!("it comes later in {origin}")
                    } else {
                        format!("{origin} comes after {}", self.origin)
                    };
                    others.push(PassedOver { path, reason });
                }
            }
        }
        others
    }

    /// A function of the library, if it has one of that name.
    ///
    /// # Safety
    /// `F` must be the type of a pointer to that function.
    pub unsafe fn optional_function<F: Copy>(&self, name: &CStr) -> Option<F> {
        // SAFETY: the caller vouches for the type.
        unsafe { function_in(&self.handle, name) }
    }

    /// A function that the library must have.
    ///
    /// # Safety
    /// `F` must be the type of a pointer to that function.
    pub unsafe fn function<F: Copy>(&self, name: &CStr) -> Result<F, String> {
        // SAFETY: the caller vouches for the type.
        unsafe { self.optional_function(name) }.ok_or_else(|| lacks(name))
    }

    /// A function of the library or of one of its companions.
    ///
    /// # Safety
    /// `F` must be the type of a pointer to that function.
    pub unsafe fn companion_function<F: Copy>(&self, name: &CStr) -> Option<F> {
        let handles = self.companions.iter().map(|(_, handle)| handle);
        // SAFETY: the caller vouches for the type.
        [&self.handle].into_iter().chain(handles).find_map(|it| unsafe { function_in(it, name) })
    }
}

fn lacks(name: &CStr) -> String {
    format!("it lacks the function {}", name.to_string_lossy())
}

/// # Safety
/// `F` must be the type of a pointer to the function.
unsafe fn function_in<F: Copy>(handle: &Handle, name: &CStr) -> Option<F> {
    const { assert!(size_of::<F>() == size_of::<*mut c_void>()) };
    let address = address_in(handle, name)?;
    // SAFETY: the address is not null, the sizes agree, and the library is never unloaded.
    Some(unsafe { std::mem::transmute_copy(&address) })
}

#[cfg(not(target_family = "wasm"))]
fn address_in(handle: &Opened, name: &CStr) -> Option<*mut c_void> {
    // SAFETY: any symbol can be read as an address.
    let symbol = unsafe { handle.get::<*mut c_void>(name.to_bytes_with_nul()) }.ok()?;
    Some(*symbol).filter(|address| !address.is_null())
}

fn same_file(first: &Path, second: &Path) -> bool {
    first == second
        || matches!((first.canonicalize(), second.canonicalize()), (Ok(a), Ok(b)) if a == b)
}
