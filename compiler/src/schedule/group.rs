//! On a GPU, a small map takes little longer than its launch. So neighbours that do not read each
//! other share one, as when a decoder turns its queries and appends to its two caches.

use super::{Lowering, Result, View};
use crate::backend::generic;
use crate::graph::{Node, ScalarKind, Value};

const MOST_MAPS: usize = 4;
/// Larger maps gain nothing, and would keep each other's buffers alive.
const MOST_ELEMENTS: usize = 1 << 18;
/// Bounds the parameters of the shared kernel.
const MOST_BUFFERS: usize = 16;

/// A root that has its buffer, and waits for its launch.
struct Waiting {
    value: Value,
    view: View,
    order: Vec<usize>,
}

impl Lowering<'_> {
    /// Adds the steps of some nodes.
    pub(super) fn nodes<'n>(&self, nodes: impl IntoIterator<Item = &'n Node>) -> Result<()> {
        let mut group = Vec::new();
        for node in nodes {
            let value = node.operation.has_definition().then(|| node.result(0));
            match value {
                Some(value) if !self.plan.is_root(&value) => {}
                Some(value) if self.may_share_launch(&value) => self.join(&mut group, value)?,
                _ => {
                    self.launch_group(&mut group)?;
                    self.node(node)?;
                }
            }
        }
        self.launch_group(&mut group)
    }

    fn may_share_launch(&self, value: &Value) -> bool {
        self.backend.gpu().is_some()
            && self.plan.contraction_of(value).is_none()
            && value.count().as_usize().is_none_or(|count| (1..=MOST_ELEMENTS).contains(&count))
    }

    fn join(&self, group: &mut Vec<Waiting>, value: Value) -> Result<()> {
        // Only inlining the value shows what its kernel reads.
        let mut trial = self.kernel("map");
        let element = trial.element(&value, &View::axes(value.shape()).1);
        let has_loop =
            element.walk().iter().any(|it| matches!(it.kind(), ScalarKind::Reduce { .. }));
        let is_simple = !has_loop && trial.buffers.len() <= MOST_BUFFERS;
        let reads_group = group.iter().any(|waiting| trial.buffers.contains(&waiting.view.buffer));
        if !is_simple || reads_group || group.len() == MOST_MAPS {
            self.launch_group(group)?;
        }
        let order = self.plan.order(&value);
        let view = View::dense(self.buffer_for(&value), value.shape(), &order);
        group.push(Waiting { value: value.clone(), view: view.clone(), order });
        if !is_simple {
            self.launch_group(group)?;
        }
        self.set_place(&value, view);
        Ok(())
    }

    fn launch_group(&self, group: &mut Vec<Waiting>) -> Result<()> {
        let (group, Some(gpu)) = (std::mem::take(group), self.backend.gpu()) else { return Ok(()) };
        let Some(first) = group.first() else { return Ok(()) };
        self.state.borrow_mut().origin = first.value.node().origin.clone();
        // With a place, a value would be loaded and not computed.
        for Waiting { value, .. } in &group {
            self.state.borrow_mut().places.remove(value);
        }
        if group.len() == 1 {
            self.compute(&first.value, &first.view, &first.order)?;
        } else {
            let mut kernel = self.kernel("map");
            let stores = group.iter().map(|it| kernel.store_of(&it.value, &it.view, &it.order));
            let stores = stores.collect();
            self.launch(vec![generic::maps(gpu, kernel, stores)])?;
        }
        group.into_iter().for_each(|waiting| self.set_place(&waiting.value, waiting.view));
        Ok(())
    }
}
