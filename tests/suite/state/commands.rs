//! `--state` on the command line.

use super::models::{concatenating, grouped, merged, recurrent};
use migx_tests::prelude::*;
use serde_json::json;

fn build(model: &Model, flags: &[&str]) -> Built {
    model.build_for(&Device::chosen().one_level(0), flags)
}

/// A prompt of three tokens for [`grouped`], and then single ones.
fn turns(count: usize) -> Vec<Vec<Tensor>> {
    let turn = |turn: usize| {
        let tokens =
            Tensor::uniform(I64, &[1, if turn == 0 { 3 } else { 1 }], 0.0..49.0, turn as u64);
        vec![tokens, Tensor::filled(I64, &[1, 3 + turn], 1.0)]
    };
    (0..count).map(turn).collect()
}

#[test]
fn a_build_says_what_it_paired_and_only_then_needs_version_2() {
    let built = build(&merged(), &["--state", "auto"]);
    let said = &built.outcome.stderr;
    assert!(said.contains("past_key_values.0.decoder=present.0.decoder: appended by copying"));
    assert!(said.contains("past_key_values.0.encoder=present.0.encoder: replaced"), "{said}");

    let inspect = |built: &Built| run(&[&"inspect", &built.bundle, &"--json"]).succeeds().json();
    let report =
        inspect(&build(&concatenating(), &["--state", "past_key_values.*.key=present.*.key"]));
    let pair = json!({"input": "past_key_values.0.key", "output": "present.0.key", "update": "appended in place"});
    assert_eq!(report["state"], json!([pair]));
    assert_eq!(report["inputs"][1]["name"], "past_key_values.0.value");
    assert_eq!(report["format_version"], 2);
    assert_eq!(inspect(&build(&recurrent(), &[]))["format_version"], 1);
}

#[test]
fn pairs_that_cannot_be_are_refused() {
    for (flags, phrase) in [
        ("--state cache=y", "no input has that name"),
        ("--state past_key_values.*=new.*", "there is no output \"new.0.key\""),
        ("--state x=y", "it is float32, not int64"),
        ("--state auto --dim past=1..9", "a state starts empty"),
        ("--state past_key_values.0.key=y --state past_key_values.0.value=y", "another pair"),
    ] {
        concatenating().try_build(&Vec::from_iter(flags.split(' '))).fails_with(&[phrase]);
    }
    networks::convolutional().try_build(&["--state", "auto"]).fails_with(&["knows no pair"]);
    let wrong = recurrent().try_build(&["--state", "a*=b"]);
    assert!(!wrong.is_success() && wrong.stderr.contains("one * on each side"), "{wrong}");
}

#[test]
fn verify_carries_the_state_through_its_sets_of_inputs() {
    let built = build(&grouped(), &["--state", "auto", "--dim", "steps=1..9:1"]);
    let mut command = built.command("verify");
    for (number, inputs) in turns(3).iter().enumerate() {
        let folder = built.folder.join(number.to_string());
        save_inputs(&folder, inputs);
        command.arg("--data").arg(folder);
    }
    let report = command.arg("--json").outcome().succeeds().json();
    assert_eq!(report["runs"][2]["against"], "the interpreter");
}

#[test]
fn perf_times_generation_or_else_first_runs() {
    let perf = |built: &Built, flags: &str| {
        built.command("perf").args(["--json", "--finish", "never"]).args(flags.split(' ')).outcome()
    };
    for model in [grouped(), merged()] {
        let built = build(&model, &["--state", "auto"]);
        let report = perf(&built, "--generate 5 --dim steps=4 --dim batch=2").succeeds().json();
        assert_eq!([&report["batch"], &report["prompt_tokens"], &report["generated"]], [2, 4, 5]);
        assert!(report["step_ms"].as_f64().unwrap() > 0.0);
    }
    let built = build(&recurrent(), &["--state", "auto"]);
    assert_eq!(perf(&built, "-n 3").succeeds().json()["iterations"], 3);
    perf(&built, "--generate 5").fails_with(&["needs a decoder"]);
}

#[test]
fn every_token_replays_one_graph_and_allocates_nothing() {
    let Some(device) = Device::double("sm_80") else { return };
    let built = grouped().build_for(&device, &["--state", "auto"]);
    let [few, many] = [6, 26].map(|count| {
        let log = built.folder.join(format!("calls-{count}"));
        let mut command = built.command("run");
        command.args(["--finish", "never"]).env("MIGX_DOUBLE_LOG", &log);
        built.run_command(&mut command, &turns(count)).succeeds();
        std::fs::read_to_string(log).unwrap()
    });
    let added = |name| many.matches(name).count() - few.matches(name).count();
    let names = ["cuGraphLaunch", "cuGraphInstantiate", "cuLaunchKernel", "cuMemcpyDtoD"];
    assert_eq!(names.map(added), [20, 0, 0, 0]);
    assert_eq!(added("cuMemAlloc"), 0);

    // The nodes were updated before the wait for the run before, so nothing delays a launch.
    let calls = Vec::from_iter(many.lines());
    let last = calls.iter().rposition(|&call| call == "cuGraphLaunch").unwrap();
    let is_update = |call: &&str| call.starts_with("cuGraphExecKernelNodeSetParams");
    let mut since_wait =
        calls[..last].iter().rev().take_while(|call| !call.contains("Synchronize"));
    assert!(is_update(&calls[last + 1]) && !since_wait.any(is_update));
    assert_eq!(calls[last + 1..].iter().find(|call| !is_update(call)), Some(&"cuGraphUpload"));
}
