//! Requests to a registry: its scheme, its logins and its redirects.

use super::credentials::Credentials;
use super::login::{Challenge, Login, Pass, is_loopback};
use super::retry::{Attempt, Trouble, retrying};
use super::{Meter, Reference};
use crate::failure::Result;
use crate::http::{Client, Method, Request, Response, StatusCode};
use crate::progress::Progress;
use serde_json::Value;
use std::io::{self, Read};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;
use url::Url;

const MOST_REDIRECTS: usize = 8;

/// What the user says about reaching a registry.
pub(crate) struct Access<'a> {
    pub(crate) reference: Reference,
    pub(crate) plain_http: bool,
    pub(crate) token_host: Option<&'a str>,
    pub(crate) timeout: Duration,
    pub(crate) progress: &'a dyn Progress,
}

pub(super) struct Connection<'a> {
    access: &'a Access<'a>,
    client: Client,
    api: Url,
    actions: &'static str,
    /// Looked up when the registry first asks.
    credentials: OnceLock<Option<Credentials>>,
    pass: Mutex<Pass>,
}

/// A request that can be sent again.
pub(super) struct Call<'a> {
    pub(super) method: Method,
    pub(super) url: Url,
    pub(super) header: Option<(&'static str, String)>,
    pub(super) body: &'a [u8],
    pub(super) meter: Option<&'a Meter<'a>>,
}

impl Call<'_> {
    pub(super) fn new(method: Method, url: Url) -> Self {
        Self { method, url, header: None, body: &[], meter: None }
    }
}

impl<'a> Connection<'a> {
    /// `actions` is `pull` or `pull,push`.
    pub(super) fn open(access: &'a Access, actions: &'static str) -> Result<Self> {
        let mut connection = Self {
            access,
            client: Client::new(access.timeout)?,
            api: access.reference.api.clone(),
            actions,
            credentials: OnceLock::new(),
            pass: Mutex::default(),
        };
        if access.plain_http || is_loopback(&connection.api) {
            let plain = Url::parse(&format!("http://{}/v2/", access.reference.host));
            let secure = std::mem::replace(&mut connection.api, plain.expect("the host is valid"));
            let greet = || connection.send(Request::new(Method::GET, &connection.api));
            // This is how a server that speaks TLS answers plain HTTP.
            if retrying(greet)?.status == StatusCode::BAD_REQUEST {
                connection.api = secure;
            }
        }
        Ok(connection)
    }

    /// The URL of something within the repository, such as `manifests/latest`.
    pub(super) fn url(&self, path: &str) -> Url {
        let mut url = self.api.clone();
        url.set_path(&format!("/v2/{}/{path}", self.access.reference.name));
        url
    }

    /// The last answer, after any login and redirects.
    pub(super) fn call(&self, mut call: Call) -> Attempt<Response> {
        let mut has_logged_in = false;
        for _ in 0..=MOST_REDIRECTS {
            // Blobs often come from a store elsewhere, which must not see the registry's token.
            let is_registry = call.url.origin() == self.api.origin();
            let authorization = self.pass().authorization.filter(|_| is_registry);
            let response = self.send_call(&call, authorization.clone())?;
            match response.status.as_u16() {
                401 if is_registry && !has_logged_in => {
                    let Some(challenge) = Challenge::of(&response) else { return Ok(response) };
                    self.log_in(&challenge, authorization)?;
                    has_logged_in = true;
                }
                301..=303 | 307 | 308 => call.url = location(&response, &call.url)?,
                _ => return Ok(response),
            }
        }
        Err(Trouble::lasting("the registry redirects without end"))
    }

    /// Passes on an answer that tells of success, and explains any other.
    pub(super) fn accepted(&self, mut response: Response) -> Attempt<Response> {
        let status = response.status;
        if status.is_success() {
            return Ok(response);
        }
        let body: Value =
            serde_json::from_str(&response.message().unwrap_or_default()).unwrap_or_default();
        let said = body["errors"][0]["message"].as_str().map(|text| format!(" ({text:.200})"));
        let answer = format!("the registry answered {status}{}", said.unwrap_or_default());
        let advice = self.pass().advice;
        Err(match status.as_u16() {
            _ if response.is_transient() => Trouble::Transient(answer),
            401 | 403 if !advice.is_empty() => Trouble::lasting(format!("{answer}: {advice}")),
            _ => Trouble::lasting(answer),
        })
    }

    fn pass(&self) -> Pass {
        self.pass.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Replaces the authorization that was `refused`, unless another thread has just done so.
    fn log_in(&self, challenge: &Challenge, refused: Option<String>) -> Attempt<()> {
        let mut pass = self.pass.lock().unwrap_or_else(PoisonError::into_inner);
        if pass.authorization != refused {
            return Ok(());
        }
        let Access { reference, token_host, progress, .. } = self.access;
        if self.credentials.get().is_none() {
            let _ = self.credentials.set(Credentials::stored_for(&reference.host, *progress)?);
        }
        let login = Login {
            reference,
            api: &self.api,
            actions: self.actions,
            token_host: *token_host,
            credentials: self.credentials.get().and_then(Option::as_ref),
        };
        *pass = login.answer(challenge, &|request| self.send(request))?;
        Ok(())
    }

    fn send_call(&self, call: &Call, authorization: Option<String>) -> Attempt<Response> {
        let mut body = Upload { rest: call.body, call };
        let mut request = Request::new(call.method.clone(), &call.url);
        request.headers.extend(call.header.clone());
        request.headers.extend(authorization.map(|value| ("authorization", value)));
        if matches!(call.method, Method::POST | Method::PUT) {
            request.body = Some((&mut body, call.body.len() as u64));
        }
        self.send(request)
    }

    fn send(&self, mut request: Request) -> Attempt<Response> {
        let url = request.url;
        let is_allowed = match url.scheme() {
            "https" => true,
            "http" => self.access.plain_http || (is_loopback(url) && is_loopback(&self.api)),
            _ => false,
        };
        let host = url.host_str().unwrap_or_default();
        if !is_allowed {
            return Err(Trouble::lasting(format!("the registry leads to {host} without HTTPS")));
        }
        // Through a proxy, plain HTTP would leave the machine.
        request.bypasses_proxy = is_loopback(url);
        self.client.send(request).map_err(|error| {
            let is_plain_server = error.to_string().contains("corrupt message");
            let advice = if is_plain_server { "; if it has no TLS, add --plain-http" } else { "" };
            Trouble::Transient(format!("a request to {host} failed: {error}{advice}"))
        })
    }
}

/// Where an answer to a request for `asked` points.
pub(super) fn location(response: &Response, asked: &Url) -> Attempt<Url> {
    let url = response.header("location").and_then(|location| asked.join(location).ok());
    url.ok_or_else(|| Trouble::lasting("the registry's answer lacks a location"))
}

struct Upload<'a> {
    call: &'a Call<'a>,
    rest: &'a [u8],
}

impl Read for Upload<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.rest.read(buffer)?;
        if let Some(meter) = self.call.meter {
            meter.reach((self.call.body.len() - self.rest.len()) as u64);
        }
        Ok(count)
    }
}
