//! Finds and runs compilers that are programs.

use crate::child::Child;
use crate::job::Limits;
use crate::{Error, exit};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, thread};

/// Variables through which gcc or clang would take further options or write further files.
const IGNORED_VARIABLES: &[&str] = &[
    "CCC_OVERRIDE_OPTIONS",
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "DEPENDENCIES_OUTPUT",
    "GCC_COMPARE_DEBUG",
    "SUNPRO_DEPENDENCIES",
];

/// A compiler's command, with any arguments that came with it, as in `CC="ccache gcc"`.
#[derive(Clone, Debug)]
pub(crate) struct Executable {
    pub(crate) path: PathBuf,
    arguments: Vec<String>,
}

pub(crate) struct Output {
    pub(crate) bytes: Vec<u8>,
    pub(crate) log: String,
}

impl Executable {
    pub(crate) fn at(path: &Path) -> Option<Self> {
        let mut with_suffix = path.as_os_str().to_owned();
        with_suffix.push(env::consts::EXE_SUFFIX);
        let path = [with_suffix.into(), path.to_owned()].into_iter().find(|it| is_program(it))?;
        let mut program = Self { path: std::path::absolute(path).ok()?, arguments: Vec::new() };
        program.arguments.extend(program.is_zig().then(|| "clang".to_owned()));
        Some(program)
    }

    /// Zig holds a whole clang and lld, as its commands `clang` and `ld.lld`.
    fn is_zig(&self) -> bool {
        self.path.file_stem().is_some_and(|name| name == "zig")
    }

    /// The lld that is part of this same program, if there is one.
    pub(crate) fn linker_within(&self) -> Option<Self> {
        self.is_zig().then(|| Self { path: self.path.clone(), arguments: vec!["ld.lld".into()] })
    }

    /// The clang of the first `ziglang` package in these `site-packages` folders.
    pub(crate) fn in_packages(folders: &[PathBuf]) -> Option<Self> {
        folders.iter().find_map(|folder| Self::at(&folder.join("ziglang").join("zig")))
    }

    /// The clang that the compiler's wheel was installed with.
    pub(crate) fn pinned() -> Option<Self> {
        Self::in_packages(migx_libraries::pinned_packages())
    }

    /// The first program of this name on `PATH`, never one in the working directory.
    pub(crate) fn on_path(name: &str) -> Option<Self> {
        let list = env::var_os("PATH")?;
        let mut folders = env::split_paths(&list).filter(|folder| folder.is_absolute());
        folders.find_map(|folder| Self::at(&folder.join(name)))
    }

    /// The program that a variable names, if it is set.
    pub(crate) fn from_variable(variable: &str) -> Result<Option<Self>, Error> {
        let value = env::var_os(variable).unwrap_or_default();
        let text = value.to_string_lossy();
        let mut words = text.split_whitespace();
        let Some(first) = words.next() else { return Ok(None) };
        let locate = |name: &Path| match name.to_str() {
            Some(bare) if name.components().count() == 1 => Self::on_path(bare),
            _ => Self::at(name),
        };
        let arguments = words.map(str::to_owned).collect();
        let program =
            locate(value.as_ref()).or_else(|| Some(Self { arguments, ..locate(first.as_ref())? }));
        program.map(Some).ok_or_else(|| {
            Error::Missing(format!(
                "the compiler {variable}={text} was not found; correct or unset {variable}"
            ))
        })
    }

    /// `clang`, then `clang-22` and its like, newest first.
    pub(crate) fn clangs() -> impl Iterator<Item = Self> {
        let numbered = (12..=40).rev().map(|version| format!("clang-{version}"));
        ["clang".to_owned()].into_iter().chain(numbered).filter_map(|name| Self::on_path(&name))
    }

    pub(crate) fn name(&self) -> String {
        self.path.display().to_string()
    }

    /// The options that came with the command, which bear on the code as its version does.
    pub(crate) fn extra_options(&self) -> String {
        let options = self.arguments.iter().filter(|argument| argument.starts_with('-'));
        options.flat_map(|option| [" ", option]).collect()
    }

    /// Runs it with `input` as standard input. Its streams are files without names, so nothing
    /// is left behind however this process ends, and no pipe can fill.
    pub(crate) fn run(
        &self,
        arguments: &[&str],
        input: &str,
        limits: Limits,
    ) -> Result<Output, Error> {
        let name = self.name();
        let failed = |error: io::Error| Error::failed(&name, &error.to_string());
        let start = Instant::now();
        limits.check(&name, start)?;
        // An exit cancels the compiler and waits for that, so none outlives the process.
        let _delay = exit::Delay::new().ok_or(Error::Cancelled)?;
        let (mut child, output, log) = self.spawn(arguments, input).map_err(failed)?;
        while !child.has_ended().map_err(failed)? {
            limits.check(&name, start).inspect_err(|_| child.kill())?;
            let pause = start.elapsed() / 32;
            thread::sleep(pause.clamp(Duration::from_micros(500), Duration::from_millis(5)));
        }
        let mut log = String::from_utf8_lossy(&contents(log).map_err(failed)?).into_owned();
        match child.status(&mut log).map_err(failed)? {
            // It was lost, and will not be again.
            None => self.run(arguments, input, limits),
            Some(status) if status.success() => {
                Ok(Output { bytes: contents(output).map_err(failed)?, log })
            }
            Some(status) => Err(Error::failed(&name, &format!("{status}\n{log}"))),
        }
    }

    fn spawn(&self, arguments: &[&str], input: &str) -> io::Result<(Child, File, File)> {
        let (mut source, output, log) = (unnamed_file()?, unnamed_file()?, unnamed_file()?);
        source.write_all(input.as_bytes())?;
        source.rewind()?;
        let stdout = output.try_clone()?;
        let stderr = log.try_clone()?;
        let child = Child::spawn(&self.path, |command| {
            command.args(&self.arguments).args(arguments).env("LC_ALL", "C");
            for variable in IGNORED_VARIABLES {
                command.env_remove(variable);
            }
            command.stdin(source).stdout(stdout).stderr(stderr);
        })?;
        Ok((child, output, log))
    }
}

pub(crate) fn line_with<'a>(log: &'a str, phrase: &str) -> Option<&'a str> {
    log.lines().find(|line| line.contains(phrase)).map(str::trim)
}

fn is_program(path: &Path) -> bool {
    let Ok(metadata) = path.metadata() else { return false };
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&metadata) & 0o111 == 0 {
        return false;
    }
    metadata.is_file()
}

fn unnamed_file() -> io::Result<File> {
    // A file in memory also serves containers that have no writable folder.
    #[cfg(target_os = "linux")]
    {
        // SAFETY: the name ends in a zero.
        let descriptor = unsafe { libc::memfd_create(c"migx".as_ptr(), libc::MFD_CLOEXEC) };
        if descriptor >= 0 {
            // SAFETY: the descriptor is new, so nothing else owns it.
            return Ok(unsafe { std::os::fd::FromRawFd::from_raw_fd(descriptor) });
        }
    }
    tempfile::tempfile()
}

fn contents(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;
    use std::sync::atomic::{AtomicBool, Ordering};

    fn shell(script: &str, limits: Limits) -> Result<Output, Error> {
        Executable::on_path("sh").unwrap().run(&["-c", script], "input", limits)
    }

    #[test]
    fn streams_are_passed_and_failures_keep_their_log() {
        let output = shell("cat; echo note >&2", Limits::default()).unwrap();
        assert_eq!((&output.bytes[..], &*output.log), (&b"input"[..], "note\n"));
        let error = shell("echo broken >&2; exit 3", Limits::default()).err().unwrap();
        assert!(error.to_string().contains("3\nbroken"), "{error}");
    }

    #[test]
    fn a_hung_compiler_times_out() {
        let limits = Limits { timeout: Duration::from_millis(50), cancelled: None };
        assert!(matches!(shell("sleep 600", limits), Err(Error::TimedOut { .. })));
    }

    #[test]
    fn a_running_compiler_can_be_cancelled() {
        let flag = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(Duration::from_millis(30));
                flag.store(true, Ordering::Relaxed);
            });
            let limits = Limits { cancelled: Some(&flag), ..Limits::default() };
            assert!(matches!(shell("sleep 600", limits), Err(Error::Cancelled)));
        });
    }
}
