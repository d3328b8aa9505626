//! The thread pool, and many callers on one session.

use crate::assert_refused;
use crate::builder::Builder;
use crate::models::{Case, affine, open_with, try_open};
use migx_format::Step;
use migx_loader::{Context, ErrorKind, Finish, Session, Tensor, TensorView};
use std::time::Duration;

#[test]
fn sessions_are_shared_and_contexts_move() {
    fn shared<T: Send + Sync>() {}
    fn moves<T: Send>() {}
    let _ = (shared::<Session>, shared::<Tensor>, moves::<Context>);
    let session = open_with(&affine().bundle(), |_| {});
    let mut context = session.context().unwrap();
    let run = move || context.run(&Case::new(3, 4).inputs()).unwrap();
    let outputs = std::thread::spawn(run).join().unwrap();
    assert_eq!(outputs[0].as_slice::<f32>().unwrap(), Case::new(3, 4).z);
}

#[test]
fn each_task_runs_exactly_once() {
    const LAUNCHES: usize = 20;
    let mut builder = Builder::new(&["tasks"]);
    let (zeros, visits) = (builder.input("zeros", &[0]), builder.output("visits", &[0]));
    let kernel = builder.kernel("visit", include_str!("../kernels/visit.c"), &[], &[]);
    let bytes = builder.bytes(&[0]);
    builder.step(Step::Copy { from: zeros, to: visits, bytes });
    for _ in 0..LAUNCHES {
        builder.launch(kernel, 0, &[visits], &[]);
    }
    let bundle = builder.bundle();
    for threads in [1, 2, 3, 8] {
        let session = open_with(&bundle, |options| options.threads = Some(threads));
        for tasks in (1..40).chain([1000, 5003]) {
            // Now and then the workers get time to fall asleep.
            std::thread::sleep(Duration::from_millis(if tasks % 10 == 0 { 5 } else { 0 }));
            let outputs = session.run(&[TensorView::new(&[tasks], &vec![0.0_f32; tasks])]).unwrap();
            assert_eq!(outputs[0].as_slice::<f32>().unwrap(), vec![LAUNCHES as f32; tasks]);
        }
    }
    let none = try_open(&bundle, |options| options.threads = Some(0));
    assert_refused(none, ErrorKind::Argument, &["0 threads"]);
}

#[test]
fn eight_threads_with_different_shapes_get_their_own_answers() {
    for finish in [Finish::Never, Finish::Lazy, Finish::Eager] {
        let session = open_with(&affine().bundle(), |options| {
            (options.finish, options.allow_compiler_process) = (finish, true);
            (options.threads, options.most_shapes) = (Some(3), 2);
        });
        std::thread::scope(|scope| {
            for thread in 0..8 {
                let session = &session;
                scope.spawn(move || {
                    let cases = [0, 1, 2].map(|rows| Case::new(3 * thread + rows, 50 + thread % 2));
                    cases.iter().cycle().take(200).for_each(|case| case.check(session));
                });
            }
        });
        assert_eq!(session.counters().runs, 1600);
        if finish == Finish::Eager {
            assert_eq!(session.counters().compiled, 4, "two kernels at two widths, once each");
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_callers_flush_to_zero_mode_changes_nothing_and_survives() {
    use std::arch::asm;
    let session = open_with(&affine().bundle(), |options| options.threads = Some(2));
    let (x, y) = ([f32::from_bits(1); 64], [0.0_f32; 64]);
    let inputs = [TensorView::new(&[64, 1], &x), TensorView::new(&[64, 1], &y)];
    let (flushing, default, mut after) = (0x9fc0_u32, 0x1f80_u32, 0_u32);
    // SAFETY: no Rust code does floating-point arithmetic until the mode is restored.
    let outputs = unsafe {
        asm!("ldmxcsr [{}]", in(reg) &flushing);
        let outputs = session.run(&inputs);
        asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &mut after, in(reg) &default);
        outputs
    };
    assert_eq!(after & !0x3f, flushing);
    assert_eq!(outputs.unwrap()[0].as_slice::<f32>().unwrap(), [f32::from_bits(6); 64]);
}
