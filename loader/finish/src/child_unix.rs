//! A compiler's process, within a host program that may do anything with signals.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{self, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const SHELL: &str = "/bin/sh";

/// Waits for the end of a pipe that only this process holds, and then kills its own group. So no
/// compiler outlives us, whichever signal ends us, and the host needs no handler of ours.
const GUARD_SCRIPT: &str = "read line; kill -s KILL 0";

/// Runs a program, and ends its log with a line that holds the exit status.
const REPORTING_SCRIPT: &str = r#""$0" "$@"; printf '\n%d' $? >&2"#;

/// A host that ignores SIGCHLD, or reaps every child, takes exit statuses away from us.
static STATUSES_GET_LOST: AtomicBool = AtomicBool::new(false);

pub(crate) struct Child {
    process: process::Child,
    /// It leads the compiler's group. A machine without a shell does without it.
    guard: Option<process::Child>,
    reports_status: bool,
    status: Option<ExitStatus>,
}

impl Child {
    pub(crate) fn spawn(program: &Path, set_up: impl FnOnce(&mut Command)) -> io::Result<Self> {
        let reports_status = STATUSES_GET_LOST.load(Relaxed);
        let mut command =
            if reports_status { reporting_command(program) } else { Command::new(program) };
        set_up(&mut command);
        let mut guard = spawn_guard().ok();
        let group = guard.as_ref().map_or(0, |guard| guard.id().cast_signed());
        let process =
            spawn_in_group(&mut command, group).inspect_err(|_| guard.iter_mut().for_each(end))?;
        Ok(Self { process, guard, reports_status, status: None })
    }

    pub(crate) fn has_ended(&mut self) -> io::Result<bool> {
        self.status = match self.process.try_wait() {
            Err(error) if error.raw_os_error() == Some(libc::ECHILD) => return Ok(true),
            other => other?,
        };
        Ok(self.status.is_some())
    }

    /// How it ended. `None` if that was lost, after which children report it in their `log`.
    pub(crate) fn status(self, log: &mut String) -> io::Result<Option<ExitStatus>> {
        if !self.reports_status {
            STATUSES_GET_LOST.fetch_or(self.status.is_none(), Relaxed);
            return Ok(self.status);
        }
        let reported = log
            .rsplit_once('\n')
            .and_then(|(rest, last)| Some((rest.len(), last.parse::<u8>().ok()?)));
        let (length, code) = reported.ok_or_else(|| io::Error::other("it was killed"))?;
        log.truncate(length);
        Ok(Some(ExitStatus::from_raw(i32::from(code) << 8)))
    }

    /// Ends the compiler together with the programs that it started.
    pub(crate) fn kill(&mut self) {
        let group = self.guard.as_ref().unwrap_or(&self.process).id();
        // SAFETY: the call takes no pointer. The compiler is running, so the group is still ours.
        unsafe { libc::killpg(group.cast_signed(), libc::SIGKILL) };
        let _ = self.process.wait();
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.guard.iter_mut().for_each(end);
    }
}

fn end(process: &mut process::Child) {
    if matches!(process.try_wait(), Ok(None)) {
        let _ = process.kill();
        let _ = process.wait();
    }
}

fn spawn_guard() -> io::Result<process::Child> {
    let mut command = Command::new(SHELL);
    command.args(["-c", GUARD_SCRIPT]).env_clear();
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    spawn_in_group(&mut command, 0)
}

/// A `group` of 0 is a new one. Both sides set it, since under an emulator such as qemu, `spawn`
/// returns before the child has.
fn spawn_in_group(command: &mut Command, group: libc::pid_t) -> io::Result<process::Child> {
    let process = command.process_group(group).spawn()?;
    // SAFETY: the call takes no pointer. It fails harmlessly if the child has gone ahead.
    unsafe { libc::setpgid(process.id().cast_signed(), group) };
    Ok(process)
}

fn reporting_command(program: &Path) -> Command {
    let mut command = Command::new(SHELL);
    command.args(["-c", REPORTING_SCRIPT]).arg(program);
    // An ignored signal is inherited, and a compiler waits for its own assembler or linker.
    // SAFETY: `signal` may be called between a fork and an exec, and nothing else is.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            Ok(())
        })
    };
    command
}
