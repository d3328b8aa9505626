//! One element of an operation's result, as an expression of its operands' elements.

use super::{
    Attention, Binary, Closures, Convolution, DequantizeBlocks, Element, ElementType, Function,
    Index, Node, Operands, Operation, Reduction, Scalar, Size, Substitution, Unary, is_inside,
};
use std::ops::Range;

impl Node {
    /// The element at `at`, for operations that have a definition.
    pub fn element(&self, at: &[Size], operands: &mut dyn Operands) -> Scalar {
        let result = &self.types[0];
        let source = |operand: usize| self.operands[operand].shape();
        match &self.operation {
            Operation::Sizes(sizes) => {
                let position = Size::flatten(at, &result.shape);
                let chosen = match position.as_usize() {
                    Some(position) if position < sizes.len() => sizes[position].clone(),
                    _ => (sizes.iter().enumerate()).fold(Size::from(0), |rest, (at, size)| {
                        position.equal(at).select(size, rest)
                    }),
                };
                Scalar::typed_size(result.element, chosen)
            }
            Operation::Elementwise(function) => {
                let loads = (0..self.operands.len()).map(|x| operands.load(x, at.to_vec()));
                Scalar::apply(*function, loads.collect())
            }
            Operation::Reshape
            | Operation::Rename
            | Operation::Transpose(_)
            | Operation::Slice { .. }
            | Operation::Broadcast => operands.load(0, self.remap(at)),
            Operation::Concat { axis } => {
                self.concatenated(0..self.operands.len(), *axis, at, operands)
            }
            Operation::Reduce { reduction, axes } => {
                let extents: Vec<Size> = axes.iter().map(|&axis| source(0)[axis].clone()).collect();
                let index = operands.index(Size::product(&extents));
                let mut at = at.to_vec();
                for (&axis, part) in axes.iter().zip(Size::from(&index).unflatten(&extents)) {
                    at[axis] = part;
                }
                operands.load(0, at).reduce(*reduction, &index)
            }
            Operation::MatMul => {
                let [batch @ .., row, column] = at else { unreachable!("a product has two axes") };
                let index = operands.index(source(0)[at.len() - 1].clone());
                let left = operands.load(0, [batch, &[row.clone(), (&index).into()]].concat());
                let batch = &batch[..source(1).len() - 2];
                let right = operands.load(1, [batch, &[(&index).into(), column.clone()]].concat());
                let element = result.element.computed();
                (left.cast(element) * right.cast(element)).reduce(Reduction::Sum, &index)
            }
            Operation::Convolution(convolution) => self.convolved(convolution, at, operands),
            Operation::Attention(attention) => self.attended(attention, at, operands),
            Operation::QuantizeLinear | Operation::DequantizeLinear => {
                self.linear_element([0, 1, 2].map(|operand| operands.load(operand, at.to_vec())))
            }
            Operation::DequantizeBlocks(DequantizeBlocks { bits, block_size, .. }) => {
                let column = at[1].clone();
                let block = at[0].floor_divide(*block_size);
                let bit = at[0].remainder(*block_size) * *bits;
                let byte =
                    operands.load(0, vec![column.clone(), block.clone(), bit.floor_divide(8)]);
                let shift = Scalar::size(bit.remainder(8)).cast(ElementType::U8);
                let code = byte.binary(Binary::ShiftRight, &shift)
                    & Scalar::integer(ElementType::U8, (1 << bits) - 1);
                let scale = operands.load(1, vec![column.clone(), block.clone()]);
                (code.cast(scale.element()) - operands.load(2, vec![column, block])) * scale
            }
            Operation::Map(map) => Substitution::new(operands, &map.indices, at).scalar(&map.body),
            other => unreachable!("{other:?} has no definition"),
        }
    }

    /// An element of `QuantizeLinear` or `DequantizeLinear`.
    pub fn linear_element(&self, [value, scale, zero]: [Scalar; 3]) -> Scalar {
        use ElementType::{F32, F64};
        let element = self.types[0].element;
        let zero = zero.cast(F32);
        if matches!(self.operation, Operation::DequantizeLinear) {
            return ((value.cast(F32) - zero) * scale.cast(F32)).cast(element.computed());
        }
        let mut steps = (value / scale).cast(self.operands[0].element());
        if steps.element() == F64 {
            // Narrowing it first could make a tie of it.
            steps = steps.unary(Unary::Round).cast(F32);
        }
        let is_offset = zero.as_constant().is_none_or(|zero| !zero.is_zero());
        let operands = [steps].into_iter().chain(is_offset.then_some(zero));
        Scalar::apply(Function::Code(element), operands.collect()).cast(element)
    }

    /// Where in its operand a remap finds the element at `at`.
    pub fn remap(&self, at: &[Size]) -> Vec<Size> {
        let source = self.operands[0].shape();
        let shape = &self.types[0].shape;
        match &self.operation {
            Operation::Reshape => {
                let mut indices = vec![Size::from(0); source.len()];
                for (from, to) in reshape_groups(source, shape) {
                    let position = Size::flatten(&at[to.clone()], &shape[to]);
                    indices[from.clone()].clone_from_slice(&position.unflatten(&source[from]));
                }
                indices
            }
            Operation::Rename => at.to_vec(),
            Operation::Transpose(permutation) => {
                let mut indices = at.to_vec();
                permutation.iter().zip(at).for_each(|(&axis, index)| indices[axis] = index.clone());
                indices
            }
            Operation::Slice { starts, steps } => {
                (0..at.len()).map(|axis| &starts[axis] + &at[axis] * &steps[axis]).collect()
            }
            Operation::Broadcast => (0..at.len())
                .map(|axis| match source[axis] == shape[axis] {
                    true => at[axis].clone(),
                    false => &at[axis] * Size::from(1).less(&source[axis]),
                })
                .collect(),
            other => unreachable!("{other:?} is no remap"),
        }
    }

    /// Finds the piece by bisection; `at` counts from the start of the first of `pieces`.
    fn concatenated(
        &self,
        pieces: Range<usize>,
        axis: usize,
        at: &[Size],
        operands: &mut dyn Operands,
    ) -> Scalar {
        if pieces.len() == 1 {
            return operands.load(pieces.start, at.to_vec());
        }
        let middle = pieces.start + pieces.len() / 2;
        let before = self.operands[pieces.start..middle].iter();
        let boundary = before.fold(Size::from(0), |sum, piece| sum + &piece.shape()[axis]);
        let mut shifted = at.to_vec();
        shifted[axis] = &at[axis] - &boundary;
        let is_early = at[axis].less(boundary);
        match is_early.as_constant() {
            Some(0) => self.concatenated(middle..pieces.end, axis, &shifted, operands),
            Some(_) => self.concatenated(pieces.start..middle, axis, at, operands),
            None => Scalar::test(is_early).guard(
                &self.concatenated(pieces.start..middle, axis, at, operands),
                &self.concatenated(middle..pieces.end, axis, &shifted, operands),
            ),
        }
    }

    fn convolved(
        &self,
        convolution: &Convolution,
        at: &[Size],
        operands: &mut dyn Operands,
    ) -> Scalar {
        let [input, weights] = [0, 1].map(|position| self.operands[position].shape());
        let element = self.types[0].element.computed();
        let channel = operands.index(weights[1].clone());
        let taps: Vec<Index> =
            weights[2..].iter().map(|size| operands.index(size.clone())).collect();
        let group = at[1].floor_divide(weights[0].floor_divide(convolution.groups));
        let mut input_at = vec![at[0].clone(), group * &weights[1] + &channel];
        let mut inside = Size::from(1);
        for (axis, tap) in taps.iter().enumerate() {
            let position = &at[axis + 2] * convolution.strides[axis]
                + Size::from(tap) * convolution.dilations[axis]
                - &convolution.padding[axis];
            inside = inside * is_inside(&position, &input[axis + 2]);
            input_at.push(position);
        }
        let weight_at =
            [at[1].clone(), (&channel).into()].into_iter().chain(taps.iter().map(Size::from));
        let weight = operands.load(1, weight_at.collect()).cast(element);
        let product = operands.load(0, input_at).cast(element) * weight;
        let sum = product.reduce(Reduction::Sum, &channel);
        let padded = Scalar::test(inside).guard(&sum, &Scalar::integer(element, 0));
        taps.iter().rev().fold(padded, |body, tap| body.reduce(Reduction::Sum, tap))
    }

    fn attended(&self, attention: &Attention, at: &[Size], operands: &mut dyn Operands) -> Scalar {
        let [batch @ .., row, column] = at else { unreachable!("attention has two axes") };
        let [.., keys, depth] = self.operands[1].shape() else { unreachable!() };
        let place =
            |first: &Size, second: &Size| [batch, &[first.clone(), second.clone()]].concat();
        let score = |operands: &mut dyn Operands| {
            let key = operands.index(keys.clone());
            let inner = operands.index(depth.clone());
            let query = operands.load(0, place(row, &(&inner).into()));
            let product = query * operands.load(1, place(&(&key).into(), &(&inner).into()));
            let product = product.reduce(Reduction::Sum, &inner);
            (attention.score_at(product, place(row, &(&key).into()), operands), key)
        };
        let (scores, key) = score(operands);
        let largest = scores.reduce(Reduction::Maximum, &key);
        let (scores, key) = score(operands);
        let total = (scores - &largest).unary(Unary::Exp).reduce(Reduction::Sum, &key);
        let (scores, key) = score(operands);
        let mut weight = (scores - largest).unary(Unary::Exp) / total;
        if attention.zeroes_masked_rows {
            let is_number = weight.binary(Binary::Equal, &weight);
            weight = is_number.select(&weight, &Scalar::float(weight.element(), 0.0));
        }
        let weight = attention.code_of(&weight).unwrap_or(weight);
        (weight * operands.load(2, place(&(&key).into(), column))).reduce(Reduction::Sum, &key)
    }
}

impl Attention {
    /// The score at `at`, which is `[batch.., query, key]`, given the dot product there.
    pub fn score_at(&self, product: Scalar, at: Vec<Size>, operands: &mut dyn Operands) -> Scalar {
        let load = |operand, _| match operand {
            0 => product.clone(),
            _ => operands.load(operand, at.clone()),
        };
        let index = |_| unreachable!("a score has no loop");
        Substitution::new(&mut Closures { load, index }, &[], &[]).scalar(&self.score)
    }

    /// What a weight is rounded to, if weights are.
    pub fn code_of(&self, weight: &Scalar) -> Option<Scalar> {
        let load = |_, _| weight.clone();
        let index = |_| unreachable!("a rounding has no loop");
        let code = self.weight_code.as_ref()?;
        Some(Substitution::new(&mut Closures { load, index }, &[], &[]).scalar(code))
    }
}

/// Splits a reshape into runs of axes that hold the same elements, as finely as can be proved.
pub fn reshape_groups(from: &[Size], to: &[Size]) -> Vec<(Range<usize>, Range<usize>)> {
    let mut groups = Vec::new();
    let mut from_start = 0;
    let mut to_start = 0;
    for from_end in 1..from.len() {
        let [before, after] = [&from[..from_end], &from[from_end..]].map(Size::product);
        // The counts are equal, so either side of a cut proves it, unless the tensor is empty.
        let is_cut = |&to_end: &usize| {
            before == Size::product(&to[..to_end]) || after == Size::product(&to[to_end..])
        };
        if let Some(to_end) = (to_start + 1..to.len()).find(is_cut) {
            groups.push((from_start..from_end, to_start..to_end));
            from_start = from_end;
            to_start = to_end;
        }
    }
    groups.push((from_start..from.len(), to_start..to.len()));
    groups
}
