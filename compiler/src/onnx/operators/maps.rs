//! The operators of `ai.onnx.ml` that take or give maps.

use super::code::updated;
use super::constant::integer_vector;
use super::gather::gather;
use super::prelude::*;
use super::{numerals, sort, strings};
use crate::onnx::lowering::with_one_table;
use migx_format::Labels;

pub const OPERATORS: &[Operator] = &[
    items("CastMap", 1, cast_map).note("Not from floats to strings."),
    items("DictVectorizer", 1, vectorize),
    items("ZipMap", 1, zip).note("The result must be an output of the model."),
];

/// The keys that one of two attributes lists.
fn labels(call: &Call, integers: &str, strings: &str) -> Result<Labels> {
    let listed_integers = call.attribute_or::<Vec<i64>>(integers, Vec::new())?;
    let listed_strings = call.attribute_or::<Vec<&str>>(strings, Vec::new())?;
    match (listed_integers.is_empty(), listed_strings.is_empty()) {
        (false, true) => Ok(Labels::Integers(listed_integers)),
        (true, false) => Ok(Labels::Strings(listed_strings.into_iter().map(Into::into).collect())),
        _ => malformed!("it must have either {integers} or {strings}"),
    }
}

fn zip(call: &Call) -> Result<Vec<Item>> {
    let labels = labels(call, "classlabels_int64s", "classlabels_strings")?;
    let scores = call.floats(0)?;
    let count = Size::from(labels.to_strings().len());
    call.require_rank(&scores, 1, "its input")?;
    let (rows, columns) = scores.shape().split_at(usize::from(scores.rank() > 1));
    call.require_equal(&Size::product(columns), &count, "the numbers of scores and of labels")?;
    Ok(vec![Item::Maps { labels, rows: call.reshape(&scores, &[Size::product(rows), count])? }])
}

/// The keys and the values of the first input.
fn entries(call: &Call) -> Result<(Item, Item)> {
    match call.item(0).present(call)? {
        Item::Map { keys, values } => Ok((*keys, *values)),
        other => malformed!("its input must be a map, but is {}", other.kind()),
    }
}

/// For each of `width` columns, the entry that names it in `columns`, or else -1.
fn entries_by_column(call: &Call, columns: &Value, width: usize) -> Result<Value> {
    let none = call.filled(I64, &sizes![width], -1.0)?;
    call.routine_result(&[], &[&none, columns], updated(&none, 0), |code, _, operands| {
        code.for_each(columns.count(), |code, entry| {
            let column = operands[1].at(sizes![&entry]);
            code.when(column.greater_or_equal(0.0) & column.less(width as f64), |code| {
                code.store(0, [Size::data(&column)], Scalar::size(entry))
            });
        })
    })
}

/// A row of the values of these entries. Where one is -1, it has zero or `missing`.
fn row(call: &Call, values: Item, entries: &Value, missing: &str) -> Result<Vec<Item>> {
    let entries = call.reshape(entries, &sizes![1, entries.count()])?;
    let Some(found) = values.as_positions() else {
        let values = values.tensor()?;
        let zero = call.filled(values.element(), &sizes![1], 0.0)?;
        let entries = gather(call, &call.concat(&[values, zero], 0)?, &entries, 0)?;
        return Ok(vec![Item::Tensor(entries)]);
    };
    let missing = Strings::constant(call, &[missing])?;
    let both = vec![found, (missing.table, Item::Tensor(missing.positions))];
    let (table, positions) = with_one_table(call, both)?;
    let positions = positions.into_iter().map(Item::tensor).collect::<Result<Vec<_>>>()?;
    let all = Strings { table, positions: call.concat(&positions, 0)? };
    Ok(vec![Item::Strings(all.gathered(call, &entries)?)])
}

fn vectorize(call: &Call) -> Result<Vec<Item>> {
    let vocabulary = labels(call, "int64_vocabulary", "string_vocabulary")?;
    let (keys, values) = entries(call)?;
    // Integers are looked up as their digits, so that one search serves both.
    let keys = match (keys, &vocabulary) {
        (Item::Strings(keys), Labels::Strings(_)) => keys,
        (Item::Tensor(keys), Labels::Integers(_)) => numerals::written(call, &keys)?,
        _ => malformed!("its vocabulary has another type than the keys of its map"),
    };
    let words = vocabulary.to_strings();
    let found = entries_by_column(call, &keys.positions_among(call, &words)?, words.len())?;
    let first_columns = integer_vector(call, &strings::first_positions(&words));
    row(call, values, &gather(call, &found, &first_columns, 0)?, "")
}

fn cast_map(call: &Call) -> Result<Vec<Item>> {
    let (keys, values) = entries(call)?;
    let keys = keys.tensor()?;
    let types = [("TO_FLOAT", Some(F32)), ("TO_INT64", Some(I64)), ("TO_STRING", None)];
    let values = match (values, call.choice("cast_to", &types)?) {
        (Item::Strings(strings), Some(element)) => {
            Item::Tensor(call.cast(&numerals::read(call, &strings, element)?, element)?)
        }
        (numbers, Some(element)) => Item::Tensor(call.cast(&numbers.tensor()?, element)?),
        (strings @ Item::Strings(_), None) => strings,
        (_, None) => unsupported!("casting a map of floats to strings"),
    };
    let entries = match call.choice("map_form", &[("DENSE", true), ("SPARSE", false)])? {
        true => sort::sorted_positions(call, &call.unsqueezed(&keys, 0)?, &keys.count(), false)?,
        false => entries_by_column(call, &keys, call.count("max_map", Some(1))?)?,
    };
    // ONNX Runtime pads strings with this.
    row(call, values, &entries, "0.f")
}
