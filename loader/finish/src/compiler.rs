//! What the four kinds of compiler have in common, once one has been found.

use crate::process::Executable;
use crate::{Code, Error, Job};
use migx_libraries::Library;
use std::path::PathBuf;

/// Compiles a job with a program and its flags.
type RunExecutable = fn(&Executable, &Job, &[&str]) -> Result<Vec<u8>, Error>;

/// Takes a job, and the flags followed by the job's options.
type Compile = dyn Fn(&Job, &[&str]) -> Result<Code, Error> + Send + Sync;

pub(crate) struct Compiler {
    pub(crate) identity: String,
    pub(crate) path: PathBuf,
    pub(crate) library: Option<Library>,
    pub(crate) least_driver: u32,
    /// The options that name the chip, and those that only this compiler knows.
    pub(crate) flags: Vec<String>,
    pub(crate) compile: Box<Compile>,
}

impl Compiler {
    pub(crate) fn library(
        library: Library,
        identity: String,
        flags: &[&str],
        compile: Box<Compile>,
    ) -> Self {
        let path = library.path().to_owned();
        let flags = owned(flags);
        Self { identity, path, library: Some(library), least_driver: 0, flags, compile }
    }

    pub(crate) fn program(
        program: Executable,
        version: &str,
        flags: &[&str],
        compile: RunExecutable,
    ) -> Self {
        Self {
            identity: format!("{version}{}", program.extra_options()),
            path: program.path.clone(),
            library: None,
            least_driver: 0,
            flags: owned(flags),
            compile: Box::new(move |job, arguments| {
                compile(&program, job, arguments).map(Code::native)
            }),
        }
    }
}

pub(crate) fn owned(options: &[&str]) -> Vec<String> {
    options.iter().map(|&option| option.to_owned()).collect()
}
