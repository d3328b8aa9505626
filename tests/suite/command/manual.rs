//! The manual's commands and the Makefile sample, run as they are written.

use super::*;
use std::sync::LazyLock;

/// A copy of `samples/digits`, and a command that finds `migx-aot` on its path.
fn sample_and(program: &str) -> (Desk, Command) {
    let desk = Desk::new();
    let sample = tools::repository().join("samples/digits");
    let files = ["model.onnx", "image.npy"].map(String::from);
    let data = ["input_0", "output_0", "output_1"].map(|name| format!("test_data_set_0/{name}.pb"));
    for name in files.iter().chain(&data) {
        desk.write(&format!("digits/{name}"), fs::read(sample.join(name)).unwrap());
    }
    let template = desk.command("");
    std::os::unix::fs::symlink(template.get_program(), desk.0.join("migx-aot")).unwrap();
    let mut command = Command::new(program);
    for (name, value) in template.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command.env("PATH", format!("{}:{}", desk.0.display(), std::env::var("PATH").unwrap()));
    command.current_dir(desk.0.join("digits"));
    (desk, command)
}

fn page(name: &str) -> String {
    fs::read_to_string(tools::repository().join("docs").join(name)).unwrap()
}

/// Blocks marked `sh` are run. Those marked `bash` need a GPU or somebody else's server.
fn run_page(name: &str, variables: &[(&str, &std::path::Path)]) {
    let text = page(name);
    let script: String =
        text.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert!(script.contains("migx-aot "));
    let (_desk, mut shell) = sample_and("sh");
    shell.envs(variables.iter().copied()).args(["-exc", &script]).outcome().succeeds();
}

#[test]
fn the_commands_page_runs() {
    run_page("commands.md", &[]);
}

#[test]
fn the_caching_and_security_pages_run() {
    run_page("caching.md", &[]);
    run_page("security.md", &[]);
}

#[test]
fn the_shipping_page_runs() {
    if tools::program("ssh-keygen").is_some() {
        run_page("shipping.md", &[]);
    }
}

#[test]
fn the_dynamic_shapes_page_runs() {
    run_page("dynamic-shapes.md", &[]);
}

#[test]
fn the_quantization_page_runs() {
    run_page("quantization.md", &[]);
}

#[test]
fn the_migrating_page_runs() {
    let Some(clang) = tools::clang() else { return };
    run_page("migrating.md", &[("MIGX_HIP_CLANG", &clang)]);
}

#[test]
fn every_flag_is_in_the_manual() {
    let manual = ["commands.md", "caching.md", "migrating.md", "shipping.md"].map(page).concat();
    let desk = Desk::new();
    let commands =
        "build,run,verify,perf,inspect,tune,calibrate,link,sign,push,pull,key,cache gc,doctor,ops";
    for command in commands.split(',') {
        let help = desk.run(&format!("{command} --help")).succeeds().stdout;
        let words = help.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-');
        for flag in words.filter(|word| word.starts_with("--")) {
            assert!(
                manual.contains(flag) || ["--help", "--kernels"].contains(&flag),
                "{command} {flag}"
            );
        }
    }
}

pub(super) fn assert_keys_are_documented(value: &Json) {
    static MANUAL: LazyLock<String> = LazyLock::new(|| page("commands.md"));
    value.as_array().into_iter().flatten().for_each(assert_keys_are_documented);
    for (key, value) in value.as_object().into_iter().flatten() {
        assert!(MANUAL.contains(&format!("`{key}`")), "{key}");
        // The keys of these objects are the names of options, tools and inputs.
        if !(value.is_object() && ["options", "tools", "inputs"].contains(&key.as_str())) {
            assert_keys_are_documented(value);
        }
    }
}

#[test]
fn every_json_key_is_in_the_manual() {
    let desk = Desk::new();
    assert_keys_are_documented(&desk.build("--cache-dir cache"));
    for line in [
        "run model.migx",
        "verify model.migx",
        "perf model.migx -n 1 --finish never",
        "inspect model.migx",
        "inspect --diff model.migx model.migx",
        "key model.onnx",
        "cache ls --cache-dir cache",
        "cache verify --cache-dir cache",
        "cache gc --cache-dir cache",
        "doctor",
        "ops",
    ] {
        assert_keys_are_documented(&desk.json(line));
    }
}

/// Runs the sample pipeline in a new checkout with an empty cache. Returns its build's report.
pub(super) fn run_pipeline(remote_cache: &str) -> Option<Json> {
    tools::program("make")?;
    let (desk, mut make) = sample_and("make");
    make.env("MIGX_CACHE_DIR", desk.0.join("cache"))
        .arg("-f")
        .arg(tools::repository().join("samples/pipeline/Makefile"));
    make.args([format!("FLAGS={ONE_TARGET}"), format!("REMOTE_CACHE={remote_cache}")]);
    let first = make.outcome().succeeds();
    assert!(
        first.stdout.contains("against files") && !first.stdout.contains(remote_cache),
        "{first}"
    );
    assert!(!make.outcome().succeeds().stdout.contains("building"));
    serde_json::from_slice(&desk.read("digits/out/digits.json")).unwrap()
}
