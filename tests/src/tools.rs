//! Finds the outside tools that tests use. `tests/run` installs them.

use std::io::Write;
use std::path::{Path, PathBuf};

/// The root of the repository.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The folder of this build's programs, such as `target/debug`.
pub fn build_folder() -> PathBuf {
    let program = std::env::current_exe().unwrap();
    let folder = program.parent().unwrap();
    if folder.ends_with("deps") { folder.parent().unwrap() } else { folder }.to_owned()
}

/// A folder for what is worth keeping between runs of the tests.
pub fn cache_folder(name: &str) -> PathBuf {
    let folder = build_folder().join("test-cache").join(name);
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

/// Says that the test is skipped for want of `tool`. In CI, where all is installed, it fails.
pub fn skip(tool: &str) {
    let in_ci = std::env::var("CI").is_ok_and(|value| value == "true");
    assert!(!in_ci, "{tool} is missing; tests/run installs it");
    say_skipped(&format!("{tool} is missing; tests/run installs it"));
}

/// Unlike [`skip`], it passes in CI, which may lack the hardware that a test needs.
pub fn say_skipped(reason: &str) {
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    // `eprintln!` would be captured, and hidden for a test that passes.
    let _ = writeln!(std::io::stderr(), "SKIPPED {test}: {reason}");
}

fn or_skip(tool: &str, found: Option<PathBuf>) -> Option<PathBuf> {
    if found.is_none() {
        skip(tool);
    }
    found
}

fn installed(path: &str) -> Option<PathBuf> {
    Some(repository().join(".tools").join(path)).filter(|path| path.exists())
}

fn find_program(name: &str) -> Option<PathBuf> {
    let own = ["bin", "venv/bin", "conda/bin", "oras/bin"].into_iter().filter_map(installed);
    let path = std::env::var_os("PATH").unwrap_or_default();
    let system = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
    own.chain(system).map(|folder| folder.join(name)).find(|file| file.is_file())
}

/// A program from `.tools` or `PATH`. Use it as `let Some(..) = .. else { return }`.
pub fn program(name: &str) -> Option<PathBuf> {
    or_skip(name, find_program(name))
}

/// The NVRTC library.
pub fn nvrtc() -> Option<PathBuf> {
    or_skip("NVRTC", find_nvrtc())
}

pub(crate) fn find_nvrtc() -> Option<PathBuf> {
    let versions = std::fs::read_dir(installed("venv/lib")?).ok()?;
    let library = "site-packages/nvidia/cu13/lib/libnvrtc.so.13";
    versions.flatten().map(|python| python.path().join(library)).find(|file| file.exists())
}

/// The hiprtc library.
pub fn hiprtc() -> Option<PathBuf> {
    or_skip("hiprtc", find_hiprtc())
}

/// The hiprtc library of ROCm 6.1, without the libraries that it needs.
pub fn old_hiprtc() -> Option<PathBuf> {
    or_skip("hiprtc 6.1", installed("rocm-6.1/lib/libhiprtc.so.6"))
}

pub(crate) fn find_hiprtc() -> Option<PathBuf> {
    installed("rocm/lib/libhiprtc.so")
}

/// The clang that compiles for AMD GPUs, and compiles GPU kernels for the host.
pub fn clang() -> Option<PathBuf> {
    program("clang-22")
}
