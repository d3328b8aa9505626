//! Moving, comparing, joining and looking up strings.

use super::code::{Code, Variable, fresh};
use super::constant::integer_vector;
use super::prelude::*;
use crate::onnx::lowering::with_one_table;
use std::collections::{BTreeMap, HashMap};

pub const OPERATORS: &[Operator] = &[items("StringConcat", 20, concatenate)];

/// For an operator that does not look at its elements, the inputs that hold them.
fn moved_inputs(operator: &str, count: usize) -> Vec<usize> {
    match operator {
        "ArrayFeatureExtractor" | "Compress" | "ConcatFromSequence" | "DepthToSpace" => vec![0],
        "Expand" | "Flatten" | "Gather" | "GatherElements" | "GatherND" | "Reshape" => vec![0],
        "ReverseSequence" | "SequenceAt" | "SequenceErase" | "SequenceLength" | "Shape" => vec![0],
        "Size" | "Slice" | "SpaceToDepth" | "Split" | "SplitToSequence" | "Squeeze" => vec![0],
        "Tile" | "Transpose" | "Unsqueeze" => vec![0],
        "Concat" | "SequenceConstruct" => (0..count).collect(),
        "OneHot" => vec![2],
        "Scatter" | "ScatterElements" | "ScatterND" => vec![0, 2],
        "SequenceInsert" => vec![0, 1],
        "Where" => vec![1, 2],
        _ => Vec::new(),
    }
}

/// Gives such an operator the positions of its strings. Returns their table, if its results are
/// then positions too.
pub fn replace_by_positions(call: &mut Call, operator: &str) -> Result<Option<Value>> {
    let inputs = moved_inputs(operator, call.input_count());
    let items = inputs.iter().map(|&input| call.item(input).as_positions());
    let strings: Vec<(Value, Item)> = items.flatten().collect();
    if strings.is_empty() {
        return Ok(None);
    } else if strings.len() < inputs.len() {
        malformed!("it is given both strings and numbers");
    } else if call.attribute_or("reduction", "none")? != "none" {
        unsupported!("a reduction of strings");
    }
    let (table, items) = with_one_table(call, strings)?;
    inputs.into_iter().zip(items).for_each(|(input, item)| call.replace_input(input, item));
    let gives_sizes = matches!(operator, "SequenceLength" | "Shape" | "Size");
    Ok((!gives_sizes).then_some(table))
}

/// One string, as a routine sees it.
pub struct Text {
    table: Operand,
    row: Size,
    width: Size,
}

impl Text {
    /// Zero past the end of the row.
    pub fn byte(&self, place: &Size) -> Scalar {
        let byte = self.table.at(sizes![&self.row, place]);
        byte.only_if(&Scalar::test(place.less(&self.width)), 0.0)
    }
}

/// The first place at which two strings differ or both end.
fn common_length(code: &mut Code, first: &Text, second: &Text) -> Size {
    let place = code.counter(0);
    let byte = first.byte(&place.size());
    let goes_on = byte.equal(second.byte(&place.size())) & byte.greater(0.0);
    code.as_long_as(goes_on, |code| code.increment(place));
    place.size()
}

/// For each key, the position of the first one that equals it.
pub fn first_positions(keys: &[impl AsRef<str>]) -> Vec<i64> {
    let mut first = HashMap::new();
    keys.iter().zip(0..).map(|(key, at)| *first.entry(key.as_ref()).or_insert(at)).collect()
}

impl Strings {
    /// The element at `at`, in a routine whose first operands are the table and the positions.
    pub(super) fn text(&self, code: &mut Code, operands: &[Operand], at: &[Size]) -> Text {
        let row = code.remember(Size::data(&operands[1].at(at)));
        Text { table: operands[0], row, width: self.width().clone() }
    }

    /// Gathers along the first axis.
    pub(super) fn gathered(&self, call: &Call, indices: &Value) -> Result<Self> {
        let positions = super::gather::gather(call, &self.positions, indices, 0)?;
        Ok(Self { table: self.table.clone(), positions })
    }

    /// For each string, the position of the first key that equals it, or -1.
    pub(super) fn positions_among(&self, call: &Call, keys: &[impl AsRef<str>]) -> Result<Value> {
        if keys.is_empty() {
            return call.filled(I64, self.shape(), -1.0);
        }
        let sorted: BTreeMap<&str, i64> =
            keys.iter().map(AsRef::as_ref).zip(first_positions(keys)).collect();
        let (keys, positions): (Vec<&str>, Vec<i64>) = sorted.into_iter().unzip();
        let known = Self::constant(call, &keys)?;
        let operands =
            [&self.table, &self.positions, &known.table, &integer_vector(call, &positions)];
        let result = fresh(I64, self.shape());
        call.routine_result(self.shape(), &operands, result, |code, at, operands| {
            let sought = self.text(code, operands, at);
            let found = code.counter(-1);
            let low = code.counter(0);
            let high = code.counter(keys.len());
            code.as_long_as(low.get().less(high.get()), |code| {
                let middle = code.variable((low.get() + high.get()).shifted_right(1.0));
                let row = middle.size();
                let key = Text { table: operands[2], row, width: known.width().clone() };
                let place = common_length(code, &sought, &key);
                let ours = code.variable(sought.byte(&place)).get();
                let theirs = code.variable(key.byte(&place)).get();
                code.when(ours.equal(&theirs), |code| {
                    code.set(found, operands[3].at([middle.size()]))
                });
                code.when(ours.less_or_equal(&theirs), |code| code.set(high, middle.get()));
                code.when(theirs.less_or_equal(&ours), |code| code.set(low, middle.get() + 1.0));
            });
            code.store(0, at, found.get());
        })
    }

    pub(super) fn equal(&self, call: &Call, other: &Self) -> Result<Value> {
        for_each_pair(call, self, other, Bool, &[], |code, at, left, right| {
            let place = common_length(code, left, right);
            code.store(0, at, left.byte(&place).equal(right.byte(&place)));
        })
    }
}

/// Broadcasts two tensors together. `body` stores a result of the shape `inner` for each pair.
fn for_each_pair(
    call: &Call,
    left: &Strings,
    right: &Strings,
    element: ElementType,
    inner: &[Size],
    body: impl FnOnce(&mut Code, &[Size], &Text, &Text),
) -> Result<Value> {
    let shape = call.broadcast_shape(&[left.shape(), right.shape()]);
    let left_positions = call.broadcast(&left.positions, &shape)?;
    let right_positions = call.broadcast(&right.positions, &shape)?;
    let operands = [&left.table, &left_positions, &right.table, &right_positions];
    let result = fresh(element, [&shape[..], inner].concat());
    call.routine_result(&shape, &operands, result, |code, at, operands| {
        let left = left.text(code, operands, at);
        let right = right.text(code, &operands[2..], at);
        body(code, at, &left, &right);
    })
}

/// Writes one string of a routine's first result, whose rows must be wide enough.
pub struct TextWriter<'a> {
    element: &'a [Size],
    length: Variable,
}

impl<'a> TextWriter<'a> {
    pub fn new(code: &mut Code, element: &'a [Size], width: &Size) -> Self {
        code.for_each(width, |code, place| {
            code.store(0, [element, &[place]].concat(), Scalar::integer(U8, 0))
        });
        Self { element, length: code.counter(0) }
    }

    pub fn push(&self, code: &mut Code, byte: Scalar) {
        code.store(0, [self.element, &[self.length.size()]].concat(), byte.cast(U8));
        code.increment(self.length);
    }

    pub fn push_str(&self, code: &mut Code, text: &str) {
        text.bytes().for_each(|byte| self.push(code, Scalar::integer(U8, byte.into())));
    }
}

fn concatenate(call: &Call) -> Result<Vec<Item>> {
    let (Item::Strings(left), Item::Strings(right)) = (call.item(0), call.item(1)) else {
        malformed!("both its inputs must hold strings");
    };
    let width = left.width() + right.width();
    let joined =
        for_each_pair(call, &left, &right, U8, &sizes![&width], |code, at, left, right| {
            let writer = TextWriter::new(code, at, &width);
            for text in [left, right] {
                let place = code.counter(0);
                code.as_long_as(text.byte(&place.size()).greater(0.0), |code| {
                    writer.push(code, text.byte(&place.size()));
                    code.increment(place);
                });
            }
        })?;
    Ok(vec![Item::Strings(Strings::from_padded(call, &joined)?)])
}
