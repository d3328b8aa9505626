//! What can be known about a value's elements at build time.

use super::{Builder, check_nesting};
use crate::graph::{
    ElementType, GraphError, Node, Number, Operation, Result, Scalar, ScalarKind, Size, Tensor,
    TensorType, Value, interpret, simplify,
};

/// Integer tensors up to this size carry their elements as sizes. Pads have two for each axis.
const MOST_SIZES: usize = 2 * super::MOST_AXES;
/// The most operations in an element of a tensor of sizes whose arithmetic may wrap.
const MOST_WRAPPING_STEPS: usize = 256;
/// Evaluated constants up to this size are remembered.
const SMALL_BYTES: usize = 1 << 16;

impl Builder {
    /// An `I64` tensor of a small, fixed shape with these elements.
    pub fn sizes_tensor(&self, shape: &[usize], sizes: Vec<Size>) -> Value {
        self.typed_sizes(ElementType::I64, shape, sizes)
    }

    fn typed_sizes(&self, element: ElementType, shape: &[usize], sizes: Vec<Size>) -> Value {
        if let Some(known) = sizes.iter().map(Size::as_constant).collect::<Option<Vec<_>>>() {
            let numbers = known.into_iter().map(|value| Number::from_i64(element, value));
            return self.constant(Tensor::from_numbers(element, shape.to_vec(), numbers));
        }
        let types = vec![TensorType::new(element, Size::list(shape))];
        self.share(Operation::Sizes(sizes), Vec::new(), types, false).result(0)
    }

    /// The elements of a value that depends on no input.
    pub fn constant_value(&self, value: &Value) -> Result<Option<Tensor>> {
        if let Operation::Constant(tensor) = value.operation() {
            return Ok(Some(tensor.clone()));
        } else if !value.is_constant() {
            return Ok(None);
        } else if let Some(tensor) = self.state.borrow().evaluated.get(value) {
            return Ok(Some(tensor.clone()));
        }
        self.state.borrow_mut().folding.spend(value)?;
        let tensor = interpret::constant(value)?;
        if tensor.data().len() <= SMALL_BYTES {
            self.state.borrow_mut().evaluated.insert(value.clone(), tensor.clone());
        }
        Ok(Some(tensor))
    }

    /// The elements of an integer or Boolean value that serves as a shape or a bound, if they follow
    /// from shapes and constants. A run in which arithmetic on the way to them overflows fails.
    pub fn known_sizes(&self, value: &Value) -> Result<Option<Vec<Size>>> {
        let Some(elements) = self.state.borrow().wrapping.get(value).cloned() else {
            return self.exact_sizes(value);
        };
        let mut parts = Vec::new();
        let sizes = elements.iter().map(|element| simplify::unwrapped(element, &mut parts));
        let Some(sizes) = sizes.collect::<Option<Vec<_>>>() else { return Ok(None) };
        // The loader notices by itself if a size overflows 64 bits.
        for (_, size) in parts.iter().filter(|(part, _)| part.element() == ElementType::I32) {
            let fits = size.less_or_equal(i32::MAX) * Size::from(i32::MIN).less_or_equal(size);
            let message = "the model computes the size {} as an int32, which overflows";
            self.require(fits, message, &[size])?;
        }
        Ok(Some(sizes))
    }

    /// As [`Self::known_sizes`], but only if no arithmetic on the way may wrap.
    pub fn exact_sizes(&self, value: &Value) -> Result<Option<Vec<Size>>> {
        if let Operation::Sizes(sizes) = value.operation() {
            return Ok(Some(sizes.clone()));
        }
        let tensor = self.constant_value(value)?;
        Ok(tensor.map(|tensor| tensor.numbers().map(|number| number.to_i64().into()).collect()))
    }

    /// The elements of an integer or Boolean value of fixed shape, read from the device at run
    /// time if need be. Run-time size arithmetic fails on overflow, so clamp them before adding.
    pub fn sizes(&self, value: &Value) -> Result<Vec<Size>> {
        self.read_sizes(value, true)
    }

    /// As [`Self::sizes`], for a value that is sure not to be negative, such as a count.
    pub fn counts(&self, value: &Value) -> Result<Vec<Size>> {
        self.read_sizes(value, false)
    }

    fn read_sizes(&self, value: &Value, signed: bool) -> Result<Vec<Size>> {
        if let Some(sizes) = self.known_sizes(value)? {
            return Ok(sizes);
        }
        let Some(count @ ..=4096) = value.count().as_usize() else {
            let shape = self.describe_shape(value.shape());
            return Err(GraphError::Unsupported(format!("sizes from a tensor of shape {shape}")));
        };
        let signed = signed && value.element() != ElementType::Bool;
        let value = self.reshape(&self.cast(value, ElementType::I64)?, &[count.into()])?;
        let key = crate::graph::fingerprint(&("sizes", &value));
        let node = self.find(key).unwrap_or_else(|| {
            let operation =
                Operation::ReadSizes((0..count).map(|_| self.variable(signed)).collect());
            self.append(key, self.create(operation, vec![value], Vec::new(), false))
        });
        let Operation::ReadSizes(symbols) = &node.operation else { unreachable!() };
        Ok(symbols.iter().map(|&symbol| symbol.into()).collect())
    }

    /// The node's result as a constant or as sizes, if it is small and its operands are known.
    pub(super) fn fold(&self, node: &Node) -> Result<Option<Value>> {
        let [result] = &node.types[..] else { return Ok(None) };
        let is_known = |value: &Value| {
            value.count().as_usize().is_some_and(|count| count <= MOST_SIZES)
                && (value.is_constant()
                    || matches!(value.operation(), Operation::Sizes(_))
                    || self.state.borrow().wrapping.contains_key(value))
        };
        let holds_sizes =
            matches!(result.element, ElementType::I64 | ElementType::I32 | ElementType::Bool);
        let Some(shape) = result.static_shape() else { return Ok(None) };
        let count: usize = shape.iter().product();
        // Floats fold only when single, so that a broadcast number stays recognisable.
        if !(node.operation.has_definition()
            && (count == 1 || (holds_sizes && count <= MOST_SIZES))
            && node.operands.iter().all(is_known))
        {
            return Ok(None);
        }
        let elements = node.operands.iter().map(|operand| self.elements(operand));
        let elements = elements.collect::<Result<Vec<_>>>()?;
        let elements: Vec<Scalar> = match &node.operation {
            Operation::Reduce { reduction, .. } if count == 1 && !node.is_constant => {
                let combine = |all: Scalar, one: Scalar| all.binary(reduction.combiner(), &one);
                elements.into_iter().flatten().reduce(combine).into_iter().collect()
            }
            _ => {
                let load = |operand: usize, indices: Vec<Size>| {
                    let value = &node.operands[operand];
                    let position = Size::flatten(&indices, value.shape()).as_usize();
                    let known = position.and_then(|position| elements[operand].get(position));
                    known
                        .cloned()
                        .unwrap_or_else(|| Scalar::load(operand, value.element(), indices))
                };
                let places = (0..count).map(|at| Size::from(at).unflatten(&result.shape));
                places.map(|at| self.element(node, &at, load)).collect()
            }
        };
        if let Some(numbers) = elements.iter().map(Scalar::as_constant).collect::<Option<Vec<_>>>()
        {
            return Ok(Some(self.constant(Tensor::from_numbers(result.element, shape, numbers))));
        }
        let size = |element: &Scalar| Some(element.as_size().filter(Size::is_uniform)?.shortened());
        if let Some(sizes) = elements.iter().map(size).collect::<Option<Vec<_>>>() {
            check_nesting(&sizes)?;
            return Ok(Some(self.typed_sizes(result.element, &shape, sizes)));
        }
        // The node stays, so that a kernel which reads it wraps as the model says.
        if holds_sizes && elements.iter().all(is_arithmetic_on_sizes) {
            self.state.borrow_mut().wrapping.insert(node.result(0), elements);
        }
        Ok(None)
    }

    /// The elements of a value that is constant, holds sizes, or is noted as wrapping.
    fn elements(&self, value: &Value) -> Result<Vec<Scalar>> {
        if let Operation::Sizes(sizes) = value.operation() {
            let typed = |size: &Size| Scalar::typed_size(value.element(), size.clone());
            return Ok(sizes.iter().map(typed).collect());
        }
        Ok(match self.constant_value(value)? {
            Some(tensor) => tensor.numbers().map(Scalar::from).collect(),
            None => self.state.borrow().wrapping[value].clone(),
        })
    }
}

fn is_arithmetic_on_sizes(scalar: &Scalar) -> bool {
    let parts = scalar.walk();
    parts.len() <= MOST_WRAPPING_STEPS
        && parts.iter().all(|part| match part.kind() {
            ScalarKind::Size(size) => size.is_uniform(),
            kind => matches!(kind, ScalarKind::Constant(_) | ScalarKind::Apply(..)),
        })
}

/// Whether the operation gives constant results for constant operands and fixed shapes.
pub(super) fn needs_no_symbols(operation: &Operation) -> bool {
    let fixed = |sizes: &[Size]| sizes.iter().all(|size| size.as_constant().is_some());
    match operation {
        Operation::Slice { starts, steps } => fixed(starts) && fixed(steps),
        Operation::Convolution(convolution) => fixed(&convolution.padding),
        Operation::Attention(attention) => !attention.score.dependencies().symbols,
        Operation::Map(map) => !map.body.dependencies().symbols,
        Operation::Routine(routine) => {
            routine.domain.iter().all(|index| index.extent().as_constant().is_some())
                && routine.expressions().iter().all(|scalar| !scalar.dependencies().symbols)
        }
        Operation::Parameter | Operation::Sizes(_) | Operation::DequantizeBlocks(_) => false,
        other => !other.has_effect(),
    }
}
