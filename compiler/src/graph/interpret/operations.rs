//! The operations that only compute results from operands.

use super::array::{Array, MemoryLimit, byte_count};
use super::machine::Machine;
use super::{Symbols, contraction, elementwise, invalid, translate};
use crate::graph::{
    Binary, DequantizeBlocks, Element, ElementType, Function, Node, Number, Operation, Reduction,
    Result, Routine, Size, Statement,
};
use migx_dense::Layout;

pub fn evaluate(
    node: &Node,
    operands: &[Array],
    symbols: &Symbols,
    memory: MemoryLimit,
) -> Result<Vec<Array>> {
    if let Operation::Routine(routine) = &node.operation {
        return run_routine(node, routine, operands, symbols, memory);
    }
    let element = node.types[0].element;
    let shape = symbols.shape(&node.types[0].shape)?;
    if shape.contains(&0) {
        return Ok(vec![Array::dense(element, shape, Vec::new())]);
    } else if node.operation.is_remap() {
        return Ok(vec![remap(&node.operation, &operands[0], shape, symbols, memory)?]);
    }
    let bytes = match &node.operation {
        Operation::Constant(tensor) => tensor.data().clone(),
        Operation::Elementwise(Function::Bitcast { .. }) => {
            return Ok(vec![Array { element, ..operands[0].clone() }]);
        }
        _ => {
            let mut bytes = memory.zeros(element, &shape)?;
            let result = Destination { element, shape: &shape, bytes: &mut bytes, memory };
            compute(&node.operation, operands, symbols, result)?;
            bytes.into()
        }
    };
    Ok(vec![Array::dense(element, shape, bytes)])
}

/// A dense result that is not empty, and starts as zeros.
pub struct Destination<'a> {
    pub element: ElementType,
    pub shape: &'a [usize],
    pub bytes: &'a mut [u8],
    /// For the intermediate arrays.
    pub memory: MemoryLimit,
}

fn compute(
    operation: &Operation,
    operands: &[Array],
    symbols: &Symbols,
    result: Destination,
) -> Result<()> {
    match operation {
        Operation::Sizes(sizes) => {
            for (position, size) in sizes.iter().enumerate() {
                let number = Number::from_i64(result.element, symbols.evaluate(size)?);
                number.store(result.element, result.bytes, position);
            }
            Ok(())
        }
        Operation::Concat { axis } => {
            let mut layout = Layout::row_major(result.shape);
            for piece in operands {
                piece.copy_to(result.bytes, &layout);
                layout.offset += piece.shape[*axis] as isize * layout.strides[*axis];
            }
            Ok(())
        }
        Operation::Elementwise(function) => elementwise::apply(*function, operands, result),
        Operation::Reduce { reduction, axes } => reduce(*reduction, axes, &operands[0], result),
        Operation::MatMul => contraction::matmul(&operands[0], &operands[1], result),
        Operation::Convolution(convolution) => {
            contraction::convolve(convolution, operands, symbols, result)
        }
        Operation::Attention(attention) => {
            contraction::attend(attention, operands, symbols, result)
        }
        Operation::QuantizeLinear => quantize_linear(operands, result),
        Operation::DequantizeLinear => dequantize_linear(operands, result),
        Operation::DequantizeBlocks(format) => dequantize(format, operands, result),
        Operation::Map(map) => {
            let indices = map.indices.iter().map(Size::from).collect();
            let body = [Statement::Store { result: 0, indices, value: map.body.clone() }];
            let code = translate::to_code(&map.indices, &body, symbols)?;
            Machine::new(&code, operands, vec![result]).run(&code.body)
        }
        other => invalid(format!("{other:?} is not known at build time")),
    }
}

fn remap(
    operation: &Operation,
    source: &Array,
    shape: Vec<usize>,
    symbols: &Symbols,
    memory: MemoryLimit,
) -> Result<Array> {
    let mut layout = source.layout.clone();
    let misfit = || invalid(format!("cannot view {:?} as {shape:?}", source.shape));
    match operation {
        Operation::Transpose(permutation) => return Ok(source.transposed(permutation)),
        Operation::Reshape if source.count() != byte_count(ElementType::U8, &shape) => {
            return misfit();
        }
        Operation::Reshape if layout.strides.iter().all(|&stride| stride == 0) => {
            layout.strides = vec![0; shape.len()];
        }
        Operation::Reshape => {
            return Ok(Array::dense(source.element, shape, source.bytes(memory)?));
        }
        Operation::Slice { starts, steps } => {
            for (axis, stride) in layout.strides.iter_mut().enumerate() {
                let start = symbols.evaluate(&starts[axis])?;
                let step = if shape[axis] == 1 { 0 } else { symbols.evaluate(&steps[axis])? };
                let last = i128::from(start) + i128::from(step) * (shape[axis] as i128 - 1);
                let range = 0..source.shape[axis] as i128;
                if !range.contains(&start.into()) || !range.contains(&last) {
                    return misfit();
                }
                layout.offset += start as isize * *stride;
                *stride *= step as isize;
            }
        }
        _ => {
            for (axis, stride) in layout.strides.iter_mut().enumerate() {
                match source.shape[axis] {
                    1 => *stride = 0,
                    size if size != shape[axis] => return misfit(),
                    _ => {}
                }
            }
        }
    }
    Ok(Array { shape, layout, ..source.clone() })
}

fn reduce(reduction: Reduction, axes: &[usize], source: &Array, result: Destination) -> Result<()> {
    let element = result.element;
    let combiner = reduction.combiner();
    let kept = (0..source.shape.len()).filter(|axis| !axes.contains(axis));
    let order: Vec<usize> = kept.chain(axes.iter().copied()).collect();
    let bytes = source.transposed(&order).bytes(result.memory)?;
    let count = result.bytes.len() / element.width();
    let length = source.count() / count;
    let identity = reduction.identity(element);
    let mut floats = vec![0.0; if element.is_float() { length } else { 0 }];
    for position in 0..count {
        let row = &bytes[position * length * element.width()..][..length * element.width()];
        let total = if element.is_float() {
            migx_dense::read_floats(element, row, &mut floats);
            let total =
                floats.iter().fold(identity.to_f64(), |all, &one| combiner.on_floats(all, one));
            Number::from_f64(element, total)
        } else {
            let combine = |all, at| {
                Function::Binary(combiner).evaluate(&[all, Number::load(element, row, at)])
            };
            (0..length).fold(identity, combine)
        };
        total.store(element, result.bytes, position);
    }
    Ok(())
}

fn quantize_linear(operands: &[Array], result: Destination) -> Result<()> {
    let bytes = operands.iter().map(|operand| operand.bytes(result.memory));
    let bytes = bytes.collect::<Result<Vec<_>>>()?;
    let [lowest, highest] =
        [Reduction::Maximum, Reduction::Minimum].map(|one| one.identity(result.element).to_f64());
    for position in 0..operands[0].count() {
        let [value, scale, zero] =
            [0, 1, 2].map(|x| Number::load(operands[x].element, &bytes[x], position));
        let steps = Function::Binary(Binary::Divide).evaluate(&[value, scale]);
        let code = libm::rint(steps.cast(operands[0].element).to_f64()) + zero.to_f64();
        let code = Number::from_f64(result.element, code.max(lowest).min(highest));
        code.store(result.element, result.bytes, position);
    }
    Ok(())
}

fn dequantize_linear(operands: &[Array], result: Destination) -> Result<()> {
    let [codes, scale, zero] = [0, 1, 2].map(|position| operands[position].clone());
    let element = ElementType::F32;
    let mut bytes = result.memory.zeros(element, result.shape)?;
    let destination = Destination { element, bytes: &mut bytes, ..result };
    elementwise::apply(Function::Binary(Binary::Subtract), &[codes, zero], destination)?;
    let centred = Array::dense(element, result.shape.to_vec(), bytes);
    elementwise::apply(Function::Binary(Binary::Multiply), &[centred, scale], result)
}

fn dequantize(format: &DequantizeBlocks, operands: &[Array], result: Destination) -> Result<()> {
    let &[depth, columns] = result.shape else { unreachable!("weights are a matrix") };
    let element = result.element;
    let codes = operands[0].bytes(result.memory)?;
    let scales = operands[1].bytes(result.memory)?;
    let zeros = operands[2].bytes(result.memory)?;
    let [_, blocks, block_bytes] = operands[0].shape[..] else {
        unreachable!("codes are in blocks")
    };
    let mut row = vec![0.0; columns];
    for (step, bytes) in (0..depth).zip(result.bytes.chunks_mut(columns * element.width())) {
        let bit = step % format.block_size * format.bits;
        for (column, weight) in row.iter_mut().enumerate() {
            let block = column * blocks + step / format.block_size;
            let byte = usize::from(codes[block * block_bytes + bit / 8]);
            let code = (byte >> (bit % 8)) & ((1 << format.bits) - 1);
            let centred = code as f64 - Number::load(element, &zeros, block).to_f64();
            *weight = centred * Number::load(element, &scales, block).to_f64();
        }
        migx_dense::write_floats(element, &row, bytes);
    }
    Ok(())
}

fn run_routine(
    node: &Node,
    routine: &Routine,
    operands: &[Array],
    symbols: &Symbols,
    memory: MemoryLimit,
) -> Result<Vec<Array>> {
    let mut results = Vec::new();
    for (tensor, initial) in node.types.iter().zip(&routine.initial) {
        let shape = symbols.shape(&tensor.shape)?;
        let mut bytes = memory.zeros(tensor.element, &shape)?;
        if let Some(operand) = *initial {
            operands[operand].copy_to(&mut bytes, &Layout::row_major(&operands[operand].shape));
        }
        results.push((tensor.element, shape, bytes));
    }
    let code = translate::to_code(&routine.domain, &routine.body, symbols)?;
    let targets = results.iter_mut().map(|(element, shape, bytes)| Destination {
        element: *element,
        shape,
        bytes,
        memory,
    });
    Machine::new(&code, operands, targets.collect()).run(&code.body)?;
    let arrays =
        results.into_iter().map(|(element, shape, bytes)| Array::dense(element, shape, bytes));
    Ok(arrays.collect())
}
