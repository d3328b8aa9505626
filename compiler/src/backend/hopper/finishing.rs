//! A product's epilogue, in the parts that its kernel loads ahead of the sums.

use super::tiling::{Problem, Tiling};
use super::{Output, STRIP};
use crate::backend::epilogue::Epilogue;
use crate::emit::{Kernel, from_word, scalar_type, template, to_word};
use crate::graph::{Binary, Element, ElementType, Function, Scalar, ScalarKind, Size, Unary};
use crate::schedule::{Bindings, Buffer, Contraction, View, has_runs};

/// Each takes a register for every 32 columns of a tile.
const MOST_TERMS: usize = 4;

template! {
    struct Finishing for "hopper/product_epilogue.h" {
        whole_rows: bool,
        whole_columns: bool,
        /// Whether rows of the result start between the places where a run may.
        ragged_rows: bool,
        terms: usize,
        residual: Option<View>,
        residual_bytes: usize,
        strips_ahead: usize,
    }
}

/// What the choice of tiles needs to know of an epilogue.
#[derive(Clone, Copy, Debug)]
pub struct Ending {
    /// The columns that four neighbouring threads store.
    pub strip: usize,
    pub result_bytes: usize,
    /// Of one element, or 0.
    pub residual_bytes: usize,
    /// The parts that depend only on the column.
    pub terms: usize,
    /// About how many each result takes.
    pub instructions: usize,
}

struct Parts {
    epilogue: Epilogue,
    terms: Vec<Scalar>,
    residual: Option<(Scalar, ElementType)>,
}

impl Parts {
    fn new(bindings: &mut Bindings, contraction: &Contraction, strip: usize) -> Self {
        use ElementType::{BF16, F16, F32, I8, U8};
        let epilogue = Epilogue::new(bindings, contraction);
        let mut terms = epilogue.column_terms();
        terms.truncate(MOST_TERMS);
        let elements = match contraction.format.map(|format| format.element(0)) {
            Some(element) if element.is_half() => vec![element],
            _ => vec![F16, BF16, F32, I8, U8],
        };
        let residual = epilogue.residual(bindings, &elements, strip / 4);
        let residual =
            residual.and_then(|load| Some((load.clone(), bindings.loaded_by(&load)?.element)));
        Self { epilogue, terms, residual }
    }
}

impl Ending {
    /// Gives `None` if a thread could not store its results together.
    pub fn of(contraction: &Contraction) -> Option<Self> {
        let result_bytes = contraction.epilogue.buffer().element.width();
        let shape = [contraction.rows.clone(), contraction.columns.clone()];
        let with_strip = |strip: usize| {
            let Parts { epilogue, terms, residual } =
                Parts::new(&mut Bindings::default(), contraction, strip);
            let offset = |at: &[Size]| contraction.offset_at([&at[0], &at[1]]);
            let may_be_ragged = result_bytes > 1 && contraction.epilogue.is_dense();
            (may_be_ragged || has_runs(&shape, 1, strip / 4, offset)).then(|| Self {
                strip,
                result_bytes,
                residual_bytes: residual.map_or(0, |(_, element)| element.width()),
                terms: terms.len(),
                instructions: epilogue.instructions(),
            })
        };
        // Bytes take longer runs to fill a store. Only the weights of bytes are packed for those.
        let takes_long_runs = result_bytes == 1 && contraction.format?.element(1).width() == 1;
        let long = takes_long_runs.then(|| with_strip(2 * STRIP)).flatten();
        long.filter(|it| it.residual_bytes <= 1).or_else(|| with_strip(STRIP))
    }
}

/// The float whose nearest byte is the result, if there is one.
fn unrounded_code(bindings: &Bindings, result: &Scalar) -> Option<Scalar> {
    let operands = result.code_operands().filter(|_| result.element().width() == 1)?;
    let may_be_nan = |part: &&Scalar| {
        part.element().is_float()
            && match part.kind() {
                ScalarKind::Load { .. } => !bindings.loaded_by(part).is_some_and(Buffer::is_weight),
                ScalarKind::LoadResult { .. } => true,
                ScalarKind::Apply(Function::Unary(unary), _) => {
                    !matches!(unary, Unary::Gelu | Unary::Sigmoid | Unary::Tanh)
                }
                ScalarKind::Apply(Function::Binary(binary), _) => {
                    matches!(binary, Binary::Divide | Binary::Power | Binary::Remainder)
                }
                _ => false,
            }
    };
    // The instruction makes zero of a NaN, whose code is the lowest.
    if result.element().is_signed() && result.walk().iter().any(may_be_nan) {
        return None;
    }
    // A zero point is added after rounding, which decides ties.
    let rounder = Scalar::rounder();
    Some(match operands {
        [steps, zero] => (steps + &rounder) + (zero - &rounder),
        _ => operands[0].clone(),
    })
}

/// Generates `column_terms(column, terms)`, `finish(row, column, sum, terms, residual)` and
/// `output_offset(row, column)`, and adds the template that calls them.
pub(super) fn add_to(
    kernel: &mut Kernel,
    contraction: &Contraction,
    problem: &Problem,
    tiling: &Tiling,
) {
    let Contraction { rows, columns, .. } = contraction;
    let Ending { strip, residual_bytes, .. } = problem.ending;
    let Parts { epilogue, terms, residual } = Parts::new(kernel.bindings(), contraction, strip);
    let Epilogue { row, column, sum, result } = &epilogue;
    kernel.procedure("void column_terms", &[column], &["unsigned *terms"], |writer| {
        for (position, term) in terms.iter().enumerate() {
            let value = writer.scalar(term);
            writer.line(format!("terms[{position}] = {};", to_word(term.element(), &value)));
        }
    });
    let unrounded = unrounded_code(kernel.bindings(), result);
    let result = match result.kind() {
        _ if let Some(unrounded) = &unrounded => unrounded,
        // Packing takes the low byte anyway.
        ScalarKind::Apply(Function::Cast(ElementType::U8 | ElementType::I8), operands)
            if operands[0].element() == ElementType::I32 =>
        {
            &operands[0]
        }
        _ => result,
    };
    let head = format!("{} finish", scalar_type(result.element()));
    let own_sum = format!("{} sum", scalar_type(sum.element()));
    let arguments = [&own_sum, "const unsigned *terms", "unsigned residual"];
    kernel.procedure(&head, &[row, column], &arguments, |writer| {
        writer.bind(sum, "sum");
        for (position, term) in terms.iter().enumerate() {
            writer.bind(term, from_word(term.element(), &format!("terms[{position}]")));
        }
        residual
            .iter()
            .for_each(|(load, element)| writer.bind(load, from_word(*element, "residual")));
        let result = writer.scalar(result);
        writer.line(format!("return {result};"));
    });
    let offset = contraction.offset_at([&row.into(), &column.into()]);
    kernel.size_function("output_offset", &[row, column], &offset);

    let axes = vec![row.clone(), column.clone()];
    let residual = residual.and_then(|(load, _)| kernel.bindings().view_of(&load, axes));
    kernel.add(Output { rounds_codes: unrounded.is_some(), ..Output::of(contraction, strip) });
    kernel.add(Finishing {
        whole_rows: rows.is_multiple_of(tiling.rows() * tiling.cluster_rows()),
        whole_columns: columns.is_multiple_of(tiling.columns),
        ragged_rows: !columns.is_multiple_of(strip / 4),
        terms: terms.len(),
        residual,
        residual_bytes,
        strips_ahead: tiling.strips_ahead(problem),
    });
}
