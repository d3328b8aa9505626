//! The file that `calibrate` writes and `build --calibration` reads.

use super::Coding;
use serde::{Deserialize, Serialize};
use serde_json::json;

const VERSION: u64 = 1;

#[derive(Deserialize)]
pub struct Calibration {
    pub model: CalibratedModel,
    pub activations: Vec<Coding>,
}

#[derive(Serialize, Deserialize)]
pub struct CalibratedModel {
    /// For people only.
    #[serde(default)]
    pub name: String,
    /// As a bundle's provenance has it.
    pub digest: String,
}

impl Calibration {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let json = crate::files::json::parse(bytes, "calibrate", VERSION)?;
        let file: Self = serde_json::from_value(json)
            .map_err(|error| format!("it is not a file of `calibrate`: {error}"))?;
        for Coding { nodes, range, outliers } in &file.activations {
            if !(range.iter().all(|end| end.is_finite()) && range[0] <= range[1]) {
                return Err(format!("the range of {nodes:?} is {range:?}; expected [least, most]"));
            }
            if let Some(factor) = outliers.values().find(|it| !(1e-6..=1e6).contains(*it)) {
                return Err(format!(
                    "an outlier of {nodes:?} has the factor {factor}; expected one from 1e-6 to 1e6"
                ));
            }
        }
        Ok(file)
    }

    /// One activation a line, so that the file is easy to edit and to compare. `how` is for people.
    pub fn text(&self, how: &str) -> String {
        let line = |coding| serde_json::to_string(coding).expect("ranges are finite");
        let lines = Vec::from_iter(self.activations.iter().map(|it| format!("\n  {}", line(it))));
        format!(
            "{{\"version\": {VERSION},\n\"model\": {},\n\"measured\": {},\n\"activations\": [{}\n]}}\n",
            json!(self.model),
            json!(how),
            lines.join(",")
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_activation(text: &str) -> Result<Calibration, String> {
        let file =
            format!(r#"{{"version": 1, "model": {{"digest": "0"}}, "activations": [{text}]}}"#);
        Calibration::parse(file.as_bytes())
    }

    #[test]
    fn a_written_file_reads_back() {
        let line = r#"{"nodes":["a\"\n"],"range":[-0.1,3.0],"outliers":{"7":2.0}}"#;
        let text = with_activation(line).unwrap().text("somehow");
        assert!(text.contains(line), "{text}");
        assert_eq!(Calibration::parse(text.as_bytes()).unwrap().text("somehow"), text);
    }

    #[test]
    fn wrong_numbers_are_named() {
        for (text, expected) in [
            (r#"{"nodes": ["a"], "range": [2, 1]}"#, "the range of [\"a\"] is [2.0, 1.0]"),
            (r#"{"nodes": ["a"], "range": [0, 1e60]}"#, "the range of [\"a\"]"),
            (r#"{"nodes": ["a"], "range": [0, 1], "outliers": {"3": 0}}"#, "the factor 0"),
            (r#"{"nodes": ["a"]}"#, "missing field `range`"),
        ] {
            let error = with_activation(text).err().unwrap();
            assert!(error.contains(expected), "{error}");
        }
    }
}
