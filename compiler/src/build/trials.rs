//! Bundles of one recipe that differ in their tuning, for `tune` to time.

use super::assemble::assemble;
use super::{BuildEnvironment, Recipe, parallel};
use crate::failure::{Explain, Result};
use crate::settings::Settings;
use crate::tuning::Tuning;
use std::fs::File;

impl Recipe {
    /// Builds a file without a name for each tuning, side by side. Their records are those of the
    /// recipe, so they stay out of the cache, which still serves their kernels.
    pub(crate) fn build_trials(
        &self,
        tunings: &[Tuning],
        environment: &BuildEnvironment,
    ) -> Result<Vec<File>> {
        let folder = std::env::temp_dir();
        parallel::map(tunings, environment.jobs, |tuning| {
            let settings = Settings { tuning: tuning.clone(), ..self.settings().clone() };
            let file = tempfile::tempfile_in(&folder).writing(&folder)?;
            crate::on_deep_stack(|| assemble(self, &settings, &file, &folder, environment))?;
            Ok(file)
        })
    }
}
