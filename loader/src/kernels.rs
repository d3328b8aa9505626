//! The kernels that come with the bundle, loaded once for a session.

use crate::backend::{Backend, Fit, Function};
use crate::finishing::KernelCompiler;
use crate::{Bundle, Error, Result};
use migx_format::{
    Expression, ExpressionId, KernelId, KernelKey, Operator, Program, Sizes, Span, forecast,
};
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

pub(crate) struct Kernels {
    bundle: Bundle,
    program: usize,
    backend: Arc<dyn Backend>,
    fit: Fit,
    generic: Vec<OnceLock<Arc<Function>>>,
    /// Empty unless the bundle's code objects run as they are.
    listed: HashMap<KernelKey, (Span, OnceLock<Arc<Function>>)>,
    /// For each of the program's expressions, whether it changes with a state's lengths.
    varying: Vec<bool>,
}

impl Kernels {
    /// Loads nothing yet.
    pub fn new(bundle: &Bundle, program: usize, backend: Arc<dyn Backend>, fit: Fit) -> Self {
        let kernels = &bundle.entry().programs[program].kernels;
        let mut listed = HashMap::new();
        for (kernel, id) in kernels.iter().zip(0..).filter(|_| fit == Fit::Code) {
            for code in &kernel.listed {
                let key =
                    KernelKey { kernel: id, sizes: code.sizes.iter().copied().map(Some).collect() };
                listed.insert(key, (code.code, OnceLock::new()));
            }
        }
        let generic = kernels.iter().map(|_| OnceLock::new()).collect();
        let varying = bundle.state().varying(&bundle.entry().programs[program].expressions);
        Self { bundle: bundle.clone(), program, backend, fit, generic, listed, varying }
    }

    pub fn varies(&self, size: ExpressionId) -> bool {
        self.varying[size as usize]
    }

    /// Whether finishing leaves a size as an argument, since it would never recur. A test, such as
    /// whether 32-bit offsets will do, seldom changes its outcome.
    pub fn stays_open(&self, size: ExpressionId) -> bool {
        let expression = self.program().expressions[size as usize];
        self.varies(size)
            && !matches!(expression, Expression::Binary(Operator::Less | Operator::Equal, ..))
    }

    /// Loads every generic and static kernel, so that no later shape waits for a driver.
    pub fn load_all(&self, compiler: &KernelCompiler) -> Result<()> {
        let ids = 0..self.generic.len() as KernelId;
        if self.fit != Fit::Source {
            return ids.into_iter().try_for_each(|kernel| self.generic(kernel).map(drop));
        }
        let keys: Vec<_> = ids.map(|kernel| KernelKey { kernel, sizes: Vec::new() }).collect();
        for (key, code) in keys.iter().zip(compiler.compile_all(&keys.iter().collect::<Vec<_>>())?)
        {
            once(&self.generic[key.kernel as usize], || self.load(key.kernel, &code))?;
        }
        Ok(())
    }

    /// The form that takes any sizes.
    pub fn generic(&self, id: KernelId) -> Result<Arc<Function>> {
        let kernel = &self.program().kernels[id as usize];
        let span = match self.fit {
            Fit::PortableCode => {
                kernel.portable_code.ok_or_else(|| Error::malformed("a kernel has no PTX"))?
            }
            // After `load_all`, a kernel that was compiled from source is found loaded.
            Fit::Code | Fit::Source => kernel.code,
        };
        once(&self.generic[id as usize], || self.load_stored(id, span))
    }

    /// The finished kernels that a shape would launch, and that the bundle does not hold.
    pub fn unlisted_keys(&self, symbols: &[i64]) -> Vec<KernelKey> {
        let program = self.program();
        let macros: Vec<_> = program.kernels.iter().map(|kernel| &kernel.size_macros[..]).collect();
        let mut keys = forecast(program, &macros, Sizes::new(symbols), &|id| self.stays_open(id));
        keys.retain(|key| !self.listed.contains_key(key));
        keys
    }

    pub fn listed(&self, key: &KernelKey) -> Option<Result<Arc<Function>>> {
        let (span, loaded) = self.listed.get(key)?;
        Some(once(loaded, || self.load_stored(key.kernel, *span)))
    }

    /// Loads some form of a kernel.
    pub fn load(&self, kernel: KernelId, code: &[u8]) -> Result<Arc<Function>> {
        self.backend.load(&self.program().kernels[kernel as usize].name, code).map(Arc::new)
    }

    pub fn program(&self) -> &Program {
        &self.bundle.entry().programs[self.program]
    }

    fn load_stored(&self, kernel: KernelId, span: Span) -> Result<Arc<Function>> {
        match self.bundle.linked_code(self.program()) {
            Some(code) => code.function(span).map(Arc::new),
            None => self.load(kernel, self.bundle.code(span)),
        }
    }
}

fn once(
    loaded: &OnceLock<Arc<Function>>,
    load: impl FnOnce() -> Result<Arc<Function>>,
) -> Result<Arc<Function>> {
    if let Some(function) = loaded.get() {
        return Ok(function.clone());
    }
    let function = load()?;
    Ok(loaded.get_or_init(|| function).clone())
}
