//! The model behind a bundle, whose interpreted results `verify` compares with.

use super::inspect::Inspected;
use super::session::{BundleFile, SessionFlags};
use super::text::print_warning;
use crate::build::{ConfiguredModel, Options};
use crate::failure::{Result, fail};
use crate::files;
use std::path::{Path, PathBuf};

pub(super) struct Reference {
    pub(super) path: PathBuf,
    /// The bundle's own options.
    pub(super) options: Options,
}

impl Reference {
    /// The one of the `candidates` that the bundle was built from.
    pub(super) fn find(
        flags: &SessionFlags,
        file: &BundleFile,
        candidates: &[PathBuf],
    ) -> Result<Self> {
        if let Some(options) = &file.built_with {
            return Ok(Self { path: flags.file.clone(), options: options.clone() });
        }
        let provenance = &file.inspected.entry_provenance;
        let options = flags.model.build.options(&Default::default())?.with_recorded(provenance)?;
        let check = |path: &PathBuf| {
            let reference = Self { path: path.clone(), options: options.clone() };
            let model = reference.open(None)?;
            if model.digest(1)? != provenance.model {
                fail!(
                    "the bundle was not built from {}; name its model with --model",
                    path.display()
                );
            }
            if let Some(name) = frozen_only_in(&provenance.options, &model.recorded_options()) {
                fail!("the interpreter needs the --freeze {name}=FILE that the build had");
            }
            if let Some(name) = frozen_only_in(&model.recorded_options(), &provenance.options) {
                fail!("the build did not freeze {name:?}; leave out its --freeze");
            }
            Ok(reference)
        };
        candidates.iter().map(check).reduce(Result::or).unwrap_or_else(|| {
            fail!(
                "there is nothing to compare with; put output_I.pb files in the --data folder, or \
                 add --model FILE.onnx"
            )
        })
    }

    /// The model, with these values in place of its outputs.
    pub(super) fn open(&self, outputs: Option<Vec<String>>) -> Result<ConfiguredModel> {
        let options = Options { outputs, ..self.options.clone() };
        ConfiguredModel::open(&self.path, &options, &print_warning)
    }
}

/// For `m.migx`, those of `m.onnx`, `m.ONNX` and so on that exist. One of several entries goes by its
/// own name.
pub(super) fn models_beside(file: &Path, inspected: &Inspected) -> Vec<PathBuf> {
    let own_name = PathBuf::from(format!("{}.migx", inspected.entry().name));
    let bundle = match inspected.contents.entries.len() {
        1 => file.to_owned(),
        _ => file.with_file_name(own_name.file_name().unwrap_or_default()),
    };
    let entries = std::fs::read_dir(files::folder_of(&bundle)).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| bundle.with_file_name(entry.file_name())).collect();
    paths.retain(|path| path.file_stem() == bundle.file_stem());
    // A folder may open its files and yet not list them.
    paths.push(bundle.with_extension("onnx"));
    paths.retain(|path| files::has_model_name(path) && path.is_file());
    paths.sort();
    paths.dedup();
    paths
}

/// An input that the `first` options freeze, and the `second` do not, or with another value.
fn frozen_only_in<'a>(
    first: &'a [(String, String)],
    second: &[(String, String)],
) -> Option<&'a str> {
    let mut own = first.iter().filter(|option| !second.contains(option));
    own.find_map(|(name, _)| name.strip_prefix("freeze "))
}
