//! The CPU's templates on every level that this processor runs.

use migx_tests::prelude::*;

/// A model of independent cases, with the inputs of each of its runs.
struct Cases {
    model: Model,
    sets: [Vec<Tensor>; 3],
}

impl Cases {
    fn new() -> Self {
        Self { model: Model::new(21), sets: Default::default() }
    }

    /// A size written `37|1|0` is dynamic, and takes each value in turn.
    fn input(&mut self, element: ElementType, shape: &str) -> Value {
        let position = self.sets[0].len();
        for (run, set) in self.sets.iter_mut().enumerate() {
            let size = |text: &str| text.split('|').cycle().nth(run).unwrap().parse().unwrap();
            let shape: Vec<usize> = shape.split(',').map(size).collect();
            set.push(random(element, &shape, (3 * position + run) as u64));
        }
        self.model.input(&format!("x{position}"), element, &shape.replace('|', "_"))
    }

    fn constant(&self, element: ElementType, shape: &[usize]) -> Value {
        self.model.constant(random(element, shape, 1000 + self.sets[0].len() as u64))
    }

    fn output(&self, operator: &str, inputs: [Value; 2]) {
        self.model.output(self.model.op(operator, inputs));
    }

    /// `window` gives the stride, the dilation, and the padding before and after, of every axis.
    fn convolve(
        &self,
        operator: &str,
        inputs: [Value; 2],
        rank: usize,
        groups: usize,
        window: [usize; 4],
    ) {
        let [strides, dilations, before, after] = window.map(|size| vec![size; rank]);
        let node = self.model.node(operator, inputs).with("group", groups);
        let node = node.with("strides", &strides[..]).with("dilations", &dilations[..]);
        self.model.output(node.with("pads", &[before, after].concat()[..]).output());
    }

    /// Each level must agree with the interpreter, and the best with itself however it is run.
    fn check(&self, levels: &[&str], tolerance: Tolerance) {
        let expected = self.model.interpret(&self.sets);
        let levels: Vec<&str> = levels.iter().copied().filter(|level| is_present(level)).collect();
        for level in &levels {
            let device = Device::Real(format!("cpu:{level}"));
            let built = self.model.build_for(&device, &[]).within(tolerance);
            let ran = built.try_run(&self.sets, &["--threads", "1"]);
            assert_eq!(built.judge(&ran, &expected), None, "on {level}");
            assert!(
                built.try_run(&self.sets, &["--threads", "5"]).outputs == ran.outputs,
                "{level}"
            );
            if Some(level) == levels.last() {
                let finished = built.try_run(&self.sets[..1], &["--finish", "eager"]).succeeds();
                assert!(finished.outputs[0] == ran.outputs[0], "finished on {level}");
            }
        }
    }
}

/// Bytes cover their whole range, where saturating instructions would go wrong.
fn random(element: ElementType, shape: &[usize], seed: u64) -> Tensor {
    match element {
        U8 => Tensor::uniform(U8, shape, 0.0..256.0, seed),
        I8 => Tensor::uniform(I8, shape, -128.0..128.0, seed),
        _ => Tensor::random(element, shape, seed),
    }
}

/// Whether this processor runs a level, or else `MIGX_TEST_DEVICE` names it.
fn is_present(level: &str) -> bool {
    if let Some(chosen) = Device::chosen().target().strip_prefix("cpu:") {
        return level == chosen;
    }
    #[cfg(target_arch = "x86_64")]
    match level {
        "x86-64-v2" => true,
        "x86-64-v3" => is_x86_feature_detected!("avx2"),
        "x86-64-v3+vnni" => is_x86_feature_detected!("avxvnni"),
        "x86-64-v4" => is_x86_feature_detected!("avx512vl"),
        "x86-64-v4+vnni" => is_x86_feature_detected!("avx512vnni"),
        _ => false,
    }
    #[cfg(not(target_arch = "x86_64"))]
    (level == "aarch64")
}

const FLOAT_LEVELS: &[&str] = &["aarch64", "x86-64-v2", "x86-64-v3", "x86-64-v4"];
const BYTE_LEVELS: &[&str] =
    &["aarch64", "x86-64-v2", "x86-64-v3", "x86-64-v3+vnni", "x86-64-v4", "x86-64-v4+vnni"];

#[test]
fn products() {
    let mut cases = Cases::new();
    let x = cases.input(F32, "301|4|13,790");
    cases.output("MatMul", [x, cases.constant(F32, &[790, 175])]);
    let x = cases.input(F32, "2,3,7,5");
    cases.output("MatMul", [x, cases.constant(F32, &[3, 5, 70])]);
    let inputs = [cases.input(F32, "2,20|2|3,400|0|1"), cases.input(F32, "2,400|0|1,65|3|48")];
    cases.output("MatMul", inputs);
    cases.check(FLOAT_LEVELS, Tolerance::Scaled(1e-5));
}

#[test]
fn narrow_weights() {
    let mut cases = Cases::new();
    for (element, shape) in [(F16, "25,100"), (BF16, "2,100")] {
        let x = cases.input(element, shape);
        cases.output("MatMul", [x, cases.constant(element, &[100, 81])]);
    }
    cases.check(FLOAT_LEVELS, Tolerance::Scaled(1e-2));
}

#[test]
fn convolutions() {
    let mut cases = Cases::new();
    let table: [(&str, &[usize], usize, [usize; 4]); 9] = [
        ("1|2|0,3,30|7|9,17|7|8", &[20, 3, 5, 5], 1, [2, 1, 2, 1]),
        ("2,100,9,8", &[70, 100, 3, 3], 1, [2, 2, 2, 3]),
        ("1,420,30", &[16, 420, 2], 1, [1, 1, 1, 0]),
        ("2,6,4,5,6", &[9, 2, 2, 3, 2], 3, [1, 1, 1, 1]),
        ("1,37,9|3|20,8", &[37, 1, 3, 3], 37, [2, 1, 1, 1]),
        ("1,18,9,8", &[18, 1, 7, 7], 18, [1, 1, 3, 3]),
        ("2,3,5,4,3", &[3, 1, 2, 3, 2], 3, [1, 2, 2, 1]),
        // Winograd's method, in patches of 4 and of 2.
        ("1|3|0,32,37|1|5,22|2|4", &[70, 32, 3, 3], 1, [1, 1, 1, 1]),
        ("1,48,13,14", &[32, 48, 3, 3], 1, [1, 1, 0, 1]),
    ];
    for (image, weights, groups, window) in table {
        let inputs = [cases.input(F32, image), cases.constant(F32, weights)];
        cases.convolve("Conv", inputs, weights.len() - 2, groups, window);
    }
    let inputs = [cases.input(F32, "1,6,8,9"), cases.input(F32, "10,3,3,2")];
    cases.convolve("Conv", inputs, 2, 2, [1, 1, 1, 1]);
    cases.check(FLOAT_LEVELS, Tolerance::Scaled(1e-5));
}

#[test]
fn attention() {
    let mut cases = Cases::new();
    // Three heads share each key. The mask leaves some rows nothing, or nothing in early blocks.
    let query = cases.input(F32, "2,6,50|1|3,20");
    let [key, value] = [20, 70].map(|size| cases.input(F32, &format!("2,2,1,530|300|1,{size}")));
    let (limits, order) = (cases.input(F32, "2,1,50|1|3,1"), cases.input(F32, "530|300|1"));
    let model = &cases.model;
    let shared = |x: Value, size: i64| {
        let repeated = model.op("Expand", [x, model.ints(&[1, 1, 3, 1, 1])]);
        model.op("Reshape", [repeated, model.ints(&[2, 6, -1, size])])
    };
    let key = model.node("Transpose", [shared(key, 20)]).with("perm", [0, 1, 3, 2]).output();
    let is_kept = model
        .op("Greater", [model.op("Abs", [order]), model.op("Add", [limits, model.float(0.5)])]);
    let bias = model.op("Where", [is_kept, model.float(0.0), model.float(f32::NEG_INFINITY)]);
    let weights = model.op("Softmax", [model.op("Add", [model.op("MatMul", [query, key]), bias])]);
    let weights = model.op("Where", [model.op("IsNaN", [weights]), model.float(0.0), weights]);
    cases.output("MatMul", [weights, shared(value, 70)]);
    cases.check(FLOAT_LEVELS, Tolerance::Scaled(1e-5));
}

#[test]
fn levels_share_their_weights() {
    let mut cases = Cases::new();
    let x = cases.input(F32, "32,512");
    cases.output("MatMul", [x, cases.constant(F32, &[512, 512])]);
    let flags = ["--target", "cpu:x86-64-v2", "--target", "cpu:x86-64-v4"];
    let flags = if is_present("x86-64-v2") { &flags[..] } else { &[] };
    let built = cases.model.build_for(&Device::cpu(), flags);
    assert!(built.bundle.metadata().unwrap().len() < 3 << 19);
}

#[test]
fn bytes_are_exact() {
    let mut cases = Cases::new();
    for (left, right, shape) in
        [(U8, I8, "27,1602"), (I8, I8, "2,1602"), (U8, U8, "7,1602"), (I8, U8, "1,1602")]
    {
        let x = cases.input(left, shape);
        cases.output("MatMulInteger", [x, cases.constant(right, &[1602, 70])]);
    }
    let inputs = [cases.input(U8, "2,5,21|8|0"), cases.input(I8, "2,21|8|0,66")];
    cases.output("MatMulInteger", inputs);
    let table: [(ElementType, &str, &[usize], usize); 3] = [
        (I8, "1,3,9,8", &[20, 3, 3, 3], 1),
        (I8, "1,36,6,7", &[10, 18, 3, 2], 2),
        (U8, "1,19,6,7", &[19, 1, 3, 3], 19),
    ];
    for (left, image, weights, groups) in table {
        let inputs = [cases.input(left, image), cases.constant(I8, weights)];
        cases.convolve("ConvInteger", inputs, 2, groups, [1, 1, 1, 1]);
    }
    cases.check(BYTE_LEVELS, Tolerance::Exact);
}

#[test]
fn depthwise_bytes_take_any_signs_and_channels() {
    let mut cases = Cases::new();
    for (left, right, channels) in [(I8, I8, 56), (I8, U8, 3), (U8, U8, 24), (U8, I8, 91)] {
        let image = cases.input(left, &format!("1,{channels},7|1|40,5"));
        let weights = match right {
            I8 => cases.constant(right, &[channels, 1, 3, 3]),
            _ => cases.input(right, &format!("{channels},1,3,3")),
        };
        cases.convolve("ConvInteger", [image, weights], 2, channels, [1, 1, 1, 1]);
    }
    cases.check(BYTE_LEVELS, Tolerance::Exact);
}

#[test]
fn weights_of_a_few_bits() {
    let mut cases = Cases::new();
    for (bits, shape, has_zero_points) in
        [(4, "1,90", false), (4, "20,90", true), (2, "3,90", true), (8, "3,90", false)]
    {
        let x = cases.input(F32, shape);
        let mut inputs =
            vec![x, cases.constant(U8, &[70, 3, 4 * bits]), cases.constant(F32, &[70, 3])];
        inputs.extend(has_zero_points.then(|| cases.constant(U8, &[70, (3 * bits).div_ceil(8)])));
        let node =
            cases.model.node("com.microsoft.MatMulNBits", inputs).with("K", 90).with("N", 70);
        cases.model.output(node.with("bits", bits).with("block_size", 32).output());
    }
    cases.check(FLOAT_LEVELS, Tolerance::Scaled(1e-5));
}
