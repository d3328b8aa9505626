//! Inputs, outputs and errors.

use crate::assert_refused;
use crate::builder::Builder;
use crate::models::{Case, affine, open, open_with};
use migx_format::{Buffer, Expression, Operator, Requirement, Step};
use migx_loader::ErrorKind::{Argument, InvalidBundle};
use migx_loader::{Device, Dimension, ElementType, Form, OutputBuffer, Stream, TensorView};

#[test]
fn shapes_may_change_on_every_run() {
    let session = open_with(&affine().bundle(), |options| options.most_shapes = 2);
    for (rows, columns) in [(4, 24), (2, 4), (300, 1000), (1, 1), (0, 5), (5, 0), (4, 24), (2, 4)] {
        for _ in 0..3 {
            Case::new(rows, columns).check(&session);
        }
    }
    assert_eq!(session.counters().runs, 24);
    assert_eq!(session.counters().launches, 21 * 3);
}

#[test]
fn named_inputs_come_in_any_order() {
    let case = Case::new(2, 3);
    let [x, y] = case.inputs();
    let outputs = open(affine()).run(&[y.named("y"), x.named("x")]).unwrap();
    assert_eq!(outputs[0].as_slice::<f32>().unwrap(), case.z);
}

#[test]
fn wrong_inputs_are_named() {
    let mut builder = affine();
    builder.signature.symbols[0].maximum = 4;
    let session = open(builder);
    let (good, wide, tall) = (Case::new(2, 3), Case::new(2, 4), Case::new(5, 3));
    let [x, y] = good.inputs();
    let huge = [usize::MAX / 2, 3];
    let cases: &[(&[TensorView], &[&str])] = &[
        (&[x], &["\"y\" is missing", "x: float32[rows, columns]"]),
        (&[x, y, y], &["found 3 inputs"]),
        (&[x, y.named("w")], &["no input \"w\""]),
        (&[x, y.named("x")], &["\"x\" is given twice"]),
        (&[x, TensorView::new(&[2, 3], &[0_i32; 6])], &["\"y\" has type int32, expected float32"]),
        (&[x, TensorView::new(&[6], &good.y)], &["\"y\" has shape [6]", "[rows, columns]"]),
        (&[x, TensorView::new(&[2, 3], &good.y[1..])], &["20 bytes", "takes 24"]),
        (&[x, TensorView::new(&huge, &good.y)], &["too large"]),
        (&[x, wide.inputs()[1]], &["\"columns\"", "3 in input \"x\"", "4 in input \"y\""]),
        (&tall.inputs(), &["\"rows\" is 5 in input \"x\"", "expected 0..4"]),
    ];
    for (inputs, parts) in cases {
        assert_refused(session.run(inputs), Argument, parts);
    }
    for (device, address, part) in [(Device::Cpu, 0, "null"), (Device::Cuda(1), 256, "on cuda:1")] {
        // SAFETY: the view is refused before it is read.
        let view =
            unsafe { TensorView::from_raw(ElementType::F32, &[2, 3], device, address as _, 24) };
        assert_refused(session.run(&[x, view]), Argument, &[part]);
    }
    good.check(&session);
}

#[test]
fn a_broken_requirement_names_the_sizes() {
    let mut builder = affine();
    builder.signature.expressions.push(Expression::Binary(Operator::Less, 0, 1));
    let message = "{} rows need more than {} columns".into();
    builder.signature.requirements.push(Requirement { condition: 2, message, values: vec![0, 1] });
    let session = open(builder);
    let parts = ["3 rows need more than 2 columns", "\"rows\" is 3 in input \"x\""];
    assert_refused(session.run(&Case::new(3, 2).inputs()), Argument, &parts);
    assert_refused(session.output_shapes(&[&[3, 2], &[3, 2]]), Argument, &parts);
    Case::new(2, 3).check(&session);
}

#[test]
fn the_interface_can_be_listed() {
    let session = open(affine());
    let bundle = session.bundle();
    assert_eq!(bundle.outputs()[0].to_string(), "z: float32[rows, columns]");
    let dimension = &bundle.inputs()[1].shape[1];
    assert!(matches!(dimension, Dimension::Dynamic { minimum: 0, maximum: 100_000, .. }));
    assert_eq!(session.output_shapes(&[&[2, 3], &[2, 3]]).unwrap(), [[Some(2), Some(3)]]);
    assert_refused(session.output_shapes(&[&[2, 3]]), Argument, &["found 1 shapes"]);
}

#[test]
fn caller_owned_buffers_may_move_and_be_longer() {
    let mut context = open(affine()).context().unwrap();
    let cases = [Case::new(2, 3), Case::new(2, 3)];
    let mut buffers = [[-1.0_f32; 8]; 2];
    for (case, buffer) in cases.iter().zip(&mut buffers) {
        context.run_into(&case.inputs(), &mut [OutputBuffer::new(buffer)]).unwrap();
        assert_eq!(buffer[..], [&case.z[..], &[-1.0; 2]].concat());
        assert_eq!(context.output_shape(0), Some(&[2, 3][..]));
    }
    assert_eq!(context.output_shape(1), None);
}

#[test]
fn a_slice_of_bools_gets_only_valid_ones() {
    let mut builder = Builder::new(&["length"]);
    let (from, to) = (builder.input("x", &[0]), builder.output("y", &[0]));
    builder.step(Step::Copy { from, to, bytes: 0 });
    builder.signature.inputs[0].element = ElementType::Bool;
    builder.signature.outputs[0].element = ElementType::Bool;
    let mut context = open(builder).context().unwrap();
    let inputs = [TensorView::from_bytes(ElementType::Bool, &[4], &[0, 1, 2, 255])];
    let mut flags = [false; 4];
    context.run_into(&inputs, &mut [OutputBuffer::new(&mut flags)]).unwrap();
    // SAFETY: the types have one size, and any bytes are valid as the second.
    assert_eq!(unsafe { std::mem::transmute::<[bool; 4], [u8; 4]>(flags) }, [0, 1, 1, 1]);
}

#[test]
fn wrong_buffers_are_refused_untouched() {
    let mut context = open(affine()).context().unwrap();
    let mut case = Case::new(2, 3);
    let alias = case.x.as_mut_ptr().cast();
    let mut run = |buffers: &mut [OutputBuffer]| context.run_into(&case.inputs(), buffers);
    let mut short = [9.0_f32; 5];
    assert_refused(run(&mut [OutputBuffer::new(&mut short)]), Argument, &["20 bytes", "takes 24"]);
    assert_eq!(short, [9.0; 5]);
    assert_refused(run(&mut []), Argument, &["found 0 output buffers"]);
    assert_refused(run(&mut [OutputBuffer::new(&mut [0_i32; 6])]), Argument, &["type int32"]);
    for (address, part) in [(alias, "overlaps"), (std::ptr::null_mut(), "null")] {
        // SAFETY: the buffer is refused before it is written.
        let buffer = unsafe { OutputBuffer::from_raw(Device::Cpu, address, 24) };
        assert_refused(run(&mut [buffer]), Argument, &[part]);
    }
    // SAFETY: the stream is refused before it is used.
    let stream = unsafe { Stream::from_raw(std::ptr::null_mut()) };
    assert_refused(context.set_stream(Some(stream)), Argument, &["runs on the CPU"]);
}

#[test]
fn kernels_get_aligned_memory_and_the_callers_own_where_it_is() {
    let mut builder = Builder::new(&["length"]);
    let (x, one, twelve) = (builder.input("x", &[0]), builder.constant(1), builder.constant(12));
    let kernel = builder.kernel("addresses", include_str!("../kernels/addresses.c"), &[], &[]);
    builder.weight(1.0);
    builder.temporary(&[one]);
    let (weight, temporary) = (builder.weight(2.0), builder.temporary(&[0]));
    let (counters, report) = (builder.buffer(Buffer::Counters(4)), builder.output("y", &[twelve]));
    builder.launch(kernel, one, &[report, x, weight, temporary, counters], &[]);
    let mut context = open(builder).context().unwrap();

    #[repr(align(8))]
    struct Bytes([u8; 64]);
    let (input, mut output) = (Bytes([0; 64]), Bytes([0; 64]));
    for (offset, length) in [(0, 3), (1, 3), (0, 0)] {
        let (input, output) = (&input.0[offset..][..4 * length], &mut output.0[offset..][..48]);
        let shape = [length];
        let view = TensorView::from_bytes(ElementType::F32, &shape, input);
        context.run_into(&[view], &mut [OutputBuffer::from_bytes(output)]).unwrap();
        let seen: Vec<_> = output.as_chunks().0.iter().copied().map(usize::from_le_bytes).collect();
        for (address, alignment) in seen.iter().zip([4, 4, 256, 256, 256, 64]) {
            assert!(*address != 0 && address % alignment == 0, "{seen:x?}");
        }
        assert_eq!(seen[0] == output.as_ptr().addr(), offset == 0);
        assert_eq!(seen[1] == input.as_ptr().addr(), offset == 0 && length > 0);
    }
}

#[test]
fn outputs_feed_later_runs_and_outlive_the_session() {
    let session = open(affine());
    let mut context = session.context().unwrap();
    let ones = session.upload(TensorView::new(&[1, 2], &[1.0_f32; 2])).unwrap();
    let mut state = session.upload(TensorView::new(&[1, 2], &[0.0_f32, 1.0])).unwrap();
    for _ in 0..3 {
        state = context.run_on_device(&[state.view(), ones.view()]).unwrap().remove(0);
    }
    drop((context, session));
    assert_eq!(state.as_slice::<f32>().unwrap(), [43.0, 259.0]);
    assert_eq!(state.to_bytes().unwrap(), state.as_bytes().unwrap());
    assert_refused(state.as_slice::<i32>(), Argument, &["holds float32"]);
}

#[test]
fn the_first_variant_whose_guard_holds_runs() {
    let mut builder = affine();
    let (three, weight) = (builder.constant(3), builder.weight(100.0));
    let few_rows = builder.binary(Operator::Less, 0, three);
    let Step::Launch { variants, .. } = &mut builder.program.steps[1] else { panic!() };
    variants.insert(0, variants[0].clone());
    variants[0].guard = Some(few_rows);
    variants[0].arguments[1] = migx_format::Argument::Buffer(weight);
    let session = open(builder);
    Case::new(3, 2).check(&session);
    let ones = TensorView::new(&[1, 1], &[1.0_f32]);
    assert_eq!(session.run(&[ones, ones]).unwrap()[0].as_slice::<f32>().unwrap(), [301.0]);
}

#[test]
fn a_profile_lists_each_launch_in_order() {
    let timings = open(affine()).context().unwrap().profile(&Case::new(7, 9).inputs()).unwrap();
    let kernels: Vec<_> = timings.iter().map(|timing| timing.kernel.as_str()).collect();
    assert_eq!(kernels, ["scale", "scale", "add"]);
    let last = &timings[2];
    assert_eq!((last.label.as_str(), last.form, last.grid), ("step 6", Form::Generic, [7, 1, 1]));
    assert_eq!(last.start, timings[0].duration + timings[1].duration);
}

#[test]
fn steps_that_misuse_a_buffer_are_stopped() {
    type Edit = fn(&mut Builder);
    let cases: [(Edit, &str); 3] = [
        (|builder| drop(builder.program.steps.remove(0)), "not live"),
        (|builder| builder.program.steps.insert(0, builder.program.steps[0].clone()), "live twice"),
        (
            |builder| {
                let (bytes, to) = (builder.constant(25), builder.temporary(&[0, 1]));
                builder.step(Step::Copy { from: 0, to, bytes });
            },
            "reaches past",
        ),
    ];
    for (edit, part) in cases {
        let mut builder = affine();
        edit(&mut builder);
        assert_refused(open(builder).run(&Case::new(2, 3).inputs()), InvalidBundle, &[part]);
    }
}

#[test]
fn shapes_are_logged_on_request() {
    let mut builder = affine();
    builder.signature.symbols[0].name = "a \"b\"\n".into();
    let session = open_with(&builder.bundle(), |options| options.record_shapes = true);
    for (rows, columns) in [(2, 3), (1, 9), (2, 3)] {
        Case::new(rows, columns).check(&session);
    }
    let expected = r#"{"version": 1, "shapes": [
  {"runs": 1, "dimensions": { "a \u0022b\u0022\u000a": 1, "columns": 9 }},
  {"runs": 2, "dimensions": { "a \u0022b\u0022\u000a": 2, "columns": 3 }}
]}
"#;
    assert_eq!(session.recorded_shapes().to_string(), expected);
}
