//! A Boolean mask of attention, packed into words so that a kernel loads one for many keys.

use crate::backend::epilogue::{self, find_unguarded};
use crate::backend::{Lowering, Result, generic};
use crate::emit::Kernel;
use crate::graph::{Binary, ElementType, Reduction, Scalar, ScalarKind, Size};
use crate::schedule::{Definition, Fill, View};

const WORD_BITS: usize = 32;

/// Generates `score`, which takes a bit for its Boolean part, and `mask_word(batch, query, word)`,
/// which has those bits for 32 keys. They are packed once for all layers and heads.
pub fn generate_masked_score(
    lowering: &mut Lowering,
    kernel: &mut Kernel,
    scores: &Definition,
) -> Result<()> {
    let mask = mask_of(scores);
    let words = mask.as_ref().map(|mask| packed(lowering, mask)).transpose()?;
    let mut shape = scores.shape();
    let last = shape.len() - 1;
    shape[last] = shape[last].ceiling_divide(WORD_BITS);
    let (indices, at) = epilogue::place_among_scores(kernel.bindings(), &shape);
    let word = match words {
        Some(words) => kernel.bindings().load(&words.buffer, words.offset_at(&at)),
        None => Scalar::integer(ElementType::U32, 0),
    };
    kernel.function("mask_word", &indices.each_ref(), &[], &word);
    // A score is scaled and masked in one instruction.
    let fuses_products = std::mem::replace(&mut kernel.parameters.fuses_products, true);
    epilogue::generate_score(kernel, scores, Some(mask.as_ref()));
    kernel.parameters.fuses_products = fuses_products;
    Ok(())
}

/// The outermost Boolean part of the scores that loads something for each key.
fn mask_of(scores: &Definition) -> Option<Definition> {
    let key = scores.axes.last()?;
    let body = find_unguarded(&scores.body, |part| {
        let has = |wanted: fn(&ScalarKind) -> bool| part.walk().iter().any(|it| wanted(it.kind()));
        part.element() == ElementType::Bool
            && part.depends_on(key)
            && !has(|kind| matches!(kind, ScalarKind::LoadResult { .. }))
            && has(|kind| matches!(kind, ScalarKind::Load { .. }))
    })?;
    Some(Definition { body, ..scores.clone() })
}

/// Launches the kernel that packs a mask, unless an earlier dispatch has.
fn packed(lowering: &mut Lowering, mask: &Definition) -> Result<View> {
    let (key, outer) = mask.axes.split_last().expect("scores have axes");
    let keys = key.extent();
    let shape = [&mask.varying_shape()[..outer.len()], &[keys.ceiling_divide(WORD_BITS)]].concat();
    let buffer = lowering.shared(&(mask.identity(), keys), |lowering| {
        let words = Definition::new(&shape, |bindings, at| {
            let bit = bindings.index(WORD_BITS);
            let key = (&at[outer.len()] * WORD_BITS + &bit).minimum(keys - 1);
            let is_set = mask.at(bindings, &[&at[..outer.len()], &[key]].concat());
            let shift = Scalar::size(&bit).cast(ElementType::U32);
            let bits = is_set.cast(ElementType::U32).binary(Binary::ShiftLeft, &shift);
            bits.reduce(Reduction::Sum, &bit)
        });
        let buffer = lowering.temporary(ElementType::U32, Size::product(&shape))?;
        let fill = Fill::row_major(words, buffer.clone());
        lowering.launch(vec![generic::fills(lowering.chip, "mask", &[fill])]).map(|()| buffer)
    })?;
    Ok(View::row_major(buffer, &shape))
}
