//! The file that `run --record-shapes` writes and `build --shapes-from` reads.

use crate::failure::{Explain, Result};
use crate::files::{self, json::whole_number};
use serde_json::json;
use std::collections::BTreeMap;
use std::path::Path;

const VERSION: u64 = 1;

/// The size of each dynamic dimension, by name.
pub(crate) type NamedShape = BTreeMap<String, u64>;

/// Shapes, and how often each has run.
#[derive(Default)]
pub(crate) struct ShapeFile(pub(crate) BTreeMap<NamedShape, u64>);

impl ShapeFile {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        Self::parse(&files::read(path)?).explain(|| path.display())
    }

    /// What a file that is to be added to holds so far.
    pub(crate) fn read_if_present(path: &Path) -> Result<Self> {
        let is_present = path.metadata().is_ok_and(|file| file.len() > 0);
        if is_present { Self::read(path) } else { Ok(Self::default()) }
    }

    fn parse(bytes: &[u8]) -> std::result::Result<Self, String> {
        let json = files::json::parse(bytes, "run --record-shapes", VERSION)?;
        let mut file = Self::default();
        for row in json["shapes"].as_array().ok_or("expected a list of \"shapes\"")? {
            let dimensions =
                row["dimensions"].as_object().ok_or("expected \"dimensions\" in each shape")?;
            let mut shape = NamedShape::new();
            for (name, size) in dimensions {
                shape.insert(name.clone(), whole_number(size, &format!("the dimension {name:?}"))?);
            }
            let runs = row.get("runs").filter(|runs| !runs.is_null());
            file.add(shape, runs.map_or(Ok(0), |runs| whole_number(runs, "\"runs\""))?);
        }
        Ok(file)
    }

    pub(crate) fn add(&mut self, shape: NamedShape, runs: u64) {
        let total = self.0.entry(shape).or_default();
        *total = total.saturating_add(runs);
    }

    /// One shape a line, so that the file is easy to edit and to compare.
    pub(crate) fn write(self, path: &Path) -> Result<()> {
        let line = |(dimensions, runs): (NamedShape, u64)| {
            format!("\n  {}", json!({"dimensions": dimensions, "runs": runs}))
        };
        let lines: Vec<String> = self.0.into_iter().map(line).collect();
        let text = format!("{{\"version\": {VERSION}, \"shapes\": [{}\n]}}\n", lines.join(","));
        files::write_output(path, &text)
    }
}
