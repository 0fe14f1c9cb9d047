//! What a request may hold of secrets, so that they can be taken out of a reply that repeats them.
//!
//! These are the values as they were sent, so they include what a template or an `oauth` login gave.

use base64::prelude::{BASE64_STANDARD, Engine};
use brooklet_core::secrets::{KnownSecrets, shows_header};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use reqwest::header::HeaderMap;

pub struct Credentials {
    pub url: Url,
    pub headers: HeaderMap,
}

impl Credentials {
    pub fn remove_from(&self, text: &str) -> String {
        let known = KnownSecrets::default();
        self.add_url(&known);
        for (_, value) in self.headers.iter().filter(|(name, _)| !shows_header(name.as_str())) {
            add_header(&String::from_utf8_lossy(value.as_bytes()), &known);
        }
        known.remove_from(text).into_owned()
    }

    fn add_url(&self, known: &KnownSecrets) {
        let url = &self.url;
        known.add_url(url.as_str());
        known.add(url.path());
        known.add(url.query().unwrap_or_default());
        for (name, value) in url.query_pairs() {
            known.add(if value.is_empty() { &name } else { &value });
        }
        if !url.username().is_empty() || url.password().is_some() {
            let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            known.add(&BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&login))));
        }
    }
}

fn add_header(value: &str, known: &KnownSecrets) {
    known.add(value);
    let Some((scheme, token)) = value.split_once([' ', '=']) else { return };
    known.add(token);
    if scheme.eq_ignore_ascii_case("basic")
        && let Ok(login) = BASE64_STANDARD.decode(token)
        && let Some((user, password)) = String::from_utf8_lossy(&login).split_once(':')
    {
        known.add(if password.is_empty() { user } else { password });
    }
}
