//! HTTP requests that end in bounded time, and whose errors give away no secret.

mod proxy;

pub(crate) use ureq::http::{Method, StatusCode};

use crate::failure::{Explain, Result};
use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};
use ureq::SendBody;
use ureq::http::HeaderMap;
use ureq::tls::{PemItem, RootCerts, TlsConfig};
use url::Url;

/// A transfer that stays below this for the length of the timeout has stalled.
const LEAST_BYTES_PER_SECOND: f64 = 4096.0;
const MOST_MESSAGE_BYTES: u64 = 64 << 10;

/// The environment, or a test's stand-in for it.
pub(crate) type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// An empty variable counts as unset.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub(crate) struct Client {
    agent: ureq::Agent,
    timeout: Duration,
}

pub(crate) struct Request<'a> {
    method: Method,
    pub(crate) url: &'a Url,
    pub(crate) headers: Vec<(&'static str, String)>,
    /// With its length.
    pub(crate) body: Option<(&'a mut dyn Read, u64)>,
    /// Lets the answer's body trickle, for this long.
    pub(crate) slow_answer: Option<Duration>,
    pub(crate) bypasses_proxy: bool,
}

impl<'a> Request<'a> {
    pub(crate) fn new(method: Method, url: &'a Url) -> Self {
        Self {
            method,
            url,
            headers: Vec::new(),
            body: None,
            slow_answer: None,
            bypasses_proxy: false,
        }
    }
}

/// An answer of any status. Reading it gives its body.
pub(crate) struct Response {
    pub(crate) status: StatusCode,
    headers: HeaderMap,
    body: Paced<ureq::BodyReader<'static>>,
}

impl Response {
    /// Each value of the header that is text.
    pub(crate) fn headers(&self, name: &str) -> impl Iterator<Item = &str> {
        self.headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok())
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers(name).next()
    }

    /// Whether the status says that a later attempt may go better.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self.status.as_u16(), 408 | 429 | 500 | 502..=504)
    }

    /// The start of the body, as text.
    pub(crate) fn message(&mut self) -> io::Result<String> {
        let mut bytes = Vec::new();
        self.take(MOST_MESSAGE_BYTES).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

impl Read for Response {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.body.read(buffer)
    }
}

impl Client {
    /// `timeout` is the longest wait for a connection or an answer. A transfer may take longer.
    pub(crate) fn new(timeout: Duration) -> Result<Self> {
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
        Ok(Self { agent: config.build().into(), timeout })
    }

    pub(crate) fn send(&self, request: Request) -> io::Result<Response> {
        let Request { method, url, headers, body, slow_answer, bypasses_proxy } = request;
        let mut head = ureq::http::Request::builder().method(method).uri(url.as_str());
        for (name, value) in headers {
            head = head.header(name, value);
        }
        if let Some((_, length)) = body {
            head = head.header("content-length", length);
            if length > 1 << 20 {
                // Lets a server refuse before the upload, and with a reason.
                head = head.header("expect", "100-continue");
            }
        }
        let proxy = if bypasses_proxy { Ok(None) } else { proxy::proxy_for(url, &variable) };
        let proxy = proxy.map_err(io::Error::other)?;
        let run = |body: SendBody| {
            let request = self.agent.configure_request(head.body(body)?).proxy(proxy);
            self.agent.run(request.timeout_recv_body(slow_answer).build())
        };
        let response = match body {
            Some((body, _)) => run(SendBody::from_reader(&mut Paced::new(body, self.timeout))),
            None => run(SendBody::none()),
        };
        let (head, body) = response.map_err(describe).map_err(io::Error::other)?.into_parts();
        let body = Paced::new(body.into_reader(), slow_answer.unwrap_or(self.timeout));
        Ok(Response { status: head.status, headers: head.headers, body })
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

impl<R> Paced<R> {
    fn new(stream: R, period: Duration) -> Self {
        Self { stream, period, period_start: None, bytes: 0 }
    }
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
