//! Keeps other sites from driving the console through a visitor's browser.

use std::net::IpAddr;

use crate::http::{Request, Result, Status};

#[derive(Debug, Clone, Default)]
pub struct Rules {
    /// The names by which it may be called, beside `localhost` and any address. `*` allows all.
    pub hosts: Vec<String>,
    pub read_only: bool,
}

impl Rules {
    /// Another site can point a name of its own at this machine, and is then of one origin with us.
    pub(crate) fn check_host(&self, request: &Request) -> Result<()> {
        let authority = request.header("host").unwrap_or_default();
        let host = match authority.rsplit_once(':') {
            Some((host, port)) if port.parse::<u16>().is_ok() => host,
            _ => authority,
        };
        let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        let mut names = self.hosts.iter().map(String::as_str).chain(["localhost"]);
        if is_address || names.any(|name| name == "*" || name.eq_ignore_ascii_case(host)) {
            return Ok(());
        }
        Err(Status::Forbidden.because(format_args!(
            "the console does not know itself as {host:?}; add that name to \
             console.allowed.hosts, or to --allowed-hosts of zooka console"
        )))
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        let remedy = "this console is read-only; set console.read.only=false, or give zooka \
                      console --read-only false";
        if self.read_only { Err(Status::Forbidden.because(remedy)) } else { Ok(()) }
    }
}

/// Browsers say which site made a request. Other clients say nothing, and act for no site.
pub fn check_origin(request: &Request) -> Result<()> {
    let is_own = |origin: &str| {
        let authority = origin.split_once("://").map(|(_, authority)| authority);
        authority.zip(request.header("host")).is_some_and(|(a, b)| a.eq_ignore_ascii_case(b))
    };
    let site = request.header("sec-fetch-site");
    if request.header("origin").is_none_or(is_own)
        && matches!(site, None | Some("same-origin" | "none"))
    {
        return Ok(());
    }
    let remedy = "the request comes from another site; a proxy must pass the Host header on";
    Err(Status::Forbidden.because(remedy))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(headers: &str) -> Request {
        let mut input = format!("GET / HTTP/1.1\r\n{headers}\r\n\r\n").into_bytes();
        Request::take(&mut input).unwrap().unwrap()
    }

    #[test]
    fn only_addresses_and_known_names_are_served() {
        let rules = Rules { hosts: vec!["kafka.example".into()], read_only: false };
        let passes = |host| rules.check_host(&request(&format!("Host: {host}"))).is_ok();
        for host in ["localhost:1", "127.0.0.1", "[::1]:9180", "[::1]", "Kafka.Example:80"] {
            assert!(passes(host), "{host}");
        }
        for host in ["", "other.example", "localhost.example:1", "localhost\r\nHost: b.example"] {
            assert!(!passes(host), "{host}");
        }
    }

    #[test]
    fn another_port_or_site_is_another_origin() {
        let passes = |more| check_origin(&request(&format!("Host: localhost:1\r\n{more}"))).is_ok();
        for more in ["Accept: */*", "Origin: https://localhost:1", "Sec-Fetch-Site: same-origin"] {
            assert!(passes(more), "{more}");
        }
        for more in ["Origin: http://localhost:2", "Origin: null", "Sec-Fetch-Site: same-site"] {
            assert!(!passes(more), "{more}");
        }
    }
}
