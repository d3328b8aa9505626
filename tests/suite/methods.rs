//! Every method of every kind of chip: its tilings, its templates' parameters, and `tune`.

use migx_tests::prelude::*;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

/// A model of separate contractions, which between them need every method.
fn contractions() -> (Model, Vec<Tensor>) {
    let model = Model::new(23);
    let mut inputs = Vec::new();
    let mut input = |shape: &[usize]| {
        inputs.push(Tensor::random(F32, shape, inputs.len() as u64));
        model.input_like(&inputs[inputs.len() - 1])
    };
    for (rows, depth, columns) in [(70, 520, 72), (3, 520, 40)] {
        let weight = model.weight_for_sums(&[depth, columns], depth);
        model.output(model.op("MatMul", [input(&[rows, depth]), weight]));
    }
    for rows in [2, 40] {
        let codes = model.constant(Tensor::uniform(U8, &[40, 18, 16], 0.0..256.0, 0));
        let operands = [input(&[rows, 576]), codes, model.weight_within(&[40, 18], 0.02)];
        let quantized = model.node("com.microsoft.MatMulNBits", operands).with("block_size", 32);
        model.output(quantized.with("K", 576).with("N", 40).output());
    }
    let image = input(&[1, 32, 17, 23]);
    for (groups, channels) in [(1, 32), (32, 1)] {
        let weight = model.weight_for_sums(&[32, channels, 3, 3], 9 * channels);
        let convolution = model.node("Conv", [image, weight]).with("pads", [1; 4]);
        model.output(convolution.with("group", groups).output());
    }
    for (queries, keys) in [(70, 300), (1, 600)] {
        let [query, key, value] = [queries, keys, keys].map(|rows| input(&[1, 2, rows, 32]));
        model.output(model.op("Attention", [query, key, value]));
    }
    (model, inputs)
}

/// Builds with the first, second and later tilings of all problems at once, as far as `ranks`.
fn check_tilings(device: &Device, flags: &[&str], methods: &[&str], ranks: &[usize]) {
    let (model, inputs) = contractions();
    let expected = model.interpret(&[&inputs]).remove(0);
    let dump = model.dump_for(device, flags);
    dump.built.expect(&inputs, &expected);
    let tilings = dump.tilings();
    let found = BTreeSet::from_iter(tilings.keys().map(|name| name.split(' ').nth(1).unwrap()));
    assert_eq!(found, BTreeSet::from_iter(methods.iter().copied()));
    assert!(tilings.values().all(|choices| choices.len() > 1), "{tilings:?}");

    let sources =
        |built: &Built| BTreeSet::from_iter(built.kernels().into_iter().map(|it| it.source));
    let folder = Folder::new();
    for rank in ranks {
        let choices = tilings.iter().map(|(problem, all)| (problem, &all[rank % all.len()]));
        let file = json!({"version": 1, "choices": BTreeMap::from_iter(choices)});
        std::fs::write(folder.join("tuning.json"), file.to_string()).unwrap();
        let tuning = format!("--tuning={}", folder.join("tuning.json").display());
        let tuned = model.build_for(&dump.built.device, &[flags, &[&tuning]].concat());
        tuned.expect(&inputs, &expected);
        let changed = sources(&tuned).difference(&sources(&dump.built)).count();
        let chosen = tilings.values().filter(|all| rank % all.len() != 0).count();
        // A chunk that is longer than the depth changes nothing.
        assert!(changed + 2 >= chosen, "{changed} kernels changed for {chosen} choices: {file}");
    }
}

#[test]
fn other_tilings_of_a_cpu_give_the_same_results() {
    let methods = ["attention", "depthwise", "gemm", "winograd"];
    check_tilings(&Device::cpu(), &[], &methods, &[1, 2, 5, 7]);
}

#[test]
fn other_tilings_of_the_portable_methods_give_the_same_results() {
    let Some(device) = Device::gpu("gfx942").filter(|it| it.target() != "cuda:sm_90") else {
        return;
    };
    let methods =
        ["attention", "decode_attention", "depthwise", "few_rows", "quantized_rows", "tiles"];
    check_tilings(&device, &["--fp16"], &methods, &[1, 2, 5]);
}

#[test]
fn other_tilings_on_hopper_give_the_same_results() {
    let Some(device) = Device::gpu("sm_90").filter(|it| it.target() == "cuda:sm_90") else {
        return;
    };
    let methods = [
        "attention",
        "decode_attention",
        "depthwise",
        "few_rows",
        "product",
        "quantized",
        "quantized_rows",
    ];
    check_tilings(&device, &["--fp16"], &methods, &[1]);
}

#[test]
fn tune_times_the_methods_of_a_cpu() {
    let model = Model::new(18);
    let inputs = [Tensor::random(F32, &[40, 600], 1)];
    model.output(model.op("MatMul", [model.input_like(&inputs[0]), model.weight(&[600, 70])]));
    let built = model.build_for(&Device::cpu(), &[]);
    let mut tune = migx_aot();
    let report = tune.arg("tune").arg(&built.model).args(["--candidates", "2", "--json"]).outcome();
    assert_eq!(report.json()["problems"], 1);
    let tuning = format!("--tuning={}", built.folder.join("model.tuning.json").display());
    // No cut of a CPU's product changes its bits.
    assert!(model.build_for(&Device::cpu(), &[&tuning]).run(&inputs) == built.run(&inputs));
}

/// A parameter that Rust does not define would count as 0 in an `#if`.
#[test]
fn no_template_tests_an_undefined_parameter() {
    let Some(clang) = tools::clang() else { return };
    let (model, _) = contractions();
    let bytes = model.input("bytes", I8, "40,64");
    model.output(model.op("MatMulInteger", [bytes, model.input("other_bytes", I8, "64,40")]));
    let weights = model.constant(Tensor::uniform(I8, &[64, 40], -128.0..128.0, 0));
    model.output(model.op("MatMulInteger", [bytes, weights]));
    let filters = model.constant(Tensor::uniform(I8, &[16, 1, 3, 3], -128.0..128.0, 0));
    let depthwise = model.node("ConvInteger", [model.input("pixels", U8, "1,16,8,8"), filters]);
    model.output(depthwise.with("group", 16).output());
    let codes = model.constant(Tensor::uniform(U8, &[40, 2, 16], 0.0..256.0, 0));
    let operands = [model.input("tokens", F32, "rows,64"), codes, model.weight(&[40, 2])];
    let quantized = model.node("com.microsoft.MatMulNBits", operands).with("block_size", 32);
    model.output(quantized.with("accuracy_level", 4).with("K", 64).with("N", 40).output());
    let [query, key, value] = ["q", "k", "v"].map(|name| model.input(name, BF16, "2,32,32"));
    let scores = model.op("Softmax", [model.op("MatMul", [query, key])]);
    model.output(model.op("MatMul", [scores, value]));
    model.output(model.op("Softmax", [model.op("Sin", [model.input("row", F32, "4,64")])]));
    let operands = [model.input("large_image", F32, "4,32,96,96"), model.weight(&[32, 32, 3, 3])];
    model.output(model.op("Conv", operands));
    let [into, within] = [24, 40].map(|depth| model.weight(&[1, 40, depth]));
    let layer = model.node("RNN", [model.input("steps", F32, "30,2,24"), into, within]);
    model.output(layer.with("hidden_size", 40).output());

    let mut all_sources = String::new();
    let builds: [(&str, &[&str]); _] = [
        ("cpu", &[]),
        ("cpu:x86-64-v4+bf16", &["--bf16"]),
        ("cpu:x86-64-v4+amx", &["--bf16"]),
        ("cpu:aarch64+i8mm", &[]),
        ("sm_80", &["--fp16"]),
        ("sm_90", &["--fp16"]),
        ("gfx942", &["--fp16"]),
        ("gfx1100", &["--fp16"]),
        ("gfx1201", &[]),
    ];
    for (chip, flags) in builds {
        let is_cpu = chip.starts_with("cpu");
        let device = if is_cpu { Some(Device::Real(chip.into())) } else { Device::double(chip) };
        let Some(device) = device else { return };
        let dump = model.dump_for(&device, flags);
        for file in dump.files() {
            let language: &[&str] = match file.extension().unwrap().to_str().unwrap() {
                "c" if chip == "cpu" => &["-fsyntax-only", "-ffreestanding"],
                "c" => &["-E"],
                "cu" => &["-E", "-xc++", "-D__CUDA_ARCH__=900"],
                "hip" => &["-E", "-xc++"],
                _ => continue,
            };
            Command::new(&clang)
                .args(["-Wundef", "-Werror"])
                .args(language)
                .arg(&file)
                .outcome()
                .succeeds();
            all_sources += &std::fs::read_to_string(file).unwrap();
        }
    }
    assert_all_within(&tools::repository().join("compiler/kernels"), &all_sources);
}

fn assert_all_within(folder: &Path, sources: &str) {
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            assert_all_within(&path, sources);
        } else {
            let template = std::fs::read_to_string(&path).unwrap();
            assert!(sources.contains(&template), "no kernel of this test uses {path:?}");
        }
    }
}

#[test]
fn bands_beyond_the_most_rows_get_no_kernel() {
    let Some(device) = Device::double("gfx942") else { return };
    let model = Model::new(18);
    let x = model.input("x", F32, "rows,512");
    let first = model.op("Slice", [x, model.ints(&[0]), model.ints(&[30])]);
    model.output(model.op("MatMul", [first, model.weight(&[512, 512])]));
    let built = model.build_for(&device, &[]);
    // For one row, for up to four, and for up to 32.
    assert_eq!(built.kernels().len(), 3);
    built.verify(&[[Tensor::random(F32, &[33, 512], 1)]]);
}
