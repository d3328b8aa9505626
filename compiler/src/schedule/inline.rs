//! Fusion: a value without a buffer is replaced by its definition wherever a dispatch reads it.

use super::storage::Storage;
use super::{Bindings, Buffer, Definition, Packings, Role, View, positions};
use crate::graph::{
    Element, ElementType, Function, GraphError, Index, Node, Number, Operands, Operation, Result,
    Routine, Scalar, Size, Statement, Substitution, Value, interpret,
};
use std::collections::HashMap;

/// Where the values lie that have a buffer so far.
pub(super) struct Places {
    pub storage: Storage,
    pub views: HashMap<Value, View>,
    pub buffer_count: u32,
    pub packings: Packings,
}

struct Inliner<'a> {
    places: &'a mut Places,
    bindings: &'a mut Bindings,
    /// The contraction whose epilogue this is.
    sums: Option<&'a Value>,
    known: HashMap<(Value, Vec<Size>), Scalar>,
    /// Inlining cannot stop half-way, so a failure waits here for its end.
    failure: Option<GraphError>,
}

impl Places {
    pub fn buffer(&mut self, role: Role, element: ElementType, count: Size) -> Buffer {
        self.buffer_count += 1;
        Buffer { id: self.buffer_count - 1, role, element, count }
    }

    fn place_constant(&mut self, value: &Value) {
        let count = self.packings.get(value).map_or(value.count(), |it| it.count().into());
        let buffer = self.buffer(Role::Constant(value.clone()), self.storage.element(value), count);
        let view = match self.packings.get(value) {
            Some(packing) => View::new(buffer, value.shape(), |at| packing.offset(at)),
            None => View::row_major(buffer, value.shape()),
        };
        self.views.insert(value.clone(), view);
    }

    /// The value in terms of the buffers so far, and of the `sums` of a contraction.
    pub fn define(&mut self, value: &Value, sums: Option<&Value>) -> Result<Definition> {
        let mut bindings = Bindings::default();
        let axes = bindings.indices(value.shape());
        let at = positions(&axes);
        let body = self.inline(&mut bindings, sums, |inliner| inliner.element(value, &at))?;
        Ok(Definition { bindings, axes, body })
    }

    /// The routine's statements at a point of `domain`.
    pub fn statements(
        &mut self,
        bindings: &mut Bindings,
        node: &Node,
        routine: &Routine,
        domain: &[Index],
        sums: Option<&Value>,
    ) -> Result<Vec<Statement>> {
        self.inline(bindings, sums, |inliner| {
            Substitution::new(&mut NodeOperands(inliner, node), &routine.domain, &positions(domain))
                .statements(&routine.body)
        })
    }

    fn inline<T>(
        &mut self,
        bindings: &mut Bindings,
        sums: Option<&Value>,
        work: impl FnOnce(&mut Inliner) -> T,
    ) -> Result<T> {
        let mut inliner =
            Inliner { places: self, bindings, sums, known: HashMap::new(), failure: None };
        let result = work(&mut inliner);
        inliner.failure.map_or(Ok(result), Err)
    }
}

impl Inliner<'_> {
    fn element(&mut self, value: &Value, at: &[Size]) -> Scalar {
        let key = (value.clone(), at.to_vec());
        if let Some(known) = self.known.get(&key) {
            return known.clone();
        }
        let element = if self.sums == Some(value) {
            Scalar::load_result(0, value.element(), at.to_vec())
        } else if let Some(view) = self.places.views.get(value) {
            self.bindings.load(&view.buffer, view.offset_at(at))
        } else if value.is_constant() && is_worth_folding(value) {
            self.constant(value, at)
        } else {
            self.bindings.origins.insert(value.node().id, value.node().origin.clone());
            value.node().element(at, &mut NodeOperands(self, value.node()))
        };
        self.known.insert(key, element.clone());
        element
    }

    fn constant(&mut self, value: &Value, at: &[Size]) -> Scalar {
        if value.count().is(0) {
            return Scalar::integer(value.element(), 0);
        } else if value.count().is(1) {
            match interpret::constant(value) {
                Ok(tensor) if is_round(tensor.get(0)) => return tensor.get(0).into(),
                Ok(_) => {}
                Err(failure) => _ = self.failure.get_or_insert(failure),
            }
        }
        self.places.place_constant(value);
        self.element(value, at)
    }
}

struct NodeOperands<'a, 'i>(&'a mut Inliner<'i>, &'a Node);

impl Operands for NodeOperands<'_, '_> {
    fn load(&mut self, operand: usize, at: Vec<Size>) -> Scalar {
        self.0.element(&self.1.operands[operand], &at)
    }

    fn index(&mut self, extent: Size) -> Index {
        self.0.bindings.index(extent)
    }
}

/// Folding a broadcast would only store the same numbers many times, and positions need no table.
fn is_worth_folding(constant: &Value) -> bool {
    match constant.operation() {
        Operation::Broadcast => false,
        Operation::Map(map) => !constant.node().operands.is_empty() || map.body.as_size().is_none(),
        Operation::Elementwise(Function::Cast(ElementType::I32)) => {
            !matches!(constant.operand(0).operation(), Operation::Map(_))
                || is_worth_folding(constant.operand(0))
        }
        _ => true,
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
