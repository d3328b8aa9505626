//! Several models in one bundle: their names, their shares of the options, and their record.

use super::{ConfiguredModel, Options};
use crate::failure::{Result, fail};
use crate::files;
use crate::onnx::{Dimension, Input, Model};
use crate::progress::Progress;
use migx_finish::Key;
use migx_format::{Digest, Provenance};
use std::path::{Path, PathBuf};

/// The name of a model that is built alone, so that its file's name does not reach the bundle.
pub(super) const ONLY_ENTRY: &str = "main";

/// The option that records an entry's own model.
const MODEL: &str = "model";

/// Opens each `FILE` or `NAME=FILE` as an entry. There are at least two.
pub(super) fn open(
    words: &[PathBuf],
    options: &Options,
    progress: &dyn Progress,
) -> Result<Vec<ConfiguredModel>> {
    let sources = words.iter().map(|word| name_and_path(word)).collect::<Result<Vec<_>>>()?;
    for (position, (name, path)) in sources.iter().enumerate() {
        if let Some((_, earlier)) = sources[..position].iter().find(|other| other.0 == *name) {
            let [earlier, path] = [earlier, path].map(|path| path.display());
            fail!("{earlier} and {path} would both be the entry {name:?}; write one as NAME=FILE");
        }
    }
    // The first reading tells which of the options each model can take.
    let plain =
        Options { allow_external_links: options.allow_external_links, ..Options::default() };
    let read = |(_, path): &(_, PathBuf)| Ok(ConfiguredModel::open(path, &plain, progress)?.onnx);
    let all = sources.iter().map(read).collect::<Result<Vec<_>>>()?;
    let mut models = Vec::new();
    for ((name, path), own) in sources.into_iter().zip(&all) {
        let mut model = ConfiguredModel::open(&path, &share_of(options, own, &all), progress)?;
        model.entry_name = name;
        models.push(model);
    }
    Ok(models)
}

/// The file that a word of the command line names.
pub(crate) fn path_in(word: &Path) -> PathBuf {
    split_name(word).map_or(word.into(), |(_, path)| path)
}

fn split_name(word: &Path) -> Option<(String, PathBuf)> {
    let (name, path) = files::name_and_file(word.as_os_str(), |_| false);
    let is_name = !name.is_empty() && !name.contains(std::path::is_separator);
    (is_name && !path.as_os_str().is_empty() && !word.exists()).then_some((name, path))
}

fn name_and_path(word: &Path) -> Result<(String, PathBuf)> {
    let path = path_in(word);
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        fail!(
            "{} is not a file. Each of several models must be one; a folder is built alone, into \
             a bundle for each model under it",
            path.display()
        );
    }
    let stem = || path.file_stem()?.to_str().map(String::from);
    match split_name(word).map(|(name, _)| name).or_else(stem) {
        Some(name) => Ok((name, path)),
        None => fail!("{} gives no name in UTF-8; write it as NAME=FILE", path.display()),
    }
}

/// The options that name something in this model. One that suits no model stays, and is refused.
fn share_of(options: &Options, own: &Model, all: &[Model]) -> Options {
    let applies = |suits: &dyn Fn(&Model) -> bool| suits(own) || !all.iter().any(suits);
    let any_axis = |model: &Model, test: &dyn Fn(usize, &Dimension) -> bool| {
        let shapes = model.inputs().into_iter().filter_map(|input| input.shape);
        shapes.flat_map(|shape| shape.into_iter().enumerate()).any(|(axis, it)| test(axis, &it))
    };
    let mut share = options.clone();
    share.sizes.dimensions.retain(|option| {
        let named = Dimension::Named(option.name.clone());
        applies(&|model| any_axis(model, &|_, dimension| *dimension == named))
    });
    share.sizes.shapes.retain(|option| applies(&|model| model.declares_input(&option.input)));
    let is_batch = |axis, size: &Dimension| axis == 0 && matches!(size, Dimension::Named(_));
    share.sizes.batch.take_if(|_| !applies(&|model| any_axis(model, &is_batch)));
    share.frozen.retain(|word| {
        applies(&|model| {
            let (input, _) = files::name_and_file(word, |name| model.declares_input(name));
            model.declares_input(&input)
        })
    });
    share.state.retain(|option| {
        applies(&|model| {
            let inputs = model.inputs();
            let names = inputs.iter().map(|Input { name, .. }| name.as_str());
            option.names_a_pair(names, &model.output_names())
        })
    });
    share
}

/// The digest and the options for a bundle's provenance. Each of several entries has its options,
/// and its model's digest, recorded as `ENTRY/OPTION`.
pub(super) fn record(
    models: &[ConfiguredModel],
    threads: usize,
) -> Result<(Digest, Vec<(String, String)>)> {
    let digest_of = |model: &ConfiguredModel| {
        let digest = model.digest(threads)?;
        model.quantization.check_model(&model.name, digest).map(|()| digest)
    };
    if let [only] = models {
        return Ok((digest_of(only)?, only.recorded_options()));
    }
    let mut digests = Vec::new();
    let mut options = Vec::new();
    for model in models {
        let digest = digest_of(model)?;
        let own = [(MODEL.into(), digest.to_string())].into_iter().chain(model.recorded_options());
        options.extend(own.map(|(name, value)| (format!("{}/{name}", model.entry_name), value)));
        digests.push(digest);
    }
    Ok((Digest(Key::of(digests.iter().map(|digest| &digest.0[..])).0), options))
}

/// The model and the options of one entry, as if it had been built alone.
pub(crate) fn provenance_of(whole: &Provenance, entry: &str) -> Provenance {
    let own = whole.options.iter().filter_map(|(name, value)| {
        Some((name.strip_prefix(entry)?.strip_prefix('/')?.to_owned(), value.clone()))
    });
    let (model, options): (Vec<_>, Vec<_>) = own.partition(|(name, _)| name == MODEL);
    match model.first().and_then(|(_, digest)| digest.parse().ok()) {
        Some(model) => Provenance { model, options, ..whole.clone() },
        None => whole.clone(),
    }
}
