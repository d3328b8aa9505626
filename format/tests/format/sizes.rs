//! Size expressions.

use crate::Random;
use migx_format::Expression::{Binary, Constant, Select};
use migx_format::*;

#[test]
fn division_rounds_down_and_agrees_with_the_remainder() {
    let values = [i64::MIN, i64::MIN + 1, -7, -2, -1, 0, 1, 2, 7, i64::MAX];
    for (left, right) in values.into_iter().flat_map(|left| values.map(|right| (left, right))) {
        let (wide_left, wide_right) = (i128::from(left), i128::from(right));
        let quotient = match right {
            0 => 0,
            _ => (wide_left * wide_right.signum()).div_euclid(wide_right.abs()),
        };
        let remainder = wide_left - quotient * wide_right;
        assert_eq!(Operator::FloorDivide.apply(left, right), quotient.try_into().ok());
        assert_eq!(Operator::Remainder.apply(left, right), remainder.try_into().ok());
    }
}

#[test]
fn only_the_chosen_branch_can_overflow() {
    let table =
        [Expression::Symbol(0), Constant(i64::MAX), Binary(Operator::Add, 1, 1), Select(0, 2, 1)];
    let mut sizes = Sizes::new(&[0]);
    assert_eq!(sizes.evaluate(&table, 3), Ok(i64::MAX));
    sizes.set(0, Some(1));
    assert_eq!(sizes.evaluate(&table, 3), Err(NoValue));
}

#[test]
fn a_long_chain_needs_no_stack_and_a_short_description() {
    let doubling = (0..1_000_000).map(|id| Binary(Operator::Maximum, id, id));
    let table: Vec<_> = [Constant(5)].into_iter().chain(doubling).collect();
    assert_eq!(Sizes::new(&[]).evaluate(&table, 1_000_000), Ok(5));
    assert!(describe(&table, &[], 1_000_000).len() < 1000);
}

#[test]
fn formulas_name_their_symbols() {
    let symbols = [Symbol { name: "past".into(), minimum: 0, maximum: 9 }];
    let table = [
        Expression::Symbol(0),
        Expression::Symbol(1),
        Binary(Operator::Add, 0, 1),
        Constant(2),
        Binary(Operator::FloorDivide, 2, 3),
    ];
    assert_eq!(describe(&table, &symbols, 4), "(past + v0) // 2");
}

#[test]
fn random_tables_agree_with_plain_recursion_as_symbols_change() {
    fn plain(table: &[Expression], symbols: &[i64], id: u32) -> Option<i64> {
        let value = |id| plain(table, symbols, id);
        match table[id as usize] {
            Constant(value) => Some(value),
            Expression::Symbol(symbol) => Some(symbols[symbol as usize]),
            Binary(operator, left, right) => operator.apply(value(left)?, value(right)?),
            Select(test, then, otherwise) => {
                value(if value(test)? != 0 { then } else { otherwise })
            }
        }
    }
    use Operator::*;
    let operators =
        [Add, Subtract, Multiply, FloorDivide, Remainder, Minimum, Maximum, Equal, Less];
    let mut random = Random(2);
    for _ in 0..300 {
        let mut table = vec![Expression::Symbol(0), Expression::Symbol(1), Constant(1 << 40)];
        for end in 3..20 {
            let [first, second, third] = [(); 3].map(|()| random.below(end) as u32);
            table.push(match operators.get(random.below(11)) {
                Some(&operator) => Binary(operator, first, second),
                None => Select(first, second, third),
            });
        }
        let mut symbols = [0, 0];
        let mut sizes = Sizes::new(&[]);
        for _ in 0..4 {
            for id in (0..20).rev() {
                assert_eq!(sizes.evaluate(&table, id).ok(), plain(&table, &symbols, id));
            }
            let symbol = random.below(2);
            symbols[symbol] = random.below(9) as i64 - 4;
            sizes.set(symbol as u32, Some(symbols[symbol]));
        }
    }
}

#[test]
fn tensor_sizes_are_checked_and_packed() {
    assert_eq!(ElementType::I4.bytes(&[3, 3]), Some(5));
    assert_eq!(ElementType::F32.bytes(&[]), Some(4));
    assert_eq!(ElementType::F32.bytes(&[usize::MAX, 2]), None);
    assert_eq!(ElementType::F32.bytes(&[usize::MAX, 2, 0]), Some(0));
}
