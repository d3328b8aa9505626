use super::*;
use crate::graph::{
    Attention, Binary, Builder, Convolution, DequantizeBlocks, Function, Iteration, Number,
    Operand, Reduction, Scalar, Size, Statement, TensorType, Unary,
};
use ElementType::{BF16, Bool, F16, F32, F64, I8, I32, I64, U8, U64};

/// Small multiples of a half, of both signs, so that sums are exact.
fn sample(builder: &Builder, element: ElementType, shape: &[usize]) -> Value {
    let number =
        |at: usize| Number::from_f64(element, ((at * 7 + shape.len()) % 11) as f64 / 2.0 - 2.0);
    let numbers = (0..shape.iter().product()).map(number);
    builder.constant(Tensor::from_numbers(element, shape.to_vec(), numbers))
}

fn evaluate(value: &Value) -> Vec<Number> {
    let arrays = Interpreter::new(MemoryLimit::UNLIMITED)
        .run_block(&[value.node().clone()], std::slice::from_ref(value));
    arrays.unwrap()[0].to_tensor(MemoryLimit::UNLIMITED).unwrap().numbers().collect()
}

/// The value computed directly, and as a map of its definition.
fn both_ways(builder: &Builder, value: &Value) -> [Vec<Number>; 2] {
    let node = value.node();
    let operands: Vec<&Value> = node.operands.iter().collect();
    let define = |at: &[Size], operands: &[Operand]| {
        builder.element(node, at, |operand, indices| operands[operand].at(indices))
    };
    let map = builder.map(value.element(), value.shape(), &operands, define).unwrap();
    [evaluate(value), evaluate(&map)]
}

#[test]
fn operations_agree_with_their_definitions() -> Result<()> {
    let builder = &Builder::default();
    let mut values = Vec::new();
    for element in [F32, F16, BF16, F64, I8, I32, U64] {
        let x = sample(builder, element, &[3, 41, 37]);
        let row = sample(builder, element, &[37]);
        let turned = builder.transpose(&x, &[2, 0, 1])?;
        values.extend([
            builder.multiply(&x, &row)?,
            builder.divide(&x, &row)?,
            builder.select(&builder.binary(Binary::Less, &x, &row)?, &x, &row)?,
            builder.unary(Unary::Negate, &turned)?,
            builder.cast(&turned, if element == F16 { U8 } else { F16 })?,
            builder.reshape(&turned, &Size::list(&[41, 111]))?,
            builder.reduce(Reduction::Sum, &x, &[0, 2])?,
            builder.matmul(&x, &sample(builder, element, &[37, 2]))?,
        ]);
    }
    let left = sample(builder, U8, &[2, 7, 5]);
    let right = sample(builder, I8, &[2, 5, 9]);
    values.push(builder.integer_matmul(&left, &right)?);
    let convolution = Convolution {
        strides: vec![2, 1],
        dilations: vec![1, 2],
        padding: Size::list(&[1, 2]),
        groups: 2,
    };
    let image = sample(builder, F32, &[2, 4, 7, 6]);
    let weights = sample(builder, F32, &[6, 2, 3, 2]);
    values.push(builder.convolution(&image, &weights, convolution, &Size::list(&[4, 7]))?);
    let codes = sample(builder, U8, &[3, 2, 8]);
    let scales = sample(builder, F32, &[3, 2]);
    let format = Operation::DequantizeBlocks(DequantizeBlocks {
        bits: 4,
        block_size: 16,
        allows_rounding: false,
    });
    let types = vec![TensorType::new(F32, Size::list(&[30, 3]))];
    values.extend(builder.push(format, vec![codes, scales.clone(), scales], types)?);
    for value in values {
        let [direct, defined] = both_ways(builder, &value);
        assert!(direct == defined, "{:?} of {:?}", value.operation(), value.tensor_type());
    }
    Ok(())
}

#[test]
fn attention_agrees_with_its_definition() -> Result<()> {
    let builder = &Builder::default();
    let mask = (0..30).map(|at| Number::from(at >= 5 && at % 4 != 0));
    let mask = builder.constant(Tensor::from_numbers(Bool, vec![2, 3, 5], mask));
    let scaled = Scalar::load(0, F32, Vec::new()) * 0.25;
    let score =
        Scalar::load(3, Bool, Vec::new()).select(&scaled, &Scalar::float(F32, f64::NEG_INFINITY));
    let operands = [[2, 3, 4], [2, 5, 4], [2, 5, 6]].map(|shape| sample(builder, F32, &shape));
    let attention =
        Operation::Attention(Attention { score, zeroes_masked_rows: true, weight_code: None });
    let types = vec![TensorType::new(F32, Size::list(&[2, 3, 6]))];
    let value = builder.push(attention, [&operands[..], &[mask]].concat(), types)?.remove(0);
    let [direct, defined] = both_ways(builder, &value);
    assert!(direct[..6].iter().all(|number| number.is_zero()));
    assert!(direct.iter().zip(defined).all(|(x, y)| (x.to_f64() - y.to_f64()).abs() < 1e-6));
    Ok(())
}

#[test]
fn folding_is_iterative_and_bounded() -> Result<()> {
    let builder = Builder::default();
    let mut chain = sample(&builder, F32, &[2]);
    let start = constant(&chain)?;
    for _ in 0..5000 {
        chain = builder.elementwise(Function::Unary(Unary::Negate), &[&chain])?;
    }
    assert_eq!(constant(&chain)?, start);
    let huge = builder.broadcast(&builder.float(F32, 1.0), &Size::list(&[1 << 16, 1 << 16]))?;
    assert!(matches!(constant(&huge), Err(GraphError::Unsupported(_))));
    Ok(())
}

fn integers(values: &[i64]) -> PortTensor {
    let data = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    PortTensor { element: I64, shape: vec![values.len()], data }
}

#[test]
fn runs_loops_programs_requirements_and_faults() -> Result<()> {
    let builder = Builder::default();
    let length = builder.symbol(migx_format::Symbol { name: "n".into(), minimum: 1, maximum: 9 });
    let input = builder.parameter(TensorType::new(I64, [length.clone()]))?;
    builder.require(length.less(5), "{} is too long", &[&length])?;
    // The running sum of the input's elements, each used as an index into the input.
    let index = builder.index(&length);
    let total = builder.local(I64);
    let results = vec![(input.tensor_type().clone(), None)];
    let sums = builder.routine(&[], &[&input], results, |_, operands| {
        let place = operands[0].at([(&index).into()]).checked(&length, "no such place");
        let add = Statement::Set(total, Scalar::from(total) + operands[0].at([place]));
        let store =
            Statement::Store { result: 0, indices: vec![(&index).into()], value: total.into() };
        vec![Statement::For(index.clone(), vec![add, store])]
    })?;
    let grown = builder.repeat(&1.into(), &sums, |counter, values| -> Result<_> {
        let values = vec![builder.concat(&[values[0].clone(), input.clone()], 0)?];
        Ok(Iteration { values, condition: counter.less(1) })
    })?;
    let graph = builder.finish_unnamed(&[input], &grown);
    assert_eq!(
        run(&graph, &[integers(&[2, 0, 1])], Draw::default())?,
        [integers(&[1, 3, 3, 2, 0, 1, 2, 0, 1])]
    );
    for (input, message) in
        [(&[0, 7][..], "no such place"), (&[0; 6], "6 is too long"), (&[], "1..9")]
    {
        let error = run(&graph, &[integers(input)], Draw::default()).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    Ok(())
}
