//! Entries that match their hashes but are wrong.

use crate::Random;
use crate::sample::{self, join, split};
use migx_format::*;

fn program(entry: &mut Entry) -> &mut Program {
    &mut entry.programs[0]
}

fn launch(entry: &mut Entry) -> &mut Launch {
    let Step::Launch { variants, .. } = &mut program(entry).steps[1] else {
        panic!("not a launch")
    };
    &mut variants[0]
}

fn push(entry: &mut Entry, step: Step) {
    program(entry).steps.push(step);
}

fn nested(depth: usize) -> Step {
    (0..depth).fold(Step::Release(3), |step, _| Step::Loop { condition: 0, body: vec![step] })
}

#[test]
fn each_broken_rule_is_named() {
    type Edit = fn(&mut Entry);
    let cases: &[(Edit, &str)] = &[
        (|e| e.signature.expressions[0] = Expression::Symbol(1), "symbol 1 is undefined"),
        (|e| e.signature.inputs[0].shape[0] = Dimension::Fixed(1), "appears in no input"),
        (|e| e.signature.symbols[0].minimum = 513, "empty range"),
        (|e| e.signature.outputs[0].shape[0] = Some(4), "expression 4 is undefined"),
        (|e| program(e).expressions[2] = Expression::Select(0, 1, 2), "expression 2 is undefined"),
        (|e| program(e).buffers[0] = Buffer::Input(1), "input 1 is undefined"),
        (|e| program(e).buffers[2] = Buffer::Weight(Span { offset: 8, length: 8 }), "misaligned"),
        (|e| program(e).kernels[0].code.length = u64::MAX, "outside its section"),
        (|e| program(e).kernels[0].name = "k; rm".into(), "not an identifier"),
        (|e| program(e).kernels[0].size_macros[0].argument = 0, "not a size"),
        (|e| program(e).kernels[0].listed[0].sizes.clear(), "one size for each macro"),
        (|e| program(e).output_shapes[0].clear(), "do not match the signature"),
        (|e| program(e).target = Target::Hip("gfx942".into()), "tensor map needs CUDA"),
        (|e| program(e).target = Target::Hip("-o /x".into()), "chip's name"),
        (|e| program(e).steps.truncate(5), "never allocated"),
        (|e| launch(e).kernel = 1, "kernel 1 is undefined"),
        (|e| launch(e).block[1] = 0, "empty block"),
        (|e| push(e, Step::Allocate { buffer: 1, bytes: 0 }), "allocated twice"),
        (|e| push(e, Step::Release(0)), "not a temporary"),
        (|e| push(e, Step::Copy { from: 3, to: 2, bytes: 0 }), "read-only"),
        (|e| push(e, Step::Assign(vec![(0, 0)])), "signature's symbols"),
        (|e| push(e, Step::Assign(vec![(2, 0)])), "symbol 2 is undefined"),
        (|e| push(e, nested(MOST_NESTING + 1)), "nested too deeply"),
    ];
    for (edit, expected) in cases {
        let message = sample::edited(edit).expect_err(expected).to_string();
        assert!(message.contains(expected), "expected {expected:?} in {message:?}");
    }
}

#[test]
fn nesting_is_bounded_while_decoding() {
    let (deepest, _) = sample::edited(|entry| push(entry, nested(MOST_NESTING))).unwrap();
    Contents::read(&deepest).unwrap();

    let mut sections = split(&deepest);
    let one_loop = [9, 0, 1];
    let bytes = &mut sections[3].2;
    let start = bytes.windows(30).position(|bytes| bytes == one_loop.repeat(10)).unwrap();
    bytes.splice(start..start, one_loop.repeat(1_000_000));
    let error = Contents::read(&join(&sections)).unwrap_err();
    assert!(error.to_string().contains("too deeply"), "{error}");
}

#[test]
fn a_forged_length_is_refused_before_it_is_allocated() {
    let file = sample::with_entries(|bytes| *bytes = [&[253][..], &[0x7f; 8]].concat());
    assert!(Contents::read(&file).unwrap_err().to_string().contains("too large"));
}

/// Whatever is accepted must be safe to index with.
#[test]
fn mutated_entries_are_refused_or_usable() {
    let original = split(&sample::bundle());
    let mut random = Random(1);
    let (mut accepted, mut refused) = (0, 0);
    for _ in 0..4000 {
        let mut sections = original.clone();
        let bytes = &mut sections[3].2;
        for _ in 0..=random.below(2) {
            let position = random.below(bytes.len());
            match random.below(8) {
                0 => bytes.insert(position, random.bits() as u8),
                1 => drop(bytes.remove(position)),
                2 => bytes[position] = random.bits() as u8,
                _ => bytes[position] = random.below(10) as u8,
            }
        }
        let file = join(&sections);
        let Ok(contents) = Contents::read(&file) else {
            refused += 1;
            continue;
        };
        accepted += 1;
        for entry in &contents.entries {
            for program in &entry.programs {
                let mut sizes = Sizes::new(&[3]);
                for id in 0..program.expressions.len() as u32 {
                    let _ = sizes.evaluate(&program.expressions, id);
                    describe(&program.expressions, &entry.signature.symbols, id);
                }
                for kernel in &program.kernels {
                    contents.code(&file, kernel.code);
                    contents.source(&file, &kernel.source);
                }
            }
        }
    }
    assert!(accepted > 200 && refused > 200, "{accepted} accepted, {refused} refused");
}
