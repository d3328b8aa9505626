//! What runs allocate, and what sessions leave behind, counted exactly on the test's thread.

use crate::models::{Case, affine, open_with};
use migx_loader::{ErrorKind, OutputBuffer};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static LIVE_BYTES: Cell<isize> = const { Cell::new(0) };
}

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        LIVE_BYTES.set(LIVE_BYTES.get() + layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.set(LIVE_BYTES.get() - layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn a_warm_run_allocates_nothing() {
    let session = open_with(&affine().bundle(), |options| options.threads = Some(2));
    let mut context = session.context().unwrap();
    let cases = [Case::new(64, 100), Case::new(3, 5)];
    let mut buffers = [vec![0.0_f32; 6400], vec![0.0; 6400], vec![0.0; 6400]];
    let mut run_all = || {
        for (case, buffer) in cases.iter().cycle().zip(&mut buffers) {
            context.run_into(&case.inputs(), &mut [OutputBuffer::new(buffer)]).unwrap();
        }
    };
    run_all();
    let before = ALLOCATIONS.get();
    (0..10).for_each(|_| run_all());
    assert_eq!(ALLOCATIONS.get(), before);
}

#[test]
fn memory_is_flat_over_ten_thousand_shapes() {
    let session = open_with(&affine().bundle(), |options| {
        // Finishing is on, and keeps track of each width, though none recurs.
        (options.threads, options.allow_compiler_process) = (Some(1), true);
    });
    let mut context = session.context().unwrap();
    let mut case = Case::new(1, 10_000);
    let mut peaks = [0; 2];
    for columns in (1..=10_000).rev() {
        case.shape[1] = columns;
        [&mut case.x, &mut case.y].into_iter().for_each(|input| input.truncate(columns));
        context.run(&case.inputs()).unwrap();
        let peak = &mut peaks[usize::from(columns <= 5000)];
        *peak = LIVE_BYTES.get().max(*peak);
    }
    assert!(peaks[1] <= peaks[0], "{peaks:?}");
}

#[test]
fn a_thousand_sessions_leave_nothing_behind() {
    let (bundle, case) = (affine().bundle(), Case::new(4, 8));
    let cycle = || case.check(&open_with(&bundle, |options| options.threads = Some(1)));
    cycle();
    let before = LIVE_BYTES.get();
    (0..1000).for_each(|_| cycle());
    assert_eq!(LIVE_BYTES.get(), before);
}

#[test]
fn memory_that_the_system_refuses_is_an_error() {
    let mut builder = affine();
    let (beyond_any_machine, one) = (builder.constant(1 << 56), builder.constant(1));
    let extra_rows = builder.binary(migx_format::Operator::Subtract, 0, one);
    builder.temporary(&[extra_rows, beyond_any_machine]);
    let session = open_with(&builder.bundle(), |_| {});
    Case::new(1, 3).check(&session);
    let result = session.run(&Case::new(2, 3).inputs());
    crate::assert_refused(result, ErrorKind::OutOfMemory, &["out of host memory"]);
    Case::new(1, 3).check(&session);
}
