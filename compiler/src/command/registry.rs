//! `migx-aot push` and `migx-aot pull`

use super::flags::seconds;
use super::inspect::Inspected;
use super::progress_bar::ProgressBar;
use super::sign::TrustFlag;
use super::text::{byte_size, count, print, print_json};
use crate::failure::{Explain, Failure, Result, fail, wrong_usage};
use crate::files;
use crate::progress::Progress;
use crate::registry::{Access, Pull, Push, Reference, Transfer};
use migx_format::openssh::{FileSignature, PublicKey, read_text, signature_path};
use serde_json::json;
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(clap::Args)]
pub(super) struct PushArguments {
    /// The bundle. Its signature goes along, if BUNDLE.sig exists
    bundle: PathBuf,
    /// Store a container image of one layer, for `oras pull` and Kubernetes image volumes
    #[arg(long)]
    image: bool,
    #[command(flatten)]
    registry: RegistryFlags,
}

#[derive(clap::Args)]
pub(super) struct PullArguments {
    #[command(flatten)]
    registry: RegistryFlags,
    /// Where the bundle goes. Layers of a bundle that is already there are not fetched again
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    /// Take layers from this bundle too; repeatable
    #[arg(long, value_name = "BUNDLE")]
    reuse: Vec<PathBuf>,
    #[command(flatten)]
    trust: TrustFlag,
}

#[derive(clap::Args)]
struct RegistryFlags {
    /// The registry, the repository and the tag. A pull also takes HOST/NAME@sha256:HEX
    #[arg(value_name = "HOST/NAME:TAG")]
    reference: String,
    /// Speak HTTP without TLS to a registry that is not on loopback. No login is sent then
    #[arg(long)]
    plain_http: bool,
    /// Let the registry's login go to its token server on this other host
    #[arg(long, value_name = "HOST")]
    token_host: Option<String>,
    /// How long the registry may stay silent, or all but silent
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    timeout: Duration,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl RegistryFlags {
    fn access<'a>(&'a self, progress: &'a dyn Progress) -> Result<Access<'a>> {
        let reference = Reference::parse(&self.reference)
            .map_err(|reason| Failure::usage(format!("expected HOST/NAME:TAG: {reason}")))?;
        let token_host = self.token_host.as_deref();
        let Self { plain_http, timeout, .. } = *self;
        Ok(Access { reference, plain_http, token_host, timeout, progress })
    }

    /// Ends the progress, and tells the outcome. `verb` is `push` or `pull`, and `done` its past.
    fn report(
        &self,
        access: &Access,
        [verb, done]: [&str; 2],
        outcome: Result<Transfer>,
    ) -> Result<()> {
        access.progress.clear();
        let transfer = outcome.explain(|| format!("cannot {verb} {}", access.reference))?;
        let pinned = access.reference.pinned(transfer.manifest_digest);
        if self.json {
            return print_json(&json!({
                "reference": pinned.to_string(),
                "manifest_digest": format!("sha256:{}", transfer.manifest_digest),
                "digest": transfer.bundle_digest.to_string(),
                "layers": transfer.layers,
                "bytes": transfer.bytes,
                "moved_bytes": transfer.moved_bytes,
                "signatures": transfer.signatures,
            }));
        }
        print(&format!(
            "{done} {pinned}\n{} and {}; moved {} of {}\n",
            count(transfer.layers, "layer", "layers"),
            count(transfer.signatures, "signature", "signatures"),
            byte_size(transfer.moved_bytes),
            byte_size(transfer.bytes),
        ))
    }
}

pub(super) fn push(arguments: &PushArguments) -> Result<()> {
    let PushArguments { bundle, image, registry } = arguments;
    let progress = ProgressBar::new();
    let access = registry.access(&progress)?;
    if access.reference.has_digest() {
        wrong_usage!("push to a tag; the digest follows from the bundle");
    }
    let inspected = Inspected::open_whole(bundle)?;
    let push = Push {
        bundle: &inspected.bytes,
        contents: &inspected.contents,
        signatures: &signatures_beside(bundle, &inspected.bytes)?,
        as_image: *image,
    };
    registry.report(&access, ["push", "Pushed"], push.send(&access))
}

/// Refuses any that is left from an earlier build, which every loader would refuse later.
fn signatures_beside(path: &Path, bundle: &[u8]) -> Result<Vec<FileSignature>> {
    let beside = signature_path(path);
    if !beside.exists() {
        return Ok(Vec::new());
    }
    let signatures = FileSignature::list(&read_text(&beside).reading(&beside)?).reading(&beside)?;
    if FileSignature::of_file(bundle, &signatures).count() < signatures.len() {
        fail!("{} is the signature of other bytes; sign again, or delete it", beside.display());
    }
    Ok(signatures)
}

pub(super) fn pull(arguments: &PullArguments) -> Result<()> {
    let PullArguments { registry, output, reuse, trust } = arguments;
    let progress = ProgressBar::new();
    let access = registry.access(&progress)?;
    let trusted = match trust.is_given() {
        true => PublicKey::list(&trust.text()?).plainly()?,
        false => Vec::new(),
    };
    let ends_as_folder = output.to_string_lossy().ends_with(std::path::is_separator);
    if ends_as_folder || (output.exists() && !output.is_file()) {
        fail!("{} is a folder or a device; give --output the name of a file", output.display());
    }
    files::check_output(output, &trust.trust)?;
    let pull = Pull { output, reuse, trusted: &trusted };
    registry.report(&access, ["pull", "Pulled"], pull.fetch(&access))
}
