//! `verify`, against files and against the interpreter.

use super::*;

#[test]
fn every_element_shape_and_type_counts() {
    let desk = Desk::new();
    desk.data("data", 1);
    desk.build("");
    let verify = |expected: Tensor, flags: &str| {
        expected.save("", &desk.0.join("data/output_0.pb"));
        desk.run(&format!("verify model.migx --data data {flags}"))
    };
    let right = Tensor::f32(&[1, 3], &[1.0, 4.0, 9.0]);
    let off = || Tensor::f32(&[1, 3], &[1.0, 4.1, 9.0]);
    verify(right.clone(), "").succeeds();
    verify(off(), "").fails_with(&["1 of 3", "[0, 1]", "found 4, expected 4.1"]);
    for flags in ["--atol 0.2", "--rtol 0.03", "--rms-tol 0.01"] {
        verify(off(), flags).succeeds();
    }
    verify(off(), "--rms-tol 0.001").fails_with(&["root-mean-square"]);
    verify(off(), "--locate").fails_with(&["the interpreter agrees"]);
    verify(Tensor::f32(&[1, 3], &[1.0, f32::NAN, 9.0]), "--rms-tol 9").fails_with(&["NaN"]);
    verify(Tensor::f32(&[3], &[1.0, 4.0, 9.0]), "").fails_with(&["expected float32[3]"]);
    verify(right.cast(F64), "").fails_with(&["expected float64"]);
}

#[test]
fn large_integers_are_compared_exactly() {
    let model = Model::new(18);
    model.output(model.op("Neg", [model.input("x", I64, "1")]));
    let desk = Desk::with(&model);
    save_inputs(&desk.0.join("data"), &[Tensor::i64(&[1], &[1 << 60])]);
    Tensor::i64(&[1], &[1 - (1 << 60)]).save("", &desk.0.join("data/output_0.pb"));
    desk.run("verify model.onnx --data data")
        .fails_with(&["found -1152921504606846976, expected -1152921504606846975"]);
}

#[test]
fn a_bundle_is_checked_against_its_own_model_only() {
    let desk = Desk::new();
    desk.data("data", 2);
    desk.build("--fp16 --convert-io --dim batch=1..4");
    assert_eq!(desk.json("verify model.migx --data data")["runs"][0]["against"], "the interpreter");
    fs::rename(desk.0.join("model.onnx"), desk.0.join("moved.onnx")).unwrap();
    desk.run("verify model.migx --data data").fails_with(&["--model"]);
    desk.run("verify model.migx --model moved.onnx").succeeds();
    assert!(desk.run("verify model.migx").succeeds().stdout.contains("Nothing was run"));
    scaled_sum(3.0).save(&desk.0.join("model.onnx"));
    desk.run("verify model.migx --data data").fails_with(&["was not built from"]);
}

#[test]
fn the_interpreter_takes_just_the_frozen_inputs_of_the_build() {
    let desk = Desk::new();
    desk.data("data", 1);
    let frozen = "--freeze x=data/input_0.pb";
    desk.build("");
    desk.run(&format!("verify model.migx {frozen}")).fails_with(&["did not freeze \"x\""]);
    desk.build(frozen);
    desk.run("verify model.migx").fails_with(&["needs the --freeze x=FILE"]);
    desk.run(&format!("verify model.migx {frozen}")).succeeds();
    assert_wrong_usage(&desk.run("verify model.onnx --model model.onnx"), "behind a bundle");
}

/// The sine of a huge product turns a rounding difference, which is within tolerance, into a wrong value.
#[test]
fn the_first_wrong_node_is_found() {
    let model = Model::new(18);
    let x = model.input("x", F32, "4,32");
    let side = model.op("Abs", [x]);
    let mut value = model.op("MatMul", [model.op("Neg", [x]), model.weight(&[32, 32])]);
    value = model.op("Tanh", [value]);
    let huge = model.constant(Tensor::uniform(F32, &[32, 32], 1e8..2e8, 1));
    value = model.node("Sin", [model.op("MatMul", [value, huge])]).named("culprit").output();
    for operator in ["Neg", "Relu", "Abs"] {
        value = model.op(operator, [value]);
    }
    model.output(model.op("Add", [value, side]));
    let desk = Desk::with(&model);
    let outcome = desk.run("verify model.onnx --locate --json");
    let outcome = outcome.fails_with(&["first node that goes wrong is \"culprit\" (Sin)"]);
    assert_eq!(
        serde_json::from_str::<Json>(&outcome.stdout).unwrap()["first_wrong_node"]["name"],
        "culprit"
    );
}

#[cfg(target_os = "linux")]
#[test]
fn models_whose_endings_differ_in_case_are_told_apart() {
    let desk = Desk::new();
    fs::create_dir(desk.0.join("models")).unwrap();
    scaled_sum(5.0).save(&desk.0.join("models/m.ONNX"));
    let against = || desk.json("verify models/m.migx")["runs"][0]["against"].clone();
    desk.run(&format!("build models {ONE_TARGET}")).succeeds();
    assert_eq!(against(), "the interpreter");

    let first = desk.read("models/m.migx");
    desk.write("models/m.onnx", desk.read("model.onnx"));
    let both = desk.run(&format!("build models {ONE_TARGET}"));
    both.fails_with(&["m.ONNX and models/m.onnx would both become", "1 of 2 models failed"]);
    assert!(desk.read("models/m.migx") == first);
    assert_eq!(against(), "the interpreter");
    desk.run(&format!("build models/m.onnx {ONE_TARGET}")).succeeds();
    assert_eq!(against(), "the interpreter");
}
