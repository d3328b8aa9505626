//! What the loader itself costs on the CPU, in time and in memory (the latter on Linux).
//!
//! `cargo bench -p migx-loader` measures small bundles of its own. With
//! `-- BUNDLE DIMENSION=SIZE...` it measures opening that bundle, and the memory of running it.

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/api/builder.rs"]
mod builder;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/api/models.rs"]
mod models;

use builder::Builder;
use migx_format::{Contents, Sizes, Step};
use migx_loader::{Bundle, Dimension, OutputBuffer, TensorView};
use models::{Case, affine, open_with};
use std::time::Instant;

const MEGABYTE: f64 = 1e6;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if let Some((path, sizes)) = arguments.split_first() {
        let sizes = sizes.iter().map(|size| size.split_once('=').expect("DIMENSION=SIZE"));
        let sizes: Vec<_> =
            sizes.map(|(name, size)| (name, size.parse().expect("a size"))).collect();
        return model(path, &sizes);
    }
    warm_runs();
    many_shapes();
    many_sessions();
}

/// The median over batches, in microseconds for each call.
fn microseconds(calls: u32, mut call: impl FnMut()) -> f64 {
    let mut batches = [(); 21].map(|()| {
        let start = Instant::now();
        (0..calls).for_each(|_| call());
        start.elapsed() / calls
    });
    batches.sort();
    batches[10].as_secs_f64() * 1e6
}

/// A line of a file such as /proc/self/status, in megabytes.
fn megabytes(file: &str, field: &str) -> f64 {
    let text = std::fs::read_to_string(file).unwrap_or_default();
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    value.map_or(f64::NAN, |kibibytes| kibibytes.parse::<f64>().unwrap() * 1024.0 / MEGABYTE)
}

fn private_megabytes() -> f64 {
    megabytes("/proc/self/status", "RssAnon:")
}

fn warm_runs() {
    let mut builder = Builder::new(&["rows", "columns"]);
    let (x, factor) = (builder.input("x", &[0, 1]), builder.weight(2.0));
    let kernel = builder.kernel("scale", models::SCALE, &[("COLUMNS", 3)], &[]);
    let y = builder.output("y", &[0, 1]);
    builder.launch(kernel, 0, &[x, factor, y], &[1]);
    let session = open_with(&builder.bundle(), |_| {});
    let mut context = session.context().unwrap();
    for (rows, tasks) in [(1, "one task"), (64, "64 tasks on the pool")] {
        let (shape, x, mut y) = ([rows, 16], vec![1.0_f32; rows * 16], vec![0.0_f32; rows * 16]);
        let into = microseconds(10_000, || {
            let inputs = [TensorView::new(&shape, &x)];
            context.run_into(&inputs, &mut [OutputBuffer::new(&mut y)]).unwrap();
        });
        let owned =
            microseconds(10_000, || drop(session.run(&[TensorView::new(&shape, &x)]).unwrap()));
        println!("one kernel, {tasks}: run_into {into:.3} us, Session::run {owned:.3} us");
    }
}

fn many_shapes() {
    let session = open_with(&affine().bundle(), |options| options.allow_compiler_process = true);
    let mut readings = Vec::new();
    for index in 1..=10_000 {
        // Each width comes once, and small and large ones are mixed.
        Case::new(4, index * 7919 % 10_007).check(&session);
        readings.extend((index % 2500 == 0).then(private_megabytes));
    }
    println!("private MB after each 2,500 of 10,000 shapes: {readings:.1?}");
}

fn many_sessions() {
    let (file, case) = (affine().write(), Case::new(256, 1024));
    let mut readings = Vec::new();
    for index in 1..=1000 {
        case.check(&open_with(&Bundle::from_bytes(&file).unwrap(), |_| {}));
        readings.extend((index % 250 == 0).then(private_megabytes));
    }
    println!("private MB after each 250 of 1,000 sessions: {readings:.1?}");
}

fn model(path: &str, sizes: &[(&str, usize)]) {
    let size_of = |name: &str| sizes.iter().find(|size| size.0 == name).expect(name).1;
    let open = || open_with(&Bundle::open(path).unwrap(), |_| {});
    let opening = microseconds(1, || drop(open())) / 1e3;
    let before = private_megabytes();
    let session = open();

    let size = |dimension: &Dimension| match dimension {
        Dimension::Fixed(size) => *size,
        _ => size_of(&dimension.to_string()),
    };
    let inputs = session.bundle().inputs().iter().map(|input| {
        let shape: Vec<_> = input.shape.iter().map(size).collect();
        (input.element, vec![0; input.element.bytes(&shape).unwrap()], shape)
    });
    let inputs: Vec<_> = inputs.collect();
    let views =
        inputs.iter().map(|(element, data, shape)| TensorView::from_bytes(*element, shape, data));
    let views: Vec<_> = views.collect();
    let runs = [(); 4].map(|()| {
        let start = Instant::now();
        session.run(&views).unwrap();
        start.elapsed().as_secs_f64() * 1e3
    });
    let private = private_megabytes() - before;
    let shared = megabytes("/proc/self/status", "RssFile:");
    let live = peak_live_bytes(path, &session.target(), size_of) as f64 / MEGABYTE;
    println!("opening {opening:.2} ms, first runs {runs:.1?} ms");
    println!("private {private:.1} MB for {live:.1} MB of live activations; {shared:.0} MB shared");
}

/// The most bytes of temporaries and outputs that a program without branches has live at once.
fn peak_live_bytes(path: &str, target: &str, size_of: impl Fn(&str) -> usize) -> i64 {
    let entry = Contents::read(&std::fs::read(path).unwrap()).unwrap().entries.remove(0);
    let program = entry.programs.iter().find(|it| it.target.to_string() == target).unwrap();
    let symbols = entry.signature.symbols.iter().map(|symbol| size_of(&symbol.name) as i64);
    let mut sizes = Sizes::new(&symbols.collect::<Vec<_>>());
    let (mut live, mut peak) = (vec![0; program.buffers.len()], 0);
    for step in &program.steps {
        match *step {
            Step::Allocate { buffer, bytes } => {
                live[buffer as usize] = sizes.evaluate(&program.expressions, bytes).unwrap();
            }
            Step::Release(buffer) => live[buffer as usize] = 0,
            Step::Move { from, to } => live.swap(from as usize, to as usize),
            _ => {}
        }
        peak = peak.max(live.iter().sum());
    }
    peak
}
