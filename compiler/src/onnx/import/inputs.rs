//! The tensors that a bundle takes for each input of the model.

use super::refusal::Refusal;
use crate::graph::{
    Binary, Builder, ElementType, MOST_AXES, Port, Reduction, Result, Scalar, Size, Tensor,
    TensorType, Unary, Value,
};
use crate::onnx::errors::{invalid, unsupported};
use crate::onnx::input::{Container, DeclaredType, Dimension, Input};
use crate::onnx::lowering::{
    Item, ItemShape, PackedSequence, Ranges, Sequence, Strings, TABLE_WIDTH,
};
use crate::onnx::model::Model;
use crate::onnx::operators::unpacked;
use crate::onnx::proto::ValueInfo;
use migx_format::{FrozenInput, Part, Role, Symbol};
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
    /// Values of the main graph to return instead of its outputs. Empty optionals are left out.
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
        let mut parts = Parts { inputs: &mut inputs, builder, options, name: &input.name };
        let item = parts.item(declaration, &input, position).unwrap_or_else(|cause| {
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

/// Adds the tensors of one input. An element type of `None` stands for strings.
struct Parts<'a, 'b> {
    inputs: &'a mut Inputs<'b>,
    builder: &'a Builder,
    options: &'a ImportOptions,
    name: &'a str,
}

impl Parts<'_, '_> {
    fn item(&mut self, declaration: &ValueInfo, input: &Input, position: usize) -> Result<Item> {
        let Self { builder, options, name, .. } = *self;
        if self.inputs.items.contains_key(name) {
            invalid!("two inputs have this name");
        }
        let declared = DeclaredType::of(declaration)?;
        let element = declared.element()?;
        let dimensions = options.shapes.get(name).or(input.shape.as_ref());
        if let Some(tensor) = options.frozen.get(name) {
            let (Container::Tensor, Some(element)) = (declared.container, element) else {
                unsupported!("only a tensor of numbers can be frozen");
            };
            check_frozen(tensor, element, dimensions)?;
            self.inputs.frozen.push(FrozenInput { name: name.into(), position: position as u32 });
            return Ok(Item::Tensor(builder.constant(tensor.clone())));
        }
        let value = match declared.container {
            Container::Tensor => self.tensor(element, dimensions)?,
            Container::Sequence => self.sequence(element, dimensions)?,
            Container::Map { has_text_keys } => self.map(element, has_text_keys)?,
        };
        if !declared.is_optional {
            return Ok(value);
        }
        let is_present = self.add(Part::Presence, Some(ElementType::Bool), Vec::new())?.tensor()?;
        Ok(Item::Optional { is_present, value: value.into() })
    }

    fn size(&mut self, dimension: &Dimension) -> Size {
        let signed = |size: u64| i64::try_from(size).unwrap_or(i64::MAX);
        let name = match dimension {
            Dimension::Fixed(size) => return signed(*size).into(),
            Dimension::Named(name) => name,
        };
        let range = self.options.ranges.get(name).cloned().unwrap_or(0..=i64::MAX as u64);
        let (minimum, maximum) = range.into_inner();
        if minimum == maximum {
            return signed(minimum).into();
        }
        let symbol = || self.builder.symbol(Symbol { name: name.clone(), minimum, maximum });
        let size = self.inputs.symbols.entry(name.clone()).or_insert_with(symbol).clone();
        self.inputs.ranges.0.insert(size.clone(), signed(minimum)..=signed(maximum));
        size
    }

    fn tensor(
        &mut self,
        element: Option<ElementType>,
        dimensions: Option<&Vec<Dimension>>,
    ) -> Result<Item> {
        let Some(dimensions) = dimensions else {
            let name = self.name;
            unsupported!(
                "its rank is unknown; give its shape, as in --shape {name}=1..8,3,224,224"
            );
        };
        if dimensions.len() > MOST_AXES {
            unsupported!("{} axes; the limit is {MOST_AXES}", dimensions.len());
        }
        let shape = dimensions.iter().map(|dimension| self.size(dimension)).collect();
        self.add(Part::Elements, element, shape)
    }

    fn sequence(
        &mut self,
        element: Option<ElementType>,
        dimensions: Option<&Vec<Dimension>>,
    ) -> Result<Item> {
        let count = self.open_size(format!("{}.elements", self.name));
        let length = self.open_size(format!("{}.length", self.name));
        let elements = self.add(Part::Elements, element, vec![count.clone()])?;
        let shapes = vec![length, TABLE_WIDTH.into()];
        let table = self.add(Part::Shapes, Some(ElementType::I64), shapes)?.tensor()?;
        require_count(self.builder, &table, &count)?;

        // A named dimension may differ from item to item, unless a flag fixes it.
        let fixed = |dimension: &Dimension| match dimension {
            Dimension::Fixed(size) => Some(*size),
            Dimension::Named(name) => {
                let range = self.options.ranges.get(name)?;
                (range.start() == range.end()).then(|| *range.start())
            }
        };
        let item_shape = dimensions.map(|all| all.iter().map(fixed).collect::<Vec<_>>());
        let as_size = |size: &Option<u64>| Some(Size::from(i64::try_from((*size)?).ok()?));
        let shape = item_shape.as_ref().map_or(ItemShape::Mixed, |sizes| {
            ItemShape::Declared(sizes.iter().map(as_size).collect())
        });
        self.inputs.ports.last_mut().expect("it was just added").role.item_shape = item_shape;
        let sequence = |data| Sequence::Packed(PackedSequence { data, table, shape });
        Ok(match elements {
            Item::Strings(Strings { table, positions }) => {
                Item::StringSequence { table, positions: sequence(positions) }
            }
            numbers => Item::Sequence(sequence(numbers.tensor()?)),
        })
    }

    fn map(&mut self, element: Option<ElementType>, has_text_keys: bool) -> Result<Item> {
        let length = self.open_size(format!("{}.length", self.name));
        let values = self.add(Part::Elements, element, vec![length.clone()])?.into();
        let key = (!has_text_keys).then_some(ElementType::I64);
        Ok(Item::Map { values, keys: self.add(Part::Keys, key, vec![length])?.into() })
    }

    fn add(
        &mut self,
        part: Part,
        element: Option<ElementType>,
        mut shape: Vec<Size>,
    ) -> Result<Item> {
        let builder = self.builder;
        let name = self.name.to_owned() + part.suffix();
        if self.inputs.ports.iter().any(|port| port.name == name) {
            invalid!("two of the bundle's inputs would be called {name:?}; rename one");
        }
        let is_text = element.is_none();
        if is_text {
            shape.push(self.open_size(format!("{name}.width")));
        }
        let element = element.unwrap_or(ElementType::U8);
        let is_packed = element.bits() < 8;
        let value = builder.parameter(if is_packed {
            let bytes = (Size::product(&shape) * element.bits()).ceiling_divide(8);
            TensorType::new(ElementType::U8, [bytes])
        } else {
            TensorType::new(element, shape.clone())
        })?;
        let item = if is_text {
            Item::Strings(Strings::from_padded(builder, &value)?)
        } else if is_packed {
            Item::Tensor(unpacked(builder, &value, element, &shape)?)
        } else {
            Item::Tensor(value.clone())
        };
        let role = Role { part, is_text, ..Role::default() };
        self.inputs.ports.push(Port { name, element, shape, value, role });
        Ok(item)
    }

    /// A dimension that the model does not declare.
    fn open_size(&mut self, name: String) -> Size {
        self.size(&Dimension::Named(name))
    }
}

/// Requires the items in a sequence's table to have `count` elements in all, since kernels rely on
/// it. The products are taken in double precision, where they cannot wrap around.
fn require_count(builder: &Builder, table: &Value, count: &Size) -> Result<()> {
    let sizes = builder.unary(Unary::Absolute, &builder.cast(table, ElementType::F64)?)?;
    let counts = builder.reduce(Reduction::Product, &sizes, &[1])?;
    let total = builder.reduce(Reduction::Sum, &counts, &[0])?;
    let is_right = builder.formula_to(ElementType::Bool, [&total], |[total]| {
        total.binary(Binary::Equal, &Scalar::size(count).cast(ElementType::F64))
    })?;
    let message = "the shapes of a sequence do not add up to its {} elements";
    builder.require(builder.sizes(&is_right)?.remove(0), message, &[count])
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
