//! What can be known about a value's elements at build time.

use super::Builder;
use crate::graph::{
    ElementType, GraphError, Index, Node, Number, Operands, Operation, Result, Scalar, Size,
    Statement, Tensor, TensorType, Value, interpret,
};

/// Integer tensors up to this size carry their elements as sizes. Pads have two for each axis.
const MOST_SIZES: usize = 2 * super::MOST_AXES;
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
        let shape: Vec<Size> = shape.iter().map(|&size| size.into()).collect();
        let types = vec![TensorType::new(element, shape)];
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
        let tensor = interpret::constant(value)?;
        if tensor.data().len() <= SMALL_BYTES {
            self.state.borrow_mut().evaluated.insert(value.clone(), tensor.clone());
        }
        Ok(Some(tensor))
    }

    /// The elements of an integer or Boolean value, if they follow from shapes and constants.
    pub fn known_sizes(&self, value: &Value) -> Result<Option<Vec<Size>>> {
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
        let is_small = |tensor: &TensorType| {
            Size::product(&tensor.shape).as_usize().is_some_and(|count| count <= MOST_SIZES)
        };
        let is_known = |value: &Value| {
            is_small(value.tensor_type())
                && (value.is_constant() || matches!(value.operation(), Operation::Sizes(_)))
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
        if let Operation::Reduce { reduction, .. } = &node.operation
            && let (Operation::Sizes(sizes), 1) = (node.operands[0].operation(), count)
        {
            let scalars = sizes.iter().map(|size| Scalar::typed_size(result.element, size.clone()));
            let total = scalars.reduce(|all, one| all.binary(reduction.combiner(), &one));
            let total = total.and_then(|total| total.as_size());
            return Ok(total.map(|total| self.typed_sizes(result.element, &shape, vec![total])));
        }
        let mut operands = KnownOperands { builder: self, node, elements: Vec::new() };
        for operand in &node.operands {
            operands.elements.push(match operand.operation() {
                Operation::Sizes(sizes) => {
                    let typed = |size: &Size| Scalar::typed_size(operand.element(), size.clone());
                    sizes.iter().map(typed).collect()
                }
                _ => {
                    let tensor = self.constant_value(operand)?.expect("the operand is constant");
                    tensor.numbers().map(Scalar::from).collect()
                }
            });
        }
        let elements: Vec<Scalar> = (0..count)
            .map(|at| node.element(&Size::from(at).unflatten(&result.shape), &mut operands))
            .collect();
        if let Some(numbers) = elements.iter().map(Scalar::as_constant).collect::<Option<Vec<_>>>()
        {
            return Ok(Some(self.constant(Tensor::from_numbers(result.element, shape, numbers))));
        }
        let sizes = elements.iter().map(|element| element.as_size().filter(Size::is_uniform));
        let sizes = sizes.collect::<Option<Vec<_>>>();
        Ok(sizes.map(|sizes| self.typed_sizes(result.element, &shape, sizes)))
    }
}

struct KnownOperands<'a> {
    builder: &'a Builder,
    node: &'a Node,
    elements: Vec<Vec<Scalar>>,
}

impl Operands for KnownOperands<'_> {
    fn load(&mut self, operand: usize, indices: Vec<Size>) -> Scalar {
        let value = &self.node.operands[operand];
        let position = Size::flatten(&indices, value.shape()).as_usize();
        let known = position.and_then(|position| self.elements[operand].get(position));
        known.cloned().unwrap_or_else(|| Scalar::load(operand, value.element(), indices))
    }

    fn index(&mut self, extent: Size) -> Index {
        self.builder.index(extent)
    }
}

/// Whether the operation gives constant results for constant operands and fixed shapes.
pub(super) fn is_closed(operation: &Operation) -> bool {
    let fixed = |sizes: &[Size]| sizes.iter().all(|size| size.as_constant().is_some());
    match operation {
        Operation::Slice { starts, steps } => fixed(starts) && fixed(steps),
        Operation::Convolution(convolution) => fixed(&convolution.padding),
        Operation::Attention(attention) => !attention.score.uses().symbols,
        Operation::Map(map) => !map.body.uses().symbols,
        Operation::Program(program) => {
            let statements = Statement::walk(&program.body);
            let mut expressions = statements.iter().flat_map(|statement| statement.expressions());
            program.domain.iter().all(|index| index.extent().as_constant().is_some())
                && expressions.all(|expression| !expression.uses().symbols)
        }
        Operation::Parameter | Operation::Sizes(_) | Operation::Dequantize(_) => false,
        other => !other.has_effect(),
    }
}
