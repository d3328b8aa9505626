//! `migx-aot sign`, and the flag that trusts what it signs.

use super::inspect::Inspected;
use super::text::{print, print_json};
use crate::failure::{Explain, Result, fail};
use crate::files;
use migx_format::openssh::{
    FileSignature, NAMESPACE, PrivateKey, PublicKey, read_text, signature_path,
};
use serde_json::json;
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The bundle. Its signature goes beside it, with .sig added to the name
    bundle: PathBuf,
    /// An OpenSSH Ed25519 private key, or the .pub file of one that ssh-agent holds
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(super) struct TrustFlag {
    /// Refuse a bundle unless one of the OpenSSH keys in this file has signed it; repeatable
    #[arg(long, value_name = "KEY.pub")]
    pub(super) trust: Vec<PathBuf>,
}

impl TrustFlag {
    pub(super) fn is_given(&self) -> bool {
        !self.trust.is_empty()
    }

    /// The lines of all the files, each of which is known to hold a key.
    pub(super) fn text(&self) -> Result<String> {
        let mut lines = String::new();
        for path in &self.trust {
            let text = read_text(path).reading(path)?;
            PublicKey::list(&text).explain(|| format!("cannot trust {}", path.display()))?;
            lines += &format!("{text}\n");
        }
        Ok(lines)
    }
}

pub(super) fn execute(arguments: &Arguments) -> Result<()> {
    let Arguments { bundle, key, json } = arguments;
    let inspected = Inspected::open_whole(bundle)?;
    if !bundle.is_file() {
        fail!("a signature goes beside its bundle, so save {} to a file", bundle.display());
    }
    let output = signature_path(bundle);
    files::check_output(&output, &[bundle.clone(), key.clone()])?;
    let signature = sign(&inspected.bytes, key)?;
    files::write_output(&output, &signature.text())?;
    if *json {
        let digest = inspected.contents.digest.to_string();
        let output = output.to_string_lossy();
        return print_json(
            &json!({"output": output, "digest": digest, "signer": signature.key.to_string()}),
        );
    }
    print(&format!("Signed with the key {}: {}\n", signature.key, output.display()))
}

fn sign(file: &[u8], key: &Path) -> Result<FileSignature> {
    let doing = || format!("cannot sign with {}", key.display());
    let text = read_text(key).reading(key)?;
    let is_public = PublicKey::list(&text).is_ok();
    let private = if is_public { None } else { PrivateKey::read(&text).explain(doing)? };
    match private {
        Some(private) => Ok(FileSignature::new(file, &private)),
        None => sign_by_ssh_keygen(file, key).explain(doing),
    }
}

/// OpenSSH asks for the passphrase, or asks its agent, so this program sees neither secret.
fn sign_by_ssh_keygen(file: &[u8], key: &Path) -> Result<FileSignature> {
    const WHY: &str = "it is a public key or has a passphrase";
    let mut command = Command::new("ssh-keygen");
    command.args(["-q", "-Y", "sign", "-n", NAMESPACE, "-f"]).arg(key);
    // With the bundle on its standard input, it would otherwise look for a window to ask in.
    if std::io::stdin().is_terminal() && std::env::var_os("SSH_ASKPASS_REQUIRE").is_none() {
        command.env("SSH_ASKPASS_REQUIRE", "never");
    }
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut child = child.explain(|| format!("{WHY}, which needs ssh-keygen"))?;
    // If it leaves early, its status says so.
    let _ = child.stdin.take().map(|mut input| input.write_all(file));
    let output = child.wait_with_output().plainly()?;
    if !output.status.success() {
        fail!("{WHY}, and ssh-keygen could not reach the private key");
    }
    let signatures = FileSignature::list(&String::from_utf8_lossy(&output.stdout)).plainly()?;
    let signature = FileSignature::of_file(file, &signatures).next().cloned();
    signature.ok_or("ssh-keygen signed other bytes").plainly()
}
