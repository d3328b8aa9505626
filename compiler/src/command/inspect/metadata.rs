//! What a model says about itself, for people and as JSON.

use migx_format::Metadata;
use serde_json::{Map, Value, json};

/// A property may hold a whole vocabulary, which only the JSON has in full.
const LONGEST_SHOWN: usize = 72;

pub(super) fn rows(metadata: &Metadata) -> Vec<[String; 2]> {
    let producer = format!("{} {}", metadata.producer_name, metadata.producer_version);
    let version = if metadata.version == 0 { String::new() } else { metadata.version.to_string() };
    let fields = [
        ("producer", producer.trim()),
        ("domain", &metadata.domain),
        ("version", &version),
        ("description", &metadata.description),
        ("graph", &metadata.graph_name),
        ("graph description", &metadata.graph_description),
    ];
    let fields = fields.into_iter().filter(|(_, text)| !text.is_empty());
    let fields = fields.map(|(name, text)| (name.to_owned(), text));
    let properties = metadata.properties.iter();
    let properties = properties.map(|(key, text)| (format!("property {}", one_line(key)), &**text));
    fields.chain(properties).map(|(name, text)| [name, one_line(text)]).collect()
}

fn one_line(text: &str) -> String {
    let start: String = text.chars().take(LONGEST_SHOWN).collect();
    let rest = if start.len() < text.len() { "..." } else { "" };
    start.replace('\n', "\\n") + rest
}

pub(super) fn json(metadata: &Metadata) -> Value {
    let properties = metadata.properties.iter().map(|(key, value)| (key.clone(), json!(value)));
    json!({
        "producer_name": metadata.producer_name,
        "producer_version": metadata.producer_version,
        "domain": metadata.domain,
        "version": metadata.version,
        "description": metadata.description,
        "graph_name": metadata.graph_name,
        "graph_description": metadata.graph_description,
        "properties": Map::from_iter(properties),
    })
}
