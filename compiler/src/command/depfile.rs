//! Dependency files in the part of Makefile syntax that both make and ninja read.

use crate::failure::{Result, fail};
use std::path::{Path, PathBuf};

/// The rule for one bundle. Each input also gets an empty rule, so that make rebuilds and does
/// not stop when a model no longer has that file.
pub(super) fn rule(bundle: &Path, inputs: &[PathBuf]) -> Result<String> {
    let inputs = inputs.iter().map(|path| escape(path)).collect::<Result<Vec<_>>>()?;
    let mut text = format!("{}: {}\n", escape(bundle)?, inputs.join(" \\\n  "));
    text.extend(inputs.iter().map(|input| format!("{input}:\n")));
    Ok(text)
}

fn escape(path: &Path) -> Result<String> {
    // Models name their external files, and these characters would let a name add to a Makefile.
    let is_syntax = |letter: char| {
        letter.is_control() || ";=|%".contains(letter) || (cfg!(unix) && letter == '\\')
    };
    let Some(name) = path.to_str().filter(|name| !name.contains(is_syntax)) else {
        fail!("a depfile cannot name {path:?}; rename it without control characters or ; = | % \\");
    };
    let mut text = String::new();
    for letter in name.chars() {
        match letter {
            ' ' | '#' => text.extend(['\\', letter]),
            ':' if cfg!(unix) => text.push_str("\\:"),
            '$' => text.push_str("$$"),
            '\\' => text.push('/'),
            _ => text.push(letter),
        }
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_names() {
        let text = rule("a b.migx".as_ref(), &["$(x)#.onnx".into(), "w.data".into()]).unwrap();
        assert_eq!(text, "a\\ b.migx: $$(x)\\#.onnx \\\n  w.data\n$$(x)\\#.onnx:\nw.data:\n");
        for name in ["w\nall:", "w; true", "CC=w"] {
            assert!(rule("a".as_ref(), &[name.into()]).is_err());
        }
    }
}
