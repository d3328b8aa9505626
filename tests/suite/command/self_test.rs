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
    // Both depthwise kernels then leave out their last tap. The processor decides which takes bytes.
    let spoil = "sed -e 's/tap < TAPS; tap++) {/tap + 1 < TAPS; tap++) {/' \
        -e 's/step < TAPS_X/step + 1 < TAPS_X/' | cc \"$@\"";
    let mut command = desk.command("doctor --test --device cpu --no-speeds");
    let outcome = command.env("MIGX_CC", script(&desk, spoil)).outcome();
    let failed = Vec::from_iter(outcome.stdout.lines().filter(|line| line.contains("FAILED")));
    assert!(
        failed.len() == 4 && failed.iter().all(|line| line.contains("depthwise")),
        "{failed:?}"
    );
    outcome.fails_with(&["4 checks failed"]);
}

fn check_gpu(device: &Device, kinds: &[&str]) {
    let mut command = device.command();
    command.args(["doctor", "--test", "--no-speeds", "--json", "--device", device.kind()]);
    let report = command.outcome().json();
    let ran = checks_of(&report).iter().flat_map(|check| check["kernels"].as_array().unwrap());
    let ran = Vec::from_iter(ran.map(|kind| kind.as_str().unwrap()));
    for kind in kinds.iter().chain(&["depthwise", "few_rows", "quantized_rows", "columns"]) {
        assert!(ran.contains(kind), "no {kind} among {ran:?}");
    }
}

/// These are the chips that lack a matrix instruction which the others have.
fn check_portable(chip: &str) {
    let Some(device) = Device::gpu(chip) else { return };
    check_gpu(&device, &["matmul", "convolution", "attention"]);
}

#[test]
fn hopper_passes() {
    let Some(device) = Device::gpu("sm_90").filter(|it| it.target() == "cuda:sm_90") else {
        return;
    };
    check_gpu(&device, &["wgmma", "wgmma_attention", "patch_convolution", "recurrence"]);
}

#[test]
fn turing_passes() {
    check_portable("sm_75");
}

#[test]
fn the_first_cdna_passes() {
    check_portable("gfx908");
}

#[test]
fn rdna_2_passes() {
    check_portable("gfx1030");
}
