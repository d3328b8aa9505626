//! Writes small models of float32 inputs.

use crate::graph::Tensor;
use crate::onnx::proto::*;
use crate::onnx::{self, Literal};
use prost::Message;

// The numbers that `onnx.proto` gives a type and two kinds of attribute.
const FLOAT: i32 = 1;
const INTEGER: i32 = 2;
const INTEGERS: i32 = 7;

#[derive(Default)]
pub(super) struct ModelWriter(GraphProto);

/// The name of a value in the model.
#[derive(Clone, Copy)]
pub(super) struct Name(usize);

pub(super) enum Attribute<'a> {
    Integer(&'a str, i64),
    Integers(&'a str, &'a [i64]),
}

impl ModelWriter {
    pub(super) fn input(&mut self, shape: &[usize]) -> Name {
        let name = self.next_name();
        let dimension = |&size: &usize| DimensionProto { size: Some(size as i64), name: "".into() };
        let shape = Some(ShapeProto { dimensions: shape.iter().map(dimension).collect() });
        let tensor = Some(TensorTypeProto { element: FLOAT, shape });
        let declared = Some(TypeProto { tensor, ..TypeProto::default() });
        self.0.input.push(ValueInfo { name: name.text(), declared });
        name
    }

    pub(super) fn constant(&mut self, tensor: Tensor) -> Name {
        let name = self.next_name();
        let proto = onnx::encode(&Literal::Numbers(tensor));
        self.0.initializer.push(TensorProto { name: name.text(), ..proto });
        name
    }

    /// A node with one result. An operator of another domain is written `domain.Name`.
    pub(super) fn node(
        &mut self,
        operator: &str,
        inputs: &[Name],
        attributes: &[Attribute],
    ) -> Name {
        let name = self.next_name();
        let (domain, operator) = operator.rsplit_once('.').unwrap_or(("", operator));
        self.0.node.push(NodeProto {
            input: inputs.iter().map(|input| input.text()).collect(),
            output: vec![name.text()],
            op_type: operator.into(),
            domain: domain.into(),
            attribute: attributes.iter().map(Attribute::proto).collect(),
            ..NodeProto::default()
        });
        name
    }

    /// The bytes of the file.
    pub(super) fn finish(mut self, outputs: &[Name]) -> Vec<u8> {
        let output = |name: &Name| ValueInfo { name: name.text(), declared: None };
        self.0.output = outputs.iter().map(output).collect();
        let opset_import = [("", 23), ("com.microsoft", 1)]
            .map(|(domain, version)| OperatorSetId { domain: domain.into(), version })
            .into();
        ModelProto { graph: Some(self.0), opset_import, functions: Vec::new() }.encode_to_vec()
    }

    fn next_name(&self) -> Name {
        Name(self.0.input.len() + self.0.initializer.len() + self.0.node.len())
    }
}

impl Name {
    fn text(self) -> String {
        format!("value{}", self.0)
    }
}

impl Attribute<'_> {
    fn proto(&self) -> AttributeProto {
        let (name, kind, integer, integers) = match *self {
            Self::Integer(name, value) => (name, INTEGER, Some(value), Vec::new()),
            Self::Integers(name, values) => (name, INTEGERS, None, values.to_vec()),
        };
        AttributeProto { name: name.into(), kind, integer, integers, ..AttributeProto::default() }
    }
}
