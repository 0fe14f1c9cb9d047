//! Explains the mistakes that people make when they type JSON.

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
