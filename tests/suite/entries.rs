//! Several models in one bundle.

use migx_loader::{Bundle, ErrorKind, Finish, Options, Session, TensorView};
use migx_tests::prelude::*;
use serde_json::{Value as Json, json};
use std::path::PathBuf;

const WIDTH: usize = 256;
const MATRIX_BYTES: u64 = 4 * (WIDTH * WIDTH) as u64;

/// Multiplies by a matrix that every stage has, and then by one of its own.
fn stage(input: &str, shape: &str, seed: u64) -> Model {
    let model = Model::new(18);
    let matrix = |seed| model.constant(Tensor::uniform(F32, &[WIDTH, WIDTH], -0.1..0.1, seed));
    let x = model.input(input, F32, &format!("{shape},{WIDTH}"));
    let hidden = model.op("Tanh", [model.op("MatMul", [x, matrix(1)])]);
    model.output(model.op("MatMul", [hidden, matrix(seed)]));
    model
}

fn encoder() -> Model {
    stage("audio", "frames", 2)
}

fn decoder() -> Model {
    stage("encoded", "rows", 3)
}

fn rows(count: usize) -> Vec<Tensor> {
    vec![Tensor::random(F32, &[count, WIDTH], 7)]
}

/// A folder with `encoder.onnx` and `decoder.onnx`.
struct Pair {
    folder: Folder,
    device: Device,
}

impl Pair {
    fn new(device: &Device, decoder: &Model) -> Self {
        let folder = Folder::new();
        encoder().save(&folder.join("encoder.onnx"));
        decoder.save(&folder.join("decoder.onnx"));
        Self { folder, device: device.clone() }
    }

    fn run(&self, line: &str) -> Outcome {
        let mut command = self.device.command();
        command.current_dir(self.folder.join("")).args(line.split_whitespace()).outcome()
    }

    fn build(&self, flags: &str) -> Outcome {
        let target = self.device.one_level(0).target();
        self.run(&format!("build encoder.onnx decoder.onnx -o both.migx --target {target} {flags}"))
    }

    fn bundle(&self) -> PathBuf {
        self.folder.join("both.migx")
    }

    fn inspect(&self, flags: &str) -> Json {
        self.run(&format!("inspect both.migx --json {flags}")).json()
    }
}

#[test]
fn entries_are_named_by_their_files_and_share_weights() {
    let pair = Pair::new(&Device::chosen(), &decoder());
    pair.build("").succeeds();
    let report = pair.inspect("");
    assert_eq!(report["format_version"], 1);
    for (position, (name, input)) in
        [("encoder", "audio"), ("decoder", "encoded")].iter().enumerate()
    {
        let entry = &report["entries"][position];
        assert_eq!([&entry["name"], &entry["inputs"][0]["name"]], [name, input]);
        assert_eq!(entry["weight_bytes"], 2 * MATRIX_BYTES);
        assert_eq!(entry["shared_weight_bytes"], MATRIX_BYTES);
        assert_eq!(pair.inspect(&format!("--entry {name}"))["inputs"], entry["inputs"]);
    }
    assert_eq!(report["sections"][0]["bytes"], 3 * MATRIX_BYTES);

    let built = Built::stored(&pair.bundle(), &pair.device);
    let sets = [rows(3)];
    built.expect_all(&sets, &encoder().interpret(&sets), &[]);
    built.expect_all(&sets, &decoder().interpret(&sets), &["--entry", "decoder"]);
    let timed = pair.run("perf both.migx --entry decoder --dim rows=2 -n 1 --finish never --json");
    assert_eq!(timed.json()["inputs"], json!({"encoded": [2, WIDTH]}));
    let verified = pair.run("verify both.migx --entry decoder --json").json();
    assert_eq!(verified["runs"][0]["against"], "the interpreter");
    pair.run("verify both.migx --entry decoder --model encoder.onnx")
        .fails_with(&["not built from"]);
    for command in ["run", "perf", "verify", "inspect"] {
        pair.run(&format!("{command} both.migx --entry decode"))
            .fails_with(&[r#"no entry "decode""#, r#"["encoder", "decoder"]"#]);
    }
}

#[test]
fn a_flag_goes_to_the_entries_that_have_what_it_names() {
    let decoder = decoder();
    let past = decoder.input("past", F32, &format!("seen,{WIDTH}"));
    let present = decoder.node("Concat", [past, Value::named("encoded")]).with("axis", 0).output();
    decoder.named_output("present", present);
    let pair = Pair::new(&Device::cpu(), &decoder);
    rows(2)[0].save("", &pair.folder.join("audio.pb"));
    let built = pair.build("--state auto --dim rows=1..9 --freeze audio=audio.pb --json").json();
    assert_eq!(built["entries"][0]["state"], json!([]));
    assert_eq!(built["entries"][1]["state"][0]["input"], "past");
    assert_eq!(pair.inspect("")["inputs"], json!([]));
    assert_eq!(pair.inspect("--entry decoder")["dimensions"][0]["max"], 9);
    pair.run("verify both.migx --entry decoder").succeeds();

    pair.build("--dim columns=3").fails_with(&[r#"no dynamic dimension "columns""#]);
    pair.build("--state a=b").fails_with(&["--state a=b"]);
}

#[test]
fn recorded_shapes_go_to_their_entry() {
    let pair = Pair::new(&Device::cpu(), &decoder());
    let record = |dimensions: Json| {
        let file = json!({"version": 1, "shapes": [{"dimensions": dimensions}]});
        std::fs::write(pair.folder.join("shapes.json"), file.to_string()).unwrap();
        pair.build("--shapes-from shapes.json")
    };
    record(json!({"other": 5})).fails_with(&["no recorded shape"]);
    record(json!({"rows": 5})).succeeds();
    let built = Built::stored(&pair.bundle(), &pair.device);
    let generic =
        |entry| built.try_run(&[rows(5)], &["--entry", entry]).counter("generic_launches");
    assert_eq!([generic("encoder"), generic("decoder")], [[2], [0]]);
}

#[test]
fn names_must_differ_and_are_part_of_the_key() {
    let pair = Pair::new(&Device::cpu(), &decoder());
    pair.run("build encoder.onnx ./encoder.onnx").fails_with(&["both be the entry", "NAME=FILE"]);
    pair.run("build encoder.onnx .").fails_with(&["a folder is built alone"]);
    pair.run("build encoder.onnx missing.onnx").fails_with(&["cannot read missing.onnx"]);
    let key = |models: &str| pair.run(&format!("key {models}")).succeeds().stdout;
    assert_eq!(key("encoder.onnx decoder.onnx"), key("encoder=./encoder.onnx decoder.onnx"));
    for other in ["first=encoder.onnx decoder.onnx", "decoder.onnx encoder.onnx", "encoder.onnx"] {
        assert_ne!(key("encoder.onnx decoder.onnx"), key(other));
    }

    pair.build("--depfile both.d").succeeds();
    let rules = std::fs::read_to_string(pair.folder.join("both.d")).unwrap();
    assert!(rules.contains("encoder.onnx") && rules.contains("decoder.onnx"), "{rules}");
    let target = pair.device.one_level(0).target();
    pair.run(&format!("build encoder.onnx last=decoder.onnx --target {target}")).succeeds();
    let effects = &pair.run("inspect --diff both.migx encoder.migx --json").json()["effects"];
    assert_eq!(
        *effects,
        json!(["entry decoder: only in the first", "entry last: only in the second"])
    );
}

fn session(bundle: &Bundle, entry: &str) -> migx_loader::Result<Session> {
    let mut options = Options::default();
    options.finish = Finish::Never;
    // SAFETY: the test has built the bundle.
    unsafe { Session::new(&bundle.with_entry(entry)?, &options) }
}

/// Runs the decoder on what the encoder left on the device, after the encoder is gone.
fn run_in_turn(first: Session, second: &Session) {
    let input = rows(3);
    let view = TensorView::from_bytes(F32, &input[0].shape, &input[0].bytes);
    let encoded = first.context().unwrap().run_on_device(&[view]).unwrap();
    assert_eq!(encoded[0].device(), second.device());
    drop(first);
    let found = second.run(&[encoded[0].view()]).unwrap().remove(0);
    let expected = decoder().interpret(&encoder().interpret(&[input])).remove(0).remove(0);
    let found = Tensor::f32(found.shape(), found.as_slice().unwrap());
    assert_close(&found, &expected, Tolerance::of(F32));
}

#[test]
fn a_program_chooses_its_entries() {
    let pair = Pair::new(&Device::cpu(), &decoder());
    pair.build("").succeeds();
    let bundle = Bundle::open(pair.bundle()).unwrap();
    assert_eq!(bundle.entries(), ["encoder", "decoder"]);
    assert_eq!(bundle.entry_name(), "encoder");
    assert_eq!(bundle.with_entry("decoder").unwrap().inputs()[0].name, "encoded");
    assert_eq!(bundle.with_entry("main").unwrap_err().kind(), ErrorKind::Argument);
    run_in_turn(session(&bundle, "encoder").unwrap(), &session(&bundle, "decoder").unwrap());
}

#[test]
fn a_gpu_holds_common_weights_once() {
    let Some(device) = Device::double("gfx942") else { return };
    if !device.enter() {
        return;
    }
    let pair = Pair::new(&device, &decoder());
    pair.build("").succeeds();
    // SAFETY: this process runs no other test, and has not started the driver yet.
    unsafe { std::env::set_var("MIGX_DOUBLE_MEMORY", (4 * MATRIX_BYTES - 1).to_string()) };
    let open = || Bundle::open(pair.bundle()).unwrap();
    let copy = Bundle::from_bytes(&std::fs::read(pair.bundle()).unwrap()).unwrap();

    // There is room for three matrices. A copy could be damaged, so it shares nothing.
    let first = session(&open(), "encoder").unwrap();
    assert_eq!(session(&copy, "decoder").unwrap_err().kind(), ErrorKind::OutOfMemory);
    let second = session(&open(), "decoder").unwrap();
    run_in_turn(first, &second);
    drop(second);
    run_in_turn(session(&copy, "encoder").unwrap(), &session(&copy, "decoder").unwrap());
}
