//! The tuning file: choices that `migx-aot tune` measured, which replace those of a cost model.

use crate::graph::GraphError;
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Arc, Mutex, PoisonError};

const VERSION: u64 = 1;

/// For each problem that a build met, what could be chosen, the likeliest first.
pub type Survey = BTreeMap<String, Vec<String>>;

#[derive(Clone, Debug, Default)]
pub struct Tuning {
    /// Problems are named by their sizes, so a file serves any model that has them.
    pub choices: BTreeMap<String, String>,
    /// Filled while lowering, if it is there.
    survey: Option<Arc<Mutex<Survey>>>,
}

#[derive(Serialize)]
struct File<'a> {
    version: u64,
    /// For people only.
    measured_on: &'a str,
    choices: &'a BTreeMap<String, String>,
}

impl Tuning {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let json = crate::files::json::parse(bytes, "tune", VERSION)?;
        let listed = json["choices"].as_object();
        let mut choices = BTreeMap::new();
        for (problem, choice) in listed.ok_or("expected the \"choices\" that `tune` writes")? {
            let wrong = || format!("found {choice} for {problem:?}, expected a choice in quotes");
            choices.insert(problem.clone(), choice.as_str().ok_or_else(wrong)?.to_owned());
        }
        Ok(Self { choices, survey: None })
    }

    /// The same choices, with a record of the problems that a build asks about.
    pub fn surveying(&self) -> Self {
        Self { choices: self.choices.clone(), survey: Some(Arc::default()) }
    }

    /// What builds with this tuning, or a clone of it, have asked since [`Self::surveying`].
    pub fn survey(&self) -> Survey {
        let copy =
            |survey: &Mutex<Survey>| survey.lock().unwrap_or_else(PoisonError::into_inner).clone();
        self.survey.as_deref().map(copy).unwrap_or_default()
    }

    /// Whether there are choices, and the survey has met none of their problems.
    pub fn went_unused(&self) -> bool {
        !self.choices.is_empty()
            && !self.survey().keys().any(|problem| self.choices.contains_key(problem))
    }

    pub fn text(&self, measured_on: &str) -> String {
        let file = File { version: VERSION, measured_on, choices: &self.choices };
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
        let tuning = Tuning::parse(tuning.text("a card").as_bytes()).unwrap().surveying();
        assert_eq!(tuning.choose("b", &[1, 2]).unwrap(), 1);
        assert!(tuning.went_unused());
        assert_eq!(tuning.choose("a", &[1, 2]).unwrap(), 2);
        assert!(!tuning.went_unused());
        let error = tuning.choose("a", &[1, 3]).unwrap_err().to_string();
        assert!(error.contains("\"2\" for \"a\""), "{error}");
    }

    #[test]
    fn a_file_may_pass_through_editors_and_later_releases() {
        let text = "\u{feff}{\"version\": 1.0,\r\n\"measured_on\": null, \"later\": [], \"choices\": {\"a\": \"2\"}}";
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &utf16] {
            assert_eq!(Tuning::parse(bytes).unwrap().choose("a", &[1, 2]).unwrap(), 2);
        }
    }

    #[test]
    fn other_files_are_refused() {
        for (text, expected) in [
            ("", "not a file of `tune`"),
            ("// mine\n{}", "not plain JSON: expected value at line 1 column 1, in \"// mine\""),
            ("[]", "not a file of `tune`"),
            ("version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
            (r#"{"version": 1, "shapes": []}"#, "expected the \"choices\""),
            (r#"{"version": 1, "choices": {"a": null}}"#, "found null for \"a\""),
            (r#"{"version": 2, "choices": 5}"#, "has version 2"),
        ] {
            let error = Tuning::parse(text.as_bytes()).unwrap_err();
            assert!(error.contains(expected), "{text}: {error}");
        }
    }
}
