//! While a model decodes one token, a launch takes about as long as a small kernel does. So on a GPU
//! a contraction may take in an earlier dispatch, its *leader*:
//!
//! - a product takes its *sibling*, another product of the same row, as in a gated layer;
//! - attention takes the statements that append to its cache and turn its queries.

use super::{Bindings, Contraction, Definition, Dispatch, Operand, Statements, Step, Work};
use crate::graph::{Operation, Scalar, Size};

pub(super) fn join_leaders(steps: Vec<Step>) -> Vec<Step> {
    let mut joined = Vec::new();
    for mut step in steps {
        if let Step::Dispatch(Dispatch { work: Work::Contraction(contraction), .. }) = &mut step
            && let Some(position) = sibling(&joined, contraction).or(append(&joined, contraction))
            && let Step::Dispatch(leader) = joined.remove(position)
        {
            contraction.leader = Some(Box::new(leader));
        }
        joined.push(step);
    }
    joined
}

/// The position of the product's sibling among the steps before it.
fn sibling(steps: &[Step], product: &Contraction) -> Option<usize> {
    let [.., Step::Dispatch(Dispatch { work: Work::Contraction(other), .. }), Step::Allocate(_)] =
        steps
    else {
        return None;
    };
    let likeness = |it: &Contraction| {
        let left = it.operands[0].value.clone();
        (left, it.columns.clone(), it.format, it.epilogue.buffer().element)
    };
    let suits = is_product_of_row(product)
        && is_product_of_row(other)
        && likeness(product) == likeness(other)
        && reads_only_own_place(product, other);
    suits.then(|| steps.len() - 2)
}

/// Whether it has a matrix of weights, and may have a single row.
fn is_product_of_row(product: &Contraction) -> bool {
    let is_weights = |it: &Operand| {
        (it.value.is_constant() || it.constant_quantized().is_some())
            && it.shape().len() == 2
            && it.float8_codes.is_none()
    };
    matches!(product.node.operation, Operation::MatMul)
        && is_weights(&product.operands[1])
        && product.format.is_some()
        && product.rows.content() == 1
        && product.leader.is_none()
}

/// Whether the thread that has stored a result of the `sibling` has all that the `reader` needs of
/// those at the same place.
fn reads_only_own_place(reader: &Contraction, sibling: &Contraction) -> bool {
    let mut bindings = Bindings::default();
    let [row, column] = [&reader.rows, &reader.columns].map(|it| Size::from(&bindings.index(it)));
    let sum = bindings.placeholder(reader.sum_type(), &[]);
    let result = reader.result_at(&mut bindings, [&row, &column], &sum);
    let is_of_sibling = |part: &&Scalar| {
        bindings.loaded_by(part).is_some_and(|buffer| buffer.id == sibling.epilogue.buffer().id)
    };
    let own = sibling.offset_at([&row, &column]);
    result.walk().into_iter().filter(is_of_sibling).all(|load| *load.kind().sizes()[0] == own)
}

/// The position of the statements that write the attention's keys, if nothing needs them sooner.
fn append(steps: &[Step], attention: &Contraction) -> Option<usize> {
    attention.attention()?;
    let mut readers = vec![&attention.epilogue.definition];
    readers.extend(attention.operands[3..].iter().map(|operand| &operand.definition));
    for (position, step) in steps.iter().enumerate().rev() {
        match step {
            Step::Allocate(_) | Step::Require(_) => {}
            Step::Dispatch(Dispatch { work: Work::Fills(fills), .. }) => {
                readers.extend(fills.iter().map(|fill| &fill.definition));
            }
            Step::Dispatch(Dispatch { work: Work::Statements(statements), .. }) => {
                let suits = is_read_by(statements, &attention.operands[1].definition)
                    && !readers.iter().any(|reader| is_read_by(statements, reader));
                return suits.then_some(position);
            }
            _ => break,
        }
    }
    None
}

fn is_read_by(statements: &Statements, reader: &Definition) -> bool {
    let results = statements.results.iter().map(|(buffer, _)| buffer);
    let mut written = results.chain(statements.fills.iter().map(|fill| fill.buffer()));
    written.any(|buffer| reader.bindings.has(buffer))
}
