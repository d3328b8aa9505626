//! What a model says about itself.

use bytes::Bytes;
use migx_format::Metadata;
use prost::{DecodeError, Message};
use std::collections::BTreeMap;

/// The fields of `ModelProto` that describe it. Texts are read as bytes, since a description in
/// the wrong encoding is no reason to refuse a model.
#[derive(Message)]
struct ModelTexts {
    #[prost(bytes = "bytes", tag = "2")]
    producer_name: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    producer_version: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    domain: Bytes,
    #[prost(int64, tag = "5")]
    model_version: i64,
    #[prost(bytes = "bytes", tag = "6")]
    doc_string: Bytes,
    #[prost(message, required, tag = "7")]
    graph: GraphTexts,
    #[prost(message, repeated, tag = "14")]
    metadata_props: Vec<Property>,
}

#[derive(Message)]
struct GraphTexts {
    #[prost(bytes = "bytes", tag = "2")]
    name: Bytes,
    #[prost(bytes = "bytes", tag = "10")]
    doc_string: Bytes,
}

#[derive(Message)]
struct Property {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
}

pub(super) fn read(model: Bytes) -> Result<Metadata, DecodeError> {
    let model = ModelTexts::decode(model)?;
    let text = |bytes: &Bytes| String::from_utf8_lossy(bytes).into_owned();
    // The last of a repeated key counts, as in ONNX Runtime.
    let properties: BTreeMap<_, _> =
        model.metadata_props.iter().map(|it| (text(&it.key), text(&it.value))).collect();
    let mut metadata = Metadata::default();
    metadata.producer_name = text(&model.producer_name);
    metadata.producer_version = text(&model.producer_version);
    metadata.domain = text(&model.domain);
    metadata.version = model.model_version;
    metadata.description = text(&model.doc_string);
    metadata.graph_name = text(&model.graph.name);
    metadata.graph_description = text(&model.graph.doc_string);
    metadata.properties = properties.into_iter().collect();
    Ok(metadata)
}
