//! Takes the place of this whole module in a loader that is built without the `finish` feature.
//! Generic and listed kernels run, and whatever demands a compiler is refused.

use crate::backend::Function;
use crate::kernels::Kernels;
use crate::{Bundle, Counters, Error, ErrorKind, Finish, Options, Result};
use migx_format::{KernelKey, Target};
use std::sync::Arc;

const REASON: &str = "this loader was built without its `finish` feature";

pub(crate) struct KernelCompiler;

impl KernelCompiler {
    pub fn new(_bundle: &Bundle, _program: usize, _target: Target, _options: &Options) -> Self {
        Self
    }

    pub fn least_driver(&self) -> Result<u32, String> {
        Err(REASON.into())
    }

    pub fn compile_all(&self, keys: &[&KernelKey]) -> Result<Vec<Vec<u8>>> {
        if keys.is_empty() { Ok(Vec::new()) } else { Err(refusal()) }
    }
}

fn refusal() -> Error {
    let advice = "The lazy and never modes run without a compiler";
    Error::new(ErrorKind::Compiler, format!("cannot finish kernels: {REASON}. {advice}"))
}

#[derive(Default)]
pub(crate) struct Finishing {}

impl Finishing {
    pub fn function(&self, _key: &KernelKey) -> Option<Arc<Function>> {
        None
    }

    pub fn ready_count(&self) -> usize {
        0
    }

    pub fn is_settled(&self) -> bool {
        true
    }
}

pub(crate) struct Finisher {
    mode: Finish,
}

impl Finisher {
    pub fn new(_compiler: KernelCompiler, options: &Options) -> Self {
        Self { mode: options.finish }
    }

    pub fn start(&self, kernels: &Kernels, symbols: &[i64]) -> Result<Finishing> {
        if self.mode == Finish::Eager && !kernels.unlisted_keys(symbols).is_empty() {
            return Err(refusal());
        }
        Ok(Finishing {})
    }

    pub fn prepare(&self, kernels: &Kernels, shapes: &[Vec<i64>]) -> Result<()> {
        let is_listed = |shape: &Vec<i64>| kernels.unlisted_keys(shape).is_empty();
        if self.mode == Finish::Never || shapes.iter().all(is_listed) {
            return Ok(());
        }
        Err(refusal())
    }

    pub fn advance(&self, _kernels: &Kernels, _finishing: &mut Finishing) {}

    pub fn counters(&self) -> Counters {
        Counters::default()
    }
}
