//! The spellings of MIGraphX's driver, as its users type them.

use crate::build::{DimensionOption, ShapeOption, SizeRange};
use serde::Deserialize;
use std::ffi::OsString;

/// These take every word up to the next flag.
const LIST_FLAGS: [&str; 5] =
    ["--input-dim", "--dyn-input-dim", "--dim-param", "--fill0", "--fill1"];

/// Moves a file that follows a list of words in front of the list, which would swallow it.
pub(super) fn rescue_file_from_lists(mut words: Vec<OsString>) -> Vec<OsString> {
    let mut list_start = None;
    for position in 0..words.len() {
        let word = words[position].to_string_lossy();
        if word.starts_with('-') {
            list_start = LIST_FLAGS.contains(&&*word).then_some(position);
        } else if let Some(start) = list_start
            && position > start + 1
            && (word.ends_with(".onnx") || word.ends_with(".migx"))
        {
            words[start..=position].rotate_right(1);
            list_start = None;
        }
    }
    words
}

/// `@x 1 3 224 224 @y 1`, or `@x "[{min:1,max:64},3,224,224]"`.
pub(super) fn shapes(words: &[String]) -> Result<Vec<ShapeOption>, String> {
    let shape = |(input, values): (String, Vec<&str>)| {
        let mut items = Vec::new();
        for value in values {
            if value.trim_start().starts_with('[') {
                let dimensions: Vec<Dimension> = parse_loose_json(value)?;
                for dimension in dimensions {
                    items.push(dimension.sizes()?);
                }
            } else {
                items.push(dimension(value)?);
            }
        }
        Ok(ShapeOption { input, items, lists_may_continue: false })
    };
    named_groups(words)?.into_iter().map(shape).collect()
}

/// `@seq 128 @batch "{min:1,max:64}"`.
pub(super) fn dimensions(words: &[String]) -> Result<Vec<DimensionOption>, String> {
    let option = |(name, values): (String, Vec<&str>)| match values[..] {
        [value] => Ok(DimensionOption { name, sizes: dimension(value)? }),
        _ => Err(format!("expected one size or range after @{name}, found {}", values.len())),
    };
    named_groups(words)?.into_iter().map(option).collect()
}

/// `128`, or `{min:1,max:64,optimals:[1,8]}`.
pub(super) fn dimension(text: &str) -> Result<SizeRange, String> {
    parse_loose_json::<Dimension>(text)?.sizes()
}

fn named_groups(words: &[String]) -> Result<Vec<(String, Vec<&str>)>, String> {
    let mut groups: Vec<(String, Vec<&str>)> = Vec::new();
    for word in words {
        match (word.strip_prefix('@'), groups.last_mut()) {
            (Some(name), _) => groups.push((name.into(), Vec::new())),
            (None, Some((_, values))) => values.push(word),
            (None, None) => return Err(format!("expected @NAME first, found {word:?}")),
        }
    }
    Ok(groups)
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
enum Dimension {
    Fixed(u64),
    Range {
        min: u64,
        max: u64,
        #[serde(default)]
        optimals: Vec<u64>,
    },
}

impl Dimension {
    fn sizes(self) -> Result<SizeRange, String> {
        match self {
            Self::Fixed(size) => SizeRange::exactly(size),
            Self::Range { min, max, optimals } => SizeRange::new(min, max, optimals),
        }
    }
}

/// JSON whose keys need no quotes.
fn parse_loose_json<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, String> {
    let mut json = text.replace(['"', '\''], "");
    for key in ["min", "max", "optimals"] {
        json = json.replace(key, &format!("\"{key}\""));
    }
    serde_json::from_str(&json).map_err(|_| {
        format!(
            "cannot read {text:?}; expected sizes such as 3 or \"{{min:1,max:64,optimals:[1,8]}}\""
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<String> {
        line.split(' ').map(String::from).collect()
    }

    #[test]
    fn shapes_mean_what_the_native_notation_does() {
        let found = shapes(&words("@x [{min:1,\"max\":64,optimals:[1,8]},3] @y 2 5")).unwrap();
        let expected = ["x=1..64:1/8,3", "y=2,5"].map(|text| text.parse::<ShapeOption>().unwrap());
        assert_eq!(found.len(), 2);
        for (found, expected) in found.iter().zip(expected) {
            assert_eq!((&found.input, &found.items), (&expected.input, &expected.items));
        }
        assert!(shapes(&words("x 1")).unwrap_err().contains("@NAME"));
        assert!(dimension("{min:1,max:8,optimal:[2]}").is_err());
    }

    #[test]
    fn a_file_may_follow_a_list() {
        let typed =
            words("perf --input-dim @x 1 3 model.onnx -n 5").into_iter().map(OsString::from);
        let rescued = rescue_file_from_lists(typed.collect());
        assert_eq!(rescued.join(" ".as_ref()), "perf model.onnx --input-dim @x 1 3 -n 5");
    }
}
