//! Scalar expressions: the bodies of indexed operations and of generated kernels.

use super::size::Dependencies;
use super::{
    Atom, AtomKind, Binary, Element, ElementType, Function, Index, Number, Reduction, Size, Unary,
    fingerprint,
};
use std::{ops, sync::Arc};

/// An immutable expression, compared by structure. Its type is always a computed type (see
/// [`Element::computed`]). Constructors fold what they can, and panic on mismatched types.
#[derive(Clone)]
pub struct Scalar(Arc<ScalarData>);

struct ScalarData {
    kind: ScalarKind,
    element: ElementType,
    hash: u128,
    dependencies: Dependencies,
}

#[derive(Clone, Debug, Hash)]
pub enum ScalarKind {
    Constant(Number),
    /// As an `I64`, an `I32`, or a `Bool` if the size is 1 or 0.
    Size(Size),
    /// An element of one of the operation's operands. The indices must be in range.
    Load {
        operand: usize,
        indices: Vec<Size>,
    },
    /// The current value of an element of one of a routine's results.
    LoadResult {
        result: usize,
        indices: Vec<Size>,
    },
    Local(Local),
    Apply(Function, Vec<Scalar>),
    /// Evaluates only the chosen side, so the other may load out of range.
    Guard {
        condition: Scalar,
        then: Scalar,
        otherwise: Scalar,
    },
    Reduce {
        reduction: Reduction,
        index: Index,
        body: Scalar,
    },
    /// The `I64` value if it is in `0..extent`. Otherwise zero, and the run ends in an error.
    Checked {
        value: Scalar,
        extent: Size,
        fault: Fault,
    },
}

/// The text of a run-time error. It takes no part in comparisons.
#[derive(Clone, Debug)]
pub struct Fault(pub Arc<str>);

impl std::hash::Hash for Fault {
    fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
}

/// A mutable variable of a routine, private to one point of its domain and zero at first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Local {
    pub id: u32,
    pub element: ElementType,
}

impl Scalar {
    fn new(element: ElementType, kind: ScalarKind) -> Self {
        let mut dependencies = Dependencies::default();
        kind.scalars().iter().for_each(|scalar| dependencies.add(scalar.dependencies()));
        if let ScalarKind::Reduce { index, .. } = &kind {
            dependencies.indices.retain(|id| *id != index.id());
        }
        kind.sizes().iter().for_each(|size| dependencies.add(size.dependencies()));
        let element = element.computed();
        let hash = fingerprint(&(element, &kind));
        Self(Arc::new(ScalarData { kind, element, hash, dependencies }))
    }

    /// A constant of the type that `element` is computed in.
    pub fn float(element: ElementType, value: f64) -> Self {
        Number::from_f64(element.computed(), value).into()
    }

    /// Adding this rounds a float32 to a whole number, as one of its size has no fraction.
    pub fn rounder() -> Self {
        Self::float(ElementType::F32, f64::from(3 << 22))
    }

    pub fn integer(element: ElementType, value: i64) -> Self {
        Number::from_i64(element.computed(), value).into()
    }

    /// A size as an `I64`.
    pub fn size(size: impl Into<Size>) -> Self {
        Self::typed_size(ElementType::I64, size.into())
    }

    /// A size that is 1 or 0 as a `Bool`.
    pub fn test(size: impl Into<Size>) -> Self {
        Self::typed_size(ElementType::Bool, size.into())
    }

    pub fn typed_size(element: ElementType, size: Size) -> Self {
        match size.as_constant() {
            Some(value) => Self::integer(element, value),
            None => Self::new(element, ScalarKind::Size(size)),
        }
    }

    pub fn load(operand: usize, element: ElementType, indices: Vec<Size>) -> Self {
        Self::new(element, ScalarKind::Load { operand, indices })
    }

    pub fn load_result(result: usize, element: ElementType, indices: Vec<Size>) -> Self {
        Self::new(element, ScalarKind::LoadResult { result, indices })
    }

    pub fn apply(function: Function, operands: Vec<Scalar>) -> Self {
        let types: Vec<_> = operands.iter().map(Scalar::element).collect();
        let element =
            function.result(&types).unwrap_or_else(|| panic!("{function:?} of {types:?}"));
        if let Some(numbers) = operands.iter().map(Scalar::as_constant).collect::<Option<Vec<_>>>()
        {
            return function.evaluate(&numbers).into();
        }
        super::simplify::application(function, element, &operands)
            .unwrap_or_else(|| Self::new(element, ScalarKind::Apply(function, operands)))
    }

    pub fn unary(&self, unary: Unary) -> Self {
        Self::apply(Function::Unary(unary), vec![self.clone()])
    }

    pub fn binary(&self, binary: Binary, other: &Scalar) -> Self {
        Self::apply(Function::Binary(binary), vec![self.clone(), other.clone()])
    }

    pub fn cast(&self, to: ElementType) -> Self {
        Self::apply(Function::Cast(to), vec![self.clone()])
    }

    /// Evaluates both sides.
    pub fn select(&self, then: &Scalar, otherwise: &Scalar) -> Self {
        Self::apply(Function::Select, vec![self.clone(), then.clone(), otherwise.clone()])
    }

    /// Evaluates only the chosen side.
    pub fn guard(&self, then: &Scalar, otherwise: &Scalar) -> Self {
        assert_eq!((self.element(), then.element()), (ElementType::Bool, otherwise.element()));
        let is_safe = |side: &Scalar| {
            matches!(side.kind(), ScalarKind::Constant(_) | ScalarKind::Size(_))
                && !side.dependencies().data
        };
        if self.as_constant().is_some() || (is_safe(then) && is_safe(otherwise)) {
            return self.select(then, otherwise);
        }
        let [condition, then, otherwise] = [self, then, otherwise].map(Scalar::clone);
        Self::new(then.element(), ScalarKind::Guard { condition, then, otherwise })
    }

    /// Combines this expression over all values of `index`, in no particular order.
    pub fn reduce(&self, reduction: Reduction, index: &Index) -> Self {
        match index.extent().as_constant() {
            Some(..=0) => reduction.identity(self.element()).into(),
            Some(1) => self.clone(),
            _ => {
                let kind =
                    ScalarKind::Reduce { reduction, index: index.clone(), body: self.clone() };
                Self::new(self.element(), kind)
            }
        }
    }

    /// This integer as an index in `0..extent`; any other value fails the run with `fault`.
    /// Index zero is used then, so the caller must rule out an extent of zero.
    pub fn checked(&self, extent: &Size, fault: impl Into<Arc<str>>) -> Size {
        let value = self.cast(ElementType::I64);
        match value.as_size() {
            Some(size) if size.is_nonnegative() && (&size + 1).at_most(extent) => size,
            _ => {
                let fault = Fault(fault.into());
                let kind = ScalarKind::Checked { value, extent: extent.clone(), fault };
                Size::data(&Self::new(ElementType::I64, kind))
            }
        }
    }

    pub fn kind(&self) -> &ScalarKind {
        &self.0.kind
    }

    pub fn element(&self) -> ElementType {
        self.0.element
    }

    pub(super) fn dependencies(&self) -> &Dependencies {
        &self.0.dependencies
    }

    pub(super) fn is_checked(&self) -> bool {
        matches!(self.kind(), ScalarKind::Checked { .. })
    }

    pub fn depends_on(&self, index: &Index) -> bool {
        self.dependencies().indices.contains(&index.id())
    }

    /// The operands of `Code`, if this is its result in the type of its codes.
    pub fn code_operands(&self) -> Option<&[Scalar]> {
        let ScalarKind::Apply(Function::Cast(to), wide) = self.kind() else { return None };
        match wide[0].kind() {
            ScalarKind::Apply(Function::Code(of), operands) if of == to => Some(operands),
            _ => None,
        }
    }

    /// The two operands, if this applies `binary`.
    pub fn operands_of(&self, binary: Binary) -> Option<[&Scalar; 2]> {
        let ScalarKind::Apply(function, operands) = self.kind() else { return None };
        (*function == Function::Binary(binary)).then(|| [&operands[0], &operands[1]])
    }

    pub fn as_constant(&self) -> Option<Number> {
        match self.kind() {
            ScalarKind::Constant(number) => Some(*number),
            _ => None,
        }
    }

    /// The value as a size, for constants and sizes of type `I64`, `I32` or `Bool`.
    pub fn as_size(&self) -> Option<Size> {
        match (self.kind(), self.element()) {
            (ScalarKind::Size(size), _) => Some(size.clone()),
            (
                ScalarKind::Constant(number),
                ElementType::I64 | ElementType::I32 | ElementType::Bool,
            ) => Some(number.to_i64().into()),
            _ => None,
        }
    }

    /// The scalars directly inside this one, those within its sizes included.
    pub fn children(&self) -> Vec<&Scalar> {
        let mut children = self.kind().scalars();
        self.kind().sizes().into_iter().for_each(|size| size.collect_data(&mut children));
        children
    }

    /// The reductions that are always evaluated, and can be ahead of a loop over `index`.
    pub fn reductions_without(&self, index: &Index) -> Vec<&Scalar> {
        let mut found = Vec::new();
        let mut seen = std::collections::HashSet::new();
        let mut pending = vec![self];
        while let Some(scalar) = pending.pop() {
            match scalar.kind() {
                _ if !seen.insert(scalar) => {}
                ScalarKind::Reduce { .. } if !scalar.depends_on(index) => found.push(scalar),
                ScalarKind::Apply(_, operands) => pending.extend(operands),
                _ => {}
            }
        }
        found
    }

    pub fn has_reduction(&self) -> bool {
        self.walk().iter().any(|part| matches!(part.kind(), ScalarKind::Reduce { .. }))
    }

    /// Every distinct expression in this one, parents first.
    pub fn walk(&self) -> Vec<&Scalar> {
        let mut found = vec![self];
        let mut seen = std::collections::HashSet::new();
        let mut next = 0;
        while let Some(&scalar) = found.get(next) {
            found.extend(scalar.children().into_iter().filter(|child| seen.insert(*child)));
            next += 1;
        }
        found
    }
}

impl Size {
    /// Appends the scalars that this size reads.
    pub fn collect_data<'a>(&'a self, found: &mut Vec<&'a Scalar>) {
        for atom in self.walk(&mut Default::default(), Atom::has_data) {
            match atom.kind() {
                AtomKind::Data(scalar) if !found.contains(&scalar) => found.push(scalar),
                _ => {}
            }
        }
    }
}

impl ScalarKind {
    pub fn scalars(&self) -> Vec<&Scalar> {
        match self {
            Self::Apply(_, operands) => operands.iter().collect(),
            Self::Guard { condition, then, otherwise } => vec![condition, then, otherwise],
            Self::Reduce { body: only, .. } | Self::Checked { value: only, .. } => vec![only],
            _ => Vec::new(),
        }
    }

    pub fn sizes(&self) -> Vec<&Size> {
        match self {
            Self::Size(size) | Self::Checked { extent: size, .. } => vec![size],
            Self::Load { indices, .. } | Self::LoadResult { indices, .. } => {
                indices.iter().collect()
            }
            Self::Reduce { index, .. } => vec![index.extent()],
            _ => Vec::new(),
        }
    }
}

impl From<Number> for Scalar {
    fn from(number: Number) -> Self {
        Self::new(number.element(), ScalarKind::Constant(number))
    }
}

impl From<Local> for Scalar {
    fn from(local: Local) -> Self {
        Self::new(local.element, ScalarKind::Local(local))
    }
}

identified_by!(Scalar, hash);

impl std::fmt::Debug for Scalar {
    /// The precision, 6 by default, is the depth at which the text stops.
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Some(depth) = formatter.precision().unwrap_or(6).checked_sub(1) else {
            return formatter.write_str("...");
        };
        let name = match self.kind() {
            ScalarKind::Constant(number) => return write!(formatter, "{number:?}"),
            ScalarKind::Size(size) => return write!(formatter, "{size}"),
            ScalarKind::Load { operand, indices } => {
                return write!(formatter, "in{operand}{indices:?}");
            }
            ScalarKind::LoadResult { result, indices } => {
                return write!(formatter, "out{result}{indices:?}");
            }
            ScalarKind::Local(local) => return write!(formatter, "local{}", local.id),
            ScalarKind::Apply(Function::Unary(unary), _) => format!("{unary:?}"),
            ScalarKind::Apply(Function::Binary(binary), _) => format!("{binary:?}"),
            ScalarKind::Apply(function, _) => format!("{function:?}"),
            ScalarKind::Guard { .. } => "Guard".into(),
            ScalarKind::Reduce { reduction, index, .. } => format!("{reduction:?}[{index:?}]"),
            ScalarKind::Checked { extent, .. } => format!("Checked[{extent}]"),
        };
        let operands: Vec<_> =
            self.kind().scalars().iter().map(|operand| format!("{operand:.depth$?}")).collect();
        write!(formatter, "{name}({})", operands.join(", "))
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $binary:ident;)*) => {$(
        operators!(@for Scalar, $operator $method $binary);
        operators!(@for &Scalar, $operator $method $binary);
    )*};
    (@for $left:ty, $operator:ident $method:ident $binary:ident) => {
        impl ops::$operator<&Scalar> for $left {
            type Output = Scalar;
            fn $method(self, other: &Scalar) -> Scalar {
                self.binary(Binary::$binary, other)
            }
        }
        impl ops::$operator<Scalar> for $left {
            type Output = Scalar;
            fn $method(self, other: Scalar) -> Scalar {
                self.binary(Binary::$binary, &other)
            }
        }
        /// The number takes the scalar's type.
        impl ops::$operator<f64> for $left {
            type Output = Scalar;
            fn $method(self, other: f64) -> Scalar {
                self.binary(Binary::$binary, &Scalar::float(self.element(), other))
            }
        }
    };
}

operators! {
    Add add Add;
    Sub sub Subtract;
    Mul mul Multiply;
    Div div Divide;
    BitAnd bitand And;
    BitOr bitor Or;
}
