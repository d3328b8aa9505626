//! The options that change the code of a bundle.

use crate::graph::ElementType;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub precision: Precision,
    /// Whether float32 inputs and outputs take the narrow type too.
    pub convert_io: bool,
    /// Whether to store no weight in a larger form than the model has, though that be faster.
    pub prefer_size: bool,
    pub(crate) tuning: crate::tuning::Tuning,
}

/// How float32 products are computed. Sums are always float32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// As the model says.
    #[default]
    Native,
    /// Weights and large activations are stored as float16.
    F16,
    /// Weights and large activations are stored as bfloat16.
    BF16,
    /// Matrix instructions round float32 operands to TensorFloat-32, where the chip has it.
    Tf32,
}

impl Precision {
    /// The type that float32 operands of products are stored in, if it is narrower.
    pub(crate) fn narrow(self) -> Option<ElementType> {
        match self {
            Self::F16 => Some(ElementType::F16),
            Self::BF16 => Some(ElementType::BF16),
            Self::Native | Self::Tf32 => None,
        }
    }
}
