//! Mixtures of experts. `tests/conformance` compares them with ONNX Runtime, in the forms that it
//! runs on a CPU.

use super::*;

const WIDTH: usize = 32;
const INNER: usize = 48;

/// A model with the inputs of a mixture.
struct Mixture {
    model: Model,
    rows: Value,
    scores: Value,
    experts: usize,
}

impl Mixture {
    fn new(experts: usize) -> Self {
        let model = Model::new(21);
        let rows = model.input("rows", F32, &format!("tokens,{WIDTH}"));
        let scores = model.input("scores", F32, &format!("tokens,{experts}"));
        Self { model, rows, scores, experts }
    }

    fn weights(&self, columns: usize, depth: usize) -> Value {
        self.model.weight_for_sums(&[self.experts, columns, depth], depth)
    }

    fn node(&self, operator: &str, weights: &[Value]) -> Node<'_> {
        let inputs = [&[self.rows, self.scores], weights].concat();
        self.model.node(&format!("com.microsoft.{operator}"), inputs)
    }

    fn floats(&self, up: Value, down: Value) -> Node<'_> {
        self.node("MoE", &[up, Value::ABSENT, down])
    }

    /// Codes of 4 bits, in blocks of 16.
    fn codes(&self) -> Node<'_> {
        let [[up, up_scales], [down, down_scales]] =
            [(INNER, WIDTH), (WIDTH, INNER)].map(|(columns, depth)| {
                let bytes = Tensor::uniform(U8, &[self.experts, columns, depth / 2], 0.0..256.0, 1);
                let scales = self.model.weight_within(&[self.experts, columns, depth / 16], 0.05);
                [self.model.constant(bytes), scales]
            });
        self.node("QMoE", &[up, up_scales, Value::ABSENT, down, down_scales])
    }

    fn inputs(&self, tokens: usize) -> [Tensor; 2] {
        [Tensor::random(F32, &[tokens, WIDTH], 1), Tensor::random(F32, &[tokens, self.experts], 2)]
    }

    /// In standard operators: every expert takes every token, and the best two count.
    fn spelled_out(&self, gate: Value, factor: Value, down: Value) -> Value {
        let model = &self.model;
        let product = |equation, operands: [Value; 2]| {
            model.node("Einsum", operands).with("equation", equation)
        };
        let [gate, factor] =
            [gate, factor].map(|it| product("tw,eiw->tei", [self.rows, it]).output());
        let swish = model.op("Mul", [gate, model.op("Sigmoid", [gate])]);
        let all = product("tei,ewi->tew", [model.op("Mul", [swish, factor]), down]).output();
        let [best, _] = model.node("TopK", [self.scores, model.ints(&[2])]).outputs();
        let least = model.op("ReduceMin", [best, model.ints(&[1])]);
        let is_chosen = model.op("GreaterOrEqual", [self.scores, least]);
        let shares = model.op("Softmax", [self.scores]);
        let shares = model.op("Where", [is_chosen, shares, model.float(0.0)]);
        product("tew,te->tw", [all, shares]).output()
    }
}

#[test]
fn a_gate_may_be_a_layer_of_its_own_or_the_first_half_of_one() {
    let mixture = Mixture::new(5);
    let model = &mixture.model;
    let [gate, factor] = [(); 2].map(|()| mixture.weights(INNER, WIDTH));
    let down = mixture.weights(WIDTH, INNER);
    let apart = mixture.node("MoE", &[gate, Value::ABSENT, down, Value::ABSENT, factor]);
    model.output(apart.with("activation_type", "silu").with("k", 2).output());
    let halves = model.node("Concat", [gate, factor]).with("axis", 1).output();
    let fused = mixture.floats(halves, down).with("activation_type", "swiglu");
    model.output(fused.with("swiglu_fusion", 2).with("k", 2).output());
    model.output(mixture.spelled_out(gate, factor, down));

    let sets = [20, 1].map(|tokens| mixture.inputs(tokens));
    let expected = model.interpret(&sets).into_iter().map(|outputs| vec![outputs[2].clone(); 3]);
    model.build(&[]).expect_all(&sets, &Vec::from_iter(expected), &[]);
}

#[test]
fn launches_follow_the_choices_and_not_the_experts() {
    let launches = |choices: usize, experts| {
        let mixture = Mixture::new(experts);
        mixture.model.output(mixture.codes().with("k", choices).output());
        let built = mixture.model.build_for(&Device::chosen().one_level(0), &[]);
        built.verify(&[mixture.inputs(1)]).counter("launches")[0]
    };
    let few = launches(2, 4);
    assert_eq!(launches(2, 37), few);
    assert!(launches(3, 4) > few);
}

#[test]
fn they_run_on_gpus_and_with_narrow_weights() {
    let mixture = Mixture::new(3);
    let floats = mixture.floats(mixture.weights(INNER, WIDTH), mixture.weights(WIDTH, INNER));
    mixture.model.output(floats.with("k", 2).output());
    mixture.model.output(mixture.codes().output());
    let sets = [40, 1, 0].map(|tokens| mixture.inputs(tokens));
    let gpus = ["sm_90", "gfx1100"].into_iter().filter_map(Device::gpu);
    for device in gpus.chain([Device::cpu().one_level(0)]) {
        mixture.model.build_for(&device, &["--fp16"]).verify(&sets);
    }
}

#[test]
fn scores_that_are_no_numbers_spoil_only_their_own_token() {
    let mixture = Mixture::new(4);
    mixture.model.output(mixture.codes().with("k", 2).output());
    let built = mixture.model.build_for(&Device::chosen().one_level(0), &[]);
    let [rows, scores] = mixture.inputs(2);
    let values = scores.values();
    let spoilt = Tensor::from_fn(F32, &[2, 4], |at| if at < 4 { f64::NAN } else { values[at] });
    let [clean, spoilt] = [scores, spoilt].map(|it| built.run(&[rows.clone(), it])[0].values());
    assert!(spoilt[..WIDTH].iter().all(|x| x.is_nan()));
    assert!(clean.iter().zip(&spoilt).skip(WIDTH).all(|(x, y)| (x - y).abs() < 1e-5));
}

#[test]
fn other_layouts_and_sizes_that_do_not_fit_are_refused() {
    let mixture = Mixture::new(4);
    let model = &mixture.model;
    let [up, down] = [mixture.weights(INNER, WIDTH), mixture.weights(WIDTH, INNER)];
    model.output(mixture.floats(up, down).with("k", 5).output());
    model.output(mixture.floats(up, up).output());
    model.output(mixture.floats(up, down).with("use_sparse_mixer", 1).output());
    model.output(mixture.codes().with("quant_type", "fp4").output());
    model.output(mixture.codes().with("expert_weight_bits", 3).output());
    // For CUDA the codes are transposed, which no attribute needs to say.
    let codes = model.constant(Tensor::filled(U8, &[4, WIDTH, INNER / 2], 0.0));
    let scales = model.weight(&[4, INNER, 2]);
    model.output(mixture.node("QMoE", &[codes, scales, Value::ABSENT, codes, scales]).output());
    model.try_build(&[]).fails_with(&[
        "chooses 5 experts, but there are only 4",
        "fc1 has [4, 48, 32] weights",
        "use_sparse_mixer",
        "the quant_type \"fp4\"",
        "codes of 3 bits",
        "prepacked for CUDA",
    ]);
}
