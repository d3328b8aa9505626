//! The list of operators, for `migx-aot ops` and the docs.

use super::table::{ABSENT, all};
use std::fmt::Write;

#[derive(Clone, Debug)]
pub struct OperatorSummary {
    /// `ai.onnx` for the standard operators.
    pub domain: &'static str,
    pub name: &'static str,
    /// The first and the last opset at which it is accepted.
    pub since: i64,
    pub until: i64,
    /// Its limits, if any, in Markdown.
    pub note: &'static str,
}

/// Sorted by domain and name.
pub fn operators() -> Vec<OperatorSummary> {
    let summaries = all().map(|(domain, operator)| OperatorSummary {
        domain: if domain.name.is_empty() { "ai.onnx" } else { domain.name },
        name: operator.name,
        since: operator.since.max(*domain.opsets.start()),
        until: *domain.opsets.end(),
        note: operator.note,
    });
    let mut summaries: Vec<_> = summaries.collect();
    summaries.sort_by_key(|summary| (summary.domain, summary.name));
    summaries
}

/// The text of `docs/operators.md`.
pub fn operators_markdown() -> String {
    let mut text = String::from(
        "# Operators\n\nThis page is the output of `migx-aot ops --markdown`. Every operator runs \
         as compiled code on every target.\n[models.md](models.md) says what holds for all of \
         them: types, sizes, errors and limits.\n",
    );
    for domain in operators().chunk_by(|first, second| first.domain == second.domain) {
        let _ = write!(
            text,
            "\n## {}\n\n| Operator | Opsets | Notes |\n|---|---|---|\n",
            domain[0].domain
        );
        for OperatorSummary { name, since, until, note, .. } in domain {
            let opsets =
                if since == until { since.to_string() } else { format!("{since}-{until}") };
            let _ = writeln!(text, "| {name} | {opsets} | {note} |");
        }
    }
    text += "\n## Left out\n\n| Operators | Why each is refused |\n|---|---|\n";
    for (reason, names) in ABSENT {
        let _ = writeln!(text, "| {} | {reason} |", names.join(", "));
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_docs_list_every_operator_once() {
        let written = include_str!("../../../../docs/operators.md").replace('\r', "");
        assert!(
            written == super::operators_markdown(),
            "run `migx-aot ops --markdown > docs/operators.md`"
        );
        let names: Vec<_> = super::operators().iter().map(|one| (one.domain, one.name)).collect();
        assert_eq!(names.windows(2).find(|pair| pair[0] == pair[1]), None);
    }
}
