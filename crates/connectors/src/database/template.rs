//! eKuiper's `templateSql`, in which `{{.column}}` stands for a join key or an index.
//!
//! Invariant: a key never becomes SQL. Each use is a parameter, and a quoted string that mentions
//! a key is one parameter as a whole.

use brooklet_core::data::{Text, Value};
use brooklet_core::settings::SettingError;

use super::driver::{Description, Driver, Session};
use super::failure::Failure;

#[derive(Clone, Debug, PartialEq)]
enum Piece {
    Fixed(String),
    Key(Text),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Template {
    /// The SQL before, between and after the parameters.
    fragments: Vec<String>,
    parameters: Vec<Vec<Piece>>,
}

fn flaw(problem: &str) -> SettingError {
    SettingError::new(format!("`templateSql` {problem}"))
}

/// Takes `{{.name}}` from the start of `rest`.
fn take_key(rest: &mut &str) -> Result<Option<Piece>, SettingError> {
    let Some(inside) = rest.strip_prefix("{{") else { return Ok(None) };
    let (action, after) = inside.split_once("}}").ok_or_else(|| flaw("has a `{{` that is never closed"))?;
    let is_name = |name: &&str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    let name = action.trim_matches(['-', ' ']).strip_prefix('.').filter(is_name).ok_or_else(|| {
        flaw(&format!(
            "can name only join keys and indexes, as {{{{.id}}}}; do the work of {{{{{action}}}}} in its SQL"
        ))
    })?;
    *rest = after;
    Ok(Some(Piece::Key(name.into())))
}

/// Takes the rest of a string, up to and with its closing quote.
fn take_string(rest: &mut &str, quote: char) -> Result<Vec<Piece>, SettingError> {
    let mut pieces = Vec::new();
    let mut fixed = String::new();
    loop {
        if let Some(key) = take_key(rest)? {
            pieces.extend([Piece::Fixed(std::mem::take(&mut fixed)), key]);
            continue;
        }
        let next = rest.chars().next().ok_or_else(|| flaw("has a quote that is never closed"))?;
        *rest = &rest[next.len_utf8()..];
        if next == quote {
            let Some(after) = rest.strip_prefix(quote) else {
                pieces.push(Piece::Fixed(fixed));
                return Ok(pieces);
            };
            *rest = after;
        }
        fixed.push(next);
    }
}

impl Template {
    pub fn parse(sql: &str) -> Result<Self, SettingError> {
        let mut fragments = Vec::new();
        let mut parameters = Vec::new();
        let mut fragment = String::new();
        let mut rest = sql;
        while let Some(next) = rest.chars().next() {
            let before = rest;
            let mut pieces = Vec::from_iter(take_key(&mut rest)?);
            if pieces.is_empty() {
                rest = &rest[next.len_utf8()..];
                match next {
                    '\'' | '"' => pieces = take_string(&mut rest, next)?,
                    '-' if rest.starts_with('-') => rest = &rest[rest.find('\n').unwrap_or(rest.len())..],
                    _ => {}
                }
            }
            if pieces.iter().any(|piece| matches!(piece, Piece::Key(_))) {
                fragments.push(std::mem::take(&mut fragment));
                parameters.push(pieces);
            } else {
                fragment.push_str(&before[..before.len() - rest.len()]);
            }
        }
        fragments.push(fragment);
        Ok(Self { fragments, parameters })
    }

    pub async fn describe(&self, driver: &dyn Driver, session: &mut dyn Session) -> Result<Description, Failure> {
        let from = format!("({}\n)", self.sql(|number| driver.placeholder(number)));
        session.describe(&from, self.parameters.len()).await
    }

    pub fn keys(&self) -> impl Iterator<Item = &Text> {
        self.parameters.iter().flatten().filter_map(|piece| match piece {
            Piece::Key(name) => Some(name),
            Piece::Fixed(_) => None,
        })
    }

    pub fn sql(&self, mut placeholder: impl FnMut(usize) -> String) -> String {
        let mut sql = self.fragments[0].clone();
        for (number, fragment) in self.fragments[1..].iter().enumerate() {
            sql += &placeholder(number);
            sql += fragment;
        }
        sql
    }

    /// The value of each parameter, for one key.
    pub fn arguments<'a>(&'a self, columns: &'a [Text], key: &'a [Value]) -> impl Iterator<Item = Value> {
        let value = move |piece: &Piece| match piece {
            Piece::Fixed(text) => text.as_str().into(),
            Piece::Key(name) => columns.iter().position(|it| it == name).map_or(Value::Null, |at| key[at].clone()),
        };
        self.parameters.iter().map(move |pieces| match pieces.as_slice() {
            [bare] => value(bare),
            // An instant stays one, so that the driver can put it in the session's zone.
            [Piece::Fixed(before), key, Piece::Fixed(after)]
                if before.is_empty() && after.is_empty() && matches!(value(key), Value::Time(_)) =>
            {
                value(key)
            }
            quoted => quoted.iter().map(|piece| value(piece).to_string()).collect::<String>().into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_become_parameters() {
        let sql = "SELECT 'it''s' FROM t -- don't\nWHERE a = {{.a}} AND b LIKE '%{{ .b }}''s' AND c = \"{{.a}}\"";
        let template = Template::parse(sql).unwrap();
        let expected = "SELECT 'it''s' FROM t -- don't\nWHERE a = $0 AND b LIKE $1 AND c = $2";
        assert_eq!(template.sql(|number| format!("${number}")), expected);
        let columns = ["a".into(), "b".into()];
        let key = [Value::Int(7), "' OR 1 --".into()];
        let arguments: Vec<_> = template.arguments(&columns, &key).collect();
        assert_eq!(arguments, [Value::Int(7), "%' OR 1 --'s".into(), "7".into()]);
    }

    #[test]
    fn logic_is_refused() {
        let error = Template::parse("SELECT {{if .a}}1{{end}}").unwrap_err();
        assert_eq!(
            error.to_string(),
            "`templateSql` can name only join keys and indexes, as {{.id}}; do the work of {{if .a}} in its SQL"
        );
        assert!(Template::parse("SELECT '{{.a}}").is_err() && Template::parse("SELECT {{.a").is_err());
    }
}
