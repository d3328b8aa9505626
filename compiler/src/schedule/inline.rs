//! Fusion: a value without a buffer is replaced by its definition wherever a kernel reads it.

use super::view::{permuted, unpermuted};
use super::{Kernel, Lowering, Result, View};
use crate::emit::Store;
use crate::graph::{
    Element, ElementType, Index, Node, Number, Operands, Operation, Program, Scalar, ScalarKind,
    Size, Statement, Substitution, Tensor, Value, interpret,
};

/// How generated code gets at a constant.
pub(super) enum StoredConstant {
    Literal(Number),
    Weight(View),
}

/// Weights with fewer elements keep their precision under `--fp16`.
const LEAST_NARROWED: usize = 1 << 16;

impl Kernel<'_> {
    /// One element of a value of the graph, as an expression over this kernel's buffers.
    pub fn element(&mut self, value: &Value, at: &[Size]) -> Scalar {
        if let Some((_, scalar)) = self.accumulator.as_ref().filter(|(product, _)| product == value)
        {
            return scalar.clone();
        }
        let key = (value.clone(), at.to_vec());
        if let Some(known) = self.elements.get(&key) {
            return known.clone();
        }
        let place = self.lowering.state().places.get(value).cloned();
        let stored = match place {
            Some(view) => Some(Ok(StoredConstant::Weight(view))),
            // Folding a broadcast would only store the same numbers many times.
            None if value.is_constant() && !matches!(value.operation(), Operation::Broadcast) => {
                Some(self.lowering.stored_constant(value))
            }
            None => None,
        };
        let element = match stored {
            Some(Ok(StoredConstant::Literal(number))) => number.into(),
            Some(Ok(StoredConstant::Weight(view))) => self.load(&view.buffer, view.offset(at)),
            Some(Err(failure)) => {
                self.failure.get_or_insert(failure);
                Scalar::integer(value.element(), 0)
            }
            None => {
                self.origins.insert(value.node().id, value.node().origin.clone());
                value.node().element(at, &mut self.operands(value.node()))
            }
        };
        self.elements.insert(key, element.clone());
        element
    }

    /// The domain and the store that fill `view`, which is dense in `order`.
    pub(super) fn store_of(
        &mut self,
        value: &Value,
        view: &View,
        order: &[usize],
    ) -> (Vec<Index>, Store) {
        let domain: Vec<_> =
            permuted(value.shape(), order).into_iter().map(|size| self.index(size)).collect();
        let at = unpermuted(&domain.iter().map(Size::from).collect::<Vec<_>>(), order);
        let element = self.element(value, &at);
        (domain, self.store(&view.buffer, view.offset(&at), element))
    }

    /// The operands of a node, as this kernel computes them.
    pub fn operands<'s>(&'s mut self, node: &'s Node) -> impl Operands {
        struct Inliner<'s, 'k>(&'s mut Kernel<'k>, &'s Node);
        impl Operands for Inliner<'_, '_> {
            fn load(&mut self, operand: usize, indices: Vec<Size>) -> Scalar {
                self.0.element(&self.1.operands[operand], &indices)
            }
            fn index(&mut self, extent: Size) -> Index {
                self.0.index(extent)
            }
        }
        Inliner(self, node)
    }

    pub(super) fn program(
        &mut self,
        node: &Node,
        program: &Program,
    ) -> (Vec<Index>, Vec<Statement>) {
        let domain: Vec<Index> =
            program.domain.iter().map(|index| self.index(index.extent())).collect();
        let at: Vec<Size> = domain.iter().map(Size::from).collect();
        let body = Substitution::new(&mut self.operands(node), &program.domain, &at)
            .statements(&program.body);
        (domain, body)
    }

    pub(super) fn view(mut self, value: &Value) -> Result<Option<View>> {
        let element = self.element(value, &View::axes(value.shape()).1);
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        Ok(match element.kind() {
            ScalarKind::Load { operand, indices } if element.children().is_empty() => {
                Some(View::new(self.buffers[*operand].clone(), value.shape(), indices[0].clone()))
            }
            _ => None,
        })
    }
}

impl Lowering<'_> {
    pub(super) fn store_constant(&self, value: &Value) -> Result<StoredConstant> {
        let mut tensor = interpret::constant(value)?;
        match tensor.count() {
            0 => return Ok(StoredConstant::Literal(Number::from_i64(value.element(), 0))),
            1 if is_round(tensor.get(0)) => return Ok(StoredConstant::Literal(tensor.get(0))),
            _ => {}
        }
        if let Some(narrow) = self.settings.precision.narrow()
            && tensor.count() >= LEAST_NARROWED
            && let Some(narrowed) = narrowed(&tensor, narrow)
        {
            tensor = narrowed;
        }
        let view = View::row_major(self.weight(tensor.element(), tensor.data())?, value.shape());
        self.set_place(value, view.clone());
        Ok(StoredConstant::Weight(view))
    }
}

/// Whether a number is likely part of the architecture rather than learnt. Learnt ones, such as
/// the scales of quantisation, stay out of the source so that layers share their kernels.
fn is_round(number: Number) -> bool {
    match number.element() {
        ElementType::U8 | ElementType::I8 => number.is_zero(),
        element if element.is_float() => {
            number.to_f64().to_bits().trailing_zeros() >= 44 || number.to_f64().abs() >= 1e30
        }
        _ => true,
    }
}

/// A float32 tensor in a half type, unless a finite element would overflow it.
fn narrowed(tensor: &Tensor, to: ElementType) -> Option<Tensor> {
    if tensor.element() != ElementType::F32 {
        return None;
    }
    let largest =
        if to == ElementType::F16 { half::f16::MAX.to_f32() } else { half::bf16::MAX.to_f32() };
    let mut bytes = Vec::with_capacity(2 * tensor.count());
    for element in tensor.data().as_chunks().0 {
        let element = f32::from_le_bytes(*element);
        if element.is_finite() && element.abs() > largest {
            return None;
        }
        bytes.extend_from_slice(&match to {
            ElementType::F16 => half::f16::from_f32(element).to_le_bytes(),
            _ => half::bf16::from_f32(element).to_le_bytes(),
        });
    }
    Some(Tensor::new(to, tensor.shape().to_vec(), bytes))
}
