//! Real code objects for every GPU, built with none present.

use migx_double::CodeObject;
use migx_tests::networks::{convolutional, transformer};
use migx_tests::prelude::*;
use std::process::Command;

/// The text of the instructions that a kernel holds.
pub fn disassemble(built: &Built, kernel: &BuiltKernel) -> Option<String> {
    let file = built.folder.join("kernel.o");
    std::fs::write(&file, &kernel.code).unwrap();
    let mut command = Command::new(tools::program("llvm-objdump-22")?);
    Some(
        command
            .args(["-d", "--symbolize-operands", "--no-leading-addr"])
            .arg(file)
            .outcome()
            .succeeds()
            .stdout,
    )
}

fn check(chip: &str, matrix_instruction: Option<&str>) -> Option<()> {
    let device = Device::double(chip)?;
    for model in [transformer(), convolutional()] {
        let built = model.build_for(&device, &["--fp16"]);
        let mut matrix_kernels = 0;
        for kernel in built.kernels() {
            let code = CodeObject::parse(&kernel.code).unwrap();
            assert_eq!(code.spilled_registers, 0, "{code:?}");
            if let Some(instruction) = matrix_instruction {
                matrix_kernels += usize::from(disassemble(&built, &kernel)?.contains(instruction));
            }
        }
        assert!(matrix_kernels >= 3 || matrix_instruction.is_none(), "{matrix_kernels} on {chip}");
    }
    Some(())
}

macro_rules! chips {
    ($($chip:ident: $instruction:expr,)*) => {$(
        #[test]
        fn $chip() {
            check(stringify!($chip), $instruction);
        }
    )*};
}

// Only NVIDIA's own tools disassemble its code.
chips! {
    sm_75: None,
    sm_80: None,
    sm_89: None,
    sm_90: None,
    sm_120: None,
    gfx908: Some("v_mfma"),
    gfx90a: Some("v_mfma"),
    gfx942: Some("v_mfma"),
    gfx950: Some("v_mfma"),
    gfx1030: None,
    gfx1100: Some("v_wmma"),
    gfx1151: Some("v_wmma"),
    gfx1201: Some("v_wmma"),
}

#[test]
fn a_reduction_that_is_longer_than_any_buffer_counts_in_64_bits() {
    let Some(device) = Device::double("sm_80") else { return };
    for (length, is_narrow) in [(1 << 10, true), (1 << 16, false)] {
        let model = Model::new(18);
        let column = model.input("column", F32, &format!("{length},1"));
        let row = model.input("row", F32, &format!("1,{length}"));
        model.output(model.op("ReduceMax", [model.op("Sub", [column, row])]));
        let kernel = model.build_for(&device, &[]).kernels().remove(0);
        assert_eq!(kernel.source.contains("#define NARROW_INDEX 1"), is_narrow);
    }
}
