//! The text of each stage, for `build --dump`.

use super::BuildEnvironment;
use super::file_names::{extensions, file_stem, folder_name};
use crate::backend::Lowered;
use crate::failure::{Explain, Result};
use migx_format::Program;
use std::fs;
use std::path::PathBuf;

/// The folder for one entry, if a dump was asked for.
pub(super) struct Dump(Option<PathBuf>);

impl Dump {
    pub(super) fn new(environment: &BuildEnvironment, subfolder: Option<String>) -> Self {
        Self(environment.dump.as_ref().map(|root| root.join(subfolder.unwrap_or_default())))
    }

    pub(super) fn write(&self, name: &str, text: impl FnOnce() -> String) -> Result<()> {
        let Some(folder) = &self.0 else { return Ok(()) };
        let path = folder.join(name);
        fs::create_dir_all(crate::files::folder_of(&path))
            .and_then(|()| fs::write(&path, text()))
            .writing(&path)
    }

    pub(super) fn write_sources(&self, lowered: &Lowered) -> Result<()> {
        let Program { target, options, .. } = &lowered.program;
        let folder = folder_name(target);
        let (extension, _) = extensions(target);
        self.write(&format!("{folder}/options.txt"), || options.join(" ") + "\n")?;
        for (position, kernel) in lowered.kernels.iter().enumerate() {
            let name = format!("{folder}/{}.{extension}", file_stem(position, &kernel.name));
            self.write(&name, || kernel.pieces.concat())?;
        }
        Ok(())
    }
}
