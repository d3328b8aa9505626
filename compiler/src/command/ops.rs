//! `migx-aot ops`

use super::text::{Page, print, print_json};
use crate::failure::{Result, alternatives, fail};
use crate::onnx::{OperatorSummary, operators, operators_markdown};
use serde_json::{Value, json};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Show only the operators with this text in their name
    name: Option<String>,
    /// Print docs/operators.md
    #[arg(long, conflicts_with_all = ["json", "name"])]
    markdown: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(super) fn execute(arguments: &Arguments) -> Result<()> {
    if arguments.markdown {
        return print(&operators_markdown());
    }
    let all = operators();
    let text = arguments.name.as_deref().unwrap_or_default();
    let has_text =
        |operator: &&OperatorSummary| operator.name.to_lowercase().contains(&text.to_lowercase());
    let chosen: Vec<_> = all.iter().filter(has_text).collect();
    if chosen.is_empty() {
        let names = all.iter().map(|operator| operator.name);
        fail!("the operator {text:?} is unsupported. {}", alternatives(text, "operators", names));
    }
    if arguments.json {
        let operators = chosen.iter().map(|OperatorSummary { domain, name, since, note, .. }| {
            json!({"domain": domain, "name": name, "since": since, "note": note})
        });
        return print_json(&json!({"operators": Value::from_iter(operators)}));
    }
    let row = |OperatorSummary { name, since, note, .. }: &&OperatorSummary| {
        [name.to_string(), format!("from opset {since}"), note.to_string()]
    };
    let mut page = Page::default();
    for group in chosen.chunk_by(|first, second| first.domain == second.domain) {
        page.section(group[0].domain, group.iter().map(row));
    }
    page.print()
}
