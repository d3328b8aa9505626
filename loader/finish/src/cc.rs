//! CPU code from gcc or clang.

use crate::compiler::Compiler;
use crate::job::Limits;
use crate::process::{Executable, line_with};
use crate::{Error, flatten, webassembly};
use migx_format::{Architecture, CpuLevel};
use migx_libraries::{Search, python_packages};

/// Code that needs no C library, start-up code or unwinder, whatever a distribution's defaults.
const FREESTANDING: &[&str] = &[
    "-fPIC",
    "-ffreestanding",
    "-nostdinc",
    "-fvisibility=hidden",
    "-ffunction-sections",
    "-fdata-sections",
    "-fno-stack-protector",
    "-fno-asynchronous-unwind-tables",
    "-fno-unwind-tables",
    "-fno-ident",
    "-fno-jump-tables",
    "-fomit-frame-pointer",
    "-Werror=implicit-function-declaration",
    "-pipe",
];

/// The same code runs on Windows, which has no red zone and grows a stack one page at a time.
const X86: &[&str] =
    &["-mtune=generic", "-mno-red-zone", "-fstack-clash-protection", "-fcf-protection=none"];
/// macOS, Android and Windows keep x18 for themselves.
const AARCH64: &[&str] =
    &["-mtune=generic", "-ffixed-x18", "-mno-outline-atomics", "-mbranch-protection=none"];
/// What every engine with SIMD has, whatever a later clang's defaults.
const WASM32: &[&str] = &[
    "-mcpu=mvp",
    "-msimd128",
    "-mbulk-memory",
    "-mmutable-globals",
    "-mnontrapping-fptoint",
    "-msign-ext",
];

pub(crate) fn find(level: CpuLevel, search: &Search, limits: Limits) -> Result<Compiler, Error> {
    let architecture = match level.architecture() {
        Architecture::X86 => "x86_64",
        other => other.name(),
    };
    let is_webassembly = level.architecture() == Architecture::Wasm32;
    let cross = format!("{architecture}-linux-gnu-gcc");
    let chosen = match Executable::from_variable("MIGX_CC")?.or_else(Executable::pinned) {
        // On Windows, CC is mostly MSVC, which cannot compile the kernels.
        None if cfg!(unix) => Executable::from_variable("CC")?,
        chosen => chosen,
    };
    let usual = ["cc", "gcc", &cross].into_iter().filter_map(Executable::on_path);
    let packaged = Executable::in_packages(&python_packages(search));
    let mut passed_over = String::new();
    for program in chosen.into_iter().chain(usual).chain(Executable::clangs()).chain(packaged) {
        let description = program.run(&["-v"], "", limits)?.log;
        if let Some(version) = line_with(&description, "clang version") {
            // Only for Emscripten's triple does every clang make position-independent WebAssembly.
            let system = if is_webassembly { "unknown-emscripten" } else { "linux-gnu" };
            let target = format!("--target={architecture}-{system}");
            return Ok(compiler(program, version, level, &[&target, "-o", "-"]));
        }
        let triple = line_with(&description, "Target: ").unwrap_or_default();
        if triple.contains(architecture) && triple.contains("linux") {
            return gcc(program, &description, level, limits);
        }
        let triple = triple.strip_prefix("Target: ").unwrap_or("an unknown machine");
        passed_over += &format!(" ({} compiles for {triple})", program.name());
    }
    let advice = match (cfg!(windows) || is_webassembly, architecture == std::env::consts::ARCH) {
        (true, _) => "clang".to_owned(),
        (false, true) => "gcc or clang".to_owned(),
        (false, false) => format!("{cross} or clang"),
    };
    Err(Error::Missing(format!(
        "no C compiler (cc) for {architecture} was found on PATH{passed_over}; install {advice}, \
         or set MIGX_CC to its path"
    )))
}

fn gcc(
    program: Executable,
    description: &str,
    level: CpuLevel,
    limits: Limits,
) -> Result<Compiler, Error> {
    // The assembler seeks in its output, so it takes no `-`.
    let mut flags = vec!["-o", "/dev/fd/1"];
    // Its version bears on the bytes too.
    let arguments = [&flags[..], &["-v", "-c", "-x", "assembler", "-"]].concat();
    let log = program.run(&arguments, "", limits)?.log;
    let assembler = line_with(&log, "GNU assembler version").unwrap_or_default();
    let mut version = line_with(description, "gcc version").unwrap_or("an unknown gcc").to_owned();
    if let Some(number) = assembler.split_whitespace().nth(3) {
        version += &format!(", GNU as {number}");
    }
    // Threading turns chains of selections into branches, which vectorise poorly.
    flags.push("-fno-thread-jumps");
    if level.architecture() == Architecture::Aarch64 {
        // Scheduling before register allocation makes gcc spill a GEMM's accumulators.
        flags.push("-fno-schedule-insns");
    }
    Ok(compiler(program, &version, level, &flags))
}

fn compiler(program: Executable, version: &str, level: CpuLevel, own_flags: &[&str]) -> Compiler {
    let machine = match level.architecture() {
        Architecture::X86 => X86,
        Architecture::Aarch64 => AARCH64,
        Architecture::Wasm32 => WASM32,
    };
    let flags = [FREESTANDING, level_flags(level), machine, own_flags].concat();
    Compiler::program(program, version, &flags, |program, job, arguments| {
        let arguments = [arguments, &["-c", "-x", "c", "-"]].concat();
        let object = program.run(&arguments, job.source, job.limits)?.bytes;
        let linked = match arguments.contains(&WASM32[0]) {
            true => webassembly::link(&object),
            false => flatten::flatten(&object, job.entry),
        };
        linked.map_err(|reason| Error::failed(&program.name(), &reason))
    })
}

fn level_flags(level: CpuLevel) -> &'static [&'static str] {
    match level {
        CpuLevel::X86V2 => &["-march=x86-64-v2"],
        CpuLevel::X86V3 => &["-march=x86-64-v3"],
        CpuLevel::X86V3Vnni => &["-march=x86-64-v3", "-mavxvnni"],
        CpuLevel::X86V4 => &["-march=x86-64-v4", "-mprefer-vector-width=512"],
        // Only inline assembly has the later instructions, and it needs no flag.
        CpuLevel::X86V4Vnni | CpuLevel::X86V4Bf16 | CpuLevel::X86V4Amx => {
            &["-march=x86-64-v4", "-mprefer-vector-width=512", "-mavx512vnni"]
        }
        CpuLevel::Aarch64 => &["-march=armv8-a"],
        CpuLevel::Aarch64Dot => &["-march=armv8.2-a+dotprod"],
        CpuLevel::Aarch64I8mm => &["-march=armv8.2-a+dotprod+i8mm"],
        CpuLevel::Wasm32 => &[],
        CpuLevel::Wasm32Relaxed => &["-mrelaxed-simd"],
    }
}
