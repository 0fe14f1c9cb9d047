//! The names of tables, as eKuiper's properties give them.
//!
//! Invariant: what a row puts into a name stays within that one identifier.

use brooklet_core::data::RowError;

use super::driver::joined;
use super::{Database, Product};

/// PostgreSQL cuts a longer name short, which could turn it into another table's.
const MAX_NAME_LENGTH: usize = 63;

#[derive(Clone)]
pub(super) struct TableName {
    /// The schema, if there is one, and then the table.
    pub parts: Vec<String>,
    pub sql: String,
}

impl TableName {
    pub fn parse(written: &str, database: &Database) -> Self {
        let mut is_quoted = false;
        let is_separator = |character| {
            is_quoted ^= matches!(character, '"' | '`');
            character == '.' && !is_quoted
        };
        Self::of(written.split(is_separator).map(|part| identifier(part, database.product)).collect(), database)
    }

    /// Only the fixed start of `template` can name a schema.
    pub fn rendered(template: &str, rendered: &str, database: &Database) -> Result<Self, RowError> {
        let fixed = template.split("{{").next().unwrap_or_default();
        let schema = fixed.rsplit_once('.').map(|(schema, _)| schema).filter(|it| rendered.starts_with(it));
        let table = schema.map_or(Some(rendered), |it| rendered.get(it.len() + 1..)).unwrap_or_default();
        let is_quoted = template.ends_with(['"', '`']);
        let table = if is_quoted { table.get(1..table.len().saturating_sub(1)).unwrap_or_default() } else { table };
        if table.is_empty() || table.len() > MAX_NAME_LENGTH || table.contains(char::is_control) {
            let needs = format!("a table's name must have 1 to {MAX_NAME_LENGTH} bytes, and no control character");
            return Err(RowError::new(needs));
        }
        let mut parts = schema.map_or_else(Vec::new, |schema| Self::parse(schema, database).parts);
        parts.push(if is_quoted { table.to_owned() } else { fold(table, database.product) });
        Ok(Self::of(parts, database))
    }

    fn of(parts: Vec<String>, database: &Database) -> Self {
        Self { sql: joined(parts.iter().map(|part| database.driver.quote(part)), "."), parts }
    }
}

pub(super) fn unquoted(name: &str) -> &str {
    name.trim().trim_matches(['"', '`'])
}

fn identifier(part: &str, product: Product) -> String {
    if part.contains(['"', '`']) { unquoted(part).to_owned() } else { fold(part.trim(), product) }
}

/// eKuiper writes a name into its SQL as it is, so PostgreSQL folds one that is not quoted.
fn fold(name: &str, product: Product) -> String {
    if product == Product::Postgres { name.to_ascii_lowercase() } else { name.to_owned() }
}

#[cfg(test)]
mod tests {
    use brooklet_core::settings::Props;
    use jiff::tz::TimeZone;

    use super::*;
    use crate::database::postgres;
    use crate::database::url_options::UrlOptions;

    #[test]
    fn a_value_stays_within_the_name() {
        let driver =
            postgres::driver("//127.0.0.1", UrlOptions::parse(""), &mut Props::default(), &TimeZone::UTC).unwrap();
        let database = Database { product: Product::Postgres, driver };
        assert_eq!(TableName::parse(r#"Plant."Line.1""#, &database).sql, r#""plant"."Line.1""#);
        let name = |template, rendered: &str| TableName::rendered(template, rendered, &database).map(|it| it.sql);
        assert_eq!(name("Plant.t_{{.a}}", "Plant.t_North").unwrap(), r#""plant"."t_north""#);
        assert_eq!(name("{{.a}}", "other.users").unwrap(), r#""other.users""#);
        assert_eq!(name("{{.a}}", r#""a"; --"#).unwrap(), r#""""a""; --""#);
        assert_eq!(name(r#""T_{{.a}}""#, r#""T_a"."B""#).unwrap(), r#""T_a"".""B""#);
        assert!(name("{{.a}}_log", &"x".repeat(64)).is_err() && name("{{.a}}", "a\0").is_err());
    }
}
