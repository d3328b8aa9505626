//! The machine code of AMD's main loops. No card has timed it, so this reads it instead.

use super::chips::disassemble;
use migx_double::CodeObject;
use migx_tests::prelude::*;

/// A product, a convolution and attention, each large enough to fill any chip.
fn model() -> Model {
    let model = Model::new(23);
    let weights = |shape: &[usize]| model.constant(Tensor::uniform(F16, shape, 0.0..1.0, 0));
    model
        .output(model.op("MatMul", [model.input("rows", F16, "16384,512"), weights(&[512, 1024])]));
    let operands = [model.input("image", F16, "32,128,28,28"), weights(&[256, 128, 3, 3])];
    model.output(model.node("Conv", operands).with("pads", [1; 4]).output());
    let heads = ["query", "key", "value"].map(|name| model.input(name, F16, "8,16,384,64"));
    model.output(model.op("Attention", heads));
    model
}

fn is_matrix(instruction: &str) -> bool {
    instruction.starts_with("v_mfma") || instruction.starts_with("v_wmma")
}

/// The instructions from the first label to the last branch back that have products between them.
fn main_loop(disassembly: &str) -> Vec<&str> {
    let lines = Vec::from_iter(disassembly.lines().map(|it| it.split("//").next().unwrap().trim()));
    let loops = lines.iter().enumerate().filter(|(_, line)| line.contains("branch"));
    let loops = Vec::from_iter(loops.filter_map(|(end, branch)| {
        let label = format!("<{}>:", branch.rsplit(' ').next()?);
        let start = lines[..end].iter().position(|line| *line == label)?;
        lines[start..end].iter().any(|line| is_matrix(line)).then_some((start, end))
    }));
    let start = loops.iter().map(|it| it.0).min().expect("no loop has a matrix instruction");
    let body = &lines[start..=loops[loops.len() - 1].1];
    body.iter().copied().filter(|line| !line.is_empty() && !line.starts_with('<')).collect()
}

/// The most loads from global memory that are still under way after this instruction, if it waits.
fn loads_left_by(instruction: &str) -> Option<usize> {
    if let Some((_, rest)) = instruction.split_once("vmcnt(") {
        return rest.split(')').next()?.parse().ok();
    }
    let (name, operand) = instruction.split_once(" 0x")?;
    let counts = usize::from_str_radix(operand, 16).ok()?;
    match name {
        "s_wait_loadcnt" => Some(counts),
        "s_wait_loadcnt_dscnt" => Some(counts >> 8),
        _ => None,
    }
}

/// The matrix instructions that run while no load is under way, in the loop's second turn.
fn exposed_products(body: &[&str]) -> usize {
    let (mut under_way, mut exposed) = (0, 0);
    for (position, instruction) in body.iter().chain(body).enumerate() {
        under_way += usize::from(instruction.starts_with("global_load"));
        under_way = under_way.min(loads_left_by(instruction).unwrap_or(usize::MAX));
        exposed += usize::from(is_matrix(instruction) && under_way == 0 && position >= body.len());
    }
    exposed
}

/// A row of the table in the manual.
fn mix(chip: &str, kind: &str, body: &[&str]) -> String {
    let count = |starts: &[&str]| {
        body.iter().filter(|line| starts.iter().any(|start| line.starts_with(start))).count()
    };
    let matrix = count(&["v_mfma", "v_wmma"]);
    let counts = [
        matrix,
        count(&["global_load"]),
        count(&["ds_read", "ds_load"]),
        count(&["ds_write", "ds_store"]),
        count(&["v_"]) - matrix,
        body.len(),
    ];
    format!("| {chip} | `{kind}` | {} |", counts.map(|it| it.to_string()).join(" | "))
}

#[test]
fn loads_are_under_way_during_the_products_and_none_is_of_two_bytes() {
    let model = model();
    for chip in ["gfx942", "gfx950", "gfx1100", "gfx1201"] {
        let Some(device) = Device::double(chip) else { return };
        let built = model.build_for(&device, &[]);
        let kernels = built.kernels();
        for kind in ["matmul", "convolution", "attention"] {
            let kernel = kernels.iter().find(|kernel| kernel.name.starts_with(kind)).unwrap();
            assert_eq!(CodeObject::parse(&kernel.code).unwrap().spilled_registers, 0);
            let Some(disassembly) = disassemble(&built, kernel) else { return };
            let body = main_loop(&disassembly);
            println!("{}", mix(chip, kind, &body));
            assert_eq!(exposed_products(&body), 0, "{kind} on {chip}:\n{}", body.join("\n"));
            let is_narrow_read = |line: &&&str| {
                let name = line.split(' ').next().unwrap();
                (name.starts_with("ds_read") || name.starts_with("ds_load")) && name.contains("u16")
            };
            assert_eq!(body.iter().find(is_narrow_read), None, "{kind} on {chip}");
        }
    }
}

#[test]
fn a_wait_before_the_products_is_noticed() {
    let [load, product] = ["global_load_b128 v[0:3], v[4:5], off", "v_wmma_f32_16x16x16_f16"];
    for (wait, exposed) in
        [("s_waitcnt vmcnt(0)", 1), ("s_wait_loadcnt 0x0", 1), ("s_wait_loadcnt 0x1", 0)]
    {
        assert_eq!(exposed_products(&[load, wait, product]), exposed, "{wait}");
    }
}
