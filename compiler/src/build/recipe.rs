//! All that decides a bundle's bytes, and the way through the cache to those bytes.

use super::assemble::assemble;
use super::{BuildEnvironment, ConfiguredModel, Options, Products, entries};
use crate::cache::{EntryKind, Origin, Sink};
use crate::failure::{Explain, Result};
use crate::files::{self, StagedFile};
use crate::settings::Settings;
use bytes::Bytes;
use migx_finish::{Key, Search, Toolchain};
use migx_format::{Contents, Digest, Provenance};
use std::fs::File;
use std::io::Cursor;
use std::path::{Path, PathBuf};

/// The release, and the hash of its sources and locked dependencies.
pub(crate) const COMPILER_IDENTITY: &str =
    concat!(env!("CARGO_PKG_VERSION"), "+", env!("MIGX_COMPILER_IDENTITY"));

pub(crate) struct Recipe {
    /// One for each entry. All have the same targets and settings.
    pub(super) models: Vec<ConfiguredModel>,
    pub(super) toolchains: Vec<Toolchain>,
    /// The key is a hash of the rest, so it covers just what `inspect` shows.
    pub(crate) provenance: Provenance,
}

/// What a build gave, and how.
pub(crate) struct Built {
    pub(crate) digest: Digest,
    pub(crate) bytes: Bytes,
    /// `None` if it was made anew.
    pub(crate) origin: Option<Origin>,
    /// The code objects that no cache had.
    pub(crate) compiled: usize,
}

impl Recipe {
    pub(crate) fn open(
        path: &Path,
        options: &Options,
        environment: &BuildEnvironment,
    ) -> Result<Self> {
        environment.progress.stage(&format!("reading {}", path.display()));
        Self::of(vec![ConfiguredModel::open(path, options, &*environment.progress)?], environment)
    }

    /// For one model, or for several that become entries.
    pub(crate) fn open_all(
        paths: &[PathBuf],
        options: &Options,
        environment: &BuildEnvironment,
    ) -> Result<Self> {
        if let [only] = paths {
            return Self::open(only, options, environment);
        }
        environment.progress.stage("reading the models");
        Self::of(entries::open(paths, options, &*environment.progress)?, environment)
    }

    /// Hashes the models, and finds the tools. It compiles nothing.
    pub(crate) fn of(models: Vec<ConfiguredModel>, environment: &BuildEnvironment) -> Result<Self> {
        let mut tools = vec![("migx-aot".to_owned(), COMPILER_IDENTITY.to_owned())];
        let mut toolchains = Vec::new();
        for choice in &models[0].targets {
            for target in choice.targets(Products::ALL) {
                let toolchain = Toolchain::find(&target, &Search::default());
                let toolchain = toolchain.explain(|| format!("cannot build for {choice}"))?;
                tools.push((choice.to_string(), toolchain.identity().to_owned()));
                toolchains.push(toolchain);
            }
        }
        tools.dedup();

        let (digest, options) = entries::record(&models, environment.jobs)?;
        let list = |pairs: &[(String, String)]| {
            Key::of(pairs.iter().flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]))
        };
        let key = Digest(Key::of([&digest.0[..], &list(&options).0, &list(&tools).0]).0);
        let provenance = Provenance { model: digest, key, options, tools };
        Ok(Self { models, toolchains, provenance })
    }

    /// All that the build reads.
    pub(crate) fn files(&self) -> Vec<PathBuf> {
        let mut seen = std::collections::HashSet::new();
        let files = self.models.iter().flat_map(ConfiguredModel::files);
        files.filter(|file| seen.insert(file.clone())).collect()
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.models[0].settings
    }

    /// Replaces the file at `path` in one step, or leaves it as it was.
    pub(crate) fn build(&self, path: &Path, environment: &BuildEnvironment) -> Result<Built> {
        files::check_output(path, &self.files())?;
        let folder = files::folder_of(path);
        std::fs::create_dir_all(folder).writing(folder)?;
        let staged = StagedFile::create(path).writing(path)?;
        let built = self.obtain(staged.file(), path, environment)?;
        // Both mostly wait for the disk.
        std::thread::scope(|scope| {
            scope.spawn(|| self.remember(&built, environment));
            staged.publish().writing(path)
        })?;
        Ok(built)
    }

    /// Builds into a file without a name, which is gone however the process ends.
    pub(crate) fn build_temporary(&self, environment: &BuildEnvironment) -> Result<File> {
        let folder = std::env::temp_dir();
        let file = tempfile::tempfile_in(&folder).writing(&folder)?;
        let built = self.obtain(&file, &folder, environment)?;
        self.remember(&built, environment);
        Ok(file)
    }

    pub(crate) fn build_in_memory(&self, environment: &BuildEnvironment) -> Result<Vec<u8>> {
        let mut bundle = Cursor::new(Vec::new());
        assemble(self, self.settings(), &mut bundle, Path::new("the bundle"), environment)?;
        Ok(bundle.into_inner())
    }

    fn obtain(
        &self,
        mut file: &File,
        path: &Path,
        environment: &BuildEnvironment,
    ) -> Result<Built> {
        let BuildEnvironment { cache, progress, dump, .. } = environment;
        if dump.is_none() {
            progress.stage("looking in the cache");
            let origin = cache.get(EntryKind::Bundle, self.key(), &mut file).writing(path)?;
            if origin.is_some() {
                let bytes = files::map(file).reading(path)?;
                if let Some(digest) = self.digest_if_ours(&bytes) {
                    return Ok(Built { digest, bytes, origin, compiled: 0 });
                }
                progress.warn("passing over a cache entry that is not this build's bundle");
                drop(bytes);
                file.restart().writing(path)?;
            }
        }
        let given = self.settings();
        let settings = Settings { tuning: given.tuning.surveying(), ..given.clone() };
        let (digest, compiled) = assemble(self, &settings, file, path, environment)?;
        self.models.iter().try_for_each(ConfiguredModel::check_unchanged)?;
        if settings.tuning.went_unused() {
            progress.warn(
                "no choice in the tuning file is for a kernel of this build; give `tune` and \
                 `build` the same chip, precision and sizes",
            );
        }
        Ok(Built { digest, bytes: files::map(file).reading(path)?, origin: None, compiled })
    }

    fn digest_if_ours(&self, bytes: &[u8]) -> Option<Digest> {
        let contents = Contents::read(bytes).ok()?;
        (contents.provenance(bytes).ok()? == self.provenance).then_some(contents.digest)
    }

    fn remember(&self, built: &Built, environment: &BuildEnvironment) {
        environment.progress.stage("saving");
        environment.cache.put(EntryKind::Bundle, self.key(), &built.bytes, built.origin);
        environment.cache.trim_to_bound();
    }

    fn key(&self) -> Key {
        Key(self.provenance.key.0)
    }
}
