//! The GPU kernels of language models: quantised products, and attention over long caches.

use crate::gpu_templates::{Case, FAMILIES, set};
use migx_tests::prelude::*;

#[derive(Clone, Copy)]
enum ZeroPoints {
    Default,
    Packed,
    Fractions,
}

/// `x * weights + residual`, with weights of a few bits.
#[derive(Clone, Copy)]
struct Quantized {
    element: ElementType,
    bits: usize,
    block: usize,
    zero_points: ZeroPoints,
    depth: usize,
    columns: usize,
    largest_scale: f64,
}

const FOUR_BITS: Quantized = Quantized {
    element: F16,
    bits: 4,
    block: 32,
    zero_points: ZeroPoints::Default,
    depth: 330,
    columns: 72,
    largest_scale: 0.1,
};

impl Quantized {
    fn case(self, rows: &[usize], templates: &'static [&'static str]) -> Case {
        let Self { element, bits, block, depth, columns, largest_scale, .. } = self;
        let (model, blocks) = (Model::new(21), depth.div_ceil(block));
        let name = if let [only] = rows { only.to_string() } else { "rows".to_owned() };
        let x = model.input("x", element, &format!("{name},{depth}"));
        let residual = model.input("residual", element, &format!("{name},{columns}"));
        let bytes = |shape: &[usize]| model.constant(Tensor::uniform(U8, shape, 0.0..256.0, 1));
        let table = |range| model.constant(Tensor::uniform(element, &[columns * blocks], range, 2));
        let codes = bytes(&[columns, blocks, block * bits / 8]);
        let mut operands = vec![x, codes, table(-largest_scale..largest_scale)];
        match self.zero_points {
            ZeroPoints::Default => {}
            ZeroPoints::Packed => operands.push(bytes(&[columns * (blocks * bits).div_ceil(8)])),
            ZeroPoints::Fractions => operands.push(table(-1.0..4.0)),
        }
        let node = model.node("com.microsoft.MatMulNBits", operands).with("K", depth);
        let product = node.with("N", columns).with("bits", bits).with("block_size", block).output();
        model.output(model.op("Add", [product, residual]));
        let sets = rows.iter().map(|&rows| set(element, &[&[rows, depth], &[rows, columns]]));
        Case { model, sets: sets.collect(), templates }
    }
}

const BOTH_PRODUCTS: &[&str] = &["quantized_rows", "matmul"];

#[test]
fn quantised_products_take_any_number_of_rows() {
    let case = FOUR_BITS.case(&[3, 0, 1, 8, 9, 16, 17, 33, 140], BOTH_PRODUCTS);
    case.check(&["gfx942", "gfx1100", "sm_90"], &[]);
    case.check_finished(&["sm_80"], &[]);
}

#[test]
fn quantised_products_take_every_width_block_and_zero_point() {
    use ZeroPoints::{Default, Fractions, Packed};
    for (element, bits, block, zero_points, chip) in [
        (F16, 2, 16, Packed, "sm_90"),
        (F16, 8, 128, Packed, "sm_90"),
        (F16, 4, 64, Fractions, "sm_80"),
        (BF16, 8, 16, Packed, "sm_80"),
        (F16, 8, 32, Packed, "gfx1201"),
        (BF16, 4, 32, Packed, "sm_90"),
        (F32, 2, 32, Default, "sm_80"),
        (F32, 4, 256, Packed, "gfx942"),
        (F32, 8, 16, Fractions, "sm_80"),
    ] {
        let weights = Quantized { element, bits, block, zero_points, columns: 21, ..FOUR_BITS };
        for (rows, template) in [(3, &["quantized_rows"]), (40, &["matmul"])] {
            weights.case(&[rows], template).check(&[chip], &[]);
        }
    }
}

/// `(norm(x) * gate) * (norm(x) * up)`, with the gate's weights in four bits.
fn normed_products(element: ElementType, rows: &[usize], depth: usize) -> Case {
    let model = Model::new(23);
    let name = if let [only] = rows { only.to_string() } else { "rows".to_owned() };
    let x = model.input("x", element, &format!("{name},{depth}"));
    let constant =
        |shape: &[usize], range| model.constant(Tensor::uniform(element, shape, range, 3));
    let gain = constant(&[depth], 0.5..1.5);
    let norm = match element {
        F16 => model.op("RMSNormalization", [x, gain]),
        _ => model.op("LayerNormalization", [x, gain, constant(&[depth], -1.0..1.0)]),
    };
    let blocks = depth.div_ceil(32);
    let codes = model.constant(Tensor::uniform(U8, &[40, blocks, 16], 0.0..256.0, 1));
    let scales = constant(&[40 * blocks], -0.01..0.01);
    let gate = model.node("com.microsoft.MatMulNBits", [norm, codes, scales]).with("K", depth);
    let gate = gate.with("N", 40).with("bits", 4).with("block_size", 32).output();
    let up = model.op("MatMul", [norm, constant(&[depth, 40], -0.05..0.05)]);
    model.output(model.op("Mul", [gate, up]));
    let sets = rows.iter().map(|&rows| set(element, &[&[rows, depth]])).collect();
    Case { model, sets, templates: &["quantized_rows", "few_rows"] }
}

#[test]
fn products_of_one_row_compute_the_norm_before_them() {
    let case = normed_products(F16, &[1, 0, 2, 40], 1096);
    case.check_finished(&["gfx942", "gfx1100", "sm_90"], &[]);
    for (element, depth) in [(F16, 4800), (BF16, 72)] {
        let Some(built) = normed_products(element, &[1], depth).check(&["sm_80"], &[]) else {
            return;
        };
        assert_eq!(built.kernels().len(), 2);
    }
}

/// `silu(x * gate) * (x * up)`, with weights of so many bits, or else floats. `rearrange` comes
/// between the gate and its use.
fn gated(rows: &[usize], bits: [Option<usize>; 2], rearrange: fn(&Model, Value) -> Value) -> Case {
    let (model, depth, columns) = (Model::new(23), 2120, 44);
    let name = if let [only] = rows { only.to_string() } else { "rows".to_owned() };
    let x = model.input("x", F16, &format!("{name},{depth}"));
    let product = |bits: Option<usize>, seed| {
        let halves = |shape: &[usize], limit: f64| {
            model.constant(Tensor::uniform(F16, shape, -limit..limit, seed))
        };
        let Some(bits) = bits else {
            return model.op("MatMul", [x, halves(&[depth, columns], 0.05)]);
        };
        let blocks = depth.div_ceil(32);
        let codes = Tensor::uniform(U8, &[columns, blocks, 4 * bits], 0.0..256.0, seed);
        let operands = [x, model.constant(codes), halves(&[columns * blocks], 0.01)];
        let node = model.node("com.microsoft.MatMulNBits", operands).with("K", depth);
        node.with("N", columns).with("bits", bits).with("block_size", 32).output()
    };
    let gate = product(bits[0], 1);
    let gate = model.op("Mul", [gate, model.op("Sigmoid", [gate])]);
    let up = product(bits[1], 2);
    model.output(model.op("Mul", [rearrange(&model, gate), up]));
    let sets = rows.iter().map(|&rows| set(F16, &[&[rows, depth]])).collect();
    Case { model, sets, templates: &[] }
}

fn launches(case: &Case, chips: &[&str]) -> Option<Vec<u64>> {
    Some(case.check(chips, &[])?.try_run(&case.sets[..1], &[]).succeeds().counter("launches"))
}

#[test]
fn the_products_of_a_gated_layer_share_a_launch_for_one_row() {
    for bits in [None, Some(4), Some(8)] {
        let case = gated(&[1, 0, 2, 20], [bits; 2], |_, gate| gate);
        let Some(launches) = launches(&case, &["gfx942", "sm_90"]) else { return };
        assert_eq!(launches, [1]);
    }
    let fixed = gated(&[1], [None; 2], |_, gate| gate).check(&["sm_80"], &[]);
    assert!(fixed.is_none_or(|built| built.kernels().len() == 1));
}

#[test]
fn products_that_differ_or_read_each_other_elsewhere_stay_apart() {
    let reversed = |model: &Model, gate| {
        let [start, end, axis, step] = [-1, i64::MIN, 1, -1].map(|it| model.ints(&[it]));
        model.op("Slice", [gate, start, end, axis, step])
    };
    let unlike = gated(&[1], [Some(4), Some(8)], |_, gate| gate);
    for case in [unlike, gated(&[1], [None; 2], reversed)] {
        let Some(launches) = launches(&case, &["sm_80"]) else { return };
        assert_eq!(launches, [2]);
    }
}

#[test]
fn deep_quantised_products_go_round_their_rings() {
    let deep = Quantized { depth: 4200, columns: 40, ..FOUR_BITS };
    deep.case(&[2, 13, 70], BOTH_PRODUCTS).check(&["sm_80", "sm_90"], &[]);
}

#[test]
fn every_kind_of_tiling_gives_the_quantised_product_on_hopper() {
    let is_hopper = |device: &Device| device.target() == "cuda:sm_90";
    let (Some(device), folder) = (Device::gpu("sm_90").filter(is_hopper), Folder::new()) else {
        return;
    };
    let few_tiles = ["128x256 split=3", "256x128 split=2", "192x192", "64x192 split=4"];
    // With the second, blocks have more than one job.
    for (rows, depth, choices) in [(200, 570, &few_tiles[..]), (4500, 128, &["64x128"])] {
        let case = Quantized { depth, columns: 138, ..FOUR_BITS }.case(&[rows, rows], &[]);
        let expected = case.model.interpret(&case.sets);
        let problem = format!("sm_90 quantized {rows}x138x{} bits=6", depth.next_multiple_of(64));
        for choice in choices {
            let tuning = crate::hopper::tuning_file(&folder, &problem, choice);
            let built = case.model.build_for(&device, &[&tuning, &format!("--dim=rows={rows}")]);
            let define = format!("#define TILE_ROWS {}\n", choice.split('x').next().unwrap());
            assert!(built.kernels().iter().any(|kernel| kernel.source.contains(&define)));
            built.within(Tolerance::Scaled(2e-3)).expect_all(&case.sets, &expected, &[]);
        }
    }
}

#[test]
fn scales_beyond_float16_stay_float32() {
    for largest_scale in [0.1, 1e5] {
        let weights = Quantized { element: F32, largest_scale, ..FOUR_BITS };
        let mut case = weights.case(&[2], &["quantized_rows"]);
        case.sets[0][0] = Tensor::uniform(F32, &[2, weights.depth], -1e-3..1e-3, 1);
        case.check(&["sm_80"], &["--fp16"]);
    }
}

/// GroupQueryAttention of two sequences, for each `[past, steps]`. The second is shorter.
fn grouped(
    element: ElementType,
    [heads, key_heads, size]: [usize; 3],
    window: i64,
    lengths: &[[usize; 2]],
) -> Case {
    let (model, width) = (Model::new(21), (heads + 2 * key_heads) * size);
    let packed = model.input("packed", element, &format!("2,steps,{width}"));
    let [key, value] = ["key", "value"]
        .map(|name| model.input(name, element, &format!("2,{key_heads},past,{size}")));
    let (last, mask) = (model.input("last", I32, "2"), model.input("mask", I64, "total"));
    let total = model.op("Gather", [model.op("Shape", [mask]), model.int(0)]);
    let total = model.node("Cast", [total]).with("to", 6).output();
    let none = Value::named("");
    let operands = [packed, none, none, key, value, last, total];
    let node = model.node("com.microsoft.GroupQueryAttention", operands).with("num_heads", heads);
    let node = node.with("kv_num_heads", key_heads).with("local_window_size", window);
    model.output(node.with("scale", 0.5f32).outputs::<3>()[0]);
    let inputs = |&[past, steps]: &[usize; 2]| {
        let cache = [2, key_heads, past, size];
        let mut set = set(element, &[&[2, steps, width], &cache, &cache]);
        let last = [past, past / 3].map(|past| (past + steps - 1) as i32);
        set.extend([Tensor::new(&[2], &last), Tensor::filled(I64, &[past + steps], 1.0)]);
        set
    };
    let sets = lengths.iter().map(inputs).collect();
    Case { model, sets, templates: &["decode_attention", "attention"] }
}

#[test]
fn heads_that_share_a_cache_read_it_together() {
    let case = grouped(F16, [6, 2, 64], -1, &[[700, 1], [0, 1], [90, 5], [700, 1], [40, 6]]);
    if Device::chosen().target() == "cuda:sm_75" {
        return Case { templates: &["attention_row"], ..case }.check_finished(&["sm_75"], &[]);
    }
    case.check_finished(&FAMILIES[..1], &[]);
    if let Some(built) = case.check(&FAMILIES[1..2], &[]) {
        assert!(built.kernels().iter().any(|kernel| kernel.source.contains("#define GROUP 3\n")));
    }
}

#[test]
fn keys_outside_a_sliding_window_are_not_read() {
    for (element, chips) in [(F16, &["sm_80", "sm_90"]), (F32, &["gfx942", "gfx1100"])] {
        let mut case = grouped(element, [2, 1, 16], 150, &[[2400, 1], [2400, 70]]);
        let expected = case.model.interpret(&case.sets);
        for set in &mut case.sets {
            let values = set[2].values();
            let is_hidden = |place: usize| place / 16 % 2400 < 500;
            let spoiled = |place| if is_hidden(place) { f64::NAN } else { values[place] };
            set[2] = Tensor::from_fn(element, &set[2].shape, spoiled);
        }
        for device in chips.iter().filter_map(|chip| Device::gpu(chip)) {
            let built = case.model.build_for(&device, &[]).within(Tolerance::Scaled(2e-3));
            built.expect_all(&case.sets, &expected, &[]);
        }
    }
}
