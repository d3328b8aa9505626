//! One entry of a family's list of operators.

use super::strings;
use crate::graph::{Result, Value};
use crate::onnx::lowering::{Call, Item};

pub struct Operator {
    pub name: &'static str,
    /// The first opset at which it has the form that is known here.
    pub since: i64,
    /// Its limits, for the docs.
    pub note: &'static str,
    lower: Lower,
}

/// The function that lowers an operator, by what it gives.
enum Lower {
    One(fn(&Call) -> Result<Value>),
    Many(fn(&Call) -> Result<Vec<Value>>),
    Items(fn(&Call) -> Result<Vec<Item>>),
}

/// An operator that gives one tensor.
pub const fn one(name: &'static str, since: i64, lower: fn(&Call) -> Result<Value>) -> Operator {
    Operator { name, since, note: "", lower: Lower::One(lower) }
}

/// An operator that gives several tensors. Those that nothing reads cost nothing.
pub const fn many(
    name: &'static str,
    since: i64,
    lower: fn(&Call) -> Result<Vec<Value>>,
) -> Operator {
    Operator { name, since, note: "", lower: Lower::Many(lower) }
}

/// An operator that may give strings, sequences, maps or optionals.
pub const fn items(
    name: &'static str,
    since: i64,
    lower: fn(&Call) -> Result<Vec<Item>>,
) -> Operator {
    Operator { name, since, note: "", lower: Lower::Items(lower) }
}

impl Operator {
    pub const fn note(self, note: &'static str) -> Self {
        Self { note, ..self }
    }

    pub fn lower(&self, call: &mut Call) -> Result<Vec<Item>> {
        let table = strings::replace_by_positions(call, self.name)?;
        let results = match self.lower {
            Lower::One(lower) => vec![Item::Tensor(lower(call)?)],
            Lower::Many(lower) => lower(call)?.into_iter().map(Item::Tensor).collect(),
            Lower::Items(lower) => lower(call)?,
        };
        Ok(match table {
            Some(table) => results.into_iter().map(|item| item.looked_up_in(&table)).collect(),
            None => results,
        })
    }
}
