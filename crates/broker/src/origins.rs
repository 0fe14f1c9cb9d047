//! The web pages that may connect over WebSocket.
//!
//! A browser lets any page open a WebSocket to any address, a gateway's on its own network too. It always says which page is asking.

use std::sync::Arc;

use serde::Deserialize;
use url::{Host, Url};

/// The `mqtt.origins`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct Origins(Arc<[Origin]>);

/// A scheme, a host and a port, spelled as a browser spells them.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Origin(String);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a page's origin; write its scheme, host and any port, as in \"https://dashboard.example\"")]
pub struct BadOrigin(String);

impl TryFrom<String> for Origin {
    type Error = BadOrigin;

    fn try_from(text: String) -> Result<Self, BadOrigin> {
        let url = Url::parse(&text).ok().filter(|url| matches!(url.path(), "" | "/") && !text.contains('*'));
        url.as_ref().and_then(spelled).map(Self).ok_or(BadOrigin(text))
    }
}

/// Unlike [`Url::origin`], this keeps the schemes that apps give their pages, such as `capacitor://localhost`.
fn spelled(url: &Url) -> Option<String> {
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    Some(format!("{}://{}{port}", url.scheme(), url.host()?))
}

/// The headers of a WebSocket handshake that tell who is asking.
#[derive(Clone, Copy, Debug)]
pub struct Requester<'a> {
    pub origin: &'a str,
    pub host: &'a str,
    /// Every browser sends a `User-Agent`, and no page can take it off.
    pub has_user_agent: bool,
}

impl Origins {
    /// Paho's clients are no pages, but give the broker's own address as their origin. So does a page that has rebound
    /// its site's name to the gateway, which only works with a name, and in a browser.
    pub fn admit(&self, requester: Requester<'_>) -> bool {
        let Ok(url) = Url::parse(requester.origin) else { return false };
        let is_listed = spelled(&url).is_some_and(|origin| self.0.iter().any(|listed| listed.0 == origin));
        let is_own =
            requester.origin.split_once("://").is_some_and(|(_, site)| site.eq_ignore_ascii_case(requester.host));
        let can_be_rebound =
            requester.has_user_agent && matches!(url.host(), Some(Host::Domain(name)) if name != "localhost");
        is_listed || is_own && !can_be_rebound
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn admits_page(origin: &str, host: &str) -> bool {
        let listed = json!(["HTTPS://Dashboard.example:443/", "http://10.0.0.5:3000", "capacitor://localhost"]);
        serde_json::from_value::<Origins>(listed).unwrap().admit(Requester { origin, host, has_user_agent: true })
    }

    #[test]
    fn a_page_needs_its_whole_origin_listed() {
        for origin in ["https://dashboard.example", "http://10.0.0.5:3000", "capacitor://localhost"] {
            assert!(admits_page(origin, "gateway:1883"), "{origin}");
        }
        for origin in ["http://dashboard.example", "https://dashboard.example.org", "http://10.0.0.5", "null", ""] {
            assert!(!admits_page(origin, "gateway:1883"), "{origin}");
        }
    }

    #[test]
    fn the_broker_s_own_address_passes_unless_a_page_can_have_rebound_it() {
        assert!(admits_page("https://10.0.0.9:1883", "10.0.0.9:1883"));
        assert!(!admits_page("http://10.0.0.9:8000", "10.0.0.9:1883"));
        assert!(!admits_page("http://other.example:1883", "other.example:1883"));
        let program = Requester { origin: "https://gateway:1883", host: "gateway:1883", has_user_agent: false };
        assert!(Origins::default().admit(program));
    }

    #[test]
    fn what_is_no_origin_is_refused_with_an_example() {
        for text in ["dashboard.example", "localhost:3000", "*", "https://*.example", "https://a.example/page", "null"]
        {
            let error = serde_json::from_value::<Origins>(json!([text])).unwrap_err().to_string();
            assert!(error.contains("https://dashboard.example"), "{error}");
        }
    }
}
