//! ONNX Runtime's operators in float16, as its optimiser writes them for GPUs. Their meaning in
//! float32 is checked by `tests/conformance`.

use super::*;
use std::cell::Cell;

/// Random numbers that both types hold exactly.
fn random(element: ElementType, shape: &[usize], seed: u64) -> Tensor {
    Tensor::random(F16, shape, seed).cast(element)
}

/// Each output is one operator's, from the input `[1, 5, 32]`.
fn fused_operators(element: ElementType) -> Model {
    let (model, seed) = (Model::new(17), Cell::new(1));
    let weight =
        |shape: &[usize]| model.constant(random(element, shape, seed.replace(seed.get() + 1)));
    let whole = |shape: &[usize], values: &[i32]| model.constant(Tensor::new(shape, values));
    let node = |name: &str, inputs: &[Value]| model.node(&format!("com.microsoft.{name}"), inputs);
    let (x, row, none) = (model.input("x", element, "1,5,32"), weight(&[32]), Value::ABSENT);
    let (cosines, sines, table) = (weight(&[8, 8]), weight(&[8, 8]), weight(&[8, 32]));
    let (ids, mask) = (whole(&[1, 5], &[3, 0, 7, 7, 1]), whole(&[1, 5], &[1, 1, 1, 1, 0]));
    let codes = model.constant(Tensor::uniform(U8, &[7, 2, 8], 0.0..256.0, 0));
    let (last, total) = (whole(&[1], &[4]), whole(&[], &[5]));
    let projection = Tensor::uniform(F16, &[32, 96], -0.3..0.3, 0).cast(element);
    let nodes = [
        node("BiasGelu", &[x, row]),
        node("FastGelu", &[x, row]),
        node("QuickGelu", &[x]),
        node("SkipLayerNormalization", &[x, x, row, row, row]),
        node("SkipSimplifiedLayerNormalization", &[x, x, row]),
        node("EmbedLayerNormalization", &[ids, mask, table, table, table, row, row]),
        node("RotaryEmbedding", &[x, model.ints(&[2]), cosines, sines]),
        node("Attention", &[x, model.constant(projection), weight(&[96]), mask])
            .with("num_heads", 2),
        node("MultiHeadAttention", &[x, x, x]).with("num_heads", 2).with("unidirectional", 1),
        node("GroupQueryAttention", &[x, x, x, none, none, last, total, cosines, sines])
            .with("num_heads", 2)
            .with("kv_num_heads", 2)
            .with("do_rotary", 1),
        node("MatMulNBits", &[x, codes, weight(&[7, 2])])
            .with("K", 32)
            .with("N", 7)
            .with("block_size", 16),
    ];
    nodes.into_iter().for_each(|node| model.output(node.output()));
    model
}

#[test]
fn fused_operators_in_float16_agree_with_those_in_float32() {
    let input = |element| [random(element, &[1, 5, 32], 0)];
    let expected = fused_operators(F32).interpret(&[input(F32)]).remove(0);
    let expected: Vec<Tensor> = expected.iter().map(|output| output.cast(F16)).collect();
    fused_operators(F16).expect(&input(F16), &expected);
}

#[test]
fn padding_on_the_left_gives_no_nan_whatever_the_mask_filter_value() {
    let model = Model::new(17);
    let (x, none) = (model.input("x", F16, "1,2,1"), Value::ABSENT);
    let mask = model.constant(Tensor::new(&[1, 2], &[0i32, 1]));
    let node = model.node("com.microsoft.MultiHeadAttention", [x, x, x, none, mask]);
    let node = node.with("num_heads", 1).with("unidirectional", 1);
    model.output(node.with("mask_filter_value", f32::MIN).output());
    // The first query has only its own key, which is masked, and the second only its own.
    let values = [Tensor::f32(&[1, 2, 1], &[1.0, 2.0]).cast(F16)];
    model.expect(&values, &values);
}
