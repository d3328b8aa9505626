//! Categories, which are numbers or strings, and what they are mapped to.

use super::tables::table;
use crate::graph::{Number, Tensor};
use crate::onnx::Literal;
use crate::onnx::operators::gather::gather;
use crate::onnx::operators::prelude::*;

pub const OPERATORS: &[Operator] = &[
    items("CategoryMapper", 1, |call| {
        let strings = List::strings(call.required("cats_strings")?);
        both_ways(call, strings, List::integers(call.required("cats_int64s")?))
    }),
    items("LabelEncoder", 1, encode_labels),
    one("OneHotEncoder", 1, encode_one_hot),
];

const UNKNOWN_STRING: &str = "_Unused";
const UNKNOWN_INTEGER: i64 = -1;

/// The keys or the values of a mapping.
enum List {
    Numbers(ElementType, Vec<Number>),
    Strings(Vec<String>),
}

impl List {
    fn integers(integers: Vec<i64>) -> Self {
        Self::Numbers(I64, integers.into_iter().map(|it| Number::from_i64(I64, it)).collect())
    }

    fn floats(floats: Vec<f64>) -> Self {
        Self::Numbers(F32, floats.into_iter().map(|it| Number::from_f64(F32, it)).collect())
    }

    fn strings(strings: Vec<&str>) -> Self {
        Self::Strings(strings.into_iter().map(String::from).collect())
    }

    fn literal(literal: Literal) -> Self {
        match literal {
            Literal::Numbers(tensor) => Self::Numbers(tensor.element(), tensor.numbers().collect()),
            Literal::Strings(tensor) => Self::Strings(tensor.strings),
        }
    }

    /// The one list that the node has among the attributes with these names.
    fn of(call: &Call, names: [&'static str; 4]) -> Result<Self> {
        let [integers, floats, strings, tensor] = names;
        let given = [
            call.attribute(integers)?.map(Self::integers),
            call.attribute(floats)?.map(Self::floats),
            call.attribute(strings)?.map(Self::strings),
            call.attribute(tensor)?.map(Self::literal),
        ];
        match <[Self; 1]>::try_from(Vec::from_iter(given.into_iter().flatten())) {
            Ok([list]) => Ok(list),
            Err(_) => malformed!("it needs exactly one of the attributes {}", names.join(", ")),
        }
    }

    fn len(&self) -> usize {
        match self {
            Self::Numbers(_, numbers) => numbers.len(),
            Self::Strings(strings) => strings.len(),
        }
    }

    /// For each element of `input`, the position of the first equal entry, or -1.
    fn positions_of(&self, call: &Call, input: Item) -> Result<Value> {
        match (self, input) {
            (Self::Strings(keys), Item::Strings(input)) => {
                input.positions_among(call, &Vec::from_iter(keys.iter().map(String::as_str)))
            }
            (Self::Numbers(element, keys), Item::Tensor(input)) => {
                call.require_type(&input, *element, "its input")?;
                positions_among(call, &input, keys)
            }
            (_, input) => {
                malformed!("its keys are of another type than its input, {}", input.kind())
            }
        }
    }

    /// Adds the node's value for unknown keys at the end, where the position -1 finds it.
    fn with_default(mut self, call: &Call) -> Result<Self> {
        match (&mut self, call.attribute("default_tensor")?.map(Self::literal)) {
            (Self::Strings(values), None) => {
                values.push(call.attribute_or("default_string", UNKNOWN_STRING)?.into())
            }
            (Self::Numbers(element, values), None) => values.push(match element.is_float() {
                true => Number::from_f64(*element, call.attribute_or("default_float", -0.0)?),
                false => {
                    Number::from_i64(*element, call.attribute_or("default_int64", UNKNOWN_INTEGER)?)
                }
            }),
            (Self::Strings(values), Some(Self::Strings(default))) if default.len() == 1 => {
                values.extend(default)
            }
            (Self::Numbers(element, values), Some(Self::Numbers(given, default)))
                if default.len() == 1 && given == *element =>
            {
                values.extend(default)
            }
            _ => {
                malformed!("the attribute default_tensor must hold one element of the values' type")
            }
        }
        Ok(self)
    }

    fn gathered(self, call: &Call, positions: &Value) -> Result<Item> {
        match self {
            Self::Numbers(element, numbers) => {
                let values = Tensor::from_numbers(element, vec![numbers.len()], numbers);
                gather(call, &call.constant(values), positions, 0).map(Item::Tensor)
            }
            Self::Strings(strings) => {
                let values = Vec::from_iter(strings.iter().map(String::as_str));
                Strings::constant(call, &values)?.gathered(call, positions).map(Item::Strings)
            }
        }
    }
}

/// As [`List::positions_of`], by bisection. NaN is equal to NaN here.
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

fn translate(call: &Call, keys: List, values: List) -> Result<Vec<Item>> {
    if keys.len() != values.len() {
        malformed!("it has {} keys, but {} values", keys.len(), values.len());
    }
    let positions = keys.positions_of(call, call.item(0))?;
    Ok(vec![values.with_default(call)?.gathered(call, &positions)?])
}

/// Maps strings to integers, or integers to strings, whichever the input holds.
fn both_ways(call: &Call, strings: List, integers: List) -> Result<Vec<Item>> {
    match call.item(0) {
        Item::Strings(_) => translate(call, strings, integers),
        _ => translate(call, integers, strings),
    }
}

fn encode_labels(call: &Call) -> Result<Vec<Item>> {
    if call.opset == 1 {
        let classes = List::strings(call.required("classes_strings")?);
        let positions = List::integers((0..classes.len() as i64).collect());
        return both_ways(call, classes, positions);
    }
    let keys = List::of(call, ["keys_int64s", "keys_floats", "keys_strings", "keys_tensor"])?;
    let values = ["values_int64s", "values_floats", "values_strings", "values_tensor"];
    translate(call, keys, List::of(call, values)?)
}

fn encode_one_hot(call: &Call) -> Result<Value> {
    let (categories, input) = match call.item(0) {
        strings @ Item::Strings(_) => (List::strings(call.required("cats_strings")?), strings),
        _ => {
            let integers = call.cast(&call.numbers(0)?, I64)?;
            (List::integers(call.required("cats_int64s")?), Item::Tensor(integers))
        }
    };
    let count = Size::from(categories.len());
    let allows_unknown = call.attribute_or("zeros", true)?;
    let positions = categories.positions_of(call, input)?;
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
