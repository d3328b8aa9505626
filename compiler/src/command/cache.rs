//! `migx-aot cache`

use super::flags::CacheFolderFlag;
use super::progress_bar::ProgressBar;
use super::text::{Page, byte_size, count, parse_byte_size, print, print_json};
use crate::cache::{CacheError, LocalCache};
use crate::failure::{Explain, Result, fail};
use crate::progress::Progress;
use serde_json::{Value, json};
use std::time::UNIX_EPOCH;

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    folder: CacheFolderFlag,
    /// Print one JSON object
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the entries, most recently used first
    #[command(alias = "list")]
    Ls,
    /// Check every entry and remove the damaged ones; exit with 1 if there were any
    Verify,
    /// Remove the least recently used entries until the rest fit
    Gc {
        /// Such as 500M or 2GiB; 0 empties the cache [default: $MIGX_CACHE_MAX_SIZE, or 10GiB]
        #[arg(long, value_name = "SIZE", value_parser = parse_byte_size)]
        max_size: Option<u64>,
    },
}

pub(super) fn execute(arguments: &Arguments) -> Result<()> {
    let Some(cache) = arguments.folder.open()? else {
        fail!("there is no home folder to keep a cache in; pass --cache-dir DIR");
    };
    match arguments.action {
        Action::Ls => list(&cache, arguments.json),
        Action::Verify => verify(&cache, arguments.json),
        Action::Gc { max_size } => {
            trim(&cache, max_size.unwrap_or(cache.size_bound), arguments.json)
        }
    }
}

fn list(cache: &LocalCache, as_json: bool) -> Result<()> {
    let entries = cache.entries();
    let bytes: u64 = entries.iter().map(|(_, entry)| entry.bytes).sum();
    let folder = cache.root.display().to_string();
    let bound = cache.size_bound;
    if as_json {
        let entries = Value::from_iter(entries.iter().map(|(kind, entry)| {
            json!({
                "kind": kind.name(),
                "key": entry.key.to_string(),
                "bytes": entry.bytes,
                "last_used": entry.last_used.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
            })
        }));
        let report =
            json!({"folder": folder, "bytes": bytes, "max_bytes": bound, "entries": entries});
        return print_json(&report);
    }
    let mut page = Page::default();
    let number = count_entries(entries.len());
    page.line(format!("{folder}: {number}, {} of at most {}", byte_size(bytes), byte_size(bound)));
    let rows = entries.iter().map(|(kind, entry)| {
        let age = indicatif::HumanDuration(entry.last_used.elapsed().unwrap_or_default());
        [kind.name().into(), entry.key.to_string(), byte_size(entry.bytes), format!("{age} ago")]
    });
    page.section("Entries", rows);
    page.print()
}

fn verify(cache: &LocalCache, as_json: bool) -> Result<()> {
    let entries = cache.entries();
    let progress = ProgressBar::new();
    progress.counted_stage("checking", entries.len());
    let mut damaged = Vec::new();
    for (kind, entry) in &entries {
        let key = entry.key.to_string();
        match cache.check(*kind, entry) {
            Err(CacheError::Damaged(reason)) => {
                progress.warn(&format!("{} {key}: {reason}", kind.name()));
                damaged.push(json!({"kind": kind.name(), "key": key, "reason": reason}));
            }
            other => other.explain(|| format!("cannot check {} {key}", kind.name()))?,
        }
        progress.advance();
    }
    progress.clear();
    if as_json {
        print_json(&json!({"checked": entries.len(), "damaged": damaged}))?;
    } else {
        print(&format!("checked {}\n", count_entries(entries.len())))?;
    }
    if !damaged.is_empty() {
        let removed = count(damaged.len(), "damaged entry", "damaged entries");
        fail!("removed {removed}; builds will make them anew");
    }
    Ok(())
}

fn trim(cache: &LocalCache, size: u64, as_json: bool) -> Result<()> {
    let trimmed = cache.trim(size).explain(|| format!("cannot trim {}", cache.root.display()))?;
    if as_json {
        return print_json(&json!(trimmed));
    }
    let amount = |entries, bytes| format!("{} ({})", count_entries(entries), byte_size(bytes));
    let removed = amount(trimmed.removed_entries, trimmed.removed_bytes);
    let kept = amount(trimmed.kept_entries, trimmed.kept_bytes);
    print(&format!("removed {removed}, kept {kept}\n"))
}

fn count_entries(number: usize) -> String {
    count(number, "entry", "entries")
}
