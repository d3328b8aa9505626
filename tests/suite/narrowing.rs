//! `--fp16`, `--bf16` and `--tf32` spare what is sensitive to absolute error.

use migx_tests::prelude::*;

const LAST_POSITION: usize = 70_000;

/// Checks the model against the interpreter with each narrow type, on the CPU and a GPU.
#[track_caller]
fn check(model: &Model, inputs: &[Tensor], tolerance: f64) {
    let expected = model.interpret(&[inputs]).remove(0);
    let on_gpu = ["--fp16", "--bf16", "--tf32"].map(|flag| (Device::gpu("gfx942"), flag));
    for (device, flag) in [(Some(Device::cpu().one_level(0)), "--bf16")].into_iter().chain(on_gpu) {
        let Some(device) = device else { return };
        let built = model.build_for(&device, &[flag]);
        built.within(Tolerance::Scaled(tolerance)).expect(inputs, &expected);
    }
}

fn late_positions(shape: &[usize]) -> Tensor {
    Tensor::from_fn(I64, shape, |at| (LAST_POSITION - 97 * at) as f64)
}

fn frequencies(shape: &[usize]) -> Tensor {
    Tensor::from_fn(F32, shape, |at| 0.1 * 0.83_f64.powi(at as i32 % 32))
}

fn to_float(model: &Model, value: Value) -> Value {
    model.node("Cast", [value]).with("to", onnx_type(F32) as i64).output()
}

#[test]
fn rotary_angles_stay_exact_however_their_outer_product_is_spelled() {
    let model = Model::new(18);
    let inputs = [late_positions(&[1, 1, 40])];
    let positions = to_float(&model, model.input_like(&inputs[0]));
    let column = model.constant(frequencies(&[1, 32, 1]));
    let spellings = [
        model.op("MatMul", [column, positions]),
        model.node("Einsum", [column, positions]).with("equation", "bfk,bkp->bfp").output(),
        model.op("Conv", [positions, model.constant(frequencies(&[32, 1, 1]))]),
    ];
    for angles in spellings {
        let doubled = model.node("Concat", [angles, angles]).with("axis", 1).output();
        model.output(model.op("Cos", [doubled]));
        model.output(model.op("Sin", [doubled]));
    }
    check(&model, &inputs, 2e-3);
}

#[test]
fn fourier_features_of_many_coordinates_stay_exact() {
    let model = Model::new(18);
    let inputs = [Tensor::uniform(F32, &[40, 24], 0.0..300.0, 1)];
    let angles = model.op("MatMul", [model.input_like(&inputs[0]), model.weight(&[24, 64])]);
    model.output(model.op("Sin", [angles]));
    check(&model, &inputs, 2e-3);
}

#[test]
fn a_table_of_angles_keeps_its_digits() {
    let model = Model::new(18);
    let table = model.constant(Tensor::uniform(F32, &[2048, 32], 0.0..900.0, 1));
    let inputs = [Tensor::i64(&[3], &[2047, 5, 1000])];
    model.output(model.op("Cos", [model.op("Gather", [table, model.input_like(&inputs[0])])]));
    check(&model, &inputs, 1e-4);
}

#[test]
fn angles_stay_exact_through_a_loop() {
    let model = Model::new(18);
    let inputs = [Tensor::uniform(F32, &[40, 24], 0.0..300.0, 1), Tensor::i64(&[], &[2])];
    let [x, count] = inputs.each_ref().map(|input| model.input_like(input));
    let start = model.op("MatMul", [x, model.weight(&[24, 64])]);
    let body = model.subgraph();
    body.input("iteration", I64, "");
    body.output(body.input("goes_on", Bool, ""));
    body.output(body.op("Add", [body.input("phase", F32, "40,64"), body.float(0.5)]));
    let phase = model.node("Loop", [count, Value::ABSENT, start]).with("body", body).output();
    model.output(model.op("Sin", [phase]));
    check(&model, &inputs, 2e-3);
}

#[test]
fn indices_that_pass_through_a_product_stay_whole() {
    let model = Model::new(18);
    let one_hot = Tensor::from_fn(F32, &[40, 40], |at| f64::from(at % 41 == 0));
    let inputs = [one_hot, late_positions(&[40, 16])];
    let [choice, indices] = inputs.each_ref().map(|input| model.input_like(input));
    let chosen = model.op("MatMul", [choice, to_float(&model, indices)]);
    model.output(model.node("Cast", [chosen]).with("to", onnx_type(I64) as i64).output());
    check(&model, &inputs, 0.0);
}

/// A detector adds small learnt offsets to a grid, and then takes differences of the corners.
#[test]
fn coordinates_keep_the_offsets_that_were_added_to_a_grid() {
    let model = Model::new(18);
    let inputs = [Tensor::random(F32, &[600, 32], 1)];
    let offsets =
        model.op("MatMul", [model.input_like(&inputs[0]), model.weight_for_sums(&[32, 8], 32)]);
    let grid = model.constant(Tensor::from_fn(F32, &[600, 1], |at| at as f64 + 0.5));
    let corners = model.op("Add", [grid, offsets]);
    let split = model.node("Split", [corners]).with("axis", 1).with("num_outputs", 2);
    model.output(model.op("Sub", split.outputs::<2>()));
    check(&model, &inputs, 2e-2);
}

#[test]
fn learnt_products_stay_narrow_beside_a_sine() {
    let Some(gpu) = Device::double("gfx942") else { return };
    let model = Model::new(18);
    let layer = |x| model.op("MatMul", [x, model.weight(&[64, 64])]);
    let hidden = layer(model.op("Relu", [layer(model.input("x", F32, "40,64"))]));
    model.output(layer(model.op("Sin", [hidden])));
    let schedule = model.dump_for(&gpu, &["--fp16"]).schedule();
    assert_eq!(schedule.matches("multiplied in float16").count(), 3, "{schedule}");
}

#[test]
fn weights_are_narrowed_if_the_chosen_type_holds_them() {
    for (scale, flag, format) in [
        (1e6, "--fp16", "float32"),
        (1e-7, "--fp16", "float32"),
        (1e6, "--bf16", "bfloat16"),
        (1.0, "--fp16", "float16"),
    ] {
        let model = Model::new(18);
        let inputs = [Tensor::random(F32, &[8, 32], 1)];
        let weights = model.weight_within(&[32, 16], scale);
        model.output(model.op("MatMul", [model.input_like(&inputs[0]), weights]));
        let dump = model.dump_for(&Device::cpu(), &[flag]);
        assert!(dump.schedule().contains(&format!("multiplied in {format}")), "{scale} {flag}");
        dump.built.verify(&[inputs]);
    }
}

#[test]
fn a_large_table_of_position_biases_keeps_its_digits() {
    let model = Model::new(18);
    let inputs = [Tensor::random(F32, &[16, 4096], 1)];
    let slopes =
        Tensor::from_fn(F32, &[16, 4096], |at| (at % 4096) as f64 * 0.7 / (1 + at / 4096) as f64);
    let scores = model.op("Add", [model.input_like(&inputs[0]), model.constant(slopes)]);
    model.output(model.op("Softmax", [scores]));
    check(&model, &inputs, 1e-4);
}

#[test]
fn a_mask_that_was_cast_from_bfloat16_does_not_overflow_float16() {
    let model = Model::new(18);
    let inputs = [Tensor::random(F32, &[256, 256], 1)];
    let mask =
        Tensor::from_fn(BF16, &[256, 256], |at| if at % 256 < at / 256 { 0.0 } else { -3e38 });
    let scores = [model.input_like(&inputs[0]), to_float(&model, model.constant(mask))];
    model.output(model.op("Softmax", [model.op("Add", scores)]));
    model.build(&["--fp16"]).within(Tolerance::Scaled(1e-4)).verify(&[inputs]);
}

/// The schedule of a GPU in bfloat16.
fn narrow_schedule(model: &Model, flags: &[&str]) -> Option<String> {
    Some(model.dump_for(&Device::double("gfx942")?, &[&["--bf16"], flags].concat()).schedule())
}

#[test]
fn boxes_reach_their_suppression_in_float32() {
    let model = Model::new(18);
    let x = model.input("x", F32, "1,100,32");
    let shares = model.op("Sigmoid", [model.op("MatMul", [x, model.weight(&[32, 4])])]);
    let boxes = model.op("Mul", [shares, model.input("side", F32, "")]);
    let scores = model.input("scores", F32, "1,1,100");
    model.output(model.op("NonMaxSuppression", [boxes, scores, model.ints(&[10])]));
    let Some(schedule) = narrow_schedule(&model, &[]) else { return };
    assert!(schedule.contains("in bfloat16") && !schedule.contains(":bfloat16"), "{schedule}");
}

#[test]
fn an_expected_position_is_summed_in_float32() {
    let model = Model::new(18);
    let x = model.input("x", F32, "40,length");
    let length = model.op("Gather", [model.op("Shape", [x]), model.int(1)]);
    let range = to_float(&model, model.op("Range", [model.int(0), length, model.int(1)]));
    let column = model.op("Unsqueeze", [range, model.ints(&[1])]);
    let both = model.node("Concat", [column, column]).with("axis", 1).output();
    model.output(model.op("MatMul", [model.op("Softmax", [x]), both]));
    check(&model, &[Tensor::random(F32, &[40, 3001], 1)], 1e-5);
}

#[test]
fn an_angle_is_not_read_back_from_a_narrow_output() {
    let model = Model::new(18);
    let angles = model.op("MatMul", [model.input("x", F32, "40,64"), model.weight(&[64, 64])]);
    model.output(model.op("Reshape", [angles, model.ints(&[-1])]));
    model.output(model.op("Sin", [angles]));
    let Some(schedule) = narrow_schedule(&model, &["--convert-io"]) else { return };
    assert!(!schedule.contains("= output0"), "{schedule}");
}

#[test]
fn attention_between_quantised_products_stays_narrow() {
    let model = Model::new(23);
    let layer = |x| {
        let [codes, scale, zero] = model.node("DynamicQuantizeLinear", [x]).outputs();
        let weights = model.constant(Tensor::random(I8, &[32, 32], 1));
        let sums = to_float(&model, model.op("MatMulInteger", [codes, weights, zero]));
        model.op("Mul", [sums, scale])
    };
    let heads = layer(model.input("x", F32, "1,2,40,32"));
    model.output(layer(model.op("Attention", [heads, heads, heads])));
    let Some(schedule) = narrow_schedule(&model, &[]) else { return };
    assert!(schedule.contains("multiplied in bfloat16"), "{schedule}");
}

#[test]
fn an_embedding_of_positions_leaves_the_residual_stream_narrow() {
    let model = Model::new(18);
    let x = model.input("x", F32, "length,64");
    let length = model.op("Gather", [model.op("Shape", [x]), model.int(0)]);
    let positions = model.op("Range", [model.int(0), length, model.int(1)]);
    let embedded = model.op("Gather", [model.weight(&[128, 64]), positions]);
    let residual = model.op("Add", [model.op("MatMul", [x, model.weight(&[64, 64])]), embedded]);
    model.output(model.op("LayerNormalization", [residual, model.weight(&[64])]));
    let Some(schedule) = narrow_schedule(&model, &[]) else { return };
    assert!(schedule.contains("store buffer1:bfloat16"), "{schedule}");
}

#[test]
fn the_extremes_of_a_product_that_is_also_an_output_are_found() {
    let Some(device) = Device::gpu("sm_80") else { return };
    let model = Model::new(18);
    let inputs = [Tensor::random(F32, &[3, 64], 1)];
    let logits = model.op("MatMul", [model.input_like(&inputs[0]), model.weight(&[64, 96])]);
    model.output(logits);
    for operator in ["ArgMax", "ArgMin"] {
        model.output(model.node(operator, [logits]).with("axis", 1).output());
    }
    model.build_for(&device, &["--fp16"]).verify(&[inputs]);
}
