//! The compiler's top-level modules import only downwards, so they form no circle.

use migx_tests::tools;
use std::fs;
use std::path::{Path, PathBuf};

/// A module may import those before it.
const ORDER: &[&str] = &[
    "failure",
    "progress",
    "files",
    "http",
    "graph",
    "calibration",
    "tuning",
    "settings",
    "onnx",
    "passes",
    "schedule",
    "emit",
    "backend",
    "tensor_file",
    "cache",
    "build",
    "registry",
    "in_memory",
    "command",
    "provider",
];

/// What `lib.rs` itself offers to the modules.
const IN_ROOT: &[&str] = &["on_deep_stack"];

fn place(module: &str) -> usize {
    let found = ORDER.iter().position(|name| *name == module);
    found.unwrap_or_else(|| panic!("`{module}` has no place in the order of modules"))
}

fn sources_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { sources_under(&path) } else { vec![path] }).collect()
}

/// The names that the code takes from the crate's root, given how many modules deep it lies.
fn imports(source: &str, depth: usize) -> Vec<String> {
    let product = source.split("#[cfg(test)]\nmod tests").next().unwrap();
    let code = String::from_iter(product.lines().filter(|it| !it.trim_start().starts_with("//")));
    let code = code.replace(&"super::".repeat(depth), "crate::");
    let mut names = Vec::new();
    for path in code.split("crate::").skip(1) {
        // In a group such as `{a::{b, c}, d}`, a name starts after each outermost brace or comma.
        let mut nesting = 0;
        let mut starts = vec![0];
        for (position, letter) in path.char_indices() {
            nesting += i32::from(letter == '{') - i32::from(letter == '}');
            match (nesting, letter) {
                (..=0, _) => break,
                (1, '{' | ',') => starts.push(position + 1),
                _ => {}
            }
        }
        for rest in starts.into_iter().map(|start| path[start..].trim_start()) {
            let name = rest.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next();
            names.extend(name.filter(|name| !name.is_empty()).map(String::from));
        }
    }
    names
}

#[test]
fn imports_are_found_however_they_are_spelled() {
    let source = "use crate::{a::{b, c}, d};\n// crate::e\nfn f() { super::super::g(super::h) }";
    assert_eq!(imports(source, 2), ["a", "d", "g"]);
}

#[test]
fn no_module_imports_a_later_one() {
    let root = tools::repository().join("compiler/src");
    let mut upward = Vec::new();
    for path in sources_under(&root) {
        let relative = path.strip_prefix(&root).unwrap().with_extension("");
        let mut modules = Vec::from_iter(relative.iter().map(|part| part.to_str().unwrap()));
        modules.pop_if(|last| ["mod", "lib", "main"].contains(last));
        let Some(own) = modules.first() else { continue };
        for name in imports(&fs::read_to_string(&path).unwrap(), modules.len()) {
            if !IN_ROOT.contains(&name.as_str()) && place(&name) > place(own) {
                upward.push(format!("{} imports {name}", path.display()));
            }
        }
    }
    assert!(upward.is_empty(), "{upward:#?}");
}
