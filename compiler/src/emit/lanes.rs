//! Evaluating expressions for several adjacent elements at once.
//!
//! The innermost loop is always the one over lanes, with no loop or branch inside it, so that a C
//! compiler vectorises it. On a GPU it is unrolled, and aligned loads and stores become packets.

use super::Writer;
use super::function::{decoded, encoded, literal, scalar_type, stored_type};
use crate::graph::{Function, Index, Scalar, ScalarKind, Size};
use std::collections::HashSet;

pub struct Lanes {
    /// Its extent is the most lanes that there can be, and is constant.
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
}

impl Lanes {
    pub fn full(index: Index) -> Self {
        Self { count: index.extent().to_string(), index }
    }

    pub fn capacity(&self) -> usize {
        self.index.extent().as_usize().expect("the number of lanes is constant")
    }

    /// This lane's element of an array.
    pub fn of(&self, array: &str) -> String {
        format!("{array}[{}]", Writer::index_name(&self.index))
    }
}

impl Writer<'_> {
    /// Runs `sink` for each lane, with the values of `scalars` there.
    pub fn across(
        &mut self,
        lanes: &Lanes,
        scalars: &[&Scalar],
        sink: impl FnOnce(&mut Self, &[String]),
    ) {
        self.prepare(lanes, scalars);
        self.each_lane(lanes, |this| {
            let values: Vec<String> = scalars.iter().map(|scalar| this.scalar(scalar)).collect();
            sink(this, &values);
        });
    }

    pub fn each_lane(&mut self, lanes: &Lanes, body: impl FnOnce(&mut Self)) {
        if self.parameters.on_gpu {
            self.line("UNROLL");
        }
        let outer = self.lane.replace(lanes.index.clone());
        self.repeat_between(&lanes.index, "0", &lanes.count, "1", body);
        self.lane = outer;
    }

    /// Keeps a C compiler from turning the enclosing branch into masks; common.h says why.
    pub(super) fn keep_branch(&mut self) {
        if !self.parameters.on_gpu {
            self.line("KEEP_BRANCH;");
        }
    }

    /// Whether each load in one side of a guard is a whole vector of the loop over lanes.
    pub(super) fn is_safe_to_mask(&self, side: &Scalar) -> bool {
        // Shorter loops are unrolled, and then the loop around them is the one that is vectorised.
        let lane = self.lane.as_ref().filter(|lane| !lane.extent().at_most(16));
        side.walk().into_iter().all(|scalar| match scalar.kind() {
            ScalarKind::Load { indices, .. } => lane
                .and_then(|lane| indices[0].linear_in(lane))
                .is_some_and(|(_, stride)| stride.is(1)),
            ScalarKind::LoadResult { .. } | ScalarKind::Reduce { .. } => false,
            _ => true,
        })
    }

    /// Evaluates all that does not belong in the loop over lanes.
    pub fn prepare(&mut self, lanes: &Lanes, scalars: &[&Scalar]) {
        self.hoist(scalars, &[&lanes.index]);
        let mut seen = HashSet::new();
        scalars.iter().for_each(|scalar| self.stage(lanes, scalar, &mut seen));
    }

    /// Declares an array with `value` in each lane.
    pub fn lane_array(&mut self, lanes: &Lanes, kind: &str, value: Option<&str>) -> String {
        let array = self.fresh_name();
        self.line(format!("{kind} {array}[{}];", lanes.capacity()));
        if let Some(value) = value {
            self.each_lane(lanes, |this| this.line(format!("{} = {value};", lanes.of(&array))));
        }
        array
    }

    /// Computes into arrays the loops, branches and packets that all lanes go through together.
    fn stage<'s>(&mut self, lanes: &Lanes, scalar: &'s Scalar, seen: &mut HashSet<&'s Scalar>) {
        if !scalar.depends_on(&lanes.index) || self.known(scalar).is_some() || !seen.insert(scalar)
        {
            return;
        }
        let kind = scalar_type(scalar.element());
        match scalar.kind() {
            ScalarKind::Reduce { reduction, index, body }
                if !index.extent().depends_on(&lanes.index) =>
            {
                self.hoist(&[body], &[index, &lanes.index]);
                let identity = literal(reduction.identity(body.element()));
                let total = lanes.of(&self.lane_array(lanes, kind, Some(&identity)));
                if self.parameters.on_gpu
                    && index.extent().as_usize().is_some_and(|count| count <= 4)
                {
                    self.line("UNROLL");
                }
                self.repeat(index, |this| {
                    this.across(lanes, &[body], |this, value| {
                        this.accumulate(*reduction, body, &total, &value[0]);
                    });
                });
                self.bind(scalar, total);
            }
            ScalarKind::Guard { condition, then, otherwise }
                if !condition.depends_on(&lanes.index) =>
            {
                let condition = self.scalar(condition);
                let chosen = lanes.of(&self.lane_array(lanes, kind, None));
                for (opening, side) in
                    [(format!("if ({condition})"), then), ("else".into(), otherwise)]
                {
                    self.block(opening, |this| {
                        this.keep_branch();
                        this.across(lanes, &[side], |this, value| {
                            this.line(format!("{chosen} = {};", value[0]));
                        });
                    });
                }
                self.bind(scalar, chosen);
            }
            ScalarKind::Guard { condition, .. } => self.stage(lanes, condition, seen),
            ScalarKind::Reduce { .. } => {}
            ScalarKind::Load { operand, indices } => {
                match self.packet(lanes, *operand, &indices[0]) {
                    Some((packet, address)) => {
                        let name = self.declare(
                            &format!("const {packet}"),
                            format!("*(const {packet} *){address}"),
                        );
                        let element = self.parameters.buffers[*operand].element;
                        self.bind(scalar, decoded(element, &lanes.of(&format!("{name}.at"))));
                    }
                    None => scalar
                        .children()
                        .into_iter()
                        .for_each(|child| self.stage(lanes, child, seen)),
                }
            }
            _ => scalar.children().into_iter().for_each(|child| self.stage(lanes, child, seen)),
        }
    }

    /// The type and address of one access that covers all lanes, if it is sure to be aligned.
    fn packet(&mut self, lanes: &Lanes, slot: usize, offset: &Size) -> Option<(String, String)> {
        let (base, stride) = offset.linear_in(&lanes.index)?;
        let count = lanes.capacity();
        if !(self.parameters.on_gpu
            && stride.is(1)
            && count.is_power_of_two()
            && base.is_multiple_of(count))
        {
            return None;
        }
        let element = stored_type(self.parameters.buffers[slot].element);
        Some((
            format!("Packet<{element}, {count}>"),
            format!("(buffer_{slot} + {})", self.size(&base)),
        ))
    }

    /// Stores a value for each lane.
    pub fn store_across(&mut self, lanes: &Lanes, store: &Store) {
        let value = self.unrounded(store);
        let Some((packet, address)) = self.packet(lanes, store.slot, &store.offset) else {
            return self.across(lanes, &[value], |this, _| this.store(store));
        };
        let (name, element) = (self.fresh_name(), self.parameters.buffers[store.slot].element);
        self.line(format!("{packet} {name};"));
        self.across(lanes, &[value], |this, value| {
            this.line(format!(
                "{} = {};",
                lanes.of(&format!("{name}.at")),
                encoded(element, &value[0])
            ));
        });
        self.line(format!("*({packet} *){address} = {name};"));
    }

    pub fn store(&mut self, store: &Store) {
        let element = self.parameters.buffers[store.slot].element;
        let (value, offset) = (self.scalar(self.unrounded(store)), self.size(&store.offset));
        self.line(format!("buffer_{}[{offset}] = {};", store.slot, encoded(element, &value)));
    }

    /// The value without a last cast that storing does anyway.
    pub fn unrounded<'s>(&self, store: &'s Store) -> &'s Scalar {
        match store.value.kind() {
            ScalarKind::Apply(Function::Cast(to), operands)
                if *to == self.parameters.buffers[store.slot].element
                    && operands[0].element() == store.value.element() =>
            {
                &operands[0]
            }
            _ => &store.value,
        }
    }
}
