//! A compiler's process.

use std::io;
use std::os::windows::process::CommandExt;
use std::path::Path;
use std::process::{self, Command, ExitStatus};

const CREATE_NO_WINDOW: u32 = 0x0800_0000;

pub(crate) struct Child(process::Child);

impl Child {
    pub(crate) fn spawn(program: &Path, set_up: impl FnOnce(&mut Command)) -> io::Result<Self> {
        let mut command = Command::new(program);
        set_up(&mut command);
        command.creation_flags(CREATE_NO_WINDOW).spawn().map(Self)
    }

    pub(crate) fn has_ended(&mut self) -> io::Result<bool> {
        Ok(self.0.try_wait()?.is_some())
    }

    /// How it ended, which Windows never loses.
    pub(crate) fn status(mut self, _log: &mut String) -> io::Result<Option<ExitStatus>> {
        self.0.wait().map(Some)
    }

    pub(crate) fn kill(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
