//! Cases that compilers are known to get wrong.

use super::*;

#[test]
fn softmax_flattens_from_its_axis_before_opset_13() {
    let filled = |value| [Tensor::filled(F32, &[2, 3, 4], value)];
    for (opset, share) in [(11, 1.0 / 12.0), (13, 0.25f64)] {
        single(opset, "Softmax", F32, "2,3,4", &[]).expect(&filled(0.0), &filled(share));
        single(opset, "LogSoftmax", F32, "n,3,4", &[]).expect(&filled(0.0), &filled(share.ln()));
        let first =
            Tensor::from_fn(F32, &[2, 3, 4], |at| f64::from(at as f64 * share % 1.0 < 1e-9));
        single(opset, "Hardmax", F32, "2,3,4", &[]).expect(&filled(0.0), &[first]);
    }
}

#[test]
fn empty_tensors_keep_their_other_dimensions() {
    for shape in ["1,8400,0", "1,8400,n"] {
        let model = single(13, "Gather", F32, shape, &[Tensor::i64(&[], &[0])]);
        model.expect(&[Tensor::f32(&[1, 8400, 0], &[])], &[Tensor::f32(&[8400, 0], &[])]);
    }
    for shape in ["3", "n"] {
        let model = Model::new(13);
        let x = model.input("x", F32, shape);
        let empty = model.op("Slice", [x, model.ints(&[2]), model.ints(&[1])]);
        model.output(model.node("Concat", [empty, x, empty]).with("axis", 0).output());
        model.expect(&[floats(&[1.0, 2.0, 3.0])], &[floats(&[1.0, 2.0, 3.0])]);
    }
}

#[test]
fn sums_of_halves_neither_stall_nor_overflow() {
    let twos = [Tensor::filled(F16, &[1, 1, 65_536], 2.0)];
    let model = Model::new(17);
    let x = model.input("x", F16, "1,1,n");
    for operator in
        ["ReduceMean", "GlobalAveragePool", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp"]
    {
        model.output(model.op(operator, [x]));
    }
    model.output(model.node("AveragePool", [x]).with("kernel_shape", [65_536]).output());
    let expected = [2.0, 2.0, 512.0, 131_072f64.ln(), 65_536f64.ln() + 2.0, 2.0];
    model.expect(&twos, &expected.map(|value| Tensor::filled(F16, &[1, 1, 1], value)));
}

#[test]
fn a_norm_of_large_values_is_one_in_float16() {
    let filled = |element, value| [Tensor::filled(element, &[2, 4096], value)];
    let model = Model::new(17);
    let x = model.input("x", F32, "2,4096");
    let mean = model
        .node("ReduceMean", [model.op("Pow", [x, model.float(2.0)])])
        .with("axes", [1])
        .output();
    model.output(
        model.op("Div", [x, model.op("Sqrt", [model.op("Add", [mean, model.float(1e-6)])])]),
    );
    model.build(&["--fp16"]).expect(&filled(F32, 300.0), &filled(F32, 1.0));

    let model = single(23, "RMSNormalization", F16, "2,4096", &[Tensor::filled(F16, &[4096], 1.0)]);
    model.expect(&filled(F16, 300.0), &filled(F16, 1.0));
}

#[test]
fn the_lowest_float_as_a_mask_gives_no_nan_in_float16() {
    let model = Model::new(17);
    let (x, keep) = (model.input("x", F32, "2,2"), model.input("keep", F32, "2,2"));
    let mask = model.op("Mul", [model.op("Sub", [model.float(1.0), keep]), model.float(-3.4e38)]);
    let scores = model.op("Add", [model.op("MatMul", [x, x]), mask]);
    model.output(model.op("MatMul", [model.op("Softmax", [scores]), x]));
    let inputs =
        [Tensor::f32(&[2, 2], &[1.0, 0.0, 0.0, 1.0]), Tensor::f32(&[2, 2], &[0.0, 1.0, 0.0, 0.0])];
    model.build(&["--fp16"]).expect(&inputs, &[Tensor::f32(&[2, 2], &[0.0, 1.0, 0.5, 0.5])]);
}

#[test]
fn an_index_out_of_range_fails_the_run() {
    for (operator, shape) in [
        ("Gather", "1"),
        ("GatherElements", "1"),
        ("GatherND", "1,1"),
        ("ScatterElements", "1"),
        ("ScatterND", "1,1"),
    ] {
        let model = Model::new(18);
        let mut inputs = vec![model.input("x", F32, "n"), model.input("index", I64, shape)];
        inputs.extend(operator.starts_with("Scatter").then(|| model.constant(floats(&[9.0]))));
        model.output(model.node(operator, inputs).named("lookup").output());
        let built = model.build(&[]);
        let set = |data: &[f32], index| {
            [floats(data), Tensor::i64(&vec![1; shape.len().div_ceil(2)], &[index])]
        };
        built.verify(&[set(&[1.0, 2.0], 1), set(&[1.0, 2.0], -2)]);
        for wrong in [set(&[1.0, 2.0], 2), set(&[1.0, 2.0], -3), set(&[1.0], i64::MIN), set(&[], 0)]
        {
            built.try_run(&[wrong], &[]).outcome.fails_with(&["out of range", "lookup"]);
        }
    }
}

#[test]
fn integer_division_never_traps() {
    let model = Model::new(18);
    let (x, y) = (model.input("x", I64, "4"), model.input("y", I64, "4"));
    model.output(model.op("Div", [x, y]));
    model.output(model.op("Mod", [x, y]));
    let inputs = [integers(&[7, i64::MIN, -7, 0]), integers(&[0, -1, 2, 0])];
    model.expect(&inputs, &[integers(&[0, i64::MIN, -3, 0]), integers(&[0, 0, 1, 0])]);
}

#[test]
fn slice_bounds_from_data_may_be_any_numbers() {
    let model = Model::new(18);
    let [start, end, step] = ["start", "end", "step"].map(|name| model.input(name, I64, "1"));
    model.output(
        model.op("Slice", [model.input("x", F32, "n"), start, end, model.ints(&[0]), step]),
    );
    let (built, x) = (model.build(&[]), [0.0, 1.0, 2.0]);
    for (data, bounds, expected) in [
        (&x[..], [i64::MIN, i64::MAX, 1], &x[..]),
        (&x, [i64::MAX, i64::MIN, -1], &[2.0, 1.0, 0.0]),
        (&x, [-1, i64::MIN, i64::MIN], &[2.0]),
        (&x, [1, 9, i64::MAX], &[1.0]),
        (&x, [-9, -9, -1], &[0.0]),
        (&[], [-1, i64::MIN, -1], &[]),
    ] {
        let [start, end, step] = bounds.map(|bound| integers(&[bound]));
        built.expect(&[start, end, step, floats(data)], &[floats(expected)]);
    }
}

#[test]
fn a_shape_from_data_keeps_its_known_parts() {
    let model = Model::new(18);
    let (x, rows) = (model.input("x", F32, "n"), model.input("rows", I64, "1"));
    let shape = model.node("Concat", [rows, model.ints(&[1, 1])]).with("axis", 0).output();
    // Without axes, Squeeze removes only the dimensions that are known to be 1.
    model.output(model.op("Squeeze", [model.op("Reshape", [x, shape])]));
    let built = model.build(&[]);
    for rows in [2, -1, 0] {
        built.expect(&[floats(&[1.0, 2.0]), integers(&[rows])], &[floats(&[1.0, 2.0])]);
    }
    built.try_run(&[[floats(&[1.0, 2.0]), integers(&[3])]], &[]).outcome.fails_with(&["2 and 3"]);
}

#[test]
fn types_under_eight_bits_are_packed_at_any_length() {
    let model = Model::new(21);
    let narrow = model.node("Cast", [model.input("x", I32, "n")]).with("to", I4).output();
    model.output(narrow);
    model.output(model.node("Cast", [narrow]).with("to", F32).output());
    let expected = [Tensor::from_bytes(I4, &[3], vec![0xf1, 0x08]), floats(&[1.0, -1.0, -8.0])];
    assert_eq!(model.build(&[]).run(&[Tensor::new(&[3], &[1i32, -1, 8])]), expected);
}

#[test]
fn a_squeeze_without_axes_names_the_dimension_that_would_change_the_rank() {
    let model = single(18, "Squeeze", F32, "rows,1", &[]);
    let (built, row) = (model.build(&[]), [Tensor::f32(&[1, 1], &[5.0])]);
    built.expect(&[Tensor::f32(&[2, 1], &[5.0, 6.0])], &[floats(&[5.0, 6.0])]);
    built.try_run(&[&row], &[]).outcome.fails_with(&["Squeeze without axes", "\"rows\" is 1"]);
    model.build(&["--dim", "rows=1"]).expect(&row, &[Tensor::f32(&[], &[5.0])]);
}

#[test]
fn a_range_of_floats_over_a_dimension_is_known_to_have_its_length() {
    let model = Model::new(18);
    let shape = model.op("Shape", [model.input("x", F32, "n")]);
    let limit = model.node("Cast", [shape]).with("to", F32).output();
    let range = model.op("Range", [model.float(0.0), limit, model.float(1.0)]);
    // Axes must be known at build time.
    let axes = model.op("Sub", [model.op("Shape", [range]), shape]);
    model.output(model.op("ReduceSum", [range, axes]));
    model.expect(&[floats(&[9.0; 4])], &[floats(&[6.0])]);
}

#[test]
fn negative_pads_cut_before_the_rest_is_repeated() {
    for (mode, expected) in [
        ("wrap", [2.0, 3.0, 4.0, 2.0, 3.0, 4.0]),
        ("reflect", [2.0, 3.0, 4.0, 3.0, 2.0, 3.0]),
        ("edge", [2.0, 3.0, 4.0, 4.0, 4.0, 4.0]),
    ] {
        let model = Model::new(19);
        let (x, given) = (model.input("x", F32, "n"), model.input("pads", I64, "2"));
        for pads in [model.ints(&[-2, 3]), given] {
            model.output(model.node("Pad", [x, pads]).with("mode", mode).output());
        }
        let inputs = [floats(&[0.0, 1.0, 2.0, 3.0, 4.0]), integers(&[-2, 3])];
        model.expect(&inputs, &[floats(&expected), floats(&expected)]);
    }
}

#[test]
fn an_attention_mask_of_one_key_is_broadcast_until_opset_24_pads_it() {
    let values = [Tensor::f32(&[1, 1, 2, 1], &[2.0, 4.0])];
    for (opset, expected) in [(23, 3.0), (24, 2.0)] {
        let model = Model::new(opset);
        let zeros = model.constant(Tensor::filled(F32, &[1, 1, 2, 1], 0.0));
        let mask = model.constant(Tensor::filled(F32, &[2, 1], 0.0));
        model.output(model.op("Attention", [zeros, zeros, model.input_like(&values[0]), mask]));
        model.expect(&values, &[Tensor::filled(F32, &[1, 1, 2, 1], expected)]);
    }
}

#[test]
fn upsample_keeps_its_meaning_at_later_opsets() {
    let model = Model::new(13);
    let inputs = [model.input("x", F32, "2"), model.constant(floats(&[2.0]))];
    model.output(model.node("Upsample", inputs).with("mode", "linear").output());
    model.expect(&[floats(&[0.0, 4.0])], &[floats(&[0.0, 2.0, 4.0, 4.0])]);
}

#[test]
fn quantisation_rounds_ties_to_even_and_saturates() {
    let (infinity, nan) = (f64::INFINITY, f64::NAN);
    let steps = [0.5, 1.5, -0.5, -2.5, 0.500001, 251.5, 7e4, 3e38, infinity, -2e7, -infinity, nan];
    let x = Tensor::from_fn(F32, &[100], |at| steps[at % steps.len()] * 0.25);
    for (element, lowest, highest) in
        [(U8, 0.0, 255.0), (I8, -128.0, 127.0), (U16, 0.0, 65535.0), (I16, -32768.0, 32767.0)]
    {
        // An odd zero point shows whether it is added before the rounding.
        let parameters = [Tensor::f32(&[], &[0.25]), Tensor::filled(element, &[], 3.0)];
        let codes = Tensor::from_fn(element, &[100], |at| {
            (steps[at % steps.len()].round_ties_even() + 3.0).max(lowest).min(highest)
        });
        single(21, "QuantizeLinear", F32, "n", &parameters)
            .expect(std::slice::from_ref(&x), &[codes]);
    }
    let parameters = [Tensor::f32(&[], &[0.25]), Tensor::filled(I32, &[], 3.0)];
    let model = single(21, "QuantizeLinear", F32, "n", &parameters);
    model.try_build(&[]).fails_with(&["invalid", "cannot quantize to int32"]);
}

/// Every other code is a tie, which multiplying by the reciprocal would often miss.
#[test]
fn codes_that_change_their_scale_round_as_a_division_does() {
    let model = Model::new(21);
    let codes = Tensor::from_fn(U8, &[256, 1], |at| at as f64);
    let one = model.constant(Tensor::filled(U8, &[1, 1], 1.0));
    let sums = model.op("MatMulInteger", [model.input_like(&codes), one]);
    let same = model.node("Cast", [sums]).with("to", 2).output();
    let real = model.op("DequantizeLinear", [same, model.float(0.02)]);
    model.output(model.op("QuantizeLinear", [real, model.float(0.04)]));
    let halved = |at: usize| f64::from((at as f32 * 0.02 / 0.04).round_ties_even());
    model.expect(&[codes], &[Tensor::from_fn(U8, &[256, 1], halved)]);
}

#[test]
fn dynamic_dimensions_broadcast_only_if_they_are_equal_or_one() {
    let operators: [fn(&Model, Value, Value) -> Value; 6] = [
        |model, x, y| model.op("Add", [x, y]),
        |model, x, y| model.op("Pow", [x, y]),
        |model, x, y| model.op("Where", [model.op("IsNaN", [x]), y, y]),
        |model, x, y| model.op("MatMul", [x, y]),
        |model, x, y| model.op("Expand", [x, model.op("Shape", [y])]),
        |model, x, y| model.node("Einsum", [x, y]).with("equation", "ijk,ijk->j").output(),
    ];
    for operator in operators {
        let model = Model::new(18);
        let (x, y) = (model.input("x", F32, "first,2,2"), model.input("y", F32, "second,2,2"));
        model.output(operator(&model, x, y));
        let built = model.build(&[]);
        let inputs = |sizes: [usize; 2]| sizes.map(|size| Tensor::filled(F32, &[size, 2, 2], 2.0));
        built.verify(&[[3, 3], [1, 3], [3, 1], [0, 1]].map(inputs));
        for sizes in [[2, 3], [3, 2], [0, 2]] {
            built.try_run(&[inputs(sizes)], &[]).outcome.fails_with(&["cannot be broadcast"]);
        }
    }
}

#[test]
fn an_empty_tensor_may_be_reshaped_to_longer_rows() {
    let model = Model::new(18);
    let (row, column) = (model.input("row", F32, "1,8"), model.input("column", F32, "n,1"));
    let shape = model.op("Shape", [model.input("like", F32, "n,width")]);
    let reshaped = model.op("Reshape", [model.op("Add", [row, column]), shape]);
    model.output(model.op("ReduceSum", [reshaped, model.ints(&[0])]));
    let inputs = [[1, 8], [0, 1], [0, 3 << 20]].map(|shape| Tensor::filled(F32, &shape, 1.0));
    model.expect(&inputs, &[Tensor::filled(F32, &[1, 3 << 20], 0.0)]);
}

#[test]
fn empty_scores_do_not_lend_their_batch_to_the_keys() {
    let model = Model::new(18);
    let (query, keys) = (model.input("q", F32, "few,m,8"), model.input("k", F32, "few,8,4"));
    let values = model.input("v", F32, "many,4,8");
    let weights = model.op("Softmax", [model.op("MatMul", [query, keys])]);
    let batch = model.node("Shape", [values]).with("end", 1).output();
    let matrix = model.node("Shape", [weights]).with("start", 1).output();
    let shape = model.node("Concat", [batch, matrix]).with("axis", 0).output();
    let regrouped = model.node("Reshape", [weights, shape]).with("allowzero", 1).output();
    model.output(model.op("MatMul", [regrouped, values]));
    let inputs = |few, m, many| {
        [[few, m, 8], [few, 8, 4], [many, 4, 8]].map(|shape| Tensor::random(F32, &shape, 1))
    };
    let built = model.build(&[]);
    built.verify(&[inputs(2, 3, 2), inputs(2, 0, 2)]);
    built.try_run(&[inputs(1, 0, 50)], &[]).outcome.fails_with(&["without scores"]);
}
