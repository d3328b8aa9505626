//! Sequences and optionals within a graph.

use super::code::counted_loop;
use super::prelude::*;
use crate::graph::OpenBlock;
use crate::onnx::lowering::{ItemLayout, ItemShape, PackedSequence, Sequence};
use crate::onnx::tensors::STRING_CODE;

pub const OPERATORS: &[Operator] = &[
    one("ConcatFromSequence", 11, concatenate),
    items("Optional", 15, |call| Ok(vec![call.item(0)])),
    items("OptionalGetElement", 15, |call| match call.item(0) {
        Item::Absent => invalid!("the optional is empty"),
        item => Ok(vec![item.present(call)?]),
    }),
    one("OptionalHasElement", 15, |call| match call.item(0) {
        Item::Optional { is_present, .. } => Ok(is_present),
        item => Ok(call.integer(Bool, (!matches!(item, Item::Absent)).into())),
    }),
    one("SequenceAt", 11, |call| {
        let sequence = sequence(call, 0)?.declared_with(call.declared_rank());
        sequence.at(call, &position(call, 1, &sequence.length(), 0)?)
    }),
    items("SequenceConstruct", 11, |call| given(Sequence::of(call.inputs()?)?)),
    items("SequenceEmpty", 11, empty),
    items("SequenceErase", 11, erase),
    items("SequenceInsert", 11, insert),
    one("SequenceLength", 11, |call| call.size_value(&sequence(call, 0)?.length(), I64)),
    items("SequenceMap", 17, map).note("For numbers, not strings."),
    items("SplitToSequence", 11, split),
];

/// A longer sequence is packed, so that the graph does not grow with it.
const LONGEST_LIST: usize = 1024;

impl Sequence {
    fn of(values: Vec<Value>) -> Result<Self> {
        let element = values[0].element();
        if let Some(other) = values.iter().find(|value| value.element() != element) {
            invalid!("a sequence cannot hold both {element} and {}", other.element());
        }
        Ok(Self::List(element, values))
    }

    fn length(&self) -> Size {
        match self {
            Self::List(_, values) => values.len().into(),
            Self::Packed(packed) => packed.length(),
        }
    }

    /// Takes the rank that a user of the items declares, if nothing else tells it.
    fn declared_with(mut self, rank: Option<usize>) -> Self {
        if let (Self::Packed(packed), Some(rank)) = (&mut self, rank)
            && packed.shape == ItemShape::Mixed
        {
            packed.shape = ItemShape::Declared(vec![None; rank]);
        }
        self
    }

    /// The caller keeps the position in range.
    fn at(&self, call: &Call, position: &Size) -> Result<Value> {
        if let (Self::List(_, values), Some(position)) = (self, position.as_usize())
            && let Some(value) = values.get(position)
        {
            return Ok(value.clone());
        }
        self.packed(call)?.at(call, position)
    }

    /// Puts `inserted` in place of `removed` items at a position that is in range.
    fn spliced(
        &self,
        call: &Call,
        position: &Size,
        removed: usize,
        inserted: &[Value],
    ) -> Result<Self> {
        let element = self.element();
        for value in inserted {
            call.require_type(value, element, "the inserted tensor")?;
        }
        if let (Self::List(_, values), Some(position)) = (self, position.as_usize())
            && let Some(after) = values.get(position + removed..)
        {
            return Ok(Self::List(element, [&values[..position], inserted, after].concat()));
        }
        let inserted = PackedSequence::of(call, element, inserted)?;
        Ok(Self::Packed(self.packed(call)?.spliced(call, position, removed, &inserted)?))
    }
}

fn given(sequence: Sequence) -> Result<Vec<Item>> {
    Ok(vec![Item::Sequence(sequence)])
}

fn sequence(call: &Call, position: usize) -> Result<Sequence> {
    match call.item(position).present(call)? {
        Item::Sequence(sequence) => Ok(sequence),
        other @ (Item::StringSequence { .. } | Item::Maps { .. }) => {
            unsupported!("it is given {}", other.kind())
        }
        other => invalid!("input {position} must be a sequence, but is {}", other.kind()),
    }
}

/// A position counted from the front, required to be below `length + beyond`. It is the last such
/// if the input is not given.
fn position(call: &Call, input: usize, length: &Size, beyond: usize) -> Result<Size> {
    let given = call.given(input, Call::size)?.unwrap_or_else(|| length + beyond - 1);
    let is_valid = (-length).less_or_equal(&given) * given.less(length + beyond);
    let message = "the position {} is out of range for a sequence of {}";
    call.require(is_valid, message, &[&given, length])?;
    Ok(given.less(0).select(given.minimum(0) + length, &given))
}

fn empty(call: &Call) -> Result<Vec<Item>> {
    if call.attribute::<i64>("dtype")? != Some(STRING_CODE.into()) {
        return given(Sequence::List(call.attribute_or("dtype", F32)?, Vec::new()));
    }
    let table = Strings::constant(call, &[""])?.table;
    Ok(vec![Item::StringSequence { table, positions: Sequence::List(I64, Vec::new()) }])
}

fn insert(call: &Call) -> Result<Vec<Item>> {
    let sequence = sequence(call, 0)?;
    let position = position(call, 2, &sequence.length(), 1)?;
    given(sequence.spliced(call, &position, 0, &[call.input(1)?])?)
}

fn erase(call: &Call) -> Result<Vec<Item>> {
    let sequence = sequence(call, 0)?;
    given(sequence.spliced(call, &position(call, 1, &sequence.length(), 0)?, 1, &[])?)
}

fn concatenate(call: &Call) -> Result<Value> {
    let axis = call.required("axis")?;
    let is_new = call.flag("new_axis")?;
    let rank = call.declared_rank().and_then(|rank| rank.checked_sub(is_new.into()));
    match sequence(call, 0)?.declared_with(rank) {
        Sequence::List(_, values) => {
            let place = |value: &Value| normalize_axis(axis, value.rank() + usize::from(is_new));
            let Some(first) = values.first() else { invalid!("the sequence is empty") };
            let piece = |value: &Value| {
                if is_new { call.unsqueezed(value, place(value)?) } else { Ok(value.clone()) }
            };
            call.concat(&values.iter().map(piece).collect::<Result<Vec<_>>>()?, place(first)?)
        }
        Sequence::Packed(packed) => packed.concatenated(call, axis, is_new),
    }
}

fn split(call: &Call) -> Result<Vec<Item>> {
    let value = call.input(0)?;
    let axis = call.axis(0, value.rank())?;
    let lengths = call.given(1, Call::integers)?;
    let extent = &value.shape()[axis];
    let keeps_axis = lengths.is_some() || call.attribute_or("keepdims", true)?;
    let common_length;
    let lengths = match lengths {
        Some(lengths) if lengths.rank() > 0 => {
            // PyTorch's `repeat_interleave` cuts by a list of ones.
            let repeated =
                matches!(lengths.operation(), Operation::Broadcast).then(|| lengths.operand(0));
            let repeated = repeated.filter(|one| one.count().is(1));
            let known = repeated.map(|one| call.known_sizes(one)).transpose()?.flatten();
            common_length = known.map(|known| known[0].clone());
            call.flat(&call.cast(&lengths, I64)?)?
        }
        _ => {
            let length = call.given(1, Call::size)?.unwrap_or(1.into());
            let message = "a piece cannot have the length {}";
            call.require(Size::from(0).less(&length), message, &[&length])?;
            let count = extent.ceiling_divide(length.maximum(1));
            common_length = (&count * &length == *extent).then(|| length.clone());
            call.map(I64, &[count], &[], |at, _| {
                Scalar::size((extent - &at[0] * &length).minimum(&length))
            })?
        }
    };
    if lengths.count().as_usize().is_some_and(|count| count <= LONGEST_LIST) {
        let pieces = super::slice::pieces(call, &value, axis, &call.sizes(&lengths)?)?;
        let piece =
            |piece: Value| if keeps_axis { Ok(piece) } else { call.squeezed(&piece, &[axis]) };
        let pieces = pieces.into_iter().map(piece).collect::<Result<_>>()?;
        return given(Sequence::List(value.element(), pieces));
    }
    let unstacked = |value: &Value| {
        given(Sequence::Packed(PackedSequence::unstacked(call, &call.move_axis(value, axis, 0)?)?))
    };
    if !keeps_axis {
        return unstacked(&value);
    } else if let Some(length) = &common_length {
        let total = call.dimension(length, "the length of a piece")? * lengths.count();
        call.require_equal(&total, extent, "the sum of the pieces and the dimension")?;
        let cut = spliced(value.shape(), axis, &sizes![lengths.count(), length]);
        return unstacked(&call.reshape(&value, &cut)?);
    }
    given(Sequence::Packed(PackedSequence::split(call, &value, axis, &lengths)?))
}

fn map(call: &Call) -> Result<Vec<Item>> {
    let body = call.required::<&GraphProto>("body")?;
    let length = sequence(call, 0)?.length();
    let inputs: Vec<Item> = (0..call.input_count()).map(|position| call.item(position)).collect();
    for input in &inputs {
        if let Item::Sequence(other) = input {
            call.require_equal(&length, &other.length(), "the lengths of the sequences")?;
        }
    }
    let apply = |step: &Size| -> Result<Vec<Value>> {
        let arguments = inputs.iter().enumerate().map(|(position, input)| match input {
            Item::Sequence(sequence) => {
                let rank = body.input.get(position).and_then(|input| input.rank());
                sequence.clone().declared_with(rank).at(call, step).map(Item::Tensor)
            }
            other => Ok(other.clone()),
        });
        let arguments = arguments.collect::<Result<_>>()?;
        let results = call.place().in_round(step, || call.subgraph(body, arguments))?;
        results.into_iter().map(Item::tensor).collect()
    };
    if let Some(count @ 1..=LONGEST_LIST) = length.as_usize() {
        let steps = (0..count).map(|step| apply(&step.into())).collect::<Result<Vec<_>>>()?;
        let collected =
            |output: usize| Sequence::of(steps.iter().map(|step| step[output].clone()).collect());
        return (0..body.output.len())
            .map(|output| collected(output).map(Item::Sequence))
            .collect();
    }
    let samples = call.within(&mut OpenBlock::default(), || apply(&0.into()))?;
    let sequences = |length: usize| -> Vec<Item> {
        let list = |sample: &Value| Sequence::List(sample.element(), vec![sample.clone(); length]);
        samples.iter().map(list).map(Item::Sequence).collect()
    };
    let empty = sequences(0);
    let mut layout = ItemLayout::of(&sequences(1))?;
    layout.forget_sizes();
    let values = counted_loop(call, &length, layout.flatten(call, &empty)?, |step, values| {
        let appended =
            layout.restore(call, values)?.into_iter().zip(apply(step)?).map(|(item, value)| {
                match item {
                    Item::Sequence(sequence) => {
                        sequence.spliced(call, &sequence.length(), 0, &[value]).map(Item::Sequence)
                    }
                    other => Ok(other),
                }
            });
        layout.flatten(call, &appended.collect::<Result<Vec<_>>>()?)
    })?;
    layout.restore(call, &values)
}
