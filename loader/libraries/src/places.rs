//! Where libraries are looked for, and in which order.

use crate::kind::version_in_name;
use crate::{Kind, Search, same_file, system};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fmt, fs};

/// A step of the search.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    Option,
    Variable(&'static str),
    Process,
    ProgramFolder,
    PythonEnvironment,
    System,
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Option => "the folders given as an option",
            Self::Variable(name) => name,
            Self::Process => "the libraries already loaded",
            Self::ProgramFolder => "the program's folder",
            Self::PythonEnvironment => "the Python environment",
            Self::System => "the system",
        })
    }
}

pub(crate) enum Place {
    File(PathBuf),
    Folder(PathBuf),
    /// The copy that the process has loaded.
    Loaded,
    /// The copy that the dynamic linker would choose.
    #[cfg(unix)]
    Linker,
}

impl Place {
    pub(crate) fn candidates(&self, kind: Kind) -> Vec<PathBuf> {
        match self {
            Self::File(path) => vec![path.clone()],
            Self::Folder(folder) => matching_files(folder, kind.stem()),
            Self::Loaded => system::already_loaded(kind).into_iter().collect(),
            #[cfg(unix)]
            Self::Linker => system::linker_choice(kind).into_iter().collect(),
        }
    }
}

/// Where an installation keeps libraries. CUDA 13 for Windows uses the last two.
const LIBRARY_FOLDERS: &[&str] =
    if cfg!(windows) { &["bin", "bin\\x64", "bin\\x86_64"] } else { &["lib64", "lib"] };

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub(crate) fn explicit(kind: Kind) -> Option<PathBuf> {
    variable(kind.variable())
}

/// The folders of a list such as `PATH`, less those that depend on the working directory.
pub(crate) fn absolute_folders(name: &str) -> Vec<PathBuf> {
    let list = env::var_os(name).unwrap_or_default();
    env::split_paths(&list).filter(|folder| folder.is_absolute()).collect()
}

/// The places to try: nothing beyond the kind's variable, if that is set.
pub(crate) fn in_order(kind: Kind, search: &Search) -> Vec<(Origin, Place)> {
    if explicit(kind).is_some() { explicit_places(kind, search) } else { all(kind, search) }
}

fn explicit_places(kind: Kind, search: &Search) -> Vec<(Origin, Place)> {
    let options = search.folders.iter().map(|folder| (Origin::Option, folder.clone()));
    let named = explicit(kind).map(|path| (Origin::Variable(kind.variable()), path));
    let mut places = Vec::new();
    for (origin, path) in options.chain(named) {
        let Ok(path) = std::path::absolute(path) else { continue };
        if path.is_dir() {
            places.push((origin, Place::Folder(path.clone())));
            places.extend(library_folders(&path).map(|place| (origin, place)));
        } else if origin != Origin::Option && path.exists() {
            places.push((origin, Place::File(path)));
        }
    }
    places
}

pub(crate) fn all(kind: Kind, search: &Search) -> Vec<(Origin, Place)> {
    let mut places = explicit_places(kind, search);
    // Streams and memory can be shared with the host program only through its own runtime.
    if matches!(kind, Kind::CudaDriver | Kind::HipRuntime) {
        places.push((Origin::Process, Place::Loaded));
    }
    if let Some(folder) = env::current_exe().ok().as_deref().and_then(Path::parent) {
        places.push((Origin::ProgramFolder, Place::Folder(folder.to_owned())));
    }
    for (origin, root) in chosen_roots(kind, search) {
        places.extend(library_folders(&root).map(|place| (origin, place)));
    }
    let installed = default_roots(kind).iter().flat_map(|root| library_folders(root)).collect();
    places.extend(system::places(kind, installed).into_iter().map(|place| (Origin::System, place)));
    places
}

fn library_folders(root: &Path) -> impl Iterator<Item = Place> {
    LIBRARY_FOLDERS.iter().map(|folder| Place::Folder(root.join(folder)))
}

/// The folders that may hold an installation of the kind's toolkit, best first.
pub fn installation_roots(kind: Kind, search: &Search) -> Vec<PathBuf> {
    let chosen = chosen_roots(kind, search).into_iter().map(|(_, root)| root);
    chosen.chain(default_roots(kind)).filter(|root| root.is_dir()).collect()
}

/// The installations that the environment points at.
fn chosen_roots(kind: Kind, search: &Search) -> Vec<(Origin, PathBuf)> {
    let (variables, wheels): (&[&'static str], &[&str]) = match kind {
        Kind::CudaDriver => return Vec::new(),
        Kind::Nvrtc => (&["CUDA_HOME", "CUDA_PATH"], &["nvidia"]),
        Kind::HipRuntime | Kind::Hiprtc => (&["HIP_PATH", "ROCM_PATH"], &["_rocm_sdk_core"]),
    };
    let in_wheels = |folders: &[PathBuf]| {
        let mut roots = Vec::new();
        for wheel in folders.iter().flat_map(|folder| wheels.iter().map(|name| folder.join(name))) {
            let mut found = numbered_folders(&wheel, "cu");
            found.push(if kind == Kind::Nvrtc { wheel.join("cuda_nvrtc") } else { wheel });
            roots.extend(found.into_iter().map(|root| (Origin::PythonEnvironment, root)));
        }
        roots
    };
    let mut roots = if kind == Kind::Nvrtc { in_wheels(pinned_packages()) } else { Vec::new() };
    for &name in variables {
        if let Some(root) = variable(name).filter(|root| root.is_absolute()) {
            // ROCm's wheels keep the runtime beside the folder that `rocm-sdk path` prints.
            let wheel = root.ends_with("_rocm_sdk_devel");
            let sibling = wheel.then(|| root.with_file_name("_rocm_sdk_core"));
            roots.extend([root].into_iter().chain(sibling).map(|it| (Origin::Variable(name), it)));
        }
    }
    roots.extend(in_wheels(&python_packages(search)));
    if let Some(prefix) = variable("CONDA_PREFIX").filter(|prefix| prefix.is_absolute()) {
        let root = if cfg!(windows) { prefix.join("Library") } else { prefix };
        roots.push((Origin::PythonEnvironment, root));
    }
    roots
}

static PINNED_PACKAGES: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// Names the `site-packages` folders with the compilers that this program was installed with.
/// They come before the machine's own, so that every machine makes the same code.
pub fn pin_packages(folders: Vec<PathBuf>) {
    PINNED_PACKAGES.get_or_init(|| folders);
}

pub fn pinned_packages() -> &'static [PathBuf] {
    PINNED_PACKAGES.get().map_or(&[], Vec::as_slice)
}

/// The `site-packages` folders that the application names, then those of the environment.
pub fn python_packages(search: &Search) -> Vec<PathBuf> {
    let prefixes = python_prefixes();
    let active = prefixes.iter().flat_map(|prefix| site_packages(prefix));
    search.site_packages.iter().cloned().chain(active).collect()
}

/// The active Python environment, and the one of the first `python` on `PATH`.
fn python_prefixes() -> Vec<PathBuf> {
    let mut prefixes: Vec<_> =
        ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable).collect();
    let python = if cfg!(windows) { "python.exe" } else { "python3" };
    if let Some(folder) = absolute_folders("PATH").into_iter().find(|it| it.join(python).exists()) {
        let nested = folder.ends_with("bin") || folder.ends_with("Scripts");
        prefixes.push(folder.parent().filter(|_| nested).unwrap_or(&folder).to_owned());
    }
    if cfg!(unix) {
        // Where `pip install` puts packages outside an environment.
        prefixes.extend(variable("HOME").map(|home| home.join(".local")));
        if prefixes.iter().any(|prefix| prefix == Path::new("/usr")) {
            prefixes.push("/usr/local".into());
        }
    }
    prefixes.retain(|prefix| prefix.is_absolute());
    prefixes
}

fn site_packages(prefix: &Path) -> Vec<PathBuf> {
    if cfg!(windows) {
        return vec![prefix.join("Lib").join("site-packages")];
    }
    let versions = numbered_folders(&prefix.join("lib"), "python");
    versions.iter().flat_map(|it| [it.join("site-packages"), it.join("dist-packages")]).collect()
}

/// Where the vendors' installers put things. TheRock's packages add a `core-X.Y` level.
fn default_roots(kind: Kind) -> Vec<PathBuf> {
    let programs = variable("ProgramFiles").unwrap_or_default();
    let numbered = |parent: &str, prefix| numbered_folders(&programs.join(parent), prefix);
    let plain = |folder: &str| vec![PathBuf::from(folder)];
    let mut roots = match (kind, cfg!(windows)) {
        (Kind::CudaDriver, _) => Vec::new(),
        (Kind::Nvrtc, true) => numbered("NVIDIA GPU Computing Toolkit\\CUDA", "v"),
        (Kind::Nvrtc, false) => {
            [plain("/usr/local/cuda"), numbered("/usr/local", "cuda-")].concat()
        }
        (_, true) => [numbered("AMD\\ROCm", "core-"), numbered("AMD\\ROCm", "")].concat(),
        (_, false) => {
            let cores = numbered("/opt/rocm", "core-");
            [plain("/opt/rocm"), plain("/opt/rocm/core"), cores, numbered("/opt", "rocm-")].concat()
        }
    };
    roots.retain(|root| root.is_absolute());
    roots
}

/// The entries named by the prefix and a version, such as `python3.12`, newest first.
fn numbered_folders(parent: &Path, prefix: &str) -> Vec<PathBuf> {
    newest_first(parent, &|name| {
        let name = name.to_ascii_lowercase();
        // Free-threaded Python is `python3.13t`.
        let version = name.strip_prefix(prefix)?.trim_end_matches('t');
        version.split('.').map(|number| number.parse().ok()).collect()
    })
}

/// The library's files in a folder, newest first, each once however many links lead to it.
pub(crate) fn matching_files(folder: &Path, stem: &str) -> Vec<PathBuf> {
    let mut files: Vec<PathBuf> = Vec::new();
    for file in newest_first(folder, &|name| version_in_name(name, stem)) {
        if file.is_file() && !files.iter().any(|earlier| same_file(earlier, &file)) {
            files.push(file);
        }
    }
    files
}

fn newest_first(folder: &Path, version: &dyn Fn(&str) -> Option<Vec<u64>>) -> Vec<PathBuf> {
    let mut found: Vec<(Vec<u64>, PathBuf)> = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if let Some(version) = entry.file_name().to_str().and_then(version) {
            let entry = (version, entry.path());
            found.insert(found.partition_point(|earlier| *earlier > entry), entry);
        }
    }
    found.into_iter().map(|(_, path)| path).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_ordered_as_numbers() {
        let folder = tempfile::tempdir().unwrap();
        let names = if cfg!(windows) {
            ["x_10.dll", "x_9.dll", "x.dll"]
        } else {
            ["x.so.10", "x.so.9", "x.so"]
        };
        for name in names.iter().chain(&["xy.so.11", "xy_11.dll"]) {
            fs::write(folder.path().join(name), "").unwrap();
        }
        assert_eq!(matching_files(folder.path(), "x"), names.map(|it| folder.path().join(it)));
    }

    #[cfg(unix)]
    #[test]
    fn links_to_one_file_count_once() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("x.so.6.3");
        fs::write(&file, "").unwrap();
        std::os::unix::fs::symlink(&file, folder.path().join("x.so.6")).unwrap();
        std::os::unix::fs::symlink("gone", folder.path().join("x.so.7")).unwrap();
        assert_eq!(matching_files(folder.path(), "x"), [file]);
    }
}
