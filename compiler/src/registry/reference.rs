//! `HOST/NAME:TAG` and `HOST/NAME@sha256:HEX`.

use migx_format::Digest;
use std::fmt;
use url::Url;

/// The name under which Docker Hub is typed, then the others that it has.
pub(super) const DOCKER_HUB: [&str; 3] = ["docker.io", "index.docker.io", "registry-1.docker.io"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Reference {
    /// With its port, if one was given.
    pub(super) host: String,
    pub(super) name: String,
    pub(super) version: Version,
    /// The root of the registry's API, over HTTPS.
    pub(super) api: Url,
}

/// What names a manifest within a repository.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Version {
    Tag(String),
    Digest(Digest),
}

impl Reference {
    /// No error quotes the text, in which somebody may have put a password.
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        if text.contains("://") {
            return Err("leave out the scheme");
        }
        let names_host = |(host, _): &(&str, _)| host.contains(['.', ':']) || *host == "localhost";
        let (host, path) = (text.trim_ascii().split_once('/').filter(names_host))
            .ok_or("it must start with a registry's host, such as docker.io/")?;
        if host.contains('@') {
            return Err("it cannot hold a user or a password; use `docker login`");
        }
        let (path, digest) = split_off(path, '@');
        let (name, tag) = split_off(path, ':');
        if !name.split('/').all(is_name_part) {
            return Err("a name has only lowercase letters and digits, with . _ - or / between");
        }
        if !tag.is_none_or(is_tag) {
            return Err("a tag has up to 128 letters, digits and _, and . or - after the first");
        }
        let version = match digest {
            Some(text) => Version::Digest(parse_digest(text)?),
            None => Version::Tag(tag.unwrap_or("latest").into()),
        };

        let mut host = host.to_ascii_lowercase();
        let mut name = name.to_owned();
        let is_hub = DOCKER_HUB.contains(&host.as_str());
        if is_hub {
            host = DOCKER_HUB[0].into();
            if !name.contains('/') {
                name.insert_str(0, "library/");
            }
        }
        let is_plain = host.chars().all(|it| it.is_ascii_alphanumeric() || ".-_:[]".contains(it));
        let api =
            Url::parse(&format!("https://{}/v2/", if is_hub { DOCKER_HUB[2] } else { &host }));
        let api = api.ok().filter(|_| is_plain).ok_or("its host or port is malformed")?;
        Ok(Self { host, name, version, api })
    }

    pub(crate) fn has_digest(&self) -> bool {
        matches!(self.version, Version::Digest(_))
    }

    /// The same repository's manifest with this digest.
    pub(crate) fn pinned(&self, manifest: Digest) -> Self {
        Self { version: Version::Digest(manifest), ..self.clone() }
    }
}

fn split_off(text: &str, mark: char) -> (&str, Option<&str>) {
    text.split_once(mark).map_or((text, None), |(before, after)| (before, Some(after)))
}

fn is_name_part(part: &str) -> bool {
    let is_letter = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit();
    part.starts_with(is_letter)
        && part.ends_with(is_letter)
        && part.chars().all(|letter| is_letter(letter) || "._-".contains(letter))
}

fn is_tag(tag: &str) -> bool {
    (1..=128).contains(&tag.len())
        && !tag.starts_with(['.', '-'])
        && tag.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter))
}

pub(super) fn parse_digest(text: &str) -> Result<Digest, &'static str> {
    let digest = text.strip_prefix("sha256:").and_then(|digits| digits.parse().ok());
    digest.ok_or("a digest is sha256: and 64 hexadecimal digits")
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tag(tag) => formatter.write_str(tag),
            Self::Digest(digest) => write!(formatter, "sha256:{digest}"),
        }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = if self.has_digest() { '@' } else { ':' };
        write!(formatter, "{}/{}{mark}{}", self.host, self.name, self.version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_completed_as_docker_does() {
        let digest = format!("@sha256:{}", Digest::default());
        for (typed, meant) in [
            ("localhost/a", "localhost/a:latest"),
            ("Registry.test:5000/a/b_c:V1.2", "registry.test:5000/a/b_c:V1.2"),
            ("[::1]:5000/a:1", "[::1]:5000/a:1"),
            ("index.docker.io/a:1", "docker.io/library/a:1"),
            (&format!("a.test/b:1{digest}"), &format!("a.test/b{digest}")),
        ] {
            assert_eq!(Reference::parse(typed).unwrap().to_string(), meant);
        }
    }

    #[test]
    fn what_could_change_the_url_is_refused() {
        let texts = "model:1 team/model https://a.test/b u:p@a.test/b a.test/../b a.test/B a.test/ \
                     a.test/b:.. a.test/b: a.test/b:1?c a.test#/b a.test:x/b a.test/b@sha256:12";
        for text in texts.split_whitespace() {
            assert!(Reference::parse(text).is_err(), "{text}");
        }
    }
}
