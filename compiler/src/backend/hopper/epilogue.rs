//! Takes an epilogue apart, so that a template can load its operands long before it has the sums.

use super::RUN;
use crate::backend::gpu::Job;
use crate::graph::{Binary, ElementType, Function, Index, Scalar, ScalarKind, Size, Unary};
use crate::schedule::Kernel;

pub(super) struct Epilogue {
    row: Index,
    column: Index,
    sum: Scalar,
    value: Scalar,
    /// The part that depends only on the column.
    bias: Option<Scalar>,
    /// A load of a matrix whose rows can be read 16 bytes at a time.
    residual: Option<Scalar>,
}

impl Epilogue {
    pub fn new(kernel: &mut Kernel, job: Job) -> Self {
        let (contraction, operands) = (job.contraction, job.format.element(0));
        let (row, column) = (kernel.index(&contraction.rows), kernel.index(&contraction.columns));
        let sum = kernel.placeholder(ElementType::F32, &[&row, &column]);
        let (row_at, column_at) = (Size::from(&row), Size::from(&column));
        let value = contraction.epilogue_at(kernel, &row_at, &column_at, sum.clone()).store.value;
        // With a single row, the sum does not depend on the row either.
        let bias = find_unguarded(&value, |part| {
            part.element() == ElementType::F32
                && part.depends_on(&column)
                && !part.depends_on(&row)
                && !part.walk().contains(&&sum)
        });
        let residual = find_unguarded(&value, |part| {
            let ScalarKind::Load { operand, indices } = part.kind() else { return false };
            let is_aligned = |(start, step): (Size, Size)| step.is(1) && start.is_multiple_of(RUN);
            kernel.buffer(*operand).element == operands
                && part.depends_on(&row)
                && contraction.columns.is_multiple_of(RUN)
                && indices[0].linear_in(&column).is_some_and(is_aligned)
        });
        Self { row, column, sum, value, bias, residual }
    }

    pub fn has_residual(&self) -> bool {
        self.residual.is_some()
    }

    /// About how many instructions one result takes.
    pub fn instructions(&self) -> usize {
        let cost = |part: &Scalar| match part.kind() {
            ScalarKind::Apply(Function::Unary(Unary::Negate | Unary::Absolute), _) => 0,
            ScalarKind::Apply(
                Function::Unary(_) | Function::Binary(Binary::Divide | Binary::Power),
                _,
            ) => 10,
            ScalarKind::Apply(..) => 1,
            _ => 0,
        };
        self.value.walk().into_iter().filter(|part| part.depends_on(&self.row)).map(cost).sum()
    }

    /// Generates the functions that kernels/hopper/product_epilogue.h calls.
    pub fn write(&self, kernel: &mut Kernel) {
        let Self { row, column, sum, value, bias, residual } = self;
        kernel.define("HAS_BIAS", u8::from(bias.is_some()));
        let zero = Scalar::float(ElementType::F32, 0.0);
        kernel.function("bias", &[column], &[], bias.as_ref().unwrap_or(&zero));
        if let Some(ScalarKind::Load { operand, indices }) = residual.as_ref().map(Scalar::kind) {
            kernel.input("RESIDUAL", &kernel.buffer(*operand).clone());
            kernel.size_function("residual_offset", &[row, column], &indices[0]);
        }
        let arguments = ["float sum", "float bias", "float residual"];
        kernel.procedure("float", "finish", &[row, column], &arguments, |writer| {
            writer.bind(sum, "sum");
            bias.iter().for_each(|bias| writer.bind(bias, "bias"));
            residual.iter().for_each(|residual| writer.bind(residual, "residual"));
            let value = writer.scalar(value);
            writer.line(format!("return {value};"));
        });
    }
}

/// The outermost part of an expression that is wanted, among those that are always evaluated.
pub(super) fn find_unguarded(
    whole: &Scalar,
    is_wanted: impl Fn(&Scalar) -> bool,
) -> Option<Scalar> {
    let (mut parts, mut next) = (vec![whole], 0);
    while let Some(&part) = parts.get(next) {
        if is_wanted(part) {
            return Some(part.clone());
        }
        let inside = match part.kind() {
            ScalarKind::Apply(_, operands) => &operands[..],
            ScalarKind::Guard { condition, .. } => std::slice::from_ref(condition),
            _ => &[],
        };
        for operand in inside {
            if !parts.contains(&operand) {
                parts.push(operand);
            }
        }
        next += 1;
    }
    None
}
