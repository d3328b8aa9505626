//! Which kernels a shape will launch, and with which sizes, before any run.
//!
//! The compiler lists these and the loader finishes them. A size that is read from data or counted
//! by a loop seldom recurs, so a launch that depends on one stays generic.

use crate::{Argument, ExpressionId, Follower, KernelId, Launch, Program, SizeMacro, Sizes, Step};
use std::collections::HashSet;

/// A kernel and a size for each of its macros. One without a size stays an argument.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KernelKey {
    pub kernel: KernelId,
    pub sizes: Vec<Option<i64>>,
}

/// The distinct keys, in the order of their first launch. `macros` has those of each kernel.
/// A macro gets no size if its expression `stays_open`.
pub fn forecast(
    program: &Program,
    macros: &[&[SizeMacro]],
    sizes: Sizes,
    stays_open: &dyn Fn(ExpressionId) -> bool,
) -> Vec<KernelKey> {
    let mut forecast = Forecast { program, macros, sizes, stays_open, keys: Vec::new() };
    if macros.iter().any(|macros| !macros.is_empty()) {
        // What was launched before a failure still counts.
        let _ = forecast.follow(&program.steps);
    }
    let mut seen = HashSet::new();
    forecast.keys.retain(|key| seen.insert(key.clone()));
    forecast.keys
}

struct Forecast<'program> {
    program: &'program Program,
    macros: &'program [&'program [SizeMacro]],
    sizes: Sizes,
    stays_open: &'program dyn Fn(ExpressionId) -> bool,
    keys: Vec<KernelKey>,
}

/// A run ends here with an error, and later sizes mean nothing.
struct Failure;

impl Forecast<'_> {
    fn known(&mut self, id: ExpressionId) -> Option<i64> {
        self.sizes.evaluate(&self.program.expressions, id).ok()
    }
}

impl<'program> Follower<'program> for Forecast<'program> {
    type Stop = Failure;

    fn sizes(&mut self) -> &mut Sizes {
        &mut self.sizes
    }

    fn decide(&mut self, id: ExpressionId) -> Result<Option<i64>, Failure> {
        Ok(self.known(id))
    }

    fn repeat(&mut self) -> Result<bool, Failure> {
        Ok(false)
    }

    fn launch(&mut self, _label: &str, launch: &Launch) -> Result<(), Failure> {
        let macros = self.macros[launch.kernel as usize];
        let is_empty = launch.grid.iter().any(|&id| self.known(id).is_some_and(|size| size <= 0));
        if is_empty {
            return Ok(());
        }
        let sizes = macros.iter().map(|item| match launch.arguments[item.argument as usize] {
            Argument::Size(size) if (self.stays_open)(size) => Some(None),
            Argument::Size(size) => self.known(size).map(Some),
            _ => None,
        });
        if let Some(sizes) = sizes.collect::<Option<Vec<_>>>()
            && sizes.iter().any(Option::is_some)
        {
            self.keys.push(KernelKey { kernel: launch.kernel, sizes });
        }
        Ok(())
    }

    fn act(&mut self, step: &Step) -> Result<(), Failure> {
        match step {
            Step::Require(needed) if self.known(needed.condition) == Some(0) => {
                return Err(Failure);
            }
            Step::ReadSizes { variables, .. } => {
                variables.iter().for_each(|&variable| self.sizes.set(variable, None))
            }
            _ => {}
        }
        Ok(())
    }
}
