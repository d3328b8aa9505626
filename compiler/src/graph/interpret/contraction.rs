//! Matrix products, convolutions and attention.

use super::array::{Array, Budget, byte_count};
use super::machine::Machine;
use super::operations::Target;
use super::{Symbols, translate};
use crate::graph::{
    Attention, Binary, Convolution, Element, ElementType, Index, Operands, Result, Scalar, Size,
    Statement,
};
use migx_dense::{Numbers, Window};

fn widened(array: &Array, budget: Budget) -> Result<Numbers> {
    budget.check(ElementType::F64, &array.shape)?;
    Ok(Numbers::read(array.element, &array.bytes(budget)?))
}

pub fn matmul(left: &Array, right: &Array, result: Target) -> Result<()> {
    let (&[.., rows, depth], &[.., columns]) = (&left.shape[..], &right.shape[..]) else {
        unreachable!("a product has two axes")
    };
    // With one right operand, all batches are rows of one product.
    let (rank, rows) = match right.shape.len() {
        2 => (left.shape.len(), result.bytes.len() / result.element.width() / columns),
        _ => (2, rows),
    };
    let bytes = byte_count(result.element, &[rows, columns]);
    for (batch, target) in result.bytes.chunks_mut(bytes).enumerate() {
        let left = widened(&left.item(rank, batch), result.budget)?;
        let right = widened(&right.item(2, batch), result.budget)?;
        left.matmul(&right, [rows, depth, columns]).write(result.element, target);
    }
    Ok(())
}

pub fn convolve(
    convolution: &Convolution,
    operands: &[Array],
    symbols: &Symbols,
    result: Target,
) -> Result<()> {
    let (input, weights) = (&operands[0], &operands[1]);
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
    let weights = widened(weights, result.budget)?;
    let bytes = byte_count(result.element, &result.shape[1..]);
    for (batch, target) in result.bytes.chunks_mut(bytes).enumerate() {
        let image = widened(&input.item(windows.len() + 1, batch), result.budget)?;
        image.convolve(&weights, convolution.groups, &windows).write(result.element, target);
    }
    Ok(())
}

pub fn attend(
    attention: &Attention,
    operands: &[Array],
    symbols: &Symbols,
    result: Target,
) -> Result<()> {
    let (&[.., rows, depth], &[.., keys, columns]) =
        (&operands[0].shape[..], &operands[2].shape[..])
    else {
        unreachable!("attention has two axes")
    };
    if keys == 0 {
        return Ok(());
    }
    let (budget, computed) = (result.budget, attention.score.element());
    let domain = [Index::new(0, rows.into()), Index::new(1, keys.into())];
    let at: Vec<Size> = domain.iter().map(Size::from).collect();
    let product_type = result.element.computed();
    let product = Scalar::load(0, product_type, at.clone());
    let value = attention.score_at(product, at.clone(), &mut Planes(operands));
    let code = translate::program(
        &domain,
        &[Statement::Store { result: 0, indices: at, value }],
        symbols,
    )?;

    let bytes = byte_count(result.element, &[rows, columns]);
    for (batch, target) in result.bytes.chunks_mut(bytes).enumerate() {
        let mut planes: Vec<Array> =
            operands.iter().map(|operand| operand.item(2, batch)).collect();
        let (query, key) =
            (widened(&planes[0], budget)?, widened(&planes[1].transposed(&[1, 0]), budget)?);
        let mut products = budget.zeros(product_type, &[rows, keys])?;
        query.matmul(&key, [rows, depth, keys]).write(product_type, &mut products);
        planes[0] = Array::dense(product_type, vec![rows, keys], products);

        let mut scores = budget.zeros(computed, &[rows, keys])?;
        let scoring =
            Target { element: computed, shape: &[rows, keys], bytes: &mut scores, budget };
        Machine::new(&code, &planes, vec![scoring]).run(&code.body)?;
        let mut weights = vec![0.0; rows * keys];
        migx_dense::read_floats(computed, &scores, &mut weights);
        weights.chunks_mut(keys).for_each(|row| softmax(row, attention.zeroes_masked_rows));
        let sums =
            Numbers::Floats(weights).matmul(&widened(&planes[2], budget)?, [rows, keys, columns]);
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

/// The operands of attention, as the matrices of one batch.
struct Planes<'a>(&'a [Array]);

impl Operands for Planes<'_> {
    fn load(&mut self, operand: usize, indices: Vec<Size>) -> Scalar {
        Scalar::load(operand, self.0[operand].element, indices)
    }

    fn index(&mut self, _: Size) -> Index {
        unreachable!("a score has no loop")
    }
}
