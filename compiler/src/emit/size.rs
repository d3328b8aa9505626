//! Index arithmetic as source text. Whatever the loader can compute becomes a size parameter.

use super::{Writer, constant};
use crate::graph::{Atom, AtomKind, Index, ScalarKind, Size, Term};

/// Past this, a constant may overflow 32-bit index arithmetic.
const LARGE: i128 = 1 << 30;

impl Writer<'_> {
    /// Evaluates a size, and returns an `index` expression that needs no parentheses.
    pub fn size(&mut self, size: &Size) -> String {
        self.sum(size, |start| start.to_string())
    }

    /// The same for an offset, whose start may be all that tells two kernels apart.
    pub fn offset(&mut self, size: &Size) -> String {
        self.sum(size, constant::index)
    }

    /// `write_start` gives the text of the number in the term that is the same for all elements.
    fn sum(&mut self, size: &Size, write_start: fn(i64) -> String) -> String {
        // Terms with the same per-element factors share one parameter.
        let mut groups: Vec<(Vec<Atom>, Vec<Term>)> = Vec::new();
        for term in size.terms() {
            let (factors, varying) = term.factors.iter().cloned().partition(Atom::is_uniform);
            let uniform = Term { coefficient: term.coefficient, factors };
            match groups.iter_mut().find(|(other, _)| *other == varying) {
                Some((_, terms)) => terms.push(uniform),
                None => groups.push((varying, vec![uniform])),
            }
        }
        let mut products = Vec::new();
        for (varying, terms) in groups {
            let mut factors: Vec<String> = varying.iter().map(|atom| self.atom(atom)).collect();
            let coefficient = Size::from_terms(terms);
            if factors.is_empty() {
                factors.push(self.parameters.index_size_with(&coefficient, write_start));
            } else if !coefficient.is(1) {
                factors.push(self.parameters.index_size(&coefficient));
            }
            products.push(factors.join(" * "));
        }
        match &products[..] {
            [] => "0".into(),
            [only] if !only.contains(' ') => only.clone(),
            _ => format!("({})", products.join(" + ")),
        }
    }

    /// A size as the value of a tensor element, which may be far larger than any offset.
    pub(super) fn size_value(&mut self, size: &Size) -> String {
        if size.is_uniform() {
            return self.parameters.size(size);
        }
        if self.parameters.on_gpu {
            self.parameters.bounds_on_values.push(size.bound_on_parts());
        }
        self.offset(size)
    }

    /// Evaluates the parts of a size that follow from indices alone, and not from `inner` ones.
    pub(super) fn hoist_atoms(&mut self, size: &Size, inner: &[&Index]) {
        for atom in size.atoms().filter(|atom| !atom.is_uniform() && !atom.has_data()) {
            if !inner.iter().any(|index| atom.depends_on(index)) {
                self.atom(atom);
            }
        }
    }

    fn atom(&mut self, atom: &Atom) -> String {
        if let Some(known) = self.scopes.iter().rev().find_map(|scope| scope.atoms.get(atom)) {
            return known.clone();
        }
        let operands: Vec<String> =
            atom.kind().operands().iter().map(|size| self.size(size)).collect();
        let value = match (atom.kind(), &operands[..]) {
            (AtomKind::Index(index), _) => return Self::index_name(index),
            (AtomKind::Data(scalar), _) => {
                let is_checked = matches!(scalar.kind(), ScalarKind::Checked { .. });
                self.parameters.needs_wide_index |= !is_checked;
                self.scalar(scalar)
            }
            (AtomKind::FloorDivide(..), [a, b]) if atom.is_nonnegative() => {
                format!("divide_sizes({a}, {b})")
            }
            (AtomKind::FloorDivide(..), [a, b]) => format!("floor_divide({a}, {b})"),
            (AtomKind::Minimum(..), [a, b]) => format!("{a} < {b} ? {a} : {b}"),
            (AtomKind::Maximum(..), [a, b]) => format!("{a} > {b} ? {a} : {b}"),
            (AtomKind::Equal(..), [a, b]) => format!("{a} == {b}"),
            (AtomKind::Less(..), [a, b]) => format!("{a} < {b}"),
            (AtomKind::Select(..), [condition, a, b]) => format!("{condition} ? {a} : {b}"),
            _ => unreachable!("symbols are uniform"),
        };
        let name = self.declare("const index", value);
        self.innermost().atoms.insert(atom.clone(), name.clone());
        name
    }
}

impl super::Parameters {
    /// A size that the loader can compute, as an `index` expression. A constant factor stays in
    /// the text, where it tells the compiler about alignment and lets kernels share parameters.
    pub fn index_size(&mut self, size: &Size) -> String {
        self.index_size_with(size, |number| number.to_string())
    }

    fn index_size_with(&mut self, size: &Size, write: fn(i64) -> String) -> String {
        let is_large = size.terms().iter().any(|term| term.coefficient.abs() >= LARGE);
        self.needs_wide_index |= is_large || size.has_variables();
        match size.as_constant() {
            Some(i64::MIN) => return format!("({} - 1)", i64::MIN + 1),
            Some(value @ ..0) => return format!("({})", write(value)),
            Some(value) => return write(value),
            None => {}
        }
        let content = size.content();
        let name = format!("((index){})", self.size(&size.floor_divide(content)));
        if content == 1 { name } else { format!("({} * {name})", write(content)) }
    }
}
