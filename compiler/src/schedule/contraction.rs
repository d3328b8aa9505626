//! A matrix product, convolution or attention, as a backend's template sees it.

use super::view::{permuted, unpermuted};
use super::{Buffer, Kernel, Lowering};
use crate::emit::{Lanes, Store, scalar_type};
use crate::graph::{Element, ElementType, Index, Node, Operation, Scalar, Size, Value};

/// The result is a row-major matrix. Its columns are the last axis, or a convolution's channels,
/// and its rows are all other axes. Elementwise work that follows is part of the job.
pub struct Contraction {
    pub node: Node,
    pub rows: Size,
    pub columns: Size,
    /// Where the epilogue stores, at `row * columns + column`.
    pub output: Buffer,
    /// The axes of the node's result in memory, outermost first.
    order: Vec<usize>,
    /// The value that is stored, and the order of its axes.
    stored: (Value, Vec<usize>),
}

/// What happens to one element of the product.
pub struct Epilogue {
    /// Stands for the element; bind it before evaluating `store.value`.
    pub accumulator: Scalar,
    pub store: Store,
}

impl Contraction {
    pub(super) fn new(
        lowering: &Lowering,
        product: &Value,
        stored: &Value,
        output: Buffer,
    ) -> Self {
        let order = lowering.plan.product_order(product);
        let mut shape = permuted(product.shape(), &order);
        let columns = shape.pop().expect("a product has axes");
        let stored = (stored.clone(), lowering.plan.order(stored));
        Self {
            node: product.node().clone(),
            rows: Size::product(&shape),
            columns,
            output,
            order,
            stored,
        }
    }

    /// The type of the sums: `F32` for halves too.
    pub fn accumulator_type(&self) -> ElementType {
        self.node.types[0].element.computed()
    }

    /// The row of the result's element at `at`, whose column is ignored. Only for attention may
    /// this differ from the row-major position.
    pub fn row(&self, at: &[Size]) -> Size {
        let outer = &self.order[..self.order.len() - 1];
        Size::flatten(&permuted(at, outer), &permuted(&self.node.types[0].shape, outer))
    }

    /// The epilogue at one place. `accumulator` is a [`Kernel::placeholder`], or any expression.
    pub fn epilogue_at(
        &self,
        kernel: &mut Kernel,
        row: &Size,
        column: &Size,
        accumulator: Scalar,
    ) -> Epilogue {
        let (value, order) = &self.stored;
        let (shape, offset) = (permuted(value.shape(), order), row * &self.columns + column);
        // Rows and columns are split apart where possible, which needs no proof of their ranges.
        let split = (0..=shape.len()).find(|&axis| Size::product(&shape[axis..]) == self.columns);
        let at = match split {
            Some(axis) => {
                [row.unflatten(&shape[..axis]), column.unflatten(&shape[axis..])].concat()
            }
            None => offset.unflatten(&shape),
        };
        kernel.elements.clear();
        kernel.accumulator = Some((self.node.result(0), accumulator.clone()));
        let result = kernel.element(value, &unpermuted(&at, order));
        Epilogue { accumulator, store: kernel.store(&self.output, offset, result) }
    }

    /// Generates `void name(PARAMETERS, index row, index column, const ACCUMULATOR *values)`,
    /// which finishes and stores `lanes` adjacent columns. All must exist, and the first must be
    /// a multiple of `lanes`.
    pub fn epilogue(&self, kernel: &mut Kernel, name: &str, lanes: usize) {
        let (row, group) =
            (kernel.index(&self.rows), kernel.index(self.columns.floor_divide(lanes)));
        let (first, lanes) = (kernel.index(&self.columns), Lanes::full(kernel.index(lanes)));
        let column = Size::from(&group) * lanes.capacity() + &lanes.index;
        let accumulator = kernel.placeholder(self.accumulator_type(), &[&lanes.index]);
        let Epilogue { accumulator, store } =
            self.epilogue_at(kernel, &(&row).into(), &column, accumulator);
        let values = format!("const {} *values", scalar_type(accumulator.element()));
        kernel.procedure("void", name, &[&row, &first], &[&values], |writer| {
            let first = crate::emit::Writer::index_name(&first);
            if lanes.capacity() == 1 {
                writer.set_index(&group, first);
                writer.bind(&accumulator, "values[0]");
                writer.store(&store);
            } else {
                writer.set_index(&group, format!("divide_sizes({first}, {})", lanes.capacity()));
                writer.bind(&accumulator, lanes.of("values"));
                writer.store_across(&lanes, &store);
            }
        });
    }

    /// For attention: the score at `at`, which is `[batch.., query, key]`, of a dot product.
    pub fn score_at(&self, kernel: &mut Kernel, at: Vec<Size>, product: Scalar) -> Scalar {
        let Operation::Attention(attention) = &self.node.operation else {
            unreachable!("only attention scores")
        };
        attention.score_at(product, at, &mut kernel.operands(&self.node))
    }

    /// For attention: generates `float name(PARAMETERS, index batch, index query, index key,
    /// float product)`. The batch counts over all leading axes, row-major.
    pub fn score(&self, kernel: &mut Kernel, name: &str) {
        let (query, key) = (self.node.operands[0].shape(), self.node.operands[1].shape());
        let axis = query.len() - 2;
        let indices: [Index; 3] = [&Size::product(&query[..axis]), &query[axis], &key[axis]]
            .map(|extent| kernel.index(extent));
        let [batch, query_at, key_at] = indices.each_ref().map(Size::from);
        let product = kernel.placeholder(self.accumulator_type(), &indices.each_ref());
        let at = [batch.unflatten(&query[..axis]), vec![query_at, key_at]].concat();
        let score = self.score_at(kernel, at, product.clone());
        kernel.function(name, &indices.each_ref(), &[&product], &score);
    }
}
