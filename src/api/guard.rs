//! Turns away requests that another site's page makes a browser send.
//!
//! Such a page gives itself away by its `Origin` or, where it has rebound its own name to a loopback
//! address, by the `Host`.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{HOST, ORIGIN, X_CONTENT_TYPE_OPTIONS};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use brooklet_broker::access::SharedCredentials;
use brooklet_core::diagnostic::Diagnostic;

use super::reply::{ApiError, Reply};

#[derive(Clone, Default)]
pub struct Guard {
    pub is_on_loopback: bool,
    /// Names under which a proxy on this machine passes requests on.
    pub hosts: Arc<[String]>,
    pub credentials: SharedCredentials,
}

impl Guard {
    fn check(&self, headers: &HeaderMap) -> Result<(), Diagnostic> {
        let header = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let host = header(HOST);
        if let Some(host) = host.as_deref().filter(|host| self.is_on_loopback && !is_local(host) && !self.lists(host)) {
            return Err(Diagnostic::new(format!(
                "the Host {host:?} is not this machine; use localhost, or add the name to `http_hosts`"
            )));
        }
        let Some(origin) = header(ORIGIN) else { return Ok(()) };
        let site = origin.split_once("://").map(|(_, site)| site);
        if site.is_some_and(|site| self.lists(site) || host.is_some_and(|host| host.eq_ignore_ascii_case(site))) {
            return Ok(());
        }
        Err(Diagnostic::new(format!(
            "a page from {origin:?} may not use this interface; call it from a program, or from its own pages"
        )))
    }

    fn lists(&self, authority: &str) -> bool {
        name_of(authority).is_some_and(|name| self.hosts.iter().any(|host| host.eq_ignore_ascii_case(&name)))
    }
}

fn name_of(authority: &str) -> Option<String> {
    Some(authority.parse::<Authority>().ok()?.host().trim_matches(['[', ']']).to_lowercase())
}

fn is_local(authority: &str) -> bool {
    name_of(authority)
        .is_some_and(|name| name == "localhost" || name.parse::<IpAddr>().is_ok_and(|it| it.is_loopback()))
}

pub async fn admit(State(guard): State<Guard>, request: Request, next: Next) -> Reply<Response> {
    guard.check(request.headers()).map_err(|reason| ApiError::bad(reason.text()).with_status(StatusCode::FORBIDDEN))?;
    let mut response = next.run(request).await;
    // Replies quote users' text, which a browser must not take for a page.
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    Ok(response)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(is_on_loopback: bool, host: &str, origin: Option<&str>) -> bool {
        let headers = [(HOST, host)].into_iter().chain(origin.map(|origin| (ORIGIN, origin)));
        let headers = headers.map(|(name, value)| (name, value.parse().unwrap())).collect();
        Guard { is_on_loopback, hosts: ["gateway.example".to_owned()].into(), ..Guard::default() }
            .check(&headers)
            .is_ok()
    }

    #[test]
    fn programs_and_own_pages_are_let_in() {
        for host in ["127.0.0.1:9081", "localhost", "LOCALHOST:9081", "[::1]:9081", "gateway.example:443"] {
            assert!(admits(true, host, None) && admits(true, host, Some(&format!("http://{host}"))), "{host}");
        }
        assert!(admits(false, "plant-7.example:9081", None));
    }

    #[test]
    fn other_sites_are_turned_away() {
        for origin in ["http://other.example", "null", "http://127.0.0.1:8000", "http://127.0.0.1:9081.other.example"] {
            assert!(!admits(true, "127.0.0.1:9081", Some(origin)) && !admits(false, "127.0.0.1:9081", Some(origin)));
        }
        assert!(!admits(true, "other.example:9081", None));
        assert!(!admits(true, "localhost.other.example", Some("http://localhost.other.example")));
    }
}
