//! Operators that make a tensor from little or nothing.

use super::prelude::*;
use crate::graph::{Number, Tensor};
use crate::onnx::lowering::Sparse;

pub const OPERATORS: &[Operator] = &[
    items("Constant", 1, |call| Ok(vec![constant(call)?])),
    one("ConstantOfShape", 9, constant_of_shape),
    one("EyeLike", 9, eye_like),
    one("OneHot", 9, one_hot),
    one("Range", 11, range),
];

pub fn vector(call: &Call, element: ElementType, numbers: &[f64]) -> Value {
    call.constant(Tensor::of_floats(element, numbers))
}

pub fn integer_vector(call: &Call, integers: &[i64]) -> Value {
    let converted = integers.iter().map(|&integer| Number::from_i64(I64, integer));
    call.constant(Tensor::from_numbers(I64, vec![integers.len()], converted))
}

fn constant(call: &Call) -> Result<Item> {
    if let Some(literal) = call.attribute("value")? {
        Item::constant(call, literal)
    } else if let Some(string) = call.attribute::<&str>("value_string")? {
        let Strings { table, positions } = Strings::constant(call, &[string])?;
        Ok(Item::Strings(Strings { table, positions: call.reshape(&positions, &[])? }))
    } else if let Some(strings) = call.attribute::<Vec<&str>>("value_strings")? {
        Strings::constant(call, &strings).map(Item::Strings)
    } else {
        numbers(call).map(Item::Tensor)
    }
}

fn numbers(call: &Call) -> Result<Value> {
    if let Some(Sparse(tensor)) = call.attribute("sparse_value")? {
        Ok(call.constant(tensor))
    } else if let Some(float) = call.attribute("value_float")? {
        Ok(call.float(F32, float))
    } else if let Some(integer) = call.attribute("value_int")? {
        Ok(call.integer(I64, integer))
    } else if let Some(floats) = call.attribute::<Vec<f64>>("value_floats")? {
        Ok(vector(call, F32, &floats))
    } else if let Some(integers) = call.attribute::<Vec<i64>>("value_ints")? {
        Ok(integer_vector(call, &integers))
    } else {
        invalid!("it has no value")
    }
}

fn constant_of_shape(call: &Call) -> Result<Value> {
    let value =
        call.attribute("value")?.map_or_else(|| call.float(F32, 0.0), |value| call.constant(value));
    call.broadcast(&call.single(&value)?, &call.shape_input(0, call.declared_rank())?)
}

fn eye_like(call: &Call) -> Result<Value> {
    let like = call.input(0)?;
    let element = call.attribute_or("dtype", like.element())?;
    let offset = call.attribute_or("k", 0i64)?;
    let shape = call.dimensions::<2>(&like, "its input")?;
    let diagonal =
        call.map(Bool, &shape, &[], |at, _| Scalar::test((&at[1] - &at[0]).equal(offset)))?;
    call.cast(&diagonal, element)
}

fn one_hot(call: &Call) -> Result<Value> {
    let indices = call.cast(&call.numbers(0)?, I64)?;
    let depth = call.cast(&call.single(&call.numbers(1)?)?, I64)?;
    let depth = call.dimension(&call.sizes(&depth)?[0], "the depth")?;
    let choices = call.reshape(&call.input(2)?, &[2.into()])?;
    let axis = normalize_axis(call.attribute_or("axis", -1)?, indices.rank() + 1)?;
    let mut shape = indices.shape().to_vec();
    shape.insert(axis, depth.clone());
    let is_hot = call.map(Bool, &shape, &[&indices], |at, operands| {
        let index = operands[0].at(spliced(at, axis, &[]));
        index.equal(Scalar::size(&at[axis])) | index.equal(Scalar::size(&at[axis] - &depth))
    })?;
    call.select(&is_hot, &call.pick(&choices, 0, 1)?, &call.pick(&choices, 0, 0)?)
}

fn range(call: &Call) -> Result<Value> {
    let scalar = |position| call.single(&call.numbers(position)?);
    let (start, limit, step) = (scalar(0)?, scalar(1)?, scalar(2)?);
    let element = start.element();
    call.require_type(&limit, element, "the limit")?;
    call.require_type(&step, element, "the step")?;
    if element.is_integer() {
        let (start, limit, step) = (call.size(0)?, call.size(1)?, call.size(2)?);
        call.require(step.equal(0).not(), "the step cannot be zero", &[])?;
        let count = match Size::from(1).at_most(&step) {
            true => (limit - &start).ceiling_divide(&step),
            false => -&(&start - limit).floor_divide(&step),
        };
        let values =
            call.map(I64, &[count.maximum(0)], &[], |at, _| Scalar::size(&start + &at[0] * &step))?;
        return call.cast(&values, element);
    }
    let count = call.formula_to(F64, [&start, &limit, &step], |[start, limit, step]| {
        ((limit.cast(F64) - start.cast(F64)) / step.cast(F64)).unary(Unary::Ceiling)
    })?;
    // A count that follows from shapes need not be read from the device.
    let count = call.range_length(&count)?.map_or_else(|| call.cast(&count, I64), Ok)?;
    let positions = call.positions(&call.sizes(&count)?[0].maximum(0), 0, 1)?;
    call.formula_to(element, [&start, &step, &positions], |[start, step, position]| {
        position.cast(start.element()) * step + start
    })
}
