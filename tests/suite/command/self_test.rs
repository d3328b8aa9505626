//! `doctor --test`.

use super::*;

fn checks_of(report: &Json) -> &[Json] {
    report["tests"][0]["checks"].as_array().unwrap()
}

#[test]
fn the_cpu_passes_and_is_measured() {
    let report = Desk::new().json("doctor --test --device cpu");
    assert!(checks_of(&report).iter().all(|check| check["rms_error"].is_number()));
    let speeds = report["tests"][0]["speeds"].as_array().unwrap();
    assert!(speeds.len() == 2 && speeds.iter().all(|speed| speed["rate"].as_f64() > Some(0.0)));
    super::manual::assert_keys_are_documented(&report);
}

#[test]
fn a_spoiled_kernel_is_caught_and_named() {
    let desk = Desk::new();
    // A depthwise convolution then leaves out its last tap.
    let spoil = "sed 's/tap < TAPS; tap++) {/tap + 1 < TAPS; tap++) {/' | cc \"$@\"";
    let mut command = desk.command("doctor --test --device cpu --no-speeds");
    let outcome = command.env("MIGX_CC", script(&desk, spoil)).outcome();
    let failed = Vec::from_iter(outcome.stdout.lines().filter(|line| line.contains("FAILED")));
    assert!(
        failed.len() == 2 && failed.iter().all(|line| line.contains("depthwise")),
        "{failed:?}"
    );
    outcome.fails_with(&["2 checks failed"]);
}

/// These are the chips that lack a matrix instruction which the others have.
fn check_gpu(chip: &str) {
    let Some(device) = Device::gpu(chip) else { return };
    let mut command = device.command();
    command.args(["doctor", "--test", "--no-speeds", "--json", "--device", device.kind()]);
    let report = command.outcome().json();
    let ran = checks_of(&report).iter().flat_map(|check| check["kernels"].as_array().unwrap());
    let ran = Vec::from_iter(ran.map(|kind| kind.as_str().unwrap()));
    for kind in ["matmul", "convolution", "depthwise", "few_rows", "quantized_rows", "attention"] {
        assert!(ran.contains(&kind), "no {kind} among {ran:?}");
    }
}

#[test]
fn turing_passes() {
    check_gpu("sm_75");
}

#[test]
fn the_first_cdna_passes() {
    check_gpu("gfx908");
}

#[test]
fn rdna_2_passes() {
    check_gpu("gfx1030");
}
