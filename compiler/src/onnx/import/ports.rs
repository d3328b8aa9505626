//! The model's inputs and outputs.

use super::refusal::Refusal;
use crate::graph::{Builder, ElementType, MOST_AXES, Port, Result, Size, Tensor, TensorType};
use crate::onnx::errors::{invalid, unsupported};
use crate::onnx::input::{Dimension, Input};
use crate::onnx::lowering::{Item, Ranges};
use crate::onnx::model::Model;
use crate::onnx::operators::{packed, unpacked};
use crate::onnx::proto::ValueInfo;
use crate::onnx::tensors;
use migx_format::{FrozenInput, Symbol};
use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

#[derive(Clone, Debug, Default)]
pub struct ImportOptions {
    /// Shapes that replace the declared ones, by the name of the input.
    pub shapes: BTreeMap<String, Vec<Dimension>>,
    /// The sizes that named dimensions may take. Equal ends fix a dimension.
    pub ranges: BTreeMap<String, RangeInclusive<u64>>,
    /// Inputs to make constants. An input that has an initializer may be given another one.
    pub frozen: BTreeMap<String, Tensor>,
    /// Values of the main graph to return instead of its outputs. Non-tensors are left out.
    pub outputs: Option<Vec<String>>,
}

#[derive(Default)]
pub struct Inputs<'a> {
    pub items: HashMap<&'a str, Item>,
    pub ports: Vec<Port>,
    pub frozen: Vec<FrozenInput>,
    pub refusals: Vec<Refusal>,
    pub ranges: Ranges,
    symbols: HashMap<String, Size>,
}

pub fn inputs<'a>(builder: &Builder, model: &'a Model, options: &'a ImportOptions) -> Inputs<'a> {
    let mut inputs = Inputs::default();
    let declarations = model.input_declarations().zip(model.inputs());
    for (position, (declaration, input)) in declarations.enumerate() {
        builder.set_origin(input.name.as_str());
        let item =
            inputs.add(builder, declaration, &input, position, options).unwrap_or_else(|cause| {
                inputs.refusals.push(Refusal::new(format!("input {:?}", input.name), cause));
                Item::Refused
            });
        inputs.items.insert(&declaration.name, item);
    }
    for (name, tensor) in &options.frozen {
        inputs.items.entry(name).or_insert_with(|| Item::Tensor(builder.constant(tensor.clone())));
    }
    inputs
}

impl Inputs<'_> {
    fn add(
        &mut self,
        builder: &Builder,
        declaration: &ValueInfo,
        input: &Input,
        position: usize,
        options: &ImportOptions,
    ) -> Result<Item> {
        let name = &input.name;
        if self.items.contains_key(name.as_str()) {
            invalid!("two inputs have this name");
        }
        let Some(declared) = declaration.tensor() else {
            unsupported!("a model's inputs must be tensors, not sequences, maps or optionals");
        };
        let element = tensors::element_type(declared.element.into())?;
        let dimensions = options.shapes.get(name).or(input.shape.as_ref());
        if let Some(tensor) = options.frozen.get(name) {
            check_frozen(tensor, element, dimensions)?;
            self.frozen.push(FrozenInput { name: name.clone(), position: position as u32 });
            return Ok(Item::Tensor(builder.constant(tensor.clone())));
        }
        let Some(dimensions) = dimensions else {
            unsupported!(
                "its rank is unknown; give its shape, as in --shape {name}=1..8,3,224,224"
            );
        };
        if dimensions.len() > MOST_AXES {
            unsupported!("{} axes; the limit is {MOST_AXES}", dimensions.len());
        }
        let shape: Vec<Size> =
            dimensions.iter().map(|one| self.size(builder, one, options)).collect();
        let is_packed = element.bits() < 8;
        let value = builder.parameter(if is_packed {
            let bytes = (Size::product(&shape) * element.bits()).ceiling_divide(8);
            TensorType::new(ElementType::U8, [bytes])
        } else {
            TensorType::new(element, shape.clone())
        })?;
        let tensor =
            if is_packed { unpacked(builder, &value, element, &shape)? } else { value.clone() };
        self.ports.push(Port { name: name.clone(), element, shape, value });
        Ok(Item::Tensor(tensor))
    }

    fn size(&mut self, builder: &Builder, dimension: &Dimension, options: &ImportOptions) -> Size {
        let signed = |size: u64| i64::try_from(size).unwrap_or(i64::MAX);
        let name = match dimension {
            Dimension::Fixed(size) => return signed(*size).into(),
            Dimension::Named(name) => name,
        };
        let range = options.ranges.get(name).cloned().unwrap_or(0..=i64::MAX as u64);
        let (minimum, maximum) = range.into_inner();
        if minimum == maximum {
            return signed(minimum).into();
        }
        let symbol = || builder.symbol(Symbol { name: name.clone(), minimum, maximum });
        let size = self.symbols.entry(name.clone()).or_insert_with(symbol).clone();
        self.ranges.0.insert(size.clone(), signed(minimum)..=signed(maximum));
        size
    }
}

fn check_frozen(
    tensor: &Tensor,
    element: ElementType,
    declared: Option<&Vec<Dimension>>,
) -> Result<()> {
    if tensor.element() != element {
        invalid!("it takes {element}, but the frozen tensor is {}", tensor.element());
    }
    let Some(declared) = declared else { return Ok(()) };
    let found = tensor.shape();
    let fits = |(dimension, &size): (&Dimension, &usize)| match dimension {
        Dimension::Fixed(fixed) => *fixed == size as u64,
        Dimension::Named(_) => true,
    };
    if declared.len() != found.len() || !declared.iter().zip(found).all(fits) {
        let sizes = declared.iter().map(|dimension| match dimension {
            Dimension::Fixed(size) => size.to_string(),
            Dimension::Named(name) => name.clone(),
        });
        let expected = sizes.collect::<Vec<_>>().join(", ");
        invalid!("it has the shape [{expected}], but the frozen tensor has {found:?}");
    }
    Ok(())
}

/// `None` if the output comes from something that was refused.
pub fn output(builder: &Builder, name: &str, item: Item) -> Result<Option<Port>> {
    let value = match item {
        Item::Tensor(value) => value,
        Item::Refused => return Ok(None),
        Item::Sequence(_) | Item::Absent => {
            unsupported!("a model's outputs must be tensors, not sequences or optionals")
        }
    };
    builder.set_origin(name);
    let element = value.element();
    let shape = value.shape().to_vec();
    let value = if element.bits() < 8 { packed(builder, &value)? } else { value };
    Ok(Some(Port { name: name.to_owned(), element, shape, value }))
}
