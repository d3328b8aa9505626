//! Rebuilding expressions with other indices and loads: the mechanism of fusion and folding.

use super::{Atom, AtomKind, ElementType, Index, Scalar, ScalarKind, Size, Statement, Symbol};
use std::collections::HashMap;

/// Supplies what an operation's definition refers to.
pub trait Operands {
    /// One element of an operand.
    fn load(&mut self, operand: usize, indices: Vec<Size>) -> Scalar;
    /// One element of a result.
    fn load_result(&mut self, result: usize, element: ElementType, indices: Vec<Size>) -> Scalar {
        Scalar::load_result(result, element, indices)
    }
    /// A loop variable that is used nowhere else.
    fn index(&mut self, extent: Size) -> Index;
}

/// [`Operands`] from a closure for each method.
pub struct Closures<Load, NewIndex> {
    pub load: Load,
    pub index: NewIndex,
}

impl<Load, NewIndex> Operands for Closures<Load, NewIndex>
where
    Load: FnMut(usize, Vec<Size>) -> Scalar,
    NewIndex: FnMut(Size) -> Index,
{
    fn load(&mut self, operand: usize, indices: Vec<Size>) -> Scalar {
        (self.load)(operand, indices)
    }

    fn index(&mut self, extent: Size) -> Index {
        (self.index)(extent)
    }
}

/// Replaces all bound indices at once, and sends loads to an [`Operands`].
#[derive(Default)]
pub struct Substitution<'a> {
    /// Without them, loads and loop variables stay as they are.
    operands: Option<&'a mut dyn Operands>,
    indices: HashMap<u32, Size>,
    symbol: Option<(Symbol, Size)>,
    scalars: HashMap<Scalar, Scalar>,
    atoms: HashMap<Atom, Size>,
}

impl<'a> Substitution<'a> {
    pub fn new(operands: &'a mut dyn Operands, indices: &[Index], values: &[Size]) -> Self {
        Self { operands: Some(operands), ..Self::of_indices(indices, values) }
    }

    /// Changes only the parts that depend on `indices`, none of which a loop inside may bind.
    pub fn of_indices(indices: &[Index], values: &[Size]) -> Self {
        let indices = indices.iter().map(Index::id).zip(values.iter().cloned()).collect();
        Self { indices, ..Self::default() }
    }

    /// Replaces a symbol too. This takes a substitution with operands.
    pub fn with_symbol(self, symbol: Symbol, value: Size) -> Self {
        Self { symbol: Some((symbol, value)), ..self }
    }

    /// Gives a loop a fresh variable, within `body` only.
    fn within<T>(&mut self, index: &Index, body: impl FnOnce(&mut Self) -> T) -> (Index, T) {
        let extent = self.size(index.extent());
        let fresh = match &mut self.operands {
            Some(operands) => operands.index(extent),
            None => Index::new(index.id(), extent),
        };
        let outer = self.indices.insert(index.id(), Size::from(&fresh));
        // One index may serve several loops, so nothing that mentions it may be remembered.
        let forget = |this: &mut Self| {
            this.scalars.retain(|scalar, _| !scalar.depends_on(index));
            this.atoms.retain(|atom, _| !atom.depends_on(index));
        };
        forget(self);
        let result = body(self);
        forget(self);
        match outer {
            Some(outer) => self.indices.insert(index.id(), outer),
            None => self.indices.remove(&index.id()),
        };
        (fresh, result)
    }

    pub fn size(&mut self, size: &Size) -> Size {
        if size.is_uniform() && self.symbol.is_none() {
            return size.clone();
        }
        size.map_atoms(|atom| {
            if let Some(known) = self.atoms.get(atom) {
                return known.clone();
            }
            let result = match atom.kind() {
                AtomKind::Index(index) if self.indices.contains_key(&index.id()) => {
                    self.indices[&index.id()].clone()
                }
                AtomKind::Data(scalar) => Size::data(&self.scalar(scalar)),
                AtomKind::Symbol(symbol) => match &self.symbol {
                    Some((replaced, value)) if replaced == symbol => value.clone(),
                    _ => atom.clone().into(),
                },
                _ if atom.is_uniform() && self.symbol.is_none() => atom.clone().into(),
                _ => atom.map_operands(|operand| self.size(operand)),
            };
            self.atoms.insert(atom.clone(), result.clone());
            result
        })
    }

    pub fn sizes(&mut self, sizes: &[Size]) -> Vec<Size> {
        sizes.iter().map(|size| self.size(size)).collect()
    }

    pub fn statements(&mut self, statements: &[Statement]) -> Vec<Statement> {
        let substituted = statements.iter().map(|statement| match statement {
            Statement::Set(local, value) => Statement::Set(*local, self.scalar(value)),
            Statement::Store { result, indices, value } => Statement::Store {
                result: *result,
                indices: self.sizes(indices),
                value: self.scalar(value),
            },
            Statement::For(index, body) => {
                let (index, body) = self.within(index, |this| this.statements(body));
                Statement::For(index, body)
            }
            Statement::While(condition, body) => {
                Statement::While(self.scalar(condition), self.statements(body))
            }
            Statement::If { condition, then, otherwise } => Statement::If {
                condition: self.scalar(condition),
                then: self.statements(then),
                otherwise: self.statements(otherwise),
            },
        });
        substituted.collect()
    }

    pub fn scalar(&mut self, scalar: &Scalar) -> Scalar {
        if let Some(known) = self.scalars.get(scalar) {
            return known.clone();
        }
        let is_affected =
            scalar.dependencies().indices.iter().any(|id| self.indices.contains_key(id));
        if self.operands.is_none() && !is_affected {
            return scalar.clone();
        }
        let result = match scalar.kind() {
            ScalarKind::Constant(_) | ScalarKind::Local(_) => scalar.clone(),
            ScalarKind::Size(size) => Scalar::typed_size(scalar.element(), self.size(size)),
            ScalarKind::Load { operand, indices } => {
                let indices = self.sizes(indices);
                match &mut self.operands {
                    Some(operands) => operands.load(*operand, indices),
                    None => Scalar::load(*operand, scalar.element(), indices),
                }
            }
            ScalarKind::LoadResult { result, indices } => {
                let indices = self.sizes(indices);
                match &mut self.operands {
                    Some(operands) => operands.load_result(*result, scalar.element(), indices),
                    None => Scalar::load_result(*result, scalar.element(), indices),
                }
            }
            ScalarKind::Apply(function, operands) => {
                Scalar::apply(*function, operands.iter().map(|x| self.scalar(x)).collect())
            }
            ScalarKind::Guard { condition, then, otherwise } => {
                let condition = self.scalar(condition);
                match condition.as_constant() {
                    Some(known) => self.scalar(if known.is_zero() { otherwise } else { then }),
                    None => condition.guard(&self.scalar(then), &self.scalar(otherwise)),
                }
            }
            ScalarKind::Reduce { reduction, index, body } => {
                let (index, body) = self.within(index, |this| this.scalar(body));
                body.reduce(*reduction, &index)
            }
            ScalarKind::Checked { value, extent, fault } => {
                Scalar::size(self.scalar(value).checked(&self.size(extent), fault.0.clone()))
            }
        };
        self.scalars.insert(scalar.clone(), result.clone());
        result
    }
}
