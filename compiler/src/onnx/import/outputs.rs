//! The tensors that a bundle gives for each output of the model.

use crate::graph::{Builder, ElementType, Port, Result, Size, Value};
use crate::onnx::errors::{invalid, unsupported};
use crate::onnx::input::{Container, DeclaredType};
use crate::onnx::lowering::{Item, Sequence, Strings, zeros};
use crate::onnx::operators::packed;
use crate::onnx::proto::ValueInfo;
use migx_format::{Part, Role};

/// There are none if the output comes from something that was refused.
pub fn ports(
    builder: &Builder,
    name: &str,
    declaration: Option<&ValueInfo>,
    item: Item,
) -> Result<Vec<Port>> {
    builder.set_origin(name);
    let declared = declaration.and_then(|declaration| DeclaredType::of(declaration).ok());
    // Only the declaration tells an optional that always has a value from that value.
    let item = match (item, declared) {
        (Item::Refused, _) => return Ok(Vec::new()),
        (Item::Absent, Some(declared)) if declared.is_optional => {
            example(builder, &declared)?.empty_like(builder)?
        }
        (Item::Absent, _) => invalid!("it is an empty optional, but is not declared as one"),
        (item, Some(DeclaredType { is_optional: false, .. })) => item.present(builder)?,
        (item @ Item::Optional { .. }, _) | (item, None) => item,
        (item, Some(_)) => {
            Item::Optional { is_present: builder.integer(ElementType::Bool, 1), value: item.into() }
        }
    };
    let parts = roles(&item).into_iter().zip(item.tensors(builder)?);
    let port = |(role, value): (Role, Value)| {
        let element = value.element();
        let shape = value.shape().to_vec();
        let value = if element.bits() < 8 { packed(builder, &value)? } else { value };
        Ok(Port { name: name.to_owned() + role.part.suffix(), element, shape, value, role })
    };
    parts.map(port).collect()
}

/// The role of each of [`Item::tensors`].
fn roles(item: &Item) -> Vec<Role> {
    let role = |part, item: &Item| Role {
        part,
        is_text: item.as_positions().is_some(),
        ..Role::default()
    };
    let of_numbers = |part| Role { part, ..Role::default() };
    match item {
        Item::Sequence(_) | Item::StringSequence { .. } => {
            vec![role(Part::Elements, item), of_numbers(Part::Shapes)]
        }
        Item::Map { keys, values } => vec![role(Part::Elements, values), role(Part::Keys, keys)],
        Item::Maps { labels, .. } => vec![Role { labels: Some(labels.clone()), ..Role::default() }],
        Item::Optional { value, .. } => [roles(value), vec![of_numbers(Part::Presence)]].concat(),
        _ => vec![role(Part::Elements, item)],
    }
}

/// A value that an optional of this type could have.
fn example(builder: &Builder, declared: &DeclaredType) -> Result<Item> {
    let element = declared.element()?;
    let stored = element.unwrap_or(ElementType::I64);
    let rank = declared.elements.shape.as_ref().map_or(1, |shape| shape.dimensions.len());
    let item = match declared.container {
        Container::Tensor => Item::Tensor(zeros(builder, stored, &vec![Size::from(0); rank])?),
        Container::Sequence => Item::Sequence(Sequence::List(stored, Vec::new())),
        Container::Map { .. } => unsupported!("an optional map that is always empty"),
    };
    let table = Strings::constant(builder, &[""])?.table;
    Ok(if element.is_some() { item } else { item.looked_up_in(&table) })
}
