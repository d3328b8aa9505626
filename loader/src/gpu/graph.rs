//! Commands as a GPU graph.
//!
//! Graphs are built node by node. Capturing a stream would be shorter, but while it lasts,
//! another thread of the host program that synchronises the device gets an error.

use super::api::{self, Handle, Status};
use super::device::Gpu;
use super::driver::Vendor;
use super::launch::{Launch, Launcher};
use super::resource::{Event, Resource};
use crate::Result;
use crate::backend::{Address, Command};
use std::ptr;
use std::sync::Arc;

const BUILDING: &str = "building a graph";
/// A HIP graph takes this many updates, so that building it again is a small share of the time.
const UPDATES_PER_NODE: usize = 8;
const LEAST_UPDATES: usize = 256;

pub struct GpuGraph {
    instance: Resource,
    /// The nodes belong to it.
    _graph: Resource,
    /// One for each command.
    nodes: Vec<Handle>,
    /// An update failed, so some nodes have addresses of an earlier run.
    pub stale: bool,
    updates: usize,
}

/// A graph whose nodes run one after another.
struct Chain {
    graph: Resource,
    last: Option<Handle>,
    ends_in_kernel: bool,
}

impl GpuGraph {
    /// With `marks`, which only CUDA takes, an event comes before each command and after the last.
    pub fn build(
        gpu: &Arc<Gpu>,
        launcher: &mut Launcher,
        commands: &[Command],
        marks: &[Event],
    ) -> Result<Self> {
        let mut chain = Chain { graph: Resource::graph(gpu)?, last: None, ends_in_kernel: false };
        let mut marks = marks.iter();
        let mut nodes = Vec::with_capacity(commands.len());
        chain.add_mark(marks.next())?;
        for command in commands {
            nodes.push(match *command {
                Command::Launch(ref call) => chain.add_kernel(&launcher.prepare(gpu, call)?)?,
                Command::Copy { from, to, bytes } => chain.add_copy(from, to, bytes)?,
            });
            chain.add_mark(marks.next())?;
        }
        Ok(Self {
            instance: Resource::instance(&chain.graph)?,
            _graph: chain.graph,
            nodes,
            stale: false,
            updates: 0,
        })
    }

    /// Whether the graph should be built anew. HIP takes a fresh slot of device memory for the
    /// arguments of each update, and frees the slots only with the instance.
    pub fn has_leaked_much(&self) -> bool {
        let is_hip = matches!(self.instance.gpu.driver.vendor, Vendor::Hip { .. });
        is_hip && self.updates >= LEAST_UPDATES.max(UPDATES_PER_NODE * self.nodes.len())
    }

    /// Gives the command at this position its new addresses and sizes, for later launches.
    pub fn update(
        &mut self,
        launcher: &mut Launcher,
        position: usize,
        command: &Command,
    ) -> Result<()> {
        self.updates += 1;
        let Resource { gpu, handle: instance, .. } = &self.instance;
        let instance = *instance;
        let node = self.nodes[position];
        // SAFETY: the node is of the command's kind, and its graph is alive. The driver copies
        // the parameters before it returns.
        let status = unsafe {
            match (command, &gpu.driver.vendor) {
                (Command::Launch(call), Vendor::Cuda { api, .. }) => {
                    (api.update_kernel)(instance, node, &cuda_kernel(&launcher.prepare(gpu, call)?))
                }
                (Command::Launch(call), Vendor::Hip { api, .. }) => {
                    (api.update_kernel)(instance, node, &hip_kernel(&launcher.prepare(gpu, call)?))
                }
                (&Command::Copy { from, to, bytes }, Vendor::Cuda { api, .. }) => {
                    (api.update_copy)(instance, node, &cuda_copy(from, to, bytes), gpu.context)
                }
                (&Command::Copy { from, to, bytes }, Vendor::Hip { api, .. }) => {
                    let (from, to) = (from as Handle, to as Handle);
                    (api.update_copy)(instance, node, to, from, bytes, api::HIP_DEVICE_TO_DEVICE)
                }
            }
        };
        gpu.check(status, "updating a graph")
    }

    /// Sends the updates to the device, which the next launch would otherwise do first.
    pub fn upload(&self, stream: Handle) -> Result<()> {
        let Resource { gpu, handle, .. } = &self.instance;
        let Vendor::Cuda { api, .. } = &gpu.driver.vendor else { return Ok(()) };
        // SAFETY: the instance is alive. The upload waits for its launches in progress.
        gpu.check(unsafe { (api.upload_graph)(*handle, stream) }, "updating a graph")
    }

    #[inline]
    pub fn launch(&self, stream: Handle) -> Result<()> {
        let Resource { gpu, handle, .. } = &self.instance;
        // SAFETY: the instance is alive, and its owner keeps its functions and memory alive.
        gpu.check(unsafe { (gpu.api().launch_graph)(*handle, stream) }, "launching a graph")
    }
}

impl Chain {
    /// Appends the node that `add` makes from a place for it, the graph, and its predecessors.
    fn append(
        &mut self,
        after: Option<Handle>,
        add: impl FnOnce(*mut Handle, Handle, *const Handle, usize) -> Status,
    ) -> Result<Handle> {
        let mut node = 0;
        let list = after.as_ref().map_or(ptr::null(), ptr::from_ref);
        let status = add(&mut node, self.graph.handle, list, usize::from(after.is_some()));
        self.graph.gpu.check(status, BUILDING)?;
        (self.last, self.ends_in_kernel) = (Some(node), false);
        Ok(node)
    }

    fn add_kernel(&mut self, launch: &Launch) -> Result<Handle> {
        let gpu = Arc::clone(&self.graph.gpu);
        let node = match &gpu.driver.vendor {
            Vendor::Cuda { api, edges } => self.add_cuda_kernel(api, edges.as_ref(), launch)?,
            Vendor::Hip { api, .. } => {
                // SAFETY: the graph is alive, and the driver copies the parameters.
                self.append(self.last, |node, graph, list, count| unsafe {
                    (api.add_kernel)(node, graph, list, count, &hip_kernel(launch))
                })?
            }
        };
        self.ends_in_kernel = true;
        Ok(node)
    }

    fn add_cuda_kernel(
        &mut self,
        api: &api::Cuda,
        edges: Option<&api::CudaEdges>,
        launch: &Launch,
    ) -> Result<Handle> {
        // A dependent launch is an edge of its own kind, which can join kernels only.
        let overlap = edges.zip(self.last).filter(|_| launch.dependent && self.ends_in_kernel);
        let after = self.last.filter(|_| overlap.is_none());
        // SAFETY: the graph is alive, and the driver copies the parameters.
        let node = self.append(after, |node, graph, list, count| unsafe {
            (api.add_kernel)(node, graph, list, count, &cuda_kernel(launch))
        })?;
        let Resource { gpu, handle: graph, .. } = &self.graph;
        if let Some(cluster) = &launch.cluster {
            // SAFETY: the node is a kernel's, and the value is the attribute's.
            let code = unsafe { (api.set_node_attribute)(node, api::LAUNCH_CLUSTER, cluster) };
            gpu.check(code, BUILDING)?;
        }
        if let Some((edges, previous)) = overlap {
            let from_port = api::PORT_PROGRAMMATIC;
            let kind = api::EDGE_PROGRAMMATIC;
            let edge = api::Edge { from_port, kind, ..api::Edge::default() };
            // SAFETY: both nodes are in the graph, and each list has one entry.
            gpu.check(unsafe { (edges.add)(*graph, &previous, &node, &edge, 1) }, BUILDING)?;
        }
        Ok(node)
    }

    fn add_copy(&mut self, from: Address, to: Address, bytes: usize) -> Result<Handle> {
        let gpu = Arc::clone(&self.graph.gpu);
        // SAFETY: the graph is alive, and the driver copies the parameters.
        self.append(self.last, |node, graph, list, count| unsafe {
            match &gpu.driver.vendor {
                Vendor::Cuda { api, .. } => (api.add_copy)(
                    node,
                    graph,
                    list,
                    count,
                    &cuda_copy(from, to, bytes),
                    gpu.context,
                ),
                Vendor::Hip { api, .. } => {
                    let (from, to, kind) =
                        (from as Handle, to as Handle, api::HIP_DEVICE_TO_DEVICE);
                    (api.add_copy)(node, graph, list, count, to, from, bytes, kind)
                }
            }
        })
    }

    fn add_mark(&mut self, mark: Option<&Event>) -> Result<()> {
        let gpu = Arc::clone(&self.graph.gpu);
        if let (Some(Event(event)), Vendor::Cuda { api, .. }) = (mark, &gpu.driver.vendor) {
            // SAFETY: the graph is alive, and the caller keeps the event for as long as the graph.
            self.append(self.last, |node, graph, list, count| unsafe {
                (api.add_event)(node, graph, list, count, event.handle)
            })?;
        }
        Ok(())
    }
}

fn cuda_kernel(launch: &Launch) -> api::CudaKernelNode {
    let Launch { function, grid, block, shared_bytes, .. } = *launch;
    let arguments = launch.arguments();
    let extra = ptr::null();
    api::CudaKernelNode {
        function,
        grid,
        block,
        shared_bytes,
        arguments,
        extra,
        kernel: 0,
        context: 0,
    }
}

fn hip_kernel(launch: &Launch) -> api::HipKernelNode {
    let Launch { function, grid, block, shared_bytes, .. } = *launch;
    let arguments = launch.arguments();
    let extra = ptr::null();
    api::HipKernelNode { function, grid, block, shared_bytes, arguments, extra }
}

fn cuda_copy(from: Address, to: Address, bytes: usize) -> api::CudaCopy {
    let end = |address| api::CopyEnd {
        memory_type: api::MEMORY_UNIFIED,
        address: address as Handle,
        ..api::CopyEnd::default()
    };
    api::CudaCopy { from: end(from), to: end(to), bytes, height: 1, depth: 1 }
}
