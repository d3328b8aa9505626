use super::*;

fn symbols() -> [Size; 3] {
    [0, 1, 2].map(|id| Size::from(Symbol::Input(id)))
}

fn index(id: u32, extent: impl Into<Size>) -> Size {
    Size::from(&Index::new(id, extent.into()))
}

#[test]
fn equal_sizes_have_one_form() {
    let [batch, sequence, past] = symbols();
    let row = index(0, &batch * &sequence);
    let column = index(1, 768);
    let shape = [batch.clone(), &sequence + &past, 12.into(), 64.into()];
    let cases = [
        ((&batch * &sequence).floor_divide(&batch), sequence.clone()),
        (((&sequence + &past) * &batch * 64).floor_divide(&sequence + &past), &batch * 64),
        (sequence.minimum(i64::MAX), sequence.clone()),
        (sequence.minimum(512).minimum(512), sequence.minimum(512)),
        (sequence.equal(-1), 0.into()),
        (sequence.equal(1).select(1, &sequence), sequence.clone()),
        ((&row * 768 + &column).floor_divide(768), row.clone()),
        ((&row * 768 + &column).remainder(768), column.clone()),
        (column.floor_divide(64).floor_divide(12), 0.into()),
        ((index(2, 192) * 4 + index(3, 4)).floor_divide(64), index(2, 192).floor_divide(16)),
        (Size::flatten(&row.unflatten(&shape), &shape), row.clone()),
        (row.remainder(&sequence).less(&sequence), 1.into()),
        (row.remainder(&sequence).less(0), 0.into()),
    ];
    for (found, expected) in cases {
        assert_eq!(found, expected);
    }
}

/// Builds random expressions beside their values, so that any unsound rule shows.
#[test]
fn simplifying_keeps_values() {
    let mut state = 1u64;
    let mut below = |limit: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % limit
    };
    for _ in 0..1500 {
        let dimensions = [below(6) as i64 + 1, below(6) as i64 + 1];
        let indices = [below(dimensions[0] as usize) as i64, below(4) as i64];
        let signed = below(9) as i64 - 4;
        let [first, second, _] = symbols();
        let mut pool = vec![
            (index(0, &first), indices[0]),
            (index(1, 4), indices[1]),
            (first, dimensions[0]),
            (second, dimensions[1]),
            (Symbol::Variable { id: 0, signed: true }.into(), signed),
        ];
        pool.extend([-1, 2, 4, 8].map(|value: i64| (value.into(), value)));
        for _ in 0..10 {
            let [(a, x), (b, y), (c, z)] = [0; 3].map(|_| pool[below(pool.len())].clone());
            let floor = || (x as f64 / y as f64).floor() as i64;
            pool.push(match below(10) {
                0 => (a + b, x + y),
                1 => (a - b, x - y),
                2 => (a * b, x * y),
                3 if y != 0 => (a.floor_divide(b), floor()),
                4 if y != 0 => (a.remainder(b), x - floor() * y),
                5 => (a.minimum(b), x.min(y)),
                6 => (a.maximum(b), x.max(y)),
                7 => (a.less(b), (x < y).into()),
                8 => (a.equal(b), (x == y).into()),
                _ => (a.select(b, c), if x != 0 { y } else { z }),
            });
        }
        fn evaluate(size: &Size, leaf: &dyn Fn(&AtomKind) -> Option<i64>) -> Size {
            size.map_atoms(|atom| match leaf(atom.kind()) {
                Some(value) => value.into(),
                None => atom.map_operands(|operand| evaluate(operand, leaf)),
            })
        }
        let leaf = |kind: &AtomKind| match kind {
            AtomKind::Symbol(Symbol::Input(id)) => Some(dimensions[*id as usize]),
            AtomKind::Symbol(_) => Some(signed),
            AtomKind::Index(index) => Some(indices[index.id() as usize]),
            _ => None,
        };
        for (size, expected) in pool {
            assert_eq!(evaluate(&size, &leaf).as_constant(), Some(expected), "{size}");
            assert!(expected >= 0 || !size.is_nonnegative(), "{size} is {expected}");
        }
    }
}

#[test]
fn a_negative_divisor_feels_the_remainder() {
    let [first, second, _] = symbols();
    let quotient = (&first * 2 + 1).floor_divide(&second * -2);
    assert_ne!(quotient, first.floor_divide(-&second));
}

#[test]
fn repeated_squaring_stays_small() {
    let [first, second, _] = symbols();
    for start in [first.clone(), first + second + 1] {
        let size = (0..100).fold(start, |size, _| &size * &size);
        assert!(size.terms().len() <= 256 && size.to_string().len() < 100_000);
        assert_eq!(size.equal(&size), 1.into());
    }
}
