//! The `migx-aot` command, for the tests. With `MIGX_TEST_DEVICE` set, it finds that device.

fn main() -> std::process::ExitCode {
    if std::env::var_os(migx_tests::DEVICE_VARIABLE).is_some() {
        for (name, value) in migx_tests::Device::chosen().environment() {
            // SAFETY: no other thread has started.
            unsafe { std::env::set_var(name, value) };
        }
    }
    migx_aot::command_main()
}
