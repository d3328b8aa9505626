//! While a model decodes one token, a launch takes about as long as a small product does. So on a
//! GPU, two products of one row share a dispatch, as those of a gated layer do.

use super::{Bindings, Contraction, Dispatch, Operand, Step, Work};
use crate::graph::{Operation, Scalar, Size};

pub(super) fn join_siblings(steps: Vec<Step>) -> Vec<Step> {
    let mut joined = Vec::new();
    for mut step in steps {
        if let [.., earlier, Step::Allocate(_)] = &mut joined[..]
            && let Some((first, second)) = product_of_row(earlier).zip(product_of_row(&mut step))
            && are_siblings(first, second)
        {
            second.sibling = Some(Box::new(first.clone()));
            joined.remove(joined.len() - 2);
        }
        joined.push(step);
    }
    joined
}

/// The step's product, if it has a matrix of weights and may have a single row.
fn product_of_row(step: &mut Step) -> Option<&mut Contraction> {
    let Step::Dispatch(Dispatch { work: Work::Contraction(product), .. }) = step else {
        return None;
    };
    let is_weights = |it: &Operand| {
        (it.value.is_constant() || it.constant_quantized().is_some())
            && it.shape().len() == 2
            && it.float8_codes.is_none()
    };
    let suits = matches!(product.node.operation, Operation::MatMul)
        && is_weights(&product.operands[1])
        && product.format.is_some()
        && product.rows.content() == 1
        && product.sibling.is_none();
    suits.then_some(product)
}

fn are_siblings(first: &Contraction, second: &Contraction) -> bool {
    let likeness = |it: &Contraction| {
        let left = it.operands[0].value.clone();
        (left, it.columns.clone(), it.format, it.epilogue.buffer().element)
    };
    likeness(first) == likeness(second) && reads_only_own_place(second, first)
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
