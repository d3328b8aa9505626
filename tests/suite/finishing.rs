//! Dynamic shapes through the command: modes, caches, listed sizes and missing compilers.

use migx_finish::{Code, Store};
use migx_format::{Argument, Contents, Entry, Expression, SectionKind, Step};
use migx_tests::networks::{transformer, transformer_inputs};
use migx_tests::prelude::*;
use std::fs;
use std::path::Path;

const A: [usize; 3] = [4, 16, 24];
const B: [usize; 3] = [2, 8, 4];
const RANGES: [&str; 6] = ["--dim", "a=2..4", "--dim", "b=8..16", "--dim", "c=4..24"];
const LISTING_A: [&str; 6] = ["--dim", "a=2..4:4", "--dim", "b=8..16:16", "--dim", "c=4..24:24"];

/// The chosen device and, unless that is a GPU, the double of one from each maker.
fn devices() -> Vec<Device> {
    let chips = if Device::chosen().kind() == "cpu" { &["sm_80", "gfx942"][..] } else { &[] };
    let doubles = chips.iter().filter_map(|chip| Device::double(chip));
    [Device::chosen()].into_iter().chain(doubles).collect()
}

/// Relu(x) + y, and a softmax of that, whose sums would show another order of additions.
fn model() -> Model {
    let model = Model::new(18);
    let [x, y] = ["x", "y"].map(|name| model.input(name, F32, "a,b,c"));
    let sum = model.op("Add", [model.op("Relu", [x]), y]);
    model.output(sum);
    model.output(model.op("Softmax", [sum]));
    model
}

fn sets<const COUNT: usize>(shapes: [[usize; 3]; COUNT]) -> [[Tensor; 2]; COUNT] {
    shapes.map(|shape| [1, 2].map(|seed| Tensor::random(F32, &shape, seed)))
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

#[test]
fn every_mode_and_listed_sizes_give_the_same_bits() {
    for device in devices() {
        let sets = sets([A, B, [3, 10, 13], A, A]);
        let built = model().build_for(&device, &RANGES);
        let generic = built.verify(&sets);
        assert_eq!(generic.counter("generic_launches"), generic.counter("launches"));
        assert_eq!(generic.counter("compiled"), [0; 5]);
        for mode in ["lazy", "eager"] {
            let ran = built.try_run(&sets, &["--finish", mode]).succeeds();
            assert_eq!(ran.outputs, generic.outputs, "{mode} on {device}");
        }
        let listed = model().build_for(&device, &LISTING_A).try_run(&sets, &[]).succeeds();
        assert_eq!(listed.outputs, generic.outputs, "listed on {device}");
        let all_listed = listed.counter("generic_launches").into_iter().map(|count| count == 0);
        assert_eq!(all_listed.collect::<Vec<_>>(), [true, false, false, true, true]);
    }
}

#[test]
fn eager_compiles_each_shape_once_and_the_next_process_nothing() {
    for device in devices() {
        let built = model().build_for(&device, &RANGES);
        let cache = built.folder.join("cache");
        let flags = ["--finish", "eager", "--cache-dir", text(&cache)];
        let [first, second] = [(); 2].map(|()| built.try_run(&sets([A, B, A]), &flags).succeeds());
        let compiled = first.counter("compiled");
        assert!(matches!(compiled[..], [(1..), (1..), 0]), "{compiled:?} on {device}");
        assert_eq!(second.counter("compiled"), [0; 3]);
        assert_eq!(second.counter("cache_hits"), compiled);
        assert_eq!(second.counter("generic_launches"), [0; 3]);
        assert_eq!(second.outputs, first.outputs);
    }
}

#[test]
fn sizes_of_zero_and_one_work_in_every_mode() {
    let built = model().build(&[]);
    for mode in ["never", "eager"] {
        built.verify_with(&sets([[1, 1, 1], [0, 3, 2], [2, 0, 1], [2, 3, 0]]), &["--finish", mode]);
    }
}

#[test]
fn a_transformer_is_right_at_fifty_seeded_shapes() {
    let mut random = fastrand::Rng::with_seed(3);
    let sets = [(); 50].map(|()| transformer_inputs(random.usize(1..3), random.usize(1..24)));
    let built = transformer().build(&[]).within(Tolerance::Scaled(1e-4));
    built.verify_with(&sets, &["--finish", "lazy"]);
}

#[test]
fn wrong_sizes_are_named() {
    let built = model().build(&RANGES);
    let outside = built.try_run(&sets([[5, 8, 4]]), &[]).outcome;
    outside.fails_with(&["\"a\" is 5", "input \"x\"", "2..4"]);
    let [[x, _], [_, y]] = sets([[2, 8, 4], [2, 9, 4]]);
    let disagreeing = built.try_run(&[[x, y]], &[]).outcome;
    disagreeing.fails_with(&["\"b\"", "8 in input \"x\"", "9 in input \"y\""]);
}

#[test]
fn without_a_compiler_lazy_warns_once_and_eager_fails() {
    for device in devices() {
        let (built, sets) = (model().build_for(&device, &RANGES), sets([A, A, B, B, A]));
        let run = |mode| {
            let mut command = built.command("run");
            for variable in ["MIGX_CC", "MIGX_NVRTC", "MIGX_HIPRTC", "MIGX_HIP_CLANG"] {
                command.env(variable, built.folder.join("absent"));
            }
            built.run_command(command.args(["--finish", mode, "--no-cache"]), &sets)
        };
        let (lazy, never) = (run("lazy").succeeds(), run("never").succeeds());
        assert_eq!(lazy.outputs, never.outputs);
        assert_eq!(lazy.outcome.stderr.matches("costs only speed").count(), 1, "{}", lazy.outcome);
        assert_eq!(never.outcome.stderr, "");
        run("eager").outcome.fails_with(&["cannot finish", "absent"]);
    }
}

#[test]
fn a_wider_range_adds_nothing_to_the_bundle() {
    let code_and_sources = |range| {
        let built = transformer().build(&["--dim", range]);
        let file = fs::read(&built.bundle).unwrap();
        let contents = Contents::read(&file).unwrap();
        [SectionKind::CODE, SectionKind::SOURCES].map(|kind| contents.section(&file, kind).len())
    };
    assert_eq!(code_and_sources("batch=1..1000"), code_and_sources("batch=1..100000"));
}

#[test]
fn recorded_shapes_can_be_baked_in() {
    let built = model().build(&RANGES);
    let log = built.folder.join("shapes.json");
    built.try_run(&sets([A, B, A]), &["--record-shapes", text(&log)]).succeeds();
    let baked = model().build(&[&RANGES[..], &["--shapes-from", text(&log)]].concat());
    let generic = baked.verify(&sets([A, B, [3, 10, 13]])).counter("generic_launches");
    assert!(matches!(generic[..], [0, 0, (1..)]), "{generic:?}");
}

#[test]
fn finished_code_is_byte_for_byte_the_listed_code() {
    for device in devices() {
        let built = model().build_for(&device, &RANGES);
        let cache = built.folder.join("cache");
        built.try_run(&sets([A]), &["--finish", "eager", "--cache-dir", text(&cache)]).succeeds();
        let store = Store::new(cache.join("finished"));
        let stored = store.entries().into_iter().map(|entry| store.get(&entry.key).unwrap());
        let finished: Vec<_> = stored.map(|bytes| Code::from_bytes(&bytes).unwrap()).collect();

        let file = fs::read(&model().build_for(&device, &LISTING_A).bundle).unwrap();
        let contents = Contents::read(&file).unwrap();
        let kernels = contents.entries[0].programs.iter().flat_map(|program| &program.kernels);
        let listed = kernels.flat_map(|kernel| &kernel.listed);
        let listed: Vec<_> = listed.map(|listed| contents.code(&file, listed.code)).collect();
        assert!(!finished.is_empty());
        assert!(finished.iter().all(|code| listed.contains(&&code.object[..])), "on {device}");
    }
}

/// Makes each kernel static, in its listed or its generic form, and passes 1 for every size.
fn spoil_size_arguments(entry: &mut Entry, listed: bool) {
    for program in &mut entry.programs {
        program.expressions.push(Expression::Constant(1));
        let one = Argument::Size(program.expressions.len() as u32 - 1);
        for step in &mut program.steps {
            let Step::Launch { variants, .. } = step else { continue };
            for launch in variants {
                for size_macro in &program.kernels[launch.kernel as usize].size_macros {
                    launch.arguments[size_macro.argument as usize] = one.clone();
                }
            }
        }
        for kernel in &mut program.kernels {
            if let Some(only) = kernel.listed.pop().filter(|_| listed) {
                kernel.code = only.code;
            }
            kernel.size_macros.clear();
        }
    }
}

#[test]
fn finished_code_no_longer_reads_its_size_arguments() {
    for device in devices() {
        for listed in [true, false] {
            let built = model().build_for(&device, &LISTING_A);
            let right = built.try_run(&sets([A]), &[]).succeeds().outputs;
            built.rewrite(|entry| spoil_size_arguments(entry, listed));
            let is_right = built.try_run(&sets([A]), &[]).outputs == right;
            assert_eq!(is_right, listed, "on {device}");
        }
    }
}
