//! Bundles of one recipe that differ in their tuning, for `tune` to time.

use super::assemble::assemble;
use super::{Recipe, Workshop, parallel};
use crate::failure::{Explain, Result};
use crate::settings::Settings;
use crate::tuning::Tuning;
use tempfile::{NamedTempFile, TempPath};

impl Recipe {
    /// Builds a temporary file for each tuning, side by side. Their records are those of the
    /// recipe, so they stay out of the cache, which still serves their kernels.
    pub(crate) fn build_trials(
        &self,
        tunings: &[Tuning],
        workshop: &Workshop,
    ) -> Result<Vec<TempPath>> {
        parallel::map(tunings, workshop.jobs, |tuning| {
            let settings = Settings { tuning: tuning.clone(), ..self.source.settings.clone() };
            let file = NamedTempFile::with_prefix("migx-").writing(&std::env::temp_dir())?;
            crate::on_deep_stack(|| {
                assemble(self, &settings, file.as_file(), file.path(), workshop)
            })?;
            Ok(file.into_temp_path())
        })
    }
}
