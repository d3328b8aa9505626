//! An epilogue at one place of a template's result, and the parts that templates split it into.
//!
//! Each wants its loads in flight long before it has the sums. A compiler would not move them,
//! as the buffers might overlap.

use crate::emit::{Kernel, Store, Vector, Writer, scalar_type, source, template};
use crate::graph::ElementType::I32;
use crate::graph::{
    Binary, Element, ElementType, Function, Index, Scalar, ScalarKind, Size, Unary,
};
use crate::schedule::{Bindings, Contraction, Definition, positions};
use std::collections::{HashSet, VecDeque};

pub struct Epilogue {
    pub row: Index,
    pub column: Index,
    /// Stands for the sum.
    pub sum: Scalar,
    pub result: Scalar,
}

impl Epilogue {
    pub fn new(bindings: &mut Bindings, contraction: &Contraction) -> Self {
        let row = bindings.index(&contraction.rows);
        let column = bindings.index(&contraction.columns);
        let sum = bindings.placeholder(contraction.sum_type(), &[&row, &column]);
        let result = contraction.result_at(bindings, [&(&row).into(), &(&column).into()], &sum);
        Self { row, column, sum, result }
    }

    /// Generates `name(row, column, values)`, which finishes and stores one sum.
    pub fn generate(&self, kernel: &mut Kernel, name: &str, contraction: &Contraction) -> Store {
        let Self { row, column, sum, result } = self;
        let offset = contraction.offset_at([&row.into(), &column.into()]);
        let store = kernel.store(contraction.epilogue.buffer(), offset, result.clone());
        kernel.procedure(&format!("void {name}"), &[row, column], &[&self.values()], |writer| {
            writer.bind(sum, "values[0]");
            writer.store(&store);
        });
        store
    }

    /// The declaration of the parameter that has the sum.
    fn values(&self) -> String {
        format!("const {} *values", scalar_type(self.sum.element()))
    }

    /// The parts that depend only on the column, such as a bias or a scale.
    pub fn column_terms(&self) -> Vec<Scalar> {
        // With a single row, the sum does not depend on the row either.
        all_unguarded([&self.result], |part| {
            matches!(part.element(), ElementType::F32 | I32)
                && part.depends_on(&self.column)
                && !part.depends_on(&self.row)
                && !part.walk().contains(&&self.sum)
        })
    }

    /// A load of a matrix of one of these types, whose rows can be read `run` elements at a time.
    pub fn residual(
        &self,
        bindings: &Bindings,
        elements: &[ElementType],
        run: usize,
    ) -> Option<Scalar> {
        let is_aligned = |(start, step): (Size, Size)| step.is(1) && start.is_multiple_of(run);
        find_unguarded(&self.result, |part| {
            bindings.loaded_by(part).is_some_and(|buffer| elements.contains(&buffer.element))
                && part.depends_on(&self.row)
                && self.column.extent().is_multiple_of(run)
                && part.kind().sizes()[0].linear_in(&self.column).is_some_and(is_aligned)
        })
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
        self.result.walk().into_iter().filter(|part| part.depends_on(&self.row)).map(cost).sum()
    }
}

template! {
    /// Gives a CPU's kernel `finish_columns`, which calls what [`generate_scalar`] has made.
    #[derive(Default)]
    pub struct Finish for "cpu/finish.h" {
        stores_codes: bool,
        codes_are_signed: bool,
        has_code_zero: bool,
        has_residual: bool,
        residual_is_signed: bool,
    }
}

/// Generates `epilogue(row, column, values)`, which finishes and stores one sum. Also generates
/// `prefetch_epilogue(row, column)`, which asks for that place and for what is added to it there.
///
/// If integer sums become codes of a byte, there are also `unrounded_code(row, column, values,
/// residual)`, the `code_zero(row)` that is added after rounding, and the addresses
/// `codes_at(row, column)` and `residual_at(row, column)`.
pub fn generate_scalar(kernel: &mut Kernel, contraction: &Contraction) -> Finish {
    let epilogue = Epilogue::new(kernel.bindings(), contraction);
    let residual = epilogue.residual(kernel.bindings(), &[ElementType::U8, ElementType::I8], 1);
    let store = epilogue.generate(kernel, "epilogue", contraction);
    let values = epilogue.values();
    let Epilogue { row, column, sum, .. } = epilogue;
    let slots = store.value.walk().into_iter().filter_map(|scalar| match scalar.kind() {
        ScalarKind::Load { operand, indices } if indices[0] == store.offset => Some(*operand),
        _ => None,
    });
    kernel.procedure("void prefetch_epilogue", &[&row, &column], &[], |writer| {
        let offset = writer.size(&store.offset);
        for slot in [store.slot].into_iter().chain(slots) {
            writer.line(format!("__builtin_prefetch(buffer_{slot} + {offset});"));
        }
    });

    let Some([unrounded, zero @ ..]) = store.value.code_operands() else {
        return Finish::default();
    };
    if sum.element() != I32
        || store.value.element().width() != 1
        || zero.iter().any(|zero| zero.depends_on(&column))
    {
        return Finish::default();
    }
    kernel.parameters.fuses_products = true;
    let arguments = [&values, "i32 residual"];
    kernel.procedure("float unrounded_code", &[&row, &column], &arguments, |writer| {
        writer.bind(&sum, "values[0]");
        if let Some(residual) = &residual {
            writer.bind(&residual.cast(ElementType::F32), "(float)residual");
        }
        let unrounded = writer.scalar(unrounded);
        writer.line(format!("return {unrounded};"));
    });
    let none = Scalar::float(ElementType::F32, 0.0);
    kernel.function("code_zero", &[&row], &[], zero.first().unwrap_or(&none));
    let mut address = |declaration: &str, slot: usize, offset: &Size| {
        kernel.procedure(declaration, &[&row, &column], &[], |writer| {
            let offset = writer.size(offset);
            writer.line(format!("return (u8 *)buffer_{slot} + {offset};"));
        });
    };
    address("u8 *codes_at", store.slot, &store.offset);
    if let Some(ScalarKind::Load { operand, indices }) = residual.as_ref().map(Scalar::kind) {
        address("const u8 *residual_at", *operand, &indices[0]);
    }
    Finish {
        stores_codes: true,
        codes_are_signed: store.value.element().is_signed(),
        has_code_zero: !zero.is_empty(),
        has_residual: residual.is_some(),
        residual_is_signed: residual.is_some_and(|it| it.element().is_signed()),
    }
}

/// What [`generate_vector`] has made.
pub struct VectorEpilogue {
    /// The adjacent columns that are finished together.
    pub width: usize,
    pub has_loads_for_each_row: bool,
}

/// A GPU's epilogue has few warps to hide its instructions behind. So it takes cheaper activations
/// for a narrow result, and scales sums of codes with fused multiply-adds.
pub fn economize(kernel: &mut Kernel, contraction: &Contraction) {
    if contraction.epilogue.buffer().element.width() <= 2 {
        kernel.header(source!("gpu/activations.h"));
    }
    kernel.parameters.fuses_products =
        contraction.format.is_some_and(|it| it.element(0).width() == 1);
}

/// How many of a template's `columns` are finished together.
pub fn vector_width(contraction: &Contraction, columns: &Size, most_columns: usize) -> usize {
    let mut width = most_columns.min(16 / contraction.epilogue.buffer().element.width());
    while !columns.is_multiple_of(width) {
        width /= 2;
    }
    width
}

/// Generates `finish(batch, row, column, sums, results)`, which loads and computes, and
/// `store(batch, row, column, results)`, for up to `most_columns` adjacent columns. `shape` counts
/// the template's batches, rows and columns, and `place` turns those into the contraction's.
pub fn generate_vector(
    kernel: &mut Kernel,
    contraction: &Contraction,
    shape: [&Size; 3],
    most_columns: usize,
    place: impl FnOnce([Size; 3]) -> [Size; 2],
) -> VectorEpilogue {
    let output = contraction.epilogue.buffer();
    economize(kernel, contraction);
    let width = vector_width(contraction, shape[2], most_columns);
    let indices = shape.map(|extent| kernel.index(extent));
    let [batch, own_row, first_column] = indices.each_ref();
    let group = kernel.index(shape[2].floor_divide(width));
    let vector = Vector::full(kernel.index(width));
    let [row, column] =
        place([batch.into(), own_row.into(), Size::from(&group) * width + &vector.index]);
    let sum = kernel.bindings().placeholder(contraction.sum_type(), &[&vector.index]);
    let value = contraction.result_at(kernel.bindings(), [&row, &column], &sum);
    let result = kernel.bindings().placeholder(value.element(), &[&vector.index]);
    let store = kernel.store(output, contraction.offset_at([&row, &column]), value);

    let start = |writer: &mut Writer, scalar: &Scalar, array: &str| {
        let first = Writer::index_name(first_column);
        writer.set_index(&group, format!("divide_sizes({first}, {width})"));
        // In a vector of one, nothing depends on its index, and so is evaluated outside the loop.
        writer.bind(scalar, if width == 1 { format!("{array}[0]") } else { vector.of(array) });
    };
    kernel
        .write(|writer| writer.line(format!("typedef {} Result;", scalar_type(result.element()))));
    let sums = format!("const {} *sums", scalar_type(sum.element()));
    kernel.procedure("void finish", &indices.each_ref(), &[&sums, "Result *results"], |writer| {
        start(writer, &sum, "sums");
        writer.across(&vector, writer.unrounded(&store), |writer, value| {
            writer.line(format!("{} = {value};", vector.of("results")));
        });
    });
    kernel.procedure("void store", &indices.each_ref(), &["const Result *results"], |writer| {
        start(writer, &result, "results");
        writer.store_across(&vector, &Store { value: result.clone(), ..store.clone() });
    });
    let is_load_of_row = |scalar: &&Scalar| {
        matches!(scalar.kind(), ScalarKind::Load { .. }) && scalar.depends_on(own_row)
    };
    VectorEpilogue { width, has_loads_for_each_row: store.value.walk().iter().any(is_load_of_row) }
}

/// For attention: generates `result_row(batch, query)`.
pub fn generate_result_row(kernel: &mut Kernel, contraction: &Contraction) {
    let ([batch, query, _], _) = place_among_scores(kernel.bindings(), contraction.shape());
    let row = contraction.row_of_query(&(&batch).into(), &(&query).into());
    kernel.size_function("result_row", &[&batch, &query], &row);
}

/// Generates `score(batch, query, key, product)`. With `mask`, it also takes a `bit`, which stands
/// for that part of the scores, if there is one.
pub fn generate_score(kernel: &mut Kernel, scores: &Definition, mask: Option<Option<&Definition>>) {
    let bindings = kernel.bindings();
    let (indices, at) = place_among_scores(bindings, &scores.shape());
    let product = bindings.placeholder(ElementType::F32, &indices.each_ref());
    let score = scores.with_sums(bindings, &at, &|_, _| product.clone());
    let bit = mask.flatten().map(|mask| mask.at(bindings, &at));
    let mut arguments = vec![("float product", Some(&product))];
    arguments.extend(mask.map(|_| ("bool bit", bit.as_ref())));
    kernel.function("score", &indices.each_ref(), &arguments, &score);
}

/// Generates `weight_code(weight)`, if the attention rounds its weights.
pub fn generate_weight_code(kernel: &mut Kernel, contraction: &Contraction) {
    let weight = kernel.bindings().placeholder(ElementType::F32, &[]);
    if let Some(code) = contraction.attention().and_then(|it| it.code_of(&weight)) {
        kernel.function("weight_code", &[], &[("float weight", Some(&weight))], &code);
    }
}

/// Indices for the batch and the last two axes of a shape, and the place in it that they make.
pub fn place_among_scores(bindings: &mut Bindings, shape: &[Size]) -> ([Index; 3], Vec<Size>) {
    let [batch @ .., rows, columns] = shape else { unreachable!("attention has two axes") };
    let indices = [&Size::product(batch), rows, columns].map(|extent| bindings.index(extent));
    let at = [Size::from(&indices[0]).unflatten(batch), positions(&indices[1..])].concat();
    (indices, at)
}

/// The first of [`all_unguarded`].
pub fn find_unguarded(whole: &Scalar, is_wanted: impl Fn(&Scalar) -> bool) -> Option<Scalar> {
    all_unguarded([whole], is_wanted).into_iter().next()
}

/// The outermost parts of some expressions that are wanted, among those that are always evaluated.
pub fn all_unguarded<'a>(
    wholes: impl IntoIterator<Item = &'a Scalar>,
    is_wanted: impl Fn(&Scalar) -> bool,
) -> Vec<Scalar> {
    let mut pending = VecDeque::from_iter(wholes);
    let mut seen = HashSet::new();
    let mut found = Vec::new();
    while let Some(part) = pending.pop_front() {
        match part.kind() {
            _ if !seen.insert(part) => {}
            _ if is_wanted(part) => found.push(part.clone()),
            ScalarKind::Apply(_, operands) => pending.extend(operands),
            ScalarKind::Guard { condition, .. } => pending.push_back(condition),
            _ => {}
        }
    }
    found
}
