//! Products of bytes and of TF32 on the tensor cores of sm_90.

use crate::hopper::{device, tuning_file, uses};
use migx_tests::prelude::*;

fn codes(element: ElementType, shape: &[usize], seed: u64) -> Tensor {
    let range = if element == I8 { -128.0..128.0 } else { 0.0..256.0 };
    Tensor::uniform(element, shape, range, seed)
}

/// Scales that are powers of two, so that every device rounds alike.
fn scale(model: &Model, exponent: i32) -> Value {
    model.float(2f32.powi(exponent))
}

fn zero(model: &Model, element: ElementType, value: f64) -> Value {
    model.constant(Tensor::filled(element, &[], value))
}

#[test]
fn sums_of_bytes_are_exact() {
    let Some(device) = device() else { return };
    for (left, right, [rows, depth, columns]) in [(U8, I8, [70, 300, 72]), (I8, U8, [17, 4200, 37])]
    {
        let (model, inputs) = (Model::new(18), [vec![codes(left, &[rows, depth], 1)]]);
        let weights = model.constant(codes(right, &[depth, columns], 2));
        model.output(model.op("MatMulInteger", [model.input_like(&inputs[0][0]), weights]));
        let built = model.build_for(&device, &[]);
        assert!(uses(&built, "wgmma"));
        built.verify(&inputs);
    }
}

#[test]
fn codes_stay_bytes_through_a_residual_sum_in_every_kind_of_tiling() {
    let (Some(device), folder) = (device(), Folder::new()) else { return };
    for (columns, choices) in [
        (144, ["64x64 teams=2", "128x128", "64x64 split=2"]),
        (72, ["64x32 lean", "64x96", "64x32 split=4"]),
    ] {
        let model = Model::new(20);
        let inputs = [vec![codes(U8, &[100, 1040], 1), codes(I8, &[100, columns], 2)]];
        let real = |codes, exponent, zero| {
            model.op("DequantizeLinear", [codes, scale(&model, exponent), zero])
        };
        let x = real(model.input_like(&inputs[0][0]), -6, zero(&model, U8, 120.0));
        let residual = real(model.input_like(&inputs[0][1]), -3, zero(&model, I8, 0.0));
        let scales = Tensor::from_fn(F32, &[columns], |column| 0.5f64.powi(8 + column as i32 % 3));
        let weights = [model.constant(codes(I8, &[1040, columns], 3)), model.constant(scales)];
        let product = model.op("MatMul", [x, model.op("DequantizeLinear", weights)]);
        let bias = model.constant(Tensor::from_fn(F32, &[columns], |column| column as f64 / 16.0));
        let sum = model.op("Add", [model.op("Add", [product, bias]), residual]);
        model.output(model.op("QuantizeLinear", [sum, scale(&model, -2), zero(&model, I8, 3.0)]));

        let expected = model.interpret(&inputs).remove(0);
        let (problem, _) = model.dump_for(&device, &[]).tilings().pop_first().unwrap();
        assert!(problem.starts_with("sm_90 product") && problem.contains("residual"), "{problem}");
        for choice in choices {
            let built = model.build_for(&device, &[&tuning_file(&folder, &problem, choice)]);
            built.expect(&inputs[0], &expected);
        }
    }
}

/// Many results are ties, and many beyond the codes. A NaN has the lowest code.
#[test]
fn sums_round_and_saturate_to_codes() {
    let Some(device) = device() else { return };
    let model = Model::new(20);
    let floats = Tensor::from_fn(F32, &[70, 128], |place| [0.0, f64::NAN, 32.0][place % 3]);
    let inputs = [vec![codes(I8, &[70, 16], 1), floats]];
    let [x, floats] = [0, 1].map(|position| model.input_like(&inputs[0][position]));
    let table =
        [(I8, 0.0, false), (U8, 0.0, false), (I8, -5.0, false), (U8, 131.0, true), (I8, 0.0, true)];
    for ((element, offset, adds_floats), seed) in table.into_iter().zip(2..) {
        let sums = model.op("MatMulInteger", [x, model.constant(codes(I8, &[16, 128], seed))]);
        let mut real = model.node("Cast", [sums]).with("to", 1).output();
        if adds_floats {
            real = model.op("Add", [real, floats]);
        }
        let coding = [scale(&model, 7), zero(&model, element, offset)];
        model.output(model.op("QuantizeLinear", [real, coding[0], coding[1]]));
    }
    let sums = model.op("MatMulInteger", [x, model.constant(codes(I8, &[16, 128], 9))]);
    let roots = model.op("Sqrt", [model.node("Cast", [sums]).with("to", 1).output()]);
    model.output(model.op("QuantizeLinear", [roots, scale(&model, 1), zero(&model, I8, 0.0)]));
    let built = model.build_for(&device, &[]).within(Tolerance::Exact);
    let rounds = |kernel: &&BuiltKernel| kernel.source.contains("#define ROUNDS_CODES 1");
    assert_eq!(built.kernels().iter().filter(rounds).count(), 4);
    built.verify(&inputs);
}

/// In units of the codes, either product would overflow float16, though their sum does not.
#[test]
fn products_that_are_added_for_wide_codes_keep_their_scale() {
    let Some(device) = device() else { return };
    let model = Model::new(21);
    let real = |codes| model.op("DequantizeLinear", [codes, scale(&model, -6)]);
    let x = real(model.input("x", I8, "20,64"));
    let other = model.input("other", I8, "20,64");
    let product = |x, code| {
        model.op("MatMul", [x, real(model.constant(Tensor::filled(I8, &[64, 64], code)))])
    };
    let sum = model.op("Add", [product(x, 100.0), product(real(other), -99.0)]);
    model.output(model.op("QuantizeLinear", [sum, scale(&model, -12), zero(&model, U16, 0.0)]));
    let inputs = [(); 2].map(|()| Tensor::filled(I8, &[20, 64], 64.0));
    let built = model.build_for(&device, &["--fp16"]);
    built.expect(&inputs, &[Tensor::filled(U16, &[20, 64], 4096.0)]);
}

#[test]
fn a_stem_is_pooled_as_codes() {
    let Some(device) = device() else { return };
    let model = Model::new(20);
    let coded = |value, exponent, zero| {
        let codes = model.op("QuantizeLinear", [value, scale(&model, exponent), zero]);
        model.op("DequantizeLinear", [codes, scale(&model, exponent), zero])
    };
    let convolve = |image, shape: &[usize], stride: usize| {
        let weights = [model.constant(codes(I8, shape, 3)), scale(&model, -9)];
        let node = model.node("Conv", [image, model.op("DequantizeLinear", weights)]);
        node.with("pads", [shape[2] / 2; 4]).with("strides", [stride; 2]).output()
    };
    let image = coded(model.input("x", F32, "n,3,h,w"), -7, zero(&model, U8, 128.0));
    let stem = model.op("Relu", [convolve(image, &[32, 3, 7, 7], 2)]);
    let pool = model.node("MaxPool", [stem]).with("kernel_shape", [3; 2]).with("pads", [1; 4]);
    let pooled = coded(pool.with("strides", [2; 2]).output(), -6, zero(&model, U8, 0.0));
    model.output(convolve(pooled, &[48, 32, 3, 3], 2));
    let dump = model.dump_for(&device, &[]);
    assert!(!dump.schedule().contains(":float32[s0, 32"), "{}", dump.schedule());
    assert!(uses(&dump.built, "wgmma_convolution"));
    dump.built.verify(&[[Tensor::random(F32, &[2, 3, 37, 41], 1)]]);
}

/// As ONNX Runtime writes a residual block whose codes are symmetric.
#[test]
fn a_symmetric_file_rounds_once_around_a_relu() {
    let model = Model::new(20);
    let coded = |value, exponent| {
        let coding = [scale(&model, exponent), zero(&model, I8, 0.0)];
        let codes = model.op("QuantizeLinear", [value, coding[0], coding[1]]);
        model.op("DequantizeLinear", [codes, coding[0], coding[1]])
    };
    let convolve = |image, seed| {
        let weights = [model.constant(codes(I8, &[64, 64, 1, 1], seed)), scale(&model, -9)];
        coded(model.op("Conv", [image, model.op("DequantizeLinear", weights)]), -6)
    };
    let image = coded(model.input("x", F32, "2,64,9,11"), -7);
    let shortcut = convolve(image, 1);
    let hidden = coded(model.op("Relu", [convolve(image, 2)]), -6);
    let sum = coded(model.op("Add", [convolve(hidden, 3), shortcut]), -6);
    let bounded = model.op("Clip", [sum, model.float(-0.3), model.float(1.21)]);
    model.output(convolve(coded(bounded, -6), 4));
    let inputs = [[Tensor::random(F32, &[2, 64, 9, 11], 1)]];
    for device in [Some(Device::cpu()), device()].into_iter().flatten() {
        let dump = model.dump_for(&device, &[]);
        let schedule = dump.schedule();
        assert_eq!(
            schedule.matches("store buffer").count(),
            schedule.matches(":int8[2, 64, 9, 11]").count() + 1,
            "{schedule}"
        );
        assert_eq!(dump.optimized().matches("Code(I8)").count(), 6);
        dump.built.within(Tolerance::Exact).verify(&inputs);
    }
}

/// Three products share a launch, and a norm and attention store their results as codes.
#[test]
fn a_quantised_transformer_needs_no_kernel_to_quantise() {
    let Some(device) = device() else { return };
    let model = Model::new(23);
    let x = model.input("x", F32, "2,40,64");
    let normed = model.op("LayerNormalization", [x, model.weight(&[64]), model.weight(&[64])]);
    let layer = |x| {
        model.op(
            "Add",
            [model.op("MatMul", [x, model.weight_for_sums(&[64, 64], 64)]), model.weight(&[64])],
        )
    };
    let heads = [(); 3].map(|()| layer(normed));
    let attention = model.node("Attention", heads).with("q_num_heads", 2).with("kv_num_heads", 2);
    model.output(model.op("Add", [layer(attention.output()), normed]));
    let inputs = [Tensor::random(F32, &[2, 40, 64], 1)];
    for flag in ["--int8", "--fp8"] {
        let dump = model.dump_for(&device, &[flag, "--fp16"]);
        assert_eq!(dump.dispatches(), ["fill", "matmul", "attention", "matmul"]);
        assert_eq!(dump.built.kernels().len(), 4);
        assert!(uses(&dump.built, "wgmma_attention"));
        let expected = model.build_for(&Device::cpu(), &[flag]).run(&inputs);
        dump.built.within(Tolerance::Scaled(1e-2)).expect(&inputs, &expected);
    }
}

/// Cutting the low bits off, as the instruction does by itself, would give 256.
#[test]
fn tf32_operands_are_rounded() {
    let Some(device) = device() else { return };
    let (model, nearly) = (Model::new(20), 1.0 + 0.75 / 1024.0);
    let weights = model.constant(Tensor::filled(F32, &[256, 40], nearly));
    model.output(model.op("MatMul", [model.input("x", F32, "70,256"), weights]));
    let built = model.build_for(&device, &["--tf32"]).within(Tolerance::Scaled(1e-5));
    assert!(uses(&built, "wgmma"));
    let expected = Tensor::filled(F32, &[70, 40], 256.0 * (1.0 + 1.0 / 1024.0f64).powi(2));
    built.expect(&[Tensor::filled(F32, &[70, 256], nearly)], &[expected]);
}
