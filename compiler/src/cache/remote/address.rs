//! Where a remote cache is, and how a request proves who sends it.

use crate::failure::{Failure, Result};
use crate::http::Variables;
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use rusty_s3::{Bucket, Credentials, S3Action, UrlStyle};
use std::time::Duration;
use url::Url;

pub(super) const SIGNATURE_LIFETIME: Duration = Duration::from_secs(3600);
const FORMS: &str = "expected https://HOST/PATH, http://HOST/PATH or s3://BUCKET/PREFIX";

/// Holds secrets, so it is not `Debug`, and no message quotes the text that it was read from.
pub(super) enum Address {
    Http { base: Url, authorization: Option<String> },
    S3(Box<S3Store>),
}

pub(super) struct S3Store {
    pub(super) bucket: Bucket,
    prefix: String,
    pub(super) credentials: Option<Credentials>,
}

impl S3Store {
    pub(super) fn path_of(&self, object: &str) -> String {
        format!("{}/{object}", self.prefix).trim_start_matches('/').to_owned()
    }
}

#[derive(Clone, Copy)]
pub(super) enum Method {
    Get,
    Put,
}

impl Address {
    /// Credentials come from the URL or from `variable`, and from nowhere else: no metadata
    /// service is ever asked.
    pub(super) fn parse(text: &str, variable: Variables) -> Result<Self> {
        let url = Url::parse(text).map_err(|cause| wrong(format!("{cause}; {FORMS}")))?;
        // An unescaped `/`, `?` or `#` in a password moves the rest of it out of the password.
        let after_host = &url[url::Position::BeforePath..];
        if after_host.contains('@') {
            return Err(wrong("it has an @ after the host; percent-encode the password"));
        }
        match url.scheme() {
            "http" | "https" => Ok(Self::http(url, variable)),
            "s3" => Self::s3(&url, variable),
            _ => Err(wrong(FORMS)),
        }
    }

    fn http(mut base: Url, variable: Variables) -> Self {
        let authorization = if base.username().is_empty() && base.password().is_none() {
            variable("MIGX_REMOTE_CACHE_TOKEN").map(|token| format!("Bearer {}", token.trim()))
        } else {
            let pair = format!("{}:{}", base.username(), base.password().unwrap_or_default());
            let pair: Vec<u8> = percent_decode_str(&pair).collect();
            Some(format!("Basic {}", BASE64_STANDARD.encode(pair)))
        };
        // These fail only for a URL without a host, which an HTTP one always has.
        let _ = base.set_username("").and(base.set_password(None));
        Self::Http { base, authorization }
    }

    fn s3(url: &Url, variable: Variables) -> Result<Self> {
        if !url.username().is_empty() || url.password().is_some() {
            return Err(wrong("give S3 keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"));
        }
        let name = url.host_str().filter(|name| !name.is_empty()).ok_or_else(|| wrong(FORMS))?;
        let first_set = |names: [&str; 2]| names.into_iter().find_map(variable);
        let mut region = first_set(["AWS_REGION", "AWS_DEFAULT_REGION"]);
        let mut endpoint = first_set(["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]);
        for (parameter, value) in url.query_pairs() {
            match &*parameter {
                "region" => region = Some(value.into()),
                "endpoint" => endpoint = Some(value.into()),
                _ => return Err(wrong("an S3 URL takes only ?endpoint=URL and ?region=NAME")),
            }
        }
        let region = region.unwrap_or_else(|| "us-east-1".into());
        // Amazon's certificates do not cover bucket names with dots.
        let in_host = endpoint.is_none() && !name.contains('.');
        let style = if in_host { UrlStyle::VirtualHost } else { UrlStyle::Path };
        let endpoint = endpoint.unwrap_or_else(|| format!("https://s3.{region}.amazonaws.com"));
        let wrong_endpoint = || wrong("the S3 endpoint must be http://HOST or https://HOST");
        // Without a closing slash, the bucket's name would replace the last part of a path.
        let endpoint = format!("{}/", endpoint.trim_end_matches('/'));
        let endpoint = Url::parse(&endpoint).map_err(|_| wrong_endpoint())?;
        let bucket = Bucket::new(endpoint, style, name.to_owned(), region);
        let bucket = bucket.map_err(|_| wrong_endpoint())?;

        let keys = variable("AWS_ACCESS_KEY_ID").zip(variable("AWS_SECRET_ACCESS_KEY"));
        let credentials = keys.map(|(key, secret)| match variable("AWS_SESSION_TOKEN") {
            Some(token) => Credentials::new_with_token(key, secret, token),
            None => Credentials::new(key, secret),
        });
        let prefix = percent_decode_str(url.path().trim_matches('/')).decode_utf8_lossy().into();
        Ok(Self::S3(Box::new(S3Store { bucket, prefix, credentials })))
    }

    /// The URL of a request for an object. It may hold a signature, so it is never printed.
    pub(super) fn url(&self, method: Method, object: &str) -> Url {
        match self {
            Self::Http { base, .. } => {
                let mut url = base.clone();
                url.set_path(&format!("{}/{object}", base.path().trim_end_matches('/')));
                url
            }
            Self::S3(store) => {
                let path = store.path_of(object);
                let keys = store.credentials.as_ref();
                match method {
                    Method::Get => store.bucket.get_object(keys, &path).sign(SIGNATURE_LIFETIME),
                    Method::Put => store.bucket.put_object(keys, &path).sign(SIGNATURE_LIFETIME),
                }
            }
        }
    }

    pub(super) fn authorization(&self) -> Option<&str> {
        match self {
            Self::Http { authorization, .. } => authorization.as_deref(),
            Self::S3(_) => None,
        }
    }

    /// A name for messages, with no user, password or query.
    pub(super) fn public_name(&self) -> String {
        match self {
            Self::Http { base, .. } => base[..url::Position::AfterPath].to_owned(),
            Self::S3(store) => format!("s3://{}/{}", store.bucket.name(), store.prefix),
        }
    }
}

fn wrong(reason: impl std::fmt::Display) -> Failure {
    Failure::usage(format!("cannot use the remote cache's URL: {reason}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Address> {
        Address::parse(text, &|name| match name {
            "AWS_ACCESS_KEY_ID" => Some("identity".into()),
            "AWS_SECRET_ACCESS_KEY" => Some("hunter2".into()),
            _ => None,
        })
    }

    #[test]
    fn a_password_moves_into_a_header() {
        let address = parse("http://user:p%40ss@127.0.0.1:8080/cache/?token=hunter2").unwrap();
        assert_eq!(address.authorization(), Some("Basic dXNlcjpwQHNz"));
        assert_eq!(address.public_name(), "http://127.0.0.1:8080/cache/");
        let url = address.url(Method::Get, "object");
        assert_eq!(url.as_str(), "http://127.0.0.1:8080/cache/object?token=hunter2");
    }

    #[test]
    fn s3_requests_are_signed_for_the_endpoint() {
        let address = parse("s3://bucket/a/b?endpoint=http://127.0.0.1:9000&region=r").unwrap();
        let url = address.url(Method::Put, "object").to_string();
        assert!(url.starts_with("http://127.0.0.1:9000/bucket/a/b/object?"), "{url}");
        assert!(url.contains("X-Amz-Signature=") && !url.contains("hunter2"));
        let address = parse("s3://bucket?endpoint=http://127.0.0.1:9000/storage/s3").unwrap();
        assert_eq!(address.url(Method::Get, "object").path(), "/storage/s3/bucket/object");
    }

    #[test]
    fn refusals_do_not_quote_the_url() {
        for text in [
            "hunter2",
            "ftp://user:hunter2@127.0.0.1",
            "http://user:hunter2/@127.0.0.1",
            "http://user:1/hunter2@127.0.0.1",
            "s3://key:hunter2@bucket",
            "s3://bucket?secret=hunter2",
            "s3://bucket?endpoint=hunter2",
        ] {
            let message = parse(text).err().expect(text).to_string();
            assert!(!message.contains("hunter2"), "{message}");
        }
    }
}
