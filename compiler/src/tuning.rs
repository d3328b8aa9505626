//! The tuning file: choices that `migx-aot tune` measured, which replace those of a cost model.

use crate::graph::GraphError;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Arc, Mutex};

const VERSION: u64 = 1;

/// For each problem that a build met, what could be chosen, the likeliest first.
pub type Survey = BTreeMap<String, Vec<String>>;

#[derive(Clone, Debug, Default)]
pub struct Tuning {
    /// Problems are named by their sizes, so a file serves any model that has them.
    pub choices: BTreeMap<String, String>,
    /// Filled while lowering, if it is there.
    pub survey: Option<Arc<Mutex<Survey>>>,
}

#[derive(Serialize, Deserialize)]
struct File {
    version: u64,
    /// For readers only.
    #[serde(default)]
    measured_on: String,
    choices: BTreeMap<String, String>,
}

impl Tuning {
    pub fn parse(text: &str) -> Result<Self, String> {
        let invalid = |error: serde_json::Error| {
            format!("invalid as a tuning file, which `tune` writes: {error}")
        };
        let value: serde_json::Value = serde_json::from_str(text).map_err(invalid)?;
        if let Some(found) = value["version"].as_u64().filter(|&found| found != VERSION) {
            return Err(format!(
                "the tuning file has version {found}, and this migx-aot reads version {VERSION}; \
                 use a newer migx-aot, or run `tune` again"
            ));
        }
        let file: File = serde_json::from_value(value).map_err(invalid)?;
        Ok(Self { choices: file.choices, survey: None })
    }

    pub fn text(&self, measured_on: &str) -> String {
        let (measured_on, choices) = (measured_on.to_owned(), self.choices.clone());
        let file = File { version: VERSION, measured_on, choices };
        serde_json::to_string_pretty(&file).expect("strings are JSON") + "\n"
    }

    /// The file's choice for a problem, or else the first of `ranked`, which is not empty.
    pub fn choose<T: Display + Copy>(&self, problem: &str, ranked: &[T]) -> Result<T, GraphError> {
        if let Some(mut survey) = self.survey.as_ref().and_then(|survey| survey.lock().ok()) {
            survey.insert(problem.to_owned(), ranked.iter().map(T::to_string).collect());
        }
        let Some(wanted) = self.choices.get(problem) else { return Ok(ranked[0]) };
        ranked.iter().copied().find(|choice| choice.to_string() == *wanted).ok_or_else(|| {
            GraphError::Unsupported(format!(
                "the tuning file's choice {wanted:?} for {problem:?}; expected one such as \"{}\". \
                 Remove that line, or run `tune` again",
                ranked[0]
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_replaces_only_the_choices_that_it_names() {
        let mut tuning = Tuning::default();
        tuning.choices.insert("a".into(), "2".into());
        let tuning = Tuning::parse(&tuning.text("a card")).unwrap();
        assert_eq!(tuning.choose("a", &[1, 2]).unwrap(), 2);
        assert_eq!(tuning.choose("b", &[1, 2]).unwrap(), 1);
        let error = tuning.choose("a", &[1, 3]).unwrap_err().to_string();
        assert!(error.contains("\"2\" for \"a\""), "{error}");
    }

    #[test]
    fn other_files_are_refused() {
        for (text, expected) in [
            ("", "invalid as a tuning file"),
            ("[]", "invalid as a tuning file"),
            (r#"{"version": 1, "shapes": []}"#, "missing field `choices`"),
            (r#"{"version": 2, "choices": 5}"#, "has version 2"),
        ] {
            let error = Tuning::parse(text).unwrap_err();
            assert!(error.contains(expected), "{text}: {error}");
        }
    }
}
