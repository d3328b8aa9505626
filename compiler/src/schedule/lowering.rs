//! The program under construction, and what backends may add to it.

use super::expressions::Expressions;
use super::plan::Plan;
use super::{Buffer, Kernel, KernelSource, Lowered, Result, View, WeightSink, lifetime};
use crate::backend::Backend;
use crate::emit::Store;
use crate::graph::{
    Element, ElementType, Graph, Index, Size, Tensor, Value, fingerprint, interpret,
};
use crate::settings::Settings;
use migx_format::{self as format, Attribute, BufferId, Step, Target};
use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;
use std::sync::Arc;

pub struct Lowering<'a> {
    pub target: &'a Target,
    pub settings: &'a Settings,
    pub(super) backend: &'a dyn Backend,
    pub(super) plan: Plan,
    weights: RefCell<WeightSink<'a>>,
    pub(super) state: RefCell<State>,
}

pub(super) struct State {
    pub expressions: Expressions,
    pub buffers: Vec<format::Buffer>,
    /// The values that have been computed, or stored as weights. All others get inlined.
    pub places: HashMap<Value, View>,
    pub kernels: Vec<KernelSource>,
    pub kernel_ids: HashMap<String, format::KernelId>,
    pub faults: Vec<String>,
    pub status: Option<BufferId>,
    pub block: Steps,
    /// The node being lowered.
    pub origin: Arc<str>,
    nodes: Vec<Vec<String>>,
    missed_fusions: Vec<String>,
}

/// The steps of one block, and the temporaries that it has to release.
#[derive(Default)]
pub(super) struct Steps {
    pub steps: Vec<Step>,
    pub owned: BTreeSet<BufferId>,
    pub shared: HashMap<u128, Buffer>,
}

/// One way to do a launch step.
pub struct Variant<'k> {
    pub kernel: Kernel<'k>,
    /// The first variant whose guard is not zero runs.
    pub guard: Size,
    /// Blocks on a GPU; tasks, and two ones, on a CPU.
    pub grid: [Size; 3],
    pub block: [u32; 3],
    /// Dynamic shared memory for each block, or scratch memory for each CPU thread.
    pub scratch_bytes: Size,
    pub attributes: Vec<Attribute>,
}

impl<'k> Variant<'k> {
    /// An unguarded launch of `blocks` blocks (or tasks) of `threads` threads (1 on a CPU).
    pub fn new(kernel: Kernel<'k>, blocks: Size, threads: usize) -> Self {
        let (grid, block) = ([blocks, 1.into(), 1.into()], [threads as u32, 1, 1]);
        Self {
            kernel,
            guard: 1.into(),
            grid,
            block,
            scratch_bytes: 0.into(),
            attributes: Vec::new(),
        }
    }
}

impl<'a> Lowering<'a> {
    pub(super) fn new(
        graph: &Graph,
        target: &'a Target,
        settings: &'a Settings,
        backend: &'a dyn Backend,
        weights: WeightSink<'a>,
    ) -> Self {
        let narrow = settings.precision.narrow().filter(|_| !target.is_cpu());
        let state = State {
            expressions: Expressions::new(graph.symbols.len()),
            buffers: Vec::new(),
            places: HashMap::new(),
            kernels: Vec::new(),
            kernel_ids: HashMap::new(),
            faults: Vec::new(),
            status: None,
            block: Steps::default(),
            origin: "".into(),
            nodes: Vec::new(),
            missed_fusions: Vec::new(),
        };
        let (plan, weights) = (Plan::new(graph, narrow), RefCell::new(weights));
        Self { target, settings, backend, plan, weights, state: RefCell::new(state) }
    }

    pub(super) fn finish(self, graph: &Graph) -> Lowered {
        let mut state = self.state.into_inner();
        let output_shapes = graph.outputs.iter().map(|port| state.expressions.sizes(&port.shape));
        let program = format::Program {
            target: self.target.clone(),
            least_driver: 0,
            options: Vec::new(),
            output_shapes: output_shapes.collect(),
            variables: state.expressions.variable_count(),
            expressions: state.expressions.table,
            buffers: state.buffers,
            kernels: Vec::new(),
            steps: lifetime::with_releases(state.block.steps, state.block.owned),
            faults: state.faults,
        };
        Lowered {
            program,
            kernels: state.kernels,
            nodes: state.nodes,
            missed_fusions: state.missed_fusions,
        }
    }

    /// Starts a kernel; `kind` is a word for profiles, such as `matmul`.
    pub fn kernel(&self, kind: &'static str) -> Kernel<'_> {
        Kernel::new(self, kind)
    }

    /// Adds a launch step.
    pub fn launch(&self, variants: Vec<Variant>) -> Result<()> {
        let (mut launches, mut label) = (Vec::new(), None);
        let mut nodes = vec![self.state.borrow().origin.to_string()];
        for variant in variants.into_iter().filter(|variant| !variant.guard.is(0)) {
            // The last variant is the general one, so its kind names the step best.
            label = Some(format!("{} {}", variant.kernel.kind(), nodes[0]));
            nodes.extend(variant.kernel.origins());
            let (kernel, arguments) = variant.kernel.finish()?;
            let (expressions, always) =
                (&mut self.state.borrow_mut().expressions, variant.guard.is(1));
            launches.push(format::Launch {
                guard: (!always).then(|| expressions.size(&variant.guard)),
                kernel,
                arguments,
                grid: variant.grid.map(|blocks| expressions.size(&blocks)),
                block: variant.block,
                scratch_bytes: expressions.size(&variant.scratch_bytes),
                attributes: variant.attributes,
            });
            if always {
                break;
            }
        }
        if let Some(label) = label {
            let mut seen = std::collections::HashSet::new();
            nodes.rotate_left(1);
            nodes.retain(|name| seen.insert(name.clone()));
            self.state.borrow_mut().nodes.push(nodes);
            self.step(Step::Launch { label, variants: launches });
        }
        Ok(())
    }

    /// How many launch steps have been added.
    pub fn launch_count(&self) -> usize {
        self.state.borrow().nodes.len()
    }

    /// Notes for `inspect` that the current node is slower than it might be, and why.
    pub fn missed(&self, reason: &str) {
        let state = &mut *self.state.borrow_mut();
        state.missed_fusions.push(format!("{}: {reason}", state.origin));
    }

    /// Where the value's elements already are, if it is a buffer or a remap of one. A constant
    /// is stored as a weight for this, so ask [`Self::constant`] first if you would pack it.
    pub fn view(&self, value: &Value) -> Result<Option<View>> {
        self.kernel("view").view(value)
    }

    /// Launches a kernel that stores the value densely, with its axes in `order`, outermost first.
    pub fn copy(&self, value: &Value, order: &[usize], element: ElementType) -> Result<View> {
        let view = View::dense(self.scratch(element, value.count()), value.shape(), order);
        self.compute(value, &view, order)?;
        Ok(view)
    }

    /// A view with this order and type: the existing one if it has them, else a copy.
    pub fn dense(&self, value: &Value, order: &[usize], element: ElementType) -> Result<View> {
        match self.view(value)? {
            Some(view) if view.buffer.element == element && view.is_dense(order) => Ok(view),
            _ => {
                let copy = || Ok(self.copy(value, order, element)?.buffer);
                Ok(View::dense(self.shared(&(value, order, element), copy)?, value.shape(), order))
            }
        }
    }

    /// Launches a generic kernel that fills `view`, which is dense in `order`.
    pub(super) fn compute(&self, value: &Value, view: &View, order: &[usize]) -> Result<()> {
        if value.count().is(0) {
            return Ok(());
        }
        let mut kernel = self.kernel("map");
        let (domain, store) = kernel.store_of(value, view, order);
        self.launch_map(kernel, domain, store)
    }

    /// Launches a generic kernel that does `store` at each point of `domain`, innermost last.
    pub fn launch_map(&self, kernel: Kernel, domain: Vec<Index>, store: Store) -> Result<()> {
        self.launch(vec![crate::backend::generic::map(self.backend, kernel, domain, store)])
    }

    /// The buffer that `make` filled for an equal key earlier in this block, or that it fills now.
    pub fn shared(&self, key: &impl Hash, make: impl FnOnce() -> Result<Buffer>) -> Result<Buffer> {
        let key = fingerprint(key);
        if let Some(buffer) = self.state.borrow().block.shared.get(&key) {
            return Ok(buffer.clone());
        }
        let buffer = make()?;
        self.state.borrow_mut().block.shared.insert(key, buffer.clone());
        Ok(buffer)
    }

    /// The elements of a value that is known at build time.
    pub fn constant(&self, value: &Value) -> Result<Option<Tensor>> {
        Ok(value.is_constant().then(|| interpret::constant(value)).transpose()?)
    }

    /// Stores bytes in the bundle, as a buffer of `element`.
    pub fn weight(&self, element: ElementType, bytes: &[u8]) -> Result<Buffer> {
        let span = (self.weights.borrow_mut())(bytes)?;
        let id = self.declare(format::Buffer::Weight(span));
        Ok(Buffer { id, element, count: (bytes.len() / element.width()).into() })
    }

    /// A temporary that lives from now until the last launch that takes it.
    pub fn scratch(&self, element: ElementType, count: Size) -> Buffer {
        let buffer = self.allocate(format::Buffer::Temporary, element, count);
        self.state.borrow_mut().block.owned.insert(buffer.id);
        buffer
    }

    /// `U32` counters that are zero before each launch, which must leave them so.
    pub fn counters(&self, count: usize) -> Buffer {
        let id = self.declare(format::Buffer::Counters(4 * count as u64));
        Buffer { id, element: ElementType::U32, count: count.into() }
    }

    pub(super) fn allocate(
        &self,
        role: format::Buffer,
        element: ElementType,
        count: Size,
    ) -> Buffer {
        let (id, bytes) = (self.declare(role), self.expression(&(&count * element.width())));
        self.step(Step::Allocate { buffer: id, bytes });
        Buffer { id, element, count }
    }

    pub(super) fn declare(&self, role: format::Buffer) -> BufferId {
        let buffers = &mut self.state.borrow_mut().buffers;
        buffers.push(role);
        buffers.len() as BufferId - 1
    }

    pub(super) fn step(&self, step: Step) {
        self.state.borrow_mut().block.steps.push(step);
    }

    pub(super) fn expression(&self, size: &Size) -> format::ExpressionId {
        self.state.borrow_mut().expressions.size(size)
    }

    pub(super) fn place(&self, value: &Value) -> Option<View> {
        self.state.borrow().places.get(value).cloned()
    }

    pub(super) fn set_place(&self, value: &Value, view: View) {
        self.state.borrow_mut().places.insert(value.clone(), view);
    }
}
