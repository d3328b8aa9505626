//! Strings, sequences and maps through the command and the Rust interface. `tests/conformance` and
//! the Python package's tests compare them with ONNX Runtime.

use migx_loader::{Bundle, Labels, Options, Part, Session, TensorView};
use migx_tests::prelude::*;
use onnx_protobuf::{Message, TensorProto};
use std::path::Path;

const STRING: i32 = 8;

fn string_input(model: &Model, name: &str, shape: &str) -> Value {
    let value = model.input(name, U8, shape);
    model.edit(|graph| {
        let declared = graph.input.last_mut().unwrap().type_.mut_or_insert_default();
        declared.mut_tensor_type().elem_type = STRING;
    });
    value
}

pub fn save_strings(path: &Path, strings: &[&str]) {
    let proto = TensorProto {
        data_type: STRING,
        dims: vec![strings.len() as i64],
        string_data: strings.iter().map(|&string| string.into()).collect(),
        ..Default::default()
    };
    std::fs::write(path, proto.write_to_bytes().unwrap()).unwrap();
}

/// Takes strings and scores, and gives strings, maps and a sequence.
pub fn labelled() -> Model {
    let model = Model::new(20);
    let (names, scores) = (string_input(&model, "names", "rows"), model.input("x", F32, "rows,2"));
    let mark = model.node("Constant", []).with("value_string", "¡!").output();
    model.named_output("marked", model.op("StringConcat", [names, mark]));
    let zip = model.node("ai.onnx.ml.ZipMap", [scores]).with("classlabels_strings", ["yes", "no"]);
    model.named_output("maps", zip.output());
    model.named_output("rows", model.op("SplitToSequence", [scores]));
    model
}

/// Writes a folder of inputs for [`labelled`].
pub fn save_labelled_inputs(folder: &Path, names: &[&str]) {
    std::fs::create_dir_all(folder).unwrap();
    save_strings(&folder.join("input_0.pb"), names);
    let scores = Tensor::from_fn(F32, &[names.len(), 2], |position| position as f64);
    scores.save("", &folder.join("input_1.pb"));
}

#[test]
fn rust_sees_plain_tensors_and_labels() {
    let built = labelled().build(&["--target", "cpu"]);
    let bundle = Bundle::open(&built.bundle).unwrap();
    let [marked, maps, _, shapes] = bundle.outputs() else { panic!("{:?}", bundle.outputs()) };
    assert!(marked.is_text && !maps.is_text);
    assert_eq!(maps.labels, Some(Labels::Strings(vec!["yes".into(), "no".into()])));
    assert_eq!((&*shapes.name, shapes.part), ("rows.shapes", Part::Shapes));

    // SAFETY: the bundle comes from our own build.
    let session = unsafe { Session::new(&bundle, &Options::default()) }.unwrap();
    // The first string fills its row, and the second ends at its first zero.
    let names = TensorView::new(&[2, 3], b"abcd\0x");
    let outputs = session.run(&[names, TensorView::new(&[2, 2], &[1f32, 2., 3., 4.])]).unwrap();
    assert_eq!(outputs[0].as_slice::<u8>().unwrap(), "abc¡!d¡!\0\0".as_bytes());
    assert_eq!(outputs[1].as_slice::<f32>().unwrap(), [1., 2., 3., 4.]);
    assert_eq!(outputs[3].as_slice::<i64>().unwrap(), [[1, 2, -1, -1, -1, -1, -1, -1]; 2].concat());
}

#[test]
fn the_command_shows_and_verifies_them() {
    let built = labelled().build(&[]);
    let outputs = &run(&[&"inspect", &built.bundle, &"--json"]).json()["outputs"];
    assert_eq!(outputs[1]["holds"], "sequence(map(string, float32))");
    assert_eq!(outputs[1]["labels"], serde_json::json!(["yes", "no"]));
    built.command("verify").args(["--dim", "rows=3"]).outcome().succeeds();

    let data = built.folder.join("0");
    save_labelled_inputs(&data, &["a", "", "\u{1b}[0m"]);
    let with_data = |subcommand| {
        let mut command = built.command(subcommand);
        command.arg("--data").arg(&data);
        command
    };
    let ran = with_data("run").arg("-o").arg(&*built.folder).outcome().succeeds();
    for shown in [r#""a¡!" "¡!" "\u{1b}[0m¡!""#, "yes=0 no=1 yes=2", "sequence of length 3"] {
        assert!(ran.stdout.contains(shown), "expected {shown:?} in {ran}");
    }
    with_data("verify").outcome().succeeds();

    save_strings(&data.join("input_0.pb"), &["a", "b", "\u{1b}[0m"]);
    Tensor::f32(&[3, 2], &[0., 1., 2., 9., 4., 5.]).save("", &data.join("input_1.pb"));
    let outcome = with_data("verify").outcome();
    assert_eq!(outcome.status, Some(1), "{outcome}");
    for phrase in ["1 of 3 strings differ", "[1, 1]", "item 1"] {
        assert!(outcome.to_string().contains(phrase), "expected {phrase:?} in {outcome}");
    }

    save_strings(&data.join("input_0.pb"), &["a", "b\0c", "d"]);
    with_data("run").outcome().fails_with(&["input_0.pb", "NUL"]);
    Tensor::filled(U8, &[3, 1], 97.0).save("", &data.join("input_0.pb"));
    with_data("run").outcome().fails_with(&["found uint8 for \"names\", expected string"]);
}

#[test]
fn no_string_of_a_model_reaches_its_source() {
    let model = Model::new(20);
    let word = model.node("Constant", []).with("value_string", "shibboleth").output();
    model.output(model.op("Equal", [string_input(&model, "x", "rows"), word]));
    let kernels = model.build(&[]).kernels();
    assert!(!kernels.is_empty() && kernels.iter().all(|it| !it.source.contains("shibboleth")));
}

#[test]
fn what_takes_only_numbers_refuses_strings() {
    let of_strings = |operator: &str, flags: &[&str]| {
        let model = Model::new(20);
        model.named_output("y", model.op(operator, [string_input(&model, "x", "rows")]));
        model.try_build(flags)
    };
    of_strings("Relu", &[]).fails_with(&["unsupported", "is given strings"]);
    of_strings("StringNormalizer", &[]).fails_with(&["unsupported", "processes text"]);
    of_strings("Identity", &["--state", "x=y"]).fails_with(&["only tensors of numbers"]);
}
