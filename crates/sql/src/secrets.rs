//! The secrets of a CREATE statement. Those in `EXTRA` are a connector's properties, as JSON in a string.

use brooklet_core::secrets::{
    Datasource, KnownSecrets, UnknownSecret, hide_in_statement, hide_props, restore_props, restore_statement,
};
use serde_json::{Map, Value as Json};

use super::lexer::{TokenKind, string, tokens};

/// A statement, cut around the value of its `EXTRA` if it has one.
#[derive(Default)]
struct Parts<'a> {
    before: &'a str,
    literal: &'a str,
    extra: Map<String, Json>,
    after: &'a str,
}

impl<'a> Parts<'a> {
    fn of(text: &'a str) -> Self {
        let at_quote = |(start, _): (usize, &str)| {
            let (before, rest) = text.split_at(start);
            // A string that is no JSON object is not worth reading to its end.
            rest[1..].trim_start().starts_with(['{', '\\']).then_some(())?;
            let (after, TokenKind::String(json)) = string(rest, rest.chars().next()?).ok()? else { return None };
            let extra = serde_json::from_str(&json).ok()?;
            Some(Self { before, literal: &rest[..rest.len() - after.len()], extra, after })
        };
        let follows_equals = |(start, _): &(usize, &str)| text[..*start].trim_end().ends_with('=');
        let found = text.match_indices(['"', '\'']).filter(follows_equals).find_map(at_quote);
        found.unwrap_or(Self { before: text, ..Self::default() })
    }

    fn joined(&self, before: &str, extra: Map<String, Json>, after: &str) -> String {
        if extra == self.extra {
            return [before, self.literal, after].concat();
        }
        format!("{before}'{}'{after}", Json::Object(extra).to_string().replace('\\', "\\\\").replace('\'', "\\'"))
    }
}

/// The statement as it may be shown. It still parses.
pub fn hide_in_definition(text: &str) -> String {
    let parts = Parts::of(text);
    let datasource = Datasource::of_statement(text);
    let [before, after] = [parts.before, parts.after].map(|part| hide_in_statement(part, datasource));
    parts.joined(&before, hide_props(&parts.extra), &after)
}

/// Gives each mask in `new` the secret that it stands for in `old`.
pub fn restore_definition(new: &str, old: &str) -> Result<String, UnknownSecret> {
    let datasource = Datasource::of_statement(new);
    let new = Parts::of(new);
    let old = Parts::of(old);
    let mut extra = new.extra.clone();
    let around = [old.before, old.after].concat();
    restore_props(&mut extra, &old.extra)?;
    let before = restore_statement(new.before, &around, datasource)?;
    let after = restore_statement(new.after, &around, datasource)?;
    Ok(new.joined(&before, extra, &after))
}

/// Adds the secrets of a CREATE statement to `known`.
pub fn learn_secrets(text: &str, known: &KnownSecrets) {
    let parts = Parts::of(text);
    let datasource = Datasource::of_statement(text);
    known.add_statement(parts.before, datasource);
    known.add_statement(parts.after, datasource);
    known.add_props(&parts.extra.into());
}

/// The string that `text` gives the option `name`. The statement need not parse, as with a `${VAR}` outside a string.
pub fn written_option(text: &str, name: &str) -> Option<String> {
    let mut done = 0;
    while let Some(found) = text[done..].find(['"', '\'']) {
        let (before, rest) = text.split_at(done + found);
        let Ok((after, TokenKind::String(value))) = string(rest, rest.chars().next()?) else { return None };
        let option = before.trim_end().strip_suffix('=').unwrap_or_default().trim_end().trim_end_matches('`');
        if option.rsplit(|it: char| !it.is_alphanumeric() && it != '_').next()?.eq_ignore_ascii_case(name) {
            return Some(value.into());
        }
        done = text.len() - after.len();
    }
    None
}

/// Whether a statement calls `props`, which reads the server's environment. One that cannot be read calls nothing.
pub fn reads_environment(text: &str) -> bool {
    let tokens = tokens(text).unwrap_or_default();
    tokens.windows(2).any(|pair| pair[0].text.eq_ignore_ascii_case("props") && pair[1].text == "(")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extra_is_masked_as_properties_however_it_is_quoted() {
        let shown = r#"WITH (DATASOURCE="/a?key=[HIDDEN]", EXTRA = '{"headers":{"X-A":"[HIDDEN]"},"q":"it\'s"}')"#;
        let restored = r#"WITH (DATASOURCE="/a?key=k", EXTRA = '{"headers":{"X-A":"a\\"b"},"q":"it\'s"}')"#;
        let escaped =
            r#"WITH (DATASOURCE="/a?key=k", EXTRA = "{\"headers\": {\"X-A\": \"a\\\"b\"}, \"q\": \"it's\"}")"#;
        for text in [restored, escaped] {
            assert_eq!(hide_in_definition(text), shown);
            assert_eq!(restore_definition(shown, text).as_deref(), Ok(restored));
        }
        assert_eq!(restore_definition(shown, ""), Err(UnknownSecret));
        let plain = r#"WITH (EXTRA="{\"qos\": 1}")"#;
        assert_eq!(hide_in_definition(plain), plain);
    }

    #[test]
    fn an_error_does_not_repeat_a_password_that_lacks_its_quotes() {
        let text = "CREATE DICTIONARY d (id int) PRIMARY KEY id SOURCE(MYSQL(PASSWORD s3cret)) LAYOUT(DIRECT)";
        let error = crate::parse(text, &Default::default()).unwrap_err().to_string();
        assert!(error.contains("write the password in quotes") && !error.contains("s3cret"), "{error}");
    }
}
