//! Everything that a build reads: the model, its weights, and the files that flags name.

use super::bounds::Bounds;
use super::quantization::Quantization;
use super::shape_file::{NamedShape, ShapeFile};
use super::{Options, SizeOptions, TargetChoice, entries, parallel};
use crate::failure::{Explain, Result, alternatives, fail};
use crate::graph::{Graph, Tensor};
use crate::onnx::{self, ImportError, ImportOptions, Input, Model, ReadError};
use crate::passes::state::{self, StateOption};
use crate::progress::Progress;
use crate::settings::{Precision, Settings};
use crate::tuning::Tuning;
use crate::{files, tensor_file};
use bytes::Bytes;
use migx_finish::Key;
use migx_format::{Digest, Provenance, StateLayout};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const PRECISIONS: [(Precision, &str); 3] =
    [(Precision::F16, "fp16"), (Precision::BF16, "bf16"), (Precision::Tf32, "tf32")];

pub(crate) struct ConfiguredModel {
    pub(crate) onnx: Model,
    /// For messages.
    pub(super) name: String,
    pub(super) entry_name: String,
    pub(super) targets: Vec<TargetChoice>,
    pub(crate) settings: Settings,
    pub(super) bounds: Bounds,
    pub(super) recorded_shapes: BTreeSet<NamedShape>,
    import_options: ImportOptions,
    state: Vec<StateOption>,
    pub(super) quantization: Quantization,
    /// Every option, as the key and the bundle hold it.
    recorded: BTreeMap<String, String>,
    files: Vec<(PathBuf, Stamp)>,
}

/// A regular file's length and time of change.
type Stamp = Option<(u64, SystemTime)>;

impl ConfiguredModel {
    pub(crate) fn open(path: &Path, options: &Options, progress: &dyn Progress) -> Result<Self> {
        // A file is stamped before anything is taken from it that a later hash would not see.
        let own_stamp = stamped(path);
        let mut model = Self::decode(files::read(path)?, Some(path), options, progress)?;
        model.files.insert(0, own_stamp);
        Ok(model)
    }

    /// `path` is the file that the bytes came from, if any.
    pub(crate) fn decode(
        bytes: Bytes,
        path: Option<&Path>,
        options: &Options,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let name = path.map_or("the model".into(), |path| path.display().to_string());
        let model = decode_onnx(bytes, path, &name, options.allow_external_links)?;
        Self::of(model, name, options, progress)
    }

    /// `name` is for messages.
    pub(crate) fn of(
        model: Model,
        name: String,
        options: &Options,
        progress: &dyn Progress,
    ) -> Result<Self> {
        // Taken apart in full, so that a new option cannot be left out of the key.
        let Options {
            targets,
            sizes,
            frozen,
            state,
            shapes_from,
            precision,
            convert_io,
            prefer_size,
            quantize,
            tuning,
            allow_external_links: _,
            outputs,
        } = options;
        let weight_files = model.external_files.iter().map(|file| &file.path);
        let mut stamps: Vec<_> = weight_files
            .chain(shapes_from)
            .chain(tuning)
            .chain(&quantize.calibration)
            .map(|path| stamped(path))
            .collect();

        let inputs = model.inputs();
        let warn = |message: String| progress.warn(&format!("{name}: {message}"));
        let bounds = Bounds::new(sizes, &inputs, &warn).explain(|| &name)?;
        let mut recorded = bounds.recorded.clone();
        let mut record = |name: &str, value: String| recorded.insert(name.to_owned(), value);

        let targets = TargetChoice::resolve(targets, std::env::consts::ARCH)?;
        record("target", targets.iter().map(TargetChoice::to_string).collect::<Vec<_>>().join(","));
        if let Some((_, name)) = PRECISIONS.iter().find(|(known, _)| known == precision) {
            record("precision", name.to_string());
        }
        if *convert_io {
            record("convert-io", "true".into());
        }
        if *prefer_size {
            record("prefer-size", "true".into());
        }
        let mut settings = Settings {
            precision: *precision,
            convert_io: *convert_io,
            prefer_size: *prefer_size,
            tuning: Tuning::default(),
        };
        if let Some(path) = tuning {
            settings.tuning = Tuning::parse(&files::read(path)?).explain(|| path.display())?;
            let choices = serde_json::json!(settings.tuning.choices).to_string();
            record("tuning", Digest::of(choices.as_bytes()).to_string());
        }

        let quantization = Quantization::read(quantize, &warn)?;
        for (name, value) in quantization.recorded() {
            record(name, value);
        }

        let mut constants = BTreeMap::new();
        for word in frozen {
            let (name, file) = files::name_and_file(word, |name| model.declares_input(name));
            stamps.push(stamped(&file));
            let value = read_frozen(&name, &file, &model, &inputs)?;
            if record(&format!("freeze {name}"), tensor_file::fingerprint(&value)).is_some() {
                fail!("the input {name:?} is frozen twice");
            }
            constants.insert(name, value);
        }

        let mut recorded_shapes = BTreeSet::new();
        for path in shapes_from {
            recorded_shapes.extend(ShapeFile::read(path)?.0.into_keys());
        }
        if !recorded_shapes.is_empty() {
            let hash = Digest::of(serde_json::json!(recorded_shapes).to_string().as_bytes());
            record("shapes-from", format!("{} shapes {hash}", recorded_shapes.len()));
        }
        if !state.is_empty() {
            let options: BTreeSet<_> = state.iter().map(StateOption::to_string).collect();
            record("state", serde_json::json!(options).to_string());
        }
        if let Some(outputs) = outputs {
            record("outputs", serde_json::json!(outputs).to_string());
        }

        let ranges =
            bounds.ranges.iter().map(|(name, sizes)| (name.clone(), sizes.minimum..=sizes.maximum));
        let import_options = ImportOptions {
            shapes: bounds.shapes.clone(),
            ranges: ranges.collect(),
            frozen: constants,
            outputs: outputs.clone(),
        };
        Ok(Self {
            onnx: model,
            name,
            entry_name: entries::ONLY_ENTRY.into(),
            targets,
            settings,
            bounds,
            recorded_shapes,
            import_options,
            state: state.clone(),
            quantization,
            recorded,
            files: stamps,
        })
    }

    pub(crate) fn files(&self) -> Vec<PathBuf> {
        self.files.iter().map(|(path, _)| path.clone()).collect()
    }

    pub(crate) fn recorded_options(&self) -> Vec<(String, String)> {
        self.recorded.clone().into_iter().collect()
    }

    /// The model file's SHA-256 or, if it has external weights, a hash over those of all its files.
    pub(crate) fn digest(&self, threads: usize) -> Result<Digest> {
        let external = self.onnx.external_files.iter().map(|file| &file.bytes);
        let contents: Vec<_> = [&self.onnx.bytes].into_iter().chain(external).collect();
        Ok(match &parallel::map(&contents, threads, |bytes| Ok(Digest::of(bytes)))?[..] {
            [only] => *only,
            several => Digest(Key::of(several.iter().map(|digest| &digest.0[..])).0),
        })
    }

    pub(crate) fn import(&self) -> Result<Graph> {
        onnx::import(&self.onnx, &self.import_options).explain(|| &self.name)
    }

    /// What keeps the model from being imported, if anything does.
    pub(crate) fn refusals(&self) -> Option<ImportError> {
        onnx::import(&self.onnx, &self.import_options).err()
    }

    pub(crate) fn quantize(&self, graph: Graph, progress: &dyn Progress) -> Result<Graph> {
        let warn = |message: &str| progress.warn(&format!("{}: {message}", self.name));
        self.quantization.apply(graph, &warn).explain(|| &self.name)
    }

    pub(crate) fn separate_state(&self, graph: Graph) -> Result<(Graph, StateLayout)> {
        // No caller sees a cache, so it can be narrow wherever the activations are.
        let is_narrow = self.settings.convert_io || !self.targets.iter().any(TargetChoice::is_cpu);
        let narrow = self.settings.precision.narrow().filter(|_| is_narrow);
        state::run(graph, &self.state, narrow).explain(|| &self.name)
    }

    pub(crate) fn optimize(&self, graph: Graph) -> Result<Graph> {
        crate::passes::run(graph, &self.settings).explain(|| &self.name)
    }

    /// Files are mapped, so one that is rewritten after it was hashed would put other weights
    /// under this key.
    pub(super) fn check_unchanged(&self) -> Result<()> {
        match self.files.iter().find(|(path, earlier)| stamp(path) != *earlier) {
            Some((path, _)) => fail!("{} changed during the build; build again", path.display()),
            None => Ok(()),
        }
    }
}

impl Options {
    /// Takes the targets, sizes and precision from a bundle's record. Files are not recorded, so
    /// they stay as given.
    pub(crate) fn with_recorded(mut self, provenance: &Provenance) -> Result<Self> {
        let unreadable = || "cannot read the bundle's options";
        self.sizes = SizeOptions::from_recorded(&provenance.options).explain(unreadable)?;
        for (name, value) in &provenance.options {
            match name.as_str() {
                "target" => {
                    let targets = value.split(',').map(|name| name.parse().explain(unreadable));
                    self.targets = targets.collect::<Result<_>>()?;
                }
                "convert-io" => self.convert_io = true,
                "prefer-size" => self.prefer_size = true,
                "precision" => {
                    let known = PRECISIONS.iter().find(|(_, name)| name == value);
                    self.precision = known.map_or(self.precision, |(precision, _)| *precision);
                }
                _ => {}
            }
        }
        Ok(self)
    }
}

fn decode_onnx(bytes: Bytes, path: Option<&Path>, name: &str, allow_links: bool) -> Result<Model> {
    if files::is_bundle(&bytes) {
        fail!("{name} is a bundle already; expected an ONNX model");
    }
    let model = match Model::decode(bytes.clone(), path, allow_links) {
        Err(error @ ReadError::Malformed { .. }) => match files::recognize(&bytes) {
            Some(found) => fail!("{name} is invalid as an ONNX model: {found}"),
            None => fail!("{error}"),
        },
        other => other.plainly()?,
    };
    // A few small tensors fit inside such a file, and would be read from it without a word.
    for file in &model.external_files {
        if let Some(found) = files::recognize_placeholder(&file.bytes) {
            fail!("{} is invalid as a model's weights: {found}", file.path.display());
        }
    }
    Ok(model)
}

fn read_frozen(name: &str, file: &Path, model: &Model, inputs: &[Input]) -> Result<Tensor> {
    if !model.declares_input(name) {
        let others = alternatives(name, "inputs", inputs.iter().map(|input| input.name.as_str()));
        fail!("cannot freeze {name:?}, as the model has no such input. {others}");
    }
    let element = inputs.iter().find(|input| input.name == name).and_then(|input| input.element);
    Ok(tensor_file::read(file, element)?.1)
}

fn stamped(path: &Path) -> (PathBuf, Stamp) {
    (path.to_owned(), stamp(path))
}

fn stamp(path: &Path) -> Stamp {
    let metadata = path.metadata().ok().filter(std::fs::Metadata::is_file)?;
    Some((metadata.len(), metadata.modified().ok()?))
}
