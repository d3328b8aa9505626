//! What the server's `--backend-config` and a model's `parameters` ask for.

use crate::api;
use crate::error::{Error, Result, log};
use migx_loader::{Bundle, Options};
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Default)]
pub struct Settings {
    pub options: Options,
    pub forbids_batching: bool,
    entry: Option<String>,
    trust: Option<PathBuf>,
}

impl Settings {
    /// The server's settings are the defaults of the model's.
    pub fn read(backend: &Value, configuration: &Value) -> Result<Self> {
        let mut settings = Self::default();
        let model = configuration["name"].as_str().unwrap_or_default().to_owned();
        let warn = move |warning: &str| log(api::LOG_WARNING, &format!("{model}: {warning}"));
        settings.options.on_warning = Some(Arc::new(warn));

        for (name, value) in backend["cmdline"].as_object().into_iter().flatten() {
            let value = value.as_str().unwrap_or_default();
            match name.as_str() {
                // These decide what code runs, so no model can set them.
                "trust" => settings.trust = Some(value.into()),
                "cache_dir" => settings.options.cache_dir = Some(value.into()),
                "library_folder" => settings.options.library_folders.push(value.into()),
                // Triton's own, such as `backend-directory`.
                _ if name.contains('-') && !name.starts_with("trust") => {}
                _ => settings.set(name, value)?,
            }
        }
        let parameters = configuration["parameters"].as_object().into_iter().flatten();
        for (name, value) in parameters.filter(|(name, _)| !name.starts_with("TRITON_")) {
            settings.set(name, value["string_value"].as_str().unwrap_or_default())?;
        }
        Ok(settings)
    }

    fn set(&mut self, name: &str, value: &str) -> Result {
        match (name, value) {
            ("entry", _) => self.entry = Some(value.into()),
            ("batching", "true" | "false") => self.forbids_batching = value == "false",
            ("batching", _) => {
                let message = format!("found {value:?} for batching, expected true or false");
                return Err(Error::argument(message));
            }
            ("trust" | "cache_dir" | "library_folder", _) => {
                let message =
                    format!("only the server sets {name}: --backend-config=migx,{name}=PATH");
                return Err(Error::argument(message));
            }
            _ => self.options.set(name, value)?,
        }
        Ok(())
    }

    pub fn open(&self, path: &Path) -> Result<Bundle> {
        let bundle = match &self.trust {
            None => Bundle::open(path)?,
            Some(keys) => {
                let text = std::fs::read(keys).map_err(|error| {
                    Error::argument(format!("cannot read the keys in {}: {error}", keys.display()))
                })?;
                Bundle::open_signed(path, &String::from_utf8_lossy(&text))?
            }
        };
        Ok(match &self.entry {
            Some(name) => bundle.with_entry(name)?,
            None => bundle,
        })
    }
}
