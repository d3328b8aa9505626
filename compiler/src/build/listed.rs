//! Which sizes each kernel meets at the shapes that are compiled ahead of time.

use migx_format::{Program, Signature, SizeMacro, Sizes, SymbolId, forecast};
use std::collections::BTreeSet;

/// For each kernel, the values that its size macros take. Each of `shapes` gives every symbol.
pub(super) fn sizes_by_kernel(
    program: &Program,
    macros: &[&[SizeMacro]],
    shapes: &[Vec<i64>],
    lengths: &[SymbolId],
) -> Vec<BTreeSet<Vec<i64>>> {
    let mut found = vec![BTreeSet::new(); macros.len()];
    for key in
        shapes.iter().flat_map(|shape| forecast(program, macros, sizes(shape, lengths), &|_| false))
    {
        found[key.kernel as usize].insert(key.sizes.into_iter().flatten().collect());
    }
    found
}

/// Whether the loader would take this shape.
pub(super) fn is_allowed(signature: &Signature, shape: &[i64], lengths: &[SymbolId]) -> bool {
    let mut sizes = sizes(shape, lengths);
    let mut conditions = signature.requirements.iter().map(|requirement| requirement.condition);
    conditions.all(|id| {
        sizes.evaluate(&signature.expressions, id).map_or(!lengths.is_empty(), |holds| holds != 0)
    })
}

/// A state's lengths change at every run, so no kernel is listed for them.
fn sizes(shape: &[i64], lengths: &[SymbolId]) -> Sizes {
    let mut sizes = Sizes::new(shape);
    lengths.iter().for_each(|&length| sizes.set(length, None));
    sizes
}
