//! The program under construction, and what methods may add to it.

use super::chip::Chip;
use super::expressions::Expressions;
use super::sharing::Kernels;
use super::{lifetime, steps};
use crate::emit::{Kernel, KernelSource, Parameters};
use crate::graph::{Element, ElementType, Graph, GraphError, Size, fingerprint, interpret};
use crate::schedule::{Buffer, Packings, Role, Schedule};
use crate::settings::Settings;
use migx_format::{self as format, Argument, Attribute, BufferId, Launch, Span, Step, Target};
use std::any::Any;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

/// A program whose kernels have yet to be compiled.
pub struct Lowered {
    /// Its `kernels`, `options` and `least_driver` are empty.
    pub program: format::Program,
    pub kernels: Vec<KernelSource>,
    /// The model's nodes in each launch step, in the order of the program's text.
    pub nodes: Vec<Vec<String>>,
    /// Where the program does more work than it might, in words.
    pub missed_fusions: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum LowerError {
    #[error(transparent)]
    Graph(#[from] GraphError),
    #[error("cannot write the weights: {0}")]
    Weights(#[from] std::io::Error),
}

pub type Result<T, E = LowerError> = std::result::Result<T, E>;

/// Stores one packed weight in the bundle.
pub type WeightSink<'a> = &'a mut dyn FnMut(&[u8]) -> std::io::Result<Span>;

pub struct Lowering<'a> {
    pub target: &'a Target,
    pub chip: Chip,
    pub settings: &'a Settings,
    pub expressions: Expressions,
    /// The node whose dispatch is being lowered.
    pub origin: Arc<str>,
    weights: WeightSink<'a>,
    packings: &'a Packings,
    buffer_count: u32,
    tables: Tables,
    body: OpenBody,
}

#[derive(Default)]
struct Tables {
    buffers: Vec<format::Buffer>,
    /// The program numbers only the buffers that its steps mention.
    ids: HashMap<u32, BufferId>,
    status: Option<BufferId>,
    packed: HashMap<u128, Box<dyn Any>>,
    kernels: Kernels,
    faults: Vec<String>,
    nodes: Vec<Vec<String>>,
    missed_fusions: Vec<String>,
}

#[derive(Default)]
struct OpenBody {
    steps: Vec<Step>,
    owned: BTreeSet<u32>,
    copies: HashMap<u128, Buffer>,
}

/// One way to do a launch step.
pub struct Variant {
    pub kernel: Kernel,
    /// The first variant whose guard is not zero runs.
    pub guard: Size,
    /// Tasks on a CPU.
    pub blocks: Size,
    /// In each block; 1 on a CPU.
    pub threads: usize,
    /// Dynamic shared memory for each block, or scratch memory for each CPU thread.
    pub scratch_bytes: Size,
    pub cluster_blocks: usize,
    /// Whether the copy engine rounds the float32 that it moves.
    pub rounds_to_tf32: bool,
}

impl Variant {
    pub fn new(kernel: Kernel, blocks: Size, threads: usize) -> Self {
        Self {
            kernel,
            guard: 1.into(),
            blocks,
            threads,
            scratch_bytes: 0.into(),
            cluster_blocks: 1,
            rounds_to_tf32: false,
        }
    }

    pub fn with_scratch(self, bytes: impl Into<Size>) -> Self {
        Self { scratch_bytes: bytes.into(), ..self }
    }
}

pub fn lower(
    graph: &Graph,
    schedule: &Schedule,
    target: &Target,
    settings: &Settings,
    weights: WeightSink,
) -> Result<Lowered> {
    let mut lowering = Lowering {
        target,
        chip: Chip::of(target)?,
        settings,
        expressions: Expressions::new(graph.symbols.len()),
        origin: "".into(),
        weights,
        packings: &schedule.packings,
        buffer_count: schedule.buffer_count,
        tables: Tables::default(),
        body: OpenBody::default(),
    };
    let steps = steps::lower_body(&mut lowering, &schedule.body)?;
    Ok(lowering.finish(graph, steps))
}

impl Lowering<'_> {
    fn finish(self, graph: &Graph, mut steps: Vec<Step>) -> Lowered {
        let Self { mut expressions, tables, .. } = self;
        let kernels = tables.kernels.resolve(launches(&mut steps), &mut expressions);
        let program = format::Program {
            target: self.target.clone(),
            least_driver: 0,
            options: Vec::new(),
            output_shapes: graph.outputs.iter().map(|it| expressions.sizes(&it.shape)).collect(),
            variables: expressions.variable_count(),
            expressions: expressions.table,
            buffers: tables.buffers,
            kernels: Vec::new(),
            steps,
            faults: tables.faults,
        };
        Lowered { program, kernels, nodes: tables.nodes, missed_fusions: tables.missed_fusions }
    }

    /// The steps that `fill` adds, with releases for `owned` and for its own temporaries.
    pub fn body(
        &mut self,
        owned: &BTreeSet<u32>,
        fill: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Vec<Step>> {
        let inner = OpenBody { owned: owned.clone(), ..OpenBody::default() };
        let outer = std::mem::replace(&mut self.body, inner);
        fill(self)?;
        let OpenBody { steps, owned, .. } = std::mem::replace(&mut self.body, outer);
        Ok(lifetime::with_releases(steps, owned.iter().map(|id| self.tables.ids[id])))
    }

    pub fn push(&mut self, step: Step) {
        self.body.steps.push(step);
    }

    /// Adds a launch step.
    pub fn launch(&mut self, variants: Vec<Variant>) -> Result<()> {
        // The last variant is the general one, so its kind names the step best.
        let label = format!("{} {}", variants[variants.len() - 1].kernel.kind, self.origin);
        let fused = variants.iter().flat_map(|it| it.kernel.parameters.bindings.origins.values());
        let mut seen = HashSet::new();
        let nodes = fused.chain([&self.origin]).filter(|name| seen.insert(*name));
        self.tables.nodes.push(nodes.map(|name| name.to_string()).collect());
        let variants = variants.into_iter().map(|it| self.launch_of(it)).collect::<Result<_>>()?;
        self.push(Step::Launch { label, variants });
        Ok(())
    }

    fn launch_of(&mut self, mut variant: Variant) -> Result<Launch> {
        variant.kernel.complete();
        // Every kernel waits for the previous one by itself.
        let is_dependent = matches!(self.chip, Chip::Gpu(gpu) if gpu.has_dependent_launch);
        let mut attributes = Vec::from_iter(is_dependent.then_some(Attribute::DependentLaunch));
        if variant.cluster_blocks > 1 {
            attributes.push(Attribute::Cluster([variant.cluster_blocks as u32, 1, 1]));
        }
        attributes.extend(variant.rounds_to_tf32.then_some(Attribute::RoundsToTf32));
        Ok(Launch {
            arguments: self.arguments(&variant.kernel.parameters)?,
            guard: (!variant.guard.is(1)).then(|| self.expressions.size(&variant.guard)),
            kernel: self.tables.kernels.add(variant.kernel),
            grid: [variant.blocks, 1.into(), 1.into()].map(|blocks| self.expressions.size(&blocks)),
            block: [variant.threads as u32, 1, 1],
            scratch_bytes: self.expressions.size(&variant.scratch_bytes),
            attributes,
        })
    }

    fn arguments(&mut self, parameters: &Parameters) -> Result<Vec<Argument>> {
        let mut arguments = Vec::new();
        for (_, map) in &parameters.tensor_maps {
            arguments.push(Argument::TensorMap(Box::new(format::TensorMap {
                buffer: self.id_of(&map.buffer)?,
                byte_offset: self.expressions.size(&map.byte_offset),
                element: map.buffer.element,
                shape: self.expressions.sizes(&map.shape),
                byte_strides: self.expressions.sizes(&map.byte_strides),
                element_strides: map.element_strides.clone(),
                swizzle_bytes: map.swizzle_bytes,
                window: map.window.clone(),
            })));
        }
        for buffer in &parameters.bindings.buffers {
            arguments.push(Argument::Buffer(self.id_of(buffer)?));
        }
        if !parameters.faults.is_empty() {
            let status = self.tables.status.unwrap_or_else(|| self.declare(format::Buffer::Status));
            arguments.push(Argument::Buffer(*self.tables.status.insert(status)));
        }
        let mut sizes = parameters.sizes.clone();
        for fault in &parameters.faults {
            self.tables.faults.push(fault.to_string());
            sizes.push(self.tables.faults.len().into());
        }
        arguments.extend(self.expressions.sizes(&sizes).into_iter().map(Argument::Size));
        Ok(arguments)
    }

    /// How many launch steps have been added.
    pub fn launch_count(&self) -> usize {
        self.tables.nodes.len()
    }

    /// Notes for `inspect` that the current node is slower than it might be, and why.
    pub fn missed(&mut self, reason: &str) {
        self.tables.missed_fusions.push(format!("{}: {reason}", self.origin));
    }

    /// The temporary that `make` filled for an equal key earlier in this body, or that it fills now.
    pub fn shared(
        &mut self,
        key: &impl Hash,
        make: impl FnOnce(&mut Self) -> Result<Buffer>,
    ) -> Result<Buffer> {
        let key = fingerprint(key);
        if let Some(buffer) = self.body.copies.get(&key) {
            return Ok(buffer.clone());
        }
        let buffer = make(self)?;
        self.body.copies.insert(key, buffer.clone());
        Ok(buffer)
    }

    /// The weights that `pack` stored for an equal key anywhere in the program, or stores now.
    pub fn packed_once<Packed: Any + Clone>(
        &mut self,
        key: &impl Hash,
        pack: impl FnOnce(&mut Self) -> Result<Packed>,
    ) -> Result<Packed> {
        let key = fingerprint(key);
        if let Some(packed) = self.tables.packed.get(&key).and_then(|it| it.downcast_ref()) {
            return Ok(Packed::clone(packed));
        }
        let packed = pack(self)?;
        self.tables.packed.insert(key, Box::new(packed.clone()));
        Ok(packed)
    }

    /// Stores bytes in the bundle, as a buffer of `element`.
    pub fn weight(&mut self, element: ElementType, bytes: &[u8]) -> Result<Buffer> {
        let role = Role::Packed((self.weights)(bytes)?);
        Ok(self.buffer(role, element, (bytes.len() / element.width()).into()))
    }

    /// A temporary that lives from now until the last launch that takes it.
    pub fn temporary(&mut self, element: ElementType, count: Size) -> Result<Buffer> {
        let buffer = self.buffer(Role::Temporary, element, count);
        self.body.owned.insert(buffer.id);
        self.allocate(&buffer).map(|()| buffer)
    }

    pub fn counters(&mut self, count: usize) -> Buffer {
        self.buffer(Role::Counters(count), ElementType::U32, count.into())
    }

    pub fn allocate(&mut self, buffer: &Buffer) -> Result<()> {
        let bytes = self.expressions.size(&(&buffer.count * buffer.element.width()));
        let buffer = self.id_of(buffer)?;
        self.push(Step::Allocate { buffer, bytes });
        Ok(())
    }

    /// The buffer's number in the program. A constant is stored when it first gets one.
    pub fn id_of(&mut self, buffer: &Buffer) -> Result<BufferId> {
        if let Some(&id) = self.tables.ids.get(&buffer.id) {
            return Ok(id);
        }
        let role = match &buffer.role {
            Role::Input(position) => format::Buffer::Input(*position),
            Role::Output(position) => format::Buffer::Output(*position),
            Role::Seed => format::Buffer::Seed,
            Role::Temporary => format::Buffer::Temporary,
            Role::Counters(count) => format::Buffer::Counters(4 * *count as u64),
            Role::Packed(span) => format::Buffer::Weight(*span),
            Role::Constant(value) => {
                let constant = interpret::constant(value)?;
                let bytes = match self.packings.get(value) {
                    Some(packing) => packing.pack(&constant, buffer.element).into(),
                    None => constant.bytes_as(buffer.element),
                };
                format::Buffer::Weight((self.weights)(&bytes)?)
            }
        };
        let id = self.declare(role);
        self.tables.ids.insert(buffer.id, id);
        Ok(id)
    }

    fn declare(&mut self, role: format::Buffer) -> BufferId {
        self.tables.buffers.push(role);
        self.tables.buffers.len() as BufferId - 1
    }

    fn buffer(&mut self, role: Role, element: ElementType, count: Size) -> Buffer {
        self.buffer_count += 1;
        Buffer { id: self.buffer_count - 1, role, element, count }
    }
}

fn launches(steps: &mut [Step]) -> Vec<&mut Launch> {
    let mut found = Vec::new();
    for step in steps {
        match step {
            Step::Launch { variants, .. } => found.extend(variants),
            Step::If { then, otherwise, .. } => {
                found.extend(launches(then).into_iter().chain(launches(otherwise)))
            }
            Step::Loop { body, .. } => found.extend(launches(body)),
            _ => {}
        }
    }
    found
}
