//! The smallest models through every stage, against values that the tests spell out.

use migx_tests::prelude::*;

#[test]
fn a_dense_layer_gives_known_values() {
    let model = Model::new(18);
    let x = model.input("x", F32, "batch,2");
    let weights = model.constant(Tensor::f32(&[2, 3], &[1.0, 2.0, 3.0, -4.0, 5.0, -6.0]));
    let sum = model.op("Add", [model.op("MatMul", [x, weights]), model.float(0.5)]);
    model.output(model.op("Relu", [sum]));

    let inputs = [Tensor::f32(&[2, 2], &[1.0, 0.0, 2.0, 1.0])];
    let expected = [Tensor::f32(&[2, 3], &[1.5, 2.5, 3.5, 0.0, 9.5, 0.5])];
    model.build(&[]).within(Tolerance::Exact).expect(&inputs, &expected);
    assert_eq!(model.interpret(&[inputs]), [expected]);
}
