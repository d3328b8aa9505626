//! AMD code from clang and lld, which need no ROCm.

use crate::cc::line_with;
use crate::hiprtc::CODE_OBJECT_FLAGS;
use crate::job::Limits;
use crate::process::Program;
use crate::toolchain::Compiler;
use crate::{Code, Error, Job};
use migx_libraries::{Kind, Search, installation_roots};
use std::path::Path;

pub(crate) const VARIABLE: &str = "MIGX_HIP_CLANG";

const DEVICE_ONLY: &[&str] =
    &["-nogpuinc", "-nogpulib", "--cuda-device-only", "--no-gpu-bundle-output"];

/// Where ROCm's packages, TheRock and the Windows SDK keep their clang.
const ROCM_CLANGS: &[&str] = &["lib/llvm/bin/clang", "llvm/bin/clang", "bin/clang"];

pub(crate) struct HipClang {
    program: Program,
    architecture: String,
    identity: String,
}

impl HipClang {
    /// The first clang that makes a code object for the chip, else why each one does not.
    pub(crate) fn find(chip: &str, search: &Search, limits: Limits) -> Result<Self, Error> {
        let programs: Vec<_> = match Program::from_variable(VARIABLE)? {
            Some(program) => vec![program],
            None => {
                let roots = installation_roots(Kind::Hiprtc, search);
                let paths =
                    roots.iter().flat_map(|root| ROCM_CLANGS.iter().map(|it| root.join(it)));
                paths.filter_map(|path| Program::at(&path)).chain(Program::clangs()).collect()
            }
        };
        let mut passed_over = String::new();
        for program in programs {
            let architecture = format!("--offload-arch={chip}");
            let mut clang = Self { program, architecture, identity: String::new() };
            match clang.probe(limits) {
                Ok(identity) => {
                    clang.identity = identity;
                    return Ok(clang);
                }
                Err(Error::Failed { tool, log }) => {
                    let reason =
                        line_with(&log, "error:").or(log.lines().next()).unwrap_or_default();
                    passed_over += &format!("; passed over {tool}: {reason}");
                }
                Err(error) => return Err(error),
            }
        }
        Err(Error::Missing(format!(
            "no clang that compiles for {chip} was found{passed_over}; install a recent clang \
             with lld, or set {VARIABLE} to its path"
        )))
    }

    /// Compiles an empty file, which fails if the chip is unknown or lld is missing.
    fn probe(&self, limits: Limits) -> Result<String, Error> {
        let arguments = [&self.flags()[..], &["-v", "-x", "hip", "-", "-o", "-"]].concat();
        let log = self.program.run(&arguments, "", limits)?.log;
        let version = line_with(&log, "clang version").unwrap_or("an unknown clang");
        Ok(format!("{version}{}", self.program.extra_options()))
    }
}

impl Compiler for HipClang {
    fn identity(&self) -> &str {
        &self.identity
    }

    fn path(&self) -> &Path {
        &self.program.path
    }

    fn flags(&self) -> Vec<&str> {
        [&[self.architecture.as_str()], DEVICE_ONLY, CODE_OBJECT_FLAGS].concat()
    }

    fn compile(&self, job: &Job, arguments: &[&str]) -> Result<Code, Error> {
        let arguments = [arguments, &["-x", "hip", "-", "-o", "-"]].concat();
        let object = self.program.run(&arguments, job.source, job.limits)?.bytes;
        if !object.starts_with(b"\x7fELF") {
            return Err(Error::failed(&self.program.name(), "its output is no code object"));
        }
        Ok(Code::native(object))
    }
}
