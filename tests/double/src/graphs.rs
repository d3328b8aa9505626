//! Graphs that are built node by node.

use crate::driver::{Code, Driver, Handle, Out, Result, give, misuse, require};
use crate::launches::{Arguments, CLUSTER};
use crate::streams::Work;
use crate::{Chip, Geometry};

/// A node's handle is its graph's, with its position plus one in the bits from here up.
const NODE_SHIFT: u32 = 40;
/// HIP keeps the arguments of every update until the executable graph is destroyed.
const MOST_HIP_UPDATES: usize = 400;

#[derive(Clone, Default)]
pub(crate) struct Graph {
    nodes: Vec<Node>,
    /// For an executable graph, the one that it was made from.
    origin: Handle,
    updates: usize,
}

#[derive(Clone)]
struct Node {
    task: Task,
    after: Vec<usize>,
}

#[derive(Clone)]
pub(crate) enum Task {
    Work(Work),
    Record(Handle),
}

/// `CUDA_KERNEL_NODE_PARAMS_v2`, as far as it is read.
#[repr(C)]
pub(crate) struct CudaKernelNode {
    function: Handle,
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    arguments: Arguments,
}

/// `hipKernelNodeParams`.
#[repr(C)]
pub(crate) struct HipKernelNode {
    block: [u32; 3],
    extra: Arguments,
    function: Handle,
    grid: [u32; 3],
    arguments: Arguments,
    shared_bytes: u32,
}

pub(crate) trait KernelNode {
    fn parts(&self) -> (Handle, Geometry, Arguments);
}

impl KernelNode for CudaKernelNode {
    fn parts(&self) -> (Handle, Geometry, Arguments) {
        let Self { function, grid, block, shared_bytes, arguments } = *self;
        (function, Geometry::new(grid, block, shared_bytes), arguments)
    }
}

impl KernelNode for HipKernelNode {
    fn parts(&self) -> (Handle, Geometry, Arguments) {
        let Self { function, grid, block, shared_bytes, arguments, .. } = *self;
        (function, Geometry::new(grid, block, shared_bytes), arguments)
    }
}

/// `CUDA_MEMCPY3D`: the source's and the destination's members, then the extent.
#[repr(C)]
pub(crate) struct CudaCopy {
    ends: [CopyEnd; 2],
    extent: [usize; 3],
}

#[repr(C)]
struct CopyEnd {
    position: [usize; 4],
    memory_type: i32,
    host: usize,
    address: usize,
    rest: [usize; 4],
}

fn position_in(graph: Handle, node: Handle) -> Result<usize> {
    let is_own = node & ((1 << NODE_SHIFT) - 1) == graph && node != graph;
    require(is_own, || format!("{node:#x} is not a node of this graph"))?;
    Ok((node >> NODE_SHIFT) - 1)
}

impl Graph {
    /// Later nodes go first wherever the edges allow, so that a missing edge shows.
    fn order(&self) -> Vec<usize> {
        let mut waits_for: Vec<_> = self.nodes.iter().map(|node| node.after.len()).collect();
        let mut followers = vec![Vec::new(); self.nodes.len()];
        for (position, node) in self.nodes.iter().enumerate() {
            node.after.iter().for_each(|&earlier| followers[earlier].push(position));
        }
        let mut ready: Vec<_> = (0..self.nodes.len()).filter(|&it| waits_for[it] == 0).collect();
        let mut order = Vec::new();
        while let Some(position) = ready.pop() {
            order.push(position);
            for &follower in &followers[position] {
                waits_for[follower] -= 1;
                ready.extend((waits_for[follower] == 0).then_some(follower));
            }
        }
        order
    }
}

impl Driver {
    pub fn create_graph(&mut self, graph: Out<Handle>, _flags: u32) -> Result {
        give(graph, self.graphs.add(Graph::default()))
    }

    pub fn destroy_graph(&mut self, graph: Handle) -> Result {
        self.graphs.remove(graph).map(drop)
    }

    /// # Safety
    /// The node must point to a value for each of its function's parameters.
    pub unsafe fn kernel_task(&mut self, node: &impl KernelNode) -> Result<Task> {
        let (function, geometry, arguments) = node.parts();
        // SAFETY: the caller vouches for the arguments.
        let launch = unsafe { self.prepare_launch(function, geometry, arguments) }?;
        Ok(Task::Work(Work::Launch(launch)))
    }

    pub fn copy_task(&mut self, to: usize, from: usize, bytes: usize) -> Result<Task> {
        require(bytes > 0, || "a node that copies no bytes".to_owned())?;
        self.prepare_copy(to, from, bytes).map(Task::Work)
    }

    pub fn cuda_copy_task(&mut self, copy: &CudaCopy) -> Result<Task> {
        const DEVICE_OR_UNIFIED: [i32; 2] = [2, 4];
        let is_plain = |end: &CopyEnd| DEVICE_OR_UNIFIED.contains(&end.memory_type);
        let is_linear = copy.extent[1..] == [1, 1] && copy.ends.iter().all(is_plain);
        require(is_linear, || "the double has only linear copies on the device".to_owned())?;
        let [from, to] = copy.ends.each_ref().map(|end| end.address + end.position[0]);
        self.copy_task(to, from, copy.extent[0])
    }

    /// # Safety
    /// `after` must have `count` entries.
    pub unsafe fn add_node(
        &mut self,
        task: Task,
        node: Out<Handle>,
        graph: Handle,
        after: *const Handle,
        count: usize,
    ) -> Result {
        // SAFETY: the caller vouches for the list.
        let after = (0..count).map(|index| position_in(graph, unsafe { *after.add(index) }));
        let after = after.collect::<Result<_>>()?;
        let nodes = &mut self.graphs.get(graph)?.nodes;
        nodes.push(Node { task, after });
        give(node, nodes.len() << NODE_SHIFT | graph)
    }

    pub fn add_edge(
        &mut self,
        graph: Handle,
        from: &Handle,
        to: &Handle,
        data: Option<&[u8; 8]>,
        count: usize,
    ) -> Result {
        require(count == 1, || "the double adds one edge at a time".to_owned())?;
        let ends = [position_in(graph, *from)?, position_in(graph, *to)?];
        let can_overlap = matches!(self.chip, Chip::Nvidia(90..));
        let nodes = &mut self.graphs.get(graph)?.nodes;
        let is_kernel = |&end: &usize| matches!(nodes[end].task, Task::Work(Work::Launch(_)));
        let is_plain = data.is_none_or(|data| *data == [0; 8]);
        require(is_plain || (can_overlap && ends.iter().all(is_kernel)), || {
            "a programmatic edge joins two kernels, on sm_90 or later".to_owned()
        })?;
        require(!nodes[ends[1]].after.contains(&ends[0]), || "the edge exists".to_owned())?;
        nodes[ends[1]].after.push(ends[0]);
        if let Task::Work(Work::Launch(launch)) = &mut nodes[ends[1]].task {
            launch.geometry.is_dependent |= !is_plain;
        }
        Ok(())
    }

    pub fn set_node_attribute(&mut self, node: Handle, kind: u32, value: &[u32; 3]) -> Result {
        require(kind == CLUSTER, || format!("attribute {kind}"))?;
        let graph = node & ((1 << NODE_SHIFT) - 1);
        let task = &mut self.graphs.get(graph)?.nodes[position_in(graph, node)?].task;
        let Task::Work(Work::Launch(launch)) = task else {
            return Err(misuse(Code::INVALID_VALUE, "the node is not a kernel's"));
        };
        launch.geometry.cluster = *value;
        let (function, geometry) = (launch.function, launch.geometry);
        self.check_geometry(function, geometry)
    }

    pub fn instantiate(&mut self, executable: Out<Handle>, graph: Handle, _flags: u64) -> Result {
        let copy = Graph { origin: graph, ..self.graphs.get(graph)?.clone() };
        require(copy.order().len() == copy.nodes.len(), || "the graph has a cycle".to_owned())?;
        give(executable, self.executables.add(copy))
    }

    pub fn destroy_executable(&mut self, executable: Handle) -> Result {
        self.executables.remove(executable).map(drop)
    }

    pub fn update_node(&mut self, mut task: Task, executable: Handle, node: Handle) -> Result {
        let executable = self.executables.get(executable)?;
        executable.updates += 1;
        require(self.chip.is_nvidia() || executable.updates <= MOST_HIP_UPDATES, || {
            "leak: the argument slots of one graph's updates pile up".to_owned()
        })?;
        // The node belongs to the original graph, and goes with it.
        self.graphs.get(executable.origin)?;
        let old = &mut executable.nodes[position_in(executable.origin, node)?].task;
        match (&*old, &mut task) {
            (Task::Work(Work::Launch(old)), Task::Work(Work::Launch(new))) => {
                new.geometry.cluster = old.geometry.cluster;
                new.geometry.is_dependent = old.geometry.is_dependent;
            }
            (Task::Work(Work::Copy { .. }), Task::Work(Work::Copy { .. })) => {}
            _ => return Err(misuse(Code::INVALID_VALUE, "the node is of another kind")),
        }
        *old = task;
        Ok(())
    }

    pub fn upload_graph(&mut self, executable: Handle, _stream: Handle) -> Result {
        self.executables.get(executable).map(|_| ())
    }

    pub fn launch_graph(&mut self, executable: Handle, stream: Handle) -> Result {
        let graph = self.executables.get(executable)?.clone();
        graph.order().into_iter().try_for_each(|position| match &graph.nodes[position].task {
            Task::Work(work) => self.enqueue(stream, work.clone()),
            Task::Record(event) => self.record_event(*event, stream),
        })
    }
}
