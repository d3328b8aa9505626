//! A program: the buffers, kernels and steps that compute an entry point on one target.

use crate::{ElementType, Expression, ExpressionId, Requirement, SymbolId, Target};
use bincode::{Decode, Encode};

pub type BufferId = u32;
pub type KernelId = u32;

/// How many `If` and `Loop` steps may enclose a step.
pub const MOST_NESTING: usize = 128;

/// A run of bytes within a section.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Span {
    pub offset: u64,
    pub length: u64,
}

impl Span {
    /// The bytes of a validated span.
    pub fn range(self) -> std::ops::Range<usize> {
        self.offset as usize..(self.offset + self.length) as usize
    }
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Program {
    pub target: Target,
    /// The least driver version that loads the code, as the driver reports it; 0 for any.
    pub least_driver: u32,
    /// The compiler options of every kernel's source.
    pub options: Vec<String>,
    /// How many symbols the steps set. They are numbered after the signature's.
    pub variables: u32,
    pub expressions: Vec<Expression>,
    pub buffers: Vec<Buffer>,
    pub kernels: Vec<Kernel>,
    pub steps: Vec<Step>,
    /// The shape of each output, evaluated after the last step.
    pub output_shapes: Vec<Vec<ExpressionId>>,
    /// What each value of the status word means; 1 is the first message.
    pub faults: Vec<String>,
}

impl Program {
    pub fn reads_seed(&self) -> bool {
        self.buffers.contains(&Buffer::Seed)
    }

    /// Whether it has something that a reader of version 1 would not know.
    pub(crate) fn needs_version_2(&self) -> bool {
        fn rounds(steps: &[Step]) -> bool {
            steps.iter().any(|step| match step {
                Step::Launch { variants, .. } => variants
                    .iter()
                    .any(|launch| launch.attributes.contains(&Attribute::RoundsToTf32)),
                Step::If { then, otherwise, .. } => rounds(then) || rounds(otherwise),
                Step::Loop { body, .. } => rounds(body),
                _ => false,
            })
        }
        self.reads_seed() || rounds(&self.steps)
    }

    /// The span of each buffer that is a weight. Equal weights have the same one.
    pub fn weights(&self) -> impl Iterator<Item = Span> {
        self.buffers.iter().filter_map(|buffer| match buffer {
            Buffer::Weight(span) => Some(*span),
            _ => None,
        })
    }
}

/// Memory that steps refer to. Tensors are dense and row-major at the program's edges.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub enum Buffer {
    /// The signature's input at this position; never written.
    Input(u32),
    /// The signature's output at this position. One `Allocate` outside any `If` or `Loop`
    /// gives its size; it is never released or moved.
    Output(u32),
    /// Part of the weights section; never written.
    Weight(Span),
    /// Lives from its `Allocate` or `Move` to its `Release` or `Move`; starts undefined.
    Temporary,
    /// A 32-bit word, zero at the start of a run, to which a kernel writes a fault's number.
    /// The loader checks it at each `ReadSizes` and after the last step.
    Status,
    /// This many bytes, zeroed when a context is made. Each launch leaves them zero again.
    Counters(u64),
    /// Three 64-bit words that random numbers follow from: the session's seed, its entropy, and
    /// the number of the run. Never written by a kernel. Since version 2.
    Seed,
}

// A new variant also needs its arm in `encoding::decode_step`.
#[derive(Clone, Debug, PartialEq, Encode)]
pub enum Step {
    Allocate {
        buffer: BufferId,
        bytes: ExpressionId,
    },
    Release(BufferId),
    /// Hands a live temporary's memory to one that is not live.
    Move {
        from: BufferId,
        to: BufferId,
    },
    Copy {
        from: BufferId,
        to: BufferId,
        bytes: ExpressionId,
    },
    /// Runs the first launch whose guard holds, if any.
    Launch {
        label: String,
        variants: Vec<Launch>,
    },
    /// Waits for the device, and sets variables from a buffer of 64-bit integers.
    ReadSizes {
        buffer: BufferId,
        variables: Vec<SymbolId>,
    },
    /// Evaluates all the expressions, then sets the variables.
    Assign(Vec<(SymbolId, ExpressionId)>),
    Require(Requirement),
    If {
        condition: ExpressionId,
        then: Vec<Step>,
        otherwise: Vec<Step>,
    },
    /// Repeats the body while the condition is not zero.
    Loop {
        condition: ExpressionId,
        body: Vec<Step>,
    },
}

/// One call of a kernel. A grid with a zero in it launches nothing.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Launch {
    pub guard: Option<ExpressionId>,
    pub kernel: KernelId,
    pub arguments: Vec<Argument>,
    /// Blocks on a GPU. On a CPU the first is the number of tasks, and the others are 1.
    pub grid: [ExpressionId; 3],
    /// Threads per block; all 1 on a CPU.
    pub block: [u32; 3],
    /// Dynamic shared memory per block, or scratch memory per CPU thread.
    pub scratch_bytes: ExpressionId,
    pub attributes: Vec<Attribute>,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Argument {
    /// The buffer's address.
    Buffer(BufferId),
    /// A signed 64-bit integer.
    Size(ExpressionId),
    /// A 128-byte CUDA tensor map, passed by value.
    TensorMap(Box<TensorMap>),
}

/// The arguments of `cuTensorMapEncodeTiled` or `cuTensorMapEncodeIm2col`, innermost first.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct TensorMap {
    pub buffer: BufferId,
    pub byte_offset: ExpressionId,
    pub element: ElementType,
    pub shape: Vec<ExpressionId>,
    /// For each dimension but the innermost.
    pub byte_strides: Vec<ExpressionId>,
    pub element_strides: Vec<u32>,
    /// 0, 32, 64 or 128.
    pub swizzle_bytes: u32,
    pub window: TensorWindow,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum TensorWindow {
    Tiled { shape: Vec<u32> },
    Im2col { lower_corner: Vec<i32>, upper_corner: Vec<i32>, channels: u32, pixels: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub enum Attribute {
    /// Blocks per cluster.
    Cluster([u32; 3]),
    /// The kernel may start before the previous one ends, and waits for it by itself.
    DependentLaunch,
    /// Its tensor maps of float32 round what they copy to TF32. Since version 2.
    RoundsToTf32,
}

/// Machine code, and the precompile record from which to make more of it.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Kernel {
    /// The symbol of the entry function.
    pub name: String,
    /// In the code section. It reads every size from its arguments.
    pub code: Span,
    /// PTX of the same source in the code section, for later chips.
    pub portable_code: Option<Span>,
    /// Pieces of the sources section that make the source when joined.
    pub source: Vec<Span>,
    /// The macros that finishing defines. A kernel without any is static.
    pub size_macros: Vec<SizeMacro>,
    pub listed: Vec<ListedCode>,
}

/// A macro of the source that defaults to a `Size` argument.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct SizeMacro {
    pub name: String,
    /// The position among a launch's arguments. Finished code still takes it, and ignores it.
    pub argument: u32,
}

/// A kernel finished at build time.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct ListedCode {
    /// One for each size macro.
    pub sizes: Vec<i64>,
    pub code: Span,
}

impl Kernel {
    /// The source with its size macros defined, one size for each. The compiler and the loader
    /// both finish through this, so the same sizes give the same code object.
    pub fn finished_source(macros: &[SizeMacro], sizes: &[i64], source: &str) -> String {
        let defines = macros.iter().zip(sizes);
        let defines = defines.map(|(item, size)| format!("#define {} ({size}LL)\n", item.name));
        defines.chain([source.to_owned()]).collect()
    }
}
