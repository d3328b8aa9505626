//! Ranks and lengths that only a run decides. `tests/conformance/cases_shapes.py` has the models
//! that ONNX Runtime can judge.

use super::control::{branches, function, truth};
use super::*;

#[test]
fn a_declared_rank_chooses_what_a_squeeze_gives() {
    let model = Model::new(18);
    model.typed_output(model.op("Squeeze", [model.input("x", F32, "n,2")]), F32, "2");
    let built = model.build(&[]);
    built.expect(&[Tensor::f32(&[1, 2], &[5.0, 6.0])], &[floats(&[5.0, 6.0])]);
    let two_rows = [Tensor::filled(F32, &[2, 2], 1.0)];
    built.try_run(&[two_rows], &[]).outcome.fails_with(&["Squeeze without axes decides a rank"]);
}

#[test]
fn a_declared_rank_is_the_length_of_a_shape() {
    let model = Model::new(18);
    let inputs = [model.input("x", F32, "n"), model.input("shape", I64, "rank")];
    model.typed_output(model.op("Reshape", inputs), F32, "rows,columns");
    let built = model.build(&[]);
    let x = floats(&[5.0, 6.0]);
    built.expect(&[x.clone(), integers(&[-1, 1])], &[Tensor::f32(&[2, 1], &[5.0, 6.0])]);
    built.try_run(&[[x, integers(&[2])]], &[]).outcome.fails_with(&["must have 2 elements"]);
}

#[test]
fn the_range_of_a_dimension_decides_a_rank() {
    let model = Model::new(18);
    let x = model.input("x", F32, "n");
    let is_long = model.op("Greater", [model.op("Size", [x]), model.int(3)]);
    model.output(branches(&model, is_long, |branch, is_taken| match is_taken {
        true => branch.op("Unsqueeze", [x, branch.ints(&[0])]),
        false => branch.op("Neg", [x]),
    }));
    model.try_build(&[]).fails_with(&["unsupported", "decides a rank"]);
    model.build(&["--dim", "n=1..3"]).expect(&[floats(&[5.0])], &[floats(&[-5.0])]);
    let long = model.build(&["--dim", "n=4..9"]);
    long.expect(&[floats(&[5.0; 4])], &[Tensor::filled(F32, &[1, 4], 5.0)]);
}

#[test]
fn a_rank_stays_open_past_the_end_of_a_function() {
    let model = Model::new(18);
    let squeezed = model.op("local.Drop", [model.input("x", F32, "n")]);
    model.output(model.op("Size", [model.op("Shape", [squeezed])]));
    let mut proto = model.proto();
    proto.functions = vec![function("Drop", &[("Squeeze", "a", "c"), ("Neg", "c", "b")])];
    let folder = Folder::new();
    save(&proto, &folder.join("model.onnx"));
    for (length, rank) in [(1, 0), (3, 1)] {
        let outputs = run_file(&folder.join("model.onnx"), &[floats(&vec![1.0; length])], &[]);
        assert_eq!(outputs.ok(), Some(vec![Tensor::i64(&[], &[rank])]));
    }
}

#[test]
fn a_branch_with_a_wrong_rank_fails_its_runs_and_one_with_a_wrong_type_the_build() {
    let with_branch = |faulty: fn(&Model, Value) -> Value| {
        let model = Model::new(18);
        let x = model.input("x", F32, "2");
        let condition = model.input("condition", Bool, "");
        model.output(branches(&model, condition, |branch, is_taken| match is_taken {
            true => branch.op("Neg", [x]),
            false => faulty(branch, x),
        }));
        model
    };
    let built = with_branch(|branch, x| branch.op("Trilu", [x])).build(&[]);
    built.expect(&[floats(&[1.0, 2.0]), truth(true)], &[floats(&[-1.0, -2.0])]);
    let taken = built.try_run(&[[floats(&[1.0, 2.0]), truth(false)]], &[]);
    taken.outcome.fails_with(&["2 axes or more", "the branch that was taken"]);

    let wrong_type = with_branch(|branch, x| branch.op("Add", [x, branch.int(1)]));
    wrong_type.try_build(&[]).fails_with(&["invalid", "float32 and int64"]);
    let unknown = with_branch(|branch, x| branch.op("Strange", [x]));
    unknown.try_build(&[]).fails_with(&["Strange", "unsupported"]);
}

/// Were the work to double at each level, these builds would be refused for their size.
#[test]
fn deep_loops_and_many_open_ranks_are_not_imported_exponentially() {
    fn nested(model: &Model, depth: usize, start: Value, x: Value) -> Value {
        if depth == 0 {
            return model.node("Concat", [start, x]).with("axis", 0).output();
        }
        let body = model.subgraph();
        body.input(&format!("step{depth}"), I64, "");
        body.output(body.input(&format!("goes_on{depth}"), Bool, ""));
        let longer = nested(&body, depth - 1, body.input(&format!("value{depth}"), F32, "n"), x);
        body.output(longer);
        body.output(longer);
        let node = model.node("Loop", [model.int(1), Value::ABSENT, start]);
        node.with("body", body).outputs::<2>()[0]
    }
    let model = Model::new(18);
    let x = model.input("x", F32, "n");
    model.output(nested(&model, 20, x, x));
    model.expect(&[floats(&[2.0])], &[floats(&[2.0, 2.0])]);

    let model = Model::new(18);
    let names: Vec<String> = (0..24).map(|number| format!("x{number}")).collect();
    let inputs: Vec<Value> = names.iter().map(|name| model.input(name, F32, name)).collect();
    let squeezed: Vec<Value> = inputs.iter().map(|&x| model.op("Squeeze", [x])).collect();
    squeezed.into_iter().for_each(|value| model.output(value));
    let pairs = vec![floats(&[1.0, 2.0]); names.len()];
    model.expect(&pairs, &pairs);
}

#[test]
fn a_rank_that_never_stops_growing_is_refused() {
    let model = Model::new(18);
    let body = model.subgraph();
    body.input("step", I64, "");
    body.output(body.input("goes_on", Bool, ""));
    body.output(body.op("Unsqueeze", [body.input("value", F32, "1"), body.ints(&[0])]));
    let inputs = [model.int(20), Value::ABSENT, model.input("x", F32, "1")];
    model.output(model.node("Loop", inputs).with("body", body).output());
    model.try_build(&[]).fails_with(&["unsupported", "rank changes"]);
}

#[test]
fn causal_attention_of_several_queries_to_more_new_keys_is_refused() {
    let model = Model::new(18);
    let (query, key) = (model.input("query", F32, "1,2,4"), model.input("key", F32, "1,keys,4"));
    let node = model.node("com.microsoft.MultiHeadAttention", [query, key, key]);
    model.output(node.with("num_heads", 1).with("unidirectional", 1).output());
    model.try_build(&["--dim", "keys=3"]).fails_with(&["unsupported", "more new keys"]);
    let inputs = [2, 3].map(|length| Tensor::filled(F32, &[1, length, 4], 1.0));
    model.build(&[]).try_run(&[inputs], &[]).outcome.fails_with(&["2 queries to 3 new keys"]);
}

#[test]
fn a_rank_that_a_branch_reads_from_data_is_settled_within_it() {
    let model = Model::new(18);
    let x = model.input("x", F32, "n");
    let found = branches(&model, model.input("condition", Bool, ""), |branch, is_taken| {
        let marks = if is_taken { x } else { branch.op("Relu", [x]) };
        branch.op("Squeeze", [branch.op("NonZero", [marks])])
    });
    model.output(model.op("Neg", [found]));
    model.expect(&[floats(&[-1.0, 2.0, 3.0]), truth(false)], &[integers(&[-1, -2])]);
}
