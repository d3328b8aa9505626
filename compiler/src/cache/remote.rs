//! A cache on an HTTP or S3 server.

use super::address::{Address, Method};
use super::entry::{self, Fault};
use super::{Level, Sink};
use crate::failure::{Explain, Result};
use migx_finish::Key;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use ureq::http::StatusCode;
use ureq::tls::{PemItem, RootCerts, TlsConfig};

/// The pauses before the second and the third attempt.
const PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(400)];

#[derive(Clone)]
pub(crate) struct RemoteOptions {
    pub(crate) url: String,
    pub(crate) read_only: bool,
    /// The longest wait for a connection or for more bytes. A transfer that moves may take longer.
    pub(crate) timeout: Duration,
}

/// Gives up on a direction at its first failure, so that a dead server delays a build once and
/// not once for each kernel.
pub(super) struct RemoteCache {
    address: Address,
    agent: ureq::Agent,
    readable: AtomicBool,
    writable: AtomicBool,
}

pub(super) enum Trouble {
    /// No answer, or one that may be different next time.
    Unreachable(String),
    Refused(StatusCode),
    Damaged(&'static str),
    /// The payload could not be written where it was wanted.
    Sink(std::io::Error),
}

type Attempt<T> = std::result::Result<T, Trouble>;

impl RemoteCache {
    pub(super) fn new(options: &RemoteOptions) -> Result<Self> {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let address = Address::parse(&options.url, &variable)?;
        let timeout = Some(options.timeout);
        let config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            // A redirect would take credentials, and trust, to a server that the user did not name.
            .max_redirects(0)
            .user_agent(concat!("migx-aot/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls_config()?)
            .timeout_resolve(timeout)
            .timeout_connect(timeout)
            .timeout_await_100(Some(Duration::from_secs(1)))
            .timeout_per_read(timeout)
            .timeout_per_write(timeout)
            .build();
        let (readable, writable) = (true.into(), (!options.read_only).into());
        Ok(Self { address, agent: config.into(), readable, writable })
    }

    pub(super) fn name(&self) -> String {
        self.address.public_name()
    }

    /// Copies an entry's payload out, and says whether there was one.
    pub(super) fn get(&self, level: Level, key: Key, payload: &mut dyn Sink) -> Attempt<bool> {
        self.with_retries(&self.readable, || {
            payload.restart().map_err(Trouble::Sink)?;
            let Some(body) = self.request(level, key)? else { return Ok(false) };
            match entry::open(key, &mut body.into_reader(), payload) {
                Ok(()) => Ok(true),
                Err(Fault::Damaged(reason)) => Err(Trouble::Damaged(reason)),
                Err(Fault::Reading(error)) => Err(unreachable(error.into())),
                Err(Fault::Writing(error)) => Err(Trouble::Sink(error)),
            }
        })
    }

    /// Whether the entry is missing, and could be added. It asks with a GET whose body is left
    /// unread, since a store need not know HEAD.
    pub(super) fn wants(&self, level: Level, key: Key) -> Attempt<bool> {
        if !self.writable.load(Relaxed) {
            return Ok(false);
        }
        self.with_retries(&self.readable, || Ok(self.request(level, key)?.is_none()))
    }

    fn request(&self, level: Level, key: Key) -> Attempt<Option<ureq::Body>> {
        let url = self.address.url(Method::Get, &object_name(level, key));
        let response = self.authorized(self.agent.get(url.as_str())).call().map_err(unreachable)?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        check_status(response.status()).map(|()| Some(response.into_body()))
    }

    pub(super) fn put(&self, level: Level, key: Key, payload: &[u8]) -> Attempt<()> {
        self.with_retries(&self.writable, || {
            let url = self.address.url(Method::Put, &object_name(level, key));
            let length = entry::length_for(payload.len() as u64);
            let mut request = self.authorized(self.agent.put(url.as_str()));
            if length > 1 << 20 {
                // Lets a server refuse before the upload, and with a reason.
                request = request.header("expect", "100-continue");
            }
            let mut entry = entry::seal(key, payload);
            let body = ureq::SendBody::from_reader(&mut entry);
            let response = request.header("content-length", length).send(body);
            check_status(response.map_err(unreachable)?.status())
        })
    }

    fn authorized<B>(&self, request: ureq::RequestBuilder<B>) -> ureq::RequestBuilder<B> {
        match self.address.authorization() {
            Some(value) => request.header("authorization", value),
            None => request,
        }
    }

    fn with_retries<T: Default>(
        &self,
        enabled: &AtomicBool,
        mut attempt: impl FnMut() -> Attempt<T>,
    ) -> Attempt<T> {
        let mut pauses = PAUSES.into_iter();
        while enabled.load(Relaxed) {
            let outcome = attempt();
            match (&outcome, pauses.next()) {
                (Err(Trouble::Unreachable(_)), Some(pause)) => {
                    std::thread::sleep(pause);
                    continue;
                }
                (Err(Trouble::Unreachable(_)), None) => {
                    self.readable.store(false, Relaxed);
                    self.writable.store(false, Relaxed);
                }
                (Err(Trouble::Refused(_)), _) => enabled.store(false, Relaxed),
                _ => {}
            }
            return outcome;
        }
        Ok(T::default())
    }
}

/// Flat, because a WebDAV server does not make folders on its own.
fn object_name(level: Level, key: Key) -> String {
    format!("{}-{key}", level.folder())
}

fn check_status(status: StatusCode) -> Attempt<()> {
    match status.as_u16() {
        200..300 => Ok(()),
        408 | 429 | 500 | 502..=504 => Err(Trouble::Unreachable(format!("it answered {status}"))),
        _ => Err(Trouble::Refused(status)),
    }
}

/// Only errors that cannot hold a URL or a header are quoted.
fn unreachable(error: ureq::Error) -> Trouble {
    Trouble::Unreachable(match error {
        ureq::Error::Io(error) => error.to_string(),
        ureq::Error::Rustls(error) => error.to_string(),
        ureq::Error::Timeout(_) => "it timed out".into(),
        ureq::Error::HostNotFound => "its host was not found".into(),
        ureq::Error::ConnectionFailed => "the connection failed".into(),
        ureq::Error::Http(_) | ureq::Error::BadUri(_) => "the URL or token is malformed".into(),
        _ => "it does not speak HTTP as expected".into(),
    })
}

/// Trusts Mozilla's roots, or those in the file that `SSL_CERT_FILE` names.
fn tls_config() -> Result<TlsConfig> {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but needs no CMake or NASM"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut config = TlsConfig::builder().unversioned_rustls_crypto_provider(provider);
    let file = std::env::var_os("SSL_CERT_FILE").map(std::path::PathBuf::from);
    if let Some(path) = file.filter(|path| path.is_file()) {
        let text = std::fs::read(&path).reading(&path)?;
        let roots = ureq::tls::parse_pem(&text).filter_map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        });
        config = config.root_certs(RootCerts::new_with_certs(&roots.collect::<Vec<_>>()));
    }
    Ok(config.build())
}
