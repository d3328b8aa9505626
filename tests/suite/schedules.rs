//! The schedules of a few models, against the texts in tests/schedules. `refresh` there rewrites
//! them.

use migx_tests::networks;
use migx_tests::prelude::*;

#[track_caller]
fn check(name: &str, model: &Model, device: &Device, flags: &[&str]) {
    let file = tools::repository().join(format!("tests/schedules/{name}.txt"));
    let found = model.dump_for(device, flags).schedule();
    if std::env::var_os("MIGX_REFRESH_SCHEDULES").is_some() {
        std::fs::write(&file, &found).unwrap();
    }
    let expected = std::fs::read_to_string(&file).unwrap();
    let lines = |text: &str| Vec::from_iter(text.lines().chain(["the end"]).map(String::from));
    for (number, (found, expected)) in (1..).zip(lines(&found).iter().zip(lines(&expected))) {
        assert_eq!(*found, expected, "at {name}.txt:{number}; see tests/schedules/refresh");
    }
}

#[test]
fn a_transformer_on_a_cpu() {
    check("transformer-cpu", &networks::transformer(), &Device::cpu(), &[]);
}

#[test]
fn a_transformer_on_a_gpu_in_float16() {
    let Some(gpu) = Device::double("gfx942") else { return };
    check("transformer-gpu-fp16", &networks::transformer(), &gpu, &["--fp16"]);
}

#[test]
fn a_convolutional_network() {
    let flags = ["--dim", "height=32", "--dim", "width=32"];
    check("convolutional-cpu", &networks::convolutional(), &Device::cpu(), &flags);
}

#[test]
fn a_loop_around_a_branch() {
    check("control-flow-cpu", &crate::stored::control_flow(), &Device::cpu(), &[]);
}

/// One dispatch turns the queries and the keys, and appends to both caches.
#[test]
fn a_decoder_with_a_state_on_a_gpu() {
    let Some(gpu) = Device::double("gfx942") else { return };
    check("decoder-gpu-state", &crate::state::models::grouped(), &gpu, &["--state", "auto"]);
}

/// The model that docs/architecture.md follows through the stages.
#[test]
fn a_layer_with_a_softmax() {
    let model = Model::new(18);
    let x = model.input("x", F32, "batch,16");
    let product = model.node("MatMul", [x, model.weight(&[16, 8])]).named("dense").output();
    let biased = model.node("Add", [product, model.weight(&[8])]).named("bias").output();
    model.output(model.node("Softmax", [biased]).named("softmax").output());
    check("layer-cpu", &model, &Device::cpu(), &[]);
}
