//! `--state`: outputs that feed inputs stay with the loader.

mod commands;
mod conversation;
pub mod models;

use conversation::{Sessions, open};
use migx_loader::{ErrorKind, Finish, TensorView};
use migx_tests::prelude::*;
use models::{concatenating, grouped, merged, recurrent};

#[track_caller]
fn refused<T>(result: migx_loader::Result<T>, phrase: &str) {
    let message = result.err().expect("an error").to_string();
    assert!(message.contains(phrase), "expected {phrase:?} in {message:?}");
}

/// Every operation on a state, each followed by runs that would show a fault in it.
fn exercise(sessions: &Sessions, can_be_cut: bool) {
    let mut first = sessions.begin(2, 1);
    let mut second = sessions.begin(2, 2);
    first.say(&[3, 1]);
    second.say(&[5, 1, 1]);
    first.say(&[1, 1]);
    let mut copy = first.copy(3);
    first.reorder(&[1, 1, 0]);
    first.say(&[1, 1]);
    copy.say(&[1]);
    if can_be_cut {
        assert_eq!([first.state.length(), second.state.length(), copy.state.length()], [8, 7, 7]);
        first.truncate(4);
        first.say(&[2, 1]);
    }
    second.reset(1);
    second.say(&[2, 1]);
}

#[test]
fn caches_can_be_copied_cut_back_reordered_and_reset() {
    for model in [concatenating(), grouped(), merged()] {
        exercise(&Sessions::new(&model), true);
    }
}

#[test]
fn a_fixed_state_starts_as_zeros_and_cannot_be_cut_back() {
    let sessions = Sessions::new(&recurrent());
    exercise(&sessions, false);
    let mut stream = sessions.begin(1, 1);
    stream.say(&[2]);
    refused(stream.state.truncate(1), "its length is 0");

    let sessions = Sessions::new(&merged());
    let mut conversation = sessions.begin(1, 1);
    conversation.say(&[4, 1]);
    refused(conversation.state.truncate(3), "overwritten at length 4");
    conversation.say(&[1]);
}

#[test]
fn an_unnamed_batch_is_found_though_the_steps_come_first() {
    let model = Model::new(18);
    let x = model.input("x", F32, "steps,batch,4");
    let first = model.input("h0", F32, "1,?,8");
    let [input, recurrent] = [4, 8].map(|width| model.weight(&[1, 24, width]));
    let node = model.node("GRU", [x, input, recurrent, Value::ABSENT, Value::ABSENT, first]);
    let [_, last] = node.with("hidden_size", 8).outputs();
    model.output(last);
    model.named_output("hn", last);

    let steps = Tensor::random(F32, &[6, 2, 4], 1);
    let expected = model.interpret(&[[steps.clone(), Tensor::filled(F32, &[1, 2, 8], 0.0)]]);
    let halves = steps.bytes.chunks(steps.bytes.len() / 2);
    let halves = Vec::from_iter(halves.map(|it| [Tensor::from_bytes(F32, &[3, 2, 4], it.into())]));
    let ran = model.build(&["--state", "auto"]).try_run(&halves, &[]).succeeds();
    assert_close(&ran.outputs[1][0], &expected[0][0], Tolerance::of(F32));
}

#[test]
fn states_work_on_gpus() {
    for (chip, model, flags) in [
        ("sm_90", grouped(), &["--fp16"][..]),
        ("sm_80", merged(), &[]),
        ("gfx942", concatenating(), &[]),
    ] {
        if let Some(device) = Device::gpu(chip).filter(Device::enter) {
            let sessions = Sessions::on(&device, &model, flags, Finish::Never);
            exercise(&sessions, true);
            sessions.begin(1, 1).say(&[2, 1, 257, 1]);
        }
    }
}

/// Blocks split a cache every 256 keys, and skip hidden keys from 512 on. The second row lags behind.
#[test]
fn attention_on_a_gpu_appends_for_itself_while_decoding() {
    // The last one's queries are stored as float32, and need a copy.
    for (chip, model, flag, is_fused) in [
        ("sm_90", grouped(), "--fp16", true),
        ("gfx942", grouped(), "--bf16", true),
        ("sm_80", concatenating(), "--fp16", false),
    ] {
        let Some(device) = Device::gpu(chip).filter(|it| it.target() != "cuda:sm_75") else {
            return;
        };
        if !device.enter() {
            continue;
        }
        let dump = model.dump_for(&device, &["--state=auto", flag]);
        let appends = |kernel: &BuiltKernel| kernel.source.contains("#define HAS_APPENDED 1");
        assert_eq!(dump.built.kernels().iter().any(appends), is_fused, "{}", dump.schedule());
        let sessions = Sessions::on(&device, &model, &[flag], Finish::Never);
        let mut conversation = sessions.begin(2, 1);
        let mut inputs = conversation.inputs(250);
        if let Some(mask) = inputs.get_mut("attention_mask") {
            *mask = Tensor::from_fn(I64, &[2, 250], |place| f64::from(place < 253));
        }
        conversation.check(inputs);
        conversation.mask[1][3..].fill(0);
        conversation.say(&[1, 4, 3, 1, 245, 2, 9, 1, 30]);
    }
}

#[test]
fn a_cache_grows_and_its_kernels_are_finished_once() {
    for model in [concatenating(), grouped()] {
        let sessions = Sessions::on(&Device::chosen(), &model, &[], Finish::Eager);
        let mut conversation = sessions.begin(2, 1);
        conversation.say(&[7, 1, 1]);
        let compiled = sessions.stateful.counters().compiled;
        conversation.say(&[1; 500]);
        let counters = sessions.stateful.counters();
        assert_eq!(counters.compiled, compiled);
        // One kernel may have only sizes that change.
        assert!(counters.generic_launches <= counters.runs);
    }
}

#[test]
fn each_row_of_a_padded_batch_appends_at_its_own_end() {
    let sessions = Sessions::new(&grouped());
    let mut conversation = sessions.begin(2, 1);
    let mut inputs = conversation.inputs(5);
    inputs.insert("attention_mask".into(), Tensor::i64(&[2, 5], &[1, 1, 1, 1, 1, 1, 1, 0, 0, 0]));
    conversation.check(inputs);
    conversation.mask[1][2..].fill(0);
    conversation.say(&[1, 1, 2, 1, 1, 1]);
}

#[test]
fn a_failed_run_leaves_the_state_as_it_was() {
    for model in [concatenating(), grouped(), merged(), recurrent()] {
        let sessions = Sessions::new(&model);
        let mut conversation = sessions.begin(2, 1);
        // Not even the number of rows is taken from a first run that fails.
        for (rows, steps) in [(3, 2), (2, 1), (2, 300)] {
            let length = conversation.state.length();
            let mut inputs = if rows == 2 {
                conversation.inputs(steps)
            } else {
                sessions.begin(rows, 1).inputs(steps)
            };
            inputs.insert("x".into(), Tensor::filled(I64, &[rows, steps], 50.0));
            assert_eq!(conversation.try_run(&inputs).err().unwrap().kind(), ErrorKind::Fault);
            assert_eq!(conversation.state.length(), length);
            conversation.say(&[3]);
        }
    }
}

#[test]
fn a_mask_that_does_not_suit_the_state_is_refused_and_harms_nothing() {
    let sessions = Sessions::new(&grouped());
    let mut conversation = sessions.begin(1, 1);
    conversation.say(&[4]);
    for (mask, phrase) in [
        (&[1][..], "a mask must cover both"),
        (&[1; 7], "length is 4 and the run appends 1"),
        (&[0; 5], "GroupQueryAttention"),
        (&[0, 0, 0, 0, 1], "no place for what the state holds"),
    ] {
        let mut inputs = conversation.inputs(1);
        inputs.insert("attention_mask".into(), Tensor::i64(&[1, mask.len()], mask));
        let message = conversation.try_run(&inputs).err().unwrap().to_string().to_lowercase();
        assert!(message.contains(&phrase.to_lowercase()), "{message}");
    }
    conversation.say(&[1]);
}

#[test]
fn wrong_uses_are_named() {
    let flags = ["--dim", "past=0..6"];
    let sessions = Sessions::on(&Device::chosen(), &concatenating(), &flags, Finish::Never);
    let session = &sessions.stateful;
    let mut conversation = sessions.begin(2, 1);
    refused(conversation.state.reorder(&[0]), "before its first run");
    conversation.say(&[3]);
    refused(conversation.state.reorder(&[0, 2]), "found row 2, but it has 2");
    refused(conversation.state.reorder(&[]), "no row is given");
    refused(conversation.state.truncate(4), "its length is 3");
    refused(conversation.try_run(&sessions.begin(1, 1).inputs(1)), "disagree about dimension");
    let mut inputs = conversation.inputs(1);
    inputs.insert("past_key_values.0.key".into(), Tensor::f32(&[0], &[]));
    refused(conversation.try_run(&inputs), "is part of the state");

    let tokens = [TensorView::new(&[2, 1], &[1_i64, 2])];
    refused(session.run(&tokens), "each run needs a state");
    let other = Sessions::new(&concatenating());
    refused(other.stateful.run_with_state(&tokens, &mut conversation.state), "another session");
    refused(open(&recurrent().build(&[]), Finish::Never).new_state(), "--state auto");

    conversation.say(&[3, 1]);
    refused(session.run_with_state(&tokens, &mut conversation.state), "expected 0..6");
    conversation.truncate(5);
    conversation.say(&[1]);
}

#[test]
fn threads_share_a_session() {
    let sessions = Sessions::new(&grouped());
    std::thread::scope(|scope| {
        for seed in 0..4 {
            let mut conversation = sessions.begin(2, seed);
            scope.spawn(move || {
                conversation.say(&[2 + seed as usize]);
                for _ in 0..20 {
                    conversation.say(&[1, 1]);
                    conversation.reorder(&[1, 0]);
                }
            });
        }
    });
}
