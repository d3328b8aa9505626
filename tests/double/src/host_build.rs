//! Compiles GPU kernels, and the runtime that runs them, for the host.

use crate::sources::hash;
use crate::{Chip, cache_folder};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

const COMMON_OPTIONS: &str = "-std=c++17 -fPIC -shared -fuse-ld=lld -ffp-contract=off \
    -fno-strict-aliasing -fno-omit-frame-pointer -fno-math-errno";

/// The instrumentation calls into runtime/memory.cpp for each access. Variables start as NaNs,
/// and conversions to integers saturate, as they do on GPUs.
const KERNEL_OPTIONS: &str = "-w -nostdinc -nostdlib -fvisibility=hidden -fno-exceptions \
    -fno-threadsafe-statics -fsigned-char -gline-tables-only -gdwarf-4 \
    -ftrivial-auto-var-init=pattern -fno-strict-float-cast-overflow \
    -fsanitize=kernel-address,alignment,array-bounds,integer-divide-by-zero \
    -mllvm -asan-instrumentation-with-call-threshold=0 -mllvm -asan-stack=0 -mllvm -asan-globals=0 \
    -mllvm -asan-opt-globals=0 -mllvm -asan-kernel-mem-intrinsic-prefix";

fn emulator_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("emulator")
}

fn files_in(folder: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(emulator_folder().join(folder)).expect("the emulator's sources");
    let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    files.sort();
    files
}

/// Holds all that was built with this version of the emulator.
static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let files = files_in("include").into_iter().chain(files_in("runtime"));
    let mut text = [COMMON_OPTIONS, KERNEL_OPTIONS].concat().into_bytes();
    files.for_each(|file| text.extend(fs::read(file).unwrap_or_default()));
    let folder = cache_folder().join(format!("{:016x}", hash(&text)));
    fs::create_dir_all(&folder).expect("a folder for host builds");
    folder
});

/// Runs the compiler that `prepare` gives, unless this or another process has made `output`.
pub fn build_once(
    output: &Path,
    prepare: impl FnOnce() -> Result<Command, String>,
) -> Result<(), String> {
    if output.exists() {
        return Ok(());
    }
    let lock = File::create(output.with_extension("lock")).map_err(|error| error.to_string())?;
    lock.lock().map_err(|error| error.to_string())?;
    if output.exists() {
        return Ok(());
    }
    let partial = output.with_extension("partial");
    output_of(prepare()?.arg("-o").arg(&partial))?;
    fs::rename(partial, output).map_err(|error| error.to_string())
}

fn output_of(command: &mut Command) -> Result<String, String> {
    let result = command.output().map_err(|error| format!("{command:?}: {error}"))?;
    if !result.status.success() {
        return Err(format!("{command:?} failed:\n{}", String::from_utf8_lossy(&result.stderr)));
    }
    Ok(String::from_utf8_lossy(&result.stdout).into_owned())
}

fn clang() -> Command {
    let mut command = Command::new("clang-22");
    command.args(COMMON_OPTIONS.split_whitespace());
    if cfg!(target_arch = "x86_64") {
        command.arg("-march=x86-64-v3");
    }
    command
}

pub(crate) fn runtime() -> Result<PathBuf, String> {
    let library = FOLDER.join("runtime.so");
    build_once(&library, || {
        let is_source = |file: &PathBuf| file.extension().is_some_and(|it| it == "cpp");
        let mut command = clang();
        command.args(["-O2", "-Wall", "-Wl,-Bsymbolic"]);
        command.args(files_in("runtime").into_iter().filter(is_source)).arg("-lstdc++");
        Ok(command)
    })?;
    Ok(library)
}

pub(crate) fn kernel(
    source: &str,
    name: &str,
    chip: &Chip,
    optimize: bool,
) -> Result<PathBuf, String> {
    let runtime = runtime()?;
    let source = adapt(source);
    let level = if optimize { "-O1" } else { "-O0" };
    let key = hash(format!("{chip:?}{level}{name}{source}").as_bytes());
    let library = FOLDER.join(format!("{key:016x}.so"));
    let (file, code) = (library.with_extension("cpp"), library.with_extension("ll"));
    let clang = || {
        let mut command = clang();
        command.args(KERNEL_OPTIONS.split_whitespace()).arg(level);
        command
    };
    build_once(&library, || {
        fs::write(&file, source).map_err(|error| error.to_string())?;
        let mut front = clang();
        front.args(chip.host_options()).arg(format!("-DEMULATOR_ENTRY={name}"));
        front.arg("-I").arg(emulator_folder().join("include")).arg(&file);
        front.args(["-S", "-emit-llvm", "-Xclang", "-disable-llvm-passes", "-o", "-"]);
        fs::write(&code, check_copies(&output_of(&mut front)?))
            .map_err(|error| error.to_string())?;
        let mut back = clang();
        back.arg(&code).arg(runtime).args(["-lm", "-lgcc"]);
        Ok(back)
    })?;
    let _ = fs::remove_file(code);
    Ok(library)
}

/// Assigning a structure such as a `Packet` is one wide access on a GPU, and clang's own check of
/// alignment passes it over. This adds one before each copy in LLVM's text.
fn check_copies(code: &str) -> String {
    let mut checked = String::new();
    for line in code.lines() {
        if line.contains("call void @llvm.mem") {
            let place = line.split_once(", !dbg ").and_then(|parts| parts.1.split(',').next());
            let place = place.map(|place| format!(", !dbg {place}")).unwrap_or_default();
            for operand in line.split("ptr align ").skip(1) {
                let operand = operand.split(',').next().and_then(|text| text.split_once(" %"));
                if let Some((alignment, pointer)) = operand {
                    checked += &format!(
                        "  call void @emulator_check_alignment(ptr %{pointer}, i64 {alignment}){place}\n"
                    );
                }
            }
        }
        checked += line;
        checked.push('\n');
    }
    checked + "declare void @emulator_check_alignment(ptr captures(none), i64)\n"
}

/// Rewrites what macros cannot reach, and keeps the line numbers.
fn adapt(source: &str) -> String {
    let mut adapted = String::new();
    for line in source.lines() {
        let words = line.trim_start();
        // Unrolling changes nothing but the time that compiling takes.
        let is_dropped =
            words.starts_with("#pragma unroll") || words.starts_with("#define __shared__");
        let line = line.replace("__attribute__((shared))", "__shared__");
        let line = line.replace("__attribute__((always_inline))", "");
        adapted += &if is_dropped {
            String::new()
        } else if words.starts_with("extern") && line.contains("[]") {
            line.replace("__shared__", "")
                .replace(" SHARED ", " ")
                .replace("[]", "[] EMULATOR_DYNAMIC_SHARED")
        } else {
            line.replace("static __shared__", "__shared__").replace("__shared__", "EMULATOR_SHARED")
        };
        adapted.push('\n');
    }
    adapted + "#include \"entry.h\"\n"
}
