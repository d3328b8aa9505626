//! Writing the statements of a routine, and loops around routines.

use super::prelude::*;
use crate::graph::{Builder, Iteration, Local, Statement};

/// A list of statements that is being written.
pub struct Code<'a> {
    builder: &'a Builder,
    statements: Vec<Statement>,
}

/// A mutable scalar. Reading it gives its value at the statement that uses the result.
#[derive(Clone, Copy)]
pub struct Variable(Local);

impl Variable {
    pub fn get(self) -> Scalar {
        self.0.into()
    }

    pub fn size(self) -> Size {
        Size::data(&self.get())
    }
}

/// The statements that `body` writes.
fn code(builder: &Builder, body: impl FnOnce(&mut Code)) -> Vec<Statement> {
    let mut code = Code { builder, statements: Vec::new() };
    body(&mut code);
    code.statements
}

impl Code<'_> {
    pub fn variable(&mut self, initial: Scalar) -> Variable {
        let variable = Variable(self.builder.local(initial.element()));
        self.set(variable, initial);
        variable
    }

    pub fn counter(&mut self, initial: impl Into<Size>) -> Variable {
        self.variable(Scalar::size(initial))
    }

    /// The value that a size has here, computed once.
    pub fn remember(&mut self, size: impl Into<Size>) -> Size {
        let size = size.into();
        if size.as_constant().is_some() { size } else { self.counter(size).size() }
    }

    pub fn set(&mut self, variable: Variable, value: Scalar) {
        self.statements.push(Statement::Set(variable.0, value));
    }

    pub fn increment(&mut self, variable: Variable) {
        self.set(variable, variable.get() + 1.0);
    }

    pub fn store(&mut self, result: usize, indices: impl Into<Vec<Size>>, value: Scalar) {
        self.statements.push(Statement::Store { result, indices: indices.into(), value });
    }

    pub fn when(&mut self, condition: Scalar, then: impl FnOnce(&mut Code)) {
        self.either(condition, then, |_| {});
    }

    pub fn either(
        &mut self,
        condition: Scalar,
        then: impl FnOnce(&mut Code),
        otherwise: impl FnOnce(&mut Code),
    ) {
        let (then, otherwise) = (code(self.builder, then), code(self.builder, otherwise));
        self.statements.push(Statement::If { condition, then, otherwise });
    }

    pub fn for_each(&mut self, extent: impl Into<Size>, body: impl FnOnce(&mut Code, Size)) {
        let index = self.builder.index(extent);
        let body = code(self.builder, |code| body(code, Size::from(&index)));
        self.statements.push(Statement::For(index, body));
    }

    pub fn as_long_as(&mut self, condition: Scalar, body: impl FnOnce(&mut Code)) {
        self.statements.push(Statement::While(condition, code(self.builder, body)));
    }
}

impl Call<'_> {
    /// The results that `body(code, point, operands)` stores, for each point of `domain`.
    pub(super) fn routine_results<const N: usize>(
        &self,
        domain: &[Size],
        operands: &[&Value],
        results: [(TensorType, Option<usize>); N],
        body: impl FnOnce(&mut Code, &[Size], &[Operand]),
    ) -> Result<[Value; N]> {
        let values = self.routine(domain, operands, results.into(), |at, operands| {
            code(self, |code| body(code, at, operands))
        })?;
        Ok(std::array::from_fn(|position| values[position].clone()))
    }

    /// As [`Self::routine_results`], for a routine of one result.
    pub(super) fn routine_result(
        &self,
        domain: &[Size],
        operands: &[&Value],
        result: (TensorType, Option<usize>),
        body: impl FnOnce(&mut Code, &[Size], &[Operand]),
    ) -> Result<Value> {
        self.routine_results(domain, operands, [result], body).map(|[value]| value)
    }
}

/// A result of a routine that starts undefined.
pub fn fresh(element: ElementType, shape: impl Into<Vec<Size>>) -> (TensorType, Option<usize>) {
    (TensorType::new(element, shape), None)
}

/// A result of a routine that starts as `value`, which is its operand at `position`.
pub fn updated(value: &Value, position: usize) -> (TensorType, Option<usize>) {
    (value.tensor_type().clone(), Some(position))
}

/// Applies `body(step, values)` to `values`, `count` times.
pub fn counted_loop(
    call: &Call,
    count: &Size,
    values: Vec<Value>,
    mut body: impl FnMut(&Size, &[Value]) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    match count.as_constant() {
        Some(..=0) => Ok(values),
        Some(1) => body(&0.into(), &values),
        _ => {
            let iterate = |step: &Size, values: &[Value]| -> Result<_> {
                Ok(Iteration { values: body(step, values)?, condition: (step + 1).less(count) })
            };
            call.repeat(&Size::from(0).less(count), &values, iterate)
        }
    }
}

/// The buffer with `value` at `position` of its first axis. The caller keeps that in range.
pub fn with_entry(call: &Call, buffer: &Value, position: &Size, value: &Value) -> Result<Value> {
    call.require_type(value, buffer.element(), "each step's output")?;
    let value = call.with_shape(value, &buffer.shape()[1..], "the shapes of all steps' outputs")?;
    call.routine_result(
        value.shape(),
        &[buffer, &value],
        updated(buffer, 0),
        |code, at, operands| {
            code.store(0, [std::slice::from_ref(position), at].concat(), operands[1].at(at))
        },
    )
}
