//! Models that cannot be compiled.

use super::control::function;
use super::*;

#[test]
fn one_message_names_every_node_at_fault() {
    let model = Model::new(18);
    let (x, axes) = (model.input("x", F32, "2,3"), model.input("axes", I64, "1"));
    let unknown = model.node("custom.Strange", [x]).named("first").output();
    model
        .output(model.node("ImageDecoder", [model.op("Relu", [unknown])]).named("second").output());
    model.output(model.node("MatMul", [x, x]).named("third").output());
    model.output(model.node("ReduceSum", [x, model.op("Neg", [axes])]).named("fourth").output());
    model.output(model.node("com.microsoft.Gelu", [x]).with("novelty", 1).named("fifth").output());
    let outcome = model.try_build(&[]).fails_with(&[
        "custom.Strange (opset 1): unsupported",
        "ImageDecoder (opset 18): unsupported: it decodes image files",
        "MatMul (opset 18): invalid",
        "--freeze axes=",
        "the attribute \"novelty\"",
    ]);
    let outcome =
        outcome.fails_with(&["\"first\"", "\"second\"", "\"third\"", "\"fourth\"", "\"fifth\""]);
    assert!(
        !outcome.stderr.contains("Relu") && !outcome.stderr.contains("--freeze x"),
        "{outcome}"
    );
}

#[test]
fn broken_graphs_are_refused() {
    single(99, "Relu", F32, "2", &[]).try_build(&[]).fails_with(&["unsupported", "opset 99"]);
    single(18, "Relu", F32, &["1"; 33].join(","), &[])
        .try_build(&[])
        .fails_with(&["unsupported", "33 axes"]);
    let huge = single(18, "Expand", F32, "1", &[integers(&[1 << 40, 1 << 40])]);
    huge.try_build(&[]).fails_with(&["unsupported", "limits"]);

    let edited = |edit: fn(&mut Vec<onnx_protobuf::NodeProto>)| {
        let model = single(18, "Relu", F32, "2", &[]);
        model.edit(|graph| edit(&mut graph.node));
        model.try_build(&[])
    };
    edited(|nodes| nodes[0].input = nodes[0].output.clone()).fails_with(&["invalid", "cycle"]);
    edited(|nodes| nodes[0].input[0] = "nowhere".into()).fails_with(&["invalid", "\"nowhere\""]);
    edited(|nodes| nodes[0].input.clear()).fails_with(&["invalid", "input 0 is missing"]);
    edited(|nodes| nodes.push(nodes[0].clone())).fails_with(&["invalid", "more than one node"]);
}

#[test]
fn small_files_that_stand_for_huge_models_are_refused() {
    let folder = Folder::new();
    let path = folder.join("model.onnx");
    let mut proto = single(18, "local.F0", F32, "2", &[]).proto();
    proto.functions =
        vec![function("F0", &[("local.F1", "a", "b")]), function("F1", &[("local.F0", "a", "b")])];
    save(&proto, &path);
    assert_refused(&path, &["invalid", "calls itself"]);

    let doubling = |level: usize| {
        let inner = format!("local.F{}", level + 1);
        function(&format!("F{level}"), &[(&inner, "a", "c"), (&inner, "c", "b")])
    };
    for (levels, phrase) in [(40, "nodes"), (1000, "nested")] {
        proto.functions = (0..levels).map(doubling).collect();
        save(&proto, &path);
        assert_refused(&path, &["unsupported", phrase]);
    }

    let nested = (0..25).fold(Model::new(18), |inner, _| {
        let outer = Model::new(18);
        outer.output(outer.node("If", [Value::named("x")]).with("then_branch", inner).output());
        outer
    });
    nested.try_build(&[]).fails_with(&["unsupported", "nested graphs"]);

    // Nine million empty opsets.
    std::fs::write(&path, [0x42, 0].repeat(9_000_000)).unwrap();
    assert_refused(&path, &["unsupported", "limit"]);
}
