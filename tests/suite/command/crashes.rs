//! A command that is killed, or runs out of space, as it changes the file system.

use super::*;

/// Calls `judge` with the outcome of each faulty build, and whether it replaced the output.
fn at_every_change(fault: &str, variables: &[(&str, &str)], judge: impl Fn(&Outcome, bool)) {
    let desk = Desk::new();
    let shim = desk.0.join("file_faults.so");
    let source = tools::repository().join("tests/programs/file_faults.c");
    Command::new("cc")
        .args(["-shared", "-fPIC", "-o"])
        .arg(&shim)
        .arg(source)
        .arg("-ldl")
        .outcome()
        .succeeds();
    desk.build("");
    let expected = desk.read("model.migx");
    let line = format!("build model.onnx {ONE_TARGET} --cache-dir cache --jobs 1");
    // From an empty cache, and from one that has the bundle.
    for is_warm in [false, true] {
        for change in 1.. {
            desk.write("model.migx", "earlier");
            if !is_warm {
                let _ = fs::remove_dir_all(desk.0.join("cache"));
            }
            let mut command = desk.command(&line);
            command.env("LD_PRELOAD", &shim).env("TMPDIR", &*desk.0).env("FAULT_MARK", "mark");
            let outcome =
                command.env(fault, change.to_string()).envs(variables.iter().copied()).outcome();
            if fs::remove_dir(desk.0.join("mark")).is_err() {
                assert!(change > 4, "the faults are not reaching the command: {outcome}");
                break;
            }
            let output = desk.read("model.migx");
            assert!(output == expected || output == b"earlier", "a damaged output: {outcome}");
            judge(&outcome, output == expected);
            desk.run("cache verify --cache-dir cache").succeeds();
        }
    }
    assert_eq!(desk.build("--cache-dir cache")["cache"], "hit");
    assert!(desk.read("model.migx") == expected);
}

#[test]
fn a_killed_build_leaves_no_bad_entry_or_output() {
    at_every_change("KILL_AT", &[], |outcome, _| assert_eq!(outcome.status, None));
}

#[test]
fn nor_does_it_where_temporary_files_have_names() {
    at_every_change("KILL_AT", &[("NO_TMPFILE", "1")], |outcome, _| {
        assert_eq!(outcome.status, None)
    });
}

#[test]
fn a_full_disk_fails_the_build_only_if_the_output_is_on_it() {
    at_every_change("FULL_AT", &[], |outcome, is_replaced| {
        assert_eq!(outcome.status, Some(i32::from(!is_replaced)), "{outcome}");
        assert!(outcome.stderr.contains("No space left"), "{outcome}");
    });
}

#[test]
fn a_killed_run_of_a_model_leaves_no_temporary_bundle() {
    let desk = Desk::new();
    fs::create_dir(desk.0.join("temporary")).unwrap();
    let compiler =
        script(&desk, "case $* in *' -x c '*) kill -KILL $PPID; exit 1; esac; exec cc \"$@\"");
    let mut command = desk.command("run model.onnx --no-cache");
    let outcome =
        command.env("MIGX_CC", compiler).env("TMPDIR", desk.0.join("temporary")).outcome();
    assert!(outcome.status.is_none() && desk.files("temporary").is_empty(), "{outcome}");
}
