//! Carrying items through branches and loops, which know only tensors of numbers.

use super::item::Item;
use super::sequence::{ItemShape, PackedSequence, Sequence};
use super::strings::Strings;
use crate::graph::{Builder, ElementType, Result, Size, Value};
use crate::onnx::errors::{malformed, unsupported};

/// How a list of items is laid out as a list of tensors.
#[derive(Clone, PartialEq)]
pub struct ItemLayout(Vec<Slot>);

#[derive(Clone, PartialEq)]
enum Slot {
    /// With its rank.
    Tensor(usize),
    /// Its data, then its table.
    Sequence(ItemShape),
    /// A tensor or a sequence whose elements are padded strings.
    Strings(Box<Slot>),
    /// The value, then whether it is present.
    Optional(Box<Slot>),
    Absent,
}

impl ItemLayout {
    pub fn of(items: &[Item]) -> Result<Self> {
        items.iter().map(Slot::of).collect::<Result<_>>().map(Self)
    }

    /// The layout for the items of two blocks, or `None` if their ranks differ.
    pub fn common(first: &[Item], second: &[Item]) -> Result<Option<Self>> {
        match (Self::of(first), Self::of(second)) {
            (Ok(first), Ok(second)) => first.joined(&second),
            _ => Ok(None),
        }
    }

    /// A layout that also fits the items of `other`, which come from another block. It is `None` if
    /// a rank differs, or an optional is known to be empty in only one. Of the sizes that are set
    /// at run time, only those that both name are sure to exist outside that block.
    pub fn joined(&self, other: &Self) -> Result<Option<Self>> {
        if self.0.len() != other.0.len() {
            malformed!(
                "its graphs give {} and {} values where they must agree",
                self.0.len(),
                other.0.len()
            );
        }
        let slots = self.0.iter().zip(&other.0).map(|(ours, theirs)| ours.joined(theirs));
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

    /// The items must fit the layout.
    pub fn flatten(&self, builder: &Builder, items: &[Item]) -> Result<Vec<Value>> {
        let mut values = Vec::new();
        for (slot, item) in self.0.iter().zip(items) {
            values.extend(item.tensors(builder)?);
            if matches!(slot, Slot::Optional(_)) && !matches!(item, Item::Optional { .. }) {
                values.push(builder.integer(ElementType::Bool, 1));
            }
        }
        Ok(values)
    }

    /// The inverse of [`Self::flatten`]. Further values are ignored.
    pub fn restore(&self, builder: &Builder, values: &[Value]) -> Result<Vec<Item>> {
        let mut values = values.iter().cloned();
        let mut next = || values.next().expect("the values were flattened from this layout");
        self.0.iter().map(|slot| slot.restore(builder, &mut next)).collect()
    }
}

impl Slot {
    fn of(item: &Item) -> Result<Self> {
        if let Some((_, positions)) = item.as_positions() {
            return Ok(Self::Strings(Self::of(&positions)?.into()));
        }
        Ok(match item {
            Item::Tensor(value) => Self::Tensor(value.rank()),
            Item::Sequence(Sequence::List(_, values)) => Self::Sequence(ItemShape::of(values)?),
            Item::Sequence(Sequence::Packed(packed)) => Self::Sequence(packed.shape.clone()),
            Item::Optional { value, .. } => Self::Optional(Self::of(value)?.into()),
            Item::Absent | Item::Refused => Self::Absent,
            other => unsupported!("{} that a branch or a loop gives", other.kind()),
        })
    }

    fn joined(&self, other: &Self) -> Result<Option<Self>> {
        Ok(match (self, other) {
            (Self::Absent, _) | (_, Self::Absent) | (Self::Tensor(_), Self::Tensor(_)) => {
                (self == other).then(|| self.clone())
            }
            (Self::Sequence(ours), Self::Sequence(theirs)) => {
                let is_shared = ![ours, theirs].contains(&&ItemShape::Unknown);
                let is_kept = |size: &Size| is_shared || !size.has_variables();
                ours.joined(theirs).ok().map(|shape| Self::Sequence(shape.filtered(is_kept)))
            }
            (Self::Strings(ours), Self::Strings(theirs)) => {
                ours.joined(theirs)?.map(|slot| Self::Strings(slot.into()))
            }
            (Self::Optional(_), _) | (_, Self::Optional(_)) => {
                self.value().joined(other.value())?.map(|slot| Self::Optional(slot.into()))
            }
            (Self::Strings(_), _) | (_, Self::Strings(_)) => {
                malformed!("a value holds strings in one place and numbers in another")
            }
            _ => malformed!("a value is a tensor in one place and a sequence in another"),
        })
    }

    fn value(&self) -> &Self {
        if let Self::Optional(value) = self { value } else { self }
    }

    fn restore(&self, builder: &Builder, next: &mut dyn FnMut() -> Value) -> Result<Item> {
        Ok(match self {
            Self::Tensor(_) => Item::Tensor(next()),
            Self::Sequence(shape) => Item::Sequence(Sequence::Packed(PackedSequence {
                data: next(),
                table: next(),
                shape: shape.clone(),
            })),
            Self::Strings(slot) => {
                let Strings { table, positions } = Strings::from_padded(builder, &next())?;
                let mut positions = Some(positions);
                let mut next = || positions.take().unwrap_or_else(&mut *next);
                slot.restore(builder, &mut next)?.looked_up_in(&table)
            }
            Self::Optional(slot) => {
                Item::Optional { value: slot.restore(builder, next)?.into(), is_present: next() }
            }
            Self::Absent => Item::Absent,
        })
    }
}

impl Item {
    /// Its parts, in the order in which blocks carry them and bundles give them.
    pub fn tensors(&self, builder: &Builder) -> Result<Vec<Value>> {
        Ok(match self {
            Self::Tensor(value) | Self::Maps { rows: value, .. } => vec![value.clone()],
            Self::Strings(strings) => vec![strings.padded(builder)?],
            Self::Sequence(sequence) => {
                let PackedSequence { data, table, .. } = sequence.packed(builder)?;
                vec![data, table]
            }
            Self::StringSequence { table, positions } => {
                let packed = positions.packed(builder)?;
                let strings = Strings { table: table.clone(), positions: packed.data };
                vec![strings.padded(builder)?, packed.table]
            }
            Self::Map { keys, values } => {
                [values.tensors(builder)?, keys.tensors(builder)?].concat()
            }
            Self::Optional { is_present, value } => {
                [value.tensors(builder)?, vec![is_present.clone()]].concat()
            }
            Self::Absent | Self::Refused => Vec::new(),
        })
    }
}
