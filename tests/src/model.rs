//! Writes ONNX models with `onnx-protobuf`, which shares no code with the compiler's reader.

use crate::tensor::{Tensor, onnx_type};
use migx_format::ElementType;
use onnx_protobuf::attribute_proto::AttributeType;
use onnx_protobuf::tensor_shape_proto::{Dimension, dimension};
use onnx_protobuf::{
    AttributeProto, GraphProto, Message, ModelProto, NodeProto, OperatorSetIdProto,
    TensorShapeProto, TypeProto, ValueInfoProto, type_proto,
};
use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;

/// The name of a value in a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(pub &'static str);

impl Value {
    /// Stands for an optional input that is left out.
    pub const ABSENT: Self = Self("");

    /// Names are leaked so that values can be copied freely.
    pub fn named(name: &str) -> Self {
        Self(name.to_owned().leak())
    }
}

/// A model, or a subgraph of one, in the making.
///
/// ```
/// use migx_tests::prelude::*;
///
/// let model = Model::new(18);
/// let x = model.input("x", F32, "batch,16");
/// let product = model.op("MatMul", [x, model.weight(&[16, 8])]);
/// model.output(model.node("Softmax", [product]).with("axis", 1).output());
/// assert_eq!(model.proto().graph.node.len(), 2);
/// ```
#[derive(Clone)]
pub struct Model {
    opset: i64,
    graph: RefCell<GraphProto>,
    /// What the model holds beside its graph and opsets.
    rest: RefCell<ModelProto>,
    /// Shared with subgraphs, whose names must differ from the outer ones.
    names_given: Rc<Cell<u64>>,
}

impl Model {
    pub fn new(opset: i64) -> Self {
        let graph = GraphProto { name: "test".to_owned(), ..Default::default() };
        Self { opset, graph: graph.into(), rest: RefCell::default(), names_given: Rc::default() }
    }

    /// An empty body for If, Loop or Scan, which may use this model's values.
    pub fn subgraph(&self) -> Self {
        Self { names_given: self.names_given.clone(), ..Self::new(self.opset) }
    }

    /// `shape` lists numbers and names, as in `"batch,3,224"`; `?` is an unnamed dimension.
    pub fn input(&self, name: &str, element: ElementType, shape: &str) -> Value {
        self.graph.borrow_mut().input.push(value_info(name, element, shape));
        Value::named(name)
    }

    /// An input of fixed shape that takes this tensor.
    pub fn input_like(&self, tensor: &Tensor) -> Value {
        let sizes: Vec<_> = tensor.shape.iter().map(usize::to_string).collect();
        self.input(self.fresh_name("input").0, tensor.element, &sizes.join(","))
    }

    pub fn constant(&self, tensor: Tensor) -> Value {
        let value = self.fresh_name("constant");
        self.graph.borrow_mut().initializer.push(tensor.proto(value.0));
        value
    }

    /// A random float32 constant, different from the model's others.
    pub fn weight(&self, shape: &[usize]) -> Value {
        self.weight_within(shape, 1.0)
    }

    /// The same, with no element larger than `limit`.
    pub fn weight_within(&self, shape: &[usize], limit: f64) -> Value {
        self.constant(Tensor::uniform(
            ElementType::F32,
            shape,
            -limit..limit,
            self.names_given.get(),
        ))
    }

    /// The same, at the scale that keeps sums of `terms` products near 1.
    pub fn weight_for_sums(&self, shape: &[usize], terms: usize) -> Value {
        self.weight_within(shape, 2.0 / (terms as f64).sqrt())
    }

    /// An int64 vector, as shapes and axes are.
    pub fn ints(&self, values: &[i64]) -> Value {
        self.constant(Tensor::new(&[values.len()], values))
    }

    pub fn int(&self, value: i64) -> Value {
        self.constant(Tensor::new(&[], &[value]))
    }

    pub fn float(&self, value: f32) -> Value {
        self.constant(Tensor::new(&[], &[value]))
    }

    /// Adds a node with one output and no attributes.
    pub fn op(&self, operator: &str, inputs: impl AsRef<[Value]>) -> Value {
        self.node(operator, inputs).output()
    }

    /// Starts a node. The operator may have a domain, as in `com.microsoft.Gelu`.
    pub fn node(&self, operator: &str, inputs: impl AsRef<[Value]>) -> Node<'_> {
        let (domain, operator) = operator.rsplit_once('.').unwrap_or(("", operator));
        let proto = NodeProto {
            name: self.fresh_name(&operator.to_lowercase()).0.to_owned(),
            op_type: operator.to_owned(),
            domain: domain.to_owned(),
            input: inputs.as_ref().iter().map(|value| value.0.to_owned()).collect(),
            ..Default::default()
        };
        Node { model: self, proto }
    }

    /// Makes a value an output, and leaves its type to the compiler.
    pub fn output(&self, value: Value) {
        let info = ValueInfoProto { name: value.0.to_owned(), ..Default::default() };
        self.graph.borrow_mut().output.push(info);
    }

    pub fn named_output(&self, name: &str, value: Value) {
        let mut copy = self.node("Identity", [value]).proto;
        copy.output = vec![name.to_owned()];
        self.graph.borrow_mut().node.push(copy);
        self.output(Value::named(name));
    }

    pub fn typed_output(&self, value: Value, element: ElementType, shape: &str) {
        self.graph.borrow_mut().output.push(value_info(value.0, element, shape));
    }

    /// Changes the graph in a way that the other methods do not offer.
    pub fn edit(&self, change: impl FnOnce(&mut GraphProto)) {
        change(&mut self.graph.borrow_mut());
    }

    /// Changes what the model holds beside its graph and opsets.
    pub fn edit_model(&self, change: impl FnOnce(&mut ModelProto)) {
        change(&mut self.rest.borrow_mut());
    }

    pub fn proto(&self) -> ModelProto {
        let graph = self.graph.borrow().clone();
        let mut domains: Vec<_> = graph.node.iter().map(|node| node.domain.clone()).collect();
        domains.push(String::new());
        domains.sort();
        domains.dedup();
        let import = |domain: String| OperatorSetIdProto {
            version: if domain.is_empty() { self.opset } else { 1 },
            domain,
            ..Default::default()
        };
        ModelProto {
            ir_version: 10,
            opset_import: domains.into_iter().map(import).collect(),
            graph: Some(graph).into(),
            ..self.rest.borrow().clone()
        }
    }

    pub fn save(&self, path: &Path) {
        std::fs::write(path, self.proto().write_to_bytes().unwrap()).unwrap();
    }

    fn fresh_name(&self, stem: &str) -> Value {
        let number = self.names_given.replace(self.names_given.get() + 1);
        Value::named(&format!("{stem}_{number}"))
    }
}

/// Lists the nodes, for the message of a failed test.
impl std::fmt::Display for Model {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let graph = self.graph.borrow();
        for input in &graph.input {
            let size = |size: &Dimension| match &size.value {
                Some(dimension::Value::DimValue(size)) => size.to_string(),
                _ => size.dim_param().to_owned(),
            };
            let shape: Vec<_> = input.type_.tensor_type().shape.dim.iter().map(size).collect();
            writeln!(formatter, "input {}[{}]", input.name, shape.join(", "))?;
        }
        let operand = |name: &String| match graph.initializer.iter().find(|it| it.name == *name) {
            Some(constant) => match Tensor::from_proto(constant.clone()) {
                small if small.bytes.len() <= 64 && small.shape.len() < 2 => {
                    format!("{:?}", small.values())
                }
                large => format!("{}{:?}", large.element, large.shape),
            },
            None => name.clone(),
        };
        for node in &graph.node {
            let operands: Vec<_> = node.input.iter().map(operand).collect();
            write!(
                formatter,
                "{} = {}({})",
                node.output.join(", "),
                node.op_type,
                operands.join(", ")
            )?;
            for attribute in &node.attribute {
                let value = match attribute.type_.enum_value_or_default() {
                    AttributeType::INT => attribute.i.to_string(),
                    AttributeType::INTS => format!("{:?}", attribute.ints),
                    AttributeType::FLOAT => attribute.f.to_string(),
                    AttributeType::STRING => String::from_utf8_lossy(&attribute.s).into_owned(),
                    other => format!("{other:?}"),
                };
                write!(formatter, " {}={value}", attribute.name)?;
            }
            writeln!(formatter)?;
        }
        graph.output.iter().try_for_each(|output| writeln!(formatter, "output {}", output.name))
    }
}

/// A node that joins its model when its outputs are asked for.
#[must_use]
pub struct Node<'a> {
    model: &'a Model,
    proto: NodeProto,
}

impl Node<'_> {
    pub fn with(mut self, name: &str, value: impl Attribute) -> Self {
        let mut attribute = AttributeProto { name: name.to_owned(), ..Default::default() };
        attribute.type_ = value.store(&mut attribute).into();
        self.proto.attribute.push(attribute);
        self
    }

    pub fn named(mut self, name: &str) -> Self {
        self.proto.name = name.to_owned();
        self
    }

    pub fn output(self) -> Value {
        self.output_list(1)[0]
    }

    pub fn outputs<const COUNT: usize>(self) -> [Value; COUNT] {
        self.output_list(COUNT).try_into().unwrap()
    }

    pub fn output_list(mut self, count: usize) -> Vec<Value> {
        let values: Vec<_> = (0..count).map(|_| self.model.fresh_name("value")).collect();
        self.proto.output = values.iter().map(|value| value.0.to_owned()).collect();
        self.model.graph.borrow_mut().node.push(self.proto);
        values
    }
}

/// What `Node::with` takes.
pub trait Attribute {
    fn store(self, attribute: &mut AttributeProto) -> AttributeType;
}

macro_rules! attributes {
    ($($(<$count:ident>)? $value:ident: $rust:ty => $kind:ident $field:ident = $stored:expr;)*) => {$(
        impl$(<const $count: usize>)? Attribute for $rust {
            fn store(self, attribute: &mut AttributeProto) -> AttributeType {
                let $value = self;
                attribute.$field = $stored;
                AttributeType::$kind
            }
        }
    )*};
}

attributes! {
    value: i32 => INT i = value.into();
    value: i64 => INT i = value;
    value: usize => INT i = value as i64;
    value: bool => INT i = value.into();
    value: ElementType => INT i = onnx_type(value).into();
    value: f64 => FLOAT f = value as f32;
    value: f32 => FLOAT f = value;
    value: &str => STRING s = value.into();
    value: Tensor => TENSOR t = Some(value.proto("")).into();
    value: Model => GRAPH g = Some(value.graph.into_inner()).into();
    values: &[i64] => INTS ints = values.to_vec();
    values: Vec<i64> => INTS ints = values;
    values: &[usize] => INTS ints = values.iter().map(|&value| value as i64).collect();
    <COUNT> values: [i32; COUNT] => INTS ints = values.map(i64::from).to_vec();
    <COUNT> values: [i64; COUNT] => INTS ints = values.to_vec();
    <COUNT> values: [usize; COUNT] => INTS ints = values.map(|value| value as i64).to_vec();
    <COUNT> values: [f64; COUNT] => FLOATS floats = values.map(|value| value as f32).to_vec();
    <COUNT> values: [&str; COUNT] => STRINGS strings = values.map(Vec::from).to_vec();
}

fn value_info(name: &str, element: ElementType, shape: &str) -> ValueInfoProto {
    let dimension = |text: &str| Dimension {
        value: match text.parse() {
            Ok(size) => Some(dimension::Value::DimValue(size)),
            Err(_) if text == "?" => None,
            Err(_) => Some(dimension::Value::DimParam(text.to_owned())),
        },
        ..Default::default()
    };
    let dim = shape.split(',').map(str::trim).filter(|text| !text.is_empty()).map(dimension);
    let tensor = type_proto::Tensor {
        elem_type: onnx_type(element),
        shape: Some(TensorShapeProto { dim: dim.collect(), ..Default::default() }).into(),
        ..Default::default()
    };
    let value = Some(type_proto::Value::TensorType(tensor));
    ValueInfoProto {
        name: name.to_owned(),
        type_: Some(TypeProto { value, ..Default::default() }).into(),
        ..Default::default()
    }
}
