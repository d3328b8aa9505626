//! Which sizes each kernel meets at the shapes that are compiled ahead of time.

use migx_format::{Program, Signature, SizeMacro, Sizes, forecast};
use std::collections::BTreeSet;

/// For each kernel, the values that its size macros take. Each of `shapes` gives every symbol.
pub(super) fn sizes_by_kernel(
    program: &Program,
    macros: &[&[SizeMacro]],
    shapes: &[Vec<i64>],
) -> Vec<BTreeSet<Vec<i64>>> {
    let mut found = vec![BTreeSet::new(); macros.len()];
    for key in shapes.iter().flat_map(|shape| forecast(program, macros, Sizes::new(shape))) {
        found[key.kernel as usize].insert(key.sizes);
    }
    found
}

/// Whether the loader would take this shape.
pub(super) fn is_allowed(signature: &Signature, shape: &[i64]) -> bool {
    let mut sizes = Sizes::new(shape);
    let mut conditions = signature.requirements.iter().map(|requirement| requirement.condition);
    conditions.all(|id| sizes.evaluate(&signature.expressions, id).is_ok_and(|holds| holds != 0))
}
