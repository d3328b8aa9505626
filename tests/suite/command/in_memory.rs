//! `migx_aot::compile`, which is `build` from bytes to bytes.

use super::*;
use migx_aot::{CompileOptions, Precision, compile};
use std::sync::Mutex;

#[test]
fn bytes_compile_to_the_bundle_that_the_command_makes() {
    let desk = Desk::new();
    desk.build("--fp16 --dim batch=1..8:4 --shape y=1..8:4,3 --no-cache");
    let mut options = CompileOptions::default();
    options.targets.push(ONE_TARGET.replace("--target ", ""));
    options.dimensions.push("batch=1..8:4".into());
    options.shapes.push("y=1..8:4,3".into());
    options.precision = Precision::F16;
    assert!(compile(&desk.read("model.onnx"), &options).unwrap() == desk.read("model.migx"));
}

#[test]
fn warnings_reach_the_caller() {
    static WARNINGS: Mutex<String> = Mutex::new(String::new());
    let mut options = CompileOptions::default();
    options.shapes = vec!["x=2,3".into(), "y=1,3".into()];
    options.on_warning = Some(|warning| WARNINGS.lock().unwrap().push_str(warning));
    compile(&Desk::new().read("model.onnx"), &options).unwrap();
    assert!(WARNINGS.lock().unwrap().contains("declares axis 0 of \"y\""));
}

#[test]
fn wrong_bytes_and_options_are_explained() {
    let refusal = |model: &[u8], options: &CompileOptions| {
        compile(model, options).map(drop).unwrap_err().to_string()
    };
    let desk = Desk::new();
    let mut options = CompileOptions::default();
    assert!(refusal(b"", &options).contains("the model is invalid as an ONNX model: it is empty"));

    // The file exists in the working directory, and must not be read.
    let model = scaled_sum(2.0);
    externalize(&model, "Cargo.toml");
    model.save(&desk.0.join("external.onnx"));
    assert!(refusal(&desk.read("external.onnx"), &options).contains("must hold all its weights"));

    options.dimensions.push("bach=1".into());
    assert!(refusal(&desk.read("model.onnx"), &options).contains("Did you mean \"batch\"?"));
    options.targets.push("sm_90".into());
    assert!(refusal(&desk.read("model.onnx"), &options).contains("Did you mean cuda:sm_90?"));
}
