//! The weights of all experts, as floats or as codes.

use crate::graph::DequantizeBlocks;
use crate::onnx::operators::microsoft::quantized::row_codes;
use crate::onnx::operators::prelude::*;
use crate::onnx::operators::quantize::small_weights;

/// Each expert adds its own launches to the program.
const MOST_EXPERTS: usize = 4096;
/// Those that the kernels take, where the model has one scale for a whole column.
const BLOCK_SIZES: [usize; 4] = [128, 64, 32, 16];

/// ONNX Runtime calls them fc1, fc2 and fc3.
pub struct Layers {
    pub up: Layer,
    pub down: Layer,
    pub factor: Option<Layer>,
}

/// One layer of all experts. The first axis of each value counts those.
pub struct Layer {
    pub experts: usize,
    pub columns: usize,
    pub depth: usize,
    weights: Weights,
    bias: Option<Value>,
}

enum Weights {
    /// `[experts, columns, depth]`.
    Floats(Value),
    /// The operands of the operation.
    Codes(DequantizeBlocks, [Value; 3]),
}

impl Layers {
    pub fn of_floats(call: &Call) -> Result<Self> {
        Ok(Self {
            up: Layer::of_floats(call, 2)?,
            down: Layer::of_floats(call, 4)?,
            factor: call.given(6, Layer::of_floats)?,
        })
    }

    pub fn of_codes(call: &Call) -> Result<Self> {
        let kind = call.attribute_or("quant_type", "int")?;
        if kind != "int" {
            unsupported!("the quant_type {kind:?}; export the experts as int4 or int8");
        } else if call.attribute::<i64>("weights_prepacked")? == Some(1) {
            unsupported!("weights that are prepacked for CUDA; export the model for the CPU");
        }
        let usual = call.count("expert_weight_bits", Some(4))? as i64;
        let up_bits = call.count("fc1_expert_weight_bits", Some(usual))?;
        let down_bits = call.count("fc2_expert_weight_bits", Some(usual))?;
        let factor_bits = call.count("fc3_expert_weight_bits", Some(usual))?;
        let factor = call.optional(8)?.map(|_| Layer::of_codes(call, 8, 13, factor_bits));
        Ok(Self {
            up: Layer::of_codes(call, 2, 11, up_bits)?,
            down: Layer::of_codes(call, 5, 12, down_bits)?,
            factor: factor.transpose()?,
        })
    }

    /// If the layers are fused, the first gives both the gate and the factor.
    pub fn check_sizes(&self, is_fused: bool) -> Result<()> {
        let Layer { experts, columns: width, depth: inner, .. } = self.down;
        let up = ("fc1", &self.up, if is_fused { 2 * inner } else { inner });
        let factor = self.factor.iter().map(|factor| ("fc3", factor, inner));
        for (name, layer, columns) in factor.chain([up]) {
            let found = [layer.experts, layer.columns, layer.depth];
            let expected = [experts, columns, width];
            if found != expected {
                invalid!("{name} has {found:?} weights, but those of fc2 call for {expected:?}");
            }
        }
        Ok(())
    }
}

impl Layer {
    /// The bias follows the weights.
    fn of_floats(call: &Call, position: usize) -> Result<Self> {
        let weights = call.floats(position)?;
        call.require_type(&weights, call.floats(0)?.element(), "each expert's weights")?;
        let [experts, columns, depth] = fixed_shape(call, &weights)?;
        let bias = bias(call, position + 1, experts, columns)?;
        Ok(Self { experts, columns, depth, weights: Weights::Floats(weights), bias })
    }

    /// The scales and the bias follow the codes.
    fn of_codes(call: &Call, position: usize, zeros_position: usize, bits: usize) -> Result<Self> {
        if ![2, 4, 8].contains(&bits) {
            unsupported!("codes of {bits} bits");
        }
        let bytes = call.input(position)?;
        let scales = call.floats(position + 1)?;
        call.require_type(&bytes, U8, "each expert's codes")?;
        call.require_rank(&scales, 2, "the scales")?;
        let [experts, columns, row_bytes] = fixed_shape(call, &bytes)?;
        if scales.shape()[..2] != sizes![experts, columns] {
            unsupported!(
                "codes {} with scales {}; if they are prepacked for CUDA, export the model for \
                 the CPU",
                call.describe_shape(bytes.shape()),
                call.describe_shape(scales.shape())
            );
        }
        let depth = row_bytes * 8 / bits;
        let zeros = match call.optional(zeros_position)? {
            Some(packed) => row_codes(call, &packed, bits, &scales.shape()[scales.rank() - 1])?,
            None => call.filled(U8, scales.shape(), f64::from(1 << (bits - 1)))?,
        };
        let zeros = call.with_shape(&zeros, scales.shape(), "the scales and the zero points")?;
        let block_size = block_size(call, &scales, depth)?;
        let blocks = depth.div_ceil(block_size);
        let table = |value: &Value| {
            let value = if value.rank() == 2 { call.unsqueezed(value, 2)? } else { value.clone() };
            call.broadcast(&value, &sizes![experts, columns, blocks])
        };
        let block_bytes = block_size * bits / 8;
        let bytes = match blocks * block_bytes {
            whole if whole == row_bytes => bytes,
            whole => call.extended(&bytes, &sizes![experts, columns, whole], 0.0)?,
        };
        let bytes = call.reshape(&bytes, &sizes![experts, columns, blocks, block_bytes])?;
        let allows_rounding = call.attribute::<i64>("accuracy_level")? == Some(4);
        let format = DequantizeBlocks { bits, block_size, allows_rounding };
        let weights = Weights::Codes(format, [bytes, table(&scales)?, table(&zeros)?]);
        let bias = bias(call, position + 2, experts, columns)?;
        Ok(Self { experts, columns, depth, weights, bias })
    }

    pub fn apply(&self, call: &Call, expert: usize, rows: &Value) -> Result<Value> {
        let own = |all: &Value| call.pick(all, 0, expert);
        let floats = |all: &Value| call.cast(&own(all)?, rows.element());
        let weights = match &self.weights {
            Weights::Floats(all) => call.transpose_matrices(&own(all)?)?,
            Weights::Codes(format, [bytes, scales, zeros]) => {
                let operands = [own(bytes)?, floats(scales)?, floats(zeros)?];
                small_weights(call, format.clone(), operands, &self.depth.into())?
            }
        };
        let bias = self.bias.as_ref().map(floats).transpose()?;
        call.biased(&call.matmul(rows, &weights)?, bias.as_ref())
    }
}

fn fixed_shape(call: &Call, weights: &Value) -> Result<[usize; 3]> {
    let shape = call.dimensions::<3>(weights, "each layer's weights")?;
    match shape.map(|size| size.as_usize()) {
        [Some(experts @ 1..=MOST_EXPERTS), Some(columns @ 1..), Some(depth @ 1..)] => {
            Ok([experts, columns, depth])
        }
        _ => unsupported!(
            "weights {}; they need fixed sizes above 0, and at most {MOST_EXPERTS} experts",
            call.describe_shape(weights.shape())
        ),
    }
}

fn bias(call: &Call, position: usize, experts: usize, columns: usize) -> Result<Option<Value>> {
    let what = "the shapes of a bias and of its layer's columns";
    let bias = call.given(position, Call::floats)?;
    bias.map(|bias| call.with_shape(&bias, &sizes![experts, columns], what)).transpose()
}

/// The shape of the scales tells it; the attribute only has to agree.
fn block_size(call: &Call, scales: &Value, depth: usize) -> Result<usize> {
    let stated = call.attribute_or("block_size", 0i64)?;
    let blocks = match scales.shape() {
        [_, _] => Some(1),
        [_, _, blocks] => blocks.as_usize(),
        _ => None,
    };
    let size = match blocks {
        Some(1) => {
            let even = BLOCK_SIZES.into_iter().find(|&size| depth.is_multiple_of(size));
            return Ok(even.unwrap_or(BLOCK_SIZES[3]));
        }
        Some(2..) if stated > 0 => stated as usize,
        Some(blocks @ 2..) => depth / blocks,
        _ => 0,
    };
    if !size.is_power_of_two() || size < 16 || blocks != Some(depth.div_ceil(size)) {
        let scales = call.describe_shape(scales.shape());
        invalid!("the scales {scales} do not divide {depth} weights into blocks of 16, 32, 64...");
    }
    Ok(size)
}
