//! The section of version 2.

use crate::sample::{self, join, split};
use migx_format::*;

#[test]
fn only_a_bundle_with_a_state_has_version_2() {
    let plain = Contents::read(&sample::bundle()).unwrap();
    assert_eq!((plain.version, plain.sections.len()), (1, 6));
    assert_eq!(plain.states, [StateLayout::default()]);
    let stateful = Contents::read(&sample::with_state(|_| {}).unwrap()).unwrap();
    assert_eq!((stateful.version, stateful.states[0].capacity), (2, Some(2)));
}

#[test]
fn each_broken_rule_is_named() {
    type Edit = fn(&mut StateLayout);
    let cases: &[(Edit, &str)] = &[
        (|s| s.tensors = vec![s.tensors[0].clone(); 3], "too many tensors"),
        (|s| s.tensors.clear(), "without tensors"),
        (|s| s.lengths.push(3), "symbol 3 is undefined"),
        (|s| s.capacity = Some(0), "appears in an input"),
        (|s| s.capacity = None, "appears in no input"),
        (|s| s.tensors[0].first_shape.clear(), "type or rank"),
        (|s| s.tensors[0].first_shape[0] = Dimension::Symbol(1), "unknown size"),
        (|s| s.tensors[0].row_axis = Some(2), "axis 2 is undefined"),
        (|s| s.tensors[0].row_axis = Some(1), "rows are its length"),
        (|s| s.tensors[0].length_axis = None, "cannot stay in place"),
    ];
    for (edit, expected) in cases {
        let message = sample::with_state(edit).expect_err(expected).to_string();
        assert!(message.contains(expected), "expected {expected:?} in {message:?}");
    }
    let mut sections = split(&sample::with_state(|_| {}).unwrap());
    sections[6].2 = vec![0];
    assert!(
        Contents::read(&join(&sections)).unwrap_err().to_string().contains("one state for each")
    );
}
