//! Bundles, shape files and tuning files of each released version, which every later release
//! must take.
//!
//! Bundles lie in tests/bundles/VERSION/NAME, with inputs and the outputs to expect. Never remake
//! the files of a released version.

use crate::values;
use migx_loader::Bundle;
use migx_tests::prelude::*;
use std::path::{Path, PathBuf};

const TARGETS: &str = "cpu:x86-64-v2 cpu:x86-64-v3 cpu:x86-64-v3+vnni cpu:x86-64-v4 \
    cpu:x86-64-v4+vnni cpu:aarch64 cuda:sm_80 cuda:sm_89 cuda:sm_90 cuda:sm_120 hip:gfx90a \
    hip:gfx942 hip:gfx950 hip:gfx1100 hip:gfx1151 hip:gfx1201";

fn folders_in(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut folders: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    folders.sort();
    assert!(!folders.is_empty(), "{folder:?} has no folders");
    folders
}

fn stored() -> Vec<PathBuf> {
    let versions = folders_in(&tools::repository().join("tests/bundles"));
    versions.iter().flat_map(|version| folders_in(version)).collect()
}

fn run_all(device: &Device, finish: &str) {
    for folder in stored() {
        let sets = folders_in(&folder);
        let built = Built::stored(&folder.join("model.migx"), device);
        if Bundle::open(&built.bundle).unwrap().inputs().iter().any(|input| input.is_text) {
            // The harness reads only tensors of numbers.
            let mut verify = built.command("verify");
            verify.args(["--finish", finish, "--no-cache", "--data"]).arg(&sets[0]);
            verify.outcome().succeeds();
            continue;
        }
        let [inputs, outputs] = ["input", "output"]
            .map(|kind| Vec::from_iter(sets.iter().map(|set| load_tensors(set, kind))));
        built.expect_all(&inputs, &outputs, &["--finish", finish]);
    }
}

#[test]
fn every_byte_is_intact() {
    for folder in stored() {
        Bundle::open(folder.join("model.migx")).unwrap().verify().unwrap();
    }
}

#[test]
fn they_run_and_can_be_finished() {
    run_all(&Device::chosen(), "never");
    run_all(&Device::chosen(), "eager");
}

#[test]
fn they_run_on_every_gpu() {
    let chips = TARGETS.split_whitespace().filter(|target| !target.starts_with("cpu"));
    for chip in chips.filter_map(|target| target.split(':').nth(1)) {
        let Some(device) = Device::double(chip) else { return };
        run_all(&device, if ["sm_90", "gfx942"].contains(&chip) { "eager" } else { "never" });
    }
}

fn flag_with_file(flag: &str, name: &str) -> String {
    format!("{flag}={}", tools::repository().join("tests/bundles/version-1").join(name).display())
}

#[test]
fn a_shape_file_still_lists_its_shapes() {
    let built = lookup().build(&[&flag_with_file("--shapes-from", "shapes.json")]);
    let ran = built.verify_with(&[lookups(7), lookups(6)], &["--finish", "never"]);
    assert!(matches!(ran.counter("generic_launches")[..], [0, (1..)]));
}

#[test]
fn a_tuning_file_still_makes_its_choice() {
    let Some(device) = Device::double("sm_90") else { return };
    let source =
        |flags: &[&str]| dense_layer().build_for(&device, flags).kernels().remove(0).source;
    assert_ne!(source(&[&flag_with_file("--tuning", "tuning.json")]), source(&[]));
}

/// Weights, and on sm_90 tensor maps.
fn dense_layer() -> Model {
    let model = Model::new(18);
    let x = model.input("x", F16, "64,64");
    let weight = model.constant(Tensor::random(F16, &[64, 64], 1));
    model.output(model.op("Relu", [model.op("MatMul", [x, weight])]));
    model
}

/// Symbols, a requirement, and a fault that a kernel can report.
fn lookup() -> Model {
    let model = Model::new(18);
    let (x, indices) = (model.input("x", F32, "rows,8"), model.input("indices", I64, "count"));
    let rows = model.op("Gather", [model.weight(&[20, 8]), indices]);
    model.output(model.op("Softmax", [model.op("Add", [x, rows])]));
    model
}

fn lookups(rows: usize) -> Vec<Tensor> {
    vec![Tensor::random(F32, &[rows, 8], 1), Tensor::random(I64, &[rows], 2)]
}

/// A loop around a branch, and an output whose size depends on data.
pub fn control_flow() -> Model {
    let model = Model::new(18);
    let (x, times) = (model.input("x", F32, "length"), model.input("times", I64, ""));
    let body = model.subgraph();
    let (iteration, goes_on) = (body.input("iteration", I64, ""), body.input("goes_on", Bool, ""));
    let carried = body.input("carried", F32, "length");
    let [then, otherwise] = [("Mul", 2.0), ("Sub", 0.5)].map(|(operator, operand)| {
        let branch = body.subgraph();
        branch.output(branch.op(operator, [carried, branch.float(operand)]));
        branch
    });
    let branch = body.node("If", [body.op("Less", [iteration, body.int(2)])]);
    body.output(body.op("Identity", [goes_on]));
    body.output(branch.with("then_branch", then).with("else_branch", otherwise).output());
    let result = model.node("Loop", [times, Value::ABSENT, x]).with("body", body).output();
    model.output(result);
    model.output(model.op("NonZero", [model.op("Relu", [result])]));
    model
}

/// A cache that is appended to in place. The output is the sum of all the steps so far.
fn cache() -> Model {
    let model = Model::new(18);
    let x = model.input("x", F32, "batch,steps,4");
    let past = model.input("past", F32, "batch,seen,4");
    let present = model.node("Concat", [past, x]).with("axis", 1).output();
    model.output(model.op("ReduceSum", [present, model.ints(&[1])]));
    model.named_output("present", present);
    model
}

/// A state that each run replaces.
fn recurrent() -> Model {
    let model = Model::new(18);
    let x = model.input("x", F32, "batch,steps,4");
    let state = model.input("state", F32, "batch,1,4");
    let next = model.op("Add", [state, model.op("ReduceSum", [x, model.ints(&[1])])]);
    model.output(model.op("Tanh", [next]));
    model.named_output("stateN", next);
    model
}

/// TF32 holds these exactly.
fn whole_numbers(seed: u64) -> Tensor {
    Tensor::from_fn(F32, &[64, 64], |position| (position as u64 * seed % 13) as f64 - 6.0)
}

/// On sm_90, tensor maps that round.
fn exact_product() -> Model {
    let model = Model::new(18);
    let operands = [model.input("x", F32, "64,64"), model.constant(whole_numbers(5))];
    model.output(model.op("MatMul", operands));
    model
}

/// The seed, and the number of the run.
fn noise() -> Model {
    let model = Model::new(18);
    model.output(model.node("RandomUniform", []).with("shape", [8]).output());
    model
}

/// Two entries, of which the second takes what the first gives.
fn stages() -> [Model; 2] {
    let [first, second] = [Model::new(18), Model::new(18)];
    let doubled = first.op("Mul", [first.input("x", F32, "4"), first.float(2.0)]);
    first.named_output("doubled", doubled);
    second.output(second.op("ReduceSum", [second.input("doubled", F32, "4")]));
    [first, second]
}

/// The outputs of runs in which the last output is the next run's last input.
fn interpret_in_turn(model: &Model, sets: &[Vec<Tensor>], mut state: Tensor) -> Vec<Vec<Tensor>> {
    let run = |set: &Vec<Tensor>| {
        let mut outputs = model.interpret(&[[&set[..], &[state.clone()]].concat()]).remove(0);
        state = outputs.pop().unwrap();
        outputs
    };
    sets.iter().map(run).collect()
}

fn make_roles(folder: &Path) {
    let targets = TARGETS.split_whitespace().flat_map(|target| ["--target", target]);
    let built = values::labelled().build(&Vec::from_iter(targets));
    let set = folder.join("0");
    values::save_labelled_inputs(&set, &["cat", "", "très long"]);
    run(&[&"interpret", &built.model, &"--data", &set, &"-o", &folder]).succeeds();
    std::fs::rename(set, folder.join("test_data_set_0")).unwrap();
    std::fs::copy(&built.bundle, folder.join("model.migx")).unwrap();
}

#[test]
#[ignore = "tests/bundles/make runs it"]
fn make() {
    let Some(version) = std::env::var_os("MIGX_NEW_BUNDLES").map(PathBuf::from) else { return };
    if version.ends_with("version-2") && !version.join("roles").exists() {
        make_roles(&version.join("roles"));
    }
    let loops = |length, times| vec![Tensor::random(F32, &[length], 1), Tensor::i64(&[], &[times])];
    let turns = || [3, 1, 2, 300].map(|steps| vec![Tensor::random(F32, &[2, steps, 4], 1)]).into();
    let zeros = |length| Some(Tensor::filled(F32, &[2, length, 4], 0.0));
    let listing = "--dim rows=0..99:4 --dim count=0..99:4";
    let ([first, second], scratch) = (stages(), Folder::new());
    let [doubling, _] = stages();
    let second_entry = scratch.join("sum.onnx");
    second.save(&second_entry);
    let numbers = vec![vec![Tensor::random(F32, &[4], 1)]];
    for (name, model, flags, sets, state) in [
        (
            "version-1/static",
            dense_layer(),
            "",
            vec![vec![Tensor::random(F16, &[64, 64], 2)]],
            None,
        ),
        ("version-1/dynamic", lookup(), listing, [4, 7, 0].map(lookups).into(), None),
        ("version-1/control-flow", control_flow(), "", vec![loops(9, 3), loops(4, 0)], None),
        (
            "version-2/added-programs",
            doubling,
            "--target wasm32 --target cpu:aarch64+dotprod",
            numbers.clone(),
            None,
        ),
        ("version-2/entries", first, second_entry.to_str().unwrap(), numbers, None),
        ("version-2/cache", cache(), "--state auto", turns(), zeros(0)),
        ("version-2/tf32", exact_product(), "--tf32", vec![vec![whole_numbers(2)]], None),
        ("version-2/random", noise(), "", vec![Vec::new(); 2], None),
        ("version-2/recurrent", recurrent(), "--state auto", turns(), zeros(1)),
        (
            "version-2/metadata",
            crate::metadata::described(),
            "",
            vec![vec![Tensor::random(F32, &[4], 1)]],
            None,
        ),
    ] {
        let folder = version.with_file_name(name);
        if !folder.starts_with(&version) || folder.exists() {
            continue;
        }
        let targets = TARGETS.split_whitespace().flat_map(|target| ["--target", target]);
        let built = model.build(&Vec::from_iter(targets.chain(flags.split_whitespace())));
        let outputs = match state {
            Some(state) => interpret_in_turn(&model, &sets, state),
            None => model.interpret(&sets),
        };
        for (number, outputs) in outputs.iter().enumerate() {
            let set = folder.join(format!("test_data_set_{number}"));
            save_tensors(&set, "input", &sets[number]);
            save_tensors(&set, "output", outputs);
        }
        std::fs::copy(&built.bundle, folder.join("model.migx")).unwrap();
    }
}
