//! Carrying tensors, sequences and optionals through branches and loops, which know only tensors.

use super::packed_sequence::{ItemShape, Packed};
use super::prelude::*;
use super::sequence::Sequence;
use crate::onnx::import::Item;

/// How a list of items is laid out as a list of tensors.
#[derive(Clone, PartialEq)]
pub struct Layout(Vec<Slot>);

#[derive(Clone, PartialEq)]
enum Slot {
    Tensor,
    /// Its data, then its table.
    Sequence(ItemShape),
    Absent,
}

impl Layout {
    pub fn of(items: &[Item]) -> Result<Self> {
        let slots = items.iter().map(|item| {
            Ok(match item {
                Item::Tensor(_) => Slot::Tensor,
                Item::Sequence(Sequence::List(_, values)) => Slot::Sequence(ItemShape::of(values)?),
                Item::Sequence(Sequence::Packed(packed)) => Slot::Sequence(packed.shape.clone()),
                Item::Absent | Item::Refused => Slot::Absent,
            })
        });
        slots.collect::<Result<_>>().map(Self)
    }

    pub fn has_sequences(&self) -> bool {
        self.0.iter().any(|slot| matches!(slot, Slot::Sequence(_)))
    }

    /// Makes this layout fit the items of `other` too, which come from another block. Of the sizes
    /// that are set at run time, only those that both name are sure to exist outside that block.
    pub fn widen(&mut self, other: &Self) -> Result<()> {
        if self.0.len() != other.0.len() {
            invalid!(
                "its graphs give {} and {} values where they must agree",
                self.0.len(),
                other.0.len()
            );
        }
        for (ours, theirs) in self.0.iter_mut().zip(&other.0) {
            match (ours, theirs) {
                (Slot::Sequence(ours), Slot::Sequence(theirs)) => {
                    let is_shared = ![&*ours, theirs].contains(&&ItemShape::Unknown);
                    *ours =
                        ours.joined(theirs)?.filtered(|size| is_shared || !size.has_variables());
                }
                (ours, theirs) if ours == theirs => {}
                (Slot::Absent, _) | (_, Slot::Absent) => {
                    unsupported!("an optional that is empty only on some runs")
                }
                _ => invalid!("a value is a tensor in one place and a sequence in another"),
            }
        }
        Ok(())
    }

    /// Keeps only the ranks of the sequences' items.
    pub fn forget_sizes(&mut self) {
        for slot in &mut self.0 {
            if let Slot::Sequence(shape) = slot {
                *shape = shape.filtered(|_| false);
            }
        }
    }

    pub fn flatten(call: &Call, items: &[Item]) -> Result<Vec<Value>> {
        let mut values = Vec::new();
        for item in items {
            match item {
                Item::Tensor(value) => values.push(value.clone()),
                Item::Sequence(sequence) => {
                    let Packed { data, table, .. } = sequence.packed(call)?;
                    values.extend([data, table]);
                }
                Item::Absent | Item::Refused => {}
            }
        }
        Ok(values)
    }

    /// The inverse of [`Self::flatten`]. Further values are ignored.
    pub fn restore(&self, values: &[Value]) -> Vec<Item> {
        let mut values = values.iter().cloned();
        let mut next = || values.next().expect("the values were flattened from this layout");
        let items = self.0.iter().map(|slot| match slot {
            Slot::Tensor => Item::Tensor(next()),
            Slot::Sequence(shape) => Item::Sequence(Sequence::Packed(Packed {
                data: next(),
                table: next(),
                shape: shape.clone(),
            })),
            Slot::Absent => Item::Absent,
        });
        items.collect()
    }
}
