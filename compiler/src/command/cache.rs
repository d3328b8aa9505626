//! `migx-aot cache`

use super::flags::CacheFolderFlag;
use super::text::{Page, byte_size, count, parse_byte_size, print, print_json};
use crate::cache::LocalCache;
use crate::failure::{Explain, Result, fail};
use crate::progress::Progress;
use serde_json::json;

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
            collect(&cache, max_size.unwrap_or(cache.size_bound()), arguments.json)
        }
    }
}

fn list(cache: &LocalCache, as_json: bool) -> Result<()> {
    let entries = cache.entries();
    let bytes: u64 = entries.iter().map(|entry| entry.bytes).sum();
    let folder = cache.root().display().to_string();
    if as_json {
        let entries = entries.iter().map(|entry| {
            let last_used =
                entry.last_used.duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
            json!({
                "kind": entry.level.name(),
                "key": entry.key.to_string(),
                "bytes": entry.bytes,
                "last_used": last_used.as_secs(),
            })
        });
        let entries: Vec<_> = entries.collect();
        let bound = cache.size_bound();
        return print_json(
            &json!({"folder": folder, "bytes": bytes, "max_bytes": bound, "entries": entries}),
        );
    }
    let mut page = Page::default();
    let (number, bound) = (count(entries.len(), "entry", "entries"), byte_size(cache.size_bound()));
    page.line(format!("{folder}: {number}, {} of at most {bound}", byte_size(bytes)));
    let rows = entries.iter().map(|entry| {
        let age = indicatif::HumanDuration(entry.last_used.elapsed().unwrap_or_default());
        [
            entry.level.name().into(),
            entry.key.to_string(),
            byte_size(entry.bytes),
            format!("{age} ago"),
        ]
    });
    page.section("Entries", rows);
    page.print()
}

fn verify(cache: &LocalCache, as_json: bool) -> Result<()> {
    let entries = cache.entries();
    let progress = Progress::for_terminal();
    progress.counted_stage("checking", entries.len());
    let mut damaged = Vec::new();
    for entry in &entries {
        let (kind, key) = (entry.level.name(), entry.key.to_string());
        if let Some(reason) = cache.check(entry).explain(|| format!("cannot check {kind} {key}"))? {
            progress.warn(format!("{kind} {key}: {reason}"));
            damaged.push(json!({"kind": kind, "key": key, "reason": reason}));
        }
        progress.advance();
    }
    progress.clear();
    if as_json {
        print_json(&json!({"checked": entries.len(), "damaged": damaged}))?;
    } else {
        print(&format!("checked {}\n", count(entries.len(), "entry", "entries")))?;
    }
    if !damaged.is_empty() {
        fail!(
            "removed {}; builds will make them anew",
            count(damaged.len(), "damaged entry", "damaged entries")
        );
    }
    Ok(())
}

fn collect(cache: &LocalCache, size: u64, as_json: bool) -> Result<()> {
    let done = cache.collect(size).explain(|| format!("cannot trim {}", cache.root().display()))?;
    if as_json {
        return print_json(&json!({
            "removed_entries": done.removed_entries,
            "removed_bytes": done.removed_bytes,
            "kept_entries": done.kept_entries,
            "kept_bytes": done.kept_bytes,
        }));
    }
    let amount =
        |entries, bytes| format!("{} ({})", count(entries, "entry", "entries"), byte_size(bytes));
    let removed = amount(done.removed_entries, done.removed_bytes);
    print(&format!("removed {removed}, kept {}\n", amount(done.kept_entries, done.kept_bytes)))
}
