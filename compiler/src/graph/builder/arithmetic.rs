//! Elementwise functions, reductions and contractions.

use super::remap::simplest;
use super::{Builder, invalid};
use crate::graph::{
    Binary, Convolution, Element, ElementType, Function, GraphError, Operation, Reduction, Result,
    Size, Unary, Value,
};

impl Builder {
    /// Applies a function, broadcasting the operands as NumPy does.
    pub fn elementwise(&self, function: Function, operands: &[&Value]) -> Result<Value> {
        let types: Vec<ElementType> = operands.iter().map(|operand| operand.element()).collect();
        let Some(element) = function.result(&types) else {
            let names: Vec<&str> = types.iter().map(|element| element.name()).collect();
            let message = format!("{function:?} does not take {}", names.join(" and "));
            return Err(GraphError::Malformed(message));
        };
        let shapes: Vec<&[Size]> = operands.iter().map(|operand| operand.shape()).collect();
        let shape = self.broadcast_shape(&shapes);
        let operands = operands.iter().map(|operand| self.broadcast(operand, &shape));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        // Work on repeated elements is done once, before they are repeated.
        if operands.iter().all(|operand| matches!(operand.operation(), Operation::Broadcast)) {
            let sources: Vec<&Value> = operands.iter().map(|operand| operand.operand(0)).collect();
            let repeated = |axis: usize| sources.iter().all(|source| source.shape()[axis].is(1));
            if (0..shape.len()).any(|axis| repeated(axis) && !shape[axis].is(1)) {
                let smaller: Vec<Size> = (0..shape.len())
                    .map(|axis| if repeated(axis) { 1.into() } else { shape[axis].clone() })
                    .collect();
                let sources = sources.iter().map(|source| self.broadcast(source, &smaller));
                let sources = sources.collect::<Result<Vec<_>>>()?;
                let result = self.elementwise(function, &sources.iter().collect::<Vec<_>>())?;
                return self.broadcast(&result, &shape);
            }
        }
        let operands: Vec<&Value> = operands.iter().collect();
        self.push_one(Operation::Elementwise(function), &operands, element, shape)
    }

    pub fn unary(&self, unary: Unary, value: &Value) -> Result<Value> {
        self.elementwise(Function::Unary(unary), &[value])
    }

    pub fn binary(&self, binary: Binary, left: &Value, right: &Value) -> Result<Value> {
        self.elementwise(Function::Binary(binary), &[left, right])
    }

    pub fn add(&self, left: &Value, right: &Value) -> Result<Value> {
        self.binary(Binary::Add, left, right)
    }

    pub fn subtract(&self, left: &Value, right: &Value) -> Result<Value> {
        self.binary(Binary::Subtract, left, right)
    }

    pub fn multiply(&self, left: &Value, right: &Value) -> Result<Value> {
        self.binary(Binary::Multiply, left, right)
    }

    pub fn divide(&self, left: &Value, right: &Value) -> Result<Value> {
        self.binary(Binary::Divide, left, right)
    }

    pub fn select(&self, condition: &Value, then: &Value, otherwise: &Value) -> Result<Value> {
        self.elementwise(Function::Select, &[condition, then, otherwise])
    }

    pub fn cast(&self, value: &Value, to: ElementType) -> Result<Value> {
        if value.element() == to {
            return Ok(value.clone());
        }
        self.elementwise(Function::Cast(to), &[value])
    }

    pub fn bitcast(&self, value: &Value, to: ElementType) -> Result<Value> {
        if value.element() == to {
            return Ok(value.clone());
        }
        self.elementwise(Function::Bitcast { from: value.element(), to }, &[value])
    }

    /// `QuantizeLinear` or `DequantizeLinear`. The scale and the zero point broadcast to the value.
    pub fn linear(
        &self,
        operation: Operation,
        [value, scale, zero]: [&Value; 3],
        element: ElementType,
    ) -> Result<Value> {
        let scale = self.broadcast(scale, value.shape())?;
        let zero = self.broadcast(zero, value.shape())?;
        self.push_one(operation, &[value, &scale, &zero], element, value.shape())
    }

    /// The reduced axes stay, with size 1. Halves accumulate in `F32` but give a half, so a
    /// result that may overflow, such as the sum within a mean, needs a cast first.
    pub fn reduce(&self, reduction: Reduction, value: &Value, axes: &[usize]) -> Result<Value> {
        let element = value.element();
        if Function::Binary(reduction.combiner()).result(&[element; 2]).is_none()
            || axes.iter().any(|&axis| axis >= value.rank())
        {
            return invalid(format!("no {reduction:?} of {:?} on {axes:?}", value.tensor_type()));
        }
        let mut shape = value.shape().to_vec();
        let axes: Vec<usize> =
            (0..shape.len()).filter(|axis| axes.contains(axis) && !shape[*axis].is(1)).collect();
        if axes.is_empty() {
            return Ok(value.clone());
        }
        axes.iter().for_each(|&axis| shape[axis] = Size::from(1));
        self.push_one(Operation::Reduce { reduction, axes }, &[value], element, shape)
    }

    /// Softmax over `axes`, spelled the way that attention is recognised.
    pub fn softmax(&self, value: &Value, axes: &[usize]) -> Result<Value> {
        let shifted = self.subtract(value, &self.reduce(Reduction::Maximum, value, axes)?)?;
        let wide = self.cast(&shifted, value.element().computed())?;
        let powers = self.unary(Unary::Exp, &wide)?;
        let weights = self.divide(&powers, &self.reduce(Reduction::Sum, &powers, axes)?)?;
        self.cast(&weights, value.element())
    }

    /// Multiplies matrices of rank 2 or more, broadcasting the leading axes. Both operands have
    /// the result's type; see [`Self::integer_matmul`] for the other kind.
    pub fn matmul(&self, left: &Value, right: &Value) -> Result<Value> {
        self.product(left, right, same_number_type(left, right)?)
    }

    /// Multiplies 8-bit matrices of either sign, exactly, into `I32`.
    pub fn integer_matmul(&self, left: &Value, right: &Value) -> Result<Value> {
        self.product(left, right, byte_product_type(left, right)?)
    }

    fn product(&self, left: &Value, right: &Value, element: ElementType) -> Result<Value> {
        let ([left_batch @ .., rows, left_depth], [right_batch @ .., right_depth, columns]) =
            (left.shape(), right.shape())
        else {
            return invalid("both operands of a matrix product need at least two axes");
        };
        let what = "the inner dimensions of a matrix product";
        let depth = simplest([left_depth, right_depth]);
        let shaped = |batch: &[Size], first: &Size, second: &Size| {
            [batch, &[first.clone(), second.clone()]].concat()
        };
        let batch = self.broadcast_shape(&[left_batch, right_batch]);
        let left = self.with_shape(left, &shaped(left_batch, rows, &depth), what)?;
        let left = self.broadcast(&left, &shaped(&batch, rows, &depth))?;
        let right = self.with_shape(right, &shaped(right_batch, &depth, columns), what)?;
        let right = match right_batch.iter().all(|size| size.is(1)) {
            true => self.reshape(&right, &shaped(&[], &depth, columns))?,
            false => self.broadcast(&right, &shaped(&batch, &depth, columns))?,
        };
        self.push_one(Operation::MatMul, &[&left, &right], element, shaped(&batch, rows, columns))
    }

    /// Convolves to the spatial shape `space`. 8-bit operands give `I32`.
    pub fn convolution(
        &self,
        input: &Value,
        weights: &Value,
        convolution: Convolution,
        space: &[Size],
    ) -> Result<Value> {
        let element =
            byte_product_type(input, weights).or_else(|_| same_number_type(input, weights))?;
        let Convolution { strides, dilations, padding, groups } = &convolution;
        let lengths = [strides.len(), dilations.len(), padding.len(), space.len()];
        if lengths.iter().any(|length| [input.rank(), weights.rank()] != [length + 2; 2])
            || strides.iter().chain(dilations).chain([groups]).any(|&step| step == 0)
        {
            let [input, weights] = [input, weights].map(Value::tensor_type);
            return invalid(format!(
                "cannot convolve {input:?} with {weights:?} by {convolution:?}"
            ));
        }
        let filters = &weights.shape()[0];
        let message = "the {} filters must divide evenly into groups";
        self.require(filters.remainder(*groups).equal(0), message, &[filters])?;
        let mut shape = input.shape().to_vec();
        shape[1] = &weights.shape()[1] * *groups;
        let input = self.with_shape(input, &shape, "the channels of an input and its weights")?;
        let shape = [&[shape[0].clone(), filters.clone()], space].concat();
        self.push_one(Operation::Convolution(convolution), &[&input, weights], element, shape)
    }
}

fn same_number_type(left: &Value, right: &Value) -> Result<ElementType> {
    let [left, right] = [left, right].map(Value::element);
    Function::Binary(Binary::Multiply)
        .result(&[left, right])
        .ok_or_else(|| GraphError::Malformed(format!("cannot multiply {left} by {right}")))
}

fn byte_product_type(left: &Value, right: &Value) -> Result<ElementType> {
    match (left.element(), right.element()) {
        (ElementType::U8 | ElementType::I8, ElementType::U8 | ElementType::I8) => {
            Ok(ElementType::I32)
        }
        (left, right) => invalid(format!("expected 8-bit integers, but found {left} and {right}")),
    }
}
