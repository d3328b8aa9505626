//! Trees and other converted models, where ONNX Runtime cannot serve as the judge.

use super::*;
use migx_tests::Node;

/// One test of the second feature, which gives 1 if it is at most `threshold`, and else 2.
fn stump(model: &Model, rows: Value, threshold: f64) -> Node<'_> {
    let node = model.node("ai.onnx.ml.TreeEnsembleRegressor", [rows]);
    node.with("n_targets", 1)
        .with("nodes_treeids", [0, 0, 0])
        .with("nodes_nodeids", [0, 1, 2])
        .with("nodes_modes", ["BRANCH_LEQ", "LEAF", "LEAF"])
        .with("nodes_featureids", [1, 0, 0])
        .with("nodes_values", [threshold, 0.0, 0.0])
        .with("nodes_truenodeids", [1, 0, 0])
        .with("nodes_falsenodeids", [2, 0, 0])
        .with("target_treeids", [0, 0])
        .with("target_nodeids", [1, 2])
        .with("target_ids", [0, 0])
        .with("target_weights", [1.0, 2.0])
}

#[test]
fn narrow_builds_compare_every_bit_of_a_computed_feature() {
    let model = Model::new(18);
    let threshold = 1000.1f32;
    let identity = Tensor::from_fn(F32, &[8, 8], |at| f64::from(at % 9 == 0));
    let rows = model.op("MatMul", [model.input("x", F32, "3,8"), model.constant(identity)]);
    model.output(stump(&model, rows, threshold.into()).output());
    let features = [threshold.next_down(), threshold, threshold.next_up()];
    let input = Tensor::from_fn(F32, &[3, 8], |at| features[at / 8].into());
    for device in [Some(Device::cpu().one_level(0)), Device::gpu("gfx942")].into_iter().flatten() {
        for flag in ["--fp16", "--bf16"] {
            let built = model.build_for(&device, &[flag]);
            built.expect(std::slice::from_ref(&input), &[Tensor::f32(&[3, 1], &[1.0, 1.0, 2.0])]);
        }
    }
}

/// Each tree is a chain of `tests` splits, which the rows leave at all depths.
fn chains(model: &Model, rows: Value, tests: i64) {
    const TREES: i64 = 11;
    let size = 2 * tests + 1;
    let of_nodes = |entry: &dyn Fn(i64, i64) -> i64| {
        Vec::from_iter((0..TREES * size).map(|node| entry(node / size, node % size)))
    };
    let numbers = |range, seed| Tensor::uniform(F32, &[(TREES * size) as usize], range, seed);
    let node = model.node("ai.onnx.ml.TreeEnsembleRegressor", [rows]).with("n_targets", 2);
    let node = node
        .with("nodes_treeids", of_nodes(&|tree, _| tree))
        .with("nodes_nodeids", of_nodes(&|_, node| node))
        .with("nodes_featureids", of_nodes(&|tree, node| (tree + node) % 40))
        .with("nodes_values_as_tensor", numbers(0.8..1.0, 1))
        .with("nodes_truenodeids", of_nodes(&|_, node| node + 1))
        .with("nodes_falsenodeids", of_nodes(&|_, node| node + tests + 1))
        .with("target_treeids", of_nodes(&|tree, _| tree))
        .with("target_nodeids", of_nodes(&|_, node| node))
        .with("target_ids", of_nodes(&|_, node| node % 2))
        .with("target_weights_as_tensor", numbers(-1.0..1.0, 2));
    model.output(node.with("nodes_modes", [""]).output());
    model.edit(|graph| {
        let mode = |node| Vec::from(if node % size < tests { "BRANCH_LEQ" } else { "LEAF" });
        let modes = graph.node[0].attribute.last_mut().unwrap();
        modes.strings = (0..TREES * size).map(mode).collect();
    });
}

#[test]
fn a_row_gets_the_same_bits_in_any_batch() {
    // The outcomes of these trees fill words of 32 bits and of 64, or just fail to.
    for (tests, is_swept) in [(32, true), (33, true), (64, true), (65, false)] {
        let model = Model::new(18);
        chains(&model, model.input("x", F32, "rows,40"), tests);
        let device = Device::cpu().one_level(0);
        let schedule = model.dump_for(&device, &[]).schedule();
        assert_eq!(schedule.contains(", 40, 64]"), is_swept, "{schedule}");

        // Of two copies of 50 rows, only the first and a part of the second lie in a block.
        let rows = Tensor::uniform(F32, &[50, 40], -1.0..1.0, 3).values();
        let twice = Tensor::from_fn(F32, &[100, 40], |at| rows[at % rows.len()]);
        let scores = model.build_for(&device, &[]).run(&[twice])[0].values();
        assert_eq!(scores[..100], scores[100..]);
        assert_ne!(scores[..2], scores[2..4]);
    }
}

#[test]
fn broken_trees_are_refused() {
    let cases: [(&str, &[i64], &str); 6] = [
        ("nodes_truenodeids", &[0, 0, 0], "a tree has a cycle"),
        ("nodes_falsenodeids", &[5, 0, 0], "the tree 0 has no node 5"),
        ("nodes_nodeids", &[0, 1, 1], "the same id"),
        ("nodes_featureids", &[2, 0, 0], "the trees read 3 features, but the input has 2"),
        ("nodes_treeids", &[0], "nodes_treeids must have 3 entries"),
        ("target_ids", &[0, 1], "target_ids holds 1"),
    ];
    for (name, list, reason) in cases {
        let model = Model::new(18);
        model.output(stump(&model, model.input("x", F32, "rows,2"), 0.0).output());
        model.edit(|graph| {
            let attribute = graph.node[0].attribute.iter_mut().find(|it| it.name == name);
            attribute.unwrap().ints = list.to_vec();
        });
        model.try_build(&[]).fails_with(&["invalid", reason]);
    }
}

#[test]
fn erfc_is_one_less_the_error_function() {
    let expected = [1.995_322_3, 1.0, 0.479_500_12, 0.004_677_735];
    single(15, "Erfc", F32, "4", &[])
        .expect(&[floats(&[-2.0, 0.0, 0.5, 2.0])], &[floats(&expected)]);
}
