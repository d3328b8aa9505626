//! A kernel's parameters, which grow as its code is written.

use super::stored_type;
use crate::graph::{ElementType, Size};
use migx_format::{BufferId, SizeMacro};
use std::fmt::Write;
use std::sync::Arc;

/// In calling order: tensor maps, buffers, the status word if there are faults, sizes, faults.
#[derive(Default)]
pub struct Parameters {
    pub on_gpu: bool,
    pub tensor_maps: Vec<&'static str>,
    pub buffers: Vec<BufferParameter>,
    pub sizes: Vec<Size>,
    /// The messages that the kernel can fail with. It takes the number of each.
    pub faults: Vec<Arc<str>>,
    /// Whether some index arithmetic needs 64 bits, however small the buffers are.
    pub needs_wide_index: bool,
    /// Whether loads of weights must stay ahead of the wait for the previous kernel.
    pub loads_weights_early: bool,
}

pub struct BufferParameter {
    pub buffer: BufferId,
    pub element: ElementType,
    pub is_written: bool,
    /// Whether no kernel of the program writes it.
    pub is_fixed: bool,
}

impl Parameters {
    /// The position of a buffer among the buffers, adding it if it is new.
    pub fn buffer(&mut self, parameter: BufferParameter) -> usize {
        let key = |other: &BufferParameter| (other.buffer, other.element);
        let slot = position_or_end(&self.buffers, |other| key(other) == key(&parameter));
        match self.buffers.get_mut(slot) {
            Some(existing) => existing.is_written |= parameter.is_written,
            None => self.buffers.push(parameter),
        }
        slot
    }

    /// The `i64` macro for a size that the loader computes.
    pub fn size(&mut self, size: &Size) -> String {
        let slot = position_or_end(&self.sizes, |other| other == size);
        if slot == self.sizes.len() {
            self.sizes.push(size.clone());
        }
        format!("SIZE_{slot}")
    }

    pub(super) fn fault(&mut self, message: &Arc<str>) -> String {
        let slot = position_or_end(&self.faults, |other| other == message);
        if slot == self.faults.len() {
            self.faults.push(message.clone());
        }
        format!("fault_{slot}")
    }

    /// The macros that finishing may define: sizes that follow from the shapes of the inputs.
    pub fn size_macros(&self) -> Vec<SizeMacro> {
        let first =
            self.tensor_maps.len() + self.buffers.len() + usize::from(!self.faults.is_empty());
        let sizes = self.sizes.iter().enumerate().filter(|(_, size)| !size.has_variables());
        sizes
            .map(|(slot, _)| SizeMacro {
                name: format!("SIZE_{slot}"),
                argument: (first + slot) as u32,
            })
            .collect()
    }

    /// Defines the macros through which templates take and pass on the parameters. `fits` is 1
    /// if every buffer is small enough for 32-bit offsets.
    pub fn header(&mut self, fits: &Size) -> String {
        let mut text = format!("#define ON_GPU {}\n", u8::from(self.on_gpu));
        let may_be_narrow = self.on_gpu && !self.needs_wide_index && !fits.has_variables();
        match fits.as_constant() {
            None if may_be_narrow => {
                let fits = self.size(fits);
                writeln!(text, "#if defined({fits}) && {fits}\n#define NARROW_INDEX 1\n#endif")
            }
            Some(1) if may_be_narrow => writeln!(text, "#define NARROW_INDEX 1"),
            _ => Ok(()),
        }
        .expect("strings grow");
        for slot in 0..self.sizes.len() {
            text += &format!("#ifndef SIZE_{slot}\n#define SIZE_{slot} size_{slot}\n#endif\n");
        }
        let mut declared: Vec<(String, &str, String)> = Vec::new();
        for (slot, buffer) in self.buffers.iter().enumerate() {
            let constant = if buffer.is_written { "" } else { "const " };
            // A GPU compiler moves restricted loads across the wait for the previous kernel.
            let is_alone =
                self.buffers.iter().filter(|other| other.buffer == buffer.buffer).count() == 1;
            let restrict =
                is_alone && (!self.on_gpu || buffer.is_fixed && !self.loads_weights_early);
            let pointer = format!("{constant}{} *", stored_type(buffer.element));
            declared.push((
                pointer,
                if restrict { "__restrict__ " } else { "" },
                format!("buffer_{slot}"),
            ));
        }
        if !self.faults.is_empty() {
            declared.push(("volatile i32 *".into(), "", "status".into()));
        }
        let sizes = (0..self.sizes.len()).map(|slot| format!("size_{slot}"));
        let faults = (0..self.faults.len()).map(|slot| format!("fault_{slot}"));
        declared.extend(sizes.chain(faults).map(|name| ("i64 ".into(), "", name)));
        let mut list = |name: &str, item: &dyn Fn(usize, &str, &str, &str) -> String| {
            let items = declared.iter().enumerate();
            let items: Vec<_> = items
                .map(|(slot, (kind, qualifier, name))| item(slot, kind, qualifier, name))
                .collect();
            text += &format!("#define {name} {}\n", items.join(", "));
        };
        list("PARAMETERS", &|_, kind, qualifier, name| format!("{kind}{qualifier}{name}"));
        list("ARGUMENTS", &|_, _, _, name| name.into());
        if self.on_gpu {
            let maps = self.tensor_maps.iter();
            let maps: String =
                maps.map(|name| format!(" const __grid_constant__ TensorMap {name},")).collect();
            text += &format!("#define TENSOR_MAPS{maps}\n");
        } else {
            list("FROM_SLOTS", &|slot, kind, _, _| format!("({})slots[{slot}]", kind.trim_end()));
        }
        text
    }
}

/// The position of the matching item, or the one that a new item would get.
fn position_or_end<T>(items: &[T], matches: impl Fn(&T) -> bool) -> usize {
    items.iter().position(matches).unwrap_or(items.len())
}
