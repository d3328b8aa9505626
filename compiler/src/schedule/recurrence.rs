//! A loop that is a recurrent layer, in a form that one kernel can run from start to end.
//!
//! Each step multiplies one state `[rows, units]` by constant weights `[units, gates * units]`. All
//! the rest is done by *cells*: the one at `(row, unit)` needs only its own states and its own sum of
//! each gate.

use super::inline::Places;
use super::{Bindings, Buffer, Format};
use crate::graph::{
    AtomKind, Element, ElementType, Index, Loop, Operands, Operation, Result, Scalar, Size,
    Statement, Substitution, Symbol, Value,
};
use std::sync::Arc;

pub struct Recurrence {
    pub origin: Arc<str>,
    pub format: Format,
    pub weights: Value,
    pub gates: usize,
    /// The loop's counter, which is the number of steps afterwards.
    pub counter: Symbol,
    pub bindings: Bindings,
    pub step: Index,
    pub row: Index,
    pub unit: Index,
    /// Stand for the cell's sum of each gate.
    pub sums: Vec<Scalar>,
    /// The first is the one that is multiplied.
    pub states: Vec<State>,
    pub records: Vec<Record>,
}

pub struct State {
    /// It holds the first value, and gets the last.
    pub buffer: Buffer,
    /// Stands for the cell's value before the step.
    pub last: Scalar,
    pub next: Scalar,
}

/// What a cell stores in each step, and no step reads.
pub struct Record {
    pub buffer: Buffer,
    pub offset: Size,
    pub value: Scalar,
}

/// The loop as a recurrence, if it is one. `buffers` hold its parameters.
pub(super) fn recognize(
    places: &mut Places,
    repeating: &Loop,
    buffers: &[Buffer],
) -> Result<Option<Recurrence>> {
    let Some(product) = product_of(repeating) else { return Ok(None) };
    let Some(mut recurrence) = outline(places, repeating, &product, buffers) else {
        return Ok(None);
    };
    let cell = [recurrence.row.clone(), recurrence.unit.clone()];
    for (result, buffer) in repeating.body.results.iter().zip(buffers) {
        let mut bindings = Bindings::default();
        let own = cell.each_ref().map(|index| bindings.index(index.extent()));
        let node = result.node();
        let (offset, value) = if let Operation::Routine(routine) = &node.operation {
            let statements =
                places.statements(&mut bindings, node, routine, &own, Some(&product))?;
            let [Statement::Store { indices, value, .. }] = &statements[..] else {
                return Ok(None);
            };
            if indices[1..] != super::positions(&own) {
                return Ok(None);
            }
            (Some(Size::flatten(indices, result.shape())), value.clone())
        } else {
            let definition = places.define(result, Some(&product))?;
            let sums = |_: &mut Bindings, at| Scalar::load_result(0, product.element(), at);
            (None, definition.with_sums(&mut bindings, &super::positions(&own), &sums))
        };
        let mut reader =
            CellReader { recurrence: &mut recurrence, from: &bindings, buffers, is_local: true };
        let (counter, step) = (repeating.counter, Size::from(&reader.recurrence.step));
        let mut substitution = Substitution::new(&mut reader, &own, &super::positions(&cell))
            .with_symbol(counter, step);
        let offset = offset.map(|offset| substitution.size(&offset));
        let value = substitution.scalar(&value);
        if !reader.is_local {
            return Ok(None);
        }
        recurrence.bindings.origins.extend(bindings.origins);
        match offset {
            Some(offset) => {
                recurrence.records.push(Record { buffer: buffer.clone(), offset, value })
            }
            None => recurrence
                .states
                .iter_mut()
                .filter(|it| it.buffer.id == buffer.id)
                .for_each(|it| it.next = value.clone()),
        }
    }
    Ok(Some(recurrence))
}

/// The body's one product, if it has nothing else but cheap elements and routines that it yields.
fn product_of(repeating: &Loop) -> Option<Value> {
    let body = &repeating.body;
    let mut products = Vec::new();
    for node in &body.nodes {
        let is_read = |value: &Value| body.nodes.iter().any(|it| it.operands.contains(value));
        match &node.operation {
            Operation::MatMul => products.push(node.result(0)),
            Operation::Elementwise(_) | Operation::Sizes(_) => {}
            Operation::Routine(_)
                if body.results.contains(&node.result(0)) && !is_read(&node.result(0)) => {}
            operation if operation.is_remap() => {}
            _ => return None,
        }
    }
    <[Value; 1]>::try_from(products).ok().map(|[product]| product)
}

/// The number of steps, if the loop counts up to a size that is known beforehand.
fn step_count(repeating: &Loop) -> Option<Size> {
    let next = Size::from(repeating.counter) + 1;
    let AtomKind::Less(lower, upper) = repeating.next_condition.as_atom()? else { return None };
    let steps = upper - lower + next;
    (!steps.has_variables() && repeating.condition == Size::from(0).less(&steps)).then_some(steps)
}

/// All but the next states and the records.
fn outline(
    places: &Places,
    repeating: &Loop,
    product: &Value,
    buffers: &[Buffer],
) -> Option<Recurrence> {
    let Loop { parameters, body, symbols, counter, .. } = repeating;
    let [state, weights] = [0, 1].map(|position| product.operand(position));
    let [rows, units] = state.shape() else { return None };
    let columns = weights.static_shape().filter(|_| weights.is_constant())?[1];
    let gates = columns.checked_div(units.as_usize()?)?;
    if !symbols.is_empty() || !parameters.contains(state) || units * gates != columns.into() {
        return None;
    }

    let mut bindings = Bindings::default();
    let [step, row, unit] = [&step_count(repeating)?, rows, units].map(|it| bindings.index(it));
    let mut states = Vec::new();
    for ((parameter, result), buffer) in parameters.iter().zip(&body.results).zip(buffers) {
        if let Operation::Routine(routine) = result.operation() {
            let updates_parameter = matches!(routine.initial[..], [Some(operand)] if result.operand(operand) == parameter);
            if !updates_parameter
                || parameter.rank() != 3
                || !routine.domain.iter().map(Index::extent).eq(state.shape())
                || !body.nodes.contains(result.node())
            {
                return None;
            }
        } else if parameter.tensor_type() == state.tensor_type() {
            let last = bindings.placeholder(parameter.element(), &[&step, &row, &unit]);
            let position = if parameter == state { 0 } else { states.len() };
            states.insert(position, State { buffer: buffer.clone(), next: last.clone(), last });
        } else {
            return None;
        }
    }
    Some(Recurrence {
        origin: product.node().origin.clone(),
        format: places.storage.format(product)?,
        weights: weights.clone(),
        gates,
        counter: *counter,
        sums: (0..gates)
            .map(|_| bindings.placeholder(product.element(), &[&step, &row, &unit]))
            .collect(),
        states,
        records: Vec::new(),
        bindings,
        step,
        row,
        unit,
    })
}

/// Puts placeholders for a cell's own sums and states, and notices if it reads those of another.
struct CellReader<'a> {
    recurrence: &'a mut Recurrence,
    from: &'a Bindings,
    /// Those that the loop changes.
    buffers: &'a [Buffer],
    is_local: bool,
}

impl CellReader<'_> {
    fn own_or_refused(&mut self, found: Option<Scalar>, element: ElementType) -> Scalar {
        self.is_local &= found.is_some();
        found.unwrap_or(Scalar::integer(element.computed(), 0))
    }
}

impl Operands for CellReader<'_> {
    fn load(&mut self, slot: usize, mut offset: Vec<Size>) -> Scalar {
        let (buffer, offset) = (&self.from.buffers[slot], offset.remove(0));
        let Recurrence { bindings, states, row, unit, .. } = self.recurrence;
        if self.buffers.iter().all(|changed| changed.id != buffer.id) {
            return bindings.load(buffer, offset);
        }
        let is_own = offset == Size::from(&*row) * unit.extent() + &*unit;
        let state = states.iter().find(|state| is_own && state.buffer.id == buffer.id);
        let found = state.map(|state| state.last.clone());
        self.own_or_refused(found, buffer.element)
    }

    fn load_result(&mut self, _: usize, element: ElementType, at: Vec<Size>) -> Scalar {
        let Recurrence { sums, row, unit, .. } = &*self.recurrence;
        let is_own = |gate: &usize| at == [row.into(), unit.extent() * *gate + unit];
        let found = (0..sums.len()).find(is_own).map(|gate| sums[gate].clone());
        self.own_or_refused(found, element)
    }

    fn index(&mut self, extent: Size) -> Index {
        self.recurrence.bindings.index(extent)
    }
}
