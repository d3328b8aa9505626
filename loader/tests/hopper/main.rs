//! The driver features that only a real NVIDIA Hopper GPU can confirm. Skipped without one.
#![cfg(feature = "finish")]

mod bundles;

use bundles::{CHAIN, ELEMENTS};
use migx_format::Target;
use migx_loader::{Bundle, Context, ErrorKind, Options, Session, Stream, Tensor, TensorView};
use std::io::Write;

const SHAPE: &[usize] = &[4, 32];

fn session(make: impl FnOnce() -> Vec<u8>) -> Option<Session> {
    let drivers = migx_loader::gpu_drivers(&Options::default());
    if drivers[0].gpus.first().is_none_or(|gpu| gpu.target != Target::Cuda(90)) {
        let _ = writeln!(std::io::stderr(), "SKIPPED: there is no sm_90 GPU");
        return None;
    }
    // SAFETY: the test made the bundle.
    Some(
        unsafe { Session::new(&Bundle::from_bytes(&make()).unwrap(), &Options::default()) }
            .unwrap(),
    )
}

fn input(start: usize) -> Vec<f32> {
    (start..start + ELEMENTS).map(|value| value as f32).collect()
}

#[track_caller]
fn check(outputs: &[Tensor], x: &[f32]) {
    let sum = x.iter().map(|value| value + CHAIN as f32 + 2.0).collect();
    let tile = [&x[32..], &[0.0; 32]].concat();
    for (output, expected) in outputs.iter().zip([sum, tile, x.to_vec()]) {
        let expected: Vec<u8> = expected.iter().flat_map(|value| value.to_le_bytes()).collect();
        assert_eq!(output.to_bytes().unwrap(), expected);
    }
}

fn run_on_host(context: &mut Context, start: usize) {
    let x = input(start);
    check(&context.run(&[TensorView::new(SHAPE, &x)]).unwrap(), &x);
}

#[test]
fn launches_and_graphs_follow_changing_addresses() {
    let Some(session) = session(bundles::features) else { return };
    let mut context = session.context().unwrap();
    // Keeping every tensor gives each run addresses of its own.
    let mut kept = Vec::new();
    for run in 0..6 {
        let x = session.upload(TensorView::new(SHAPE, &input(run))).unwrap();
        kept.push((context.run_on_device(&[x.view()]).unwrap(), x));
        run_on_host(&mut context, 50 + run);
    }
    for (run, (outputs, _)) in kept.iter().enumerate() {
        check(outputs, &input(run));
    }
    let timings = context.profile(&[TensorView::new(SHAPE, &input(0))]).unwrap();
    assert!(timings.len() > CHAIN && timings.iter().all(|step| !step.duration.is_zero()));
}

#[test]
fn queued_runs_keep_their_order_across_streams() {
    let Some(session) = session(bundles::features) else { return };
    let mut context = session.context().unwrap();
    let zeros = input(0);
    let new_outputs = |_| context.run_on_device(&[TensorView::new(SHAPE, &zeros)]).unwrap();
    let mut runs: Vec<_> = (0..12).map(new_outputs).collect();
    for (run, outputs) in runs.iter_mut().enumerate() {
        let mut buffers: Vec<_> = outputs.iter_mut().map(Tensor::as_output).collect();
        // SAFETY: 0 and 2 are the legacy and the per-thread stream, which always exist. The
        // outputs outlive the runs, and a host input is staged before `enqueue` returns.
        unsafe {
            let handle = [None, Some(0_usize), Some(2)][run % 3];
            context.set_stream(handle.map(|handle| Stream::from_raw(handle as _))).unwrap();
            context.enqueue(&[TensorView::new(SHAPE, &input(run))], &mut buffers).unwrap();
        }
    }
    context.synchronize().unwrap();
    for (run, outputs) in runs.iter().enumerate() {
        check(outputs, &input(run));
    }
}

#[test]
fn a_fault_reaches_the_host_and_the_context_goes_on() {
    let Some(session) = session(bundles::features) else { return };
    let mut context = session.context().unwrap();
    for run in 0..4 {
        let error = context.run(&[TensorView::new(SHAPE, &[-1.0_f32; ELEMENTS])]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Fault);
        run_on_host(&mut context, run);
    }
}

#[test]
fn threads_share_a_session() {
    let Some(session) = session(bundles::features) else { return };
    std::thread::scope(|scope| {
        for thread in 0..8 {
            let mut context = session.context().unwrap();
            scope.spawn(move || {
                (0..20).for_each(|run| run_on_host(&mut context, 100 * thread + run))
            });
        }
    });
}

#[test]
fn large_weights_and_inputs_arrive_whole() {
    let pattern = |modulus| Vec::from_iter(0..modulus).repeat(300_007);
    let (weight, x) = (pattern(251_u8), pattern(29));
    let Some(session) = session(|| bundles::copies(&weight, x.len())) else { return };
    for _ in 0..3 {
        let outputs = session.run(&[TensorView::new(&[x.len()], &x)]).unwrap();
        assert!(outputs[0].as_bytes().unwrap() == weight && outputs[1].as_bytes().unwrap() == x);
    }
}
