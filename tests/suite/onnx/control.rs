//! Branches, loops and functions.

use super::*;
use onnx_protobuf::{AttributeProto, FunctionProto, NodeProto};

pub fn truth(value: bool) -> Tensor {
    Tensor::new(&[], &[value])
}

pub fn branches(model: &Model, condition: Value, each: impl Fn(&Model, bool) -> Value) -> Value {
    let [then, otherwise] = [true, false].map(|is_taken| {
        let branch = model.subgraph();
        branch.output(each(&branch, is_taken));
        branch
    });
    model.node("If", [condition]).with("then_branch", then).with("else_branch", otherwise).output()
}

#[test]
fn branches_may_differ_in_size_and_one_may_be_unable_to_run() {
    let model = Model::new(18);
    let (x, condition) = (model.input("x", F32, "n"), model.input("condition", Bool, ""));
    model.output(branches(&model, condition, |branch, is_taken| match is_taken {
        true => branch.op("Reshape", [x, branch.ints(&[3])]),
        false => branch.node("Concat", [x, x]).with("axis", 0).output(),
    }));
    let built = model.build(&[]);
    built.expect(&[floats(&[1.0, 2.0]), truth(false)], &[floats(&[1.0, 2.0, 1.0, 2.0])]);
    built.expect(&[floats(&[1.0, 2.0, 3.0]), truth(true)], &[floats(&[1.0, 2.0, 3.0])]);
    built.try_run(&[[floats(&[1.0]), truth(true)]], &[]).outcome.fails_with(&["1 and 3"]);
}

#[test]
fn a_branch_that_does_not_fit_fixed_shapes_fails_only_when_it_is_taken() {
    let misfits: [fn(&Model, Value) -> Value; 3] = [
        |branch, _| branch.op("Gather", [branch.weight(&[2]), branch.ints(&[5])]),
        |branch, x| branch.op("MatMul", [x, branch.weight(&[2, 1])]),
        |branch, x| branch.op("Pad", [x, branch.ints(&[-3, -3])]),
    ];
    for (misfit, side) in misfits.into_iter().zip([false, true, false]) {
        let model = Model::new(18);
        let (x, condition) = (model.input("x", F32, "3"), model.input("condition", Bool, ""));
        model.output(branches(&model, condition, |branch, is_taken| match is_taken == side {
            true => misfit(branch, x),
            false => branch.op("Neg", [x]),
        }));
        let (built, x) = (model.build(&[]), floats(&[1.0, 2.0, 3.0]));
        built.expect(&[x.clone(), truth(!side)], &[floats(&[-1.0, -2.0, -3.0])]);
        built.try_run(&[[x, truth(side)]], &[]).outcome.fails_with(&["the branch that was taken"]);
    }

    let model = Model::new(18);
    let (x, condition) = (model.input("x", F32, "3"), model.input("condition", Bool, ""));
    model.output(branches(&model, condition, |branch, _| misfits[1](branch, x)));
    model.try_build(&[]).fails_with(&["invalid", "inner dimensions"]);
}

#[test]
fn an_input_of_the_other_branch_may_be_a_stand_in_of_any_length() {
    let model = Model::new(18);
    let [cache, fresh, mask] =
        ["cache", "fresh", "mask"].map(|name| model.input(name, F32, "batch,length"));
    let uses_cache = model.input("uses_cache", Bool, "");
    model.output(branches(&model, uses_cache, |branch, is_taken| {
        branch.op("Add", [if is_taken { cache } else { fresh }, mask])
    }));
    let built = model.build(&[]);
    let inputs = |cache: [usize; 2], fresh: [usize; 2], uses_cache| {
        let mask = Tensor::filled(F32, &[2, 3], 10.0);
        [
            Tensor::filled(F32, &cache, 1.0),
            Tensor::filled(F32, &fresh, 2.0),
            mask,
            truth(uses_cache),
        ]
    };
    let sums = |value| [Tensor::filled(F32, &[2, 3], value)];
    built.expect(&inputs([2, 0], [2, 3], false), &sums(12.0));
    built.expect(&inputs([2, 1], [2, 3], false), &sums(12.0));
    built.expect(&inputs([2, 3], [2, 0], true), &sums(11.0));
    built.try_run(&[inputs([2, 2], [2, 3], true)], &[]).outcome.fails_with(&["broadcast"]);
    let other_batch = built.try_run(&[inputs([5, 0], [2, 3], false)], &[]);
    other_batch.outcome.fails_with(&["disagree", "batch"]);

    let bounded = model.build(&["--dim", "length=2..3"]);
    bounded.expect(&inputs([2, 0], [2, 3], false), &sums(12.0));
    bounded.try_run(&[inputs([2, 4], [2, 3], false)], &[]).outcome.fails_with(&["cache[1]"]);
    let fixed = model.build(&["--dim", "length=3"]);
    fixed.try_run(&[inputs([2, 1], [2, 3], false)], &[]).outcome.fails_with(&["cache"]);
}

#[test]
fn a_condition_that_decides_a_rank_must_be_frozen_unless_it_is_a_squeeze() {
    let squeezing = |model: &Model, x, condition| {
        model.output(branches(model, condition, |branch, is_taken| match is_taken {
            true => branch.op("Squeeze", [x, branch.ints(&[0])]),
            false => branch.op("Identity", [x]),
        }));
    };
    let model = Model::new(18);
    squeezing(&model, model.input("x", F32, "n"), model.input("condition", Bool, ""));
    model.try_build(&[]).fails_with(&["unsupported", "--freeze condition="]);

    let model = Model::new(18);
    let x = model.input("x", F32, "n");
    squeezing(&model, x, model.op("Equal", [model.op("Shape", [x]), model.ints(&[1])]));
    let built = model.build(&[]);
    built.expect(&[floats(&[5.0])], &[Tensor::f32(&[], &[5.0])]);
    built.try_run(&[[floats(&[5.0, 6.0])]], &[]).outcome.fails_with(&["decides a rank"]);
}

#[test]
fn a_loop_stacks_its_outputs_however_it_ends() {
    for stops_early in [false, true] {
        let model = Model::new(18);
        let (limit, x) = (model.input("limit", I64, ""), model.input("x", F32, "1"));
        let body = model.subgraph();
        body.input("step", I64, "");
        let (goes_on, value) = (body.input("goes_on", Bool, ""), body.input("value", F32, "1"));
        let doubled = body.op("Add", [value, value]);
        body.output(if stops_early {
            body.op("Less", [doubled, body.float(1000.0)])
        } else {
            goes_on
        });
        body.output(doubled);
        body.output(value);
        let node = model.node("Loop", [limit, model.constant(truth(true)), x]).with("body", body);
        node.outputs::<2>().into_iter().for_each(|value| model.output(value));
        let built = model.build(&[]);
        for limit in [-1, 0, 1, 30] {
            let count = limit.clamp(0, if stops_early { 10 } else { 30 }) as usize;
            let powers = Tensor::from_fn(F32, &[count, 1], |step| f64::from(1 << step));
            built.expect(
                &[Tensor::i64(&[], &[limit]), floats(&[1.0])],
                &[floats(&[(1 << count) as f32]), powers],
            );
        }
    }
}

pub fn function(name: &str, nodes: &[(&str, &str, &str)]) -> FunctionProto {
    let nodes = nodes.iter().map(|(operator, input, output)| {
        let (domain, operator) = operator.split_once('.').unwrap_or(("", operator));
        let (input, output) = (vec![input.to_string()], vec![output.to_string()]);
        NodeProto {
            domain: domain.into(),
            op_type: operator.into(),
            input,
            output,
            ..Default::default()
        }
    });
    let (input, output) = (vec!["a".into()], vec!["b".into()]);
    FunctionProto {
        name: name.into(),
        domain: "local".into(),
        input,
        output,
        node: nodes.collect(),
        ..Default::default()
    }
}

#[test]
fn functions_take_attributes_defaults_and_other_functions() {
    let model = Model::new(18);
    let x = model.input("a", F32, "2");
    model.output(model.node("local.Leak", [x]).with("slope", 0.5).output());
    model.output(model.op("local.Twice", [x]));
    let mut leak = function("Leak", &[("LeakyRelu", "a", "b")]);
    let (name, ref_attr_name) = ("alpha".into(), "slope".into());
    leak.node[0].attribute.push(AttributeProto { name, ref_attr_name, ..Default::default() });
    leak.attribute_proto.push(AttributeProto {
        name: "slope".into(),
        f: 0.25,
        ..Default::default()
    });
    let mut proto = model.proto();
    proto.functions =
        vec![function("Twice", &[("local.Leak", "c", "b"), ("local.Leak", "a", "c")]), leak];

    let folder = Folder::new();
    save(&proto, &folder.join("model.onnx"));
    let outputs = run_file(&folder.join("model.onnx"), &[floats(&[-16.0, 3.0])], &[]);
    assert_eq!(outputs.ok(), Some(vec![floats(&[-8.0, 3.0]), floats(&[-1.0, 3.0])]));
}

#[test]
fn a_loop_may_end_when_a_value_of_a_fixed_shape_has_grown_enough() {
    let model = Model::new(18);
    let (x, body) = (model.input("x", F32, "1"), model.subgraph());
    body.input("step", I64, "");
    body.input("goes_on", Bool, "");
    let longer = body.node("Concat", [body.input("value", F32, "n"), x]).with("axis", 0).output();
    body.output(body.op("Less", [body.op("Shape", [longer]), body.ints(&[5])]));
    body.output(longer);
    let node = model.node("Loop", [Value::ABSENT, model.constant(truth(true)), x]);
    model.output(node.with("body", body).output());
    model.expect(&[floats(&[2.0])], &[floats(&[2.0; 5])]);
}

#[test]
fn a_loop_that_never_runs_does_not_mind_what_its_body_would_give() {
    let model = Model::new(18);
    let (limit, x) = (model.input("limit", I64, ""), model.input("x", F32, "n"));
    let body = model.subgraph();
    body.input("step", I64, "");
    body.output(body.input("goes_on", Bool, ""));
    body.output(body.op("Pad", [x, body.ints(&[-2, -2])]));
    model.output(model.node("Loop", [limit, Value::ABSENT]).with("body", body).output());
    let built = model.build(&[]);
    for (limit, length, shape) in [(0, 3, [0, 0]), (2, 6, [2, 2])] {
        let inputs = [Tensor::i64(&[], &[limit]), Tensor::filled(F32, &[length], 1.0)];
        built.expect(&inputs, &[Tensor::filled(F32, &shape, 1.0)]);
    }
}
