//! The host emulation of GPU kernels computes what the hardware does, and sees what is wrong.

use migx_double::{Chip, CodeObject, Geometry, HostKernel, MadeFor, Region};
use migx_finish::{Job, Toolchain, default_options};
use migx_tests::prelude::*;
use std::ops::Range;

/// Runs a kernel whose parameters are all pointers to floats.
fn run(
    chip: &str,
    source: &str,
    geometry: Geometry,
    buffers: &mut [Vec<f32>],
) -> Result<(), String> {
    let kernel =
        HostKernel { source: source.into(), name: "entry".into(), chip: Chip::named(chip) };
    let ranges = buffers.iter_mut().map(|buffer| buffer.as_mut_ptr_range());
    let region = |range: Range<*mut f32>| Region {
        start: range.start as usize,
        end: range.end as usize,
        is_written: false,
    };
    let ranges: Vec<_> = ranges.map(region).collect();
    let arguments: Vec<_> = ranges.iter().map(|range| (&raw const range.start).cast()).collect();
    let mut memory = ranges.clone();
    memory.sort();
    // SAFETY: each argument points to an address, and the buffers are borrowed for the call.
    unsafe { kernel.run(geometry, &arguments, &mut memory) }
}

/// For each lane and register, the row and column that AMD's calculator puts there.
fn documented_layout(architecture: &str, matrix: &str) -> Vec<(usize, usize)> {
    let file = format!("tests/emulator/amd-lane-layouts/{architecture}-{matrix}.csv");
    let table = std::fs::read_to_string(tools::repository().join(file)).unwrap();
    let cells = table.lines().skip(3).flat_map(|line| line.split(',').skip(1));
    let place = |cell: &str| {
        let (row, column) = cell[2..cell.len() - 1].split_once("][").unwrap();
        (row.parse().unwrap(), column.parse().unwrap())
    };
    cells.map(place).collect()
}

#[test]
fn matrix_instructions_follow_amds_tables() {
    let Some(_) = tools::clang() else { return };
    for (chip, architecture, instruction) in [
        ("gfx90a", "cdna2", "mfma_f32_16x16x16f16(left, right, result, 0, 0, 0)"),
        ("gfx942", "cdna3", "mfma_f32_16x16x16f16(left, right, result, 0, 0, 0)"),
        ("gfx1100", "rdna3", "wmma_f32_16x16x16_f16_w32(left, right, result)"),
        ("gfx1201", "rdna4", "wmma_f32_16x16x16_f16_w32_gfx12(left, right, result)"),
    ] {
        let [a, b, c] = [1, 2, 3].map(|seed| Tensor::random(I8, &[16, 16], seed).values());
        let spread = |matrix, value: &dyn Fn(usize, usize) -> f64| -> Vec<f32> {
            let layout = documented_layout(architecture, matrix).into_iter();
            layout.map(|(row, column)| value(row, column) as f32).collect()
        };
        let mut buffers = [("A", &a), ("B", &b), ("D", &c)]
            .map(|(matrix, values)| spread(matrix, &|row, column| values[row * 16 + column]));
        let expected = spread("D", &|row, column| {
            c[row * 16 + column]
                + (0..16).map(|k| a[row * 16 + k] * b[k * 16 + column]).sum::<f64>()
        });

        let lanes = Chip::named(chip).warp_size();
        let [operands, _, sums] = buffers.each_ref().map(|buffer| buffer.len() / lanes as usize);
        let source = format!(
            "#define OPERANDS {operands}\n#define SUMS {sums}\n\
             #define INSTRUCTION __builtin_amdgcn_{instruction}\n{}",
            include_str!("kernels/matrix_instruction.hip")
        );
        run(chip, &source, Geometry::linear(1, lanes), &mut buffers).unwrap();
        assert_eq!(buffers[2], expected, "{architecture}");
    }
}

/// Runs two blocks of 64 threads on the numbers 0 to 127.
fn run_statements(statements: &str) -> Result<Vec<f32>, String> {
    let source = format!(
        "extern __shared__ float dynamic[];
         extern \"C\" __global__ void entry(float* data) {{
             __shared__ float tile[64];
             int own = threadIdx.x;
             data += blockIdx.x * 64;
             {statements}
         }}"
    );
    let mut buffers = [(0..128u8).map(f32::from).collect()];
    run("sm_80", &source, Geometry { shared_bytes: 256, ..Geometry::linear(2, 64) }, &mut buffers)?;
    Ok(std::mem::take(&mut buffers[0]))
}

#[test]
fn lanes_exchange_values() {
    let Some(_) = tools::clang() else { return };
    for (statements, flipped_bits) in [
        ("tile[own] = data[own]; __syncthreads(); data[own] = tile[63 - own];", 63),
        ("dynamic[own] = data[own]; __syncwarp(); data[own] = dynamic[own ^ 3];", 3),
        ("data[own] = __shfl_xor_sync(~0u, data[own], 16);", 16),
    ] {
        let expected = (0..128u8).map(|index| f32::from(index ^ flipped_bits)).collect();
        assert_eq!(run_statements(statements), Ok(expected), "{statements}");
    }
}

#[test]
fn faults_are_reported_with_their_line() {
    let Some(_) = tools::clang() else { return };
    for (statements, fault) in [
        ("tile[own] = 1; data[own] = tile[63 - own];", "race"),
        ("tile[own] = 1; __syncwarp(); data[own] = tile[own ^ 32];", "race"),
        ("tile[own] = 1; __syncthreads(); tile[own] = tile[(own + 1) % 64];", "race"),
        ("emulator::copy_async(tile + own, data, 4, 4); __syncthreads(); *data = *tile;", "race"),
        ("data[own + 1] = 1;", "out of bounds"),
        ("data[own] = data[own - 1];", "out of bounds"),
        ("tile[own + 1] = 1;", "out of bounds"),
        ("dynamic[own + 1] = 1;", "out of bounds"),
        ("struct alignas(16) Four { float at[4]; }; *(Four*)(data + 1) = {};", "misaligned"),
        ("if (own == 5) __syncwarp(); __syncthreads();", "deadlock"),
    ] {
        let message = run_statements(statements).expect_err(statements);
        assert!(message.contains(fault) && message.contains(statements), "{message}");
    }
}

#[test]
fn the_limits_of_real_code_objects_are_read() {
    let source =
        "extern \"C\" __attribute__((global)) BOUND void entry(float* data, int size, Map map) {
        __attribute__((shared)) volatile float tile[100];
        tile[size] = map.words[3];
        *data = tile[size / 2];
    }";
    for (chip, bound, made_for) in [
        ("sm_80", "__launch_bounds__(128)", MadeFor::Cubin(80)),
        ("sm_90", "__launch_bounds__(128)", MadeFor::Cubin(90)),
        ("sm_120", "__launch_bounds__(128)", MadeFor::Cubin(120)),
        (
            "gfx942",
            "__attribute__((amdgpu_flat_work_group_size(1, 128)))",
            MadeFor::Amd("gfx942".into()),
        ),
    ] {
        let Some(device) = Device::double(chip) else { return };
        if !device.enter() {
            continue;
        }
        let source =
            format!("struct Map {{ long words[16]; }};\n{}", source.replace("BOUND", bound));
        let target = device.target().parse().unwrap();
        let toolchain = Toolchain::find(&target, &Default::default()).unwrap();
        let built =
            toolchain.compile(&Job::new("entry", &source, &default_options(&target))).unwrap();

        let code = CodeObject::parse(&built.object).unwrap();
        assert_eq!((code.made_for, code.name.as_str()), (made_for, "entry"));
        assert_eq!(
            (code.parameters, code.shared_bytes, code.most_threads),
            (vec![8, 4, 128], 400, 128)
        );
        assert!(code.registers > 0);
        if let Some(ptx) = built.portable {
            assert_eq!(CodeObject::parse(&ptx).unwrap().parameters, [8, 4, 128]);
        }
    }
}
