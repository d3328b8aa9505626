//! What a GPU does for networks on images: patches, concatenations in place, and long reductions.

use crate::gpu_templates::{Case, FAMILIES, set};
use migx_tests::prelude::*;

fn convolve(model: &Model, image: Value, weights: &[usize], groups: usize) -> Value {
    let limit = 1.5 / (weights[1..].iter().product::<usize>() as f64).sqrt();
    let filters = model.constant(Tensor::uniform(F16, weights, -limit..limit, weights[1] as u64));
    let bias = model.constant(Tensor::random(F16, &weights[..1], 6));
    let pads = [weights[2] / 2, weights[3] / 2, weights[2] / 2, weights[3] / 2];
    model.node("Conv", [image, filters, bias]).with("pads", pads).with("group", groups).output()
}

fn concat(model: &Model, parts: &[Value]) -> Value {
    model.node("Concat", parts).with("axis", 1).output()
}

/// A model of images of any size, with this many channels.
fn on_images(
    channels: usize,
    templates: &'static [&str],
    body: impl Fn(&Model, Value) -> Value,
) -> Case {
    let model = Model::new(20);
    model.output(body(&model, model.input("x", F16, &format!("n,{channels},h,w"))));
    let shapes = [[2, 19, 18], [1, 2, 2], [0, 4, 4]];
    Case {
        model,
        sets: shapes.map(|[n, h, w]| set(F16, &[&[n, channels, h, w]])).into(),
        templates,
    }
}

/// The kinds of the dispatches, on a chip where the model has been checked.
fn dispatches(case: &Case) -> Option<Vec<String>> {
    case.check(&["sm_80"], &[])?;
    let dump = case.model.dump_for(&Device::gpu("sm_90")?, &[]);
    let dispatches = dump.dispatches();
    dump.built.within(Tolerance::Scaled(3e-3)).verify(&case.sets);
    Some(dispatches)
}

#[test]
fn patches_take_any_image_and_any_channels() {
    let case = on_images(40, &["patch_convolution"], |model, x| {
        let image = model.op("Relu", [convolve(model, x, &[24, 40, 3, 3], 1)]);
        convolve(model, image, &[21, 24, 1, 5], 1)
    });
    case.check_finished(&FAMILIES, &[]);
    case.check(&["sm_75", "sm_90"], &[]);
}

#[test]
fn the_taps_of_a_photo_in_bytes_are_joined() {
    let model = Model::new(20);
    let filters = model.constant(Tensor::uniform(I8, &[24, 3, 7, 5], -128.0..128.0, 1));
    let node = model.node("ConvInteger", [model.input("x", U8, "n,3,h,w"), filters]);
    model.output(node.with("strides", [2, 2]).with("pads", [3, 2, 3, 1]).output());
    let image = |shape: [usize; 4]| vec![Tensor::uniform(U8, &shape, 0.0..256.0, 2)];
    let sets = [[2, 3, 37, 41], [1, 3, 1, 2]].map(image).into();
    Case { model, sets, templates: &[] }.check(&["sm_90", "sm_80", "gfx942", "gfx1100"], &[]);
}

#[test]
fn patches_take_groups_and_residuals() {
    let case = on_images(48, &["patch_convolution"], |model, x| {
        let image = convolve(model, x, &[48, 48, 1, 1], 1);
        let sum = model.op("Add", [convolve(model, image, &[48, 24, 3, 3], 2), image]);
        convolve(model, sum, &[72, 4, 3, 3], 12)
    });
    case.check(&["sm_80", "gfx1201"], &[]);
}

#[test]
fn a_dense_block_concatenates_in_place() {
    let case = on_images(8, &[], |model, x| {
        let mut parts = vec![convolve(model, x, &[16, 8, 1, 1], 1)];
        for channels in [16, 24, 32] {
            let grown = convolve(model, concat(model, &parts), &[8, channels, 3, 3], 1);
            parts.push(model.op("Relu", [grown]));
        }
        let closing = convolve(model, concat(model, &parts), &[16, 40, 1, 1], 1);
        model.op("Add", [closing, parts[0]])
    });
    let Some(dispatches) = dispatches(&case) else { return };
    assert_eq!(dispatches, [&["convolution"; 5][..], &["fill"]].concat());
}

#[test]
fn a_part_that_lies_elsewhere_is_copied() {
    let case = on_images(8, &[], |model, x| {
        let [first, second] = [8, 16].map(|filters| convolve(model, x, &[filters, 8, 1, 1], 1));
        let twice = convolve(model, concat(model, &[first, second, first]), &[8, 32, 1, 1], 1);
        let with_input = convolve(model, concat(model, &[twice, x]), &[8, 16, 3, 3], 1);
        convolve(model, concat(model, &[second, with_input]), &[8, 24, 1, 1], 1)
    });
    let Some(dispatches) = dispatches(&case) else { return };
    assert_eq!(dispatches.iter().filter(|kind| *kind == "convolution").count(), 5);
}

#[test]
fn a_transposed_convolution_stores_its_tiles_in_a_concatenation() {
    let model = Model::new(20);
    let skip = convolve(&model, model.input("x", F16, "n,8,h,w"), &[16, 8, 3, 3], 1);
    let pooled = model.node("MaxPool", [skip]).with("kernel_shape", [2; 2]).with("strides", [2; 2]);
    let constant = |shape: &[usize]| model.constant(Tensor::uniform(F16, shape, -0.3..0.3, 3));
    let operands = [pooled.output(), constant(&[16, 24, 2, 2]), constant(&[24])];
    let grown = model.node("ConvTranspose", operands).with("strides", [2; 2]).output();
    let image = convolve(&model, concat(&model, &[grown, skip]), &[8, 40, 3, 3], 1);
    model.output(model.node("Transpose", [image]).with("perm", [0, 2, 3, 1]).output());
    let case = Case { model, sets: vec![set(F16, &[&[2, 8, 12, 20]])], templates: &[] };
    let Some(dispatches) = dispatches(&case) else { return };
    assert_eq!(dispatches, ["convolution", "fill", "matmul", "convolution"]);
    let built = case.model.build_for(&Device::gpu("sm_80").unwrap(), &[]);
    assert!(!built.try_run(&[set(F16, &[&[1, 8, 13, 20]])], &[]).outcome.is_success());
}

#[test]
fn several_threads_share_the_mean_of_a_channel() {
    let case = on_images(8, &["columns"], |model, x| {
        let image = convolve(model, x, &[24, 8, 1, 1], 1);
        let gate = model.op("Sigmoid", [model.op("GlobalAveragePool", [image])]);
        model.op("Add", [model.op("Mul", [image, gate]), model.op("GlobalMaxPool", [image])])
    });
    case.check_finished(&["sm_80", "gfx942"], &[]);
}

/// A norm and a gate of an image that is too large for the cache.
#[test]
fn a_pointwise_convolution_computes_its_image_as_it_reads() {
    let (model, shape) = (Model::new(20), [2, 229, 230, 40]);
    let x = model.input("x", F16, "2,229,230,40");
    let image = model.node("Transpose", [x]).with("perm", [0, 3, 1, 2]).output();
    let shifted = model.op("Add", [image, model.constant(Tensor::random(F16, &[40, 1, 1], 1))]);
    let gated =
        model.op("Mul", [model.op("Relu", [shifted]), model.input("gate", F16, "2,40,1,1")]);
    let result = convolve(&model, gated, &[8, 40, 1, 1], 1);
    model.output(model.node("Transpose", [result]).with("perm", [0, 2, 3, 1]).output());
    let case = Case { model, sets: vec![set(F16, &[&shape, &[2, 40, 1, 1]])], templates: &[] };
    if let Some(built) = case.check(&["gfx1100", "sm_80"], &[]) {
        assert_eq!(built.kernels().len(), 1);
    }
}

/// In a branch, sizes are compared only when their turn comes, after the product has run.
#[test]
fn a_value_that_may_not_fit_is_not_stored_in_place() {
    let Some(device) = Device::gpu("sm_90") else { return };
    let model = Model::new(20);
    let [x, z] = [("x", "n,64"), ("z", "4,64")].map(|(name, shape)| model.input(name, F32, shape));
    let [then, otherwise] = [model.subgraph(), model.subgraph()];
    let product =
        |left, depth| then.op("MatMul", [left, then.weight_for_sums(&[depth, 64], depth)]);
    let reshaped = then.op("Reshape", [product(x, 64), then.ints(&[4, 64])]);
    then.output(product(concat(&then, &[reshaped, product(z, 64)]), 128));
    otherwise.output(otherwise.op("Neg", [z]));
    let branch = model.node("If", [model.input("taken", Bool, "")]);
    model.output(branch.with("then_branch", then).with("else_branch", otherwise).output());

    let dump = model.dump_for(&device, &[]);
    let schedule = dump.schedule();
    let store = schedule.lines().find(|line| line.contains("store") && line.contains("[s0, 64]"));
    assert!(!store.unwrap().contains("128*"), "{schedule}");
    let taken = Tensor::filled(Bool, &[], 1.0);
    dump.built.verify(&[[set(F32, &[&[4, 64], &[4, 64]]), vec![taken]].concat()]);
}
