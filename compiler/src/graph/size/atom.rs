//! The parts of a size that polynomial arithmetic does not look into.

use super::{Dependencies, Size};
use crate::graph::{Scalar, fingerprint};
use migx_format::Operator;
use std::sync::Arc;

/// An integer that the loader knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Symbol {
    /// A dimension of an input.
    Input(u32),
    /// Set during a run: read from data, or by an `If` or a `Loop`.
    Variable { id: u32, signed: bool },
}

/// A loop variable that runs from zero up to its extent.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Index {
    id: u32,
    extent: Size,
}

impl Index {
    /// Ids tell apart the indices that are in scope together.
    pub fn new(id: u32, extent: Size) -> Self {
        Self { id, extent }
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    pub fn extent(&self) -> &Size {
        &self.extent
    }
}

#[derive(Clone, Hash)]
pub enum AtomKind {
    Symbol(Symbol),
    Index(Index),
    /// An `I64` scalar.
    Data(Scalar),
    /// Zero if the divisor is.
    FloorDivide(Size, Size),
    Minimum(Size, Size),
    Maximum(Size, Size),
    Equal(Size, Size),
    Less(Size, Size),
    Select(Size, Size, Size),
}

impl AtomKind {
    pub fn operands(&self) -> Vec<&Size> {
        match self {
            Self::Select(condition, a, b) => vec![condition, a, b],
            _ => self.as_binary().map_or(Vec::new(), |(_, a, b)| vec![a, b]),
        }
    }

    /// An operation on two sizes, as bundles have it.
    pub fn as_binary(&self) -> Option<(Operator, &Size, &Size)> {
        match self {
            Self::FloorDivide(a, b) => Some((Operator::FloorDivide, a, b)),
            Self::Minimum(a, b) => Some((Operator::Minimum, a, b)),
            Self::Maximum(a, b) => Some((Operator::Maximum, a, b)),
            Self::Equal(a, b) => Some((Operator::Equal, a, b)),
            Self::Less(a, b) => Some((Operator::Less, a, b)),
            Self::Symbol(_) | Self::Index(_) | Self::Data(_) | Self::Select(..) => None,
        }
    }

    pub fn is_test(&self) -> bool {
        matches!(self, Self::Equal(..) | Self::Less(..))
    }
}

#[derive(Clone)]
pub struct Atom(Arc<AtomData>);

struct AtomData {
    kind: AtomKind,
    hash: u128,
    dependencies: Dependencies,
    nonnegative: bool,
    nesting: u32,
    magnitude: f64,
}

impl Atom {
    pub(super) fn new(kind: AtomKind) -> Self {
        let mut dependencies = Dependencies::default();
        kind.operands().iter().for_each(|operand| dependencies.add(operand.dependencies()));
        match &kind {
            AtomKind::Symbol(symbol) => {
                dependencies.symbols = true;
                dependencies.variables = matches!(symbol, Symbol::Variable { .. });
            }
            AtomKind::Index(index) => dependencies.indices.push(index.id),
            AtomKind::Data(scalar) => {
                dependencies = Dependencies { data: true, ..scalar.dependencies().clone() }
            }
            _ => {}
        }
        let nonnegative = match &kind {
            AtomKind::Symbol(Symbol::Variable { signed, .. }) => !signed,
            AtomKind::Data(scalar) => scalar.is_checked(),
            // Proofs seal sizes as they go, so sealing must not start a proof of its own.
            AtomKind::Maximum(sealed, same) if sealed == same => sealed.has_terms_of_sign(1),
            AtomKind::Maximum(a, b) => a.is_nonnegative() || b.is_nonnegative(),
            AtomKind::FloorDivide(a, b) | AtomKind::Minimum(a, b) | AtomKind::Select(_, a, b) => {
                a.is_nonnegative() && b.is_nonnegative()
            }
            _ => true,
        };
        let inside = match &kind {
            AtomKind::Index(index) => vec![&index.extent],
            _ => kind.operands(),
        };
        let nesting = inside.iter().map(|size| size.nesting() + 1).max().unwrap_or(0);
        let magnitude = kind.magnitude();
        let hash = fingerprint(&kind);
        Self(Arc::new(AtomData { kind, hash, dependencies, nonnegative, nesting, magnitude }))
    }

    pub fn kind(&self) -> &AtomKind {
        &self.0.kind
    }

    pub fn as_symbol(&self) -> Option<Symbol> {
        match self.kind() {
            AtomKind::Symbol(symbol) => Some(*symbol),
            _ => None,
        }
    }

    pub(in crate::graph) fn dependencies(&self) -> &Dependencies {
        &self.0.dependencies
    }

    pub fn is_nonnegative(&self) -> bool {
        self.0.nonnegative
    }

    /// Greater than that of every atom in this one's operands or extent.
    pub(super) fn nesting(&self) -> u32 {
        self.0.nesting
    }

    pub(super) fn magnitude(&self) -> f64 {
        self.0.magnitude
    }

    pub fn is_uniform(&self) -> bool {
        self.dependencies().indices.is_empty() && !self.dependencies().data
    }

    /// Whether it depends on a tensor's element or a local.
    pub fn has_data(&self) -> bool {
        self.dependencies().data
    }

    pub fn depends_on(&self, index: &Index) -> bool {
        self.dependencies().indices.contains(&index.id)
    }

    /// The same operation on other operands. Symbols, indices and data stay as they are.
    pub fn map_operands(&self, mut map: impl FnMut(&Size) -> Size) -> Size {
        match self.kind() {
            AtomKind::Symbol(_) | AtomKind::Index(_) | AtomKind::Data(_) => self.clone().into(),
            AtomKind::FloorDivide(a, b) => map(a).floor_divide(map(b)),
            AtomKind::Minimum(a, b) => map(a).minimum(map(b)),
            AtomKind::Maximum(a, b) => map(a).maximum(map(b)),
            AtomKind::Equal(a, b) => map(a).equal(map(b)),
            AtomKind::Less(a, b) => map(a).less(map(b)),
            AtomKind::Select(condition, a, b) => map(condition).select(map(a), map(b)),
        }
    }

    /// Symbols and indices sort by number, so that printed sizes read naturally.
    fn sort_key(&self) -> (u8, u32, u128) {
        match self.kind() {
            AtomKind::Symbol(Symbol::Input(id)) => (0, *id, 0),
            AtomKind::Index(index) => (1, index.id, self.0.hash),
            _ => (2, 0, self.0.hash),
        }
    }
}

identified_by!(Atom, hash);
ordered_by!(Atom, Atom::sort_key);
