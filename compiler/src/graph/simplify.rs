//! Exact identities of scalar functions.

use super::{Binary, ElementType, Function, Reduction, Scalar, ScalarKind, Size, Unary};

/// A simpler expression with the same value as `function(operands)`, whose type is `element`.
pub(super) fn application(
    function: Function,
    element: ElementType,
    operands: &[Scalar],
) -> Option<Scalar> {
    let is = |scalar: &Scalar, value: f64| {
        scalar.as_constant().is_some_and(|number| number.to_f64().to_bits() == value.to_bits())
    };
    let is_bool = element == ElementType::Bool;
    Some(match (function, operands) {
        (Function::Select, [condition, then, _]) if is(condition, 1.0) => then.clone(),
        (Function::Select, [condition, _, otherwise]) if is(condition, 0.0) => otherwise.clone(),
        (Function::Cast(to), [x]) if to == x.element() => x.clone(),
        (Function::Cast(ElementType::F32), [x]) if let Some(operands) = x.code_operands() => {
            code_as_float(x.element(), operands)
        }
        (Function::Binary(Binary::Multiply | Binary::Divide), [x, one]) if is(one, 1.0) => {
            x.clone()
        }
        (Function::Binary(Binary::Multiply), [one, x]) if is(one, 1.0) => x.clone(),
        (Function::Binary(Binary::Subtract), [x, zero]) if is(zero, 0.0) => x.clone(),
        (Function::Binary(Binary::And), [x, one] | [one, x]) if is_bool && is(one, 1.0) => {
            x.clone()
        }
        (Function::Binary(Binary::Add), [x, mask]) if shown_by(mask).is_some() => {
            return both_masks(x, mask);
        }
        _ => {
            let sizes: Vec<Size> = operands.iter().map(Scalar::as_size).collect::<Option<_>>()?;
            let size = on_sizes(function, operands[0].element(), &sizes)?;
            if may_wrap(function) && !size.surely_fits(element) {
                return None;
            }
            Scalar::typed_size(element, size)
        }
    })
}

/// A code that is only read as a float stays one: a GPU converts at an eighth of the rate it adds.
fn code_as_float(element: ElementType, operands: &[Scalar]) -> Scalar {
    let float = |value: f64| Scalar::float(ElementType::F32, value);
    let zero = operands.get(1).cloned().unwrap_or_else(|| float(0.0));
    let [least, most] = [Reduction::Maximum, Reduction::Minimum]
        .map(|it| float(it.identity(element).to_f64()).binary(Binary::Subtract, &zero));
    let raised = least.binary(Binary::Less, &operands[0]).select(&operands[0], &least);
    let rounder = Scalar::rounder();
    let rounded = raised.binary(Binary::Minimum, &most).binary(Binary::Add, &rounder);
    rounded.binary(Binary::Subtract, &rounder.binary(Binary::Subtract, &zero))
}

/// The condition of `condition ? 0 : -infinity`, which attention adds to its scores.
fn shown_by(mask: &Scalar) -> Option<&Scalar> {
    let ScalarKind::Apply(Function::Select, parts) = mask.kind() else { return None };
    let bits = |part: &Scalar| part.as_constant().map(|number| number.to_f64().to_bits());
    (bits(&parts[1]) == Some(0) && bits(&parts[2]) == Some(f64::NEG_INFINITY.to_bits()))
        .then(|| &parts[0])
}

/// One mask for two that are added in turn, so that a kernel can pack it into one bit.
fn both_masks(masked: &Scalar, second: &Scalar) -> Option<Scalar> {
    let [score, first] = masked.operands_of(Binary::Add)?;
    let is_shown = shown_by(first)?.binary(Binary::And, shown_by(second)?);
    let [zero, hidden] = [0.0, f64::NEG_INFINITY].map(|it| Scalar::float(second.element(), it));
    Some(score.binary(Binary::Add, &is_shown.select(&zero, &hidden)))
}

/// Whether the exact result may be outside the range of its type, though the operands are inside.
fn may_wrap(function: Function) -> bool {
    matches!(
        function,
        Function::Cast(ElementType::I32)
            | Function::Unary(Unary::Negate | Unary::Absolute)
            | Function::Binary(Binary::Add | Binary::Subtract | Binary::Multiply)
    )
}

/// What an integer expression of sizes gives if nothing in it wraps. `parts` collects the same for
/// each operation in it.
pub(super) fn unwrapped(scalar: &Scalar, parts: &mut Vec<(Scalar, Size)>) -> Option<Size> {
    let ScalarKind::Apply(function, operands) = scalar.kind() else { return scalar.as_size() };
    if let Some((_, known)) = parts.iter().find(|(part, _)| part == scalar) {
        return Some(known.clone());
    }
    let sizes: Vec<Size> = operands.iter().map(|x| unwrapped(x, parts)).collect::<Option<_>>()?;
    let size = on_sizes(*function, operands[0].element(), &sizes)?;
    parts.push((scalar.clone(), size.clone()));
    Some(size)
}

/// The function in exact arithmetic. `element` is the type of the first operand.
fn on_sizes(function: Function, element: ElementType, sizes: &[Size]) -> Option<Size> {
    let is_bool = element == ElementType::Bool;
    // Large factors are those of hashes, which are meant to wrap.
    let is_small = Size::has_small_coefficients;
    let truncated = |a: &Size, b: &Size| {
        let opposite = a.less(0).equal(b.less(0)).not();
        opposite.select(-&(-a).floor_divide(b), a.floor_divide(b))
    };
    Some(match (function, sizes) {
        (Function::Select, [condition, a, b]) => condition.select(a, b),
        (Function::Cast(ElementType::I64), [a]) => a.clone(),
        (Function::Cast(ElementType::I32), [a]) if is_small(a) => a.clone(),
        (Function::Cast(ElementType::Bool), [a]) => a.equal(0).not(),
        (Function::Unary(Unary::Negate), [a]) => -a,
        (Function::Unary(Unary::Absolute), [a]) => a.maximum(-a),
        (Function::Unary(Unary::Not), [a]) if is_bool => a.not(),
        (Function::Binary(binary), [a, b]) => match binary {
            Binary::Add if is_small(a) && is_small(b) => a + b,
            Binary::Subtract if is_small(a) && is_small(b) => a - b,
            Binary::Multiply if is_small(a) && is_small(b) => a * b,
            Binary::Divide if b.is_uniform() => truncated(a, b),
            Binary::Remainder if b.is_uniform() && Size::from(1).at_most(b) => {
                a - truncated(a, b) * b
            }
            Binary::Minimum => a.minimum(b),
            Binary::Maximum => a.maximum(b),
            Binary::And if is_bool => a * b,
            Binary::Or if is_bool => a.or(b),
            Binary::Xor if is_bool => a.equal(b).not(),
            Binary::Equal => a.equal(b),
            Binary::Less => a.less(b),
            Binary::LessOrEqual => a.less_or_equal(b),
            _ => return None,
        },
        _ => return None,
    })
}
