//! CPU code from gcc or clang.

use crate::job::Limits;
use crate::process::Program;
use crate::toolchain::Compiler;
use crate::{Code, Error, Job, flatten};
use migx_format::CpuLevel;
use std::path::Path;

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
    "-mtune=generic",
    "-Werror=implicit-function-declaration",
    "-pipe",
];

/// The same code runs on Windows, which has no red zone and grows a stack one page at a time.
const X86: &[&str] = &["-mno-red-zone", "-fstack-clash-protection", "-fcf-protection=none"];
const AARCH64: &[&str] = &["-mno-outline-atomics", "-mbranch-protection=none"];

pub(crate) struct Cc {
    program: Program,
    identity: String,
    flags: Vec<&'static str>,
}

impl Cc {
    pub(crate) fn find(level: CpuLevel, limits: Limits) -> Result<Self, Error> {
        let arm = level == CpuLevel::Aarch64;
        let (architecture, cross) = if arm {
            ("aarch64", "aarch64-linux-gnu-gcc")
        } else {
            ("x86_64", "x86_64-linux-gnu-gcc")
        };
        let chosen = match Program::from_variable("MIGX_CC")? {
            Some(program) => Some(program),
            None => Program::from_variable("CC")?,
        };
        let usual = ["cc", "gcc", cross].into_iter().filter_map(Program::on_path);
        let mut passed_over = String::new();
        for program in chosen.into_iter().chain(usual).chain(Program::clangs()) {
            let description = program.run(&["-v"], "", limits)?.log;
            let clang = description.contains("clang version");
            let triple = line_with(&description, "Target: ").unwrap_or_default();
            if clang || (triple.contains(architecture) && triple.contains("linux")) {
                return Self::new(program, level, clang, &description, limits);
            }
            let triple = triple.strip_prefix("Target: ").unwrap_or("an unknown machine");
            passed_over += &format!(" ({} compiles for {triple})", program.name());
        }
        let advice = match (cfg!(windows), architecture == std::env::consts::ARCH) {
            (true, _) => "clang".to_owned(),
            (false, true) => "gcc or clang".to_owned(),
            (false, false) => format!("{cross} or clang"),
        };
        Err(Error::Missing(format!(
            "no C compiler (cc) for {architecture} was found on PATH{passed_over}; install \
             {advice}, or set MIGX_CC to its path"
        )))
    }

    fn new(
        program: Program,
        level: CpuLevel,
        clang: bool,
        description: &str,
        limits: Limits,
    ) -> Result<Self, Error> {
        let arm = level == CpuLevel::Aarch64;
        let mut flags =
            [FREESTANDING, level_flags(level), if arm { AARCH64 } else { X86 }].concat();
        let mut identity =
            line_with(description, if clang { "clang version" } else { "gcc version" })
                .unwrap_or("an unknown C compiler")
                .to_owned();
        if clang {
            flags.push(if arm {
                "--target=aarch64-linux-gnu"
            } else {
                "--target=x86_64-linux-gnu"
            });
            flags.extend(["-o", "-"]);
        } else {
            if arm {
                // Scheduling before register allocation makes gcc spill a GEMM's accumulators.
                flags.push("-fno-schedule-insns");
            }
            // The assembler seeks in its output, so it takes no `-`.
            flags.extend(["-o", "/dev/fd/1"]);
            let arguments = ["-v", "-c", "-x", "assembler", "-", "-o", "/dev/fd/1"];
            let log = program.run(&arguments, "", limits)?.log;
            let assembler = line_with(&log, "GNU assembler version").unwrap_or_default();
            if let Some(version) = assembler.split_whitespace().nth(3) {
                identity += &format!(", GNU as {version}");
            }
        }
        identity += &program.extra_options();
        Ok(Self { program, identity, flags })
    }
}

fn level_flags(level: CpuLevel) -> &'static [&'static str] {
    match level {
        CpuLevel::X86V2 => &["-march=x86-64-v2"],
        CpuLevel::X86V3 => &["-march=x86-64-v3"],
        CpuLevel::X86V3Vnni => &["-march=x86-64-v3", "-mavxvnni"],
        CpuLevel::X86V4 => &["-march=x86-64-v4", "-mprefer-vector-width=512"],
        CpuLevel::X86V4Vnni => &["-march=x86-64-v4", "-mprefer-vector-width=512", "-mavx512vnni"],
        CpuLevel::Aarch64 => &["-march=armv8-a"],
    }
}

pub(crate) fn line_with<'a>(text: &'a str, phrase: &str) -> Option<&'a str> {
    text.lines().find(|line| line.contains(phrase)).map(str::trim)
}

impl Compiler for Cc {
    fn identity(&self) -> &str {
        &self.identity
    }

    fn path(&self) -> &Path {
        &self.program.path
    }

    fn flags(&self) -> Vec<&str> {
        self.flags.clone()
    }

    fn compile(&self, job: &Job, arguments: &[&str]) -> Result<Code, Error> {
        let arguments = [arguments, &["-c", "-x", "c", "-"]].concat();
        let object = self.program.run(&arguments, job.source, job.limits)?.bytes;
        let blob = flatten::flatten(&object, job.entry);
        blob.map(Code::native).map_err(|reason| Error::failed(&self.program.name(), &reason))
    }
}
