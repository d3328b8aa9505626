//! A case for each kind of kernel, at sizes that leave tiles and vectors partly filled.
//!
//! A size written `37|1|0` is 37 in a static build. A dynamic build takes each value in turn.

use migx_tests::prelude::*;

struct Case {
    name: &'static str,
    /// The shape of each float32 input.
    inputs: &'static [&'static str],
    graph: fn(&Model, &[Value]) -> Value,
}

fn transposed(model: &Model, x: Value, order: &[usize]) -> Value {
    model.node("Transpose", [x]).with("perm", order).output()
}

fn reduced(model: &Model, operator: &str, x: Value, axes: &[i64]) -> Value {
    model.op(operator, [x, model.ints(axes)])
}

fn convolution(model: &Model, x: Value, shape: [usize; 4], stride: usize, groups: usize) -> Value {
    let inputs =
        [x, model.weight_for_sums(&shape, shape[1..].iter().product()), model.weight(&shape[..1])];
    let node = model.node("Conv", inputs).with("strides", [stride; 2]).with("group", groups);
    node.with("pads", [shape[2] / 2, shape[3] / 2, shape[2] / 2, shape[3] / 2]).output()
}

fn attention(model: &Model, x: &[Value]) -> Value {
    let scores = model.op("MatMul", [x[0], transposed(model, x[1], &[0, 1, 3, 2])]);
    let mut scores = model.op("Mul", [scores, model.float(0.5)]);
    if let Some(&mask) = x.get(3) {
        let is_kept = model.op("Greater", [mask, model.float(-0.5)]);
        let bias = model.op("Where", [is_kept, model.float(0.0), model.float(f32::MIN)]);
        scores = model.op("Add", [scores, bias]);
    }
    model.op("MatMul", [model.op("Softmax", [scores]), x[2]])
}

const MEMORY_BOUND: &[Case] = &[
    Case {
        name: "broadcast arithmetic",
        inputs: &["3|1|0,37|8|5,19", "37|8|5,1", "19"],
        graph: |model, x| {
            model.op("Tanh", [model.op("Mul", [model.op("Add", [x[0], x[1]]), x[2]])])
        },
    },
    Case {
        name: "transpose",
        inputs: &["2,67|1|0,35|64|3"],
        graph: |model, x| transposed(model, x[0], &[0, 2, 1]),
    },
    Case {
        name: "reversed slice, pad and concat",
        inputs: &["5|1|2,9|4|0", "5|1|2,3"],
        graph: |model, x| {
            let [start, end, axis, step] = [-1, i64::MIN, 1, -2].map(|value| model.ints(&[value]));
            let sliced = model.op("Slice", [x[0], start, end, axis, step]);
            let padded = model.op("Pad", [sliced, model.ints(&[0, 2, 0, 1]), model.float(7.0)]);
            model.node("Concat", [x[1], padded]).with("axis", 1).output()
        },
    },
    Case {
        name: "padding around short rows, whose loads gcc 12 masks wrongly",
        inputs: &["6|20|0,9"],
        graph: |model, x| model.op("Pad", [x[0], model.ints(&[3, 0, 2, 0])]),
    },
    Case {
        name: "gather",
        inputs: &["11|4|30,33"],
        graph: |model, x| {
            model.op("Gather", [x[0], model.constant(Tensor::i64(&[2, 2], &[3, -1, 0, 3]))])
        },
    },
    Case {
        name: "sum of a long row",
        inputs: &["2,20001|1|0"],
        graph: |model, x| reduced(model, "ReduceSum", model.op("Abs", [x[0]]), &[1]),
    },
    Case {
        name: "maximum of columns",
        inputs: &["3|1|0,130|1|7,37"],
        graph: |model, x| reduced(model, "ReduceMax", x[0], &[1]),
    },
    Case {
        name: "softmax",
        inputs: &["7|1|0,1031|1|64"],
        graph: |model, x| model.op("Softmax", [x[0]]),
    },
    Case {
        name: "residual and layer norm",
        inputs: &["9|1|0,200", "9|1|0,200"],
        graph: |model, x| {
            let inputs = [model.op("Add", x), model.weight(&[200]), model.weight(&[200])];
            model.op("LayerNormalization", inputs)
        },
    },
    Case {
        name: "running sum",
        inputs: &["3|1|0,300|1|5"],
        graph: |model, x| model.op("CumSum", [x[0], model.int(1)]),
    },
    Case {
        name: "top five",
        inputs: &["3|1|0,300|5|70"],
        graph: |model, x| model.node("TopK", [x[0], model.ints(&[5])]).outputs::<2>()[1],
    },
    Case {
        name: "positions of positive elements",
        inputs: &["13|1|0,41"],
        graph: |model, x| model.op("NonZero", [model.op("Relu", x)]),
    },
    Case {
        name: "max pooling",
        inputs: &["2|1|0,5,13|3|8,11"],
        graph: |model, x| {
            let node = model.node("MaxPool", x).with("kernel_shape", [3, 3]);
            node.with("strides", [2, 2]).with("pads", [1; 4]).output()
        },
    },
];

const ARITHMETIC_BOUND: &[Case] = &[
    Case {
        name: "one row by a matrix",
        inputs: &["1|3|0,520"],
        graph: |model, x| model.op("MatMul", [x[0], model.weight_for_sums(&[520, 75], 520)]),
    },
    Case {
        name: "dense layer with a residual",
        inputs: &["133|1|17,136", "133|1|17,72"],
        graph: |model, x| {
            let product = model.op("MatMul", [x[0], model.weight_for_sums(&[136, 72], 136)]);
            let biased = model.op("Add", [product, model.weight(&[72])]);
            model.op("Add", [model.op("Relu", [biased]), x[1]])
        },
    },
    Case {
        name: "batched product of odd sizes",
        inputs: &["2|1|3,35|1|4,21|70|0", "21|70|0,19|33|2"],
        graph: |model, x| model.op("MatMul", x),
    },
    Case {
        name: "product of transposes",
        inputs: &["48|5|1,40", "24,48|5|1"],
        graph: |model, x| model.node("Gemm", x).with("transA", 1).with("transB", 1).output(),
    },
    Case {
        name: "first layer of an image network",
        inputs: &["1|2|0,3,23|8|7,19"],
        graph: |model, x| model.op("Relu", [convolution(model, x[0], [24, 3, 7, 7], 2, 1)]),
    },
    Case {
        name: "3x3 convolution",
        inputs: &["2|1|1,32,9|1|12,10"],
        graph: |model, x| convolution(model, x[0], [40, 32, 3, 3], 1, 1),
    },
    Case {
        name: "grouped convolution",
        inputs: &["1|2|0,12,9,7|1|4"],
        graph: |model, x| convolution(model, x[0], [10, 6, 3, 1], 2, 2),
    },
    Case {
        name: "depthwise convolution",
        inputs: &["2|1|0,20,11|1|6,9"],
        graph: |model, x| convolution(model, x[0], [20, 1, 3, 3], 1, 20),
    },
    Case {
        name: "masked attention",
        inputs: &["2,2,70|1|9,32", "2,2,75|1|130,32", "2,2,75|1|130,32", "2,1,70|1|9,75|1|130"],
        graph: attention,
    },
    Case {
        name: "attention of one query",
        inputs: &["1|2|0,3,1,64", "1|2|0,3,150|1|9,64", "1|2|0,3,150|1|9,64"],
        graph: attention,
    },
];

impl Case {
    fn model(&self, is_dynamic: bool) -> Model {
        let model = Model::new(18);
        let input = |(position, shape): (usize, &&str)| {
            let first = shape.split(',').map(|size| size.split('|').next().unwrap());
            let shape =
                if is_dynamic { shape.replace('|', "_") } else { Vec::from_iter(first).join(",") };
            model.input(&format!("x{position}"), F32, &shape)
        };
        let inputs: Vec<_> = self.inputs.iter().enumerate().map(input).collect();
        model.output((self.graph)(&model, &inputs));
        model
    }

    /// The values are exact in every float type, so that comparisons come out the same.
    fn tensors(&self, set: usize) -> Vec<Tensor> {
        let size = |text: &str| text.split('|').cycle().nth(set).unwrap().parse().unwrap();
        let tensor = |(seed, shape): (u64, &&str)| {
            let shape: Vec<_> = shape.split(',').map(size).collect();
            let steps = Tensor::uniform(I32, &shape, -128.0..128.0, seed).values();
            Tensor::from_fn(F32, &shape, |index| steps[index] / 128.0)
        };
        (0..).zip(self.inputs).map(tensor).collect()
    }

    fn problem(&self, device: &Device, build: &Build) -> Option<String> {
        let &Build { is_dynamic, flags, finish } = build;
        let sets: Vec<_> =
            (0..if is_dynamic { 3 } else { 1 }).map(|set| self.tensors(set)).collect();
        let mut built = Built::new(&self.model(is_dynamic), device, flags);
        let problem = built.problem(&sets, &["--finish", finish])?;
        built.folder.keep();
        Some(format!("{}, {build:?}: {problem}", self.name))
    }
}

#[derive(Debug)]
struct Build {
    is_dynamic: bool,
    flags: &'static [&'static str],
    finish: &'static str,
}

const BUILDS: [Build; 5] = [
    Build { is_dynamic: false, flags: &[], finish: "never" },
    Build { is_dynamic: true, flags: &["--fp16"], finish: "never" },
    Build { is_dynamic: false, flags: &["--bf16"], finish: "never" },
    Build { is_dynamic: true, flags: &[], finish: "never" },
    Build { is_dynamic: true, flags: &["--fp16"], finish: "eager" },
];

/// Runs each case in some of the builds. Neighbouring cases get different ones.
fn check(device: &Device, cases: &[Case], turns: std::ops::Range<usize>) {
    let mut problems = Vec::new();
    for (number, case) in cases.iter().enumerate() {
        for turn in turns.clone() {
            problems.extend(
                case.problem(&device.one_level(turn), &BUILDS[(number + turn) % BUILDS.len()]),
            );
        }
    }
    assert!(problems.is_empty(), "{}", problems.join("\n\n"));
}

#[test]
fn memory_bound_kernels() {
    check(&Device::chosen(), MEMORY_BOUND, 0..BUILDS.len());
}

#[test]
fn arithmetic_bound_kernels() {
    check(&Device::chosen(), ARITHMETIC_BOUND, 0..BUILDS.len());
}

// Between them, the chips take each case through every build. With `MIGX_TEST_DEVICE`, the two
// tests above do so on one chip.
macro_rules! on_doubles {
    ($($chip:ident: $turn:literal,)*) => {$(
        #[test]
        fn $chip() {
            let Some(device) = Device::double(stringify!($chip)) else { return };
            check(&device, MEMORY_BOUND, $turn..$turn + 1);
            check(&device, ARITHMETIC_BOUND, $turn..$turn + 1);
        }
    )*};
}

on_doubles! {
    sm_80: 0,
    sm_90: 1,
    gfx942: 2,
    gfx1100: 3,
    gfx1201: 4,
}
