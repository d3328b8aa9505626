//! Tensors that are given by an expression over buffers. This is what fusion produces, and a
//! kernel evaluates one at whichever indices its loops have.

use super::{Buffer, View, positions};
use crate::graph::{ElementType, Index, Operands, Scalar, ScalarKind, Size, Substitution};
use std::collections::BTreeMap;
use std::sync::Arc;

/// What the loads and loop variables of some expressions stand for.
#[derive(Clone, Default)]
pub struct Bindings {
    /// A `Load` names a *slot*, a position in this list, and has one index: the offset.
    pub buffers: Vec<Buffer>,
    /// The model's nodes that were fused into the expressions, in the order of the graph.
    pub origins: BTreeMap<u32, Arc<str>>,
    index_count: u32,
}

/// One element of a tensor. In an epilogue, a `LoadResult` stands for the contraction's sum.
#[derive(Clone)]
pub struct Definition {
    pub bindings: Bindings,
    pub axes: Vec<Index>,
    pub body: Scalar,
}

/// Gives the contraction's sum at some indices.
type Sums<'a> = &'a dyn Fn(&mut Bindings, Vec<Size>) -> Scalar;

impl Bindings {
    /// A new loop variable.
    pub fn index(&mut self, extent: impl Into<Size>) -> Index {
        self.index_count += 1;
        Index::new(self.index_count - 1, extent.into())
    }

    pub fn indices(&mut self, shape: &[Size]) -> Vec<Index> {
        shape.iter().map(|extent| self.index(extent)).collect()
    }

    /// A scalar that changes with `indices`, and whose value a template supplies.
    pub fn placeholder(&mut self, element: ElementType, indices: &[&Index]) -> Scalar {
        let unique = self.index(0).id() as usize;
        Scalar::load_result(unique, element, indices.iter().map(|&index| index.into()).collect())
    }

    pub fn slot(&mut self, buffer: &Buffer) -> usize {
        self.buffers.iter().position(|other| other.id == buffer.id).unwrap_or_else(|| {
            self.buffers.push(buffer.clone());
            self.buffers.len() - 1
        })
    }

    pub fn has(&self, buffer: &Buffer) -> bool {
        self.buffers.iter().any(|other| other.id == buffer.id)
    }

    pub fn load(&mut self, buffer: &Buffer, offset: Size) -> Scalar {
        Scalar::load(self.slot(buffer), buffer.element, vec![offset])
    }

    /// The buffer that a scalar reads, if it is a load.
    pub fn loaded_by(&self, scalar: &Scalar) -> Option<&Buffer> {
        let ScalarKind::Load { operand, .. } = scalar.kind() else { return None };
        Some(&self.buffers[*operand])
    }

    /// What a scalar reads at each place on `axes`, if it is a load.
    pub fn view_of(&self, scalar: &Scalar, axes: Vec<Index>) -> Option<View> {
        let buffer = self.loaded_by(scalar)?.clone();
        Some(View { buffer, axes, offset: scalar.kind().sizes()[0].clone() })
    }
}

impl Definition {
    pub fn new(shape: &[Size], element: impl FnOnce(&mut Bindings, &[Size]) -> Scalar) -> Self {
        let mut bindings = Bindings::default();
        let axes = bindings.indices(shape);
        let body = element(&mut bindings, &positions(&axes));
        Self { bindings, axes, body }
    }

    pub fn shape(&self) -> Vec<Size> {
        self.axes.iter().map(|axis| axis.extent().clone()).collect()
    }

    /// The shape, with 1 on the axes along which the elements stay the same.
    pub fn varying_shape(&self) -> Vec<Size> {
        let extent = |axis: &Index| self.body.depends_on(axis).then(|| axis.extent().clone());
        self.axes.iter().map(|axis| extent(axis).unwrap_or(1.into())).collect()
    }

    /// What tells this definition from others on the same axes.
    pub fn identity(&self) -> (&Scalar, Vec<u32>) {
        let loaded = self.body.walk().into_iter().filter_map(|part| self.bindings.loaded_by(part));
        (&self.body, loaded.map(|buffer| buffer.id).collect())
    }

    /// Where the elements already are, if there is nothing to compute.
    pub fn view(&self) -> Option<View> {
        self.bindings
            .view_of(&self.body, self.axes.clone())
            .filter(|_| self.body.children().is_empty())
    }

    /// The element at `at`, in terms of other bindings.
    pub fn at(&self, bindings: &mut Bindings, at: &[Size]) -> Scalar {
        self.with_sums(bindings, at, &|_, _| unreachable!("only an epilogue has sums"))
    }

    pub fn with_sums(&self, bindings: &mut Bindings, at: &[Size], sums: Sums) -> Scalar {
        bindings.origins.extend(self.bindings.origins.clone());
        let mut rebinding = Rebinding { from: &self.bindings, to: bindings, sums };
        Substitution::new(&mut rebinding, &self.axes, at).scalar(&self.body)
    }
}

struct Rebinding<'a> {
    from: &'a Bindings,
    to: &'a mut Bindings,
    sums: Sums<'a>,
}

impl Operands for Rebinding<'_> {
    fn load(&mut self, slot: usize, mut offset: Vec<Size>) -> Scalar {
        self.to.load(&self.from.buffers[slot], offset.remove(0))
    }

    fn load_result(&mut self, _: usize, _: ElementType, at: Vec<Size>) -> Scalar {
        (self.sums)(self.to, at)
    }

    fn index(&mut self, extent: Size) -> Index {
        self.to.index(extent)
    }
}
