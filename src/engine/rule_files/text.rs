//! A rule file's text, however an editor saved it, with its variables filled in.

use std::io::Read;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use serde_json::Value as Json;

/// Reads UTF-8, or UTF-16 with a byte order mark. Every line then ends in a line feed alone.
pub fn read_text(path: &Path, limit: usize) -> Result<String, String> {
    // Opening a pipe would wait for ever.
    if !std::fs::metadata(path).map_err(|error| error.to_string())?.is_file() {
        return Err("it is not a plain file".to_owned());
    }
    read_text_from(std::fs::File::open(path).map_err(|error| error.to_string())?, limit)
}

/// As [`read_text`], up to the end of `source`.
pub fn read_text_from(source: impl Read, limit: usize) -> Result<String, String> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    if bytes.len() > limit {
        return Err(format!("it is larger than `limits.document_bytes` ({limit}); split it, or raise the limit"));
    }
    let (encoding, mark) = Encoding::for_bom(&bytes).unwrap_or((UTF_8, 0));
    let text =
        encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]).filter(|it| !it.contains('\0'));
    let text = text.ok_or_else(|| format!("it is not valid {}; save it as UTF-8", encoding.name()))?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    Json,
    Sql,
}

impl Syntax {
    pub fn of(file: &str) -> Self {
        if file.to_lowercase().ends_with(".sql") { Self::Sql } else { Self::Json }
    }
}

/// Replaces `${VAR}` and `${VAR:-default}`; `$${` stands for `${`. Inside a string a variable's
/// value is escaped, so it stays text. An error gives its place as an offset into `text`.
pub fn fill_in(
    text: &str,
    syntax: Syntax,
    variable: &dyn Fn(&str) -> Option<String>,
) -> Result<String, (usize, String)> {
    let (mut filled, mut rest, mut quote) = (String::with_capacity(text.len()), text, None);
    while let Some(first) = rest.chars().next() {
        let through = |end: &str| rest.find(end).map_or(rest.len(), |at| at + end.len());
        let is_sql_code = syntax == Syntax::Sql && quote.is_none();
        let copied = match first {
            '$' if rest.starts_with("$${") => {
                rest = &rest[1..];
                2
            }
            '$' if rest.starts_with("${") => {
                let place = text.len() - rest.len();
                let (reference, after) = rest[2..].split_once('}').unwrap_or_default();
                filled += &value_of(reference, quote, variable).map_err(|message| (place, message))?;
                rest = after;
                0
            }
            '-' if is_sql_code && rest.starts_with("--") => through("\n"),
            '/' if is_sql_code && rest.starts_with("/*") => through("*/"),
            '`' if is_sql_code => {
                1 + rest[1..].find(['`', '$']).map_or(0, |at| at + usize::from(rest[1 + at..].starts_with('`')))
            }
            '\\' if quote.is_some() => rest.chars().take(2).map(char::len_utf8).sum(),
            '"' | '\'' if quote == Some(first) || (quote.is_none() && (first == '"' || is_sql_code)) => {
                quote = quote.xor(Some(first));
                1
            }
            other => other.len_utf8(),
        };
        filled += &rest[..copied];
        rest = &rest[copied..];
    }
    Ok(filled)
}

/// Names what people are used to writing, where the parser only says what it expected.
pub fn habit_at(text: &str, error: &serde_json::Error) -> &'static str {
    let line = text.lines().nth(error.line().saturating_sub(1)).filter(|_| error.is_syntax()).unwrap_or_default();
    let (before, rest) = line.split_at(line.floor_char_boundary(error.column().saturating_sub(1)));
    let above: Vec<_> = text.lines().take(error.line().saturating_sub(1)).chain([before]).collect();
    match rest.chars().next() {
        None if text.trim().is_empty() => " (the file is empty)",
        Some('}' | ']') if above.concat().trim_end().ends_with(',') => " (remove the comma before this bracket)",
        Some('/' | '#') => " (it has no comments; give the rule a \"description\")",
        Some('\'' | '“' | '”' | '„') => " (its strings take plain double quotes)",
        Some('`') => " (remove the code fence)",
        Some('\u{a0}') => " (that is a no-break space; type a plain one)",
        _ => "",
    }
}

/// Fills in the variables in a document's strings.
pub fn fill_in_json(document: &Json, variable: &dyn Fn(&str) -> Option<String>) -> Result<Json, String> {
    let filled = fill_in(&document.to_string(), Syntax::Json, variable).map_err(|(_, reason)| reason)?;
    serde_json::from_str(&filled).map_err(|_| "a `${` lacks its `}`".to_owned())
}

fn value_of(reference: &str, quote: Option<char>, variable: &dyn Fn(&str) -> Option<String>) -> Result<String, String> {
    let (name, default) = reference.split_once(":-").map_or((reference, None), |(name, default)| (name, Some(default)));
    if name.is_empty() || !name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_') {
        return Err("`${` must start ${NAME} or ${NAME:-default}; write `$${` for the characters themselves".to_owned());
    }
    let value = match (variable(name), default) {
        (Some(value), default) if !(value.is_empty() && default.is_some()) => value,
        (_, Some(default)) => return Ok(default.to_owned()),
        (_, None) => return Err(format!("the variable {name} is not set; set it, or write ${{{name}:-default}}")),
    };
    let Some(quote) = quote else { return Ok(value) };
    let escape = |character: char| match character {
        '\n' => "\\n".to_owned(),
        _ if character == '\\' || character == quote => format!("\\{character}"),
        _ if character.is_ascii_control() => format!("\\u{:04x}", u32::from(character)),
        _ => character.to_string(),
    };
    Ok(value.chars().map(escape).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(text: &str, syntax: Syntax) -> Result<String, (usize, String)> {
        let variable = |name: &str| match name {
            "LIMIT" => Some("30".to_owned()),
            "SECRET" => Some(r#"a"b\c'd"#.to_owned()),
            "EMPTY" => Some(String::new()),
            _ => None,
        };
        fill_in(text, syntax, &variable)
    }

    #[test]
    fn a_value_cannot_break_out_of_its_string() {
        let json = check(r#"{"it's": ${LIMIT}, "q\"": "${SECRET}"}"#, Syntax::Json).unwrap();
        assert_eq!(json, r#"{"it's": 30, "q\"": "a\"b\\c'd"}"#);
        let sql = check("-- it's ${UNSET}\nVALUES ('${SECRET}', `it's`, ${LIMIT})", Syntax::Sql).unwrap();
        assert_eq!(sql, "-- it's ${UNSET}\nVALUES ('a\"b\\\\c\\'d', `it's`, 30)");
    }

    #[test]
    fn defaults_stand_in_for_unset_and_empty_variables() {
        let filled = check("${UNSET:-a/b} ${EMPTY:-c} [${EMPTY}] ${LIMIT:-1} $${LIMIT} $x", Syntax::Json).unwrap();
        assert_eq!(filled, "a/b c [] 30 ${LIMIT} $x");
        let (place, message) = check("ab ${UNSET}", Syntax::Json).unwrap_err();
        assert_eq!((place, &*message), (3, "the variable UNSET is not set; set it, or write ${UNSET:-default}"));
        assert_eq!(check("${LIMIT", Syntax::Sql).unwrap_err().0, 0);
    }
}
