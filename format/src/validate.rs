//! Checks that every index and span of a bundle's entries refers to something.
//!
//! Tools and the loader index with them afterwards. What depends on sizes, such as whether a
//! buffer is live or a copy fits, is checked by the loader as it follows the steps.

use crate::target::is_chip_name;
use crate::{
    Argument, Buffer, BufferId, Dimension, Entry, Error, Expression, ExpressionId, Kernel, Launch,
    MOST_NESTING, Program, Requirement, Roles, Signature, Span, StateLayout, StateTensor, Step,
    SymbolId, Target, TensorMap, TensorWindow, WEIGHT_ALIGNMENT,
};
use std::collections::HashSet;

const MOST_VARIABLES: u32 = 1 << 20;
const MOST_LENGTHS: usize = 1024;
const MOST_SOURCE_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy)]
pub(crate) struct SectionLengths {
    pub weights: u64,
    pub code: u64,
    pub sources: u64,
}

type Checked = Result<(), String>;

pub(crate) fn validate(
    entries: &[Entry],
    states: &[StateLayout],
    roles: &[Roles],
    lengths: SectionLengths,
) -> Result<(), Error> {
    ensure(!entries.is_empty(), "it has no entry point").map_err(Error::Invalid)?;
    ensure(states.len() == entries.len(), "it has not one state for each entry point")
        .map_err(Error::Invalid)?;
    ensure(roles.len() == entries.len(), "it has not one list of roles for each entry point")
        .map_err(Error::Invalid)?;
    for ((Entry { signature, programs, .. }, state), roles) in entries.iter().zip(states).zip(roles)
    {
        let roles_suit = roles.suit(signature, state.tensors.len());
        check_signature(signature, state.capacity)
            .and_then(|()| check_state(signature, state))
            .and_then(|()| ensure(roles_suit, "a role does not suit its tensor"))
            .map_err(|fault| Error::Invalid(format!("in a signature, {fault}")))?;
        for program in programs {
            let outputs = vec![false; signature.outputs.len()];
            Checker { signature, program, lengths, allocated_outputs: outputs }.check().map_err(
                |fault| Error::Invalid(format!("in the program for {}, {fault}", program.target)),
            )?;
        }
    }
    Ok(())
}

fn ensure(condition: bool, fault: &str) -> Checked {
    if condition { Ok(()) } else { Err(fault.into()) }
}

fn check_index(what: &str, index: u32, count: usize) -> Checked {
    if (index as usize) < count { Ok(()) } else { Err(format!("{what} {index} is undefined")) }
}

fn check_span(what: &str, span: Span, section_length: u64, alignment: u64) -> Checked {
    let inside = span.offset.checked_add(span.length).is_some_and(|end| end <= section_length);
    if inside && span.offset.is_multiple_of(alignment) {
        return Ok(());
    }
    Err(format!("{what} at offset {} is misaligned or outside its section", span.offset))
}

fn check_table(table: &[Expression], symbols: usize) -> Checked {
    for (position, expression) in table.iter().enumerate() {
        let earlier = |operands: &[ExpressionId]| check_expressions(operands, position);
        match *expression {
            Expression::Constant(_) => {}
            Expression::Symbol(symbol) => check_index("symbol", symbol, symbols)?,
            Expression::Binary(_, left, right) => earlier(&[left, right])?,
            Expression::Select(condition, then, otherwise) => {
                earlier(&[condition, then, otherwise])?
            }
        }
    }
    Ok(())
}

fn check_expressions(ids: &[ExpressionId], count: usize) -> Checked {
    ids.iter().try_for_each(|&id| check_index("expression", id, count))
}

fn check_requirement(requirement: &Requirement, table: &[Expression]) -> Checked {
    check_expressions(&[requirement.condition], table.len())?;
    check_expressions(&requirement.values, table.len())
}

fn check_signature(signature: &Signature, capacity: Option<SymbolId>) -> Checked {
    let table = &signature.expressions;
    check_table(table, signature.symbols.len())?;
    let mut given = vec![false; signature.symbols.len()];
    for dimension in signature.inputs.iter().flat_map(|input| &input.shape) {
        if let Dimension::Symbol(symbol) = *dimension {
            check_index("symbol", symbol, given.len())?;
            given[symbol as usize] = true;
        }
    }
    if let Some(capacity) = capacity {
        check_index("symbol", capacity, given.len())?;
        let is_free = !std::mem::replace(&mut given[capacity as usize], true);
        ensure(is_free, "the state's capacity appears in an input")?;
    }
    for (symbol, given) in signature.symbols.iter().zip(given) {
        ensure(given, "a symbol appears in no input")?;
        ensure(symbol.minimum <= symbol.maximum, "a symbol has an empty range")?;
    }
    for &size in signature.outputs.iter().flat_map(|output| &output.shape).flatten() {
        check_expressions(&[size], table.len())?;
    }
    signature.requirements.iter().try_for_each(|requirement| check_requirement(requirement, table))
}

fn check_state(signature: &Signature, state: &StateLayout) -> Checked {
    let Signature { symbols, inputs, outputs, .. } = signature;
    let count = state.tensors.len();
    ensure(count <= inputs.len().min(outputs.len()), "the state has too many tensors")?;
    ensure(count > 0 || *state == StateLayout::default(), "a state without tensors has sizes")?;
    ensure(state.lengths.len() <= MOST_LENGTHS, "the state has too many lengths")?;
    state.lengths.iter().try_for_each(|&length| check_index("symbol", length, symbols.len()))?;
    let (outside, inputs) = inputs.split_at(inputs.len() - count);
    let given: HashSet<_> = outside.iter().flat_map(|input| &input.shape).collect();
    let ports = inputs.iter().zip(&outputs[outputs.len() - count..]);
    for (tensor, (input, output)) in state.tensors.iter().zip(ports) {
        let StateTensor { first_shape, row_axis, length_axis, in_place } = tensor;
        let rank = first_shape.len();
        let is_alike = input.element == output.element
            && input.shape.len() == rank
            && output.shape.len() == rank;
        ensure(is_alike, "a state's input and output differ in type or rank")?;
        ensure(input.element.bits() >= 8, "a state has elements of under a byte")?;
        let is_known =
            |size: &Dimension| matches!(size, Dimension::Fixed(_)) || given.contains(size);
        ensure(first_shape.iter().all(is_known), "a state's first shape has an unknown size")?;
        row_axis.iter().chain(length_axis).try_for_each(|&axis| check_index("axis", axis, rank))?;
        ensure(row_axis.is_none() || row_axis != length_axis, "a state's rows are its length")?;
        let can_grow = length_axis.is_some_and(|axis| {
            first_shape[axis as usize] == Dimension::Fixed(0)
                && output.shape[axis as usize].is_some()
        });
        ensure(!in_place || can_grow && state.capacity.is_some(), "a state cannot stay in place")?;
    }
    Ok(())
}

fn is_identifier(name: &str) -> bool {
    name.bytes().next().is_some_and(|first| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

struct Checker<'entry> {
    signature: &'entry Signature,
    program: &'entry Program,
    lengths: SectionLengths,
    allocated_outputs: Vec<bool>,
}

impl Checker<'_> {
    fn check(mut self) -> Checked {
        let Self { signature, program, .. } = self;
        if let Target::Hip(chip) = &program.target {
            ensure(is_chip_name(chip), "the chip's name is malformed")?;
        }
        ensure(program.variables <= MOST_VARIABLES, "there are too many variables")?;
        check_table(&program.expressions, signature.symbols.len() + program.variables as usize)?;
        for buffer in &program.buffers {
            match *buffer {
                Buffer::Input(input) => check_index("input", input, signature.inputs.len())?,
                Buffer::Output(output) => check_index("output", output, signature.outputs.len())?,
                Buffer::Weight(span) => {
                    check_span("a weight", span, self.lengths.weights, WEIGHT_ALIGNMENT)?
                }
                Buffer::Temporary | Buffer::Status | Buffer::Counters(_) | Buffer::Seed => {}
            }
        }
        program.kernels.iter().try_for_each(|kernel| self.kernel(kernel))?;
        self.block(&program.steps, 0)?;
        ensure(!self.allocated_outputs.contains(&false), "an output is never allocated")?;
        let ranks = signature.outputs.iter().map(|output| output.shape.len());
        let ranks_match = ranks.eq(program.output_shapes.iter().map(Vec::len));
        ensure(ranks_match, "the output shapes do not match the signature")?;
        program.output_shapes.iter().try_for_each(|shape| self.expressions(shape))
    }

    fn kernel(&self, kernel: &Kernel) -> Checked {
        let mut names = kernel.size_macros.iter().map(|size_macro| size_macro.name.as_str());
        ensure(is_identifier(&kernel.name), "a kernel's name is not an identifier")?;
        ensure(names.all(is_identifier), "a size macro's name is not an identifier")?;
        let listed = kernel.listed.iter().map(|listed| listed.code);
        for span in listed.chain([kernel.code]).chain(kernel.portable_code) {
            ensure(span.length > 0, "a code object is empty")?;
            check_span("code", span, self.lengths.code, self.program.target.code_alignment())?;
        }
        let mut source_bytes = 0;
        for &piece in &kernel.source {
            check_span("source", piece, self.lengths.sources, 1)?;
            source_bytes += piece.length;
            ensure(source_bytes <= MOST_SOURCE_BYTES, "a kernel's source is too long")?;
        }
        let macros = kernel.size_macros.len();
        let complete = kernel.listed.iter().all(|listed| listed.sizes.len() == macros);
        ensure(complete, "listed code does not have one size for each macro")
    }

    fn block(&mut self, steps: &[Step], depth: usize) -> Checked {
        ensure(depth <= MOST_NESTING, "steps are nested too deeply")?;
        steps.iter().try_for_each(|step| self.step(step, depth))
    }

    fn step(&mut self, step: &Step, depth: usize) -> Checked {
        match step {
            Step::Allocate { buffer, bytes } => {
                match self.buffer(*buffer)? {
                    Buffer::Output(output) => {
                        let allocated = &mut self.allocated_outputs[output as usize];
                        let once = depth == 0 && !std::mem::replace(allocated, true);
                        ensure(once, "an output is allocated twice, or in an If or a Loop")?;
                    }
                    _ => self.temporary(*buffer)?,
                }
                self.expressions(&[*bytes])
            }
            Step::Release(buffer) => self.temporary(*buffer),
            Step::Move { from, to } => self.temporary(*from).and(self.temporary(*to)),
            Step::Copy { from, to, bytes } => {
                self.buffer(*from)?;
                let writable = matches!(self.buffer(*to)?, Buffer::Temporary | Buffer::Output(_));
                ensure(writable, "a copy writes to a read-only buffer")?;
                self.expressions(&[*bytes])
            }
            Step::Launch { variants, .. } => {
                variants.iter().try_for_each(|launch| self.launch(launch))
            }
            Step::ReadSizes { buffer, variables } => {
                self.buffer(*buffer)?;
                variables.iter().try_for_each(|&variable| self.variable(variable))
            }
            Step::Assign(assignments) => assignments.iter().try_for_each(|&(variable, value)| {
                self.variable(variable).and(self.expressions(&[value]))
            }),
            Step::Require(requirement) => check_requirement(requirement, &self.program.expressions),
            Step::If { condition, then, otherwise } => {
                self.expressions(&[*condition])?;
                self.block(then, depth + 1)?;
                self.block(otherwise, depth + 1)
            }
            Step::Loop { condition, body } => {
                self.expressions(&[*condition])?;
                self.block(body, depth + 1)
            }
        }
    }

    fn launch(&self, launch: &Launch) -> Checked {
        check_index("kernel", launch.kernel, self.program.kernels.len())?;
        self.expressions(launch.guard.as_slice())?;
        self.expressions(&launch.grid)?;
        self.expressions(&[launch.scratch_bytes])?;
        ensure(!launch.block.contains(&0), "a launch has an empty block")?;
        for argument in &launch.arguments {
            match argument {
                Argument::Buffer(buffer) => self.buffer(*buffer).map(drop)?,
                Argument::Size(size) => self.expressions(&[*size])?,
                Argument::TensorMap(map) => self.tensor_map(map)?,
            }
        }
        let macros = &self.program.kernels[launch.kernel as usize].size_macros;
        let mut arguments = macros.iter().map(|item| launch.arguments.get(item.argument as usize));
        let all_sizes = arguments.all(|argument| matches!(argument, Some(Argument::Size(_))));
        ensure(all_sizes, "a size macro names an argument that is not a size")
    }

    fn tensor_map(&self, map: &TensorMap) -> Checked {
        ensure(matches!(self.program.target, Target::Cuda(_)), "a tensor map needs CUDA")?;
        self.buffer(map.buffer)?;
        self.expressions(&[map.byte_offset])?;
        self.expressions(&map.shape)?;
        self.expressions(&map.byte_strides)?;
        let rank = map.shape.len();
        let window_fits = match &map.window {
            TensorWindow::Tiled { shape } => shape.len() == rank,
            TensorWindow::Im2col { lower_corner, upper_corner, .. } => {
                lower_corner.len() + 2 == rank && upper_corner.len() + 2 == rank
            }
        };
        let strides_fit = map.byte_strides.len() + 1 == rank && map.element_strides.len() == rank;
        ensure(rank <= 5 && window_fits && strides_fit, "a tensor map's ranks disagree")?;
        ensure([0, 32, 64, 128].contains(&map.swizzle_bytes), "a tensor map's swizzle is unknown")
    }

    fn expressions(&self, ids: &[ExpressionId]) -> Checked {
        check_expressions(ids, self.program.expressions.len())
    }

    fn buffer(&self, buffer: BufferId) -> Result<Buffer, String> {
        check_index("buffer", buffer, self.program.buffers.len())?;
        Ok(self.program.buffers[buffer as usize])
    }

    fn temporary(&self, buffer: BufferId) -> Checked {
        let temporary = self.buffer(buffer)? == Buffer::Temporary;
        ensure(temporary, "a buffer that is not a temporary is allocated, released or moved")
    }

    fn variable(&self, variable: SymbolId) -> Checked {
        let symbols = self.signature.symbols.len();
        ensure(variable as usize >= symbols, "a step sets one of the signature's symbols")?;
        check_index("symbol", variable, symbols + self.program.variables as usize)
    }
}
