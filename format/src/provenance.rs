//! What a bundle was made from.

use crate::Digest;
use bincode::{Decode, Encode};

/// Everything that decided a bundle's bytes. Running needs none of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Provenance {
    /// Covers the model file and its external weights.
    pub model: Digest,
    /// The key under which a build cache keeps the bundle.
    pub key: Digest,
    /// The name and value of each build option.
    pub options: Vec<(String, String)>,
    /// The name and version of the compiler and of each outside tool.
    pub tools: Vec<(String, String)>,
}
