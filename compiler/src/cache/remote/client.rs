//! HTTP requests that end in bounded time, and whose errors give away no secret.

use super::address::Variables;
use super::proxy::proxy_for;
use crate::cache::{Attempt, CacheError};
use crate::failure::{Explain, Result};
use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};
use ureq::http::{Response, StatusCode};
use ureq::tls::{PemItem, RootCerts, TlsConfig};
use ureq::{Body, RequestBuilder};
use url::Url;

/// A transfer that stays below this for the length of the timeout has stalled.
const LEAST_BYTES_PER_SECOND: f64 = 4096.0;
const MOST_MESSAGE_BYTES: u64 = 64 << 10;
/// While S3 joins the parts of a large object, it sends only a space now and then.
const LONGEST_POST: Duration = Duration::from_secs(600);

pub(super) struct Client {
    /// Or why the proxy variables allow no request.
    agent: std::result::Result<ureq::Agent, String>,
    authorization: Option<String>,
    timeout: Duration,
}

impl Client {
    pub(super) fn new(
        server: &Url,
        authorization: Option<&str>,
        timeout: Duration,
        variable: Variables,
    ) -> Result<Self> {
        let config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            // A redirect would take credentials, and trust, to a server that the user did not name.
            .max_redirects(0)
            .user_agent(concat!("migx-aot/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls_config()?)
            .timeout_resolve(Some(timeout))
            .timeout_connect(Some(timeout))
            .timeout_await_100(Some(Duration::from_secs(1)))
            .timeout_recv_response(Some(timeout))
            .timeout_per_read(Some(timeout))
            .timeout_per_write(Some(timeout));
        let agent = proxy_for(server, variable).map(|proxy| config.proxy(proxy).build().into());
        Ok(Self { agent, authorization: authorization.map(String::from), timeout })
    }

    /// The body, or `None` if there is no such object.
    pub(super) fn get(&self, url: &Url) -> Attempt<Option<impl Read + use<>>> {
        let response = self.request(|agent| agent.get(url.as_str()))?.call()?;
        let status = response.status();
        let body = self.paced(response.into_body().into_reader());
        if status.is_success() {
            return Ok(Some(body));
        }
        let code = s3_error_code(&read_message(body)?);
        if status == StatusCode::NOT_FOUND && code.as_deref() != Some("NoSuchBucket") {
            return Ok(None);
        }
        Err(refusal(status, code))
    }

    /// Returns the ETag, which is empty if the server gives none.
    pub(super) fn put(&self, url: &Url, body: impl Read, length: u64) -> Attempt<String> {
        let mut request = self.request(|agent| agent.put(url.as_str()))?;
        if length > 1 << 20 {
            // Lets a server refuse before the upload, and with a reason.
            request = request.header("expect", "100-continue");
        }
        let mut body = self.paced(body);
        let body = ureq::SendBody::from_reader(&mut body);
        let response = self.accepted(request.header("content-length", length).send(body)?)?;
        let tag = response.headers().get("etag").and_then(|tag| tag.to_str().ok());
        Ok(tag.unwrap_or_default().to_owned())
    }

    /// Returns the answer's text.
    pub(super) fn post(&self, url: &Url, body: &str) -> Attempt<String> {
        let request = self.request(|agent| agent.post(url.as_str()))?;
        let request = request.config().timeout_recv_body(Some(LONGEST_POST)).build();
        let response = self.accepted(request.send(body)?)?;
        let text = read_message(response.into_body().into_reader())?;
        // S3 may fail after it has sent a status of 200.
        match s3_error_code(&text) {
            Some(code) => Err(CacheError::Unavailable(format!("it answered {code}"))),
            None => Ok(text),
        }
    }

    pub(super) fn delete(&self, url: &Url) -> Attempt<()> {
        self.accepted(self.request(|agent| agent.delete(url.as_str()))?.call()?).map(drop)
    }

    fn request<B>(
        &self,
        start: impl FnOnce(&ureq::Agent) -> RequestBuilder<B>,
    ) -> Attempt<RequestBuilder<B>> {
        let agent =
            self.agent.as_ref().map_err(|reason| CacheError::Unavailable(reason.clone()))?;
        Ok(match &self.authorization {
            Some(value) => start(agent).header("authorization", value),
            None => start(agent),
        })
    }

    fn accepted(&self, response: Response<Body>) -> Attempt<Response<Body>> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let message = read_message(self.paced(response.into_body().into_reader()));
        Err(refusal(status, message.ok().and_then(|text| s3_error_code(&text))))
    }

    fn paced<R: Read>(&self, stream: R) -> Paced<R> {
        Paced { stream, period: self.timeout, period_start: None, bytes: 0 }
    }
}

/// Fails a stream that trickles, which a limit on silence alone would follow for ever.
struct Paced<R> {
    stream: R,
    period: Duration,
    period_start: Option<Instant>,
    /// Since the period's start.
    bytes: usize,
}

impl<R: Read> Read for Paced<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let elapsed = self.period_start.get_or_insert_with(Instant::now).elapsed();
        if elapsed > self.period {
            if (self.bytes as f64) < LEAST_BYTES_PER_SECOND * self.period.as_secs_f64() {
                return Err(io::Error::other("it timed out, moving under 4 KiB a second"));
            }
            self.period_start = Some(Instant::now());
            self.bytes = 0;
        }
        let count = self.stream.read(buffer).inspect(|count| self.bytes += count);
        count.map_err(|error| io::Error::new(error.kind(), describe(error.into())))
    }
}

fn read_message(body: impl Read) -> Attempt<String> {
    let mut bytes = Vec::new();
    body.take(MOST_MESSAGE_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Such as `ExpiredToken`. The rest of S3's message may quote the request and its token.
fn s3_error_code(message: &str) -> Option<String> {
    #[derive(serde::Deserialize)]
    struct S3Error {
        #[serde(rename = "Code")]
        code: String,
    }
    let S3Error { code } = quick_xml::de::from_str(message).ok()?;
    (code.len() <= 64 && code.chars().all(char::is_alphanumeric)).then_some(code)
}

fn refusal(status: StatusCode, code: Option<String>) -> CacheError {
    let is_about_token = code.as_ref().is_some_and(|code| code.contains("Token"));
    let code = code.map(|code| format!(" ({code})")).unwrap_or_default();
    let answer = format!("it answered {status}{code}");
    let advice = match status.as_u16() {
        408 | 429 | 500 | 502..=504 => return CacheError::Unavailable(answer),
        300..=399 => "; redirects are not followed, so give the final URL or region",
        _ if is_about_token => "; renew the credentials",
        401 | 403 => "; check the credentials",
        405 => "; allow PUT on the server, or pass --remote-read-only",
        413 => "; raise the server's limit on the size of a request",
        _ => "",
    };
    CacheError::Refused(answer + advice)
}

impl From<ureq::Error> for CacheError {
    fn from(error: ureq::Error) -> Self {
        Self::Unavailable(describe(error))
    }
}

/// Only errors that cannot hold a URL or a header are quoted.
fn describe(error: ureq::Error) -> String {
    match error {
        ureq::Error::Io(error) => error.to_string(),
        ureq::Error::Rustls(error) => error.to_string(),
        ureq::Error::ConnectProxyFailed(reason) => format!("the proxy failed: {reason}"),
        ureq::Error::Timeout(_) => "it timed out".into(),
        ureq::Error::HostNotFound => "its host was not found".into(),
        ureq::Error::ConnectionFailed => "the connection failed".into(),
        ureq::Error::Http(_) | ureq::Error::BadUri(_) => "the URL or token is malformed".into(),
        _ => "it does not speak HTTP as expected".into(),
    }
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
