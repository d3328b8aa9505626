//! What ONNX Runtime asks of a session's provider: which nodes it takes, and a kernel for each group.

use super::abi::*;
use super::gpu_memory::Gpu;
use super::graph::names;
use super::kernel::{Kernel, Positions};
use super::network::Network;
use super::options::ProviderOptions;
use super::runtime::{Log, array, check, guard, is_at_least, provider_api};
use super::{NAME, context_node, partitions};
use crate::build::{ConfiguredModel, Recipe};
use crate::failure::{Explain, Result, fail};
use crate::onnx::Model;
use crate::progress::Progress;
use crate::{command, files};
use std::collections::BTreeMap;
use std::ffi::c_char;
use std::fs::File;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[repr(C)]
pub struct ExecutionProvider {
    callbacks: OrtEp,
    options: ProviderOptions,
    /// Where ONNX Runtime keeps the tensors, unless that is the host.
    gpu: Option<Arc<Gpu>>,
    log: Log,
    has_compiled: AtomicBool,
}

impl ExecutionProvider {
    pub fn new(options: ProviderOptions, gpu: Option<Arc<Gpu>>, log: Log) -> Self {
        let callbacks = OrtEp {
            version: API_VERSION,
            GetName: name,
            GetCapability: get_capability,
            Compile: compile,
            ReleaseNodeComputeInfos: release_kernels,
            unused: Default::default(),
        };
        Self { callbacks, options, gpu, log, has_compiled: false.into() }
    }

    fn claim(&self, graph: &OrtGraph, support: &mut OrtEpGraphSupportInfo) -> Result<()> {
        // Nested graphs are offered first. Taking a part of one would rule out taking its node whole.
        if graph.is_nested()? {
            return Ok(());
        }
        // 1.23 gives the partitions of different graphs the same names, and then fails.
        if !is_at_least(24) && self.has_compiled.load(Relaxed) {
            self.log.warn("took one branch or body alone; the rest needs ONNX Runtime 1.24");
            return Ok(());
        }
        for node in graph.nodes()? {
            if context_node::is_ours(node)? {
                support.fuse(&[node], false)?;
            }
        }
        // SAFETY: the network and its models are dropped before this returns.
        let network = unsafe { Network::read(graph) }?;
        let selection = partitions::select(&network, |model| {
            let model = self.configure(model, &|_: &str| {})?;
            Ok(crate::on_deep_stack(|| model.refusals()))
        })?;
        for members in &selection.partitions {
            let nodes = members.iter().map(|&member| network.nodes[member].handle);
            support.fuse(&Vec::from_iter(nodes), true)?;
        }

        let taken = network.nodes.len() - selection.left.len();
        let count = selection.partitions.len();
        self.log.inform(&format!(
            "compiles {taken} of {} nodes; partitions: {count}",
            network.nodes.len()
        ));
        let mut left = BTreeMap::<_, Vec<_>>::new();
        for (&position, reason) in &selection.left {
            let node = network.nodes[position].handle;
            if !context_node::is_ours(node)? {
                left.entry((node.operator()?, reason)).or_default().push(node.name()?);
            }
        }
        for ((operator, reason), nodes) in left {
            self.log.inform(&format!("leaves {operator} at {nodes:?}: {reason}"));
        }
        Ok(())
    }

    fn configure(&self, model: Model, progress: &dyn Progress) -> Result<ConfiguredModel> {
        ConfiguredModel::of(model, "the model".into(), &self.options.build, progress)
    }

    /// Gives the kernel, and the EPContext node or null.
    fn compile(&self, graph: &OrtGraph, fused: &OrtNode) -> Result<(Kernel, *mut OrtNode)> {
        if let [node] = graph.nodes()?[..]
            && context_node::is_ours(node)?
        {
            let name = node.name()?;
            let kernel = self
                .load(graph, node, fused)
                .explain(|| format!("cannot load the EPContext node {name:?}"))?;
            return Ok((kernel, null_mut()));
        }
        // SAFETY: the network and its model are dropped before this returns; the bundle is a file.
        let network = unsafe { Network::read(graph) }?;
        let inputs = names(fused.inputs()?)?;
        let outputs = names(fused.outputs()?)?;
        let members = Vec::from_iter(0..network.nodes.len());
        let file = self.build(network.model(&members, &inputs, &outputs)?)?;
        let bundle = command::open_temporary(&file)?;
        let port_names = |ports: &[migx_loader::TensorInfo]| {
            Vec::from_iter(ports.iter().map(|port| port.name.clone()))
        };
        let positions = Positions {
            inputs: positions(&port_names(bundle.inputs()), &inputs)?,
            outputs: positions(&port_names(bundle.outputs()), &outputs)?,
        };
        let kernel =
            Kernel::new(bundle.clone(), positions, self.options.session.clone(), self.gpu.clone())?;
        if !self.options.writes_context {
            kernel.session()?;
            return Ok((kernel, null_mut()));
        }
        let bytes = files::map(&file).reading(&std::env::temp_dir())?;
        Ok((kernel, context_node::write(fused.name()?, &bundle, &bytes, &self.options)?))
    }

    fn build(&self, model: Model) -> Result<File> {
        let environment = &self.options.environment;
        let recipe = Recipe::of(vec![self.configure(model, &self.log)?], environment)?;
        crate::on_deep_stack(|| recipe.build_temporary(environment))
    }

    /// The node's inputs and outputs are the bundle's, in order, whatever they are called by now.
    fn load(&self, graph: &OrtGraph, node: &OrtNode, fused: &OrtNode) -> Result<Kernel> {
        let model = graph.model_path()?.or_else(|| self.options.context_path.clone());
        let bundle = context_node::open(node, model.as_deref())?;
        let positions = Positions {
            inputs: positions(&names(node.inputs()?)?, &names(fused.inputs()?)?)?,
            outputs: positions(&names(node.outputs()?)?, &names(fused.outputs()?)?)?,
        };
        let kernel =
            Kernel::new(bundle, positions, self.options.session.clone(), self.gpu.clone())?;
        kernel.session()?;
        Ok(kernel)
    }
}

fn positions(wanted: &[impl AsRef<str>], among: &[&str]) -> Result<Vec<usize>> {
    let position = |name: &str| match among.iter().position(|other| *other == name) {
        Some(position) => Ok(position),
        None => fail!("ONNX Runtime does not pass the value {name:?}"),
    };
    wanted.iter().map(|name| position(name.as_ref())).collect()
}

impl OrtEpGraphSupportInfo {
    /// If the bundle `holds_constants`, ONNX Runtime frees its own copy of them.
    fn fuse(&mut self, nodes: &[&OrtNode], holds_constants: bool) -> Result<()> {
        let options = OrtNodeFusionOptions {
            version: API_VERSION,
            drop_constant_initializers: holds_constants,
        };
        // SAFETY: the contract. A reference is laid out as a pointer is.
        unsafe {
            check(provider_api().EpGraphSupportInfo_AddNodesToFuse(
                self,
                nodes.as_ptr().cast(),
                nodes.len(),
                &options,
            ))
        }
    }
}

unsafe extern "C" fn name(_: *const OrtEp) -> *const c_char {
    NAME.as_ptr()
}

unsafe extern "C" fn get_capability(
    this: *mut OrtEp,
    graph: *const OrtGraph,
    support: *mut OrtEpGraphSupportInfo,
) -> Status {
    // SAFETY: the contract. A provider starts with its callbacks.
    guard(|| unsafe { (*this.cast::<ExecutionProvider>()).claim(&*graph, &mut *support) })
}

unsafe extern "C" fn compile(
    this: *mut OrtEp,
    graphs: *mut *const OrtGraph,
    fused_nodes: *mut *const OrtNode,
    count: usize,
    kernels: *mut *mut OrtNodeComputeInfo,
    context_nodes: *mut *mut OrtNode,
) -> Status {
    // SAFETY: the contract. ONNX Runtime releases what was stored, even after a failure.
    guard(|| unsafe {
        let provider = &*this.cast::<ExecutionProvider>();
        provider.has_compiled.store(true, Relaxed);
        for position in 0..count {
            let (kernel, context_node) =
                provider.compile(&**graphs.add(position), &**fused_nodes.add(position))?;
            kernels.add(position).write(Box::into_raw(Box::new(kernel)).cast());
            if !context_node.is_null() {
                context_nodes.add(position).write(context_node);
            }
        }
        Ok(())
    })
}

unsafe extern "C" fn release_kernels(
    this: *mut OrtEp,
    kernels: *mut *mut OrtNodeComputeInfo,
    count: usize,
) {
    // SAFETY: the contract. Each was boxed by `compile`, and is released once.
    unsafe {
        (*this.cast::<ExecutionProvider>()).log.close();
        array(kernels, count)
            .iter()
            .for_each(|&kernel| drop(Box::from_raw(kernel.cast::<Kernel>())))
    }
}
