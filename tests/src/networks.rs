//! Small networks with the structure of real ones.

use crate::{Model, Tensor, Value};
use migx_format::ElementType::{F32, I64};

const VOCABULARY: usize = 50;
const WIDTH: usize = 64;
const HEADS: usize = 2;

fn dense(model: &Model, x: Value, from: usize, to: usize) -> Value {
    let product = model.op("MatMul", [x, model.weight_for_sums(&[from, to], from)]);
    model.op("Add", [product, model.weight_within(&[to], 0.2)])
}

fn add_and_normalize(model: &Model, x: Value, change: Value) -> Value {
    let sum = model.op("Add", [x, change]);
    model.op("LayerNormalization", [sum, model.weight(&[WIDTH]), model.weight(&[WIDTH])])
}

fn attention(model: &Model, x: Value, bias: Value) -> Value {
    let transposed =
        |x, order: [usize; 4]| model.node("Transpose", [x]).with("perm", order).output();
    let parted = model.ints(&[0, 0, HEADS as i64, (WIDTH / HEADS) as i64]);
    let [query, key, value] = [[0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]].map(|order| {
        transposed(model.op("Reshape", [dense(model, x, WIDTH, WIDTH), parted]), order)
    });
    let scores = model.op("Div", [model.op("MatMul", [query, key]), model.float(6.0)]);
    let weights = model.op("Softmax", [model.op("Add", [scores, bias])]);
    let mixed = transposed(model.op("MatMul", [weights, value]), [0, 2, 1, 3]);
    dense(model, model.op("Reshape", [mixed, model.ints(&[0, 0, WIDTH as i64])]), WIDTH, WIDTH)
}

fn gelu(model: &Model, x: Value) -> Value {
    let erf = model.op("Erf", [model.op("Div", [x, model.float(2f32.sqrt())])]);
    let doubled = model.op("Mul", [x, model.op("Add", [erf, model.float(1.0)])]);
    model.op("Mul", [doubled, model.float(0.5)])
}

/// Two encoder layers over `ids` and `mask`, whose dimensions are `batch` and `sequence`.
pub fn transformer() -> Model {
    let model = Model::new(18);
    let [ids, mask] = ["ids", "mask"].map(|name| model.input(name, I64, "batch,sequence"));
    let mask = model.op("Unsqueeze", [mask, model.ints(&[1, 2])]);
    let padding =
        model.op("Sub", [model.float(1.0), model.node("Cast", [mask]).with("to", F32).output()]);
    let bias = model.op("Mul", [padding, model.float(f32::MIN)]);

    let length = model.op("Gather", [model.op("Shape", [ids]), model.int(1)]);
    let positions = model.op("Range", [model.int(0), length, model.int(1)]);
    let words = model.op("Gather", [model.weight(&[VOCABULARY, WIDTH]), ids]);
    let places = model.op("Gather", [model.weight(&[128, WIDTH]), positions]);
    let mut x = add_and_normalize(&model, words, places);
    for _ in 0..2 {
        x = add_and_normalize(&model, x, attention(&model, x, bias));
        let hidden = gelu(&model, dense(&model, x, WIDTH, 2 * WIDTH));
        x = add_and_normalize(&model, x, dense(&model, hidden, 2 * WIDTH, WIDTH));
    }
    model.output(x);
    model
}

/// Each row ends in one more padded token than the row above.
pub fn transformer_inputs(batch: usize, sequence: usize) -> Vec<Tensor> {
    let shape = [batch, sequence];
    let is_token = |index| index % sequence + index / sequence < sequence;
    vec![
        Tensor::uniform(I64, &shape, 0.0..VOCABULARY as f64, 1),
        Tensor::from_fn(I64, &shape, |index| is_token(index).into()),
    ]
}

/// A convolution and a batch normalisation. `shape` is filters, channels in a group, and width.
fn convolve(model: &Model, x: Value, shape: [usize; 3], stride: usize, groups: usize) -> Value {
    let [filters, channels, width] = shape;
    let weight =
        model.weight_for_sums(&[filters, channels, width, width], channels * width * width);
    let node = model.node("Conv", [x, weight]).with("strides", [stride; 2]).with("group", groups);
    let convolved = node.with("pads", [width / 2; 4]).output();
    let [scale, bias, mean] = [1.5, 0.3, 0.3].map(|limit| model.weight_within(&[filters], limit));
    let variance = model.constant(Tensor::uniform(F32, &[filters], 0.5..1.5, 1));
    model.op("BatchNormalization", [convolved, scale, bias, mean, variance])
}

/// A residual network over `image`, whose dimensions are `batch`, 3, `height` and `width`.
pub fn convolutional() -> Model {
    let model = Model::new(18);
    let relu = |x| model.op("Relu", [x]);
    let image = model.input("image", F32, "batch,3,height,width");
    let stem = relu(convolve(&model, image, [16, 3, 7], 2, 1));
    let pool = model.node("MaxPool", [stem]).with("kernel_shape", [3, 3]).with("strides", [2, 2]);
    let pooled = pool.with("pads", [1; 4]).output();

    let branch = relu(convolve(&model, pooled, [16, 16, 3], 1, 1));
    let branch = relu(convolve(&model, branch, [16, 1, 3], 1, 16));
    let branch = convolve(&model, branch, [40, 16, 1], 1, 1);
    let features = relu(model.op("Add", [branch, convolve(&model, pooled, [40, 16, 1], 1, 1)]));

    let mean = model.op("Flatten", [model.op("GlobalAveragePool", [features])]);
    model.output(dense(&model, mean, 40, 10));
    model.output(features);
    model
}

pub fn convolutional_inputs(batch: usize, side: usize) -> Vec<Tensor> {
    vec![Tensor::random(F32, &[batch, 3, side, side + 3], 1)]
}
