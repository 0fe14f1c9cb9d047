//! A `url` property, in two parts: the server, which is fixed if it can be, and the rest.
//!
//! Invariant: where the property spells out its server, nothing that is rendered leads to another.

use brooklet_core::data::RowError;
use brooklet_core::settings::SettingError;
use reqwest::Url;

use super::template::is_template;

/// Stands for an action of a template. No URL holds it.
const ACTION: char = '\0';

pub enum Target {
    Fixed(Url),
    /// `server` is empty where the template has a say in it.
    Template {
        server: String,
        rest: String,
    },
}

pub fn whole_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

pub fn fixed_url(text: &str) -> Result<Url, SettingError> {
    whole_url(text).ok_or_else(not_whole)
}

fn not_whole() -> SettingError {
    SettingError::about("url", "the URL must be a whole one, with http:// or https://")
}

impl Target {
    pub fn new(written: &str) -> Result<Self, SettingError> {
        let written = written.trim();
        if !is_template(written) {
            return fixed_url(written).map(Self::Fixed);
        }
        let start = written.split("{{").next().unwrap_or_default();
        let server_bytes = match start.split_once("://") {
            None if start.is_empty() => 0,
            None => return Err(not_whole()),
            Some((scheme, after)) => {
                fixed_url(&format!("{scheme}://host"))?;
                match after.find(['/', '?']) {
                    Some(end) => start.len() - after.len() + end,
                    None if names_a_server(after) => start.len(),
                    None => 0,
                }
            }
        };
        let (server, rest) = written.split_at(server_bytes);
        if !server.is_empty() {
            fixed_url(server)?;
        }
        Ok(Self::Template { server: server.to_owned(), rest: rest.to_owned() })
    }

    pub fn template(&self) -> Option<&str> {
        if let Self::Template { rest, .. } = self { Some(rest) } else { None }
    }

    /// `rendered` is what [`Target::template`] gave.
    pub fn url(&self, rendered: &str) -> Result<Url, RowError> {
        match self {
            Self::Fixed(url) => Ok(url.clone()),
            Self::Template { server, rest } if server.is_empty() => whole_url(&with_fixed_parameters(rendered, rest))
                .ok_or_else(|| RowError::new("the rendered `url` is not a whole one, with http:// or https://")),
            Self::Template { server, rest: template } => Some(with_fixed_parameters(rendered, template))
                .filter(|rest| rest.starts_with(['/', '?']))
                .and_then(|rest| whole_url(&format!("{server}{rest}")))
                .ok_or_else(|| RowError::new("what is rendered after the server in `url` must start with `/` or `?`")),
        }
    }
}

/// Gives each parameter of a rendered query the value that `template` spells out for it. So a message that waits goes
/// with a key that has been renewed since. A name that either has twice is left alone.
fn with_fixed_parameters(rendered: &str, template: &str) -> String {
    let Some((path, query)) = rendered.split_once('?') else { return rendered.to_owned() };
    let outline = without_actions(template);
    let written = Vec::from_iter(outline.split_once('?').map_or("", |(_, query)| query).split('&'));
    let mut parameters = Vec::from_iter(query.split('&'));
    for &fixed in written.iter().filter(|parameter| !parameter.contains(ACTION)) {
        let Some((name, _)) = fixed.split_once('=') else { continue };
        if let (Some(_), Some(position)) = (only_position(&written, name), only_position(&parameters, name)) {
            parameters[position] = fixed;
        }
    }
    format!("{path}?{}", parameters.join("&"))
}

/// The template with [`ACTION`] for each `{{…}}`.
fn without_actions(template: &str) -> String {
    let mut pieces = template.split("{{");
    let mut outline = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        outline.push(ACTION);
        outline.push_str(piece.rsplit_once("}}").map_or("", |(_, text)| text));
    }
    outline
}

/// Where the parameter of this name is, if there is exactly one.
fn only_position(parameters: &[&str], name: &str) -> Option<usize> {
    let mut positions = (0..parameters.len()).filter(|&at| parameters[at].split('=').next() == Some(name));
    let first = positions.next()?;
    positions.next().is_none().then_some(first)
}

/// Tells `plc.example{{.path}}` from `plc{{.number}}.example` and `plc.example:{{.port}}`.
fn names_a_server(text: &str) -> bool {
    let host = text.rsplit('@').next().unwrap_or_default();
    host.ends_with(|last: char| last.is_alphanumeric() || last == ']')
        && (host.contains(['.', ':']) || host == "localhost")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn has_open_server(target: &Target) -> bool {
        matches!(target, Target::Template { server, .. } if server.is_empty())
    }

    #[test]
    fn a_waiting_message_gets_the_parameters_that_are_spelt_out_now() {
        for (template, rendered, expected) in [
            ("/d/{{.id}}?key=new&at={{.t}}", "/d/7?at=1&key=old", "/d/7?at=1&key=new"),
            ("/d/{{.id}}?key=new", "/d/7", "/d/7"),
            ("/d?key=k{{.id}}", "/d?key=k7", "/d?key=k7"),
            ("/d?{{if .x}}&m=a&{{else}}&m=b&{{end}}", "/d?&m=a&", "/d?&m=a&"),
            ("/d?m=1&{{.name}}=2", "/d?m=1&m=2", "/d?m=1&m=2"),
            (r#"/d?{{printf "a=1&b=%s&c=3" .b}}"#, "/d?a=1&b=2&c=3", "/d?a=1&b=2&c=3"),
        ] {
            assert_eq!(with_fixed_parameters(rendered, template), expected, "{template}");
        }
    }

    #[test]
    fn a_server_that_is_spelt_out_is_kept() {
        for (written, rest) in [
            ("https://a:b@plc.example:8443/x/{{.v}}", "/x/{{.v}}"),
            ("http://plc?id={{.v}}", "?id={{.v}}"),
            ("http://plc.example{{.v}}", "{{.v}}"),
            ("http://[::1]{{.v}}", "{{.v}}"),
        ] {
            let target = Target::new(written).unwrap();
            assert_eq!(target.template(), Some(rest));
            assert!(target.url("/y").is_ok() && !has_open_server(&target), "{written}");
            assert!(["", ".other.example/", "@other.example/", "1/"].iter().all(|it| target.url(it).is_err()));
        }
        for written in ["{{.v}}", "http://{{.v}}/x", "http://plc{{.v}}.example", "http://plc.example:{{.v}}"] {
            assert!(has_open_server(&Target::new(written).unwrap()), "{written}");
        }
        for written in ["plc.example/x", "plc.example/{{.v}}", "ftp://{{.v}}", "http://a b/{{.v}}"] {
            assert!(Target::new(written).is_err(), "{written}");
        }
    }
}
