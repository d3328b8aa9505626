//! Runs a program in an environment in which it finds the device that `MIGX_TEST_DEVICE` names.

use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let mut words = std::env::args_os().skip(1);
    let mut command = Command::new(words.next().expect("usage: with-test-device PROGRAM ..."));
    command.args(words).envs(migx_tests::Device::chosen().environment());
    command.env("MIGX_DOUBLE_CACHE", migx_double::cache_folder());
    let status = command.status().expect("the program starts");
    if status.success() {
        return ExitCode::SUCCESS;
    }
    eprintln!("{:?} ended with {status}", command.get_program());
    ExitCode::FAILURE
}
