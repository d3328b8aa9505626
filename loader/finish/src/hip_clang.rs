//! AMD code from clang and lld, which need no ROCm.

use crate::compiler::Compiler;
use crate::hiprtc::{CODE_OBJECT_FLAGS, string_after};
use crate::job::Limits;
use crate::process::{Executable, Output, line_with};
use crate::{Error, Job};
use migx_libraries::{Kind, Search, installation_roots, python_packages};
use std::io::{self, Write};

pub(crate) const VARIABLE: &str = "MIGX_HIP_CLANG";

const DEVICE_ONLY: &[&str] =
    &["-nogpuinc", "-nogpulib", "--cuda-device-only", "--no-gpu-bundle-output"];

/// Where ROCm's packages, TheRock and the Windows SDK keep their clang.
const ROCM_CLANGS: &[&str] = &["lib/llvm/bin/clang", "llvm/bin/clang", "bin/clang"];

const STREAMS: &[&str] = &["-x", "hip", "-", "-o", "-"];

/// The first clang that makes a code object for the chip, else why each one does not.
pub(crate) fn find(chip: &str, search: &Search, limits: Limits) -> Result<Compiler, Error> {
    let architecture = format!("--offload-arch={chip}");
    let flags = [&[&*architecture], DEVICE_ONLY, CODE_OBJECT_FLAGS].concat();
    let mut passed_over = String::new();
    for program in candidates(search)? {
        // Even an empty file fails if the chip is unknown or lld is missing.
        match compile_and_link(&program, &[&flags[..], &["-v"]].concat(), "", limits) {
            Ok(output) => {
                let version = line_with(&output.log, "clang version").unwrap_or("an unknown clang");
                let linker = string_after(&output.bytes, "Linker: ");
                let linker = linker.as_deref().unwrap_or("an unknown linker");
                let version = format!("{version}, {linker}");
                return Ok(Compiler::program(program, &version, &flags, compile));
            }
            Err(Error::Failed { tool, log }) => {
                let reason = line_with(&log, "error:").or(log.lines().next()).unwrap_or_default();
                passed_over += &format!("; passed over {tool}: {reason}");
            }
            Err(error) => return Err(error),
        }
    }
    Err(Error::Missing(format!(
        "no clang that compiles for {chip} was found{passed_over}; install a recent clang with \
         lld, or set {VARIABLE} to its path"
    )))
}

fn candidates(search: &Search) -> Result<Vec<Executable>, Error> {
    if let Some(program) = Executable::from_variable(VARIABLE)?.or_else(Executable::pinned) {
        return Ok(vec![program]);
    }
    let roots = installation_roots(Kind::Hiprtc, search);
    let paths = roots.iter().flat_map(|root| ROCM_CLANGS.iter().map(|it| root.join(it)));
    let packaged = Executable::in_packages(&python_packages(search));
    Ok(paths
        .filter_map(|path| Executable::at(&path))
        .chain(Executable::clangs())
        .chain(packaged)
        .collect())
}

fn compile(program: &Executable, job: &Job, arguments: &[&str]) -> Result<Vec<u8>, Error> {
    let object = compile_and_link(program, arguments, job.source, job.limits)?.bytes;
    if !object.starts_with(b"\x7fELF") {
        return Err(Error::failed(&program.name(), "its output is no code object"));
    }
    Ok(object)
}

fn compile_and_link(
    program: &Executable,
    arguments: &[&str],
    source: &str,
    limits: Limits,
) -> Result<Output, Error> {
    let Some(linker) = program.linker_within() else {
        return program.run(&[arguments, STREAMS].concat(), source, limits);
    };
    // Clang would look for a program called lld, so the two steps are taken here.
    let arguments = [arguments, &["-fhip-emit-relocatable"], STREAMS].concat();
    let Output { bytes, log } = program.run(&arguments, source, limits)?;
    let failed = |error: io::Error| Error::failed(&linker.name(), &error.to_string());
    let mut object = tempfile::NamedTempFile::new().map_err(failed)?;
    object.write_all(&bytes).map_err(failed)?;
    let arguments = ["--no-undefined", "-shared", "-o", "-", &object.path().to_string_lossy()];
    Ok(Output { bytes: linker.run(&arguments, "", limits)?.bytes, log })
}
