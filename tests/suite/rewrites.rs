//! Values for which a rewrite does not hold. The expected results are worked out here, since the
//! interpreter shares the builder's simplifications.

use migx_tests::prelude::*;

/// Convolves four channels of `pixel` with two filters of `weight`, then applies each operator with
/// its number for each filter. Gives one pixel of each filter's result.
fn after_convolution(
    pixel: f64,
    weight: f64,
    steps: &[(&str, [f32; 2])],
    flags: &[&str],
) -> Vec<f64> {
    let model = Model::new(18);
    let image = Tensor::filled(F32, &[1, 4, 1, 2], pixel);
    let weights = model.constant(Tensor::filled(F32, &[2, 4, 1, 1], weight));
    let mut result = model.op("Conv", [model.input_like(&image), weights]);
    for (operator, numbers) in steps {
        result = model.op(operator, [result, model.constant(Tensor::f32(&[2, 1, 1], numbers))]);
    }
    model.output(result);
    model.build(flags).run(&[image])[0].values().into_iter().step_by(2).collect()
}

#[track_caller]
fn assert_near(found: &[f64], expected: &[f64]) {
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        assert!(
            found == expected || (found / expected - 1.0).abs() < 2e-3,
            "{found} is not {expected}"
        );
    }
}

#[test]
fn factors_that_would_take_weights_out_of_range_stay_behind_a_convolution() {
    let small = after_convolution(3e4, 0.02, &[("Mul", [1.0, 1e-6])], &["--fp16"]);
    assert_near(&small, &[2400.0, 2.4e-3]);
    let large = after_convolution(1e-3, 100.0, &[("Mul", [1e4, 1.0])], &["--fp16"]);
    assert_near(&large, &[4000.0, 0.4]);
    for flags in [&[][..], &["--bf16"]] {
        let tiny =
            after_convolution(2f64.powi(100), 2f64.powi(-100), &[("Div", [1.0, 1e20])], flags);
        assert_near(&tiny, &[4.0, 4e-20]);
        let huge =
            after_convolution(2f64.powi(-100), 2f64.powi(100), &[("Mul", [1e20, 1.0])], flags);
        assert_near(&huge, &[4e20, 4.0]);
    }
}

#[test]
fn infinities_and_rounding_survive_a_convolution() {
    let over_zero = after_convolution(1.0, 1.0, &[("Div", [0.0, -0.0])], &[]);
    assert_eq!(over_zero, [f64::INFINITY, f64::NEG_INFINITY]);
    let steps = [("Sub", [1.0, 1.0]), ("Mul", [f32::INFINITY, 2.0])];
    assert_eq!(after_convolution(1.0, 1.0, &steps, &[]), [f64::INFINITY, 6.0]);
    let rounding = [("Add", [12582912.0; 2]), ("Sub", [12582912.0; 2])];
    assert_eq!(after_convolution(1.0, 0.7, &rounding, &[]), [3.0, 3.0]);
}

/// The weight of the second of two keys, with each operand of the first product multiplied by
/// `factor`, and the scores passed through `change`.
fn second_weight(
    query: f32,
    keys: [f32; 2],
    factor: f32,
    change: fn(&Model, Value) -> Value,
) -> f64 {
    let model = Model::new(18);
    let inputs = [
        Tensor::f32(&[1, 1], &[query]),
        Tensor::f32(&[1, 2], &keys),
        Tensor::f32(&[2, 1], &[0.0, 1.0]),
    ];
    let [query, key, value] = inputs.each_ref().map(|tensor| model.input_like(tensor));
    let scaled = [query, key].map(|operand| model.op("Mul", [operand, model.float(factor)]));
    let weights = model.op("Softmax", [change(&model, model.op("MatMul", scaled))]);
    model.output(model.op("MatMul", [weights, value]));
    model.build(&[]).run(&inputs)[0].values()[0]
}

#[test]
fn attention_keeps_factors_that_matter_where_they_are() {
    let sigmoid_of_one = 1.0 / (1.0 + (-1f64).exp());
    let in_range = second_weight(1e25, [0.0, 1e25], 1e-25, |_, scores| scores);
    assert_near(&[in_range], &[sigmoid_of_one]);
    let floored = second_weight(41.0, [0.0, 1.0], 1.0, |model, scores| {
        model.op("Floor", [model.op("Div", [scores, model.float(41.0)])])
    });
    assert_near(&[floored], &[sigmoid_of_one]);
}

#[test]
fn a_steep_gate_is_a_number_at_zero() {
    let model = Model::new(18);
    let number = |value| model.constant(Tensor::filled(F16, &[], value));
    let x = model.input("x", F16, "3");
    let curve = model.op("Tanh", [model.op("Mul", [x, number(40000.0)])]);
    let gated = model.op("Mul", [x, model.op("Add", [curve, number(1.0)])]);
    model.output(model.op("Mul", [gated, number(0.5)]));
    let halves = |values| Tensor::f32(&[3], values).cast(F16);
    model.expect(&[halves(&[-1.0, 0.0, 1.0])], &[halves(&[0.0, 0.0, 1.0])]);
}

#[test]
fn a_quotient_that_is_rounded_stays_exact() {
    let model = Model::new(18);
    let x = model.input("x", F32, "200,2");
    let squares = model.op("ReduceSum", [model.op("Mul", [x, x]), model.ints(&[1])]);
    let unit = model.op("Div", [x, model.op("Sqrt", [squares])]);
    model.output(model.op("Floor", [model.op("Mul", [unit, model.float(4.0)])]));
    let rows = |first: fn(usize) -> f64| {
        Tensor::from_fn(F32, &[200, 2], |at| if at % 2 == 0 { first(at / 2) } else { 0.0 })
    };
    model.expect(&[rows(|row| row as f64 + 1.0)], &[rows(|_| 4.0)]);
}

const LENGTH: usize = 3000;

/// Checks `compute` against `expected` on the positions in a vector and on its length, which is
/// fixed and dynamic in turn.
fn check_integers(
    element: ElementType,
    compute: impl Fn(&Model, Value) -> Value,
    expected: fn(i64) -> i64,
) {
    for shape in [LENGTH.to_string(), "n".into()] {
        let model = Model::new(18);
        let length = model.op("Size", [model.input("x", F32, &shape)]);
        for source in [model.op("Range", [model.int(0), length, model.int(1)]), length] {
            let result = compute(&model, model.node("Cast", [source]).with("to", element).output());
            model.output(model.node("Cast", [result]).with("to", I64).output());
        }
        let of_positions: Vec<i64> = (0..LENGTH as i64).map(expected).collect();
        let outputs =
            [Tensor::i64(&[LENGTH], &of_positions), Tensor::i64(&[], &[expected(LENGTH as i64)])];
        model.expect(&[Tensor::filled(F32, &[LENGTH], 0.0)], &outputs);
    }
}

fn with_int32(model: &Model, operator: &str, x: Value, number: i32) -> Value {
    model.op(operator, [x, model.constant(Tensor::new(&[], &[number]))])
}

#[test]
fn arithmetic_on_positions_and_lengths_wraps() {
    check_integers(
        I32,
        |model, x| with_int32(model, "Mod", with_int32(model, "Mul", x, 1000003), 97),
        |x| (x as i32).wrapping_mul(1000003).rem_euclid(97).into(),
    );
    check_integers(
        I32,
        |model, x| with_int32(model, "Max", model.op("Mul", [model.op("Mul", [x, x]), x]), -5),
        |x| (x as i32).wrapping_pow(3).max(-5).into(),
    );
    check_integers(
        I64,
        |model, x| {
            let wide = model.op("Mul", [x, model.int(1000003)]);
            with_int32(model, "Div", model.node("Cast", [wide]).with("to", I32).output(), 7)
        },
        |x| ((x * 1000003) as i32 / 7).into(),
    );
    check_integers(
        I64,
        |model, x| {
            let power = (1..7).fold(x, |power, _| model.op("Mul", [power, x]));
            model.op("Min", [power, model.int(0)])
        },
        |x| x.wrapping_pow(7).min(0),
    );
}

#[test]
fn shapes_in_int32_launch_nothing_and_fail_if_they_overflow() {
    let model = Model::new(18);
    let x = model.input("x", F32, "rows,columns");
    let shape = model.node("Cast", [model.op("Shape", [x])]).with("to", I32).output();
    let count = with_int32(&model, "Mul", model.op("ReduceProd", [shape]), 1 << 20);
    let count = model.node("Cast", [with_int32(&model, "Div", count, 1 << 20)]).with("to", I64);
    model.output(model.op("Neg", [model.op("Reshape", [x, count.output()])]));
    let built = model.build_for(&Device::cpu(), &[]);
    let ones = |shape| [Tensor::filled(F32, shape, 1.0)];
    let ran = built.expect_all(&[ones(&[2, 3])], &[[Tensor::filled(F32, &[6], -1.0)]], &[]);
    assert_eq!(ran.counter("launches"), [1]);
    built.try_run(&[ones(&[64, 32])], &[]).outcome.fails_with(&[
        "2147483648",
        "int32",
        "overflows",
    ]);
}

/// A GPU computes offsets in 32 bits where the buffers are small.
#[test]
fn large_multiples_of_positions_keep_64_bits_on_a_gpu() {
    let Some(device) = Device::gpu("sm_80") else { return };
    let positions = 0..LENGTH as i64;
    let quotients: Vec<i64> = positions.clone().map(|at| at * 1000003 / 7).collect();
    let tests: Vec<bool> = positions.map(|at| at * 1000003 < 1000).collect();
    for (operator, number, expected) in [
        ("Div", 7, Tensor::i64(&[LENGTH], &quotients)),
        ("Less", 1000, Tensor::new(&[LENGTH], &tests)),
    ] {
        let model = Model::new(18);
        let length = model.op("Size", [model.input("x", F32, "n")]);
        let positions = model.op("Range", [model.int(0), length, model.int(1)]);
        let multiples = model.op("Mul", [positions, model.int(1000003)]);
        model.output(model.op(operator, [multiples, model.int(number)]));
        let inputs = [Tensor::filled(F32, &[LENGTH], 0.0)];
        model.build_for(&device, &[]).expect_all(&[inputs], &[[expected]], &["--finish", "eager"]);
    }
}
