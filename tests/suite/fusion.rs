//! Which dispatches a graph becomes, and that they still give the interpreter's answer.

use migx_tests::prelude::*;

/// The kinds of the dispatches in the CPU's schedule.
fn dispatches(model: &Model, inputs: &[Tensor]) -> Vec<String> {
    let dump = model.dump_for(&Device::cpu(), &[]);
    dump.built.verify(&[inputs]);
    dump.dispatches()
}

fn mean(model: &Model, x: Value) -> Value {
    model.op("ReduceMean", [x, model.ints(&[-1])])
}

#[test]
fn a_norm_or_softmax_is_one_kernel_however_it_is_spelled() {
    let spellings: [fn(&Model, Value) -> Value; 5] = [
        |model, x| model.op("LayerNormalization", [x, model.weight(&[48]), model.weight(&[48])]),
        |model, x| {
            let centred = model.op("Sub", [x, mean(model, x)]);
            let variance = mean(model, model.op("Pow", [centred, model.float(2.0)]));
            model.op(
                "Div",
                [centred, model.op("Sqrt", [model.op("Add", [variance, model.float(1e-5)])])],
            )
        },
        |model, x| {
            let root = model.op("Sqrt", [mean(model, model.op("Mul", [x, x]))]);
            model.op(
                "Mul",
                [model.weight(&[48]), model.op("Mul", [model.op("Reciprocal", [root]), x])],
            )
        },
        |model, x| model.op("LogSoftmax", [model.op("Tanh", [x])]),
        |model, x| {
            let powers = model.op("Exp", [x]);
            model.op("Div", [powers, model.op("ReduceSum", [powers, model.ints(&[2])])])
        },
    ];
    for spelling in spellings {
        let model = Model::new(18);
        model.output(spelling(&model, model.input("x", F32, "batch,sequence,48")));
        assert_eq!(dispatches(&model, &[Tensor::random(F32, &[2, 5, 48], 1)]), ["fill"], "{model}");
    }
}

#[test]
fn remaps_and_shape_arithmetic_launch_nothing() {
    let model = Model::new(18);
    let x = model.input("x", F32, "batch,sequence,12");
    let leading = model.op("Slice", [model.op("Shape", [x]), model.ints(&[0]), model.ints(&[2])]);
    let shape = model.node("Concat", [leading, model.ints(&[3, -1])]).with("axis", 0).output();
    let heads = model
        .node("Transpose", [model.op("Reshape", [x, shape])])
        .with("perm", [0, 2, 1, 3])
        .output();
    model.output(model.op("Relu", [model.op("Flatten", [heads])]));
    assert_eq!(dispatches(&model, &[Tensor::random(F32, &[2, 5, 12], 1)]), ["fill"]);
}

#[test]
fn a_product_takes_its_bias_activation_and_residual_across_reshapes() {
    let model = Model::new(20);
    let x = model.input("x", F32, "batch,7,16");
    let rows = model.op("Reshape", [x, model.ints(&[-1, 16])]);
    let dense = model.op("Gemm", [rows, model.weight(&[16, 16]), model.weight(&[16])]);
    let activated = model.op("Gelu", [model.op("Reshape", [dense, model.ints(&[-1, 7, 16])])]);
    model.output(model.op("Add", [activated, x]));
    assert_eq!(dispatches(&model, &[Tensor::random(F32, &[3, 7, 16], 1)]), ["matmul"]);
}

#[test]
fn an_epilogue_does_not_mix_a_product_with_its_transpose() {
    let model = Model::new(18);
    let product = model.op("MatMul", [model.input("x", F32, "16,16"), model.weight(&[16, 16])]);
    model.output(model.op("Sub", [product, model.op("Transpose", [product])]));
    assert_eq!(dispatches(&model, &[Tensor::random(F32, &[16, 16], 1)]), ["matmul", "fill"]);
}

#[test]
fn outputs_may_repeat_each_other_and_the_inputs() {
    let model = Model::new(18);
    let x = model.input("x", F32, "batch,4");
    let doubled = model.op("Add", [x, x]);
    for output in [
        doubled,
        model.op("Flatten", [doubled]),
        model.op("Identity", [x]),
        model.op("Neg", [doubled]),
    ] {
        model.output(output);
    }
    model.verify(&[Tensor::random(F32, &[3, 4], 1)]);
}

#[test]
fn a_loop_may_swap_keep_and_drop_what_it_carries() {
    let model = Model::new(18);
    let (count, x) = (model.input("count", I64, ""), model.input("x", F32, "length"));
    let body = model.subgraph();
    let (_, goes_on) = (body.input("i", I64, ""), body.input("goes_on", Bool, ""));
    let [first, second, kept, _] =
        ["first", "second", "kept", "dropped"].map(|name| body.input(name, F32, "length"));
    for output in [goes_on, second, first, kept, body.op("Add", [kept, x])] {
        body.output(output);
    }
    let [a, b, c, d] = [1.0, 2.0, 3.0, 4.0].map(|factor| model.op("Mul", [x, model.float(factor)]));
    let results =
        model.node("Loop", [count, Value::ABSENT, a, b, c, d]).with("body", body).output_list(4);
    results.into_iter().for_each(|result| model.output(result));
    let sets = [0, 1, 4].map(|count| [Tensor::i64(&[], &[count]), Tensor::random(F32, &[5], 1)]);
    model.build(&[]).verify(&sets);
}

#[test]
fn a_group_norm_keeps_the_layout_of_its_image() {
    let model = Model::new(18);
    let x = model.input("x", F32, "batch,16,height,width");
    let image = model.op("Conv", [x, model.weight(&[16, 16, 1, 1])]);
    let grouped = model.op("Reshape", [image, model.ints(&[0, 4, -1])]);
    let normal =
        model.op("InstanceNormalization", [grouped, model.weight(&[4]), model.weight(&[4])]);
    let restored = model.op("Reshape", [normal, model.op("Shape", [image])]);
    let next = model.op("Conv", [model.op("Relu", [restored]), model.weight(&[8, 16, 1, 1])]);
    model.output(model.op("GlobalMaxPool", [next]));
    let inputs = [Tensor::random(F32, &[2, 16, 9, 7], 1)];
    // Two fills for the lines, one for the groups, one for the norm, and two for the pool. None
    // transposes.
    let expected = [&["convolution"][..], &["fill"; 4], &["convolution"], &["fill"; 2]];
    assert_eq!(dispatches(&model, &inputs), expected.concat());
    let Some(gpu) = Device::gpu("gfx942") else { return };
    model.build_for(&gpu, &[]).verify(&[inputs]);
}

#[test]
fn a_long_signal_is_reduced_line_by_line() {
    let model = Model::new(18);
    let x = model.input("x", F32, "2,3,length");
    let signal = model.op("Conv", [x, model.weight(&[8, 3, 1])]);
    let normal =
        model.op("InstanceNormalization", [signal, model.weight(&[8]), model.weight(&[8])]);
    // All are negative, so that padding with zeros would show.
    let lowered = model.op("Sub", [model.op("Tanh", [normal]), model.float(2.0)]);
    model.output(model.op("GlobalMaxPool", [lowered]));
    let sets = [1, 256, 1300].map(|length| [Tensor::random(F32, &[2, 3, length], 1)]);
    let fills = dispatches(&model, &sets[0]).len() - 1;
    assert!(fills >= 6, "each of three reductions takes two fills, but there are {fills}");
    model.build(&[]).verify(&sets);
    let Some(gpu) = Device::gpu("gfx942") else { return };
    model.build_for(&gpu, &[]).verify(&sets);
}

#[test]
fn deformable_attention_sums_its_samples_with_the_channels_innermost() {
    let model = Model::new(18);
    let weights = model.input("weights", F32, "2,1,queries,16");
    let levels = ["fine", "coarse"].map(|name| {
        let image = model.input(name, F32, &format!("2,20,{name}_height,6"));
        let grid = model.input(&format!("{name}_grid"), F32, "2,queries,8,2");
        model.op("Unsqueeze", [model.op("GridSample", [image, grid]), model.ints(&[3])])
    });
    let stacked = model.node("Concat", levels).with("axis", 3).output();
    let samples = model.op("Reshape", [stacked, model.ints(&[0, 0, 0, 16])]);
    let sums = model.op("ReduceSum", [model.op("Mul", [samples, weights]), model.ints(&[3])]);
    model.output(model.op("Conv", [sums, model.weight(&[8, 20, 1, 1])]));
    let shapes = [[2, 1, 5, 16], [2, 20, 7, 6], [2, 5, 8, 2], [2, 20, 3, 6], [2, 5, 8, 2]];
    let inputs: Vec<_> =
        shapes.iter().zip(1..).map(|(shape, seed)| Tensor::random(F32, shape, seed)).collect();
    let dump = model.dump_for(&Device::cpu(), &[]);
    // The sums, the convolution and the output's copy.
    assert_eq!(dump.dispatches(), ["fill", "convolution", "fill"]);
    assert!(dump.schedule().lines().nth(1).unwrap().contains("in the order [0, 2, 3, 1]"));
    assert_eq!(dump.built.verify(&[&inputs]).counter("launches"), [3]);
    let report = migx_aot().arg("inspect").arg(&dump.built.bundle).arg("--json").outcome().json();
    assert!(report["programs"][0]["launches"][0]["label"].as_str().unwrap().starts_with("map "));
    let Some(gpu) = Device::gpu("gfx942") else { return };
    model.build_for(&gpu, &[]).verify(&[inputs]);
}
