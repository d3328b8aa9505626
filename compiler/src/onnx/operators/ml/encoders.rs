//! Categories, which are numbers or strings, and what they are mapped to.

use super::tables::table;
use crate::graph::{Number, Tensor};
use crate::onnx::Literal;
use crate::onnx::operators::gather::gather;
use crate::onnx::operators::prelude::*;

pub const OPERATORS: &[Operator] = &[
    items("CategoryMapper", 1, |call| {
        both_ways(call, strings(call, "cats_strings")?, integers(call, "cats_int64s")?)
    }),
    items("LabelEncoder", 1, encode_labels),
    one("OneHotEncoder", 1, encode_one_hot),
];

const UNKNOWN_STRING: &str = "_Unused";
const UNKNOWN_INTEGER: i64 = -1;

fn strings(call: &Call, name: &str) -> Result<Literal> {
    Ok(Literal::strings(&call.required::<Vec<&str>>(name)?))
}

fn integers(call: &Call, name: &str) -> Result<Literal> {
    Ok(Literal::integers(&call.required::<Vec<i64>>(name)?))
}

/// The one list that the node has among the attributes whose names start with `prefix`.
fn only_list(call: &Call, prefix: &str) -> Result<Literal> {
    let names = ["int64s", "floats", "strings", "tensor"].map(|kind| format!("{prefix}_{kind}"));
    let [integers, floats, strings, tensor] = &names;
    let given = [
        call.attribute::<Vec<i64>>(integers)?.map(|list| Literal::integers(&list)),
        call.attribute::<Vec<f64>>(floats)?
            .map(|list| Literal::Numbers(Tensor::of_floats(F32, &list))),
        call.attribute::<Vec<&str>>(strings)?.map(|list| Literal::strings(&list)),
        call.attribute(tensor)?,
    ];
    match <[Literal; 1]>::try_from(Vec::from_iter(given.into_iter().flatten())) {
        Ok([list]) => Ok(list),
        Err(_) => malformed!("it needs exactly one of the attributes {}", names.join(", ")),
    }
}

/// For each element of `input`, the position of the first equal key, or -1.
fn positions_of(call: &Call, keys: &Literal, input: Item) -> Result<Value> {
    match (keys, input) {
        (Literal::Strings(keys), Item::Strings(input)) => {
            input.positions_among(call, &keys.strings)
        }
        (Literal::Numbers(keys), Item::Tensor(input)) => {
            call.require_type(&input, keys.element(), "its input")?;
            positions_among(call, &input, &Vec::from_iter(keys.numbers()))
        }
        (_, input) => malformed!("its keys are of another type than its input, {}", input.kind()),
    }
}

/// The node's value for unknown keys.
fn default_among(call: &Call, values: &Literal) -> Result<Literal> {
    let element = match (call.attribute::<Literal>("default_tensor")?, values) {
        (Some(given), _) if given.count() == 1 && given.type_name() == values.type_name() => {
            return Ok(given);
        }
        (Some(_), _) => {
            malformed!("the attribute default_tensor must hold one element of the values' type")
        }
        (None, Literal::Strings(_)) => {
            return Ok(Literal::strings(&[call.attribute_or("default_string", UNKNOWN_STRING)?]));
        }
        (None, Literal::Numbers(numbers)) => numbers.element(),
    };
    let number = match element.is_float() {
        true => Number::from_f64(element, call.attribute_or("default_float", -0.0)?),
        false => Number::from_i64(element, call.attribute_or("default_int64", UNKNOWN_INTEGER)?),
    };
    Ok(Literal::Numbers(Tensor::from_numbers(element, vec![1], [number])))
}

/// The entries of a vector at some positions.
pub fn looked_up(call: &Call, list: Literal, positions: &Value) -> Result<Item> {
    match Item::constant(call, list)? {
        Item::Strings(strings) => strings.gathered(call, positions).map(Item::Strings),
        numbers => gather(call, &numbers.tensor()?, positions, 0).map(Item::Tensor),
    }
}

/// As [`positions_of`], by bisection. NaN is equal to NaN here.
fn positions_among(call: &Call, input: &Value, keys: &[Number]) -> Result<Value> {
    let element = input.element();
    if !element.is_float() && !element.is_signed() {
        unsupported!("keys of the type {element}");
    }
    let is_nan = |position: &usize| keys[*position].to_f64().is_nan();
    let (missing, mut order): (Vec<usize>, Vec<usize>) = (0..keys.len()).partition(is_nan);
    order.sort_by(|&first, &second| match element.is_float() {
        // Adding zero makes the two zeros one.
        true => (keys[first].to_f64() + 0.0).total_cmp(&(keys[second].to_f64() + 0.0)),
        false => keys[first].to_i64().cmp(&keys[second].to_i64()),
    });
    let sorted = order.iter().map(|&position| keys[position]);
    let sorted = call.constant(Tensor::from_numbers(element, vec![order.len()], sorted));
    let positions = table(call, I64, order.iter().map(|&position| position as u64));
    call.map(I64, input.shape(), &[input, &sorted, &positions], |at, operands| {
        let wanted = operands[0].at(at);
        let mut found = Scalar::integer(I64, -1);
        if !order.is_empty() {
            // The first key that is not below the wanted one, or else the last, is among these.
            let mut first = Scalar::size(0);
            let mut count = order.len();
            while count > 1 {
                let half = count / 2;
                let is_past = operands[1].at([Size::data(&first) + (half - 1)]).less(&wanted);
                first = first + is_past.cast(I64) * half as f64;
                count -= half;
            }
            let first = Size::data(&first);
            let is_equal = operands[1].at(sizes![&first]).equal(&wanted);
            found = operands[2].at([first]).when(&is_equal, found);
        }
        match missing.first() {
            Some(&position) => Scalar::size(position).when(&wanted.is_nan(), found),
            None => found,
        }
    })
}

fn translate(call: &Call, keys: Literal, values: Literal) -> Result<Vec<Item>> {
    if keys.count() != values.count() {
        malformed!("it has {} keys, but {} values", keys.count(), values.count());
    }
    let positions = positions_of(call, &keys, call.item(0))?;
    // The default goes at the end, where the position -1 finds it.
    let shape = vec![values.count() + 1];
    let default = default_among(call, &values)?;
    Ok(vec![looked_up(call, Literal::joined(&[values, default], shape), &positions)?])
}

/// Maps strings to integers, or integers to strings, whichever the input holds.
fn both_ways(call: &Call, strings: Literal, integers: Literal) -> Result<Vec<Item>> {
    match call.item(0) {
        Item::Strings(_) => translate(call, strings, integers),
        _ => translate(call, integers, strings),
    }
}

fn encode_labels(call: &Call) -> Result<Vec<Item>> {
    if call.opset == 1 {
        let classes = strings(call, "classes_strings")?;
        let positions = Literal::integers(&Vec::from_iter(0..classes.count() as i64));
        return both_ways(call, classes, positions);
    }
    translate(call, only_list(call, "keys")?, only_list(call, "values")?)
}

fn encode_one_hot(call: &Call) -> Result<Value> {
    let (categories, input) = match call.item(0) {
        input @ Item::Strings(_) => (strings(call, "cats_strings")?, input),
        _ => {
            let input = Item::Tensor(call.cast(&call.numbers(0)?, I64)?);
            (integers(call, "cats_int64s")?, input)
        }
    };
    let count = Size::from(categories.count());
    let allows_unknown = call.attribute_or("zeros", true)?;
    let positions = positions_of(call, &categories, input)?;
    let shape = [positions.shape(), &sizes![&count]].concat();
    call.map(F32, &shape, &[&positions], |at, operands| {
        let (within, category) = at.split_at(positions.rank());
        let mut position = operands[0].at(within);
        if !allows_unknown {
            let fault = format!("a category is unknown at the node {:?}", call.origin());
            position = Scalar::size(position.checked(&count, fault));
        }
        position.equal(Scalar::size(&category[0])).cast(F32)
    })
}
