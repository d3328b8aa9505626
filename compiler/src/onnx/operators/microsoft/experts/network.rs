//! What one expert computes: two layers, and an activation between them that may have a gate.

use super::weights::Layers;
use crate::onnx::operators::activation::tanh_gelu;
use crate::onnx::operators::prelude::*;

#[derive(Clone, Copy, PartialEq)]
enum Activation {
    Relu,
    SquaredRelu,
    Gelu,
    Silu,
    Identity,
    Swiglu,
    Geglu,
}

const ACTIVATIONS: &[(&str, Activation)] = &[
    ("relu", Activation::Relu),
    ("relu2", Activation::SquaredRelu),
    ("gelu", Activation::Gelu),
    ("silu", Activation::Silu),
    ("identity", Activation::Identity),
    ("swiglu", Activation::Swiglu),
    ("geglu", Activation::Geglu),
];

/// Where the first layer has the factor that the activation is multiplied by.
#[derive(Clone, Copy, PartialEq)]
enum Fusion {
    None,
    OddColumns,
    SecondHalf,
}

/// The networks of all experts.
pub struct Networks {
    layers: Layers,
    activation: Activation,
    fusion: Fusion,
    /// Only SwiGLU has these.
    alpha: f64,
    beta: f64,
    limit: f64,
    limits_after_activation: bool,
}

impl Networks {
    pub fn new(call: &Call, layers: Layers) -> Result<Self> {
        let activation = call.choice("activation_type", ACTIVATIONS)?;
        let is_gated = matches!(activation, Activation::Swiglu | Activation::Geglu);
        let fusion = match call.attribute_or("swiglu_fusion", 0i64)? {
            _ if layers.factor.is_some() || !is_gated => Fusion::None,
            // Exports from before there was this attribute are interleaved.
            0 | 1 => Fusion::OddColumns,
            2 => Fusion::SecondHalf,
            other => malformed!("the attribute swiglu_fusion must be 0, 1 or 2, but is {other}"),
        };
        layers.check_sizes(fusion != Fusion::None)?;
        Ok(Self {
            layers,
            activation,
            fusion,
            alpha: call.attribute_or("activation_alpha", 1.0)?,
            beta: call.attribute_or("activation_beta", 0.0)?,
            limit: call.attribute_or("swiglu_limit", f64::INFINITY)?,
            limits_after_activation: call.flag("swiglu_limit_after_activation")?,
        })
    }

    pub fn count(&self) -> usize {
        self.layers.up.experts
    }

    /// Of the rows that they take and give.
    pub fn width(&self) -> usize {
        self.layers.down.columns
    }

    pub fn apply(&self, call: &Call, expert: usize, rows: &Value) -> Result<Value> {
        let Layers { up, down, factor } = &self.layers;
        let widened = up.apply(call, expert, rows)?;
        let columns = |first: usize, step: usize| {
            let shape = sizes![&rows.shape()[0], down.depth];
            call.slice(&widened, sizes![0, first].into(), sizes![1, step].into(), &shape)
        };
        let gated = |gate: Value, factor: Value| {
            call.formula([&gate, &factor], |[gate, factor]| {
                self.activated(gate) * self.adjusted(factor)
            })
        };
        let hidden = match (factor, self.fusion) {
            (Some(layer), _) => gated(widened.clone(), layer.apply(call, expert, rows)?),
            (_, Fusion::OddColumns) => gated(columns(0, 2)?, columns(1, 2)?),
            (_, Fusion::SecondHalf) => gated(columns(0, 1)?, columns(down.depth, 1)?),
            _ => call.formula([&widened], |[x]| self.activated(x)),
        };
        down.apply(call, expert, &hidden?)
    }

    fn activated(&self, x: Scalar) -> Scalar {
        let swish = |x: Scalar| (&x * self.alpha).sigmoid() * x;
        match self.activation {
            Activation::Relu => x.maximum(0.0),
            Activation::SquaredRelu => x.maximum(0.0).squared(),
            Activation::Gelu | Activation::Geglu => tanh_gelu(x),
            Activation::Silu => x.sigmoid() * x,
            Activation::Identity => x,
            Activation::Swiglu if self.limits_after_activation => swish(x).minimum(self.limit),
            Activation::Swiglu => swish(x.minimum(self.limit)),
        }
    }

    fn adjusted(&self, factor: Scalar) -> Scalar {
        match self.activation {
            Activation::Swiglu => factor.clamp(-self.limit, self.limit) + self.beta,
            _ => factor,
        }
    }
}
