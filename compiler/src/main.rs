//! The `migx-aot` command.

fn main() -> std::process::ExitCode {
    migx_aot::command_main()
}
