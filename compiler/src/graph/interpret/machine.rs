//! A register machine that runs maps and routines.

use super::array::Array;
use super::invalid;
use super::operations::Destination;
use crate::graph::{ElementType, Function, Number, Reduction, Result};
use migx_format::Operator;
use std::sync::Arc;

/// The position of a register in [`Code::integers`].
pub type Integer = usize;
/// The position of a register in [`Code::numbers`].
pub type Register = usize;

#[derive(Default)]
pub struct Code {
    /// The first values of the registers that hold sizes, and of those that hold scalars.
    pub integers: Vec<i64>,
    pub numbers: Vec<Number>,
    pub body: Vec<Instruction>,
}

/// The register that an instruction sets comes first.
pub enum Instruction {
    /// A sum of products, each with a coefficient.
    Polynomial(Integer, Vec<(i64, Vec<Integer>)>),
    Operate(Integer, Operator, [Integer; 2]),
    Choose(Integer, [Integer; 3]),
    ToInteger(Integer, Register),
    ToNumber(Register, ElementType, Integer),
    Move(Register, Register),
    Apply(Register, Function, Vec<Register>),
    Load(Register, usize, Vec<Integer>),
    LoadResult(Register, usize, Vec<Integer>),
    Store(usize, Vec<Integer>, Register),
    Check {
        value: Register,
        extent: Integer,
        fault: Arc<str>,
    },
    Reduce {
        total: Register,
        reduction: Reduction,
        over: CountedLoop,
        term: Register,
    },
    For(CountedLoop),
    /// The first list computes the condition.
    While(Vec<Instruction>, Register, Vec<Instruction>),
    If(Register, [Vec<Instruction>; 2]),
}

pub struct CountedLoop {
    pub index: Integer,
    pub extent: Integer,
    pub body: Vec<Instruction>,
}

pub struct Machine<'a> {
    integers: Vec<i64>,
    numbers: Vec<Number>,
    operands: &'a [Array],
    results: Vec<Destination<'a>>,
}

impl<'a> Machine<'a> {
    pub fn new(code: &Code, operands: &'a [Array], results: Vec<Destination<'a>>) -> Self {
        Self { integers: code.integers.clone(), numbers: code.numbers.clone(), operands, results }
    }

    pub fn run(&mut self, instructions: &[Instruction]) -> Result<()> {
        instructions.iter().try_for_each(|instruction| self.step(instruction))
    }

    fn step(&mut self, instruction: &Instruction) -> Result<()> {
        let integers = &mut self.integers[..];
        let numbers = &mut self.numbers[..];
        match instruction {
            Instruction::Polynomial(to, terms) => {
                let products = terms.iter().map(|(coefficient, factors)| {
                    factors.iter().map(|&at| integers[at]).fold(*coefficient, i64::wrapping_mul)
                });
                integers[*to] = products.fold(0, i64::wrapping_add);
            }
            &Instruction::Operate(to, operator, [left, right]) => {
                integers[to] = operator.apply(integers[left], integers[right]).unwrap_or(i64::MIN);
            }
            &Instruction::Choose(to, [condition, then, otherwise]) => {
                integers[to] = integers[if integers[condition] != 0 { then } else { otherwise }];
            }
            &Instruction::ToInteger(to, from) => integers[to] = numbers[from].to_i64(),
            &Instruction::ToNumber(to, element, from) => {
                numbers[to] = Number::from_i64(element, integers[from]);
            }
            &Instruction::Move(to, from) => numbers[to] = numbers[from],
            Instruction::Apply(to, function, operands) => {
                numbers[*to] = match operands[..] {
                    [x] => function.evaluate(&[numbers[x]]),
                    [x, y] => function.evaluate(&[numbers[x], numbers[y]]),
                    [x, y, z] => function.evaluate(&[numbers[x], numbers[y], numbers[z]]),
                    _ => unreachable!("a function has one to three operands"),
                };
            }
            Instruction::Load(to, operand, indices) => {
                let array = &self.operands[*operand];
                let mut position = array.layout.offset;
                for (axis, &index) in indices.iter().enumerate() {
                    position += in_range(integers[index], array.shape[axis])? as isize
                        * array.layout.strides[axis];
                }
                numbers[*to] = Number::load(array.element, &array.data, position as usize);
            }
            Instruction::LoadResult(to, result, indices) => {
                let result = &self.results[*result];
                let position = position(result.shape, indices, integers)?;
                numbers[*to] = Number::load(result.element, result.bytes, position);
            }
            Instruction::Store(result, indices, value) => {
                let result = &mut self.results[*result];
                let position = position(result.shape, indices, integers)?;
                numbers[*value].store(result.element, result.bytes, position);
            }
            Instruction::Check { value, extent, fault } => {
                if !(0..integers[*extent]).contains(&numbers[*value].to_i64()) {
                    return invalid(&**fault);
                }
            }
            Instruction::Reduce { total, reduction, over, term } => {
                self.numbers[*total] = self.reduce(*reduction, over, *term)?;
            }
            Instruction::For(over) => {
                for index in 0..integers[over.extent] {
                    self.integers[over.index] = index;
                    self.run(&over.body)?;
                }
            }
            Instruction::While(test, condition, body) => loop {
                self.run(test)?;
                if self.numbers[*condition].is_zero() {
                    break;
                }
                self.run(body)?;
            },
            Instruction::If(condition, branches) => {
                let is_false = numbers[*condition].is_zero();
                self.run(&branches[usize::from(is_false)])?;
            }
        }
        Ok(())
    }

    fn reduce(
        &mut self,
        reduction: Reduction,
        over: &CountedLoop,
        term: Register,
    ) -> Result<Number> {
        let element = self.numbers[term].element();
        let wide = if element == ElementType::F32 { ElementType::F64 } else { element };
        let mut total = reduction.identity(wide);
        let combine = Function::Binary(reduction.combiner());
        for index in 0..self.integers[over.extent] {
            self.integers[over.index] = index;
            self.run(&over.body)?;
            total = combine.evaluate(&[total, self.numbers[term].cast(wide)]);
        }
        Ok(total.cast(element))
    }
}

/// A kernel would read or write outside its buffer here, so the graph itself is at fault.
fn in_range(index: i64, size: usize) -> Result<usize> {
    match index as usize {
        index if index < size => Ok(index),
        _ => invalid(format!("the unchecked index {index} is outside an axis of size {size}")),
    }
}

fn position(shape: &[usize], indices: &[Integer], integers: &[i64]) -> Result<usize> {
    let mut position = 0;
    for (&size, &index) in shape.iter().zip(indices) {
        position = position * size + in_range(integers[index], size)?;
    }
    Ok(position)
}
