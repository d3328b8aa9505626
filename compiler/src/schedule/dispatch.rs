//! The parts of a schedule.

use super::{Bindings, Buffer, Contraction, Definition, Packings, Recurrence, View, row_major};
use crate::graph::{Index, Requirement, Size, Statement, Symbol};
use std::collections::BTreeSet;
use std::sync::Arc;

pub struct Schedule {
    pub body: Body,
    /// Every buffer's id is below this.
    pub buffer_count: u32,
    pub packings: Packings,
}

/// The steps of the whole model, of a branch, or of one iteration of a loop.
#[derive(Default)]
pub struct Body {
    pub steps: Vec<Step>,
    /// The temporaries that it has to release, each after its last use.
    pub owned: BTreeSet<u32>,
    /// What follows all releases: handing over results, and setting sizes.
    pub ending: Vec<Step>,
}

/// All but a dispatch mean what the bundle's steps of the same names do.
pub enum Step {
    Dispatch(Dispatch),
    Allocate(Buffer),
    Move {
        from: Buffer,
        to: Buffer,
    },
    Require(Requirement),
    ReadSizes {
        buffer: Buffer,
        symbols: Vec<Symbol>,
    },
    Assign(Vec<(Symbol, Size)>),
    If {
        condition: Size,
        then: Body,
        otherwise: Body,
    },
    /// A back end may run the recurrence in place of the loop.
    Loop {
        condition: Size,
        body: Body,
        recurrence: Option<Box<Recurrence>>,
    },
}

/// The work of one kernel, apart from copies that a method may want of its operands.
#[derive(Clone)]
pub struct Dispatch {
    /// The model's node that the dispatch is named after.
    pub origin: Arc<str>,
    pub work: Work,
}

#[derive(Clone)]
pub enum Work {
    /// If there are several, none has a reduction or reads another.
    Fills(Vec<Fill>),
    Statements(Statements),
    Contraction(Box<Contraction>),
}

/// Stores a tensor.
#[derive(Clone)]
pub struct Fill {
    pub definition: Definition,
    /// On a CPU, this is a whole buffer in `order`. On a GPU it may be part of a later value's.
    pub destination: View,
    /// The axes, from the one whose neighbours are furthest apart to the one whose are adjacent.
    pub order: Vec<usize>,
    /// A second tensor in the same layout. A `LoadResult` in it stands for the first one's element.
    pub follower: Option<(Definition, Buffer)>,
}

/// Imperative code that runs at each point of a domain.
#[derive(Clone)]
pub struct Statements {
    pub bindings: Bindings,
    pub domain: Vec<Index>,
    pub body: Vec<Statement>,
    /// Each is row-major in this shape.
    pub results: Vec<(Buffer, Vec<Size>)>,
    /// Independent fills that share its launch on a GPU.
    pub fills: Vec<Fill>,
}

impl Fill {
    pub fn row_major(definition: Definition, buffer: Buffer) -> Self {
        let destination = View::row_major(buffer, &definition.shape());
        Self { order: row_major(definition.axes.len()), definition, destination, follower: None }
    }

    pub fn buffer(&self) -> &Buffer {
        &self.destination.buffer
    }

    pub fn is_dense(&self) -> bool {
        self.destination.is_dense(&self.order)
    }
}
