//! A small bundle that uses every kind of step, and ways to forge others from it.

use migx_format::*;
use std::io::{self, Cursor};

pub fn provenance() -> Provenance {
    Provenance {
        model: Digest::of(b"model"),
        key: Digest::of(b"key"),
        options: vec![("fp16".into(), "true".into())],
        tools: vec![("cc".into(), "gcc 12".into())],
    }
}

pub fn bundle() -> Vec<u8> {
    edited(|_| {}).unwrap().0
}

/// Writes the sample after a change to its entry.
pub fn edited(edit: impl FnOnce(&mut Entry)) -> io::Result<(Vec<u8>, Digest)> {
    write(edit, |_| {})
}

/// Writes the sample with a cache, after a change to its state.
pub fn with_state(edit: impl FnOnce(&mut StateLayout)) -> io::Result<Vec<u8>> {
    let first_shape = vec![Dimension::Symbol(0), Dimension::Fixed(0)];
    let cache =
        StateTensor { first_shape, row_axis: Some(0), length_axis: Some(1), in_place: true };
    let mut state = StateLayout { tensors: vec![cache], lengths: vec![1, 2], capacity: Some(2) };
    edit(&mut state);
    let add_cache = |Entry { signature, programs, .. }: &mut Entry| {
        let symbol = |name: &str| Symbol { name: name.into(), minimum: 0, maximum: 99 };
        signature.symbols.extend(["past", "capacity"].map(symbol));
        let element = ElementType::F16;
        let shape = vec![Dimension::Symbol(0), Dimension::Symbol(1)];
        signature.inputs.push(Input { name: "past".into(), element, shape });
        signature.outputs.push(Output { name: "present".into(), element, shape: vec![Some(0); 2] });
        programs.clear();
    };
    Ok(write(add_cache, |writer| writer.set_states(vec![state]))?.0)
}

/// Writes the sample with an optional sequence of strings and with labels, after a change to those.
pub fn with_roles(edit: impl FnOnce(&mut Roles)) -> io::Result<Vec<u8>> {
    let role = |part| Role { part, ..Role::default() };
    let text = Role { is_text: true, ..Role::default() };
    let shapes = Role { item_shape: Some(vec![None, Some(3)]), ..role(Part::Shapes) };
    let mut roles = Roles {
        inputs: vec![Role::default(), text, shapes, role(Part::Presence)],
        outputs: vec![Role { labels: Some(Labels::Integers(vec![-1, 7])), ..Role::default() }],
    };
    edit(&mut roles);
    let add_inputs = |entry: &mut Entry| {
        for (element, rank) in [(ElementType::U8, 2), (ElementType::I64, 2), (ElementType::Bool, 0)]
        {
            let shape = vec![Dimension::Fixed(8); rank];
            entry.signature.inputs.push(Input { name: element.to_string(), element, shape });
        }
    };
    Ok(write(add_inputs, |writer| writer.set_roles(vec![roles]))?.0)
}

fn write(
    edit: impl FnOnce(&mut Entry),
    add_sections: impl FnOnce(&mut Writer<Cursor<Vec<u8>>>),
) -> io::Result<(Vec<u8>, Digest)> {
    let mut writer = Writer::new(Cursor::new(Vec::new()))?;
    let target = Target::Cuda(90);
    writer.add_weight(b"first")?;
    let weight = writer.add_weight(&[7; 300])?;
    let kernel = Kernel {
        name: "k_0".into(),
        code: writer.add_code(&target, b"generic"),
        portable_code: Some(writer.add_code(&target, b"ptx")),
        source: vec![writer.add_source("prelude "), writer.add_source("body")],
        size_macros: vec![SizeMacro { name: "N".into(), argument: 1 }],
        listed: vec![ListedCode { sizes: vec![8], code: writer.add_code(&target, b"listed") }],
    };
    add_sections(&mut writer);
    writer.set_notes("notes".into());
    let mut entry = entry(target, weight, kernel);
    edit(&mut entry);
    let (output, digest) = writer.finish(&[entry], &provenance())?;
    Ok((output.into_inner(), digest))
}

fn entry(target: Target, weight: Span, kernel: Kernel) -> Entry {
    let expressions = vec![
        Expression::Symbol(0),
        Expression::Constant(-4),
        Expression::Binary(Operator::Multiply, 0, 1),
        Expression::Select(0, 1, 2),
    ];
    let requirement = Requirement { condition: 0, message: "n is {}".into(), values: vec![0] };
    let signature = Signature {
        symbols: vec![Symbol { name: "n".into(), minimum: 1, maximum: 512 }],
        expressions: expressions.clone(),
        inputs: vec![Input {
            name: "x".into(),
            element: ElementType::F32,
            shape: vec![Dimension::Symbol(0), Dimension::Fixed(3)],
        }],
        outputs: vec![Output {
            name: "y".into(),
            element: ElementType::I4,
            shape: vec![Some(3), None],
        }],
        requirements: vec![requirement.clone()],
        frozen: vec![FrozenInput { name: "axes".into(), position: 1 }],
    };
    let map = TensorMap {
        buffer: 2,
        byte_offset: 0,
        element: ElementType::F16,
        shape: vec![0, 0],
        byte_strides: vec![2],
        element_strides: vec![1, 1],
        swizzle_bytes: 128,
        window: TensorWindow::Tiled { shape: vec![64, 64] },
    };
    let launch = Launch {
        guard: Some(0),
        kernel: 0,
        arguments: vec![Argument::Buffer(0), Argument::Size(0), Argument::TensorMap(Box::new(map))],
        grid: [0; 3],
        block: [128, 1, 1],
        scratch_bytes: 0,
        attributes: vec![Attribute::Cluster([2, 1, 1]), Attribute::DependentLaunch],
    };
    let steps = vec![
        Step::Allocate { buffer: 3, bytes: 2 },
        Step::Launch { label: "first".into(), variants: vec![launch] },
        Step::ReadSizes { buffer: 3, variables: vec![1] },
        Step::If {
            condition: 0,
            then: vec![Step::Loop { condition: 0, body: vec![Step::Assign(vec![(1, 2)])] }],
            otherwise: vec![Step::Require(requirement)],
        },
        Step::Move { from: 3, to: 4 },
        Step::Allocate { buffer: 1, bytes: 2 },
        Step::Copy { from: 4, to: 1, bytes: 2 },
        Step::Release(4),
    ];
    let program = Program {
        target,
        least_driver: 12000,
        options: vec!["--fmad=false".into()],
        variables: 1,
        expressions,
        buffers: vec![
            Buffer::Input(0),
            Buffer::Output(0),
            Buffer::Weight(weight),
            Buffer::Temporary,
            Buffer::Temporary,
            Buffer::Status,
            Buffer::Counters(16),
        ],
        kernels: vec![kernel],
        steps,
        output_shapes: vec![vec![3, 0]],
        faults: vec!["an index is out of range".into()],
    };
    Entry { name: "main".into(), signature, programs: vec![program] }
}

/// A section as (kind, flags, bytes).
pub type RawSection = (u32, u32, Vec<u8>);

/// Takes a bundle apart by SPEC.md alone.
pub fn split(file: &[u8]) -> Vec<RawSection> {
    let number = |bytes: &[u8]| bytes.iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte));
    let rows = file[16..number(&file[12..16]) - 32].chunks(56);
    let section = |row: &[u8]| {
        let bytes = &file[number(&row[8..16])..][..number(&row[16..24])];
        (number(&row[..4]) as u32, number(&row[4..8]) as u32, bytes.to_vec())
    };
    rows.map(section).collect()
}

/// Puts sections together by SPEC.md alone, with the right hashes.
pub fn join(sections: &[RawSection]) -> Vec<u8> {
    let header_length = 16 + 56 * sections.len() + 32;
    let mut header = b"\x89MIGX\r\n\x1a\x01\0\0\0".to_vec();
    header.extend((header_length as u32).to_le_bytes());
    let mut file = vec![0; header_length];
    for (kind, flags, bytes) in sections {
        if [1, 2].contains(kind) {
            file.extend(vec![0; file.len().next_multiple_of(65536) - file.len()]);
        }
        header.extend([kind.to_le_bytes(), flags.to_le_bytes()].concat());
        header.extend([file.len(), bytes.len()].map(|size| (size as u64).to_le_bytes()).concat());
        header.extend(Digest::of(bytes).0);
        file.extend(bytes);
    }
    header.extend(Digest::of(&header).0);
    file[..header_length].copy_from_slice(&header);
    file
}

/// The sample with other bytes in its entries section.
pub fn with_entries(edit: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut sections = split(&bundle());
    edit(&mut sections[3].2);
    join(&sections)
}
