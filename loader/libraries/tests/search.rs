//! The order of the search, with stand-in libraries. Each search runs in a process of its own,
//! since a loaded library stays loaded.

// Under qemu a program cannot start a copy of itself, and the search is the same on Arm.
#![cfg(target_arch = "x86_64")]

use migx_libraries::{Kind, Library, Search};
use std::ffi::{CStr, OsStr, c_char};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const LIBRARY: &str = if cfg!(windows) { "bin" } else { "lib" };
const SYSTEM_PATH: &str = if cfg!(windows) { "PATH" } else { "LD_LIBRARY_PATH" };
const RUNTIME: &str = if cfg!(windows) { "runtime.dll" } else { "runtime.so" };
const DEPENDENCY: &str = if cfg!(windows) { "amd_comgr_2.dll" } else { "libamd_comgr.so.2" };
const SITE_PACKAGES: &str =
    if cfg!(windows) { "Lib/site-packages" } else { "lib/python3.12/site-packages" };

fn runtime_name(version: u32) -> String {
    if cfg!(windows) {
        format!("amdhip64_{version}.dll")
    } else {
        format!("libamdhip64.so.{version}")
    }
}

#[test]
#[ignore = "the other tests run it as a child process"]
fn child() {
    let mut search = Search::default();
    search.folders.extend(env::var_os("OPTION").map(PathBuf::from));
    if let Some(path) = env::var_os("HOST_LOADS") {
        // SAFETY: the stand-ins have no initialisers.
        let load =
            |path: &Path| std::mem::forget(unsafe { libloading::Library::new(path) }.unwrap());
        load(&Path::new(&path).with_file_name(DEPENDENCY));
        load(path.as_ref());
    }
    let read = |library: &Library, name| {
        // SAFETY: both of the stand-in's functions take nothing and return a static string.
        let text = unsafe {
            CStr::from_ptr(library.function::<extern "C" fn() -> *const c_char>(name)?())
        };
        Ok::<_, String>(text.to_str().unwrap().to_owned())
    };
    let labels =
        |library: &Library| Ok((read(library, c"label")?, read(library, c"imported_label")?));
    match Library::open(Kind::HipRuntime, &search, labels) {
        Ok((library, (own, imported))) => {
            println!("opened [{own}] with [{imported}] through {}", library.origin());
            for other in library.passed_over(&search) {
                println!("passed over {}: {}", other.path.display(), other.reason);
            }
        }
        Err(error) => println!("{error}"),
    }
}

/// A temporary folder with a copy of this program in `program`, and `work` to run it in.
struct Machine {
    root: tempfile::TempDir,
    stand_ins: PathBuf,
}

impl Machine {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        // Wine has no C compiler, so `tests/platforms/windows` builds them outside.
        let stand_ins =
            env::var_os("MIGX_STAND_INS").map_or_else(|| compile(root.path()), PathBuf::from);
        let machine = Self { root, stand_ins };
        for folder in ["program", "work"] {
            fs::create_dir(machine.path(folder)).unwrap();
        }
        // Linux runs no file that is open for writing, as it would be in another test's child.
        let (from, to) = (env::current_exe().unwrap(), machine.path("program/search.exe"));
        if cfg!(windows) {
            fs::copy(from, to).unwrap();
        } else {
            assert!(Command::new("cp").args([from, to]).status().unwrap().success());
        }
        machine
    }

    fn path(&self, name: &str) -> PathBuf {
        name.split('/').fold(self.root.path().to_owned(), |path, part| path.join(part))
    }

    /// Puts a runtime and its dependency in a folder, and returns the runtime's path.
    fn install(&self, folder: &str, version: u32, label: &str) -> PathBuf {
        let folder = self.path(folder);
        fs::create_dir_all(&folder).unwrap();
        for (from, to) in [(RUNTIME, &*runtime_name(version)), (DEPENDENCY, DEPENDENCY)] {
            let mut bytes = fs::read(self.stand_ins.join(from)).unwrap();
            let blank = b"unlabelled stand-in";
            let start = bytes.windows(blank.len()).position(|window| window == blank).unwrap();
            bytes[start..][..=label.len()].copy_from_slice(format!("{label}\0").as_bytes());
            fs::write(folder.join(to), bytes).unwrap();
        }
        folder.join(runtime_name(version))
    }

    fn search(&self, variables: &[(&str, &dyn AsRef<OsStr>)]) -> String {
        let mut command = Command::new(self.path("program/search.exe"));
        command
            .args(["--exact", "child", "--ignored", "--nocapture"])
            .current_dir(self.path("work"));
        for name in
            ["MIGX_HIP_RUNTIME", "HIP_PATH", "ROCM_PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "HOME"]
        {
            command.env_remove(name);
        }
        command.env("PATH", "").env(SYSTEM_PATH, "").envs(variables.iter().copied());
        let output = command.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

fn compile(folder: &Path) -> PathBuf {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stand-ins");
    let build = |source: &str, output: &str, rest: &[&str]| {
        let mut command = Command::new(if cfg!(windows) { "gcc" } else { "cc" });
        command.args(["-shared", "-fPIC", "-o", output]).arg(sources.join(source)).args(rest);
        assert!(command.current_dir(folder).status().expect("a C compiler").success());
    };
    build("dependency.c", DEPENDENCY, &[&format!("-Wl,-soname,{DEPENDENCY}")]);
    build("runtime.c", RUNTIME, &[DEPENDENCY, &format!("-Wl,-soname,{}", runtime_name(6))]);
    folder.to_owned()
}

#[track_caller]
fn assert_opened(report: &str, label: &str) {
    assert!(report.contains(&format!("opened [{label}] with [{label}]")), "{report}");
}

#[test]
fn each_place_beats_the_ones_after_it_whatever_their_versions() {
    let machine = Machine::new();
    let places = [
        ("system".to_owned(), "system", SYSTEM_PATH),
        (format!("venv/{SITE_PACKAGES}/_rocm_sdk_core/{LIBRARY}"), "venv", "VIRTUAL_ENV"),
        (format!("rocm/{LIBRARY}"), "rocm", "ROCM_PATH"),
        (format!("sdk/{LIBRARY}"), "sdk", "HIP_PATH"),
        ("program".to_owned(), "program", "UNUSED"),
        ("variable".to_owned(), "variable", "MIGX_HIP_RUNTIME"),
        ("option".to_owned(), "option", "OPTION"),
    ];
    let values = places.each_ref().map(|(_, root, _)| machine.path(root));
    let mut variables: Vec<(&str, &dyn AsRef<OsStr>)> = Vec::new();
    for (index, (folder, label, variable)) in places.iter().enumerate() {
        machine.install(folder, 20 - index as u32, label);
        variables.push((variable, &values[index]));
        let report = machine.search(&variables);
        assert_opened(&report, label);
        for earlier in 0..index as u32 {
            assert!(report.contains(&format!("{}: ", runtime_name(20 - earlier))), "{report}");
        }
    }
}

#[test]
fn the_working_directory_is_never_searched() {
    let machine = Machine::new();
    machine.install("work", 7, "work");
    machine.install(&format!("work/{LIBRARY}"), 7, "work");
    let list = env::join_paths(["", ".", LIBRARY]).unwrap();
    let report = machine.search(&[(SYSTEM_PATH, &list), ("HIP_PATH", &".")]);
    assert!(report.contains("was not found") && !report.contains("[work]"), "{report}");

    // Nor does a dependency that is missing from the library's own folder come from there.
    let runtime = machine.install("alone", 7, "alone");
    fs::remove_file(machine.path("alone").join(DEPENDENCY)).unwrap();
    let report = machine.search(&[("MIGX_HIP_RUNTIME", &runtime)]);
    assert!(!report.contains("[work]"), "{report}");
}

#[test]
fn the_newest_version_that_loads_wins() {
    let machine = Machine::new();
    machine.install("rocm", 9, "rocm");
    machine.install("rocm", 10, "rocm");
    fs::write(machine.path("rocm").join(runtime_name(11)), "not a library").unwrap();
    let report = machine.search(&[("MIGX_HIP_RUNTIME", &machine.path("rocm"))]);
    assert_opened(&report, "rocm");
    assert!(report.contains(&format!("{}: it comes later", runtime_name(9))), "{report}");
    assert!(report.contains(&format!("{}: ", runtime_name(11))), "{report}");
}

#[test]
fn a_wrong_variable_is_an_error_and_no_reason_to_take_another_copy() {
    let machine = Machine::new();
    machine.install("program", 7, "program");
    let report = machine.search(&[("MIGX_HIP_RUNTIME", &machine.path("missing"))]);
    assert!(report.contains("was not found at MIGX_HIP_RUNTIME="), "{report}");
}

#[test]
fn the_development_wheel_leads_to_the_runtime_wheel() {
    let machine = Machine::new();
    machine.install(&format!("_rocm_sdk_core/{LIBRARY}"), 7, "wheel");
    assert_opened(&machine.search(&[("ROCM_PATH", &machine.path("_rocm_sdk_devel"))]), "wheel");
}

#[test]
fn the_runtime_that_the_host_program_loaded_is_shared() {
    let machine = Machine::new();
    machine.install(&format!("rocm/{LIBRARY}"), 7, "rocm");
    let loaded = machine.install("torch", 6, "torch");
    let variables: [(_, &dyn AsRef<OsStr>); _] =
        [("ROCM_PATH", &machine.path("rocm")), ("HOST_LOADS", &loaded)];
    assert_opened(&machine.search(&variables), "torch");
}

/// It writes to System32, so it runs only in the Wine prefix that `tests/platforms/windows` makes.
#[cfg(windows)]
#[test]
#[ignore = "tests/platforms/windows runs it under Wine"]
fn an_sdk_beats_the_display_drivers_copy_in_system32() {
    assert!(env::var_os("WINEPREFIX").is_some());
    let machine = Machine::new();
    let system = Path::new(&env::var_os("SystemRoot").unwrap()).join("system32");
    let copies = [runtime_name(7), DEPENDENCY.to_owned()];
    machine.install("driver", 7, "system32");
    machine.install("sdk/bin", 7, "sdk");
    for name in &copies {
        fs::copy(machine.path("driver").join(name), system.join(name)).unwrap();
    }
    let path = env::join_paths([system.clone(), machine.path("sdk/bin")]).unwrap();
    let reports = [
        (machine.search(&[]), "system32"),
        (machine.search(&[("HIP_PATH", &machine.path("sdk"))]), "sdk"),
        (machine.search(&[("PATH", &path)]), "sdk"),
    ];
    for name in &copies {
        fs::remove_file(system.join(name)).unwrap();
    }
    for (report, label) in reports {
        assert_opened(&report, label);
    }
}
