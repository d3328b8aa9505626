//! Writes small CPU bundles without the compiler, from the kernels in `../kernels`.

use migx_finish::{Job, Search, Toolchain, default_options};
use migx_format::*;
use migx_loader::Bundle;
use std::collections::BTreeMap;
use std::io::Cursor;
use std::sync::Mutex;

pub const TARGET: Target =
    Target::Cpu(if cfg!(target_arch = "aarch64") { CpuLevel::Aarch64 } else { CpuLevel::X86V2 });

/// Compiles each source once for all tests.
pub fn compile(name: &str, source: &str) -> Vec<u8> {
    static COMPILED: Mutex<BTreeMap<String, Vec<u8>>> = Mutex::new(BTreeMap::new());
    let compile = || {
        let toolchain = Toolchain::find(&TARGET, &Search::default()).unwrap();
        toolchain.compile(&Job::new(name, source, &default_options(&TARGET))).unwrap().object
    };
    COMPILED.lock().unwrap().entry(source.into()).or_insert_with(compile).clone()
}

pub struct Builder {
    writer: Writer<Cursor<Vec<u8>>>,
    pub signature: Signature,
    pub program: Program,
    /// Targets that get a copy of the program.
    pub other_targets: Vec<Target>,
}

impl Builder {
    /// Each dynamic dimension ranges over 0..=100,000.
    pub fn new(dimensions: &[&str]) -> Self {
        let symbol = |&name: &&str| Symbol { name: name.into(), minimum: 0, maximum: 100_000 };
        let symbols = dimensions.iter().map(symbol).collect();
        let program = Program {
            target: TARGET,
            least_driver: 0,
            options: default_options(&TARGET),
            variables: 0,
            // So a symbol's number is also that of its expression.
            expressions: (0..dimensions.len() as u32).map(Expression::Symbol).collect(),
            buffers: Vec::new(),
            kernels: Vec::new(),
            steps: Vec::new(),
            output_shapes: Vec::new(),
            faults: Vec::new(),
        };
        Self {
            writer: Writer::new(Cursor::new(Vec::new())).unwrap(),
            signature: Signature { symbols, ..Signature::default() },
            program,
            other_targets: Vec::new(),
        }
    }

    fn expression(&mut self, expression: Expression) -> ExpressionId {
        self.program.expressions.push(expression);
        self.program.expressions.len() as u32 - 1
    }

    pub fn constant(&mut self, value: i64) -> ExpressionId {
        self.expression(Expression::Constant(value))
    }

    pub fn binary(&mut self, operator: Operator, left: u32, right: u32) -> ExpressionId {
        self.expression(Expression::Binary(operator, left, right))
    }

    /// The bytes of a float32 tensor.
    pub fn bytes(&mut self, shape: &[ExpressionId]) -> ExpressionId {
        let four = self.constant(4);
        shape.iter().fold(four, |bytes, &size| self.binary(Operator::Multiply, bytes, size))
    }

    /// A variable, and the expression that reads it.
    pub fn variable(&mut self) -> (SymbolId, ExpressionId) {
        let symbol = self.signature.symbols.len() as u32 + self.program.variables;
        self.program.variables += 1;
        (symbol, self.expression(Expression::Symbol(symbol)))
    }

    pub fn buffer(&mut self, buffer: Buffer) -> BufferId {
        self.program.buffers.push(buffer);
        self.program.buffers.len() as u32 - 1
    }

    pub fn input(&mut self, name: &str, symbols: &[SymbolId]) -> BufferId {
        let shape = symbols.iter().copied().map(Dimension::Symbol).collect();
        self.signature.inputs.push(Input { name: name.into(), element: ElementType::F32, shape });
        self.buffer(Buffer::Input(self.signature.inputs.len() as u32 - 1))
    }

    /// Declares and allocates a float32 output. Only bare dimensions are known beforehand.
    pub fn output(&mut self, name: &str, shape: &[ExpressionId]) -> BufferId {
        let symbols = self.signature.symbols.len() as u32;
        let known = shape.iter().map(|&size| (size < symbols).then_some(size)).collect();
        let output = Output { name: name.into(), element: ElementType::F32, shape: known };
        self.signature.outputs.push(output);
        self.program.output_shapes.push(shape.to_vec());
        let buffer = self.buffer(Buffer::Output(self.signature.outputs.len() as u32 - 1));
        self.allocate(buffer, shape);
        buffer
    }

    pub fn temporary(&mut self, shape: &[ExpressionId]) -> BufferId {
        let buffer = self.buffer(Buffer::Temporary);
        self.allocate(buffer, shape);
        buffer
    }

    fn allocate(&mut self, buffer: BufferId, shape: &[ExpressionId]) {
        let bytes = self.bytes(shape);
        self.step(Step::Allocate { buffer, bytes });
    }

    pub fn weight(&mut self, value: f32) -> BufferId {
        let span = self.writer.add_weight(&value.to_le_bytes()).unwrap();
        self.buffer(Buffer::Weight(span))
    }

    /// `macros` are names with their argument positions. `listed` are sizes for a single macro.
    pub fn kernel(
        &mut self,
        name: &str,
        source: &str,
        macros: &[(&str, u32)],
        listed: &[i64],
    ) -> u32 {
        let size_macro =
            |&(name, argument): &(&str, u32)| SizeMacro { name: name.into(), argument };
        let size_macros: Vec<_> = macros.iter().map(size_macro).collect();
        let mut code = |sizes: &[i64]| {
            let source = Kernel::finished_source(&size_macros, sizes, source);
            self.writer.add_code(&TARGET, &compile(name, &source))
        };
        let listed =
            listed.iter().map(|&size| ListedCode { sizes: vec![size], code: code(&[size]) });
        let (listed, code) = (listed.collect(), code(&[]));
        let (name, source) = (name.into(), vec![self.writer.add_source(source)]);
        let kernel = Kernel { name, code, portable_code: None, source, size_macros, listed };
        self.program.kernels.push(kernel);
        self.program.kernels.len() as u32 - 1
    }

    /// The arguments are the buffers and then the sizes. Scratch memory holds the last size.
    pub fn launch(
        &mut self,
        kernel: KernelId,
        tasks: ExpressionId,
        buffers: &[u32],
        sizes: &[u32],
    ) {
        let buffers = buffers.iter().copied().map(Argument::Buffer);
        let one = self.constant(1);
        let launch = Launch {
            guard: None,
            kernel,
            arguments: buffers.chain(sizes.iter().copied().map(Argument::Size)).collect(),
            grid: [tasks, one, one],
            block: [1; 3],
            scratch_bytes: self.bytes(sizes.last().copied().as_slice()),
            attributes: Vec::new(),
        };
        let label = format!("step {}", self.program.steps.len());
        self.step(Step::Launch { label, variants: vec![launch] });
    }

    pub fn step(&mut self, step: Step) {
        self.program.steps.push(step);
    }

    /// The steps that `build` adds, for an `If` or a `Loop`.
    pub fn block(&mut self, build: impl FnOnce(&mut Self)) -> Vec<Step> {
        let outer = std::mem::take(&mut self.program.steps);
        build(self);
        std::mem::replace(&mut self.program.steps, outer)
    }

    pub fn write(self) -> Vec<u8> {
        let Self { writer, mut signature, program, other_targets } = self;
        let symbols = (0..signature.symbols.len() as u32).map(Expression::Symbol);
        signature.expressions.splice(0..0, symbols);
        let copies = other_targets.into_iter().map(|target| Program { target, ..program.clone() });
        let programs = copies.chain([program.clone()]).collect();
        let entry = Entry { name: "main".into(), signature, programs };
        writer.finish(&[entry], &Provenance::default()).unwrap().0.into_inner()
    }

    pub fn bundle(self) -> Bundle {
        Bundle::from_bytes(&self.write()).unwrap()
    }
}
