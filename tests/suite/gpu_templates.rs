//! The GPU templates at awkward sizes, on each family's double or on a real GPU.

use migx_finish::{Job, Toolchain, default_options};
use migx_tests::prelude::*;

/// One chip for each kind of matrix instruction.
pub const FAMILIES: [&str; 4] = ["sm_80", "gfx942", "gfx1100", "gfx1201"];
/// Templates without matrix instructions differ only in the number of lanes.
const LANE_COUNTS: [&str; 2] = ["sm_80", "gfx942"];

/// With operands that the format holds exactly, only the rounding of the result is left.
const HALF_ROUNDING: Tolerance = Tolerance::Scaled(2e-3);

/// A model, the inputs to try, and the templates that it must use.
pub struct Case {
    pub model: Model,
    pub sets: Vec<Vec<Tensor>>,
    pub templates: &'static [&'static str],
}

impl Case {
    /// Returns the bundle for the last chip.
    #[track_caller]
    pub fn check(&self, chips: &[&str], flags: &[&str]) -> Option<Built> {
        let expected = self.model.interpret(&self.sets);
        let mut last = None;
        for chip in chips {
            let mut built = self.model.build_for(&Device::gpu(chip)?, flags);
            if expected[0][0].element == F16 {
                built = built.within(HALF_ROUNDING);
            }
            let kernels = built.kernels();
            // Hopper has templates of its own.
            for template in self.templates.iter().filter(|_| built.device.target() != "cuda:sm_90")
            {
                let name = format!("#define KERNEL_NAME {template}_");
                assert!(kernels.iter().any(|it| it.source.contains(&name)), "no {template} kernel");
            }
            built.expect_all(&self.sets, &expected, &[]);
            let is_real = matches!(built.device, Device::Real(_));
            last = Some(built);
            if is_real {
                break;
            }
        }
        last
    }

    /// Also checks that finished kernels give the bits of generic ones.
    #[track_caller]
    pub fn check_finished(&self, chips: &[&str], flags: &[&str]) {
        let Some(built) = self.check(chips, flags) else { return };
        let [generic, finished] = ["never", "eager"]
            .map(|mode| built.try_run(&self.sets[..1], &["--finish", mode]).succeeds());
        assert_eq!(finished.counter("generic_launches"), [0]);
        assert!(generic.outputs == finished.outputs, "finishing changed the bits");
    }
}

/// Random tensors of these shapes.
pub fn set(element: ElementType, shapes: &[&[usize]]) -> Vec<Tensor> {
    shapes.iter().zip(1..).map(|(shape, seed)| Tensor::random(element, shape, seed)).collect()
}

/// `relu(x * weights + bias) + residual`, with dynamic rows if there are several counts.
fn dense(element: ElementType, rows: &[usize], depth: usize, columns: usize) -> Case {
    let model = Model::new(18);
    let name = if let [only] = rows { only.to_string() } else { "rows".to_owned() };
    let x = model.input("x", element, &format!("{name},{depth}"));
    let residual = model.input("residual", element, &format!("{name},{columns}"));
    let weights = model.constant(Tensor::random(element, &[depth, columns], 7));
    let bias = model.constant(Tensor::random(element, &[columns], 8));
    let sum = model.op("Add", [model.op("MatMul", [x, weights]), bias]);
    model.output(model.op("Add", [model.op("Relu", [sum]), residual]));
    let sets = rows.iter().map(|&rows| set(element, &[&[rows, depth], &[rows, columns]])).collect();
    Case { model, sets, templates: &["matmul"] }
}

#[test]
fn products_take_any_number_of_rows() {
    let rows = [67, 0, 1, 4, 5, 300, 2050];
    let case = Case { templates: &["matmul", "few_rows"], ..dense(F16, &rows, 200, 136) };
    case.check_finished(&FAMILIES, &[]);
}

#[test]
fn float32_products_take_any_number_of_rows() {
    dense(F32, &[67, 3, 2050], 52, 68).check_finished(&LANE_COUNTS, &[]);
}

#[test]
fn products_take_odd_sizes_in_every_format() {
    dense(BF16, &[37], 99, 131).check(&["sm_120", "gfx90a", "gfx950", "gfx1151", "gfx1201"], &[]);
    dense(F32, &[37], 99, 131).check(&["sm_80", "gfx1100", "gfx90a"], &[]);
    dense(F32, &[37], 99, 131).check(&["sm_80", "gfx942"], &["--tf32"]);
    dense(F32, &[37], 99, 131).check(&["gfx950"], &["--fp16"]);
}

/// gfx950 has no TF32, and may be given the sources of a bundle for gfx942.
#[test]
fn tf32_sources_compute_in_float32_on_a_later_chip() {
    let Some(device) = Device::double("gfx942") else { return };
    let Case { model, sets, .. } = dense(F32, &[37], 100, 131);
    let built = model.build_for(&device, &["--tf32"]).within(Tolerance::Scaled(1e-5));
    let (source, target) = (built.kernels().remove(0).source, "hip:gfx950".parse().unwrap());
    let name = source.split_whitespace().nth(2).expect("the source starts with its name");
    let toolchain = Toolchain::find(&target, &Default::default()).unwrap();
    toolchain.compile(&Job::new(name, &source, &default_options(&target))).unwrap();

    // The double of gfx950 cannot find the source of a finished kernel, so this one poses as it.
    let mut command = built.command("run");
    command.env("MIGX_DOUBLE_EDIT", "0\nFORMAT_TF32 && defined(__gfx942__)\n0");
    let ran = built.run_command(&mut command, &sets);
    assert_eq!(built.judge(&ran, &model.interpret(&sets)), None);
}

#[test]
fn deep_products_are_split_and_can_run_again() {
    let mut case = dense(F16, &[19], 8200, 40);
    case.sets.push(case.sets[0].clone());
    for chip in ["gfx942", "gfx1201", "sm_80", "sm_90"] {
        let Some(built) = case.check(&[chip], &[]) else { return };
        // Hopper splits among the blocks of a cluster instead.
        let is_split = |source: &str| {
            source.contains("#define PARTS")
                || source.contains("#define SPLIT ") && !source.contains("#define SPLIT 1\n")
        };
        assert!(built.kernels().iter().any(|kernel| is_split(&kernel.source)));
    }
}

#[test]
fn few_rows_share_a_column_among_warps() {
    for (element, rows) in [(F16, 3), (F32, 1)] {
        Case { templates: &["few_rows"], ..dense(element, &[rows], 9000, 7) }
            .check(&LANE_COUNTS, &[]);
    }
}

#[test]
fn batches_of_computed_operands_take_any_sizes() {
    let model = Model::new(18);
    let (left, right) = (model.input("a", F16, "b,2,m,k"), model.input("b", F16, "b,1,k,n"));
    model.output(model.op("MatMul", [left, right]));
    let sizes = [[2, 33, 21, 70], [1, 2, 130, 9], [3, 9, 0, 5], [1, 9, 5, 0]];
    let sets = sizes.map(|[b, m, k, n]| set(F16, &[&[b, 2, m, k], &[b, 1, k, n]])).into();
    Case { model, sets, templates: &["matmul", "few_rows"] }.check(&LANE_COUNTS, &[]);
}

#[test]
fn weights_too_large_for_float16_stay_float32() {
    let model = Model::new(18);
    let sets = vec![vec![Tensor::uniform(F32, &[20, 24], -1e-2..1e-2, 1)]];
    let weights = model.constant(Tensor::uniform(F32, &[24, 20], -1e6..1e6, 2));
    model.output(model.op("MatMul", [model.input_like(&sets[0][0]), weights]));
    Case { model, sets, templates: &["matmul"] }.check(&["sm_80"], &["--fp16"]);
}

#[test]
fn products_of_bytes_are_exact() {
    let full = |element, shape: &[usize]| {
        let range = if element == I8 { -128.0..128.0 } else { 0.0..256.0 };
        Tensor::uniform(element, shape, range, 3)
    };
    for (left, right, rows) in [(U8, I8, 35), (I8, I8, 2), (I8, U8, 17)] {
        let model = Model::new(18);
        let sets = vec![vec![full(left, &[rows, 150])]];
        let operands = [model.input_like(&sets[0][0]), model.constant(full(right, &[150, 44]))];
        model.output(model.op("MatMulInteger", operands));
        let templates: &[_] = if rows > 4 { &["matmul"] } else { &["few_rows"] };
        let others: &[_] =
            if rows > 20 { &["gfx90a", "gfx950", "gfx1100", "gfx1201"] } else { &[] };
        Case { model, sets, templates }.check(&[&LANE_COUNTS, others].concat(), &[]);
    }
}

/// A convolution with a bias.
#[derive(Clone, Copy)]
struct Convolution {
    /// The input's dimensions, and the shapes to try.
    input: (&'static str, &'static [&'static [usize]]),
    weights: &'static [usize],
    groups: usize,
    strides: &'static [i64],
    dilations: &'static [i64],
    pads: &'static [i64],
}

impl Convolution {
    fn case(self, element: ElementType, templates: &'static [&'static str]) -> Case {
        let model = Model::new(22);
        let x = model.input("x", element, self.input.0);
        model.output(self.apply(&model, element, x));
        let sets = self.input.1.iter().map(|shape| set(element, &[shape])).collect();
        Case { model, sets, templates }
    }

    fn apply(self, model: &Model, element: ElementType, x: Value) -> Value {
        let weights = model.constant(Tensor::uniform(element, self.weights, -0.3..0.3, 5));
        let bias = model.constant(Tensor::random(element, &self.weights[..1], 6));
        let node = model.node("Conv", [x, weights, bias]).with("group", self.groups);
        node.with("strides", self.strides)
            .with("dilations", self.dilations)
            .with("pads", self.pads)
            .output()
    }
}

const STEM: Convolution = Convolution {
    input: ("n,3,h,w", &[&[2, 3, 23, 18], &[1, 3, 1, 1], &[0, 3, 5, 5]]),
    weights: &[24, 3, 7, 7],
    groups: 1,
    strides: &[2, 2],
    dilations: &[1, 1],
    pads: &[3, 3, 3, 3],
};

#[test]
fn convolutions_take_any_image_size() {
    let model = Model::new(22);
    let stem = STEM.apply(&model, F16, model.input("x", F16, STEM.input.0));
    let next =
        Convolution { weights: &[20, 24, 3, 3], strides: &[1, 2], pads: &[1, 2, 1, 0], ..STEM };
    model.output(next.apply(&model, F16, stem));
    Case { model, ..STEM.case(F16, &["convolution"]) }.check_finished(&FAMILIES[..3], &[]);
}

#[test]
fn convolutions_have_one_to_three_axes_and_groups() {
    let line = Convolution {
        input: ("2,10,41", &[&[2, 10, 41]]),
        weights: &[14, 5, 5],
        groups: 2,
        strides: &[3],
        dilations: &[2],
        pads: &[4, 1],
    };
    let volume = Convolution {
        input: ("1,8,5,6,7", &[&[1, 8, 5, 6, 7]]),
        weights: &[9, 8, 2, 3, 3],
        groups: 1,
        strides: &[1, 2, 1],
        dilations: &[2, 1, 1],
        pads: &[1, 0, 1, 0, 2, 1],
    };
    let patches = Convolution {
        input: ("2,3,17,16", &[&[2, 3, 17, 16]]),
        weights: &[33, 3, 4, 4],
        strides: &[4, 4],
        pads: &[0; 4],
        ..STEM
    };
    line.case(F16, &["convolution"]).check(&["gfx1201"], &[]);
    volume.case(F32, &["convolution"]).check(&LANE_COUNTS, &[]);
    patches.case(F16, &["convolution"]).check(&["sm_80"], &[]);
}

#[test]
fn convolutions_take_computed_weights() {
    let model = Model::new(18);
    let sets = vec![set(F32, &[&[1, 3, 11, 9], &[10, 3, 3, 3]])];
    let operands: Vec<_> = sets[0].iter().map(|tensor| model.input_like(tensor)).collect();
    model.output(model.node("Conv", operands).with("strides", [2usize, 2]).output());
    Case { model, sets, templates: &["convolution"] }.check(&["sm_80"], &[]);
}

#[test]
fn depthwise_convolutions_take_any_channels() {
    let image = Convolution {
        input: ("n,20,h,w", &[&[2, 20, 9, 14], &[1, 20, 1, 3]]),
        weights: &[20, 1, 3, 5],
        groups: 20,
        strides: &[2, 1],
        dilations: &[1, 2],
        pads: &[1, 4, 1, 3],
    };
    let line = Convolution {
        input: ("1,7,t", &[&[1, 7, 30]]),
        weights: &[7, 1, 15],
        groups: 7,
        strides: &[2],
        dilations: &[1],
        pads: &[7, 7],
    };
    image.case(F16, &["depthwise"]).check_finished(&LANE_COUNTS, &[]);
    line.case(F32, &["depthwise"]).check(&["gfx1100"], &[]);
}

/// Attention as exporters write it, for each `[queries, keys]`. The mask covers a third of the
/// scores, the first keys of the second query, and all of the third query's.
fn attention(
    element: ElementType,
    [depth, width]: [usize; 2],
    masked: f64,
    sizes: &[[usize; 2]],
) -> Case {
    let model = Model::new(18);
    let query = model.input("query", element, &format!("1,2,queries,{depth}"));
    let key = model.input("key", element, &format!("1,2,keys,{depth}"));
    let value = model.input("value", element, &format!("1,2,keys,{width}"));
    let mask = model.input("mask", Bool, "1,1,queries,keys");
    let number = |value| model.constant(Tensor::filled(element, &[], value));
    let key = model.node("Transpose", [key]).with("perm", [0usize, 1, 3, 2]).output();
    let scores = model.op("Mul", [model.op("MatMul", [query, key]), number(0.5)]);
    let bias = model.op("Where", [mask, number(0.0), number(masked)]);
    let weights = model.op("Softmax", [model.op("Add", [scores, bias])]);
    let weights = model.op("Where", [model.op("IsNaN", [weights]), number(0.0), weights]);
    model.output(model.op("MatMul", [weights, value]));
    let inputs = |&[queries, keys]: &[usize; 2]| {
        let mut set =
            set(element, &[&[1, 2, queries, depth], &[1, 2, keys, depth], &[1, 2, keys, width]]);
        set.push(Tensor::from_fn(Bool, &[1, 1, queries, keys], |place| {
            match (place / keys, place % keys) {
                (2, _) => 0.0,
                (1, key) => (key + 2 >= keys).into(),
                _ => (place % 3 != 1).into(),
            }
        }));
        set
    };
    Case { model, sets: sizes.iter().map(inputs).collect(), templates: &["attention"] }
}

#[test]
fn attention_takes_any_lengths() {
    let sizes = [[70, 131], [1, 1], [2, 150], [2, 700], [3, 64], [3, 0], [0, 4]];
    attention(F16, [64, 64], f64::NEG_INFINITY, &sizes).check_finished(&FAMILIES, &[]);
}

#[test]
fn attention_weighs_a_fully_masked_row_as_the_graph_does() {
    let case = attention(F32, [20, 10], f32::MIN.into(), &[[19, 45], [1, 45]]);
    case.check(&LANE_COUNTS, &[]);
    case.check(&["sm_80", "gfx942"], &["--tf32"]);
    case.check(&["gfx950", "gfx1100"], &["--bf16"]);
}

/// Only long rows of keys are searched for hidden ones.
#[test]
fn skipping_hidden_keys_spares_a_fully_masked_row() {
    let case = attention(F32, [16, 16], f32::MIN.into(), &[[19, 600], [3, 600], [2, 600]]);
    case.check(&["gfx1100"], &[]);
    case.check(&["sm_80", "sm_90"], &["--fp16"]);
}

#[test]
fn attention_takes_wide_heads() {
    let sizes = [[17, 35], [1, 35]];
    attention(F16, [256, 200], f64::NEG_INFINITY, &sizes).check(&FAMILIES[..3], &[]);
    attention(F32, [256, 256], f64::NEG_INFINITY, &sizes).check(&FAMILIES[..3], &[]);
}

#[test]
fn independent_maps_share_a_launch() {
    let model = Model::new(18);
    let (x, y) = (model.input("x", F32, "n,8"), model.input("y", F32, "m"));
    let first = model.op("Exp", [x]);
    model.output(first);
    model.output(model.op("Tanh", [y]));
    model.output(model.node("Concat", [first, x]).with("axis", 0).output());
    let sets = [[70, 129], [0, 3], [1, 0]].map(|[n, m]| set(F32, &[&[n, 8], &[m]])).into();
    let case = Case { model, sets, templates: &["map"] };
    if let Some(built) = case.check(&LANE_COUNTS, &[]) {
        assert_eq!(built.try_run(&case.sets[..1], &[]).succeeds().counter("launches"), [2]);
    }
}
