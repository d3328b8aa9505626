//! Answering a registry that asks who is calling. Every use of stored credentials is in this file.

use super::Reference;
use super::credentials::Credentials;
use super::reference::DOCKER_HUB;
use super::retry::{Attempt, Trouble};
use crate::http::{Method, Request, Response};
use serde_json::Value;
use url::{Host, Url, form_urlencoded};

/// Docker Hub's logins are stored for this server too.
const DOCKER_HUB_TOKEN_HOST: &str = "auth.docker.io";

pub(super) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        name => name == Some(Host::Domain("localhost")),
    }
}

/// What a `WWW-Authenticate` header asks for.
pub(super) enum Challenge {
    Basic,
    Bearer { realm: Url, service: Option<String>, scope: Option<String> },
}

impl Challenge {
    pub(super) fn of(response: &Response) -> Option<Self> {
        let headers = response.headers("www-authenticate");
        let all = Vec::from_iter(headers.flat_map(http_auth::parse_challenges).flatten());
        let find = |scheme| all.iter().find(|it| it.scheme.eq_ignore_ascii_case(scheme));
        let Some(bearer) = find("bearer") else { return find("basic").map(|_| Self::Basic) };
        let parameter = |name| {
            let (_, value) =
                bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?;
            Some(value.to_unescaped())
        };
        let realm = parameter("realm")?.parse().ok()?;
        Some(Self::Bearer { realm, service: parameter("service"), scope: parameter("scope") })
    }
}

pub(super) struct Login<'a> {
    pub(super) reference: &'a Reference,
    /// The root of the registry's API, with the scheme that is in use.
    pub(super) api: &'a Url,
    /// `pull` or `pull,push`.
    pub(super) actions: &'a str,
    /// Another host that the user lets see the credentials.
    pub(super) token_host: Option<&'a str>,
    pub(super) credentials: Option<&'a Credentials>,
}

/// The outcome of a login.
#[derive(Clone, Default)]
pub(super) struct Pass {
    /// The header for the registry, and for nobody else.
    pub(super) authorization: Option<String>,
    /// What to tell the user if the registry refuses.
    pub(super) advice: String,
}

impl Login<'_> {
    pub(super) fn answer(
        &self,
        challenge: &Challenge,
        send: &dyn Fn(Request) -> Attempt<Response>,
    ) -> Attempt<Pass> {
        let receiver = match (challenge, self.credentials) {
            (Challenge::Basic, _) | (_, Some(Credentials::RegistryToken(_))) => self.api,
            (Challenge::Bearer { realm, .. }, _) => realm,
        };
        let host = &self.reference.host;
        let objection = self.objection_to(receiver);
        let credentials = self.credentials.filter(|_| objection.is_none());
        let advice = match (self.credentials, objection) {
            (None, _) => format!("no login is stored for {host}; run `docker login {host}`"),
            (_, Some(objection)) => objection,
            _ => format!("the login that is stored for {host} is wrong, or lacks this right"),
        };
        let authorization = match (challenge, credentials) {
            (_, Some(Credentials::RegistryToken(token))) => Some(format!("Bearer {token}")),
            (Challenge::Basic, Some(Credentials::Basic(pair))) => Some(format!("Basic {pair}")),
            (Challenge::Basic, _) => None,
            (Challenge::Bearer { realm, service, scope }, _) => {
                let query = self.token_query(service.as_deref(), scope.as_deref());
                let response = ask_for_token(realm.clone(), &query, credentials, send)?;
                Some(format!("Bearer {}", token_in(response, &advice)?))
            }
        };
        Ok(Pass { authorization, advice })
    }

    /// Why the registry's credentials may not go to this URL, if they may not.
    fn objection_to(&self, url: &Url) -> Option<String> {
        let is_protected = |url: &Url| url.scheme() == "https" || is_loopback(url);
        // A token is as good as a password, so the way to the registry counts too.
        if !is_protected(url) || !is_protected(self.api) {
            return Some("a login is never sent over plain HTTP, except on loopback".into());
        }
        let host = url.host_str().unwrap_or_default();
        let is_allowed = Some(host) == self.api.host_str()
            || self.token_host.is_some_and(|allowed| allowed.eq_ignore_ascii_case(host))
            || (self.reference.host == DOCKER_HUB[0] && host == DOCKER_HUB_TOKEN_HOST);
        (!is_allowed).then(|| {
            format!(
                "the registry sends logins to another host, which was not given yours; \
                 if you trust it, add `--token-host {host}`"
            )
        })
    }

    fn token_query(&self, service: Option<&str>, asked_scope: Option<&str>) -> String {
        let scope = format!("repository:{}:{}", self.reference.name, self.actions);
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(service.map(|service| ("service", service)));
        query.append_pair("scope", &scope);
        // Some registries have scopes of their own.
        let other = asked_scope.filter(|asked| !asked.starts_with("repository:"));
        query.extend_pairs(other.map(|scope| ("scope", scope))).finish()
    }
}

fn ask_for_token(
    mut realm: Url,
    query: &str,
    credentials: Option<&Credentials>,
    send: &dyn Fn(Request) -> Attempt<Response>,
) -> Attempt<Response> {
    if let Some(Credentials::IdentityToken(token)) = credentials {
        let fields =
            [("grant_type", "refresh_token"), ("client_id", "migx-aot"), ("refresh_token", token)];
        let form = form_urlencoded::Serializer::new(query.to_owned()).extend_pairs(fields).finish();
        let mut bytes = form.as_bytes();
        let mut request = Request::new(Method::POST, &realm);
        request.headers.push(("content-type", "application/x-www-form-urlencoded".into()));
        request.body = Some((&mut bytes, form.len() as u64));
        return send(request);
    }
    realm.query_pairs_mut().extend_pairs(form_urlencoded::parse(query.as_bytes()));
    let mut request = Request::new(Method::GET, &realm);
    if let Some(Credentials::Basic(pair)) = credentials {
        request.headers.push(("authorization", format!("Basic {pair}")));
    }
    send(request)
}

fn token_in(mut response: Response, advice: &str) -> Attempt<String> {
    let status = response.status;
    if response.is_transient() {
        return Err(Trouble::Transient(format!("its token server answered {status}")));
    } else if !status.is_success() {
        return Err(Trouble::lasting(format!("the login was refused with {status}: {advice}")));
    }
    let answer: Value = serde_json::from_str(&response.message()?).unwrap_or_default();
    let token = answer["token"].as_str().or(answer["access_token"].as_str());
    token.map(String::from).ok_or_else(|| Trouble::lasting("its token server gave no token"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Only compares names: nothing is looked up or connected to.
    #[test]
    fn credentials_stay_with_their_host_and_off_open_networks() {
        for (registry, receiver, token_host, is_allowed) in [
            ("https://a.test", "https://a.test:8443/token", None, true),
            ("https://a.test", "https://auth.a.test", None, false),
            ("https://a.test", "https://a.test@b.test", None, false),
            ("https://a.test", "https://b.test", Some("b.test"), true),
            ("https://a.test", "http://b.test", Some("b.test"), false),
            ("https://a.test", "http://a.test", None, false),
            ("https://a.test", "https://auth.docker.io", None, false),
            ("https://docker.io", "https://auth.docker.io", None, true),
            ("http://a.test", "http://a.test", None, false),
            ("http://a.test", "https://a.test", None, false),
            ("http://127.0.0.1:1", "http://127.0.0.1:2", None, true),
            ("http://[::1]", "http://[::1]", None, true),
            ("http://127.0.0.1.test", "http://127.0.0.1.test", None, false),
        ] {
            let host = registry.split_once("://").unwrap().1;
            let reference = &Reference::parse(&format!("{host}/model")).unwrap();
            let api = &registry.parse().unwrap();
            let login = Login { reference, api, actions: "pull", token_host, credentials: None };
            let objection = login.objection_to(&receiver.parse().unwrap());
            assert_eq!(objection.is_none(), is_allowed, "{registry} to {receiver}");
        }
    }
}
