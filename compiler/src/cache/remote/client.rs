//! The requests of a remote cache, and what their answers mean.

use crate::cache::{Attempt, CacheError};
use crate::failure::Result;
use crate::http::{self, Method, Request, Response, StatusCode};
use std::io::Read;
use std::time::Duration;
use url::Url;

/// While S3 joins the parts of a large object, it sends only a space now and then.
const LONGEST_POST: Duration = Duration::from_secs(600);

pub(super) struct Client {
    http: http::Client,
    authorization: Option<String>,
}

impl Client {
    pub(super) fn new(authorization: Option<&str>, timeout: Duration) -> Result<Self> {
        Ok(Self {
            http: http::Client::new(timeout)?,
            authorization: authorization.map(String::from),
        })
    }

    /// The body, or `None` if there is no such object.
    pub(super) fn get(&self, url: &Url) -> Attempt<Option<Response>> {
        let mut response = self.send(Request::new(Method::GET, url))?;
        if response.status.is_success() {
            return Ok(Some(response));
        }
        let code = s3_error_code(&response.message()?);
        if response.status == StatusCode::NOT_FOUND && code.as_deref() != Some("NoSuchBucket") {
            return Ok(None);
        }
        Err(refusal(&response, code))
    }

    /// Returns the ETag, which is empty if the server gives none.
    pub(super) fn put(&self, url: &Url, mut body: impl Read, length: u64) -> Attempt<String> {
        let mut request = Request::new(Method::PUT, url);
        request.body = Some((&mut body, length));
        Ok(accepted(self.send(request)?)?.header("etag").unwrap_or_default().to_owned())
    }

    /// Returns the answer's text.
    pub(super) fn post(&self, url: &Url, body: &str) -> Attempt<String> {
        let mut bytes = body.as_bytes();
        let mut request = Request::new(Method::POST, url);
        request.body = Some((&mut bytes, body.len() as u64));
        request.slow_answer = Some(LONGEST_POST);
        let text = accepted(self.send(request)?)?.message()?;
        // S3 may fail after it has sent a status of 200.
        match s3_error_code(&text) {
            Some(code) => Err(CacheError::Unavailable(format!("it answered {code}"))),
            None => Ok(text),
        }
    }

    pub(super) fn delete(&self, url: &Url) -> Attempt<()> {
        accepted(self.send(Request::new(Method::DELETE, url))?).map(drop)
    }

    fn send(&self, mut request: Request) -> Attempt<Response> {
        request.headers.extend(self.authorization.clone().map(|value| ("authorization", value)));
        Ok(self.http.send(request)?)
    }
}

fn accepted(mut response: Response) -> Attempt<Response> {
    if response.status.is_success() {
        return Ok(response);
    }
    let code = response.message().ok().and_then(|text| s3_error_code(&text));
    Err(refusal(&response, code))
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

fn refusal(response: &Response, code: Option<String>) -> CacheError {
    let is_about_token = code.as_ref().is_some_and(|code| code.contains("Token"));
    let code = code.map(|code| format!(" ({code})")).unwrap_or_default();
    let answer = format!("it answered {}{code}", response.status);
    let advice = match response.status.as_u16() {
        _ if response.is_transient() => return CacheError::Unavailable(answer),
        300..=399 => "; redirects are not followed, so give the final URL or region",
        _ if is_about_token => "; renew the credentials",
        401 | 403 => "; check the credentials",
        405 => "; allow PUT on the server, or pass --remote-read-only",
        413 => "; raise the server's limit on the size of a request",
        _ => "",
    };
    CacheError::Refused(answer + advice)
}
