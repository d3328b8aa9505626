use crate::graph::{
    Builder, Convolution, ElementType::F32, Graph, Number, Operation, Result, Size, Tensor,
    TensorType, Unary, Value,
};

/// The graph after all passes, for a function of float32 inputs with these shapes.
fn optimised(shapes: &[&[usize]], body: impl FnOnce(&Builder, &[Value]) -> Result<Value>) -> Graph {
    let builder = Builder::default();
    let parameter =
        |shape: &&[usize]| builder.parameter(TensorType::new(F32, Size::list(shape))).unwrap();
    let inputs: Vec<Value> = shapes.iter().map(parameter).collect();
    let output = body(&builder, &inputs).unwrap();
    super::run(builder.finish_unnamed(&inputs, &[output]), &Default::default()).unwrap()
}

fn weights(builder: &Builder, shape: &[usize], first: i64) -> Value {
    let numbers =
        (first..).take(shape.iter().product()).map(|number| Number::from_i64(F32, number));
    builder.constant(Tensor::from_numbers(F32, shape.to_vec(), numbers))
}

/// The operations that do arithmetic, in order.
fn work(graph: &Graph) -> Vec<String> {
    let nodes = graph.nodes.iter().filter(|node| !node.operation.is_remap());
    let name = |operation: &Operation| match operation {
        Operation::Elementwise(function) => format!("{function:?}"),
        other => format!("{other:?}").chars().take_while(char::is_ascii_alphabetic).collect(),
    };
    nodes.map(|node| name(&node.operation)).collect()
}

#[test]
fn gelu_is_found_in_any_order_of_its_factors() {
    for order in 0..3 {
        let graph = optimised(&[&[4]], |builder, inputs| {
            let x = &inputs[0];
            let half = &builder.float(F32, 0.5);
            let curve =
                builder.unary(Unary::Erf, &builder.divide(x, &builder.float(F32, 2f64.sqrt()))?)?;
            let gate = &builder.add(&curve, &builder.float(F32, 1.0))?;
            let [first, second, third] = [[x, gate, half], [half, x, gate], [gate, half, x]][order];
            builder.multiply(&builder.multiply(first, second)?, third)
        });
        assert_eq!(work(&graph), ["Unary(Gelu)"]);
    }
}

#[test]
fn a_layer_of_attention_is_one_product_and_one_attention() {
    let graph = optimised(&[&[2, 5, 8], &[2, 1, 1, 5]], |builder, inputs| {
        let heads = |first, order: &[usize]| {
            let product = builder.matmul(&inputs[0], &weights(builder, &[8, 8], first))?;
            let biased = builder.add(&product, &weights(builder, &[8], first))?;
            builder.transpose(&builder.reshape(&biased, &Size::list(&[2, 5, 2, 4]))?, order)
        };
        let query = builder.multiply(&heads(1, &[0, 2, 1, 3])?, &builder.float(F32, 0.3))?;
        let scores =
            builder.add(&builder.matmul(&query, &heads(2, &[0, 2, 3, 1])?)?, &inputs[1])?;
        builder.matmul(&builder.softmax(&scores, &[3])?, &heads(3, &[0, 2, 1, 3])?)
    });
    assert_eq!(work(&graph), ["MatMul", "Binary(Add)", "Attention"]);
}

#[test]
fn a_norm_divides_once_for_each_row() {
    let graph = optimised(&[&[3, 4], &[3, 1]], |builder, inputs| {
        let normalised = builder.divide(&inputs[0], &builder.unary(Unary::Sqrt, &inputs[1])?)?;
        let scaled = builder.multiply(&normalised, &weights(builder, &[4], 1))?;
        builder.unary(Unary::Round, &scaled)
    });
    assert_eq!(work(&graph)[1..4], ["Binary(Divide)", "Binary(Multiply)", "Binary(Multiply)"]);
}

#[test]
fn batch_norm_goes_into_the_weights() {
    let graph = optimised(&[&[1, 2, 5]], |builder, inputs| {
        let convolution = Convolution {
            strides: vec![1],
            dilations: vec![1],
            padding: vec![0.into()],
            groups: 1,
        };
        let product = builder.convolution(
            &inputs[0],
            &weights(builder, &[3, 2, 1], 1),
            convolution,
            &[5.into()],
        )?;
        let centred = builder.subtract(&product, &weights(builder, &[3, 1], 2))?;
        builder.add(
            &builder.multiply(&centred, &weights(builder, &[3, 1], 3))?,
            &weights(builder, &[3, 1], 4),
        )
    });
    assert_eq!(work(&graph), ["Convolution", "Binary(Add)"]);
}
