//! The programs that several tests run, and their right answers.

use crate::builder::Builder;
use migx_format::{Buffer, Step};
use migx_loader::{Bundle, Options, Session, TensorView};

pub const SCALE: &str = include_str!("../kernels/scale.c");
pub const ADD: &str = include_str!("../kernels/add.c");

/// z = x * 2 * 3 + y over [rows, columns]. It launches three times, from two kernels that
/// take only `columns` as a macro.
pub fn affine() -> Builder {
    affine_with(ADD, &[])
}

pub fn affine_with(add_source: &str, listed: &[i64]) -> Builder {
    let mut builder = Builder::new(&["rows", "columns"]);
    let shape @ [rows, columns] = [0, 1];
    let (x, y) = (builder.input("x", &shape), builder.input("y", &shape));
    let scale = builder.kernel("scale", SCALE, &[("COLUMNS", 3)], listed);
    let add = builder.kernel("add", add_source, &[("COLUMNS", 3)], listed);
    let (two, three) = (builder.weight(2.0), builder.weight(3.0));
    let doubled = builder.temporary(&shape);
    builder.launch(scale, rows, &[x, two, doubled], &[columns]);
    let scaled = builder.temporary(&shape);
    builder.launch(scale, rows, &[doubled, three, scaled], &[columns]);
    builder.step(Step::Release(doubled));
    let z = builder.output("z", &shape);
    builder.launch(add, rows, &[scaled, y, z], &[columns]);
    builder.step(Step::Release(scaled));
    builder
}

/// y = the positive elements of x, whose number only the run tells.
pub fn positives() -> Builder {
    let mut builder = Builder::new(&["length"]);
    let (length, one, two) = (0, builder.constant(1), builder.constant(2));
    let x = builder.input("x", &[length]);
    let kernel = builder.kernel("positives", include_str!("../kernels/positives.c"), &[], &[]);
    let status = builder.buffer(Buffer::Status);
    builder.program.faults.push("node \"filter\" met a NaN".into());
    let (kept, count_buffer) = (builder.temporary(&[length]), builder.temporary(&[two]));
    builder.launch(kernel, one, &[x, kept, count_buffer, status], &[length]);
    let (variable, count) = builder.variable();
    builder.step(Step::ReadSizes { buffer: count_buffer, variables: vec![variable] });
    let (y, bytes) = (builder.output("y", &[count]), builder.bytes(&[count]));
    builder.step(Step::Copy { from: kept, to: y, bytes });
    builder
}

/// Inputs of `affine`, and its output.
pub struct Case {
    pub shape: [usize; 2],
    pub x: Vec<f32>,
    pub y: Vec<f32>,
    pub z: Vec<f32>,
}

impl Case {
    pub fn new(rows: usize, columns: usize) -> Self {
        let x: Vec<_> = (0..rows * columns).map(|index| index as f32 * 0.37 - 5.0).collect();
        let y: Vec<_> = x.iter().map(|x| 1.0 / (x + 0.01)).collect();
        let z = x.iter().zip(&y).map(|(x, y)| x * 2.0 * 3.0 + y).collect();
        Self { shape: [rows, columns], x, y, z }
    }

    pub fn inputs(&self) -> [TensorView<'_>; 2] {
        [TensorView::new(&self.shape, &self.x), TensorView::new(&self.shape, &self.y)]
    }

    /// Runs the case, and checks every bit.
    #[track_caller]
    pub fn check(&self, session: &Session) {
        let outputs = session.run(&self.inputs()).unwrap();
        assert_eq!(outputs[0].shape(), self.shape);
        assert_eq!(outputs[0].as_slice::<f32>().unwrap(), self.z);
    }
}

pub fn try_open(bundle: &Bundle, set: impl FnOnce(&mut Options)) -> migx_loader::Result<Session> {
    let mut options = Options::default();
    set(&mut options);
    // SAFETY: the tests make their own bundles.
    unsafe { Session::new(bundle, &options) }
}

pub fn open_with(bundle: &Bundle, set: impl FnOnce(&mut Options)) -> Session {
    try_open(bundle, set).unwrap()
}

pub fn open(builder: Builder) -> Session {
    open_with(&builder.bundle(), |_| {})
}
