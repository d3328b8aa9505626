//! The models of `doctor --test`. Between them they reach every family of kernel, with sizes that
//! fill no tile evenly.

use super::writer::Attribute::{Integer, Integers};
use super::writer::{ModelWriter, Name};
use crate::graph::ElementType::{self, F32, I8, I64, U8};
use crate::graph::{Number, Tensor};

/// The number that `onnx.proto` gives this form of 8-bit floats.
const E4M3: i64 = 17;

#[derive(Clone, Copy)]
pub(super) struct Precision {
    pub(super) name: &'static str,
    /// The inputs are narrow too, so that a product needs no copy of them.
    pub(super) flags: &'static [&'static str],
}

pub(super) const FLOAT32: Precision = Precision { name: "float32", flags: &[] };
pub(super) const FLOAT16: Precision =
    Precision { name: "float16", flags: &["--fp16", "--convert-io"] };
const BFLOAT16: Precision = Precision { name: "bfloat16", flags: &["--bf16", "--convert-io"] };
const TENSOR_FLOAT32: Precision = Precision { name: "tf32", flags: &["--tf32"] };

pub(super) struct Case {
    pub(super) name: &'static str,
    pub(super) precisions: &'static [Precision],
    pub(super) outputs: fn(&mut ModelWriter) -> Vec<Name>,
}

const EXACT: &[Precision] = &[FLOAT32];
const HALF: &[Precision] = &[FLOAT16];
const USUAL: &[Precision] = &[FLOAT32, FLOAT16];
const ALL: &[Precision] = &[FLOAT32, FLOAT16, BFLOAT16, TENSOR_FLOAT32];

pub(super) const CASES: &[Case] = &[
    Case { name: "elementwise", precisions: EXACT, outputs: elementwise },
    Case { name: "reductions", precisions: EXACT, outputs: reductions },
    Case { name: "indexing", precisions: EXACT, outputs: indexing },
    Case { name: "product", precisions: ALL, outputs: |model| product(model, [150, 264, 136]) },
    Case {
        name: "deep product",
        precisions: USUAL,
        outputs: |model| product(model, [20, 4104, 40]),
    },
    Case { name: "few rows", precisions: USUAL, outputs: |model| product(model, [3, 520, 70]) },
    Case { name: "8-bit product", precisions: EXACT, outputs: byte_product },
    Case { name: "8-bit floats", precisions: HALF, outputs: float8_product },
    Case { name: "4-bit product", precisions: USUAL, outputs: four_bit_products },
    Case { name: "convolution", precisions: USUAL, outputs: convolutions },
    Case { name: "depthwise", precisions: USUAL, outputs: depthwise },
    Case { name: "8-bit depthwise", precisions: EXACT, outputs: byte_depthwise },
    Case { name: "small groups", precisions: HALF, outputs: small_groups },
    Case { name: "recurrence", precisions: HALF, outputs: recurrence },
    Case { name: "attention", precisions: ALL, outputs: |model| attention(model, 150, 200) },
    Case { name: "decoding", precisions: USUAL, outputs: |model| attention(model, 1, 600) },
];

/// A product of two square matrices.
pub(super) fn square_product(side: usize) -> Vec<u8> {
    written(|model| {
        let operands = [model.input(&[side, side]), weights(model, &[side, side], 1.0)];
        vec![model.node("MatMul", &operands, &[])]
    })
}

/// Reads and writes this many floats.
pub(super) fn negation(count: usize) -> Vec<u8> {
    written(|model| {
        let input = model.input(&[count]);
        vec![model.node("Neg", &[input], &[])]
    })
}

pub(super) fn written(outputs: impl FnOnce(&mut ModelWriter) -> Vec<Name>) -> Vec<u8> {
    let mut model = ModelWriter::default();
    let outputs = outputs(&mut model);
    model.finish(&outputs)
}

/// The same numbers on every machine, spread evenly between two bounds.
fn spread(
    model: &mut ModelWriter,
    element: ElementType,
    shape: &[usize],
    bounds: [f64; 2],
) -> Name {
    let [low, high] = bounds;
    let numbers = (0..shape.iter().product::<usize>() as u64).map(|position| {
        let share = xxhash_rust::xxh3::xxh3_64(&position.to_le_bytes()) as f64 / u64::MAX as f64;
        Number::from_f64(element, low + share * (high - low))
    });
    model.constant(Tensor::from_numbers(element, shape.to_vec(), numbers))
}

fn weights(model: &mut ModelWriter, shape: &[usize], largest: f64) -> Name {
    spread(model, F32, shape, [-largest, largest])
}

fn number(model: &mut ModelWriter, element: ElementType, value: f64) -> Name {
    spread(model, element, &[], [value; 2])
}

fn elementwise(model: &mut ModelWriter) -> Vec<Name> {
    let [matrix, row] = [model.input(&[37, 145]), model.input(&[145])];
    let sum = model.node("Add", &[matrix, row], &[]);
    ["Exp", "Tanh", "Gelu", "Sin", "Transpose"].map(|name| model.node(name, &[sum], &[])).into()
}

fn reductions(model: &mut ModelWriter) -> Vec<Name> {
    let [rows, long] = [model.input(&[9, 770]), model.input(&[20_000])];
    let scale = weights(model, &[770], 1.0);
    vec![
        model.node("LayerNormalization", &[rows, scale], &[]),
        model.node("Softmax", &[rows], &[]),
        model.node("ArgMax", &[rows], &[]),
        model.node("ReduceL2", &[long], &[]),
    ]
}

fn indexing(model: &mut ModelWriter) -> Vec<Name> {
    let [table, updates] = [model.input(&[20, 33]), model.input(&[1, 33])];
    let [places, axis] = [spread(model, I64, &[1, 33], [0.0, 20.0]), number(model, I64, 1.0)];
    let positive = model.node("Relu", &[table], &[]);
    vec![
        model.node("Gather", &[table, places], &[]),
        model.node("ScatterElements", &[table, places, updates], &[]),
        model.node("CumSum", &[table, axis], &[]),
        model.node("NonZero", &[positive], &[]),
    ]
}

fn product(model: &mut ModelWriter, [rows, depth, columns]: [usize; 3]) -> Vec<Name> {
    let left = model.input(&[rows, depth]);
    let [right, bias] = [weights(model, &[depth, columns], 0.2), weights(model, &[columns], 1.0)];
    let sums = model.node("Gemm", &[left, right, bias], &[]);
    vec![model.node("Relu", &[sums], &[])]
}

/// The codes of a new input, and their zero point.
fn byte_input(model: &mut ModelWriter, shape: &[usize]) -> [Name; 2] {
    let real = model.input(shape);
    let [scale, zero] = [number(model, F32, 1.0 / 128.0), number(model, U8, 128.0)];
    [model.node("QuantizeLinear", &[real, scale, zero], &[]), zero]
}

fn byte_product(model: &mut ModelWriter) -> Vec<Name> {
    let [left, zero] = byte_input(model, &[70, 200]);
    let right = spread(model, I8, &[200, 90], [-128.0, 128.0]);
    vec![model.node("MatMulInteger", &[left, right, zero], &[])]
}

fn float8_product(model: &mut ModelWriter) -> Vec<Name> {
    let operands = [model.input(&[70, 208]), weights(model, &[208, 96], 1.0)];
    let scale = number(model, F32, 1.0 / 64.0);
    let rounded = operands.map(|real| {
        let codes = model.node("QuantizeLinear", &[real, scale], &[Integer("output_dtype", E4M3)]);
        model.node("DequantizeLinear", &[codes, scale], &[])
    });
    vec![model.node("MatMul", &rounded, &[])]
}

fn four_bit_products(model: &mut ModelWriter) -> Vec<Name> {
    let codes = spread(model, U8, &[72, 18, 16], [0.0, 256.0]);
    let scales = weights(model, &[72, 18], 0.05);
    let sizes = [Integer("K", 576), Integer("N", 72), Integer("block_size", 32)];
    let product = |rows| {
        let left = model.input(&[rows, 576]);
        model.node("com.microsoft.MatMulNBits", &[left, codes, scales], &sizes)
    };
    [1, 70].map(product).into()
}

fn convolutions(model: &mut ModelWriter) -> Vec<Name> {
    let image = model.input(&[1, 3, 37, 45]);
    let filters = weights(model, &[64, 3, 7, 7], 0.2);
    let window = [Integers("strides", &[2, 2]), Integers("pads", &[3; 4])];
    let stem = model.node("Conv", &[image, filters], &window);
    let filters = weights(model, &[40, 64, 3, 3], 0.1);
    vec![model.node("Conv", &[stem, filters], &[Integers("pads", &[1; 4])])]
}

fn depthwise(model: &mut ModelWriter) -> Vec<Name> {
    let operands = [model.input(&[1, 40, 17, 23]), weights(model, &[40, 1, 3, 3], 1.0)];
    vec![model.node("Conv", &operands, &[Integer("group", 40), Integers("pads", &[1; 4])])]
}

fn byte_depthwise(model: &mut ModelWriter) -> Vec<Name> {
    let [image, _] = byte_input(model, &[1, 88, 9, 31]);
    let filters = spread(model, I8, &[88, 1, 3, 3], [-128.0, 128.0]);
    let window = [Integer("group", 88), Integers("pads", &[1; 4])];
    vec![model.node("ConvInteger", &[image, filters], &window)]
}

/// The image is large enough for the largest GPU to read it in patches.
fn small_groups(model: &mut ModelWriter) -> Vec<Name> {
    let operands = [model.input(&[1, 32, 139, 150]), weights(model, &[32, 2, 3, 3], 0.5)];
    let image = model.node("Conv", &operands, &[Integer("group", 16), Integers("pads", &[1; 4])]);
    vec![image, model.node("GlobalMaxPool", &[image], &[])]
}

fn recurrence(model: &mut ModelWriter) -> Vec<Name> {
    let steps = model.input(&[12, 3, 24]);
    let [into, within] = [24, 40].map(|depth| weights(model, &[1, 4 * 40, depth], 0.3));
    vec![model.node("LSTM", &[steps, into, within], &[Integer("hidden_size", 40)])]
}

fn attention(model: &mut ModelWriter, queries: usize, keys: usize) -> Vec<Name> {
    let [query, key, value] = [queries, keys, keys].map(|rows| model.input(&[1, 2, rows, 64]));
    // With small scores, all keys would weigh alike, and wrong scores would not show.
    let factor = number(model, F32, 8.0);
    let query = model.node("Mul", &[query, factor], &[]);
    vec![model.node("Attention", &[query, key, value], &[])]
}
