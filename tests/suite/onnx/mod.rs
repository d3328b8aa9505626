//! Importing ONNX. The meaning of each operator is checked by `tests/conformance`.

mod classical;
mod control;
mod draws;
mod experts;
mod files;
mod halves;
mod ranks;
mod refusals;
mod traps;

use migx_tests::prelude::*;
use onnx_protobuf::{Message, ModelProto};
use std::path::Path;

/// A model of one node, whose first input has this shape and whose others are constants.
fn single(
    opset: i64,
    operator: &str,
    element: ElementType,
    shape: &str,
    constants: &[Tensor],
) -> Model {
    let model = Model::new(opset);
    let constants = constants.iter().map(|tensor| model.constant(tensor.clone()));
    let inputs: Vec<Value> =
        std::iter::once(model.input("x", element, shape)).chain(constants).collect();
    model.output(model.op(operator, inputs));
    model
}

fn save(proto: &ModelProto, path: &Path) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, proto.write_to_bytes().unwrap()).unwrap();
}

/// Builds and runs a model file on the CPU.
fn run_file(path: &Path, inputs: &[Tensor], flags: &[&str]) -> Result<Vec<Tensor>, Outcome> {
    let folder = Folder::new();
    save_inputs(&folder.join("data"), inputs);
    let mut command = migx_aot();
    command.arg("run").arg(path).args(["--device", "cpu", "--no-cache"]).args(flags);
    let outcome =
        command.arg("--data").arg(folder.join("data")).arg("--output-dir").arg(&*folder).outcome();
    if outcome.is_success() { Ok(load_outputs(&folder.join("0"))) } else { Err(outcome) }
}

#[track_caller]
fn assert_refused(path: &Path, phrases: &[&str]) {
    run(&[&"build", &path, &"--no-cache", &"-o", &path.with_extension("migx")]).fails_with(phrases);
}

fn floats(values: &[f32]) -> Tensor {
    Tensor::f32(&[values.len()], values)
}

fn integers(values: &[i64]) -> Tensor {
    Tensor::i64(&[values.len()], values)
}
