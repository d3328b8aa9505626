//! Random operators: their distributions, and which numbers a seed, a run and a node get.
//!
//! The seeds are fixed, so no test fails by chance. Each bound would hold for 999 seeds in 1,000.

use super::*;
use migx_loader::{Bundle, Options, Session, TensorView};
use std::collections::HashSet;

const COUNT: usize = 200_000;
const NOTHING: [Tensor; 0] = [];

fn draw<'a>(model: &'a Model, operator: &str, count: usize) -> Node<'a> {
    model.node(operator, []).with("shape", [count])
}

/// The outputs of each run, as numbers.
fn runs(built: &Built, sets: &[impl AsRef<[Tensor]>], flags: &[&str]) -> Vec<Vec<Vec<f64>>> {
    let outputs = built.try_run(sets, flags).succeeds().outputs;
    outputs.iter().map(|run| run.iter().map(Tensor::values).collect()).collect()
}

/// The test of Kolmogorov and Smirnov.
#[track_caller]
fn assert_distributed(samples: &[f64], cumulative: impl Fn(f64) -> f64) {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let count = sorted.len() as f64;
    let gap = |(rank, &sample): (usize, &f64)| (cumulative(sample) - rank as f64 / count).abs();
    let largest = sorted.iter().enumerate().map(gap).fold(0.0, f64::max);
    assert!(largest * count.sqrt() < 1.95, "the distribution is off by {largest}");
}

#[track_caller]
fn assert_share(samples: &[f64], chance: f64, is_hit: impl Fn(f64) -> bool) {
    let hits = samples.iter().filter(|&&sample| is_hit(sample)).count() as f64;
    let expected = chance * samples.len() as f64;
    let deviation = (expected * (1.0 - chance)).sqrt();
    assert!((hits - expected).abs() <= 3.3 * deviation, "{hits} hits, expected {expected}");
}

/// For two lists that are uniform in [0, 1). The sum of independent ones is so too, modulo 1.
#[track_caller]
fn assert_independent(first: &[f64], second: &[f64]) {
    for sign in [1.0, -1.0] {
        let sums = first.iter().zip(second).map(|(x, y)| (1.0 + x + sign * y).fract());
        assert_distributed(&Vec::from_iter(sums), |x| x);
    }
}

/// By Simpson's rule.
fn normal_cumulative(x: f64) -> f64 {
    let density = |step: f64| (-0.5 * (x * step / 32.0).powi(2)).exp();
    let piece = |step: f64| density(step) + 4.0 * density(step + 0.5) + density(step + 1.0);
    0.5 + (0..32).map(f64::from).map(piece).sum::<f64>() * x / 192.0 / std::f64::consts::TAU.sqrt()
}

#[test]
fn uniform_and_normal_numbers_have_their_distributions() {
    let model = Model::new(22);
    model.output(draw(&model, "RandomUniform", COUNT).with("low", -3.0).with("high", 5.0).output());
    model.output(draw(&model, "RandomNormal", COUNT).with("mean", 1.0).with("scale", 2.0).output());
    model.output(draw(&model, "RandomNormal", COUNT).with("dtype", F64).output());
    model.output(draw(&model, "RandomUniform", COUNT).with("dtype", BF16).output());
    let [uniform, shifted, normal, coarse] = &runs(&model.build(&[]), &[NOTHING], &[])[0][..]
    else {
        panic!("four outputs")
    };
    assert_distributed(uniform, |x| (x + 3.0) / 8.0);
    assert_distributed(shifted, |x| normal_cumulative((x - 1.0) / 2.0));
    assert_distributed(normal, normal_cumulative);
    assert_share(normal, 0.000_465, |x| x.abs() > 3.5);
    assert!(coarse.iter().all(|x| (0.0..1.0).contains(x)), "rounding reached the upper end");
    assert_share(coarse, 0.5, |x| x < 0.5);
}

#[test]
fn neighbours_nodes_runs_and_seeds_are_independent() {
    let model = Model::new(22);
    let x = model.input("x", F32, "rows,100");
    // Two equal nodes with one input, which any other operator would have merged.
    model.output(model.op("RandomUniformLike", [x]));
    model.output(model.op("RandomUniformLike", [x]));
    let built = model.build(&[]);
    let zeros = [Tensor::filled(F32, &[500, 100], 0.0)];
    let first = runs(&built, &[&zeros, &zeros], &["--seed", "1"]);
    let second = runs(&built, &[&zeros], &["--seed", "2"]);
    let drawn = &first[0][0];
    for other in [&drawn[1..], &drawn[100..], &first[0][1], &first[1][0], &second[0][0]] {
        assert_independent(drawn, other);
    }
    assert_independent(&first[1][0], &second[0][0]);
}

#[test]
fn bernoulli_multinomial_and_dropout_have_their_chances() {
    let model = Model::new(22);
    let chances = [0.0, 0.01, 0.7, 1.0];
    let rows = Tensor::from_fn(F32, &[4, COUNT], |position| chances[position / COUNT]);
    model.output(model.node("Bernoulli", [model.constant(rows)]).with("dtype", Bool).output());
    let shares = [0.0, 0.5, 0.125, 0.0, 0.375, 0.0];
    let logits = Tensor::from_fn(F32, &[1, 6], |class| f64::ln(shares[class]) + 200.0);
    let classes = model.node("Multinomial", [model.constant(logits)]).with("sample_size", COUNT);
    model.output(classes.output());
    let ones = model.constant(Tensor::filled(F32, &[COUNT], 1.0));
    let dropout = model.node("Dropout", [ones, model.float(0.75), model.input("train", Bool, "")]);
    dropout.outputs::<2>().into_iter().for_each(|value| model.output(value));

    let modes = [true, false].map(|trains| [Tensor::new(&[], &[trains])]);
    let outputs = runs(&model.build(&[]), &modes, &[]);
    let [flips, classes, dropped, mask] = &outputs[0][..] else { panic!("four outputs") };
    for (row, chance) in flips.chunks(COUNT).zip(chances) {
        assert_share(row, chance, |x| x == 1.0);
    }
    for (class, share) in (0..).zip(shares) {
        assert_share(classes, share, |x| x == f64::from(class));
    }
    assert_share(mask, 0.25, |x| x == 1.0);
    assert!(dropped.iter().zip(mask).all(|(x, is_kept)| *x == 4.0 * is_kept));
    assert!(outputs[1][2..].concat().iter().all(|&x| x == 1.0), "inference dropped something");
}

#[test]
fn each_round_of_each_loop_and_each_call_draws_anew() {
    let model = Model::new(22);
    let times = model.input("times", I64, "");
    let repeated = |outer: &Model, fill: &dyn Fn(&Model) -> Value| {
        let body = outer.subgraph();
        body.input("round", I64, "");
        body.output(body.op("Identity", [body.input("goes_on", Bool, "")]));
        body.output(fill(&body));
        outer.node("Loop", [times, Value::ABSENT]).with("body", body).output()
    };
    let seeded = |body: &Model| draw(body, "RandomUniform", 2).with("seed", 1.0).output();
    model.output(repeated(&model, &|body| repeated(body, &seeded)));
    let x = model.constant(floats(&[0.0; 9]));
    model.output(model.op("local.Noise", [x]));
    model.output(model.op("local.Noise", [x]));
    let mut proto = model.proto();
    proto.functions.push(control::function("Noise", &[("RandomNormalLike", "a", "b")]));
    let folder = Folder::new();
    save(&proto, &folder.join("model.onnx"));
    let outputs = run_file(&folder.join("model.onnx"), &[Tensor::i64(&[], &[3])], &[]).ok();
    let numbers = outputs.iter().flatten().flat_map(Tensor::values).map(f64::to_bits);
    assert_eq!(HashSet::<u64>::from_iter(numbers).len(), 3 * 3 * 2 + 9 + 9);
}

/// One of each operator, in several types.
fn sampler() -> Model {
    let model = Model::new(22);
    let x = model.input("x", F32, "rows,300");
    model.output(model.op("RandomNormalLike", [x]));
    model.output(model.node("RandomUniformLike", [x]).with("dtype", F16).output());
    model.output(model.op("Bernoulli", [x]));
    model.output(model.node("Multinomial", [x]).with("sample_size", 5).output());
    model
}

#[test]
fn a_seed_gives_the_same_bits_on_every_device() {
    let model = sampler();
    let sets = [40, 40, 40, 0, 3].map(|rows| [Tensor::random(F32, &[rows, 300], 1)]);
    let expected = model.interpret(&sets);
    let cpus = [0, 1].map(|turn| Device::cpu().one_level(turn));
    let gpus = ["sm_90", "gfx942"].into_iter().filter_map(Device::gpu);
    for device in cpus.into_iter().chain(gpus) {
        let built = model.build_for(&device, &[]);
        for flags in
            [["--threads", "1", "--graphs", "false"], ["--threads", "3", "--graphs", "true"]]
        {
            assert!(built.try_run(&sets, &flags).succeeds().outputs == expected, "on {device}");
        }
    }
}

#[test]
fn the_series_of_a_seed_never_changes() {
    let model = Model::new(22);
    model.output(draw(&model, "RandomUniform", 2).with("dtype", F64).with("seed", 5.0).output());
    let expected = [
        [[0.181_442_898_167_343_05, 0.575_455_728_620_770_9]],
        [[0.478_633_838_439_175_3, 0.949_402_887_850_548_9]],
    ];
    assert_eq!(runs(&model.build(&[]), &[NOTHING, NOTHING], &["--seed", "7"]), expected);
}

#[test]
fn without_a_seed_only_nodes_that_have_their_own_repeat() {
    let model = Model::new(22);
    let state = model.input("state", F32, "4");
    model.output(draw(&model, "RandomNormal", 4).with("seed", 3.0).output());
    model.output(state);
    model.named_output("stateN", model.op("Add", [state, model.op("RandomNormalLike", [state])]));
    let built = model.build(&["--state", "state=stateN"]);
    let bundle = Bundle::open(&built.bundle).unwrap();
    let second_run = |seed: Option<u64>| -> Vec<Vec<u8>> {
        let mut options = Options::default();
        options.seed = seed;
        // SAFETY: the test built the bundle.
        let session = unsafe { Session::new(&bundle, &options) }.unwrap();
        let mut state = session.new_state().unwrap();
        let inputs: [TensorView; 0] = [];
        session.run_with_state(&inputs, &mut state).unwrap();
        // Contexts share the session's series.
        let outputs = session.context().unwrap().with_state(&mut state).run(&inputs).unwrap();
        outputs.iter().map(|output| output.to_bytes().unwrap()).collect()
    };
    if built.device.enter() {
        let [first, second] = [None, None].map(second_run);
        assert!(first[0] == second[0] && first[1] != second[1]);
        assert_eq!(second_run(Some(7)), second_run(Some(7)));
        assert_ne!(second_run(Some(7))[0], first[0]);
    }
}

#[test]
fn verify_draws_as_the_bundle_does() {
    let built = sampler().build(&[]);
    let data = built.folder.join("data");
    let inputs = [Tensor::random(F32, &[2, 300], 1)];
    save_inputs(&data, &inputs);
    let verify = |seed: &str, runs: usize| {
        let mut command = built.command("verify");
        (0..runs).for_each(|_| _ = command.arg("--data").arg(&data));
        command.args(["--seed", seed, "--finish", "never"]).outcome()
    };
    verify("18446744073709551615", 2).succeeds();
    save_tensors(&data, "output", &built.try_run(&[inputs], &["--seed", "5"]).outputs[0]);
    verify("5", 1).succeeds();
    verify("6", 1).fails_with(&["draws random numbers", "the same --seed"]);
}

#[test]
fn only_a_bundle_that_draws_needs_a_later_loader() {
    for (operator, version) in [("Shape", 1), ("Neg", 2)] {
        let model = Model::new(22);
        model.output(model.op(operator, [draw(&model, "RandomNormal", 4).output()]));
        let bytes = std::fs::read(&model.build(&[]).bundle).unwrap();
        assert_eq!(migx_format::Contents::read(&bytes).unwrap().version, version);
    }
}

#[test]
fn wrong_types_and_ratios_are_refused() {
    let model = Model::new(22);
    let x = model.input("x", F32, "2,3");
    model.output(model.op("RandomNormalLike", [model.input("counts", I32, "2")]));
    model.output(model.node("Multinomial", [x]).with("dtype", F32).output());
    let trains = model.constant(Tensor::new(&[], &[true]));
    model.output(model.op("Dropout", [x, model.float(1.0), trains]));
    model.try_build(&[]).fails_with(&["its type is int32", "int32 or int64", "below 1, but is 1"]);
}
