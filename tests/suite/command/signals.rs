//! Compilers that are processes, in a host that ignores signals or is ended by one.

use super::*;
use std::time::Duration;

/// The command, started as a daemon's child is: with SIGCHLD ignored.
fn ignoring_children(desk: &Desk, line: &str) -> Command {
    let mut command = Command::new("env");
    command.arg("--ignore-signal=CHLD").arg(migx_aot().get_program());
    command.args(line.split(' ')).current_dir(&*desk.0);
    command
}

#[test]
fn a_process_that_ignores_sigchld_compiles_and_sees_failures() {
    let desk = Desk::new();
    let line = format!("build model.onnx {ONE_TARGET} --no-cache --json");
    let report = ignoring_children(&desk, &line).outcome().json();
    assert_eq!(report["digest"], desk.build("--no-cache")["digest"]);

    // Its output is sound, so only the status tells.
    let failing = script(&desk, "cc \"$@\"; case $* in *' -x c '*) echo oops >&2; exit 3; esac");
    let outcome = ignoring_children(&desk, &line).env("MIGX_CC", failing).outcome();
    outcome.fails_with(&["exit status: 3", "oops"]);

    let Some(clang) = tools::clang() else { return };
    let line = "build model.onnx --target hip:gfx942 --no-cache";
    ignoring_children(&desk, line).env("MIGX_HIP_CLANG", clang).outcome().succeeds();
}

#[track_caller]
fn wait_until(condition: impl Fn() -> bool) {
    let mut attempts = 0..3000;
    while !condition() {
        attempts.next().expect("it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn a_hung_compiler_and_its_children_end_with_the_build() {
    for signal in ["TERM", "HUP", "KILL"] {
        let desk = Desk::new();
        let hanging = script(&desk, "sleep 60 & echo $$ $! > ids.new; mv ids.new ids; wait");
        let mut command = desk.command(&format!("build model.onnx {ONE_TARGET} --no-cache"));
        let mut build = command.env("MIGX_CC", hanging).spawn().unwrap();
        wait_until(|| desk.0.join("ids").exists());
        let line = format!("kill -s {signal} {}", build.id());
        Command::new("sh").args(["-c", &line]).outcome().succeeds();
        build.wait().unwrap();
        for id in String::from_utf8(desk.read("ids")).unwrap().split_whitespace() {
            // A process that has ended has no command line, even before it is reaped.
            wait_until(|| fs::read(format!("/proc/{id}/cmdline")).unwrap_or_default().is_empty());
        }
    }
}
