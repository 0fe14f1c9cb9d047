//! Secrets in a URL that is called: everything but its scheme, host and port.
//!
//! A webhook's key may be any part of its path or query, and a token may stand as the user's name.
//! Invariant: only text that parses as a host and a port is shown as one.

use std::net::Ipv6Addr;
use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use url::Url;

use super::spans::{Found, REFERENCE};
use crate::compact::CompactSort;

pub(super) const LOGIN: &str = "a URL's login";
pub(super) const PATH: &str = "a URL's path";

/// These schemes name a file on this machine.
const FILE_SCHEMES: [&str; 4] = ["sqlite", "sqlite3", "sq", "file"];

/// A reference to a variable, or an action of a template that quotes no text of its own.
static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!(r#"{}|\{{\{{[^{{}}"`]*\}}\}}"#, REFERENCE.as_str())).expect("it is fixed"));

static URL_IN_MESSAGE: LazyLock<Regex> = LazyLock::new(|| {
    let schemes = "https?|wss?|tcps?|ssl|tls|mqtts?|nats|rediss?|mysql|mariadb|postgres|postgresql|pg";
    Regex::new(&format!(r#"(?i-u:\b(?:{schemes}))://[^\x00-\x20"`<>]+"#)).expect("it is fixed")
});

/// The secrets of a URL or of a bare `host:port`, which may hold templates and variables.
///
/// The text is cut where it was written, and not rebuilt from a [`Url`], so that a mask can be restored exactly.
pub(super) fn find_in_url(url: &str) -> Vec<Found<'static>> {
    let is_list_of_servers = url.contains(',') && url.split(',').all(|item| find_in_url(item).is_empty());
    if is_list_of_servers {
        return Vec::new();
    }
    // Digits can stand in a host and in a port alike.
    let plain = PLACEHOLDER.replace_all(url, |placeholder: &Captures<'_>| "0".repeat(placeholder[0].len()));
    let secrets = secret_parts(&plain);
    let mut found = Vec::new();
    for default in REFERENCE.captures_iter(url).filter_map(|reference| reference.get(1)) {
        if !secrets.iter().any(|secret| secret.span.contains(&default.start())) {
            found.extend(find_in_url(default.as_str()).into_iter().map(|it| it.shifted(default.start())));
        }
    }
    found.extend(secrets.into_iter().flat_map(|secret| secret.literal_parts(url)));
    found.compact_sort_by_key(|it| it.span.start);
    found
}

fn secret_parts(url: &str) -> Vec<Found<'static>> {
    let path_from = |start: usize| Found { label: PATH, span: start.min(url.len())..url.len() };
    let first_word = url.split(':').next().unwrap_or_default().trim().to_ascii_lowercase();
    // A serial port's name and speed are no secrets, and errors must show them.
    if first_word == "rtu" && !url.contains('@') {
        return Vec::new();
    }
    if FILE_SCHEMES.contains(&first_word.as_str()) && !url.contains('@') {
        return Vec::from_iter(url.find('?').map(|mark| path_from(mark + 1)));
    }
    let is_scheme = |text: &str| text.trim().chars().all(|it| it.is_ascii_alphanumeric() || it == '+');
    let start = url.find("://").filter(|&end| is_scheme(&url[..end])).map_or(0, |end| end + "://".len());
    let end = url[start..].find(['/', '?', '#']).map_or(url.len(), |length| start + length);
    let host_start = url[start..end].rfind('@').map_or(start, |at| start + at + 1);
    // Outside HTTP, a later `@` is more likely to end a password that holds a `/` than to be a part of a path.
    let is_ambiguous = !first_word.starts_with("http") && url[end..].contains('@');
    if is_ambiguous || !is_host_and_port(url[host_start..end].trim()) {
        return vec![path_from(start)];
    }
    let login = (host_start > start).then(|| Found { label: LOGIN, span: start..host_start - 1 });
    login.into_iter().chain([path_from(end + 1)]).collect()
}

fn is_host_and_port(text: &str) -> bool {
    text.parse::<Ipv6Addr>().is_ok() || Url::parse(&format!("scheme://{text}")).is_ok()
}

/// The secrets of a text that is appended to a server's address.
pub(super) fn find_in_path(path: &str) -> Vec<Found<'static>> {
    let start = usize::from(path.starts_with(['/', '?']));
    Found { label: PATH, span: start..path.len() }.literal_parts(path)
}

/// The secrets of each URL that a message quotes.
pub(super) fn find_in_quoted_urls(message: &str) -> Vec<Found<'static>> {
    if !message.contains("://") {
        return Vec::new();
    }
    let in_url = |span: Range<usize>| {
        let url = message[span.clone()].trim_end_matches(['.', ',', ';', ':', ')', '\'', '\\', '…']);
        find_in_url(url).into_iter().map(move |it| it.shifted(span.start))
    };
    URL_IN_MESSAGE.find_iter(message).flat_map(|url| in_url(url.range())).collect()
}
