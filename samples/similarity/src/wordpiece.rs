//! Enough of BERT's tokenizer for English. The `tokenizers` crate also handles accents and CJK.

use std::collections::HashMap;

const UNKNOWN: i64 = 100;
const START: i64 = 101;
const END: i64 = 102;
/// The length at which the model's makers cut their inputs.
const MOST_TOKENS: usize = 256;

pub struct Vocabulary(HashMap<String, i64>);

impl Vocabulary {
    pub fn read(path: &str) -> Result<Self, String> {
        let text = std::fs::read_to_string(path).map_err(|error| format!("{path}: {error}"))?;
        Ok(Self(text.lines().map(String::from).zip(0..).collect()))
    }

    pub fn tokenize(&self, sentence: &str) -> Vec<i64> {
        let mut spaced = String::new();
        for letter in sentence.to_lowercase().chars() {
            let is_punctuation = !letter.is_alphanumeric();
            spaced.extend(if is_punctuation { vec![' ', letter, ' '] } else { vec![letter] });
        }
        let words = spaced.split_whitespace();
        let tokens = words.flat_map(|word| self.pieces(word).unwrap_or(vec![UNKNOWN]));
        [START].into_iter().chain(tokens.take(MOST_TOKENS - 2)).chain([END]).collect()
    }

    /// Takes the longest known piece, again and again.
    fn pieces(&self, mut word: &str) -> Option<Vec<i64>> {
        let mut pieces = Vec::new();
        while !word.is_empty() {
            let prefix = if pieces.is_empty() { "" } else { "##" };
            let known = |end| Some((end, *self.0.get(&format!("{prefix}{}", word.get(..end)?))?));
            let (end, piece) = (1..=word.len()).rev().find_map(known)?;
            pieces.push(piece);
            word = &word[end..];
        }
        Some(pieces)
    }
}
