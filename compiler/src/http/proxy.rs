//! The proxy variables, as curl reads them.

use super::Variables;
use ipnet::IpNet;
use std::net::IpAddr;
use ureq::Proxy;
use url::{Host, Url};

/// The proxy for requests to `url`. The error names a variable, but not its value.
pub(super) fn proxy_for(url: &Url, variable: Variables) -> Result<Option<Proxy>, String> {
    let in_either_case = |name: &str| variable(name).or_else(|| variable(&name.to_uppercase()));
    let exceptions = in_either_case("no_proxy").unwrap_or_default();
    let mut exceptions = exceptions.split([',', ' ', '\t']);
    if url.host().is_some_and(|host| exceptions.any(|exception| covers(exception, &host))) {
        return Ok(None);
    }
    for name in [&format!("{}_proxy", url.scheme()), "all_proxy"] {
        if let Some(value) = in_either_case(name) {
            let malformed = |_| format!("{} is not the URL of a proxy", name.to_uppercase());
            return Proxy::new(value.trim()).map(Some).map_err(malformed);
        }
    }
    Ok(None)
}

/// A name covers its subdomains, and a range such as `10.0.0.0/8` covers the addresses in it.
fn covers(exception: &str, host: &Host<&str>) -> bool {
    let address: IpAddr = match *host {
        _ if exception == "*" => return true,
        Host::Ipv4(address) => address.into(),
        Host::Ipv6(address) => address.into(),
        Host::Domain(name) => {
            let domain = exception.trim_start_matches('*').trim_matches('.').to_lowercase();
            return format!(".{}", name.trim_end_matches('.')).ends_with(&format!(".{domain}"));
        }
    };
    match exception.parse::<IpNet>() {
        Ok(range) => range.contains(&address),
        Err(_) => exception.trim_matches(['[', ']']).parse() == Ok(address),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy_port(url: &str, variables: &[(&str, &str)]) -> Option<u16> {
        let variable = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.to_owned());
        proxy_for(&url.parse().unwrap(), &variable).unwrap().map(|proxy| proxy.port())
    }

    #[test]
    fn the_scheme_picks_the_variable_and_lower_case_wins() {
        let variables = [("https_proxy", "a:1"), ("HTTPS_PROXY", "a:2"), ("ALL_PROXY", "a:3")];
        assert_eq!(proxy_port("https://cache.test", &variables), Some(1));
        assert_eq!(proxy_port("https://cache.test", &variables[1..]), Some(2));
        assert_eq!(proxy_port("http://cache.test", &variables), Some(3));
        assert_eq!(proxy_port("http://cache.test", &variables[..2]), None);
    }

    #[test]
    fn exceptions_are_suffixes_addresses_and_ranges() {
        for (host, exceptions, is_direct) in [
            ("a.cache.test", "other.test, CACHE.test", true),
            ("cache.test.", "other.test .cache.test", true),
            ("a.cache.test:81", "*.cache.test", true),
            ("mycache.test", "cache.test,,", false),
            ("cache.test", "*", true),
            ("127.0.0.1", "127.0.0.1", true),
            ("127.0.0.1", "0.0.1", false),
            ("127.0.1.1", "127.0.0.9/16", true),
            ("127.0.1.1", "127.0.0.0/24", false),
            ("[::1]", "0::1", true),
            ("[::1]", "::/64", true),
        ] {
            let variables = [("all_proxy", "a:1"), ("NO_PROXY", exceptions)];
            let port = proxy_port(&format!("http://{host}"), &variables);
            assert_eq!(port.is_none(), is_direct, "{host} under {exceptions}");
        }
    }
}
