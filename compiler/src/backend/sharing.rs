//! The kernels of a program. Equal ones are stored once, and so are many that differ only in
//! constants, as the steps of an unrolled loop do: their constants become arguments.

use super::expressions::Expressions;
use crate::emit::{Kernel, KernelSource};
use migx_format::{Argument, KernelId, Launch};
use std::collections::{BTreeSet, HashMap};

/// Fewer kernels keep their literals, which the compiler can make use of.
const LEAST_SHARERS: usize = 8;
const MOST_CONSTANT_ARGUMENTS: usize = 32;

#[derive(Default)]
pub struct Kernels {
    /// The forms, by the name that they have without their constants.
    families: HashMap<String, Vec<usize>>,
    forms: Vec<Form>,
    numbers: HashMap<(String, Vec<i64>), usize>,
}

/// A kernel with particular constants.
struct Form {
    kernel: Kernel,
    family: String,
    constants: Vec<i64>,
}

impl Kernels {
    /// Returns a number that stands for the kernel until [`Self::resolve`].
    pub fn add(&mut self, kernel: Kernel) -> KernelId {
        let mut constants = Vec::new();
        let without_constants = kernel.source(0, |mark| {
            constants.push(mark.bits);
            mark.conversion.into()
        });
        let family = without_constants.name;
        *self.numbers.entry((family.clone(), constants.clone())).or_insert_with(|| {
            self.families.entry(family.clone()).or_default().push(self.forms.len());
            self.forms.push(Form { kernel, family, constants });
            self.forms.len() - 1
        }) as KernelId
    }

    /// Gives each launch its real kernel and the constants that it passes. Returns the kernels.
    pub fn resolve(
        &self,
        launches: Vec<&mut Launch>,
        table: &mut Expressions,
    ) -> Vec<KernelSource> {
        let mut sources = Vec::new();
        // What the launches of each form become.
        let mut calls = Vec::new();
        let mut arguments_of = HashMap::new();
        let mut ids = HashMap::new();
        for Form { kernel, family, constants } in &self.forms {
            let arguments = arguments_of.entry(family).or_insert_with(|| self.arguments(family));
            let passed = BTreeSet::from_iter(arguments.iter().flatten().copied());
            let mut for_marks = arguments.iter();
            let source = kernel.source(passed.len(), |mark| match for_marks.next() {
                Some(Some(first)) => {
                    format!("({}(constant_{}))", mark.conversion, passed.range(..first).count())
                }
                _ => mark.literal.into(),
            });
            let id = *ids.entry(source.name.clone()).or_insert_with(|| {
                sources.push(source);
                sources.len() as KernelId - 1
            });
            calls.push((id, Vec::from_iter(passed.iter().map(|&mark| constants[mark]))));
        }
        for launch in launches {
            let (id, constants) = &calls[launch.kernel as usize];
            launch.kernel = *id;
            let sizes = constants.iter().map(|&constant| table.size(&constant.into()));
            launch.arguments.extend(sizes.map(Argument::Size));
        }
        sources
    }

    /// For each mark that becomes an argument, the first mark that always has the same value.
    fn arguments(&self, family: &str) -> Vec<Option<usize>> {
        let forms = Vec::from_iter(self.families[family].iter().map(|&form| &self.forms[form]));
        let mut firsts = HashMap::new();
        let arguments = Vec::from_iter((0..forms[0].constants.len()).map(|mark| {
            let values = Vec::from_iter(forms.iter().map(|form| form.constants[mark]));
            let varies = values.iter().any(|value| *value != values[0]);
            varies.then(|| *firsts.entry(values).or_insert(mark))
        }));
        let pays = forms.len() >= LEAST_SHARERS && firsts.len() <= MOST_CONSTANT_ARGUMENTS;
        if pays { arguments } else { Vec::new() }
    }
}
