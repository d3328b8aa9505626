//! A norm whose result is also wanted as codes stores both, while it has each element at hand.

use super::{Bindings, Definition, Dispatch, Fill, Step, Work};
use crate::graph::{Closures, Element, Scalar, Size, Substitution};
use std::cell::RefCell;

pub(super) fn join_followers(steps: Vec<Step>) -> Vec<Step> {
    let mut joined = Vec::new();
    for mut step in steps {
        if let [.., earlier, Step::Allocate(_)] = &mut joined[..]
            && let Some((leader, follower)) = only_fill(earlier).zip(only_fill(&mut step))
            && let Some(definition) = following(leader, follower)
        {
            leader.follower = Some((definition, follower.buffer().clone()));
            // The follower's buffer is allocated ahead of both.
            let last = joined.len() - 1;
            joined.swap(last - 1, last);
        } else {
            joined.push(step);
        }
    }
    joined
}

fn only_fill(step: &mut Step) -> Option<&mut Fill> {
    let Step::Dispatch(Dispatch { work: Work::Fills(fills), .. }) = step else { return None };
    let [fill] = &mut fills[..] else { return None };
    Some(fill)
}

/// The second fill in terms of the first one's element, if it needs only that and weights.
fn following(leader: &Fill, follower: &Fill) -> Option<Definition> {
    let Definition { bindings: old, axes, body } = &follower.definition;
    let suits = leader.definition.body.has_reduction()
        && leader.follower.is_none()
        && follower.buffer().element.width() == 1
        && !follower.definition.body.has_reduction()
        && (leader.definition.shape(), &leader.order)
            == (follower.definition.shape(), &follower.order)
        && leader.is_dense()
        && follower.is_dense();
    let mut is_local = true;
    let definition = suits.then(|| {
        Definition::new(&follower.definition.shape(), |bindings: &mut Bindings, at| {
            bindings.origins = old.origins.clone();
            let bindings = RefCell::new(bindings);
            let load = |slot: usize, offset: Vec<Size>| {
                let buffer = &old.buffers[slot];
                if buffer.id == leader.buffer().id && offset[0] == leader.destination.offset_at(at)
                {
                    return Scalar::load_result(0, buffer.element, at.to_vec());
                }
                is_local &= buffer.is_weight();
                bindings.borrow_mut().load(buffer, offset[0].clone())
            };
            let index = |extent| bindings.borrow_mut().index(extent);
            Substitution::new(&mut Closures { load, index }, axes, at).scalar(body)
        })
    });
    definition.filter(|_| is_local)
}
