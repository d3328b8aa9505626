//! Carrying tensors, sequences and optionals through branches and loops, which know only tensors.

use super::item::Item;
use super::sequence::{ItemShape, PackedSequence, Sequence};
use crate::graph::{Builder, Result, Size, Value};
use crate::onnx::errors::malformed;

/// How a list of items is laid out as a list of tensors.
#[derive(Clone, PartialEq)]
pub struct ItemLayout(Vec<Slot>);

#[derive(Clone, PartialEq)]
enum Slot {
    /// With its rank.
    Tensor(usize),
    /// Its data, then its table.
    Sequence(ItemShape),
    Absent,
}

impl ItemLayout {
    pub fn of(items: &[Item]) -> Result<Self> {
        let slots = items.iter().map(|item| {
            Ok(match item {
                Item::Tensor(value) => Slot::Tensor(value.rank()),
                Item::Sequence(Sequence::List(_, values)) => Slot::Sequence(ItemShape::of(values)?),
                Item::Sequence(Sequence::Packed(packed)) => Slot::Sequence(packed.shape.clone()),
                Item::Absent | Item::Refused => Slot::Absent,
            })
        });
        slots.collect::<Result<_>>().map(Self)
    }

    /// The layout for the items of two blocks, or `None` if their ranks differ.
    pub fn common(first: &[Item], second: &[Item]) -> Result<Option<Self>> {
        match (Self::of(first), Self::of(second)) {
            (Ok(first), Ok(second)) => first.joined(&second),
            _ => Ok(None),
        }
    }

    /// A layout that also fits the items of `other`, which come from another block. It is `None` if
    /// a rank differs, or an optional is empty in only one. Of the sizes that are set at run time,
    /// only those that both name are sure to exist outside that block.
    pub fn joined(&self, other: &Self) -> Result<Option<Self>> {
        if self.0.len() != other.0.len() {
            malformed!(
                "its graphs give {} and {} values where they must agree",
                self.0.len(),
                other.0.len()
            );
        }
        let slots = self.0.iter().zip(&other.0).map(|pair| match pair {
            (Slot::Sequence(ours), Slot::Sequence(theirs)) => {
                let is_shared = ![ours, theirs].contains(&&ItemShape::Unknown);
                let is_kept = |size: &Size| is_shared || !size.has_variables();
                Ok(ours.joined(theirs).ok().map(|shape| Slot::Sequence(shape.filtered(is_kept))))
            }
            (Slot::Sequence(_), Slot::Tensor(_)) | (Slot::Tensor(_), Slot::Sequence(_)) => {
                malformed!("a value is a tensor in one place and a sequence in another")
            }
            (ours, theirs) => Ok((ours == theirs).then(|| ours.clone())),
        });
        Ok(slots.collect::<Result<Option<_>>>()?.map(Self))
    }

    /// Keeps only the ranks of the sequences' items.
    pub fn forget_sizes(&mut self) {
        for slot in &mut self.0 {
            if let Slot::Sequence(shape) = slot {
                *shape = shape.filtered(|_| false);
            }
        }
    }

    pub fn flatten(builder: &Builder, items: &[Item]) -> Result<Vec<Value>> {
        let mut values = Vec::new();
        for item in items {
            match item {
                Item::Tensor(value) => values.push(value.clone()),
                Item::Sequence(sequence) => {
                    let PackedSequence { data, table, .. } = sequence.packed(builder)?;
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
            Slot::Tensor(_) => Item::Tensor(next()),
            Slot::Sequence(shape) => Item::Sequence(Sequence::Packed(PackedSequence {
                data: next(),
                table: next(),
                shape: shape.clone(),
            })),
            Slot::Absent => Item::Absent,
        });
        items.collect()
    }
}
