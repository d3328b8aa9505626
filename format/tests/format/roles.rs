//! The section that says what tensors stand for.

use crate::sample::{self, join, split};
use migx_format::*;

#[test]
fn roles_need_version_2() {
    assert_eq!(Contents::read(&sample::bundle()).unwrap().roles, [Roles::default()]);
    let contents = Contents::read(&sample::with_roles(|_| {}).unwrap()).unwrap();
    assert_eq!((contents.version, contents.roles[0].input(2).part), (2, Part::Shapes));
    assert!(contents.roles[0].input(99).is_plain());
}

#[test]
fn a_role_must_suit_its_tensor_and_its_neighbours() {
    type Edit = fn(&mut Roles);
    let edits: &[Edit] = &[
        |roles| roles.inputs.push(Role::default()),
        |roles| roles.inputs[0].is_text = true,
        |roles| roles.inputs[0].part = Part::Presence,
        |roles| roles.inputs[1].is_text = false,
        |roles| roles.inputs[1].labels = Some(Labels::Integers(vec![1])),
        |roles| roles.inputs[2].part = Part::Keys,
        |roles| roles.inputs[2].is_text = true,
        |roles| roles.inputs[3].part = Part::Shapes,
        |roles| roles.outputs[0].labels = Some(Labels::Strings(Vec::new())),
    ];
    for (number, edit) in edits.iter().enumerate() {
        let error = sample::with_roles(edit).expect_err(&format!("edit {number}"));
        assert!(error.to_string().contains("a role does not suit"), "{error}");
    }
    let mut sections = split(&sample::with_roles(|_| {}).unwrap());
    sections[6].2 = vec![0];
    let error = Contents::read(&join(&sections)).unwrap_err();
    assert!(error.to_string().contains("one list of roles for each"), "{error}");
}
