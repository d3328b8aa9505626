//! Sizes that depend on data, branches, loops and faults.

use crate::assert_refused;
use crate::builder::Builder;
use crate::models::{open, open_with, positives};
use migx_format::{Buffer, ExpressionId, Operator, Requirement, Step};
use migx_loader::{ErrorKind, Finish, OutputBuffer, Result, Session, TensorView};

fn run(session: &Session, x: &[f32]) -> Result<Vec<Vec<f32>>> {
    let outputs = session.run(&[TensorView::new(&[x.len()], x)])?;
    Ok(outputs.iter().map(|output| output.as_slice().unwrap().to_vec()).collect())
}

/// Adds the output 0, 1, ... `trips` - 1, made by a loop over a growing tensor.
fn count_up(builder: &mut Builder, trips: ExpressionId) {
    let kernel =
        builder.kernel("append", include_str!("../kernels/append.c"), &[("LENGTH", 2)], &[]);
    let (zero, one) = (builder.constant(0), builder.constant(1));
    let (counter, length) = builder.variable();
    let list = builder.temporary(&[zero]);
    builder.step(Step::Assign(vec![(counter, zero)]));
    let condition = builder.binary(Operator::Less, length, trips);
    let body = builder.block(|builder| {
        let next = builder.binary(Operator::Add, length, one);
        let longer = builder.temporary(&[next]);
        builder.launch(kernel, one, &[list, longer], &[length]);
        builder.step(Step::Release(list));
        builder.step(Step::Move { from: longer, to: list });
        builder.step(Step::Assign(vec![(counter, next)]));
    });
    builder.step(Step::Loop { condition, body });
    let (output, bytes) = (builder.output("counted", &[length]), builder.bytes(&[length]));
    builder.step(Step::Copy { from: list, to: output, bytes });
}

fn counted(trips: usize) -> Vec<f32> {
    (0..trips).map(|index| index as f32).collect()
}

/// The expression for how many elements `positives` kept.
fn kept(builder: &Builder) -> ExpressionId {
    builder.program.output_shapes[0][0]
}

#[test]
fn an_output_takes_its_size_from_the_data() {
    let session = open(positives());
    assert_eq!(session.output_shapes(&[&[4]]).unwrap(), [[None]]);
    assert_eq!(run(&session, &[1.0, -2.0, 3.0, 0.0]).unwrap(), [[1.0, 3.0]]);
    assert_eq!(run(&session, &[1.0, 2.0, 3.0, 4.0]).unwrap(), [[1.0, 2.0, 3.0, 4.0]]);
    assert_eq!(run(&session, &[-1.0; 4]).unwrap(), [[]]);
    assert_eq!(run(&session, &[]).unwrap(), [[]]);
    let timings = session.context().unwrap().profile(&[TensorView::new(&[1], &[1.0_f32])]).unwrap();
    assert_eq!(timings.iter().map(|timing| &timing.label).collect::<Vec<_>>(), ["step 2", "copy"]);
}

#[test]
fn a_short_buffer_learns_the_size_that_it_needs() {
    let mut context = open(positives()).context().unwrap();
    let inputs = [TensorView::new(&[3], &[1.0_f32, 2.0, 3.0])];
    let mut buffer = [0.0_f32; 3];
    let result = context.run_into(&inputs, &mut [OutputBuffer::new(&mut buffer[..2])]);
    assert_refused(result, ErrorKind::Argument, &["8 bytes", "takes 12"]);
    assert_eq!((context.output_shape(0), buffer), (Some(&[3][..]), [0.0; 3]));
    context.run_into(&inputs, &mut [OutputBuffer::new(&mut buffer)]).unwrap();
    assert_eq!(buffer, [1.0, 2.0, 3.0]);
}

#[test]
fn a_fault_is_an_error_and_does_not_linger() {
    let stepped = positives();
    let mut planned = positives();
    planned.program.steps.retain(|step| !matches!(step, Step::ReadSizes { .. }));
    for builder in [stepped, planned] {
        let session = open(builder);
        assert_refused(
            run(&session, &[1.0, f32::NAN]),
            ErrorKind::Fault,
            &["\"filter\" met a NaN"],
        );
        run(&session, &[1.0, 2.0]).unwrap();
    }
}

#[test]
fn a_queued_run_reports_its_fault_at_the_next_wait() {
    let mut builder = positives();
    builder.program.steps.retain(|step| !matches!(step, Step::ReadSizes { .. }));
    let mut context = open(builder).context().unwrap();
    let inputs = [TensorView::new(&[1], &[f32::NAN])];
    // SAFETY: the input is static, and the output is empty.
    unsafe { context.enqueue(&inputs, &mut [OutputBuffer::from_bytes(&mut [])]) }.unwrap();
    assert_refused(context.synchronize(), ErrorKind::Fault, &["NaN"]);
    context.synchronize().unwrap();
}

#[test]
fn a_refused_run_does_not_swallow_the_fault_of_a_queued_one() {
    let mut builder = positives();
    builder.program.steps.retain(|step| !matches!(step, Step::ReadSizes { .. }));
    builder.output("as long as x", &[0]);
    let mut context = open(builder).context().unwrap();
    let (inputs, mut room) = ([TensorView::new(&[1], &[f32::NAN])], [0.0_f32]);
    let nothing = || OutputBuffer::from_bytes(&mut []);
    // SAFETY: on a CPU the run is over when the call returns.
    unsafe { context.enqueue(&inputs, &mut [nothing(), OutputBuffer::new(&mut room)]) }.unwrap();
    let mut too_short = || context.run_into(&inputs, &mut [nothing(), nothing()]);
    assert_refused(too_short(), ErrorKind::Fault, &["NaN"]);
    assert_refused(too_short(), ErrorKind::Argument, &["takes 4"]);
}

#[test]
fn a_loop_runs_whether_or_not_it_can_be_unrolled() {
    let mut builder = Builder::new(&["length"]);
    builder.input("x", &[0]);
    count_up(&mut builder, 0);
    let session = open_with(&builder.bundle(), |options| {
        (options.finish, options.allow_compiler_process) = (Finish::Eager, true);
    });
    for trips in [0, 1, 100, 9000, 100] {
        assert_eq!(run(&session, &vec![0.0; trips]).unwrap(), [counted(trips)]);
    }
    assert_eq!(session.counters().launches, 9201);
    assert_eq!(session.counters().compiled, 0, "a loop's counter is no reason to compile");
}

#[test]
fn a_loop_takes_its_trip_count_from_the_data() {
    let mut builder = positives();
    let trips = kept(&builder);
    count_up(&mut builder, trips);
    let session = open(builder);
    assert_eq!(run(&session, &[5.0, -1.0, 5.0, 5.0]).unwrap()[1], counted(3));
    assert_eq!(run(&session, &[-5.0; 4]).unwrap()[1], counted(0));
}

#[test]
fn each_branch_hands_its_result_to_the_same_buffer() {
    let mut builder = positives();
    let (condition, bytes) = (kept(&builder), builder.bytes(&[]));
    let result = builder.buffer(Buffer::Temporary);
    let [then, otherwise] = [1.0, 2.0].map(|value| {
        builder.block(|builder| {
            let (from, own) = (builder.weight(value), builder.temporary(&[]));
            builder.step(Step::Copy { from, to: own, bytes });
            builder.step(Step::Move { from: own, to: result });
        })
    });
    builder.step(Step::If { condition, then, otherwise });
    let output = builder.output("branch", &[]);
    builder.step(Step::Copy { from: result, to: output, bytes });
    let session = open(builder);
    assert_eq!(run(&session, &[7.0]).unwrap()[1], [1.0]);
    assert_eq!(run(&session, &[-7.0]).unwrap()[1], [2.0]);
}

#[test]
fn sizes_from_data_are_checked() {
    let mut builder = positives();
    let (count, two, huge) = (kept(&builder), builder.constant(2), builder.constant(1 << 50));
    let message = "found {} boxes".into();
    builder.step(Step::Require(Requirement { condition: count, message, values: vec![count] }));
    let excess = builder.binary(Operator::Subtract, count, two);
    builder.temporary(&[excess, huge]);
    let session = open(builder);
    assert_refused(run(&session, &[0.0]), ErrorKind::Fault, &["found 0 boxes"]);
    assert_refused(run(&session, &[1.0]), ErrorKind::Fault, &["a size of -"]);
    assert_refused(run(&session, &[1.0; 3]), ErrorKind::Argument, &["too large"]);
    run(&session, &[1.0; 2]).unwrap();
}
