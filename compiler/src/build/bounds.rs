//! What the flags about sizes mean for one model.

use super::shape_file::NamedShape;
use super::{DimensionOption, ShapeOption, SizeRange, listed};
use crate::failure::{Explain, Result, alternatives, fail};
use crate::onnx::{Dimension, Input};
use crate::progress::Progress;
use migx_format::{Signature, Symbol, SymbolId};
use std::collections::{BTreeMap, BTreeSet};

/// Each listed shape compiles every dynamic kernel once more.
const MOST_LISTED_SHAPES: usize = 4096;

/// The flags, as given.
#[derive(Clone, Default)]
pub(crate) struct SizeOptions {
    pub(crate) dimensions: Vec<DimensionOption>,
    pub(crate) shapes: Vec<ShapeOption>,
    /// For each dimension that nothing else mentions.
    pub(crate) default: Option<SizeRange>,
    /// For each input's first dimension, if nothing else mentions it.
    pub(crate) batch: Option<u64>,
    /// Whether a model may lack what the flags name, as the models of a folder may.
    pub(crate) names_are_optional: bool,
}

impl SizeOptions {
    /// What the flags of a build still say once it has made this signature.
    pub(crate) fn left_open_in(&self, signature: &Signature) -> Self {
        let mut open = self.clone();
        open.dimensions
            .retain(|option| signature.symbols.iter().any(|symbol| symbol.name == option.name));
        open.shapes
            .retain(|option| signature.inputs.iter().any(|input| input.name == option.input));
        open.batch =
            open.batch.filter(|_| signature.inputs.iter().any(|input| !input.shape.is_empty()));
        open
    }

    /// The inverse of [`Bounds::recorded`].
    pub(super) fn from_recorded(options: &[(String, String)]) -> std::result::Result<Self, String> {
        let mut sizes = Self::default();
        for (key, value) in options {
            match key.split_once(' ').unwrap_or((key, "")) {
                ("dim", name) => sizes.dimensions.push(format!("{name}={value}").parse()?),
                ("shape", input) => sizes.shapes.push(format!("{input}={value}").parse()?),
                ("default-dyn-dim", _) => sizes.default = Some(value.parse()?),
                ("batch", _) => sizes.batch = value.parse::<SizeRange>()?.fixed(),
                _ => {}
            }
        }
        Ok(sizes)
    }
}

#[derive(Default)]
pub(super) struct Bounds {
    pub(super) ranges: BTreeMap<String, SizeRange>,
    /// Shapes that replace the declared ones.
    pub(super) shapes: BTreeMap<String, Vec<Dimension>>,
    /// The flags that took effect, in a form that does not depend on their order or spelling.
    pub(super) recorded: BTreeMap<String, String>,
}

impl Bounds {
    pub(super) fn new(
        options: &SizeOptions,
        inputs: &[Input],
        warn: &dyn Fn(String),
    ) -> Result<Self> {
        let unknown = |message: String| {
            if !options.names_are_optional {
                fail!("{message}");
            }
            warn(message);
            Ok(())
        };
        let declared: BTreeSet<&str> =
            inputs.iter().flat_map(|input| names_in(input.shape.iter().flatten())).collect();
        let mut bounds = Self::default();
        for DimensionOption { name, sizes } in &options.dimensions {
            if declared.contains(name.as_str()) {
                bounds.record(format!("dim {name}"), sizes.to_string())?;
                bounds.ranges.insert(name.clone(), sizes.clone());
            } else {
                let others = alternatives(name, "dynamic dimensions", declared.iter().copied());
                unknown(format!("the model has no dynamic dimension {name:?}. {others}"))?;
            }
        }

        let names = || inputs.iter().map(|input| input.name.as_str());
        for ShapeOption { input, .. } in &options.shapes {
            if !names().any(|name| name == input) {
                let others = alternatives(input, "inputs", names());
                unknown(format!("the model has no input {input:?}. {others}"))?;
            }
        }
        for input in inputs {
            for option in options.shapes.iter().filter(|option| option.input == input.name) {
                bounds.add_shape(input, option, warn)?;
            }
        }

        // What is said of a name holds for its stand-ins too, but within a range they may be short.
        for (own, original) in inputs.iter().flat_map(|input| &input.renamed) {
            if let Some(sizes) = bounds.ranges.get(original).cloned() {
                let minimum = sizes.fixed().unwrap_or(0);
                bounds.ranges.entry(own.clone()).or_insert(SizeRange { minimum, ..sizes });
            }
        }

        if let Some(default) = &options.default {
            bounds.record("default-dyn-dim".into(), default.to_string())?;
            for name in declared {
                bounds.ranges.entry(name.into()).or_insert_with(|| default.clone());
            }
        }
        if let Some(batch) = options.batch
            && !bounds.add_batch(batch, inputs)?
        {
            unknown(format!(
                "--batch {batch}: no input has a dynamic first dimension; use --shape"
            ))?;
        }
        Ok(bounds)
    }

    fn record(&mut self, flag: String, value: String) -> Result<()> {
        match self.recorded.insert(flag.clone(), value.clone()) {
            Some(earlier) if earlier != value => {
                fail!("--{flag} is given twice: as {earlier} and as {value}")
            }
            _ => Ok(()),
        }
    }

    /// A named dimension takes its sizes in every input. Where the model declares something that
    /// the shape contradicts, the shape wins, and the operators then decide whether it works.
    fn add_shape(
        &mut self,
        input: &Input,
        option: &ShapeOption,
        warn: &dyn Fn(String),
    ) -> Result<()> {
        let name = &input.name;
        let axes = option.axes(input.shape.as_ref().map(Vec::len))?;
        let written: Vec<_> = axes.iter().map(SizeRange::to_string).collect();
        self.record(format!("shape {name}"), written.join(","))?;
        let mut shape = Vec::new();
        for (axis, sizes) in axes.into_iter().enumerate() {
            let own_name = format!("{name}[{axis}]");
            let overrule = |declared: String| {
                warn(format!(
                    "the model declares axis {axis} of {name:?} as {declared}; using {sizes}"
                ));
                own_name.clone()
            };
            let dimension = match input.shape.as_ref().map(|shape| &shape[axis]) {
                None => own_name.clone(),
                Some(Dimension::Fixed(size)) if sizes.fixed() == Some(*size) => own_name.clone(),
                Some(Dimension::Fixed(size)) => overrule(size.to_string()),
                Some(Dimension::Named(shared)) => match self.ranges.get(shared) {
                    Some(other)
                        if *other != sizes
                            && self.recorded.contains_key(&format!("dim {shared}")) =>
                    {
                        fail!(
                            "--dim gives {shared:?} as {other}, and the shape for {name:?} as {sizes}"
                        )
                    }
                    Some(other) if *other != sizes => {
                        overrule(format!("{shared:?}, which is {other}"))
                    }
                    _ => shared.clone(),
                },
            };
            self.ranges.insert(dimension.clone(), sizes);
            shape.push(Dimension::Named(dimension));
        }
        self.shapes.insert(name.clone(), shape);
        Ok(())
    }

    /// Says whether any input can have this many items.
    fn add_batch(&mut self, batch: u64, inputs: &[Input]) -> Result<bool> {
        let shapes =
            inputs.iter().filter_map(|input| self.shapes.get(&input.name).or(input.shape.as_ref()));
        let leading: Vec<Dimension> = shapes.filter_map(|shape| shape.first().cloned()).collect();
        for name in names_in(&leading) {
            if !self.ranges.contains_key(name) {
                self.ranges.insert(name.into(), SizeRange::exactly(batch).plainly()?);
                self.record("batch".into(), batch.to_string())?;
            }
        }
        let fits =
            |name| self.ranges.get(name).is_some_and(|sizes: &SizeRange| sizes.contains(batch));
        Ok(leading.contains(&Dimension::Fixed(batch)) || names_in(&leading).any(fits))
    }

    /// The values of the symbols for each shape to compile ahead of time: every combination of
    /// the listed sizes, and the `recorded` shapes.
    pub(super) fn listed_shapes(
        &self,
        signature: &Signature,
        lengths: &[SymbolId],
        recorded: &BTreeSet<NamedShape>,
        progress: &dyn Progress,
    ) -> Result<Vec<Vec<i64>>> {
        let mut shapes = self.combinations(&signature.symbols, lengths, progress)?;
        let has_lists = !shapes.is_empty();
        shapes.retain(|shape| listed::is_allowed(signature, shape, lengths));
        if has_lists && shapes.is_empty() {
            progress.warn(
                "the model allows no combination of the listed sizes, so none is compiled; \
                 `inspect` shows its requirements",
            );
        }
        let sizes = recorded.iter().map(|shape| self.recorded_sizes(shape, &signature.symbols));
        let fitting: Vec<_> =
            sizes.flatten().filter(|shape| listed::is_allowed(signature, shape, lengths)).collect();
        if fitting.len() < recorded.len() {
            let names: Vec<_> = signature.symbols.iter().map(|symbol| &symbol.name).collect();
            let all = recorded.len();
            let unfit = all - fitting.len();
            let message = format!(
                "{unfit} of the {all} recorded shapes do not fit the dimensions {names:?} and their ranges"
            );
            if fitting.is_empty() {
                fail!("{message}; record them with a bundle of this model");
            }
            progress.warn(&message);
        }
        shapes.extend(fitting);
        Ok(shapes)
    }

    fn combinations(
        &self,
        symbols: &[Symbol],
        lengths: &[SymbolId],
        progress: &dyn Progress,
    ) -> Result<Vec<Vec<i64>>> {
        let listed =
            |symbol: &Symbol| self.ranges.get(&symbol.name).map_or(&[][..], |sizes| &sizes.listed);
        if symbols.iter().all(|symbol| listed(symbol).is_empty()) {
            return Ok(Vec::new());
        }
        let mut shapes = vec![Vec::new()];
        for (symbol, id) in symbols.iter().zip(0..) {
            let least = [symbol.minimum.max(1)];
            let sizes = if listed(symbol).is_empty() { &least } else { listed(symbol) };
            if listed(symbol).is_empty() && !lengths.contains(&id) {
                progress.warn(&format!(
                    "{:?} lists no sizes, so those of the others are compiled with it at {}",
                    symbol.name, least[0]
                ));
            }
            if shapes.len() * sizes.len() > MOST_LISTED_SHAPES {
                fail!(
                    "the listed sizes make more than {MOST_LISTED_SHAPES} shapes; list fewer, or use --shapes-from"
                );
            }
            let extend = |shape: &Vec<i64>| {
                sizes.iter().map(|&size| [&shape[..], &[size as i64]].concat()).collect::<Vec<_>>()
            };
            shapes = shapes.iter().flat_map(extend).collect();
        }
        Ok(shapes)
    }

    /// Whether a shape was recorded with a model that has just these dimensions.
    pub(super) fn has_dimensions_of(&self, shape: &NamedShape, symbols: &[Symbol]) -> bool {
        let is_known = |name: &String| {
            self.ranges.contains_key(name) || symbols.iter().any(|symbol| symbol.name == *name)
        };
        shape.keys().all(is_known) && symbols.iter().all(|symbol| shape.contains_key(&symbol.name))
    }

    /// `None` if the shape lacks a dimension, or lies outside a range.
    fn recorded_sizes(&self, shape: &NamedShape, symbols: &[Symbol]) -> Option<Vec<i64>> {
        let is_inside = |(name, size): (&String, &u64)| {
            self.ranges.get(name).is_none_or(|sizes| sizes.contains(*size))
        };
        let sizes = symbols.iter().map(|symbol| i64::try_from(*shape.get(&symbol.name)?).ok());
        sizes.collect::<Option<_>>().filter(|_| shape.iter().all(is_inside))
    }
}

fn names_in<'a>(
    dimensions: impl IntoIterator<Item = &'a Dimension>,
) -> impl Iterator<Item = &'a str> {
    dimensions.into_iter().filter_map(|dimension| match dimension {
        Dimension::Named(name) => Some(name.as_str()),
        Dimension::Fixed(_) => None,
    })
}
