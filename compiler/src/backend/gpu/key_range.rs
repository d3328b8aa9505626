//! How far each query's mask lets it look, so that attention can skip the other keys.

use crate::backend::{Lowering, Result, Variant, generic};
use crate::emit::template;
use crate::graph::{Binary, ElementType, Function, Reduction, Scalar, ScalarKind, Size};
use crate::schedule::{Contraction, Definition, Fill, View};

/// With no more keys than this, finding the visible ones takes longer than skipping the rest saves.
const MOST_UNSKIPPED_KEYS: usize = 512;
/// Floats as low as this swallow any product, and have no weight beside a higher one.
const HIDING_PENALTY: f64 = -1e30;

template! {
    pub struct KeyRanges for "gpu/key_range.h" {
        /// `[batch, query, side]`, if there is a mask.
        reach: Option<View>,
        is_reach_known: Size,
    }
}

impl KeyRanges {
    /// Launches the kernel that finds them, unless an earlier dispatch has.
    pub fn find(lowering: &mut Lowering, contraction: &Contraction) -> Result<Self> {
        let penalty = shared_penalty(contraction.scores());
        let (key, outer) = penalty.axes.split_last().expect("scores have axes");
        let keys = key.extent();
        let is_known = Size::from(MOST_UNSKIPPED_KEYS).less(keys) * keys.less(1usize << 31);
        if is_known.is(0) || !penalty.body.depends_on(key) {
            return Ok(Self { reach: None, is_reach_known: 0.into() });
        }

        let shape = [&penalty.varying_shape()[..outer.len()], &[2.into()]].concat();
        let buffer = lowering.shared(&("reach", penalty.identity(), keys), |lowering| {
            let reach = Definition::new(&shape, |bindings, at| {
                let (side, query) = at.split_last().expect("there are two sides");
                let key = bindings.index(keys);
                let limit = Scalar::float(ElementType::F32, HIDING_PENALTY);
                let place = [query, &[(&key).into()]].concat();
                let is_hidden = penalty.at(bindings, &place).binary(Binary::LessOrEqual, &limit);
                let count = side.select(Size::from(&key) + 1, keys - &key);
                let [none, count] =
                    [0.into(), count].map(|it| Scalar::typed_size(ElementType::I32, it));
                is_hidden.select(&none, &count).reduce(Reduction::Maximum, &key)
            });
            let buffer = lowering.temporary(ElementType::I32, Size::product(&shape) * &is_known)?;
            let fill = Fill::row_major(reach, buffer.clone());
            let variant = generic::fills(lowering.chip, "reach", &[fill]);
            lowering.launch(vec![Variant { guard: is_known.clone(), ..variant }]).map(|()| buffer)
        })?;

        let table = View::row_major(buffer.clone(), &shape);
        let scores = penalty.shape();
        let [batch @ .., queries, _] = &scores[..] else { unreachable!("scores have two axes") };
        let reach = View::new(buffer, &[Size::product(batch), queries.clone(), 2.into()], |at| {
            table.offset_at(&[&at[0].unflatten(batch), &at[1..]].concat())
        });
        Ok(Self { reach: Some(reach), is_reach_known: is_known })
    }
}

/// What the scores add to their products or put in their place, as far as all heads share it. The
/// rest would take as long to search as attention itself does.
fn shared_penalty(scores: Definition) -> Definition {
    let head = scores.axes.len().checked_sub(3).map(|axis| &scores.axes[axis]);
    let is_shared = |part: &Scalar| {
        let is_product = |it: &&Scalar| matches!(it.kind(), ScalarKind::LoadResult { .. });
        !part.walk().iter().any(is_product) && !head.is_some_and(|head| part.depends_on(head))
    };
    Definition { body: penalty(&scores.body, &is_shared), ..scores.clone() }
}

fn penalty(score: &Scalar, is_shared: &dyn Fn(&Scalar) -> bool) -> Scalar {
    let of = |part: &Scalar| penalty(part, is_shared);
    let is_positive = |part: &Scalar| part.as_constant().is_some_and(|it| it.to_f64() > 0.0);
    match score.kind() {
        _ if score.element() != ElementType::F32 => Scalar::float(ElementType::F32, 0.0),
        _ if is_shared(score) => score.clone(),
        ScalarKind::Apply(Function::Cast(_), parts) => of(&parts[0]),
        ScalarKind::Apply(Function::Binary(Binary::Add), parts) => of(&parts[0]) + of(&parts[1]),
        ScalarKind::Apply(Function::Binary(Binary::Multiply), parts) if is_positive(&parts[1]) => {
            of(&parts[0]) * parts[1].clone()
        }
        ScalarKind::Apply(Function::Select, parts) if is_shared(&parts[0]) => {
            parts[0].select(&of(&parts[1]), &of(&parts[2]))
        }
        _ => Scalar::float(ElementType::F32, 0.0),
    }
}
