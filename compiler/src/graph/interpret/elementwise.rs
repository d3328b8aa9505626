//! Elementwise functions, a block at a time. [`Function::evaluate`] defines the results; the
//! common cases reach the same bits through quicker loops.

use super::array::{Array, load};
use super::operations::Target;
use super::store;
use crate::graph::{Binary, Element, ElementType, Function, Number, Result};
use migx_dense::Arithmetic;

const BLOCK: usize = 4096;

pub fn apply(function: Function, operands: &[Array], result: Target) -> Result<()> {
    let mut sources = Vec::new();
    for operand in operands {
        // Reading a transposed operand in order would miss the cache on every element.
        let is_scattered = operand.layout.strides.last().is_some_and(|stride| stride.abs() > 1);
        sources.push(match is_scattered {
            true => {
                Array::dense(operand.element, operand.shape.clone(), operand.bytes(result.budget)?)
            }
            false => operand.clone(),
        });
    }
    let (width, types) = (result.element.width(), sources.iter().map(|source| source.element));
    let length = BLOCK.min(result.bytes.len() / width);
    let mut block = Block {
        operands: types.map(|element| (element, Vec::new())).collect(),
        floats: [vec![0.0; length], vec![0.0; length]],
        integers: [vec![0; length], vec![0; length]],
    };
    for (number, target) in result.bytes.chunks_mut(BLOCK * width).enumerate() {
        for (source, (element, bytes)) in sources.iter().zip(&mut block.operands) {
            bytes.resize(target.len() / width * element.width(), 0);
            let from = (&source.data[..], &source.layout);
            migx_dense::copy_range(&source.shape, element.width(), from, number * BLOCK, bytes);
        }
        block.apply(function, result.element, target);
    }
    Ok(())
}

struct Block {
    operands: Vec<(ElementType, Vec<u8>)>,
    floats: [Vec<f64>; 2],
    integers: [Vec<i64>; 2],
}

impl Block {
    fn apply(&mut self, function: Function, element: ElementType, target: &mut [u8]) {
        let (count, operands) = (target.len() / element.width(), &self.operands);
        let (first, first_bytes) = (operands[0].0, &operands[0].1[..]);
        let arithmetic = match function {
            Function::Binary(Binary::Add) => Some(Arithmetic::Add),
            Function::Binary(Binary::Subtract) => Some(Arithmetic::Subtract),
            Function::Binary(Binary::Multiply) => Some(Arithmetic::Multiply),
            _ => None,
        };
        let is_cast = matches!(function, Function::Cast(_));
        if function == Function::Select {
            migx_dense::select(
                element.width(),
                first_bytes,
                [&operands[1].1, &operands[2].1],
                target,
            );
        } else if element.is_float() && (first.is_float() || first.width() <= 4) {
            for ((element, bytes), floats) in operands.iter().zip(&mut self.floats) {
                migx_dense::read_floats(*element, bytes, &mut floats[..count]);
            }
            let [left, right] = self.floats.each_mut().map(|floats| &mut floats[..count]);
            match (arithmetic, function) {
                (Some(arithmetic), _) => arithmetic.on_floats(left, right),
                (_, Function::Unary(unary)) => {
                    migx_dense::map(left, right, &|x, _| unary.on_float(x))
                }
                (_, Function::Binary(binary)) => {
                    migx_dense::map(left, right, &|x, y| binary.on_floats(x, y));
                }
                _ => {}
            }
            migx_dense::write_floats(element, left, target);
        } else if element.is_integer() && !first.is_float() && (is_cast || arithmetic.is_some()) {
            for ((element, bytes), integers) in operands.iter().zip(&mut self.integers) {
                migx_dense::read_integers(*element, bytes, &mut integers[..count]);
            }
            let [left, right] = self.integers.each_mut().map(|integers| &mut integers[..count]);
            if let Some(arithmetic) = arithmetic {
                arithmetic.on_integers(left, right);
            }
            migx_dense::write_integers(element, left, target);
        } else {
            let mut numbers = [Number::from(false); 2];
            for position in 0..count {
                for (number, (element, bytes)) in numbers.iter_mut().zip(operands) {
                    *number = load(*element, bytes, position);
                }
                store(element, target, position, function.evaluate(&numbers[..operands.len()]));
            }
        }
    }
}
