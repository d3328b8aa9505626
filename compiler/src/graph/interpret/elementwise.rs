//! Elementwise functions, a chunk at a time. [`Function::evaluate`] defines the results; the
//! common cases reach the same bits through quicker loops.

use super::array::Array;
use super::operations::Destination;
use crate::graph::{Binary, Element, ElementType, Function, Number, Result};
use migx_dense::Arithmetic;

/// The elements that are converted and computed together.
const CHUNK: usize = 4096;

pub fn apply(function: Function, operands: &[Array], result: Destination) -> Result<()> {
    let mut sources = operands.to_vec();
    for source in &mut sources {
        // Reading a transposed operand in order would miss the cache on every element.
        if source.layout.strides.last().is_some_and(|stride| stride.abs() > 1) {
            *source =
                Array::dense(source.element, source.shape.clone(), source.bytes(result.memory)?);
        }
    }
    let width = result.element.width();
    for (number, target) in result.bytes.chunks_mut(CHUNK * width).enumerate() {
        let chunk = |source: &Array| {
            let source_width = source.element.width();
            let mut bytes = vec![0; target.len() / width * source_width];
            let from = (&source.data[..], &source.layout);
            migx_dense::copy_range(&source.shape, source_width, from, number * CHUNK, &mut bytes);
            (source.element, bytes)
        };
        let chunks: Vec<_> = sources.iter().map(chunk).collect();
        apply_to_chunk(function, &chunks, result.element, target);
    }
    Ok(())
}

fn apply_to_chunk(
    function: Function,
    operands: &[(ElementType, Vec<u8>)],
    element: ElementType,
    target: &mut [u8],
) {
    let count = target.len() / element.width();
    let first = operands[0].0;
    let arithmetic = match function {
        Function::Binary(Binary::Add) => Some(Arithmetic::Add),
        Function::Binary(Binary::Subtract) => Some(Arithmetic::Subtract),
        Function::Binary(Binary::Multiply) => Some(Arithmetic::Multiply),
        _ => None,
    };
    let is_cast = matches!(function, Function::Cast(_));
    if let [(_, condition), (_, then), (_, otherwise)] = operands {
        migx_dense::select(element.width(), condition, [then, otherwise], target);
    } else if function == Function::ToFloat8 {
        migx_dense::encode_float8(&operands[0].1, target);
    } else if function == Function::FromFloat8 {
        migx_dense::decode_float8(&operands[0].1, target);
    } else if element.is_float() && (first.is_float() || first.width() <= 4) {
        let [left, right] = &mut widened(operands, count, migx_dense::read_floats);
        match (arithmetic, function) {
            (Some(arithmetic), _) => arithmetic.on_floats(left, right),
            (_, Function::Unary(unary)) => migx_dense::map(left, right, &|x, _| unary.on_float(x)),
            (_, Function::Binary(binary)) => {
                migx_dense::map(left, right, &|x, y| binary.on_floats(x, y))
            }
            _ => {}
        }
        migx_dense::write_floats(element, left, target);
    } else if element.is_integer() && !first.is_float() && (is_cast || arithmetic.is_some()) {
        let [left, right] = &mut widened(operands, count, migx_dense::read_integers);
        if let Some(arithmetic) = arithmetic {
            arithmetic.on_integers(left, right);
        }
        migx_dense::write_integers(element, left, target);
    } else {
        let mut numbers = [Number::from(false); 2];
        for position in 0..count {
            for (number, (element, bytes)) in numbers.iter_mut().zip(operands) {
                *number = Number::load(*element, bytes, position);
            }
            function.evaluate(&numbers[..operands.len()]).store(element, target, position);
        }
    }
}

/// A second operand that is missing is all zeros.
fn widened<T: Clone + Default>(
    operands: &[(ElementType, Vec<u8>)],
    count: usize,
    read: fn(ElementType, &[u8], &mut [T]),
) -> [Vec<T>; 2] {
    let mut numbers = [(); 2].map(|()| vec![T::default(); count]);
    for ((element, bytes), numbers) in operands.iter().zip(&mut numbers) {
        read(*element, bytes, numbers);
    }
    numbers
}
