//! Symbolic integers: tensor dimensions, and the index arithmetic of kernels.
//!
//! A [`Size`] is a polynomial over atoms, in a normal form, so `==` finds most equalities.
//! There is no remainder atom: `a % b` is `a - a / b * b`, so splitting an index and joining it
//! again cancels by itself.

mod atom;
mod divide;
mod magnitude;
mod order;
#[cfg(test)]
mod tests;
mod text;

pub use atom::{Atom, AtomKind, Index, Symbol};
pub use order::is_inside;

use super::{Scalar, fingerprint};
use std::collections::{BTreeSet, HashSet};
use std::{ops, sync::Arc};

#[derive(Clone)]
pub struct Size(Arc<Polynomial>);

struct Polynomial {
    /// Sorted by factors, so the constant term comes first. No coefficient is zero.
    terms: Vec<Term>,
    hash: u128,
    dependencies: Dependencies,
}

/// Coefficients are wide so that arithmetic on `i64::MAX`, a common slice end, stays exact.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Term {
    pub coefficient: i128,
    pub factors: Vec<Atom>,
}

/// What an expression depends on.
#[derive(Clone, Default)]
pub(super) struct Dependencies {
    /// Ids of the free indices, sorted.
    pub indices: Vec<u32>,
    pub symbols: bool,
    pub variables: bool,
    /// Tensor elements, locals, or anything else that only a kernel can compute.
    pub data: bool,
}

impl Dependencies {
    pub fn add(&mut self, other: &Dependencies) {
        for id in &other.indices {
            if let Err(place) = self.indices.binary_search(id) {
                self.indices.insert(place, *id);
            }
        }
        self.symbols |= other.symbols;
        self.variables |= other.variables;
        self.data |= other.data;
    }
}

impl Size {
    pub fn from_terms(terms: impl IntoIterator<Item = Term>) -> Self {
        let mut terms: Vec<Term> = terms.into_iter().collect();
        terms.sort_by(|a, b| a.factors.cmp(&b.factors));
        terms.dedup_by(|later, earlier| {
            let same = later.factors == earlier.factors;
            if same {
                earlier.coefficient = earlier.coefficient.saturating_add(later.coefficient);
            }
            same
        });
        terms.retain(|term| term.coefficient != 0);
        let mut dependencies = Dependencies::default();
        for atom in terms.iter().flat_map(|term| &term.factors) {
            dependencies.add(atom.dependencies());
        }
        Self(Arc::new(Polynomial { hash: fingerprint(&terms), terms, dependencies }))
    }

    fn wide(value: i128) -> Self {
        Self::from_terms([Term { coefficient: value, factors: Vec::new() }])
    }

    fn atom(kind: AtomKind) -> Self {
        Atom::new(kind).into()
    }

    /// An integer scalar as an index. Nothing checks its range; see [`Scalar::checked`].
    pub fn data(scalar: &Scalar) -> Self {
        let scalar = scalar.cast(super::ElementType::I64);
        scalar.as_size().unwrap_or_else(|| Self::atom(AtomKind::Data(scalar)))
    }

    pub fn terms(&self) -> &[Term] {
        &self.0.terms
    }

    /// Saturates, so that an absurd size stays absurd.
    pub fn as_constant(&self) -> Option<i64> {
        match self.terms() {
            [] => Some(0),
            [term] if term.factors.is_empty() => {
                Some(term.coefficient.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
            }
            _ => None,
        }
    }

    pub fn as_usize(&self) -> Option<usize> {
        self.as_constant()?.try_into().ok()
    }

    pub fn as_atom(&self) -> Option<&AtomKind> {
        match self.terms() {
            [Term { coefficient: 1, factors }] if factors.len() == 1 => Some(factors[0].kind()),
            _ => None,
        }
    }

    pub fn as_symbol(&self) -> Option<Symbol> {
        match self.as_atom()? {
            AtomKind::Symbol(symbol) => Some(*symbol),
            _ => None,
        }
    }

    /// An arbitrary but fixed order, for sorting. [`Size::at_most`] compares values.
    pub fn sort_key(&self) -> u128 {
        self.0.hash
    }

    /// Whether this is known to be exactly `value`.
    pub fn is(&self, value: i64) -> bool {
        self.as_constant() == Some(value)
    }

    pub(super) fn dependencies(&self) -> &Dependencies {
        &self.0.dependencies
    }

    pub fn depends_on(&self, index: &Index) -> bool {
        self.dependencies().indices.contains(&index.id())
    }

    /// Whether the loader can evaluate it: there is no index or tensor element in it.
    pub fn is_uniform(&self) -> bool {
        self.dependencies().indices.is_empty() && !self.dependencies().data
    }

    /// Whether it depends on a symbol that is set during a run.
    pub fn has_variables(&self) -> bool {
        self.dependencies().variables
    }

    /// The symbols in it, apart from those inside tensor elements.
    pub fn symbols(&self) -> BTreeSet<Symbol> {
        let atoms = self.walk(&mut HashSet::new(), |atom| atom.dependencies().symbols);
        atoms.into_iter().filter_map(Atom::as_symbol).collect()
    }

    /// The atoms at any depth that are wanted and not yet `seen`, parents first. It does not look
    /// into the others.
    pub fn walk<'a>(
        &'a self,
        seen: &mut HashSet<&'a Atom>,
        is_wanted: impl Fn(&Atom) -> bool,
    ) -> Vec<&'a Atom> {
        let mut found = Vec::new();
        let mut pending: Vec<&Atom> = self.atoms().rev().collect();
        while let Some(atom) = pending.pop() {
            if is_wanted(atom) && seen.insert(atom) {
                found.push(atom);
                pending.extend(atom.kind().operands().into_iter().flat_map(Size::atoms).rev());
            }
        }
        found
    }

    /// How deep its atoms lie within each other.
    pub fn nesting(&self) -> u32 {
        self.atoms().map(Atom::nesting).max().unwrap_or(0)
    }

    /// The same value as one atom, `max(self, self)`, which arithmetic and proofs do not open.
    fn sealed(&self) -> Size {
        Self::atom(AtomKind::Maximum(self.clone(), self.clone()))
    }

    /// Seals a long sum. Each step of a model then costs the same, however many came before it.
    pub fn shortened(&self) -> Size {
        const MOST_TERMS: usize = 32;
        if self.terms().len() > MOST_TERMS { self.sealed() } else { self.clone() }
    }

    pub fn atoms(&self) -> impl DoubleEndedIterator<Item = &Atom> {
        self.terms().iter().flat_map(|term| &term.factors)
    }

    /// Replaces each atom, and brings the result back to normal form.
    pub fn map_atoms(&self, mut replace: impl FnMut(&Atom) -> Size) -> Size {
        let mut terms = Vec::new();
        for term in self.terms() {
            let start = Self::wide(term.coefficient);
            let product = term.factors.iter().fold(start, |all, atom| all * replace(atom));
            terms.extend_from_slice(product.terms());
        }
        Self::from_terms(terms)
    }

    /// Writes the size as `base + index * stride`, if it has that form.
    pub fn linear_in(&self, index: &Index) -> Option<(Size, Size)> {
        let mut base = Vec::new();
        let mut stride = Vec::new();
        for term in self.terms() {
            let (inside, factors): (Vec<Atom>, Vec<Atom>) =
                term.factors.iter().cloned().partition(|atom| atom.depends_on(index));
            match &inside[..] {
                [] => base.push(term.clone()),
                [only] if matches!(only.kind(), AtomKind::Index(_)) => {
                    stride.push(Term { coefficient: term.coefficient, factors });
                }
                _ => return None,
            }
        }
        Some((Self::from_terms(base), Self::from_terms(stride)))
    }

    pub fn is_multiple_of(&self, factor: usize) -> bool {
        self.terms().iter().all(|term| term.coefficient % factor as i128 == 0)
    }

    pub fn list(numbers: &[usize]) -> Vec<Size> {
        numbers.iter().map(|&number| number.into()).collect()
    }

    pub fn product<'a>(sizes: impl IntoIterator<Item = &'a Size>) -> Size {
        sizes.into_iter().fold(Size::from(1), |all, one| all * one)
    }

    /// The row-major position of `indices` in `shape`.
    pub fn flatten(indices: &[Size], shape: &[Size]) -> Size {
        indices.iter().zip(shape).fold(Size::from(0), |all, (index, size)| all * size + index)
    }

    /// The indices of a row-major position in `shape`.
    pub fn unflatten(&self, shape: &[Size]) -> Vec<Size> {
        let mut rest = self.clone();
        let mut indices = vec![Size::from(0); shape.len()];
        // The outermost axis takes what is left, which needs no division.
        let Some(outermost) = shape.iter().position(|size| !size.is(1)) else { return indices };
        for axis in (outermost + 1..shape.len()).rev() {
            indices[axis] = rest.remainder(&shape[axis]);
            rest = rest.floor_divide(&shape[axis]);
        }
        indices[outermost] = rest;
        indices
    }

    fn plus(&self, other: &Size) -> Size {
        match (self.terms(), other.terms()) {
            ([], _) => other.clone(),
            (_, []) => self.clone(),
            (ours, theirs) => Self::from_terms(ours.iter().chain(theirs).cloned()),
        }
    }

    fn minus(&self, other: &Size) -> Size {
        self.plus(&-other)
    }

    fn times(&self, other: &Size) -> Size {
        // Multiplying out grows exponentially, so past these limits the operands are sealed.
        const MOST_TERMS: usize = 128;
        const MOST_FACTORS: usize = 48;
        // Each reshape of a transposed tensor multiplies the coefficients of its indices, though
        // the terms cancel to an offset within the tensor.
        const MOST_STRIDE: u128 = 1 << 44;
        let degree = |size: &Size| size.terms().iter().map(|term| term.factors.len()).max();
        let is_offset = |size: &Size| !size.is_uniform() && size.terms().len() > 1;
        let coefficients = [self, other].map(Size::largest_coefficient);
        let term_counts = [self, other].map(|size| size.terms().len());
        if self.is(1) {
            return other.clone();
        } else if other.is(1) {
            return self.clone();
        } else if degree(self).unwrap_or(0) + degree(other).unwrap_or(0) > MOST_FACTORS {
            return self.sealed().times(&other.sealed());
        } else if !term_counts.contains(&1) && term_counts[0] * term_counts[1] > MOST_TERMS {
            // Indices stay in the open, where strides can be read off and substitution reaches them.
            return match (self.is_uniform(), other.is_uniform()) {
                (true, false) => self.sealed().times(other),
                (false, true) => self.times(&other.sealed()),
                _ => self.sealed().times(&other.sealed()),
            };
        } else if !coefficients.contains(&1)
            && coefficients[0].saturating_mul(coefficients[1]) > MOST_STRIDE
        {
            match (is_offset(self), is_offset(other)) {
                (true, _) => return self.sealed().times(other),
                (_, true) => return self.times(&other.sealed()),
                _ => {}
            }
        }
        Self::from_terms(self.terms().iter().flat_map(|a| {
            other.terms().iter().map(|b| {
                let mut factors = [&a.factors[..], &b.factors[..]].concat();
                factors.sort();
                // A test is 0 or 1, so it is its own square.
                factors.dedup_by(|later, earlier| later == earlier && later.kind().is_test());
                Term { coefficient: a.coefficient.saturating_mul(b.coefficient), factors }
            })
        }))
    }
}

identified_by!(Size, hash);

macro_rules! conversions {
    ($($source:ty => |$value:ident| $size:expr;)*) => {$(
        impl From<$source> for Size {
            fn from($value: $source) -> Size {
                $size
            }
        }
    )*};
}

conversions! {
    i32 => |value| Size::wide(value.into());
    i64 => |value| Size::wide(value.into());
    usize => |value| Size::wide(value as i128);
    &Size => |size| size.clone();
    Symbol => |symbol| Size::atom(AtomKind::Symbol(symbol));
    Term => |term| Size::from_terms([term]);
    Atom => |atom| Term { coefficient: 1, factors: vec![atom] }.into();
    &Index => |index| match index.extent().is(1) {
        true => Size::from(0),
        false => Size::atom(AtomKind::Index(index.clone())),
    };
}

macro_rules! operators {
    ($($operator:ident $method:ident $implementation:ident;)*) => {$(
        impl<T: Into<Size>> ops::$operator<T> for Size {
            type Output = Size;
            fn $method(self, other: T) -> Size {
                self.$implementation(&other.into())
            }
        }
        impl<T: Into<Size>> ops::$operator<T> for &Size {
            type Output = Size;
            fn $method(self, other: T) -> Size {
                self.$implementation(&other.into())
            }
        }
    )*};
}

operators! {
    Add add plus;
    Sub sub minus;
    Mul mul times;
}

impl ops::Neg for &Size {
    type Output = Size;
    fn neg(self) -> Size {
        self.times(&Size::from(-1))
    }
}
