//! What `docker login` has stored for a registry.

use super::reference::DOCKER_HUB;
use crate::failure::{Explain, Result, fail};
use crate::http::variable;
use crate::progress::Progress;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

/// The name under which Docker keeps the login for Docker Hub.
const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";

/// Holds secrets, so it is not `Debug`.
pub(super) enum Credentials {
    /// `USER:PASSWORD`, in base64.
    Basic(String),
    /// Is traded for a token, as by Azure's registries.
    IdentityToken(String),
    /// Goes to the registry as it is.
    RegistryToken(String),
}

impl Credentials {
    pub(super) fn stored_for(host: &str, progress: &dyn Progress) -> Result<Option<Self>> {
        let folder = variable("DOCKER_CONFIG").map(PathBuf::from);
        let folder = folder.or_else(|| Some(std::env::home_dir()?.join(".docker")));
        let Some(path) = folder.map(|folder| folder.join("config.json")) else { return Ok(None) };
        let bytes = match std::fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other.reading(&path)?,
        };
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        if text.trim().is_empty() {
            return Ok(None);
        }
        // An error of syntax gives only a position, and so no secret.
        let config: Value = serde_json::from_str(&text).reading(&path)?;

        let helper = entry_for(&config["credHelpers"], host).unwrap_or(&config["credsStore"]);
        if let Some(helper) = text_of(helper) {
            match Self::from_helper(helper, host) {
                Ok(None) => {}
                Ok(found) => return Ok(found),
                // A public repository needs no login.
                Err(error) => progress.warn(&format!("docker-credential-{helper}: {error}")),
            }
        }
        Ok(entry_for(&config["auths"], host).and_then(Self::from_entry))
    }

    fn from_entry(entry: &Value) -> Option<Self> {
        let field = |name: &str| text_of(&entry[name]).map(String::from);
        (field("registrytoken").map(Self::RegistryToken))
            .or_else(|| field("identitytoken").map(Self::IdentityToken))
            .or_else(|| field("auth").map(Self::Basic))
            .or_else(|| Some(Self::basic(&field("username")?, &field("password")?)))
    }

    fn basic(user: &str, password: &str) -> Self {
        Self::Basic(BASE64_STANDARD.encode(format!("{user}:{password}")))
    }

    fn from_helper(helper: &str, host: &str) -> Result<Option<Self>> {
        let mut command = Command::new(format!("docker-credential-{helper}"));
        let child = command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.explain(|| "cannot start it")?;
        let key = if host == DOCKER_HUB[0] { DOCKER_HUB_KEY } else { host };
        // If it leaves early, its status says so.
        let _ = child.stdin.take().map(|mut input| input.write_all(key.as_bytes()));
        let output = child.wait_with_output().plainly()?;
        if output.stdout.starts_with(b"credentials not found") {
            return Ok(None);
        } else if !output.status.success() {
            fail!("it gave no login for {host} ({})", output.status);
        }
        let answer: Value = serde_json::from_slice(&output.stdout).plainly()?;
        Ok(text_of(&answer["Secret"]).map(|secret| match text_of(&answer["Username"]) {
            Some("<token>") => Self::IdentityToken(secret.into()),
            user => Self::basic(user.unwrap_or_default(), secret),
        }))
    }
}

fn text_of(value: &Value) -> Option<&str> {
    value.as_str().map(str::trim).filter(|text| !text.is_empty())
}

/// The host and the port must be the same. Older clients wrote whole URLs as keys.
fn entry_for<'json>(table: &'json Value, host: &str) -> Option<&'json Value> {
    let is_for_host = |key: &str| {
        let key = key.split_once("://").map_or(key, |(_, rest)| rest);
        let key = key.split('/').next().unwrap_or_default().to_ascii_lowercase();
        key == host || (host == DOCKER_HUB[0] && DOCKER_HUB.contains(&key.as_str()))
    };
    let mut entries = table.as_object()?.iter();
    table.get(host).or_else(|| Some(entries.find(|(key, _)| is_for_host(key))?.1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_serves_only_its_own_host_and_port() {
        let table = serde_json::json!({DOCKER_HUB_KEY: 1, "https://A.test/v2/": 2, "a.test:81": 3});
        let entry = |host| entry_for(&table, host).and_then(Value::as_u64);
        assert_eq!(["docker.io", "a.test", "a.test:81"].map(entry), [1, 2, 3].map(Some));
        assert_eq!(["a.test:8", "b.a.test", "a.test.b", "docker.io.test"].map(entry), [None; 4]);
    }
}
