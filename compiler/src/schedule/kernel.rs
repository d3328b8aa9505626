//! One kernel under construction: its parameters, its generated functions and its template.

use super::{Buffer, KernelSource, LowerError, Lowering, Result};
use crate::emit::{BufferParameter, Parameters, Store, Writer, scalar_type};
use crate::graph::{ElementType, Index, Scalar, Size, Value};
use migx_format::{self as format, Argument, KernelId, TensorWindow};
use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::sync::Arc;

const SHARED_PRELUDES: [&str; 2] =
    [include_str!("../../kernels/common.h"), include_str!("../../kernels/math.h")];
/// Few kernels need it, and the others compile faster without it.
const WIDE_MATH: &str = include_str!("../../kernels/math64.h");
const WIDE_MATH_NAMES: [&str; 6] =
    ["f64", "sin_f32", "cos_f32", "atan_f32", "power_f32", "remainder_f32"];

pub struct Kernel<'k> {
    pub(super) lowering: &'k dyn Host,
    kind: &'static str,
    parameters: Parameters,
    /// The buffer behind each buffer parameter.
    pub(super) buffers: Vec<Buffer>,
    tensor_maps: Vec<TensorMap>,
    defines: String,
    functions: String,
    /// Source files to go before and after the generated functions.
    headers: Vec<&'static str>,
    templates: Vec<&'static str>,
    indices: u32,
    /// The most that an index counts to, where no buffer bounds it.
    longest_loop: Size,
    pub(super) elements: HashMap<(Value, Vec<Size>), Scalar>,
    /// A value that the template computes, with the scalar that stands for its element.
    pub(super) accumulator: Option<(Value, Scalar)>,
    pub(super) origins: BTreeMap<u32, Arc<str>>,
    /// Inlining cannot stop half-way, so a failure waits here for the launch.
    pub(super) failure: Option<LowerError>,
}

/// The description of a CUDA tensor map; see [`format::TensorMap`].
pub struct TensorMap {
    pub buffer: Buffer,
    pub byte_offset: Size,
    pub shape: Vec<Size>,
    pub byte_strides: Vec<Size>,
    pub element_strides: Vec<u32>,
    pub swizzle_bytes: u32,
    pub window: TensorWindow,
}

/// A [`Lowering`] without its lifetime, which would otherwise spread to every kernel.
pub(super) trait Host {
    fn target(&self) -> &format::Target;
    fn backend(&self) -> &dyn crate::backend::Backend;
    fn state(&self) -> std::cell::RefMut<'_, super::lowering::State>;
    fn stored_constant(&self, value: &Value) -> Result<super::inline::StoredConstant>;
}

impl Host for Lowering<'_> {
    fn target(&self) -> &format::Target {
        self.target
    }

    fn backend(&self) -> &dyn crate::backend::Backend {
        self.backend
    }

    fn state(&self) -> std::cell::RefMut<'_, super::lowering::State> {
        self.state.borrow_mut()
    }

    fn stored_constant(&self, value: &Value) -> Result<super::inline::StoredConstant> {
        self.store_constant(value)
    }
}

impl<'k> Kernel<'k> {
    pub(super) fn new(lowering: &'k dyn Host, kind: &'static str) -> Self {
        Self {
            lowering,
            kind,
            parameters: Parameters { on_gpu: !lowering.target().is_cpu(), ..Parameters::default() },
            buffers: Vec::new(),
            tensor_maps: Vec::new(),
            defines: String::new(),
            functions: String::new(),
            headers: Vec::new(),
            templates: Vec::new(),
            // Lower ids name the axes of views.
            indices: 64,
            longest_loop: 0.into(),
            elements: HashMap::new(),
            accumulator: None,
            origins: BTreeMap::new(),
            failure: None,
        }
    }

    pub fn kind(&self) -> &'static str {
        self.kind
    }

    pub fn set_kind(&mut self, kind: &'static str) {
        self.kind = kind;
    }

    pub(super) fn origins(&self) -> impl Iterator<Item = String> {
        self.origins.values().map(|origin| origin.to_string())
    }

    /// A variable for generated code.
    pub fn index(&mut self, extent: impl Into<Size>) -> Index {
        self.indices += 1;
        Index::new(self.indices, extent.into())
    }

    /// Notes a loop that may be longer than any buffer, as a reduction over a broadcast is.
    pub fn counts_to(&mut self, extent: &Size) {
        self.longest_loop = self.longest_loop.maximum(extent);
    }

    pub fn define(&mut self, name: &str, value: impl Display) {
        self.defines += &format!("#define {name} {value}\n");
    }

    /// Defines `name` as an `index`: a literal in static and finished code, else an argument.
    pub fn size(&mut self, name: &str, size: &Size) {
        let value = self.parameters.index_size(size);
        self.define(name, value);
    }

    /// Defines `name` as a pointer to constant elements.
    pub fn input(&mut self, name: &str, buffer: &Buffer) {
        let slot = self.slot(buffer, false);
        self.define(name, format!("buffer_{slot}"));
    }

    /// Defines `name` as a pointer to elements that the kernel may write.
    pub fn output(&mut self, name: &str, buffer: &Buffer) {
        let slot = self.slot(buffer, true);
        self.define(name, format!("buffer_{slot}"));
    }

    /// Adds a parameter of the type `TensorMap`, which the template defines. Such a template's
    /// entry takes `(TENSOR_MAPS PARAMETERS)`.
    pub fn tensor_map(&mut self, name: &'static str, map: TensorMap) {
        self.parameters.tensor_maps.push(name);
        self.tensor_maps.push(map);
    }

    /// Adds a source file before the generated functions, after the target's preludes.
    pub fn header(&mut self, source: &'static str) {
        self.headers.push(source);
    }

    /// Adds a source file after the generated functions.
    pub fn include(&mut self, source: &'static str) {
        self.templates.push(source);
    }

    /// The position of a buffer among the parameters, which is what a `Load` names here.
    pub fn slot(&mut self, buffer: &Buffer, is_written: bool) -> usize {
        let role = self.lowering.state().buffers[buffer.id as usize];
        let is_fixed = matches!(role, format::Buffer::Weight(_));
        let parameter =
            BufferParameter { buffer: buffer.id, element: buffer.element, is_written, is_fixed };
        let slot = self.parameters.buffer(parameter);
        if slot == self.buffers.len() {
            self.buffers.push(buffer.clone());
        }
        slot
    }

    /// The buffer that a `Load` names.
    pub fn buffer(&self, slot: usize) -> &Buffer {
        &self.buffers[slot]
    }

    pub fn load(&mut self, buffer: &Buffer, offset: Size) -> Scalar {
        Scalar::load(self.slot(buffer, false), buffer.element, vec![offset])
    }

    pub fn store(&mut self, buffer: &Buffer, offset: Size, value: Scalar) -> Store {
        Store { slot: self.slot(buffer, true), offset, value }
    }

    /// Adds generated code, such as a function.
    pub fn write(&mut self, code: impl FnOnce(&mut Writer)) {
        let mut writer = Writer::new(&mut self.parameters);
        code(&mut writer);
        self.functions += &writer.finish();
    }

    /// Generates `INLINE RESULT name(PARAMETERS, index .., EXTRA ..)` with any body. Each of
    /// `extra` is a whole declaration, such as `const float *values`.
    pub fn procedure(
        &mut self,
        result: &str,
        name: &str,
        indices: &[&Index],
        extra: &[&str],
        body: impl FnOnce(&mut Writer),
    ) {
        let indices = indices.iter().map(|index| format!(", index {}", Writer::index_name(index)));
        let rest: String = indices.chain(extra.iter().map(|extra| format!(", {extra}"))).collect();
        self.write(|writer| {
            writer.block(format!("INLINE {result} {name}(PARAMETERS{rest})"), body)
        });
    }

    /// Generates `name(PARAMETERS, index .., ARGUMENT ..)`, which returns `value`. Each of
    /// `arguments` comes from [`Self::placeholder`].
    pub fn function(
        &mut self,
        name: &str,
        indices: &[&Index],
        arguments: &[&Scalar],
        value: &Scalar,
    ) {
        let names: Vec<String> = (0..arguments.len()).map(|at| format!("argument_{at}")).collect();
        let declared = arguments.iter().zip(&names);
        let declared: Vec<String> = declared
            .map(|(scalar, name)| format!("{} {name}", scalar_type(scalar.element())))
            .collect();
        let declared: Vec<&str> = declared.iter().map(String::as_str).collect();
        self.procedure(scalar_type(value.element()), name, indices, &declared, |writer| {
            arguments.iter().zip(&names).for_each(|(scalar, name)| writer.bind(scalar, name));
            let value = writer.scalar(value);
            writer.line(format!("return {value};"));
        });
    }

    /// Generates `index name(PARAMETERS, index ..)`, which returns `size`.
    pub fn size_function(&mut self, name: &str, indices: &[&Index], size: &Size) {
        self.procedure("index", name, indices, &[], |writer| {
            let size = writer.size(size);
            writer.line(format!("return {size};"));
        });
    }

    /// A scalar whose text comes from [`Writer::bind`], and that changes with `indices`.
    pub fn placeholder(&mut self, element: ElementType, indices: &[&Index]) -> Scalar {
        let unique = self.index(0).id() as usize;
        Scalar::load_result(unique, element, indices.iter().map(|&index| index.into()).collect())
    }

    /// Registers the source, and returns what a launch passes to it.
    pub(super) fn finish(mut self) -> Result<(KernelId, Vec<Argument>)> {
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        let source = self.source();
        let state = &mut *self.lowering.state();
        let next = state.kernels.len() as KernelId;
        let id = *state.kernel_ids.entry(source.name.clone()).or_insert(next);
        if id == next {
            state.kernels.push(source);
        }
        let mut arguments = Vec::new();
        for map in self.tensor_maps {
            arguments.push(Argument::TensorMap(Box::new(format::TensorMap {
                buffer: map.buffer.id,
                byte_offset: state.expressions.size(&map.byte_offset),
                element: map.buffer.element,
                shape: state.expressions.sizes(&map.shape),
                byte_strides: state.expressions.sizes(&map.byte_strides),
                element_strides: map.element_strides,
                swizzle_bytes: map.swizzle_bytes,
                window: map.window,
            })));
        }
        arguments.extend(self.buffers.iter().map(|buffer| Argument::Buffer(buffer.id)));
        let mut sizes = self.parameters.sizes;
        if !self.parameters.faults.is_empty() {
            arguments.push(Argument::Buffer(*state.status.get_or_insert_with(|| {
                state.buffers.push(format::Buffer::Status);
                state.buffers.len() as u32 - 1
            })));
        }
        for fault in &self.parameters.faults {
            state.faults.push(fault.to_string());
            sizes.push(state.faults.len().into());
        }
        arguments.extend(state.expressions.sizes(&sizes).into_iter().map(Argument::Size));
        Ok((id, arguments))
    }

    fn source(&mut self) -> KernelSource {
        // Half the range leaves room for offsets a tile past the end.
        let buffers = self.buffers.iter().chain(self.tensor_maps.iter().map(|map| &map.buffer));
        let counts = buffers.map(|buffer| &buffer.count);
        let largest = counts.fold(self.longest_loop.clone(), |largest, it| largest.maximum(it));
        let header = self.parameters.header(&largest.less(1 << 30)) + &self.defines;
        let backend = self.lowering.backend();
        let wide_math =
            WIDE_MATH_NAMES.iter().any(|name| self.functions.contains(name)).then_some(WIDE_MATH);
        let before = backend.preludes().into_iter().chain(SHARED_PRELUDES).chain(wide_math);
        let before = before.chain(self.headers.iter().copied()).map(Cow::from);
        let entry = (!self.parameters.on_gpu).then_some(include_str!("../../kernels/cpu/entry.c"));
        let after = self.templates.iter().copied().chain(entry).map(Cow::from);
        let functions = Cow::from(std::mem::take(&mut self.functions));
        let mut pieces: Vec<Cow<str>> =
            [header.into()].into_iter().chain(before).chain([functions]).chain(after).collect();
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        pieces.iter().for_each(|piece| hasher.update(piece.as_bytes()));
        let name = format!("{}_{:024x}", self.kind, hasher.digest128() >> 32);
        pieces[0] = format!("#define KERNEL_NAME {name}\n{}", pieces[0]).into();
        KernelSource { name, pieces, size_macros: self.parameters.size_macros() }
    }
}
