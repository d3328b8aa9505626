//! Matrix products, convolutions and attention.

use super::array::{Array, MemoryLimit, byte_count};
use super::machine::{Code, Machine};
use super::operations::Destination;
use super::{Symbols, translate};
use crate::graph::{
    Attention, Binary, Closures, Convolution, Element, ElementType, Index, Result, Scalar, Size,
    Statement,
};
use migx_dense::{Numbers, Window};

fn widened(array: &Array, memory: MemoryLimit) -> Result<Numbers> {
    memory.check(ElementType::F64, &array.shape)?;
    Ok(Numbers::read(array.element, &array.bytes(memory)?))
}

pub fn matmul(left: &Array, right: &Array, result: Destination) -> Result<()> {
    let [mut rows, depth] = left.matrix_shape();
    let [_, columns] = right.matrix_shape();
    // With one right operand, all batches are rows of one product.
    let rank = if right.shape.len() == 2 { left.shape.len() } else { 2 };
    rows *= left.shape[left.shape.len() - rank..left.shape.len() - 2].iter().product::<usize>();
    let bytes = byte_count(result.element, &[rows, columns]);
    for (batch, target) in result.bytes.chunks_mut(bytes).enumerate() {
        let left = widened(&left.item(rank, batch), result.memory)?;
        let right = widened(&right.item(2, batch), result.memory)?;
        left.matmul(&right, [rows, depth, columns]).write(result.element, target);
    }
    Ok(())
}

pub fn convolve(
    convolution: &Convolution,
    operands: &[Array],
    symbols: &Symbols,
    result: Destination,
) -> Result<()> {
    let [input, weights] = operands else { unreachable!("a convolution has two operands") };
    if input.count() == 0 || weights.count() == 0 {
        return Ok(());
    }
    let window = |axis: usize| {
        Ok(Window {
            input: input.shape[axis + 2],
            output: result.shape[axis + 2],
            taps: weights.shape[axis + 2],
            stride: convolution.strides[axis],
            dilation: convolution.dilations[axis],
            padding: symbols.evaluate(&convolution.padding[axis])?,
        })
    };
    let windows = (0..convolution.strides.len()).map(window).collect::<Result<Vec<_>>>()?;
    let weights = widened(weights, result.memory)?;
    let bytes = byte_count(result.element, &result.shape[1..]);
    for (batch, target) in result.bytes.chunks_mut(bytes).enumerate() {
        let image = widened(&input.item(windows.len() + 1, batch), result.memory)?;
        image.convolve(&weights, convolution.groups, &windows).write(result.element, target);
    }
    Ok(())
}

pub fn attend(
    attention: &Attention,
    operands: &[Array],
    symbols: &Symbols,
    result: Destination,
) -> Result<()> {
    let [rows, depth] = operands[0].matrix_shape();
    let [keys, columns] = operands[2].matrix_shape();
    if keys == 0 {
        return Ok(());
    }
    let memory = result.memory;
    let computed = attention.score.element();
    let domain = [Index::new(0, rows.into()), Index::new(1, keys.into())];
    let at: Vec<Size> = domain.iter().map(Size::from).collect();
    let product_type = result.element.computed();
    let product = Scalar::load(0, product_type, at.clone());
    let load = |operand: usize, indices| Scalar::load(operand, operands[operand].element, indices);
    let index = |_| unreachable!("a score has no loop");
    let value = attention.score_at(product, at.clone(), &mut Closures { load, index });
    let compiled = |value| {
        let store = Statement::Store { result: 0, indices: at.clone(), value };
        translate::to_code(&domain, &[store], symbols)
    };
    let scoring = compiled(value)?;
    let rounding = attention.code_of(&Scalar::load(0, computed, at.clone()));
    let rounding = rounding.map(compiled).transpose()?;
    let matrix = |code: &Code, operands: &[Array]| -> Result<Vec<f64>> {
        let mut bytes = memory.zeros(computed, &[rows, keys])?;
        let to = Destination { element: computed, shape: &[rows, keys], bytes: &mut bytes, memory };
        Machine::new(code, operands, vec![to]).run(&code.body)?;
        let mut numbers = vec![0.0; rows * keys];
        migx_dense::read_floats(computed, &bytes, &mut numbers);
        Ok(numbers)
    };

    let bytes = byte_count(result.element, &[rows, columns]);
    for (batch, target) in result.bytes.chunks_mut(bytes).enumerate() {
        let mut matrices: Vec<Array> =
            operands.iter().map(|operand| operand.item(2, batch)).collect();
        let query = widened(&matrices[0], memory)?;
        let key = widened(&matrices[1].transposed(&[1, 0]), memory)?;
        let mut products = memory.zeros(product_type, &[rows, keys])?;
        query.matmul(&key, [rows, depth, keys]).write(product_type, &mut products);
        matrices[0] = Array::dense(product_type, vec![rows, keys], products);

        let mut weights = matrix(&scoring, &matrices)?;
        weights.chunks_mut(keys).for_each(|row| softmax(row, attention.zeroes_masked_rows));
        if let Some(rounding) = &rounding {
            let mut bytes = memory.zeros(computed, &[rows, keys])?;
            Numbers::Floats(weights).write(computed, &mut bytes);
            weights = matrix(rounding, &[Array::dense(computed, vec![rows, keys], bytes)])?;
        }
        let sums =
            Numbers::Floats(weights).matmul(&widened(&matrices[2], memory)?, [rows, keys, columns]);
        sums.write(result.element, target);
    }
    Ok(())
}

fn softmax(row: &mut [f64], zeroes_masked_rows: bool) {
    let largest =
        row.iter().fold(f64::NEG_INFINITY, |all, &one| Binary::Maximum.on_floats(all, one));
    row.iter_mut().for_each(|score| *score = libm::exp(*score - largest));
    let total: f64 = row.iter().sum();
    if total.is_nan() && zeroes_masked_rows {
        row.fill(0.0);
    } else {
        row.iter_mut().for_each(|weight| *weight /= total);
    }
}
