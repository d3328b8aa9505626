//! The file that `run --record-shapes` writes and `build --shapes-from` reads.

use crate::failure::{Explain, Result, fail};
use crate::files;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;

const VERSION: u64 = 1;

/// The size of each dynamic dimension, by name.
pub(crate) type NamedShape = BTreeMap<String, u64>;

/// Shapes, and how often each has run.
#[derive(Default)]
pub(crate) struct ShapeFile(pub(crate) BTreeMap<NamedShape, u64>);

#[derive(Deserialize)]
struct Stored {
    shapes: Vec<Row>,
}

#[derive(Serialize, Deserialize)]
struct Row {
    #[serde(default)]
    runs: u64,
    dimensions: NamedShape,
}

impl ShapeFile {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let bytes = files::read(path)?;
        let not_ours = || format!("{} is not a file of `run --record-shapes`", path.display());
        let json: serde_json::Value =
            serde_json::from_str(&decode_text(&bytes)).explain(not_ours)?;
        match json["version"].as_u64() {
            Some(VERSION) => {}
            Some(found) => fail!(
                "{} has version {found}, and this release reads version {VERSION}; upgrade migx-aot",
                path.display()
            ),
            None => fail!("{}: it has no \"version\"", not_ours()),
        }
        let mut file = Self::default();
        for Row { runs, dimensions } in Stored::deserialize(json).explain(not_ours)?.shapes {
            file.add(dimensions, runs);
        }
        Ok(file)
    }

    pub(crate) fn add(&mut self, shape: NamedShape, runs: u64) {
        let total = self.0.entry(shape).or_default();
        *total = total.saturating_add(runs);
    }

    /// One shape a line, so that the file is easy to edit and to compare.
    pub(crate) fn write(self, path: &Path) -> Result<()> {
        let line =
            |(dimensions, runs)| format!("\n  {}", serde_json::json!(Row { runs, dimensions }));
        let lines: Vec<String> = self.0.into_iter().map(line).collect();
        let text = format!("{{\"version\": {VERSION}, \"shapes\": [{}\n]}}\n", lines.join(","));
        files::write_whole(path, text.as_bytes()).writing(path)
    }
}

/// Windows editors and PowerShell add a byte order mark, and may save as UTF-16.
pub(super) fn decode_text(bytes: &[u8]) -> String {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
}
