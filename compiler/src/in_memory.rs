//! Compiling from bytes to bytes.

use crate::build::{BuildEnvironment, ConfiguredModel, Options, Recipe};
use crate::failure::{Explain, Failure};
use crate::settings::Precision;
use bytes::Bytes;
use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;

/// The settings of [`compile()`], each written as the flag of `migx-aot build` takes it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CompileOptions {
    /// As `--target`, such as `cuda:sm_90`. The default is `cpu`.
    pub targets: Vec<String>,
    /// As `--dim`, such as `batch=8` or `sequence=1..512`.
    pub dimensions: Vec<String>,
    /// As `--shape`, such as `image=1,3,224,224`.
    pub shapes: Vec<String>,
    /// As `--state`, such as `auto` or `past.*=present.*`.
    pub state: Vec<String>,
    pub precision: Precision,
    /// As `--prefer-size`.
    pub prefer_size: bool,
    /// Hears of what does not stop the build.
    pub on_warning: Option<fn(&str)>,
}

/// Compiles an ONNX model that holds all its weights into a bundle.
///
/// The bundle is the one that `migx-aot build` makes. Each target needs its compiler on this
/// machine, and no cache is used.
///
/// ```no_run
/// # let model = Vec::new();
/// let mut options = migx_aot::CompileOptions::default();
/// options.dimensions.push("batch=1..64".into());
/// let bundle: Vec<u8> = migx_aot::compile(&model, &options)?;
/// # Ok::<(), migx_aot::Error>(())
/// ```
pub fn compile(model: &[u8], options: &CompileOptions) -> Result<Vec<u8>, Failure> {
    let mut parsed = Options { precision: options.precision, ..Options::default() };
    parsed.prefer_size = options.prefer_size;
    parsed.targets = parse_each(&options.targets)?;
    parsed.sizes.dimensions = parse_each(&options.dimensions)?;
    parsed.sizes.shapes = parse_each(&options.shapes)?;
    parsed.state = parse_each(&options.state)?;
    let environment = BuildEnvironment::new(Arc::new(options.on_warning.unwrap_or(|_| {})));
    crate::on_deep_stack(|| {
        let bytes = Bytes::copy_from_slice(model);
        let model = ConfiguredModel::decode(bytes, None, &parsed, &*environment.progress)?;
        Recipe::of(vec![model], &environment)?.build_in_memory(&environment)
    })
}

fn parse_each<T: FromStr<Err: Display>>(texts: &[String]) -> Result<Vec<T>, Failure> {
    texts.iter().map(|text| text.parse().explain(|| format!("cannot use {text:?}"))).collect()
}
