//! Evaluating expressions for a *vector*: several adjacent elements at once.
//!
//! The innermost loop is always the one over a vector, with no loop or branch inside it, so that a
//! C compiler vectorises it. On a GPU it is unrolled, and aligned loads and stores become packets.

use super::Writer;
use super::function::{decoded, encoded, literal, scalar_type, stored_type};
use crate::graph::{Function, Index, Scalar, ScalarKind, Size};
use std::collections::HashSet;

pub struct Vector {
    /// Its extent, the width, is the most elements that there can be, and is constant.
    pub index: Index,
    /// How many there are. On a GPU it is always the most.
    pub count: String,
}

#[derive(Clone)]
pub struct Store {
    /// The position among the kernel's buffers.
    pub slot: usize,
    pub offset: Size,
    pub value: Scalar,
    /// Another slot, and what it gets at the same offset.
    pub follower: Option<(usize, Scalar)>,
}

impl Store {
    /// One for each slot.
    fn separated(&self) -> impl Iterator<Item = Self> {
        let stores = [(self.slot, self.value.clone())].into_iter().chain(self.follower.clone());
        stores.map(|(slot, value)| Self { slot, value, follower: None, ..self.clone() })
    }

    /// The value, and that of the follower.
    pub fn values(&self) -> impl Iterator<Item = &Scalar> {
        [&self.value].into_iter().chain(self.follower.iter().map(|(_, value)| value))
    }
}

impl Vector {
    pub fn full(index: Index) -> Self {
        Self { count: index.extent().to_string(), index }
    }

    pub fn width(&self) -> usize {
        self.index.extent().as_usize().expect("a vector's width is constant")
    }

    /// The current element of an array.
    pub fn of(&self, array: &str) -> String {
        format!("{array}[{}]", Writer::index_name(&self.index))
    }
}

impl Writer<'_> {
    /// Runs `sink` for each element, with the value of `scalar` there.
    pub fn across(&mut self, vector: &Vector, scalar: &Scalar, sink: impl FnOnce(&mut Self, &str)) {
        self.prepare(vector, &[scalar]);
        self.each_element(vector, |this| {
            let value = this.scalar(scalar);
            sink(this, &value);
        });
    }

    pub fn each_element(&mut self, vector: &Vector, body: impl FnOnce(&mut Self)) {
        if self.parameters.on_gpu {
            self.line("UNROLL");
        }
        let outer = self.vector_index.replace(vector.index.clone());
        self.repeat_between(&vector.index, "0", &vector.count, "1", body);
        self.vector_index = outer;
    }

    /// Keeps a C compiler from turning the enclosing branch into masks; common.h says why.
    pub(super) fn keep_branch(&mut self) {
        if !self.parameters.on_gpu {
            self.line("KEEP_BRANCH;");
        }
    }

    /// Whether each load in one side of a guard takes adjacent elements of the current vector.
    pub(super) fn is_safe_to_mask(&self, side: &Scalar) -> bool {
        // Shorter loops are unrolled, and then the loop around them is the one that is vectorised.
        let index = self.vector_index.as_ref().filter(|index| !index.extent().at_most(16));
        side.walk().into_iter().all(|scalar| match scalar.kind() {
            ScalarKind::Load { indices, .. } => index
                .and_then(|index| indices[0].linear_in(index))
                .is_some_and(|(_, stride)| stride.is(1)),
            ScalarKind::LoadResult { .. } | ScalarKind::Reduce { .. } => false,
            _ => true,
        })
    }

    /// Evaluates all that does not belong in the loop over the vector.
    pub fn prepare(&mut self, vector: &Vector, scalars: &[&Scalar]) {
        self.hoist(scalars, &[&vector.index]);
        let mut seen = HashSet::new();
        scalars.iter().for_each(|scalar| self.stage(vector, scalar, &mut seen));
    }

    /// Declares an array with `value` in each element.
    pub fn array(&mut self, vector: &Vector, kind: &str, value: Option<&str>) -> String {
        let array = self.fresh_name();
        self.line(format!("{kind} {array}[{}];", vector.width()));
        if let Some(value) = value {
            self.each_element(vector, |this| {
                this.line(format!("{} = {value};", vector.of(&array)))
            });
        }
        array
    }

    /// Computes into arrays the loops, branches and packets that all elements go through together.
    fn stage<'s>(&mut self, vector: &Vector, scalar: &'s Scalar, seen: &mut HashSet<&'s Scalar>) {
        if !scalar.depends_on(&vector.index) || self.known(scalar).is_some() || !seen.insert(scalar)
        {
            return;
        }
        let kind = scalar_type(scalar.element());
        match scalar.kind() {
            ScalarKind::Reduce { reduction, index, body }
                if !index.extent().depends_on(&vector.index) =>
            {
                self.hoist(&[body], &[index, &vector.index]);
                self.prepare(vector, &body.reductions_without(index));
                let identity = literal(reduction.identity(body.element()));
                let total = vector.of(&self.array(vector, kind, Some(&identity)));
                if self.parameters.on_gpu
                    && index.extent().as_usize().is_some_and(|count| count <= 4)
                {
                    self.line("UNROLL");
                }
                let mut lookups = Vec::new();
                index.extent().collect_data(&mut lookups);
                self.repeat(index, |this| {
                    // gcc would join two rounds over a table, and then fail to vectorise them.
                    if !lookups.is_empty() {
                        this.keep_branch();
                    }
                    this.across(vector, body, |this, value| {
                        this.accumulate(*reduction, body, &total, value);
                    });
                });
                self.bind(scalar, total);
            }
            ScalarKind::Guard { condition, then, otherwise }
                if !condition.depends_on(&vector.index) =>
            {
                let condition = self.scalar(condition);
                let chosen = vector.of(&self.array(vector, kind, None));
                self.branch(&condition, [then, otherwise], |this, side| {
                    this.keep_branch();
                    this.across(vector, side, |this, it| this.line(format!("{chosen} = {it};")));
                });
                self.bind(scalar, chosen);
            }
            ScalarKind::Guard { condition, .. } => self.stage(vector, condition, seen),
            ScalarKind::Reduce { .. } => {}
            ScalarKind::Load { operand, indices }
                if let Some((packet, address)) = self.packet(vector, *operand, &indices[0]) =>
            {
                let packet = format!("const {packet}");
                let name = self.declare(&packet, format!("*({packet} *){address}"));
                let element = self.parameters.element(*operand);
                self.bind(scalar, decoded(element, &vector.of(&format!("{name}.at"))));
            }
            _ => scalar.children().into_iter().for_each(|child| self.stage(vector, child, seen)),
        }
    }

    /// The type and address of one access that covers the vector, if it is sure to be aligned.
    fn packet(&mut self, vector: &Vector, slot: usize, offset: &Size) -> Option<(String, String)> {
        let (base, stride) = offset.linear_in(&vector.index)?;
        let count = vector.width();
        if !(self.parameters.on_gpu
            && stride.is(1)
            && count.is_power_of_two()
            && base.is_multiple_of(count))
        {
            return None;
        }
        let element = stored_type(self.parameters.element(slot));
        Some((
            format!("Packet<{element}, {count}>"),
            format!("(buffer_{slot} + {})", self.offset(&base)),
        ))
    }

    /// Stores a value for each element.
    pub fn store_across(&mut self, vector: &Vector, store: &Store) {
        if store.follower.is_some() {
            self.prepare(vector, &Vec::from_iter(store.values()));
            return store.separated().for_each(|store| self.store_across(vector, &store));
        }
        let value = self.unrounded(store);
        let Some((packet, address)) = self.packet(vector, store.slot, &store.offset) else {
            return self.across(vector, value, |this, _| this.store(store));
        };
        let name = self.fresh_name();
        let element = self.parameters.element(store.slot);
        self.line(format!("{packet} {name};"));
        let place = vector.of(&format!("{name}.at"));
        self.across(vector, value, |this, value| {
            this.line(format!("{place} = {};", encoded(element, value)));
        });
        self.line(format!("*({packet} *){address} = {name};"));
    }

    pub fn store(&mut self, store: &Store) {
        if store.follower.is_some() {
            return store.separated().for_each(|store| self.store(&store));
        }
        let element = self.parameters.element(store.slot);
        let value = self.scalar(self.unrounded(store));
        let offset = self.offset(&store.offset);
        self.line(format!("buffer_{}[{offset}] = {};", store.slot, encoded(element, &value)));
    }

    /// The value without a last cast that storing does anyway.
    pub fn unrounded<'s>(&self, store: &'s Store) -> &'s Scalar {
        match store.value.kind() {
            ScalarKind::Apply(Function::Cast(to), operands)
                if *to == self.parameters.element(store.slot)
                    && operands[0].element() == store.value.element() =>
            {
                &operands[0]
            }
            _ => &store.value,
        }
    }
}
