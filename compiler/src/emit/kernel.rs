//! One kernel under construction: its parameters, its generated functions and its templates.

use super::constant::{self, Mark};
use super::{Parameters, Store, Template, Writer, scalar_type, source};
use crate::graph::{Index, Scalar, Size};
use crate::schedule::{Bindings, Buffer};
use migx_format::SizeMacro;
use std::borrow::Cow;
use std::fmt::Display;

/// Few kernels call these functions of `math64.h`, and the others compile faster without it.
const WIDE_MATH_NAMES: [&str; 6] =
    ["f64", "sin_f32", "cos_f32", "atan_f32", "power_f32", "remainder_f32"];

#[derive(Clone)]
pub struct Kernel {
    /// A word for profiles, such as `matmul`.
    pub kind: &'static str,
    pub parameters: Parameters,
    defines: String,
    functions: String,
    /// The source files before and after the generated functions.
    headers: Vec<&'static str>,
    templates: Vec<&'static str>,
    /// The most that an index counts to, where no buffer bounds it.
    longest_loop: Size,
}

pub struct KernelSource {
    pub name: String,
    pub pieces: Vec<Cow<'static, str>>,
    pub size_macros: Vec<SizeMacro>,
}

impl Kernel {
    /// `preludes` are the files that say what a GPU is. A CPU has none.
    pub fn new(kind: &'static str, preludes: &[&'static str]) -> Self {
        let mut parameters = Parameters::default();
        parameters.on_gpu = !preludes.is_empty();
        Self {
            kind,
            parameters,
            defines: String::new(),
            functions: String::new(),
            headers: [preludes, &[source!("common.h"), source!("math.h")]].concat(),
            templates: Vec::new(),
            longest_loop: 0.into(),
        }
    }

    pub fn bindings(&mut self) -> &mut Bindings {
        &mut self.parameters.bindings
    }

    /// A variable for generated code.
    pub fn index(&mut self, extent: impl Into<Size>) -> Index {
        self.bindings().index(extent)
    }

    pub fn store(&mut self, buffer: &Buffer, offset: Size, value: Scalar) -> Store {
        Store { slot: self.parameters.written_slot(buffer), offset, value, follower: None }
    }

    /// Notes a loop that may be longer than any buffer, as a reduction over a broadcast is.
    pub fn counts_to(&mut self, extent: &Size) {
        self.longest_loop = self.longest_loop.maximum(extent);
    }

    pub fn add(&mut self, template: impl Template) {
        template.add_to(self);
    }

    /// Adds a source file that has no parameters after the generated functions.
    pub fn include(&mut self, source: &'static str) {
        self.templates.push(source);
    }

    /// Adds a source file that the generated functions call.
    pub fn header(&mut self, source: &'static str) {
        if !self.headers.contains(&source) {
            self.headers.push(source);
        }
    }

    pub(super) fn define(&mut self, name: &str, value: impl Display) {
        self.defines += &format!("#define {name} {value}\n");
    }

    /// Adds generated code, such as a function.
    pub fn write(&mut self, code: impl FnOnce(&mut Writer)) {
        self.functions += &Writer::text_of(&mut self.parameters, code);
    }

    /// Generates `INLINE RESULT name(PARAMETERS, index .., EXTRA ..)` with any body. `head` is
    /// `RESULT name`, and each of `extra` a whole declaration, such as `const float *values`.
    pub fn procedure(
        &mut self,
        head: &str,
        indices: &[&Index],
        extra: &[&str],
        body: impl FnOnce(&mut Writer),
    ) {
        let indices = indices.iter().map(|index| format!(", index {}", Writer::index_name(index)));
        let rest: String = indices.chain(extra.iter().map(|extra| format!(", {extra}"))).collect();
        self.write(|writer| writer.block(format!("INLINE {head}(PARAMETERS{rest})"), body));
    }

    /// Generates a function that returns `value`. Each of `arguments` is a declaration, with the
    /// part of `value` that it stands for, if there is one.
    pub fn function(
        &mut self,
        name: &str,
        indices: &[&Index],
        arguments: &[(&str, Option<&Scalar>)],
        value: &Scalar,
    ) {
        let head = format!("{} {name}", scalar_type(value.element()));
        let declarations = Vec::from_iter(arguments.iter().map(|(declaration, _)| *declaration));
        self.procedure(&head, indices, &declarations, |writer| {
            for (declaration, part) in arguments {
                let (_, name) = declaration.rsplit_once(' ').expect("a type comes before the name");
                part.iter().for_each(|part| writer.bind(part, name));
            }
            let value = writer.scalar(value);
            writer.line(format!("return {value};"));
        });
    }

    /// Generates `index name(PARAMETERS, index ..)`, which returns `size`.
    pub fn size_function(&mut self, name: &str, indices: &[&Index], size: &Size) {
        self.procedure(&format!("index {name}"), indices, &[], |writer| {
            let size = writer.offset(size);
            writer.line(format!("return {size};"));
        });
    }

    /// Adds what depends on all the rest. Nothing may be added afterwards.
    pub fn complete(&mut self) {
        if WIDE_MATH_NAMES.iter().any(|name| self.functions.contains(name)) {
            self.header(source!("math64.h"));
        }
        if !self.parameters.on_gpu {
            self.include(source!("cpu/entry.c"));
        }
        let maps = self.parameters.tensor_maps.iter().map(|(_, map)| &map.buffer);
        let counts = self.parameters.bindings.buffers.iter().chain(maps).map(|it| &it.count);
        let counts = counts.chain(&self.parameters.bounds_on_values);
        let largest = counts.fold(self.longest_loop.clone(), |largest, it| largest.maximum(it));
        // Half the range leaves room for offsets a tile past the end.
        let fits = largest.less(1 << 30);
        if !self.parameters.on_gpu || self.parameters.needs_wide_index || fits.has_variables() {
            self.define("NARROW_INDEX", 0);
        } else if let Some(fits) = fits.as_constant() {
            self.define("NARROW_INDEX", fits);
        } else {
            // Only a finished kernel knows.
            let fits = self.parameters.size(&fits);
            self.defines += &format!(
                "#ifdef {fits}\n#define NARROW_INDEX {fits}\n#else\n#define NARROW_INDEX 0\n#endif\n"
            );
        }
    }

    /// The source, with what `resolve` gives for each marked constant, and with this many
    /// parameters for constants.
    pub fn source(&self, constants: usize, resolve: impl FnMut(Mark) -> String) -> KernelSource {
        let macros = self.defines.clone() + &self.parameters.macros(constants);
        let mut pieces: Vec<Cow<str>> = vec![macros.into()];
        pieces.extend(self.headers.iter().copied().map(Cow::from));
        pieces.push(constant::resolved(&self.functions, resolve).into());
        pieces.extend(self.templates.iter().copied().map(Cow::from));
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        pieces.iter().for_each(|piece| hasher.update(piece.as_bytes()));
        let name = format!("{}_{:024x}", self.kind, hasher.digest128() >> 32);
        pieces[0] = format!("#define KERNEL_NAME {name}\n{}", pieces[0]).into();
        KernelSource { name, pieces, size_macros: self.parameters.size_macros() }
    }
}
