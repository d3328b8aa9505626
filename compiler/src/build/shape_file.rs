//! The file that `run --record-shapes` writes and `build --shapes-from` reads.

use crate::failure::{Explain, Result};
use crate::files;
use serde_json::{Value, json};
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
        let json = serde_json::from_str(&decode_text(&files::read(path)?));
        let json =
            json.explain(|| format!("{} is not a file of `run --record-shapes`", path.display()))?;
        Self::from_json(&json).explain(|| path.display())
    }

    fn from_json(json: &Value) -> std::result::Result<Self, String> {
        let version = whole_number(&json["version"], "\"version\"")?;
        if version != VERSION {
            return Err(format!(
                "it has version {version}, and this release reads version {VERSION}; upgrade migx-aot"
            ));
        }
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
        files::write_whole(path, text.as_bytes()).writing(path)
    }
}

/// Scripts that go through a data frame write 128 as `128.0`.
fn whole_number(value: &Value, what: &str) -> std::result::Result<u64, String> {
    let float = value.as_f64().filter(|float| *float >= 0.0 && float.fract() == 0.0);
    let number = value.as_u64().or(float.map(|float| float as u64));
    number.ok_or_else(|| format!("found {value} for {what}, expected a whole number"))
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
