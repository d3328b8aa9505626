//! Turns statements and expressions into instructions, computing shared parts once.

use super::machine::{Code, CountedLoop, Instruction, Integer, Register};
use super::symbols::Symbols;
use crate::graph::{
    Atom, AtomKind, ElementType, Index, Local, Number, Result, Scalar, ScalarKind, Size, Statement,
};
use std::collections::{BTreeMap, HashMap};

/// Code that runs `body` for each point of `domain`.
pub fn to_code(domain: &[Index], body: &[Statement], symbols: &Symbols) -> Result<Code> {
    let mut translator = Translator {
        symbols,
        code: Code::default(),
        computed: Computed::default(),
        indices: HashMap::new(),
        locals: BTreeMap::new(),
    };
    translator.nest(domain, body)?;
    Ok(translator.code)
}

struct Translator<'a> {
    symbols: &'a Symbols,
    /// Its body is the innermost list of instructions.
    code: Code,
    computed: Computed,
    indices: HashMap<u32, Integer>,
    locals: BTreeMap<Local, Register>,
}

/// What has been computed on the way to the current instruction, and is still valid.
#[derive(Clone, Default)]
struct Computed {
    scalars: HashMap<Scalar, Register>,
    atoms: HashMap<Atom, Integer>,
}

impl Translator<'_> {
    fn integer(&mut self, value: i64) -> Integer {
        self.code.integers.push(value);
        self.code.integers.len() - 1
    }

    fn register(&mut self, value: Number) -> Register {
        self.code.numbers.push(value);
        self.code.numbers.len() - 1
    }

    fn zero(&mut self, element: ElementType) -> Register {
        self.register(Number::from_i64(element, 0))
    }

    fn local(&mut self, local: Local) -> Register {
        let register = self.locals.get(&local).copied().unwrap_or_else(|| self.zero(local.element));
        self.locals.insert(local, register);
        register
    }

    /// The instructions that `fill` adds, as a list of their own.
    fn block<T>(
        &mut self,
        fill: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(Vec<Instruction>, T)> {
        let outer = std::mem::take(&mut self.code.body);
        let computed = self.computed.clone();
        let value = fill(self)?;
        self.computed = computed;
        Ok((std::mem::replace(&mut self.code.body, outer), value))
    }

    fn repeat<T>(
        &mut self,
        over: &Index,
        fill: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(CountedLoop, T)> {
        let extent = self.size(over.extent())?;
        let index = self.integer(0);
        let outer = self.indices.insert(over.id(), index);
        let (body, value) = self.block(|this| {
            // One index may serve several loops, even nested ones.
            this.computed.scalars.retain(|scalar, _| !scalar.depends_on(over));
            this.computed.atoms.retain(|atom, _| !atom.depends_on(over));
            fill(this)
        })?;
        self.indices.extend(outer.map(|outer| (over.id(), outer)));
        Ok((CountedLoop { index, extent, body }, value))
    }

    fn nest(&mut self, domain: &[Index], body: &[Statement]) -> Result<()> {
        if let [first, rest @ ..] = domain {
            let (over, ()) = self.repeat(first, |this| this.nest(rest, body))?;
            self.code.body.push(Instruction::For(over));
            return Ok(());
        }
        let instructions = self.statements(body)?;
        for (local, register) in self.locals.clone() {
            let zero = self.zero(local.element);
            self.code.body.push(Instruction::Move(register, zero));
        }
        self.code.body.extend(instructions);
        Ok(())
    }

    fn statements(&mut self, statements: &[Statement]) -> Result<Vec<Instruction>> {
        let fill = |this: &mut Self| statements.iter().try_for_each(|one| this.statement(one));
        Ok(self.block(fill)?.0)
    }

    fn statement(&mut self, statement: &Statement) -> Result<()> {
        // Locals and results may have changed since the last statement.
        self.computed = Computed::default();
        let instruction = match statement {
            Statement::Set(local, value) => {
                Instruction::Move(self.local(*local), self.scalar(value)?)
            }
            Statement::Store { result, indices, value } => {
                Instruction::Store(*result, self.sizes(indices)?, self.scalar(value)?)
            }
            Statement::For(index, body) => {
                let fill = |this: &mut Self| body.iter().try_for_each(|one| this.statement(one));
                Instruction::For(self.repeat(index, fill)?.0)
            }
            Statement::While(condition, body) => {
                let (test, condition) = self.block(|this| this.scalar(condition))?;
                Instruction::While(test, condition, self.statements(body)?)
            }
            Statement::If { condition, then, otherwise } => {
                let condition = self.scalar(condition)?;
                Instruction::If(condition, [self.statements(then)?, self.statements(otherwise)?])
            }
        };
        self.code.body.push(instruction);
        Ok(())
    }

    fn scalar(&mut self, scalar: &Scalar) -> Result<Register> {
        if let Some(&register) = self.computed.scalars.get(scalar) {
            return Ok(register);
        }
        let mut to = self.zero(scalar.element());
        let instruction = match scalar.kind() {
            ScalarKind::Constant(number) => return Ok(self.register(*number)),
            ScalarKind::Local(local) => return Ok(self.local(*local)),
            ScalarKind::Size(size) => Instruction::ToNumber(to, scalar.element(), self.size(size)?),
            ScalarKind::Load { operand, indices } => {
                Instruction::Load(to, *operand, self.sizes(indices)?)
            }
            ScalarKind::LoadResult { result, indices } => {
                Instruction::LoadResult(to, *result, self.sizes(indices)?)
            }
            ScalarKind::Apply(function, operands) => {
                let operands = operands.iter().map(|operand| self.scalar(operand));
                Instruction::Apply(to, *function, operands.collect::<Result<_>>()?)
            }
            ScalarKind::Guard { condition, then, otherwise } => Instruction::If(
                self.scalar(condition)?,
                [self.side(to, then)?, self.side(to, otherwise)?],
            ),
            ScalarKind::Reduce { reduction, index, body } => {
                for unchanging in body.reductions_without(index) {
                    self.scalar(unchanging)?;
                }
                let (over, term) = self.repeat(index, |this| this.scalar(body))?;
                Instruction::Reduce { total: to, reduction: *reduction, over, term }
            }
            ScalarKind::Checked { value, extent, fault } => {
                to = self.scalar(value)?;
                Instruction::Check { value: to, extent: self.size(extent)?, fault: fault.0.clone() }
            }
        };
        self.code.body.push(instruction);
        self.computed.scalars.insert(scalar.clone(), to);
        Ok(to)
    }

    fn side(&mut self, to: Register, value: &Scalar) -> Result<Vec<Instruction>> {
        let (mut body, value) = self.block(|this| this.scalar(value))?;
        body.push(Instruction::Move(to, value));
        Ok(body)
    }

    fn sizes(&mut self, sizes: &[Size]) -> Result<Vec<Integer>> {
        sizes.iter().map(|size| self.size(size)).collect()
    }

    fn size(&mut self, size: &Size) -> Result<Integer> {
        if size.is_uniform() {
            return Ok(self.integer(self.symbols.evaluate(size)?));
        }
        let mut terms = Vec::new();
        for term in size.terms() {
            let factors = term.factors.iter().map(|atom| self.atom(atom));
            terms.push((term.coefficient as i64, factors.collect::<Result<Vec<_>>>()?));
        }
        if let [(1, factors)] = &terms[..]
            && let [only] = factors[..]
        {
            return Ok(only);
        }
        let to = self.integer(0);
        self.code.body.push(Instruction::Polynomial(to, terms));
        Ok(to)
    }

    fn atom(&mut self, atom: &Atom) -> Result<Integer> {
        if let Some(&register) = self.computed.atoms.get(atom) {
            return Ok(register);
        } else if atom.is_uniform() {
            return self.size(&atom.clone().into());
        }
        let to = self.integer(0);
        let instruction = match atom.kind() {
            AtomKind::Index(index) => return Ok(self.indices[&index.id()]),
            AtomKind::Data(scalar) => Instruction::ToInteger(to, self.scalar(scalar)?),
            AtomKind::Select(condition, then, otherwise) => Instruction::Choose(
                to,
                [self.size(condition)?, self.size(then)?, self.size(otherwise)?],
            ),
            kind => {
                let (operator, left, right) = kind.as_binary().expect("the rest are uniform");
                Instruction::Operate(to, operator, [self.size(left)?, self.size(right)?])
            }
        };
        self.code.body.push(instruction);
        self.computed.atoms.insert(atom.clone(), to);
        Ok(to)
    }
}
