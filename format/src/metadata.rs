//! What a model says about itself.

use bincode::{Decode, Encode};

/// What a model says about itself. Whatever it leaves out is empty or zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[non_exhaustive]
pub struct Metadata {
    /// The tool that wrote the model.
    pub producer_name: String,
    pub producer_version: String,
    /// The model's namespace, such as `com.example`.
    pub domain: String,
    /// The model's own version.
    pub version: i64,
    pub description: String,
    pub graph_name: String,
    pub graph_description: String,
    /// Keys and values, such as a classifier's labels, in order of their keys.
    pub properties: Vec<(String, String)>,
}

impl Metadata {
    /// The value of the property with this key.
    pub fn property(&self, key: &str) -> Option<&str> {
        self.properties.iter().find(|(known, _)| known == key).map(|(_, value)| value.as_str())
    }
}
