//! The schedule as text, for people and for tests. docs/architecture.md explains an example.

use super::{
    Bindings, Body, Buffer, Contraction, Dispatch, Fill, Recurrence, Role, Schedule, Step, Work,
};
use crate::graph::{Operation, Size};
use std::fmt::{Display, Formatter, Result};

impl Display for Schedule {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> Result {
        body_lines(&self.body).iter().try_for_each(|line| writeln!(formatter, "{line}"))
    }
}

impl Display for Buffer {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> Result {
        match self.role {
            Role::Input(position) => write!(formatter, "input{position}"),
            Role::Output(position) => write!(formatter, "output{position}"),
            Role::Seed => write!(formatter, "seed"),
            Role::Constant(_) => write!(formatter, "constant{}", self.id),
            _ => write!(formatter, "buffer{}", self.id),
        }?;
        write!(formatter, ":{}", self.element)
    }
}

fn indented(lines: Vec<String>) -> impl Iterator<Item = String> {
    lines.into_iter().map(|line| format!("  {line}"))
}

fn body_lines(body: &Body) -> Vec<String> {
    let nested =
        |head: String, body| [head].into_iter().chain(indented(body_lines(body))).collect();
    let lines = |step| -> Vec<String> {
        match step {
            &Step::Allocate(_) => Vec::new(),
            Step::Dispatch(dispatch) => dispatch_lines(dispatch),
            Step::Move { from, to } => vec![format!("move {from} to {to}")],
            Step::Require(requirement) => vec![format!("require {}", requirement.condition)],
            Step::ReadSizes { buffer, symbols } => {
                let sizes = Vec::from_iter(symbols.iter().copied().map(Size::from));
                vec![format!("read {sizes:?} from {buffer}")]
            }
            Step::Assign(sizes) => {
                sizes.iter().map(|(it, size)| format!("set {} = {size}", Size::from(*it))).collect()
            }
            Step::If { condition, then, otherwise } => {
                [nested(format!("if {condition}"), then), nested("else".into(), otherwise)].concat()
            }
            Step::Loop { condition, body, recurrence } => {
                let note = |it: &Recurrence| format!(", or a recurrence with {} gates", it.gates);
                let note = recurrence.as_deref().map(note).unwrap_or_default();
                nested(format!("while {condition}{note}"), body)
            }
        }
    };
    body.steps.iter().chain(&body.ending).flat_map(lines).collect()
}

fn dispatch_lines(Dispatch { origin, work }: &Dispatch) -> Vec<String> {
    let (kind, details) = match work {
        Work::Fills(fills) => ("fill", fills.iter().flat_map(fill_lines).collect()),
        Work::Contraction(contraction) => (contraction.kind(), contraction_lines(contraction)),
        Work::Statements(statements) => {
            let results = statements.results.iter();
            let results = results.map(|(buffer, shape)| format!("update {buffer}{shape:?}"));
            let domain = format!("at each of {:?}", statements.domain);
            let own = results.chain([domain]).chain(legend(&statements.bindings));
            ("statements", own.chain(statements.fills.iter().flat_map(fill_lines)).collect())
        }
    };
    [format!("{kind} {origin:?}")].into_iter().chain(indented(details)).collect()
}

fn contraction_lines(contraction: &Contraction) -> Vec<String> {
    let Contraction { rows, columns, format, .. } = contraction;
    let format = format.map_or("plain loops".into(), |format| format.to_string());
    let mut lines = vec![format!("{rows} rows, {columns} columns, multiplied in {format}")];
    if let Some(leader) = &contraction.leader {
        lines.push("led by".into());
        lines.extend(indented(dispatch_lines(leader)));
    }
    match &contraction.node.operation {
        Operation::Convolution(convolution) => lines.push(format!("{convolution:?}")),
        Operation::Attention(attention) => {
            lines.push(format!("score = {:?}", attention.score));
            lines.extend(attention.weight_code.iter().map(|code| format!("weight = {code:?}")));
        }
        _ => {}
    }
    for operand in &contraction.operands {
        let shape = operand.shape();
        if let Some(view) = operand.definition.view() {
            lines.push(format!("operand {shape:?} = {}[{}]", view.buffer, view.offset));
        } else {
            lines.push(format!("operand {shape:?} = {:.8?}", operand.definition.body));
            lines.extend(legend(&operand.definition.bindings));
        }
    }
    lines.extend(fill_lines(&contraction.epilogue));
    lines
}

fn fill_lines(fill: &Fill) -> Vec<String> {
    let Fill { definition, destination, order, follower } = fill;
    let layout = match order.is_sorted() {
        _ if !fill.is_dense() => format!(" at {}", destination.offset),
        true => String::new(),
        false => format!(" in the order {order:?}"),
    };
    let followers = follower.iter().map(|(definition, buffer)| (definition, buffer));
    let stores = [(definition, fill.buffer())].into_iter().chain(followers);
    let lines = stores.flat_map(|(definition, buffer)| {
        let store =
            format!("store {buffer}{:?}{layout} = {:.8?}", definition.shape(), definition.body);
        [store].into_iter().chain(legend(&definition.bindings))
    });
    lines.collect()
}

/// What the `in0`, `in1` and so on of an expression read, and which nodes it came from.
fn legend(bindings: &Bindings) -> impl Iterator<Item = String> {
    let slots = bindings.buffers.iter().enumerate();
    let reads = Vec::from_iter(slots.map(|(slot, buffer)| format!("in{slot} = {buffer}")));
    let mut nodes = Vec::from_iter(bindings.origins.values().map(|origin| format!("{origin:?}")));
    nodes.dedup();
    let lists = [("where", reads), ("fusing", nodes)].into_iter();
    let lists = lists.filter(|(_, items)| !items.is_empty());
    lists.map(|(word, items)| format!("  {word} {}", items.join(", ")))
}
