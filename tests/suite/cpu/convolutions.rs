//! Convolutions of floats, by each method.

use super::FLOAT_LEVELS;
use super::cases::Cases;
use migx_tests::prelude::*;

#[test]
fn windows_of_many_geometries() {
    let mut cases = Cases::new();
    let table: [(&str, &[usize], usize, [usize; 4]); 7] = [
        ("1|2|0,3,30|7|9,17|7|8", &[20, 3, 5, 5], 1, [2, 1, 2, 1]),
        ("2,100,9,8", &[70, 100, 3, 3], 1, [2, 2, 2, 3]),
        ("1,420,30", &[16, 420, 2], 1, [1, 1, 1, 0]),
        ("2,6,4,5,6", &[9, 2, 2, 3, 2], 3, [1, 1, 1, 1]),
        ("1,37,9|3|20,8", &[37, 1, 3, 3], 37, [2, 1, 1, 1]),
        ("1,18,9,8", &[18, 1, 7, 7], 18, [1, 1, 3, 3]),
        ("2,3,5,4,3", &[3, 1, 2, 3, 2], 3, [1, 2, 2, 1]),
    ];
    for (image, weights, groups, window) in table {
        let inputs = [cases.input(F32, image), cases.constant(F32, weights)];
        cases.convolve("Conv", inputs, weights.len() - 2, groups, window);
    }
    let inputs = [cases.input(F32, "1,6,8,9"), cases.input(F32, "10,3,3,2")];
    cases.convolve("Conv", inputs, 2, 2, [1, 1, 1, 1]);
    cases.check(FLOAT_LEVELS, Tolerance::Scaled(1e-5));
}

/// The kinds of kernel that a CPU gets, in their order.
fn kinds(cases: &Cases) -> Vec<String> {
    let kernels = cases.model.build_for(&Device::cpu(), &[]).kernels();
    kernels.iter().map(|kernel| kernel.name.split('_').next().unwrap().into()).collect()
}

#[test]
fn winograd_takes_dilations_long_windows_and_any_rank() {
    let mut cases = Cases::new();
    let table: [(&str, &[usize], [usize; 4]); 7] = [
        // In patches of 4 and of 2.
        ("1|3|0,32,37|1|5,22|2|4", &[70, 32, 3, 3], [1, 1, 1, 1]),
        ("1,48,13,14", &[32, 48, 3, 3], [1, 1, 0, 1]),
        // Deep enough for several chunks, and with a last stretch that is short.
        ("1,176,23|2|12,26|3|13", &[32, 176, 3, 3], [1, 3, 3, 3]),
        ("2,32,301|21|41", &[40, 32, 11], [1, 5, 25, 5]),
        ("1,32,18,21", &[32, 32, 7, 1], [1, 1, 0, 0]),
        ("1,32,21,23", &[32, 32, 5, 4], [1, 1, 2, 1]),
        ("1,32,3,14,13", &[32, 32, 2, 3, 3], [1, 1, 1, 0]),
    ];
    for (image, weights, window) in table {
        let inputs = [cases.input(F32, image), cases.constant(F32, weights)];
        cases.convolve("Conv", inputs, weights.len() - 2, 1, window);
    }
    assert_eq!(kinds(&cases).iter().filter(|kind| *kind == "winograd").count(), table.len());
    cases.check(FLOAT_LEVELS, Tolerance::Scaled(1e-5));
}

#[test]
fn windows_that_are_mostly_padding() {
    let mut cases = Cases::new();
    let table: [(&str, &[usize], usize, [usize; 4]); 5] = [
        // Winograd's method would multiply more.
        ("1,32,24,24", &[70, 32, 3, 3], 1, [1, 12, 12, 12]),
        // Several taps in a chunk, and several chunks in a tap.
        ("2|1|0,20,15|3|8,19|2|9", &[17, 20, 3, 3], 1, [1, 8, 8, 8]),
        ("1,810,20", &[16, 810, 3], 1, [1, 14, 14, 14]),
        ("2,40,41", &[34, 20, 5], 2, [2, 9, 20, 16]),
        // Some tiles have nothing but padding.
        ("1,16,4,5", &[16, 16, 2, 2], 1, [1, 7, 15, 15]),
    ];
    for (image, weights, groups, window) in table {
        let inputs = [cases.input(F32, image), cases.constant(F32, weights)];
        cases.convolve("Conv", inputs, weights.len() - 2, groups, window);
    }
    assert!(!kinds(&cases).contains(&"winograd".into()));
    cases.check(FLOAT_LEVELS, Tolerance::Scaled(1e-5));
}

/// Zero times infinity is NaN, whatever the other rows of a tile read.
#[test]
fn padding_is_multiplied_by_weights_that_are_not_finite() {
    for (weight, is_skipped) in [(1.0, true), (f64::INFINITY, false)] {
        let mut cases = Cases::new();
        let weights = cases.model.constant(Tensor::filled(F32, &[16, 16, 3], weight));
        let inputs = [cases.input(F32, "1,16,20"), weights];
        cases.convolve("Conv", inputs, 1, 1, [1, 14, 14, 14]);
        let kernels = cases.model.build_for(&Device::cpu(), &[]).kernels();
        let skips = kernels.iter().any(|kernel| kernel.source.contains("#define SKIPS_PADDING 1"));
        assert_eq!(skips, is_skipped);
    }
}

#[test]
fn small_groups_share_a_vector() {
    let mut cases = Cases::new();
    for (channels, group) in [(18, 2), (52, 4), (56, 8)] {
        let image = cases.input(F32, &format!("2,{channels},9|1|4,7"));
        let inputs = [image, cases.constant(F32, &[channels, group, 3, 3])];
        cases.convolve("Conv", inputs, 2, channels / group, [1, 1, 1, 1]);
    }
    assert_eq!(kinds(&cases).iter().filter(|kind| *kind == "depthwise").count(), 3);
    cases.check(FLOAT_LEVELS, Tolerance::Scaled(1e-5));
}

#[test]
fn slices_and_concatenations_of_channels_are_read_in_place() {
    let mut cases = Cases::new();
    let image = cases.input(F32, "2,3,19|1|6,18");
    let model = &cases.model;
    let convolve = |image: Value, weights: [usize; 4]| {
        let node = model.node("Conv", [image, cases.constant(F32, &weights)]);
        node.with("auto_pad", "SAME_UPPER").output()
    };
    let [wide, narrow] = [96, 16].map(|filters| convolve(image, [filters, 3, 1, 1]));
    let slice = |range: [i64; 2]| {
        let [start, end] = range.map(|bound| model.ints(&[bound]));
        model.op("Slice", [wide, start, end, model.ints(&[1])])
    };
    let join = |parts: &[Value]| model.node("Concat", parts).with("axis", 1).output();
    let results = [
        convolve(slice([5, 25]), [8, 20, 3, 3]),
        convolve(join(&[narrow, slice([32, 64]), wide]), [32, 144, 3, 3]),
        convolve(join(&[slice([64, 96]), wide]), [24, 128, 1, 1]),
        convolve(join(&[wide, narrow]), [3, 112, 2, 2]),
        convolve(wide, [3, 96, 3, 3]),
    ];
    model.output(join(&results));
    let expected = ["convolution", "winograd", "convolution", "convolution", "winograd", "map"];
    assert_eq!(kinds(&cases)[3..], expected);
    cases.check(FLOAT_LEVELS, Tolerance::Scaled(1e-5));
}

#[test]
fn parts_that_are_computed_or_ragged_are_copied() {
    let mut cases = Cases::new();
    let [first, second] = ["2,32,17|0|3,16", "2,7,17|0|3,16"].map(|it| cases.input(F32, it));
    let model = &cases.model;
    for (parts, channels) in [([first, model.op("Relu", [first])], 64), ([first, second], 39)] {
        let joined = model.node("Concat", parts).with("axis", 1).output();
        let inputs = [joined, cases.constant(F32, &[32, channels, 1, 3])];
        cases.convolve("Conv", inputs, 2, 1, [1, 1, 0, 0]);
    }
    cases.check(FLOAT_LEVELS, Tolerance::Scaled(1e-5));
}
