//! A decoded ONNX file.

use super::census::{self, Finding, MOST_ENTRIES, MOST_NESTED_GRAPHS};
use super::errors::ReadError;
use super::external::{self, ExternalFile};
use super::input::Input;
use super::proto::{FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetId, ValueInfo};
use super::{metadata, order, stand_ins};
use bytes::Bytes;
use migx_format::Metadata;
use prost::Message;
use std::collections::HashSet;
use std::path::Path;

/// Weights are not copied: they stay in the mapped files.
pub struct Model {
    pub bytes: Bytes,
    /// Sorted by location.
    pub external_files: Vec<ExternalFile>,
    pub metadata: Metadata,
    pub(super) graph: GraphProto,
    pub(super) opsets: Vec<OperatorSetId>,
    pub(super) functions: Vec<FunctionProto>,
}

impl Model {
    /// Decodes the contents of `file`; a model that came from none can have no external weights.
    /// With `allow_links`, those may be links to files anywhere.
    pub fn decode(bytes: Bytes, file: Option<&Path>, allow_links: bool) -> Result<Self, ReadError> {
        let path = file.unwrap_or(Path::new("the model"));
        let malformed = |reason: String| ReadError::Malformed { path: path.into(), reason };
        let too_large = |limit: String| ReadError::TooLarge { path: path.into(), limit };
        census::check(&bytes).map_err(|finding| match finding {
            Finding::Truncated(missing) => malformed(format!(
                "it is truncated, by {missing} bytes or more; download or export it again"
            )),
            Finding::Malformed => malformed("it is damaged, or some other kind of file".into()),
            Finding::TooManyEntries => {
                too_large(format!("{MOST_ENTRIES} nodes, names and attributes"))
            }
            Finding::TooDeep => too_large(format!("{MOST_NESTED_GRAPHS} nested graphs")),
        })?;
        let mut model =
            ModelProto::decode(bytes.clone()).map_err(|error| malformed(error.to_string()))?;
        let external_files = external::attach(&mut model, file, allow_links)?;
        let ModelProto { graph, opset_import: opsets, functions } = model;
        let graph = graph.ok_or_else(|| malformed("it has no graph".into()))?;
        if opsets.is_empty() {
            return Err(malformed("it names no opset, so it may be truncated".into()));
        }
        let metadata =
            metadata::read(bytes.clone()).map_err(|error| malformed(error.to_string()))?;
        Ok(Self { bytes, external_files, metadata, graph, opsets, functions })
    }

    /// A model that has no file. Its weights count as external, so that hashing copies none.
    pub fn of_graph(graph: GraphProto, opsets: Vec<OperatorSetId>) -> Self {
        let mut bare = graph.clone();
        let external_files = external::detach(&mut bare);
        let message = ModelProto { graph: Some(bare), opset_import: opsets, functions: Vec::new() };
        let bytes = message.encode_to_vec().into();
        let ModelProto { opset_import: opsets, functions, .. } = message;
        Self { bytes, external_files, metadata: Metadata::default(), graph, opsets, functions }
    }

    /// The inputs that a run must be given: those that have no initializer.
    pub fn inputs(&self) -> Vec<Input> {
        let mut inputs: Vec<Input> = self.input_declarations().map(Input::declared_as).collect();
        stand_ins::separate_dimensions(&self.graph, &mut inputs);
        inputs
    }

    pub(super) fn input_declarations(&self) -> impl Iterator<Item = &ValueInfo> {
        let initialized: HashSet<&str> = self.graph.initializer_names().collect();
        self.graph.input.iter().filter(move |input| !initialized.contains(input.name.as_str()))
    }

    /// Whether the name is listed as an input, with an initializer or without.
    pub fn declares_input(&self, name: &str) -> bool {
        self.graph.input.iter().any(|input| input.name == name)
    }

    pub fn output_names(&self) -> Vec<&str> {
        self.graph.output_names()
    }

    /// The main graph's nodes that lead to an output, each after those that it reads. There are
    /// none if the graph has a cycle.
    pub fn nodes(&self) -> Vec<&NodeProto> {
        order::needed_nodes(&self.graph.node, &self.output_names()).unwrap_or_default()
    }
}
