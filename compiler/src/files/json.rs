//! The JSON files that users keep: recorded shapes and tuning files.
//!
//! Readers pass over the keys that they do not know, so a later release may add some. The version
//! changes only for what an earlier release must not ignore.

use super::recognize_placeholder;
use serde_json::Value;

/// A file of this version. `command` is the one that writes such files.
pub(crate) fn parse(bytes: &[u8], command: &str, version: u64) -> Result<Value, String> {
    let other_file = |reason: String| format!("it is not a file of `{command}`: {reason}");
    // Windows editors and PowerShell add a byte order mark, and may save as UTF-16.
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let json: Value = serde_json::from_str(&text).map_err(|error| {
        let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default().trim();
        let syntax = || format!("it is not plain JSON: {error}, in {:?}", format!("{line:.60}"));
        other_file(recognize_placeholder(bytes).map_or_else(syntax, String::from))
    })?;
    let found = json.get("version").ok_or_else(|| other_file("it has no \"version\"".into()))?;
    match whole_number(found, "\"version\"")? {
        found if found == version => Ok(json),
        found => Err(format!(
            "it has version {found}, and this release reads version {version}; upgrade migx-aot, \
             or make it again with `{command}`"
        )),
    }
}

/// Scripts that go through a data frame write 128 as `128.0`.
pub(crate) fn whole_number(value: &Value, what: &str) -> Result<u64, String> {
    let float = value.as_f64().filter(|float| *float >= 0.0 && float.fract() == 0.0);
    let number = value.as_u64().or(float.map(|float| float as u64));
    number.ok_or_else(|| format!("found {value} for {what}, expected a whole number"))
}
