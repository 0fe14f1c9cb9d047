//! Values in a URL.
//!
//! Invariant: a printed value stays within the host name, path segment or query value in which the
//! template puts it. Only a value that opens the output is taken whole, as the URL or its path.

use brooklet_core::data::RowError;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Escapes the value that `url` has from `start` on. `is_encoded` is set where `urlquery` made it.
pub(super) fn escape(url: &mut String, start: usize, is_encoded: bool) -> Result<(), RowError> {
    let (before, value) = url.split_at(start);
    let within_host = before.split_once(':').filter(|(scheme, _)| !scheme.contains(['/', '?']));
    match within_host.map(|(_, rest)| rest.trim_start_matches('/')).filter(|rest| !rest.contains(['/', '?', '#'])) {
        _ if before.is_empty() => {}
        Some(host) => {
            let marks = if host.is_empty() || host.ends_with('@') { "-_.:" } else { "-_" };
            if !value.chars().all(|it| it.is_ascii_alphanumeric() || marks.contains(it)) {
                return Err(RowError::new(format!("{value:.64?} cannot stand in that part of a host's name")));
            }
        }
        None if is_encoded => {}
        None => {
            let value = url.split_off(start);
            url.extend(utf8_percent_encode(&value, RESERVED));
        }
    }
    Ok(())
}

/// Why a rendered URL, or its part from the path on, must not be called.
pub fn url_flaw(rendered: &str) -> Option<&'static str> {
    let path = rendered.split(['?', '#']).next().unwrap_or_default();
    let is_dots = |segment: &str| {
        segment.len() <= "%2e%2e".len() && matches!(&*segment.to_lowercase().replace("%2e", "."), "." | "..")
    };
    if rendered.contains(|it: char| it.is_ascii_control()) {
        Some("holds a control character")
    } else {
        path.trim_end().split(['/', '\\']).any(is_dots).then_some("has `.` or `..` for a part of its path")
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;
    use crate::template::{Input, Template};
    use brooklet_core::data::Row;
    use brooklet_core::settings::Limits;

    fn url(template: &str, value: &str) -> Option<String> {
        let template = Template::parse(template, &Limits::default(), &TimeZone::UTC).unwrap().for_url();
        let row = Row::from_pairs([("v", value.into())]);
        let mut url = String::new();
        template.render(Input::Row(row.view()), 0, &mut url).ok()?;
        url_flaw(&url).is_none().then_some(url)
    }

    #[test]
    fn a_value_stays_in_its_place() {
        for (template, value, expected) in [
            ("/d/{{.v}}/x", "a/b?c#d é", Some("/d/a%2Fb%3Fc%23d%20%C3%A9/x")),
            ("/d?at=1:2&id={{.v}}", "1&all=true", Some("/d?at=1:2&id=1%26all%3Dtrue")),
            ("/d?id={{.v | urlquery}}", "a b&c", Some("/d?id=a+b%26c")),
            ("/d/{{.v}}", "%2e%2e", Some("/d/%252e%252e")),
            ("/d/{{.v}}/x", "..", None),
            ("/d/{{.v}}{{.v}}", ".", None),
            ("http://{{.v}}/x", "plc.example:8080", Some("http://plc.example:8080/x")),
            ("http://{{.v}}.example/x", "other.example/", None),
            ("http://plc{{.v}}/x", "7", Some("http://plc7/x")),
            ("http://plc{{.v}}/x", ".other.example", None),
            ("http://plc{{.v}}/x", "@other", None),
            ("{{.v}}", "http://plc.example/a?b=c", Some("http://plc.example/a?b=c")),
            ("{{.v}}", "/a/%2E./b", None),
            ("{{.v}}", "/a/.\t./b", None),
        ] {
            assert_eq!(url(template, value).as_deref(), expected, "{template} with {value:?}");
        }
    }
}
