//! Products of 8-bit floats: from a file that has them, and from `--fp8`.

use migx_tests::prelude::*;

/// Those with instructions for them, and then two that widen the codes.
const CHIPS: [&str; 7] = ["sm_90", "sm_89", "gfx942", "gfx950", "gfx1201", "sm_80", "gfx1100"];
/// Hopper adds with fewer digits than a float32 has.
const SHORT_SUMS: Tolerance = Tolerance::Scaled(1e-3);

fn devices() -> Vec<Device> {
    let mut devices = Vec::from_iter(CHIPS.into_iter().filter_map(Device::gpu));
    devices.dedup();
    devices.push(Device::cpu());
    devices
}

/// Quantises and dequantises, as NVIDIA's Model Optimizer does with both operands.
fn rounded(model: &Model, value: Value, scales: Tensor, axis: i64) -> Value {
    let zero = Tensor::from_bytes(F8E4M3Fn, &scales.shape, vec![0; scales.values().len()]);
    let [scales, zero] = [scales, zero].map(|tensor| model.constant(tensor));
    let codes = model.node("QuantizeLinear", [value, scales, zero]).with("axis", axis).output();
    model.node("DequantizeLinear", [codes, scales, zero]).with("axis", axis).output()
}

#[test]
fn a_files_codes_are_multiplied_as_they_are() {
    let model = Model::new(21);
    let single = || Tensor::filled(F32, &[], 0.01);
    let each = |count| Tensor::uniform(F32, &[count], 0.002..0.004, 1);
    let x = rounded(&model, model.input("x", F32, "rows,200"), single(), 1);
    let weights = rounded(&model, model.weight(&[72, 200]), each(72), 0);
    model.output(model.node("Gemm", [x, weights, model.weight(&[72])]).with("transB", 1).output());
    let image = rounded(&model, model.input("image", F32, "2,24,9,11"), single(), 1);
    let filters = rounded(&model, model.weight(&[40, 24, 3, 3]), each(40), 0);
    model.output(model.node("Conv", [image, filters]).with("pads", [1; 4]).output());

    // Some inputs are too small for a code, with either sign, and some too large.
    let spread = |shape: &[usize]| {
        let values = Tensor::random(F32, shape, 2).values();
        Tensor::from_fn(F32, shape, |at| 6.0 * values[at].powi(7))
    };
    let sets = [70, 2].map(|rows| vec![spread(&[rows, 200]), spread(&[2, 24, 9, 11])]);
    let expected = model.interpret(&sets);
    for device in devices() {
        let built = model.build_for(&device, &[]).within(SHORT_SUMS);
        built.expect_all(&sets, &expected, &[]);
        let target = device.target();
        let has_instructions = CHIPS[..5].iter().any(|chip| target.ends_with(chip));
        let uses_them = |kernel: &BuiltKernel| {
            ["FORMAT_FLOAT8 1", "FLOAT8_OPERANDS 1"].iter().any(|it| kernel.source.contains(it))
        };
        assert_eq!(built.kernels().iter().any(uses_them), has_instructions, "on {device}");
    }
}

#[test]
fn the_flag_rounds_to_three_bits_of_mantissa() {
    let model = Model::new(20);
    let hidden = model
        .op("MatMul", [model.input("x", F32, "rows,96"), model.weight_for_sums(&[96, 80], 96)]);
    model.output(
        model.op("MatMul", [model.op("Relu", [hidden]), model.weight_for_sums(&[80, 24], 80)]),
    );
    let inputs = [Tensor::random(F32, &[50, 96], 1)];
    let exact = model.interpret(&[&inputs]).remove(0).remove(0).values();
    for device in [Some(Device::chosen()), Device::double("gfx942")].into_iter().flatten() {
        let found = model.build_for(&device, &["--fp8", "--fp16"]).run(&inputs).remove(0).values();
        let squares: f64 =
            found.iter().zip(&exact).map(|(found, exact)| (found - exact).powi(2)).sum();
        let error = (squares / exact.iter().map(|it| it * it).sum::<f64>()).sqrt();
        // Four operands are each off by 2.6% on average.
        assert!((0.03..0.07).contains(&error), "{error} on {device}");
    }
}

/// Moving a factor into the weights would leave them without codes.
#[test]
fn a_convolution_keeps_its_codes_before_a_bias() {
    let Some(device) = Device::gpu("sm_90") else { return };
    let model = Model::new(20);
    let image = model.input("x", F32, "2,32,9,11");
    let operands = [image, model.weight(&[48, 32, 1, 1]), model.weight(&[48])];
    model.output(model.op("Conv", operands));
    let optimized = model.dump_for(&device, &["--fp8"]).optimized();
    let after = &optimized[optimized.find("Convolution").unwrap()..];
    assert!(after.contains("Multiply"), "{optimized}");
}
