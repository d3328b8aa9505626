//! A kernel's parameters, which grow as its code is written.

use super::function::stored_type;
use crate::graph::{ElementType, Size};
use crate::schedule::{Bindings, Buffer};
use migx_format::{SizeMacro, TensorWindow};
use std::collections::BTreeSet;
use std::sync::Arc;

/// In calling order: tensor maps, buffers, the status word if there are faults, sizes, faults,
/// and the constants of a shared kernel.
#[derive(Clone, Default)]
pub struct Parameters {
    pub on_gpu: bool,
    pub tensor_maps: Vec<(String, TensorMap)>,
    pub bindings: Bindings,
    written_slots: BTreeSet<usize>,
    pub sizes: Vec<Size>,
    /// The messages that the kernel can fail with. It takes the number of each.
    pub faults: Vec<Arc<str>>,
    /// Whether some index arithmetic needs 64 bits, however small the buffers are.
    pub needs_wide_index: bool,
    /// How large the elements that are computed by index arithmetic may get on the way.
    pub bounds_on_values: Vec<Size>,
    /// Whether loads of weights must stay ahead of the wait for the previous kernel.
    pub loads_weights_early: bool,
    /// Whether a product of floats that is added to something is rounded only with that sum.
    pub fuses_products: bool,
}

/// The description of a CUDA tensor map; see [`migx_format::TensorMap`].
#[derive(Clone)]
pub struct TensorMap {
    pub buffer: Buffer,
    pub byte_offset: Size,
    pub shape: Vec<Size>,
    pub byte_strides: Vec<Size>,
    pub element_strides: Vec<u32>,
    pub swizzle_bytes: u32,
    pub window: TensorWindow,
}

struct Declaration {
    kind: String,
    qualifier: &'static str,
    name: String,
}

impl Parameters {
    pub fn written_slot(&mut self, buffer: &Buffer) -> usize {
        let slot = self.bindings.slot(buffer);
        self.written_slots.insert(slot);
        slot
    }

    pub(super) fn element(&self, slot: usize) -> ElementType {
        self.bindings.buffers[slot].element
    }

    /// The `i64` macro for a size that the loader computes.
    pub(super) fn size(&mut self, size: &Size) -> String {
        format!("SIZE_{}", position_in(&mut self.sizes, size))
    }

    pub(super) fn fault(&mut self, message: &Arc<str>) -> String {
        format!("fault_{}", position_in(&mut self.faults, message))
    }

    /// The macros that finishing may define: sizes that follow from the shapes of the inputs.
    pub(super) fn size_macros(&self) -> Vec<SizeMacro> {
        let pointers = self.bindings.buffers.len() + usize::from(!self.faults.is_empty());
        let first = self.tensor_maps.len() + pointers;
        let slots = (0..self.sizes.len()).filter(|&slot| !self.sizes[slot].has_variables());
        let named =
            |slot| SizeMacro { name: format!("SIZE_{slot}"), argument: (first + slot) as u32 };
        slots.map(named).collect()
    }

    /// Defines the macros through which templates take and pass on the parameters.
    pub(super) fn macros(&self, constants: usize) -> String {
        let mut text = format!("#define ON_GPU {}\n", u8::from(self.on_gpu));
        for slot in 0..self.sizes.len() {
            text += &format!("#ifndef SIZE_{slot}\n#define SIZE_{slot} size_{slot}\n#endif\n");
        }
        let declarations = self.declarations(constants);
        let mut list = |name: &str, item: fn((usize, &Declaration)) -> String| {
            let items = Vec::from_iter(declarations.iter().enumerate().map(item));
            text += &format!("#define {name} {}\n", items.join(", "));
        };
        list("PARAMETERS", |(_, it)| format!("{}{}{}", it.kind, it.qualifier, it.name));
        list("ARGUMENTS", |(_, it)| it.name.clone());
        if !self.on_gpu {
            list("FROM_SLOTS", |(slot, it)| format!("({})slots[{slot}]", it.kind.trim_end()));
            return text;
        }
        let maps = self.tensor_maps.iter();
        let maps = maps.map(|(name, _)| format!(" const __grid_constant__ TensorMap {name},"));
        text + &format!("#define TENSOR_MAPS{}\n", String::from_iter(maps))
    }

    fn declarations(&self, constants: usize) -> Vec<Declaration> {
        let buffers = self.bindings.buffers.iter().enumerate().map(|(slot, buffer)| {
            let constant = if self.written_slots.contains(&slot) { "" } else { "const " };
            // A GPU compiler moves restricted loads across the wait for the previous kernel.
            let is_restricted = !self.on_gpu || buffer.is_weight() && !self.loads_weights_early;
            Declaration {
                kind: format!("{constant}{} *", stored_type(buffer.element)),
                qualifier: if is_restricted { "__restrict__ " } else { "" },
                name: format!("buffer_{slot}"),
            }
        });
        let plain = |kind: &str, name| Declaration { kind: kind.into(), qualifier: "", name };
        let status = (!self.faults.is_empty()).then(|| plain("volatile i32 *", "status".into()));
        let counts =
            [("size", self.sizes.len()), ("fault", self.faults.len()), ("constant", constants)];
        let numbers = counts.into_iter().flat_map(|(name, count)| {
            (0..count).map(move |slot| plain("i64 ", format!("{name}_{slot}")))
        });
        buffers.chain(status).chain(numbers).collect()
    }
}

/// The position of an item, which is added if it is new.
fn position_in<T: Clone + PartialEq>(items: &mut Vec<T>, item: &T) -> usize {
    items.iter().position(|other| other == item).unwrap_or_else(|| {
        items.push(item.clone());
        items.len() - 1
    })
}
