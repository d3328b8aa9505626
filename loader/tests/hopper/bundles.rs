//! Programs for `sm_90`, made without the compiler.

use migx_finish::{Job, Search, Toolchain, default_options};
use migx_format::Argument::Buffer as At;
use migx_format::*;
use std::io::Cursor;

const TARGET: Target = Target::Cuda(90);
pub const ELEMENTS: usize = 128;
/// How many dependent launches follow one another.
pub const CHAIN: usize = 100;

struct Builder {
    writer: Writer<Cursor<Vec<u8>>>,
    signature: Signature,
    program: Program,
}

impl Builder {
    fn new(element: ElementType, input_shape: &[usize]) -> Self {
        let shape = input_shape.iter().map(|&size| Dimension::Fixed(size as u64)).collect();
        let inputs = vec![Input { name: "x".into(), element, shape }];
        let program = Program {
            target: TARGET,
            least_driver: 0,
            options: default_options(&TARGET),
            variables: 0,
            expressions: Vec::new(),
            buffers: vec![Buffer::Input(0)],
            kernels: Vec::new(),
            steps: Vec::new(),
            output_shapes: Vec::new(),
            faults: vec!["a value is negative".into()],
        };
        let signature = Signature { inputs, ..Signature::default() };
        Self { writer: Writer::new(Cursor::default()).unwrap(), signature, program }
    }

    fn size(&mut self, value: usize) -> ExpressionId {
        self.program.expressions.push(Expression::Constant(value as i64));
        self.program.expressions.len() as ExpressionId - 1
    }

    fn buffer(&mut self, buffer: Buffer) -> BufferId {
        self.program.buffers.push(buffer);
        self.program.buffers.len() as BufferId - 1
    }

    fn allocated(&mut self, buffer: Buffer, bytes: usize) -> BufferId {
        let (buffer, bytes) = (self.buffer(buffer), self.size(bytes));
        self.program.steps.push(Step::Allocate { buffer, bytes });
        buffer
    }

    fn output(&mut self, bytes: usize) -> BufferId {
        let position = self.signature.outputs.len() as u32;
        let (name, shape) = (format!("y{position}"), vec![Some(position)]);
        self.signature.expressions.push(Expression::Constant(bytes as i64));
        self.signature.outputs.push(Output { name, element: ElementType::U8, shape });
        let shape = vec![self.size(bytes)];
        self.program.output_shapes.push(shape);
        self.allocated(Buffer::Output(position), bytes)
    }

    fn copy_to_output(&mut self, from: BufferId, bytes: usize) {
        let (to, bytes) = (self.output(bytes), self.size(bytes));
        self.program.steps.push(Step::Copy { from, to, bytes });
    }

    fn kernel(&mut self, name: &str) -> KernelId {
        if let Some(id) = self.program.kernels.iter().position(|kernel| kernel.name == name) {
            return id as KernelId;
        }
        let job = Job::new(name, include_str!("kernels.cu"), &self.program.options);
        let code = Toolchain::find(&TARGET, &Search::default()).unwrap().compile(&job).unwrap();
        let code = self.writer.add_code(&TARGET, &code.object);
        let (source, size_macros, listed) = Default::default();
        let name = name.into();
        self.program.kernels.push(Kernel {
            name,
            code,
            portable_code: None,
            source,
            size_macros,
            listed,
        });
        self.program.kernels.len() as KernelId - 1
    }

    /// Launches one thread for each element.
    fn launch(&mut self, name: &str, arguments: Vec<Argument>, attributes: &[Attribute]) {
        let clustered =
            attributes.iter().any(|attribute| matches!(attribute, Attribute::Cluster(_)));
        let (blocks, shared_bytes) = if clustered { (4, 200 << 10) } else { (1, 0) };
        let launch = Launch {
            guard: None,
            kernel: self.kernel(name),
            arguments,
            grid: [blocks, 1, 1].map(|size| self.size(size)),
            block: [(ELEMENTS / blocks) as u32, 1, 1],
            scratch_bytes: self.size(shared_bytes),
            attributes: attributes.to_vec(),
        };
        self.program.steps.push(Step::Launch { label: name.into(), variants: vec![launch] });
    }

    fn finish(self) -> Vec<u8> {
        let entry =
            Entry { name: "main".into(), signature: self.signature, programs: vec![self.program] };
        self.writer.finish(&[entry], &Provenance::default()).unwrap().0.into_inner()
    }
}

/// Takes `x`, of 4 rows of 32. Returns `x + CHAIN + 2`, `x` moved up by a row, and `x`.
pub fn features() -> Vec<u8> {
    const BYTES: usize = 4 * ELEMENTS;
    let mut builder = Builder::new(ElementType::F32, &[4, 32]);
    let (sum, tile) = (builder.output(BYTES), builder.output(BYTES));
    builder.copy_to_output(0, BYTES);

    let temporaries = [(); 2].map(|()| builder.allocated(Buffer::Temporary, BYTES));
    let mut last = 0;
    for next in temporaries.into_iter().cycle().take(CHAIN) {
        builder.launch("increment", vec![At(last), At(next)], &[Attribute::DependentLaunch]);
        last = next;
    }
    let attributes = [Attribute::Cluster([2, 1, 1]), Attribute::DependentLaunch];
    builder.launch("add_cluster_size", vec![At(last), At(sum)], &attributes);

    let map = TensorMap {
        buffer: 0,
        byte_offset: builder.size(0),
        element: ElementType::F32,
        shape: vec![builder.size(32), builder.size(4)],
        byte_strides: vec![builder.size(128)],
        element_strides: vec![1, 1],
        swizzle_bytes: 0,
        window: TensorWindow::Tiled { shape: vec![32, 4] },
    };
    builder.launch("load_tile", vec![Argument::TensorMap(Box::new(map)), At(tile)], &[]);
    let status = builder.buffer(Buffer::Status);
    builder.launch("refuse_negatives", vec![At(0), At(status)], &[]);
    builder.program.steps.extend(temporaries.map(Step::Release));
    builder.finish()
}

/// Returns the weight and its input.
pub fn copies(weight: &[u8], input_bytes: usize) -> Vec<u8> {
    let mut builder = Builder::new(ElementType::U8, &[input_bytes]);
    let span = builder.writer.add_weight(weight).unwrap();
    let buffer = builder.buffer(Buffer::Weight(span));
    builder.copy_to_output(buffer, weight.len());
    builder.copy_to_output(0, input_bytes);
    builder.finish()
}
