//! All of the Rust API of release 0.1.0. It only ever gains the lines of later releases.
//!
//! Most of it is checked by compiling: each item is given the type that it had.

use migx_loader::*;
use std::ffi::{OsString, c_void};
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::panic::UnwindSafe;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

macro_rules! implements {
    ($($subject:ty),+ => $($bounds:tt)+) => {{
        fn check<T: $($bounds)+>() {}
        $(check::<$subject>();)+
    }};
}

/// The fields' types, and that they can be set.
macro_rules! fields {
    ($subject:ty { $($field:ident: $kind:ty),+ }) => {
        $(let _: fn(&mut $subject) -> &mut $kind = |subject| &mut subject.$field;)+
    };
}

type Outputs = Result<Vec<Tensor>>;
type Shapes = Vec<Vec<Option<usize>>>;
type NamedShapes<'a> = [&'a [(&'a str, usize)]];

#[test]
fn types_keep_their_traits() {
    implements!(Bundle, Session, Tensor, Options, Error, ShapeLog => Send + Sync + Debug + 'static);
    implements!(Context, OutputBuffer => Send + Debug);
    implements!(TensorView, Stream => Copy + Send + Sync + Debug);
    implements!(Bundle, Options => Clone);
    implements!(Error, TensorInfo, Dimension, ShapeLog, Timing => Clone + Eq + Debug + UnwindSafe);
    implements!(Device, ErrorKind, ElementType, Form => Copy + Eq + Hash + Debug);
    implements!(Finish, Counters, Stream => Copy + Eq + Debug);
    implements!(Options, Finish, Counters, ShapeLog => Default);
    implements!(Device, Dimension, TensorInfo, ShapeLog, Form, ElementType => Display);
    implements!(Device, Finish => FromStr<Err = Error>);
    implements!(ElementType => Ord);
    implements!(bool, u8, i8, u16, i16, u32, i32, u64, i64, f32, f64 => Element);
    implements!(Error, migx_aot::Error => std::error::Error + Send + Sync + 'static);
    implements!(migx_aot::Build => Clone + Debug + Send + Sync);
}

#[test]
fn functions_keep_their_signatures() {
    let _: fn(PathBuf) -> std::result::Result<Bundle, Error> = Bundle::open;
    let _: fn(&[u8]) -> Result<Bundle> = Bundle::from_bytes;
    let _: fn(&'static [u8]) -> Result<Bundle> = Bundle::from_static;
    let _: fn(&Bundle) -> Result<()> = Bundle::verify;
    let _: fn(&Bundle, &str) -> Result<()> = Bundle::expect_digest;
    let _: fn(&Bundle) -> String = Bundle::digest;
    let _: [fn(&Bundle) -> &[TensorInfo]; 2] = [Bundle::inputs, Bundle::outputs];
    let _: fn(&Bundle) -> Vec<String> = Bundle::targets;

    let _: unsafe fn(&Bundle, &Options) -> Result<Session> = Session::new;
    let _: fn(&Session, &[TensorView]) -> Outputs = Session::run;
    let _: fn(&Session) -> Result<Context> = Session::context;
    let _: fn(&Session, &NamedShapes) -> Result<()> = |session, shapes| session.prepare(shapes);
    let _: fn(&Session, &[&[usize]]) -> Result<Shapes> = Session::output_shapes;
    let _: fn(&Session, TensorView) -> Result<Tensor> = Session::upload;
    let _: fn(&Session) -> &Bundle = Session::bundle;
    let _: fn(&Session) -> Device = Session::device;
    let _: fn(&Session) -> String = Session::target;
    let _: fn(&Session) -> &[String] = Session::target_reasons;
    let _: fn(&Session) -> Duration = Session::driver_startup;
    let _: fn(&Session) -> Counters = Session::counters;
    let _: fn(&Session) -> ShapeLog = Session::recorded_shapes;

    let _: fn(&mut Context, &[TensorView]) -> Outputs = Context::run;
    let _: fn(&mut Context, &[TensorView]) -> Outputs = Context::run_on_device;
    let _: fn(&mut Context, &[TensorView], &mut [OutputBuffer]) -> Result<()> = Context::run_into;
    let _: unsafe fn(&mut Context, &[TensorView], &mut [OutputBuffer]) -> Result<()> =
        Context::enqueue;
    let _: fn(&mut Context) -> Result<()> = Context::synchronize;
    let _: fn(&mut Context, Option<Stream>) -> Result<()> = Context::set_stream;
    let _: fn(&Context, usize) -> Option<&[usize]> = Context::output_shape;
    let _: fn(&mut Context, &[TensorView]) -> Result<Vec<Timing>> = Context::profile;

    let _: fn(&Tensor) -> ElementType = Tensor::element;
    let _: fn(&Tensor) -> &[usize] = Tensor::shape;
    let _: fn(&Tensor) -> Device = Tensor::device;
    let _: fn(&Tensor) -> *mut c_void = Tensor::as_ptr;
    let _: fn(&Tensor) -> Result<&[f32]> = Tensor::as_slice::<f32>;
    let _: fn(&Tensor) -> Result<&[u8]> = Tensor::as_bytes;
    let _: fn(&Tensor) -> Result<Vec<u8>> = Tensor::to_bytes;
    let _: fn(&Tensor) -> TensorView = Tensor::view;
    let _: fn(&mut Tensor) -> OutputBuffer = Tensor::as_output;

    let _: unsafe fn(*mut c_void) -> Stream = Stream::from_raw;
    let _: fn(&Error) -> ErrorKind = Error::kind;
    let _: fn(ElementType, &[usize]) -> Option<usize> = ElementType::bytes;
    let _: (usize, &'static str) = const { (f32::TYPE.bits(), ElementType::ALL[0].name()) };
    let _: Vec<(&'static str, u64)> = Counters::default().by_name().collect();
    let _: Option<(Vec<(&str, usize)>, u64)> = ShapeLog::default().shapes().next();
    borrowing_functions(&());
}

fn borrowing_functions<'a>(_: &'a ()) {
    let _: fn(&'a [usize], &'a [f32]) -> TensorView<'a> = TensorView::new::<f32>;
    let _: fn(ElementType, &'a [usize], &'a [u8]) -> TensorView<'a> = TensorView::from_bytes;
    let _: unsafe fn(ElementType, &'a [usize], Device, *const c_void, usize) -> TensorView<'a> =
        TensorView::from_raw;
    let _: fn(TensorView<'a>, &'a str) -> TensorView<'a> = TensorView::named;
    let _: fn(&'a mut [f32]) -> OutputBuffer<'a> = OutputBuffer::new::<f32>;
    let _: fn(&'a mut [u8]) -> OutputBuffer<'a> = OutputBuffer::from_bytes;
    let _: unsafe fn(Device, *mut c_void, usize) -> OutputBuffer<'a> = OutputBuffer::from_raw;
}

#[test]
fn structures_and_enumerations_keep_their_members() {
    fields!(Options {
        device: Option<Device>,
        threads: Option<usize>,
        finish: Finish,
        allow_compiler_process: bool,
        compiler_timeout: Duration,
        cache_dir: Option<PathBuf>,
        most_kernels: usize,
        most_shapes: usize,
        record_shapes: bool,
        graphs: Option<bool>,
        library_folders: Vec<PathBuf>,
        site_packages: Vec<PathBuf>,
        on_warning: Option<WarningHandler>
    });
    let _: WarningHandler = Arc::new(|_: &str| {});
    fields!(TensorInfo { name: String, element: ElementType, shape: Vec<Dimension> });
    fields!(Counters { runs: u64, launches: u64, generic_launches: u64, compiled: u64 });
    fields!(Counters { cache_hits: u64, finished_kernels: u64 });
    fields!(Timing { label: String, kernel: String, form: Form, grid: [u64; 3] });
    fields!(Timing { start: Duration, duration: Duration });

    let _ = [Dimension::Fixed(1_usize), Dimension::Derived(String::new()), Dimension::Unknown];
    let _: fn(Dimension) -> Option<(String, usize, usize)> = |dimension| match dimension {
        Dimension::Dynamic { name, minimum, maximum, .. } => Some((name, minimum, maximum)),
        _ => None,
    };
    use ErrorKind::{Argument, Compiler, Digest, Fault, InvalidBundle, Io, NoDevice, OutOfMemory};
    let _ = [Io, InvalidBundle, ErrorKind::Version, Digest, NoDevice];
    let _ = [Argument, Fault, Compiler, OutOfMemory, ErrorKind::Device];
}

#[test]
fn names_keep_their_spelling() {
    fn spelled<T: Display>(items: &[T]) -> String {
        items.iter().map(T::to_string).collect::<Vec<_>>().join(" ")
    }
    assert_eq!(spelled(&[Device::Cpu, Device::Cuda(1_u32), Device::Hip(0)]), "cpu cuda:1 hip:0");
    let forms = [Form::Static, Form::Generic, Form::Listed, Form::Finished];
    assert_eq!(spelled(&forms), "static generic listed finished");
    let modes = ["lazy", "eager", "never"].map(|name| name.parse::<Finish>().unwrap());
    assert_eq!(modes, [Finish::Lazy, Finish::Eager, Finish::Never]);

    use ElementType::*;
    let integers = [Bool, U2, I2, U4, I4, U8, I8, U16, I16, U32, I32, U64, I64];
    let names = "bool uint2 int2 uint4 int4 uint8 int8 uint16 int16 uint32 int32 uint64 int64";
    assert_eq!(spelled(&integers), names);
    assert_eq!(spelled(&[F16, BF16, F32, F64]), "float16 bfloat16 float32 float64");
    let names = "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu";
    assert_eq!(spelled(&[F8E4M3Fn, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, F8E8M0]), names);
    assert_eq!(spelled(&[F4E2M1, F6E2M3, F6E3M2]), "float4_e2m1fn float6_e2m3fn float6_e3m2fn");
}

#[test]
fn build_scripts_keep_their_calls() {
    let embedded: Result<Bundle> = include_bundle!("../bundles/version-1/static/model.migx");
    embedded.unwrap().verify().unwrap();

    let build: migx_aot::Build = migx_aot::build(Path::new("absent.onnx")).target("cpu");
    let build = build.flags(["--dim", "n=8"]).flags(vec![OsString::from("--no-cache")]);
    let written: std::result::Result<String, migx_aot::Error> = build.write("unwritten.migx");
    assert!(written.unwrap_err().to_string().contains("cannot read absent.onnx"));
}
