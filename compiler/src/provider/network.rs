//! A graph of ONNX Runtime, written out as the messages of an ONNX file for the importer.

use super::abi::*;
use super::graph::names;
use super::runtime::array;
use crate::failure::{Explain, Failure, Result, fail};
use crate::onnx::proto::*;
use crate::onnx::{self, Model};
use bytes::Bytes;
use migx_loader::Device;
use std::collections::{BTreeSet, HashMap};

pub struct Network<'graph> {
    /// Each comes after those that it reads.
    pub nodes: Vec<Node<'graph>>,
    pub outputs: Vec<&'graph str>,
    /// Every value that a node reads or gives.
    pub values: HashMap<&'graph str, Value>,
    opsets: Vec<OperatorSetId>,
}

pub struct Node<'graph> {
    pub handle: &'graph OrtNode,
    pub inputs: Vec<&'graph str>,
    /// Its inputs, and then the values that its graphs take from around it.
    pub reads: Vec<&'graph str>,
    pub outputs: Vec<&'graph str>,
    /// Or why it cannot be compiled, whatever surrounds it.
    pub message: Result<NodeProto>,
}

pub enum Value {
    /// An initializer that no run can replace, or why it cannot be read.
    Constant(Result<TensorProto>),
    Variable(ValueInfo),
}

impl<'graph> Network<'graph> {
    /// # Safety
    ///
    /// Weights are not copied, so nothing that comes of this may outlive the graph, and that
    /// includes each [`Model`].
    pub unsafe fn read(graph: &'graph OrtGraph) -> Result<Self> {
        let opset =
            |(domain, version): (&str, i64)| OperatorSetId { domain: domain.into(), version };
        let reader = Reader { opsets: graph.opsets()?.into_iter().map(opset).collect() };
        let mut values = HashMap::new();
        let mut note = |infos: Vec<&'graph OrtValueInfo>| -> Result<Vec<&'graph str>> {
            for info in &infos {
                if !values.contains_key(info.name()?) {
                    values.insert(info.name()?, reader.value(info)?);
                }
            }
            infos.into_iter().map(OrtValueInfo::name).collect()
        };
        let mut nodes = Vec::new();
        for handle in graph.nodes()? {
            let inputs = note(handle.inputs()?.into_iter().flatten().collect())?;
            let mut implicit_inputs = note(handle.implicit_inputs()?)?;
            implicit_inputs.sort_unstable();
            nodes.push(Node {
                handle,
                reads: [&inputs[..], &implicit_inputs].concat(),
                inputs,
                outputs: note(handle.outputs()?.into_iter().flatten().collect())?,
                message: reader.node(handle),
            });
        }
        let outputs =
            graph.outputs()?.into_iter().map(OrtValueInfo::name).collect::<Result<_>>()?;
        Ok(Self { nodes, outputs, values, opsets: reader.opsets })
    }

    /// Some of the nodes as a model of their own, which holds the constants that they read.
    pub fn model(&self, members: &[usize], inputs: &[&str], outputs: &[&str]) -> Result<Model> {
        let nodes = || members.iter().map(|&member| &self.nodes[member]);
        let mut graph = GraphProto::default();
        for node in nodes() {
            graph.node.push(node.message.as_ref().map_err(Failure::new)?.clone());
        }
        for name in BTreeSet::from_iter(nodes().flat_map(|node| &node.reads)) {
            if let Value::Constant(tensor) = &self.values[name] {
                graph.initializer.push(tensor.as_ref().map_err(Failure::new)?.clone());
            }
        }
        let declarations = |names: &[&str]| {
            names.iter().filter_map(|name| self.declaration(name)).cloned().collect()
        };
        graph.input = declarations(inputs);
        graph.output = declarations(outputs);
        Ok(Model::of_graph(graph, self.opsets.clone()))
    }

    /// `None` for a constant.
    pub fn declaration(&self, name: &str) -> Option<&ValueInfo> {
        match self.values.get(name)? {
            Value::Variable(declaration) => Some(declaration),
            Value::Constant(_) => None,
        }
    }
}

/// Serves [`Network::read`] alone, whose caller's promise covers the weights that it borrows.
struct Reader {
    opsets: Vec<OperatorSetId>,
}

impl Reader {
    fn value(&self, info: &OrtValueInfo) -> Result<Value> {
        Ok(match info.is_constant()? {
            true => Value::Constant(self.initializer(info)),
            false => Value::Variable(declaration(info)?),
        })
    }

    fn initializer(&self, info: &OrtValueInfo) -> Result<TensorProto> {
        let name = info.name()?;
        let Some(value) = info.initializer()? else { fail!("{name:?} has no data") };
        // SAFETY: the tensor belongs to the graph, which outlives the message.
        let tensor =
            unsafe { borrowed_tensor(value) }.explain(|| format!("initializer {name:?}"))?;
        Ok(TensorProto { name: name.into(), ..tensor })
    }

    fn node(&self, node: &OrtNode) -> Result<NodeProto> {
        let owned = |names: Vec<&str>| names.into_iter().map(String::from).collect();
        let mut message = NodeProto {
            name: node.name()?.into(),
            op_type: node.operator()?.into(),
            domain: node.domain()?.into(),
            input: owned(names(node.inputs()?)?),
            output: owned(names(node.outputs()?)?),
            ..NodeProto::default()
        };
        if !node.provider()?.is_empty() {
            fail!("{} has taken it", node.provider()?);
        }
        onnx::check_operator(&message, &self.opsets).plainly()?;
        for attribute in node.attributes()? {
            message.attribute.extend(plain_attribute(attribute)?);
        }
        for (name, graph) in node.graphs()? {
            let graph = Some(Box::new(self.nested_graph(graph)?));
            message.attribute.push(AttributeProto {
                name: name.into(),
                kind: 5,
                graph,
                ..AttributeProto::default()
            });
        }
        // They come in the order of a hash table, which must not reach the cache key.
        message.attribute.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(message)
    }

    fn nested_graph(&self, graph: &OrtGraph) -> Result<GraphProto> {
        let mut message = GraphProto {
            input: graph.inputs()?.into_iter().map(declaration).collect::<Result<_>>()?,
            output: graph.outputs()?.into_iter().map(declaration).collect::<Result<_>>()?,
            ..GraphProto::default()
        };
        for node in graph.nodes()? {
            let operator = node.operator()?;
            message.node.push(self.node(node).explain(|| format!("{operator} in its graph"))?);
        }
        for info in graph.initializers()? {
            message.initializer.push(self.initializer(info)?);
        }
        message.initializer.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(message)
    }
}

/// What is no tensor gets no type.
fn declaration(info: &OrtValueInfo) -> Result<ValueInfo> {
    let name = info.name()?.into();
    let Some(tensor) = info.tensor_type() else { return Ok(ValueInfo { name, declared: None }) };
    let dimension = |(size, name): (i64, &str)| DimensionProto {
        size: (size >= 0).then_some(size),
        name: name.into(),
    };
    let shape = tensor
        .dimensions()?
        .map(|all| ShapeProto { dimensions: all.into_iter().map(dimension).collect() });
    let tensor = Some(TensorTypeProto { element: tensor.element()?, shape });
    Ok(ValueInfo { name, declared: Some(TypeProto { tensor, ..TypeProto::default() }) })
}

/// `None` for a graph. The kinds are numbered as in `AttributeProto`.
fn plain_attribute(attribute: &OrtOpAttr) -> Result<Option<AttributeProto>> {
    let named = AttributeProto { name: attribute.name()?.into(), ..AttributeProto::default() };
    Ok(Some(match attribute.kind()? {
        ORT_OP_ATTR_FLOAT => {
            AttributeProto { kind: 1, float: attribute.contents()?.pop(), ..named }
        }
        ORT_OP_ATTR_INT => {
            AttributeProto { kind: 2, integer: attribute.contents()?.pop(), ..named }
        }
        ORT_OP_ATTR_STRING => {
            AttributeProto { kind: 3, text: Some(attribute.contents::<u8>()?.into()), ..named }
        }
        ORT_OP_ATTR_TENSOR => {
            let value = attribute.tensor()?;
            // SAFETY: the data is copied before the value is dropped.
            let mut tensor = unsafe { borrowed_tensor(&value) }?;
            tensor.raw_data = tensor.raw_data.as_deref().map(Bytes::copy_from_slice);
            AttributeProto { kind: 4, tensor: Some(Box::new(tensor)), ..named }
        }
        ORT_OP_ATTR_GRAPH => return Ok(None),
        ORT_OP_ATTR_FLOATS => AttributeProto { kind: 6, floats: attribute.contents()?, ..named },
        ORT_OP_ATTR_INTS => AttributeProto { kind: 7, integers: attribute.contents()?, ..named },
        ORT_OP_ATTR_STRINGS => {
            let joined = attribute.contents::<u8>()?;
            let mut texts: Vec<_> =
                joined.split(|&byte| byte == 0).map(Bytes::copy_from_slice).collect();
            texts.pop();
            AttributeProto { kind: 8, texts, ..named }
        }
        _ => fail!("the attribute {:?} is of a kind that cannot be read", named.name),
    }))
}

/// # Safety
///
/// The message's data must not be used after the value is gone.
unsafe fn borrowed_tensor(value: &OrtValue) -> Result<TensorProto> {
    let info = value.tensor_type()?;
    let data_type = info.element()?;
    onnx::element_type(data_type.into()).plainly()?;
    let region = value.region()?;
    if region.device != Device::Cpu {
        fail!("it is on {}", region.device);
    }
    // SAFETY: the caller's promise. Nothing writes to a constant.
    let data = Bytes::from_static(unsafe { array(region.data.cast(), region.bytes) });
    Ok(TensorProto {
        dims: info.sizes()?,
        data_type,
        raw_data: Some(data),
        ..TensorProto::default()
    })
}
