//! Writes the statements that evaluate scalars, each once within its scope.

use super::function::{self, decoded, literal, scalar_type};
use super::{Parameters, constant};
use crate::graph::{Atom, Binary, ElementType, Index, Local, Reduction, Scalar, ScalarKind, Size};
use std::collections::{HashMap, HashSet};

pub struct Writer<'a> {
    pub parameters: &'a mut Parameters,
    text: String,
    pub(super) scopes: Vec<Scope>,
    names: u32,
    pub(super) locals: HashMap<Local, String>,
    /// For a routine: the buffer parameter and the shape of each result.
    pub(super) results: Vec<(usize, Vec<Size>)>,
    /// The index of the loop over a vector that is being written.
    pub(super) vector_index: Option<Index>,
}

#[derive(Default)]
pub(super) struct Scope {
    scalars: HashMap<Scalar, String>,
    pub atoms: HashMap<Atom, String>,
}

impl Writer<'_> {
    /// The text that `code` writes.
    pub(super) fn text_of(parameters: &mut Parameters, code: impl FnOnce(&mut Writer)) -> String {
        let mut writer = Writer {
            parameters,
            text: String::new(),
            scopes: vec![Scope::default()],
            names: 0,
            locals: HashMap::new(),
            results: Vec::new(),
            vector_index: None,
        };
        code(&mut writer);
        writer.text
    }

    pub fn line(&mut self, line: impl AsRef<str>) {
        self.text.extend(std::iter::repeat_n("    ", self.scopes.len() - 1));
        self.text += line.as_ref();
        self.text.push('\n');
    }

    /// Writes `opening {`, the body, and `}`. What the body evaluates is forgotten afterwards.
    pub fn block<T>(&mut self, opening: impl AsRef<str>, body: impl FnOnce(&mut Self) -> T) -> T {
        self.line(format!("{} {{", opening.as_ref()).trim_start());
        self.scopes.push(Scope::default());
        let result = body(self);
        self.scopes.pop();
        self.line("}");
        result
    }

    /// Writes `if (condition)` and `else`, each with the `body` of its side.
    pub(super) fn branch<T>(
        &mut self,
        condition: &str,
        sides: [T; 2],
        body: impl Fn(&mut Self, T),
    ) {
        let [then, otherwise] = sides;
        self.block(format!("if ({condition})"), |this| body(this, then));
        self.block("else", |this| body(this, otherwise));
    }

    /// A loop over the whole extent of `index`.
    pub fn repeat(&mut self, index: &Index, body: impl FnOnce(&mut Self)) {
        let extent = self.size(index.extent());
        self.repeat_between(index, "0", &extent, "1", body);
    }

    pub fn repeat_between(
        &mut self,
        index: &Index,
        first: &str,
        end: &str,
        step: &str,
        body: impl FnOnce(&mut Self),
    ) {
        let name = Self::index_name(index);
        self.block(format!("for (index {name} = {first}; {name} < {end}; {name} += {step})"), body);
    }

    pub fn index_name(index: &Index) -> String {
        format!("at_{}", index.id())
    }

    /// Gives `index` its value for the rest of the scope.
    pub fn set_index(&mut self, index: &Index, value: impl AsRef<str>) {
        self.line(format!("const index {} = {};", Self::index_name(index), value.as_ref()));
    }

    pub fn fresh_name(&mut self) -> String {
        self.names += 1;
        format!("v{}", self.names)
    }

    /// Declares a variable, and returns its name.
    pub fn declare(&mut self, kind: &str, value: impl AsRef<str>) -> String {
        let name = self.fresh_name();
        self.line(format!("{kind} {name} = {};", value.as_ref()));
        name
    }

    /// Makes `text` stand for `scalar` for the rest of the scope.
    pub fn bind(&mut self, scalar: &Scalar, text: impl Into<String>) {
        self.innermost().scalars.insert(scalar.clone(), text.into());
    }

    pub fn known(&self, scalar: &Scalar) -> Option<&String> {
        self.scopes.iter().rev().find_map(|scope| scope.scalars.get(scalar))
    }

    pub(super) fn innermost(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("the outermost scope stays")
    }

    /// Evaluates a scalar, and returns a name or literal for its value.
    pub fn scalar(&mut self, scalar: &Scalar) -> String {
        if let Some(known) = self.known(scalar) {
            return known.clone();
        }
        let kind = scalar_type(scalar.element());
        let name = match scalar.kind() {
            ScalarKind::Constant(number) => return constant::scalar(*number),
            ScalarKind::Local(local) => return self.locals[local].clone(),
            ScalarKind::Size(size) => {
                let value = self.size_value(size);
                self.declare(kind, value)
            }
            ScalarKind::Load { operand, indices } => self.load(*operand, &indices[0]),
            ScalarKind::LoadResult { result, indices } => {
                let (slot, shape) = &self.results[*result];
                self.load(*slot, &Size::flatten(indices, shape))
            }
            _ if self.parameters.fuses_products
                && let Some(operands) = multiply_add(scalar) =>
            {
                let [x, y, z] = operands.map(|operand| self.scalar(operand));
                self.declare(kind, format!("fma_f32({x}, {y}, {z})"))
            }
            ScalarKind::Apply(function, operands) => {
                let names: Vec<String> =
                    operands.iter().map(|operand| self.scalar(operand)).collect();
                let element = operands[operands.len() - 1].element();
                self.declare(kind, function::application(*function, element, &names))
            }
            ScalarKind::Guard { condition, then, otherwise } => {
                let condition = self.scalar(condition);
                let name = self.fresh_name();
                self.line(format!("{kind} {name};"));
                self.branch(&condition, [then, otherwise], |this, side| {
                    if !this.is_safe_to_mask(side) {
                        this.keep_branch();
                    }
                    let value = this.scalar(side);
                    this.line(format!("{name} = {value};"));
                });
                name
            }
            ScalarKind::Reduce { reduction, index, body } => {
                self.hoist(&[body], &[index]);
                let total = self.declare(kind, literal(reduction.identity(body.element())));
                self.repeat(index, |this| {
                    let value = this.scalar(body);
                    this.accumulate(*reduction, body, &total, &value);
                });
                total
            }
            ScalarKind::Checked { value, extent, fault } => {
                let value = self.scalar(value);
                let extent = self.size(extent);
                let is_inside = self.declare("i32", format!("(u64){value} < (u64){extent}"));
                let fault = self.parameters.fault(&fault.0);
                self.line(format!("if (!{is_inside}) *status = (i32){fault};"));
                self.declare(kind, format!("{is_inside} ? {value} : 0"))
            }
        };
        self.bind(scalar, &name);
        name
    }

    fn load(&mut self, slot: usize, offset: &Size) -> String {
        let element = self.parameters.element(slot);
        let offset = self.offset(offset);
        self.declare(scalar_type(element), decoded(element, &format!("buffer_{slot}[{offset}]")))
    }

    /// Combines `value` into `total`, both of the type of `like`.
    pub fn accumulate(&mut self, reduction: Reduction, like: &Scalar, total: &str, value: &str) {
        let combined = function::binary(reduction.combiner(), like.element(), total, value);
        self.line(format!("{total} = {combined};"));
    }

    /// Evaluates, ahead of a loop, the parts of `scalars` that do not change within it. Nothing
    /// leaves a guard, where it may be unsafe.
    pub fn hoist(&mut self, scalars: &[&Scalar], indices: &[&Index]) {
        let mut seen = HashSet::new();
        for scalar in scalars {
            self.hoist_from(scalar, &mut indices.to_vec(), &mut seen);
        }
    }

    fn hoist_from<'s>(
        &mut self,
        scalar: &'s Scalar,
        inner: &mut Vec<&'s Index>,
        seen: &mut HashSet<&'s Scalar>,
    ) {
        if self.known(scalar).is_some() || !seen.insert(scalar) {
            return;
        } else if !inner.iter().any(|index| scalar.depends_on(index)) {
            self.scalar(scalar);
            return;
        }
        // GPU compilers do this by themselves. gcc leaves a division with a test in the loop.
        if !self.parameters.on_gpu && !matches!(scalar.kind(), ScalarKind::Reduce { .. }) {
            scalar.kind().sizes().into_iter().for_each(|size| self.hoist_atoms(size, inner));
        }
        let depth = inner.len();
        let children = match scalar.kind() {
            ScalarKind::Guard { condition, .. } => vec![condition],
            ScalarKind::Reduce { index, .. } => {
                inner.push(index);
                scalar.children()
            }
            _ => scalar.children(),
        };
        children.into_iter().for_each(|child| self.hoist_from(child, inner, seen));
        inner.truncate(depth);
    }
}

/// The scalar as `x * y + z`.
fn multiply_add(sum: &Scalar) -> Option<[&Scalar; 3]> {
    let [first, second] =
        sum.operands_of(Binary::Add).filter(|_| sum.element() == ElementType::F32)?;
    [(second, first), (first, second)].into_iter().find_map(|(product, addend)| {
        let [x, y] = product.operands_of(Binary::Multiply)?;
        Some([x, y, addend])
    })
}
