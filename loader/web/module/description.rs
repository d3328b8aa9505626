//! A session, as `Description` in `../src/session.ts` declares it.

use migx_loader::{Dimension, Labels, Session, TensorInfo};
use serde_json::{Map, Value, json};

pub fn describe(session: &Session) -> Value {
    let bundle = session.bundle();
    let metadata = bundle.metadata();
    let properties = metadata.properties.iter().map(|(key, value)| (key.clone(), json!(value)));
    json!({
        "target": session.target(),
        "digest": bundle.digest(),
        "entries": bundle.entries(),
        "inputs": Vec::from_iter(bundle.inputs().iter().map(port)),
        "outputs": Vec::from_iter(bundle.outputs().iter().map(port)),
        "metadata": {
            "producerName": metadata.producer_name,
            "producerVersion": metadata.producer_version,
            "domain": metadata.domain,
            "version": metadata.version,
            "description": metadata.description,
            "graphName": metadata.graph_name,
            "graphDescription": metadata.graph_description,
            "properties": Map::from_iter(properties),
        },
    })
}

fn port(info: &TensorInfo) -> Value {
    let size = |dimension: &Dimension| match dimension {
        Dimension::Fixed(size) => json!(size),
        other => json!(other.to_string()),
    };
    let axes = &info.shape[..info.shape.len() - usize::from(info.is_text)];
    let mut port = json!({
        "name": info.name,
        "isTensor": true,
        "type": if info.is_text { "string" } else { info.element.name() },
        "shape": Vec::from_iter(axes.iter().map(size)),
    });
    if let Some(labels) = &info.labels {
        port["labels"] = json!(Labels::to_strings(labels));
    }
    port
}
