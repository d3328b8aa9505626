//! The wgmma kernels of sm_90, and the tuning that chooses their tiles.

use migx_tests::prelude::*;
use serde_json::json;

pub fn device() -> Option<Device> {
    Device::gpu("sm_90").filter(|device| device.target() == "cuda:sm_90")
}

fn random(shape: &[usize]) -> Tensor {
    Tensor::random(F32, shape, shape.iter().sum::<usize>() as u64)
}

pub fn uses(built: &Built, kind: &str) -> bool {
    let name = format!("#define KERNEL_NAME {kind}_");
    built.kernels().iter().any(|kernel| kernel.source.starts_with(&name))
}

/// Checks a build, in which the kernel of this kind must do the work.
#[track_caller]
fn check(
    model: &Model,
    device: &Device,
    flags: &[&str],
    kind: &str,
    sets: &[Vec<Tensor>],
) -> Built {
    let tolerance = if flags.contains(&"--bf16") { 3e-2 } else { 4e-3 };
    let built = model.build_for(device, flags).within(Tolerance::Scaled(tolerance));
    assert!(uses(&built, kind), "no {kind} kernel with {flags:?}");
    built.verify(sets);
    built
}

/// A float16 product with a bias and a residual.
fn layer(rows: &str, depth: usize, columns: usize) -> Model {
    let model = Model::new(20);
    let x = model.input("x", F16, &format!("{rows},{depth}"));
    let residual = model.input("residual", F16, &format!("{rows},{columns}"));
    let half = |tensor: Tensor| model.constant(tensor.cast(F16));
    let product = model.op("MatMul", [x, half(random(&[depth, columns]))]);
    model.output(model.op("Add", [model.op("Add", [product, half(random(&[columns]))]), residual]));
    model
}

fn layer_inputs(rows: usize, depth: usize, columns: usize) -> Vec<Tensor> {
    vec![random(&[rows, depth]).cast(F16), random(&[rows, columns]).cast(F16)]
}

pub fn tuning_file(folder: &Folder, problem: &str, choice: &str) -> String {
    let path = folder.join("tuning.json");
    std::fs::write(&path, json!({"version": 1, "choices": {problem: choice}}).to_string()).unwrap();
    format!("--tuning={}", path.display())
}

#[test]
fn every_kind_of_tiling_gives_the_product() {
    let (Some(device), folder) = (device(), Folder::new()) else { return };
    let few_tiles =
        ["64x32 lean", "192x96", "64x96 split=2 lean", "128x64 split=4", "64x32 split=8 lean"];
    // More tiles than blocks, and an odd number of them for the pairs.
    let many_tiles = ["64x32 teams=2", "64x64 teams=2 multicast", "128x32", "64x32 paired"];
    for ((rows, depth, columns), choices) in
        [((100, 1032, 104), &few_tiles[..]), ((9000, 72, 72), &many_tiles)]
    {
        let model = layer(&rows.to_string(), depth, columns);
        let inputs = [layer_inputs(rows, depth, columns)];
        let expected = model.interpret(&inputs).remove(0);
        let problem =
            format!("sm_90 product {rows}x{columns}x{} residual", depth.next_multiple_of(64));
        let mut sources = Vec::new();
        for choice in choices {
            let built = model.build_for(&device, &[&tuning_file(&folder, &problem, choice)]);
            let source = built.kernels().remove(0).source;
            assert!(uses(&built, "wgmma") && !sources.contains(&source), "{choice} had no effect");
            built.within(Tolerance::Scaled(2e-3)).expect(&inputs[0], &expected);
            sources.push(source);
        }
    }
}

#[test]
fn rows_of_the_result_may_start_anywhere() {
    let Some(device) = device() else { return };
    for (depth, columns, flags) in [
        (40, 131, &["--fp16", "--convert-io"][..]),
        (40, 131, &["--bf16"]),
        (40, 3, &["--fp16"]),
        (4100, 37, &["--fp16", "--convert-io"]),
    ] {
        let model = Model::new(20);
        let x = model.input("x", F32, &format!("70,{depth}"));
        let product = model.op("MatMul", [x, model.weight_for_sums(&[depth, columns], depth)]);
        model.output(model.op("Add", [product, model.weight(&[columns])]));
        let element = if flags.contains(&"--convert-io") { F16 } else { F32 };
        let inputs = [vec![random(&[70, depth])]];
        let expected = model.interpret(&inputs).remove(0).remove(0).cast(element);
        let built = model.build_for(&device, flags).within(Tolerance::Scaled(2e-2));
        assert!(uses(&built, "wgmma"));
        built.expect(&[inputs[0][0].cast(element)], &[expected]);
    }
}

#[test]
fn dynamic_rows_give_the_same_bits_when_finished() {
    let Some(device) = device() else { return };
    let sets = [0, 1, 5, 64, 65, 700].map(|rows| layer_inputs(rows, 200, 72));
    let built = check(&layer("rows", 200, 72), &device, &[], "wgmma", &sets);
    let [generic, finished] =
        ["never", "eager"].map(|mode| built.try_run(&sets[4..], &["--finish", mode]));
    assert_eq!(generic.succeeds().outputs, finished.succeeds().outputs);
}

/// The cheaper activations of an epilogue stay within the rounding of their results.
#[test]
fn activations_are_right_to_the_last_place() {
    let Some(device) = device() else { return };
    for operator in ["Gelu", "Sigmoid"] {
        let model = Model::new(20);
        let identity = Tensor::from_fn(F16, &[64, 64], |at| f64::from(at % 65 == 0));
        let product =
            model.op("MatMul", [model.input("x", F16, "128,64"), model.constant(identity)]);
        model.output(model.op(operator, [product]));
        let inputs = [vec![Tensor::from_fn(F16, &[128, 64], |at| (at as f64 - 4096.0) / 400.0)]];
        let found = model.build_for(&device, &[]).run(&inputs[0]).remove(0).values();
        for (found, expected) in found.into_iter().zip(model.interpret(&inputs)[0][0].values()) {
            let last_place = (expected.abs() / 1024.0).max(6e-8);
            assert!((found - expected).abs() <= last_place, "{operator}: {found}, not {expected}");
        }
    }
}

#[test]
fn convolutions_of_many_geometries() {
    let Some(device) = device() else { return };
    // Channels, window, strides, dilations and pads.
    type Geometry = (usize, &'static [usize], &'static [i64], &'static [i64], &'static [i64]);
    let geometries: [Geometry; 6] = [
        (72, &[3, 3], &[1, 1], &[1, 1], &[1, 1, 1, 1]),
        (64, &[1, 1], &[2, 2], &[1, 1], &[0, 0, 0, 0]),
        (16, &[3, 2], &[2, 3], &[2, 1], &[2, 0, 1, 1]),
        (3, &[7, 7], &[2, 2], &[1, 1], &[3, 3, 3, 3]),
        (3, &[4, 4], &[4, 4], &[1, 1], &[0, 0, 0, 0]),
        (24, &[5], &[2], &[1], &[2, 2]),
    ];
    for (channels, window, strides, dilations, pads) in geometries {
        let model = Model::new(20);
        let spatial = if window.len() == 2 { "height,width" } else { "width" };
        let image = model.input("image", F32, &format!("batch,{channels},{spatial}"));
        let terms = channels * window.iter().product::<usize>();
        let weights = model.weight_for_sums(&[&[104, channels], window].concat(), terms);
        let node = model.node("Conv", [model.op("Relu", [image]), weights, model.weight(&[104])]);
        model.output(
            node.with("strides", strides).with("dilations", dilations).with("pads", pads).output(),
        );
        let sets = [[3, 13, 18], [1, 8, 5]].map(|[batch, height, width]| {
            vec![random(&[&[batch, channels], &[height, width][2 - window.len()..]].concat())]
        });
        check(&model, &device, &["--fp16", "--dim", "batch=1..3"], "wgmma", &sets);
    }
}

#[test]
fn a_convolution_may_have_one_pixel_or_one_filter() {
    let Some(device) = device() else { return };
    for (side, filters) in [(3, 40), (9, 1)] {
        let (model, inputs) = (Model::new(20), vec![random(&[1, 16, side, side])]);
        let weights = model.weight_for_sums(&[filters, 16, 3, 3], 16 * 3 * 3);
        let operands = [model.input_like(&inputs[0]), weights, model.weight(&[filters])];
        model.output(model.op("Conv", operands));
        check(&model, &device, &["--fp16"], "wgmma_convolution", &[inputs]);
    }
}

#[test]
fn attention_over_no_keys_gives_zeros() {
    let Some(device) = device() else { return };
    let model = Model::new(20);
    let query = model.input("query", F16, "2,17,64");
    let [key, value] = ["key", "value"].map(|name| model.input(name, F16, "2,keys,64"));
    let key = model.node("Transpose", [key]).with("perm", [0usize, 2, 1]).output();
    let weights = model.op("Softmax", [model.op("MatMul", [query, key])]);
    model.output(model.op("MatMul", [weights, value]));
    let built = model.build_for(&device, &[]);
    assert!(uses(&built, "wgmma_attention"));
    let inputs = [17, 0, 0].map(|rows| Tensor::random(F16, &[2, rows, 64], 1));
    built.expect(&inputs, &[Tensor::filled(F16, &[2, 17, 64], 0.0)]);
}

#[test]
fn attention_with_masks_and_shared_heads() {
    let Some(device) = device() else { return };
    for (depth, precision) in [(64, "--fp16"), (40, "--bf16"), (128, "--fp16")] {
        let model = Model::new(20);
        let query = model.input("query", F32, &format!("2,2,queries,{depth}"));
        let [key, value] =
            ["key", "value"].map(|name| model.input(name, F32, &format!("2,1,keys,{depth}")));
        let mask = model.input("mask", Bool, "2,1,queries,keys");
        let key = model.node("Transpose", [key]).with("perm", &[0i64, 1, 3, 2][..]).output();
        let scores = model.op("Mul", [model.op("MatMul", [query, key]), model.float(0.25)]);
        let bias = model.op("Where", [mask, model.float(0.0), model.float(f32::NEG_INFINITY)]);
        let weights = model.op("Softmax", [model.op("Add", [scores, bias])]);
        let is_masked = model.op("IsNaN", [weights]);
        let weights = model.op("Where", [is_masked, model.float(0.0), weights]);
        model.output(model.op("MatMul", [weights, value]));
        let sets = [(70, 530), (3, 1), (64, 128)].map(|(queries, keys)| {
            // Some rows see nothing, some see only late keys, and the rest see most.
            let mask = Tensor::from_fn(Bool, &[2, 1, queries, keys], |at| match at / keys % 5 {
                1 => 0.0,
                2 => f64::from(at % keys >= keys / 2),
                _ => f64::from(at % 7 != 3),
            });
            let [key, value] = [1, 2].map(|seed| Tensor::random(F32, &[2, 1, keys, depth], seed));
            vec![random(&[2, 2, queries, depth]), key, value, mask]
        });
        let built = check(&model, &device, &[precision], "wgmma_attention", &sets);
        let reads_bits = |kernel: &BuiltKernel| kernel.source.contains("= bit ?");
        assert!(built.kernels().iter().any(reads_bits), "the mask was not packed");
    }
}

#[test]
fn tune_writes_a_file_that_build_takes() {
    let (Some(device), folder) = (device(), Folder::new()) else { return };
    let (model, path) = (layer("rows", 64, 64), folder.join("model.onnx"));
    model.save(&path);
    let tune = |flags: &[&str]| {
        let mut command = device.command();
        command
            .arg("tune")
            .arg(&path)
            .args(["--device", "cuda", "--candidates", "2"])
            .args(flags)
            .outcome()
    };
    tune(&[]).fails_with(&["nothing to tune", "--dim"]);
    tune(&["--dim", "rows=16", "-o", path.to_str().unwrap()]).fails_with(&["is an input"]);
    let report = tune(&["--dim", "rows=16", "--json"]).json();
    assert_eq!(report["problems"], 1);
    assert!(report["tuned_ms"].as_f64() <= report["untuned_ms"].as_f64());
    let tuning = format!("--tuning={}", folder.join("model.tuning.json").display());
    check(&model, &device, &["--dim", "rows=16", &tuning], "wgmma", &[layer_inputs(16, 64, 64)]);

    let unfit = tuning_file(&folder, "sm_90 product 16x64x64 residual", "64x64 split=8");
    let mut build = device.command();
    build.arg("build").arg(&path).args(["--target", "cuda:sm_90", "--dim", "rows=16", &unfit]);
    build.outcome().fails_with(&["64x64 split=8", "run `tune` again"]);
}
