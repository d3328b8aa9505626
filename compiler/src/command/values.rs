//! A model's inputs and outputs, and the tensors that stand for each of them in a bundle.

use crate::failure::{Explain, Result, fail};
use crate::graph::{ElementType, Tensor};
use crate::onnx::{Data, DataKind, Literal, Map};
use crate::tensor_file;
use migx_format::{Labels, MOST_ITEM_AXES, Part, Role};
use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

/// One input or output of a model.
pub(super) struct ModelValue<'a> {
    pub(super) name: &'a str,
    /// Where its tensors are in the signature.
    pub(super) tensors: Range<usize>,
    /// The type of the first of them.
    element: ElementType,
    roles: Vec<&'a Role>,
}

impl<'a> ModelValue<'a> {
    /// The values that the tensors of a signature stand for, given each one's name, type and role.
    pub(super) fn grouped(
        tensors: impl Iterator<Item = (&'a str, ElementType, &'a Role)>,
    ) -> Vec<Self> {
        let mut values: Vec<Self> = Vec::new();
        for (at, (name, element, role)) in tensors.enumerate() {
            match values.last_mut().filter(|_| role.part != Part::Elements) {
                Some(value) => {
                    value.tensors.end += 1;
                    value.roles.push(role);
                }
                None => values.push(Self { name, tensors: at..at + 1, element, roles: vec![role] }),
            }
        }
        values
    }

    /// The place of a part among its tensors.
    fn place(&self, part: Part) -> Option<usize> {
        self.roles.iter().position(|role| role.part == part)
    }

    pub(super) fn is_optional(&self) -> bool {
        self.place(Part::Presence).is_some()
    }

    pub(super) fn is_sequence(&self) -> bool {
        self.place(Part::Shapes).is_some()
    }

    pub(super) fn is_text(&self) -> bool {
        self.roles[0].is_text
    }

    pub(super) fn labels(&self) -> Option<&'a Labels> {
        self.roles[0].labels.as_ref()
    }

    /// As in `optional(sequence(float32))`; `None` for a tensor of numbers.
    pub(super) fn type_name(&self) -> Option<String> {
        let element = if self.is_text() { "string" } else { self.element.name() };
        let key = |is_text| if is_text { "string" } else { "int64" };
        let name = match (self.labels(), self.place(Part::Keys)) {
            (Some(labels), _) => {
                format!("sequence(map({}, {element}))", key(matches!(labels, Labels::Strings(_))))
            }
            (_, Some(keys)) => format!("map({}, {element})", key(self.roles[keys].is_text)),
            _ if self.is_sequence() => format!("sequence({element})"),
            _ if self.is_text() || self.is_optional() => element.to_owned(),
            _ => return None,
        };
        Some(if self.is_optional() { format!("optional({name})") } else { name })
    }

    /// Reads a file as this value. Returns the name in it too, which may be empty.
    pub(super) fn read(&self, path: &Path) -> Result<(String, Data)> {
        let kind = match self.place(Part::Keys) {
            _ if self.is_optional() => DataKind::Optional,
            Some(_) => DataKind::Map,
            None if self.is_sequence() || self.labels().is_some() => DataKind::Sequence,
            None => DataKind::Tensor,
        };
        tensor_file::read_data(path, kind, (!self.is_text()).then_some(self.element))
    }

    /// What its tensors, among `all` of the signature's, hold. Maps with labels stay a matrix.
    pub(super) fn data(&self, all: &[Tensor]) -> Result<Data> {
        let tensors = &all[self.tensors.clone()];
        if self.place(Part::Presence).is_some_and(|at| tensors[at].get(0).is_zero()) {
            return Ok(Data::Absent);
        }
        let elements = Literal::of(&tensors[0], self.is_text());
        if let Some(at) = self.place(Part::Shapes) {
            return Ok(Data::Sequence(cut(&elements, item_shapes(&tensors[at]))?));
        }
        let Some(at) = self.place(Part::Keys) else { return Ok(Data::Tensor(elements)) };
        let keys = Literal::of(&tensors[at], self.roles[at].is_text);
        let values = cut(&elements, vec![Vec::new(); keys.shape()[0]])?;
        Ok(Data::Map(Map { keys, values }))
    }

    /// As [`Self::data`], with a map for each row of a matrix that has labels.
    pub(super) fn onnx_data(&self, all: &[Tensor]) -> Result<Data> {
        let (Some(labels), Data::Tensor(rows)) = (self.labels(), self.data(all)?) else {
            return self.data(all);
        };
        let keys = match labels {
            Labels::Integers(integers) => Literal::integers(integers),
            other => Literal::strings(&other.to_strings()),
        };
        let columns = keys.shape()[0];
        let map = |row: &Literal| {
            Ok(Map { keys: keys.clone(), values: cut(row, vec![Vec::new(); columns])? })
        };
        let rows = cut(&rows, vec![vec![columns]; rows.shape()[0]])?;
        rows.iter().map(map).collect::<Result<_>>().map(Data::Maps)
    }

    /// The inverse of [`Self::data`] and [`Self::onnx_data`]. An empty optional leaves out the
    /// tensors that can hold anything.
    pub(super) fn tensors_for(&self, data: Data) -> Result<Vec<Option<Tensor>>> {
        let is_present = data != Data::Absent;
        let is_plain = !self.is_sequence() && self.place(Part::Keys).is_none();
        let parts = match (data, self.labels()) {
            (Data::Absent, _) if self.is_optional() && self.is_sequence() => self.packed(&[])?,
            (Data::Absent, _) if self.is_optional() => Vec::new(),
            (Data::Tensor(literal), _) if is_plain => vec![literal],
            (Data::Sequence(items), None) if self.is_sequence() => self.packed(&items)?,
            (Data::Sequence(items), Some(labels)) if items.is_empty() => {
                vec![self.matrix(&[], labels)?]
            }
            (Data::Maps(maps), Some(labels)) => vec![self.matrix(&maps, labels)?],
            (Data::Map(Map { keys, values }), _) if self.place(Part::Keys).is_some() => {
                vec![self.joined(&values, vec![values.len()])?, keys]
            }
            (other, _) => fail!("{}", self.mismatch(&other.description())),
        };
        let mut tensors = vec![None; self.roles.len()];
        for ((tensor, part), role) in tensors.iter_mut().zip(parts).zip(&self.roles) {
            if matches!(part, Literal::Strings(_)) != role.is_text {
                fail!("{}", self.mismatch(part.type_name()));
            }
            *tensor = Some(part.into_tensor().plainly()?);
        }
        if let Some(at) = self.place(Part::Presence) {
            tensors[at] = Some(Tensor::new(ElementType::Bool, Vec::new(), vec![is_present.into()]));
        }
        Ok(tensors)
    }

    /// For a sequence, one item of the declared shape, with 1 for each open size.
    pub(super) fn example_shape(&self) -> Option<Vec<usize>> {
        let declared = self.roles[self.place(Part::Shapes)?].item_shape.as_deref();
        Some(declared.unwrap_or(&[None]).iter().map(|size| size.unwrap_or(1) as usize).collect())
    }

    fn mismatch(&self, found: &str) -> String {
        let expected = self.type_name().unwrap_or_else(|| self.element.to_string());
        format!("found {found} for {:?}, expected {expected}", self.name)
    }

    /// The elements and the shapes of a sequence.
    fn packed(&self, items: &[Literal]) -> Result<Vec<Literal>> {
        let count = items.iter().map(Literal::count).sum();
        let shapes = shape_table(items.iter().map(Literal::shape))?;
        Ok(vec![self.joined(items, vec![count])?, Literal::Numbers(shapes)])
    }

    fn matrix(&self, maps: &[Map], labels: &Labels) -> Result<Literal> {
        let labels = labels.to_strings();
        let mut values = Vec::new();
        for map in maps {
            let by_key: HashMap<_, _> =
                map.keys.to_strings().into_iter().zip(&map.values).collect();
            for label in &labels {
                let Some(&value) = by_key.get(label) else {
                    fail!("a map of {:?} lacks the key {label:?}", self.name);
                };
                values.push(value.clone());
            }
        }
        self.joined(&values, vec![maps.len(), labels.len()])
    }

    /// The elements of all items in one tensor, whose shape must have room for exactly them.
    fn joined(&self, items: &[Literal], shape: Vec<usize>) -> Result<Literal> {
        let element = match items.first() {
            Some(Literal::Numbers(first)) => first.element(),
            _ => self.element,
        };
        let expected = if self.is_text() { "string" } else { element.name() };
        if let Some(other) = items.iter().find(|item| item.type_name() != expected) {
            fail!("{}", self.mismatch(other.type_name()));
        } else if items.is_empty() && !self.is_text() {
            return Ok(Literal::Numbers(Tensor::new(element, shape, Vec::new())));
        }
        Ok(Literal::joined(items, shape))
    }
}

/// The tensor of [`Part::Shapes`].
pub(super) fn shape_table<'a>(shapes: impl Iterator<Item = &'a [usize]>) -> Result<Tensor> {
    let mut entries = Vec::new();
    for shape in shapes {
        if shape.len() > MOST_ITEM_AXES {
            fail!("a tensor of a sequence has {} axes; the limit is {MOST_ITEM_AXES}", shape.len());
        }
        let sizes = shape.iter().map(|&size| size as i64).chain(std::iter::repeat(-1));
        entries.extend(sizes.take(MOST_ITEM_AXES));
    }
    let shape = vec![entries.len() / MOST_ITEM_AXES, MOST_ITEM_AXES];
    let bytes: Vec<u8> = entries.into_iter().flat_map(i64::to_le_bytes).collect();
    Ok(Tensor::new(ElementType::I64, shape, bytes))
}

/// The inverse of [`shape_table`].
fn item_shapes(table: &Tensor) -> Vec<Vec<usize>> {
    let entries: Vec<i64> = table.numbers().map(|number| number.to_i64()).collect();
    let shape = |row: &[i64]| row.iter().map_while(|&size| size.try_into().ok()).collect();
    entries.chunks(MOST_ITEM_AXES).map(shape).collect()
}

/// Cuts the elements into tensors of these shapes.
fn cut(elements: &Literal, shapes: Vec<Vec<usize>>) -> Result<Vec<Literal>> {
    let mut start = 0;
    let piece = |shape: Vec<usize>| {
        let count = ElementType::U8.bytes(&shape).filter(|&it| it <= elements.count() - start);
        let Some(count) = count else { fail!("an output has fewer elements than its shapes need") };
        start += count;
        Ok(elements.piece(start - count, shape))
    };
    shapes.into_iter().map(piece).collect()
}
