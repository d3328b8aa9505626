//! Runs the `migx-aot` command.

use crate::tools;
use std::ffi::OsStr;
use std::process::Command;

/// The command under test, with a default cache folder that is not the user's.
pub fn migx_aot() -> Command {
    let name = format!("migx-aot-under-test{}", std::env::consts::EXE_SUFFIX);
    // The scripts in tests/platforms put an emulator in front.
    let other = std::env::var_os("MIGX_TEST_COMMAND");
    let mut command = Command::new(other.unwrap_or(tools::build_folder().join(name).into()));
    command.env("XDG_CACHE_HOME", tools::cache_folder("home"));
    command.env("NO_COLOR", "1").env_remove(crate::DEVICE_VARIABLE);
    command
}

/// Runs the command under test with these arguments.
pub fn run(arguments: &[&dyn AsRef<OsStr>]) -> Outcome {
    migx_aot().args(arguments).outcome()
}

/// How a command ended.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// The command line, to repeat it by hand.
    pub command: String,
    /// `None` if a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub trait CommandExt {
    /// Runs to the end and keeps what was printed.
    fn outcome(&mut self) -> Outcome;
}

impl CommandExt for Command {
    fn outcome(&mut self) -> Outcome {
        let command = format!("{self:?}");
        let output = self.output().unwrap_or_else(|error| panic!("{command}: {error}"));
        Outcome {
            command,
            status: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }
}

impl Outcome {
    pub fn is_success(&self) -> bool {
        self.status == Some(0)
    }

    /// Whether a driver double reported a misuse, which counts even if the command carried on.
    pub fn has_complaint(&self) -> bool {
        self.stderr.contains(migx_double::COMPLAINT)
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert!(self.is_success() && !self.has_complaint(), "{self}");
        self
    }

    /// Asserts exit status 1, with a message that holds each of the phrases.
    #[track_caller]
    pub fn fails_with(self, phrases: &[&str]) -> Self {
        assert!(self.status == Some(1), "expected exit status 1: {self}");
        for phrase in phrases {
            assert!(self.stderr.contains(phrase), "expected {phrase:?} in the message: {self}");
        }
        self
    }

    /// The object that a successful command printed for `--json`.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        assert!(self.is_success(), "{self}");
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { command, status, stdout, stderr } = self;
        match status {
            Some(status) => write!(formatter, "exit status {status}")?,
            None => write!(formatter, "ended by a signal")?,
        }
        write!(formatter, "\n{stderr}{stdout}from: {command}")
    }
}
